"""The 60/20/20 split. It depends on the data alone, and no sample lands on two sides of it.

A random split would scatter overlapping frames, and one cut per cell would give each split its
own stretch of the source. So each cell is dealt out in short blocks, at places that depend only on
its size, and a frame that overlaps the block before it is dropped.
"""

from typing import Any

import numpy as np

from rfusat.data.cells import places
from rfusat.data.disk import DiskFrames
from rfusat.data.overlap import Relations, find_relations, first_equal, neighbours_related

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
DROPPED = -1

_DEAL = np.array([TRAIN, VALIDATION, TRAIN, TEST, TRAIN])
_SPARE_ORDER = np.array([0, 1, 3, 2, 4])  # so that three frames reach all three splits
_BLOCK_FRAMES = 32
_VALIDATION_EVERY = 10  # of a training set that comes with its own test set


def assign_splits(
    frames: Any, labels: np.ndarray, cells: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each frame's index in `SPLITS`, or `DROPPED`."""
    order = np.argsort(cells, kind="stable")  # the order of cells in the file must not matter
    if isinstance(frames, DiskFrames) and not neighbours_related(frames, order):
        relations = Relations.none(len(order))  # spares a pass over the whole file
    else:
        relations = find_relations(frames, order)
    if groups is None:
        leader, sequence = relations.original, relations.stream_order()
        block = _BLOCK_FRAMES * relations.reach
    else:
        leader, sequence, block = first_equal(groups[order]), np.arange(len(order)), 1
    leaders = sequence[leader[sequence] == sequence]
    homes = np.empty(len(order), np.int8)
    homes[leaders] = _deal(_pool_small(cells[order[leaders]], labels[order[leaders]]), block)
    in_file_order = np.empty_like(homes)
    in_file_order[order] = _drop_leaks(homes[leader], relations)
    return in_file_order


def hold_out_validation(frames: Any, labels: np.ndarray, test_count: int) -> np.ndarray:
    """Splits for a set whose first `test_count` frames are its official test set."""
    rows = np.arange(len(labels))
    relations = find_relations(frames, rows)
    homes = np.where(rows < test_count, TEST, TRAIN)
    distinct = rows[(homes == TRAIN) & (relations.original == rows)]
    by_class = distinct[np.argsort(labels[distinct], kind="stable")]
    homes[by_class[1::_VALIDATION_EVERY]] = VALIDATION
    return _drop_leaks(homes, relations)


def _pool_small(cells: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Merge a class's cells that are too small to deal, as when each frame has its own SNR."""
    small = np.bincount(cells)[cells] < len(_DEAL)
    return np.where(small, cells.max() + 1 + labels, cells)


def _deal(cells: np.ndarray, block: int) -> np.ndarray:
    """Deal the items of each cell in rounds of five blocks, none longer than `block`."""
    position, size = places(cells)
    homes = np.empty(len(cells), np.int8)
    for count in np.unique(size):
        shares = count // len(_DEAL) + (count % len(_DEAL) > _SPARE_ORDER)
        rounds = -(-shares.max() // block)
        lengths = np.diff(np.outer(np.arange(rounds + 1), shares) // rounds, axis=0)
        pattern = np.repeat(np.tile(_DEAL, rounds), lengths.ravel())
        homes[size == count] = pattern[position[size == count]]
    return homes


def _drop_leaks(homes: np.ndarray, relations: Relations) -> np.ndarray:
    earlier, later = relations.overlapping_pairs()
    homes[later[homes[earlier] != homes[later]]] = DROPPED
    homes[homes != homes[relations.original]] = DROPPED
    return homes
