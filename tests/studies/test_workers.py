"""Runs that share a process. Where there is no GPU they take the same turns, without streams."""

import json
import os
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from queue import SimpleQueue

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from rfusat.runs.folder import Run
from rfusat.studies import local, worker
from rfusat.studies.job import Job

MODELS = """
from torch import nn

def dropout(shape, classes):
    print("chatter that is no outcome")
    size = shape[0] * shape[1]
    layers = nn.Linear(size, 16), nn.Dropout(), nn.Linear(16, len(classes))
    return nn.Sequential(nn.Flatten(), *layers)
"""


@pytest.fixture
def make_job(tiny, tmp_path, monkeypatch):
    (tmp_path / "own_models.py").write_text(MODELS)
    monkeypatch.syspath_prepend(tmp_path)

    def make(name, **settings):
        settings = tiny | {"model": "own_models:dropout", "ulam": "none"} | settings
        return Job.of(tmp_path / name, tmp_path / f"{name}.log", settings, [])

    return make


def share(jobs):
    inbox, outcomes = SimpleQueue(), []
    for job in *jobs, None:
        inbox.put(job)
    worker.share(inbox, lambda job, reason: outcomes.append((job, reason)))
    return outcomes


def stepper(name, steps, log):
    def job(pause):
        for _ in range(steps):
            log.append(name)
            pause()

    return job


def test_jobs_take_turns_round_robin():
    log = []
    share([stepper("a", 2, log), stepper("b", 4, log), stepper("c", 3, log)])
    assert "".join(log) == "abcabcbcb"


def test_a_job_waits_for_room_on_a_full_card(monkeypatch):
    log = []
    monkeypatch.setattr(worker, "_is_full", lambda: True)
    share([stepper("a", 2, log), stepper("b", 2, log)])
    assert "".join(log) == "aabb"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_runs_that_take_turns_end_as_they_do_alone(make_job, monkeypatch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    monkeypatch.setattr("rfusat.reports.plots.PLOTS", {})
    alone, together = (
        [make_job(f"{name}{seed}", seed=seed, epochs=2, device=device) for seed in range(3)]
        for name in ("alone", "together")
    )
    assert [job() for job in alone] == [None] * 3
    diverges = make_job("diverges", learning_rate=1e30, device=device)
    reasons = {job.folder: reason for job, reason in share([diverges, *together])}
    assert "stopped being finite" in reasons.pop(diverges.folder)
    assert list(reasons.values()) == [None] * 3
    exactly = {"rtol": 0, "atol": 0} if device == "cpu" else {}
    for pair in zip(alone, together, strict=True):
        runs = [Run(job.folder) for job in pair]
        torch.testing.assert_close(*(load_file(run.weights) for run in runs), **exactly)
        assert runs[0].results["robust"] == runs[1].results["robust"]


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Workers that speak the protocol without importing torch. Each logs its GPU, size and jobs."""
    package = tmp_path / "rfusat" / "studies"
    package.mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    (package / "worker.py").write_text(
        "import json, os, sys, time\n"
        "for job in iter(lambda: json.loads(input()), None):\n"
        "    with open(job['log'], 'a') as log:\n"
        "        print(os.getenv('CUDA_VISIBLE_DEVICES'), sys.argv[1], os.getpid(), file=log)\n"
        "    os.kill(os.getpid(), job['settings'].get('signal', 0))\n"
        "    time.sleep(job['settings'].get('seconds', 0))\n"
        "    print(json.dumps([job['folder'], job['settings'].get('reason')]), flush=True)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name, **settings: Job.of(name, tmp_path / name, settings, [])


def places(tmp_path, name):
    return [line.split() for line in (tmp_path / name).read_text().splitlines()]


def test_each_card_has_one_process_and_a_failure_is_tried_again_alone(stand_in, tmp_path):
    jobs = [*map(stand_in, "abcd"), stand_in("e", reason="CUDA error")]
    outcomes = {job.folder: reason for job, reason in local.run_locally(jobs, 5, ["4", "6"])}
    assert outcomes == dict.fromkeys("abcd") | {"e": "CUDA error"}
    a, b, c, d, e = (places(tmp_path, name) for name in "abcde")
    assert a == b == c and d == e[:1]
    assert [place[:2] for place in a + e] == [["4", "3"], ["6", "2"], ["4", "1"]]


def test_on_cpus_each_run_has_a_process_which_stops_with_the_study(stand_in, tmp_path):
    jobs = [stand_in("slow", seconds=600), stand_in("a"), stand_in("b"), stand_in("never")]
    outcomes = local.run_locally(jobs, 2, [])
    assert [next(outcomes)[0].folder for _ in range(2)] == ["a", "b"]
    outcomes.close()
    assert places(tmp_path, "a")[0][2] != places(tmp_path, "b")[0][2]
    assert not (tmp_path / "never").exists()


def test_a_crash_costs_only_the_run_that_caused_it(stand_in):
    jobs = [stand_in("fatal", signal=9), stand_in("beside it"), stand_in("later")]
    outcomes = {job.folder: reason for job, reason in local.run_locally(jobs, 2, ["0"])}
    assert "ended by a signal" in outcomes.pop("fatal")
    assert outcomes == {"beside it": None, "later": None}


def test_a_study_that_is_killed_leaves_no_worker(make_job):
    job = make_job("endless", epochs=2000)
    study = (
        "import json, sys; from rfusat.studies import job, local; "
        "list(local.run_locally([job.Job(**json.loads(sys.argv[1]))], 2, ['0']))"
    )
    command = [sys.executable, "-c", study, json.dumps(asdict(job))]
    with subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ) as own:
        while own.poll() is None and not Run(job.folder).checkpoint.exists():
            time.sleep(0.05)
        own.kill()
    assert Run(job.folder).checkpoint.exists()
    with FileLock(Path(job.folder, ".lock"), timeout=3):  # which a live worker would hold
        assert not job.is_trained
