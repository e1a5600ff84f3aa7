"""From SigMF annotations to stretches of samples, each with one label and one band."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from rfusat.data.formats.recordings import GENERATOR, Recording, whole_number
from rfusat.data.labels import folded
from rfusat.data.sources.damage import damaged
from rfusat.errors import UserError, unknown

LABEL = "core:label"
_EDGES = ("core:freq_lower_edge", "core:freq_upper_edge")
# These two are names in any namespace.
_SNR_FIELDS = ("snr", "snr_db")
_LABEL_FIELDS = ("comment", "description", "label", "class", "modulation")
_CLOCK_SECONDS = 1.0  # a smaller jump in core:datetime may be its rounding
_TOUCHING = 0.25  # of the narrower band: boxes drawn around neighbours overlap a little


class Band(NamedTuple):
    """In cycles per sample, from the centre of the recording."""

    centre: float = 0.0
    width: float = 1.0

    def meets(self, other: "Band") -> bool:
        shared = (self.width + other.width) / 2 - abs(self.centre - other.centre)
        return shared > _TOUCHING * min(self.width, other.width)


@dataclass(frozen=True)
class Stretch:
    recording: Recording
    start: int
    stop: int
    label: str
    snr: float | None
    band: Band
    unbroken: range  # the samples around it that were received in one piece
    note: int  # the place of its annotation in the recording's list


def annotations(recording: Recording) -> list[dict[str, Any]]:
    """All but rfusat's own predictions, which are not truth."""
    notes = recording.metadata.get("annotations") or []
    return [note for note in notes if note.get("core:generator") != GENERATOR]


def label_field(recordings: Sequence[Recording], wanted: str | None) -> str:
    """The user's choice, else core:label, else the only other field that could hold labels."""
    notes = [note for recording in recordings for note in annotations(recording)]
    if wanted:
        notes += [recording.metadata["global"] for recording in recordings]
    used = sorted({key for note in notes for key, value in note.items() if _text(value)})
    if wanted:
        options = [key for key in used if wanted in (key, key.partition(":")[2])]
        if not options:
            raise unknown("label field", wanted, used)
    else:
        options = [key for key in used if _name(key) in _LABEL_FIELDS]
    if LABEL in options or not options:
        return LABEL
    if len(options) > 1:
        raise UserError(
            f"The labels could be in {' or '.join(options)}. Choose one with --label-field."
        )
    return options[0]


def labelled(recording: Recording, field: str, whole_files: bool) -> Iterator[Stretch]:
    """Each labelled annotation, cut where the stream breaks.

    With `whole_files`, a global `field` labels the annotations that lack it, or else all samples.
    """
    about = recording.metadata["global"]
    offset = whole_number(about.get("core:offset", 0))  # SigMF's indices are absolute
    captures = _captures(recording, offset)
    starts = [start for start, _ in captures]
    runs = _unbroken_runs(recording, captures)
    run_starts = [run.start for run, _ in runs]
    default = _text(about.get(field)) if whole_files else ""
    everything = {"core:sample_start": offset, "core:sample_count": len(recording)}
    for index, note in enumerate(annotations(recording) or [everything]):
        if not (label := _text(note.get(field)) or default):
            continue
        start = whole_number(note["core:sample_start"]) - offset
        if "core:sample_count" in note:
            stop = start + whole_number(note["core:sample_count"])
        else:
            later = bisect_right(starts, start)
            stop = starts[later] if later < len(starts) else len(recording)
        where = f"the annotation at {start + offset}"
        if not 0 <= start <= stop <= len(recording):
            each = " in each of several channels" if about.get("core:num_channels", 1) > 1 else ""
            reason = f"{where} lies outside its {len(recording):,} samples{each}"
            raise damaged(Path(recording.name), reason)
        if stop == start:
            continue
        spanned = runs[bisect_right(run_starts, start) - 1 : bisect_right(run_starts, stop - 1)]
        bands = [(run, _band(note, recording, centre, where)) for run, centre in spanned]
        if not any(band for _, band in bands):
            raise UserError(
                f"In {recording.name}, the frequency edges of {where} lie outside the recorded "
                "band. Give them in Hz, at RF or from the centre, or remove them."
            )
        for run, band in bands:
            if band:
                ends = max(start, run.start), min(stop, run.stop)
                yield Stretch(recording, *ends, label, _snr(note, about), band, run, index)


def overlapping(stretches: Sequence[Stretch], starts: Sequence[float]) -> Iterator[tuple[int, int]]:
    """The pairs, earlier one first, that share time and frequency when they begin at `starts`."""
    on_air: list[int] = []
    stops = [start + s.stop - s.start for start, s in zip(starts, stretches, strict=True)]
    for index in sorted(range(len(stretches)), key=starts.__getitem__):
        on_air = [other for other in on_air if stops[other] > starts[index]]
        band = stretches[index].band
        yield from ((other, index) for other in on_air if stretches[other].band.meets(band))
        on_air.append(index)


def uncontested(stretches: Sequence[Stretch]) -> list[tuple[int, Stretch]]:
    """Those of one recording, joined under one label and left out under two, in order of time.

    Each comes with the index of the stretch that it grew from.
    """
    head = list(range(len(stretches)))
    stops = {index: stretch.stop for index, stretch in enumerate(stretches)}
    clashes = []
    for earlier, later in overlapping(stretches, [stretch.start for stretch in stretches]):
        if folded(stretches[earlier].label) != folded(stretches[later].label):
            clashes.append((earlier, later))
        elif head[later] == later:
            head[later] = head[earlier]
            stops[head[later]] = max(stops[head[later]], stops.pop(later))
    holes: dict[int, list[tuple[int, int]]] = {index: [] for index in stops}
    for pair in clashes:
        for index in pair:
            holes[head[index]].append(
                (stretches[pair[1]].start, min(stretches[i].stop for i in pair))
            )
    kept = []
    for index, stop in stops.items():
        since = stretches[index].start
        for begin, end in [*sorted(holes[index]), (stop, stop)]:
            if begin > since:
                kept.append((index, replace(stretches[index], start=since, stop=begin)))
            since = max(since, end)
    return sorted(kept, key=lambda item: item[1].start)


def moment(capture: dict[str, Any]) -> float | None:
    """A capture's time in seconds, if it states one in the standard's form."""
    try:
        return datetime.fromisoformat(capture["core:datetime"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return None


def _captures(recording: Recording, offset: int) -> list[tuple[int, dict[str, Any]]]:
    captures = recording.metadata.get("captures") or [{}]
    starts = (max(whole_number(c.get("core:sample_start", 0)) - offset, 0) for c in captures)
    return sorted(zip(starts, captures, strict=True), key=lambda pair: pair[0])


def _unbroken_runs(
    recording: Recording, captures: list[tuple[int, dict[str, Any]]]
) -> list[tuple[range, float | None]]:
    """The samples between retunings and gaps, with the frequency at their centre."""
    centre = captures[0][1].get("core:frequency")
    centres = {0: centre}
    for (since, before), (start, capture) in pairwise(captures):
        previous, centre = centre, capture.get("core:frequency", centre)
        is_break = centre != previous or _lost(capture) != _lost(before)
        then, now = moment(before), moment(capture)
        if then and now and recording.sample_rate:
            is_break |= abs(now - then - (start - since) / recording.sample_rate) > _CLOCK_SECONDS
        if is_break and start < len(recording):
            centres[start] = centre
    return [(range(a, b), centres[a]) for a, b in pairwise([*centres, len(recording)])]


def _lost(capture: dict[str, Any]) -> int:
    """The samples of the original stream that are missing before a capture."""
    start = capture.get("core:sample_start", 0)
    return capture.get("core:global_index", start) - start


def _band(note: dict[str, Any], recording: Recording, centre: Any, where: str) -> Band | None:
    """The recorded part of an annotation's band, if any of it was recorded."""
    edges = sorted(float(note[key]) for key in _EDGES if note.get(key) is not None)
    if not edges:
        return Band()
    if len(edges) == 1 or not recording.sample_rate:
        raise UserError(
            f"In {recording.name}, {where} has a frequency edge, so it needs both "
            f"{' and '.join(_EDGES)}, and the recording needs a core:sample_rate."
        )
    # Edges should be at RF where the centre is known, but many programs write them from it.
    for origin in (float(centre or 0), 0.0):
        low, high = ((edge - origin) / recording.sample_rate for edge in edges)
        if low < 0.5 and high > -0.5:
            low, high = max(low, -0.5), min(high, 0.5)
            return Band(round((low + high) / 2, 12), round(high - low, 9) or 1.0)
    return None


def _snr(*scopes: dict[str, Any]) -> float | None:
    fields = (item for scope in scopes for item in scope.items() if item[1] is not None)
    return next((float(value) for key, value in fields if _name(key) in _SNR_FIELDS), None)


def _name(key: str) -> str:
    return key.rpartition(":")[2].lower()


def _text(value: Any) -> str:
    return "" if value is None or not str(value).strip() else str(value)
