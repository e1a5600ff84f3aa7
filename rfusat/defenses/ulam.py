"""Ulam stability conditions: functional equations that the logits f should nearly satisfy."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

from rfusat.compute.devices import to_model
from rfusat.compute.samples import lengths
from rfusat.defenses.points import Logits, logits_at
from rfusat.errors import UserError, choose
from rfusat.models.normalization import mean_power

RESIDUAL_NORMS = {"l2": 2.0, "linf": torch.inf}


@dataclass(frozen=True)
class Condition:
    """The points that a condition needs, and its residual from their logits and ‖x - x′‖₂ / s."""

    points: tuple[str, ...]
    residual: Callable[[Logits, Tensor], Tensor]

    def penalty(
        self,
        logits: Logits,
        x: Tensor,
        x_adv: Tensor,
        scale: Tensor | float,
        norm: str,
        count: int | None = None,
    ) -> Tensor:
        """‖residual‖, unsquared, for each sample or the first `count`. Its gradient at zero is
        zero."""
        moved = (lengths(x - x_adv) / scale).view(-1, 1)
        residual = self.residual(
            {name: logits[name][:count] for name in self.points}, moved[:count]
        )
        return vector_norm(residual, choose(RESIDUAL_NORMS, norm, "norm"), dim=1)


def _linear(**weights: float) -> Condition:
    """The condition Σ weight · f(point) = 0."""
    terms = {name.replace("_", " "): weight for name, weight in weights.items()}
    return Condition(tuple(terms), lambda f, _: sum(w * f[name] for name, w in terms.items()))  # type: ignore[arg-type, return-value]


CONDITIONS = {
    "jensen": _linear(middle=1, clean=-0.5, adversarial=-0.5),
    "isometric": Condition(
        ("clean", "adversarial"), lambda f, moved: lengths(f["clean"] - f["adversarial"]) - moved
    ),
    "hosszu": _linear(sum_less_product=1, product=1, clean=-1, adversarial=-1),
    "additive": _linear(sum=1, clean=-1, adversarial=-1),
    "quadratic": _linear(sum=1, difference=1, clean=-2, adversarial=-2),
}


def input_scale(x: Tensor, scale: float | None) -> Tensor | float:
    return mean_power(x).sqrt() if scale is None else scale


def ulam_loss(
    model: nn.Module,
    x: Tensor,
    x_adv: Tensor,
    condition: str = "jensen",
    *,
    norm: str = "l2",
    scale: float | None = None,
) -> Tensor:
    """The mean size of a condition's residual, as a scalar to add to your own loss.

    `x_adv` is treated as a constant. `scale` is the size of a typical input element: by default
    each clean sample's RMS; use 1 for images in [0, 1].
    """
    if x.shape != x_adv.shape:
        raise UserError(f"x and x_adv differ in shape: {list(x.shape)} and {list(x_adv.shape)}.")
    chosen = choose(CONDITIONS, condition, "Ulam condition")
    x, x_adv = to_model(x, model), to_model(x_adv.detach(), model)
    pair = x, x_adv, input_scale(x, scale)
    logits = logits_at(dict.fromkeys(chosen.points, len(x)), model, *pair)
    return chosen.penalty(logits, *pair, norm).mean()
