"""Each pair of classes is built so that the changes which swap the two are known."""

import numpy as np
import pytest
from scipy.signal import hilbert, lfilter

import rfusat
from rfusat.signals.symmetries import SYMMETRIES, kept_symmetries

BARKER = np.array([1, 1, 1, 1, 1, -1, -1, 1, 1, -1, 1, -1, 1])
COSTAS = np.array([2, 1, 5, 3, 4]) - 3


def cycles(turns):
    return np.exp(2j * np.pi * turns)


def audio(rng, t):
    return lfilter([0.3], [1, -0.85], rng.normal(size=len(t) + 64))[64:]


def chirp(rng, t, sign):
    return cycles(sign * rng.uniform(0.05, 0.15) * (t - t.mean()) ** 2 / len(t))


def sideband(rng, t, sign, carrier=0.0):
    upper = carrier + hilbert(audio(rng, t))
    return upper if sign > 0 else upper.conj()


def symbols(rng, t, points, period=4):
    return rng.choice(points, len(t))[t // period]


def looped(rng, t, values, period, sign):
    return values[::sign][(t + rng.integers(1000)) // period % len(values)]


# What each sign of a kind sends, and what is then kept.
KINDS = {
    "chirps": (chirp, {"phase", "reverse"}),
    "chirps anywhere in the band": (
        lambda rng, t, sign: chirp(rng, t, sign) * cycles(rng.random() * t),
        {"phase", "reverse"},
    ),
    "LoRa symbols": (
        lambda rng, t, sign: cycles(sign * np.cumsum((t + rng.integers(64)) % 64 / 256 - 0.125)),
        {"phase", "reverse"},
    ),
    "sidebands": (sideband, {"phase", "conjugate-reverse"}),
    "sidebands with a carrier, anywhere": (
        lambda rng, t, sign: sideband(rng, t, sign, 0.8) * cycles(rng.random() * t),
        {"phase", "conjugate-reverse"},
    ),
    "tones": (lambda rng, t, sign: cycles(sign * 0.1 * t), {"phase", "conjugate-reverse"}),
    "channels": (
        lambda rng, t, sign: symbols(rng, t, [1, 1j, -1, -1j]) * cycles(sign * 0.2 * t),
        {"phase", "conjugate-reverse"},
    ),
    "BPSK that turns either way": (
        lambda rng, t, sign: symbols(rng, t, [1, -1], 1) * cycles(sign * t / 8),
        {"phase", "conjugate-reverse"},
    ),
    "envelopes": (
        lambda rng, t, sign: symbols(rng, t, [1, -1]) * np.exp(2 * sign * t / len(t)),
        {"phase", "conjugate"},
    ),
    "sawtooth envelopes": (
        lambda rng, t, sign: looped(rng, t, np.linspace(0, 1, 24), 1, sign),
        {"phase", "conjugate"},
    ),
    "a code and its reverse": (
        lambda rng, t, sign: BARKER[::sign][t * 13 // len(t)],
        {"phase", "conjugate"},
    ),
    "a code and its reverse, at any delay": (
        lambda rng, t, sign: looped(rng, t, BARKER, 2, sign),
        {"phase", "conjugate"},
    ),
    "hops and their reverse": (
        lambda rng, t, sign: cycles(0.05 * np.cumsum(COSTAS[::sign][t * 5 // len(t)])),
        {"phase", "conjugate"},
    ),
    "tones that are no mirror images": (
        lambda rng, t, sign: cycles((0.15 * sign - 0.05) * t),
        set(SYMMETRIES),
    ),
    "a chirp and a sideband": (
        lambda rng, t, sign: chirp(rng, t, 1) if sign > 0 else sideband(rng, t, 1),
        set(SYMMETRIES),
    ),
}
COHERENT = {
    "carriers": lambda rng, t, sign: np.full(len(t), 1 if sign > 0 else 1j),
    "BPSK on I and on Q": lambda rng, t, sign: symbols(rng, t, [1, -1]) * (1 if sign > 0 else 1j),
    "QPSK, square and diamond": lambda rng, t, sign: symbols(
        rng, t, cycles(np.arange(4) / 4 + (sign > 0) / 8)
    ),
    "sine and cosine": lambda rng, t, sign: cycles(0.11 * t + (sign > 0) / 4),
}


def pair(send, frames=200, length=128, snrs=range(-20, 20, 2), coherent=False, seed=0):
    rng, t = np.random.default_rng(seed), np.arange(length)
    y, snr = np.arange(2 * frames) % 2, rng.choice(snrs, 2 * frames)
    z = np.array([send(rng, t, 1 - 2 * label) for label in y], complex)
    if not coherent:
        z *= cycles(rng.random((len(y), 1)) + rng.uniform(-0.0025, 0.0025, (len(y), 1)) * t)
    x = np.stack([z.real, z.imag], 1)
    x /= np.sqrt((x**2).mean((1, 2), keepdims=True))
    x += rng.normal(size=x.shape) * 10 ** (-snr[:, None, None] / 20)
    return x.astype(np.float32), y, snr


def columns(path):
    train = rfusat.load_dataset(path).train
    return [np.asarray(column) for column in (train.x, train.y, train.snr)]


@pytest.fixture(scope="module")
def msr(tmp_path_factory):
    sizes = {"train_frames": 10, "validation_frames": 1, "test_frames": 1}
    return columns(rfusat.simulate(tmp_path_factory.mktemp("msr"), backend="numpy", **sizes))


@pytest.mark.parametrize("kind", KINDS)
def test_only_what_swaps_two_classes_is_dropped(kind):
    send, kept = KINDS[kind]
    assert set(kept_symmetries(*pair(send))) == kept


@pytest.mark.parametrize("kind", COHERENT)
def test_classes_that_differ_by_phase_keep_it(kind):
    assert "phase" not in kept_symmetries(*pair(COHERENT[kind], coherent=True))


def test_a_mirror_is_judged_together_with_the_turns_that_are_kept():
    """Conjugation alone leaves these two a quarter turn apart."""
    frames = pair(lambda rng, t, sign: cycles(sign * 0.1 * t + (sign > 0) / 4), coherent=True)
    assert kept_symmetries(*frames) == ("phase", "conjugate-reverse")


@pytest.mark.parametrize("length", [16, 4096])
@pytest.mark.parametrize("kind", ["chirps", "sidebands"])
def test_thirty_frames_are_enough_at_any_length_and_gain(kind, length):
    send, kept = KINDS[kind]
    x, y, _ = pair(send, 30, length, [10, 20])
    x[0] = 0
    gains = 10 ** np.linspace(-20, 20, len(x), dtype=np.float32)[:, None, None]
    assert set(kept_symmetries(x, y)) == set(kept_symmetries(gains * x, y)) == kept


def test_one_sideband_is_harmless_until_the_other_joins_it(msr):
    x, y, snr = msr
    assert kept_symmetries(x, y, snr) == kept_symmetries(x, y) == SYMMETRIES
    upper = y == 2
    both = np.r_[x, x[upper] * [[1], [-1]]], np.r_[y, y[upper] + 9], np.r_[snr, snr[upper]]
    assert kept_symmetries(*both) == ("phase", "conjugate-reverse")


def test_too_little_data_shows_nothing():
    x, y, _ = pair(chirp, 2)
    assert kept_symmetries(x, y) == kept_symmetries(x[:0], y[:0]) == SYMMETRIES


@pytest.mark.parametrize("name", ["2016.04C.multisnr.tar.xz", "RML2016.10b.tar.bz2"])
def test_radioml_keeps_them_all(samples, name):
    x, y, snr = columns(samples / "radioml" / name)
    for rows in snr >= -20, snr >= 10, snr == 6:
        assert kept_symmetries(x[rows], y[rows], snr[rows]) == SYMMETRIES
