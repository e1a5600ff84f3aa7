"""RadioML 2016 and RML22: a pickled {(modulation, snr): frames}."""

from pathlib import Path
from typing import Any

import numpy as np

from rfusat.data.catalogue import NAMED, family_of
from rfusat.data.dataset import Dataset
from rfusat.data.frames import as_frames
from rfusat.data.labels import as_text
from rfusat.data.pickles import check_unpickled_size, load_pickle, unpickled_array
from rfusat.data.request import Request
from rfusat.errors import UserError

# A renamed copy is known by its numbers of cells and frames.
_FAMILY_OF_SIZE = {
    (220, 220_000): "2016.10a",
    (200, 1_200_000): "2016.10b",
    (220, 162_060): "2016.04c",
}
_FAMILIES = (*_FAMILY_OF_SIZE.values(), "rml22")


def read_radioml(files: list[Path], request: Request) -> Dataset:
    (path,) = files
    cells = _read_cells(path)
    keys = sorted(cells)
    counts = [len(cells[key]) for key in keys]
    classes = sorted({name for name, _ in keys})
    clues = [*map(family_of, (path, request.path)), _FAMILY_OF_SIZE.get((len(keys), sum(counts)))]
    source = next((clue for clue in clues if clue in _FAMILIES), "radioml")
    return Dataset.from_arrays(
        _join(cells, keys, sum(counts)),
        np.repeat([classes.index(name) for name, _ in keys], counts),
        np.repeat([snr for _, snr in keys], counts),
        classes,
        source=source,
        samples_per_symbol=NAMED[source].samples_per_symbol if source in NAMED else None,
    )


def _read_cells(path: Path) -> dict[tuple[str, float], np.ndarray]:
    content = load_pickle(path)
    if not isinstance(content, dict) or not content or not all(map(_is_cell_key, content)):
        raise UserError(
            f"{path.name} is not a dataset: a pickle must hold {{(modulation, snr): frames}}. "
            "Save other arrays with numpy.savez(path, x=..., y=..., snr=...)."
        )
    cells: dict[tuple[str, float], np.ndarray] = {}
    arrays = {id(value): value for value in content.values()}
    arrays = {identity: unpickled_array(value) for identity, value in arrays.items()}
    for (name, snr), value in content.items():
        key = as_text(name), float(snr)
        if key in cells:
            raise UserError(f"{path.name} holds the cell {key} twice. Merge the two.")
        cells[key] = arrays[id(value)]
    check_unpickled_size(list(cells.values()))
    if not any(frames.size for frames in cells.values()):
        raise UserError(f"{path.name} is not a dataset: it holds no frames.")
    return {key: frames for key, frames in cells.items() if frames.size}


def _is_cell_key(key: Any) -> bool:
    return isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], str | bytes)


def _join(cells: dict[Any, np.ndarray], keys: list[Any], count: int) -> np.ndarray:
    """Empty `cells` into one array, so that the frames are never in memory twice."""
    joined, start = None, 0
    for name, snr in keys:
        where = f"{name} at SNR {snr:g}"
        frames = as_frames(cells.pop((name, snr)), lambda row, at=where: f"Frame {row} of {at}")  # type: ignore[misc]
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
