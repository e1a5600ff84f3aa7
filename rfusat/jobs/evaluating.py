"""Evaluating a run, and saving the evaluation beside the others."""

import os
import shlex
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from rfusat.attacks.catalogue import ATTACKS, Attack
from rfusat.attacks.encounter import Encounter
from rfusat.compute.devices import pick_device
from rfusat.compute.ranks import join_ranks
from rfusat.data.dataset import Dataset
from rfusat.data.matching import class_map, relabel
from rfusat.errors import UserError
from rfusat.evaluation.ladder import FITTING_FRAMES, MAX_FRAMES, Ladder, climb
from rfusat.jobs.opening import Data
from rfusat.jobs.saving import save_results, saving
from rfusat.jobs.trial import Choice, Trial, fitted, open_trial, probed
from rfusat.models.catalogue import describe
from rfusat.progress import Progress, silent
from rfusat.runs.domain import ThreatChoice, domain_of
from rfusat.runs.folder import Run, load_model
from rfusat.runs.resolving import inherited
from rfusat.runs.tensors import fingerprint
from rfusat.settings import convert, given, setting
from rfusat.threats.budget import BUDGETS
from rfusat.threats.threat import Threat


@dataclass(frozen=True)
class Examination(Choice):
    attack: str = setting("auto", "The attack.", choices=ATTACKS)
    steps: int | None = setting(None, "Steps or queries of its first member.", low=1, high=1e6)
    step_size: float | None = setting(None, "PGD's step in radii. Default: 1/4.", low=0)
    minimal: bool = setting(False, "Also find each frame's minimal PSR.")
    ladder: bool = setting(False, "Also run the ladder of attackers, from noise to white-box.")
    transfer_from: str | None = setting(None, "Another run, for the ladder's transfer attack.")

    @property
    def how(self) -> Attack:
        return Attack(self.attack, self.steps, self.step_size, self.seed, self.precision)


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
    folder, flags = None if run is None else Run(run), given(settings)
    recipe, sweeps = folder.recipe if folder else None, _take_sweeps(single := dict(flags))
    # The first holds the main figures, and the others the curve.
    changes = [{}, *({unit: size} for unit in sweeps for size in sorted(set(sweeps[unit])))]
    asked, *points = (
        Examination.from_mapping(inherited(recipe, single | change, dataset is None))
        for change in changes
    )
    how = asked.how
    # A run's step size was chosen for its own threat and number of steps.
    if recipe and not flags.keys() & {*ThreatChoice.names(), "steps", "step_size"}:
        how = replace(how, step_size=recipe.test_attack(asked.attack).step_size)
    with join_ranks(pick_device(asked.device)) as (ranks, device):
        progress = progress if ranks.is_first else silent
        with ranks.first_before_others():
            trial = open_trial(folder, model, dataset, asked, device, progress)
        trial = replace(trial, ranks=ranks)
        threat, *swept = map(domain_of(trial.dataset).threat_for, (asked, *points))
        source = _check_extras(trial, asked, threat)
        results = trial.results(threat, how)
        if swept:
            results = replace(results, curve=trial.measure(swept, how, how.is_monotone(threat)))
    if ranks.is_first and asked.minimal:
        results = replace(results, minimal_psr=trial.minimal_psr(threat, how))
    if ranks.is_first and (asked.ladder or source):
        results = replace(results, ladder=_ladder(trial, asked, threat, source))
    if not (folder and ranks.is_first):
        return results.document()
    results = replace(results, command=_command(folder, dataset, model, flags))
    identity = asked.to_mapping() | sweeps | {"data": trial.dataset.hash, "device": device.type}
    identity |= {"model": fingerprint(trial.network.model), "data_dir": None}
    identity |= {"factory": model} if isinstance(model, str) else {}
    ((unit, size),) = threat.budgets().items()
    label = f"{asked.split}-{threat.norm}-{unit}{size:g}-{asked.attack}"
    place = folder.evaluation_folder(label, identity)
    document = results.document() | {"folder": str(place)}
    with saving("evaluation", progress):
        save_results(results, document, place, folder)
        return document
    return document | {"folder": None}


def _take_sweeps(flags: dict[str, Any]) -> dict[str, tuple[float, ...]]:
    """Remove from `flags` a budget with several values, and return it."""
    budgets = {u: convert(u, flags.pop(u), tuple[float, ...]) for u in BUDGETS if u in flags}
    if len(budgets) > 1 or () in budgets.values():
        raise UserError(f"Give one budget, or one list of them: {' or '.join(budgets)}.")
    flags |= {unit: sizes[0] for unit, sizes in budgets.items() if len(sizes) == 1}
    return {unit: sizes for unit, sizes in budgets.items() if len(sizes) > 1}


def _check_extras(trial: Trial, asked: Examination, threat: Threat) -> Encounter | None:
    """Refuse before any attack what would fail after it. Returns the model to transfer from."""
    if (asked.ladder or asked.transfer_from) and not domain_of(trial.dataset).is_radio:
        raise UserError("The ladder of attackers needs I/Q data.")
    if asked.minimal and not threat.channel.is_known:
        raise UserError("A frame has no minimal PSR against a random channel.")
    if not asked.transfer_from:
        return None
    known = Run(asked.transfer_from).card.classes_for(trial.dataset)
    frames = trial.frames.sample(MAX_FRAMES)
    labels = class_map(trial.classes, known)[frames.y]
    if (labels < 0).any():
        raise UserError(f"{asked.transfer_from} lacks some classes. Select with --classes.")
    source = load_model(asked.transfer_from).to(trial.network.probes.device)
    subject = probed(fitted(source, frames, known), frames, threat, asked.seed)
    return Encounter(subject, replace(frames, y=labels))


def _ladder(trial: Trial, asked: Examination, threat: Threat, source: Encounter | None) -> Ladder:
    train, _ = relabel(trial.dataset.train, trial.dataset.classes, trial.classes)
    tested = Encounter(trial.subject, trial.frames.sample(MAX_FRAMES))
    fitting = Encounter(trial.subject, train.sample(FITTING_FRAMES))
    limits = domain_of(trial.dataset).limits(asked)
    return climb(tested, fitting, source, threat, limits, asked.how, trial.progress)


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
