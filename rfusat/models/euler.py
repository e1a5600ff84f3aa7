"""Networks whose residual blocks are explicit Euler steps of dh/dt = F(h)."""

from itertools import pairwise

from torch import Tensor, nn

from rfusat.errors import UserError
from rfusat.models.classifier import Blueprint, Classifier, GlobalMean


class EulerBlock(nn.Module):
    """`steps` times h <- h + F(h) / steps. One step is a residual block.

    F uses GroupNorm, since BatchNorm would mix the statistics of the steps.
    """

    def __init__(self, field: nn.Module, steps: int) -> None:
        super().__init__()
        self.field = field
        self.steps = steps

    def forward(self, h: Tensor) -> Tensor:
        for _ in range(self.steps):
            h = h.add(self.field(h), alpha=1 / self.steps)
        return h


def euler_mnist(blueprint: Blueprint) -> Classifier:
    """The six-channel network of the ODE post, with its one shared GroupNorm."""
    if len(blueprint.shape) != 3:
        raise UserError("The model euler-mnist takes images. For I/Q frames, use euler.")
    channels, height, width = blueprint.shape
    norm = nn.GroupNorm(6, 6)
    field = nn.Sequential(norm, nn.ReLU(), nn.Conv2d(6, 6, 3, padding=1), norm)
    block = EulerBlock(field, blueprint.euler_steps)
    body = nn.Sequential(
        nn.Conv2d(channels, 6, 3), norm, nn.ReLU(), block, nn.AvgPool2d(2), nn.Flatten()
    )
    return Classifier(blueprint, body, 6 * ((height - 2) // 2) * ((width - 2) // 2))


def euler(blueprint: Blueprint) -> Classifier:
    """Three stages, each a strided convolution and an Euler block."""

    def activation(width: int) -> list[nn.Module]:
        return [nn.GroupNorm(4, width), nn.ReLU(inplace=True)]

    body = nn.Sequential()
    for stage, (inputs, width) in enumerate(pairwise([blueprint.shape[0], 32, 48, 64])):
        field = nn.Sequential()
        for _ in range(2):
            field.extend([*activation(width), blueprint.conv(width, width, 3)])
        body.append(blueprint.conv(inputs, width, 3 if stage else 7, 2))
        body.extend([EulerBlock(field, blueprint.euler_steps), *activation(width)])
    return Classifier(blueprint, body.append(GlobalMean()), width)
