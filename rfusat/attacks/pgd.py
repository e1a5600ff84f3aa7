"""Projected gradient ascent with a fixed step."""

from dataclasses import replace

from torch import Tensor

from rfusat.attacks.attacker import Attacker
from rfusat.attacks.losses import log_odds
from rfusat.attacks.search import Search, Tries
from rfusat.subjects.subject import Loss

STEPS, STEP_SIZE = 20, 0.25


def pgd(
    search: Search,
    steps: int = STEPS,
    step_size: float = STEP_SIZE,
    loss: Loss = log_odds,
    random_start: bool = True,
) -> None:
    """PGD in which any iterate that succeeds counts."""
    tries = search.run(_watched_step, search.tries(None, random_start), [step_size] * steps, loss)
    if tries:
        search.settle(tries.seen(search.attacker.subject.logits(tries.x + tries.delta)))


def blind_pgd(
    search: Search,
    steps: int = STEPS,
    step_size: float = STEP_SIZE,
    loss: Loss = log_odds,
    random_start: bool = True,
) -> None:
    """PGD whose last iterate is judged once, on a fresh draw of the channel."""
    tries = search.run(_blind_step, search.tries(None, random_start), [step_size] * steps, loss)
    search.judge(tries.frame, tries.delta)


def averaging_pgd(search: Search, steps: int = 80) -> None:
    """Ever smaller steps from each closest call, which average a random model's gradients."""
    tries = search.tries()
    sizes = [STEP_SIZE * (1 - done / steps) for done in range(steps)]
    tries = search.run(
        _blind_step, replace(tries, delta=search.closest[tries.frame]), sizes, log_odds
    )
    search.judge(tries.frame, tries.delta)


def _watched_step(attacker: Attacker, tries: Tries, size: Tensor, loss: Loss) -> Tries:
    logits, gradient = attacker.subject.gradient(tries.x + tries.delta, loss, tries.safe)
    delta = attacker.threat.ball(tries.x, tries.radius).step(tries.delta, gradient, size)
    return replace(tries.seen(logits), delta=delta)


def _blind_step(attacker: Attacker, tries: Tries, size: Tensor, loss: Loss) -> Tries:
    ball = attacker.threat.ball(tries.x, tries.radius)
    return replace(tries, delta=attacker.ascend(ball, tries.delta, [size], loss, tries.safe))
