"""A faster equal of any model in eval mode, for input gradients only.

torch.fx traces as much of the model as it can. There, BatchNorm is folded into the convolutions
before it, and convolutions run channels-last on frozen weights. The rest stays as it is.
"""

import copy
import operator
from contextlib import suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx, nn

from rfusat.compute.samples import TINY
from rfusat.models.classifier import as_planes

_SUMS = (operator.add, torch.add, "add", "add_")


class View:
    """It shares the weights of `model`, and sees their changes at each `refresh`."""

    def __init__(self, model: nn.Module, probabilities: bool) -> None:
        self.probabilities = probabilities
        shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
        self.network = _rewritten(copy.deepcopy(model, shared))
        self.frozen = [m for m in self.network.modules() if isinstance(m, _Frozen)]

    @torch.no_grad()
    def refresh(self, bf16: bool) -> None:
        for layer in self.frozen:
            layer.refresh(bf16)

    def __call__(self, x: Tensor) -> Tensor:
        return as_logits(self.network(x), self.probabilities)


def as_logits(outputs: Tensor, are_probabilities: bool) -> Tensor:
    return outputs.clamp_min(TINY).log() if are_probabilities else outputs


def _scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    scale = (norm.running_var + norm.eps).rsqrt() * norm.weight
    return scale, torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)


class _Frozen(nn.Module):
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


class _Affine(_Frozen):
    """BatchNorm in eval mode, whose own backward pass is slow."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def worked_out(self) -> tuple[Tensor, Tensor]:
        return _scale_and_shift(self.norm)

    def forward(self, h: Tensor) -> Tensor:
        scale, shift = (part.view(-1, *[1] * (h.ndim - 2)) for part in self.weights_for(h))
        return torch.addcmul(shift, h, scale)


class _Convolution(_Frozen):
    """`conv`, then the scale of `norm` if there is one and, if it `shifts`, its shift."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.conv, self.shifts = conv, False
        self.norm: nn.Module | None = None
        self.geometry: Any = [conv.stride, conv.padding, conv.dilation]
        if isinstance(conv, nn.Conv1d):
            heights = zip((1, 0, 1), self.geometry, strict=True)
            self.geometry = [v if isinstance(v, str) else (height, *v) for height, v in heights]

    def worked_out(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = as_planes(self.conv.weight), self.conv.bias
        if self.norm is not None:
            scale, shift = _scale_and_shift(self.norm)
            weight = weight * scale.view(-1, 1, 1, 1)
            bias = None if bias is None else bias * scale
            if self.shifts:
                bias = shift if bias is None else bias + shift
        return weight, bias

    def forward(self, h: Tensor) -> Tensor:
        (weight, bias), (stride, padding, dilation) = self.weights_for(h), self.geometry
        planes = torch.conv2d(
            as_planes(h), weight, bias, stride, padding, dilation, self.conv.groups
        )
        return planes if h.ndim == 4 else planes.squeeze(2)


def _rewritten(module: nn.Module) -> nn.Module:
    """`module` as a folded graph or, if it cannot be traced, with its parts as such."""
    if not any(map(_is_convolution, list(module.modules())[1:])):
        return module
    # A hook would be lost, or be handed a tracer's stand-ins for tensors.
    if not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules()):
        with suppress(Exception):  # a forward pass can fail to trace in any way
            return _folded(fx.symbolic_trace(module))
    for name, child in list(module.named_children()):
        setattr(module, name, _rewritten(child))
    return module


def _folded(traced: fx.GraphModule) -> fx.GraphModule:
    convolutions: dict[fx.Node, _Convolution] = {}
    for node in traced.graph.find_nodes(op="call_module"):
        layer = traced.get_submodule(node.target)
        faster: nn.Module | None = None
        if _is_convolution(layer):
            faster = convolutions[node] = _Convolution(layer)
        elif type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d) and _is_plain_norm(layer):
            (source,) = node.args
            terms = source.args if source.target in _SUMS and not source.kwargs else [source]
            # Folding changes these values, so nothing else may read them.
            if all(t in convolutions for t in terms) and all(
                len(value.users) == 1 for value in (source, *terms)
            ):
                for term in terms:
                    convolutions[term].norm = layer
                convolutions[terms[0]].shifts = True
                faster = nn.Identity()
            else:
                faster = _Affine(layer)
        if faster is not None:
            node.target = f"faster_{node.name}"
            traced.add_submodule(node.target, faster)
    traced.recompile()
    return traced


def _is_convolution(layer: nn.Module) -> bool:
    return type(layer) in (nn.Conv1d, nn.Conv2d) and layer.padding_mode == "zeros"


def _is_plain_norm(norm: Any) -> bool:
    return norm.running_mean is not None and norm.affine
