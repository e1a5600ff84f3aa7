"""Attacks that use no gradients: Square (Andriushchenko et al., 2020) and plain noise."""

from bisect import bisect_left

import torch
from torch import Generator, Tensor

from rfusat.attacks.losses import margin
from rfusat.attacks.search import Search, Tries
from rfusat.attacks.threat import draw, per_sample, unit

FIRST_SHARE = 0.8
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000)


def square(search: Search, steps: int = 5000) -> None:
    """Change a random window, and keep the change if it brings a wrong class closer.

    In ℓ∞ the window is set to ±ε, with one sign per channel. In ℓ2 it gains a random bump.
    """
    threat, tries = search.threat, search.standing()
    if not tries:
        return
    tries.best = threat.direction(draw(torch.randn, tries.x, search.generator)) * tries.radius
    tries.best_margin = torch.full_like(search.margin[tries.frame], -torch.inf)
    for query in range(steps):
        share = FIRST_SHARE / 2 ** bisect_left(HALVINGS, query)
        proposal = _propose(search, tries, share) if query else tries.best
        tries.delta = threat.project(proposal, tries.x, tries.radius)
        logits = search.victim.logits(tries.x + tries.delta)
        margins = margin(logits, tries.y)
        # Ties are kept, so that the search drifts across the plateaus of a quantised model.
        better = margins >= tries.best_margin
        tries.best_margin = torch.where(better, margins, tries.best_margin)
        tries.best = torch.where(per_sample(better, tries.x), tries.delta, tries.best)
        if not (tries := search.settle(tries, logits)):
            return


def noise(search: Search) -> None:
    """One draw of Gaussian noise with the budget's full power. It may leave an ℓ∞ ball."""
    tries = search.standing()
    if tries:
        threat, gaussian = search.threat, draw(torch.randn, tries.x, search.generator)
        direction = threat.direction(gaussian) if threat.norm == "l2" else unit(gaussian)
        search.judge(tries.frame, direction * tries.radius * threat.reach(tries.x), project=False)


def _propose(search: Search, tries: Tries, share: float) -> Tensor:
    x, generator = tries.x, search.generator
    window = _windows(x, share, generator)
    if search.threat.norm == "l2":
        bump = unit(draw(torch.randn, x, generator) * window)
        return torch.addcmul(tries.best, bump, tries.radius * share**0.5)
    channels = x[(..., *[slice(1)] * (x.ndim - 2))] if x.ndim > 2 else x
    signs = draw(torch.randn, channels, generator).sign()
    return torch.where(window, signs * tries.radius, tries.best)


def _windows(x: Tensor, share: float, generator: Generator) -> Tensor:
    """One box per sample that covers `share` of the positions, across all channels."""
    axes = range(min(2, x.ndim - 1), x.ndim)
    window = torch.ones((), dtype=torch.bool, device=x.device)
    for axis in axes:
        length = x.shape[axis]
        side = max(1, round(length * share ** (1 / len(axes))))
        start = torch.randint(length - side + 1, (len(x),), generator=generator, device=x.device)
        positions = torch.arange(length, device=x.device).view(-1, *[1] * (x.ndim - axis - 1))
        offsets = positions - per_sample(start, x)
        window = window & (offsets >= 0) & (offsets < side)
    return window
