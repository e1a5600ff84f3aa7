"""On random labels, only frames that a model has trained on can score above chance."""

import numpy as np
import pytest

import rfusat
from rfusat import Dataset, UserError

pytestmark = pytest.mark.usefixtures("no_plots")
OPTIONS = {"model": "tests.toys:tiny_network", "attack": "fgsm"}
ROTE = OPTIONS | {"method": "natural", "augment": False, "keep": "last", "optimizer": "adamw"}


def noise(count, gain=1.0):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(600, 2, 64)), random.integers(2, size=600)
    return gain * x[:count], y[:count]


@pytest.fixture
def parent(tmp_path):
    np.savez(tmp_path / "set.npz", **dict(zip("xy", noise(500), strict=True)))
    return rfusat.train(tmp_path / "set.npz", out=tmp_path / "parent", epochs=30, **ROTE)


@pytest.mark.parametrize("stored", [True, False])  # the first release stored no marks
def test_fine_tuning_on_a_grown_set_is_not_scored_on_training_frames(stored, parent, tmp_path):
    if not stored:
        (parent.path / "trained-on.safetensors").unlink(missing_ok=True)
    grown = Dataset.from_arrays(*noise(600))
    child = rfusat.train(grown, init=parent, out=tmp_path / "child", epochs=1, **ROTE)
    last = rfusat.train(grown, init=child, out=tmp_path / "last", epochs=1, **ROTE)
    for results in child.results, last.results, rfusat.evaluate_run(last, dataset=grown, **OPTIONS):
        assert results["natural"] < 0.65
        assert results["held_out"] == len(grown.test) - results["frames"] > 30


def test_training_frames_in_another_dataset_are_left_out_or_named(parent, cli):
    grown = Dataset.from_arrays(*noise(600, gain=3))
    assert rfusat.evaluate_run(parent, dataset=grown, **OPTIONS)["natural"] < 0.65
    flags = "--split", "all", "--model", OPTIONS["model"], "--attack", "fgsm"
    assert "300 of these frames share samples" in cli("evaluate", parent.path, *flags).stderr
    seen = rfusat.load_dataset(parent.recipe.dataset).train
    with pytest.raises(UserError, match="trained on every frame"):
        rfusat.evaluate_run(parent, dataset=Dataset.from_arrays(seen.x, seen.y), **OPTIONS)
