import json
import math

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy import stats
from torch import nn

import rfusat
from rfusat.cli.main import main
from rfusat.compute.samples import Block, lengths, unit
from rfusat.defenses.objective import Defense, Objective
from rfusat.evaluation.smoothing import lower_bound
from rfusat.models import lipschitz
from rfusat.models.normalization import UnitPower
from rfusat.subjects.network import probe
from tests.toys import (
    Wrapped,
    distance_to_boundary,
    generator,
    linear_problem,
    seeded_model,
    tones,
)


def psr_of(distance, length):
    return 20 * torch.log10(torch.sin(2 * torch.asin(distance / (2 * math.sqrt(2 * length)))))


def random_lipschitz(seed, shape=(2, 16), **options):
    model = seeded_model(lambda: rfusat.build_model("lipschitz", shape, 3, **options), seed)
    for parameter in model.body.parameters():  # as training leaves them: not quite orthogonal
        parameter.data += 0.01 * torch.randn(parameter.shape, generator=generator(seed))
    return model.eval()


@pytest.mark.parametrize("gain", [1e-4, 1, 1e4])
def test_smoothing_agrees_with_a_linear_models_closed_form(gain):
    linear, x, _ = linear_problem(2, count=30, shape=(2, 8))
    u = UnitPower()(x)
    y = linear(u).argmax(1)
    exact = distance_to_boundary(linear, u, y, "l2")
    found = rfusat.certify(linear, gain * x, sigma=1, scale=1)
    is_proved = found.psr.isfinite()
    assert (found.predicted == y)[is_proved].all()
    # At an error rate of 0.001, one of 30 frames may overstep, and two hardly ever do.
    excess = (found.psr - psr_of(exact, 8)).sort().values
    assert excess[-2] <= 0 and excess[-1] < 0.1
    # The bound lies under 3.3 deviations below the estimate, which is within four of the truth.
    chance = stats.norm.cdf(exact)
    least = stats.norm.ppf(chance - 7.3 * np.sqrt(chance * (1 - chance) / 1e4) - 1e-3).clip(0)
    assert (found.psr >= psr_of(torch.tensor(least), 8)).all()
    assert is_proved.sum() > 25


def test_stopping_early_keeps_the_error_rate_and_saves_most_draws():
    model, x = nn.Linear(1, 2, bias=False), torch.ones(1500, 1)
    model.weight.data = torch.tensor([[1.0], [-1.0]])
    options = {"sigma": 1, "draws": 1000, "error_rate": 0.05}
    beyond, within, hopeless = (rfusat.certify(model, x, eps=r, **options) for r in (1, 0.6, 1.8))
    assert (beyond.radius > 1).double().mean() <= 0.05
    assert (within.radius >= 0.6).double().mean() > 0.97
    assert within.draws.double().mean() < 400 and hopeless.draws.double().mean() < 100


@pytest.mark.parametrize("classes", [2, 9])
def test_a_tie_between_two_classes_uses_the_error_rate_and_no_more(classes):
    model, x = nn.Linear(2, classes, bias=False), torch.tensor([[20.0, 0.0]]).repeat(4000, 1)
    model.weight.data = torch.tensor([[1.0, 1.0], [1.0, -1.0], *[[0.0, 0.0]] * (classes - 2)])
    found = rfusat.certify(model, x, sigma=1, scale=1, draws=200, error_rate=0.1)
    assert 0.06 < (found.radius > 0).double().mean() <= 0.1  # the true radius is zero


def test_the_bound_is_clopper_and_pearsons():
    hits = [0, 1, 37, 99, 100]
    expected = [
        stats.binomtest(k, 100, alternative="greater").proportion_ci(0.999).low for k in hits
    ]
    assert lower_bound(torch.tensor(hits), 100, 0.001).tolist() == pytest.approx(expected)


def test_the_lipschitz_certificate_agrees_with_a_linear_models_closed_form(monkeypatch):
    monkeypatch.setattr(lipschitz, "LOCAL_LAYERS", 1)
    monkeypatch.setattr(lipschitz, "POOLED_LAYERS", 0)
    model = random_lipschitz(0, (2, 8))
    model.body.append(nn.Flatten())  # one patch through one mixer is a linear map
    rows = model.body[0].mixers()[0, :, :16].detach()
    model.head.weight.data = model.head.weight.data @ rows @ rows.T  # it reads only the input
    x = torch.randn(50, 2, 8, generator=generator())
    u, equal = UnitPower()(x), nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    origin, *axes = model.head(model.body(torch.eye(17)[:, 1:].view(17, 2, 1, 8)))
    equal[1].weight.data, equal[1].bias.data = (torch.stack(axes) - origin).T, origin
    found = rfusat.certify(model, 0.006 * x)
    exact = psr_of(distance_to_boundary(equal, u, found.predicted, "l2"), 8).float()
    assert (found.psr <= exact).all()
    assert (exact - found.psr).median() < 0.01


@pytest.mark.parametrize("seed", range(8))
def test_no_attack_breaks_a_lipschitz_certificate(seed, monkeypatch):
    monkeypatch.setattr(lipschitz, "WIDTH", 16)  # no room to waste, so the bound is nearly tight
    monkeypatch.setattr(lipschitz, "LOCAL_LAYERS", 1 + seed % 3)
    monkeypatch.setattr(lipschitz, "POOLED_LAYERS", 1 + seed % 2)
    gain, shape = 10.0 ** (seed - 4), (1, 6, 5) if seed == 4 else (2, 13)
    model = random_lipschitz(seed, shape, normalize=["frame", "dataset"][seed % 4 == 0], scale=gain)
    x = gain * torch.randn(60, *shape, generator=generator(seed))
    model.head.bias.data -= model(x).mean(0).detach()
    found = rfusat.certify(model, x)
    assert found.constant == pytest.approx(1, abs=1e-4)
    falls = rfusat.minimal_psr(model, x, found.predicted, rfusat.Threat())
    assert (falls > found.psr).all()
    assert found.psr.isfinite().sum() > 50 and (falls - found.psr).min() < 8


@pytest.mark.parametrize("seed", range(4))
def test_no_attack_breaks_a_smoothed_certificate(seed):
    layers = lambda: [nn.Flatten(), nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3, bias=False)]  # noqa: E731
    model, gain = seeded_model(lambda: nn.Sequential(*layers()), seed), 10.0 ** (2 * seed - 3)
    x = gain * torch.randn(20, 2, 4, generator=generator(seed))
    found = rfusat.certify(model, x, sigma=0.3, scale=1, draws=1000)
    noise = 0.3 * torch.randn(300, 1, 2, 4, generator=generator(9))
    radius, delta = found.radius[:, None, None], torch.zeros_like(x)

    def outputs(x, noise):
        return model((UnitPower()(x) + noise).flatten(0, 1)).view(len(noise), len(x), -1)

    for _ in range(20):
        shares = (20 * outputs(x + delta.requires_grad_(), noise)).softmax(2).mean(0)
        (slope,) = torch.autograd.grad(nn.functional.nll_loss(shares, found.predicted), delta)
        delta = (delta + 0.3 * radius * unit(slope)).detach()
        delta *= (radius / lengths(delta).clamp_min(1e-30)).clamp_max(1)
    fresh = 0.3 * torch.randn(5000, 1, 2, 4, generator=generator(10))
    answers = outputs(x + delta, fresh).argmax(2).mode(0).values
    assert (answers == found.predicted)[found.radius > 0].all()
    assert (found.radius > 0).sum() > 10


def test_the_constant_is_measured_and_rounding_is_allowed_for(monkeypatch):
    model, x = random_lipschitz(0, (2, 128)), torch.randn(40, 2, 128, generator=generator())
    proof, logits = lipschitz.Proof(model), model(x).detach()
    error = (random_lipschitz(0, (2, 128)).double()(x.double()) - logits).abs().max()
    assert 2 * error < 16 * proof.rounding.min()
    monkeypatch.setattr(lipschitz, "_ROUNDS", 0)  # so that the weights stretch
    assert rfusat.certify(model, x).constant > 2


def test_silence_proves_nothing_and_bad_input_is_refused():
    model, x = random_lipschitz(0), torch.zeros(2, 2, 16)
    for each in model, Wrapped(model):
        assert rfusat.certify(each, x, draws=100).psr.tolist() == [-math.inf] * 2
    with pytest.raises(rfusat.UserError, match="Frame 0 holds NaN"):
        rfusat.certify(model, x / 0)


def test_the_two_losses_equal_their_formulas():
    model, y = random_lipschitz(0), torch.arange(6) % 3
    x = 0.01 * torch.randn(6, 2, 16, generator=generator())

    def loss(**settings):
        objective = Objective(probe(model, x), Defense(**settings), rfusat.Threat())
        step = objective.begin(Block(x, y), generator(1), *torch.zeros(2))
        return objective(step, objective.perturb(step))

    entropy, z, w = nn.functional.cross_entropy, model(x), model.head.weight
    noise = 0.7 * torch.randn(x.shape, generator=generator(1))
    p = torch.stack([model(UnitPower()(x) + sign * noise).softmax(1) for sign in (1, -1)])
    mean = p.mean(0)
    each = -p[:, range(6), y].log() + (mean * (3 * (mean / p).log() - 0.5 * mean.log())).sum(2)
    torch.testing.assert_close(loss(method="smoothing", sigma=0.7, method_weight=3), each.mean())
    raised = z + 2 * math.sqrt(32) * math.sin(math.asin(0.1) / 2) * torch.cdist(w[y], w)
    torch.testing.assert_close(loss(method="lipschitz"), entropy(raised, y) + entropy(z, y))


@pytest.mark.parametrize(
    ("flags", "classifier"), [("--recipe certified", "smoothed"), ("--method lipschitz", "own")]
)
def test_a_run_is_certified_and_reported(flags, classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)
    x, y, snr = tones(per_class=150)
    np.savez("tones.npz", x=x, y=y, snr=snr)

    def run(line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    run(f"train --dataset tones.npz {flags} --epochs 6 --batch-size 45 --attack fgsm --out run")
    document = json.loads(run("certify run --frames 40 --draws 1000 --json").stdout)
    assert (document["classifier"], document["frames"]) == (classifier, 40)
    for row in document, *document["by_snr"]:
        assert row["natural"] >= row["attacked"] >= row["certified"]
    assert document["by_snr"][-1]["certified"] > 0.8
    curve = document["curve"]["points"]
    assert np.interp(-20, *np.array([[*p.values()] for p in curve]).T) == pytest.approx(
        document["certified"], abs=0.03
    )
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert page.count("<img") == 2
    assert ("smoothed classifier" in page) == (classifier == "smoothed")
