"""missing="partial": a row counts with the cells that it has."""

from functools import partial

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import get_tags
from support import assert_same_fit, blobs, chunked, objective, quick, strict

from daskclust import TCLUST, KMeans, TrimmedKMeans, load, select
from daskclust.datasets import make_contaminated
from daskclust.engine import data as fit_data

pytestmark = [strict, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]

KINDS = {
    "kmeans": KMeans,
    "trimmed": TrimmedKMeans,
    "full": TCLUST,
    **{kind: partial(TCLUST, covariance=kind) for kind in ("tied", "diag", "spherical")},
    "lowrank": partial(TCLUST, covariance="lowrank", rank=2),
}
NAN = np.nan


def each_kind(*names):
    names = names or list(KINDS)
    return pytest.mark.parametrize(
        "method", [partial(KINDS[n], missing="partial") for n in names], ids=names
    )


def with_missing(X, share=0.3, seed=0):
    """X without a share of its cells. Every row keeps one."""
    draws = np.random.default_rng(seed).random(X.shape)
    return np.where((draws < share) & (draws < draws.max(axis=1, keepdims=True)), NAN, X)


def planted(n, noise=0.05, p=10, k=3):
    X, labels, truth = make_contaminated(n, p, k, noise, random_state=0)
    return X.compute(), labels.compute(), truth


def assert_figures_belong(model, X, weights=None):
    soft = getattr(model, "assignment", "") == "soft"
    expected = oracle.assign_partial(X, oracle.of(model), getattr(model, "alpha", 0), weights, soft)
    assert_array_equal(np.asarray(model.labels_), expected.labels)
    assert_allclose(model.score_samples(X), expected.scores, rtol=1e-9)
    assert_allclose(objective(model), expected.objective, rtol=1e-9)
    assert_allclose(getattr(model, "threshold_", -np.inf), expected.threshold, rtol=1e-9)


@each_kind()
@pytest.mark.parametrize(
    ("p", "k", "assignment"), [(4, 3, "hard"), (6, 2, "soft"), (40, 9, "hard"), (5, 9, "soft")]
)
def test_a_step_is_the_oracles(method, p, k, assignment):
    X, centers = blobs(45 * k if k < 9 else 180, p, k, 4.0, seed=p)
    options = {"assignment": assignment} if method.func is TCLUST else {}
    start = method(k, init=centers, max_iter=1, tol=0, scale=None, **options).fit(X)
    X[1::2] = with_missing(X[1::2], 0.5)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(X)) if k == 9 else None
    model = method(k, init=start, max_iter=1, tol=0, scale=None, **options)
    model.fit(chunked(X, 70), sample_weight=weights)
    before = oracle.of(start)
    kind = {}
    if options:
        kind = {"covariance": model.covariance, "rank": model.rank}
        if model.rank:
            kind["loadings"] = start.loadings_
    is_soft = options.get("assignment") == "soft"
    found = oracle.assign_partial(X, before, getattr(model, "alpha", 0), weights, is_soft)
    expected = oracle.update_partial(X, before, found.shares, **kind)
    for got, wanted in zip(vars(oracle.of(model)).values(), vars(expected).values(), strict=True):
        if wanted is not None:
            assert_allclose(got, wanted, rtol=1e-7, atol=1e-8)
    assert_figures_belong(model, X, weights)


def test_kmeans_by_hand():
    X = [[0, 0], [2, NAN], [NAN, 4], [NAN, NAN], [20, np.inf], [22, 30]]
    model = KMeans(2, missing="partial", random_state=0).fit(X)
    assert model.labels_.tolist() == [0, 0, 0, -2, 1, 1]
    assert_allclose(model.cluster_centers_, [[1, 2], [21, 30]])
    assert (model.inertia_, model.n_skipped_, model.cluster_sizes_.tolist()) == (12, 1, [3, 2])
    assert_allclose(
        model.transform([[NAN, 6], [NAN, NAN], [4, 6]]), [[4, 24], [NAN, NAN], [5, 865**0.5]]
    )
    assert model.predict([[NAN, 29], [NAN, NAN]]).tolist() == [1, -2]
    assert model.score(X) == -12
    assert get_tags(model).input_tags.allow_nan


@each_kind("trimmed", "full", "lowrank")
def test_complete_data_gives_the_same_bits(method):
    X, _ = blobs(300, 4, noise=0.04)
    assert_same_fit(quick(method).fit(X), quick(method, missing="raise").fit(X), rtol=0)


@each_kind("trimmed", "full", "diag")
def test_planted_clusters_and_outliers_are_found_without_bias(method, monkeypatch):
    monkeypatch.setattr(fit_data, "PILOT_ROWS", 1)  # so that the fit leaps between passes
    X, labels, truth = planted(20_000)
    # The planted shapes meet the constraint in the data's own units.
    model = quick(method, scale=None).fit(chunked(with_missing(X).astype("f4"), 7000))
    assert model.converged_
    assert adjusted_rand_score(labels, model.labels_) > 0.98
    assert (np.asarray(model.labels_)[labels < 0] == -1).mean() > 0.97
    assert_allclose(model.cluster_centers_, truth.centers, atol=0.07)
    if getattr(model, "covariance", "") == "full":
        assert_allclose(model.covariances_, truth.covariances, atol=0.12)
        assert_allclose(
            np.linalg.slogdet(model.covariances_)[1],
            np.linalg.slogdet(truth.covariances)[1],
            atol=0.15,
        )


@each_kind("trimmed", "full")
def test_the_chance_of_being_trimmed_is_free_of_missing_cells_and_units(method):
    X, _, truth = planted(24_000, noise=0)
    X = with_missing(X, np.linspace(0, 0.7, len(X))[:, None])
    lacking = np.isnan(X).sum(axis=1)
    a, b = (method(3, alpha=0.1, init=truth.centers * unit).fit(X * unit) for unit in (1, 1024))
    assert_array_equal(a.labels_, b.labels_)
    assert_allclose(
        [(a.labels_[lacking == count] == -1).mean() for count in range(8)], 0.1, atol=0.025
    )


def test_the_search_does_not_depend_on_the_units():
    X = with_missing(blobs(300, 4, gap=2.0)[0])
    a, b = (
        quick(TCLUST, alpha=0.2, missing="partial", scale="robust").fit(X * unit)
        for unit in (1, 8.0 ** np.arange(4))
    )
    assert_array_equal(a.labels_, b.labels_)


@each_kind()
def test_empty_and_constant_columns_and_absurd_values(method, tmp_path):
    X, _ = blobs(300, 5, gap=20.0)
    truth = quick(KMeans).fit_predict(X)
    X = with_missing(np.column_stack([X, np.full(len(X), 7.0)]), 0.2)
    X = np.column_stack([X, np.full(len(X), NAN)])
    X[0] = NAN
    X[1, :5] = NAN
    X[1, 5] = 7
    if method.func is not KMeans:
        X[2, 0] = 1e200
    model = quick(method, n_init=8, checkpoint=tmp_path / "fit.npz").fit(X)
    # scale="auto" leaves the constant column out, and so skips the row that has no other cell.
    n_skipped = 2 if model.scale == "auto" else 1
    assert (model.labels_ == -2).tolist() == [True] * n_skipped + [False] * (300 - n_skipped)
    assert model.n_skipped_ == n_skipped
    assert method.func is KMeans or model.labels_[2] == -1
    assert adjusted_rand_score(truth[model.labels_ >= 0], model.labels_[model.labels_ >= 0]) > 0.95
    assert_same_fit(model, quick(method, n_init=8, checkpoint=tmp_path / "fit.npz").fit(X), rtol=0)
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").score_samples(X), model.score_samples(X))
    assert_array_equal(model.score_samples(X[37:]), model.score_samples(X)[37:])


@each_kind("kmeans", "full")
def test_exact_seeds_need_no_complete_row(method):
    X, _ = blobs(200, 4, k=2, gap=40.0)
    truth = quick(KMeans, 2).fit_predict(X)
    X[np.arange(200), np.arange(200) % 4] = NAN
    model = method(2, init="exact-k-means++", random_state=0).fit(chunked(X, 70))
    labels = np.asarray(model.labels_)
    assert adjusted_rand_score(truth[labels >= 0], labels[labels >= 0]) == 1


def test_an_empty_cluster_is_refilled_from_rows_with_missing_cells():
    X = [[0, NAN], [1, NAN], [10, NAN], [11, NAN]]
    model = KMeans(2, init=[[5, 0], [500, 0]], missing="partial").fit(X)
    assert sorted(model.cluster_centers_[:, 0]) == [0.5, 10.5]


@each_kind("full", "lowrank")
def test_diagnostics_use_the_cells_that_a_row_has(method):
    X = pd.DataFrame(with_missing(blobs(200, 5, gap=4.0, noise=0.04)[0]), columns=list("abcde"))
    model = quick(method, scale=None).fit(X)
    values = X.to_numpy()
    expected = oracle.assign_partial(values, oracle.of(model), soft=True)
    assert_allclose(model.predict_proba(X), expected.shares, atol=1e-9)
    for row in model.outliers(X, 3).itertuples():
        assert_allclose(
            row.distance**2, oracle.marginal(values[row.row], oracle.of(model), row.cluster)[0]
        )
        assert X.loc[row.row, row.columns].notna().all()
    scorer = model._model.family.scorer(model._model.components, values.dtype)
    filled = [
        oracle.marginal(row, oracle.of(model), j)[2]
        for row, j in zip(values, expected.labels, strict=True)
    ]
    assert_allclose(scorer.completed(values, expected.labels), filled)


def test_select_and_automatic_alpha():
    X = with_missing(planted(600, p=6)[0], 0.15)
    chosen = select(X, (2, 3, 4), 0.05, 12, 0, n_init=4, missing="partial")
    assert chosen.best_.n_clusters == 3
    assert_allclose(chosen.table_["log_likelihood"][1], chosen.best_.log_likelihood_)
    assert_figures_belong(chosen.best_, X)
    assert 0.04 < quick(TCLUST, alpha="auto", missing="partial").fit(X).alpha_ < 0.08


def test_the_error_offers_both_choices():
    model = quick(KMeans, 2).fit([[0, 0], [1, 1], [5, 5]])
    X = [[0, 0], [1, NAN], [5, 5]]
    for call in model.predict, model.fit:
        with pytest.raises(ValueError, match=r'missing="skip".*missing="partial"'):
            call(X)
