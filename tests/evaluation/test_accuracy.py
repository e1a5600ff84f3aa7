import csv

import pytest
import torch

from rfusat import Threat, evaluate
from rfusat.attacks.catalogue import Attack
from rfusat.compute.samples import Block
from rfusat.evaluation.accuracy import measure
from rfusat.evaluation.stability import collapse, delta_stab, stability
from rfusat.subjects.network import probe
from tests.toys import distance_to_boundary, generator, linear_problem


def test_every_figure_equals_a_count_by_hand():
    model, x, said = linear_problem(3, count=300)
    y = torch.where(torch.arange(300) < 60, 0, said)
    snr = torch.randint(3, (300,), generator=generator()) * 2.0 - 2
    threat = Threat(psr=-24)
    result = evaluate(model, x, y, threat, snr=snr)
    natural = said == y
    robust = natural & (distance_to_boundary(model, x, y, "l2") > threat.radius(x))

    def counted(key, groups):
        return [
            {
                key: value,
                "frames": int((groups == value).sum()),
                "natural": pytest.approx(natural[groups == value].double().mean().item()),
                "robust": pytest.approx(robust[groups == value].double().mean().item()),
            }
            for value in groups.unique().tolist()
        ]

    assert result.by_snr == counted("snr", snr)
    assert result.by_class == counted("class", y)
    recalls = [robust[y == k].double().mean().item() for k in range(3)]
    assert result.balanced["robust"] == pytest.approx(sum(recalls) / 3)
    assert result.majority == max(y.tolist().count(k) for k in range(3)) / 300
    confusion = result.confusion(3)
    assert confusion["natural"][0][1] == ((y == 0) & (said == 1)).sum()
    assert torch.tensor(confusion["robust"]).trace() == robust.sum()


def test_continuous_snrs_are_binned():
    model, x, y = linear_problem(2)
    rows = evaluate(model, x, y, snr=torch.linspace(-20, 18, 500), method="fgsm").by_snr
    assert [row["snr"] for row in rows] == list(range(-20, 19, 2))


def test_blocks_and_nested_budgets_change_no_figure():
    model, x, y = linear_problem(4)
    threats = [Threat(psr=psr) for psr in (-35, -25, -15)]
    blocks = [Block(x[:123], y[:123]), Block(x[123:], y[123:])]
    found = measure(probe(model, x), blocks, threats, Attack(), growing=True)
    assert [r.robust for r in found] == [evaluate(model, x, y, t).robust for t in threats]


def history(robust):
    return [{"epoch": i, "robust": r, "natural": 0.5 + i / 100} for i, r in enumerate(robust, 1)]


def test_best_and_final():
    found = stability(history([0.2, 0.5, 0.4, 0.4, 0.3, 0.3, 0.1]), "robust")
    assert found["best"] == {"robust": 0.5, "natural": 0.52}
    assert found["final"] == pytest.approx({"robust": 0.3, "natural": 0.55})
    assert found["delta_stab"] == pytest.approx((0.2 + 0.03) / 2)


def test_only_a_fall_that_lasts_is_a_collapse():
    assert collapse(history([0.1, 0.4, 0.1, 0.38]), "robust") is None
    assert collapse(history([0.1, 0.4, 0.35, 0.02, 0.0]), "robust")["epoch"] == 4


def test_delta_stab_gives_the_papers_values(samples):
    with (samples / "us-at-tables.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["delta_stab_adds_up"] == "yes"]
    assert len(rows) == 98
    for row in rows:
        deltas = (float(row[f"{k}_final"]) - float(row[f"{k}_best"]) for k in ("robust", "natural"))
        assert delta_stab(*deltas) == pytest.approx(float(row["delta_stab"]), abs=0.0101)
