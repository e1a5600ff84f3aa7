"""RadioML 2016 and RML22: a pickled {(modulation, snr): frames}."""

from pathlib import Path
from typing import Any

import numpy as np

from rfusat.data.dataset import Dataset
from rfusat.data.formats.pickles import EXPECTED_CONTENT, load_pickle, unpickled_array
from rfusat.data.frames import as_frames
from rfusat.data.labels import as_text
from rfusat.data.sources.catalogue import NAMED, family_of
from rfusat.data.sources.request import Request
from rfusat.errors import UserError

_FAMILY_OF_SIZE = {size: name for name, named in NAMED.items() for size in named.sizes}


def read_radioml(files: list[Path], request: Request) -> Dataset:
    (path,) = files
    cells = _read_cells(path)
    keys = sorted(cells)
    counts = [len(cells[key]) for key in keys]
    classes = sorted({name for name, _ in keys})
    published = _FAMILY_OF_SIZE.get((len(keys), sum(counts)))
    clues = [*map(family_of, (path, request.path)), published]
    source = next((clue for clue in clues if clue and NAMED[clue].sizes), "radioml")
    named = NAMED.get(source)
    return Dataset.from_arrays(
        _join(cells, keys, sum(counts)),
        np.repeat([classes.index(name) for name, _ in keys], counts),
        np.repeat([snr for _, snr in keys], counts),
        classes,
        search=not published,  # a benchmark has one split, whatever a later search might find
        source=source,
        sample_rate=named.sample_rate if named else None,
        samples_per_symbol=named.samples_per_symbol if named else None,
    )


def _read_cells(path: Path) -> dict[tuple[str, float], np.ndarray]:
    cells: dict[tuple[str, float], np.ndarray] = {}
    for key, value in load_pickle(path).items():
        cell = _cell_of(key, path)
        if cell in cells:
            raise UserError(f"{path.name} holds the cell {cell} twice. Merge the two.")
        cells[cell] = unpickled_array(value)
    if not any(frames.size for frames in cells.values()):
        raise UserError(f"{path.name} is not a dataset: it holds no frames.")
    return {cell: frames for cell, frames in cells.items() if frames.size}


def _cell_of(key: Any, path: Path) -> tuple[str, float]:
    if isinstance(key, tuple) and len(key) == 2:
        for name, snr in (key, key[::-1]):
            if isinstance(name, str | bytes):
                return as_text(name), float(snr)
    raise UserError(f"{path.name} is not a dataset: {EXPECTED_CONTENT}")


def _join(cells: dict[Any, np.ndarray], keys: list[Any], count: int) -> np.ndarray:
    """Empty `cells` into one array, freeing each as it is copied."""
    joined, start = None, 0
    for name, snr in keys:
        where = f"{name} at SNR {snr:g}"
        frames = _checked(cells.pop((name, snr)), where)
        if joined is None:
            joined = np.empty((count, *frames.shape[1:]), np.float32)
        if frames.shape[1:] != joined.shape[1:]:
            raise UserError(
                f"The frames of {where} have shape {list(frames.shape[1:])}, and others "
                f"{list(joined.shape[1:])}. Cut them all to one length."
            )
        joined[start : start + len(frames)] = frames
        start += len(frames)
    assert joined is not None
    return joined


def _checked(array: np.ndarray, where: str) -> np.ndarray:
    return as_frames(array, lambda row: f"Frame {row} of {where}")
