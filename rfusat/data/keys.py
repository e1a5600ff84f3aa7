"""Keys by which a few I/Q samples are known again after a change of gain, phase or offset.

Three samples in a row make a triangle in the I/Q plane. Scaling, turning, shifting or mirroring
the plane multiplies every area by one number, so ratios of the changes in area stay as they were.
A key is a hash of four such ratios, rounded.

Samples here are arrays [2, time, ...], so that a slice of time is one piece of memory.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

KEY_SAMPLES = 8
Measure = Callable[[np.ndarray], np.ndarray]

_CHUNK_VALUES = 1 << 16  # stays in the processor's cache
_READ_VALUES = 1 << 21
_ROUNDING = 2e-5  # of a squared step: a smaller change may be float32's own
_DROPPED_BITS = 18  # of a float32 ratio, which leaves steps of 2% to 3%
_OFF_ROUND_NUMBERS = np.uint32(0x1D4A7)  # the ratios of whole numbers must not lie between steps
_MIXERS = np.array([0x9E3779B1, 0x85EBCA6B], np.uint32)


def areas(samples: np.ndarray) -> np.ndarray:
    i, q = samples[:, 1:] - samples[:, :-1]
    return i[:-1] * q[1:] - q[:-1] * i[1:]


def squared_steps(samples: np.ndarray) -> np.ndarray:
    """Stands in for the areas of a signal that stays on one line, as a real-valued one does."""
    i, q = samples[:, 1:-1] - samples[:, :-2]
    return i * i + q * q


MEASURES = (areas, squared_steps)


@np.errstate(all="ignore")
def keys_of(samples: np.ndarray, measure: Measure, nudge: float = 0.0) -> np.ndarray:
    """The uint32 key that starts at each time. `nudge` moves the ratios before they are rounded."""
    changes = np.diff(measure(samples), axis=0)
    ratios = changes[1:] / changes[:-1]
    if nudge:
        ratios *= 1 + nudge
    steps = (ratios.view(np.uint32) + _OFF_ROUND_NUMBERS) >> _DROPPED_BITS
    pairs = steps[:-1] << (32 - _DROPPED_BITS) | steps[1:]
    return pairs[:-2] * _MIXERS[0] + pairs[2:] * _MIXERS[1]


def all_keys(x: np.ndarray, measure: Measure) -> Iterator[tuple[int, np.ndarray]]:
    """The keys of frames [n, 2, length] laid end to end, in chunks, each with its first place."""
    step = max(1, _CHUNK_VALUES // x[0].size)
    for start in range(0, len(x), step):
        joined = x[start : start + step].transpose(1, 0, 2).reshape(2, -1)
        yield start * x.shape[-1], keys_of(joined, measure)


def pieces(frames: Any, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sorted `rows` of a tensor or of `DiskFrames`, a few at a time, with their frames."""
    step = max(1, _READ_VALUES // math.prod(frames.shape[1:]))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        is_run = part[-1] - part[0] + 1 == len(part)  # a slice is not copied
        yield part, read(frames, slice(part[0], part[-1] + 1) if is_run else part)


def read(frames: Any, rows: slice | np.ndarray) -> np.ndarray:
    return frames.numpy()[rows] if hasattr(frames, "numpy") else frames[rows].numpy()


class Stretches(NamedTuple):
    rows: np.ndarray
    starts: np.ndarray
    samples: np.ndarray  # [2, span, len(rows)]


def outer_stretches(x: np.ndarray, measure: Measure, span: int) -> tuple[Stretches, Stretches]:
    """Each frame's first and last `span` samples that tell something, if it has any.

    Where two frames of one length overlap, each holds an outer stretch of the other.
    """
    found = []
    for edge in (0, x.shape[-1] - span):
        starts = np.full(len(x), edge)
        samples = time_first(x[..., edge : edge + span])
        (tells,) = _telling(samples, measure, span)
        dull = np.flatnonzero(~tells)
        inside = _telling(time_first(x[dull]), measure, span)
        starts[dull] = edge - inside[::-1].argmax(axis=0) if edge else inside.argmax(axis=0)
        times = starts[dull] + np.arange(span)[:, None]
        samples[..., dull] = np.moveaxis(x[dull, :, times], -1, 0)
        tells[dull] = inside.any(axis=0)
        found.append(Stretches(np.flatnonzero(tells), starts[tells], samples.compress(tells, -1)))
    return found[0], found[1]


def time_first(x: np.ndarray) -> np.ndarray:
    return x.transpose(1, 2, 0).copy()


@np.errstate(all="ignore")
def _telling(samples: np.ndarray, measure: Measure, span: int) -> np.ndarray:
    """Which stretches have no silence, constant level or bare carrier in them."""
    steps = squared_steps(samples)
    clear = np.abs(np.diff(measure(samples), axis=0)) > _ROUNDING * (steps[1:] + steps[:-1])
    count = samples.shape[1] - span + 1
    return np.logical_and.reduce([clear[i : i + count] for i in range(span - 3)])


class Sieve:
    """A Bloom filter small enough for the processor's cache. It passes 1% or 2% of other keys."""

    def __init__(self, keys: np.ndarray) -> None:
        bits = max(len(keys).bit_length() - 1, 16)
        self._shift, self._words = 32 - bits, np.zeros(1 << bits, np.uint32)
        np.bitwise_or.at(self._words, keys >> self._shift, self._masks(keys))

    def places(self, keys: np.ndarray) -> np.ndarray:
        """Where `keys` may hold one of the sieve's."""
        masks = self._masks(keys)
        return np.flatnonzero(self._words.take(keys >> self._shift, mode="wrap") & masks == masks)

    @staticmethod
    def _masks(keys: np.ndarray) -> np.ndarray:
        return 1 << (keys & 31) | 1 << (keys >> 4 & 31) | 1 << (keys >> 8 & 31)
