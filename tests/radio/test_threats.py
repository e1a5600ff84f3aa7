import numpy as np
import pytest
import torch

from rfusat import BandLimited, OverTheAir, Threat, UserError, attack, evaluate
from rfusat.attacks.threat import unit
from rfusat.attacks.victim import Victim
from rfusat.radio.augmentation import augment_iq
from rfusat.radio.threats import to_complex, to_rows
from rfusat.radio.universal import fitted_pattern, play, singular_pattern
from rfusat.runs.domain import crop_and_flip
from rfusat.signals.channel import draw_channel
from tests.toys import Wrapped, distance_to_boundary, generator, linear_problem, trained


@pytest.mark.parametrize("method", ["auto", "fgsm", "apgd-ce", "noise"])
def test_a_band_limited_perturbation_stays_in_its_band(method):
    model, x, y = trained()
    threat = BandLimited(psr=-12, band=0.3)
    delta = attack(model, x[:32], y[:32], threat, method) - x[:32]
    power = np.abs(np.fft.fft(to_complex(delta).numpy())) ** 2
    assert power[:, np.abs(np.fft.fftfreq(32)) > 0.15].sum() < 1e-6 * power.sum()
    assert (delta.flatten(1).norm(dim=1) <= threat.radius(x[:32]) * 1.00001).all()


def test_the_band_limited_attack_finds_the_closed_form():
    model, x, y = linear_problem(2)
    threat = BandLimited(psr=-16, band=0.3)
    slope = to_complex((model[1].weight[0] - model[1].weight[1]).detach().view(1, 2, 32))[0]
    power = np.abs(np.fft.fft(slope.numpy())) ** 2
    usable = np.sqrt(power[np.abs(np.fft.fftfreq(32)) <= 0.15].sum() / power.sum())
    exact = (distance_to_boundary(model, x, y, "l2") > usable * threat.radius(x)).double().mean()
    assert evaluate(model, x, y, threat).robust == pytest.approx(exact.item(), abs=0.002)


def test_the_channel_equals_its_formula_on_a_tone():
    threat, times = OverTheAir(fading=True), np.arange(64)
    tone = np.exp(2j * np.pi * 5 / 64 * times)
    sent = to_rows(torch.from_numpy(np.tile(tone, (7, 1))))
    received = to_complex(threat.transmit(sent, generator())).numpy()
    seed = int(torch.randint(1 << 62, (), generator=generator()))
    draws = draw_channel(threat, 7, np.random.default_rng(seed))
    for i in range(7):
        paths = zip(draws.gains[i], draws.delays, strict=True)
        echoes = sum(
            g * np.exp(2j * np.pi * 5 / 64 * (times - d - 8 * draws.timing[i])) for g, d in paths
        )
        carrier = np.exp(1j * (draws.phase[i] + 2 * np.pi * draws.carrier_offset[i] * times))
        np.testing.assert_allclose(received[i], echoes * carrier, atol=1e-6)


@pytest.mark.parametrize("fading", [False, True])
def test_the_budget_is_the_mean_received_power(fading):
    sent = unit(torch.randn(8000, 2, 32, generator=generator()))
    power = OverTheAir(fading=fading).transmit(sent, generator()).square().sum((1, 2)).mean()
    assert power == pytest.approx(1, abs=0.03)


def test_through_a_channel_that_does_nothing_the_attack_is_pgd():
    model, x, y = trained()
    wire = OverTheAir(psr=-14, random_phase=False, random_timing=False, carrier_offset=0)
    found = [evaluate(model, x, y, t, method="pgd").robust for t in (wire, Threat(psr=-14))]
    assert found[0] == pytest.approx(found[1], abs=0.005)


def test_on_air_attackers_lie_between_noise_and_white_box():
    model, x, y = trained()
    threat, random = Threat(psr=-5), generator()
    noise, white_box = (evaluate(model, x, y, threat, method=m).robust for m in ("noise", "pgd"))
    assert white_box < evaluate(model, x, y, OverTheAir(psr=-5)).robust < noise - 0.05
    fitting = Victim(model, x), x[:120], y[:120], threat.radius(x[:120]), random
    for find in fitted_pattern, singular_pattern:
        played = play(find(*fitting), x, threat.radius(x), random)
        torch.testing.assert_close((played - x).flatten(1).norm(dim=1), threat.radius(x))
        if find is fitted_pattern:
            assert (model(played).argmax(1) == y)[120:].double().mean() < noise - 0.05


def test_scaled_logits_do_not_hide_from_an_attacker_on_the_air():
    model, x, y = trained()
    scaled, threat = Wrapped(model, after=lambda z: 1000 * z), OverTheAir(psr=-5)
    plain = evaluate(model, x, y, threat).robust
    assert evaluate(scaled, x, y, threat).robust == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("method", ["auto", "apgd-t"])
def test_a_band_limited_attack_may_take_every_frame(method):
    model, x, y = linear_problem(3, count=20)
    assert evaluate(model, x, y, BandLimited(psr=10, band=0.5), method=method).robust == 0


def test_meaningless_combinations_are_refused():
    with pytest.raises(UserError, match="l2"):
        BandLimited(norm="linf")
    with pytest.raises(UserError, match="random channel"):
        attack(*trained(), OverTheAir(), "square")


@pytest.mark.parametrize("may_mirror", [False, True])
def test_augmentation_mirrors_a_sideband_only_where_it_may(may_mirror):
    upper = torch.exp(2j * torch.pi * 3 / 32 * torch.arange(32)) * torch.linspace(1, 2, 32)
    changed = to_complex(augment_iq(to_rows(upper.expand(400, 32)), generator(), may_mirror))
    mirrored = (torch.fft.fft(changed).abs().argmax(1) == 29).double().mean()
    backwards = changed[:, 0].abs() > 1.5
    assert mirrored == (pytest.approx(0.5, abs=0.1) if may_mirror else 0)
    assert backwards.double().mean() == pytest.approx(0.5, abs=0.1)
    torch.testing.assert_close(changed[~backwards].abs()[0], upper.abs())
    assert changed[:, 0].sgn().mean().abs() < 0.15


def test_each_cropped_image_is_a_shift_of_the_original_or_of_its_mirror():
    x = torch.rand(30, 3, 8, 10, generator=generator())
    seen = set()
    for image, changed in zip(
        torch.nn.functional.pad(x, [4] * 4), crop_and_flip(x, generator()), strict=True
    ):
        (match,) = [
            (top, left, mirror)
            for mirror, source in enumerate([image, image.flip(2)])
            for top in range(9)
            for left in range(9)
            if torch.equal(source[:, top : top + 8, left : left + 10], changed)
        ]
        seen.add(match)
    assert len(seen) > 20
    assert {mirror for _, _, mirror in seen} == {0, 1}
