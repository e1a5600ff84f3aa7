"""Finding exact copies among frames, and frames that follow one another at one fixed step.

`frames` is a tensor [n, *shape] or a `DiskFrames`. Samples are compared bit for bit, so this
also serves images and signals too plain for the keys that `search` goes by.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from rfusat.data.cells import scramble
from rfusat.data.links import Links, chosen, joined

_CHUNK_VALUES = 1 << 18
_PROBED_PAIRS = 256
_MIN_SHARED_SAMPLES = 8


@dataclass(frozen=True)
class Relations:
    """For each frame, the first frame equal to it and the frame that it continues.

    Both hold the frame's own index where there is no other. Only first copies are linked. A frame
    shares samples with the `reach` frames before it in its chain.
    """

    original: np.ndarray
    previous: np.ndarray
    reach: int = 1
    hop: int = 0

    @classmethod
    def none(cls, count: int) -> "Relations":
        return cls(np.arange(count), np.arange(count))

    def links(self) -> Links:
        rows = np.arange(len(self.original))
        copies = Links(self.original, rows, np.zeros_like(rows))
        both = joined([copies, Links(self.previous, rows, np.full_like(rows, self.hop))])
        return chosen(both, both.first != both.second)

    def covering(self) -> np.ndarray:
        """Marks enough frames that any other is a copy, or holds only samples that they hold."""
        rows = np.arange(len(self.previous))
        keep = self.original == rows
        if self.reach > 1:
            continues = self.previous != rows
            is_inner = continues & (np.bincount(self.previous[continues], minlength=len(rows)) > 0)
            is_inner[self.stream_order()[:: (self.reach + 1) // 2]] = False
            keep &= ~is_inner
        return keep

    def overlapping_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The earlier and the later frame of every pair that shares samples."""
        earlier = later = np.arange(len(self.previous))
        pairs = []
        for _ in range(self.reach):
            goes_on = self.previous[earlier] != earlier
            earlier, later = self.previous[earlier[goes_on]], later[goes_on]
            pairs.append((earlier, later))
        return np.concatenate([p[0] for p in pairs]), np.concatenate([p[1] for p in pairs])

    def stream_order(self) -> np.ndarray:
        """The frames with each chain in sequence, which undoes any shuffling of the file."""
        start = self.previous
        depth = (start != np.arange(len(start))).astype(np.int64)
        for _ in range(len(start).bit_length() if depth.any() else 0):
            start, depth = start[start], depth + depth[start]
        return np.lexsort((depth, start))


def find_relations(frames: Any, order: np.ndarray) -> Relations:
    """Relations among `frames[order]`, as indices into `order`."""
    count, length = len(order), frames.shape[-1]
    if len(frames.shape) != 3 or length < 2 * _MIN_SHARED_SAMPLES:
        (whole,) = fingerprints(frames, [slice(None)])
        return Relations(first_equal(whole[order]), np.arange(count))
    hop = _probe_hop(frames, order) or length // 2
    spans = [slice(None), slice(length - hop), slice(hop, None)]
    whole, heads, tails = fingerprints(frames, spans)[:, order]
    original = first_equal(whole)
    distinct = np.flatnonzero(original == np.arange(count))
    # A stretch that many frames share, such as silence, does not show a common stream.
    later, earlier = (distinct[_occurs_once(ends[distinct])] for ends in (heads, tails))
    _, i, j = np.intersect1d(heads[later], tails[earlier], assume_unique=True, return_indices=True)
    previous = np.arange(count)
    previous[later[i]] = earlier[j]
    return Relations(original, previous, math.ceil(length / hop) - 1, hop)


def neighbours_related(frames: Any, order: np.ndarray) -> bool:
    """Whether a quick look at neighbouring frames finds copies or overlap."""
    pairs = _neighbours(frames, order)
    return bool((pairs[:, 0] == pairs[:, 1]).reshape(len(pairs), -1).all(axis=1).any()) or (
        len(frames.shape) == 3 and _probe_hop(frames, order) is not None
    )


def first_equal(values: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(values, return_inverse=True)
    first = np.full(len(distinct), len(values))
    np.minimum.at(first, which, np.arange(len(values)))  # `return_index` takes a slower sort
    return first[which]


def _occurs_once(values: np.ndarray) -> np.ndarray:
    """The indices of such values, in the order of the values."""
    order = np.argsort(values)
    differs = np.concatenate([[True], np.diff(values[order]) != 0, [True]])
    return order[differs[1:] & differs[:-1]]


def fingerprints(frames: Any, spans: list[slice]) -> np.ndarray:
    """A 64-bit hash of each span of each frame's last axis: [spans, n]."""
    size = math.prod(frames.shape[1:])
    weights = scramble(np.arange(size)) | np.uint64(1)
    step = max(1, _CHUNK_VALUES // size)
    prints = np.empty((len(spans), len(frames)), np.uint64)
    for start in range(0, len(frames), step):
        bits = frames[start : start + step].numpy().view(np.uint32)
        # Round numbers differ only in their high bits, most of which a product would lose.
        bits = bits ^ (bits >> np.uint32(16))
        for row, span in zip(prints, spans, strict=True):
            values = bits[..., span].astype(np.uint64).reshape(len(bits), -1)
            row[start : start + step] = np.einsum("ij,j->i", values, weights[: values.shape[1]])
    return prints


def _neighbours(frames: Any, order: np.ndarray) -> np.ndarray:
    first = np.unique(np.linspace(0, max(len(order) - 2, 0), _PROBED_PAIRS).astype(np.int64))
    return frames[order[np.stack([first, np.minimum(first + 1, len(order) - 1)], axis=1)]].numpy()


def _probe_hop(frames: Any, order: np.ndarray) -> int | None:
    """The usual number of samples between the starts of neighbours, if many of them overlap."""
    pairs = _neighbours(frames, order)
    length = pairs.shape[-1]
    hops: Counter[int] = Counter()
    for first, second in pairs:
        starts = (first == second[:, :1]).all(axis=0)[: max(length - _MIN_SHARED_SAMPLES + 1, 0)]
        # A first sample that turns up all over the frame is silence or a constant level.
        if starts.sum() > length // 4:
            continue
        for hop in np.flatnonzero(starts):
            if hop and np.array_equal(first[:, hop:], second[:, :-hop]):
                hops[int(hop)] += 1
                break
    commonest = hops.most_common(1)
    return commonest[0][0] if commonest and commonest[0][1] > len(pairs) // 4 else None
