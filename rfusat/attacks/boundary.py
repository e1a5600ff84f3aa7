"""The search on a classifier that gives only labels, after HopSkipJump (Chen et al., 2020).

A walk holds a perturbation and the scale at which it would just succeed. Queries around that point
of the boundary show which way the boundary tilts, and the walk turns that way if the scale falls.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rfusat.attacks.apgd import ranked_rivals
from rfusat.attacks.losses import targeted_margin
from rfusat.attacks.search import Search, Tries
from rfusat.compute.samples import TINY, either, lengths, per_sample, pick, unit
from rfusat.subjects.queried import Queried, around, cosine_bases

RIVALS, STAND_IN_STEPS = 3, (1.0, 1.0, 0.5, 0.5, 0.25, 0.25)
FARTHEST = 3.0  # lengths of its frame, within which a walk looks for a boundary
# A walk goes on while its scale falls fast, or is within the round's leeway of NEAR; but not if
# it lags its frame's best walk by more than a share of that leeway.
NEAR, FAST, LAG = 1.08, 0.9, 0.3
LEEWAYS = [15 * 0.75**done for done in range(32)]
FEWEST_QUERIES, MOST_QUERIES = 32, 512  # a round
TURNS = (0.1, 0.3, 0.9)  # radii
REACH = 0.001  # of a query in each element, as a share of the perturbation's length
HALVINGS = 14
# Against a random classifier: the rounds, each one's fewest queries, their length as a share of
# the perturbation's, and the scale that is enough.
DRIFTS, DRIFT_QUERIES, DRIFT_REACH, SURE = 40, 128, 1.5, 0.6


@dataclass(frozen=True)
class Walks(Tries):
    scale: Tensor


def by_labels(search: Search, among: Tensor | bool = True) -> None:
    frames = (search.stands & among & (search.radius > 0)).nonzero()[:, 0]
    if len(frames):
        count = min(max(search.x[0].numel() // 2, FEWEST_QUERIES), MOST_QUERIES)
        bases = cosine_bases(search.x[0], count, search.attacker.generator)
        (_drift if search.attacker.subject.spread else _walk)(
            search, _starts(search, frames), bases
        )


def _walk(search: Search, walks: Walks, bases: Iterator[Tensor]) -> None:
    before = torch.inf * walks.scale
    for leeway in LEEWAYS:
        lag = walks.scale / _least_scale(search, walks) - 1
        is_hopeful = (walks.scale < NEAR + leeway) | (walks.scale < FAST * before)
        goes_on = search.stands[walks.frame] & is_hopeful & (lag <= LAG * min(leeway, 2))
        if not (walks := walks.among(goes_on)):
            return
        ball = search.attacker.threat.ball(walks.x, walks.radius)
        reach = REACH * math.sqrt(search.x[0].numel())
        before, delta, (tilt, _) = (
            walks.scale,
            walks.delta,
            _tilt(search, walks, next(bases), reach),
        )
        for size in TURNS:
            walks = _nearer(search, walks, ball.step(delta, tilt, size), lowest=0.6)
        walks = _nearer(search, walks, ball.project(-walks.delta), lowest=1 / 32)
        # This stands for a margin: it is positive where the budget is enough.
        search.settle(replace(walks, closest=walks.delta, margin=1 / walks.scale - 1))


def _drift(search: Search, walks: Walks, bases: Iterator[Tensor]) -> None:
    """A random classifier's boundary cannot be bisected. So long queries keep each walk where
    half of them succeed, and it takes every turn, ever smaller, to average out the noise."""
    walks = walks.among(walks.scale == _least_scale(search, walks))
    final, repeats = torch.zeros_like(search.x), math.ceil(DRIFT_QUERIES / len(next(bases)))
    for done in range(DRIFTS):
        final[walks.frame] = walks.delta
        is_open = (walks.scale > SURE) & (walks.scale < NEAR + LEEWAYS[done // 3])
        if not (walks := walks.among(is_open | (done < 3))):
            break
        found = [_tilt(search, walks, next(bases), DRIFT_REACH) for _ in range(repeats)]
        tilt, stood = (torch.stack(parts).mean(0) for parts in zip(*found, strict=True))
        ball = search.attacker.threat.ball(walks.x, walks.radius)
        delta = ball.step(walks.delta, tilt, 0.3 * (1 - done / DRIFTS) + 0.02)
        walks = replace(walks, delta=delta, scale=walks.scale * (0.5 * (stood - 0.5)).exp())
    frames = final.flatten(1).any(1).nonzero()[:, 0]
    search.judge(frames, final[frames])


def _least_scale(search: Search, walks: Walks) -> Tensor:
    least = torch.full_like(search.radius, torch.inf)
    return least.scatter_reduce_(0, walks.frame, walks.scale, "amin")[walks.frame]


def _starts(search: Search, frames: Tensor) -> Walks:
    """For each frame, a walk towards each of its likeliest rivals: as the stand-in would go, or
    straight at some input with an unsafe answer if that is nearer."""
    attacker, targets = search.attacker, ranked_rivals(search)[frames, :RIVALS]
    assert isinstance(attacker.subject, Queried)
    tries = search.tries(frames.repeat_interleave(targets.shape[1]))
    ball, labels = attacker.threat.ball(tries.x, tries.radius), (tries.safe, targets.flatten())
    guided = attacker.ascend(ball, tries.delta, STAND_IN_STEPS, targeted_margin, *labels)
    examples, answers = attacker.subject.examples
    chances = ~tries.safe[:, answers] + TINY
    straight = examples[chances.multinomial(1, generator=attacker.generator)[:, 0]] - tries.x
    longest = (tries.radius * ball.reach(tries.x)).clamp_min(TINY)
    farthest = (FARTHEST * lengths(tries.x).flatten() / longest).clamp_min(2)
    walks = Walks(**vars(replace(tries, delta=guided)), scale=farthest)
    there = lengths(straight).flatten() / longest
    for way, scale in (straight, there), (guided, farthest / 8), (guided, farthest):
        walks = _nearer(search, walks, ball.step(tries.delta, way, 1.0), 1 / 32, scale)
    return walks


def _tilt(search: Search, walks: Walks, basis: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    """Which way the boundary's normal leans from the perturbation, and the share of queries that
    failed. Each runs along the boundary, since one across it would tell nothing new."""
    offset = walks.delta * per_sample(walks.scale, walks.x)
    along, length = unit(offset).flatten(1), reach * lengths(offset).view(-1, 1, 1)

    def offsets(rows: slice) -> Tensor:
        across = (length[rows, 0] * along[rows] @ basis.T)[:, :, None]
        return (length[rows] * basis).addcmul_(across, along[rows, None], value=-1)

    answers = around(search.attacker.subject.verdict, walks.x + offset, offsets, len(basis))
    stood = walks.safe.gather(1, answers.argmax(2)).to(offset)
    tilt = (stood.mean(1, keepdim=True) - stood) @ basis
    return (tilt - along * (along * tilt).sum(1, keepdim=True)).view_as(offset), stood.mean(1)


def _nearer(
    search: Search, walks: Walks, delta: Tensor, lowest: float, first: Tensor | None = None
) -> Walks:
    """With `delta` wherever it succeeds at a smaller scale, from `first` down to `lowest` of it."""
    first = walks.scale if first is None else first.minimum(walks.scale)

    def succeeds(rows: Tensor, scale: Tensor) -> Tensor:
        inputs = walks.x[rows] + delta[rows] * per_sample(scale, delta)
        return ~pick(walks.safe[rows], search.attacker.subject.verdict(inputs).argmax(1))

    better = succeeds(torch.arange(len(walks), device=delta.device), first)
    rows = better.nonzero()[:, 0]
    low, high = lowest * first[rows], first[rows]
    for _ in range(HALVINGS if len(rows) else 0):
        middle = (low * high).sqrt()
        hit = succeeds(rows, middle)
        low, high = torch.where(hit, low, middle), torch.where(hit, middle, high)
    scale = walks.scale.index_copy(0, rows, high)
    return replace(walks, delta=either(better, delta, walks.delta), scale=scale)
