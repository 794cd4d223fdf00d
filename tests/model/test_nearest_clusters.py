"""`nearest_clusters` gives the first columns of a sorted table of all the distances."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from daskclust import DoubtfulResultWarning, KMeans, TrimmedKMeans

X = np.random.default_rng(0).normal(size=(600, 20)) * np.geomspace(1, 5, 20) + 1


def fitted(rows=X, method=KMeans, **options):
    return method(12, n_init=1, random_state=0, **options).fit(rows)


def check(model, rows, table, n):
    labels, distances = model.nearest_clusters(rows, n)
    expected = np.sort(table, axis=1)[:, :n]
    assert (labels.dtype, distances.dtype) == (np.int32, np.float64)
    assert_allclose(distances, expected, rtol=1e-10, atol=1e-13)
    assert_array_equal(
        labels, np.where(np.isnan(expected), -2, table.argsort(axis=1, kind="stable")[:, :n])
    )


@pytest.mark.parametrize("n", [1, 5, 12])
@pytest.mark.parametrize("method", [KMeans, TrimmedKMeans])
def test_no_row_is_trimmed_and_the_nearest_is_the_prediction(method, n):
    model = fitted(method=method)
    check(model, X, cdist(X, model.cluster_centers_), n)
    assert_array_equal(model.nearest_clusters(X, n)[0][:, 0], model.predict(X, trim=False))


@pytest.mark.parametrize("n", [3, 12])
def test_one_column(n):
    model = fitted(X[:, :1])
    check(model, X[:, :1], cdist(X[:, :1], model.cluster_centers_), n)


def test_cosine():
    model, rows = fitted(metric="cosine", missing="skip"), np.r_[X, np.zeros((1, 20))]
    check(model, rows, cdist(rows, model.cluster_centers_, "cosine"), 4)


def test_scale_and_a_constant_column():
    rows = np.c_[np.ones(len(X)), X]
    model = fitted(rows, scale="standard")
    check(
        model,
        rows,
        cdist(X / model.scale_[1:], model.cluster_centers_[:, 1:] / model.scale_[1:]),
        4,
    )


@pytest.mark.parametrize("n", [2, 4])
def test_missing_cells_and_rows_far_out(n):
    rows = X.copy()
    rows[::7, 3] = np.nan
    rows[5] = np.nan
    rows[6, 0] = np.inf
    # Any farther out, rounding would decide the order of the centres.
    rows[8] = 1e12 * X[8]
    model = fitted(missing="skip")
    check(
        model,
        rows,
        np.where(
            np.isfinite(rows).all(axis=1)[:, None], cdist(rows, model.cluster_centers_), np.nan
        ),
        n,
    )
    with pytest.raises(ValueError, match="Row 0 "):
        fitted().nearest_clusters(rows, n)
    model, rows = fitted(missing="partial"), np.delete(rows, 8, axis=0)
    check(model, rows, model.transform(rows), n)
    assert (model.nearest_clusters(rows, n)[0][:8, 0] >= 0).tolist() == [i != 5 for i in range(8)]


@pytest.mark.parametrize("numbers", [["a", "b"], []])
@pytest.mark.parametrize("missing", ["skip", "partial"])
def test_categories(numbers, missing):
    rng = np.random.default_rng(0)
    levels = {name: rng.choice(list("pqrst"), len(X)) for name in ("c", "d", "e")}
    frame = pd.DataFrame(X[:, : len(numbers)].astype("f4"), columns=numbers).assign(**levels)
    model = fitted(frame, missing=missing)
    frame.loc[3, "c"], frame.loc[4, "d"], frame.loc[5, numbers[:1]] = "unseen", None, np.nan
    table, (labels, distances) = model.transform(frame), model.nearest_clusters(frame, 3)
    # Shares tie up to rounding, so only the distances have one right order.
    assert_allclose(distances, np.sort(table)[:, :3], rtol=1e-12)
    assert_allclose(distances, np.take_along_axis(table, labels, axis=1), rtol=1e-12)


@pytest.mark.parametrize("n_numbers", [0, 2, 40])
@pytest.mark.parametrize("missing", ["skip", "partial"])
def test_a_missing_or_unseen_category_gives_the_predicted_cluster(n_numbers, missing):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, n_numbers))).add_prefix("x")
    for name in ("c", "d", "e"):
        frame[name] = rng.choice(list("pqrst"), len(frame), p=[0.4, 0.3, 0.15, 0.1, 0.05])
    model = fitted(frame, missing=missing)
    frame.loc[::2, "c"] = "unseen"
    frame.loc[::3, "d"] = None
    frame.iloc[::5, : min(n_numbers, 1)] = np.nan
    with pytest.warns(DoubtfulResultWarning):
        predicted = model.predict(frame)

    labels, distances = model.nearest_clusters(frame, 2)
    assert_array_equal(labels[:, 0], predicted)
    assert_allclose(distances[:, 0] ** 2, -model.score_samples(frame), atol=1e-12)
    usable = np.flatnonzero(predicted >= 0)
    table = model.transform(frame)
    assert_array_equal(table[usable, predicted[usable]], table[usable].min(axis=1))
    assert np.isnan(table[predicted < 0]).all()


@pytest.mark.parametrize("p", [3, 40])
@pytest.mark.parametrize("n", [2, 9, 30])
def test_equally_near_centres_come_in_the_order_of_their_numbers(p, n):
    rng = np.random.default_rng(0)
    centers = rng.permutation(np.unique(rng.integers(5, size=(60, p)), axis=0))[:30]
    # Whole numbers are subtracted and squared with no rounding, so ties are exact.
    model = KMeans(30, init=centers).fit(centers)
    rows = rng.integers(5, size=(300, p)).astype(float)
    check(model, rows, cdist(rows, model.cluster_centers_), n)


@pytest.mark.parametrize("as_frame", [False, True])
def test_lazy_input_is_read_late_and_once(as_frame):
    model, reads = fitted(), []

    def read(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(X, (200, -1)).map_blocks(read, meta=X[:0])
    results = model.nearest_clusters(dd.from_dask_array(lazy) if as_frame else lazy, 3)
    assert not reads
    computed = dask.compute(*results, scheduler="sync")
    assert reads == [200] * 3
    for found, expected in zip(computed, model.nearest_clusters(X, 3), strict=True):
        assert_array_equal(np.asarray(found), expected, strict=True)
        assert not as_frame or list(found.columns) == [0, 1, 2]


def test_a_raster_keeps_its_coordinates():
    xr = pytest.importorskip("xarray")
    raster = xr.DataArray(
        X.reshape(20, 30, 20), {"y": np.arange(20) * 2.0}, ("y", "x", "band")
    ).chunk(y=7)
    model = fitted()
    for found, expected in zip(
        model.nearest_clusters(raster, 3), model.nearest_clusters(X, 3), strict=True
    ):
        assert found.dims == ("y", "x", "rank") and found.chunks and found.y.equals(raster.y)
        assert_array_equal(found.values.reshape(-1, 3), expected, strict=True)


@pytest.mark.parametrize("n", [0, -1, 2.0, True, None, "3", 13])
def test_a_bad_n(n):
    with pytest.raises(
        ValueError, match=r"n must be (a whole number|at most the number of clusters, 12)"
    ):
        fitted().nearest_clusters(X, n)


def test_before_a_fit():
    with pytest.raises(NotFittedError):
        KMeans().nearest_clusters(X, 1)


@pytest.mark.parametrize("n", [1, 7, 60])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-30), (0, 1e30)])
def test_one_row_is_exact_among_centres_that_float32_cannot_tell_apart(offset, unit, n):
    rng = np.random.default_rng(1)
    centers = offset + unit * (np.repeat(X[:6], 10, axis=0) + 1e-5 * rng.normal(size=(60, 20)))
    model = KMeans(60, init=centers).fit(centers)
    for row in offset + unit * X[:12]:
        check(model, row[None], cdist(row[None], model.cluster_centers_), n)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"scale": "standard"}, {"metric": "cosine"}])
def test_one_row_gets_what_it_gets_among_others(options, dtype):
    model = fitted(missing="skip", **options)
    rows = X[:6].astype(dtype)
    rows[1, 3] = np.nan
    rows[2] = 0
    rows[3] *= 1e9
    labels, distances = model.nearest_clusters(rows, 3)
    alone = [model.nearest_clusters(row[None], 3) for row in rows]
    assert_array_equal(np.concatenate([result[0] for result in alone]), labels)
    assert_allclose(np.concatenate([result[1] for result in alone]), distances, rtol=1e-6)


def test_one_row_between_two_centres_takes_the_lower_number_first():
    centers = np.array([[3.0, 0], [0, 9], [1, 0]])
    labels, _ = KMeans(3, init=centers).fit(centers).nearest_clusters(np.array([[2, 0]]), 2)
    assert labels.tolist() == [[0, 2]]


def test_one_bad_row_is_refused():
    model = fitted(metric="cosine")
    with pytest.raises(ValueError, match=r"Row 0 .* all zeros"):
        model.nearest_clusters(np.zeros((1, 20)), 2)
    with pytest.raises(ValueError, match="X has 19 features"):
        model.nearest_clusters(X[:1, 1:], 2)
