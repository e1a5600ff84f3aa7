"""Evaluating a run, and saving the evaluation beside the others."""

import os
import shlex
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from rfusat.attacks.ensemble import ATTACKS, Attack
from rfusat.attacks.threat import BUDGETS
from rfusat.data.dataset import Dataset
from rfusat.data.matching import class_map
from rfusat.errors import UserError
from rfusat.evaluation.ranks import join_ranks
from rfusat.jobs.ladder import ladder
from rfusat.jobs.results import Trial, save_results, saving
from rfusat.jobs.subjects import Choice, Data, Subject, check_fit, inherited, open_subject
from rfusat.models.catalogue import describe
from rfusat.models.hardware import pick_device
from rfusat.progress import Progress, silent
from rfusat.runs.domain import THREAT_SETTINGS, domain_of
from rfusat.runs.folder import Run, load_model
from rfusat.runs.tensors import fingerprint
from rfusat.settings import convert, setting


@dataclass(frozen=True)
class Request(Choice):
    attack: str = setting("auto", "The attack.", choices=ATTACKS)
    steps: int | None = setting(None, "Steps or queries of its first member.", low=1, high=1e6)
    step_size: float | None = setting(None, "PGD's step in radii. Default: 1/4.", low=0)
    minimal: bool = setting(False, "Also find each frame's minimal PSR.")
    ladder: bool = setting(False, "Also run the ladder of attackers, from noise to white-box.")
    transfer_from: str | None = setting(None, "Another run, for the ladder's transfer attack.")


def evaluate_run(
    run: str | os.PathLike[str] | None = None,
    *,
    dataset: Data | None = None,
    model: str | nn.Module | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> dict[str, Any]:
    """What `rfusat evaluate` does; `settings` are its flags. Returns the results document.

    A list of budgets adds a `curve`, and leaves the main figures at the run's own budget. Without
    a run, `model` is a trained model of your own, and nothing is saved.
    """
    folder = None if run is None else Run(run)
    flags = {name: value for name, value in settings.items() if value is not None}
    sweeps = _take_sweeps(single := dict(flags))
    request = Request.from_mapping(inherited(folder, single, dataset is None))
    how = Attack(request.attack, request.steps, request.step_size, request.seed, request.precision)
    # A run's step size was chosen for its own threat and number of steps.
    if folder and not flags.keys() & {*THREAT_SETTINGS, "steps", "step_size"}:
        size = folder.recipe.test_attack(request.attack).step_size
        how = Attack(request.attack, None, size, request.seed, request.precision)
    with join_ranks(pick_device(request.device)) as (ranks, device):
        progress = progress if ranks.is_first else silent
        with ranks.first_before_others():
            subject = open_subject(folder, model, dataset, request, device, progress)
        threat, data = subject.threat, subject.dataset
        source = _check_extras(subject, request, sweeps, device)
        trial = Trial(
            subject.model,
            subject.classes,
            data,
            request.split,
            subject.frames,
            how,
            ranks,
            progress,
        )
        results: dict[str, Any] = trial.results(threat) | {"left_out": subject.left_out}
        for unit, sizes in sweeps.items():
            resized = Request.from_mapping(inherited(folder, single | {unit: sizes[0]}, False))
            swept = domain_of(data).threat_for(resized)
            results["curve"] = trial.curve(swept, unit, sizes) | {"norm": swept.norm}
    if not ranks.is_first:
        return results
    if request.minimal:
        results["minimal_psr"] = trial.minimal(threat)
    if request.ladder or source:
        results["ladder"] = ladder(trial, threat, request.band, source)
    if folder:
        results["command"] = _command(folder, dataset, model, flags)
        identity = request.to_mapping() | sweeps | {"data": data.hash, "device": device.type}
        identity |= {"model": fingerprint(subject.model), "data_dir": None}
        identity |= {"factory": model} if isinstance(model, str) else {}
        sizes_label = "-".join(f"{unit}{size:g}" for unit, size in threat.budgets().items())
        label = f"{request.split}-{threat.norm}-{sizes_label}-{request.attack}"
        place, results["folder"] = folder.evaluation_folder(label, identity), None
        with saving("evaluation", progress):
            save_results(results | {"folder": str(place)}, place, folder)
            results["folder"] = str(place)
    return results


def _take_sweeps(flags: dict[str, Any]) -> dict[str, tuple[float, ...]]:
    """Remove from `flags` a budget with several values, and return it."""
    budgets = {u: convert(u, flags.pop(u), tuple[float, ...]) for u in BUDGETS if u in flags}
    if len(budgets) > 1 or () in budgets.values():
        raise UserError(f"Give one budget, or one list of them: {' or '.join(budgets)}.")
    flags |= {unit: sizes[0] for unit, sizes in budgets.items() if len(sizes) == 1}
    return {unit: sizes for unit, sizes in budgets.items() if len(sizes) > 1}


def _check_extras(
    subject: Subject, request: Request, sweeps: dict[str, tuple[float, ...]], device: Any
) -> tuple[nn.Module, Tensor] | None:
    """Refuse before any attack what would fail after it. Returns the model to transfer from."""
    domain = domain_of(subject.dataset)
    for unit, sizes in sweeps.items():
        for size in sizes:
            domain.threat_for(Request.from_mapping({unit: size}))
    if (request.ladder or request.transfer_from) and not domain.is_radio:
        raise UserError("The ladder of attackers needs I/Q data.")
    if request.minimal and subject.threat.draws:
        raise UserError("A frame has no minimal PSR against a random channel.")
    if not request.transfer_from:
        return None
    source, known = load_model(request.transfer_from), Run(request.transfer_from).card.classes
    labels = class_map(subject.classes, known)
    if (labels[subject.frames.y] < 0).any():
        raise UserError(f"{request.transfer_from} lacks some classes. Select with --classes.")
    check_fit(source.to(device), subject.frames, len(known))
    return source, labels


def _command(run: Run, dataset: Data | None, model: object, flags: dict[str, Any]) -> str:
    words = ["rfusat", "evaluate", str(run.path)]
    data = dataset.name if isinstance(dataset, Dataset) else dataset and os.fspath(dataset)
    if isinstance(model, nn.Module):
        model = describe(model)["model"]
    for name, value in {"dataset": data, "model": model, **flags}.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, list | tuple | range):
            value = ",".join(map(str, value))
        if value is not None and value is not False:
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)
