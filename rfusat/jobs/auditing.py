"""Auditing a run or a model for masked gradients."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from rfusat.attacks.ensemble import under_attack
from rfusat.attacks.threat import Threat
from rfusat.defenses.objective import Defense, Objective
from rfusat.errors import UserError
from rfusat.evaluation.accuracy import Block
from rfusat.evaluation.audit import Audit, audit_model
from rfusat.jobs.results import saving
from rfusat.jobs.subjects import Choice, Data, inherited, open_subject
from rfusat.models.catalogue import build_model
from rfusat.models.hardware import pick_device
from rfusat.progress import Progress, silent
from rfusat.reports.page import write_report
from rfusat.runs.folder import Run, write_json
from rfusat.training.loop import Trainer, seeded
from rfusat.training.optimizers import Plan

FRAMES = 500
_SURROGATE_PLAN = Plan(epochs=20, batch_size=64)


def audit(
    run: str | os.PathLike[str] | nn.Module | None = None,
    x: Tensor | None = None,
    y: Tensor | None = None,
    threat: Threat | None = None,
    *,
    dataset: Data | None = None,
    model: str | nn.Module | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Audit:
    """`audit(run, **flags)` does what `rfusat audit` does. `audit(model, x, y, threat)` audits
    any model on your own samples."""
    flags = {name: value for name, value in settings.items() if value is not None}
    if isinstance(run, nn.Module):
        if x is None or y is None:
            raise UserError("To audit a model, give samples: audit(model, x, y, threat).")
        if extra := flags.keys() - {"seed"}:
            raise UserError(f"audit(model, x, y, threat) takes no {min(extra)}: only seed.")
        seed = Choice.from_mapping(flags).seed
        return _with_surrogate(run, Block(x, y), threat or Threat(), seed, progress)
    folder = None if run is None else Run(run)
    choice = Choice.from_mapping({"frames": FRAMES} | inherited(folder, flags, dataset is None))
    subject = open_subject(folder, model, dataset, choice, pick_device(choice.device), progress)
    own_model = folder and model in (None, folder.recipe.model)
    is_default = own_model and dataset is None and threat is None and not flags
    # Masking is the model's own fault, and shows best with nothing between it and the attacker.
    threat = threat or subject.threat
    plain = Threat(threat.norm, **threat.budgets(), bounds=threat.bounds)
    frames = Block(subject.frames.x, subject.frames.y, subject.frames.snr)
    result = _with_surrogate(subject.model, frames, plain, choice.seed, progress)
    if folder and is_default:
        with saving("audit", progress):
            write_json(folder.path / "audit.json", result.to_dict())
            write_report(folder)
    return result


def _with_surrogate(
    model: nn.Module, frames: Block, threat: Threat, seed: int, progress: Progress
) -> Audit:
    """Audit with a compact model, taught the audited model's answers, as the source of transfer."""
    with under_attack(model, frames.x, frames.y) as batch:
        lesson = Block(batch.x.float(), batch.predicted)
        classes = batch.clean.shape[1]
    surrogate = None
    if lesson.x.ndim in (3, 4) and len(lesson.x) > 1:
        with seeded(seed, torch.device("cpu")):
            student = build_model("compact", lesson.x.shape[1:], classes).to(lesson.x.device)
        objective = Objective(student, Defense(method="natural"), Threat())
        trainer = Trainer(objective, _SURROGATE_PLAN, len(lesson.x))
        for epoch in range(trainer.epochs):
            trainer.train_epoch(epoch, lambda _: [lesson])
        surrogate = student, batch.y
    return audit_model(model, frames.x, frames.y, threat, frames.snr, surrogate, seed, progress)
