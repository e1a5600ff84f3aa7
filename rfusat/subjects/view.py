"""A faster equal of any model in eval mode, for input gradients only.

The layers of `frozen.py` stand in for the usual ones. Where torch.fx can trace the model, BatchNorm
is also folded into the convolutions before it.
"""

import copy
import operator
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from rfusat.compute.samples import TINY
from rfusat.models.classifier import Classifier
from rfusat.subjects.frozen import Affine, Convolution, Dense, Frozen, Pooling

_SUMS = (operator.add, torch.add, "add", "add_")


class View:
    """It shares the weights of `model`, and sees their changes at each `refresh`."""

    def __init__(self, model: nn.Module, probabilities: bool) -> None:
        self.probabilities = probabilities
        self.mode = nullcontext if isinstance(model, Classifier) else _AnyLayout
        shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
        self.network = _rewritten(copy.deepcopy(model, shared))
        self.frozen = [m for m in self.network.modules() if isinstance(m, Frozen)]

    @torch.no_grad()
    def refresh(self, bf16: bool) -> None:
        for layer in self.frozen:
            layer.refresh(bf16)

    def __call__(self, x: Tensor) -> Tensor:
        with self.mode():
            return as_logits(self.network(x), self.probabilities)


def as_logits(outputs: Tensor, are_probabilities: bool) -> Tensor:
    return outputs.clamp_min(TINY).log() if are_probabilities else outputs


class _AnyLayout(TorchFunctionMode):
    """Many models flatten with `view`, which refuses the faster layers' channels-last order."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (Tensor.reshape if func is Tensor.view else func)(*args, **(kwargs or {}))


class _Tracer(fx.Tracer):
    """It stays out of parts with nothing to gain, such as a normalisation that it may fail on."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_idle = not any(map(_faster_kind, m.modules()))
        return is_idle or super().is_leaf_module(m, module_qualified_name)


def _rewritten(module: nn.Module) -> nn.Module:
    """`module` as a folded graph or, if it cannot be traced, with its parts rewritten."""
    if not any(map(_is_convolution, list(module.modules())[1:])):
        return module
    if not _has_hooks(module):
        with suppress(Exception):  # a forward pass can fail to trace in any way
            return _folded(fx.GraphModule(module, _Tracer().trace(module)))
    for name, child in list(module.named_children()):
        # A forward pass often asks its head for a type or a size, so linear layers stay.
        kind = None if isinstance(child, nn.Linear) or _has_hooks(child) else _faster_kind(child)
        setattr(module, name, kind(child) if kind else _rewritten(child))
    return module


def _has_hooks(module: nn.Module) -> bool:
    """A hook would be lost, or be handed a tracer's stand-ins for tensors."""
    return any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())


def _faster_kind(layer: Any) -> Callable[[Any], nn.Module] | None:
    if _is_convolution(layer):
        return Convolution
    if type(layer) is nn.Linear:
        return Dense
    if type(layer) is nn.MaxPool1d and not layer.return_indices:
        return Pooling
    if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d) and _is_plain_norm(layer):
        return Affine
    return None


def _folded(traced: fx.GraphModule) -> fx.GraphModule:
    convolutions: dict[fx.Node, Convolution] = {}
    for node in traced.graph.find_nodes(op="call_module"):
        if not (kind := _faster_kind(layer := traced.get_submodule(node.target))):
            continue
        faster = kind(layer)
        if isinstance(faster, Convolution):
            convolutions[node] = faster
        elif isinstance(faster, Affine):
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
        node.target = f"faster_{node.name}"
        traced.add_submodule(node.target, faster)
    traced.recompile()
    return traced


def _is_convolution(layer: nn.Module) -> bool:
    return type(layer) in (nn.Conv1d, nn.Conv2d) and layer.padding_mode == "zeros"


def _is_plain_norm(norm: Any) -> bool:
    return norm.running_mean is not None and norm.affine
