"""Finding frames that are copies of one another, or windows on one stream.

`frames` is a tensor [n, *shape] or a `DiskFrames`. Samples are compared bit for bit.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from rfusat.data.cells import scramble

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

    @classmethod
    def none(cls, count: int) -> "Relations":
        return cls(np.arange(count), np.arange(count))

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
        (whole,) = _fingerprints(frames, [slice(None)])
        return Relations(first_equal(whole[order]), np.arange(count))
    hop = _probe_hop(frames, order) or length // 2
    spans = [slice(None), slice(length - hop), slice(hop, None)]
    whole, heads, tails = _fingerprints(frames, spans)[:, order]
    original = first_equal(whole)
    distinct = np.flatnonzero(original == np.arange(count))
    # A stretch that many frames share, such as silence, does not show a common stream.
    later, earlier = (distinct[_occurs_once(ends[distinct])] for ends in (heads, tails))
    _, i, j = np.intersect1d(heads[later], tails[earlier], assume_unique=True, return_indices=True)
    previous = np.arange(count)
    previous[later[i]] = earlier[j]
    return Relations(original, previous, math.ceil(length / hop) - 1)


def neighbours_related(frames: Any, order: np.ndarray) -> bool:
    """Whether a quick look at neighbouring frames finds copies or overlap."""
    pairs = _neighbours(frames, order)
    return bool((pairs[:, 0] == pairs[:, 1]).reshape(len(pairs), -1).all(axis=1).any()) or (
        len(frames.shape) == 3 and _probe_hop(frames, order) is not None
    )


def first_equal(values: np.ndarray) -> np.ndarray:
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return first[which]


def _occurs_once(values: np.ndarray) -> np.ndarray:
    _, first, counts = np.unique(values, return_index=True, return_counts=True)
    return first[counts == 1]


def _fingerprints(frames: Any, spans: list[slice]) -> np.ndarray:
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
