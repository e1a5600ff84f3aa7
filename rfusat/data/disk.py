"""Frames that stay in their HDF5 file until they are asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from rfusat.data.frames import as_frames, frame_shape
from rfusat.data.sources.damage import parsing

MEMORY_BYTES = 1 << 30  # a larger set stays on disk
BLOCK_BYTES = 200_000_000
_PIECE_BYTES = 4 << 20  # read and converted at once
_GAP_BYTES = 32 << 10  # cheaper to read through than to skip


def size_in_bytes(shape: Sequence[int]) -> int:
    return 4 * math.prod(shape)


def is_large(shape: Sequence[int]) -> bool:
    return size_in_bytes(shape) > MEMORY_BYTES


@dataclass(frozen=True, eq=False)
class DiskFrames:
    """Some `rows` of HDF5 `arrays` laid end to end. Indexing reads them as a float32 tensor."""

    arrays: tuple[Any, ...]
    rows: np.ndarray

    @classmethod
    def whole(cls, array: Any) -> Self:
        frame_shape(array.shape, array.dtype)
        return cls((array,), np.arange(len(array)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        arrays = tuple(array for part in parts for array in part.arrays)
        offsets = np.cumsum([0, *(sum(map(len, part.arrays)) for part in parts)])
        return cls(arrays, np.concatenate([p.rows + offsets[i] for i, p in enumerate(parts)]))

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self), *frame_shape(self.arrays[0].shape, self.arrays[0].dtype)])

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows[index])

    def __getitem__(self, index: Any) -> torch.Tensor:
        rows = self.rows[index.cpu().numpy() if isinstance(index, torch.Tensor) else index]
        wanted = rows.reshape(-1)
        frames = np.empty((len(wanted), *self.shape[1:]), np.float32)
        order = np.argsort(wanted, kind="stable")
        offset = 0
        for array in self.arrays:
            inside = order[(wanted[order] >= offset) & (wanted[order] < offset + len(array))]
            if len(inside):
                _read_into(frames, inside, array, wanted[inside] - offset)
            offset += len(array)
        return torch.from_numpy(frames.reshape(*rows.shape, *frames.shape[1:]))


def _read_into(frames: np.ndarray, targets: np.ndarray, array: Any, rows: np.ndarray) -> None:
    """Set `frames[targets]` to the sorted `rows` of `array`, with one read per run of rows."""
    frame_bytes = frames[0].nbytes
    gaps = np.diff(rows) > 1 + _GAP_BYTES // frame_bytes
    cuts = np.flatnonzero(gaps | (np.diff(rows * frame_bytes // _PIECE_BYTES) > 0)) + 1
    with parsing(Path(array.file.filename)):
        for run, target in zip(np.split(rows, cuts), np.split(targets, cuts), strict=True):
            piece = array[run[0] : run[-1] + 1]
            frames[target] = _convert(piece[run - run[0]], run, array)


def _convert(piece: np.ndarray, rows: np.ndarray, array: Any) -> np.ndarray:
    return as_frames(piece, lambda row: f"Frame {rows[row]} of {array.name.lstrip('/')}")
