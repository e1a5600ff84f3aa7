"""Tuning to annotated bands, so that a model can learn neither the channel nor the annotation.

A filter as wide as each annotation would tell a class by how generously its boxes were drawn. So
every signal gets the narrowest annotation's width, doubled only as far as its spectrum needs.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, signal

from rfusat.data.cells import scramble
from rfusat.data.formats.sigmf_notes import Band, Stretch
from rfusat.data.labels import folded

_NARROWEST = 1e-4  # cycles per sample
_BINS = 32  # across the narrowest band
_MEASURED_SEGMENTS = 64
_OFF_CENTRE = 0.02  # of the narrowest band: a difference between classes that matters
_STANDARD_ERRORS = 4
_SKIRTS = 0.1  # of a signal's power, which its filter may cut
_TRANSITION, _STOPBAND_DB = 0.15, 70  # the first is a share of the filter's width


def choose_bands(stretches: Sequence[Stretch]) -> list[Band]:
    """The band that each stretch is tuned and filtered to."""
    boxes = [stretch.band for stretch in stretches]
    if len(set(boxes)) == 1:
        return boxes
    narrowest = max(min(box.width for box in boxes), _NARROWEST)
    bins = 1 << int(_BINS / narrowest).bit_length()
    labels = [folded(stretch.label) for stretch in stretches]
    offsets = np.array([_centroid(_spectrum(s, 0.0, bins), s.band.width) for s in stretches])
    if not _tells_classes_apart(offsets, labels, _OFF_CENTRE * narrowest):
        offsets[:] = 0
    widths: dict[Band, float] = defaultdict(lambda: narrowest)
    alike = defaultdict(list)
    for index, box in enumerate(boxes):
        if box.width > narrowest:
            alike[box, labels[index]].append(index)
    for (box, _), own in alike.items():
        spectrum = sum(_spectrum(stretches[i], offsets[i], bins) for i in own)
        widths[box] = max(widths[box], _needed_width(np.array(spectrum), narrowest, box.width))
    return [Band(b.centre + o, widths[b]) for b, o in zip(boxes, offsets.tolist(), strict=True)]


def tuned(stretch: Stretch, band: Band, count: int) -> np.ndarray:
    """The first `count` samples of a stretch, with `band` at the centre and nothing beside it."""
    taps = np.ones(1)
    if band.width < 1:
        width = max(band.width, _NARROWEST)
        length, beta = signal.kaiserord(_STOPBAND_DB, 2 * _TRANSITION * width)
        taps = signal.firwin(length | 1, width, window=("kaiser", beta))
    # The filter settles on the samples around the stretch, but never reads across a break.
    start, stop = stretch.start - len(taps) // 2, stretch.start + count + len(taps) // 2
    begin, end = max(start, stretch.unbroken.start), min(stop, stretch.unbroken.stop)
    samples = np.pad(
        _shifted(stretch, begin, end - begin, band.centre), (begin - start, stop - end)
    )
    # The mixer's phase depends on the channel, so it is replaced by an arbitrary one.
    turns = scramble(samples[len(taps) // 2 :][:1].view(np.uint64) + np.uint64(stretch.start))
    taps = taps * np.exp(2j * np.pi * (turns / 2.0**64))
    return signal.oaconvolve(samples, taps.astype(np.complex64), mode="valid")


def _shifted(stretch: Stretch, start: int, count: int, centre: float) -> np.ndarray:
    turns = (centre * np.arange(count) % 1).astype(np.float32)
    return stretch.recording.read(start, count) * np.exp(np.complex64(-2j * np.pi) * turns)


def _spectrum(stretch: Stretch, offset: float, bins: int) -> np.ndarray:
    """Power by frequency from the middle of the stretch's band + `offset`, in FFT order."""
    count = min(stretch.stop - stretch.start, _MEASURED_SEGMENTS * bins)
    samples = _shifted(stretch, stretch.start, count, stretch.band.centre + offset)
    size = min(count, bins)
    segments = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // 2]
    spectra = np.fft.fft(segments * np.hanning(size + 2)[1:-1], bins)
    return np.nan_to_num(np.mean(np.abs(spectra) ** 2, axis=0) / size)


def _centroid(spectrum: np.ndarray, width: float) -> float:
    frequency = np.fft.fftfreq(len(spectrum))
    # Squaring keeps the noise in a wide box from pulling the result to its middle.
    weights = ndimage.uniform_filter1d(spectrum, 5, mode="wrap") ** 2 * (abs(frequency) < width / 2)
    return float(weights @ frequency / (weights.sum() or 1))


def _tells_classes_apart(offsets: np.ndarray, labels: list[str], least: float) -> bool:
    """Whether some class lies off the middle of its boxes by more than the others do."""
    _, which, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.bincount(which, offsets) / counts
    errors = np.std(offsets - means[which]) / np.sqrt(counts)
    excess = np.abs(means - offsets.mean())
    return bool((excess > np.maximum(least / 2, _STANDARD_ERRORS * errors)).any())


def _needed_width(spectrum: np.ndarray, width: float, box_width: float) -> float:
    """`width`, doubled until only noise and the signal's skirts lie between it and the box."""
    distance = 2 * np.abs(np.fft.fftfreq(len(spectrum)))
    floor = np.quantile(ndimage.uniform_filter1d(spectrum, 9, mode="wrap"), 0.25)
    inside = distance <= box_width
    # A carrier must not outweigh its sidebands.
    power = np.minimum(spectrum, np.sort(spectrum[inside])[-min(_BINS // 4, inside.sum())])
    while (beyond := inside & (distance > width)).any():
        is_noise = spectrum[beyond].mean() <= 1.5 * floor
        is_skirt = (power[beyond] - floor).sum() <= _SKIRTS * (power[inside] - floor).sum()
        if is_noise or is_skirt:
            break
        width *= 2
    return min(width, box_width)
