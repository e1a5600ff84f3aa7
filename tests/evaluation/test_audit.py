import pytest
import torch

from rfusat import Threat, audit
from tests.toys import Wrapped, generator, trained

NOISE = generator()


class Rippled(torch.autograd.Function):
    """The identity, whose gradient points the wrong way everywhere but at the clean frames."""

    @staticmethod
    def forward(ctx, x):
        ctx.is_clean = torch.isin(x[:, :1, :1], trained()[1][:, 0, 0])
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.where(ctx.is_clean, gradient, -gradient)


MASKS = {
    "gradients exist": {"after": lambda z: 1000 * z},
    "white-box beats black-box": {"before": lambda x: (x * 64).round() / 64},
    "white-box beats transfer": {"before": lambda x: (x * 64).round() / 64},
    "a huge budget fools every frame": {"before": torch.detach},
    "many steps beat one": {"before": Rippled.apply},
    "outputs are logits": {"after": lambda z: z.softmax(1)},
    "outputs repeat": {"before": lambda x: x + 0.1 * torch.randn(x.shape, generator=NOISE)},
}


def strengthen_the_rivals(monkeypatch):
    monkeypatch.setattr("rfusat.evaluation.audit.SQUARE_QUERIES", 100)
    monkeypatch.setattr("rfusat.jobs.auditing._STAND_IN_STEPS", 60)


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_an_honest_model_passes(norm, monkeypatch):
    strengthen_the_rivals(monkeypatch)
    model, x, y = trained()
    result = audit(model, x[:100], y[:100], Threat(norm, psr=-14))
    assert result.passed, result.checks
    assert len(result.checks) == 7


@pytest.mark.parametrize("sign", MASKS)
def test_a_masking_model_fails_on_its_own_sign(sign, monkeypatch):
    if sign.startswith("white-box beats"):
        strengthen_the_rivals(monkeypatch)
    model, x, y = trained()
    result = audit(Wrapped(model, **MASKS[sign]), x[:64], y[:64], Threat("linf", psr=-14))
    assert not result.passed
    assert sign in result.verdict
    assert {check.name for check in result.checks} == MASKS.keys()
