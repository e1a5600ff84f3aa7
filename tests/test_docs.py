"""The manual's examples, on a small MSR."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import rfusat
from rfusat.cli.main import main
from rfusat.runs.recipe import Recipe, read_recipe

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def small_msr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RFUSAT_DATA", raising=False)
    monkeypatch.setattr("rfusat.training.optimizers.MAX_DEFAULT_EPOCHS", 7)
    monkeypatch.setattr("rfusat.evaluation.audit.SQUARE_QUERIES", 10)
    monkeypatch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)
    counts = {"train_frames": 200, "validation_frames": 10, "test_frames": 10}
    classes = ["AM-DSB", "BPSK", "QPSK"]
    rfusat.simulate("datasets/msr", backend="numpy", classes=classes, snrs=[10], **counts)


def test_the_python_page_runs():
    names = {}
    exec("\n".join(examples("python.md", "python")), names)
    assert names["result"].frames == 30
    assert names["fresh"].head.weight.grad.any()


def test_the_training_page_runs(tmp_path):
    lines = "".join(examples("training.md", "sh")).splitlines()
    for line in (line for line in lines if line.startswith(("rfusat train", "rfusat evaluate"))):
        result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert rfusat.load_model("runs/tuned").classes == ["BPSK", "QPSK"]
    (tmp_path / "recipe.toml").write_text(examples("training.md", "toml")[0])
    assert Recipe.from_mapping(read_recipe("recipe.toml")[0]).method == "trades"
