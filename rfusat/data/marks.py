"""Fingerprints by which frames are known again later, without the frames themselves."""

import numpy as np
import torch

from rfusat.data.dataset import Split
from rfusat.data.keys import (
    KEY_SAMPLES,
    MEASURES,
    Sieve,
    all_keys,
    keys_of,
    outer_stretches,
    pieces,
)
from rfusat.data.overlap import fingerprints, first_equal
from rfusat.data.search import find_links, is_searchable
from rfusat.data.streams import Streams, probed_rows

_MARK_SAMPLES = 2 * KEY_SAMPLES  # two keys, since nothing checks a match afterwards
_HARMLESS_CHANCE = 11  # samples that a class may repeat by chance, and still be marked by its keys
_LEVELS = 64
_OFFSETS = (0.2371, 0.7193)  # a value that rounds either way under one is safe under the other


def marks_of(split: Split) -> np.ndarray:
    """Sorted uint64 fingerprints, about three for each frame that is not silent.

    Where a class repeats stretches by chance, as noise-free symbols do, only whole frames count.
    """
    marks, is_distinctive = [np.empty(0, np.uint64)], _is_distinctive(split)
    wholes, live = np.zeros((1 + len(_OFFSETS), len(split)), np.uint64), np.zeros(len(split), bool)
    for rows, x in pieces(split.x, np.arange(len(split))):
        wholes[:, rows], live[rows] = _whole_marks(x), _varies(x)
        x = x[is_distinctive[rows]]
        for measure in MEASURES:
            if len(x):
                ends = outer_stretches(x, measure, _MARK_SAMPLES)
                marks += [_pack(*keys_of(end.samples, measure)[::KEY_SAMPLES]) for end in ends]
                x = np.delete(x, ends[0].rows, axis=0)
    exact, scaled, labels = wholes[0], wholes[1:], split.y.numpy()
    by_scale = live & ~is_distinctive
    if len(split.x.shape) == 3:  # a class may hold one waveform at many gains, as a carrier does
        by_scale &= ~np.isin(labels, labels[live & (exact != exact[first_equal(scaled[0])])])
    return np.unique(np.concatenate([*marks, exact[live], *scaled[:, by_scale]]))


def shares_samples(split: Split, marks: np.ndarray) -> np.ndarray:
    """Which frames equal a marked one at some gain or, of I/Q, share 16 samples or more with it."""
    shared = np.zeros(len(split), bool)
    if not len(marks):
        return shared
    marks, length = np.sort(marks), split.x.shape[-1]
    sieve = Sieve(marks.astype(np.uint32))
    for rows, x in pieces(split.x, np.arange(len(split))):
        shared[rows] = _among(_whole_marks(x), marks).any(axis=0)
        for measure in MEASURES if is_searchable(x) else ():
            for offset, keys in all_keys(x, measure):
                spots = sieve.places(keys[:-KEY_SAMPLES])
                spots = spots[spots % length <= length - _MARK_SAMPLES]
                spots = spots[_among(_pack(keys[spots], keys[spots + KEY_SAMPLES]), marks)]
                shared[rows[(offset + spots) // length]] = True
    return shared


def _is_distinctive(split: Split) -> np.ndarray:
    """Whether a match with each frame's keys would mean something. It is judged by class."""
    if not len(split) or not is_searchable(split.x):
        return np.zeros(len(split), bool)
    part = split.take(probed_rows(len(split)), lazily=True) if split.on_disk else split
    labels = part.y.numpy()
    links, chance = find_links(part.x, labels)
    repeats = Streams.from_links(links, labels, part.x.shape[-1]).is_pattern
    return ~np.isin(split.y.numpy(), labels[repeats | (chance > _HARMLESS_CHANCE)])


def _whole_marks(x: np.ndarray) -> np.ndarray:
    """[marks, n]: of each frame as it is, and then scaled to its peak and rounded."""
    x = x.reshape(len(x), -1)
    peak = np.abs(x).max(axis=1, keepdims=True)
    scaled = x / np.where(peak > 0, peak, 1) * _LEVELS
    forms = (x, *(np.floor(scaled + offset) for offset in _OFFSETS))
    return np.concatenate([fingerprints(torch.from_numpy(form), [slice(None)]) for form in forms])


def _varies(x: np.ndarray) -> np.ndarray:
    channels = x.reshape(*x.shape[:2], -1)
    return (channels != channels[..., :1]).any(axis=(1, 2))


def _pack(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return second.astype(np.uint64) << 32 | first


def _among(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return marks.take(np.searchsorted(marks, values), mode="clip") == values
