import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import rfusat
from rfusat.attacks.losses import cross_entropy
from rfusat.attacks.victim import Victim
from rfusat.models.catalogue import MODELS
from rfusat.models.euler import EulerBlock
from rfusat.models.folded import can_fold
from tests.toys import generator, seeded_model

SIGNAL_MODELS = [name for name in MODELS if name != "euler-mnist"]


def build(name, shape=(2, 32), classes=5, **options):
    return seeded_model(lambda: rfusat.build_model(name, shape, classes, **options))


def with_random_norms(model):
    random = generator()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in layer.weight.data, layer.bias.data, layer.running_mean:
                values.normal_(0, 0.7, generator=random)
            layer.running_var.uniform_(0.5, 2, generator=random)
    return model.eval()


@pytest.mark.parametrize(
    ("name", "shape", "classes", "options", "count"),
    [
        ("preactresnet18", (2, 128), 11, {}, 3_847_691),
        ("preactresnet34", (2, 128), 11, {}, 7_222_027),
        ("preactresnet18", (3, 32, 32), 10, {}, 11_172_170),
        ("preactresnet34", (3, 32, 32), 10, {}, 21_280_330),
        ("euler-mnist", (1, 28, 28), 10, {"euler_steps": 1}, 10_552),
        ("euler-mnist", (1, 28, 28), 10, {"euler_steps": 4}, 10_552),
        ("vtcnn2", (2, 128), 11, {}, 2_830_427),
    ],
)
def test_parameter_counts_are_the_published_ones(name, shape, classes, options, count):
    assert sum(p.numel() for p in build(name, shape, classes, **options).parameters()) == count


@pytest.mark.parametrize("name", SIGNAL_MODELS)
def test_gain_changes_nothing_and_silence_is_finite(name):
    model = build(name).eval()
    x = 0.006 * torch.randn(4, 2, 32, generator=generator())
    for gain in 1e-4, 1e4:
        torch.testing.assert_close(model(gain * x), model(x), atol=1e-4, rtol=1e-4)
    logits, gradient = Victim(model, x).gradient(0 * x, cross_entropy, torch.arange(4))
    assert logits.isfinite().all()
    assert gradient.isfinite().all()


def test_a_block_follows_its_formula():
    block = with_random_norms(build("compact")).body[2]
    h = torch.randn(3, 32, 16, generator=generator())

    def activate(norm, h):
        statistics = norm.running_mean, norm.running_var
        return functional.batch_norm(h, *statistics, norm.weight, norm.bias).relu()

    a = activate(block.norm1, h)
    inner = activate(block.norm2, functional.conv1d(a, block.conv1.weight[:, :, 0], None, 2, 1))
    expected = functional.conv1d(inner, block.conv2.weight[:, :, 0], padding=1)
    expected += functional.conv1d(a, block.shortcut.weight[:, :, 0], stride=2)
    torch.testing.assert_close(block(h[:, :, None])[:, :, 0], expected)


@pytest.mark.parametrize("steps", [1, 4, 100])
def test_euler_steps_integrate_exponential_growth(steps):
    assert EulerBlock(nn.Identity(), steps)(torch.ones(1)).item() == pytest.approx(
        (1 + 1 / steps) ** steps, rel=1e-5
    )


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("compact", (2, 128)),
        ("compact", (2, 77)),
        ("compact", (2, 2)),
        ("compact", (3, 13, 18)),
        ("preactresnet18", (2, 16)),
    ],
)
def test_the_folded_view_equals_autograd(name, shape, fused, monkeypatch):
    if not fused:  # the path that GPUs take
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    model = with_random_norms(build(name, shape))
    x, y = torch.randn(11, *shape, generator=generator()), torch.arange(11) % 5
    victim = Victim(model, x, chunk=8)
    assert victim.folded
    logits, gradient = victim.gradient(x, cross_entropy, y)
    exact = x.double().requires_grad_()
    expected = copy.deepcopy(model).double()(exact)
    functional.cross_entropy(expected, y, reduction="sum").backward()
    assert (logits - expected).norm() < 1e-5 * expected.norm()
    assert (gradient - exact.grad).norm() < 1e-3 * exact.grad.norm()


def test_an_altered_network_is_not_folded():
    hooked, swapped, extended = (build("compact") for _ in range(3))
    hooked.register_forward_hook(lambda layer, inputs, logits: -logits)
    swapped.body[-2] = nn.Tanh()
    extended.head = nn.Sequential(extended.head, nn.ReLU())
    assert can_fold(build("compact"))
    assert not any(map(can_fold, [hooked, swapped, extended]))


@pytest.mark.parametrize(
    ("name", "message"),
    [("compcat", "Did you mean 'compact'"), ("absent.module:f", "No module"), ("os:getpid", "int")],
)
def test_a_bad_model_name_is_explained(name, message):
    with pytest.raises(rfusat.UserError, match=message):
        rfusat.build_model(name)
