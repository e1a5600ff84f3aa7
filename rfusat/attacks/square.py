"""Attacks that use no gradients: Square (Andriushchenko et al., 2020) and plain noise."""

from bisect import bisect_left
from dataclasses import replace

import torch
from torch import Generator, Tensor

from rfusat.attacks.attacker import Attacker
from rfusat.attacks.losses import margin
from rfusat.attacks.search import Search, Tries
from rfusat.compute.samples import draw, either, per_sample

FIRST_SHARE = 0.8
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000)
# A useful gradient moves the margin many times further than noise does.
USEFUL_GAIN = 4.0
TRIAL_QUERIES, WORTHWHILE = 100, 0.01  # the share of some frame's gap that a trial must close


def square(search: Search, steps: int = 5000) -> None:
    """Change a random window, and keep the change if it brings a rival closer."""
    if tries := search.tries():
        start = search.attacker.threat.ball(tries.x, tries.radius).rim(search.attacker.generator)
        shares = [FIRST_SHARE / 2 ** bisect_left(HALVINGS, query + 1) for query in range(steps)]
        search.run(_query, replace(tries, delta=start), shares)


def square_if_masked(search: Search) -> None:
    """Square, if the gradients so far have done little better than noise and a trial pays."""
    if not (tries := search.tries()):
        return
    subject, frame = search.attacker.subject, tries.frame
    noise = search.attacker.threat.ball(tries.x, tries.radius).rim(search.attacker.generator)
    clean, noisy = (margin(subject.logits(x), tries.safe) for x in (tries.x, tries.x + noise))
    reached = search.margin[frame]
    if (reached - clean).median() > USEFUL_GAIN * (noisy - clean).abs().median():
        return
    square(search, TRIAL_QUERIES)
    if (search.margin[frame] - reached > WORTHWHILE * clean.abs()).any():
        square(search)


def noise(search: Search) -> None:
    """One draw of Gaussian noise with the budget's full power."""
    if tries := search.tries():
        ball = search.attacker.threat.ball(tries.x, tries.radius)
        search.judge(tries.frame, ball.noise(search.attacker.generator))


def _query(attacker: Attacker, before: Tries, share: Tensor) -> Tries:
    margins = margin(attacker.subject.logits(before.x + before.delta), before.safe)
    # Ties are kept, so that the search drifts across the plateaus of a quantised model.
    closest = either(margins >= before.margin, before.delta, before.closest)
    window = _windows(before.x, share, attacker.generator)
    ball = attacker.threat.ball(before.x, before.radius)
    delta = ball.vary(closest, window, share, attacker.generator)
    highest = before.margin.fmax(margins.to(before.margin))
    return replace(before, delta=delta, closest=closest, margin=highest)


def _windows(x: Tensor, share: Tensor, generator: Generator) -> Tensor:
    """One box per sample that covers `share` of the positions, across all channels."""
    axes = range(min(2, x.ndim - 1), x.ndim)
    window = torch.ones((), dtype=torch.bool, device=x.device)
    for axis in axes:
        length = x.shape[axis]
        side = (length * share ** (1 / len(axes))).round().clamp_min(1)
        start = (draw(torch.rand, x.new_empty(len(x)), generator) * (length - side + 1)).floor()
        positions = torch.arange(length, device=x.device).view(-1, *[1] * (x.ndim - axis - 1))
        offsets = positions - per_sample(start, x)
        window = window & (offsets >= 0) & (offsets < side)
    return window
