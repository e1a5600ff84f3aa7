"""Putting frames back where they lay in the streams that they were cut from."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rfusat.data.cells import scramble
from rfusat.data.links import Links, chosen, lay_out

_LONGEST_PATTERN = 16  # in frame lengths
_COPIES_IN_A_PATTERN = 4
_PROBED_RUN = 8


@dataclass(frozen=True)
class Streams:
    """For each frame, the lowest row of its stream and its own first sample in that stream."""

    stream: np.ndarray
    start: np.ndarray
    length: int
    loops: Links  # that contradict the others, as where a long recording plays twice
    is_pattern: np.ndarray  # such a frame counts as a stream of its own

    @classmethod
    def from_links(cls, links: Links, labels: np.ndarray, length: int) -> Self:
        stream, start = lay_out(links, len(labels))
        loops = chosen(links, start[links.second] - start[links.first] != links.shift)
        is_pattern = _patterns(stream, start, loops, labels, length)[stream]
        stream[is_pattern], start[is_pattern] = np.flatnonzero(is_pattern), 0
        return cls(stream, start, length, chosen(loops, ~is_pattern[loops.first]), is_pattern)

    @cached_property
    def place(self) -> np.ndarray:
        """Each frame's start on one line, along which the streams lie far apart."""
        return self.stream * (2 * (np.abs(self.start).max() + self.length)) + self.start

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.place)

    def reach(self) -> np.ndarray:
        """How many of the frames after it, in `order`, share samples with each frame."""
        line, reach = self.place[self.order], np.empty_like(self.order)
        reach[self.order] = np.searchsorted(line, line + self.length) - np.arange(len(line)) - 1
        return reach

    def pairs(self, among: np.ndarray) -> int:
        """How many pairs of these frames share samples."""
        line = np.sort(self.place[among])
        return int((np.searchsorted(line, line + self.length) - np.arange(len(line)) - 1).sum())

    def touching(self, marked: np.ndarray) -> np.ndarray:
        """Which frames are marked or share samples with one that is."""
        line, on_line, far = self.place[self.order], marked[self.order], 1 << 62
        before = np.maximum.accumulate(np.where(on_line, line, -far))
        after = np.minimum.accumulate(np.where(on_line, line, far)[::-1])[::-1]
        near = np.empty_like(marked)
        near[self.order] = (line - before < self.length) | (after - line < self.length)
        first, second, _ = self.loops
        near[first[marked[second]]] = near[second[marked[first]]] = True
        return near


def _patterns(
    stream: np.ndarray, start: np.ndarray, loops: Links, labels: np.ndarray, length: int
) -> np.ndarray:
    """By stream, whether it is a short waveform that a class repeats, and not a recording.

    Either it runs in a circle, or much of the class is copies of a few frames of it.
    """
    is_short = np.ones(len(stream), bool)
    is_short[stream[np.abs(start) > _LONGEST_PATTERN * length]] = False
    sizes = np.bincount(stream, minlength=len(stream))
    rows = np.flatnonzero((is_short & (3 * sizes > np.bincount(labels)[labels]))[stream])
    owners = np.unique([stream[rows], start[rows]], axis=1)[0]
    distinct = np.bincount(owners, minlength=len(stream))
    repeats = (distinct > 0) & (sizes > _COPIES_IN_A_PATTERN * distinct)
    repeats[stream[loops.first]] = True
    return is_short & repeats


def probed_rows(count: int) -> np.ndarray:
    """Scattered runs of rows, among which about 1,000 / `count` of all pairs of frames lie."""
    runs = np.argsort(scramble(np.arange(math.ceil(count / _PROBED_RUN))))
    runs = np.sort(runs[: math.ceil(32 * math.sqrt(count) / _PROBED_RUN)])
    rows = (runs[:, None] * _PROBED_RUN + np.arange(_PROBED_RUN)).ravel()
    return rows[rows < count]
