"""The manual's examples, on a small MSR."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import rfusat
from rfusat.attacks.catalogue import ATTACKS, Method
from rfusat.attacks.losses import log_odds
from rfusat.cli.main import main
from rfusat.runs.recipe import Recipe, read_recipe
from tests.toys import distance_to_boundary, linear_problem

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


def test_the_attack_on_the_architecture_page_finds_the_closed_form(monkeypatch):
    monkeypatch.setitem(ATTACKS, "bim", None)  # so that the entry goes again
    names = {"ATTACKS": ATTACKS, "Method": Method, "log_odds": log_odds, "replace": replace}
    exec(examples("architecture.md", "python")[0], names)
    (model, x, y), threat = linear_problem(2), rfusat.Threat(psr=-26)
    exact = distance_to_boundary(model, x, y, "l2") > threat.radius(x)
    assert rfusat.evaluate(model, x, y, threat, method="bim").robust == exact.double().mean()


def test_the_training_page_runs(tmp_path):
    lines = "".join(examples("training.md", "sh")).splitlines()
    for line in (line for line in lines if line.startswith(("rfusat train", "rfusat evaluate"))):
        result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert rfusat.load_model("runs/tuned").classes == ["BPSK", "QPSK"]
    (tmp_path / "recipe.toml").write_text(examples("training.md", "toml")[0])
    assert Recipe.from_mapping(read_recipe("recipe.toml")[0]).method == "trades"
