"""Targeted APGD that spends its steps on the frames and classes that are close to falling.

Every pair of a frame and a wrong class runs a short heat. Later, longer heats admit only the pairs
that have closed enough of their clean logit gap, a share that does not depend on the scale of the
logits. On a linear model the first step is already the exact answer.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rfusat.attacks.apgd import apgd, random_starts, ranked_rivals
from rfusat.attacks.losses import margin, pick, targeted_margin, targeted_ratio
from rfusat.attacks.search import Search
from rfusat.attacks.square import square
from rfusat.attacks.threat import draw
from rfusat.attacks.victim import Loss

MAX_TARGETS = 23
# A useful gradient moves the margin many times further than noise does.
USEFUL_GAIN = 4.0


@dataclass(frozen=True)
class Heat:
    """Admits the pairs that have closed `share` of their gap and, of every frame, the rivals at
    the ranks `seeded` by clean logit. The next best pairs fill it up to `places` times
    the number of frames, so where few frames still stand, most of their pairs run."""

    loss: Loss
    steps: int
    share: float
    seeded: tuple[int, ...] = ()
    places: float = 0.0
    random_start: bool = True


OPENING = Heat(targeted_margin, 3, share=0.0, random_start=False)
# Robust models have plateaus, on noise and on bare carriers, where a gap hardly moves until it
# gives way. The seeded rivals are for those, and a far one often leads off a plateau best.
ROUND = (
    Heat(targeted_ratio, 12, share=0.6, seeded=(0, 1, -1)),
    Heat(targeted_margin, 25, share=0.7, seeded=(0, 1)),
)
FINALS = (
    Heat(targeted_ratio, 30, share=0.7, places=0.5),
    Heat(targeted_margin, 100, share=0.9, places=0.05),
    Heat(targeted_ratio, 100, share=0.95, places=0.1),
)
# Rounds repeat from new starts while they take more than this share of the frames.
WORTHWHILE, MAX_ROUNDS = 0.005, 5
_PAIRS_PER_FRAME = 2  # at once, which bounds the memory


def race(search: Search) -> None:
    targets = ranked_rivals(search)[:, :MAX_TARGETS]
    clean_gaps = pick(search.clean, search.y)[:, None] - search.clean.gather(1, targets)
    gaps = clean_gaps.clone()

    def run(*heats: Heat) -> float:
        """Returns the share of the frames that fell."""
        before = search.stands
        for heat in heats:
            left = torch.where(search.stands[:, None], gaps / clean_gaps, torch.inf).nan_to_num(0)
            admitted = left <= 1 - heat.share
            admitted.view(-1)[
                left.flatten().argsort(stable=True)[: int(heat.places * len(left))]
            ] = True
            admitted[:, [rank for rank in heat.seeded if rank < targets.shape[1]]] = True
            # The likeliest rivals go first, and spare the frames that they take the others.
            pairs = (admitted & search.stands[:, None]).T.nonzero()
            for group in pairs.split(max(_PAIRS_PER_FRAME * len(targets), search.victim.chunk)):
                _run_heat(search, heat, group[:, 1], group[:, 0], targets, gaps)
        return float((before & ~search.stands).float().mean())

    run(OPENING)
    for _ in range(MAX_ROUNDS):
        if run(*ROUND) <= WORTHWHILE:
            break
    run(*FINALS)


def _run_heat(
    search: Search, heat: Heat, frame: Tensor, column: Tensor, targets: Tensor, gaps: Tensor
) -> None:
    tries = search.standing(frame, column=column, target=targets[frame, column])
    if heat.random_start:
        random_starts(search, tries)
    if tries := apgd(search, tries, heat.steps, heat.loss):
        logits = search.victim.logits(tries.x + tries.delta)
        pair = tries.frame, tries.column
        gaps[pair] = gaps[pair].fmin(-targeted_margin(logits, tries.y, tries.target).to(gaps))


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
