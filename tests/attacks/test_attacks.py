import copy
from dataclasses import replace

import foolbox
import pytest
import torch
from torch import nn

from rfusat import Threat, UserError, attack, evaluate, minimal_psr
from rfusat.attacks.apgd import apgd_ce, apgd_targeted
from rfusat.attacks.carlini import carlini_wagner
from rfusat.attacks.catalogue import ATTACKS
from rfusat.attacks.deepfool import deepfool
from rfusat.attacks.search import Search
from rfusat.attacks.square import square
from rfusat.compute.precision import has_bf16
from rfusat.subjects.network import Network
from tests.toys import (
    Wrapped,
    distance_to_boundary,
    generator,
    linear_problem,
    seeded_model,
    small,
    trained,
)

NORMS = ["l2", "linf"]
BUDGET = -14.0  # takes about half of the toy model's frames


@pytest.fixture
def short(monkeypatch):
    """Members of few steps, for the tests of properties that hold at any length."""
    for member in apgd_ce, apgd_targeted, square, carlini_wagner, deepfool:
        monkeypatch.setattr(member, "__defaults__", (12,))


def exact_accuracy(model, x, y, threat):
    stands = distance_to_boundary(model, x, y, threat.norm) > threat.radius(x)
    return stands.double().mean().item()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e4])
@pytest.mark.parametrize(
    ("method", "classes"),
    [
        ("auto", 11),
        ("apgd-t", 3),
        ("deepfool", 11),
        ("cw", 4),
        *((name, 2) for name in ("auto", "fgsm", "bim", "mim", "pgd", "margin")),
        *((name, 2) for name in ("apgd-ce", "apgd-t")),
    ],
)
def test_gradient_attacks_find_the_closed_form(method, classes, scale, norm):
    model, x, y = linear_problem(classes, scale=scale)
    threat = Threat(norm, psr=-26)
    expected = exact_accuracy(model, x, y, threat)
    assert 0.1 < expected < 0.9
    assert 0 <= round(evaluate(model, x, y, threat, method=method).robust - expected, 9) <= 0.002


@pytest.mark.parametrize("norm", NORMS)
def test_square_comes_close_to_the_closed_form_and_full_reaches_it(norm, monkeypatch):
    monkeypatch.setattr(square, "__defaults__", (2000,))
    model, x, y = linear_problem(2, count=100, shape=(2, 16))
    threat = Threat(norm, psr=-20)
    expected = exact_accuracy(model, x, y, threat)
    found = {name: evaluate(model, x, y, threat, method=name).robust for name in ("square", "full")}
    assert found["full"] == pytest.approx(expected)
    assert found["full"] <= found["square"] <= expected + 0.02


@pytest.mark.parametrize("norm", NORMS)
def test_pgd_agrees_with_foolbox(norm):
    model, x, y = trained()
    x = x / x.square().mean((1, 2), True).sqrt()  # Foolbox takes one radius for all frames
    threat = Threat(norm, psr=BUDGET)
    peer = {"l2": foolbox.attacks.L2PGD, "linf": foolbox.attacks.LinfPGD}[norm]
    wrapped = foolbox.PyTorchModel(model, bounds=(-100, 100))
    _, _, fooled = seeded_model(
        lambda: peer(rel_stepsize=0.25, steps=20)(
            wrapped, x, y, epsilons=threat.radius(x)[0].item()
        )
    )
    expected = (~fooled & (model(x).argmax(1) == y)).double().mean().item()
    assert 0.1 < expected < 0.8
    assert evaluate(model, x, y, threat, method="pgd").robust == pytest.approx(expected, abs=0.015)


@pytest.mark.usefixtures("short")
@pytest.mark.parametrize("method", ATTACKS)
class TestEveryAttack:
    @pytest.mark.parametrize("norm", NORMS)
    def test_stays_in_its_budget_and_is_confirmed_by_the_model(self, method, norm):
        model, x, y = trained()
        x, y, threat = x[:32], y[:32], Threat(norm, psr=BUDGET)
        x_adv = attack(model, x, y, threat, method)
        measured = Threat(psr=BUDGET) if method == "noise" else threat
        sizes = (x_adv - x).flatten(1).norm(p=2 if measured.norm == "l2" else torch.inf, dim=1)
        assert (sizes <= measured.radius(x) * (1 + 1e-5)).all()
        right = (model(x).argmax(1) == y) & (model(x_adv).argmax(1) == y)
        assert evaluate(model, x, y, threat, method=method).robust == right.double().mean()

    def test_a_zero_budget_returns_signed_input_unchanged(self, method):
        model, x, y = linear_problem(3, count=20)
        x[::2] = 0.5  # under this budget, a flat frame has a radius of zero
        y, seen = model(x).argmax(1), []
        model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
        x_adv = attack(model, x, y, Threat(eps_range=0.1), method)
        assert torch.equal(x_adv[::2], x[::2])
        assert (x_adv != x).flatten(1).any(1)[1::2].all()
        judging = len(seen)
        assert torch.equal(attack(model, x, y, Threat(eps=0), method), x)
        assert x.min() < 0
        assert len(seen) - judging > 2  # passes beyond the probe and the clean verdict

    def test_respects_bounds_at_any_rank(self, method):
        for shape in (12,), (3, 5, 6), (1, 2, 3, 4):
            model, x, _ = linear_problem(5, count=9, shape=shape)
            x = x.sigmoid().round()
            x_adv = attack(model, x, model(x).argmax(1), Threat(eps=0.2, bounds=(0, 1)), method)
            assert 0 <= x_adv.min() <= x_adv.max() <= 1
            assert not torch.equal(x_adv, x)

    def test_finishes_on_awkward_batches(self, method):
        for classes, length in (2, 1024), (3, 16):
            model = seeded_model(lambda n=classes: small(classes="abc"[:n])).eval()
            x = torch.randn(3, 2, length, generator=generator())
            x[2] = 0
            y = model(x).argmax(1)
            assert attack(model, x[:1], y[:1], Threat(), method).shape == (1, 2, length)
            assert attack(model, x, y, Threat(), method).isfinite().all()
            assert evaluate(model, x, (y + 1) % classes, method=method).robust == 0

    def test_a_tiny_budget_is_no_weaker_for_bf16(self, method, monkeypatch):
        monkeypatch.setattr("rfusat.models.classifier.has_bf16", lambda _: True)  # or emulated
        model, x, y = trained()

        def rounding_shows(psr):
            inputs = model, x[:8], y[:8], Threat(psr=psr), method
            return not torch.equal(attack(*inputs), attack(*inputs, precision="float32"))

        assert not rounding_shows(-50)
        assert rounding_shows(-25) or method in ("noise", "square")  # which follow no gradient

    def test_leaves_a_training_model_as_it_was(self, method):
        model = seeded_model(Recurrent).train()
        model.head.eval()
        x = torch.randn(6, 2, 8, generator=generator())
        model(x).sum().backward()
        y = copy.deepcopy(model).eval()(x).argmax(1)

        def snapshot():
            tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters())]
            modes = [layer.training for layer in model.modules()]
            return (
                [t.tolist() for t in tensors],
                modes,
                model.lstm.dropout,
                torch.get_rng_state().tolist(),
            )

        before = snapshot()
        first, second = (attack(model, x, y, Threat(psr=-10), method) for _ in range(2))
        assert torch.equal(first, second)
        assert not torch.equal(first, x)
        assert snapshot() == before

    def test_huge_logits_give_finite_inputs(self, method):
        model, x, y = trained()
        loud = Wrapped(model, after=lambda z: 1000 * z)
        assert attack(loud, x[:8], y[:8], Threat(psr=BUDGET), method).isfinite().all()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(2), nn.Dropout(0.5)
        self.lstm, self.head = (
            nn.LSTM(2, 8, 2, batch_first=True, dropout=0.5),
            nn.Linear(8, 3, False),
        )

    def forward(self, x):
        return self.head(self.lstm(self.drop(self.norm(x)).mT)[0].mean(1))


@pytest.mark.parametrize("gain", [1e-4, 1e4])
def test_gain_does_not_change_robust_accuracy(gain):
    model, x, y = trained()
    found = [evaluate(model, g * 0.006 * x, y, Threat(psr=BUDGET)).robust for g in (1, gain)]
    assert found[0] == pytest.approx(found[1], abs=0.005)


@pytest.mark.parametrize("norm", NORMS)
def test_auto_sees_through_scaled_logits_and_softmax(norm):
    model, x, y = trained()
    inputs = x[:120], y[:120], Threat(norm, psr=BUDGET)
    honest = evaluate(model, *inputs).robust
    for after in lambda z: 1000 * z, lambda z: z.softmax(1):
        masked = evaluate(Wrapped(model, after=after), *inputs).robust
        assert masked == pytest.approx(honest, abs=0.01)


@pytest.mark.parametrize("norm", NORMS)
def test_auto_turns_to_square_if_the_probe_has_missed_useless_gradients(norm, monkeypatch):
    monkeypatch.setattr("rfusat.attacks.encounter.subject_for", lambda network, *_: network)
    monkeypatch.setattr(square, "__defaults__", (1500,))
    model, x, y = linear_problem(3, count=100)
    threat = Threat(norm, psr=-20)
    rounded = evaluate(Wrapped(model, before=lambda x: (x * 64).round() / 64), x, y, threat)
    exact = exact_accuracy(model, x, y, threat)
    assert rounded.after["race"] > exact + 0.3
    assert rounded.robust < exact + 0.1


@pytest.mark.parametrize("method", ["pgd", "auto"])
def test_without_an_early_stop_every_frame_gets_the_whole_budget(method):
    model, x, y = linear_problem(2, count=50)
    y[0], threat = 1 - y[0], Threat(psr=-10)
    slope = (model[1].weight[1] - model[1].weight[0]).detach().view(1, 2, 32)
    best = slope / slope.norm() * (threat.radius(x) * (1 - 2 * y))[:, None, None]
    full, stopped = (attack(model, x, y, threat, method, early_stop=s) - x for s in (False, True))
    torch.testing.assert_close(full, best, atol=0.05, rtol=0)
    assert (stopped - best).abs().max() > 0.2


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("method", ["deepfool", "cw"])
def test_a_minimising_attack_sends_no_more_than_it_needs(method, norm):
    model, x, y = linear_problem(5, count=100)
    threat = Threat(norm, psr=0)
    x_adv = attack(model, x, y, threat, method)
    ratio = threat.ball(x, threat.radius(x)).size(x_adv - x) / distance_to_boundary(
        model, x, y, norm
    )
    assert (model(x_adv).argmax(1) != y).all()
    assert 1 <= ratio.min() <= ratio.max() < 1.01


def test_bim_and_mim_take_the_steps_that_foolbox_takes():
    model, x, y = trained()
    x, y = (x / x.square().mean((1, 2), True).sqrt())[:40], y[:40]
    wrapped = foolbox.PyTorchModel(Wrapped(model, after=lambda z: z.double()).eval(), (-100, 100))
    threat, options = Threat(psr=-20), {"steps": 4, "precision": "float32", "early_stop": False}
    radius = threat.radius(x)[0].item()
    peers = {
        "bim": foolbox.attacks.L2BasicIterativeAttack,
        "mim": foolbox.attacks.L2MomentumIterativeFastGradientMethod,
    }
    for method in peers:
        ours = attack(model, x, y, threat, method, **options)
        for name, peer in peers.items():
            theirs = peer(rel_stepsize=0.25, steps=4).run(wrapped, x, y, epsilon=radius)
            apart = (ours - theirs).flatten(1).norm(dim=1).median() / radius
            assert (apart < 0.02) == (name == method)


def test_the_minimum_norm_search_does_as_well_as_bisection_and_cw_beats_deepfool():
    model, x, y = trained()
    methods = "auto", "bim", "cw", "deepfool"
    found = {method: minimal_psr(model, x[:16], y[:16], method=method) for method in methods}
    right = found["auto"].isfinite()
    assert (found["auto"] - found["bim"])[right].max() < 0.25
    assert (found["cw"] - found["deepfool"])[right].max() < 0.06
    assert abs((found["cw"] - found["auto"])[right].median()) < 0.25


def test_minimal_psr_turns_to_bisection_where_gradients_mislead(monkeypatch):
    model, x, y = linear_problem(2, count=30)
    exact = minimal_psr(model, x, y)
    lost = replace(ATTACKS["auto"], minimiser=lambda search: torch.zeros_like(search.x))
    monkeypatch.setitem(ATTACKS, "auto", replace(lost, members=ATTACKS["pgd"].members))
    torch.testing.assert_close(minimal_psr(model, x, y), exact, atol=0.3, rtol=0)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(("method", "resolution"), [("auto", 0.06), ("apgd-t", 0.251)])
@pytest.mark.usefixtures("short")
def test_minimal_psr_is_the_distance_to_the_boundary(norm, method, resolution):
    model, x, y = linear_problem(4, count=100)
    y[0] = (y[0] + 1) % 4
    threat = Threat(norm, psr=-25)
    found = minimal_psr(model, x, y, threat, method)
    exact = 20 * (distance_to_boundary(model, x, y, norm) / threat.radius_at(x, 0.0)).log10()
    assert found[0] == -torch.inf
    excess = (found - exact)[exact > -69]
    assert -1e-3 < excess.min() <= excess.max() < resolution
    assert (found > -25).double().mean() == evaluate(model, x, y, threat).robust


def test_a_frame_that_never_falls_has_an_infinite_minimal_psr():
    model, x, y = linear_problem(2, count=3)
    model[1].bias.data = torch.tensor([1e4, 0.0])
    for method in "pgd", "auto", "cw":
        assert minimal_psr(model, x, 0 * y, method=method).tolist() == [torch.inf] * 3


def test_attacks_work_where_gradients_are_switched_off():
    model, x, y = linear_problem(3)
    expected = attack(model, x, y)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(attack(model, x.clone(), y.clone()), expected)


def test_bad_input_is_refused_by_name():
    model, x, y = linear_problem(3, count=5)
    broken = x.clone()
    broken[3, 1, 7] = torch.nan
    for arguments, options, message in [
        ((broken, y), {}, "Frame 3 holds NaN"),
        ((x, y + 3), {}, "3 classes"),
        ((x, y[:2]), {}, "one class index"),
        ((x, ["BPSK"] * len(y)), {}, "y must be a tensor or an array of numbers"),
        ((x, y), {"snr": [1.0]}, "one finite value"),
        ((x[:0], y[:0]), {}, "one or more"),
        ((x, y, Threat(eps=0.1, bounds=(0, 1))), {}, "outside"),
        ((x, y, Threat(pnr=0)), {}, "true SNR"),
        ((x, y), {"method": "pdg"}, "Did you mean 'pgd'"),
        ((x, y), {"method": "noise", "steps": 3}, "takes no steps"),
    ]:
        with pytest.raises(UserError, match=message):
            attack(model, *arguments, **options)
    with pytest.raises(UserError, match=r"model.float\(\)"):
        attack(copy.deepcopy(model).bfloat16(), x, y)


def test_arrays_that_run_backwards_are_taken_as_they_are():
    model, x, y = linear_problem(3, count=40)
    threat, snr = Threat(pnr=-10), torch.linspace(-5, 5, 40)
    arrays = [column.flip(0).numpy()[::-1] for column in (x, y, snr)]
    expected = minimal_psr(model, x, y, threat, "pgd", snr=snr)
    assert torch.equal(minimal_psr(model, *arrays[:2], threat, "pgd", snr=arrays[2]), expected)


@pytest.mark.parametrize("slope", [0, 1e-9])
def test_a_constant_model_is_not_sent_through_all_of_square(slope):
    model, x, _ = linear_problem(3, count=30)
    model[1].weight.data *= slope
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    assert evaluate(model, x, model(x).argmax(1)).robust == 1
    assert len(passes) < 600  # Square alone takes 5,000


@pytest.mark.parametrize("cap", ["AVX2", "avx512_core_vnni"])
def test_a_processor_that_may_not_use_its_bf16_works_in_float32(cap, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_BF16")
    assert has_bf16(torch.device("cpu"))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    model, x, y = trained()
    assert torch.equal(attack(model, x, y), attack(model, x, y, precision="float32"))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("psr", [-20, BUDGET])
def test_pgd_drops_only_tries_that_all_its_steps_would_not_have_fooled(norm, psr, monkeypatch):
    model, x, y = trained()
    rows, gradient = [], Network.gradient

    def counted(network, x, *rest):
        rows.append(len(x))
        return gradient(network, x, *rest)

    def attacked():
        rows.clear()
        return evaluate(model, x, y, Threat(norm, psr), method="pgd").stands, sum(rows)

    monkeypatch.setattr(Network, "gradient", counted)
    stands, cost = attacked()
    monkeypatch.setattr(Search, "stops_early", False)
    after_all_steps, full_cost = attacked()
    assert (stands != after_all_steps).sum() <= 1
    assert cost < full_cost
