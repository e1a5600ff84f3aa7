"""From a grid to its jobs, with every check that can be made before the first of them starts."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from rfusat.attacks.ensemble import Attack
from rfusat.data.dataset import Dataset
from rfusat.errors import UserError
from rfusat.jobs import preparing
from rfusat.jobs.datasets import load_dataset
from rfusat.jobs.evaluating import Request
from rfusat.jobs.subjects import inherited
from rfusat.models.catalogue import is_factory
from rfusat.models.hardware import pick_device
from rfusat.progress import Progress
from rfusat.runs.domain import domain_of
from rfusat.runs.folder import Run, slug
from rfusat.runs.recipe import Recipe
from rfusat.settings import convert
from rfusat.studies.estimate import Estimator
from rfusat.studies.grid import Cell, Grid
from rfusat.studies.job import Job


@dataclass(frozen=True)
class Entry:
    """A cell with its jobs, by seed. Entries with equal `conditions` can be ranked."""

    cell: Cell
    recipe: Recipe
    conditions: str
    jobs: dict[int, Job]
    seconds: dict[int, float]


def plan(
    grid: Grid,
    out: Path,
    allowed_models: Collection[str],
    estimator: Estimator | None,
    local: bool,
    progress: Progress,
) -> list[Entry]:
    @lru_cache(maxsize=1)
    def whole_dataset(name: str, data_dir: str | None, frame_length: int) -> Dataset:
        return load_dataset(name, data_dir=data_dir, frame_length=frame_length, progress=progress)

    cells, entries = grid.cells(), {}
    _check_folders(cells)
    # Names and ranges come first, because they need no data.
    known = [_first_values(cell, grid, allowed_models, local) for cell in cells]
    by_dataset = sorted(range(len(cells)), key=lambda index: str(known[index].get("dataset")))
    for done, index in enumerate(by_dataset, 1):
        cell, values = cells[index], known[index]
        with _blaming(cell):
            early = Recipe.from_mapping(values)
            whole = whole_dataset(early.dataset, early.data_dir, early.frame_length)
            named = cell.settings.get("recipe")
            recipe, data = preparing.final_recipe(named, values, whole, progress)
            recipe = replace(recipe, dataset=early.dataset)
            entries[index] = _entry(cell, grid, recipe, data, out, estimator)
        progress("Checking the study", done, len(cells))
    planned = [entries[index] for index in range(len(cells))]
    _check_baselines(grid, planned)
    return planned


def folder_name(choices: Collection[str]) -> str:
    """A digest keeps apart the names that differ only in what a folder's name cannot hold."""
    name = "-".join(choices).replace("=", "-") or "base"
    digest = hashlib.sha256(name.encode()).hexdigest()[:6]
    return name if slug(name) == name else f"{slug(name)}-{digest}"


@contextmanager
def _blaming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"In the configuration {cell.name!r}: {error}") from error


def _check_folders(cells: list[Cell]) -> None:
    owners: dict[str, Cell] = {}
    for cell in cells:
        other = owners.setdefault(folder_name(cell.choices.values()).casefold(), cell)
        if other is not cell:
            raise UserError(f"{other.name!r} and {cell.name!r} would share a folder. Rename one.")


def _first_values(
    cell: Cell, grid: Grid, allowed_models: Collection[str], local: bool
) -> dict[str, Any]:
    flags = dict(cell.settings)
    with _blaming(cell):
        if is_factory(model := str(flags.get("model"))) and model not in allowed_models:
            raise UserError(
                f"The model {model!r} is code, and rfusat runs no code that only a file names. "
                f"If you trust it, add --allow-model {model}."
            )
        named = convert("recipe", flags.pop("recipe", None), str | None)
        values = preparing.first_recipe(named, flags, None)
        for seed in min(grid.seeds), max(grid.seeds):
            recipe = Recipe.from_mapping(values | {"seed": seed})
        for evaluation in grid.evaluations:
            Request.from_mapping(evaluation)
        if local:
            pick_device(recipe.device)
    return values


def _entry(
    cell: Cell, grid: Grid, recipe: Recipe, data: Dataset, out: Path, estimator: Estimator | None
) -> Entry:
    card, threat = preparing.card_of(data), domain_of(data).threat_for(recipe)
    attack = recipe.test_attack(recipe.attack)
    attack.members(threat)
    for evaluation in grid.evaluations:
        _check_evaluation(evaluation, recipe, data)
    model = preparing.starting_model(recipe, card, data, None, True)
    jobs, name = {}, folder_name(cell.choices.values())
    for seed in grid.seeds:
        run = Run(out / "runs" / name / f"seed-{seed}")
        preparing.check_writable(run, resume=True, overwrite=False)
        if run.config.is_file():
            try:
                preparing.check_same(run, replace(recipe, seed=seed), card)
            except UserError as error:
                raise UserError(f"{error} Remove that folder, or choose another --out.") from error
        log = out / "logs" / f"{name}-seed-{seed}.log"
        jobs[seed] = Job.of(run.path, log, cell.settings | {"seed": seed}, grid.evaluations)
    seconds = estimator.seconds(jobs, recipe, data, model) if estimator else {}
    conditions = repr((card.data_hash, threat.to_mapping(), attack.method, attack.step_size))
    return Entry(cell, recipe, conditions, jobs, seconds)


def _check_evaluation(evaluation: dict[str, Any], recipe: Recipe, data: Dataset) -> None:
    future = Run("")
    future.recipe = recipe
    request = Request.from_mapping(inherited(future, evaluation, own_data=True))
    threat = domain_of(data).threat_for(request)
    Attack(request.attack, request.steps, request.step_size).members(threat)
    data.select(request.classes, request.snr)


def _check_baselines(grid: Grid, entries: list[Entry]) -> None:
    conditions = {tuple(entry.cell.choices.items()): entry.conditions for entry in entries}
    for entry in entries:
        baseline = tuple((entry.cell.choices | (grid.baseline or {})).items())
        if conditions.get(baseline, entry.conditions) != entry.conditions:
            raise UserError(
                f"{entry.cell.name!r} and its baseline differ in their data, threat or attack, "
                "so they cannot be ranked. Put the baseline on another axis."
            )
