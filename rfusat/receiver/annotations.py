"""Segments as SigMF annotations."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rfusat import __version__
from rfusat.data.formats.recordings import GENERATOR, Recording, whole_number
from rfusat.data.sources.damage import parsing
from rfusat.receiver.segments import Segment
from rfusat.receiver.tuning import Tuning

_RAW = {"core:datatype": "cf32_le", "core:version": "1.2.0"}


def annotated_metadata(
    recording: Recording,
    segments: Iterable[Segment],
    sample_rate: float | None,
    tuning: Tuning,
) -> str:
    """The recording's metadata with an annotation for each signal, in place of any earlier ours.

    Their frequency edges are those of the band that the model was given, by `tuning`.
    """
    with parsing(Path(recording.name)):
        about: dict[str, Any] = {**_RAW, **recording.metadata.get("global", {})}
        if sample_rate:
            about["core:sample_rate"] = sample_rate
        extensions = [e for e in about.get("core:extensions", []) if e["name"] != GENERATOR]
        ours = {"name": GENERATOR, "version": __version__, "optional": True}
        about["core:extensions"] = [*extensions, ours]
        offset = whole_number(about.get("core:offset", 0))  # SigMF's indices are absolute
        earlier = recording.metadata.get("annotations") or []
        notes = [note for note in earlier if note.get("core:generator") != GENERATOR]
        captures = recording.metadata.get("captures") or [{"core:sample_start": offset}]
        for note in (_annotation(segment, offset) for segment in segments if segment.signal):
            edges = _edges(note, captures, sample_rate, tuning) if sample_rate else {}
            notes.append(note | edges)
        notes.sort(key=lambda note: note["core:sample_start"])
    document = {**recording.metadata, "global": about, "captures": captures, "annotations": notes}
    return json.dumps(document, indent=2) + "\n"


def _edges(
    note: dict[str, Any], captures: list[dict[str, Any]], rate: float, tuning: Tuning
) -> dict[str, float]:
    """At RF where the capture's centre is known, and else from the centre."""
    begun = (c for c in captures if c.get("core:sample_start", 0) <= note["core:sample_start"])
    centre = [0.0, *(c["core:frequency"] for c in begun if c.get("core:frequency"))][-1]
    half = 0.5 / tuning.decimation
    return {
        "core:freq_lower_edge": centre + rate * max(tuning.offset - half, -0.5),
        "core:freq_upper_edge": centre + rate * min(tuning.offset + half, 0.5),
    }


def _annotation(segment: Segment, offset: int) -> dict[str, Any]:
    return {
        "core:sample_start": offset + segment.start,
        "core:sample_count": segment.stop - segment.start,
        "core:label": segment.label,
        "core:generator": GENERATOR,
        f"{GENERATOR}:confidence": segment.confidence,
    }
