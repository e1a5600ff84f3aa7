"""The channel against its formula, and the back ends against each other."""

from contextlib import closing

import numpy as np
import pytest

from rfusat.signals.channel import draw_channel
from rfusat.signals.filters import filter_stream
from rfusat.simulation.framing import Framing
from rfusat.simulation.gnuradio_backend import GnuRadioBackend, steering_ratios
from rfusat.simulation.numpy_backend import NumpyBackend
from rfusat.simulation.settings import Simulation


def random_simulation(rng):
    paths = rng.integers(1, 7)
    return Simulation(
        classes="BPSK",
        frame_length=rng.choice([8, 100, 1024]),
        samples_per_symbol=rng.integers(2, 20),
        clock_offset=rng.choice([0, 50, 2000]),
        carrier_offset=rng.uniform(0, 100_000),
        path_delays=rng.uniform(0, rng.choice([2, 64]), paths),
        path_amplitudes=rng.uniform(0.1, 1, paths),
        random_timing=bool(rng.random() < 0.8),
    )


def test_the_channel_follows_its_formula(backend):
    """Tones have a value between the samples, so the formula can be evaluated exactly."""
    rng = np.random.default_rng(0)
    default = Simulation(classes="BPSK")
    engine = NumpyBackend(default) if backend == "numpy" else GnuRadioBackend(default, 60)
    tones = np.array([-0.11, 0.013, 0.07])

    def signal(time):
        return np.exp(2j * np.pi * time[..., None] * tones).sum(-1)

    with closing(engine):
        for simulation in [default, *(random_simulation(rng) for _ in range(25))]:
            framing, count = Framing(simulation, "BPSK", False), rng.choice([1, 40])
            draws = draw_channel(simulation, count, rng)
            stream = signal(np.arange(count * framing.stretch)).astype(np.complex64)
            received = engine.propagate(framing.excerpts(stream, draws))
            n = np.arange(simulation.frame_length)
            for i in range(count):
                origin = i * framing.stretch + framing.frame_start
                origin += draws.timing[i] * simulation.samples_per_symbol
                expected = sum(
                    gain * signal(origin + (1 + draws.clock_offset[i]) * (n - delay))
                    for gain, delay in zip(draws.gains[i], draws.delays, strict=True)
                ) * np.exp(1j * (draws.phase[i] + 2 * np.pi * draws.carrier_offset[i] * n))
                error = abs(received[i] - expected).max() / abs(draws.gains[i]).sum()
                assert error < 0.02 + 3 * abs(draws.clock_offset).max(), simulation


@pytest.mark.parametrize(
    "settings",
    [
        {"train_frames": 300},
        {
            **{"samples_per_symbol": 5, "frame_length": 300, "rolloff": 0.25, "gfsk_bt": 0.6},
            **{"sample_rate": 48_000, "fm_deviation": 5000, "cpfsk_index": 0.7, "fading": False},
        },
    ],
)
def test_the_back_ends_agree_sample_by_sample(make, gnuradio, settings):
    ours, theirs = (make(backend=name, snrs=30, **settings) for name in ("numpy", "gnuradio"))
    assert np.array_equal(ours[1], theirs[1])
    error = ((ours[0] - theirs[0]) ** 2).mean((1, 2))
    for label, name in enumerate(ours[3]):
        assert 10 * np.log10(error[ours[1] == label].mean()) < -45, name
    assert 10 * np.log10(error.max()) < -35


@pytest.mark.parametrize("seed", range(5))
def test_steering_brings_the_resampler_to_every_start(seed):
    rng = np.random.default_rng(seed)
    count, segment, first = 300, 200, 40
    starts, ratios = first + rng.random(count), 1 + rng.uniform(-0.01, 0.01, count)
    stream = steering_ratios(starts, ratios, segment, first).tolist()
    positions = [0.0]
    while positions[-1] < len(stream):
        positions.append(positions[-1] + stream[int(positions[-1])])
    reached = np.array(positions[first::segment][:count]) - segment * np.arange(count)
    assert abs(reached - starts).max() < 0.07
    assert np.median(abs(reached - starts)) < 1e-5


@pytest.mark.parametrize("seed", range(20))
def test_fast_filtering_equals_direct_convolution(seed):
    rng = np.random.default_rng(seed)
    factor, length, count = rng.integers(1, 10), rng.integers(1, 3000), rng.integers(1, 300)
    stream, taps = rng.normal(size=(length, 2)) @ [1, 1j], rng.normal(size=count)
    stuffed = np.zeros(length * factor, complex)
    stuffed[::factor] = stream
    expected = np.convolve(stuffed, taps)[: len(stuffed)]
    np.testing.assert_allclose(filter_stream(stream, taps, factor), expected, atol=1e-4)
