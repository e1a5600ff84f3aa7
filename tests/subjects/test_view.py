import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

import rfusat
from rfusat.attacks.losses import cross_entropy
from rfusat.models.normalization import UnitPower
from rfusat.subjects.network import probe
from tests.toys import generator, seeded_model, with_random_norms


class Theirs(nn.Module):
    """A network as others write it, whose own forward pass cannot be traced."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.BatchNorm1d(2), nn.Conv1d(2, 6, 5, padding="same"), nn.BatchNorm1d(6), nn.ReLU()),
            *(nn.MaxPool1d(2), nn.Conv1d(6, 6, 3, 2, 1, 2, groups=3), nn.BatchNorm1d(6), nn.GELU()),
        )
        self.head = nn.Linear(6, 5)

    def forward(self, x):
        if x.dim() == 2:
            x = x[None]
        return self.head(self.features(x).mean(2))


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Rounding(nn.Module):
    def forward(self, x):
        return StraightThrough.apply(x)


def built_in(name="compact", shape=(2, 32)):
    return seeded_model(lambda: rfusat.build_model(name, shape, 5))


def checked_against_autograd(model, shape=(2, 32)):
    model = with_random_norms(model)
    x, y = torch.randn(11, *shape, generator=generator()), torch.arange(11) % 5
    network = probe(model, x)
    logits, gradient = network.gradient(x, cross_entropy, functional.one_hot(y).bool())
    exact = x.double().requires_grad_()
    expected = copy.deepcopy(model).double()(exact)
    functional.cross_entropy(expected, y, reduction="sum").backward()
    assert (logits - expected).norm() < 1e-5 * expected.norm()
    assert (gradient - exact.grad).norm() < 1e-3 * exact.grad.norm()
    return network


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(("compact", shape) for shape in [(2, 128), (2, 77), (2, 2), (3, 13, 18)]),
        *(
            (name, (2, 16))
            for name in ["attentive", "preactresnet18", "euler", "vtcnn2", "cnn-lstm"]
        ),
    ],
)
def test_the_view_of_a_built_in_model_equals_autograd(name, shape):
    assert checked_against_autograd(built_in(name, shape), shape).view


def test_a_view_is_derived_from_the_parts_that_can_be_traced():
    view = checked_against_autograd(seeded_model(Theirs)).view
    assert [type(layer).__name__ for layer in view.frozen] == ["Affine", *["Convolution"] * 2]


class Flattening(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.branches, self.conv, self.head = branches, nn.Conv2d(1, 4, (2, 3)), nn.Linear(120, 5)

    def forward(self, x):
        if self.branches and x.dim() == 2:
            x = x[None]
        return self.head(self.conv(x.view(-1, 1, 2, 32)).relu().view(x.size(0), -1))


@pytest.mark.parametrize("branches", [False, True])
def test_a_model_that_flattens_with_view_has_a_view(branches):
    assert checked_against_autograd(seeded_model(partial(Flattening, branches))).view


def test_a_view_that_fails_is_dropped_in_silence(capsys):
    class Reinterpreting(nn.Sequential):
        def forward(self, x):
            return self[0](x).mean(2) + 0 * x.view(torch.int32).sum()

    model = seeded_model(lambda: Reinterpreting(nn.Conv1d(2, 5, 3)))
    assert checked_against_autograd(model).view is None
    assert not capsys.readouterr().err


def test_a_normalisation_that_cannot_be_traced_does_not_stop_the_folding():
    def layers():
        stem = UnitPower(), nn.Conv1d(2, 5, 3), nn.BatchNorm1d(5), nn.ReLU()
        return nn.Sequential(*stem, nn.AdaptiveAvgPool1d(1), nn.Flatten())

    (convolution,) = checked_against_autograd(seeded_model(layers)).view.frozen
    assert convolution.shifts


@pytest.mark.parametrize(
    "alter",
    [
        lambda model: setattr(model.body[0], "bias", nn.Parameter(torch.linspace(-1, 1, 32))),
        lambda model: setattr(model.body[2].conv2, "bias", nn.Parameter(torch.ones(48))),
        lambda model: setattr(model.body[0], "padding_mode", "circular"),
        lambda model: model.body.__setitem__(-2, nn.Tanh()),
        lambda model: model.register_forward_hook(lambda layer, inputs, logits: -logits),
        lambda model: model.body[1].conv1.register_forward_hook(lambda layer, inputs, h: 2 * h),
        lambda model: model.body.insert(0, Rounding()),
        lambda model: nn.utils.parametrizations.spectral_norm(model.body[1].conv1),
    ],
)
def test_the_view_of_an_altered_model_equals_it(alter):
    model = built_in()
    seeded_model(lambda: alter(model))
    checked_against_autograd(model)


def test_a_view_follows_the_weights_and_leaves_the_model_alone():
    model, x = built_in().train(), torch.randn(8, 2, 32, generator=generator())
    before = repr(model)
    network = probe(model, x)
    assert (repr(model), all(layer.training for layer in model.modules())) == (before, True)
    with_random_norms(model)
    torch.testing.assert_close(network.refreshed().logits(x), model(x), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_strided_stems_pooling_and_dense_layers_equal_autograd(seed):
    draw = partial(torch.randint, generator=generator(seed), size=())
    kernel, stride, padding, length = (
        int(draw(*ends)) for ends in [(1, 9), (2, 6), (0, 6), (30, 50)]
    )

    def layers():
        return nn.Sequential(
            nn.Conv1d(2, 6, kernel, stride, padding),
            nn.MaxPool1d((3,), 2, seed % 2, ceil_mode=seed % 3 == 0),
            nn.AdaptiveAvgPool1d(2),
            nn.Linear(2, 3),
            nn.Flatten(),
            nn.Linear(18, 5),
        )

    assert checked_against_autograd(seeded_model(layers), (2, length)).view
