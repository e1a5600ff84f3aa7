"""The results document: measured here, then saved with its plots."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import rfusat
from rfusat.attacks import pgd
from rfusat.attacks.ensemble import ONE_SHOT_ATTACKS, Attack
from rfusat.attacks.minimal import minimal_psr
from rfusat.attacks.threat import Threat
from rfusat.data.dataset import Dataset, Split
from rfusat.evaluation.accuracy import Evaluation, Nesting, measure
from rfusat.evaluation.ranks import ALONE, Ranks
from rfusat.progress import Progress, silent
from rfusat.reports.page import write_report
from rfusat.reports.plots import draw_results
from rfusat.runs.domain import domain_of
from rfusat.runs.folder import Run, write_json
from rfusat.runs.recipe import FORMAT_VERSION

SAMPLE_FRAMES = 2000
_MAX_CONFUSED_CLASSES = 128


@dataclass(frozen=True)
class Trial:
    """A model and the frames that it is measured on, labelled by the model's `classes`."""

    model: nn.Module
    classes: list[str]
    dataset: Dataset
    split_name: str
    frames: Split
    how: Attack
    ranks: Ranks = ALONE
    progress: Progress = silent

    def measure(self, threats: Sequence[Threat], nesting: Nesting = None) -> list[Evaluation]:
        blocks = self.frames.blocks()
        return measure(self.model, blocks, threats, self.how, nesting, self.ranks, self.progress)

    def results(self, threat: Threat) -> dict[str, Any]:
        """The figures for `threat` and, on I/Q, for the other norm's ball of the same power."""
        threats = [threat]
        if domain_of(self.dataset).is_radio and type(threat) is Threat:
            threats.append(threat.other_norm(int(np.prod(self.dataset.shape))))
        # An ℓ∞ ball lies within the ℓ2 ball of its power, which `auto` has just searched.
        within = threat.norm == "l2" and self.how.method == "auto"
        main, *other = self.measure(threats, "shrinking" if within else None)
        results = self._figures(main) | {
            "other_norm": self._figures(other[0]) if other else None,
            "majority": main.majority,
            "classes": self.classes,
            "dataset": self.dataset.name,
            "data_hash": self.dataset.hash,
            "split": self.split_name,
            "true_snr": self.dataset.true_snr,
            "seed": self.how.seed,
            "versions": versions(),
            "format_version": FORMAT_VERSION,
        }
        if len(self.classes) <= _MAX_CONFUSED_CLASSES:
            results["confusion"] = main.confusion(len(self.classes))
        return results

    def curve(self, threat: Threat, unit: str, sizes: Sequence[float]) -> dict[str, Any]:
        """Robust accuracy at each budget, smallest first."""
        sizes = sorted(set(sizes))
        # One shot may hit with a small budget and miss with a larger, so each is measured afresh.
        nested = self.how.method not in ONE_SHOT_ATTACKS and not threat.draws
        threats = [threat.resized(unit, size) for size in sizes]
        found = self.measure(threats, "growing" if nested else None)
        points = [
            {unit: size, "robust": result.robust, "by_snr": result.by_snr}
            for size, result in zip(sizes, found, strict=True)
        ]
        return {"unit": unit, "points": points}

    def minimal(self, threat: Threat) -> dict[str, Any]:
        """Each frame's minimal PSR, in the split's order. JSON has no ∞, so it is spelled out."""
        options: dict[str, Any] = self.how.to_mapping() | {"progress": self.progress}
        values = torch.cat(
            [
                minimal_psr(self.model, block.x, block.y, threat, snr=block.snr, **options)
                for block in self.frames.blocks()
            ]
        )
        median = values[values > -torch.inf].nanmedian()
        return {
            "median": float(median) if median.isfinite() else None,
            "per_frame": [round(v, 3) if np.isfinite(v) else str(v) for v in values.tolist()],
        }

    def _figures(self, result: Evaluation) -> dict[str, Any]:
        sample = self.frames.sample(SAMPLE_FRAMES)
        psr = result.threat.implied_psr(sample.x, sample.snr).nanmedian()
        figures = self._accuracies(result) | {
            "threat": result.threat.to_mapping() | {"description": str(result.threat)},
            "median_psr": round(float(psr), 2) if psr.isfinite() else None,
            "attack": self.how.to_mapping() | {"name": self._name(list(result.stood))},
            "after": result.after,
        }
        if len(result.stood) > 1:
            figures["pgd"] = self._accuracies(result.until("pgd")) | {"name": self._name(["pgd"])}
        return figures

    def _accuracies(self, result: Evaluation) -> dict[str, Any]:
        return {
            "natural": result.natural,
            "robust": result.robust,
            "frames": result.frames,
            "by_snr": result.by_snr,
            "by_class": [row | {"class": self.classes[row["class"]]} for row in result.by_class],
            "balanced": result.balanced,
        }

    def _name(self, members: list[str]) -> str:
        return f"PGD-{self.how.steps or pgd.STEPS}" if members == ["pgd"] else self.how.method


def versions() -> dict[str, str]:
    return {
        "rfusat": rfusat.__version__,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "python": platform.python_version(),
    }


@contextmanager
def saving(what: str, progress: Progress) -> Iterator[None]:
    """Report a failure to write and go on: a read-only run must not cost the figures."""
    try:
        yield
    except OSError as error:
        progress(f"The {what} is not saved: {error}", 0, 0)


def save_results(results: dict[str, Any], folder: Path, run: Run | None) -> None:
    """Write `results` and their plots into `folder`, and bring the run's report up to date."""
    write_json(folder / "results.json", results)
    draw_results(results, folder)
    if run:
        write_report(run)
