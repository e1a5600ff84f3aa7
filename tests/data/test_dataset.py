import numpy as np
import pytest
import torch

from rfusat import Dataset, UserError, load_dataset
from tests.data.writers import as_arrays, cells, hdf5, noise, npz, save

X, NAMES, SNR = as_arrays(cells())
CLASSES = ["AM-DSB", "BPSK", "QPSK"]
Y = np.searchsorted(CLASSES, NAMES)
EXPECTED = Dataset.from_arrays(X, NAMES, SNR)
COMPLEX = X[:, 0] + 1j * X[:, 1]

VARIANTS = {
    "complex": {"x": COMPLEX, "y": NAMES.astype("S"), "snr": SNR},
    "keras": {"X": X[..., None], "Y": np.eye(3)[Y], "Z": SNR[:, None], "classes": CLASSES},
    "channels last": {"IQ": X.transpose(0, 2, 1), "Mods": NAMES.astype("S"), "SNRs": SNR},
    "floats": {"data": X.astype(">f8"), "labels": Y * 1.0, "snr": SNR[None], "classes": CLASSES},
}


@pytest.mark.parametrize("write", [npz, hdf5])
@pytest.mark.parametrize("variant", VARIANTS)
def test_array_files_give_the_same_dataset(tmp_path, write, variant):
    path = save(tmp_path, {"set": write(**VARIANTS[variant], sample_rate=2e5)})
    dataset = load_dataset(path)
    assert (dataset.hash, dataset.source, dataset.sample_rate) == (EXPECTED.hash, "arrays", 2e5)


def test_tensors_and_lists_are_arrays():
    x = torch.tensor(X, requires_grad=True)
    assert Dataset.from_arrays(x, list(NAMES), list(SNR)).hash == EXPECTED.hash
    assert Dataset.from_arrays(X, NAMES.astype(object), SNR).hash == EXPECTED.hash


def test_types_units_and_names():
    dataset = Dataset.from_arrays((1000 * X).astype(np.int16), np.array([10, 2, 7])[Y])
    assert (dataset.classes, dataset.kind, dataset.shape) == (["2", "7", "10"], "iq", (2, 32))
    assert (dataset.test.x.dtype, dataset.test.y.dtype) == (torch.float32, torch.int64)
    assert dataset.test.snr is None and dataset.test.x.max() > 1000
    odd = ["=1+1", "007", "π/4-DQPSK, <b>"]
    assert Dataset.from_arrays(X, np.array(odd)[Y], classes=odd).classes == odd


def test_images_from_arrays():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 3, 5, 4), np.uint8)
    dataset = Dataset.from_arrays(pixels.transpose(0, 2, 3, 1), Y)
    assert (dataset.kind, dataset.shape) == ("image", (3, 5, 4))
    assert dataset.hash == Dataset.from_arrays(pixels / np.float32(255), Y).hash


def test_the_hash_sees_every_part():
    changed = X.copy()
    changed[13, 1, 5] += 1e-3
    others = [(changed, NAMES, SNR), (X, NAMES[::-1], SNR), (X, NAMES, SNR + 1), (X, Y, SNR)]
    assert len({EXPECTED.hash, *(Dataset.from_arrays(*other).hash for other in others)}) == 5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.where(np.arange(60)[:, None, None] == 41, np.nan, X)}, "Frame 41 holds NaN"),
        ({"x": X.astype(float) * 1e300}, "infinity"),
        ({"x": X[:, 0]}, "Real-valued"),
        ({"x": X[:0]}, "no frames"),
        ({"x": np.ones((60, 2, 8), np.uint8)}, "zero level"),
        ({"x": noise(60, 4, 32)}, "read as images"),
        ({"x": [[1, 2], [3]]}, "regular array"),
        ({"y": Y[1:]}, "one value per frame"),
        ({"y": Y + 0.5}, "whole number"),
        ({"y": np.ones((60, 3))}, "one-hot"),
        ({"y": Y + 1, "classes": CLASSES}, "from 0 to 2"),
        ({"y": NAMES, "classes": ["AM-DSB", "BPSK", "8PSK"]}, "Unknown label 'QPSK'"),
        ({"classes": ["A", "A", "B"]}, "Two classes"),
        ({"snr": np.full(60, np.nan)}, "Frame 0 has an SNR"),
    ],
)
def test_bad_arrays_are_refused(change, cause):
    with pytest.raises(UserError, match=cause):
        Dataset.from_arrays(**{"x": X, "y": Y} | change)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X}, "no array 'y'"),
        ({"iq": X, "data": X, "y": Y}, "could be x"),
        ({"x": X, "y": NAMES.astype(object)}, "Python objects"),
    ],
)
def test_unclear_files_are_refused(tmp_path, arrays, cause):
    with pytest.raises(UserError, match=cause):
        load_dataset(save(tmp_path, {"set.npz": npz(**arrays)}))


def test_a_selection_keeps_each_frame_in_its_split(tmp_path):
    path = save(tmp_path, {"set.npz": npz(x=X, y=NAMES, snr=SNR)})
    chosen = load_dataset(path, classes=["QPSK", "BPSK"], snr=range(19))
    assert chosen.classes == ["BPSK", "QPSK"] and chosen.hash != EXPECTED.hash
    for name, part in EXPECTED.splits.items():
        kept = (part.y > 0) & (part.snr == 10)
        assert torch.equal(chosen.split(name).x, part.x[kept])
        assert torch.equal(chosen.split(name).y, part.y[kept] - 1)
    with pytest.raises(UserError, match="Did you mean 'QPSK'"):
        load_dataset(path, classes=["QPSL"])
    with pytest.raises(UserError, match="It has: -4, 10"):
        load_dataset(path, snr=[3])
    with pytest.raises(UserError, match="no SNR"):
        Dataset.from_arrays(X, Y).select(snr=[0])


def test_every_prefix_of_a_sample_is_in_proportion():
    sizes = np.array([500, 250, 100, 50])
    split = Dataset.from_arrays(noise(900, 2, 4), np.repeat(range(4), sizes)).split("all")
    everything = split.sample(10_000)
    assert sorted(everything.x.flatten().tolist()) == sorted(split.x.flatten().tolist())
    for count in (18, 100, 333):
        assert torch.equal(split.sample(count).x, everything.x[:count])
        assert np.abs(everything.y[:count].bincount().numpy() - count * sizes / 900).max() < 2
    assert list(split.blocks(torch.Generator())) == [split]
