import ast
import json
import re
import sys

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from click.testing import CliRunner
from torch import nn

import rfusat
from rfusat.cli.main import main
from rfusat.errors import UserError
from rfusat.models.catalogue import MODELS
from rfusat.receiver.onnx_file import to_onnx
from tests.receiver.signals import NAMES, scene, write_run


class Guarded(nn.Module):
    """A user's model, with the usual guard against silence."""

    def __init__(self, classes):
        super().__init__()
        self.layer = nn.Linear(256, len(classes))

    def forward(self, x):
        return self.layer((x / (x.square().mean((1, 2), keepdim=True) + 1e-12).sqrt()).flatten(1))


def assert_matches(path, model, shape, rng):
    session = onnxruntime.InferenceSession(path)
    for count in 1, 5:
        x = rng.random((count, *shape), np.float32) - 0.5
        (found,) = session.run(["logits"], {"input": x})
        np.testing.assert_allclose(found, model(torch.from_numpy(x)).detach(), atol=2e-4, rtol=1e-3)
    assert np.isfinite(session.run(None, {"input": 0 * x})[0]).all()


# The deeper and wider networks are more of the same blocks, and the default is tested below.
@pytest.mark.parametrize(
    "name", [name for name in MODELS if not re.search("preact|wide|attent", name)]
)
def test_every_kind_of_model_is_one_file_for_any_batch(name, tmp_path, rng):
    image = name in ("euler-mnist", "compact")
    shape = (1, 12, 12) if image else (2, 16)
    run = write_run(tmp_path / "run", name, shape)
    exported = rfusat.export(run, tmp_path / "out")
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == ({"model.onnx"} if image else {"model.onnx", "classify.grc"})
    assert_matches(exported.onnx, rfusat.load_model(run), shape, rng)


def test_the_file_holds_the_normalisation_and_the_classes(exported, trained, rng):
    assert_matches(exported.onnx, rfusat.load_model(trained), (2, 128), rng)
    session = onnxruntime.InferenceSession(exported.onnx)
    stored = session.get_modelmeta().custom_metadata_map
    assert json.loads(stored["classes"]) == sorted(NAMES.values())
    x = rng.normal(size=(3, 2, 128)).astype(np.float32)
    quiet, loud = (session.run(None, {"input": x * gain})[0] for gain in (1e-7, 1e4))
    np.testing.assert_allclose(quiet, loud, atol=1e-3)
    assert b"site-packages" not in exported.onnx.read_bytes()


def test_a_lipschitz_model_gives_its_proof_with_each_answer(tmp_path, rng):
    run, x = write_run(tmp_path / "run", "lipschitz"), scene([("BPSK", 128 * 9)], rng)
    x -= x.mean()  # as the receiver does
    frames = np.stack([x.real, x.imag]).reshape(2, 9, 128).swapaxes(0, 1).copy()
    certified = rfusat.certify(rfusat.load_model(run), torch.from_numpy(frames))
    session = onnxruntime.InferenceSession(rfusat.export(run, tmp_path).onnx)
    (psr,) = session.run(["psr"], {"input": frames})
    assert np.isfinite(psr).all()
    np.testing.assert_allclose(psr, certified.psr, atol=0.01)
    x.tofile(tmp_path / "x.cf32")
    (found,) = rfusat.classify(run, tmp_path / "x.cf32").signals
    agree = certified.predicted.numpy() == run.card.classes.index(found.label)
    assert found.psr == pytest.approx(np.sort(psr[agree])[-5], abs=0.3)
    shown = CliRunner().invoke(main, ["classify", str(run.path), str(tmp_path / "x.cf32")]).stdout
    assert f"{found.psr:.2f}" in shown and "half of the signal's frames" in shown


def test_the_flowgraph_is_the_same_whatever_the_classes(exported):
    text = exported.flowgraph.read_text()
    assert text.isascii() and "1/0" not in text and "frac{" not in text
    blocks = {block["name"]: block for block in yaml.safe_load(text)["blocks"]}
    source = blocks["classifier"]["parameters"]["_source_code"]
    assert source.isascii()  # GNU Radio may write it out in any locale
    assert "from rfusat" not in source
    # Its files share one namespace.
    names = [getattr(node, "name", None) for node in ast.parse(source).body]
    for node in (node for node in ast.parse(source).body if isinstance(node, ast.Assign)):
        names += [part.id for part in ast.walk(node.targets[0]) if isinstance(part, ast.Name)]
    assert not {name for name in names if name and names.count(name) > 1}


def test_a_users_model_keeps_its_guard_against_silence(tmp_path, rng):
    factory = f"{__name__}:Guarded"
    run = write_run(tmp_path / "run", factory)
    command = ["export", str(run.path), "--out", str(tmp_path), "--json"]
    assert "--model" in CliRunner().invoke(main, command).stderr
    result = CliRunner().invoke(main, [*command, "--model", factory])
    assert_matches(
        json.loads(result.stdout)["onnx"], rfusat.load_model(run, factory), (2, 128), rng
    )
    assert not result.stderr


def test_a_model_that_onnx_gets_wrong_or_cannot_hold_is_refused():
    class Differs(nn.Module):
        def forward(self, x):
            return x.mean(2) + torch.compiler.is_exporting()

    class Branches(nn.Module):
        def forward(self, x):
            return x.mean(2) if x.sum() > 0 else x.sum(2)

    with pytest.raises(UserError, match="differ"):
        to_onnx(Differs().eval(), (2, 8), {})
    with pytest.raises(UserError, match="cannot be exported"):
        to_onnx(Branches().eval(), (2, 8), {})


def test_files_are_replaced_only_when_asked(tmp_path):
    factory = f"{__name__}:Guarded"
    run, mine = write_run(tmp_path / "run", factory), tmp_path / "classify.grc"
    mine.write_text("edited")
    with pytest.raises(UserError, match="--overwrite"):
        rfusat.export(run, tmp_path, model=factory)
    with pytest.raises(UserError, match="is a file"):
        rfusat.export(run, mine, model=factory, overwrite=True)
    assert mine.read_text() == "edited" and not (tmp_path / "model.onnx").exists()
    rfusat.export(run, tmp_path, model=factory, overwrite=True)
    assert "epy_block" in mine.read_text()


def test_a_missing_extra_says_how_to_install_it(untrained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"rfusat\[onnx\]"):
        rfusat.export(untrained, tmp_path)
