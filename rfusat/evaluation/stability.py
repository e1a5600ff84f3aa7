"""How steady a run was over its epochs, and how nearly a model meets each Ulam condition."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from rfusat.attacks.encounter import Encounter
from rfusat.defenses.points import FAR_POINTS, NEAR_POINTS
from rfusat.defenses.ulam import CONDITIONS, input_scale
from rfusat.threats.threat import Threat

History = Sequence[Mapping[str, float]]
FINAL_EPOCHS = 5
COLLAPSE_DROP = 0.10  # several times the sampling noise of a validation figure


def best_epoch(history: History, *by: str) -> Mapping[str, float]:
    """The row with the highest sum of the accuracies `by`; of equals, the latest."""
    return max(reversed(history), key=lambda row: sum(row[key] for key in by))


def delta_stab(delta_robust: float, delta_natural: float) -> float:
    return (abs(delta_robust) + abs(delta_natural)) / 2


def stability(history: History, by: str) -> dict[str, Any]:
    """Validation accuracy at the best epoch and over the last five, and the change between."""
    keys = "natural", "robust"
    best = {key: best_epoch(history, by)[key] for key in keys}
    final = {key: fmean(row[key] for row in history[-FINAL_EPOCHS:]) for key in keys}
    deltas = {f"delta_{key}": final[key] - best[key] for key in keys}
    return {"best": best, "final": final, **deltas, "delta_stab": delta_stab(**deltas)}


def collapse(history: History, by: str) -> dict[str, float] | None:
    """Where accuracy fell far below its best and stayed there, if it did."""
    best = best_epoch(history, by)
    held = [row for row in history if row[by] > best[by] - COLLAPSE_DROP]
    if held[-1] is history[-1]:
        return None
    return {"epoch": held[-1]["epoch"] + 1, "best": best[by], "last": history[-1][by]}


def ulam_residuals(
    encounter: Encounter, threat: Threat, scale: float | None, norm: str
) -> dict[str, float]:
    """Each condition's mean residual between the inputs and their PGD-20 copies."""
    pair = encounter.x, encounter.last_iterate(threat), input_scale(encounter.x, scale)
    points = NEAR_POINTS | FAR_POINTS
    z = {name: encounter.subject.logits(point(*pair)) for name, point in points.items()}
    return {name: float(c.penalty(z, *pair, norm).mean()) for name, c in CONDITIONS.items()}
