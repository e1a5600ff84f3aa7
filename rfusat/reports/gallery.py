"""A picture of each class of a dataset."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase

from rfusat.errors import unknown
from rfusat.reports.figures import COLOURS, figure

_SINGLE_COLUMN_CLASSES = 4
_WAVEFORM_SAMPLES = 256
_TRACE_SAMPLES = 1024
_IMAGES_PER_CLASS = 4
_IMAGE_COLUMNS = 5
_PANELS = ("Constellation", "Waveform (I, Q)", "Spectrum (dB)")


@dataclass(frozen=True)
class Exhibit:
    title: str
    frame: np.ndarray  # complex, of unit RMS
    symbols: np.ndarray  # the samples of `frame` to mark
    spectrum: np.ndarray  # dB below the peak, from −0.5 cycles per sample


def check_format(path: Path) -> None:
    formats = [f".{name}" for name in FigureCanvasBase.get_supported_filetypes() if name != "pgf"]
    if path.suffix.lower() not in formats:
        raise unknown("picture format", path.suffix, formats)


def draw_signals(exhibits: Sequence[Exhibit], path: Path, caption: str) -> None:
    columns = 1 if len(exhibits) <= _SINGLE_COLUMN_CLASSES else 2
    rows = math.ceil(len(exhibits) / columns)
    caption += (
        " One frame of each class at unit RMS, with a dot at each symbol where the symbol rate is "
        "known and else at each sample. Spectra are medians over frames."
    )
    floor = 10 * math.floor(min(-10, *(exhibit.spectrum.min() for exhibit in exhibits)) / 10)
    with figure(path, (6.2 * columns, 1.15 * rows + 0.9), caption) as drawing:
        grid = drawing.add_gridspec(rows, 3 * columns, width_ratios=[1, 2.4, 1.7] * columns)
        for index, exhibit in enumerate(exhibits):
            column, row = divmod(index, rows)
            panels = [drawing.add_subplot(grid[row, 3 * column + i]) for i in range(3)]
            _draw_exhibit(exhibit, panels, floor)
            is_last = row == rows - 1 or index == len(exhibits) - 1
            units = ("", "Sample", "Cycles per sample")
            for axes, title, unit in zip(panels, _PANELS, units, strict=True):
                axes.set_title(title if row == 0 else "", fontsize=9)
                axes.set_xlabel(unit if row == rows - 1 else "", fontsize=8)
                axes.tick_params(labelsize=7, labelbottom=is_last)


def _draw_exhibit(exhibit: Exhibit, panels: list[Axes], floor: float) -> None:
    plane, time, frequency = panels
    trace = exhibit.frame[:_TRACE_SAMPLES]
    reach = max(1.1 * np.abs(trace).max(), 1.5)
    plane.plot(trace.real, trace.imag, color="0.8", linewidth=0.4)
    dots = exhibit.symbols[:_TRACE_SAMPLES]
    plane.plot(dots.real, dots.imag, ".", color=COLOURS[0], markersize=3 if len(dots) < 200 else 1)
    plane.set(xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[], aspect="equal")
    plane.spines[:].set(visible=True, color="0.8")
    plane.set_ylabel(exhibit.title, fontsize=8)
    for part in (trace.real, trace.imag):
        time.plot(part[:_WAVEFORM_SAMPLES], linewidth=0.8)
    time.set(ylim=(-reach, reach), yticks=[-1, 0, 1], xmargin=0)
    bins = np.fft.fftshift(np.fft.fftfreq(len(exhibit.spectrum)))
    frequency.plot(bins, exhibit.spectrum, color=COLOURS[2], linewidth=0.9)
    frequency.set(xlim=(-0.5, 0.5), ylim=(floor, 3), xticks=[-0.5, 0, 0.5])
    frequency.grid()


def draw_images(examples: Mapping[str, np.ndarray], path: Path, caption: str) -> None:
    """`examples` holds each class's images, [n, C, H, W] in [0, 1]."""
    columns = min(_IMAGE_COLUMNS, len(examples))
    rows = math.ceil(len(examples) / columns)
    with figure(path, (2.2 * columns, 0.8 * rows + 0.3), caption) as drawing:
        for index, (name, images) in enumerate(examples.items(), 1):
            strip = np.concatenate(images[:_IMAGES_PER_CLASS], axis=2).transpose(1, 2, 0)
            axes = drawing.add_subplot(rows, columns, index)
            axes.imshow(strip, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_title(name, fontsize=8)
            axes.set_axis_off()
