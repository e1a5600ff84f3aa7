"""Regularisers that act on the weights themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rfusat.models.modes import restoring

AVERAGED_SHARE = 0.05  # of all steps


@torch.no_grad()
def update_average(average: nn.Module, model: nn.Module, step: Tensor, total_steps: int) -> None:
    """Move `average` towards `model`, and copy its BatchNorm statistics."""
    decay = ((1 + step) / (10 + step)).clamp_max(1 - 1 / max(AVERAGED_SHARE * total_steps, 1))
    for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
        mean.lerp_(weight, 1 - decay)
    for kept, current in zip(average.buffers(), model.buffers(), strict=True):
        kept.copy_(current)


@contextmanager
def perturbed_weights(model: nn.Module, loss: Callable[[], Tensor], size: float) -> Iterator[None]:
    """Hold each weight of rank ≥ 2 at w + size · ‖w‖ · G / ‖G‖, for the gradient G of `loss`."""
    weights = [w for w in model.parameters() if w.ndim >= 2 and w.requires_grad] if size else []
    with restoring(weights):
        if weights:
            with restoring(model.buffers()):  # this pass must not count in BatchNorm's statistics
                gradients = torch.autograd.grad(loss(), weights, materialize_grads=True)
            for weight, gradient in zip(map(Tensor.detach, weights), gradients, strict=True):
                weight.add_(gradient * (size * weight.norm() / gradient.norm().clamp_min(1e-20)))
        yield
