"""Regularisers that act on the weights themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

AVERAGED_SHARE = 0.05  # of all steps


@torch.no_grad()
def update_average(average: nn.Module, model: nn.Module, step: int, total_steps: int) -> None:
    """Move `average` towards `model`, and copy its BatchNorm statistics."""
    decay = min(1 - 1 / max(AVERAGED_SHARE * total_steps, 1), (1 + step) / (10 + step))
    torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 1 - decay)
    for kept, current in zip(average.buffers(), model.buffers(), strict=True):
        kept.copy_(current)


@contextmanager
def perturbed_weights(model: nn.Module, loss: Callable[[], Tensor], size: float) -> Iterator[None]:
    """Hold each weight of rank ≥ 2 at w + size · ‖w‖ · G / ‖G‖, for the gradient G of `loss`."""
    weights = [w for w in model.parameters() if w.ndim >= 2 and w.requires_grad] if size else []
    saved = [(weight, weight.detach().clone()) for weight in weights]
    if weights:
        # The probing pass must not count in BatchNorm's statistics.
        buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
        gradients = torch.autograd.grad(loss(), weights, materialize_grads=True)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.add_(gradient * (size * weight.norm() / gradient.norm().clamp_min(1e-20)))
        _restore(buffers)
    try:
        yield
    finally:
        _restore(saved)


@torch.no_grad()
def _restore(saved: list) -> None:
    for tensor, values in saved:
        tensor.copy_(values)
