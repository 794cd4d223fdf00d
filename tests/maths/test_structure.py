"""The test for a gap among a number's values."""

import numpy as np
import pytest

from daskclust.maths.structure import chance_of_gap


def test_the_chance_of_a_gap_by_hand():
    """Three values span 2 on either side of a gap of 8, which is one of five."""
    assert chance_of_gap(np.array([0.0, 1, 2, 10, 11, 12])) == pytest.approx(5 * (2 / 10) ** 2)


def test_one_far_value_makes_no_gap():
    assert chance_of_gap(np.r_[np.arange(50.0), 1e9]) >= 1


@pytest.mark.parametrize("law", ["normal", "uniform", "exponential", "standard_cauchy"])
@pytest.mark.parametrize("n", [6, 30, 300])
def test_a_density_with_one_peak_keeps_the_error_rate(law, n):
    draw = getattr(np.random.default_rng(0), law)
    chances = np.array([chance_of_gap(draw(size=n)) for _ in range(300)])
    assert (chances < 0.05).mean() <= 0.05
