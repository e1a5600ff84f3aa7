import json
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch

import rfusat
from rfusat import Dataset, UserError
from rfusat.attacks import universal
from tests.toys import Wrapped, tone_set, tones, trained


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def honest():
    return trained()[0]


def masking():
    return Wrapped(honest(), after=lambda z: 1000 * z)


def test_everything_at_once_is_consistent_and_reaches_the_report(run, finished, cli, monkeypatch):
    monkeypatch.setattr(universal, "STEPS", 10)
    flags = "--psr", "-30:-10:10", "--minimal", "--transfer-from", finished.path, "--frames", 30
    results = json.loads(cli("evaluate", run.path, *flags, "--json").stdout)
    curve = {point["psr"]: point["robust"] for point in results["curve"]["points"]}
    falls = np.array(results["minimal_psr"]["per_frame"], dtype=float)
    rungs = {rung["attacker"]: rung["robust"] for rung in results["ladder"]["rungs"]}
    assert results["natural"] >= curve[-30] >= curve[-20] > curve[-10]
    assert results["robust"] == curve[-20] == (falls > -20).mean() == rungs["White-box"]
    assert (len(rungs), min(rungs.values())) == (8, rungs["White-box"])
    plots = {path.stem for path in Path(results["folder"]).glob("*.png")}
    assert plots == {"snr", "classes", "confusion", "budget", "heat-map", "ladder", "spectrum"}
    page = Page(run.path / "report.html")
    assert len(page.sources) == len(plots) + len(list(run.path.glob("*.png")))
    assert all(source.startswith("data:") for source in page.sources)
    assert {results["command"], run.path.name} <= set(page.texts)
    assert not page.tags & {"b", "i", "script"}


@pytest.mark.usefixtures("no_plots")
class TestEvaluate:
    def test_each_setting_has_its_own_folder_and_its_command_repeats_it(self, run, cli):
        before = run.results
        asked = [{}, {"psr": -10}, {"seed": 1}, {"split": "all"}, {"snr": [6]}]
        saved = [rfusat.evaluate_run(run, attack="fgsm", **flags) for flags in asked]
        assert (len(run.saved_evaluations()), run.results) == (1 + len(asked), before)
        assert [results["frames"] for results in saved[3:]] == [300, before["frames"] / 2]
        for results in saved[1], saved[4]:
            again = json.loads(cli(*shlex.split(results["command"])[1:], "--json").stdout)
            assert (again["folder"], again["robust"]) == (results["folder"], results["robust"])

    def test_another_model_on_the_same_weights_has_its_own_folder(self, run):
        other = rfusat.load_model(run)
        other.body[-2] = torch.nn.GELU()
        folders = {
            rfusat.evaluate_run(run, model=m, attack="fgsm")["folder"] for m in (None, other)
        }
        assert len(folders) == 2

    def test_the_runs_step_size_is_for_its_own_threat_only(self, run):
        run.config.write_text("test_step_size = 0.01\n" + run.config.read_text())
        found = [rfusat.evaluate_run(run, attack="pgd", **flags) for flags in ({}, {"psr": -9})]
        assert [results["attack"].get("step_size") for results in found] == [0.01, None]

    def test_a_run_that_cannot_be_written_still_gives_its_figures(self, run, cli):
        run.evaluations.touch()
        shown = cli("evaluate", run.path, "--attack", "fgsm", "--json")
        assert "not saved" in shown.stderr
        assert json.loads(shown.stdout)["natural"] == run.results["natural"]

    def test_classes_match_by_name(self, tmp_path):
        run = rfusat.train(
            tone_set(("QAM16", "B", "A")), out=tmp_path, epochs=3, batch_size=30, attack="fgsm"
        )
        x, y, snr = tones(classes=4, seed=1)
        other = Dataset.from_arrays(x, np.array(["16-qam", "b", "A", "new"])[y], snr)
        results = rfusat.evaluate_run(run, dataset=other, attack="fgsm", split="all")
        assert (results["left_out"], results["frames"]) == (["new"], 300)
        assert results["natural"] > 0.7
        with pytest.raises(UserError, match="none of the model's"):
            rfusat.evaluate_run(run, dataset=tone_set())

    def test_changed_data_are_not_passed_off_as_the_test_split(self, tmp_path):
        path = tmp_path / "set.npz"
        np.savez(path, **dict(zip(["x", "y"], tones(20), strict=False)))
        run = rfusat.train(path, out=tmp_path / "run", epochs=1, attack="fgsm")
        np.savez(path, **dict(zip(["x", "y"], tones(25), strict=False)))
        with pytest.raises(UserError, match="has changed"):
            rfusat.evaluate_run(run)

    def test_noise_sweeps(self, run, cli):
        shown = cli("evaluate", run.path, "--attack", "noise", "--eps", "0.1,3", "--json").stdout
        low, high = (point["robust"] for point in json.loads(shown)["curve"]["points"])
        assert low > high + 0.2
        assert "true SNRs" in cli("evaluate", run.path, "--pnr", "0", status=1).stderr


def test_audit_exits_with_its_verdict(run, cli, tmp_path, monkeypatch):
    assert "Passed" in cli("audit", run.path).stdout
    assert "Audit" in Page(run.path / "report.html").texts
    saved = (run.path / "audit.json").read_bytes()
    rfusat.audit(run, threat=rfusat.Threat(psr=-30))
    assert (run.path / "audit.json").read_bytes() == saved
    with pytest.raises(UserError, match="takes no psr"):
        rfusat.audit(*trained(), psr=-10)
    x, y, _ = tones(40)
    np.savez(tmp_path / "own.npz", x=x, y=y)
    flags = "--model", "tests.jobs.test_evaluate:masking", "--dataset", "own.npz", "--json"
    assert json.loads(cli("audit", *flags, status=1).stdout)["passed"] is False
