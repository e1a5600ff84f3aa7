"""A dataset from the labelled annotations of SigMF recordings."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rfusat.data.dataset import Dataset
from rfusat.data.formats.recordings import META, Recording, sigmf_recordings, whole_number
from rfusat.data.frames import as_frames
from rfusat.data.sources.damage import damaged, parsing
from rfusat.data.sources.request import Request
from rfusat.errors import UserError
from rfusat.limits import MAX_UNPACKED_BYTES, check_limit

_SNR_FIELDS = ("snr", "snr_db")  # in any namespace, since SigMF's core has none


@dataclass(frozen=True)
class _Stretch:
    start: int
    stop: int
    label: str
    snr: float | None
    burst: int = 0


def read_sigmf(files: list[Path], request: Request) -> Dataset:
    length = request.frame_length
    frames, labels, snr, bursts, rates = [], [], [], [], set()
    burst_numbers: dict[tuple[int, int], int] = {}
    size = 0
    for index, recording in enumerate(sigmf_recordings(files)):
        with parsing(Path(recording.name + META)):
            stretches = list(_single_label_stretches(list(_annotations(recording))))
        for stretch in stretches:
            if count := (stretch.stop - stretch.start) // length:
                size += count * length * 8
                check_limit("The size of the labelled samples in bytes", size, MAX_UNPACKED_BYTES)
                frames.append(_cut(recording, stretch.start, count, length))
                labels.append(stretch.label)
                snr.append(stretch.snr)
                bursts.append(burst_numbers.setdefault((index, stretch.burst), len(burst_numbers)))
                rates.add(recording.sample_rate)
    if not frames:
        raise UserError(
            f"{request.path} has no labelled frames. Annotate each burst with a core:label. "
            f"It must last {length} samples in which no other label is on the air."
        )
    known_rates = sorted(rate for rate in rates if rate)
    if len(known_rates) > 1:
        raise UserError(
            f"The recordings have different sample rates, such as {known_rates[0]:g} and "
            f"{known_rates[-1]:g} Hz, which could give a class away. Resample them to one."
        )
    counts, x = [len(part) for part in frames], np.concatenate(frames)
    frames.clear()
    classes, indices = np.unique(labels, return_inverse=True)
    return Dataset.from_arrays(
        x,
        np.repeat(indices, counts),
        None if None in snr else np.repeat(np.array(snr), counts),
        classes.tolist(),
        np.repeat(bursts, counts),
        source="sigmf",
        sample_rate=known_rates[0] if known_rates else None,
        metadata={"bursts": len(burst_numbers)},
    )


def _cut(recording: Recording, start: int, count: int, length: int) -> np.ndarray:
    return as_frames(
        recording.read(start, count * length).reshape(count, length),
        lambda row: f"The frame at sample {start + row * length} of {recording.name}",
    )


def _annotations(recording: Recording) -> Iterator[_Stretch]:
    about = recording.metadata["global"]
    offset = whole_number(about.get("core:offset", 0))  # SigMF's indices are absolute
    captures = recording.metadata.get("captures") or []
    starts = sorted(whole_number(c.get("core:sample_start", 0)) - offset for c in captures)
    ends = [*starts, len(recording)]
    for note in recording.metadata.get("annotations") or []:
        if note.get("core:label") in (None, ""):
            continue
        start = whole_number(note["core:sample_start"]) - offset
        if "core:sample_count" in note:
            stop = start + whole_number(note["core:sample_count"])
        else:
            stop = ends[bisect_right(starts, start)]
        if not 0 <= start <= stop <= len(recording):
            raise damaged(
                Path(recording.name),
                f"the annotation at {start + offset} lies outside its {len(recording):,} samples",
            )
        if stop > start:
            yield _Stretch(start, stop, str(note["core:label"]), _snr(note, about))


def _snr(*scopes: dict[str, Any]) -> float | None:
    fields = (item for scope in scopes for item in scope.items() if item[1] is not None)
    return next((float(v) for key, v in fields if key.split(":")[-1].lower() in _SNR_FIELDS), None)


def _single_label_stretches(notes: list[_Stretch]) -> Iterator[_Stretch]:
    """Where exactly one label is on the air. Annotations that overlap make one burst."""
    edges = sorted(
        edge for i, note in enumerate(notes) for edge in ((note.start, +1, i), (note.stop, -1, i))
    )
    depth: Counter[str] = Counter()
    on_air: dict[str, _Stretch] = {}
    since = burst = 0
    for place, change, index in edges:
        note = notes[index]
        depth[note.label] += change
        if (depth[note.label] > 0) == (note.label in on_air):
            continue
        if len(on_air) == 1:
            yield replace(*on_air.values(), start=since, stop=place, burst=burst)
        burst += not on_air
        since = place
        if on_air.pop(note.label, None) is None:
            on_air[note.label] = note
