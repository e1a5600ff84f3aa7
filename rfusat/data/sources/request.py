"""What a reader is told besides its files."""

from dataclasses import dataclass
from pathlib import Path

from rfusat.limits import MAX_FRAME_LENGTH
from rfusat.settings import Settings, setting


@dataclass(frozen=True)
class Request:
    path: Path  # as the user gave it, so perhaps a folder or an archive
    frame_length: int = 128  # for recordings


@dataclass(frozen=True)
class Selection(Settings):
    classes: tuple[str, ...] | None = setting(None, "Keep only these classes: BPSK,QPSK.")
    snr: tuple[float, ...] | None = setting(None, "Keep only these SNRs: 0,10 or 0:18.")
    frame_length: int = setting(
        128, "Samples per frame cut from recordings.", low=2, high=MAX_FRAME_LENGTH
    )
