"""The writer of rfusat's own dataset format, which plain h5py reads.

/                attributes: format, format_version, classes, metadata (a JSON string)
/train, /validation, /test
    x            float32 [n, 2, length], rows I and Q; contiguous and uncompressed
    y            int64 [n], an index into classes
    snr          float32 [n], dB
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from rfusat.errors import UserError
from rfusat.files import atomic

FORMAT = "rfusat-dataset"
FORMAT_VERSION = 1
FILE_NAME = "dataset.h5"
SUFFIXES = (".h5", ".hdf5")


def dataset_file(out: str | Path) -> Path:
    """`out` itself if it ends in .h5 or .hdf5, and otherwise the file inside that folder."""
    path = Path(out)
    return path if path.suffix.lower() in SUFFIXES else path / FILE_NAME


def check_destination(path: Path, frames: int, frame_length: int, overwrite: bool) -> None:
    """Refuse a dataset that would replace another, or that cannot be written at `path`."""
    _check_vacant(path, overwrite)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder, or a file that ends in .h5.")
    needed, free = frames * (2 * frame_length * 4 + 8 + 4), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"The dataset needs {needed / 1e9:,.2f} GB, and {folder} has {free / 1e9:,.2f} GB "
            "free. Make fewer or shorter frames, or write to another disk."
        )


def write_dataset(
    path: Path,
    batches: Iterable[tuple[str, NDArray, NDArray, NDArray]],
    *,
    classes: Sequence[str],
    counts: Mapping[str, int],
    frame_length: int,
    metadata: Mapping[str, Any],
    overwrite: bool = False,
) -> None:
    """Append each `(split, x, y, snr)` to its split, which must end up with `counts[split]` frames.

    The file appears whole or not at all. Only one batch is in memory at a time.
    """
    if list(classes) != sorted(set(classes)):
        raise ValueError("classes must be distinct and sorted by name")
    check_destination(path, sum(counts.values()), frame_length, overwrite)
    with _removing_new_folders_on_failure(path), atomic(path) as scratch:
        with h5py.File(scratch, "w") as file:
            file.attrs["format"] = FORMAT
            file.attrs["format_version"] = FORMAT_VERSION
            file.attrs["classes"] = np.array(classes, h5py.string_dtype())
            file.attrs["metadata"] = json.dumps(metadata, allow_nan=False, sort_keys=True)
            for split, count in counts.items():
                file.create_dataset(f"{split}/x", (count, 2, frame_length), np.float32)
                file.create_dataset(f"{split}/y", (count,), np.int64)
                file.create_dataset(f"{split}/snr", (count,), np.float32)
            written = dict.fromkeys(counts, 0)
            for split, x, y, snr in batches:
                rows = slice(written[split], written[split] + len(x))
                for key, values in ("x", x), ("y", y), ("snr", snr):
                    file[split][key][rows] = values
                written[split] = rows.stop
        if written != counts:
            raise ValueError(f"expected {dict(counts)} frames, got {written}")
        _check_vacant(path, overwrite)  # another process may have finished in the meantime


def read_summary(path: Path) -> dict[str, Any]:
    """The classes, counts and metadata of a file that `write_dataset` wrote."""
    with h5py.File(path) as file:
        return {
            "classes": list(file.attrs["classes"]),
            "frames": {split: len(file[split]["y"]) for split in file},
            **json.loads(file.attrs["metadata"]),
        }


def _check_vacant(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder, so the dataset cannot go there. Name another path.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} already exists. Pass --overwrite to replace it.")


@contextmanager
def _removing_new_folders_on_failure(path: Path) -> Iterator[None]:
    new = [folder for folder in path.parents if not folder.exists()]
    try:
        yield
    except BaseException:
        with suppress(OSError):  # someone else has put a file there
            for folder in new:
                folder.rmdir()
        raise
