"""Annotations with frequency edges."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from rfusat import UserError, load_dataset
from tests.data.writers import hiss, qpsk, save, sigmf

RATE, CENTRE, BURST = 1e6, 4e8, 1024


def box(centre, width, origin=CENTRE):
    low, high = origin + RATE * (centre - width / 2), origin + RATE * (centre + width / 2)
    return {"core:freq_lower_edge": low, "core:freq_upper_edge": high}


def carrier(frequency, count):
    return np.exp(2j * np.pi * frequency * np.arange(count))


def frames_by_class(folder, samples, notes):
    dataset = load_dataset(save(folder, sigmf(samples.astype(np.complex64), notes)))
    whole = dataset.split("all")
    z = whole.x[:, 0].numpy() + 1j * whole.x[:, 1].numpy()
    return {name: z[whole.y == i] for i, name in enumerate(dataset.classes)}


@pytest.mark.parametrize("origin", [CENTRE, 0])
def test_two_signals_at_once_are_each_tuned_and_filtered(tmp_path, origin):
    random = np.random.default_rng(0)
    count = 8 * BURST
    sent = {"weak": qpsk(random, count), "strong": 30 * qpsk(random, count)}
    channels = {"weak": -0.3, "strong": -0.05}
    samples = sum(sent[name] * carrier(channels[name], count) for name in sent)
    starts = range(BURST, 7 * BURST, BURST)
    notes = [(at, BURST, name, box(channels[name], 0.2, origin)) for at in starts for name in sent]
    for name, frames in frames_by_class(tmp_path, samples, notes).items():
        truth = sent[name][BURST:-BURST].reshape(-1, 128)
        overlap = np.abs(frames @ truth.conj().T).max(axis=1) / np.linalg.norm(frames, axis=1) ** 2
        assert len(frames) == len(truth) and overlap.min() > 0.99


BOXES = {
    "exact": (box(-0.25, 0.18), box(0.125, 0.18)),
    "one wider": (box(-0.25, 0.18), box(0.125, 0.4)),
    "one off centre": (box(-0.25, 0.22), box(0.15, 0.22)),
    "wider and off centre": (box(-0.25, 0.18), box(0.2, 0.45)),
}


@pytest.mark.parametrize("boxes", BOXES)
@pytest.mark.parametrize("noise_level", [0.03, 0.7])
def test_neither_the_channel_nor_the_box_gives_a_class_away(tmp_path, boxes, noise_level):
    random = np.random.default_rng(0)
    bursts = [qpsk(random, BURST) * carrier((-0.25, 0.125)[i % 2], BURST) for i in range(120)]
    samples = np.concatenate(bursts) + noise_level * hiss(random, 120 * BURST) + 0.1
    notes = [(BURST * i, BURST, "AB"[i % 2], BOXES[boxes][i % 2]) for i in range(120)]
    a, b = (features(z) for z in frames_by_class(tmp_path, samples, notes).values())
    # A threshold on one feature is right at most (1 + the statistic) / 2 of the time.
    assert ks_2samp(a, b, method="asymp").statistic.max() < 0.25


def features(z):
    power = np.abs(np.fft.fftshift(np.fft.fft(z * np.hanning(128)), axes=1)) ** 2
    turn = np.angle((z[:, 1:] * z[:, :-1].conj()).sum(axis=1))
    bands = power.reshape(len(z), 32, 4).sum(axis=2)
    # Far from the signal, float32's rounding is all there is.
    return np.column_stack([bands.clip(0.01), turn, (z**4).sum(axis=1).real])


def test_a_wide_signal_keeps_its_band_beside_a_narrow_one(tmp_path):
    random = np.random.default_rng(0)
    count = 6 * BURST
    wide = (1 + 0.3 * carrier(0.08, count).real * qpsk(random, count).real) * carrier(0.2, count)
    samples = wide + carrier(-0.3, count) + 0.003 * hiss(random, count)
    boxes = {"AM": box(0.2, 0.36), "tone": box(-0.3, 0.02)}
    notes = [(at, BURST, name, boxes[name]) for at in range(0, count, BURST) for name in boxes]
    frames = frames_by_class(tmp_path, samples, notes)
    assert np.abs(frames["AM"]).std() == pytest.approx(np.abs(wide).std(), rel=0.1)
    assert np.median(np.abs(frames["tone"]).std(axis=1)) < 0.01


def test_two_labels_in_one_band_are_left_out(tmp_path):
    notes = [(BURST * i, BURST, "A", box(0.1, 0.2)) for i in range(5)]
    notes += [(0, 256, "B", box(0.12, 0.05)), (BURST, 256, "C", box(0.29, 0.2))]
    frames = frames_by_class(tmp_path, hiss(np.random.default_rng(0), 5 * BURST), notes)
    assert {name: len(z) for name, z in frames.items()} == {"A": 38, "C": 2}


@pytest.mark.parametrize(
    ("edges", "cause"),
    [(box(3, 0.1), "outside the recorded band"), ({"core:freq_lower_edge": CENTRE}, "needs both")],
)
def test_edges_that_cannot_be_tuned_to_are_refused(tmp_path, edges, cause):
    notes = [(128 * i, 128, "A", edges) for i in range(5)]
    with pytest.raises(UserError, match=cause):
        frames_by_class(tmp_path, hiss(np.random.default_rng(0), BURST), notes)
