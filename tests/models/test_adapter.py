"""Models that take or return other things than ours are measured as their plain selves are."""

import shlex
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import rfusat
from rfusat.evaluation.diagnosis import diagnose
from rfusat.models.adapter import adapted
from tests.toys import Wrapped, linear_problem, seeded_model, tone_set, trained

THREAT = rfusat.Threat(psr=-12)


def only(shape, convert):
    def before(x):
        if x.shape[1:] != shape:
            raise ValueError("another layout")
        return convert(x)

    return before


def wide(z):
    return z.repeat(1, 5).flip(1)


INPUTS = {
    "time first": only((32, 2), lambda x: x.transpose(1, 2)),
    "one plane": only((1, 2, 32), lambda x: x[:, 0]),
    "one channel": only((2, 32, 1), lambda x: x[..., 0]),
    "complex": only((32,), lambda z: torch.stack([z.real, z.imag], 1)),
    "complex channel": only((1, 32), lambda z: torch.cat([z.real, z.imag], 1)),
}
OUTPUTS = {
    "tuple": lambda z: (wide(z), z),
    "list": lambda z: [z, z[:, :1]],
    "dict": lambda z: {"embedding": z[:, :2], "logits": z},
    "object": lambda z: SimpleNamespace(logits=z),
    "axes of 1": lambda z: z[:, None, :, None],
}


@pytest.mark.parametrize("kind", [*INPUTS, *OUTPUTS])
def test_the_attack_is_that_on_the_plain_model(kind):
    plain, x, y = linear_problem(3, 60)
    model = Wrapped(plain, INPUTS.get(kind), OUTPUTS.get(kind))
    found, expected = (rfusat.attack(each, x, y, THREAT) for each in (model, plain))
    assert not found.equal(x)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("after", [lambda z: z, lambda z: z[:, None], torch.sigmoid])
def test_a_single_output_is_two_classes(after):
    plain, x, y = linear_problem(2, 200)
    model = Wrapped(plain, after=lambda z: after(z[:, 1] - z[:, 0]))
    threat = rfusat.Threat(psr=-22)
    found, expected = (rfusat.evaluate(m, x, y, threat, method="pgd") for m in (model, plain))
    assert found.natural == 1
    assert 0 < found.robust == expected.robust < 1
    assert rfusat.minimal_psr(model, x[:4], y[:4], method="pgd").isfinite().all()


def test_a_logit_that_stays_small_is_no_probability():
    model = nn.Sequential(nn.Tanh(), nn.Flatten(), nn.Linear(64, 1))
    nn.init.constant_(model[2].weight, 1e-4), nn.init.constant_(model[2].bias, 0.3)
    x = torch.ones(4, 2, 32)
    assert adapted(model, x)(x).argmax(1).tolist() == [1] * 4


def test_labels_arrays_and_probabilities():
    plain, x, y = linear_problem(3, 60)
    labels = Wrapped(plain, after=lambda z: z.argmax(1).numpy())
    assert adapted(labels, x, 3)(x).equal(nn.functional.one_hot(y).float())
    assert adapted(labels, x[y == 0])(x).argmax(1).equal(y.clamp_max(1))
    assert adapted(Wrapped(plain, after=lambda z: z.detach().numpy()), x)(x).equal(plain(x))
    for model in plain, Wrapped(plain, after=nn.Softmax(1)):
        assert adapted(model, x) is model


def test_the_class_count_or_the_labels_choose_the_output():
    plain, x, y = linear_problem(3, 200)
    model = Wrapped(plain, after=lambda z: (z[:, :2], z))
    for options in {"classes": 3}, {"y": y}:
        assert adapted(model, x, **options)(x).equal(plain(x))


def test_channels_last_images_and_float64():
    plain, x, y = linear_problem(3, 20, (3, 6, 5))
    model = Wrapped(plain, only((6, 5, 3), lambda x: x.permute(0, 3, 1, 2))).double()
    assert adapted(model, x)(x).argmax(1).equal(y)
    assert rfusat.evaluate(model, x, y, method="pgd").natural == 1


def test_a_layout_is_not_guessed_in_silence():
    plain, x, y = linear_problem(3, 200)
    model = nn.Sequential(Wrapped(nn.Identity(), lambda x: x[:, 0, :, :].mT), plain)
    with pytest.warns(UserWarning, match=r"also runs on .*\[n, 1, L, 2\]"):
        adapted(model, x)
    assert adapted(model, x, y=y)(x).argmax(1).equal(y)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_frozen_and_exported_modules():
    plain, x, y = linear_problem(3, 40)
    frozen = torch.jit.freeze(torch.jit.script(plain.eval()))
    shapes = ({0: torch.export.Dim("n")},)
    exported = torch.export.export(plain, (x,), dynamic_shapes=shapes).module()
    for model in frozen, exported:
        torch.testing.assert_close(*(rfusat.attack(m, x, y, THREAT) for m in (model, plain)))


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Linear(32, 12, dtype=torch.complex64)
        self.head = nn.Linear(12, 3)

    def forward(self, z):
        features = self.filters(z).abs()
        return {"features": features, "out": self.head(features)}


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.head = nn.Conv1d(2, 8, 9), nn.Linear(8, 3)

    def forward(self, x):
        features = self.filters(x.mT).abs().mean(2)
        return {"features": features, "out": self.head(features)}


@pytest.mark.parametrize(
    ("own", "arrange"), [(Complex, lambda x: x[:, 0] + 1j * x[:, 1]), (TimeFirst, lambda x: x.mT)]
)
def test_a_run_keeps_the_users_names_and_can_be_deployed(tmp_path, monkeypatch, own, arrange):
    monkeypatch.setattr("rfusat.jobs.saving.draw_results", lambda *_: None)
    data, model = tone_set(), seeded_model(own)
    run = rfusat.train(
        data, model=model, out=tmp_path / "r", epochs=12, batch_size=30, attack="pgd"
    )
    assert run.results["natural"] > 0.5
    assert load_file(run.weights).keys() == model.state_dict().keys()
    x = data.test.x
    expected = model(arrange(x))["out"]
    torch.testing.assert_close(rfusat.load_model(run, own())(x), expected)
    np.exp(2j * np.pi * 0.16 * np.arange(8192)).astype("c8").tofile(tmp_path / "tone.cf32")
    found = rfusat.classify(run, tmp_path / "tone.cf32", model=own())
    assert {segment.label for segment in found.segments} == {"mid"}
    if own is TimeFirst:  # PyTorch exports no complex layers
        assert rfusat.export(run, tmp_path / "out", model=own()).error < 1e-3


def test_a_model_that_takes_nothing_is_refused():
    with pytest.raises(rfusat.UserError, match=r"cannot take samples of shape \[2, 32\]"):
        adapted(nn.Linear(5, 3), torch.zeros(4, 2, 32))


NAMES = ["low", "mid", "it's high"]


def test_a_sound_model_gets_no_diagnosis():
    assert diagnose(*trained(), NAMES, thorough=True) == []


@pytest.mark.parametrize("order", [[1, 2, 0], [0, 2, 1]])
def test_the_class_order_is_found(order):
    model, x, y = trained()
    notes = diagnose(Wrapped(model, after=lambda z: z[:, order]), x, y, NAMES)
    assert "no better than chance" in notes[0]
    words = shlex.split(notes[-1].partition("imported with")[2])
    assert words[:2] == ["--classes", ",".join(NAMES[i] for i in order)]


def test_a_better_order_is_told_above_chance_too():
    plain, x, y = linear_problem(6)
    (note,) = diagnose(Wrapped(plain, after=lambda z: z[:, [1, 0, 2, 3, 4, 5]]), x, y)
    assert "--classes 1,0,2,3,4,5 it scores 100.0%" in note


def test_scale_layout_and_swap_are_found():
    plain, x, y = linear_problem(5, scale=0.01)
    _, scale = diagnose(Wrapped(plain, lambda x: x.clamp(-0.04, 0.04)), 1e-4 * x, y)
    assert 0.005 <= float(scale.partition("--scale ")[2].partition(",")[0]) <= 0.03
    interleaved = x.reshape(-1, 32, 2).mT
    assert "[n, L, 2], it scores 100" in diagnose(plain, interleaved, y)[-1]
    assert "I and Q are likely swapped" in diagnose(plain, x.flip(1), y)[-1]
    assert "None of them explains" in diagnose(plain, x, y.flip(0))[-1]
