import tracemalloc
from itertools import pairwise, product

import numpy as np
import pytest

from rfusat.errors import UserError
from rfusat.receiver.segments import Segmenter
from rfusat.receiver.stream import Labeller
from rfusat.receiver.tuning import Expectation, Tuner, Tuning, plan_tuning
from tests.receiver.signals import always_first, label, labels, noise, scene

SIMULATED = Expectation(["a", "b"], 128, "msr", 200e3, 8.0)
RECORDED = Expectation(["a", "b"], 128, "sigmf", 200e3, None)


def segments_of(probabilities, smoothing=1.5):
    segmenter, count = (
        Segmenter(list("abc")[: probabilities.shape[1]], smoothing),
        len(probabilities),
    )
    ended = segmenter.push(np.arange(count) + 1, np.full(count, 10.0), probabilities)
    return ended + segmenter.finish()


def test_segments_are_the_best_of_all_paths(rng):
    for _ in range(20):
        p, cost = rng.dirichlet([0.3] * 3, size=6), rng.uniform(0, 1)
        best = max(
            product(range(3), repeat=6),
            key=lambda path: p[range(6), path].sum() - cost * np.count_nonzero(np.diff(path)),
        )
        found = segments_of(p, cost)
        assert [s.label for s in found for _ in range(s.start, s.stop)] == ["abc"[i] for i in best]
        for start, stop, _, confidence in found:
            assert confidence == pytest.approx(p[start:stop, best[start]].mean(), abs=1e-4)


def test_doubt_between_two_classes_gives_few_segments(rng):
    first = np.concatenate([rng.normal(0.55, 0.07, 500), rng.normal(0.1, 0.03, 500)])
    found = segments_of(np.stack([first, 1 - first], 1))
    assert [s[:3] for s in found] == [(0, 500, "a"), (500, 1000, "b")]


def test_how_a_stream_is_cut_changes_nothing(rng):
    def predict(frames):
        return frames.std(2) @ [[1.0, -1.0], [-1.0, 1.0]]

    for _ in range(12):
        tuning = Tuning(rng.choice([1, 1, 0.4, 2.7]), rng.choice([0, 0.01]))
        x = scene([(name, rng.integers(200, 30_000)) for name in ("BPSK", None, "CPFSK")], rng)
        whole = label(x, predict, tuning)
        assert label(x, predict, tuning, np.sort(rng.integers(len(x), size=40))) == whole
        assert (whole[0].start, whole[-1].stop) == (0, len(x))
        assert all(a.start < a.stop == b.start and a.label != b.label for a, b in pairwise(whole))


def test_noise_beside_a_short_burst_does_not_outvote_it(rng):
    def predict(frames):
        return np.where(frames.std((1, 2))[:, None] > 3, [9.0, 0], [0, 9.0])

    x = scene([(None, 5120), ("BPSK", 256), (None, 5000)], rng, snr=20)
    assert labels(label(x, predict)) == ["no signal", "first", "no signal"]


def test_memory_does_not_grow_with_the_stream(rng):
    labeller, x = Labeller(always_first, SIMULATED, Tuning()), scene([("BPSK", 1 << 16)], rng)
    tracemalloc.start()
    held = [(labeller.push(x), tracemalloc.get_traced_memory()[0])[1] for _ in range(40)]
    tracemalloc.stop()
    assert held[-1] - held[5] < 30_000


@pytest.mark.parametrize("bad", [np.nan, np.inf, complex(0, np.nan)])
def test_a_sample_that_is_not_finite_is_named(bad, rng):
    x = noise(rng, 9000)
    x[7777] = bad
    with pytest.raises(UserError, match="Sample 7777 is"):
        label(x, cuts=[3000])


def test_one_frame_is_enough_and_less_is_refused(rng):
    x = scene([("BPSK", 128)], rng, snr=25)
    assert [s[:3] for s in label(x)] == [(0, 128, "first")]
    with pytest.raises(UserError, match="127 samples"):
        label(x[:127])


def test_a_tone_is_tuned_to_its_place_at_the_same_gain(rng):
    for _ in range(30):
        decimation, offset = 2 ** rng.uniform(-2, 4), rng.uniform(-0.3, 0.3)
        tone = rng.uniform(-0.15, 0.15) / max(decimation, 1)
        tuner = Tuner(Tuning(decimation, offset), 4096)
        (y,) = tuner(np.exp(2j * np.pi * (offset + tone) * np.arange(tuner.span))[None])
        np.testing.assert_allclose(abs(y), 1, atol=1e-3)
        turns = np.angle(y[1:] / y[:-1]).mean() / (2 * np.pi)
        assert turns == pytest.approx(tone * decimation, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "rates", "decimation", "offset", "said"),
    [
        (SIMULATED, (48e3,), 1, 0, "8 samples per symbol, or 6,000 symbols/s"),
        (SIMULATED, (48e3, 4800), 1.25, 0, "10 samples per symbol"),
        (SIMULATED, (1e6, 0, -1e5), 1, -0.1, "-100,000 Hz"),
        (RECORDED, (1e6,), 5, 0, "from 1,000,000 Hz to the model's 200,000 Hz"),
        (RECORDED, (), 1, 0, "give --sample-rate"),
    ],
)
def test_tuning_says_what_it_assumed(model, rates, decimation, offset, said):
    tuning = plan_tuning(model, *rates)
    assert tuning[:2] == (decimation, offset)
    assert said in " ".join(tuning.assumptions)


@pytest.mark.parametrize(
    ("model", "rates", "said"),
    [
        (SIMULATED, (None, 4800), "Give --sample-rate"),
        (SIMULATED, (48e3, 0, 446e6), "distance from the recording's centre"),
        (SIMULATED, (48e6, 4.8), "in Hz"),
        (SIMULATED, (-1,), "positive"),
        (RECORDED, (48e3, 4800), "no samples per symbol"),
    ],
)
def test_impossible_tuning_is_refused(model, rates, said):
    with pytest.raises(UserError, match=said):
        plan_tuning(model, *rates)
