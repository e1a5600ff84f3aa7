import numpy as np
import pytest

from rfusat.receiver.tuning import Tuning
from tests.receiver.signals import label, labels, modulated, noise, receiver_noise, scene, shifted

LONG = 1 << 17
TUNINGS = [Tuning(), Tuning(1, 0.3), Tuning(4, 0), Tuning(4, 0.1), Tuning(8, 0.43), Tuning(0.3)]


@pytest.mark.parametrize("make", [noise, receiver_noise])
@pytest.mark.parametrize("tuning", TUNINGS, ids=str)
def test_noise_is_no_signal(make, tuning, rng):
    assert label(make(rng, LONG), tuning=tuning) == [(0, LONG, "no signal", None)]


def test_eight_bit_noise_is_no_signal(rng):
    levels = np.floor(rng.normal(0.1, 1.0, (LONG, 2))) + 0.5
    assert labels(label(levels @ [1, 1j] / 128)) == ["no signal"]


@pytest.mark.parametrize("value", [0, -1 / 128 - 1j / 128, 0.1])
def test_digital_silence_is_no_signal(value):
    assert labels(label(np.full(5000, value, complex))) == ["no signal"]


def test_dropouts_in_noise_are_no_signal(rng):
    x = receiver_noise(rng, LONG)
    for start in rng.integers(LONG, size=30):
        x[start : start + rng.integers(4000)] = 0
    assert labels(label(x)) == ["no signal"]


@pytest.mark.parametrize("name", ["BPSK", "QAM16", "CPFSK", "WBFM", "full-band", "carrier"])
@pytest.mark.parametrize("offset", [0, 1e-4, 2e-3, -0.45])
def test_an_unbroken_signal_is_found_throughout(name, offset, rng):
    x = shifted(modulated(name, rng, 1 << 15), offset) * 10 ** (6.5 / 20)
    assert labels(label(x + noise(rng, len(x)))) == ["first"]


@pytest.mark.parametrize(
    ("name", "snr"), [("BPSK", -3), ("QAM16", -3), ("CPFSK", -1), ("WBFM", 0), ("full-band", 3)]
)
def test_sensitivity(name, snr, rng):
    assert labels(label(scene([(name, LONG)], rng, snr=snr))) == ["first"]


def test_bursts_are_found_where_they_are_at_any_gain(rng):
    for _ in range(10):
        lengths = rng.integers(4000, 20_000, size=5)
        plan = zip([None, "QAM16", None, "WBFM", None], lengths, strict=True)
        x = scene(plan, rng, snr=8) + 0.7
        found = label(x)
        assert [segment.signal for segment in found] == [False, True, False, True, False]
        assert abs([segment.stop for segment in found] - lengths.cumsum()).max() <= 1024
        assert label(x * 10 ** rng.uniform(-25, 25)) == found


def test_a_strong_burst_of_two_frames_is_found(rng):
    x = scene([(None, 5400), ("BPSK", 256), (None, 5000)], rng, snr=20)
    assert [s[:2] for s in label(x) if s.signal] == [(5120, 6144)]


def test_a_strong_neighbour_is_not_a_signal_in_the_channel(rng):
    x = noise(rng, LONG) + shifted(300 * modulated("carrier", rng, LONG), 0.1234)
    assert labels(label(x, tuning=Tuning(8, -0.1))) == ["no signal"]
    assert labels(label(x, tuning=Tuning(8, 0.1234))) == ["first"]


def test_the_thresholds_can_be_moved(rng):
    assert labels(label(noise(rng, 9000), squelch=0)) == ["first"]
    assert labels(label(noise(rng, 9000) + 10, dc_spike=25)) == ["no signal"]
