"""What searches ascend. Each takes logits and labels, and returns one value per sample."""

import torch
from torch import Tensor


def pick(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(1, index[:, None])[:, 0]


def rivals(logits: Tensor, y: Tensor) -> Tensor:
    """The logits with the true class at -∞."""
    return logits.scatter(1, y[:, None], -torch.inf)


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    return -pick(logits.log_softmax(1), y)


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """max_{k≠y} z_k - z_y: positive when the sample is misclassified."""
    return rivals(logits, y).amax(1) - pick(logits, y)


def targeted_margin(logits: Tensor, y: Tensor, target: Tensor) -> Tensor:
    return pick(logits, target) - pick(logits, y)


def targeted_ratio(logits: Tensor, y: Tensor, target: Tensor) -> Tensor:
    """(z_t - z_y) / (z₍₁₎ - (z₍₃₎ + z₍₄₎)/2), or the plain margin under four classes."""
    gap = targeted_margin(logits, y, target)
    if logits.shape[1] < 4:
        return gap
    top = logits.topk(4).values
    return gap / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2).clamp_min(1e-12)


def divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p‖q) from log-probabilities, whose gradient stays finite where p underflows."""
    return (log_p.exp() * (log_p - log_q)).sum(1)


def looks_like_probabilities(outputs: Tensor) -> bool:
    return bool((outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-4).all())


def as_logits(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(1e-37).log()
