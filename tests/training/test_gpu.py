import copy

import pytest
import torch

import rfusat
from rfusat.defenses.bases import BASES
from rfusat.defenses.ulam import CONDITIONS
from rfusat.training.augmentation import augment_iq
from rfusat.training.optimizers import Plan
from tests.toys import (
    distance_to_boundary,
    linear_problem,
    seeded_model,
    tone_set,
    trained,
    trainer_of,
)

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_auto_finds_the_closed_form(norm):
    model, x, y = linear_problem(11)
    threat = rfusat.Threat(norm, psr=-26)
    exact = (distance_to_boundary(model, x, y, norm) > threat.radius(x)).double().mean().item()
    assert rfusat.evaluate(model.cuda(), x, y, threat).robust == pytest.approx(exact, abs=0.002)


def test_the_gpu_and_the_cpu_agree():
    model, x, y = trained()
    threat = rfusat.Threat(psr=-14)
    cpu, gpu = (rfusat.evaluate(m, x, y, threat) for m in (model, copy.deepcopy(model).cuda()))
    assert gpu.natural == cpu.natural
    assert gpu.robust == pytest.approx(cpu.robust, abs=0.01)


@pytest.mark.parametrize(
    "settings", [{}, {"compile": True}, {"model": "cnn-lstm", "method": "gradalign"}]
)
def test_training_learns(settings, tmp_path):
    options = {"epochs": 6, "batch_size": 36, "attack": "pgd", "device": "cuda"} | settings
    run = rfusat.train(tone_set(per_class=200), out=tmp_path, **options)
    assert run.results["robust"] > 0.6


@pytest.mark.parametrize(
    "defense",
    [
        *({"method": name, "ulam": "none"} for name in BASES),
        *({"ulam": name, "auxiliary": 1, "consistency": 1} for name in CONDITIONS),
        {"threat": rfusat.OverTheAir(fading=True)},
    ],
)
def test_a_replayed_run_equals_an_eager_one(defense):
    data, states = tone_set(), []
    for replayed in True, False:
        model = seeded_model(lambda: rfusat.build_model("compact", data.shape, 3)).cuda()
        plan = Plan(epochs=2, batch_size=30, average=True, awp=0.01)
        trainer = trainer_of(model, data.train.x, plan, augment=augment_iq, bf16=True, **defense)
        trainer.replayer.records &= replayed
        for epoch in range(2):
            trainer.train_epoch(epoch, data.train.blocks)
        assert trainer.replayer.records == replayed
        states.append(trainer.state())
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_training_graph_outlives_those_of_its_validations_on_one_stream(tmp_path):
    options = {"epochs": 6, "batch_size": 36, "attack": "pgd", "device": "cuda"}
    alone = rfusat.train(tone_set(per_class=200), out=tmp_path / "alone", **options)
    with torch.cuda.stream(torch.cuda.Stream()):
        shared = rfusat.train(tone_set(per_class=200), out=tmp_path / "shared", **options)
    assert shared.weights.read_bytes() == alone.weights.read_bytes()
