import csv
from dataclasses import astuple

import numpy as np
import pytest

from rfusat.studies.statistics import (
    holm,
    mean_interval,
    paired_test,
    welch_test,
)


def test_students_sleep_data_give_the_textbook_tests():
    """Cushny and Peebles's extra hours of sleep, with the figures that R's t.test prints."""
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    paired, welch = astuple(paired_test(first, second)), astuple(welch_test(first, second))
    assert paired == pytest.approx((-1.58, 0.8799, -4.0621, 9, 0.002833), rel=1e-4)
    assert welch == pytest.approx((-1.58, 1.7855, -1.8608, 17.776, 0.07939), rel=1e-4)


def test_two_values_have_the_interval_of_cauchys_distribution():
    assert mean_interval([0.4, 0.6]) == pytest.approx(0.1 * np.tan(0.475 * np.pi))
    assert mean_interval([0.5, 0.5]) == 0


def test_one_value_or_no_spread_gives_a_difference_and_no_test():
    assert mean_interval([0.5]) is None
    # The last gaps are equal but for rounding, which must not pass for certainty.
    for found in (
        welch_test([0.6], [0.4, 0.6]),
        welch_test([0.6, 0.6], [0.5, 0.5]),
        paired_test([0.6], [0.5]),
        paired_test([0.3, 0.4, 0.8], [0.2, 0.3, 0.7]),
    ):
        assert found.difference == pytest.approx(0.1)
        assert found.p is found.t is found.interval is None
    assert welch_test([0.0, 0.0], [0.0, 0.0]).p is None
    assert welch_test([0.5, 0.5], [0.1, 0.2, 0.3]).df == pytest.approx(2)


@pytest.mark.parametrize("seed", range(10))
def test_holm_rejects_what_the_step_down_procedure_rejects(seed):
    p = np.random.default_rng(seed).uniform(size=8) ** 4
    for level in 0.01, 0.05, 0.3:
        rejected = set()
        for index in np.argsort(p):
            if p[index] > level / (len(p) - len(rejected)):
                break
            rejected.add(index)
        assert {i for i, adjusted in enumerate(holm(p.tolist())) if adjusted <= level} == rejected
    assert holm([]) == []
    assert holm([0.9, 0.01, 0.6]) == pytest.approx([1, 0.03, 1])


@pytest.mark.parametrize(
    ("column", "t", "df", "p"),
    [("fgsm0.15", -3.8317, 35.875, 0.000493), ("fgsm0.3", -2.0431, 29.877, 0.04995)],
)
def test_the_ode_posts_runs_give_its_published_tests(samples, column, t, df, p):
    def accuracies(steps):
        with (samples / "ode-blog" / f"euler{steps}_adv_data.csv").open() as file:
            return [float(row[column]) for row in csv.DictReader(file)]

    found = welch_test(accuracies(1), accuracies(4))
    assert (round(found.t, 4), round(found.df, 3), float(f"{found.p:.4g}")) == (t, df, p)
