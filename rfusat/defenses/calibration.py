"""Choosing the classes' biases for accuracy under attack.

Where two classes look alike, as RadioML's AM-DSB and WBFM do when both are a bare carrier,
cross-entropy leaves their logits level, and the weakest attack takes both. A bias that settles the
tie saves one of them. A bias does not change which perturbation raises z_k - z_y most, so one
round of attacks gives the robust accuracy of every choice of biases.
"""

import torch
from torch import Tensor, nn

from rfusat.attacks.ensemble import under_attack
from rfusat.attacks.losses import pick, rivals, targeted_margin
from rfusat.attacks.pgd import ascend
from rfusat.attacks.search import Tries
from rfusat.attacks.threat import Threat
from rfusat.attacks.victim import Victim, allows_bf16

STEP_SIZES = (1.0, 1.0, 1.0, 0.5, 0.5, 0.25)
MAX_RIVALS = 3
SOFTNESS = 0.1  # logits; favours a bias that wins with room to spare for a stronger attack
SHIFTS = torch.tensor([0.0, *(sign * 0.1 * n for n in range(1, 16) for sign in (1, -1))])
SWEEPS = 3
NATURAL_WEIGHT = 2  # most frames are never attacked
MIN_SAMPLES_PER_CLASS = 50  # fewer would fit the biases to chance


def robust_biases(
    model: nn.Module, x: Tensor, y: Tensor, radius: Tensor, threat: Threat, precision: str = "auto"
) -> Tensor:
    """What to add to the logits for the best mix of natural and robust accuracy on `x`."""
    with under_attack(model, x, y) as batch:
        x, y, radius = batch.x, batch.y, radius.to(batch.x)
        victim = Victim(model, x, allows_bf16(precision, threat, x, radius))
        generator = torch.Generator(x.device).manual_seed(0)
        clean = rivals(batch.clean - pick(batch.clean, y)[:, None], y)
        worst = clean.clone()
        for target in clean.topk(min(MAX_RIVALS, clean.shape[1] - 1)).indices.T:
            tries = Tries.around(x, y, radius)
            tries.delta = threat.start(x, tries.radius, generator)
            delta = ascend(victim, threat, tries, generator, STEP_SIZES, targeted_margin, y, target)
            gaps = targeted_margin(victim.logits(threat.receive(x, delta, generator)), y, target)
            worst.scatter_reduce_(1, target[:, None], gaps[:, None], "amax")
    weights = torch.tensor([NATURAL_WEIGHT, 1.0]).repeat_interleave(len(y))
    return best_biases(torch.cat([clean, worst]).cpu(), y.repeat(2).cpu(), weights)


def best_biases(gaps: Tensor, y: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Coordinate ascent on the soft count of rows whose `gaps`, z_k - z_y, are all negative."""

    def score(biases: Tensor) -> float:
        # A softmax shares a tied row among its classes, so that a wide tie gains nothing.
        lead = biases[y] / SOFTNESS - ((gaps + biases) / SOFTNESS).logsumexp(1)
        return float((weights * lead.sigmoid()).sum())

    biases = torch.zeros(gaps.shape[1])
    for axis in torch.eye(len(biases)).repeat(SWEEPS, 1):
        biases = max(biases + SHIFTS[:, None] * axis, key=score)
    return biases - biases.mean()
