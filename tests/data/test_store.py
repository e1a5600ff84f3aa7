import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from rfusat.data.formats.store import dataset_file, write_dataset
from rfusat.errors import UserError

CLASSES = ["<A&B>", "π/4-DQPSK"]
COUNTS = {"train": 5, "validation": 2, "test": 3}
X = np.random.default_rng(0).normal(size=(10, 2, 16)).astype(np.float32)
Y, SNR = np.arange(10) % 2, np.arange(10.0)


def batches():
    for split, rows in ("train", [0, 1]), ("test", [7, 8, 9]), ("train", [2, 3, 4]):
        yield split, X[rows], Y[rows], SNR[rows]
    yield "validation", X[5:7], Y[5:7], SNR[5:7]


def write(path, source=None, **changes):
    layout = {"classes": CLASSES, "counts": COUNTS, "frame_length": 16, "metadata": {"a": [1]}}
    write_dataset(path, source or batches(), **layout | changes)


def never():
    raise AssertionError("work began")
    yield


def test_plain_h5py_reads_the_file(tmp_path):
    write(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file.attrs["format"], file.attrs["format_version"]) == ("rfusat-dataset", 1)
        assert list(file.attrs["classes"]) == CLASSES
        assert json.loads(file.attrs["metadata"]) == {"a": [1]}
        for key, values, kind in ("x", X, "float32"), ("y", Y, "int64"), ("snr", SNR, "float32"):
            stored = [file[split][key] for split in COUNTS]
            assert np.array_equal(np.concatenate(stored), values)
            assert {(array.dtype.name, array.chunks) for array in stored} == {(kind, None)}


@pytest.mark.parametrize(
    ("out", "file"), [("a.h5", "a.h5"), ("a.HDF5", "a.HDF5"), ("msr.v2", "msr.v2/dataset.h5")]
)
def test_out_is_a_file_or_a_folder(out, file):
    assert dataset_file(out) == Path(file)


def test_a_dataset_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "a.h5"
    path.write_text("old")
    with pytest.raises(UserError, match="--overwrite"):
        write(path, never())
    with pytest.raises(AssertionError):
        write(path, never(), overwrite=True)
    assert path.read_text() == "old"
    write(path, overwrite=True)
    assert h5py.is_hdf5(path)


def test_a_dataset_that_appears_meanwhile_is_kept(tmp_path):
    def racing():
        yield from batches()
        (tmp_path / "a.h5").write_text("theirs")

    with pytest.raises(UserError, match="already exists"):
        write(tmp_path / "a.h5", racing())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_an_interrupted_or_short_write_leaves_nothing(tmp_path):
    def interrupted():
        yield next(batches())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "new" / "deep" / "a.h5", interrupted())
    with pytest.raises(ValueError, match="expected"):
        write(tmp_path / "new" / "a.h5", counts=COUNTS | {"test": 4})
    assert not list(tmp_path.iterdir())


def test_impossible_destinations_are_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.h5").mkdir()
    with pytest.raises(UserError, match="is a file"):
        write(tmp_path / "file" / "a.h5", never())
    with pytest.raises(UserError, match="is a folder"):
        write(tmp_path / "folder.h5", never(), overwrite=True)
    with pytest.raises(UserError, match="GB free"):
        write(tmp_path / "a.h5", never(), counts={"train": 10**15})
