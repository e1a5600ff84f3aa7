"""One perturbation for all frames, played without knowing when a frame starts or its phase."""

import math

import torch
from torch import Generator, Tensor

from rfusat.attacks.encounter import Encounter
from rfusat.attacks.losses import cross_entropy
from rfusat.compute.samples import draw, per_sample, pulled_back, unit
from rfusat.threats.air import to_complex, to_rows
from rfusat.threats.threat import Threat

SINGULAR_GRADIENTS = 50
STEPS, BATCH = 300, 256
FIRST_STEP = 0.3


def play(pattern: Tensor, x: Tensor, radius: Tensor, generator: Generator) -> Tensor:
    """`x` plus the unit `pattern` [1, 2, length] at each radius, with a fresh shift and phase."""
    length = x.shape[2]
    shifts = torch.randint(length, (len(x), 1), generator=generator, device=x.device)
    shifted = to_complex(pattern)[0][(torch.arange(length, device=x.device) + shifts) % length]
    phase = 2 * math.pi * draw(torch.rand, radius, generator)[:, None]
    return x + to_rows(shifted * torch.exp(1j * phase)) * per_sample(radius, x)


def singular_pattern(fitting: Encounter, threat: Threat, generator: Generator) -> Tensor:
    """The first singular vector of 50 unit gradients, with the sign that hurts more."""
    subject, x = fitting.subject, fitting.x
    safe, radius = fitting.safe(threat), fitting.radius(threat)
    first = slice(SINGULAR_GRADIENTS)
    gradients = unit(subject.gradient(x[first], cross_entropy, safe[first])[1].nan_to_num())
    pattern = torch.linalg.svd(gradients.flatten(1), full_matrices=False).Vh[0].view_as(x[:1])

    def harm(candidate: Tensor) -> float:
        logits = subject.logits(x + candidate * per_sample(radius, x))
        return float(cross_entropy(logits, safe).sum())

    return max(pattern, -pattern, key=harm)


def fitted_pattern(fitting: Encounter, threat: Threat, generator: Generator) -> Tensor:
    """The pattern that stochastic ascent finds to raise the loss over shifts and phases."""
    subject, x = fitting.subject, fitting.x
    safe, radius = fitting.safe(threat), fitting.radius(threat)
    allowed = threat.within.project
    pattern = unit(allowed(draw(torch.randn, x[:1], generator)))
    momentum = torch.zeros_like(pattern)
    for done in range(STEPS):
        rows = torch.randint(len(x), (BATCH,), generator=generator, device=x.device)
        with torch.enable_grad():
            received = play(pattern.requires_grad_(), x[rows], radius[rows], generator)
        _, gradient = subject.gradient(received, _error_probability, safe[rows])
        slope = pulled_back(gradient.nan_to_num(), received, pattern)
        momentum = 0.9 * momentum + unit(allowed(slope))
        pattern = unit(pattern.detach() + FIRST_STEP * (1 - done / STEPS) * unit(momentum))
    return pattern


def _error_probability(logits: Tensor, safe: Tensor) -> Tensor:
    """Bounded, so that the pattern is not spent on frames that it has fooled already."""
    return -(-cross_entropy(logits, safe)).exp()
