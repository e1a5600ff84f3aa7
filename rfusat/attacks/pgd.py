"""Projected gradient ascent with a fixed step, for training and for evaluation."""

from collections.abc import Iterable

import torch
from torch import Generator, Tensor

from rfusat.attacks.losses import cross_entropy
from rfusat.attacks.search import Search, Tries
from rfusat.attacks.threat import Threat
from rfusat.attacks.victim import Loss, Victim

STEPS, STEP_SIZE = 20, 0.25


def step(threat: Threat, tries: Tries, gradient: Tensor, size: Tensor | float) -> Tensor:
    """The perturbation after a step of `size` radii up the gradient."""
    moved = torch.addcmul(tries.delta, threat.direction(gradient), size * tries.radius)
    return threat.project(moved, tries.x, tries.radius)


def expected_gradient(
    victim: Victim, threat: Threat, tries: Tries, generator: Generator, loss: Loss, *labels: Tensor
) -> Tensor:
    """The loss's gradient in the perturbation, summed over the draws of a random threat."""
    if not threat.draws:
        return victim.gradient(tries.x + tries.delta, loss, *labels)[1]
    total = torch.zeros_like(tries.x)
    for _ in range(threat.draws):
        with torch.enable_grad():
            delta = tries.delta.detach().requires_grad_()
            received = tries.x + threat.transmit(delta, generator)
        total += torch.autograd.grad(received, delta, victim.gradient(received, loss, *labels)[1])[
            0
        ]
    return total


def ascend(
    victim: Victim,
    threat: Threat,
    tries: Tries,
    generator: Generator,
    sizes: Iterable[float],
    loss: Loss,
    *labels: Tensor,
) -> Tensor:
    """The perturbation after one step of each size, with no early stop."""
    for size in sizes:
        tries.gradient = expected_gradient(victim, threat, tries, generator, loss, *labels)
        tries.delta = step(threat, tries, tries.gradient, size)
    return tries.delta


def last_iterate(
    victim: Victim, threat: Threat, x: Tensor, y: Tensor, radius: Tensor, generator: Generator
) -> Tensor:
    """The inputs after all steps of PGD-20, which carry over to other models better than those
    that only just fool this one."""
    tries = Tries.around(x, y, radius)
    tries.delta = threat.start(x, tries.radius, generator)
    delta = ascend(victim, threat, tries, generator, [STEP_SIZE] * STEPS, cross_entropy, y)
    return threat.receive(x, delta, generator)


def pgd(
    search: Search,
    steps: int = STEPS,
    step_size: float = STEP_SIZE,
    loss: Loss = cross_entropy,
    random_start: bool = True,
) -> None:
    """PGD in which any misclassified iterate counts.

    Under a random threat, only the last iterate is judged, on a fresh draw: the attacker cannot
    see which draw will be a lucky one.
    """
    victim, threat, generator = search.victim, search.threat, search.generator
    tries = search.standing()
    if not tries:
        return
    if random_start:
        tries.delta = threat.start(tries.x, tries.radius, generator)
    if threat.draws:
        delta = ascend(victim, threat, tries, generator, [step_size] * steps, loss, tries.y)
        search.judge(tries.frame, delta)
        return
    for _ in range(steps):
        logits, tries.gradient = victim.gradient(tries.x + tries.delta, loss, tries.y)
        if not (tries := search.settle(tries, logits)):
            return
        tries.delta = step(threat, tries, tries.gradient, step_size)
    search.settle(tries, victim.logits(tries.x + tries.delta))


def fgsm(search: Search) -> None:
    """One step of the whole radius, from the clean input."""
    pgd(search, steps=1, step_size=1.0, random_start=False)
