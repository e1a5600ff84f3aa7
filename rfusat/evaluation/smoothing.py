"""Randomised smoothing (Cohen, Rosenfeld and Kolter, 2019), which certifies any model.

An answer of the smoothed classifier that has probability p holds within σ Φ⁻¹(p).
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rfusat.attacks.losses import rivals, targeted_margin
from rfusat.compute.samples import pick, pulled_back
from rfusat.progress import Progress, silent
from rfusat.subjects.smoothed import Smoothed, space_for
from rfusat.threats.balls import Ball

DRAWS, ERROR_RATE = 10_000, 0.001
FIRST_LOOK, GROWTH, FAIR_DRAWS = 96, 1.5, 1000
HOPELESS = 0.05  # the chance at a look of giving up a sample that all the draws would certify
ATTACK_SIZES = (0.5,) * 4 + (0.25,) * 8 + (0.125,) * 4
ATTACK_RIVALS, ATTACK_DRAWS, VERDICT_DRAWS = 2, 8, 256
_REPORTED_SAMPLES = 512


@dataclass(frozen=True)
class Aim:
    """The `radius` to prove for each sample. With labels `y`, a wrong answer needs no proof, and
    a right one that falls short still gets draws enough for a fair lesser bound."""

    radius: Tensor
    y: Tensor | None = None


def attacked_answers(smoothed: Smoothed, ball: Ball, safe: Tensor) -> Tensor:
    """The answers after PGD through the noise (Salman et al., 2019), towards the nearest rivals."""
    subject, x = smoothed.subject.rounded(), ball.x
    logits = subject.logits(smoothed.noisy(x, ATTACK_DRAWS)).unflatten(0, (len(x), -1)).mean(1)
    answers = safe.int().argmax(1)
    for target in rivals(logits, safe).topk(min(ATTACK_RIVALS, subject.classes - 1)).indices.T:
        rows = pick(safe, answers).nonzero()[:, 0]
        if not len(rows):
            break
        part, delta = replace(ball, x=x[rows], radius=ball.radius[rows]), torch.zeros_like(x[rows])
        labels = [each[rows].repeat_interleave(ATTACK_DRAWS, 0) for each in (safe, target)]
        for size in ATTACK_SIZES:
            with torch.enable_grad():
                moved = (part.x + delta).requires_grad_()
                noisy = smoothed.noisy(moved, ATTACK_DRAWS)
            _, slope = subject.gradient(noisy.detach(), targeted_margin, *labels)
            delta = part.step(delta, pulled_back(slope, noisy, moved), size)
        answers[rows] = smoothed.votes(part.x + delta, VERDICT_DRAWS).argmax(1).to(x.device)
    return answers.cpu()


def certified_radii(
    smoothed: Smoothed,
    x: Tensor,
    aim: Aim | None = None,
    draws: int = DRAWS,
    error_rate: float = ERROR_RATE,
    progress: Progress = silent,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's answer, certified radius and number of draws, on the CPU.

    With an `aim`, drawing stops once that is proved or out of reach.
    """
    # The leader is chosen on the draws that bound it. Only a bound above 1/2 proves anything, and
    # all classes together get a false one at most twice as often as one class can.
    rate, found = error_rate / 2, []
    for rows in torch.arange(len(x)).split(_REPORTED_SAMPLES):
        if aim:
            part = Aim(aim.radius[rows].to(x), None if aim.y is None else aim.y[rows])
            found.append(_until_settled(smoothed, x[rows], part, draws, rate))
        else:
            votes = smoothed.votes(x[rows], draws)
            found.append((votes, lower_bound(votes.amax(1), draws, rate)))
        progress("Certifying", int(rows[-1]) + 1, len(x))
    votes, chance = map(torch.cat, zip(*found, strict=True))
    distance = (smoothed.sigma * torch.special.ndtri(chance)).clamp_min(0)
    radius = space_for(x).radius_for(x, distance.float().to(x))
    return votes.argmax(1), radius.cpu(), votes.sum(1)


def _until_settled(
    smoothed: Smoothed, x: Tensor, aim: Aim, draws: int, rate: float
) -> tuple[Tensor, Tensor]:
    """The votes, and a lower bound on the chance of each sample's commonest answer."""
    distance = space_for(x).distance_for(x, aim.radius).cpu().double()
    needed = torch.special.ndtr(distance / smoothed.sigma)
    count = max(math.ceil(math.log(draws / FIRST_LOOK, GROWTH)), 0)
    looks = {round(FIRST_LOOK * GROWTH**k): rate / 2 / count for k in range(count)}
    votes = torch.zeros(len(x), smoothed.subject.classes, dtype=torch.long)
    chance, active, done = torch.zeros_like(needed), torch.arange(len(x)), 0
    for total, share in (looks | {draws: rate / 2}).items():
        votes[active] += smoothed.votes(x[active], total - done)
        (lead, answer), done = votes[active].max(1), total
        chance[active] = lower_bound(lead, total, share)
        at_best = draws * (1 - lower_bound(total - lead, total, HOPELESS))
        goes_on = lower_bound(at_best, draws, rate / 2) > needed[active]
        if aim.y is not None:
            goes_on = (answer == aim.y[active]) & (goes_on | (total < FAIR_DRAWS))
        active = active[goes_on & (chance[active] <= needed[active])]
        if not len(active):
            break
    return votes, chance


def lower_bound(hits: Tensor, draws: int, error_rate: float) -> Tensor:
    """Clopper and Pearson's, on the chance of a hit."""
    from scipy.special import betaincinv  # attacks alone need no SciPy

    count = hits.double().numpy()
    return torch.from_numpy(betaincinv(count, draws - count + 1, error_rate)).nan_to_num(0)
