"""Finding the I/Q frames that share samples, in any order and at any gain, phase or offset.

The keys of each frame's first and last samples go into a table, and every place in every frame is
looked up in it. So the work grows with the number of samples, and not with the number of pairs.
"""

from typing import Any, NamedTuple

import numpy as np

from rfusat.data.keys import (
    KEY_SAMPLES,
    MEASURES,
    Measure,
    Sieve,
    all_keys,
    keys_of,
    outer_stretches,
    pieces,
    read,
    time_first,
)
from rfusat.data.links import Links, chosen, joined, lay_out

_NUDGE = 2e-3  # a ratio this near to a step is entered on both sides of it
_KEPT_HITS = 6  # near each end of a frame, for every 128 samples. Its nearest neighbours lie there
_COMPARED_SAMPLES = 1 << 17
_TOLERANCE_IN_KEY, _TOLERANCE = 1e-3, 2e-2


class _Keys(NamedTuple):
    key: np.ndarray
    row: np.ndarray
    start: np.ndarray


class _Matches(NamedTuple):
    """As `Links`, by one key that lies at `start` in the second frame."""

    first: np.ndarray
    second: np.ndarray
    shift: np.ndarray
    start: np.ndarray


def find_links(
    frames: Any, labels: np.ndarray, among: np.ndarray | None = None
) -> tuple[Links, np.ndarray]:
    """Enough links to join the frames that overlap, of all or of those that `among` marks.

    Also the most samples that each frame's class repeats by chance, as noise-free symbols do.
    """
    links, chance = [Links.none()], np.zeros(labels.max() + 1, np.int64)
    rows = np.arange(len(frames), dtype=np.int32)[slice(None) if among is None else among]
    for measure in MEASURES:
        if not len(rows) or not is_searchable(frames):
            break
        ends = _end_keys(frames, rows, measure)
        has_keys = np.zeros(len(frames), bool)
        has_keys[ends.row] = True
        if len(ends.key):
            hits = _look_up(frames, rows[has_keys[rows]], measure, Sieve(ends.key))
            links.append(_confirm(frames, labels, measure, _match(ends, hits), chance))
        rows = rows[~has_keys[rows]]
    return joined(links), chance[labels]


def is_searchable(frames: Any) -> bool:
    return len(frames.shape) == 3 and frames.shape[-1] >= 2 * KEY_SAMPLES


def _end_keys(frames: Any, rows: np.ndarray, measure: Measure) -> _Keys:
    found = []
    for part, x in pieces(frames, rows):
        for stretches in outer_stretches(x, measure, KEY_SAMPLES):
            (plain,) = keys_of(stretches.samples, measure)
            ends = _Keys(plain, part[stretches.rows], stretches.starts.astype(np.int32))
            found.append(ends)
            for nudge in (-_NUDGE, _NUDGE):
                (nudged,) = keys_of(stretches.samples, measure, nudge)
                found.append(chosen(ends._replace(key=nudged), nudged != plain))
    return joined(found)


def _look_up(frames: Any, rows: np.ndarray, measure: Measure, sieve: Sieve) -> _Keys:
    length, found = frames.shape[-1], []
    most = _KEPT_HITS * max(1, length // 128)
    for part, x in pieces(frames, rows):
        keys, spots = [], []
        for offset, chunk in all_keys(x, measure):
            spots.append((spot := sieve.places(chunk)) + offset)
            keys.append(chunk[spot])
        spot = np.concatenate(spots)
        origins = np.arange(len(x)) * length
        # The keys that start any later span two frames.
        begin, end = (np.searchsorted(spot, origins + at) for at in (0, length - KEY_SAMPLES + 1))
        counts = np.minimum(end - begin, 2 * most)
        row = np.repeat(np.arange(len(x)), counts)
        rank = np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
        kept = rank + np.where(rank < most, begin[row], (end - counts)[row])
        starts = (spot[kept] - origins[row]).astype(np.int32)
        found.append(_Keys(np.concatenate(keys)[kept], part[row], starts))
    return joined(found)


def _match(ends: _Keys, hits: _Keys) -> _Matches:
    """Pair each hit with the first two frames that have its key at an end."""
    both = np.concatenate([ends.key, hits.key]).astype(np.uint64) << 32
    both |= np.arange(len(both), dtype=np.uint64)
    both.sort()  # several times as fast as argsort
    index = both.astype(np.uint32)
    both >>= 32
    is_first = np.concatenate([[True], both[1:] != both[:-1]])
    run = np.empty(len(index), np.int32)
    run[index] = is_first.cumsum(dtype=np.int32) - 1
    firsts, found = np.flatnonzero(is_first), []
    seconds = np.minimum(firsts + 1, len(index) - 1)
    for owners in (index[firsts], np.where(is_first[seconds], len(ends.key), index[seconds])):
        owner = owners.take(run[len(ends.key) :])
        known = np.flatnonzero(owner < len(ends.key))
        hit, end = chosen(hits, known), chosen(ends, owner[known])
        matches = _Matches(hit.row, end.row, hit.start - end.start, end.start)
        found.append(chosen(matches, (hit.row != end.row) | (hit.start != end.start)))
    return joined(found)


def _confirm(
    frames: Any, labels: np.ndarray, measure: Measure, matches: _Matches, chance: np.ndarray
) -> Links:
    """The matches that hold over all of the overlap, and are too long for chance.

    Raises `chance`, by class, to the longest agreement that breaks off within an overlap.
    """
    length = frames.shape[-1]
    twice, once = _seen_at_both_ends(matches, len(frames), length)
    if len(once.first) > len(frames) // 16:  # then it pays to see which of them say nothing new
        root, start = lay_out(Links(*twice[:3]), len(frames))
        is_known = start[once.second] - start[once.first] == once.shift
        once = chosen(once, ~is_known | (root[once.first] != root[once.second]))
    agreed = _agreement(frames, measure, once)
    if (_breaks_off(once, agreed, length) & (agreed > KEY_SAMPLES)).any():
        # Patterns recur here, so two ends that match say little about what lies between.
        agreed = np.concatenate([agreed, _agreement(frames, measure, twice)])
        once, twice = joined([once, twice]), chosen(twice, np.arange(0))
    broken = _breaks_off(once, agreed, length)
    links = joined([Links(*twice[:3]), chosen(Links(*once[:3]), ~broken & (agreed > 0))])
    for rows in once[:2]:
        np.maximum.at(chance, labels[rows[broken]], agreed[broken])
    keep = np.ones(len(links.first), bool)
    for label in np.unique(labels[once.first[broken]]):
        repeats = np.sort(agreed[broken & (labels[once.first] == label)])
        own = np.flatnonzero(labels[links.first] == label)
        shared = length - np.abs(links.shift[own])
        # An overlap is believed if it is commoner than chance agreements of nearly its length.
        rivals = len(repeats) - np.searchsorted(repeats, shared * 3 // 4)
        keep[own] = np.bincount(shared)[shared] > rivals
    return chosen(links, keep)


def _breaks_off(matches: _Matches, agreed: np.ndarray, length: int) -> np.ndarray:
    return (agreed > 0) & (agreed < length - np.abs(matches.shift))


def _seen_at_both_ends(matches: _Matches, count: int, length: int) -> tuple[_Matches, _Matches]:
    """One match for each pair of frames that two separate keys join, and the other matches.

    Most overlaps are of the first kind, whose frames need not be read again.
    """
    swapped = matches.first > matches.second
    low = np.minimum(matches.first, matches.second)
    apart = np.abs(matches.first - matches.second)
    shift = np.where(swapped, -matches.shift, matches.shift)
    pair = (low * np.int64(count) + apart) * (2 * length) + shift
    order = np.argsort(pair)
    pair, start = pair[order], (matches.start + matches.shift * ~swapped)[order]
    twice = np.flatnonzero((pair[1:] == pair[:-1]) & (np.abs(np.diff(start)) >= KEY_SAMPLES))
    once = np.ones(len(order), bool)
    once[twice] = once[twice + 1] = False
    return chosen(matches, order[twice]), chosen(matches, order[once])


def _agreement(frames: Any, measure: Measure, matches: _Matches) -> np.ndarray:
    """For how many samples around its key each match holds."""
    agreed, length = np.zeros(len(matches.first), np.int64), frames.shape[-1]
    order = np.argsort(matches.shift, kind="stable")
    is_cut = np.diff(matches.shift[order], prepend=length) != 0
    is_cut[:: max(1, _COMPARED_SAMPLES // length)] = True
    for batch in np.split(order, np.flatnonzero(is_cut))[1:]:
        shift = int(matches.shift[batch[0]])
        late, early = max(shift, 0), max(-shift, 0)
        first = read(frames, matches.first[batch])[..., late : length - early]
        second = read(frames, matches.second[batch])[..., early : length - late]
        measures = measure(time_first(first)), measure(time_first(second))
        agreed[batch] = _run_around(*measures, matches.start[batch] - early)
    return agreed


@np.errstate(all="ignore")
def _run_around(first: np.ndarray, second: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The samples over which measures [time, n] are in proportion. A short run must be close."""
    key = start + np.arange(KEY_SAMPLES - 2)[:, None]
    theirs, ours = (np.take_along_axis(v, key, axis=0).astype(float) for v in (first, second))
    gain, spread = (ours * theirs).sum(axis=0) / (theirs * theirs).sum(axis=0), np.ptp(ours, axis=0)
    is_close = (np.abs(gain * theirs - ours) < _TOLERANCE_IN_KEY * spread).all(axis=0)
    fits = np.abs(gain * first - second) < _TOLERANCE * (spread + np.abs(second - ours[0]))
    times = np.arange(len(second))[:, None]
    stop = np.where(~fits & (times > start), times, len(times)).min(axis=0)
    run = stop - np.where(~fits & (times <= start), times + 1, 0).max(axis=0) + 2
    return run * (is_close | (run >= 3 * KEY_SAMPLES))
