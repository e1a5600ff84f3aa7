import json

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from rfusat.cli.main import main
from tests.data.writers import mnist, noise, npz, own_format, save

NAMES = ["$x^{", "[bold]A_B"]


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def path(tmp_path):
    """Frames of RMS 0.5, and so of norm 4."""
    x = 0.5 * np.sign(noise(40, 2, 32))
    arrays = {"x": x, "y": np.repeat(NAMES, 20), "snr": np.tile([0, 10], 20)}
    return save(tmp_path, {"set.npz": npz(**arrays)})


@pytest.mark.parametrize(
    ("flags", "radius", "psr"),
    [
        ([], 0.4, -20),
        (["--norm", "linf"], 0.05, -20),
        (["--psr", "-40"], 0.04, -40),
        (["--eps", "1/2"], 0.5, 0),
        (["--eps-range", "0.005"], 0.005, -40),
    ],
)
def test_what_a_budget_amounts_to(path, flags, radius, psr):
    report = json.loads(inspect(path, "--json", *flags).stdout)
    assert report["scale"]["rms"] == {"min": 0.5, "median": 0.5, "max": 0.5}
    assert report["budget"]["radius"]["median"] == pytest.approx(radius)
    assert report["budget"]["psr"]["median"] == pytest.approx(psr, abs=1e-4)


def test_counts_of_a_selection(path):
    report = json.loads(inspect(path, "--json", "--snr", "1:18", "--eps", "0").stdout)
    counts = {"snr": 10, "train": 6, "validation": 2, "test": 2}
    assert report["cells"] == [{"class": name, **counts} for name in NAMES]


def test_leaks_in_a_stored_split_are_counted(tmp_path):
    train, validation, test = noise(3, 10, 2, 32)
    train[1], test[0], train[9] = train[0], train[2], 0
    validation[0, :, :16] = train[5, :, 16:]
    parts = {"train": train, "validation": validation, "test": test}
    content = own_format({k: (x, [0, 1] * 5, [0] * 10) for k, x in parts.items()}, NAMES)
    report = json.loads(inspect(save(tmp_path, {"a.h5": content}), "--json").stdout)
    assert report["scale"]["silent"] == 1
    assert report["repeats"] == {
        "frames": 30,
        "duplicates": 2,
        "duplicates_across_splits": 1,
        "overlaps": 1,
        "overlaps_across_splits": 1,
    }


def test_tables_and_galleries_keep_names_as_text(path, tmp_path):
    output = inspect(path, "--out", tmp_path / "iq.png").stdout
    assert all(name in output for name in NAMES) and "SNR label" in output
    inspect(save(tmp_path / "digits", mnist()[0]), "--out", tmp_path / "images.png")
    assert all(imread(tmp_path / name).std() > 0.05 for name in ("iq.png", "images.png"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--out", "a.doc"], "picture format"), (["--psr", "loud"], "psr"), ([], "no file or folder")],
)
def test_bad_options_are_refused_before_the_load(tmp_path, flags, cause):
    result = inspect(tmp_path / "absent", *flags)
    assert result.exit_code == 1 and cause in result.stderr


def test_the_gallery_replaces_a_file_only_when_asked(path, tmp_path):
    out = tmp_path / "mine.png"
    out.write_text("mine")
    assert "--overwrite" in inspect(path, "--out", out).stderr and out.read_text() == "mine"
    inspect(path, "--out", out, "--overwrite")
    assert out.read_bytes().startswith(b"\x89PNG")
