"""The search on a classifier that gives scores but no gradients.

A sweep measures every rival's slope along each direction of a basis, one query a direction. The
perturbation moves after each part of a sweep, and only frames that are close get further sweeps.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor

from rfusat.attacks.boundary import by_labels
from rfusat.attacks.losses import margin, rivals
from rfusat.attacks.search import Search, Tries
from rfusat.subjects.queried import Queried, cosine_bases

MAX_RIVALS = 10
PARTS, FEWEST_PER_PART, MOST_PER_PART = 8, 32, 384
STEP_SIZE = 0.5  # radii
# Of its clean gap, the share that a frame must have closed to get each sweep.
SHARES = (-math.inf, 0.2, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.9, 0.93, 0.95, 0.95, 0.95)


@dataclass(frozen=True)
class Surveys(Tries):
    classes: Tensor  # [tries, 1 + rivals]: the safe answer, and the rivals that are followed
    slopes: Tensor  # [tries, rivals, elements]: of each rival's lead, as last measured


def by_scores(search: Search) -> None:
    if search.stands.any():
        _survey(search)
        # Scores that saturate show no slope, and then only their labels tell anything.
        by_labels(search, among=search.margin <= margin(search.clean, search.safe))


def _survey(search: Search) -> None:
    tries, subject, size = search.tries(), search.attacker.subject, search.x[0].numel()
    tries = replace(tries, delta=search.closest[tries.frame])
    assert isinstance(subject, Queried)
    clean = search.clean[tries.frame]
    followed = rivals(clean, tries.safe).topk(min(MAX_RIVALS, subject.classes - 1)).indices
    classes = torch.cat([rivals(clean, ~tries.safe).argmax(1, keepdim=True), followed], 1)
    surveys = Surveys(
        **vars(tries), classes=classes, slopes=tries.x.new_zeros(*followed.shape, size)
    )
    per_part = min(max(size // PARTS, FEWEST_PER_PART), MOST_PER_PART)
    bases = cosine_bases(search.x[0], per_part, search.attacker.generator)
    gaps = -margin(search.clean, search.safe)
    for share, _ in product(SHARES, range(PARTS)):
        is_close = ~(search.margin < (share - 1) * gaps.abs())
        if not (surveys := surveys.among((search.stands & is_close)[surveys.frame])):
            return
        surveys = _surveyed(search, subject, surveys, next(bases))
        search.settle(surveys)


def _surveyed(search: Search, subject: Queried, surveys: Surveys, basis: Tensor) -> Surveys:
    def leads(values: Tensor) -> Tensor:
        chosen = values.take_along_dim(surveys.classes[:, :, None], 1)
        return chosen[:, 1:] - chosen[:, :1]

    ball, here = search.attacker.threat.ball(surveys.x, surveys.radius), surveys.x + surveys.delta
    logits, measured = subject.logits(here), leads(subject.slopes(here, basis).mT)
    slopes = surveys.slopes + (measured - surveys.slopes @ basis.T) @ basis
    ways = (
        ball.step(0 * here, slope.view_as(here), 1.0) - surveys.delta for slope in slopes.unbind(1)
    )
    gains = torch.stack([(slopes[:, k] * way.flatten(1)).sum(1) for k, way in enumerate(ways)], 1)
    hopes = leads(logits[:, :, None])[:, :, 0] + gains
    best = hopes.masked_fill(surveys.safe.gather(1, surveys.classes[:, 1:]), -torch.inf).argmax(1)
    gradient = slopes[torch.arange(len(best)), best].view_as(here)
    delta = ball.step(surveys.delta, gradient, STEP_SIZE)
    return replace(surveys.seen(logits), delta=delta, slopes=slopes)
