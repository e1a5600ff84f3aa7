"""The search on a classifier that gives only labels, after HopSkipJump (Chen et al., 2020).

A walk holds a perturbation and the scale at which it would just succeed. Queries around that point
of the boundary show which way the boundary tilts, and the walk turns that way if the scale falls.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rfusat.attacks.apgd import ranked_rivals
from rfusat.attacks.losses import targeted_margin
from rfusat.attacks.search import Search, Tries
from rfusat.compute.samples import either, lengths, per_sample, pick, unit
from rfusat.subjects.queried import around, cosine_bases

RIVALS, STAND_IN_STEPS = 3, (1.0, 1.0, 0.5, 0.5, 0.25, 0.25)
FARTHEST, NEAR, ROUNDS = 16.0, 1.08, 32
# Each round's leeway: a walk goes on if its scale is within that of NEAR, and if it lags its
# frame's best walk by no more than a share of that.
LEEWAYS, LAG = [(FARTHEST - NEAR) * 0.75**done for done in range(ROUNDS)], 0.3
FEWEST_QUERIES, MOST_QUERIES = 32, 512  # a round
TURNS = (0.1, 0.3, 0.9)  # radii
REACH = 0.001  # of a query in each element, as a share of the perturbation's length
HALVINGS = 14


@dataclass(frozen=True)
class Walks(Tries):
    scale: Tensor


def by_labels(search: Search) -> None:
    if not search.stands.any():
        return
    count = min(max(search.x[0].numel() // 2, FEWEST_QUERIES), MOST_QUERIES)
    walks, bases = _starts(search), cosine_bases(search.x[0], count, search.attacker.generator)
    for leeway in (*LEEWAYS, -math.inf):
        # This stands for a margin: it is positive where the budget is enough.
        search.settle(replace(walks, closest=walks.delta, margin=1 / walks.scale - 1))
        lag = walks.scale * (search.margin[walks.frame] + 1) - 1
        is_hopeful = (walks.scale < NEAR + leeway) & (lag <= LAG * min(leeway, 2))
        if not (walks := walks.among(search.stands[walks.frame] & is_hopeful)):
            return
        ball = search.attacker.threat.ball(walks.x, walks.radius)
        delta, tilt = walks.delta, _tilt(search, walks, next(bases))
        for size in TURNS:
            walks = _nearer(search, walks, ball.step(delta, tilt, size), lowest=0.6)


def _starts(search: Search) -> Walks:
    """For each frame, a walk towards each of its likeliest rivals: as the stand-in would go, or
    straight at another frame if that is nearer."""
    attacker, frames = search.attacker, search.stands.nonzero()[:, 0]
    targets = ranked_rivals(search)[frames, :RIVALS]
    tries = search.tries(frames.repeat_interleave(targets.shape[1]))
    ball = attacker.threat.ball(tries.x, tries.radius)
    guided = attacker.ascend(
        ball, tries.delta, STAND_IN_STEPS, targeted_margin, tries.safe, targets.flatten()
    )
    others = torch.randint(
        len(search.x), (len(tries),), generator=attacker.generator, device=frames.device
    )
    walks = Walks(
        **vars(replace(tries, delta=guided)), scale=torch.full_like(tries.radius, FARTHEST)
    )
    for way in guided, search.x[others] - tries.x, ball.rim(attacker.generator):
        walks = _nearer(search, walks, ball.step(tries.delta, way, 1.0), lowest=1 / 32)
    return walks


def _tilt(search: Search, walks: Walks, basis: Tensor) -> Tensor:
    """Which way the boundary's normal leans from the perturbation. Each query runs along the
    boundary, since one across it would tell nothing new."""
    offset = walks.delta * per_sample(walks.scale, walks.x)
    along, length = unit(offset).flatten(1), lengths(offset).view(-1, 1, 1)
    length = length * REACH * math.sqrt(along.shape[1])

    def offsets(rows: slice) -> Tensor:
        across = (length[rows, 0] * along[rows] @ basis.T)[:, :, None]
        return (length[rows] * basis).addcmul_(across, along[rows, None], value=-1)

    answers = around(search.attacker.subject.verdict, walks.x + offset, offsets, len(basis))
    stood = walks.safe.gather(1, answers.argmax(2)).to(offset)
    tilt = (stood.mean(1, keepdim=True) - stood) @ basis
    return (tilt - along * (along * tilt).sum(1, keepdim=True)).view_as(offset)


def _nearer(search: Search, walks: Walks, delta: Tensor, lowest: float) -> Walks:
    """With `delta` wherever it succeeds at a smaller scale, down to `lowest` times the old."""

    def succeeds(rows: Tensor, scale: Tensor) -> Tensor:
        inputs = walks.x[rows] + delta[rows] * per_sample(scale, delta)
        return ~pick(walks.safe[rows], search.attacker.subject.verdict(inputs).argmax(1))

    better = succeeds(torch.arange(len(walks), device=delta.device), walks.scale)
    rows = better.nonzero()[:, 0]
    low, high = lowest * walks.scale[rows], walks.scale[rows]
    for _ in range(HALVINGS if len(rows) else 0):
        middle = (low * high).sqrt()
        hit = succeeds(rows, middle)
        low, high = torch.where(hit, low, middle), torch.where(hit, middle, high)
    scale = walks.scale.index_copy(0, rows, high)
    return replace(walks, delta=either(better, delta, walks.delta), scale=scale)
