"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from rfusat.compute.muon import can_fuse, with_muon
from rfusat.settings import Settings, setting

WARM_UP_SHARE = 0.15
DECAY_EPOCHS = 50
LARGE_SET = 20_000  # samples; a smaller set needs the extra steps of a smaller batch
MAX_DEFAULT_EPOCHS = 100


def _trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _adamw(model: nn.Module, rate: float, decay: float) -> list[torch.optim.Optimizer]:
    parameters = _trainable(model)
    return [torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=can_fuse(parameters))]


def _sgd(model: nn.Module, rate: float, decay: float) -> list[torch.optim.Optimizer]:
    parameters = _trainable(model)
    return [torch.optim.SGD(parameters, rate, 0.9, weight_decay=decay, fused=can_fuse(parameters))]


@dataclass(frozen=True)
class Family:
    build: Callable[[nn.Module, float, float], list[torch.optim.Optimizer]]
    learning_rate: float
    weight_decay: float


OPTIMIZERS = {
    "muon": Family(with_muon, 0.04, 0.1),
    "adamw": Family(_adamw, 0.005, 0.05),
    "sgd": Family(_sgd, 0.1, 5e-4),
}
# The share of the full rate, from the epochs done so far and in all.
SCHEDULES: dict[str, Callable[[float, int], float]] = {
    "one-cycle": lambda done, epochs: max(
        0.0, min(0.04 + done / epochs / WARM_UP_SHARE, (1 - done / epochs) / (1 - WARM_UP_SHARE), 1)
    ),
    "step": lambda done, epochs: 0.1 ** math.floor(done / DECAY_EPOCHS),
    "constant": lambda done, epochs: 1.0,
}


@dataclass(frozen=True)
class Plan(Settings):
    epochs: int | None = setting(None, "Default: by --updates.", low=1, high=100_000)
    updates: int = setting(
        3000,
        f"Without --epochs, about this many steps, in 1 to {MAX_DEFAULT_EPOCHS} epochs.",
        low=1,
        high=1e9,
    )
    batch_size: int | None = setting(
        None,
        "Samples per step, over all ranks. Default: 256, or 128 for small sets.",
        low=2,
        high=1 << 20,
    )
    optimizer: str = setting("muon", "The optimiser.", choices=OPTIMIZERS)
    learning_rate: float | None = setting(None, "The peak rate. Default: by optimiser.", low=0)
    weight_decay: float | None = setting(None, "Default: by optimiser.", low=0)
    schedule: str = setting("one-cycle", "The course of the rate.", choices=SCHEDULES)
    augment: bool = setting(True, "Augment the training data.")
    average: bool = setting(False, "Keep a moving average of the weights, and use that.")
    awp: float = setting(0.0, "γ of adversarial weight perturbation; try 0.01.", low=0, high=1)
    seed: int = setting(0, "Fixes the weights, the order and the attacks.", low=0, high=2**32)

    def batch_for(self, samples: int) -> int:
        return self.batch_size or (256 if samples >= LARGE_SET else 128)

    def samples_per_step(self, samples: int) -> int:
        return min(self.batch_for(samples), samples)

    def steps_per_epoch(self, samples: int) -> int:
        return samples // self.samples_per_step(samples)

    def epochs_for(self, samples: int) -> int:
        suited = round(self.updates / self.steps_per_epoch(samples))
        return self.epochs or min(max(suited, 1), MAX_DEFAULT_EPOCHS)

    def build_optimizers(self, model: nn.Module) -> list[torch.optim.Optimizer]:
        family = OPTIMIZERS[self.optimizer]
        rate = family.learning_rate if self.learning_rate is None else self.learning_rate
        decay = family.weight_decay if self.weight_decay is None else self.weight_decay
        return family.build(model, rate, decay)
