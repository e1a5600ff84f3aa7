import copy

import pytest
import torch

import rfusat
from tests.toys import distance_to_boundary, linear_problem, tone_set, trained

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
