"""One stream of I/Q samples on disk: a SigMF recording or archive, or raw complex64."""

import json
import math
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from rfusat.data.sources.archives import Unpacker, check_member, is_tar, is_visible, list_files
from rfusat.data.sources.damage import damaged, head, parsing, refuse_placeholder
from rfusat.errors import UserError
from rfusat.limits import MAX_FILES, MAX_METADATA_BYTES, check_limit

META, DATA = ".sigmf-meta", ".sigmf-data"
_ARCHIVE = re.compile(r".*\.sigmf(\.(gz|xz|bz2|zip))?", re.DOTALL)
_DATATYPE = re.compile(r"(?P<kind>[cr])(?:f(?=32|64)|[iu](?!64))(?P<bits>8|16|32|64)(_[lb]e)?")
_RAW_SAMPLE = np.dtype("<c8")
# Read as complex64, these would give plausible nonsense.
_NOT_RAW = re.compile(
    r"\.(c?[siu](8|16|32)|sc(8|16)|c8|cf64|fc64|wav|np[yz]|mat|h5|hdf5|pkl|csv|txt|json"
    r"|zip|tar|t?gz|bz2|xz|sigmf-collection)"
)


@dataclass(frozen=True, eq=False)
class Recording:
    """Samples that are read when asked for. Integer types are scaled to [−1, 1)."""

    name: str
    length: int
    _read: Callable[[int, int], np.ndarray] = field(repr=False)
    sample_rate: float | None = None
    frequency: float | None = None  # at the centre of the first capture, Hz
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)  # SigMF's, as written
    _scratch: Any = field(default=None, repr=False)  # an unpacked archive lasts as long as this

    def __len__(self) -> int:
        return self.length

    def read(self, start: int, count: int) -> np.ndarray:
        """`count` complex64 samples from `start`, or as many as there are."""
        if start < 0 or count < 0:
            raise UserError(f"Cannot read {count} samples from {start}: neither may be negative.")
        count = min(count, self.length - start)
        if count <= 0:
            return np.empty(0, np.complex64)
        with parsing(Path(self.name)), np.errstate(over="ignore", invalid="ignore"):
            return self._read(start, count).reshape(count)


@dataclass(frozen=True)
class _Stored:
    """A whole file, or a member's place in an uncompressed archive."""

    path: Path
    offset: int
    size: int


def is_sigmf(path: Path) -> bool:
    return path.suffix.lower() in (META, DATA) or bool(_ARCHIVE.fullmatch(path.name.lower()))


def open_recording(path: str | Path) -> Recording:
    """Open either file of a SigMF recording, their shared name, an archive, or raw complex64."""
    path = Path(path).expanduser()
    if not path.is_file() and Path(f"{path}{META}").is_file():
        path = Path(f"{path}{META}")
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give a SigMF recording or raw complex64.")
    if not is_sigmf(path):
        return _open_raw(path)
    recordings = list(islice(sigmf_recordings([path]), 2))
    if len(recordings) > 1:
        raise UserError(f"{path.name} holds several recordings. Unpack it and give one of them.")
    return recordings[0]


def sigmf_recordings(paths: list[Path]) -> Iterator[Recording]:
    """Each recording once, whether `paths` has one of its files, both, or its archive."""
    loose = [path for path in paths if path.suffix.lower() in (META, DATA)]
    for folder in sorted({path.parent for path in loose}):
        stems = {path.stem for path in loose if path.parent == folder}
        yield from _pair_up(_whole(p for p in folder.iterdir() if p.stem in stems and p.is_file()))
    for archive in sorted(set(paths) - set(loose)):
        refuse_placeholder(archive)
        scratch = None
        if is_tar(head(archive)):
            files = _tar_members(archive)
        else:
            scratch = TemporaryDirectory(prefix="rfusat-", ignore_cleanup_errors=True)
            Unpacker(Path(scratch.name), [archive]).unpack(archive)
            files = _whole(list_files(Path(scratch.name)))
        if not any(name.suffix.lower() == META for name in files):
            raise damaged(archive, f"it has no {META} file")
        for recording in _pair_up(files):
            yield replace(recording, _scratch=scratch)


def _open_raw(path: Path) -> Recording:
    refuse_placeholder(path)
    length, spare = divmod(path.stat().st_size, _RAW_SAMPLE.itemsize)
    if spare or _NOT_RAW.fullmatch(path.suffix.lower()):
        clue = "size, which is not a multiple of 8 bytes" if spare else "suffix"
        raise UserError(
            f"{path.name} is not raw complex64, going by its {clue}. Convert it, or describe "
            f"its samples in a {META} file of the same name and give that."
        )

    def read(start: int, count: int) -> np.ndarray:
        return np.fromfile(path, _RAW_SAMPLE, count, offset=start * _RAW_SAMPLE.itemsize)

    return Recording(path.name, length, read)


def _whole(paths: Iterable[Path]) -> dict[Path, _Stored]:
    return {path: _Stored(path, 0, path.stat().st_size) for path in paths}


def _tar_members(path: Path) -> dict[Path, _Stored]:
    files = {}
    with parsing(path), tarfile.open(path, "r:") as archive:
        for count, member in enumerate(archive, 1):
            check_limit(f"The number of files in {path.name}", count, MAX_FILES)
            is_plain = member.isdir() or (member.isfile() and not member.issparse())
            check_member(path, member.name, is_plain)
            if member.isfile() and is_visible(Path(member.name).name):
                files[Path(member.name)] = _Stored(path, member.offset_data, member.size)
    return files


def _pair_up(files: dict[Path, _Stored]) -> Iterator[Recording]:
    namesakes: dict[Path, dict[str, _Stored]] = {}
    for name in sorted(files):
        namesakes.setdefault(name.parent / name.stem, {})[name.suffix.lower()] = files[name]
    for stem, by_suffix in namesakes.items():
        if META in by_suffix:
            with parsing(Path(f"{stem.name}{META}")):
                recording = _open_sigmf(stem.name, by_suffix)
            yield recording
        elif DATA in by_suffix:
            raise UserError(f"{stem.name}{DATA} has no {stem.name}{META}. Put it beside it.")


def _open_sigmf(name: str, by_suffix: dict[str, _Stored]) -> Recording:
    try:
        from sigmf import SigMFFile
    except ImportError:
        raise UserError("Reading SigMF needs a package: pip install 'rfusat[sigmf]'") from None
    metadata = _read_metadata(name, by_suffix[META])
    about, captures = metadata["global"], metadata.get("captures") or [{}]
    sample_bytes = _sample_bytes(name, about)
    data = _data_file(name, about, by_suffix)
    header, *later_headers = (whole_number(c.get("core:header_bytes", 0)) for c in captures)
    if any(later_headers):
        raise UserError(f"{name} has headers between its captures. Save the samples alone.")
    size = data.size - header - whole_number(about.get("core:trailing_bytes", 0))
    length = size // sample_bytes
    if length <= 0:
        raise damaged(Path(name), "it holds no samples")
    # The package is told only the type: it would follow a file name and check a checksum.
    samples = SigMFFile(global_info={"core:datatype": about["core:datatype"]})
    samples.set_data_file(
        data.path, skip_checksum=True, offset=data.offset + header, size_bytes=length * sample_bytes
    )
    rate, frequency = about.get("core:sample_rate"), captures[0].get("core:frequency")
    rate, frequency = (None if value is None else float(value) for value in (rate, frequency))
    if (rate is not None and not 0 < rate < math.inf) or not math.isfinite(frequency or 0):
        raise UserError(f"{name} has a sample rate of {rate} at {frequency} Hz. Correct them.")
    return Recording(name, length, samples.read_samples, rate, frequency, metadata)


def _read_metadata(name: str, stored: _Stored) -> dict[str, Any]:
    refuse_placeholder(stored.path)
    check_limit(f"The size of {name}{META} in bytes", stored.size, MAX_METADATA_BYTES)
    with stored.path.open("rb") as file:
        file.seek(stored.offset)
        return json.loads(file.read(stored.size))


def _sample_bytes(name: str, about: dict[str, Any]) -> int:
    datatype = _DATATYPE.fullmatch(about["core:datatype"])
    if not datatype:
        raise UserError(f"{name} has the unknown core:datatype {about['core:datatype']!r}.")
    if datatype["kind"] == "r":
        raise UserError(
            f"{name} is real-valued ({datatype[0]}), not I/Q. Convert it to complex baseband; "
            "if it is interleaved I and Q, give it a complex core:datatype such as cf32_le."
        )
    if about.get("core:num_channels", 1) != 1:
        raise UserError(f"{name} has several channels. Save each as a recording of its own.")
    return int(datatype["bits"]) // 4


def _data_file(name: str, about: dict[str, Any], by_suffix: dict[str, _Stored]) -> _Stored:
    """Only ever the metadata's namesake, so that a recording cannot have other files read."""
    wanted = about.get("core:dataset") or f"{name}{DATA}"
    suffix = Path(wanted).suffix
    if wanted != f"{name}{suffix}":
        raise UserError(
            f"{name}{META} is refused: it points to another file, {wanted!r}. "
            f"Name that file {name}{DATA} and remove core:dataset."
        )
    if suffix.lower() not in by_suffix:
        raise UserError(f"{name} is incomplete: there is no {wanted} beside its metadata.")
    refuse_placeholder(by_suffix[suffix.lower()].path)
    return by_suffix[suffix.lower()]


def whole_number(value: Any) -> int:
    """An index or a count from SigMF metadata, which some writers save as a float."""
    if not isinstance(value, int | float) or value < 0 or value != int(value):
        raise ValueError(f"{value!r} is not a whole number")
    return int(value)
