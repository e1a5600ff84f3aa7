"""The model files that the user has named. Some can run code, and a run may be a stranger's."""

import shlex
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from rfusat.data.cache import cache_folder
from rfusat.errors import UserError
from rfusat.files import write_file
from rfusat.runs.model_files import Format


def remember(content: bytes) -> None:
    """Note that the user has named these bytes. The note lies outside the run, which travels."""
    with suppress(OSError, RuntimeError):  # without a cache, the user names the file each time
        write_file(_note(content), "")


def is_allowed(kind: Format, content: bytes) -> bool:
    with suppress(OSError, RuntimeError):
        return not kind.risk or _note(content).is_file()
    return False


def allowed_content(kind: Format, stored: Path, named: object) -> bytes:
    """The bytes of a run's model file, if opening them does nothing that the user did not name."""
    if not stored.is_file():
        raise UserError(f"{stored} is missing. Import the model again, with --overwrite.")
    content = stored.read_bytes()
    if named is not None:
        if not (isinstance(named, str | Path) and Path(named).is_file()):
            raise UserError(f"This run's model is the file {stored}. Leave out --model.")
        if Path(named).read_bytes() != content:
            raise UserError(f"{named} is not this run's model, {stored}. Import it as a new run.")
    elif not is_allowed(kind, content):
        raise UserError(
            f"{stored} is a {kind.title} file, which {kind.risk}, and you have not imported it on "
            f"this computer. If you trust it, add --model {shlex.quote(str(stored))}, or model= "
            "in Python."
        )
    return content


def _note(content: bytes) -> Path:
    return cache_folder() / "named-models" / sha256(content).hexdigest()
