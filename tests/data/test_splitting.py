from itertools import combinations

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from rfusat import Dataset, UserError, load_dataset
from tests.data.writers import as_arrays, cells, noise


def windows(count, hop, length=32, seed=0):
    """Frames of one stream in which no value occurs twice."""
    stream = np.arange(2 * (count * hop + length), dtype=np.float32).reshape(2, -1)
    stream = np.random.default_rng(seed).permuted(stream, axis=1) + seed * 100_000
    return sliding_window_view(stream, length, axis=1)[:, ::hop][:, :count].transpose(1, 0, 2)


def assert_disjoint(dataset, pieces):
    for one, other in combinations(dataset.splits.values(), 2):
        assert not pieces(one.x.numpy()) & pieces(other.x.numpy())


def values(x):
    return set(x.ravel().tolist())


def frames(x):
    return {frame.tobytes() for frame in x}


@pytest.mark.parametrize("count", [5, 10, 55, 1000])
def test_independent_frames_are_dealt_60_20_20_in_every_cell(count):
    dataset = Dataset.from_arrays(*as_arrays(cells(count)))
    for part, fifths in zip(dataset.splits.values(), (3, 1, 1), strict=True):
        assert np.bincount(part.cells()).tolist() == [count * fifths // 5] * 6


@pytest.mark.parametrize(("hop", "shuffled"), [(16, False), (16, True), (8, False), (21, False)])
@pytest.mark.parametrize("count", [206, 777])
def test_overlapping_frames_share_no_sample_and_few_are_lost(count, hop, shuffled):
    x = np.concatenate([windows(count, hop, seed=seed) for seed in range(2)])
    order = np.random.default_rng(1).permutation(len(x)) if shuffled else np.arange(len(x))
    dataset = Dataset.from_arrays(x[order], np.repeat([0, 1], count)[order])
    assert_disjoint(dataset, values)
    assert len(x) - len(dataset.split("all")) == dataset.metadata["dropped"] < 0.06 * len(x)


def test_overlapping_cells_of_ten_reach_every_split():
    x = np.concatenate([windows(10, 16, seed=seed) for seed in range(3)])
    dataset = Dataset.from_arrays(x, np.repeat([0, 1, 2], 10))
    assert_disjoint(dataset, values)
    assert all(part.y.unique().tolist() == [0, 1, 2] for part in dataset.splits.values())


def test_every_snr_is_cut_at_the_same_places_all_along_the_cell():
    content = cells(600)
    for x in content.values():
        x[:, 0, 0] = np.arange(600)
    for part in Dataset.from_arrays(*as_arrays(content)).splits.values():
        places = part.x[:, 0, 0].reshape(6, -1)
        assert (places == places[0]).all()
        assert (places // 200).unique().tolist() == [0, 1, 2]


@pytest.mark.parametrize("seed", range(20))
def test_copies_and_groups_stay_on_one_side(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(60, 400))
    picks = random.integers(0, 3 * count, count)
    x, y = noise(3 * count, 2, 16, seed=seed)[picks], random.integers(0, 3, count)
    dataset = Dataset.from_arrays(x, y, snr=random.integers(0, seed + 1, count))
    assert_disjoint(dataset, frames)
    assert len(dataset.split("all")) == count

    groups = picks % 17
    x[:, 0, 0] = groups
    dataset = Dataset.from_arrays(x, y, groups=groups.astype(str))
    assert_disjoint(dataset, lambda x: values(x[:, 0, 0]))
    assert len(dataset.split("all")) == count


def test_silence_and_padding_are_not_overlap():
    x = noise(300, 2, 32)
    x[:100, :, 16:] = x[100:200, :, :16] = x[200:210] = 0
    assert Dataset.from_arrays(x, np.arange(300) % 2).metadata["dropped"] == 0


def test_a_continuous_snr_still_splits():
    dataset = Dataset.from_arrays(noise(100, 2, 8), np.arange(100) % 2, snr=noise(100))
    assert [len(part) for part in dataset.splits.values()] == [60, 20, 20]


def test_too_little_data_is_refused():
    with pytest.raises(UserError, match="at least three"):
        Dataset.from_arrays(noise(40, 2, 8), np.arange(40) % 2, groups=np.arange(40) % 2)


def test_the_split_and_the_sample_ignore_all_seeds():
    results = []
    for seed in range(2):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            dataset = Dataset.from_arrays(*as_arrays(cells(50)))
            results.append((dataset.hash, dataset.test.sample(9).x.tolist()))
    assert results[0] == results[1]


def test_real_overlapping_frames(samples):
    dataset = load_dataset(samples / "radioml" / "2016.04C.multisnr.tar.xz")
    assert_disjoint(dataset, lambda x: frames(x[..., :64]) | frames(x[..., 64:]))
    assert len(dataset.split("all")) > 0.95 * 69_360
    assert dataset.source == "2016.04c"


def test_real_cells_of_ten(samples):
    dataset = load_dataset(samples / "radioml" / "RML2016.10b.tar.bz2")
    assert [len(part) for part in dataset.splits.values()] == [1200, 400, 400]
