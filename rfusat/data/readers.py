"""From a file, folder or archive to a dataset. A format is one entry of `READERS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rfusat.data.cache import cached
from rfusat.data.dataset import Dataset
from rfusat.data.formats.arrays import is_npz, read_npz
from rfusat.data.formats.hdf5 import is_hdf5, read_hdf5
from rfusat.data.formats.images import (
    is_cifar10,
    is_cifar100,
    is_mnist,
    read_cifar10,
    read_cifar100,
    read_mnist,
)
from rfusat.data.formats.pickles import is_pickle
from rfusat.data.formats.radioml import read_radioml
from rfusat.data.formats.recordings import is_sigmf
from rfusat.data.formats.sigmf import read_sigmf
from rfusat.data.sources.archives import Unpacker, is_packed, list_files
from rfusat.data.sources.damage import parsing, refuse_placeholder
from rfusat.data.sources.request import Request
from rfusat.errors import UserError
from rfusat.limits import MAX_ARCHIVE_DEPTH
from rfusat.progress import Progress, silent

_SLOW_BYTES = 20 << 20


@dataclass(frozen=True)
class Reader:
    recognises: Callable[[Path], bool]
    read: Callable[[list[Path], Request], Dataset]
    many_files: bool = False
    cached: bool = False


# A file belongs to the first reader that recognises it.
READERS = {
    "SigMF": Reader(is_sigmf, read_sigmf, many_files=True),
    "CIFAR-10": Reader(is_cifar10, read_cifar10, many_files=True),
    "CIFAR-100": Reader(is_cifar100, read_cifar100, many_files=True),
    "MNIST": Reader(is_mnist, read_mnist, many_files=True),
    "NumPy .npz": Reader(is_npz, read_npz),
    "HDF5": Reader(is_hdf5, read_hdf5),
    "RadioML pickle": Reader(is_pickle, read_radioml, cached=True),
}


def read_dataset(request: Request, progress: Progress = silent) -> Dataset:
    files = list_files(request.path)
    found = _recognise(files, request)
    if found and not found[0].cached:
        return _read(*found, request)
    sources = found[1] if found else list(filter(is_packed, files))
    if not sources:
        raise _not_a_dataset(files, request)

    def read() -> Dataset:
        if sum(path.stat().st_size for path in sources) > _SLOW_BYTES:
            progress(f"Reading {request.path}. Later loads will come from a cache.", 0, 0)
        return _read(*found, request) if found else _unpack_and_read(sources, request)

    return cached(sources, request, read)


def _read(reader: Reader, files: list[Path], request: Request) -> Dataset:
    with parsing(files[0] if len(files) == 1 else request.path):
        return reader.read(files, request)


def _unpack_and_read(packed: list[Path], request: Request) -> Dataset:
    # A set left on disk outlives this folder through its open file.
    with TemporaryDirectory(prefix="rfusat-", ignore_cleanup_errors=True) as scratch:
        unpacker = Unpacker(Path(scratch), packed)
        for _ in range(MAX_ARCHIVE_DEPTH):
            files = [inner for path in packed for inner in unpacker.unpack(path)]
            if found := _recognise(files, request):
                return _read(*found, request)
            packed = list(filter(is_packed, files))
            if not packed:
                raise _not_a_dataset(files, request)
    raise UserError(f"{request.path} nests archives over {MAX_ARCHIVE_DEPTH} deep. Unpack it.")


def _recognise(files: list[Path], request: Request) -> tuple[Reader, list[Path]] | None:
    claims: dict[Reader, list[Path]] = {}
    for path in files:
        with parsing(path):
            reader = next((r for r in READERS.values() if r.recognises(path)), None)
        if reader:
            claims.setdefault(reader, []).append(path)
    sets = [path for r, own in claims.items() for path in (own[:1] if r.many_files else own)]
    if len(sets) > 1:
        raise UserError(
            f"{request.path} holds more than one dataset, such as {sets[0].name} and "
            f"{sets[1].name}. Give the path of one."
        )
    return next(iter(claims.items()), None)


def _not_a_dataset(files: list[Path], request: Request) -> UserError:
    if files:
        refuse_placeholder(max(files, key=lambda path: path.stat().st_size))
    return UserError(
        f"{request.path} is incomplete or not a dataset. rfusat reads these, loose or in an "
        f"archive: {', '.join(READERS)}."
    )
