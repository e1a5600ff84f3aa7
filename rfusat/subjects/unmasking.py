"""Gradients through a PyTorch model that rounds, detaches, saturates or votes.

The model runs as it is, but under a mode that passes gradients straight through rounding, ignores
`detach` and `no_grad`, and notes the scores that go into a softmax or a decision.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rfusat.models.modes import deterministic
from rfusat.subjects.view import as_logits

_ROUNDINGS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}
_ROUNDINGS |= {"fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine"}
_CASTS = {"to", "type", "int", "long", "short", "char", "byte"}
_DECISIONS = {"softmax", "argmax", "max", "topk"}
_LEAVING = {"numpy", "__array__", "tolist", "item"}


@dataclass(frozen=True)
class Unmasked:
    """A view of `model`. With `before_decisions` it gives the mean of the scores that the model
    votes on or takes a softmax of, and else the model's own outputs."""

    model: nn.Module
    classes: int
    probabilities: bool
    before_decisions: bool

    def refresh(self, bf16: bool) -> None:
        """It runs the model itself, so it has nothing to take note of."""

    def __call__(self, x: Tensor) -> Tensor:
        with deterministic(self.model), _Transparent(x.requires_grad) as mode:
            outputs = self.model(x)
        if not self.before_decisions:
            return as_logits(outputs, self.probabilities)
        views = [
            scores.reshape(len(x), -1, self.classes)
            if len(scores) == len(x)
            else scores.reshape(-1, len(x), self.classes).transpose(0, 1)
            for scores in mode.scores
            if scores.shape[-1] == self.classes
        ]
        return torch.cat(views, 1).mean(1)


class _Transparent(TorchFunctionMode):
    def __init__(self, differentiates: bool) -> None:
        super().__init__()
        self.differentiates = differentiates
        self.scores: list[Tensor] = []
        self._softened: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        first: Any = args[0] if args else None
        if not isinstance(first, Tensor):
            stacks = isinstance(first, list | tuple) and self.differentiates
            with torch.enable_grad() if stacks else nullcontext():
                return func(*args, **kwargs)
        if name in _LEAVING:
            return func(first.detach(), *args[1:], **kwargs)
        if name in ("detach", "detach_"):
            return first
        with torch.set_grad_enabled(self.differentiates):
            if name.removesuffix("_") in _ROUNDINGS and first.is_floating_point():
                return _through(func(first.detach().clone(), *args[1:], **kwargs), first)
            result = func(*args, **kwargs)
            if name in _CASTS and first.is_floating_point() and _is_whole(result):
                return _through(result.to(first.dtype), first)
        if name in _DECISIONS and first.ndim > 1 and first.is_floating_point():
            if not any(first is earlier for earlier in self._softened):
                self.scores.append(first)
            self._softened.append(result)
        return result


def _is_whole(result: object) -> bool:
    return isinstance(result, Tensor) and not (result.is_floating_point() or result.is_complex())


def _through(rounded: Tensor, original: Tensor) -> Tensor:
    """Exactly `rounded`, with the gradient of `original`."""
    return rounded + (original - original.detach())
