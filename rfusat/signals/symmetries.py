"""Which changes to I/Q frames keep their labels, as far as the frames themselves show.

A change does harm if it takes one class most of the way to another, as conjugation takes an upper
sideband to a lower one. A change that only leads outside the data is harmless. Distances between
the classes' mean moments name the suspect pairs, and a t-test on each side confirms one.
"""

from heapq import nlargest
from itertools import combinations
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rfusat.signals.moments import moments

SYMMETRIES = ("phase", "conjugate", "reverse", "conjugate-reverse")
UNMIRRORED = ("phase", "conjugate-reverse")  # these leave the spectrum as it is

_SAMPLES = 1 << 20  # that are looked at, unless a class would then have too few frames
_FEWEST_FRAMES, _MOST_FRAMES = 32, 1000  # to take of a class
_TESTABLE_FRAMES = 4
_LEAST_VARIANCE = 1e-6  # of a moment, at unit power. Less is rounding
_CHANCE = 8.0  # squared standard errors by which two means of a moment may differ
_CERTAIN = 3.5  # standard errors, for one pair of classes
_SUSPECT_CLASSES, _SUSPECT_PAIRS = 32, 8


class _Rule(NamedTuple):
    """How alike two classes must be after a change, to count as confused."""

    remains: float  # the share of their squared distance that is left, at most
    variance_ratio: float  # of any moment that is free of the phase, at most


_MIRROR_RULE = _Rule(0.3, np.inf)
# A phase is often an accident of the recording: each cell of RadioML has its own. So it is taken
# for the label only where nothing else tells the classes apart.
_TURN_RULE = _Rule(0.1, 20)


class _Change(NamedTuple):
    conjugates: bool = False
    reverses: bool = False
    angle: float = 0.0  # of a turn after those

    @property
    def inverse(self) -> "_Change":
        return self if self.conjugates else self._replace(angle=-self.angle)

    def of(self, both: list[NDArray], orders: NDArray) -> NDArray:
        """The moments after this change, from those of frames as they are and reversed."""
        values = both[self.reverses]
        turn = np.exp(1j * self.angle * orders).astype(np.complex64)
        return (values.conj() if self.conjugates else values) * turn


_NO_CHANGE = _Change()
_TURNS = [_Change(angle=angle) for angle in np.linspace(0, 2 * np.pi, 96, endpoint=False)]
_MIRRORS = {  # of two that cannot both be kept, the earlier is
    "conjugate-reverse": _Change(True, True),
    "conjugate": _Change(conjugates=True),
    "reverse": _Change(reverses=True),
}


def kept_symmetries(x: ArrayLike, y: ArrayLike, snr: ArrayLike | None = None) -> tuple[str, ...]:
    """Those of `SYMMETRIES` that keep the labels `y` of the frames `x` [n, 2, length].

    "phase" is any rotation. The result is a group: it holds every composition of its members.
    """
    x, y = np.asarray(x), np.asarray(y)
    levels = np.zeros(len(y)) if snr is None else np.nan_to_num(np.asarray(snr))
    chosen = _clearest_rows(y, levels, x.shape[2])
    if len(chosen) < 2:
        return SYMMETRIES
    classes = [_Class(x[rows]) for rows in chosen]
    turns = not _confuses(classes, _TURNS, _TURN_RULE)
    if turns:
        for own in classes:
            own.error[own.orders > 0] = np.inf  # random turns leave nothing of these moments
    kept = [name for name in _MIRRORS if not _confuses(classes, [_MIRRORS[name]], _MIRROR_RULE)]
    if len(kept) == 2:  # two mirrors compose to the third
        kept.pop()
    return tuple(name for name in SYMMETRIES if name in kept or (name == "phase" and turns))


def _clearest_rows(y: NDArray, snr: NDArray, length: int) -> list[NDArray]:
    """For each class that has enough frames, some from the upper half of its SNRs."""
    labels, counts = np.unique(y, return_counts=True)
    wanted = np.clip(_SAMPLES // length // max(len(labels), 1), _FEWEST_FRAMES, _MOST_FRAMES)
    chosen = []
    for label in labels[counts >= _TESTABLE_FRAMES]:
        rows = np.flatnonzero(y == label)
        rows = rows[np.argsort(-snr[rows], kind="stable")]
        clear = max((snr[rows] >= np.median(snr[rows])).sum(), min(len(rows), _FEWEST_FRAMES))
        chosen.append(rows[np.linspace(0, clear - 1, min(wanted, clear)).round().astype(int)])
    return chosen


class _Class:
    """The moments of one class's frames. Lists hold them as they are, and then reversed in time."""

    def __init__(self, x: NDArray) -> None:
        (forward, self.orders), (backward, _) = moments(x), moments(x[..., ::-1])
        self._moments = [forward, backward]
        self._means = [values.mean(0) for values in self._moments]
        # The larger of the two, so that distances before and after a change have one scale.
        variance = np.maximum(*(values.var(0, ddof=1) for values in self._moments))
        self.variance = variance + _LEAST_VARIANCE
        self.error = self.variance / len(x)  # squared, of a mean

    def frames(self, change: _Change = _NO_CHANGE) -> NDArray:
        return change.of(self._moments, self.orders)

    def mean(self, change: _Change = _NO_CHANGE) -> NDArray:
        return change.of(self._means, self.orders)


def _confuses(classes: list[_Class], changes: list[_Change], rule: _Rule) -> bool:
    """Whether one of the changes makes a class another."""
    moved = {own: np.array([own.mean(change) for change in changes]) for own in classes}
    reach = {own: _distance(moved[own] - own.mean(), 2 * own.error).max() for own in classes}
    movers = nlargest(_SUSPECT_CLASSES, classes, reach.__getitem__)
    suspects = []
    for one, other in combinations(movers, 2):
        error = one.error + other.error
        before = _distance(one.mean() - other.mean(), error)
        ratios = (one.variance / other.variance)[one.orders == 0]
        if before and max(ratios.max(), 1 / ratios.min()) < rule.variance_ratio:
            after = _distance(moved[one] - other.mean(), error)
            if after.min() < rule.remains * before:
                suspects.append((before, one, other, changes[after.argmin()]))
    certain = _CERTAIN + np.log10(len(classes) / 2)  # more classes give chance more pairs
    return any(
        min(_approach(one, other, change), _approach(other, one, change.inverse)) > certain
        for _, one, other, change in nlargest(_SUSPECT_PAIRS, suspects, itemgetter(0))
    )


def _distance(gap: NDArray, error: NDArray) -> NDArray:
    """Squared, in standard errors, beyond what chance gives each moment."""
    return np.maximum(abs(gap) ** 2 / error - _CHANCE, 0).sum(-1)


def _approach(one: _Class, other: _Class, change: _Change) -> float:
    """By how many standard errors the change moves `one` as it would if it made it `other`.

    The direction comes from `other` alone, so a class that the change leaves as it was scores
    zero on average, however many moments there are.
    """
    way, error = other.mean() - other.mean(change.inverse), one.error + other.error
    strength = abs(way) ** 2 / error
    direction = way / error * strength / (strength + 4 * _CHANCE)  # less of what may be chance
    steps = ((one.frames(change) - one.frames()) @ direction.conj()).real
    return float(steps.mean() * len(steps) ** 0.5 / (steps.std(ddof=1) + _LEAST_VARIANCE))
