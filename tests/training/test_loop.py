import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import rfusat
from rfusat import Threat
from rfusat.compute.muon import Muon
from rfusat.compute.samples import Block
from rfusat.models.catalogue import MODELS
from rfusat.training.optimizers import OPTIMIZERS, SCHEDULES, Plan
from rfusat.training.weights import update_average
from tests.toys import generator, linear_problem, seeded_model, tone_set, trainer_of

PLAIN_SGD = {"optimizer": "sgd", "schedule": "constant", "weight_decay": 0, "learning_rate": 0.1}


def compact(name="compact", shape=(2, 32)):
    return seeded_model(lambda: rfusat.build_model(name, shape, 3))


def gradients(model, x, y, weight=1.0):
    return torch.autograd.grad(
        weight * functional.cross_entropy(model(x), y), [*model.parameters()]
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimiser_learns_and_moves_every_weight(optimizer):
    data, model = tone_set(per_class=200), compact()
    before = copy.deepcopy(model)
    plan = Plan(epochs=4, batch_size=36, optimizer=optimizer)
    trainer = trainer_of(model, data.train.x, plan)
    for epoch in range(4):
        trainer.train_epoch(epoch, data.train.blocks)
    assert rfusat.evaluate(model, data.test.x, data.test.y, method="pgd").robust > 0.6
    assert not any(map(torch.equal, model.parameters(), before.parameters()))


@pytest.mark.parametrize("layer", ["conv1", "shortcut"])  # a wide matrix and a tall one
def test_muon_on_a_convolution_equals_pytorchs_on_its_matrix(layer):
    model, random = compact(), generator()
    weight = getattr(model.body[2], layer).weight
    matrix = nn.Parameter(weight.detach().flatten(1).clone())
    start = matrix.detach().clone()
    ours = Plan(learning_rate=0.1, weight_decay=0.5).build_optimizers(model)[1]
    theirs = torch.optim.Muon([matrix], 0.1, weight_decay=0.5)
    for _ in range(4):
        weight.grad = torch.empty_like(weight).normal_(generator=random)
        matrix.grad = weight.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (weight.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()  # theirs is in bf16


def test_muon_drops_the_vanishing_momentum_of_a_dead_unit():
    weight = nn.Parameter(torch.zeros(4, 6))
    weight.grad = torch.randn(4, 6, generator=generator())
    weight.grad[0] *= 1e-25  # its squares would be denormal, and slow
    Muon([weight], 0.1, 0).step()
    assert weight.any(1).tolist() == [False, True, True, True]


def test_weight_perturbation_takes_its_gradient_at_the_perturbed_weights():
    model, x, y = linear_problem(3, count=8)
    start, probe = copy.deepcopy(model), copy.deepcopy(model)
    slope = gradients(probe, x, y)[0]
    probe[1].weight.data += 0.3 * probe[1].weight.norm() * slope / slope.norm()
    trainer_of(model, x, Plan(awp=0.3, **PLAIN_SGD), method="natural").step(Block(x, y), 0)
    expected = [
        p - 0.1 * g for p, g in zip(start.parameters(), gradients(probe, x, y), strict=True)
    ]
    torch.testing.assert_close(list(model.parameters()), expected)


def test_alternating_takes_a_clean_step_and_then_half_an_fgsm_step():
    model, x, y = linear_problem(3, count=8)
    literal = copy.deepcopy(model)
    optimizer = torch.optim.SGD(literal.parameters(), 0.1, 0.9)
    functional.cross_entropy(literal(x), y).backward()
    optimizer.step()
    (slope,) = torch.autograd.grad(functional.cross_entropy(literal(x.requires_grad_()), y), x)
    optimizer.zero_grad()
    (functional.cross_entropy(literal(x + 0.15 * slope.sign()), y) / 2).backward()
    optimizer.step()
    x, defense = x.detach(), {"method": "alternating", "ulam": "none"}
    trainer_of(model, x, Plan(**PLAIN_SGD), Threat(eps=0.15), **defense).step(Block(x, y), 0)
    torch.testing.assert_close(list(model.parameters()), list(literal.parameters()))


@pytest.mark.parametrize(("step", "decay"), [(0, 0.1), (10, 0.55), (1999, 0.99)])
def test_the_average_warms_up_and_copies_statistics(step, decay):
    average, model = nn.BatchNorm1d(1), nn.BatchNorm1d(1)
    model.weight.data.zero_()
    model.running_mean.fill_(7)
    update_average(average, model, torch.tensor(step), 2000)
    assert (average.weight.item(), average.running_mean.item()) == pytest.approx((decay, 7))


def test_schedules_and_default_lengths():
    assert [SCHEDULES["step"](e, 200) for e in (49.9, 50, 150)] == pytest.approx([1, 0.1, 1e-3])
    rates = [SCHEDULES["one-cycle"](e / 10, 10) for e in range(101)]
    assert (rates[0] < 0.1, max(rates), rates[-1]) == (True, pytest.approx(1), 0)
    small, usual, huge = (Plan().epochs_for(count) for count in (500, 50_000, 5_000_000))
    assert small > usual > huge == 1


@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_a_second_order_step_in_the_default_precision(name):
    shape = (1, 10, 10) if name == "euler-mnist" else (2, 16)
    model, x = compact(name, shape), torch.rand(4, *shape, generator=generator())
    defense = {"method": "gradalign", "ulam": "hosszu"}
    trainer = trainer_of(model, x, Plan(optimizer="adamw"), bf16=True, **defense)
    assert trainer.step(Block(x, torch.arange(4) % 3), 0).isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_the_compiled_pass_gives_the_same_loss_and_weights():
    x, y = torch.randn(8, 2, 8, generator=generator()), torch.arange(8) % 3
    start = seeded_model(
        lambda: nn.Sequential(nn.Conv1d(2, 4, 8), nn.BatchNorm1d(4), nn.Flatten(), nn.Tanh())
    )
    found = []
    for compiled in False, True:
        model = copy.deepcopy(start)
        trainer = trainer_of(model, x, Plan(**PLAIN_SGD), compiled=compiled)
        found.append([trainer.step(Block(x, y), 0), *model.state_dict().values()])
    torch.testing.assert_close(*found)
