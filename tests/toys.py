"""Small models and data whose right answers are known."""

from functools import cache, partial

import numpy as np
import torch
from torch import nn

import rfusat
from rfusat.defenses.objective import Defense, Objective
from rfusat.models.attentive import attentive
from rfusat.models.catalogue import MODELS
from rfusat.models.classifier import Blueprint
from rfusat.models.normalization import FixedScale, UnitPower
from rfusat.models.resnet import PreActResNet
from rfusat.subjects.network import probe
from rfusat.training.loop import Trainer
from rfusat.training.optimizers import Plan


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def seeded_model(build, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return build()


def linear_problem(classes, count=500, shape=(2, 32), scale=1.0, seed=0):
    """A linear model, and samples labelled by it."""
    size = int(np.prod(shape))
    model = seeded_model(lambda: nn.Sequential(nn.Flatten(), nn.Linear(size, classes)), seed)
    model[1].weight.data /= scale
    x = scale * torch.randn(count, *shape, generator=generator(seed))
    return model, x, model(x).argmax(1)


@torch.no_grad()
def distance_to_boundary(model, x, y, norm):
    """Exact for a linear model: each logit gap over the dual norm of its weight difference."""
    logits, weight = model(x).double(), model[1].weight.double()
    gaps = logits.gather(1, y[:, None]) - logits
    slopes = (weight[y][:, None] - weight).norm(p=2 if norm == "l2" else 1, dim=2)
    return (gaps / slopes).nan_to_num(torch.inf).amin(1)


def tones(per_class=100, length=32, seed=0, classes=3):
    """Frames in which each class is a tone at its own frequency, with labels and SNRs."""
    random = np.random.default_rng(seed)
    y = np.repeat(np.arange(classes), per_class)
    snr = np.tile([-6.0, 6.0], len(y))[: len(y)]
    turns = 0.08 * (1 + y[:, None]) * np.arange(length) + random.random((len(y), 1))
    noise = random.normal(size=(len(y), length, 2)) @ [1, 1j] / np.sqrt(2)
    return np.exp(2j * np.pi * turns) + noise * 10 ** (-snr[:, None] / 20), y, snr


def tone_set(names=("low", "mid", "high"), **options):
    return rfusat.Dataset.from_arrays(*tones(classes=len(names), **options), classes=names)


def trainer_of(
    model, x, plan, threat=None, augment=None, compiled=False, bf16=False, grouped=None, **defense
):
    network = probe(model, x).rounded() if bf16 else probe(model, x)
    objective = Objective(network, Defense(**defense), threat or rfusat.Threat(), None, compiled)
    if grouped:
        objective.regroup(grouped)
    return Trainer(objective, plan, len(x), augment)


_small = partial(PreActResNet, widths=(8, 16), depths=(1, 1), stem_kernel=7, stem_stride=2)


def shrink_models(monkeypatch):
    """For the tests of whole jobs, which do not depend on a network's size."""
    for name in "compact", "wide", "preactresnet18", "preactresnet34":
        monkeypatch.setitem(MODELS, name, _small)
    for name in "attentive", "attentive-wide":
        monkeypatch.setitem(MODELS, name, partial(attentive, width=8))


def in_this_process(jobs, *_):
    """Runs a study's jobs without workers."""
    return ((job, job()) for job in jobs)


def small(shape=(2, 16), classes="abc"):
    """Every kind of layer and block that `compact` has, in half as many stages."""
    normalize = UnitPower() if len(shape) == 2 else FixedScale(0.5, 0.5)
    return _small(Blueprint(shape, classes, normalize))


@cache
def trained():
    """A small model trained naturally on tones, and 240 other frames. Leave it unchanged."""
    data = tone_set(per_class=400)
    model = seeded_model(lambda: small(data.shape, data.classes))
    trainer = trainer_of(model, data.train.x, Plan(epochs=4, batch_size=48), method="natural")
    for epoch in range(trainer.epochs):
        trainer.train_epoch(epoch, data.train.blocks)
    model.eval().zero_grad()
    test = data.test.sample(240)
    return model, test.x, test.y


class Wrapped(nn.Module):
    """`after(model(before(x)))`."""

    def __init__(self, model, before=None, after=None):
        super().__init__()
        self.model, self.before, self.after = model, before or nn.Identity(), after or nn.Identity()

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def tiny_network(shape, classes):
    """A user's own factory."""
    size = int(np.prod(shape))
    return nn.Sequential(
        nn.Flatten(), nn.Linear(size, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, len(classes))
    )


def with_random_norms(model):
    random = generator()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in layer.weight.data, layer.bias.data, layer.running_mean:
                values.normal_(0, 0.7, generator=random)
            layer.running_var.uniform_(0.5, 2, generator=random)
    return model.eval()
