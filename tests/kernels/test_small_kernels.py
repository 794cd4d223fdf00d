"""The kernels of the M-step, of seeding and of the cut, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from daskclust.kernels.clipping import check_ratios
from daskclust.kernels.cut import SAMPLED_ROWS, trim
from daskclust.kernels.layout import pack_gaussians
from daskclust.kernels.seeding import Seeding
from daskclust.kernels.whitening import whiteners


@pytest.mark.parametrize("p", [1, 5, 70])
def test_whiteners_invert_the_cholesky_factors_in_any_units(p):
    rng = np.random.default_rng(p)
    rows = rng.normal(size=(2, 3, 2 * p + 1, p))
    covariances = rows.mT @ rows
    units = 10 ** rng.uniform(-100, 100, p)
    expected = np.linalg.inv(np.linalg.cholesky(covariances))
    found = whiteners(covariances * np.outer(units, units))
    assert_allclose(found * units, expected, atol=1e-12)


def test_a_matrix_that_is_no_covariance_is_refused():
    with pytest.raises(np.linalg.LinAlgError):
        whiteners(np.array([[1.0, 2.0], [2.0, 1.0]]))


def test_shapes_that_would_be_read_out_of_bounds_are_refused():
    with pytest.raises(ValueError, match="a size a cluster"):
        check_ratios(np.ones((2, 3, 4)), np.ones((2, 1)), np.ones(2))
    with pytest.raises(ValueError, match="a weight and a matrix"):
        pack_gaussians(
            np.ones((1, 2)), np.ones((1, 2, 3)), np.eye(3)[None, None], np.ones(3), False
        )


@pytest.mark.parametrize("cap", [np.inf, 4.0])
def test_each_seed_is_the_best_of_the_points_drawn_by_their_costs(cap):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(101, 3))
    weights = rng.random(101)
    table = cdist(points, points, "sqeuclidean")
    seeding = Seeding(points, weights, most_trials=4)
    first = seeding.begin(0.25)
    assert first == np.searchsorted(weights.cumsum(), 0.75 * weights.sum())
    squares = table[first]
    for draws in rng.random((10, 4)):
        costs = np.minimum(squares, cap)
        cumulative = (weights * costs).cumsum()
        trials = np.searchsorted(cumulative, (1 - draws) * cumulative[-1])
        best = trials[(np.minimum(table[trials], costs) @ weights).argmin()]
        assert seeding.add(draws, cap) == best
        squares = np.minimum(squares, table[best])
        assert_allclose(seeding.squares, squares, rtol=1e-14)


def test_seeding_ends_when_every_point_lies_on_a_seed():
    seeding = Seeding(np.array([[1.0], [1.0], [2.0]]), np.ones(3), most_trials=1)
    assert seeding.begin(0.9) == 0
    assert seeding.add(np.array([0.5]), np.inf) == 2
    assert seeding.add(np.array([0.5]), np.inf) == -1


@pytest.mark.parametrize("share", [0.001, 0.05, 0.6, 0.999])
@pytest.mark.parametrize("sample_misleads", [False, True])
def test_many_rows_are_trimmed_as_a_sort_would(share, sample_misleads):
    rng = np.random.default_rng(0)
    stride = 10
    scores = rng.normal(size=stride * SAMPLED_ROWS).round(2)
    if sample_misleads:
        scores[::stride] -= 100
    weights = rng.integers(1, 5, len(scores)).astype(float)
    budget = np.floor(share * weights.sum())
    order = np.lexsort((-np.arange(len(scores)), scores))
    expected = np.clip(weights[order].cumsum() - budget, 0, weights[order])
    kept, cuts, _ = trim(scores[None], weights, np.array([budget]))
    assert (kept[0, order] == expected).all()
    assert cuts[0] == order[expected > 0][0]
