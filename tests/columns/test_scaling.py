"""`scale` measures each column in its own spread, and reports in the data's units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import median_abs_deviation
from support import blobs, chunked, each_method, quick, strict, three_methods

from daskclust import TCLUST, KMeans

pytestmark = strict
X, CENTERS = blobs(500, 3, gap=8, noise=0.03)
UNITS = np.array([1e-7, 1, 1e8])
SPREADS = {
    "standard": lambda X: X.std(axis=0),
    "robust": lambda X: median_abs_deviation(X, scale="normal"),
}
each_scale = pytest.mark.parametrize("scale", SPREADS)


@each_scale
@each_method()
def test_it_is_the_fit_of_scaled_columns_mapped_back(method, scale):
    rows = X * UNITS
    spread = SPREADS[scale](rows)
    model = method(3, init=CENTERS * UNITS, scale=scale).fit(chunked(rows, 170))
    by_hand = method(3, init=CENTERS * UNITS / spread, scale=None).fit(rows / spread)
    assert_allclose(model.scale_, spread)
    assert_array_equal(model.labels_, by_hand.labels_)
    assert_array_equal(model.predict(rows), by_hand.predict(rows / spread))
    assert_allclose(model.cluster_centers_, by_hand.cluster_centers_ * spread)
    if isinstance(model, TCLUST):
        jacobian = model.cluster_sizes_.sum() * np.log(spread).sum()
        assert_allclose(model.covariances_, by_hand.covariances_ * np.outer(spread, spread))
        assert model.log_likelihood_ == pytest.approx(by_hand.log_likelihood_ - jacobian)
        assert model.unconstrained_ratio_ == pytest.approx(by_hand.unconstrained_ratio_)
    else:
        assert model.inertia_ == pytest.approx(by_hand.inertia_)
        assert_allclose(model.transform(rows), by_hand.transform(rows / spread))


@each_scale
@three_methods
def test_a_search_does_not_depend_on_each_columns_unit(method, scale):
    assert_array_equal(
        *(quick(method, scale=scale).fit_predict(rows) for rows in (X, (X + 1000) * UNITS))
    )


@each_scale
@three_methods
@pytest.mark.parametrize("value", [0.0, 1e9 / 7])
def test_a_column_with_no_spread_changes_no_cluster(method, scale, value):
    rows = blobs(500, 3, gap=20)[0]
    model = quick(method, scale=scale).fit(
        chunked(np.column_stack([rows, np.full(500, value)]), 170)
    )
    plain = quick(method, scale=scale).fit(rows)
    kept = (np.asarray(model.labels_) >= 0) & (plain.labels_ >= 0)
    assert_array_equal(np.asarray(model.labels_)[kept], plain.labels_[kept])
    assert model.scale_[3] == 1


def test_a_mostly_constant_column_is_measured_by_the_values_that_differ():
    flag = np.where(np.arange(500) % 10, 0, 1e-6)
    assert quick(KMeans, scale="robust").fit(np.column_stack([X, flag])).scale_[3] == pytest.approx(
        1e-6
    )


def test_the_robust_scale_of_many_sorted_rows_ignores_fill_values():
    rows = np.sort(np.random.default_rng(0).normal(size=(300_000, 1)) * 5, axis=0)
    rows[::1000] = 1e36
    model = TCLUST(1, init=[[0]], max_iter=1, scale="robust").fit(chunked(rows, 70_000))
    assert model.scale_[0] == pytest.approx(5, rel=0.02)


def test_a_column_that_makes_the_constraint_bind_is_named_with_what_to_try():
    rows = X * [1, 1, 100]
    with pytest.warns(UserWarning, match="'x2' alone"):
        bound = quick(TCLUST, scale=None).fit(rows)
    freed = quick(TCLUST, scale="robust", max_ratio=100).fit(rows)
    (advice,) = bound.summary()["notes"]
    assert bound.unconstrained_ratio_ > 12
    assert 'scale="auto"' in advice
    assert freed.unconstrained_ratio_ < 100
    assert freed.summary()["notes"] == []
