"""Attacks made on one model and played to another."""

import torch
from torch import Tensor, nn

from rfusat.attacks.ensemble import Batch, under_attack
from rfusat.attacks.pgd import last_iterate
from rfusat.attacks.threat import Threat
from rfusat.attacks.victim import Victim


def transferred(
    source: nn.Module, x: Tensor, y: Tensor, radius: Tensor, threat: Threat, seed: int
) -> Tensor:
    """PGD-20 inputs made on `source`, whose own labels for `x` are `y`."""
    with under_attack(source, x, y) as batch:
        victim = Victim(source, batch.x, probabilities=batch.probabilities)
        generator = torch.Generator(batch.x.device).manual_seed(seed)
        return last_iterate(victim, threat, batch.x, batch.y, radius.to(batch.x), generator)


def accuracy_on(batch: Batch, x_adv: Tensor) -> float:
    """The share of frames that the batch's model gets right both clean and as `x_adv`."""
    attacked = Victim(batch.model, batch.x).verdict(x_adv.to(batch.x)).argmax(1)
    return float(((batch.predicted == batch.y) & (attacked == batch.y)).double().mean())
