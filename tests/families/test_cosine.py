"""metric="cosine": rows count by their direction alone."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from support import strict

from daskclust import KMeans, TrimmedKMeans, load

pytestmark = strict


def directions(k, p, n):
    rng = np.random.default_rng(0)
    groups = np.arange(n) % k
    rows = rng.normal(size=(k, p))[groups] + 0.2 * rng.normal(size=(n, p))
    lengths = rng.lognormal(0, 2, (n, 1))
    return rows * lengths, groups


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


X, _ = directions(4, 6, 400)


def test_a_case_worked_by_hand():
    model = KMeans(2, metric="cosine", random_state=0).fit([[3, 4], [40, 30], [-5, 0]])
    assert_allclose(model.cluster_centers_, [[0.5**0.5] * 2, [-1, 0]], atol=1e-15)
    assert_allclose(model.inertia_, 2 - 1.4 * 2**0.5)


@pytest.mark.parametrize(("k", "p", "n"), [(4, 6, 400), (200, 48, 8000)], ids=["few", "many"])
def test_planted_directions_are_found_whatever_the_lengths(k, p, n):
    rows, groups = directions(k, p, n)
    weights = np.random.default_rng(1).uniform(0.5, 2, n)
    model = KMeans(k, metric="cosine", random_state=0)
    model.fit(da.from_array(rows, (999, -1)), sample_weight=weights)
    sums = np.array([weights[groups == j] @ unit(rows[groups == j]) for j in range(k)])
    assert_allclose(model.inertia_, weights.sum() - np.linalg.norm(sums, axis=1).sum(), rtol=1e-6)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-14)
    losses = cdist(rows, model.cluster_centers_, "cosine")
    assert_array_equal(model.labels_, losses.argmin(axis=1))
    assert_allclose(model.inertia_, weights @ losses.min(axis=1))
    assert_allclose(model.score_samples(rows), -losses.min(axis=1), atol=1e-14)
    assert_allclose(model.transform(rows[:50]), losses[:50], atol=1e-14)


def test_steps_from_a_given_start_are_the_textbooks():
    start = np.random.default_rng(3).normal(size=(3, 6)) * [[1], [10], [100]]
    centers = unit(start)
    for _ in range(100):
        labels = (X @ centers.T).argmax(axis=1)
        centers = unit(np.eye(3)[labels].T @ unit(X))
    assert_allclose(KMeans(3, metric="cosine", init=start, tol=0).fit(X).cluster_centers_, centers)


def test_trimming_and_a_saved_model(tmp_path):
    model = TrimmedKMeans(4, alpha=0.1, metric="cosine", random_state=0).fit(X)
    losses = np.sort(cdist(X, model.cluster_centers_, "cosine").min(axis=1))
    assert_allclose([model.inertia_, model.threshold_], [losses[:360].sum(), -losses[359]])
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").predict(4 * X), model.labels_)


@pytest.mark.parametrize(
    ("dtype", "length"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-250), ("f8", 1e250)]
)
def test_lengths_whose_squares_are_out_of_range(dtype, length):
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    assert_allclose(
        model.score_samples((X * length).astype(dtype)), model.score_samples(X), atol=1e-6
    )


def test_a_row_of_zeros_is_missing():
    rows = X.copy()
    rows[[123, 300]] = 0
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    for call in (model.predict, model.fit):
        with pytest.raises(ValueError, match=r'Row 123 .* all zeros.*missing="skip"'):
            call(rows)
    model.set_params(missing="skip").fit(rows)
    assert (np.flatnonzero(model.labels_ == -2).tolist(), model.n_skipped_) == ([123, 300], 2)
    rows[7, [0, 4]] = 0, np.nan
    with pytest.raises(ValueError, match=r"Row 7 .* NaN.* column 4"):
        KMeans(4, metric="cosine").fit(rows[:100])


def test_rows_that_cancel_out_leave_a_centre_of_unit_length():
    model = KMeans(1, metric="cosine", random_state=0).fit([[2, 0], [-3, 0]])
    assert_allclose([np.linalg.norm(model.cluster_centers_), model.inertia_], [1, 2])


@pytest.mark.parametrize(
    "options", [{"metric": "angle"}, {"scale": "robust"}, {"missing": "partial"}], ids=str
)
def test_what_has_no_meaning_is_refused(options):
    with pytest.raises(ValueError, match="metric"):
        KMeans(2, **{"metric": "cosine"} | options).fit(X)


def test_outliers_show_the_rows_own_values_and_one_minus_the_cosine():
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    worst = model.outliers(X, 1).iloc[0]
    row = X[worst["row"]]
    assert worst["distance"] == pytest.approx(cdist([row], model.cluster_centers_, "cosine").min())
    assert f"= {row[int(worst['columns'][0][1:])]:.6g} " in worst["why"]


def test_a_row_with_a_missing_cell_is_skipped_if_such_cells_are_allowed_after_the_fit():
    model = KMeans(4, metric="cosine", random_state=0).fit(X).set_params(missing="partial")
    rows = X.copy()
    rows[0, 1] = np.nan
    assert model.predict(rows).tolist() == [-2, *model.labels_[1:]]
