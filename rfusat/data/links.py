"""Links between frames that share samples, and the streams that they add up to."""

from collections.abc import Iterable
from typing import NamedTuple, Self, TypeVar

import numpy as np

Columns = TypeVar("Columns", bound=tuple)  # a named tuple of arrays of one length


class Links(NamedTuple):
    """Frame `second` starts `shift` samples after frame `first`, or before it if that is < 0."""

    first: np.ndarray
    second: np.ndarray
    shift: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(*np.empty((3, 0), np.int64))


def joined(parts: Iterable[Columns]) -> Columns:
    first, *rest = parts
    return type(first)(*map(np.concatenate, zip(first, *rest, strict=True)))


def chosen(columns: Columns, index: np.ndarray) -> Columns:
    index = np.flatnonzero(index) if index.dtype == bool else index
    return type(columns)(*(column.take(index) for column in columns))


def lay_out(links: Links, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Union-find on all links at once, with each frame's offset from its root."""
    root, start = np.arange(count), np.zeros(count, np.int64)
    while len((links := chosen(links, links.first != links.second)).first):
        low, high = np.minimum(*links[:2]), np.maximum(*links[:2])
        np.minimum.at(root, high, low)
        used = np.flatnonzero(root[high] == low)
        start[high[used]] = links.shift[used] * np.sign(links.second[used] - links.first[used])
        while not np.array_equal(above := root[root], root):
            root, start = above, start + start[root]
        shift = start[links.first] + links.shift - start[links.second]
        links = Links(root[links.first], root[links.second], shift)
    return root, start
