"""What to tell the user when a file cannot be parsed."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rfusat.errors import UserError

_NOT_THE_FILES_FAULT = {errno.EACCES, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.EAGAIN}
_HEAD_BYTES = 512


def head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def damaged(path: Path, reason: str) -> UserError:
    return UserError(
        f"{path.name} is incomplete, damaged or not a dataset: {reason}. "
        "Download or write it again."
    )


def refuse_placeholder(path: Path) -> None:
    """Name what a failed download or clone leaves under a dataset's name."""
    start = head(path).lower()
    if not start:
        raise damaged(path, "it is empty")
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path.name} is a Git LFS pointer, not a dataset. Run `git lfs pull`.")
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"<!doctype", b"<html", b"<?xml")):
        raise UserError(f"{path.name} is a web page, not a dataset. Download it in a browser.")


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report a parser's failure as damage to `path`. On bad bytes they raise almost any type."""
    try:
        yield
    except UserError:
        raise
    except MemoryError as error:
        raise UserError(f"{path.name} is damaged, or too large for the free memory.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NOT_THE_FILES_FAULT:
            raise
        reason = "it ends early" if isinstance(error, EOFError) else repr(error)[:200]
        raise damaged(path, reason) from error
