"""Join the verdicts on single windows into segments that a person can read.

The labels are the path that gathers the most evidence when each change of label has a cost, found
by Viterbi's algorithm over a short horizon.

This file also runs inside GNU Radio: see `flowgraph.py` for what it may import.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

NO_SIGNAL = "no signal"
SMOOTHING = 1.5  # the cost of a change. One window that is sure of its class is worth 1
_HORIZON = 64  # windows in hand when the older half of them is settled
_DB_PER_EVIDENCE = 2.0
_MOST_EVIDENCE = 4.0  # of one window, for or against a signal


class Segment(NamedTuple):
    """Samples `start` up to `stop`. `confidence` is the class's mean probability over them."""

    start: int
    stop: int
    label: str
    confidence: float | None  # None where there is no signal

    @property
    def signal(self) -> bool:
        return self.confidence is not None

    def to_mapping(self) -> dict[str, Any]:
        return {**self._asdict(), "signal": self.signal}


class Segmenter:
    """Takes windows in order, in groups of any size, and returns each segment once it has ended."""

    def __init__(self, classes: list[str], smoothing: float) -> None:
        self._labels, self._cost = [*classes, NO_SIGNAL], smoothing
        self._stops = np.empty(0, np.int64)
        self._margins = np.empty(0)
        self._probabilities = np.empty((0, len(classes)))
        self._state: int | None = None
        self._start = self._stop = self._votes = 0
        self._total = 0.0

    @property
    def label(self) -> str | None:
        """The label of the segment that is still open."""
        return None if self._state is None else self._labels[self._state]

    def push(
        self, stops: np.ndarray, margins: np.ndarray, probabilities: np.ndarray
    ) -> list[Segment]:
        """Each window's last sample + 1, signal margin in dB, and class probabilities or zeros."""
        self._stops = np.concatenate([self._stops, stops])
        self._margins = np.concatenate([self._margins, margins])
        self._probabilities = np.concatenate([self._probabilities, probabilities])
        ended = []
        while len(self._stops) >= _HORIZON:
            ended += self._settle(_HORIZON // 2)
        return ended

    def finish(self) -> list[Segment]:
        ended = self._settle(len(self._stops)) if len(self._stops) else []
        return ended + self._close()

    def _settle(self, count: int) -> list[Segment]:
        ended = []
        for index, state in enumerate(self._best_path()[:count]):
            if state != self._state:
                ended += self._close()
                self._state = state
            self._stop = int(self._stops[index])
            if state < len(self._labels) - 1 and self._margins[index] > 0:
                self._total += float(self._probabilities[index, state])
                self._votes += 1
        self._stops, self._margins = self._stops[count:], self._margins[count:]
        self._probabilities = self._probabilities[count:]
        return ended

    def _close(self) -> list[Segment]:
        if self._state is None:
            return []
        signal = self._state < len(self._labels) - 1
        confidence = round(self._total / max(self._votes, 1), 4) if signal else None
        segment = Segment(self._start, self._stop, self._labels[self._state], confidence)
        self._state, self._start, self._total, self._votes = None, self._stop, 0.0, 0
        return [segment]

    def _best_path(self) -> list[int]:
        probabilities = self._probabilities[:_HORIZON]
        presence = self._margins[:_HORIZON, None] / _DB_PER_EVIDENCE
        scores = np.zeros((len(probabilities), len(self._labels)))
        # Doubt about the class is no evidence against a signal.
        scores[:, :-1] = probabilities - probabilities.max(1, keepdims=True)
        scores[:, :-1] += presence.clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
        if self._state is not None:
            scores[0, self._state] += self._cost
        for before, now in pairwise(scores):
            now += np.maximum(before, before.max() - self._cost)
        path = [int(scores[-1].argmax())]
        for row, best in zip(scores[-2::-1], scores[-2::-1].argmax(1).tolist(), strict=True):
            path.append(path[-1] if row[path[-1]] >= row[best] - self._cost else best)
        return path[::-1]
