"""Targeted APGD that spends its steps on the frames and classes that are close to falling.

Every pair of a frame and a wrong class runs a short heat. Only the pairs that have closed enough
of their clean logit gap go on to the next, longer heat. That share does not depend on the scale of
the logits, and on a linear model the first step is already the exact answer.
"""

import torch

from rfusat.attacks.apgd import apgd, random_starts, ranked_rivals
from rfusat.attacks.losses import margin, targeted_margin
from rfusat.attacks.search import Search, Tries
from rfusat.attacks.square import square
from rfusat.attacks.threat import draw

MAX_TARGETS = 23
# Steps, first step in radii, and the share of the gap that a pair must close to go on.
HEATS = ((3, 2.0, 0.4), (10, 1.0, 0.7), (30, 1.0, 0.85))
FINAL_STEPS = 100
FINAL_RESTARTS = 2
# A useful gradient moves the margin many times further than noise does.
USEFUL_GAIN = 4.0


def race(search: Search) -> None:
    finalists = []
    targets = ranked_rivals(search)[:, :MAX_TARGETS]
    for column in targets.T:
        tries = search.standing()
        tries.target = column[tries.frame]
        steps, step_size, share = HEATS[0]
        finalists.append(
            _leaders(search, apgd(search, tries, steps, targeted_margin, step_size), share)
        )
    tries = Tries(
        **{name: torch.cat([vars(f)[name] for f in finalists]) for name in vars(finalists[0])}
    )
    tries = tries.select(search.stands[tries.frame])
    for steps, step_size, share in HEATS[1:]:
        tries = _leaders(search, apgd(search, tries, steps, targeted_margin, step_size), share)
    for _ in range(FINAL_RESTARTS):
        tries = apgd(search, random_starts(search, tries), FINAL_STEPS, targeted_margin)


def square_if_masked(search: Search) -> None:
    """Run Square if the gradient attacks so far have done little better than noise."""
    tries = search.standing()
    if not tries:
        return
    threat, victim = search.threat, search.victim
    noise = threat.direction(draw(torch.randn, tries.x, search.generator)) * tries.radius
    noisy = tries.x + threat.project(noise, tries.x, tries.radius)
    clean = margin(victim.logits(tries.x), tries.y)
    by_noise = (margin(victim.logits(noisy), tries.y) - clean).abs()
    by_gradient = search.margin[tries.frame] - clean
    if not by_gradient.median() > USEFUL_GAIN * by_noise.median():
        square(search)


def _leaders(search: Search, tries: Tries, share: float) -> Tries:
    if tries:
        clean = targeted_margin(search.clean[tries.frame], tries.y, tries.target)
        tries = tries.select(tries.best_loss >= (1 - share) * clean)
    names = "frame", "x", "y", "radius", "delta", "target"
    return Tries(**{name: getattr(tries, name) for name in names})
