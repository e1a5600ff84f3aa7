"""Importing each format, against the logits of the model that was saved."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import save_file
from torch import nn

import rfusat
from rfusat import UserError
from rfusat.files import sole_writer
from tests.jobs.conftest import NAMES
from tests.toys import Wrapped, generator, seeded_model, tiny_network, trained

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("no_plots"),
]
X = torch.randn(11, 2, 32, generator=generator())
ORDER = [2, 0, 1]
FACTORY = "tests.toys:tiny_network"


class Recurrent(nn.Module):
    """Takes [n, L, 2], branches on its input, and returns its features before its logits."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 6, batch_first=True), nn.Linear(6, 3)

    def forward(self, x):
        if x.abs().max() > 1e6:
            x = x / 1e6
        features = self.lstm(x)[0][:, -1]
        return features, self.head(features)


def same_logits(run, expected, model=None, tolerance=1e-5):
    found = rfusat.load_model(run, model)(X)
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def linear_onnx(path, weight, shape, element=TensorProto.FLOAT, **saving):
    nodes = [
        helper.make_node("Flatten", ["x"], ["f"]),
        helper.make_node("MatMul", ["f", "w"], ["y"]),
    ]
    values = numpy_helper.from_array(
        weight.numpy().astype(helper.tensor_dtype_to_np_dtype(element)), "w"
    )
    ends = [[helper.make_tensor_value_info(n, element, s)] for n, s in (("x", shape), ("y", None))]
    graph = helper.make_graph(nodes, "linear", *ends, [values])
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path, **saving)
    return path


@pytest.fixture(scope="session")
def shuffled(tmp_path_factory):
    """A good model of the tones as ONNX, which takes [n, L, 2] and has its own class order."""
    path = tmp_path_factory.mktemp("models") / "theirs.onnx"
    model = Wrapped(trained()[0], lambda x: x.transpose(1, 2), lambda z: z[:, ORDER]).eval()
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(model, (X.mT,), path, dynamo=False, **axes)
    return path


@pytest.mark.parametrize(
    ("batch", "element", "tolerance"),
    [("n", TensorProto.FLOAT16, 0.05), (1, TensorProto.DOUBLE, 1e-5), (4, TensorProto.FLOAT, 1e-5)],
)
def test_onnx_types_batches_and_external_data(tmp_path, batch, element, tolerance):
    weight, source = torch.randn(64, 11, generator=generator()), tmp_path / "source"
    source.mkdir()
    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    path = linear_onnx(source / "m.onnx", weight, [batch, 32, 2], element, **external)
    run = rfusat.import_model(path, tmp_path / "run", classes=list("abcdefghijk"))
    shutil.rmtree(source)
    same_logits(run, X.mT.flatten(1) @ weight, tolerance=tolerance)
    assert (run.card.shape, run.card.any_length) == ((2, 32), False)


def test_onnx_with_if_and_lstm_nodes(tmp_path):
    model = seeded_model(Recurrent).eval()
    torch.onnx.export(torch.jit.script(model), (X.mT[:1],), tmp_path / "m.onnx", dynamo=False)
    assert {"If", "LSTM"} <= {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    same_logits(rfusat.import_model(tmp_path / "m.onnx", tmp_path / "r"), model(X.mT)[1])


def test_our_own_export_comes_back_with_its_classes(run, tmp_path):
    back = rfusat.import_model(rfusat.export(run, tmp_path / "out").onnx, tmp_path / "back")
    assert back.card.classes == run.card.classes
    same_logits(back, rfusat.load_model(run)(X), tolerance=1e-3)
    with pytest.raises(UserError, match="Deploy the file itself"):
        rfusat.export(back, tmp_path / "again")


@pytest.mark.parametrize("freeze", [False, True])
def test_torchscript(tmp_path, freeze):
    model = seeded_model(Recurrent).eval()
    script = torch.jit.script(model)
    (torch.jit.freeze(script) if freeze else script).save(tmp_path / "m.pt")
    run = rfusat.import_model(tmp_path / "m.pt", tmp_path / "r", classes="a,b,c")
    same_logits(run, model(X.mT)[1])
    assert run.card.any_length


@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("n", max=6)},)])
def test_torch_export_and_the_consent_to_open_it(tmp_path, monkeypatch, shapes):
    model = seeded_model(lambda: tiny_network((2, 32), "abc")).eval()
    program = torch.export.export(model, (X[:4, None],), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    run = rfusat.import_model(tmp_path / "m.pt2", tmp_path / "r", scale=0.5)
    expected = model(0.5 * X / X.square().mean((1, 2), keepdim=True).sqrt())
    same_logits(run, expected)
    monkeypatch.setenv("RFUSAT_CACHE", str(tmp_path / "of another computer"))
    same_logits(run, expected, str(run.path / "model.pt2"))
    monkeypatch.setattr("torch.export.load", lambda *_: pytest.fail("opened"))
    with pytest.raises(UserError, match=r"If you trust it, add --model .*model\.pt2"):
        rfusat.load_model(run)
    (run.path / "model.pt2").write_bytes(b"another")
    with pytest.raises(UserError, match="is not this run's model"):
        rfusat.load_model(run, str(tmp_path / "m.pt2"))


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_keras(tmp_path, monkeypatch, suffix):
    monkeypatch.setitem(os.environ, "KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    keras = pytest.importorskip("keras")
    layers = keras.layers
    body = [layers.Conv1D(4, 3), layers.BatchNormalization(), layers.Dropout(0.5), layers.LSTM(5)]
    model = keras.Sequential([keras.Input((32, 2)), *body, layers.Dense(3, "softmax")])
    model.save(tmp_path / f"m.{suffix}")
    run = rfusat.import_model(tmp_path / f"m.{suffix}", tmp_path / "r")
    expected = torch.from_numpy(model.predict(X.mT.numpy(), verbose=0))
    same_logits(run, expected)
    threat = rfusat.Threat(psr=0)
    found = rfusat.evaluate(rfusat.load_model(run), X, expected.argmax(1), threat, method="fgsm")
    assert found.robust < found.natural == 1
    keras.Sequential([keras.Input((32, 2)), layers.Lambda(lambda x: x)]).save(
        tmp_path / f"l.{suffix}"
    )
    with pytest.raises(UserError, match="cannot be read as Keras"):
        rfusat.import_model(tmp_path / f"l.{suffix}", tmp_path / "lambda")


@pytest.mark.parametrize("form", ["safetensors", "plain", "checkpoint", "instance"])
def test_a_factory_with_weights(tmp_path, form):
    model = seeded_model(lambda: tiny_network((2, 32), "abc")).eval()
    state, path = model.state_dict(), tmp_path / f"w.{form}"
    checkpoint = {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}
    (save_file if form == "safetensors" else torch.save)(
        checkpoint if form == "checkpoint" else state, path
    )
    source = {"model": model} if form == "instance" else {"model": FACTORY, "weights": path}
    run = rfusat.import_model(out=tmp_path / "r", classes="a,b,c", **source)
    same_logits(run, model(X), FACTORY)
    with pytest.raises(UserError, match="runs no code that a file names"):
        rfusat.load_model(run)


def test_two_commands_and_then_all_the_others(cli, shuffled, tones_file, finished):
    cli("import", shuffled, "--out", "r", "--classes", ",".join(NAMES[i] for i in ORDER))
    assert "Name some with --dataset" in cli("evaluate", "r", status=1).stderr
    assert "rfusat evaluate" in cli("compare", "r", finished.path, status=1).stderr
    results = json.loads(cli("evaluate", "r", "--dataset", tones_file, "--json").stdout)
    data = rfusat.load_dataset(tones_file)
    truth = torch.tensor([NAMES.index(name) for name in data.classes])[data.test.y]
    assert results["natural"] == (trained()[0](data.test.x).argmax(1) == truth).double().mean()
    assert results["notes"] == ["It is not known whether the model trained on any of these frames."]
    cli("evaluate", "r", "--dataset", tones_file, "--attack", "fgsm")
    found = rfusat.compare(["r", finished], out="both")["configurations"][0]
    assert (found["measures"]["robust"]["mean"], found["history"]) == (results["robust"], [])
    page = Path("r/report.html").read_text()
    assert "Imported from theirs.onnx" in page
    assert not any(word in page for word in ("epochs", "compact", "<b>"))
    np.exp(2j * np.pi * 0.16 * np.arange(8192)).astype("c8").tofile("tone.cf32")
    assert {part.label for part in rfusat.classify("r", "tone.cf32").segments} == {NAMES[1]}


def test_a_wrong_order_is_told_everywhere(cli, shuffled, tones_file, tmp_path, monkeypatch):
    advice = f"--classes '{','.join(NAMES[i] for i in ORDER)}'"
    words = "--out", "r", "--classes", ",".join(NAMES), "--dataset", tones_file
    assert advice in cli("import", shuffled, *words).stderr
    assert advice in cli("evaluate", "r", "--attack", "fgsm").stderr
    assert "no better than chance" in (tmp_path / "r" / "report.html").read_text()
    try:
        told = rfusat.audit("r").notes[-1]
    except UserError as error:  # every frame is wrong
        told = str(error)
    assert advice in told


def test_data_settle_the_layout_and_are_cut_to_length(tmp_path):
    weight, x = (
        torch.randn(32, 3, generator=generator()),
        torch.randn(900, 2, 16, generator=generator(1)),
    )
    y = (x.mT.flatten(1) @ weight).argmax(1)
    path, said = linear_onnx(tmp_path / "m.onnx", weight, ["n", 32]), []
    rfusat.import_model(path, tmp_path / "blind", progress=lambda text, *_: said.append(text))
    assert "also runs on [n, L·2]" in said[-1]
    data = rfusat.Dataset.from_arrays(x, y, classes=list("abc"))
    run = rfusat.import_model(path, tmp_path / "r", dataset=data)
    longer = rfusat.Dataset.from_arrays(x.repeat(1, 1, 2), y, classes=list("abc"), search=False)
    results = rfusat.evaluate_run(run, dataset=longer, attack="fgsm")
    assert (results["natural"], results["frames"]) == (1, 2 * len(longer.test))
    with pytest.raises(UserError, match="takes frames of 16 samples"):
        rfusat.evaluate_run(run, dataset=data.select(frame_length=8))


def test_bad_input_leaves_nothing(tmp_path, shuffled):
    for name in "cut.onnx", "cut.pt2", "cut.pt":
        (tmp_path / name).write_bytes(shuffled.read_bytes()[:500])
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    for model, options, message in [
        (tmp_path / "cut.onnx", {}, "cannot be read as ONNX"),
        (tmp_path / "cut.pt2", {}, "cannot be read as torch.export"),
        (tmp_path / "whole.pt", {}, "--weights FILE"),
        (tmp_path / "absent.onnx", {}, "There is no file"),
        (shuffled, {"classes": "a,b"}, "3 outputs, and 2 classes"),
        (shuffled, {"classes": "a,b,a"}, "once"),
        (shuffled, {"scale": 0}, "above 0"),
        (FACTORY, {"weights": tmp_path / "whole.pt"}, "could run code"),
    ]:
        with pytest.raises(UserError, match=message):
            rfusat.import_model(model, tmp_path / "r", **options)
        assert not (tmp_path / "r").exists()


def test_a_run_is_replaced_only_when_asked_and_whole(run, shuffled, monkeypatch):
    with pytest.raises(UserError, match="Add --overwrite"):
        rfusat.import_model(shuffled, run)
    with sole_writer(run.path), pytest.raises(UserError, match="Another process"):
        rfusat.import_model(shuffled, run, overwrite=True)
    before = sorted(run.path.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr("rfusat.jobs.importing.save_tensors", lambda *_: run.path.mkdir())
        for out in run.path, run.path.with_name("new"):
            with pytest.raises(OSError, match="exists"):
                rfusat.import_model(shuffled, out, overwrite=True)
    assert sorted(run.path.iterdir()) == before
    assert list(run.path.parent.iterdir()) == [run.path]
    rfusat.import_model(shuffled, run, overwrite=True)
    files = {path.name for path in run.path.glob("[!.]*")}
    assert files == {"config.toml", "model.onnx", "model.safetensors", "report.html"}


def test_transfer_between_equal_and_other_models(cli, finished, tones_file, tmp_path):
    """The same weights under another class order must fare exactly as the original."""
    own = rfusat.load_model(finished)
    twin = Wrapped(own, after=lambda z: z[:, ORDER])
    torch.jit.trace(twin, X).save("twin.pt")
    rfusat.import_model("twin.pt", "=twin", classes=[own.classes[i] for i in ORDER])
    words = "transfer", "=twin", shutil.copytree(finished, "own"), "--out", "out", "--psr", "-8"
    found = json.loads(cli(*words, "--json").stdout)
    assert found["natural"] == [finished.results["natural"]] * 2
    expected = rfusat.evaluate_run("own", psr=-8, attack="pgd")["robust"]
    np.testing.assert_allclose(found["accuracy"], expected, atol=0.04)
    assert expected < finished.results["natural"] - 0.1
    assert "Attack made on,'=twin,own" in (tmp_path / "out" / "transfer.csv").read_text()
    assert "--overwrite" in cli(*words, status=1).stderr
    data = rfusat.load_dataset(tones_file)
    mixed = rfusat.Dataset(data.classes, data.train, data.validation, data.split("all"))
    found = rfusat.transfer(["=twin", "own"], dataset=mixed)
    assert found["frames"] == len(data.validation) + len(data.test)


def time_first():
    """A user's factory of a trained model, which runs on our layout too."""
    model = Wrapped(trained()[0], lambda x: x.reshape(-1, 32, 2).mT, lambda z: (z, z.sum(1)))
    model.classes = NAMES
    return model


def test_a_factory_without_a_run_is_fed_the_layout_that_scores(tones_file):
    options = {"dataset": tones_file, "attack": "pgd"}
    plain = Wrapped(trained()[0])
    plain.classes = NAMES
    found = rfusat.evaluate_run(model="tests.jobs.test_import:time_first", **options)
    expected = rfusat.evaluate_run(model=plain, **options)
    assert (found["natural"], found["robust"]) == (expected["natural"], expected["robust"])
    assert found["natural"] > 0.8


def test_images_and_a_trace_that_fixed_its_batch(tmp_path):
    weight, x = torch.randn(90, 4, generator=generator()), torch.rand(5, 3, 6, 5)
    run = rfusat.import_model(
        linear_onnx(tmp_path / "m.onnx", weight, [2, 6, 5, 3]), tmp_path / "i"
    )
    torch.testing.assert_close(rfusat.load_model(run)(x), x.permute(0, 2, 3, 1).flatten(1) @ weight)
    model = Wrapped(nn.Linear(64, 3), lambda x: x.reshape(1, 64))
    torch.jit.trace(model, X[:1]).save(tmp_path / "m.pt")
    same_logits(rfusat.import_model(tmp_path / "m.pt", tmp_path / "t"), model.model(X.flatten(1)))
