"""What a reader is told besides its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    path: Path  # as the user gave it, so perhaps a folder or an archive
    frame_length: int = 128  # for recordings
