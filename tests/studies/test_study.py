import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from click.testing import CliRunner

import rfusat
from rfusat.cli.main import main
from rfusat.reports.comparison_tables import main_tables
from rfusat.runs.folder import Run
from rfusat.studies import reporting, running
from rfusat.studies.job import Job
from tests.toys import in_this_process, shrink_models

DIES_IN_A_WORKER = """
import os, signal, sys
import rfusat

def model(shape, classes):
    if sys.argv[0].endswith("worker.py"):
        os.kill(os.getpid(), signal.SIGKILL)
    return rfusat.build_model("compact", shape, classes)
"""


@pytest.fixture
def instant(monkeypatch, trained):
    """Jobs end at once, with a copy of the trained run's results, and no report is drawn."""

    def run_locally(jobs, workers, gpus):
        for job in jobs:
            run = Run(shutil.copytree(trained.path, job.folder))
            run.write_config(replace(trained.recipe, seed=job.settings["seed"]), trained.card)
            yield job, None

    monkeypatch.setattr(running, "run_locally", run_locally)
    monkeypatch.setattr(reporting, "write_comparison", lambda *arguments: None)


def test_a_study_outlives_a_crash_and_skips_what_is_finished(tiny, tmp_path, monkeypatch):
    (tmp_path / "doomed.py").write_text(DIES_IN_A_WORKER)
    monkeypatch.syspath_prepend(tmp_path)
    file, out = tmp_path / "study.toml", tmp_path / "out"
    grid = {"seeds": [3], "grid": {"model": ["compact", "doomed:model"]}}
    file.write_text(tomli_w.dumps(tiny | grid))
    command = ["study", str(file), "--out", str(out)]

    refused = CliRunner().invoke(main, command)
    assert "--allow-model doomed:model" in refused.stderr
    assert "doomed" not in sys.modules

    result = CliRunner().invoke(main, [*command, "--allow-model", "doomed:model", "--workers", "2"])
    assert result.exit_code == 1
    assert "1 of 2 runs failed" in result.stderr
    assert "doomed:model, seed 3: Its process was ended by a signal" in result.stderr
    assert "Left out, as it failed: doomed:model" in (out / "report" / "report.html").read_text()

    monkeypatch.setattr(reporting, "write_comparison", lambda *arguments: None)
    monkeypatch.setattr(running, "run_locally", None)
    again = json.loads(CliRunner().invoke(main, [*command, "--model", "compact", "--json"]).stdout)
    assert [run["state"] for run in again["runs"]] == ["finished"]
    (summary,) = again["reports"][0]["comparison"]["configurations"]
    assert (
        summary["measures"]["robust"]["mean"] == Run(out / "runs/compact/seed-3").results["robust"]
    )
    with pytest.raises(rfusat.UserError, match="epochs was 1 and is now 2"):
        rfusat.study(file, out=out, model="compact", epochs=2)


def test_a_job_resumes_and_then_makes_each_evaluation_once(tiny, trained, make_run, tmp_path):
    run, log = make_run("broken"), tmp_path / "log"
    (run.path / "results.json").unlink()
    job = Job.of(run.path, log, tiny, [{"attack": "noise", "snr": range(10, 11)}])
    assert job() is None
    assert "Resuming after epoch 1" in log.read_text()
    assert run.results["robust"] == trained.results["robust"]
    assert job.is_finished
    assert len(run.saved_evaluations()) == 2
    assert not replace(job, evaluations=[{"attack": "noise"}]).is_finished


def test_a_job_returns_why_it_failed(tiny, tmp_path):
    job = Job.of(tmp_path / "run", tmp_path / "log", tiny | {"learning_rate": 1e30}, [])
    assert "stopped being finite" in job()
    assert not job.is_finished


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"grid": {"method": ["pgd", "tardes"]}}, "'tardes': Unknown method"),
        ({"ulam": "jensen", "grid": {"method": ["pgd", "natural"]}}, "no adversarial input"),
        ({"grid": {"classes": [["=a_b", "<e>"], ["x", "y"]]}}, "Unknown class"),
        ({"grid": {"budget": {"psr": {"psr": -20}, "pnr": {"pnr": 0}}}}, "true SNRs"),
        ({"grid": {"psr": [-20, -10]}, "baseline": {"psr": -20}}, "cannot be ranked"),
        ({"grid": {"term": {"a": {}, "A": {}}}}, "share a folder"),
        ({"evaluations": [{"attack": "fgsm", "steps": 3}]}, "takes no steps"),
        ({"evaluations": [{"model": "os:abort"}]}, "Unknown setting 'model'"),
        ({"transfer": {"psr": -10}}, "Unknown setting .psr"),
        ({"transfer": {"classes": ["x"]}}, "Unknown class"),
        ({"seeds": [-1]}, "seed must be at least 0"),
        ({"recipe": "papr"}, "Did you mean 'paper'"),
    ],
)
def test_a_mistake_anywhere_stops_the_study_before_it_writes(tiny, tmp_path, table, message):
    with pytest.raises(rfusat.UserError, match=message):
        rfusat.study(tiny | table, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["report", "study.json"])
def test_a_folder_of_other_work_is_left_alone(tiny, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(rfusat.UserError, match="is not a study"):
        rfusat.study(tiny, out=tmp_path)


def test_a_dry_run_writes_nothing_and_scales_with_the_epochs(tiny, tmp_path):
    table = tiny | {"seeds": [0, 1], "grid": {"epochs": [1, 1000]}}
    plan = rfusat.study(table, out=tmp_path / "out", dry_run=True, workers=2)
    short, _, long, _ = (run["estimated_seconds"] for run in plan["runs"])
    assert 0 < 50 * short < long
    assert plan["estimated_seconds"] == pytest.approx(short + long)
    assert not (tmp_path / "out").exists()


def test_each_threat_has_its_own_report_and_each_method_its_baseline(tiny, tmp_path, instant):
    grid = {"method": ["pgd", "gat"], "ulam": ["none", "jensen"], "psr": [-20, -10]}
    reports = rfusat.study(tiny | {"seeds": [0, 1], "grid": grid}, out=tmp_path)["reports"]
    assert [Path(report["folder"]).name[:6] for report in reports] == ["psr-20", "psr-10"]
    pairs = [(row["name"], row["baseline"]) for row in reports[1]["comparison"]["configurations"]]
    assert pairs == [
        ("pgd, ulam=none", None),
        ("pgd, jensen", "pgd, ulam=none"),
        ("gat, ulam=none", None),
        ("gat, jensen", "gat, ulam=none"),
    ]


def test_other_attacks_and_the_mean_transfer_matrix_join_the_report(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "run_locally", in_this_process)
    shrink_models(monkeypatch)
    monkeypatch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)
    monkeypatch.setattr("rfusat.reports.comparison_files._PLOTS", {})
    table = tiny | {"seeds": [0, 1], "grid": {"method": ["natural", "fgsm"]}, "ulam": "none"}
    table |= {"epochs": 3, "psr": -6, "transfer": {"frames": 24}}
    table["evaluations"] = [{"attack": "noise"}]
    (report,) = rfusat.study(table, out=tmp_path)["reports"]
    runs = [
        [tmp_path / "runs" / m / f"seed-{seed}" for m in ("natural", "fgsm")] for seed in (0, 1)
    ]
    each = [rfusat.transfer(pair, frames=24)["accuracy"] for pair in runs]
    assert each[0] != each[1]
    np.testing.assert_allclose(report["comparison"]["transfer"]["accuracy"], np.mean(each, axis=0))
    accuracy, matrix, *_ = main_tables(report["comparison"])
    assert "ℓ2, noise" in accuracy.headings and matrix.headings[1:] == ["natural", "fgsm"]
    assert "Attack made on & natural & fgsm" in (tmp_path / "report" / "tables.tex").read_text()

    monkeypatch.setattr("rfusat.studies.transfers.transfer", None)  # a rerun measures nothing
    assert rfusat.study(table, out=tmp_path)["reports"] == [report]
