"""What `train`, `evaluate` and `audit` measure: a model, and frames labelled by its classes."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rfusat.attacks.catalogue import Attack
from rfusat.attacks.encounter import Encounter
from rfusat.attacks.minimal import bisect
from rfusat.compute.ranks import ALONE, Ranks
from rfusat.data.dataset import Dataset, Split
from rfusat.data.matching import relabel
from rfusat.data.sources.request import Selection
from rfusat.data.splitting import SPLITS
from rfusat.errors import UserError
from rfusat.evaluation.accuracy import Evaluation, measure
from rfusat.jobs.datasets import load_dataset
from rfusat.models.catalogue import build_model, is_factory
from rfusat.progress import Progress
from rfusat.runs.domain import ThreatChoice, domain_of
from rfusat.runs.folder import Run, load_model
from rfusat.runs.recipe import Machine
from rfusat.runs.results import Results
from rfusat.settings import setting
from rfusat.subjects.network import Network, probe
from rfusat.threats.threat import Threat

IN_MEMORY = "(a Dataset passed in Python)"
Data = str | os.PathLike[str] | Dataset


@dataclass(frozen=True)
class Choice(Machine, ThreatChoice, Selection):
    split: str = setting("test", "The frames to attack.", choices=(*SPLITS, "all"))
    frames: int | None = setting(None, "Use only a fixed sample of this many.", low=1)
    seed: int = setting(0, "Fixes the attacks. Default: the run's.", low=0, high=2**32)


@dataclass(frozen=True)
class Trial:
    network: Network
    classes: list[str]
    dataset: Dataset
    split: str
    frames: Split
    progress: Progress
    ranks: Ranks = ALONE
    left_out: list[str] | None = None
    weights: str | None = None
    notes: Sequence[str] = ()

    def results(self, threat: Threat, how: Attack) -> Results:
        """The figures for `threat` and, on I/Q, for the other norm's ball of the same power."""
        threats = [threat]
        if domain_of(self.dataset).is_radio and threat.is_white_box:
            threats.append(threat.other_norm(math.prod(self.dataset.shape)))
        main, *others = self.measure(threats, how)
        other = others[0] if others else None
        results = Results(self.dataset, self.split, self.classes, main, other)
        return replace(results, left_out=self.left_out, weights=self.weights, notes=self.notes)

    def measure(
        self, threats: Sequence[Threat], how: Attack, growing: bool = False
    ) -> list[Evaluation]:
        blocks = self.frames.blocks()
        return measure(self.network, blocks, threats, how, growing, self.ranks, self.progress)

    def minimal_psr(self, threat: Threat, how: Attack) -> Tensor:
        encounters = (Encounter(self.network, block) for block in self.frames.blocks())
        return torch.cat([bisect(each, threat, how, self.progress) for each in encounters])


def open_trial(
    run: Run | None,
    model: str | nn.Module | None,
    dataset: Data | None,
    choice: Choice,
    device: torch.device,
    progress: Progress,
) -> Trial:
    weights = run.weights_digest if run else None  # before loading, in case training goes on
    if run:
        model, classes = load_model(run, model), list(run.card.classes)
        own = dataset is None
        data = _own_data(run, choice, progress) if own else open_dataset(dataset, choice, progress)
    elif model is None or dataset is None or (isinstance(model, str) and not is_factory(model)):
        raise UserError("Give a run, or a trained --model package.module:factory and a --dataset.")
    else:
        data = open_dataset(dataset, choice, progress)
        model = build_model(model, data.shape, data.classes) if isinstance(model, str) else model
        classes = list(getattr(model, "classes", data.classes))
    frames, left_out = relabel(data.split(choice.split), data.classes, classes)
    if left_out:
        progress(f"Left out, as the model has no such class: {', '.join(left_out)}", 0, 0)
    frames = frames.sample(choice.frames) if choice.frames else frames
    network = fitted(model.to(device), frames, classes)
    notes = list(_differences(run, data, choice)) if run else []
    return Trial(
        network, classes, data, choice.split, frames, progress, ALONE, left_out, weights, notes
    )


def open_dataset(name: Any, choice: Any, progress: Progress) -> Dataset:
    """The part of a dataset that `choice`, a `Selection` and a `Machine`, asks for."""
    if isinstance(name, Dataset):
        return name.select(choice.classes, choice.snr)
    if name == IN_MEMORY:
        raise UserError("This run's data were passed in Python. Name a dataset with --dataset.")
    options = {key: getattr(choice, key) for key in Selection.names()}
    name = name if isinstance(name, str) else Path(name)
    return load_dataset(name, data_dir=choice.data_dir, **options, progress=progress)


def fitted(model: nn.Module, frames: Split, classes: Sequence[str]) -> Network:
    """Refuse a model that does not give one logit per class for these frames."""
    network = probe(model, frames.x[:: len(frames) // 8 + 1])
    if network.classes != len(classes):
        raise UserError(f"The model must return one tensor of logits, [samples, {len(classes)}].")
    return network


def _differences(run: Run, data: Dataset, choice: Choice) -> Iterator[str]:
    """How this trial differs from the run's training in ways that the user may not have meant."""
    for name, unit in ("samples_per_symbol", "samples per symbol"), ("sample_rate", "Hz"):
        trained, present = getattr(run.card, name), getattr(data, name)
        if trained and present:
            if not math.isclose(trained, present, rel_tol=0.01):
                yield (
                    f"The model was trained at {trained:,.10g} {unit}, and these data have "
                    f"{present:,.10g}. They were not resampled, which may cost accuracy."
                )
            break  # at equal samples per symbol, the rate does not show
    if choice.norm is None and choice.attacker == run.recipe.attacker == "white-box":
        before, now = (Threat(**chosen.budgets()).norm for chosen in (run.recipe, choice))
        if before != now:
            yield (
                f"The run was trained in {before}, and this budget is in {now}: a power ratio "
                f"means l2 and an eps means linf. For the run's norm, add --norm {before}."
            )


def _own_data(run: Run, choice: Choice, progress: Progress) -> Dataset:
    recipe = run.recipe
    data = open_dataset(recipe.dataset, replace(recipe, data_dir=choice.data_dir), progress)
    if data.hash != run.card.data_hash:
        raise UserError(
            f"{recipe.dataset} has changed since {run.path} was trained, so its test split may "
            "hold training frames. To use it all the same, name it with --dataset."
        )
    unchanged = (choice.classes, choice.snr) == (recipe.classes, recipe.snr)
    return data if unchanged else data.select(choice.classes, choice.snr)
