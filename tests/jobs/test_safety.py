"""Figures stay with the weights that they are of, and users' files and weights survive."""

import copy
import json
import shutil
from pathlib import Path

import pytest
import torch

import rfusat
from rfusat import Dataset, UserError
from rfusat.reports.plots import PLOTS
from rfusat.runs.folder import Run
from tests.jobs.test_resume import interrupt_after
from tests.toys import distance_to_boundary, seeded_model, tone_set, tones

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize("stamped", [True, False])  # the first release did not name the weights
def test_figures_of_a_half_trained_run_leave_its_report(stamped, quick, tmp_path, monkeypatch):
    run = Run(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        rfusat.train(out=run, progress=interrupt_after(1), keep="last", **quick)
    early = Path(rfusat.evaluate_run(run, attack="fgsm", psr=-7)["folder"])
    rfusat.audit(run)
    for path in [] if stamped else [early / "results.json", run.path / "audit.json"]:
        path.write_text(path.read_text().replace('"weights"', '"other"'))
    report = run.path / "report.html"
    assert ["PSR -7" in report.read_text(), "Audit" in report.read_text()] == [True, True]
    rfusat.train(out=run, resume=True)
    assert ["PSR -7" in report.read_text(), "Audit" in report.read_text()] == [False, False]
    assert rfusat.compare([run])["evaluations"] == []
    with pytest.raises(UserError, match="no longer has"):
        rfusat.compare([early])


def test_overwriting_removes_only_what_rfusat_wrote(run, quick):
    plain, annotated = (
        Path(rfusat.evaluate_run(run, attack="fgsm", psr=psr)["folder"]) for psr in (-7, -8)
    )
    for name in PLOTS.keys() - {"history"}:
        (plain / f"{name}.png").touch()
    kept = shutil.copytree(plain, run.evaluations / "for-the-paper") / "results.json"
    mine = [annotated / "notes.txt", annotated / "mine.png", run.path / "budget.png"]
    mine += [run.evaluations / name / "results.json" for name in ("mine", "mine-20270102")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"mine": 1}')
    rfusat.train(out=run, overwrite=True, seed=1, **quick)
    assert all(path.read_text() == '{"mine": 1}' for path in mine)
    assert [p.exists() for p in (kept, plain, annotated / "results.json")] == [True, False, False]
    assert "PSR -7" not in (run.path / "report.html").read_text()


def test_a_model_given_for_a_run_keeps_its_own_weights(run):
    mine = seeded_model(lambda: rfusat.build_model("compact", (2, 32), 3))
    before = copy.deepcopy(mine.state_dict())
    results = rfusat.evaluate_run(run, model=mine, attack="fgsm")
    assert results["natural"] == run.results["natural"]
    torch.testing.assert_close(mine.state_dict(), before, rtol=0, atol=0)
    assert (mine.training, mine.classes) == (True, ["0", "1", "2"])


def test_resuming_a_mistyped_folder_starts_nothing(cli, tmp_path):
    for flags in [], ["--device", "cpu"]:
        assert (
            "nothing to resume" in cli("train", "--out", "r", "--resume", *flags, status=1).stderr
        )
    assert not any(tmp_path.iterdir())


def test_calibration_is_recorded_as_off_where_it_was_skipped(finished):
    assert not Run(finished.path).recipe.calibrate


def test_a_new_budget_follows_the_norm_rule_of_train(run, quick, cli):
    unstated = cli("evaluate", run.path, "--eps", 0.5, "--attack", "fgsm", "--json")
    assert json.loads(unstated.stdout)["threat"]["norm"] == "linf"
    assert "add --norm l2" in unstated.stderr
    stated = rfusat.train(out="stated", norm="l2", eps=0.3, **quick | {"epochs": 1})
    again = rfusat.train(out="again", recipe=stated.config, eps=0.5)
    results = rfusat.evaluate_run(stated, eps=0.5, attack="fgsm")
    assert results["threat"] == again.results["threat"]
    assert results["threat"]["norm"] == "l2"


def test_the_figure_for_the_other_norm_is_that_of_the_attack_it_names():
    data = tone_set(("a", "b", "c", "d", "e"), per_class=200)
    model = seeded_model(lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 5)))
    x = data.split("all").x
    data = Dataset.from_arrays(x, model(x).argmax(1))
    pairs = []
    model.register_forward_hook(lambda _, inputs, logits: pairs.append(len(logits)))

    def work(**flags):
        pairs.clear()
        results = rfusat.evaluate_run(model=model, dataset=data, psr=-26, **flags)
        return results, sum(pairs)

    (beside, cost), (alone, full_cost) = work(), work(norm="linf")
    x, y = data.test.x, data.test.y
    stands = distance_to_boundary(model, x, y, "linf") > rfusat.Threat("linf", -26).radius(x)
    assert beside["other_norm"]["robust"] == alone["robust"] == stands.double().mean()
    assert cost < 0.8 * full_cost  # what stands in the ℓ2 ball needs no second attack


def test_an_attacker_on_the_air_uses_the_rates_of_the_data(quick, tmp_path):
    slow, fast = (
        Dataset.from_arrays(*tones(), sample_rate=2e6, samples_per_symbol=n) for n in (8, 2)
    )
    run = rfusat.train(out=tmp_path, **quick | {"dataset": slow, "epochs": 1})
    on_air, limited = (
        rfusat.evaluate_run(run, dataset=fast, attacker=name, attack="fgsm")
        for name in ("over-the-air", "band-limited")
    )
    assert (on_air["threat"]["sample_rate"], on_air["threat"]["samples_per_symbol"]) == (2e6, 2)
    assert limited["threat"]["band"] == pytest.approx(1.35 / 2, abs=0.01)
    assert "trained at 8 samples per symbol, and these data have 2" in limited["notes"][0]
    notes = rfusat.evaluate_run(run, dataset=slow, attack="fgsm")["notes"]
    assert not any("resampled" in note for note in notes)
