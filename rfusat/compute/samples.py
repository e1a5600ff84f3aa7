"""Arithmetic on tensors of any rank whose first axis counts samples."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

TINY = 1e-37


class Block(NamedTuple):
    """Samples that fit in memory together."""

    x: Tensor
    y: Tensor
    snr: Tensor | None = None


def each_column(block: Any, change: Callable[[Tensor], Tensor]) -> Block:
    """`change` applied to the `x`, `y` and `snr` of anything that has them."""
    return Block(change(block.x), change(block.y), None if block.snr is None else change(block.snr))


def draw(sampler: Callable[..., Tensor], like: Tensor, generator: Generator) -> Tensor:
    """`torch.rand` or `torch.randn` numbers in the shape, type and place of `like`."""
    return sampler(like.shape, generator=generator, device=generator.device).to(like)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """One value per sample, shaped to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def either(mask: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    """The samples of `chosen` where `mask` is set, and elsewhere those of `others`."""
    return torch.where(per_sample(mask, chosen), chosen, others)


def pick(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(1, index[:, None])[:, 0]


def lengths(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=tuple(range(1, x.ndim)), keepdim=True)


def unit(x: Tensor) -> Tensor:
    """Each sample at length 1. Dividing by the peak first keeps tiny squares from underflowing."""
    x = x / per_sample(x.flatten(1).abs().amax(1), x).clamp_min(TINY)
    return x / lengths(x).clamp_min(TINY)


@torch.enable_grad()
def pulled_back(slope: Tensor, outputs: Tensor, inputs: Tensor) -> Tensor:
    """A gradient in `inputs`, from its `slope` in their `outputs`."""
    # Given the slope itself, autograd would spend a third of a second on importing SymPy.
    return torch.autograd.grad((outputs * slope).sum(), inputs)[0]
