"""A program that reads an HDF5 file's structure and small arrays under caps on time and memory.

One wrong byte can make the HDF5 library crash, loop for ever or allocate gigabytes. A file is
therefore tried in this child process before rfusat opens it. It imports nothing of rfusat's.

Usage: python hdf5_trial.py FILE NAME...   Only attributes and members with these names are read.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py

DAMAGED = 3  # exit status, with the reason on standard output
_CPU_SECONDS = 2
_BYTES_PER_EXTRA_SECOND = 20 << 20
_MAX_CPU_SECONDS = 60
_SMALL_BYTES = 16 << 20
_MEMORY_BYTES = 1 << 30


def _set_caps(size: int) -> None:
    import resource

    seconds = min(_CPU_SECONDS + size // _BYTES_PER_EXTRA_SECOND, _MAX_CPU_SECONDS)
    caps = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: int(time.process_time()) + 1 + seconds,
        resource.RLIMIT_DATA: _MEMORY_BYTES + 4 * size,
    }
    for kind, cap in caps.items():
        with suppress(ValueError, OSError):  # a lower cap is in force
            resource.setrlimit(kind, (cap, cap))


def _read(group: h5py.Group, names: set[str], depth: int) -> None:
    for name in group:
        if name.lower() not in names or not isinstance(
            group.get(name, getlink=True), h5py.HardLink
        ):
            continue
        member = group[name]
        if isinstance(member, h5py.Group) and depth:
            _read(member, names, depth - 1)
        elif isinstance(member, h5py.Dataset) and not (member.is_virtual or member.external):
            if member.nbytes <= _SMALL_BYTES or member.dtype.hasobject:
                member[()]
            else:
                member[(0,) * member.ndim]


def main(path: str, *names: str) -> int:
    with suppress(ImportError):  # Windows has no such caps
        _set_caps(Path(path).stat().st_size)
    try:
        file = h5py.File(path, "r")
    except OSError:
        return 0  # the caller will meet the same error, and report it
    try:
        for name in file.attrs:
            if name.lower() in names:
                file.attrs[name]
        _read(file, set(names), depth=1)
    except Exception as error:
        sys.stdout.write(ascii(error)[:200])
        return DAMAGED
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
