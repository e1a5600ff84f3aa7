"""Why a model scores badly without any attack: it is usually fed or read in the wrong way."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rfusat.models.adapter import Adapter, Wiring, adapted, answers, judged_sample, wirings
from rfusat.models.layouts import is_iq, spelled
from rfusat.models.normalization import mean_power
from rfusat.models.orders import best_order, is_clearly_better, right_in_best_order

_LEAST_FRAMES = 20
_SIGNIFICANCE = 0.01
_POOR = 0.25  # of the way from chance to 100%, below which other inputs are tried
_DECADES = torch.arange(-4, 4.1, 0.5)


class _Change(NamedTuple):
    advice: str
    predicted: Tensor


def looks_right(predicted: Tensor, y: Tensor, classes: int) -> bool:
    """Whether these answers are so good, in this class order, that `diagnose` would be silent."""
    chance, right = int(y.bincount().max()) / len(y), _share(predicted == y)
    is_good = right > chance + _POOR * (1 - chance) and len(y) * (right - chance) ** 2 > 2
    return is_good and _share(best_order(predicted, y, classes)[predicted] == y) < right + 0.03


def diagnose(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    names: Sequence[str] | None = None,
    thorough: bool = False,
) -> list[str]:
    """Notes for a model that is no better than chance on these samples, or that does far better
    in another class order. Other inputs are tried on a poor model, or on any if `thorough`."""
    from scipy.special import bdtrc  # most commands need no SciPy

    if len(y) < _LEAST_FRAMES:
        return []
    x, y = judged_sample(x, y)
    model = adapted(model, x, len(names) if names else None)
    if not isinstance(model, Adapter):
        model = Adapter(model, Wiring(wirings(model, x)[0].classes))
    count, predicted = model.wiring.classes, answers(model, x)
    if y.min() < 0 or y.max() >= count:
        return []  # the attack refuses such labels
    names, right = names or list(map(str, range(count))), predicted == y
    majority = int(y.bincount().max()) / len(y)
    chance = majority if majority < 1 else 1 / count
    is_chance = bdtrc(int(right.sum()) - 1, len(y), chance) > _SIGNIFICANCE
    advice = None
    if majority < 1 and (thorough or is_chance or _share(right) < chance + _POOR * (1 - chance)):
        marks = [
            (right_in_best_order(change.predicted, y, count), change)
            for change in _changes(model, x, y, count)
        ]
        best, change = max(marks, key=lambda pair: int(pair[0].sum()))
        rivals = [right, right_in_best_order(predicted, y, count), y == y.mode().values]
        if all(is_clearly_better(best, rival) for rival in rivals):
            advice, predicted = change
    order = best_order(predicted, y, count)
    flag = f"--classes {shlex.quote(','.join(names[index] for index in order))}"
    score, reordered = _share(order[predicted] == y), right_in_best_order(predicted, y, count)
    rivals = [predicted == y, *([y == y.mode().values] if majority < 1 else [])]
    if all(is_clearly_better(reordered, rival) for rival in rivals):
        causes = [f"{advice}, it scores {score:.1%} in the class order below."] if advice else []
        causes.append(
            f"The class order is likely wrong: imported with {flag} it scores {score:.1%}. "
            "Check the places of any classes that the model confuses."
        )
    else:
        causes = [f"{advice}, it scores {_share(predicted == y):.1%}."] if advice else []
    if not is_chance:
        return causes
    finding = (
        f"The model is no better than chance: {_share(right):.1%} on {len(y):,} clean frames, "
        f"where guessing gives {chance:.1%}. The usual causes are class order, input scale, "
        "layout, and swapped I and Q."
    )
    unexplained = (
        f"None of them explains it: the order that fits best, {flag}, gives {score:.1%}. "
        "The model may be untrained, or made for other signals or other preprocessing."
    )
    return [finding, *(causes or [unexplained])]


def _changes(model: Adapter, x: Tensor, y: Tensor, count: int) -> Iterator[_Change]:
    inner, wiring = model.adapted_model, model.wiring
    yield _best_scale(model, x, y, count)
    for other in wirings(inner, x, count):
        if other.layout != wiring.layout:
            layout = spelled(other.layout, x.ndim - 1)
            yield _Change(
                f"The layout is likely wrong, which importing with --dataset corrects: given "
                f"samples as {layout}",
                answers(Adapter(inner, replace(other, scale=wiring.scale)), x),
            )
    if is_iq(x):
        advice = "I and Q are likely swapped, or the spectrum mirrored: with the two rows exchanged"
        yield _Change(advice, answers(model, x.flip(1)))


def _best_scale(model: Adapter, x: Tensor, y: Tensor, count: int) -> _Change:
    """The middle of the best RMS values on a coarse grid, and then on a fine one around that."""

    def at(decade: float) -> Tensor:
        wiring = replace(model.wiring, scale=float(f"{10**decade:.2g}"))
        return answers(Adapter(model.adapted_model, wiring), x)

    decade = 0.0
    for steps in _DECADES, torch.arange(-0.3, 0.31, 0.1):
        grid = decade + steps
        scores = torch.tensor([_share(right_in_best_order(at(float(d)), y, count)) for d in grid])
        decade = float(grid[scores >= scores.max() - 0.005].median())
    present = model.wiring.scale or float(mean_power(x).sqrt().median())
    rms = f"{float(f'{10**decade:.2g}'):g}"
    return _Change(
        f"The input scale is likely wrong: the model gets frames with an RMS of {present:.2g} per "
        f"real component. Imported with --scale {rms}, which brings each frame to that RMS",
        at(decade),
    )


def _share(right: Tensor) -> float:
    return int(right.sum()) / len(right)
