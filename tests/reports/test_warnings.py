import numpy as np
from click.testing import CliRunner

from rfusat.cli.main import main
from rfusat.reports.summary import warnings


def results(robust=0.2, classes="abc", **more):
    accuracies = {"a": (0.9, 0.6), "b": (0.5, 0.1), "c": (0.4, 0.1)} | more.pop("accuracies", {})
    rows = [
        {"class": name, "frames": 10, "natural": natural, "robust": under_attack}
        for name, (natural, under_attack) in accuracies.items()
    ]
    return {"classes": list(classes), "robust": robust, "by_class": rows, **more}


def test_sound_results_have_none():
    assert warnings(results()) == warnings(results(trained_on=0, held_out=None, notes=[])) == []


def test_classes_at_zero_and_untested_classes_are_named():
    assert warnings(results(classes="abcde", accuracies={"b": (0, 0), "c": (0.4, 0)})) == [
        "At 0% even without an attack: b.",
        "At 0% under attack: c.",
        "Untested, with no frame among those evaluated: d, e.",
    ]
    assert warnings(results(0, accuracies=dict.fromkeys("abc", (0.5, 0)))) == []


def test_frames_that_the_model_trained_on_are_counted():
    shared, held, note = warnings(results(trained_on=1200, held_out=1, notes=["A note."]))
    assert shared.startswith("1,200 of these frames share samples with the model's training data")
    assert held == "1 test frame was left out, because the model trained on it."
    assert note == "A note."


def test_they_reach_the_screen_and_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr("rfusat.reports.plots.PLOTS", {})
    y = np.r_[np.arange(80) % 2, 2, 2]
    x = np.random.default_rng(0).normal(size=(len(y), 2, 16)).astype("float32")
    np.savez(tmp_path / "data.npz", x=x, y=y, classes=["a", "b", "<rare>"])
    flags = ["--dataset", str(tmp_path / "data.npz"), "--epochs", "1", "--attack", "fgsm"]
    result = CliRunner().invoke(main, ["train", *flags, "--out", str(tmp_path / "run")])
    assert "those evaluated: <rare>." in result.stderr
    assert "those evaluated: &lt;rare&gt;." in (tmp_path / "run/report.html").read_text("utf-8")
