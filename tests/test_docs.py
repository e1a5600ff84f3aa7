"""Every `rfusat` command of the manual, and its Python examples, on small inputs."""

import pickle
import re
import shlex
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import rfusat
from rfusat.attacks.catalogue import ATTACKS, Method
from rfusat.attacks.losses import log_odds
from rfusat.cli.main import main
from rfusat.runs.recipe import Recipe, read_recipe
from rfusat.simulation import air
from tests.toys import distance_to_boundary, in_this_process, linear_problem, shrink_models

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
CLASSES = ["AM-DSB", "BPSK", "QPSK"]
# test_ranks.py runs torchrun and test_gnuradio.py the flowgraph. The rest install or measure.
OTHER_PROGRAMS = ("#", "pip ", "make ", "python -m benchmarks", "torchrun ", "cd ", "grcc ")
OTHER_PROGRAMS += ("/usr/bin/python3 ", "PYTHONPATH=site ")
# Flags that go after the manual's own, and so replace them.
SMALLER = {
    "simulate": "--train-frames 2 --validation-frames 1 --test-frames 8 --snrs 10",
    "train": "--epochs 1 --attack fgsm",
    "evaluate": "--frames 6",
    "certify": "--frames 3 --draws 200",
    "study": "--seeds 0 --epochs 1 --attack fgsm --workers 1",
}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(examples(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith(OTHER_PROGRAMS)]


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    """The files that the manual takes a reader to have."""
    folder, rng = tmp_path_factory.mktemp("desk"), np.random.default_rng(0)
    counts = {"train_frames": 12, "validation_frames": 4, "test_frames": 4, "backend": "numpy"}
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.delenv("RFUSAT_DATA", raising=False)
        patch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)
        shrink_models(patch)
        rfusat.simulate("datasets/msr", classes=CLASSES, snrs=[10], **counts)
        rfusat.simulate("datasets/air", preset="air", snrs=[10], **counts | {"train_frames": 1})
        frames = rfusat.load_dataset("msr").split("all")
        cells = {(name, 10): frames.x[frames.y == k].numpy() for k, name in enumerate(CLASSES)}
        for name in "RML2016.10a_dict.pkl", "RML2016.10b.dat", "2016.04C.multisnr.pkl":
            Path("datasets", name).write_bytes(pickle.dumps(cells))
        for name, method in ("first", "pgd"), ("second", "natural"):
            quick = {"model": "compact", "epochs": 1, "attack": "fgsm"}
            rfusat.train(out=f"runs/{name}", method=method, **quick)
        rfusat.export("runs/first", ".")
        Path("captures").mkdir()
        for name in "BPSK", "QPSK":
            air.signal(name, 8000, rng).tofile(f"captures/{name}.cf32")
        ring = 40 * air.signal("OOK", 20_000, rng).view(np.float32) + rng.normal(128, 2, 40_000)
        ring.clip(0, 255).astype(np.uint8).tofile("doorbell_433.92M_250k.cu8")
        Path("msr.toml").write_text('backend = "numpy"\n')
        Path("conditions.toml").write_text(examples("studies.md", "toml")[0])
        shutil.copy(ROOT / "flowgraphs/fsk.grc", "my_fsk.grc")
        shutil.copytree(ROOT / "benchmarks/studies", "benchmarks/studies")
    return folder


@pytest.fixture(autouse=True)
def at_the_desk(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.delenv("RFUSAT_DATA", raising=False)
    monkeypatch.setattr("rfusat.studies.estimate.Estimator.seconds", lambda *_: {})
    monkeypatch.setattr("rfusat.studies.running.run_locally", in_this_process)
    monkeypatch.setattr("rfusat.attacks.universal.STEPS", 2)
    monkeypatch.setattr("rfusat.evaluation.link.LINK_FRAMES", 6)
    monkeypatch.setattr("rfusat.evaluation.link.PSRS", (-10.0,))
    shrink_models(monkeypatch)
    monkeypatch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)


def run(line):
    program, name, *words = shlex.split(line, comments=True)
    assert program == "rfusat", line
    words = [str(part) for word in words for part in (Path().glob(word) if "*" in word else [word])]
    words += SMALLER.get(name, "").split()
    if name == "simulate" and "--flowgraphs" not in words:
        words += ["--backend", "numpy"]
    elif name == "simulate" and not shutil.which("grcc"):
        pytest.skip("needs GNU Radio")
    if name == "study" and words[0] == "conditions.toml":
        words += ["--method", "pgd", "--model", "compact"]
    elif name == "study":  # these need a GPU, a cluster or all the classes
        words += ["--dry-run", "--dataset", "msr", "--snr", "10", "--groups", "none"]
    out = Path(words[words.index("--out") + 1]) if "--out" in words else None
    if out and name in ("simulate", "train"):
        shutil.rmtree(out, ignore_errors=True)  # the reader has not made it yet
    result = CliRunner().invoke(main, [name, *words], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    assert not out or out.exists() or "--dry-run" in words, line


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_of_a_page_run(page):
    for line in commands(page):
        run(line)


def test_every_block_names_its_language():
    for name, path in PAGES.items():
        fences = re.findall(r"^```(.*)", path.read_text("utf-8"), re.MULTILINE)
        assert all(fences[::2]), name


def test_links_lead_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for path in [*PAGES.values(), ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(
            r"]\((?!http)([\w./-]*)#?([^)]*)\)", path.read_text("utf-8")
        ):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            assert not anchor or anchor in anchors(target), (path.name, anchor)


def test_the_python_page_runs():
    names = {}
    exec("\n".join(examples("python.md", "python")), names)
    assert names["result"].frames == 12
    assert names["fresh"].head.weight.grad.any()


def test_the_attack_on_the_architecture_page_finds_the_closed_form(monkeypatch):
    monkeypatch.setitem(ATTACKS, "bim", None)  # so that the entry goes again
    names = {"ATTACKS": ATTACKS, "Method": Method, "log_odds": log_odds, "replace": replace}
    exec(examples("architecture.md", "python")[0], names)
    (model, x, y), threat = linear_problem(2), rfusat.Threat(psr=-26)
    exact = distance_to_boundary(model, x, y, "l2") > threat.radius(x)
    assert rfusat.evaluate(model, x, y, threat, method="bim").robust == exact.double().mean()


def test_the_recipe_on_the_training_page_is_one():
    Path("recipe.toml").write_text(examples("training.md", "toml")[0])
    assert Recipe.from_mapping(read_recipe("recipe.toml")[0]).method == "trades"
