"""Auto-PGD (Croce and Hein, 2020): momentum, and a step that each try halves for itself."""

import math

import torch
from torch import Tensor

from rfusat.attacks.losses import cross_entropy, rivals, targeted_ratio
from rfusat.attacks.pgd import step
from rfusat.attacks.search import Search, Tries
from rfusat.attacks.threat import per_sample
from rfusat.attacks.victim import Loss

CHECKPOINT_PERCENTS = (22, 41, 57, 70, 80, 87, 93, 99)
FIRST_STEP = 2.0  # radii
MOMENTUM = 0.25
RISING_SHARE = 0.75


def apgd(search: Search, tries: Tries, steps: int, loss: Loss) -> Tries:
    """Ascend `loss(logits, y[, target])` from `tries.delta`.

    Returns the tries whose frame stands, with their `best_loss` and, in `delta`, its perturbation.
    """
    if not (tries := _probe(search, tries, loss)):
        return tries
    tries.size = torch.full_like(tries.radius, FIRST_STEP)
    tries.previous, tries.best, tries.best_gradient = tries.delta, tries.delta, tries.gradient
    tries.best_loss = tries.checked_loss = tries.loss
    tries.rises = torch.zeros_like(tries.y)
    tries.halved = torch.ones_like(tries.y, dtype=torch.bool)
    checkpoints = {math.ceil(steps * percent / 100) for percent in CHECKPOINT_PERCENTS}
    checked = 0
    for done in range(1, steps + 1):
        moved = step(search.threat, tries, tries.gradient, tries.size)
        if done > 1:
            coasting = 2 * tries.delta - tries.previous
            moved = search.threat.project(moved.lerp_(coasting, MOMENTUM), tries.x, tries.radius)
        tries.previous, tries.delta, tries.last_loss = tries.delta, moved, tries.loss
        if not (tries := _probe(search, tries, loss)):
            return tries
        tries.rises = tries.rises + (tries.loss > tries.last_loss)
        better = tries.loss > tries.best_loss
        tries.best_loss = torch.where(better, tries.loss, tries.best_loss)
        tries.best = _choose(better, tries.delta, tries.best)
        tries.best_gradient = _choose(better, tries.gradient, tries.best_gradient)
        if done in checkpoints:
            _halve_stalled(tries, window=done - checked)
            checked = done
    tries.delta = tries.best
    return tries


def apgd_ce(search: Search, steps: int = 100) -> None:
    apgd(search, random_starts(search, search.standing()), steps, cross_entropy)


def apgd_targeted(search: Search, steps: int = 100) -> None:
    """APGD towards each wrong class in turn, in the order of the clean logits."""
    for targets in ranked_rivals(search).T:
        apgd(search, random_starts(search, search.standing(target=targets)), steps, targeted_ratio)


def ranked_rivals(search: Search) -> Tensor:
    """[frames, classes - 1]: the wrong classes, likeliest first."""
    return rivals(search.clean, search.y).argsort(dim=1, descending=True, stable=True)[:, :-1]


def random_starts(search: Search, tries: Tries) -> Tries:
    if tries:
        tries.delta = search.threat.start(tries.x, tries.radius, search.generator)
    return tries


def _probe(search: Search, tries: Tries, loss: Loss) -> Tries:
    if not tries:
        return tries
    labels = [tries.y, tries.target] if hasattr(tries, "target") else [tries.y]
    logits, tries.gradient = search.victim.gradient(tries.x + tries.delta, loss, *labels)
    tries.loss = loss(logits, *labels)
    return search.settle(tries, logits)


def _halve_stalled(tries: Tries, window: int) -> None:
    stuck = ~tries.halved & (tries.best_loss <= tries.checked_loss)
    tries.halved = (tries.rises <= RISING_SHARE * window) | stuck
    tries.size = _choose(tries.halved, tries.size / 2, tries.size)
    tries.delta = _choose(tries.halved, tries.best, tries.delta)
    tries.gradient = _choose(tries.halved, tries.best_gradient, tries.gradient)
    tries.checked_loss, tries.rises = tries.best_loss, torch.zeros_like(tries.rises)


def _choose(mask: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    return torch.where(per_sample(mask, chosen), chosen, others)
