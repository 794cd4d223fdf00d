"""Results do not depend on units, offsets or precision, and absurd values spoil no sum."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    METHODS,
    TRIMMING,
    assert_figures_belong,
    blobs,
    chunked,
    column,
    each_method,
    objective,
    quick,
    sorted_centers,
    strict,
    three_methods,
)

from daskclust import TCLUST, KMeans

pytestmark = strict
X, CENTERS = blobs(400, 3, gap=6, noise=0.03)


@each_method()
@pytest.mark.parametrize(
    ("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e8), (1e-100, 0), (1e100, -1e103)]
)
def test_units_and_offset_change_nothing(method, unit, offset):
    plain = quick(method).fit(X)
    moved = quick(method).fit(X * unit + offset)
    assert_array_equal(moved.labels_, plain.labels_)
    assert_allclose((moved.cluster_centers_ - offset) / unit, plain.cluster_centers_, atol=1e-5)
    steps = [
        method(3, init=X[:3] * u + o).fit(X * u + o).n_iter_ for u, o in [(1, 0), (unit, offset)]
    ]
    assert steps[0] == steps[1]


@each_method(TRIMMING)
@pytest.mark.parametrize(
    ("fill", "dtype"), [(1e36, "f4"), (-3.4e38, "f4"), (1e36, "f8"), (1e308, "f8")]
)
@pytest.mark.parametrize("n", [400, 20_000])
def test_fill_values_are_trimmed_like_any_outlier(method, fill, dtype, n):
    rows = blobs(n, 3)[0].astype(dtype)
    absurd = rows.copy()
    mild = rows.copy()
    for data, value in [(absurd, fill), (mild, 1e4)]:
        data[0] = value
        data[7, 1] = value
        data[-1] = [-value, value, 0]
    # Under the determinant's constraint, a few starts may all leave a cluster empty.
    n_init = "auto" if method is METHODS["deter"] and n > 400 else 4
    model = quick(method, n_init=n_init).fit(chunked(absurd, n // 3))
    assert (model.labels_.compute()[[0, 7, -1]] == -1).all()
    again = method(3, init=model, max_iter=1).fit(mild)
    assert objective(model) == pytest.approx(objective(again), rel=1e-4)
    assert_allclose(model.cluster_centers_, blobs(n, 3)[1], atol=0.5)
    assert set(model.outliers(absurd, 3).row) == {0, 7, n - 1}


@pytest.mark.parametrize("fill", [1e36, 1e308])
@pytest.mark.parametrize("assignment", ["hard", "soft"])
def test_fill_values_with_a_given_start_a_robust_scale_and_every_output(fill, assignment):
    rows = np.concatenate([[[fill] * 3, [-fill, 0, fill]], X])
    model = TCLUST(init=CENTERS, scale="robust", assignment=assignment).fit(rows)
    assert model.labels_[:2].tolist() == [-1, -1]
    assert np.isfinite(model.score(rows))
    assert_allclose(model.predict_proba(rows).sum(axis=1), 1)
    assert (model.mahalanobis(rows)[:2] > 1e60).all()
    assert (model.discriminant_factors(rows)[:2] < -1e60).all()


@pytest.mark.parametrize("fill", [1e36, 1e308])
def test_plain_kmeans_gives_a_fill_value_its_own_cluster(fill):
    model = quick(KMeans).fit(column(0, 1, fill, 10, 11, fill))
    assert (sorted_centers(model), model.inertia_) == ([0.5, 10.5, fill], 1)


def test_float32_clusters_far_on_both_sides_of_the_origin():
    near = np.array([0, 0.25, 1, 1.25])
    model = KMeans(4, random_state=0).fit(column(*(near + 10000), *(near - 10000), dtype="f4"))
    assert sorted_centers(model) == [-9999.875, -9998.875, 10000.125, 10001.125]
    assert model.inertia_ == 0.125


def test_float32_variances_do_not_cancel():
    rows = column(-0.5, 0.5, 9998.5, 9999.5, dtype="f4").repeat(50, axis=0)
    model = quick(TCLUST, 2, alpha=0).fit(rows)
    assert_allclose(model.covariances_.ravel(), [0.25, 0.25], rtol=1e-12)


def test_float32_sums_do_not_saturate():
    part = column(0, 1, dtype="f4")[np.arange(2**22) % 2]
    rows = da.map_blocks(lambda: part, chunks=((2**22,) * 8, 1), meta=part[:0])
    model = quick(KMeans, 1).fit(rows)
    assert model.cluster_centers_[0, 0] == pytest.approx(0.5, rel=1e-9)
    assert model.inertia_ == pytest.approx(2**23, rel=1e-9)
    assert model.cluster_sizes_.tolist() == [2**25]


@pytest.mark.parametrize("dtype", [np.float16, np.uint8])
def test_narrow_dtypes_do_not_overflow(dtype):
    rows = column(100, 200, dtype=dtype).repeat(4096, axis=0)
    assert sorted_centers(quick(KMeans, 2).fit(rows)) == [100, 200]


@pytest.mark.by_hand
def test_counts_beyond_int32():
    sizes = ((2**23,) * 256, 1)
    rows = da.concatenate(
        [da.zeros((2**31, 1), chunks=sizes, dtype="f4"), da.ones((8, 1), dtype="f4")]
    )
    assert KMeans(2, random_state=0).fit(rows).cluster_sizes_.tolist() == [2**31, 8]


@each_method(["tclust", "soft"])
def test_identical_rows_and_a_constant_column_keep_the_covariances_definite(method):
    blob = np.random.default_rng(0).normal(10, 1, (200, 3))
    rows = np.concatenate([np.zeros((200, 3)), blob]) * [1, 1, 0] + [0, 0, 7]
    model = quick(method, 2, scale=None).fit(rows)
    values = np.linalg.eigvalsh(model.covariances_)
    assert 0 < values.max() <= 12 * (1 + 1e-9) * values.min()
    assert model.unconstrained_ratio_ == np.inf
    assert_figures_belong(model, rows)


@each_method(["tclust", "soft", "deter"])
def test_dependent_columns_and_more_columns_than_rows(method):
    wide = np.random.default_rng(0).normal(size=(12, 30))
    for rows in (np.column_stack([X, X[:, 0] - 2 * X[:, 1]]), wide):
        model = quick(method, 2).fit(rows)
        assert (np.linalg.eigvalsh(model.covariances_) > 0).all()
        assert np.isfinite(model.log_likelihood_)


@three_methods
def test_a_start_far_from_the_data_loses_no_precision(method):
    near, far = (method(1, init=[[value] * 3], tol=0).fit(X[:150] * 1e-3) for value in (0, 1e9))
    assert objective(far) == pytest.approx(objective(near), rel=0.02)
