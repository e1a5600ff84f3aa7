"""Equals of common layers in eval mode, whose input gradients are faster."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rfusat.models.classifier import as_planes

_FEW_CHANNELS = 8


def _scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    scale = (norm.running_var + norm.eps).rsqrt() * norm.weight
    return scale, torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)


class Frozen(nn.Module):
    """A layer with a weight and a bias that are worked out beforehand, in bf16 for autocast."""

    def __init__(self) -> None:
        super().__init__()
        self.by_autocast: dict[bool, list[Any]] = {}

    def worked_out(self) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def refresh(self, bf16: bool) -> None:
        exact = [None if part is None else part.detach() for part in self.worked_out()]
        self.by_autocast[False] = exact
        if bf16:
            self.by_autocast[True] = [None if part is None else part.bfloat16() for part in exact]

    def weights_for(self, h: Tensor) -> list[Any]:
        return self.by_autocast[torch.is_autocast_enabled(h.device.type)]


class Affine(Frozen):
    """BatchNorm in eval mode, whose own backward pass is slow."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def worked_out(self) -> tuple[Tensor, Tensor]:
        return _scale_and_shift(self.norm)

    def forward(self, h: Tensor) -> Tensor:
        scale, shift = (part.view(-1, *[1] * (h.ndim - 2)) for part in self.weights_for(h))
        return torch.addcmul(shift, h, scale)


class Convolution(Frozen):
    """`conv`, then the scale of `norm` if there is one and, if it `shifts`, its shift."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.conv, self.shifts = conv, False
        self.norm: nn.Module | None = None
        self.geometry: Any = [conv.stride, conv.padding, conv.dilation]
        if isinstance(conv, nn.Conv1d):
            heights = zip((1, 0, 1), self.geometry, strict=True)
            self.geometry = [v if isinstance(v, str) else (height, *v) for height, v in heights]
        stride, padding, dilation = self.geometry
        is_plain = conv.groups == 1 and dilation == (1, 1) and padding[0] == 0
        is_flat = is_plain and as_planes(conv.weight).shape[2] == stride[0] == 1
        # The input gradient of a strided stem is slow, unless each stride becomes one position.
        self.block = stride[1] if is_flat and conv.in_channels <= _FEW_CHANNELS else 1

    def worked_out(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = as_planes(self.conv.weight), self.conv.bias
        if self.norm is not None:
            scale, shift = _scale_and_shift(self.norm)
            weight = weight * scale.view(-1, 1, 1, 1)
            bias = None if bias is None else bias * scale
            if self.shifts:
                bias = shift if bias is None else bias + shift
        if self.block > 1:
            weight = functional.pad(weight, (0, -weight.shape[3] % self.block))
            weight = _in_blocks(weight, self.block)
        return weight, bias

    def forward(self, h: Tensor) -> Tensor:
        (weight, bias), (stride, padding, dilation) = self.weights_for(h), self.geometry
        # With one channel, only `to` sets the strides that give a channels-last output.
        planes = as_planes(h).to(memory_format=torch.channels_last)
        if self.block > 1:
            before, length = padding[1], h.shape[-1]
            strides = (length + 2 * before - self.conv.kernel_size[-1]) // self.block
            after = (strides + weight.shape[3]) * self.block - before - length
            planes = _in_blocks(functional.pad(planes, (before, after)), self.block)
            stride, padding = 1, 0
        planes = torch.conv2d(planes, weight, bias, stride, padding, dilation, self.conv.groups)
        return planes if h.ndim == 4 else planes.squeeze(2)


def _in_blocks(planes: Tensor, length: int) -> Tensor:
    """[n, c, h, k·length] as [n, length·c, h, k], which moves nothing in channels-last order."""
    return planes.movedim(1, 3).unflatten(2, (-1, length)).flatten(3).movedim(3, 1)


class Dense(Frozen):
    """A linear layer. In float32, the convolution library can be four times as fast as the BLAS."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    def worked_out(self) -> tuple[Tensor, Tensor | None]:
        return self.linear.weight, self.linear.bias

    def forward(self, h: Tensor) -> Tensor:
        weight, bias = self.weights_for(h)
        if not (h.is_cpu and weight.dtype == torch.float32):
            return functional.linear(h, weight, bias)
        planes = h.reshape(1, 1, -1, h.shape[-1]).movedim(3, 1)
        outputs = torch.conv2d(planes, weight[:, :, None, None], bias)
        return outputs.movedim(1, 3).reshape(*h.shape[:-1], -1)


class Pooling(nn.Module):
    """MaxPool1d, which would take the channels out of last place."""

    def __init__(self, pool: Any) -> None:
        super().__init__()
        sizes = zip(
            (1, 1, 0, 1), (pool.kernel_size, pool.stride, pool.padding, pool.dilation), strict=True
        )
        self.geometry: Any = [(height, int(torch.tensor(size))) for height, size in sizes]
        self.geometry.append(pool.ceil_mode)

    def forward(self, h: Tensor) -> Tensor:
        return functional.max_pool2d(as_planes(h), *self.geometry).squeeze(2)
