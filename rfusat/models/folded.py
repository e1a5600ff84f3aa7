"""A frozen PreActResNet with a hand-written backward pass, for input gradients only.

BatchNorm is folded into the convolutions, and ReLU and the residual sum run inside them where the
back end allows. What is left is little more than the convolutions' own arithmetic.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rfusat.models.classifier import GlobalMean, as_planes
from rfusat.models.normalization import FixedScale, UnitPower
from rfusat.models.resnet import PreActBlock, PreActResNet

Affine = tuple[Tensor, Tensor]
_LAYERS = {nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Linear}
_OWN_LAYERS = {PreActResNet, PreActBlock, GlobalMean, UnitPower, FixedScale}
_ONEDNN: Any = torch.ops.mkldnn


def can_fold(model: nn.Module) -> bool:
    """Whether `model` is one of our PreActResNets, with nothing swapped in or hooked on."""
    if type(model) is not PreActResNet:
        return False
    _, *blocks, _, _, _ = model.body
    outline = [
        nn.Conv2d,
        *[PreActBlock] * len(blocks),
        nn.BatchNorm2d,
        nn.ReLU,
        GlobalMean,
        nn.Linear,
    ]
    return [type(layer) for layer in (*model.body, model.head)] == outline and all(
        (type(layer) in _LAYERS or type(layer) in _OWN_LAYERS)
        and not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))
        for layer in model.modules()
    )


def _affine(norm: Any) -> Affine:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)


def _activate(h: Tensor, affine: Affine | None) -> Tensor:
    if affine is None:
        return h
    scale, bias = (part.to(h.dtype).view(-1, 1, 1) for part in affine)
    return torch.addcmul(bias, h, scale).relu_()


def _where_active(gradient: Tensor, activation: Tensor) -> Tensor:
    """ReLU's backward pass, in place."""
    backward = torch.ops.aten.threshold_backward.grad_input
    return backward(gradient, activation, 0, grad_input=gradient)


class _Conv:
    """A convolution times `scale` plus `bias`. Its transpose also undoes the affine `before`."""

    def __init__(
        self,
        conv: Any,
        dtype: torch.dtype,
        scale: Tensor | None = None,
        bias: Tensor | None = None,
        before: Affine | None = None,
    ) -> None:
        weight = conv.weight if scale is None else conv.weight * scale.view(-1, 1, 1, 1)
        self.weight = self.transposed = weight.to(dtype)
        if before is not None:
            self.transposed = (weight * before[0].view(-1, 1, 1)).to(dtype)
        self.bias = None if bias is None else bias.to(dtype)
        self.stride, self.padding = conv.stride, conv.padding
        self.fused = weight.is_cpu and torch.backends.mkldnn.is_available()
        self.packed: Tensor | None = None
        self.packed_transposed: Tensor | None = None

    def __call__(self, h: Tensor, add: Tensor | None = None, relu: bool = False) -> Tensor:
        """conv(h) + add, then ReLU if asked. `add` may be overwritten."""
        if not self.fused:
            out = functional.conv2d(h, self.weight, self.bias, self.stride, self.padding)
            out = out if add is None else out.add_(add)
            return out.relu_() if relu else out
        geometry = self.padding, self.stride, (1, 1), 1
        if self.packed is None:
            self.packed = _ONEDNN._reorder_convolution_weight(self.weight, *geometry, h.shape)
        arguments = h, self.packed, self.bias, *geometry
        after = "relu" if relu else None
        if add is None:
            return _ONEDNN._convolution_pointwise.default(*arguments, after or "none", [], "")
        return _ONEDNN._convolution_pointwise_.binary(add, *arguments, "add", None, after, [], None)

    def transpose(self, gradient: Tensor, size: torch.Size | None = None) -> Tensor:
        """The gradient at an input of `size`; without one, at only the positions of the stride."""
        stride, extra = (1, 1), [0, 0]
        if size is not None:
            stride = self.stride
            extra = [(length - 1) % step for length, step in zip(size[2:], stride, strict=True)]
        if not self.fused:
            return functional.conv_transpose2d(
                gradient, self.transposed, None, stride, self.padding, extra
            )
        geometry = self.padding, extra, stride, (1, 1), 1
        if self.packed_transposed is None:
            pack = _ONEDNN._reorder_convolution_transpose_weight
            self.packed_transposed = pack(self.transposed, *geometry, gradient.shape)
        return _ONEDNN._convolution_transpose_pointwise.default(
            gradient, self.packed_transposed, None, *geometry, "none", [], ""
        )


class _Block:
    """A block. `entry` is its first BatchNorm, unless the block before has applied that already;
    `leave` is the next BatchNorm, if this block applies it."""

    def __init__(
        self, block: PreActBlock, dtype: torch.dtype, entry: Affine | None, leave: Affine | None
    ) -> None:
        self.entry, self.activates = entry, leave is not None
        scale, bias = leave or (None, None)
        self.first = _Conv(block.conv1, dtype, *_affine(block.norm2), before=entry)
        self.second = _Conv(block.conv2, dtype, scale, bias)
        self.shortcut = block.shortcut and _Conv(block.shortcut, dtype, scale, before=entry)

    def forward(self, h: Tensor, saved: list[Tensor]) -> Tensor:
        a = _activate(h, self.entry)
        middle = self.first(a, relu=True)
        saved += a, middle
        return self.second(middle, self.shortcut(a) if self.shortcut else h, self.activates)

    def backward(self, gradient: Tensor, saved: list[Tensor]) -> Tensor:
        middle, a = saved.pop(), saved.pop()
        branch = _where_active(self.second.transpose(gradient), middle)
        branch = self.first.transpose(branch, a.shape)
        if not self.shortcut:
            return _where_active(branch, a).add_(gradient)
        rows, columns = self.shortcut.stride
        branch[:, :, ::rows, ::columns].add_(self.shortcut.transpose(gradient))
        return _where_active(branch, a)


class FoldedResNet:
    """`model` in eval mode, as it is now, computed in `dtype`. It returns float32 logits."""

    @torch.no_grad()
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        stem, *blocks, last_norm, _, _ = model.body
        self.normalize, self.dtype = model.normalize, dtype
        self.stem = _Conv(stem, dtype)
        self.blocks = []
        entry: Affine | None = _affine(blocks[0].norm1)
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            after = _affine(following.norm1 if following else last_norm)
            # An identity shortcut, here or in the next block, needs the sum before BatchNorm.
            folds = block.shortcut and (following is None or following.shortcut)
            self.blocks.append(_Block(block, dtype, entry, after if folds else None))
            entry = None if folds else after
        self.last = entry
        self.weight, self.bias = model.head.weight.detach(), model.head.bias.detach()
        self.pull_weight = self.weight if entry is None else self.weight * entry[0]

    def __call__(self, x: Tensor) -> Tensor:
        return _Passes.apply(as_planes(self.normalize(x).to(self.dtype)), self)

    def forward(self, planes: Tensor, saved: list[Tensor]) -> Tensor:
        h = self.stem(planes)
        for block in self.blocks:
            h = block.forward(h, saved)
        saved.append(_activate(h, self.last))
        features = saved[-1].permute(0, 2, 3, 1).float().mean((1, 2))
        return functional.linear(features, self.weight, self.bias)

    def backward(self, gradient: Tensor, saved: list[Tensor], size: torch.Size) -> Tensor:
        last = saved.pop()
        pooled = (gradient @ self.pull_weight / last.shape[2:].numel()).to(self.dtype)
        gradient = _where_active(torch.empty_like(last).copy_(pooled[:, :, None, None]), last)
        for block in reversed(self.blocks):
            gradient = block.backward(gradient, saved)
        return self.stem.transpose(gradient, size)


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, planes: Tensor, network: FoldedResNet) -> Tensor:
        ctx.network, ctx.activations, ctx.size = network, [], planes.shape
        return network.forward(planes, ctx.activations)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.network.backward(gradient, ctx.activations, ctx.size), None
