"""Each step is recorded once, replayed with other batches, rates and numbers, and must be exact."""

import random
import warnings
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

import rfusat
from rfusat import BandLimited, OverTheAir, Threat
from rfusat.attacks.apgd import apgd_ce, apgd_targeted
from rfusat.attacks.catalogue import ATTACKS
from rfusat.attacks.square import square
from rfusat.compute import replay
from rfusat.compute.samples import Block
from rfusat.defenses.bases import BASES
from rfusat.defenses.ulam import CONDITIONS
from rfusat.models.catalogue import MODELS
from rfusat.training.augmentation import augment_iq, crop_and_flip
from rfusat.training.optimizers import Plan
from tests.compute.graphs import imitate
from tests.toys import Wrapped, generator, seeded_model, small, tiny_network, trained, trainer_of

NUMBERS = [0, 1, 2, 3, 4, 5, 40, 95, 96]  # of 100 steps; the fourth is recorded


def after_steps(build=small, shape=(2, 16), plan=None, augment=augment_iq, **options):
    """Every loss, and then every tensor of the run's state."""

    def train():
        source = generator()
        x = torch.rand(len(NUMBERS), 8, *shape, generator=source)
        y = torch.randint(3, x.shape[:2], generator=source)
        chosen = Plan(epochs=100, **plan or {})
        trainer = trainer_of(build().train(), x[0], chosen, augment=augment, **options)
        losses = [
            trainer.step(Block(x[i], y[i], x[i].flatten(1)[:, 0]), n) for i, n in enumerate(NUMBERS)
        ]
        return [*losses, *trainer.state().values()]

    return seeded_model(train)


def assert_replays_exactly(monkeypatch, recordings=1, **options):
    eager = after_steps(**options)
    graphs = imitate(monkeypatch)
    torch.testing.assert_close(after_steps(**options), eager, rtol=0, atol=0)
    assert [graph.replays for graph in graphs] == [len(NUMBERS) - replay.WARM_UPS] * recordings


@pytest.mark.parametrize(
    ("method", "ulam"), [*product(BASES, ["none"]), *product(["pgd"], CONDITIONS)]
)
def test_every_base_and_condition_replays(method, ulam, monkeypatch):
    build = partial(rfusat.build_model, method, (2, 16), 3) if method in MODELS else small
    assert_replays_exactly(monkeypatch, build=build, method=method, ulam=ulam, sigma=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gat", "auxiliary": 1, "consistency": 1, "plan": {"average": True, "awp": 0.01}},
        {"plan": {"optimizer": "sgd", "schedule": "step"}, "threat": Threat(pnr=-10)},
        {"plan": {"optimizer": "adamw"}, "threat": Threat(eps_range=0.05)},
        {"threat": BandLimited()},
        {"threat": OverTheAir(fading=True)},
        {"build": lambda: rfusat.build_model("attentive", (2, 16), 3), "grouped": [0, 1, 0]},
        {"build": lambda: rfusat.build_model("compact", (2, 16), 3)},
        {"build": lambda: rfusat.build_model("cnn-lstm", (2, 16), 3)},
        {"build": lambda: tiny_network((2, 16), "abc")},
        {"build": lambda: tiny_network((2, 16), "abc"), "ulam": "none"},
        {
            "build": lambda: small((3, 8, 8)),
            "shape": (3, 8, 8),
            "augment": crop_and_flip,
            "threat": Threat(eps=0.03, bounds=(0, 1)),
        },
    ],
)
def test_every_variant_replays(options, monkeypatch):
    assert_replays_exactly(monkeypatch, **options)


class Counting(nn.Identity):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return x if self.calls < 6 else -x


@pytest.mark.parametrize(
    "before",
    [
        lambda: lambda x: x if x.sum() > 128 else -x,
        lambda: lambda x: x * (x[x > 0.5]).mean(),
        lambda: lambda x: torch.from_numpy(x.detach().numpy().copy()) + x,
        lambda: lambda x: -x if random.random() < 0.1 else x,
        lambda: lambda x: -x if np.random.rand() < 0.1 else x,
        Counting,
    ],
)
def test_a_model_that_a_recording_would_freeze_trains_eagerly(before, monkeypatch):
    graphs = imitate(monkeypatch)
    assert after_steps(lambda: Wrapped(small(), before()))[-1].isfinite().all()
    assert not graphs


def test_a_step_that_waits_for_the_device_is_not_recorded(monkeypatch):
    def waiting(x):
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return [2 * x]

    graphs, replayer = imitate(monkeypatch), replay.Replayer(generator(), wanted=True)
    with warnings.catch_warnings(action="ignore"):
        assert [int(replayer(waiting, torch.tensor(n))[0]) for n in range(6)] == [0, 2, 4, 6, 8, 10]
    assert not graphs


@pytest.mark.parametrize(
    ("method", "threat"),
    [
        *product([name for name in ATTACKS if ATTACKS[name].searches], [Threat(psr=-14)]),
        *product(["pgd", "apgd-ce", "square"], [Threat("linf", psr=-12), BandLimited(psr=-12)]),
        ("pgd", OverTheAir(psr=-5, fading=True)),
    ],
    ids=str,
)
def test_every_attack_replays(method, threat, monkeypatch):
    model, x, y = trained()
    for member in apgd_ce, apgd_targeted, square:
        monkeypatch.setattr(member, "__defaults__", (12,))
    monkeypatch.setattr("rfusat.compute.chunks._LEAST_COARSE_STEP", 16)
    # Without these, some attacks would end before a step is replayed.
    monkeypatch.setattr(replay, "WARM_UPS", 1)
    monkeypatch.setattr("rfusat.attacks.deepfool.OVERSHOOT", 0.9)
    inputs = model, x[:40], y[:40], threat
    on_cpu = rfusat.evaluate(*inputs, method=method, precision="float32")
    graphs = imitate(monkeypatch)
    replayed = rfusat.attack(*inputs, method, precision="float32")
    assert max(graph.replays for graph in graphs) > 1
    monkeypatch.setattr(replay.Replayer, "__call__", lambda _, program, *values: program(*values))
    assert torch.equal(replayed, rfusat.attack(*inputs, method, precision="float32"))
    # Reading back only now and then, with idle rows, costs no strength.
    if method != "square" and threat.channel.is_known:  # whose draws differ with the shapes
        assert (model(replayed).argmax(1) == y[:40]).double().mean() <= on_cpu.robust
