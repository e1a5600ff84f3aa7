"""What searches ascend, per sample. `safe` marks each sample's answers that are no success."""

import torch
from torch import Tensor

from rfusat.compute.samples import pick


def rivals(logits: Tensor, safe: Tensor) -> Tensor:
    """The logits with the safe classes at -∞."""
    return logits.masked_fill(safe, -torch.inf)


def cross_entropy(logits: Tensor, safe: Tensor) -> Tensor:
    return -torch.where(safe, logits.log_softmax(1), -torch.inf).logsumexp(1)


def log_odds(logits: Tensor, safe: Tensor) -> Tensor:
    """It rises with the cross-entropy, whose gradient rounds to zero where a model is sure."""
    return rivals(logits, safe).logsumexp(1) - rivals(logits, ~safe).logsumexp(1)


def margin(logits: Tensor, safe: Tensor) -> Tensor:
    """The best rival's logit less the best safe one: positive on success."""
    return rivals(logits, safe).amax(1) - best_safe(logits, safe)


def best_safe(logits: Tensor, safe: Tensor) -> Tensor:
    return torch.where(safe, logits, -torch.inf).amax(1)


def targeted_margin(logits: Tensor, safe: Tensor, target: Tensor) -> Tensor:
    return pick(logits, target) - best_safe(logits, safe)


def targeted_ratio(logits: Tensor, safe: Tensor, target: Tensor) -> Tensor:
    """(z_t - z_y) / (z₍₁₎ - (z₍₃₎ + z₍₄₎)/2), or the plain margin under four classes."""
    gap = targeted_margin(logits, safe, target)
    if logits.shape[1] < 4:
        return gap
    top = logits.topk(4).values
    return gap / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2).clamp_min(1e-12)


def divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p‖q) from log-probabilities, whose gradient stays finite where p underflows."""
    return (log_p.exp() * (log_p - log_q)).sum(1)
