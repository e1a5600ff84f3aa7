"""How long runs will take, from a few steps timed on this machine."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from rfusat.attacks.ensemble import ONE_SHOT_ATTACKS
from rfusat.attacks.pgd import STEPS, last_iterate
from rfusat.attacks.victim import Victim, allows_bf16
from rfusat.data.dataset import Dataset
from rfusat.jobs.results import SAMPLE_FRAMES
from rfusat.jobs.training import train
from rfusat.models.hardware import pick_device
from rfusat.runs.domain import domain_of
from rfusat.runs.folder import Run
from rfusat.runs.recipe import Recipe
from rfusat.studies.job import Job

_TIMED_STEPS = 3  # the first of them warms up
_FIRST_BATCH = 4
_PROBE_SECONDS = 0.4


class _Timed(Exception):
    """Ends a training whose steps have been timed."""


@dataclass
class Estimator:
    """Counts training, validation and at most PGD-20 on the test split, on `threads` threads."""

    threads: int
    _attack_seconds: dict[object, float] = field(default_factory=dict)

    def seconds(
        self, jobs: Mapping[int, Job], recipe: Recipe, data: Dataset, model: nn.Module
    ) -> dict[int, float]:
        """What remains of each of one configuration's jobs."""
        waiting = {seed: job for seed, job in jobs.items() if not job.is_trained}
        if not waiting:
            return {}
        device = "cpu" if recipe.device == "cpu" else "auto"
        probe = next(iter(waiting.values())).settings | {"device": device, "compile": False}
        probe |= {"dataset": data, "epochs": _TIMED_STEPS}
        batch = recipe.samples_per_step(len(data.train))
        key = recipe.model, recipe.euler_steps, recipe.precision, device, data.shape
        with _threads(self.threads):
            sample = _per_sample(lambda size: _step_seconds(probe | {"batch_size": size}), batch)
            if key not in self._attack_seconds:
                model = model.to(pick_device(device)).eval()
                self._attack_seconds[key] = _per_sample(
                    lambda size: _pgd_seconds(model, recipe, data, size), len(data.test)
                )
        attack = self._attack_seconds[key]
        epoch = sample * len(data.train) + attack * min(len(data.validation), SAMPLE_FRAMES)
        epochs = recipe.epochs_for(len(data.train))
        final = attack * len(data.test) / (STEPS if recipe.attack in ONE_SHOT_ATTACKS else 1)
        return {
            seed: (epochs - _epochs_done(Run(job.folder))) * epoch + final
            for seed, job in waiting.items()
        }


def _per_sample(seconds_of: Callable[[int], float], samples: int) -> float:
    """Timed on a batch that grows towards `samples` for as long as it stays quick."""
    size = min(_FIRST_BATCH, samples)
    while True:
        seconds = seconds_of(size)
        larger = min(samples, int(size * _PROBE_SECONDS / seconds))
        if larger < min(2 * size, samples) or size == samples:
            return seconds / size
        size = larger


def _step_seconds(settings: dict[str, Any]) -> float:
    ends = []

    def stopwatch(stage: str, done: int, total: int) -> None:
        if total:
            ends.append(_now())
        if len(ends) == _TIMED_STEPS:
            raise _Timed

    with TemporaryDirectory() as scratch, suppress(_Timed):
        train(out=scratch, progress=stopwatch, **settings)
    return min(later - earlier for earlier, later in pairwise(ends))


@torch.no_grad()
def _pgd_seconds(model: nn.Module, recipe: Recipe, data: Dataset, size: int) -> float:
    frames, threat = data.test.sample(size), domain_of(data).threat_for(recipe)
    device = next(model.parameters()).device
    x, y = frames.x.to(device), frames.y.to(device)
    radius = threat.radius(x, frames.snr)
    victim = Victim(model, x, allows_bf16(recipe.precision, threat, x, radius))
    started = _now()
    last_iterate(victim, threat, x, y, radius, torch.Generator(device))
    return (_now() - started) * size / len(y)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _epochs_done(run: Run) -> int:
    return len(run.history) if (run.path / "history.csv").is_file() else 0


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
