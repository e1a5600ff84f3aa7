"""The figures of a comparison document."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rfusat.reports.comparison_tables import Comparison
from rfusat.reports.figures import COLOURS, figure
from rfusat.reports.summary import caption, label, snr_axis

_MARKERS, _DASHES = "os^DvPX*<>", ("-", "--", ":", "-.")
_MAX_MARKED_POINTS = 30
_LEGEND_CHARACTERS, _LEGEND_LINE_INCHES = 28, 0.17
_INTERVALS = "95% intervals over seeds, where there are several."


def _styles(document: Comparison) -> list[dict[str, Any]]:
    """A colour for each variant, and a marker and dash for each baseline's family of them."""
    families: dict[str, list[str]] = {}
    for row in document["configurations"]:
        families.setdefault(row["baseline"] or row["name"], []).append(row["name"])
    groups = list(families.values())
    if all(len(group) == 1 for group in groups):
        groups = [list(families)]
    styles: dict[str, dict[str, Any]] = {}
    size = len(COLOURS)
    for number, names in enumerate(g[i : i + size] for g in groups for i in range(0, len(g), size)):
        line = {"marker": _MARKERS[number % len(_MARKERS)], "ls": _DASHES[number % len(_DASHES)]}
        styles |= {name: line | {"color": c} for name, c in zip(names, COLOURS, strict=False)}
    return [styles[row["name"]] for row in document["configurations"]]


@contextmanager
def _with_legend(document: Comparison, path: Path, text: str) -> Iterator[Figure]:
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    names = [f" {fill(row['name'], _LEGEND_CHARACTERS)}" for row in document["configurations"]]
    columns = min(len(names), 4)
    lines = ceil(len(names) / columns) * max(name.count("\n") + 1 for name in names)
    with figure(path, (8.4, 4 + lines * _LEGEND_LINE_INCHES), text) as drawing:
        yield drawing
        handles = [Line2D([], [], markersize=4, **style) for style in _styles(document)]
        drawing.legend(
            handles, names, loc="outside upper center", ncols=columns, fontsize=8, handlelength=3
        )


def _curves(document: Comparison, drawing: Figure, by: str, x_label: str, attack: str) -> None:
    panels = drawing.subplots(1, 2, sharey=True)
    titles = {"natural": "Natural", "robust": f"Robust: {attack}"}
    for axes, (measure, title) in zip(panels, titles.items(), strict=True):
        for configuration, style in zip(document["configurations"], _styles(document), strict=True):
            rows = configuration["history" if by == "epoch" else "by_snr"]
            x = [row[by] for row in rows]
            mean = np.array([row[measure]["mean"] for row in rows])
            half = np.array([row[measure]["interval"] or 0 for row in rows])
            every = ceil(len(x) / _MAX_MARKED_POINTS) or 1
            axes.plot(x, mean, markersize=3, markevery=every, linewidth=1.2, **style)
            low, high = (mean - half).clip(0, 1), (mean + half).clip(0, 1)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
        axes.set(title=title, xlabel=x_label)
        axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5], integer=True, min_n_ticks=1))
        axes.grid(True)
    panels[0].set(ylabel="Accuracy", ylim=(0, None))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))


def _snr(document: Comparison, path: Path) -> None:
    with _with_legend(document, path, f"{_caption(document)} Bands are {_INTERVALS}") as drawing:
        _curves(document, drawing, "snr", snr_axis(document), label(document))


def _epochs(document: Comparison, path: Path) -> None:
    text = f"Each run's validation sample, under its training threat. Bands are {_INTERVALS}"
    with _with_legend(document, path, text) as drawing:
        _curves(document, drawing, "epoch", "Epoch", "PGD-20")


def _trade_off(document: Comparison, path: Path) -> None:
    text = f"{_caption(document)} Faint marks are single runs. Whiskers are {_INTERVALS}"
    with _with_legend(document, path, text) as drawing:
        axes, keys = drawing.subplots(), ("natural", "robust")
        for configuration, style in zip(document["configurations"], _styles(document), strict=True):
            x, y = (configuration["measures"][key] for key in keys)
            marks: dict[str, Any] = style | {"ls": "none"}
            spans = {"xerr": x["interval"], "yerr": y["interval"], "elinewidth": 0.8}
            axes.errorbar(x["mean"], y["mean"], markersize=6, **spans, **marks)
            singles = ([run["values"][key] for run in configuration["runs"]] for key in keys)
            axes.plot(*singles, markersize=3.5, alpha=0.35, **marks)
        axes.set(xlabel="Natural accuracy", ylabel=f"Robust accuracy: {label(document)}")
        axes.set(xlim=np.clip(axes.get_xlim(), -0.01, 1.01))
        axes.set(ylim=np.clip(axes.get_ylim(), -0.01, 1.01))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(PercentFormatter(1))
        axes.grid(True)


def _caption(document: Comparison) -> str:
    return caption(document | {"other_norm": None})


PLOTS = {"snr": _snr, "epochs": _epochs, "trade-off": _trade_off}
