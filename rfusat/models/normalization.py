"""The first layer of every model, so that models take raw input."""

import torch
from torch import Tensor, nn

# Far below any real frame, even RadioML's at a gain of 1e-4, yet its -3/2 power fits in float32.
POWER_FLOOR = 1e-24


def mean_power(x: Tensor) -> Tensor:
    """Each sample's mean square, floored above zero, shaped to broadcast against `x`."""
    return x.square().mean(tuple(range(1, x.ndim)), keepdim=True).clamp_min(POWER_FLOOR)


class UnitPower(nn.Module):
    """x / RMS(x) for each sample, which makes a model blind to gain."""

    def forward(self, x: Tensor) -> Tensor:
        return x * mean_power(x).rsqrt()


class FixedScale(nn.Module):
    """(x - centre) / scale, the same for every sample."""

    centre: Tensor
    scale: Tensor

    def __init__(self, centre: float, scale: float) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor(centre))
        self.register_buffer("scale", torch.tensor(scale))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.scale
