"""What `evaluate` and `audit` work on: a run, or a user's model, with data and a threat."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rfusat.attacks.threat import BUDGETS, Threat, override
from rfusat.data.dataset import Dataset, Split
from rfusat.data.matching import relabel
from rfusat.data.sources.request import Selection
from rfusat.data.splitting import SPLITS
from rfusat.errors import UserError
from rfusat.jobs.datasets import load_dataset
from rfusat.models.catalogue import build_model, is_factory
from rfusat.models.hardware import to_model
from rfusat.models.modes import deterministic
from rfusat.progress import Progress
from rfusat.runs.domain import THREAT_SETTINGS, ThreatChoice, domain_of
from rfusat.runs.folder import Run, load_model
from rfusat.runs.recipe import Machine
from rfusat.settings import setting

IN_MEMORY = "(a Dataset passed in Python)"
Data = str | os.PathLike[str] | Dataset


@dataclass(frozen=True)
class Choice(Machine, ThreatChoice, Selection):
    split: str = setting("test", "The frames to attack.", choices=(*SPLITS, "all"))
    frames: int | None = setting(None, "Use only a fixed sample of this many.", low=1)
    seed: int = setting(0, "Fixes the attacks. Default: the run's.", low=0, high=2**32)


@dataclass(frozen=True)
class Subject:
    run: Run | None
    model: nn.Module
    classes: list[str]
    dataset: Dataset
    frames: Split
    left_out: list[str]
    threat: Threat


def inherited(run: Run | None, flags: dict[str, Any], own_data: bool) -> dict[str, Any]:
    """`flags` over the run's threat and seed and, on its own data, its selection."""
    if run is None:
        return flags
    names = {*THREAT_SETTINGS, "seed", "data_dir", "frame_length"}
    if own_data:
        names |= {"classes", "snr"}
    if flags.keys() & BUDGETS:
        names.remove("norm")  # a PSR means ℓ2 and an ε means ℓ∞
    return override({k: v for k, v in run.recipe.to_mapping().items() if k in names}, flags)


def open_dataset(name: Data, choice: Any, progress: Progress) -> Dataset:
    """The part of a dataset that `choice`, a `Selection` and a `Machine`, asks for."""
    if isinstance(name, Dataset):
        return name.select(choice.classes, choice.snr)
    if name == IN_MEMORY:
        raise UserError("This run's data were passed in Python. Name a dataset with --dataset.")
    options = {key: getattr(choice, key) for key in ("data_dir", "classes", "snr", "frame_length")}
    return load_dataset(name if isinstance(name, str) else Path(name), **options, progress=progress)


def open_subject(
    run: Run | None,
    model: str | nn.Module | None,
    dataset: Data | None,
    choice: Choice,
    device: torch.device,
    progress: Progress,
) -> Subject:
    if run:
        network, classes = load_model(run, model), list(run.card.classes)
        data = (
            _own_data(run, choice, progress)
            if dataset is None
            else open_dataset(dataset, choice, progress)
        )
    elif model is None or dataset is None or (isinstance(model, str) and not is_factory(model)):
        raise UserError("Give a run, or a trained --model package.module:factory and a --dataset.")
    else:
        data = open_dataset(dataset, choice, progress)
        network = (
            model if isinstance(model, nn.Module) else build_model(model, data.shape, data.classes)
        )
        classes = list(getattr(network, "classes", data.classes))
    frames, left_out = relabel(data.split(choice.split), data.classes, classes)
    if left_out:
        progress(f"Left out, as the model has no such class: {', '.join(left_out)}", 0, 0)
    if choice.frames:
        frames = frames.sample(choice.frames)
    check_fit(network.to(device), frames, len(classes))
    return Subject(
        run, network, classes, data, frames, left_out, domain_of(data).threat_for(choice)
    )


def check_fit(model: nn.Module, frames: Split, classes: int) -> None:
    """Refuse a model that does not give one logit per class for these frames."""
    x = to_model(frames.x[:2], model)
    try:
        with torch.no_grad(), deterministic(model):
            logits = model(x.clone())
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise UserError(
            f"The model cannot take samples of shape {list(x.shape[1:])}: {error}"
        ) from error
    if getattr(logits, "shape", None) != (len(x), classes):
        raise UserError(f"The model must return one tensor of logits, [samples, {classes}].")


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
