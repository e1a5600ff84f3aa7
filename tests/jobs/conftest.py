import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import rfusat
from rfusat.cli.main import main
from tests.toys import shrink_models, tones

NAMES = ["=a_1 & <b>", "$x^2$", "[red]c"]


@pytest.fixture(scope="session")
def tones_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "tones.npz"
    x, y, snr = tones()
    np.savez(path, x=x, y=np.array(NAMES)[y], snr=snr)
    return path


@pytest.fixture(scope="session")
def quick(tones_file):
    """The settings of a run that takes a second."""
    return {
        "dataset": tones_file,
        "model": "compact",
        "epochs": 3,
        "batch_size": 30,
        "attack": "pgd",
    }


@pytest.fixture(scope="session")
def finished(quick, tmp_path_factory):
    """A run to read, not to change."""
    out = tmp_path_factory.mktemp("runs") / "a & <i>"
    with pytest.MonkeyPatch.context() as patch:
        shrink_models(patch)
        return rfusat.train(out=out, **quick | {"attack": "auto"})


@pytest.fixture(autouse=True)
def small_models(request, monkeypatch):
    if not request.node.get_closest_marker("own_process"):
        shrink_models(monkeypatch)


@pytest.fixture
def run(finished, tmp_path):
    return type(finished)(shutil.copytree(finished.path, tmp_path / finished.path.name))


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
