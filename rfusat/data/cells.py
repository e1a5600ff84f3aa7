"""Index arithmetic on cells: the sets of frames that share a class and an SNR."""

import numpy as np

_RUN_FRAMES = 32  # read from disk in one piece


def cell_ids(labels: np.ndarray, snr: np.ndarray | None) -> np.ndarray:
    """Each frame's cell, numbered from 0 by class and then by SNR."""
    if snr is not None:
        levels, level = np.unique(snr, return_inverse=True)
        labels = labels * len(levels) + level
    return np.unique(labels, return_inverse=True)[1]


def places(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's position among those of its cell, and the size of that cell."""
    sizes = np.bincount(cells)
    position = np.empty(len(cells), np.int64)
    position[np.argsort(cells, kind="stable")] = np.arange(len(cells))
    return position - (np.cumsum(sizes) - sizes)[cells], sizes[cells]


def scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64: numbers that look random and, unlike a generator's, never change with NumPy."""
    mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def stratified_order(cells: np.ndarray) -> np.ndarray:
    """A fixed shuffle, every prefix of which holds each cell in proportion to its size."""
    count = len(cells)
    shuffled = np.argsort(scramble(np.arange(count)))
    position, size = places(cells[shuffled])
    jitter = scramble(shuffled + count) / 2.0**64
    return shuffled[np.argsort((position + jitter) / size, kind="stable")]


def mixed_blocks(
    labels: np.ndarray, cells: np.ndarray, count: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Deal short runs of frames into `count` shuffled blocks, each with a share of every class."""
    by_cell = np.argsort(cells, kind="stable")
    position, size = places(labels[by_cell])
    run_in_class = position * np.maximum(count, size // _RUN_FRAMES) // size
    starts_run = (position == 0) | (np.diff(run_in_class, prepend=-1) != 0)
    run_cells = cells[by_cell[starts_run]]
    dealt = np.lexsort((random.random(len(run_cells)), run_cells))
    block_of_run = np.empty_like(dealt)
    block_of_run[dealt] = np.arange(len(dealt)) % count
    block = block_of_run[np.cumsum(starts_run) - 1]
    return [random.permutation(by_cell[block == index]) for index in random.permutation(count)]
