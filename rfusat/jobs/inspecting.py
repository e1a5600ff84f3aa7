"""A look at a dataset: its counts, its scale, its leaks and what a budget amounts to on it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from rfusat.data.dataset import Dataset, Split
from rfusat.data.keys import KEY_SAMPLES
from rfusat.data.links import joined
from rfusat.data.overlap import find_relations
from rfusat.data.search import find_links, is_searchable
from rfusat.data.streams import Streams, probed_rows
from rfusat.reports.gallery import Exhibit, draw_images, draw_signals
from rfusat.runs.domain import domain_of
from rfusat.threats.threat import Threat

_MEASURED_VALUES = 4_000_000  # in the sample behind the scale and the budget
_MAX_SNR_LEVELS = 64  # any more are not a grid of cells
_GALLERY_CLASSES = {"iq": 32, "image": 100}
_GALLERY_FRAMES = 64
_SPECTRUM_BINS = 128


def inspect_dataset(dataset: Dataset, threat: Threat | None = None) -> dict[str, Any]:
    """Facts about `dataset`, ready for JSON. `threat` defaults to the one it is trained against."""
    threat = threat or domain_of(dataset).threat
    x = dataset.train.sample(_frames_in(_MEASURED_VALUES, dataset)).x
    rms = x.double().flatten(1).square().mean(dim=1).sqrt()
    live = x[rms > 0]  # silence has no power to compare with
    counts = {name: len(part) for name, part in dataset.splits.items()}
    tested = set(dataset.test.y.unique().tolist())
    return {
        "name": dataset.name,
        "source": dataset.source,
        "kind": dataset.kind,
        "shape": list(dataset.shape),
        "classes": dataset.classes,
        "frames": sum(counts.values()),
        "splits": counts,
        "dropped": dataset.metadata.get("dropped", 0),
        "on_disk": dataset.train.on_disk,
        "true_snr": dataset.true_snr,
        "sample_rate": dataset.sample_rate,
        "samples_per_symbol": dataset.samples_per_symbol,
        "hash": dataset.hash,
        "untested": [name for i, name in enumerate(dataset.classes) if i not in tested],
        "notes": dataset.metadata.get("notes", []),
        "cells": _count_cells(dataset),
        "scale": {"frames": len(x), "silent": len(x) - len(live), "rms": _spread(rms)},
        "repeats": _count_repeats(dataset),
        "searched": _searched(dataset),
        "budget": {
            "threat": str(threat),
            "radius": _spread(threat.radius(live)) if len(live) else None,
            "psr": _spread(threat.implied_psr(live)) if len(live) else None,
        },
    }


def draw_gallery(dataset: Dataset, path: Path) -> None:
    """Draw each class from its training frames at its highest SNR."""
    classes = dataset.train.y.unique().tolist()
    shown = classes[: _GALLERY_CLASSES[dataset.kind]]
    parts = {dataset.classes[index]: _clearest(dataset.train, index) for index in shown}
    caption = f"{dataset.name}."
    if len(shown) < len(classes):
        caption += f" The first {len(shown)} of {len(classes)} classes."
    if dataset.kind == "image":
        draw_images({name: part.x.numpy() for name, part in parts.items()}, path, caption)
    else:
        draw_signals([_exhibit(name, part, dataset) for name, part in parts.items()], path, caption)


def _frames_in(values: int, dataset: Dataset) -> int:
    return max(1, values // int(np.prod(dataset.shape)))


def _spread(values: torch.Tensor) -> dict[str, float] | None:
    finite = values[values.isfinite()].double()
    if len(finite) == 0:  # such as the PSR of a radius of zero
        return None
    return {name: float(getattr(finite, name)()) for name in ("min", "median", "max")}


def _count_cells(dataset: Dataset) -> list[dict[str, Any]]:
    levels = [part.snr for part in dataset.splits.values() if part.snr is not None]
    by_snr = bool(levels) and len(torch.cat(levels).unique()) <= _MAX_SNR_LEVELS
    counts: dict[tuple[int, float | None], dict[str, int]] = {}
    for name, part in dataset.splits.items():
        cells = part.cells() if by_snr else part.y.numpy()
        _, firsts, sizes = np.unique(cells, return_index=True, return_counts=True)
        for first, size in zip(firsts.tolist(), sizes.tolist(), strict=True):
            snr = float(part.snr[first]) if by_snr and part.snr is not None else None
            cell = counts.setdefault((int(part.y[first]), snr), dict.fromkeys(dataset.splits, 0))
            cell[name] = size
    return [
        {"class": dataset.classes[label], "snr": snr, **counts[label, snr]}
        for label, snr in sorted(counts)
    ]


def _count_repeats(dataset: Dataset) -> dict[str, int]:
    """Among all frames or, of a set on disk, among a sample."""
    whole = dataset.split("all")
    home = np.repeat(np.arange(len(dataset.splits)), list(map(len, dataset.splits.values())))
    if whole.on_disk:
        rows = probed_rows(len(whole))
        whole, home = whole.take(rows, lazily=True), home[rows]
    relations = find_relations(whole.x, np.arange(len(whole)))
    links = joined([relations.links(), find_links(whole.x, whole.y.numpy())[0]])
    streams = Streams.from_links(links, whole.y.numpy(), dataset.shape[-1])
    distinct = relations.original == np.arange(len(whole))
    overlaps = streams.pairs(distinct)
    within = sum(streams.pairs(distinct & (home == i)) for i in range(len(dataset.splits)))
    return {
        "frames": len(whole),
        "duplicates": int((~distinct).sum()),
        "duplicates_across_splits": int((home[relations.original] != home).sum()),
        "overlaps": overlaps,
        "overlaps_across_splits": overlaps - within,
    }


def _searched(dataset: Dataset) -> str:
    """What a count of 0 repeats rules out, and what it does not."""
    among = " in a sample of the frames" if dataset.train.on_disk else ""
    if not is_searchable(dataset.train.x):
        return f"Searched{among} for exact copies only. Altered or shifted copies are not found."
    return (
        f"Searched{among} for copies, and for frames that share {KEY_SAMPLES} samples or more: at "
        "any step, order, gain, phase or offset, and under any labels. Not found: shorter overlap, "
        "noise-free patterns, and frames that were filtered, shifted in frequency, rounded or "
        "given noise after they were cut. Give `groups` for those."
    )


def _clearest(split: Split, label: int) -> Split:
    rows = np.flatnonzero(split.y.numpy() == label)
    if split.snr is not None:
        rows = rows[split.snr.numpy()[rows] == split.snr.numpy()[rows].max()]
    step = -(-len(rows) // _GALLERY_FRAMES)
    return split.take(rows[step // 2 :: step])


def _exhibit(name: str, part: Split, dataset: Dataset) -> Exhibit:
    x = part.x.double().numpy()
    frames = x[:, 0] + 1j * x[:, 1]
    rms = np.sqrt(np.mean(np.abs(frames) ** 2, axis=1, keepdims=True))
    frames /= np.where(rms > 0, rms, 1)
    frame = frames[np.argsort(rms[:, 0])[len(frames) // 2]]  # a typical one, not a deep fade
    step = min(max(1, round(dataset.samples_per_symbol or 1)), len(frame))
    # Symbols lie where the mean power peaks.
    symbols = max((frame[i::step] for i in range(step)), key=lambda z: np.mean(np.abs(z) ** 2))
    bins = min(_SPECTRUM_BINS, len(frame))
    pieces = frames[:, : len(frame) // bins * bins].reshape(-1, bins)
    spectra = np.abs(np.fft.fft(pieces * np.hanning(bins + 2)[1:-1])) ** 2
    power = np.median(spectra, axis=0) + 1e-12  # one frame of bare noise would raise a mean
    if part.snr is not None:
        level = float(part.snr[0])
        name += f"\n{level:g} dB" if dataset.true_snr else f"\nSNR label {level:g}"
    return Exhibit(name, frame, symbols, np.fft.fftshift(10 * np.log10(power / power.max())))
