import pytest
import torch

from rfusat import Threat, UserError
from tests.toys import generator

X = torch.randn(6, 2, 64, generator=generator()) * torch.logspace(-6, 4, 6)[:, None, None]


def test_radii_follow_their_definitions():
    rms = X.flatten(1).square().mean(1).sqrt()
    torch.testing.assert_close(Threat(psr=-20).radius(X), X.flatten(1).norm(dim=1) / 10)
    torch.testing.assert_close(Threat("linf", psr=-20).radius(X), rms / 10)
    spans = X.amax((1, 2)) - X.amin((1, 2))
    torch.testing.assert_close(Threat(eps_range="8/255").radius(X), spans * 8 / 255)
    # At an SNR of 0 dB, half of the frame's power is noise.
    against_noise = Threat(pnr=-10).implied_psr(X, torch.zeros(6))
    torch.testing.assert_close(against_noise, torch.full((6,), -13.0103))


def test_a_power_ratio_means_l2_and_an_epsilon_means_linf():
    assert [t.norm for t in (Threat(), Threat(pnr=0), Threat(eps=1))] == ["l2", "l2", "linf"]


@pytest.mark.parametrize("threat", [Threat(), Threat(eps=0.1), Threat("l2", eps_range=0.1)])
def test_the_other_norm_has_the_same_power(threat):
    other = threat.other_norm(128)
    assert other.norm != threat.norm
    torch.testing.assert_close(other.implied_psr(X), threat.implied_psr(X))


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("seed", range(3))
def test_projection_finds_the_nearest_point_of_the_ball(norm, seed):
    threat, random = Threat(norm, psr=-10), generator(seed)
    ball = threat.ball(X, threat.radius(X))
    outside = X * torch.randn(X.shape, generator=random)
    nearest = ball.project(outside)
    sizes = nearest.flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1)
    torch.testing.assert_close(sizes, threat.radius(X), rtol=1e-5, atol=0)
    inside = ball.start(random)
    torch.testing.assert_close(ball.project(inside), inside, rtol=1e-5, atol=0)
    assert (((outside - nearest) * (inside - nearest)).sum((1, 2)) <= 0).all()


def test_the_direction_of_a_vanishing_gradient_is_still_a_unit():
    ball = Threat().ball(X, Threat().radius(X))
    lengths = ball.direction(X / X.abs().amax((1, 2), True) * 1e-30).flatten(1).norm(dim=1)
    torch.testing.assert_close(lengths, torch.ones(6))


@pytest.mark.parametrize(
    "bad",
    [
        {"psr": -20, "eps": 1},
        {"eps": -1},
        {"psr": float("nan")},
        {"norm": "l1"},
        {"bounds": (1, 0)},
    ],
)
def test_a_meaningless_threat_is_refused(bad):
    with pytest.raises(UserError):
        Threat(**bad)
