import os

import pytest
import torch

from rfusat import load_dataset
from tests.data.writers import cells, npz, python2_pickle, save, tar


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RFUSAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    return save(tmp_path, {"RML2016.10a.tar": tar({"a.pkl": python2_pickle(cells())})})


def test_a_second_load_parses_nothing(cache, source, monkeypatch):
    part = load_dataset(source, classes=["BPSK"])
    monkeypatch.setenv("RFUSAT_CACHE", str(cache / "other"))
    first = load_dataset(source)
    monkeypatch.setenv("RFUSAT_CACHE", str(cache))
    monkeypatch.delattr("rfusat.data.formats.radioml.load_pickle")
    second = load_dataset(source)
    assert (repr(second), second.metadata, second.hash) == (repr(first), first.metadata, first.hash)
    for key in ("x", "y", "snr"):
        assert torch.equal(getattr(second.split("all"), key), getattr(first.split("all"), key))
    assert load_dataset(source, classes=["BPSK"]).hash == part.hash != second.hash


def test_a_change_that_keeps_the_size_and_date_is_seen(cache, source):
    first, before = load_dataset(source), source.stat()
    source.write_bytes(source.read_bytes().replace(b"BPSK", b"GFSK"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "BPSK" in first.classes and "GFSK" in load_dataset(source).classes
    assert len(list(cache.iterdir())) == 1


def test_a_damaged_entry_is_replaced(cache, source):
    expected = load_dataset(source).train.x
    (entry,) = cache.iterdir()
    good = entry.read_bytes()
    place = good.index(expected[5].numpy().tobytes())
    flipped, reshaped = (
        good[:place] + b"oops" + good[place + 4 :],
        good.replace(b"(36, 2", b"(16, 2"),
    )
    for bad in (b"", good[:-40], flipped, reshaped, npz(header=3)):
        entry.write_bytes(bad)
        assert torch.equal(load_dataset(source).train.x, expected)
        assert entry.read_bytes() != bad


def test_an_unwritable_cache_is_done_without(cache, source):
    cache.write_text("a file where the folder should be")
    assert len(load_dataset(source).train) == 36


def test_old_entries_make_room_and_other_files_stay(cache, source, monkeypatch):
    monkeypatch.setattr("rfusat.data.cache.MAX_CACHE_BYTES", 1)
    save(cache, {"mine.npz": b"1", "dataset-mine.npz": b"1"})
    load_dataset(source)
    load_dataset(source.rename(source.with_name("moved")))
    assert len(list(cache.iterdir())) == 3
