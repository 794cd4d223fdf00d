"""Mistakes get a clear error, and never a NaN result or a hang."""

import dask.array as da
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from support import (
    blobs,
    chunked,
    column,
    each_method,
    no_computing,
    quick,
    sorted_centers,
    strict,
    three_methods,
)

from daskclust import TCLUST, KMeans, TrimmedKMeans

pytestmark = strict
X, CENTERS = blobs(200)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "n_clusters": [0, -1, 2.5, "3", True, None],
        "alpha": [-0.1, 1, 5, np.nan, "0.1", None],
        "max_ratio": [0.99, 0, np.nan, np.inf],
        "max_shape_ratio": [0.5, 10],
        "restriction": ["sigma", None],
        "assignment": ["MIXT"],
        "solver": ["newton"],
        "equal_weights": ["yes"],
        "init": ["random", CENTERS[:2], CENTERS[:, :1], CENTERS * np.nan, len, None],
        "n_init": [0, "many", 1.5],
        "max_iter": [0, -1, 1.5],
        "tol": [-1, np.nan],
        "scale": ["minmax", True, np.ones(2)],
        "missing": ["drop", None],
        "random_state": [-1, "seed"],
    }.items(),
)
def test_a_bad_parameter_is_named_before_any_data_is_read(name, values):
    for value in values:
        with no_computing(), pytest.raises(ValueError, match=name):
            TCLUST(**{name: value}).fit(chunked(X, 50))


def test_numpy_scalars_are_good_parameters():
    model = TCLUST(np.int64(3), alpha=np.float64(0.07), max_ratio=np.int32(5), n_init=np.int8(2))
    assert (
        model.set_params(random_state=np.uint32(1), equal_weights=np.True_).fit(X).n_trimmed_ == 14
    )


def test_init_excludes_a_search_and_must_be_fitted():
    with pytest.raises(ValueError, match="n_init=5"):
        KMeans(3, init=CENTERS, n_init=5).fit(X)
    with pytest.raises(NotFittedError):
        KMeans(3, init=KMeans(3)).fit(X)


@pytest.mark.parametrize("rows", [6, 1, (0, 2, 3, 1)])
def test_missing_values_are_named_or_skipped(rows):
    data = chunked(column(0, 1, np.nan, 10, 11, np.inf), rows)
    with pytest.raises(ValueError, match=r'Row 2 .* NaN .* column 0.*missing="skip"'):
        KMeans(2).fit(data)
    with pytest.raises(ValueError, match=r"Row 2 .* infinity"):
        KMeans(2).fit(data[3:])
    model = quick(KMeans, 2, missing="skip").fit(data)
    assert sorted_centers(model) == [0.5, 10.5]
    assert model.labels_.compute().tolist() == [0, 0, -2, 1, 1, -2]


@each_method()
def test_skipping_rows_is_leaving_them_out(method):
    holed = np.insert(
        X, [0, 0, 77, 200], [[np.nan, 1], [2, np.inf], [-np.inf, np.nan], [np.nan, 0]], axis=0
    )
    options = {"init": CENTERS, "missing": "skip", "scale": "standard"}
    skipping = method(3, **options).fit(chunked(holed, (2, 202)))
    clean = method(3, **options).fit(X)
    np.testing.assert_allclose(skipping.cluster_centers_, clean.cluster_centers_)
    assert skipping.score(holed) == pytest.approx(clean.score(X))


def test_missing_values_at_predict_follow_the_same_rule():
    row = [[1.0, np.nan]]
    with pytest.raises(ValueError, match=r'NaN .* column 1.*missing="skip"'):
        TCLUST(init=CENTERS).fit(X).predict(row)
    model = TCLUST(init=CENTERS, missing="skip").fit(X)
    assert model.predict(row) == [-2]
    for result in (
        model.score_samples,
        model.predict_proba,
        model.mahalanobis,
        model.discriminant_factors,
    ):
        assert np.isnan(result(row)).all()
    assert np.isnan(KMeans(3, init=CENTERS, missing="skip").fit(X).transform(row)).all()


@three_methods
def test_more_clusters_than_usable_rows(method):
    with pytest.raises(ValueError, match=r"n_clusters=5 is more than .*=4"):
        method(5).fit(X[:4])
    with pytest.raises(ValueError, match="leaving out 3 with missing"):
        method(1, missing="skip").fit(np.full((3, 2), np.nan))


def test_more_clusters_than_kept_rows():
    with pytest.raises(ValueError, match=r"alpha=0\.9 keeps 1 of"):
        TrimmedKMeans(2, alpha=0.9).fit(X[:10])


@three_methods
@pytest.mark.parametrize("repeats", [100, 60_000])
def test_too_few_distinct_rows_are_counted(method, repeats):
    with pytest.raises(ValueError, match="only 3 distinct rows"):
        method(5, random_state=0).fit(np.repeat([0.0, 1, 2], repeats)[:, None])


@each_method(["tclust", "soft", "deter"])
@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 / 7])
@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("given", [False, True])
def test_tclust_refuses_data_with_no_spread(method, value, k, given):
    start = {"init": np.arange(k)[:, None] + [0.3, 0.7], "n_init": 1} if given else {}
    with pytest.raises(ValueError, match="no spread"):
        quick(method, k, **start).fit(np.full((50, 2), value))


@each_method(["tclust", "soft"])
def test_tclust_refuses_as_many_clusters_as_distinct_rows(method):
    with pytest.raises(ValueError, match="no spread"):
        method(3, random_state=0).fit(np.repeat(X[:3], 30, axis=0))


@three_methods
def test_a_wrong_column_count_is_refused_at_once(method):
    model = method(3, init=CENTERS).fit(X)
    for use in (model.predict, model.score_samples, model.score, model.outliers):
        with no_computing(), pytest.raises(ValueError, match=r"3 features, but .* 2 features"):
            use(da.ones((5, 3)))


@three_methods
def test_kept_rows_whose_squares_overflow_are_an_error(method):
    rows = np.concatenate([X, np.random.default_rng(0).uniform(-1, 1, (50, 2)) * 1e308])
    with pytest.raises(ValueError, match="overflow"):
        quick(method).fit(rows)


def test_statistics_that_cannot_fit_in_memory_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 64 * 2**30)
    with (
        no_computing(),
        pytest.raises(ValueError, match=r"20,000 columns .* GiB.*trimmed k-means.* at most "),
    ):
        TCLUST().fit(da.zeros((10**6, 20_000)))


def test_an_unfitted_model_says_so(tmp_path):
    for use in (TCLUST().predict, TCLUST().predict_proba, KMeans().transform, TCLUST().outliers):
        with pytest.raises(NotFittedError):
            use(X)
    with pytest.raises(NotFittedError):
        TCLUST().save(tmp_path / "model.json")


def test_data_that_changes_between_passes_is_an_error():
    rng = np.random.default_rng(0)
    drifting = chunked(X, 100).map_blocks(lambda block: block + rng.normal(), meta=X[:0])
    with pytest.raises(ValueError, match="changed between passes"):
        quick(KMeans).fit(drifting)
