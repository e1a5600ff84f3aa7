import json
import pickle
import tomllib

import numpy as np
import pytest
import tomli_w
import torch
from click.testing import CliRunner

from rfusat import UserError, load_dataset
from rfusat.cli.main import main
from rfusat.data.sources.request import Selection
from tests.data.writers import cells, hdf5, mnist, noise, npz, own_format, save, sigmf

SNRS = [-0.1, 0, 2.5, 7, 7.5, 10, 10.1]
SPELLINGS = ["BPSK", "bpsk", " BPSK ", "QPSK "]


@pytest.fixture
def path(tmp_path):
    return save(tmp_path, {"set.pkl": pickle.dumps(cells(snrs=SNRS))})


@pytest.mark.parametrize(
    ("snr", "kept"),
    [
        ("0:10", SNRS[1:-1]),
        (range(11), SNRS[1:-1]),
        ("-0.1:0,7.5:10.1", [-0.1, 0, 7.5, 10, 10.1]),
        (["2:3", 10], [2.5, 10]),
        ("0:10:1", [0, 7, 10]),
        (np.arange(11.0), [0, 7, 10]),
    ],
)
def test_a_range_without_a_step_is_an_interval_even_after_a_trip_through_toml(path, snr, kept):
    stored = tomllib.loads(tomli_w.dumps(Selection(snr=snr).to_mapping()))
    assert Selection(**stored) == Selection(snr=snr)
    for dataset in (load_dataset(path, **stored), load_dataset(path).select(snr=snr)):
        assert dataset.test.snr.unique().tolist() == pytest.approx(kept)


def test_an_interval_that_runs_backwards_is_refused(path):
    with pytest.raises(UserError, match="from low to high"):
        load_dataset(path, snr="10:0")


def test_longer_frames_are_cut_within_their_split(path):
    whole, short = load_dataset(path), load_dataset(path, frame_length=10)
    assert load_dataset(path, frame_length=32).hash == whole.hash
    for name, part in whole.splits.items():
        for piece in range(3):
            own = short.split(name).take(np.arange(piece, 3 * len(part), 3))
            assert torch.equal(own.x, part.x[..., 10 * piece : 10 * piece + 10])
            assert torch.equal(own.y, part.y) and torch.equal(own.snr, part.snr)


def test_options_that_cannot_be_applied_are_refused(path, tmp_path):
    for source, length in ((path, 128), (save(tmp_path / "digits", mnist()[0]), 28)):
        with pytest.raises(UserError, match="Leave out --frame-length"):
            load_dataset(source, frame_length=length)
    with pytest.raises(UserError, match="Leave out --label-field"):
        load_dataset(path, label_field="comment")


def spelled_files():
    x, y = noise(40, 2, 128), np.arange(40) // 10
    thirds = {name: (x + i, y, 0 * y) for i, name in enumerate(("train", "validation", "test"))}
    notes = [(128 * i, 128, SPELLINGS[label]) for i, label in enumerate(y)]
    return {
        "pickle": {"a.pkl": pickle.dumps({(n, 0): x[y == i] for i, n in enumerate(SPELLINGS)})},
        "names": {"a.npz": npz(x=x, y=np.array(SPELLINGS)[y])},
        "indices": {"a.h5": hdf5({"classes": SPELLINGS}, x=x, y=y)},
        "rfusat": {"a.h5": own_format(thirds, SPELLINGS)},
        "sigmf": sigmf(x, notes),
    }


@pytest.mark.parametrize("kind", spelled_files())
def test_case_and_spaces_do_not_make_a_new_class(tmp_path, kind):
    dataset = load_dataset(save(tmp_path, spelled_files()[kind]))
    assert dataset.classes == ["BPSK", "QPSK"]
    counts = dataset.test.y.bincount()
    assert counts[0] == 3 * counts[1]


def test_classes_are_selected_in_any_spelling(path):
    assert load_dataset(path, classes=[" bpsk ", "am_dsb"]).classes == ["AM-DSB", "BPSK"]


def test_a_class_of_two_frames_is_named_as_untested(tmp_path):
    path = str(save(tmp_path, {"a.npz": npz(x=noise(22, 2, 32), y=["A"] * 20 + ["rare"] * 2)}))
    report = json.loads(CliRunner().invoke(main, ["inspect", path, "--json"]).stdout)
    assert report["untested"] == ["rare"]
    assert "test split: rare." in CliRunner().invoke(main, ["inspect", path]).stdout


@pytest.mark.parametrize(
    ("name", "rate", "per_symbol"),
    [("RML22.01A", 28_050.5, 2), ("RML2016.10b.dat", 200e3, 8), ("mine.pkl", None, None)],
)
def test_a_named_set_has_its_own_rates(tmp_path, name, rate, per_symbol):
    dataset = load_dataset(save(tmp_path, {name: pickle.dumps(cells())}))
    assert dataset.sample_rate == pytest.approx(rate, abs=0.1)
    assert dataset.samples_per_symbol == per_symbol
