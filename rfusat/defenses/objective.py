"""The whole training loss: any base, plus any condition and variant, from one forward pass."""

import math
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Generator, Tensor, nn

from rfusat.attacks.attacker import Attacker
from rfusat.attacks.losses import divergence
from rfusat.compute.precision import autocast
from rfusat.compute.samples import Block, lengths
from rfusat.defenses.bases import BASES, Step
from rfusat.defenses.points import NEAR_POINTS, Logits, logits_at
from rfusat.defenses.ulam import CONDITIONS, RESIDUAL_NORMS, input_scale
from rfusat.errors import UserError
from rfusat.models.draws import is_random
from rfusat.settings import Settings, setting
from rfusat.subjects.network import Network
from rfusat.threats.threat import Threat

ATTACK_REACH = 2.5  # radii that a multi-step attack can travel
CONSISTENCY_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Defense(Settings):
    method: str = setting("pgd", "The base objective.", choices=BASES)
    method_weight: float | None = setting(
        None, "Weight of the base's regulariser. Default: as published.", low=0
    )
    attack_steps: int = setting(2, "Steps of the training attack.", low=1, high=1000)
    attack_step_size: float | None = setting(
        None, "Their size in radii. Default: 2.5 / steps.", low=0
    )
    ulam: str | None = setting(
        None, "The Ulam condition. Default: jensen.", choices=(*CONDITIONS, "none")
    )
    ulam_weight: float = setting(0.2, "λ₁, the condition's weight.", low=0)
    ulam_share: float = setting(
        0.25, "The share of each batch on which the condition is estimated.", low=0.001, high=1
    )
    ulam_norm: str = setting("l2", "The norm of its residual.", choices=RESIDUAL_NORMS)
    auxiliary: float = setting(0.0, "λ₂ of US-AT-1; try 0.5.", low=0)
    consistency: float = setting(0.0, "Weight of two views' consistency (US-AT-2); try 1.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ulam is None:
            object.__setattr__(self, "ulam", "jensen" if self.is_adversarial else "none")
        if not self.is_adversarial and (self.ulam != "none" or self.auxiliary):
            raise UserError(
                f"The method {self.method} makes no adversarial input, which the Ulam and "
                "auxiliary terms need. Use --ulam none and no --auxiliary, or another method."
            )

    @property
    def is_adversarial(self) -> bool:
        return BASES[self.method].perturb is not None


class Objective(nn.Module):
    """`begin` a step, `perturb` it, then call this module for the loss.

    Every differentiable pass happens inside `forward`, so DistributedDataParallel can wrap it.
    With consistency, the batch is two views of the same samples, one after the other.
    """

    def __init__(
        self,
        network: Network,
        defense: Defense,
        threat: Threat,
        scale: float | None = None,
        compiled: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.model = network, network.model
        self.defense, self.threat, self.scale = defense, threat, scale
        self.safe = threat.goal.safe(network.classes).to(network.probes.device)
        self.base = BASES[defense.method]
        self.condition = CONDITIONS.get(str(defense.ulam))
        self.points = {*self.base.points, *(NEAR_POINTS if defense.auxiliary else ())}
        # Separate dropout masks would make f a different function at each point.
        self.shares_draws = bool(self.condition or defense.auxiliary) and is_random(
            self.model.train(), network.probes
        )
        compiled = compiled and not self.shares_draws  # compiled code draws out of sight
        self.passes = torch.compile(self.model.__call__, dynamic=False) if compiled else None

    def begin(self, batch: Block, generator: Generator, number: Tensor, share_done: Tensor) -> Step:
        steps, size = self.defense.attack_steps, self.defense.attack_step_size
        sizes = [ATTACK_REACH / steps if size is None else size] * steps
        weight = self.defense.method_weight
        weight = self.base.weight if weight is None else weight
        attacker = Attacker(self.network, self.threat, generator)
        ball = self.threat.ball(batch.x, self.threat.radius(batch.x, batch.snr))
        labels = batch.y, self.safe[batch.y]
        return Step(self.model, attacker, ball, *labels, sizes, weight, number, share_done)

    @torch.no_grad()
    def perturb(self, step: Step) -> Tensor:
        """The adversarial input of the base method."""
        if self.base.perturb is None:
            return step.ball.x
        self.network.refreshed()
        return self.threat.receive(step.ball.x, self.base.perturb(step), step.attacker.generator)

    def forward(self, step: Step, x_adv: Tensor, clean_only: bool = False) -> Tensor:
        x, defense = step.ball.x, self.defense
        pair = x, x_adv, input_scale(x, self.scale)
        base, points = (BASES["natural"], {"clean"}) if clean_only else (self.base, self.points)
        counts = dict.fromkeys(points, len(x))
        # The batch is shuffled, so its leading samples estimate the condition without bias.
        sampled = math.ceil(defense.ulam_share * len(x))
        if self.condition and not clean_only:
            counts = dict.fromkeys(self.condition.points, sampled) | counts
        with autocast(x, self.network.bf16):
            z = logits_at(
                counts, self.model, *pair, self.shares_draws and not clean_only, self.passes
            )
            loss = base.loss(step, z).mean()
        if clean_only:
            return loss
        if self.condition:
            penalty = self.condition.penalty(z, *pair, defense.ulam_norm, count=sampled)
            loss = loss + defense.ulam_weight * penalty.mean()
        if defense.auxiliary:
            loss = loss + defense.auxiliary * _spread(z).mean()
        if defense.consistency:
            views = z["adversarial" if base.perturb else "clean"].chunk(2)
            loss = loss + defense.consistency * _jensen_shannon(*views).mean()
        return loss


def _spread(z: Logits) -> Tensor:
    """‖p - p′‖ + ‖p̃ - p′‖ + ‖p - p̃‖."""
    probabilities = [z[name].softmax(1) for name in NEAR_POINTS]
    return torch.stack([lengths(p - q) for p, q in combinations(probabilities, 2)]).sum(0)


def _jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    log_p, log_q = ((z / CONSISTENCY_TEMPERATURE).log_softmax(1) for z in (first, second))
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (divergence(log_p, log_mean) + divergence(log_q, log_mean)) / 2
