"""Base objectives. Each is a way to perturb a batch, and a loss per sample on the logits."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from rfusat.attacks.losses import cross_entropy, divergence, pick, rivals
from rfusat.attacks.pgd import ascend
from rfusat.attacks.search import Tries
from rfusat.attacks.threat import Threat, draw, unit
from rfusat.attacks.victim import Loss, Victim
from rfusat.defenses.points import Logits
from rfusat.models.modes import deterministic

FGSM_STEP = 1.25
TRADES_START = 0.03
GAT_LATE_SHARE, GAT_LATE_FACTOR = 0.85, 4


@dataclass
class Step:
    """What a base knows of one training step."""

    model: nn.Module
    threat: Threat
    batch: Tries
    generator: Generator
    sizes: list[float]  # of a multi-step attack, in radii
    weight: float  # of the base's own regulariser
    number: int
    share_done: float

    def ascend(self, victim: Victim, sizes: list[float], loss: Loss, *labels: Tensor) -> Tensor:
        return ascend(victim, self.threat, self.batch, self.generator, sizes, loss, *labels)

    def uniform(self) -> Tensor:
        return self.threat.start(self.batch.x, self.batch.radius, self.generator)

    def start_from(self, pattern: Tensor) -> None:
        """Start the attack at `pattern` times the budget's amplitude per element."""
        x, radius = self.batch.x, self.batch.radius
        self.batch.delta = self.threat.project(
            pattern * self.threat.amplitude(x, radius), x, radius
        )


@dataclass(frozen=True)
class Base:
    """`loss` reads the logits at `points`. With `clean_step`, a step of natural training comes
    first. `weight` is the default weight of the regulariser, if there is one."""

    perturb: Callable[[Step, Victim], Tensor] | None
    loss: Callable[[Step, Logits], Tensor]
    points: tuple[str, ...] = ("clean", "adversarial")
    weight: float = 0.0
    clean_step: bool = False


def _pgd(step: Step, victim: Victim) -> Tensor:
    step.batch.delta = step.uniform()
    return step.ascend(victim, step.sizes, cross_entropy, step.batch.y)


def _random_fgsm(step: Step, victim: Victim) -> Tensor:
    step.batch.delta = step.uniform()
    return step.ascend(victim, [FGSM_STEP], cross_entropy, step.batch.y)


def _plain_fgsm(step: Step, victim: Victim) -> Tensor:
    return step.ascend(victim, [1.0], cross_entropy, step.batch.y)


def _trades_attack(step: Step, victim: Victim) -> Tensor:
    step.start_from(TRADES_START * draw(torch.randn, step.batch.x, step.generator))
    log_p = victim.logits(step.batch.x).log_softmax(1)
    return step.ascend(victim, step.sizes, lambda z, p: divergence(p, z.log_softmax(1)), log_p)


def _gat_attack(step: Step, victim: Victim) -> Tensor:
    step.start_from(draw(torch.randn, step.batch.x, step.generator).sign() / 2)
    if step.number % 2 == 0:
        return step.ascend(victim, [1.0], cross_entropy, step.batch.y)

    def guided(z: Tensor, y: Tensor, clean: Tensor) -> Tensor:
        return cross_entropy(z, y) + _gat_penalty(step, clean, z)

    return step.ascend(victim, [1.0], guided, step.batch.y, victim.logits(step.batch.x))


def _gat_penalty(step: Step, clean: Tensor, adversarial: Tensor) -> Tensor:
    weight = step.weight * (GAT_LATE_FACTOR if step.share_done >= GAT_LATE_SHARE else 1)
    return weight * (adversarial.softmax(1) - clean.softmax(1)).square().sum(1)


def _clean_loss(step: Step, z: Logits) -> Tensor:
    return cross_entropy(z["clean"], step.batch.y)


def _adversarial_loss(step: Step, z: Logits) -> Tensor:
    return cross_entropy(z["adversarial"], step.batch.y)


def _shift(z: Logits) -> Tensor:
    """KL(p‖p′)."""
    return divergence(z["clean"].log_softmax(1), z["adversarial"].log_softmax(1))


def _trades_loss(step: Step, z: Logits) -> Tensor:
    return _clean_loss(step, z) + step.weight * _shift(z)


def _gat_loss(step: Step, z: Logits) -> Tensor:
    return _clean_loss(step, z) + _gat_penalty(step, z["clean"], z["adversarial"])


def _mart_loss(step: Step, z: Logits) -> Tensor:
    y = step.batch.y
    rival = rivals(z["adversarial"].softmax(1), y).amax(1)
    doubt = 1 - pick(z["clean"].softmax(1), y)
    return _adversarial_loss(step, z) - (1.0001 - rival).log() + step.weight * doubt * _shift(z)


def _gradalign_loss(step: Step, z: Logits) -> Tensor:
    nearby = (step.batch.x + step.uniform()).requires_grad_()
    # cuDNN's recurrent layers have no second derivative.
    recurrent = any(isinstance(layer, nn.RNNBase) for layer in step.model.modules())
    # Under running statistics, training would cheat by moving the weights away from them.
    batch_statistics = deterministic(step.model, keep_batch_norm=True)
    with batch_statistics, torch.backends.cudnn.flags(enabled=not recurrent):
        total = cross_entropy(step.model(nearby), step.batch.y).sum()
    (second,) = torch.autograd.grad(total, nearby, create_graph=True)
    # Gradients times the radius do not depend on the data's units.
    first, second = ((g * step.batch.radius).flatten(1) for g in (step.batch.gradient, second))
    alive = (first.abs().amax(1) > 1e-12) & (second.abs().amax(1) > 1e-12)
    first, second = (unit(torch.where(alive[:, None], g, 1)) for g in (first, second))
    return _adversarial_loss(step, z) + step.weight * alive * (1 - (first * second).sum(1))


_ADVERSARIAL = ("adversarial",)
BASES = {
    "natural": Base(None, _clean_loss, ("clean",)),
    "pgd": Base(_pgd, _adversarial_loss, _ADVERSARIAL),
    "fgsm": Base(_random_fgsm, _adversarial_loss, _ADVERSARIAL),
    "trades": Base(_trades_attack, _trades_loss, weight=6.0),
    "gradalign": Base(_plain_fgsm, _gradalign_loss, _ADVERSARIAL, weight=0.2),
    "gat": Base(_gat_attack, _gat_loss, weight=10.0),
    "mart": Base(_pgd, _mart_loss, weight=5.0),
    "alternating": Base(
        _plain_fgsm, lambda step, z: _adversarial_loss(step, z) / 2, _ADVERSARIAL, clean_step=True
    ),
}
