"""`transform` keeps the accuracy of differences, though wide rows go through a matrix product."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from daskclust import KMeans

pytestmark = pytest.mark.parametrize("p", [5, 100])


def holding(centers, **options):
    """A model with exactly these centres."""
    return KMeans(len(centers), init=centers, **options).fit(centers)


def normal(n, p, seed=0):
    return np.random.default_rng(seed).normal(size=(n, p))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_an_offset_costs_no_digits(p, offset, dtype):
    model = holding(normal(7, p) + offset)
    # These are more rows than one strip holds.
    rows = (normal(15_000, p, seed=1) + offset).astype(dtype)
    assert_allclose(model.transform(rows), cdist(rows, model.cluster_centers_), rtol=1e-12)


@pytest.mark.parametrize("step", [0, 1e-12, 1e-6, 1e-2, 0.05])
def test_rows_next_to_a_centre(p, step):
    model = holding(normal(7, p))
    rows = model.cluster_centers_ + step * normal(7, p, seed=1)
    assert_allclose(model.transform(rows), cdist(rows, model.cluster_centers_), rtol=1e-11)


def test_groups_of_centres_that_lie_far_apart(p):
    shifts = np.repeat([-1e9, 0, 1e9], 3)[:, None]
    model = holding(normal(9, p) + shifts)
    rows = normal(9, p, seed=1) + shifts
    assert_allclose(model.transform(rows), cdist(rows, model.cluster_centers_), rtol=1e-12)


def test_scaled_columns(p):
    rows = normal(200, p) * np.geomspace(1e-3, 1e3, p)
    model = KMeans(4, scale="standard", n_init=1, random_state=0).fit(rows)
    expected = cdist(rows / model.scale_, model.cluster_centers_ / model.scale_)
    assert_allclose(model.transform(rows), expected, rtol=1e-12)


def test_missing_cells_and_overflow(p):
    centers = normal(7, p)
    rows = normal(5, p, seed=1)
    rows[1, 0] = np.nan
    rows[2, 0] = np.inf
    rows[3] = np.nan
    rows[4, 0] = 1e200

    with pytest.raises(ValueError, match=r"Row 1 .* NaN"):
        holding(centers).transform(rows)
    skipped = holding(centers, missing="skip").transform(rows)
    assert np.isnan(skipped[1:4]).all()
    assert_array_equal(skipped[4], np.inf)

    model = holding(centers, missing="partial")
    partial = model.transform(rows)
    assert_allclose(partial[1:3], cdist(rows[1:3, 1:], model.cluster_centers_[:, 1:]), rtol=1e-12)
    assert np.isnan(partial[3]).all()
