"""Both back ends against textbook receivers and spectra, with the channel off."""

from contextlib import closing

import numpy as np
import pytest
from scipy import optimize, special

from rfusat.simulation.framing import Framing
from rfusat.simulation.generator import FrameGenerator
from rfusat.simulation.gnuradio_backend import GnuRadioBackend
from rfusat.simulation.numpy_backend import NumpyBackend
from rfusat.simulation.settings import Simulation

RATE, PERIOD, LENGTH, FRAMES = 200_000, 8, 4096, 24
NO_CHANNEL = {
    **dict.fromkeys(["noise", "fading", "random_phase", "random_timing"], False),
    **dict.fromkeys(["clock_offset", "carrier_offset"], 0),
}
CONSTELLATIONS = {
    "BPSK": [1, -1],
    "QPSK": [1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j],
    "8PSK": [1j ** (k / 2) for k in range(8)],
    "PAM4": [-3, -1, 1, 3],
    "QAM16": [complex(i, q) for i in range(-3, 4, 2) for q in range(-3, 4, 2)],
    "QAM64": [complex(i, q) for i in range(-7, 8, 2) for q in range(-7, 8, 2)],
}


@pytest.fixture(scope="module")
def sent(backend):
    """Per class: the finished frames, each frame's message, and the item at which it starts."""
    counts = {"train_frames": FRAMES, "validation_frames": 1, "test_frames": 1}
    simulation = Simulation(snrs=0, frame_length=LENGTH, **counts, **NO_CHANNEL)
    engine = NumpyBackend(simulation) if backend == "numpy" else GnuRadioBackend(simulation, 60)
    messages, transmit = {}, engine.transmit

    def overhear(name, message, factor):
        messages.setdefault(name, message)
        return transmit(name, message, factor)

    engine.transmit = overhear
    result = {}
    with closing(engine), closing(FrameGenerator(simulation, engine).batches(1)) as batches:
        for name, (_, x, _, _) in zip(simulation.class_names, batches, strict=False):
            start = Framing(simulation, name, engine.is_analogue(name)).frame_start // PERIOD
            result[name] = x[:, 0] + 1j * x[:, 1], messages[name].reshape(FRAMES, -1), start
    return result


def aligned(received, message, start):
    """The message as it lines up with `received`, at the filters' delay that fits best."""
    length = received.shape[1]
    options = [message[:, at : at + length] for at in range(start + 2)]
    return max(options, key=lambda option: abs(np.vdot(option, received - received.mean())))


def misfit(received, expected):
    """The error left after a positive gain per frame, over the signal, in dB."""
    gain = np.linalg.norm(expected, axis=1) / np.linalg.norm(received, axis=1)
    return 20 * np.log10(
        np.linalg.norm(received * gain[:, None] - expected) / np.linalg.norm(expected)
    )


def spectrum(frames):
    """Frequencies in cycles per sample, and each one's share of the power."""
    power = (abs(np.fft.fft(frames * np.blackman(LENGTH))) ** 2).sum(0)
    return np.fft.fftfreq(LENGTH), power / power.sum()


def occupied(frequencies, power, share=0.99):
    order = np.argsort(abs(frequencies))
    return 2 * abs(frequencies[order][np.searchsorted(np.cumsum(power[order]), share)])


def phase_steps(frames):
    return np.angle(frames[:, 1:] * frames[:, :-1].conj())


@pytest.mark.parametrize("name", CONSTELLATIONS)
def test_a_matched_filter_recovers_every_symbol(sent, name):
    frames, message, start = sent[name]
    excess = (abs(np.fft.fftfreq(LENGTH)) * PERIOD - 0.325) / 0.35
    matched = np.fft.ifft(np.fft.fft(frames) * np.cos(np.pi / 2 * excess.clip(0, 1)))
    samples = matched[:, ::PERIOD][:, 8:-8]
    points = np.array(CONSTELLATIONS[name])
    expected = aligned(samples, points[message % len(points)], start + 8)
    samples *= (abs(expected).mean(1) / abs(samples).mean(1))[:, None]
    assert np.array_equal(points[abs(samples[..., None] - points).argmin(-1)], expected)
    assert misfit(samples, expected) < -40


@pytest.mark.parametrize(("name", "deviation"), [("CPFSK", np.pi / 16), ("GFSK", 0.1)])
def test_a_discriminator_recovers_every_bit(sent, name, deviation):
    frames, message, start = sent[name]
    steps = phase_steps(frames)
    bits = np.sign(steps[:, PERIOD // 2 - 1 :: PERIOD])
    assert np.array_equal(bits, aligned(bits, message % 2 * 2.0 - 1, start))
    assert abs(steps).max() == pytest.approx(deviation, rel=1e-3)
    assert abs(frames).std() < 1e-4


@pytest.mark.parametrize("name", ["AM-DSB", "AM-SSB", "WBFM"])
def test_analogue_classes_give_back_their_audio(sent, name):
    frames, message, start = sent[name]
    detected = {
        "AM-DSB": abs(frames) / abs(frames).mean(1, keepdims=True) - 1,
        "AM-SSB": frames.real,
        "WBFM": phase_steps(frames) * RATE / (2 * np.pi * 75_000),
    }[name]
    audio = message if name == "AM-SSB" else message.clip(-1, 1)
    heard = [detected[:, phase:-PERIOD:PERIOD] for phase in range(PERIOD)]
    assert min(misfit(samples, aligned(samples, audio, start)) for samples in heard) < -35
    assert message.std() == pytest.approx(0.3, rel=0.03)
    if name != "AM-SSB":  # the depth of modulation and the deviation
        assert detected.std() == pytest.approx(audio.std(), rel=0.01)


def raised_cosine_bandwidth(rolloff=0.35):
    def outside(edge):
        angle = np.pi * ((1 + rolloff) / 2 - edge) / rolloff
        return rolloff * (angle - np.sin(angle)) / np.pi - 0.01

    return 2 * optimize.brentq(outside, 0.5, 0.7) / PERIOD


BANDWIDTHS = {  # holding 99% of the power, in cycles per sample, and the tolerance
    **dict.fromkeys(CONSTELLATIONS, (raised_cosine_bandwidth(), 0.02)),
    "CPFSK": (1.18 / PERIOD, 0.03),  # minimum-shift keying
    # Wide FM's spectrum is the distribution of its frequency, which is nearly Gaussian.
    "WBFM": (2 * special.ndtri(0.995) * 0.3 * 75_000 / RATE, 0.05),
    # 0.09/1.09 of the power is in the sidebands, evenly from 300 to 4,000 Hz.
    "AM-DSB": (2 * (4000 - 3700 * 0.01 * 1.09 / 0.09) / RATE, 0.06),
    "AM-SSB": (2 * (4000 - 37) / RATE, 0.03),
}


@pytest.mark.parametrize("name", BANDWIDTHS)
def test_occupied_bandwidth_agrees_with_theory(sent, name):
    expected, tolerance = BANDWIDTHS[name]
    assert occupied(*spectrum(sent[name][0])) == pytest.approx(expected, rel=tolerance)


def test_gfsk_is_as_wide_as_its_closed_form_pulse_makes_it(sent):
    t = np.arange(-3 * PERIOD, 3 * PERIOD + 1) / PERIOD
    scale = 2 * np.pi * 0.35 / np.sqrt(np.log(2))
    pulse = special.ndtr(scale * (t + 0.5)) - special.ndtr(scale * (t - 0.5))
    impulses = np.zeros(FRAMES * LENGTH)
    impulses[::PERIOD] = np.random.default_rng(0).choice([-1, 1], len(impulses) // PERIOD)
    ideal = np.exp(0.1j * np.convolve(impulses, pulse, "same").cumsum()).reshape(FRAMES, -1)
    assert occupied(*spectrum(sent["GFSK"][0])) == pytest.approx(
        occupied(*spectrum(ideal)), rel=0.03
    )


def test_ssb_is_the_upper_sideband_alone(sent):
    frequencies, power = spectrum(sent["AM-SSB"][0])
    assert 10 * np.log10(power[frequencies <= 0].sum()) < -60


def test_the_noise_floor_gives_the_labelled_snr(make, backend):
    narrow = [*CONSTELLATIONS, "GFSK", "AM-DSB", "AM-SSB"]  # CPFSK and WBFM show no floor
    x, y, snr, classes = make(backend=backend, classes=narrow, snrs="-6,18", train_frames=2000)
    power = abs(np.fft.fft((x[:, 0] + 1j * x[:, 1]) * np.hanning(128))) ** 2
    for label, name in enumerate(classes):
        for expected in -6, 18:
            cell = power[(y == label) & (snr == expected)]
            floor = cell[:, abs(np.fft.fftfreq(128)) > 0.25].mean()
            assert 10 * np.log10(cell.mean() / floor - 1) == pytest.approx(expected, abs=0.5), name
