import numpy as np
import pytest
import torch

from rfusat import Dataset, load_dataset
from rfusat.data.dataset import Split
from rfusat.data.marks import marks_of, shares_samples
from tests.data.writers import (
    LENGTH,
    PLAIN_SIGNALS,
    as_pairs,
    cut,
    hdf5,
    noise,
    pictures,
    random_stream,
    save,
)


def split(x):
    return Split(torch.from_numpy(np.float32(x)), torch.zeros(len(x), dtype=torch.int64))


def test_frames_that_overlap_a_marked_one_are_found_at_any_gain_and_phase():
    random = np.random.default_rng(0)
    stream = random_stream(random, 200_000)
    marked, asked = (random.integers(0, len(stream) - LENGTH, 600) for _ in range(2))
    marks = marks_of(split(as_pairs(cut(stream, marked))))
    gains = 10 ** random.uniform(-4, 4, (600, 1)) * np.exp(7j * random.random((600, 1)))
    found = shares_samples(split(as_pairs(gains * cut(stream, asked))), marks)
    shared = LENGTH - np.abs(asked[:, None] - marked).min(axis=1)
    assert marks.dtype == np.uint64 and len(marks) <= 3 * 600
    assert np.array_equal(found, shared >= 16) and 100 < found.sum() < 500


def test_images_are_found_at_any_brightness_and_blank_ones_never():
    images = pictures(40, (3, 8, 8), 2, seed=0)[0] / 255
    images[0] = images[30] = 0
    found = shares_samples(split(0.37 * images), marks_of(split(images[:20])))
    assert np.flatnonzero(found).tolist() == list(range(1, 20))


@pytest.mark.parametrize("length", [8, LENGTH])
def test_copies_are_found_but_not_silence(length):
    x = noise(20, 2, length)
    x[0], x[1] = 0, 3
    for gain in (1, 7):
        found = shares_samples(split(gain * x), marks_of(split(x[:5])))
        assert np.flatnonzero(found).tolist() == [2, 3, 4]
    assert not shares_samples(split(x), marks_of(split(x[:2]))).any()


@pytest.mark.parametrize("signal", PLAIN_SIGNALS)
def test_what_recurs_by_nature_flags_nothing(signal):
    random = np.random.default_rng(0)
    z = cut(PLAIN_SIGNALS[signal](random, 3000 * LENGTH), LENGTH * np.arange(3000))
    dataset = Dataset.from_arrays(z * random.uniform(0.5, 2, (3000, 1)), np.arange(3000) % 3)
    assert not shares_samples(dataset.test, marks_of(dataset.train)).any()


def test_frames_on_disk_are_marked_and_found(tmp_path, monkeypatch):
    monkeypatch.setattr("rfusat.data.disk.MEMORY_BYTES", 3000)
    path = save(tmp_path, {"a.h5": hdf5(x=noise(100, 2, 32), y=np.arange(100) % 2)})
    dataset = load_dataset(path)
    found = shares_samples(dataset.split("all"), marks_of(dataset.train))
    assert dataset.train.on_disk and found.tolist() == [True] * 60 + [False] * 40


@pytest.mark.parametrize(
    "name", ["radioml/2016.04C.multisnr.tar.xz", "radioml/RML2016.10b.tar.bz2", "images/mnist"]
)
def test_of_a_real_set_the_training_frames_are_found_and_no_test_frame(samples, name):
    dataset = load_dataset(samples / name)
    marks = marks_of(dataset.train)
    assert not shares_samples(dataset.test, marks).any()
    assert shares_samples(split(0.3 * dataset.train.x.numpy()), marks).all()
