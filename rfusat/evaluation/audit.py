"""Signs that a model hides its gradients instead of being robust (Athalye et al., 2018)."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from rfusat.attacks.catalogue import Attack
from rfusat.attacks.encounter import Encounter
from rfusat.attacks.losses import cross_entropy
from rfusat.compute.samples import pick
from rfusat.errors import UserError
from rfusat.progress import Progress, silent
from rfusat.subjects.network import Network
from rfusat.subjects.probing import MAX_VARIATION
from rfusat.threats.threat import Threat

TOLERANCE = 0.02  # by which a weaker attack may win by chance
MAX_DEAD_SHARE = 0.1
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
    notes: Sequence[str] = ()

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
            f"Failed: {failed}. Plain gradient attacks, as other tools run them, overstate this "
            "model's robustness. rfusat's own follow the direction that its results name."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "threat": str(self.threat),
            "frames": self.frames,
            "natural": self.natural,
            "checks": [asdict(check) for check in self.checks],
            "notes": list(self.notes),
        }


def audit_network(
    network: Network,
    frames: Any,
    threat: Threat,
    surrogate: Encounter,
    seed: int = 0,
    progress: Progress = silent,
) -> Audit:
    """Look for each sign on a block of `frames`. `surrogate` is another model on the same ones."""
    # Attack the outputs as they are, as a plain gradient attack would.
    naive = Encounter(
        replace(network, probabilities=False, view=None if network.probabilities else network.view),
        frames,
    )
    natural = naive.accuracy_on(naive.x, threat)
    if natural == 0:
        raise UserError("The model gets every frame wrong, so there is nothing to audit.")

    def accuracy(method: str, threat: Threat = threat, steps: int | None = None) -> float:
        how = Attack(method, steps, seed=seed, precision="float32")
        return float(naive.attack(threat, how, progress=progress).stands.cpu().double().mean())

    pgd = accuracy("pgd")
    checks = [_repeatable(naive), _logits(network), _gradients(naive, threat)]
    checks.append(_no_stronger("many steps beat one", "FGSM", accuracy("fgsm"), pgd))
    # Cross-entropy alone trails a margin loss even on honest models, and Square ascends one.
    white_box = min(pgd, accuracy("margin"))
    square = accuracy("square", steps=SQUARE_QUERIES)
    checks.append(_no_stronger("white-box beats black-box", "Square", square, white_box))
    transfer = naive.accuracy_on(surrogate.last_iterate(threat, seed), threat)
    checks.append(_no_stronger("white-box beats transfer", "transfer", transfer, white_box))
    left = accuracy("pgd", threat.resized("psr", HUGE_PSR), steps=50)
    finding = f"PGD-50 leaves {left:.1%} at a PSR of {HUGE_PSR:+g} dB"
    passed = left <= MAX_ACCURACY_AT_HUGE_PSR
    checks.append(Check("a huge budget fools every frame", passed, finding, {"robust": left}))
    return Audit(threat, len(naive.y), natural, checks)


def _repeatable(naive: Encounter) -> Check:
    change = naive.subject.verdict(naive.x) - naive.clean
    variation = float(change.norm() / naive.clean.norm().clamp_min(1e-30))
    finding = f"two calls differ by {variation:.2%} of the outputs"
    return Check("outputs repeat", variation <= MAX_VARIATION, finding, {"variation": variation})


def _logits(network: Network) -> Check:
    finding = "they are " + ("" if network.probabilities else "not ") + "probabilities"
    figures = {"probabilities": float(network.probabilities)}
    return Check("outputs are logits", not network.probabilities, finding, figures)


def _gradients(naive: Encounter, threat: Threat) -> Check:
    safe = naive.safe(threat)
    right = pick(safe, naive.predicted)
    _, gradient = naive.subject.gradient(naive.x[right], cross_entropy, safe[right])
    peak = gradient.flatten(1).abs().amax(1)
    dead = float(((peak == 0) | ~torch.isfinite(peak)).cpu().double().mean())
    finding = f"zero or not finite on {dead:.1%} of the correct frames"
    return Check("gradients exist", dead <= MAX_DEAD_SHARE, finding, {"dead": dead})


def _no_stronger(name: str, weaker: str, by_weaker: float, by_pgd: float) -> Check:
    finding = f"{weaker} leaves {by_weaker:.1%} and PGD-20 {by_pgd:.1%}"
    figures = {weaker.lower(): by_weaker, "pgd": by_pgd}
    return Check(name, by_weaker >= by_pgd - TOLERANCE, finding, figures)
