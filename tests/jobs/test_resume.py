import errno
import itertools
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import rfusat
from rfusat import UserError
from rfusat.files import sole_writer
from rfusat.runs.folder import Run
from rfusat.runs.tensors import load_tensors
from rfusat.training.loop import Trainer
from tests.toys import tone_set

pytestmark = pytest.mark.usefixtures("no_plots")


def same_state(first, second):
    a, b = (load_tensors(run.checkpoint)[0] for run in (first, second))
    weights = first.weights.read_bytes() == second.weights.read_bytes()
    return weights and a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def interrupt_after(epochs):
    def progress(stage, done, total):
        if stage.startswith(f"Epoch {epochs}"):
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "attentive"},
        {"optimizer": "sgd", "average": True, "awp": 0.01, "method": "gat", "consistency": 1},
        {"optimizer": "adamw", "model": "tests.toys:tiny_network", "ulam": "none"},
    ],
)
def test_two_epochs_and_a_resume_equal_four(settings, quick, tmp_path):
    settings = quick | settings | {"epochs": 4}
    whole = rfusat.train(out=tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        rfusat.train(out=tmp_path / "parts", progress=interrupt_after(2), **settings)
    assert len(Run(tmp_path / "parts").history) == 2
    assert same_state(
        whole, rfusat.train(out=tmp_path / "parts", resume=True, model=settings.get("model"))
    )


@pytest.mark.own_process
def test_a_killed_process_resumes(quick, tmp_path):
    whole, run = rfusat.train(out=tmp_path / "whole", **quick), Run(tmp_path / "killed")
    command = [sys.executable, "-m", "rfusat", "train", "--recipe", whole.config, "--out", run]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not run.checkpoint.exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert same_state(whole, rfusat.train(out=run, resume=True))


@pytest.mark.parametrize("failing", [0, 1, 2, 5, 10])
def test_a_full_disk_at_any_write_loses_nothing(failing, finished, tmp_path, monkeypatch):
    writes = itertools.count()

    def write_half(path, data, write_bytes=Path.write_bytes):
        if next(writes) == failing:
            write_bytes(path, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_half)
    settings = {"out": tmp_path, "recipe": finished.config, "attack": "fgsm"}
    with pytest.raises(OSError, match="No space"):
        rfusat.train(**settings)
    assert same_state(finished, rfusat.train(resume=True, **settings))
    assert not list(tmp_path.glob("*.partial"))


def test_resuming_with_other_settings_or_data_names_the_difference(run):
    with pytest.raises(UserError, match=r"ulam_weight was 0.1 and is now 2.0"):
        rfusat.train(out=run, resume=True, ulam_weight=2)
    with pytest.raises(UserError, match="are not those it was trained on"):
        rfusat.train(tone_set(seed=1), out=run, resume=True)


def test_nothing_is_replaced_unasked(run, quick):
    before = run.weights.read_bytes()
    notes = run.path / "notes" / "mine.txt"
    notes.parent.mkdir()
    notes.write_text("keep")
    (notes.parent / "config.toml").write_text("epochs = 1")
    for options, message in [
        ({"out": run}, "is a run already"),
        ({"out": notes.parent, "overwrite": True}, "is not a run"),
        ({"out": run, "overwrite": True, "model": "euler-mnist"}, "takes images"),
    ]:
        with pytest.raises(UserError, match=message):
            rfusat.train(**quick | options)
    with sole_writer(run.path), pytest.raises(UserError, match="Another process"):
        rfusat.train(out=run, overwrite=True, **quick)
    assert run.weights.read_bytes() == before
    rfusat.train(out=run, overwrite=True, seed=1, **quick)
    assert (run.weights.read_bytes() != before, notes.read_text()) == (True, "keep")


def test_a_model_whose_checkpoint_was_deleted_is_not_trained_over(run):
    run.checkpoint.unlink()
    with pytest.raises(UserError, match="no checkpoint"):
        rfusat.train(out=run, resume=True)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(
    quick, tmp_path, monkeypatch
):
    def poisoned(trainer, batch, number, step=Trainer.step):
        if number == trainer.steps + 1:
            trainer.model.head.weight.data[0, 0] = torch.nan
        return step(trainer, batch, number)

    monkeypatch.setattr(Trainer, "step", poisoned)
    with pytest.raises(UserError, match="finite in epoch 2"):
        rfusat.train(out=tmp_path, **quick)
    state, history = load_tensors(Run(tmp_path).checkpoint)
    assert len(history) == 1
    assert all(tensor.isfinite().all() for tensor in state.values())


def test_a_newer_format_is_refused(run):
    run.config.write_text(
        run.config.read_text().replace("format_version = 1", "format_version = 2")
    )
    with pytest.raises(UserError, match="Upgrade rfusat"):
        rfusat.load_model(run)


def damaged_copies(content, count, seed=0):
    random = torch.Generator().manual_seed(seed)
    for number in range(count):
        place, value = (
            int(torch.randint(n, (), generator=random)) for n in (min(len(content), 8000), 256)
        )
        yield content[:place] + (bytes([value]) + content[place + 1 :] if number % 3 else b"")


@pytest.mark.parametrize("name", ["config.toml", "model.safetensors"])
def test_a_damaged_run_gives_a_model_or_a_clear_error(name, run, count=60):
    path, refused = run.path / name, 0
    for content in damaged_copies(path.read_bytes(), count):
        path.write_bytes(content)
        try:
            rfusat.load_model(run)
        except UserError:
            refused += 1
    assert refused > count / 3
