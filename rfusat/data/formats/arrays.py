"""Arrays with labels under their usual names, as in an `.npz` file."""

import math
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfusat.data.dataset import Dataset
from rfusat.data.sources.archives import is_zip
from rfusat.data.sources.damage import damaged, parsing
from rfusat.data.sources.request import Request
from rfusat.errors import UserError
from rfusat.limits import check_limit, max_content_bytes

# The names that each array may have, in any letter case. A role's own name wins over the others.
ROLES = {
    "x": ("x", "iq", "data", "frames", "samples", "signals", "images"),
    "y": ("y", "labels", "label", "targets", "mods", "mod", "modulations", "modulation"),
    "snr": ("snr", "snrs", "snr_db", "z"),
    "classes": ("classes", "class_names", "label_names"),
    "groups": ("groups", "group"),
    "sample_rate": ("sample_rate",),
    "samples_per_symbol": ("samples_per_symbol",),
    "true_snr": ("true_snr",),
}


def find_arrays(
    keys: Iterable[str], path: Path, required: Iterable[str] = ("x", "y")
) -> dict[str, str]:
    """The key that fills each role, for the roles that are filled."""
    keys, found = list(keys), {}
    for role, names in ROLES.items():
        exact = [key for key in keys if key.lower() == role]
        matches = exact or [key for key in keys if key.lower() in names]
        if len(matches) > 1:
            raise UserError(
                f"In {path.name}, both {matches[0]!r} and {matches[1]!r} could be {role}. "
                f"Name the right one {role!r}."
            )
        if matches:
            found[role] = matches[0]
        elif role in required:
            raise UserError(
                f"{path.name} is not a dataset: it has no array {role!r}, only {keys[:20]}. "
                "Name the frames x, the labels y and, if there are any, the SNRs snr."
            )
    return found


def describe(values: Mapping[str, Any]) -> dict[str, Any]:
    """The descriptive fields of `Dataset` that a file gives."""
    fields: dict[str, Any] = {"true_snr": bool(values.get("true_snr", False))}
    for name in ("sample_rate", "samples_per_symbol"):
        if values.get(name) is not None:
            fields[name] = float(np.asarray(values[name]).item())
            if not 0 < fields[name] < math.inf:
                raise UserError(f"{name} must be a positive number, not {fields[name]}.")
    return fields


def is_npz(path: Path) -> bool:
    if not is_zip(path):
        return False
    with parsing(path), zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def read_npz(files: list[Path], request: Request) -> Dataset:
    (path,) = files
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limit = max_content_bytes(path.stat().st_size)
        check_limit(f"The unpacked size of {path.name} in bytes", size, limit, "Save it as HDF5.")
        members = {Path(member.filename).stem: member for member in archive.infolist()}
        arrays = {
            role: read_npy(archive, members[key], path)
            for role, key in find_arrays(members, path).items()
        }
    optional: dict[str, Any] = {role: arrays.get(role) for role in ("snr", "classes", "groups")}
    return Dataset.from_arrays(arrays["x"], arrays["y"], **optional, **describe(arrays))


def read_npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> np.ndarray:
    """As `np.load` does, but checking the header before allocating what it asks for."""
    npy = np.lib.format
    with archive.open(member) as file:
        is_first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
            file
        )
        if dtype.hasobject:
            raise UserError(
                f"{member.filename} in {path.name} holds Python objects, which could run code. "
                "Save it as numbers, or as text with .astype(str)."
            )
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise damaged(path, f"{member.filename} is not as long as its header says")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
