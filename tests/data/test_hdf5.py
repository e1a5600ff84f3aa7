import io

import h5py
import numpy as np
import pytest
import torch

from rfusat import UserError, load_dataset
from rfusat.data.formats.store import write_dataset
from tests.data.writers import hdf5, noise, own_format, radioml_2018, save, zipped

SPLITS = {
    name: (noise(12, 2, 16, seed=seed), np.arange(12) % 2, np.arange(12.0) % 3)
    for seed, name in enumerate(("train", "validation", "test"))
}


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("rfusat.data.disk.MEMORY_BYTES", 3000)
    monkeypatch.setattr("rfusat.data.disk.BLOCK_BYTES", 40_000)


def assert_as_written(dataset):
    for name, (x, y, snr) in SPLITS.items():
        part = dataset.split(name)
        assert np.array_equal(part.x[:], x) and np.array_equal(part.y, y)
        assert np.array_equal(part.snr, snr)
    assert np.array_equal(
        dataset.split("all").x[:], np.concatenate([s[0] for s in SPLITS.values()])
    )


def test_our_format_reads_as_it_was_written(tmp_path):
    write_dataset(
        tmp_path / "msr" / "dataset.h5",
        [(name, *part) for name, part in SPLITS.items()],
        classes=["A", "π"],
        counts=dict.fromkeys(SPLITS, 12),
        frame_length=16,
        metadata={"source": "msr", "true_snr": True, "sample_rate": 2e5, "samples_per_symbol": 8},
    )
    dataset = load_dataset("msr", data_dir=tmp_path)
    assert_as_written(dataset)
    assert (dataset.classes, dataset.source, dataset.true_snr) == (["A", "π"], "msr", True)
    assert (dataset.sample_rate, dataset.samples_per_symbol) == (2e5, 8)


def test_our_format_from_disk_and_from_an_archive(tmp_path, little_memory):
    archive = zipped({"msr/dataset.h5": own_format(SPLITS, ["A", "B"])})
    dataset = load_dataset(save(tmp_path, {"set.zip": archive}))
    assert dataset.train.on_disk
    assert_as_written(dataset)


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"version 99.*Upgrade"):
        load_dataset(save(tmp_path, {"a.h5": own_format(SPLITS, ["A", "B"], version=99)}))


@pytest.mark.parametrize("kind", ["link", "virtual", "external"])
def test_data_in_other_files_is_refused(tmp_path, kind):
    x, y, _ = SPLITS["train"]
    other = str(save(tmp_path, {"other": x.tobytes() if kind == "external" else hdf5(x=x)}))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = y
        if kind == "link":
            file["x"] = h5py.ExternalLink(other, "x")
        elif kind == "virtual":
            layout = h5py.VirtualLayout(x.shape, x.dtype)
            layout[:] = h5py.VirtualSource(other, "x", x.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file.create_dataset("x", x.shape, x.dtype, external=[(other, 0, x.nbytes)])
    with pytest.raises(UserError, match="'x' is a link"):
        load_dataset(tmp_path / "a.h5")


def test_a_file_on_which_the_library_never_returns_is_refused(tmp_path):
    content = bytearray(own_format(SPLITS, ["A", "B"]))
    first_string = content.index(b"GCOL") + 16
    content[first_string : first_string + 16] = bytes(16)  # free space of size 0
    with pytest.raises(UserError, match="damaged"):
        load_dataset(save(tmp_path, {"a.h5": bytes(content)}))


def test_a_vast_declared_size_is_refused(tmp_path):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.create_dataset("x", (10**10, 2, 128), "f4", chunks=(1, 2, 128))
        file.create_dataset("y", (10**10,), "i8", chunks=(64,))
    with pytest.raises(UserError, match="past the limit"):
        load_dataset(save(tmp_path, {"a.h5": buffer.getvalue()}))


def test_2018_on_disk_equals_2018_in_memory(tmp_path, request):
    arrays = radioml_2018(per_cell=40)
    save(tmp_path, {"2018/GOLD_XYZ_OSC.0001_1024.hdf5": hdf5(**arrays), "2018/classes.txt": b"FM"})
    in_memory = load_dataset("2018.01a", data_dir=tmp_path)
    assert (in_memory.source, in_memory.classes[::11]) == ("2018.01a", ["OOK", "128APSK", "GMSK"])
    assert np.array_equal(in_memory.train.x[0], arrays["X"][0].T)
    expected_hash = in_memory.hash

    request.getfixturevalue("little_memory")
    dataset = load_dataset("2018.01a", data_dir=tmp_path)
    lazy, eager = dataset.train, in_memory.train
    assert lazy.on_disk and dataset.hash == expected_hash and lazy.x.shape == eager.x.shape
    for index in (slice(5, 900, 7), torch.tensor([700, 3, 3, -1]), eager.y == 4, 9, slice(0)):
        assert torch.equal(lazy.x[index], eager.x[index])
    assert torch.equal(lazy.sample(50).x, eager.sample(50).x)
    assert torch.equal(torch.cat([block.x for block in lazy.blocks()]), eager.x)
    assert dataset.select(snr=[30]).hash == in_memory.select(snr=[30]).hash
    assert not dataset.select(["FM"], [0]).train.y.any()

    def content(parts):
        rows = (
            zip(p.x[:, 0, 0].tolist(), p.y.tolist(), p.snr.tolist(), strict=True) for p in parts
        )
        return [row for part in rows for row in part]

    runs = [list(lazy.blocks(torch.Generator().manual_seed(seed))) for seed in (0, 0, 1)]
    assert len(runs[0]) == 4 and all(len(block.y.unique()) == 24 for block in runs[0])
    assert content(runs[0]) == content(runs[1]) != content(runs[2])
    assert sorted(content(runs[2])) == sorted(content([eager]))


def test_overlap_and_nan_are_found_on_disk(tmp_path, little_memory):
    stream = np.arange(2 * 16 * 401, dtype=np.float32).reshape(401, 2, 16)
    x, y = np.concatenate([stream[:-1], stream[1:]], axis=2), np.arange(400) // 200
    dataset = load_dataset(save(tmp_path, {"a.h5": hdf5(x=x, y=y)}))
    assert dataset.train.on_disk and not np.isin(dataset.test.x[:], dataset.train.x[:]).any()
    x = noise(3000, 2, 16)
    x[1234, 0, 0] = np.nan
    with pytest.raises(UserError, match="Frame 1234 of x holds NaN"):
        dataset = load_dataset(save(tmp_path, {"b.h5": hdf5(x=x, y=np.arange(3000) % 2)}))
        list(dataset.split("all").blocks())
