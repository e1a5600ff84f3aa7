"""Frames cut from streams. The truth comes from the places at which they were cut."""

import json
from itertools import combinations

import numpy as np
import pytest
from click.testing import CliRunner

from rfusat import Dataset, load_dataset
from rfusat.cli.main import main
from tests.data.writers import (
    LENGTH,
    PLAIN_SIGNALS,
    as_pairs,
    cut,
    every_format,
    hdf5,
    own_format,
    random_stream,
    save,
)

ALTERATIONS = {
    "none": lambda z, random: z,
    "gain": lambda z, random: z * 10 ** random.uniform(-4, 4, (len(z), 1)),
    "unit power": lambda z, random: z / np.linalg.norm(z, axis=1, keepdims=True),
    "mean and phase": lambda z, random: (
        (z - z.mean(axis=1, keepdims=True)) * np.exp(7j * random.random((len(z), 1)))
    ),
    "each row standardised": lambda z, random: standardised(z.real) + 1j * standardised(z.imag),
}


def standardised(rows):
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


def cut_streams(random, steps, streams=3, count=400, signal=random_stream):
    """Frames, where each starts on one line that holds all streams, and its stream."""
    starts = np.cumsum(random.choice(steps, (streams, count)), axis=1)
    z = np.concatenate([cut(signal(random, own[-1] + LENGTH), own) for own in starts])
    stream = np.repeat(np.arange(streams), count)
    return z, starts.ravel() + 10**7 * stream, stream


def assert_sound(dataset, z, starts, most_dropped=0.15):
    start_of = {frame.tobytes(): start for frame, start in zip(as_pairs(z), starts, strict=True)}
    parts = [part.x[:].numpy() for part in dataset.splits.values()]
    places = [np.array([start_of[frame.tobytes()] for frame in x]) for x in parts]
    for one, other in combinations(places, 2):
        assert np.abs(one[:, None] - other).min() >= LENGTH
    sizes = np.array([len(x) for x in parts])
    assert sizes.sum() >= (1 - most_dropped) * len(z)
    assert sizes / sizes.sum() == pytest.approx([0.6, 0.2, 0.2], abs=0.06)
    assert all(len(part.y.unique()) == len(dataset.classes) for part in dataset.splits.values())


@pytest.mark.parametrize("seed", range(40))
def test_no_split_shares_samples_however_the_streams_were_cut(seed):
    random = np.random.default_rng(seed)
    steps = [random.integers(8, LENGTH - 11)] if seed % 2 else np.arange(1, LENGTH - 11)
    streams = random.choice([3, 15, 120])
    z, starts, stream = cut_streams(random, steps, streams, 1200 // streams)
    z = random.choice(list(ALTERATIONS.values()))(z, random)
    y = stream % 3 if seed % 5 else random.integers(0, 3, len(z))
    snr = [random.normal(10, 3, len(z)), random.integers(0, 4, len(z)), stream // 3 % 2][seed % 3]
    order = random.permutation(len(z)) if seed % 4 else np.arange(len(z))
    assert_sound(Dataset.from_arrays(z[order], y[order], snr[order]), z, starts)


@pytest.mark.parametrize("step", [1, 32, 96, 120])
def test_frames_with_their_own_snr_estimates_share_no_samples(step):
    random = np.random.default_rng(step)
    z, starts, stream = cut_streams(random, [step], count=2000 if step == 1 else 400)
    assert_sound(Dataset.from_arrays(z, stream, random.normal(10, 3, len(z))), z, starts)


def test_overlap_is_found_in_real_valued_signals():
    random = np.random.default_rng(0)
    z, starts, stream = cut_streams(random, [40, 70])
    z = ALTERATIONS["gain"](z.real + 0j, random)
    assert_sound(Dataset.from_arrays(z, stream), z, starts)


def test_one_stream_under_several_snr_labels_stays_together():
    random = np.random.default_rng(0)
    z, starts, stream = cut_streams(random, [LENGTH], count=100)
    order = random.permutation(4 * len(z))
    snr = np.repeat(np.arange(4), len(z))[order]
    z, starts, y = (np.concatenate([values] * 4)[order] for values in (z, starts, stream))
    z = z * (1.3 + snr[:, None])
    assert_sound(Dataset.from_arrays(z, y, snr), z, starts, most_dropped=0)


def test_groups_that_overlap_lose_the_frames_between_them():
    z, starts, stream = cut_streams(np.random.default_rng(0), [30, 50])
    groups = np.arange(len(z)) // 40
    assert_sound(Dataset.from_arrays(z, stream, groups=groups), z, starts)


def test_shuffled_overlap_is_found_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("rfusat.data.disk.MEMORY_BYTES", 3000)
    random = np.random.default_rng(0)
    z, starts, stream = cut_streams(random, [96], count=1000)
    z, order = ALTERATIONS["unit power"](z, random), random.permutation(len(z))
    dataset = load_dataset(save(tmp_path, {"a.h5": hdf5(x=as_pairs(z)[order], y=stream[order])}))
    assert dataset.train.on_disk
    assert_sound(dataset, z, starts)


@pytest.mark.parametrize("signal", PLAIN_SIGNALS)
def test_what_recurs_by_nature_is_not_overlap(signal):
    random = np.random.default_rng(0)
    z, _, stream = cut_streams(random, [LENGTH], count=500, signal=PLAIN_SIGNALS[signal])
    z = z * random.uniform(0.5, 2, (len(z), 1))
    dataset = Dataset.from_arrays(z, stream)
    assert [len(part) for part in dataset.splits.values()] == [900, 300, 300]
    assert dataset.hash == Dataset.from_arrays(z, stream, search=False).hash


def test_inspect_counts_scaled_overlap_and_says_what_it_searched_for(tmp_path):
    random = np.random.default_rng(0)
    z, _, _ = cut_streams(random, [96], streams=1, count=30)
    x = as_pairs(ALTERATIONS["unit power"](z, random))
    names = enumerate(("train", "validation", "test"))
    splits = {name: (x[i::3], [0, 1] * 5, [0] * 10) for i, name in names}
    path = str(save(tmp_path, {"a.h5": own_format(splits, ["A", "B"])}))
    report = json.loads(CliRunner().invoke(main, ["inspect", path, "--json"]).stdout)
    assert report["repeats"]["overlaps"] == report["repeats"]["overlaps_across_splits"] == 29
    assert "8 samples" in report["searched"] and "Not found" in report["searched"]
    assert report["searched"] in CliRunner().invoke(main, ["inspect", path]).stdout


# A run finds its data by these hashes, so they must never change.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("text pickle", "c167780bb097fc24"),
        ("npz", "c167780bb097fc24"),
        ("hdf5 2018", "8068eec9d6136296"),
        ("hdf5 rfusat", "7eb7751ce5c76027"),
        ("cifar-10 binary", "8eccb2884c99da02"),
        ("mnist", "d532c856a79855e8"),
        ("sigmf", "d9aa0a0d2a113698"),
    ],
)
def test_the_split_of_each_format_is_fixed(tmp_path, name, expected):
    assert load_dataset(save(tmp_path, every_format()[name])).hash[:16] == expected


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (32, "3dcacd8b89d9a924"),
        (64, "04bbd952796d9328"),
        (96, "7f08b77c5cbfdd50"),
        (128, "40cdd37155bf9510"),
    ],
)
def test_the_split_of_frames_in_sequence_is_fixed(step, expected):
    samples = np.random.default_rng(0).standard_normal(2 * (600 * step + LENGTH)).view(complex)
    z = cut(samples, step * np.arange(600))
    assert Dataset.from_arrays(z, np.zeros(600)).hash[:16] == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("radioml/2016.04C.multisnr.tar.xz", "44badfdf0ea231fb"),
        ("radioml/RML2016.10b.tar.bz2", "c33b5b5d5c3e02fb"),
        ("images/cifar-10-binary.tar.gz", "34590703da024dbe"),
        ("images/cifar-100-python.tar.gz", "9cc84d11887ecb0e"),
        ("images/mnist", "2aa45713fc9cdf18"),
    ],
)
def test_the_splits_of_real_files_are_fixed(samples, name, expected):
    assert load_dataset(samples / name).hash[:16] == expected
