import numpy as np
import pytest
from scipy import stats

from rfusat.errors import UserError
from rfusat.signals.channel import Channel, draw_channel

OFF = {
    "phase": {"random_phase": False},
    "timing": {"random_timing": False},
    "carrier_offset": {"carrier_offset": 0},
    "clock_offset": {"clock_offset": 0},
    "gains": {"fading": False},
}


def draw(count=20_000, **settings):
    return draw_channel(Channel(**settings), count, np.random.default_rng(0))


def test_draws_follow_their_distributions():
    draws = draw()
    powers = np.array([1, 0.64, 0.09]) / 1.73
    expected = [
        (draws.phase, stats.uniform(0, 2 * np.pi)),
        (draws.timing, stats.uniform(0, 1)),
        (draws.carrier_offset, stats.uniform(-0.0025, 0.005)),
        (draws.clock_offset, stats.uniform(-0.00025, 0.0005)),
        (abs(draws.gains[:, 0]), stats.rice(np.sqrt(8), scale=np.sqrt(powers[0] / 10))),
        (abs(draws.gains[:, 1]), stats.rayleigh(scale=np.sqrt(powers[1] / 2))),
        (abs(draws.gains[:, 2]), stats.rayleigh(scale=np.sqrt(powers[2] / 2))),
    ]
    for values, distribution in expected:
        assert stats.kstest(values, distribution.cdf).pvalue > 1e-3
    correlation = np.corrcoef([values for values, _ in expected])
    assert abs(correlation - np.eye(len(expected))).max() < 0.03


@pytest.mark.parametrize("seed", range(5))
def test_mean_power_is_one_for_any_profile(seed):
    rng = np.random.default_rng(seed)
    delays, amplitudes = rng.uniform(0.1, 9, (2, rng.integers(1, 8)))
    draws = draw(path_delays=delays, path_amplitudes=amplitudes, rician_k=rng.uniform(0, 20))
    assert draws.gains.shape == (20_000, len(draws.delays))
    assert (abs(draws.gains) ** 2).sum(1).mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("name", OFF)
def test_turning_an_impairment_off_moves_no_other(name):
    full, reduced = draw(50), draw(50, **OFF[name])
    assert (getattr(reduced, name) == (name == "gains")).all()
    for other in OFF.keys() - {name}:
        assert np.array_equal(getattr(reduced, other), getattr(full, other))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"path_delays": "0,1"}, "one of each"),
        ({"path_delays": (), "path_amplitudes": ()}, "one of each"),
        ({"path_amplitudes": "0,0,0"}, "path_amplitudes"),
        ({"carrier_offset": 150_000}, "carrier_offset"),
        ({"clock_offset": 5000}, "clock_offset"),
    ],
)
def test_impossible_channels_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        Channel(**settings)
