"""Training a run: its epochs, its checkpoints and its final evaluation."""

import copy
import os
import shlex
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from rfusat.attacks.victim import allows_bf16
from rfusat.data.dataset import Dataset
from rfusat.defenses.calibration import MIN_SAMPLES_PER_CLASS, robust_biases
from rfusat.defenses.objective import Objective
from rfusat.errors import UserError
from rfusat.evaluation.accuracy import each_column, measure
from rfusat.evaluation.ranks import Ranks, join_ranks
from rfusat.evaluation.stability import History, best_epoch, collapse, stability, ulam_residuals
from rfusat.files import sole_writer
from rfusat.jobs import preparing
from rfusat.jobs.results import SAMPLE_FRAMES, Trial, save_results
from rfusat.jobs.subjects import Data
from rfusat.models.catalogue import describe, is_factory
from rfusat.models.classifier import Classifier
from rfusat.models.hardware import pick_device
from rfusat.progress import Progress, silent
from rfusat.runs.domain import domain_of
from rfusat.runs.folder import Run
from rfusat.runs.recipe import Recipe
from rfusat.runs.tensors import load_tensors, save_tensors, snapshot
from rfusat.training.loop import Trainer, section

# Under a one-cycle schedule, Best and Final of fewer epochs would measure only the schedule.
LONG_ONE_CYCLE_EPOCHS, LONG_EPOCHS = 50, 10
_EPOCH_LINE = "Epoch {epoch}: loss {loss:.3f}; validation {natural:.1%}, under PGD-20 {robust:.1%}"


def train(
    dataset: Data | None = None,
    *,
    model: str | nn.Module | None = None,
    recipe: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> Run:
    """What `rfusat train` does; `settings` are its flags. The run has `.path` and `.results`.

    A `model` of your own is trained in place, and ends with the weights of the epoch kept.
    """
    if resume and overwrite:
        raise UserError("Give --resume or --overwrite, not both.")
    given = model if isinstance(model, nn.Module) else None
    named = {"model": model} if given is None else describe(given)
    flags = {name: value for name, value in (settings | named).items() if value is not None}
    run = None if out is None else Run(out)
    resumed = run if run and resume and run.config.is_file() else None
    values = preparing.first_recipe(recipe, flags, resumed)
    device = pick_device(Recipe.from_mapping(values).device)
    with join_ranks(device) as (ranks, device), ExitStack() as held:
        progress = progress if ranks.is_first else silent
        if run and ranks.is_first:
            preparing.check_writable(run, resume, overwrite)
        with ranks.first_before_others():
            chosen, data = preparing.final_recipe(recipe, values, dataset, progress)
        if chosen.samples_per_step(len(data.train)) < 2 * ranks.size:
            raise UserError(f"A batch needs two samples for each of the {ranks.size} processes.")
        card = preparing.card_of(data)
        run = run or Run(ranks.gather(preparing.default_folder(chosen, data, resume))[0])
        continues = resume and run.checkpoint.is_file()
        network = preparing.starting_model(chosen, card, data, given, not continues)
        job = _Job(run, chosen, data, network.to(device), ranks, progress)
        with ranks.first_before_others():
            if ranks.is_first:
                held.enter_context(sole_writer(run.path))
                preparing.check_writable(run, resume, overwrite)
                if resume and run.config.is_file():
                    preparing.check_same(run, chosen, card)
                else:
                    run.clear()
                run.write_config(chosen, card)
        history = job.fit(continues)
        job.finish(history)
        ranks.gather(None)
    return run


@dataclass
class _Job:
    run: Run
    recipe: Recipe
    data: Dataset
    model: nn.Module
    ranks: Ranks
    progress: Progress

    def __post_init__(self) -> None:
        recipe, self.domain = self.recipe, domain_of(self.data)
        self.threat = self.domain.threat_for(recipe)
        recipe.test_attack(recipe.attack).members(self.threat)
        self.device = next(self.model.parameters()).device
        self.judged_by = "robust" if recipe.is_adversarial else "natural"
        held_out = self.data.validation.sample(2 * SAMPLE_FRAMES)
        self.validation = each_column(held_out, lambda column: column[:SAMPLE_FRAMES])
        self.spare = each_column(held_out, lambda column: column[SAMPLE_FRAMES:])
        enough = len(self.spare.y) >= MIN_SAMPLES_PER_CLASS * len(self.data.classes)
        wanted = recipe.calibrate and recipe.is_adversarial
        self.calibrates = wanted and enough and isinstance(self.model, Classifier)
        x = self.validation.x.to(self.device)
        radius = self.threat.radius(x, self.validation.snr)
        bf16 = allows_bf16(recipe.precision, self.threat, x, radius)
        objective = Objective(
            self.model, recipe, self.threat, self.domain.scale, bf16, recipe.compile
        )
        self.trainer = Trainer(
            objective, recipe, len(self.data.train), self.domain.augment, self.ranks
        )
        psr = float(self.threat.implied_psr(x, self.validation.snr).nanmedian())
        implied = "" if self.threat.psr is not None else f" (median PSR {psr:.1f} dB)"
        self.summary = (
            f"Training {self.run.path}: {recipe.model}, {recipe.method}, Ulam {recipe.ulam}, "
            f"against {self.threat}{implied}; "
            f"{recipe.epochs} epoch{'' if recipe.epochs == 1 else 's'} of "
            f"{len(self.data.train):,} samples on {self.device.type} "
            f"in {'bf16' if bf16 else 'float32'}"
        )

    def fit(self, continues: bool) -> list[dict[str, float]]:
        """Train the epochs that remain, and leave the kept one's weights in the model."""
        trainer, train = self.trainer, self.data.train
        history: list[dict[str, float]] = []
        self.progress(self.summary, 0, 0)
        if continues:
            history, best = self._restore()
        if not train.on_disk:
            train = replace(train, x=train.x.to(self.device), y=train.y.to(self.device))
        for epoch in range(len(history), trainer.epochs):
            started = time.perf_counter()
            loss = trainer.train_epoch(epoch, train.blocks, self.progress)
            row = {
                "epoch": epoch + 1,
                "loss": loss,
                "seconds": round(time.perf_counter() - started, 3),
            }
            candidate = self._calibrated(trainer.result)
            history.append(row | self._validate(candidate))
            if self._kept(history) is history[-1]:
                best = snapshot(candidate.state_dict())
            if self.ranks.is_first:
                # The checkpoint holds everything, so a kill between these writes loses nothing.
                state = trainer.state() | {f"best/{name}": t for name, t in best.items()}
                save_tensors(self.run.checkpoint, state, history)
                self._publish(history, best)
            self.progress(_EPOCH_LINE.format(**history[-1]), 0, 0)
        self.model.load_state_dict(best)
        self.model.eval().zero_grad()
        return history

    def finish(self, history: list[dict[str, float]]) -> None:
        recipe, data, threat = self.recipe, self.data, self.threat
        how = recipe.test_attack(recipe.attack)
        self.progress(f"Evaluating {len(data.test):,} test samples with {how.method}", 0, 0)
        trial = Trial(
            self.model, data.classes, data, "test", data.test, how, self.ranks, self.progress
        )
        results = trial.results(threat)
        if not self.ranks.is_first:
            return
        sample = data.test.sample(SAMPLE_FRAMES // 4)
        radius = threat.radius(sample.x, sample.snr)
        results["ulam_residuals"] = ulam_residuals(
            self.model, sample.x, sample.y, radius, threat, self.domain.scale, recipe.ulam_norm
        )
        long = LONG_ONE_CYCLE_EPOCHS if recipe.schedule == "one-cycle" else LONG_EPOCHS
        results |= {
            "history": history,
            "best_epoch": best_epoch(history, self.judged_by)["epoch"],
            "kept_epoch": self._kept(history)["epoch"],
            "stability": stability(history, self.judged_by) if len(history) >= long else None,
            "collapse": collapse(history, self.judged_by),
        }
        own = ["--model", recipe.model] if is_factory(recipe.model) else []
        results["command"] = shlex.join(["rfusat", "train", "--recipe", str(self.run.config), *own])
        save_results(results, self.run.path, self.run)

    def _kept(self, history: History) -> Mapping[str, float]:
        if self.recipe.keep == "last":
            return history[-1]
        if self.calibrates:
            # Biases trade one accuracy for the other, so neither can choose alone.
            return best_epoch(history, "natural", "robust")
        return best_epoch(history, self.judged_by)

    def _calibrated(self, model: Any) -> nn.Module:
        """A copy with biases tuned on spare validation samples, if the run is one for that."""
        if not self.calibrates:
            return model
        x, y, snr = self.spare
        radius = self.threat.radius(x, snr)
        biases = robust_biases(model, x, y, radius, self.threat, self.recipe.precision)
        model = copy.deepcopy(model)
        model.head.bias.data += self.ranks.gather(biases)[0].to(self.device)
        return model

    def _validate(self, model: nn.Module) -> dict[str, float]:
        how = self.recipe.test_attack("pgd")
        (found,) = measure(model, [self.validation], [self.threat], how, ranks=self.ranks)
        return {"natural": found.natural, "robust": found.robust}

    def _restore(self) -> tuple[list[dict[str, float]], dict[str, torch.Tensor]]:
        state, history = load_tensors(self.run.checkpoint)
        try:
            self.trainer.restore(state)
            best_epoch(history, self.judged_by)
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            raise UserError(f"{self.run.checkpoint} is damaged, or from another run.") from error
        best = section(state, "best")
        if self.ranks.is_first:
            self._publish(history, best)
        self.progress(f"Resuming after epoch {len(history)}", 0, 0)
        return history, best

    def _publish(self, history: list[dict[str, float]], best: dict[str, torch.Tensor]) -> None:
        save_tensors(self.run.weights, best)
        self.run.write_history(history)
