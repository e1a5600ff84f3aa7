"""The inputs at which losses need logits, and the one pass that gives them all."""

from collections.abc import Callable, Collection
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from rfusat.models.modes import deterministic, statistics_from_first

Logits = dict[str, Tensor]
Point = Callable[[Tensor, Tensor, Tensor | float], Tensor]

# Functions of the clean input x, the adversarial input a, and the input scale s.
NEAR_POINTS: dict[str, Point] = {
    "clean": lambda x, a, s: x,
    "adversarial": lambda x, a, s: a,
    "middle": lambda x, a, s: (x + a) / 2,
}
FAR_POINTS: dict[str, Point] = {
    "sum": lambda x, a, s: x + a,
    "difference": lambda x, a, s: x - a,
    "product": lambda x, a, s: x * a / s,
    "sum less product": lambda x, a, s: x + a - x * a / s,
}


def logits_at(
    names: Collection[str],
    model: nn.Module,
    x: Tensor,
    x_adv: Tensor,
    scale: Tensor | float,
    dropout: bool = False,
    forward: Callable[[Tensor], Tensor] | None = None,
) -> Logits:
    """The logits at the named points, from one stacked pass so that f is one function.

    Points far from the data are normalised by BatchNorm but do not enter its statistics.
    """
    points = {name: point for name, point in (NEAR_POINTS | FAR_POINTS).items() if name in names}
    near = len(points.keys() & NEAR_POINTS.keys())
    with ExitStack() as modes:
        if not dropout:
            modes.enter_context(deterministic(model, keep_batch_norm=True))
        if near < len(points):
            modes.enter_context(statistics_from_first(model, near * len(x)))
        logits = (forward or model)(
            torch.cat([point(x, x_adv, scale) for point in points.values()])
        )
    return dict(zip(points, logits.split(len(x)), strict=True))
