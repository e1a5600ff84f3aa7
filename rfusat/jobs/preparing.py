"""From what the user asked for to a recipe, a folder and a model, before any training."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rfusat.attacks.threat import override
from rfusat.data.dataset import Dataset
from rfusat.data.sources.catalogue import NAMED, data_folder
from rfusat.errors import UserError
from rfusat.jobs.datasets import locate
from rfusat.jobs.results import SAMPLE_FRAMES
from rfusat.jobs.subjects import IN_MEMORY, Data, check_fit, open_dataset
from rfusat.models.catalogue import default_normalization, is_factory
from rfusat.progress import Progress
from rfusat.runs.domain import domain_of
from rfusat.runs.folder import Card, Run, new_model, slug
from rfusat.runs.recipe import RECIPES, Recipe, read_recipe, with_flags
from rfusat.runs.tensors import load_tensors, load_weights
from rfusat.training.loop import seeded

_ARCHITECTURE = ("model", "normalize", "euler_steps")
# These may change on resuming. The data are compared by their hash, not by their place.
INCIDENTAL = ("dataset", "data_dir", "device", "compile")


def first_recipe(
    name: str | os.PathLike[str] | None, flags: dict[str, Any], resumed: Run | None
) -> dict[str, Any]:
    """The checked settings that are known before the data are: a file's, under the flags."""
    stored = read_recipe(resumed.config)[0] if resumed else {}
    if name is not None and name not in RECIPES:
        stored = override(stored, read_recipe(Path(name))[0])
    values = with_flags(stored, flags)
    if (init := Recipe.from_mapping(values).init) and not resumed:
        parent = Run(init).recipe.to_mapping()
        values = with_flags({k: parent[k] for k in _ARCHITECTURE if k in parent}, values)
    return values


def final_recipe(
    name: object, values: dict[str, Any], dataset: Data | None, progress: Progress
) -> tuple[Recipe, Dataset]:
    """Load the data, and settle everything that depends on them."""
    recipe = Recipe.from_mapping(values)
    source = recipe.dataset if dataset is None else dataset
    data = open_dataset(source, recipe, progress)
    if name in RECIPES:
        recipe = Recipe.from_mapping(override(RECIPES[str(name)](data.source, recipe), values))
    settled: dict[str, Any] = domain_of(data).threat_for(recipe).budgets()
    settled["epochs"] = recipe.epochs_for(len(data.train))
    settled["batch_size"] = recipe.batch_for(len(data.train))
    if not is_factory(recipe.model):
        settled["normalize"] = recipe.normalize or default_normalization(data.shape)
    if isinstance(source, Dataset):
        settled["dataset"] = IN_MEMORY
    elif isinstance(source, str) and source.lower() in NAMED:
        settled |= {"dataset": source, "data_dir": str(data_folder(recipe.data_dir).resolve())}
    else:
        settled["dataset"] = str(locate(Path(source), recipe.data_dir).resolve())
    if recipe.init:
        settled["init"] = str(Path(recipe.init).resolve())
    return replace(recipe, **settled), data


def card_of(data: Dataset) -> Card:
    rates = data.sample_rate, data.samples_per_symbol
    return Card(tuple(data.classes), data.shape, data.source, data.hash, *rates)


def default_folder(recipe: Recipe, data: Dataset, resume: bool) -> Path:
    """runs/DATASET-METHOD-CONDITION, numbered to be new or, to resume, the latest such."""
    name = slug("-".join([data.name, recipe.method, str(recipe.ulam)]).removesuffix("-none"))
    latest = None
    for number in count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        if not path.exists():
            break
        latest = path
    return latest if resume and latest else path


def check_writable(run: Run, resume: bool, overwrite: bool) -> None:
    if run.path.exists() and not run.path.is_dir():
        raise UserError(f"{run.path} is a file. Give a folder as --out.")
    if run.is_taken and not run.is_run:
        raise UserError(f"{run.path} holds other files and is not a run. Choose another --out.")
    if run.is_taken and not (resume or overwrite):
        raise UserError(
            f"{run.path} is a run already. Add --resume to continue it or --overwrite to replace "
            "it, or choose another --out."
        )
    if resume and run.weights.is_file() and not run.checkpoint.is_file():
        raise UserError(
            f"{run.path} has a model but no {run.checkpoint.name} to continue from. Fine-tune it "
            "into another --out with --init, or replace it with --overwrite."
        )


def check_same(run: Run, recipe: Recipe, card: Card) -> None:
    """Refuse to resume `run` as anything but what it was."""
    differences = [
        f"{name} was {was!r} and is now {getattr(recipe, name)!r}"
        for name, was in vars(run.recipe).items()
        if name not in INCIDENTAL and was != getattr(recipe, name)
    ]
    if card.data_hash != run.card.data_hash:
        differences.append(f"the data in {recipe.dataset} are not those it was trained on")
    if differences:
        raise UserError(f"Cannot resume {run.path}: {'; '.join(differences)}.")


def starting_model(
    recipe: Recipe, card: Card, data: Dataset, given: nn.Module | None, fresh: bool
) -> nn.Module:
    """`given` or a new model. A `fresh` run with `init` takes over that run's weights."""
    scale = (
        float(data.train.sample(10 * SAMPLE_FRAMES).x.double().square().mean().sqrt())
        if recipe.normalize == "dataset"
        else 1.0
    )
    with seeded(recipe.seed, torch.device("cpu")):
        model = new_model(recipe, card, scale or 1.0) if given is None else given
        check_fit(model, data.train, len(card.classes))
    types = {parameter.dtype for parameter in model.parameters() if parameter.requires_grad}
    if not types:
        raise UserError("The model has no parameters to train.")
    if any(dtype.is_floating_point and dtype != torch.float32 for dtype in types):
        raise UserError("Training needs a float32 model. Pass model.float().")
    if recipe.init and fresh:
        _inherit(model, Run(recipe.init), card)
    return model


def _inherit(model: nn.Module, parent: Run, card: Card) -> None:
    """Copy the parent's weights but for its input scale and, if the classes differ, its head."""
    renewed = ["normalize.scale"]
    if parent.card.classes != card.classes:
        layers = [name for name, layer in model.named_modules() if list(layer.parameters(False))]
        renewed += [f"{layers[-1]}.{kind}".lstrip(".") for kind in ("weight", "bias")]
    own = {name: tensor for name, tensor in model.state_dict().items() if name in renewed}
    load_weights(model, load_tensors(parent.weights)[0] | own, parent.weights)
