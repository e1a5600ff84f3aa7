"""How far a measured figure can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

_ROUNDING = 1e-12  # a spread this far below the values themselves is no spread


@dataclass(frozen=True)
class Difference:
    """A difference of means, the half-width of its 95% interval, and a two-sided t-test of it.

    Only `difference` is set if there are too few values, or if they do not vary.
    """

    difference: float
    interval: float | None = None
    t: float | None = None
    df: float | None = None
    p: float | None = None


def mean_interval(values: Sequence[float]) -> float | None:
    """The half-width of the mean's 95% Student interval. One value has none."""
    if len(values) < 2:
        return None
    return _t_95(len(values) - 1) * math.sqrt(_variance_of_mean(values))


def welch_test(first: Sequence[float], second: Sequence[float]) -> Difference:
    """mean(first) − mean(second), for independent samples whose variances may differ."""
    difference = fmean(first) - fmean(second)
    if min(len(first), len(second)) < 2:
        return Difference(difference)
    a, b = _variance_of_mean(first), _variance_of_mean(second)
    if _is_rounding(a + b, [*first, *second]):
        return Difference(difference)
    df = (a + b) ** 2 / (a**2 / (len(first) - 1) + b**2 / (len(second) - 1))
    return _t_test(difference, math.sqrt(a + b), df)


def paired_test(first: Sequence[float], second: Sequence[float]) -> Difference:
    """mean(first − second), for values that belong together by position."""
    gaps = [a - b for a, b in zip(first, second, strict=True)]
    if len(gaps) < 2 or _is_rounding(_variance_of_mean(gaps), [*first, *second]):
        return Difference(fmean(gaps))
    return _t_test(fmean(gaps), math.sqrt(_variance_of_mean(gaps)), len(gaps) - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, in their order, adjusted to bound the chance of any false finding."""
    adjusted, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted


def _variance_of_mean(values: Sequence[float]) -> float:
    return variance(values) / len(values)


def _is_rounding(squared_error: float, values: Sequence[float]) -> bool:
    return math.sqrt(squared_error) <= _ROUNDING * max(map(abs, values))


def _t_test(difference: float, error: float, df: float) -> Difference:
    from scipy.special import stdtr  # training imports this module, and needs no SciPy

    t = difference / error
    return Difference(difference, _t_95(df) * error, t, df, 2 * float(stdtr(df, -abs(t))))


def _t_95(df: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(df, 0.975))
