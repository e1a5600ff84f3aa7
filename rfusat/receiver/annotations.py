"""Segments as SigMF annotations."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rfusat import __version__
from rfusat.data.formats.recordings import Recording, whole_number
from rfusat.data.sources.damage import parsing
from rfusat.receiver.segments import Segment

GENERATOR = "rfusat"
_RAW = {"core:datatype": "cf32_le", "core:version": "1.2.0"}


def annotated_metadata(
    recording: Recording, segments: Iterable[Segment], sample_rate: float | None
) -> str:
    """The recording's metadata with an annotation for each signal, in place of any earlier ours."""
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
        notes += [_annotation(segment, offset) for segment in segments if segment.signal]
        notes.sort(key=lambda note: note["core:sample_start"])
    captures = recording.metadata.get("captures") or [{"core:sample_start": offset}]
    document = {**recording.metadata, "global": about, "captures": captures, "annotations": notes}
    return json.dumps(document, indent=2) + "\n"


def _annotation(segment: Segment, offset: int) -> dict[str, Any]:
    return {
        "core:sample_start": offset + segment.start,
        "core:sample_count": segment.stop - segment.start,
        "core:label": segment.label,
        "core:generator": GENERATOR,
        f"{GENERATOR}:confidence": segment.confidence,
    }
