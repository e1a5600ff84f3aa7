"""Auto-PGD (Croce and Hein, 2020): momentum, and a step that each try halves for itself."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from rfusat.attacks.attacker import Attacker
from rfusat.attacks.losses import log_odds, rivals, targeted_margin, targeted_ratio
from rfusat.attacks.search import Search, Tries
from rfusat.compute.samples import either, per_sample, pick
from rfusat.subjects.subject import Loss

CHECKPOINT_PERCENTS = (22, 41, 57, 70, 80, 87, 93, 99)
FIRST_STEP = 2.0  # radii
MOMENTUM = 0.25
RISING_SHARE = 0.75


@dataclass(frozen=True)
class Climbs(Tries):
    target: Tensor
    size: Tensor
    previous: Tensor  # the perturbation before `delta`
    loss: Tensor
    best: Tensor  # the perturbation with the highest loss, and what was found there
    best_loss: Tensor
    best_gradient: Tensor
    best_gap: Tensor  # by which the target's logit trails
    rises: Tensor  # of the loss, since the last checkpoint
    checked_loss: Tensor  # the best then, or -∞ if the step was halved then


def apgd(search: Search, tries: Tries, target: Tensor, steps: int, loss: Loss) -> Climbs:
    """Ascend `loss(logits, safe, target)`. Returns the tries whose frame stands."""
    zero, delta, low = torch.zeros_like(tries.radius), tries.delta, tries.margin
    climbs = Climbs(
        **vars(tries),
        target=target,
        size=zero + FIRST_STEP,
        previous=delta,
        loss=-low,
        best=delta,
        best_loss=low,
        best_gradient=delta,
        best_gap=-low,
        rises=zero,
        checked_loss=low,
    )
    checkpoints = sorted({0, *(math.ceil(steps * share / 100) for share in CHECKPOINT_PERCENTS)})
    windows = {end: end - start for start, end in pairwise(checkpoints)}
    cues = [(MOMENTUM if done else 0.0, windows.get(done, 0)) for done in range(steps)]
    if climbs := search.run(_step, climbs, cues, loss):
        climbs = _scored(climbs, search.attacker.subject.logits(climbs.x + climbs.delta), loss)
        search.settle(climbs)
    return climbs


def apgd_ce(search: Search, steps: int = 100) -> None:
    tries = search.tries(random_start=True)
    apgd(search, tries, torch.zeros_like(tries.frame), steps, _untargeted)


def apgd_targeted(search: Search, steps: int = 100) -> None:
    """APGD towards each rival in turn, in the order of the clean logits."""
    for targets in ranked_rivals(search).T:
        frame = (search.stands & ~pick(search.safe, targets)).nonzero()[:, 0]
        apgd(search, search.tries(frame, random_start=True), targets[frame], steps, targeted_ratio)


def ranked_rivals(search: Search) -> Tensor:
    """[frames, rivals], likeliest first. Safe classes fill the row of a frame that has fewer."""
    order = rivals(search.clean, search.safe).argsort(dim=1, descending=True, stable=True)
    return order[:, : int((~search.safe).sum(1).max())]


def _untargeted(logits: Tensor, safe: Tensor, target: Tensor) -> Tensor:
    return log_odds(logits, safe)


def _scored(climbs: Climbs, logits: Tensor, loss: Loss) -> Climbs:
    found = loss(logits, climbs.safe, climbs.target).to(climbs.loss)
    gap = -targeted_margin(logits, climbs.safe, climbs.target).to(climbs.loss)
    better = found > climbs.best_loss
    return replace(
        climbs.seen(logits),
        loss=found,
        rises=climbs.rises + (found > climbs.loss),
        best=either(better, climbs.delta, climbs.best),
        best_loss=found.fmax(climbs.best_loss),
        best_gap=torch.where(better, gap, climbs.best_gap),
    )


def _step(attacker: Attacker, before: Climbs, cue: Tensor, loss: Loss) -> Climbs:
    """`cue` is the momentum, and at a checkpoint the steps since the last, or else 0."""
    momentum, window = cue
    inputs = before.x + before.delta
    logits, gradient = attacker.subject.gradient(inputs, loss, before.safe, before.target)
    climbs = _scored(before, logits, loss)
    best_gradient = either(climbs.loss > before.best_loss, gradient, before.best_gradient)

    stuck = climbs.best_loss <= climbs.checked_loss
    halves = (window > 0) & ((climbs.rises <= RISING_SHARE * window) | stuck)
    checked_loss = torch.where(window > 0, climbs.best_loss, climbs.checked_loss)
    size = torch.where(halves, climbs.size / 2, climbs.size)
    here = either(halves, climbs.best, climbs.delta)

    ball = attacker.threat.ball(climbs.x, climbs.radius)
    moved = ball.step(here, either(halves, best_gradient, gradient), per_sample(size, here))
    return replace(
        climbs,
        delta=ball.project(moved.lerp_(climbs.previous.lerp(here, 2), momentum)),
        previous=here,
        size=size,
        best_gradient=best_gradient,
        rises=climbs.rises * (window == 0),
        checked_loss=checked_loss.masked_fill(halves, -torch.inf),
    )
