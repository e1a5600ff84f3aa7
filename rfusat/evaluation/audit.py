"""Signs that a model hides its gradients instead of being robust (Athalye et al., 2018)."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from rfusat.attacks.ensemble import Attack, Batch, under_attack
from rfusat.attacks.losses import cross_entropy
from rfusat.attacks.threat import Threat
from rfusat.attacks.victim import Victim
from rfusat.errors import UserError
from rfusat.evaluation.transfer import accuracy_on, transferred
from rfusat.progress import Progress, silent

TOLERANCE = 0.02  # by which a weaker attack may win by chance
MAX_DEAD_SHARE = 0.1
MAX_VARIATION = 1e-4
SQUARE_QUERIES = 1000
HUGE_PSR = 10.0
MAX_ACCURACY_AT_HUGE_PSR = 0.05


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    finding: str
    figures: dict[str, float]


@dataclass(frozen=True)
class Audit:
    threat: Threat
    frames: int
    natural: float
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        if self.passed:
            return (
                "Passed: no sign of masked gradients. Gradient attacks measure this model fairly."
            )
        failed = "; ".join(check.name for check in self.checks if not check.passed)
        return (
            f"Failed: {failed}. Gradient attacks overstate this model's robustness. Remove the "
            "cause, or report only figures from --attack full."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "threat": str(self.threat),
            "frames": self.frames,
            "natural": self.natural,
            "checks": [asdict(check) for check in self.checks],
        }


def audit_model(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    snr: Tensor | None = None,
    surrogate: tuple[nn.Module, Tensor] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Audit:
    """Look for each sign. `surrogate` is another model, with its own labels for `x`."""
    with under_attack(model, x, y) as batch:
        natural = float((batch.predicted == batch.y).double().mean())
        if natural == 0:
            raise UserError("The model gets every frame wrong, so there is nothing to audit.")
        # Attack the outputs as they are, as a plain gradient attack would.
        naive = replace(batch, probabilities=False)
        radius = threat.radius(batch.x, snr)

        def accuracy(method: str, radius: Tensor = radius, steps: int | None = None) -> float:
            how = Attack(method, steps, seed=seed, precision="float32")
            outcome = naive.attack(threat, radius, how, progress=progress)
            return float((outcome.predicted == batch.y).double().mean())

        pgd = accuracy("pgd")
        checks = [_repeatable(batch), _logits(batch), _gradients(batch)]
        checks.append(_no_stronger("many steps beat one", "FGSM", accuracy("fgsm"), pgd))
        # Cross-entropy alone trails a margin loss even on honest models, and Square ascends one.
        white_box = min(pgd, accuracy("margin"))
        square = accuracy("square", steps=SQUARE_QUERIES)
        checks.append(_no_stronger("white-box beats black-box", "Square", square, white_box))
        if surrogate:
            x_adv = transferred(surrogate[0], batch.x, surrogate[1], radius, threat, seed)
            transfer = accuracy_on(batch, x_adv)
            checks.append(_no_stronger("white-box beats transfer", "transfer", transfer, white_box))
        left = accuracy("pgd", threat.radius_at(batch.x, HUGE_PSR), steps=50)
        finding = f"PGD-50 leaves {left:.1%} at a PSR of {HUGE_PSR:+g} dB"
        passed = left <= MAX_ACCURACY_AT_HUGE_PSR
        checks.append(Check("a huge budget fools every frame", passed, finding, {"robust": left}))
        return Audit(threat, len(batch.y), natural, checks)


def _repeatable(batch: Batch) -> Check:
    victim = Victim(batch.model, batch.x)
    first, second = victim.verdict(batch.x), victim.verdict(batch.x)
    variation = float((first - second).norm() / first.norm().clamp_min(1e-30))
    finding = f"two calls differ by {variation:.2%} of the outputs"
    return Check("outputs repeat", variation <= MAX_VARIATION, finding, {"variation": variation})


def _logits(batch: Batch) -> Check:
    finding = "they are " + ("" if batch.probabilities else "not ") + "probabilities"
    figures = {"probabilities": float(batch.probabilities)}
    return Check("outputs are logits", not batch.probabilities, finding, figures)


def _gradients(batch: Batch) -> Check:
    right = batch.predicted == batch.y
    _, gradient = Victim(batch.model, batch.x).gradient(
        batch.x[right], cross_entropy, batch.y[right]
    )
    peak = gradient.flatten(1).abs().amax(1)
    dead = float(((peak == 0) | ~torch.isfinite(peak)).double().mean())
    finding = f"zero or not finite on {dead:.1%} of the correct frames"
    return Check("gradients exist", dead <= MAX_DEAD_SHARE, finding, {"dead": dead})


def _no_stronger(name: str, weaker: str, by_weaker: float, by_pgd: float) -> Check:
    finding = f"{weaker} leaves {by_weaker:.1%} and PGD-20 {by_pgd:.1%}"
    figures = {weaker.lower(): by_weaker, "pgd": by_pgd}
    return Check(name, by_weaker >= by_pgd - TOLERANCE, finding, figures)
