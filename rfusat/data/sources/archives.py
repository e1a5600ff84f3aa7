"""Folders, compressed files and archives, as plain lists of files."""

import bz2
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from rfusat.data.sources.damage import head, parsing
from rfusat.errors import UserError
from rfusat.limits import MAX_FILES, check_limit, max_content_bytes

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_TAR_MAGIC = slice(257, 262)
_COPY_BYTES = 1 << 20


def list_files(path: Path) -> list[Path]:
    """`path` itself, or the files below it apart from hidden ones and what macOS adds."""
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = filter(is_visible, subfolders)
        files += filter(Path.is_file, (Path(folder, name) for name in filter(is_visible, names)))
        check_limit(f"The number of files in {path}", len(files), MAX_FILES)
    return sorted(files)


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def plain_name(path: Path) -> str:
    """The file's name without the suffix of its compression."""
    return path.stem if path.suffix.lower() in _COMPRESSED_SUFFIXES else path.name


def is_zip(path: Path) -> bool:
    return head(path).startswith(b"PK\x03\x04")


def is_tar(start: bytes) -> bool:
    return start[_TAR_MAGIC] == b"ustar"


def is_packed(path: Path) -> bool:
    start = head(path)
    return start.startswith(tuple(_DECOMPRESSORS)) or is_tar(start) or is_zip(path)


def open_decompressed(path: Path) -> IO[bytes]:
    start = head(path)
    opener = next((way for magic, way in _DECOMPRESSORS.items() if start.startswith(magic)), open)
    return opener(path, "rb")


def check_member(archive: Path, name: str, is_plain: bool) -> None:
    """Refuse a member that is a link or a device, or whose path leaves the archive."""
    windows = PureWindowsPath(name)  # which knows both kinds of slash
    if not is_plain or windows.anchor or ".." in windows.parts:
        problem = "points outside the archive" if is_plain else "is a link or a device"
        raise UserError(f"{archive.name} is refused: its member {name!r} {problem}.")


class Unpacker:
    """Unpacks files into a scratch folder, within one allowance of bytes and files."""

    def __init__(self, folder: Path, sources: list[Path]) -> None:
        self._folder = folder
        self._allowance = max_content_bytes(sum(path.stat().st_size for path in sources))
        self._archives = self._members = self._bytes = 0

    def unpack(self, path: Path) -> list[Path]:
        """The files inside `path`, one level down."""
        self._archives += 1
        target = self._folder / str(self._archives)
        target.mkdir()
        with parsing(path):
            (self._unzip if is_zip(path) else self._decompress)(path, target)
        return list_files(target)

    def _unzip(self, path: Path, target: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                is_plain = not stat.S_ISLNK(member.external_attr >> 16)
                self._admit(path, member.filename, is_plain, member.file_size)
                if member.flag_bits & 1:
                    raise UserError(f"{path.name} needs a password. Unpack it yourself.")
            for member in archive.infolist():
                if not member.is_dir():
                    with archive.open(member) as source:
                        self._copy(path, source, target / PurePosixPath(member.filename))

    def _decompress(self, path: Path, target: Path) -> None:
        with open_decompressed(path) as stream:
            holds_tar = is_tar(stream.read(_TAR_MAGIC.stop))
            stream.seek(0)
            if not holds_tar:
                self._copy(path, stream, target / plain_name(path).lstrip("."))
                return
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                for member in archive:
                    self._admit(path, member.name, member.isfile() or member.isdir(), member.size)
                    if content := archive.extractfile(member):
                        self._copy(path, content, target / PurePosixPath(member.name))
            # The checksum comes after the end of the tar.
            while padding := stream.read(_COPY_BYTES):
                self._count(path, len(padding))

    def _admit(self, path: Path, name: str, is_plain: bool, size: int) -> None:
        check_member(path, name, is_plain)
        self._members += 1
        check_limit(f"The number of files in {path.name}", self._members, MAX_FILES)
        self._check_size(path, self._bytes + size)

    def _copy(self, path: Path, source: IO[bytes], destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with destination.open("wb") as file:
            while piece := source.read(_COPY_BYTES):
                self._count(path, len(piece))
                file.write(piece)

    def _count(self, path: Path, size: int) -> None:
        self._bytes += size
        self._check_size(path, self._bytes)

    def _check_size(self, path: Path, size: int) -> None:
        fix = "Unpack it yourself and give the file inside."
        check_limit(f"The unpacked size of {path.name} in bytes", size, self._allowance, fix)
