"""Which stretches of SigMF recordings hold one transmission, and so must stay in one split."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from rfusat.data.formats.recordings import Recording
from rfusat.data.formats.sigmf_notes import Stretch, moment, overlapping
from rfusat.data.labels import folded
from rfusat.data.links import Links, lay_out

_FEWEST_COMPARED, _MOST_COMPARED = 3, 16  # bursts of a recording
_COMPARED_SAMPLES = 512
_COMPARED_RECORDINGS = 512  # at once
_COHERENT = 0.3  # two antennas reach this near an SNR of 0 dB


def burst_numbers(by_recording: dict[Recording, list[Stretch]]) -> list[np.ndarray]:
    """A number for each stretch of each recording, the same for all parts of one burst."""
    stretches = [stretch for own in by_recording.values() for stretch in own]
    bounds = np.cumsum([0, *map(len, by_recording.values())])
    rows = dict(zip(by_recording, (range(*ends) for ends in pairwise(bounds)), strict=True))
    pairs = []
    for recording, own in by_recording.items():
        local = [(i, i + 1) for i, (a, b) in enumerate(pairwise(own)) if a.note == b.note]
        local += overlapping(own, [stretch.start for stretch in own])
        pairs += [(rows[recording][i], rows[recording][j]) for i, j in local]
    twins = list(_antennas(by_recording, _FEWEST_COMPARED))
    for members in _collections(list(by_recording)):
        index = [row for recording in members for row in rows[recording]]
        heard = [stretches[row] for row in index]
        if all(len(rows[r]) == 1 for r in members) and len({folded(s.label) for s in heard}) > 1:
            # One label to a file, and not the same one: a list of examples, not an array.
            twins += _antennas({r: by_recording[r] for r in members}, fewest_bursts=1)
            continue
        starts = _common_starts(members)
        for i, j in overlapping(heard, [starts[s.recording] + s.start for s in heard]):
            if folded(heard[i].label) == folded(heard[j].label):
                pairs.append((index[i], index[j]))
    for one, other in twins:
        pairs += zip(rows[one], rows[other], strict=True)
    first, second = np.array(pairs, np.int64).reshape(-1, 2).T
    bursts, _ = lay_out(Links(first, second, np.zeros_like(first)), len(stretches))
    return np.split(bursts, bounds[1:-1])


def _collections(recordings: list[Recording]) -> list[list[Recording]]:
    """The sets of recordings that are declared to belong together, or that share a data file."""
    members = defaultdict(list)
    for recording in recordings:
        for key in (recording.data_file, *recording.collections):
            members[key].append(recording)
    return [own for own in members.values() if len(own) > 1]


def _common_starts(members: list[Recording]) -> dict[Recording, float]:
    """Where each recording starts: with the others, unless its clock or core:offset says not."""
    starts, since, until, shift = {}, None, 0.0, 0.0
    moments = {r: moment((r.metadata.get("captures") or [{}])[0]) or 0.0 for r in members}
    for recording in sorted(members, key=moments.__getitem__):
        now = moments[recording]
        if since and now > until:
            shift += 2.0**40
        # A second's leeway, since the clocks of two receivers seldom agree.
        since, until = now, max(until, now + len(recording) / (recording.sample_rate or 1) + 1)
        starts[recording] = shift + recording.metadata["global"].get("core:offset", 0)
    return starts


def _antennas(
    by_recording: dict[Recording, list[Stretch]], fewest_bursts: int
) -> Iterator[tuple[Recording, Recording]]:
    """Pairs with the same annotations, most of whose bursts also have the same waveform."""
    alike: dict[Any, list[Recording]] = defaultdict(list)
    for recording, own in by_recording.items():
        if len(own) >= fewest_bursts:
            alike[tuple((s.start, s.stop, folded(s.label)) for s in own)].append(recording)
    for layout, everyone in alike.items():
        for begin in range(0, len(everyone) - 1, _COMPARED_RECORDINGS):
            members = everyone[begin : begin + _COMPARED_RECORDINGS]
            bursts = range(0, len(layout), -(-len(layout) // _MOST_COMPARED))
            likeness = [_likeness(members, layout, burst) for burst in bursts]
            twins = np.quantile(likeness, 0.25, axis=0, method="lower") > _COHERENT
            yield from ((members[i], members[j]) for i, j in np.argwhere(np.triu(twins, 1)))


def _likeness(members: list[Recording], layout: Any, burst: int) -> np.ndarray:
    """How much better each two recordings correlate in one burst than at different times.

    A carrier or a fixed waveform correlates just as well later on, or in the next burst.
    """
    start, stop, label = layout[burst]
    count = min((stop - start + 1) // 2, _COMPARED_SAMPLES)
    skipped = (stop - start - count) // 2  # away from any preamble
    others = [a for a, b, own in layout if own == label and a != start and b - a >= skipped + count]
    times = [start + skipped, stop - count, *(other + skipped for other in others[:1])]
    samples = np.array(
        [[member.read(time, count) for member in members] for time in times], complex
    )
    with np.errstate(all="ignore"):
        samples -= samples.mean(axis=2, keepdims=True)
        samples /= np.linalg.norm(samples, axis=2, keepdims=True)
        together, *apart = np.nan_to_num(np.abs(samples @ samples[0].conj().T))
    return together - np.max(apart, axis=0)
