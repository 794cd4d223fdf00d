"""The cut is exact: the right number of rows and the right ones, usually in one pass a step."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    TRIMMING,
    assert_figures_belong,
    blobs,
    chunked,
    column,
    each_method,
    quick,
    strict,
)

from daskclust import TCLUST, TrimmedKMeans
from daskclust.engine import trimming

pytestmark = strict
N = 12_000  # more than the sample that places the band


def rows_of(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, size=(N, 2))
    return {
        "shuffled": X,
        "sorted": X[np.argsort((X**2).sum(axis=1))],
        "tied": rng.integers(0, 4, (N, 2)) ** 2.0,
    }[kind]


def weights_of(kind):
    rng = np.random.default_rng(1)
    return {
        "none": None,
        "whole": rng.integers(1, 6, N).astype(float),
        "fractional": rng.uniform(0.01, 1, N),
        "mostly zero": rng.choice([0.0, 0, 0, 0, 1, 2], N),
        "skewed": np.exp(rng.normal(size=N) * 5),
        "tiny": rng.uniform(1, 2, N) * 1e-30,
    }[kind]


@pytest.mark.parametrize(
    ("n", "alpha", "count"),
    [
        (200, 0.07, 14),
        (200, 0.29, 58),
        (200, 0.34, 68),
        (2000, 0.07, 140),
        (201, 0.1, 21),
        (50, 1e-12, 1),
    ],
)
def test_the_count_is_the_ceiling_without_rounding_errors(n, alpha, count):
    model = TrimmedKMeans(1, alpha=alpha, init=[[0, 0]]).fit(blobs(n)[0])
    assert model.n_trimmed_ == (model.labels_ == -1).sum() == count
    assert model.cluster_sizes_.sum() == n - count


@pytest.mark.parametrize("band", ["usual", "overflows", "misses"])
@pytest.mark.parametrize(
    "weights", ["none", "whole", "fractional", "mostly zero", "skewed", "tiny"]
)
@pytest.mark.parametrize("kind", ["shuffled", "sorted", "tied"])
def test_the_cut_is_exact(monkeypatch, kind, weights, band):
    if band == "overflows":
        monkeypatch.setattr(trimming, "BAND_BYTES", 1)
    if band == "misses":
        monkeypatch.setattr(trimming, "SIGMAS", 0.3)
    X = rows_of(kind)
    weights = weights_of(weights)
    start = [[-0.3, 0.1], [1.1, 1.7]]
    model = TrimmedKMeans(2, alpha=0.17, init=start, max_iter=2, tol=0)
    model.fit(chunked(X, 5000), sample_weight=weights)
    expected, _ = oracle.kmeans(X, start, 2, 0.17, weights)
    assert_allclose(model.cluster_centers_, expected.centers, atol=1e-9)
    assert_figures_belong(model, X, weights)
    assert model.n_passes_ < 40


@pytest.mark.parametrize(("name", "value"), [("BAND_BYTES", 1), ("SIGMAS", 0.1)])
@pytest.mark.parametrize("alpha", [1e-4, 0.1, 0.5, 0.995])
@each_method(["tclust", "soft"])
def test_a_failed_band_costs_passes_and_changes_nothing(monkeypatch, method, alpha, name, value):
    X = rows_of("sorted")
    model = method(1, alpha=alpha, init=[[1, 1]], max_iter=2, tol=0).fit(X)
    passes = model.n_passes_
    covariances = model.covariances_
    monkeypatch.setattr(trimming, name, value)
    # Near either end, even a poor band may hold the cut.
    extra_passes = 1 if 0.01 < alpha < 0.9 else 0
    assert model.fit(X).n_passes_ >= passes + extra_passes
    assert_allclose(model.covariances_, covariances, rtol=1e-8)
    assert_figures_belong(model, X)


@pytest.mark.parametrize("weights", ["none", "whole", "fractional", "mostly zero", "skewed"])
@pytest.mark.parametrize("kind", ["sorted", "tied"])
def test_a_step_usually_takes_one_pass(kind, weights):
    model = TCLUST(2, alpha=0.1, init=[[-0.3, 0.1], [5.1, 1.7]], max_iter=8, tol=0)
    model.fit(chunked(rows_of(kind), 3000), sample_weight=weights_of(weights))
    # The scan and the sample take two passes, the steps one each, and one band may miss.
    assert model.n_passes_ <= 2 + (model.n_iter_ + 1) + 1


def test_a_band_of_nothing_but_ties_narrows_like_any_other(monkeypatch):
    monkeypatch.setattr(trimming, "BAND_BYTES", 1)
    X = np.full((N, 1), 3.0)
    model = TrimmedKMeans(1, alpha=0.25, init=[[3.0]]).fit(chunked(X, 1700))
    assert_array_equal(model.labels_, np.repeat([0, -1], [9000, 3000]))


@pytest.mark.parametrize("rows", [100, 1, 7, (92, 0, 5, 3)])
def test_the_later_of_tied_rows_are_trimmed_under_every_chunking(rows):
    X = np.repeat([0.0, -1, 1], [90, 5, 5])[:, None]
    model = quick(TrimmedKMeans, 1, alpha=0.05).fit(chunked(X, rows))
    trimmed = np.flatnonzero(model.labels_.compute() == -1)
    assert_array_equal(
        trimmed, np.flatnonzero(quick(TrimmedKMeans, 1, alpha=0.05).fit_predict(X) == -1)
    )
    assert len(trimmed) == model.n_trimmed_ == 5
    from_zero = TrimmedKMeans(1, alpha=0.05, init=[[0]]).fit(chunked(X, rows))
    assert np.flatnonzero(from_zero.labels_.compute() == -1).tolist() == [95, 96, 97, 98, 99]


def test_predict_trims_only_below_the_threshold_but_fit_predict_gives_the_labels():
    X = np.tile([-1.0, 1], 10)[:, None]
    model = TrimmedKMeans(1, alpha=0.2, init=[[0]])
    assert model.fit_predict(X).tolist() == [0] * 16 + [-1] * 4
    assert model.threshold_ == -1
    assert model.predict(column(-1, 1, 1.001)).tolist() == [0, 0, -1]
    assert_array_equal(model.label_table(X, fitted=True)["label"], model.labels_)
    assert_array_equal(model.label_table(X)["label"], model.predict(X))


def test_slices_of_lazy_labels_keep_the_ties_of_identical_chunks_apart():
    X = np.tile([-1.0, 1], 20)[:, None]
    labels = TrimmedKMeans(1, alpha=0.35, init=[[0]]).fit(chunked(X, 10)).labels_
    assert labels[20:].compute().tolist() == [0] * 6 + [-1] * 14
    assert labels.blocks[3].compute().tolist() == [-1] * 10


@each_method(TRIMMING)
def test_alpha_zero_trims_nothing_even_rows_on_their_centres(method):
    model = quick(method, 2, alpha=0).fit(column(1, 2, 3, 11, 12, 13))
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1]
    assert (model.n_trimmed_, model.threshold_) == (0, -np.inf)
    assert model.predict([[1e9]])[0] >= 0


def test_skipped_rows_are_not_part_of_n():
    X = blobs(200)[0]
    X[::2, 1] = np.nan
    model = quick(TrimmedKMeans, alpha=0.1, missing="skip").fit(chunked(X, 64))
    assert (model.n_trimmed_, model.n_skipped_, model.n_rows_) == (10, 100, 200)
    assert np.bincount(model.labels_.compute() + 2)[:2].tolist() == [100, 10]


def test_the_row_at_the_cut_counts_in_part_and_keeps_its_label():
    model = TrimmedKMeans(1, alpha=0.25, init=[[0]], tol=0)
    model.fit(column(0, 1, 4, 100), sample_weight=[2.5, 2.5, 2.5, 0.5])
    assert model.labels_.tolist() == [0, 0, 0, -1]
    assert_allclose(model.cluster_sizes_, [6])
    assert_allclose(model.cluster_centers_, [[(2.5 + 4) / 6]])


def test_equal_fractional_weights_leave_no_sliver_of_a_row():
    X, centers = blobs(1000)
    plain = TrimmedKMeans(3, alpha=0.1, init=centers).fit(X)
    for weight in (0.1, 1 / 3, 1e-3):
        weights = np.full(1000, weight)
        weighted = TrimmedKMeans(3, alpha=0.1, init=centers).fit(X, sample_weight=weights)
        assert_array_equal(weighted.labels_, plain.labels_)
