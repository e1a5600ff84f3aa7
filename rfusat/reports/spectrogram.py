"""A recording's spectrogram, under the labels found in it."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from rfusat.data.formats.recordings import Recording
from rfusat.reports.figures import COLOURS, figure, shortened

Labelled = tuple[int, int, str, float | None]
"""The first sample, the last + 1, the class and the confidence."""

_BINS, _COLUMNS, _FFTS_PER_COLUMN = 256, 1200, 8
_RANGE_DB = 70
_WIDTH = 10.0  # inches
_CHARACTERS_ACROSS = 115
_LEGEND_CLASSES, _LEGEND_COLUMNS, _LABEL_CHARACTERS = 24, 8, 24
_HATCHES = "", "///", "..."


def draw_spectrogram(
    recording: Recording,
    signals: Sequence[Labelled],
    sample_rate: float | None,
    path: Path,
    caption: str = "",
) -> None:
    rate = sample_rate or 1.0
    caption = f"Where the strip is empty there is no signal. {caption}"
    with figure(path, (_WIDTH, 4.8), caption) as drawing:
        strip, axes = drawing.subplots(2, sharex=True, height_ratios=[1, 6.5])
        image = axes.imshow(
            levels := _levels(recording),
            aspect="auto",
            origin="lower",
            extent=(0, len(recording) / rate, -rate / 2, rate / 2),
            vmin=np.quantile(levels[levels > -_RANGE_DB], 0.05) if levels.max() == 0 else None,
            cmap="magma",
        )
        drawing.colorbar(image, ax=axes, label="Power (dB from the peak)", pad=0.01)
        axes.set_xlabel("Time" if sample_rate else "Sample")
        axes.set_ylabel("Frequency from the centre" if sample_rate else "Cycles per sample")
        if sample_rate:
            axes.xaxis.set_major_formatter(EngFormatter("s"))
            axes.yaxis.set_major_formatter(EngFormatter("Hz"))
        drawing.suptitle(recording.name, x=0.015, ha="left")
        _draw_strip(strip, signals, rate, len(recording))


def _levels(recording: Recording) -> np.ndarray:
    """dB [frequency, time]. A long recording is sampled, so the cost does not grow with it."""
    bins = min(_BINS, len(recording))
    columns = min(_COLUMNS, 4 * len(recording) // bins)
    count = int(np.clip(len(recording) // (columns * bins), 1, _FFTS_PER_COLUMN))
    power = np.empty((bins, columns))
    for column, start in enumerate(np.linspace(0, len(recording) - count * bins, columns)):
        pieces = recording.read(int(start), count * bins).reshape(count, bins)
        power[:, column] = (abs(np.fft.fft(pieces * np.hanning(bins))) ** 2).mean(0)
    relative = np.fft.fftshift(power, axes=0) / (power.max() or 1)
    return 10 * np.log10(relative.clip(10 ** (-_RANGE_DB / 10 - 0.1)))


def _draw_strip(strip: Axes, signals: Sequence[Labelled], rate: float, length: int) -> None:
    strip.set_axis_off()
    strip.set_ylim(0, 1)
    airtime: Counter[str] = Counter()
    spans: dict[str, list[tuple[float, float]]] = {}
    for start, stop, label, confidence in signals:
        airtime[label] += stop - start
        spans.setdefault(label, []).append((start / rate, (stop - start) / rate))
        text = f"{shortened(label, _LABEL_CHARACTERS)}\n{confidence:.0%}"
        if max(map(len, text.splitlines())) + 1 < _CHARACTERS_ACROSS * (stop - start) / length:
            middle = (start + stop) / 2 / rate
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            strip.text(middle, 0.5, text, ha="center", va="center", fontsize=8, bbox=box)
    labels = [label for label, _ in airtime.most_common()]
    bars = [
        strip.broken_barh(spans[label], (0, 1), facecolor=colour, hatch=hatch, ec="white", lw=0)
        for label, (hatch, colour) in zip(labels, cycle(product(_HATCHES, COLOURS)))
    ]
    if bars:
        names = [shortened(label, _LABEL_CHARACTERS) for label in labels[:_LEGEND_CLASSES]]
        shown = bars[:_LEGEND_CLASSES]
        strip.legend(shown, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=_LEGEND_COLUMNS)
