"""Choosing the classes' biases for accuracy under attack.

Where two classes look alike, as RadioML's AM-DSB and WBFM do when both are a bare carrier,
cross-entropy leaves their logits level, and the weakest attack takes both. A bias that settles the
tie saves one of them. A bias does not change which perturbation raises z_k - z_y most, so one
round of attacks gives the robust accuracy of every choice of biases.
"""

import torch
from torch import Tensor

from rfusat.attacks.attacker import Attacker
from rfusat.attacks.encounter import Encounter
from rfusat.attacks.losses import best_safe, rivals, targeted_margin
from rfusat.threats.threat import Threat

STEP_SIZES = (1.0, 1.0, 1.0, 0.5, 0.5, 0.25)
MAX_RIVALS = 3
SOFTNESS = 0.1  # logits; favours a bias that wins with room to spare for a stronger attack
SHIFTS = torch.tensor([0.0, *(sign * 0.1 * n for n in range(1, 16) for sign in (1, -1))])
SWEEPS = 3
NATURAL_WEIGHT = 2  # most frames are never attacked
MIN_SAMPLES_PER_CLASS = 50  # fewer would fit the biases to chance


def robust_biases(encounter: Encounter, threat: Threat, precision: str = "auto") -> Tensor:
    """What to add to the logits for the best mix of natural and robust accuracy."""
    x, y, safe, radius = encounter.x, encounter.y, encounter.safe(threat), encounter.radius(threat)
    subject, ball = encounter.searched(threat, radius, precision), threat.ball(x, radius)
    attacker = Attacker.against(subject, threat, x, seed=0)
    clean = rivals(encounter.clean - best_safe(encounter.clean, safe)[:, None], safe)
    worst = clean.clone()
    for target in clean.topk(min(MAX_RIVALS, subject.classes - 1)).indices.T:
        x_adv = attacker.perturb(ball, STEP_SIZES, targeted_margin, safe, target)
        gaps = targeted_margin(subject.logits(x_adv), safe, target)
        worst.scatter_reduce_(1, target[:, None], gaps[:, None], "amax")
    weights = torch.tensor([NATURAL_WEIGHT, 1.0]).repeat_interleave(len(y))
    return best_biases(torch.cat([clean, worst]).cpu(), y.repeat(2).cpu(), weights)


def best_biases(gaps: Tensor, y: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Coordinate ascent on the soft count of rows whose `gaps`, z_k - z_y, are all negative."""
    biases, shifts = torch.zeros(gaps.shape[1]), SHIFTS[:, None] / SOFTNESS
    for k in [*range(len(biases))] * SWEEPS:
        scaled = (gaps + biases) / SOFTNESS
        others = scaled.index_fill(1, torch.tensor(k), -torch.inf).logsumexp(1)
        # A softmax shares a tied row among its classes, so that a wide tie gains nothing.
        lead = biases[y] / SOFTNESS + shifts * (y == k) - others.logaddexp(scaled[:, k] + shifts)
        biases[k] += SHIFTS[(weights * lead.sigmoid()).sum(1).argmax()]
    return biases - biases.mean()
