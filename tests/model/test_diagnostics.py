"""Scores, distances, posteriors, discriminant factors, outliers and what `verbose` shows."""

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from support import blobs, chunked, each_method, quick, strict, three_methods

from daskclust import TCLUST, KMeans, MergedTCLUST

pytestmark = strict
X, CENTERS = blobs(500, 3, gap=5, noise=0.04)
NEW = blobs(300, 3, gap=5, noise=0.1, seed=1)[0]


@each_method()
def test_new_rows_are_labelled_and_scored_by_the_formulas(method):
    model = method(3, init=CENTERS).fit(X)
    soft = getattr(model, "assignment", "") == "soft"
    expected = oracle.assign(NEW, oracle.of(model), soft=soft)
    below = expected.scores < getattr(model, "threshold_", -np.inf)
    assert_allclose(model.score_samples(NEW), expected.scores)
    assert_array_equal(model.predict(NEW), np.where(below, -1, expected.labels))
    assert_array_equal(model.predict(X), model.labels_)
    trimmed = oracle.assign(NEW, oracle.of(model), getattr(model, "alpha", 0), soft=soft)
    rows = trimmed.kept.sum() if isinstance(model, TCLUST) else 1
    assert model.score(chunked(NEW, 70)) == pytest.approx(trimmed.objective / rows)


def test_transform_gives_distances():
    model = KMeans(3, init=CENTERS).fit(X)
    assert_allclose(
        model.transform(NEW) ** 2, oracle.squared_distances(NEW, model.cluster_centers_)
    )


@pytest.mark.parametrize("options", [{}, {"equal_weights": True}, {"assignment": "soft"}], ids=str)
def test_posteriors_distances_and_factors(options):
    model = TCLUST(init=CENTERS, **options).fit(X)
    each, scores = oracle.cluster_scores(NEW, oracle.of(model)), model.score_samples(NEW)
    distances = oracle.squared_mahalanobis(NEW, oracle.of(model))[
        np.arange(300), each.argmax(axis=1)
    ]
    _, second, best = np.sort(each, axis=1).T
    factors = np.where(scores < model.threshold_, scores - model.threshold_, second - best)
    assert_allclose(model.predict_proba(NEW), softmax(each, axis=1), atol=1e-12)
    assert_allclose(model.mahalanobis(NEW), distances)
    assert_allclose(model.discriminant_factors(NEW), factors)


def test_the_unconstrained_ratio_of_determinants():
    model = TCLUST(init=CENTERS, restriction="deter", max_ratio=1).fit(X)
    raw = np.linalg.det(oracle.raw_covariances(X, oracle.assign(X, oracle.of(model), 0.05).shares))
    assert model.unconstrained_ratio_ == pytest.approx(raw.max() / raw.min())
    assert_allclose(np.linalg.det(model.covariances_), np.linalg.det(model.covariances_[0]))


@three_methods
def test_the_worst_outliers_come_with_their_row_numbers(method):
    model, rows = method(3, init=CENTERS, missing="skip").fit(X), NEW.copy()
    rows[:120:2, 0] = np.nan
    scores, lazy = model.score_samples(rows), chunked(rows, (7, 0, 200, 93))
    for data in (rows, lazy, lazy[lazy[:, 1] != -999]):
        worst = model.outliers(data, 12)
        assert worst.row.tolist() == np.argsort(scores)[:12].tolist()
        assert_allclose(worst.score, np.sort(scores)[:12])
    squares = model.mahalanobis(rows) if method is TCLUST else -scores
    assert_allclose(worst.distance**2, squares[worst.row])
    assert len(model.outliers(rows, 1000)) == 240


def test_an_outlier_names_the_column_that_makes_it_odd():
    frame = pd.DataFrame(blobs(500, 3)[0] * [1000, 1, 0.001], columns=["income", "age", "rate"])
    frame.loc[123, "rate"] = 0.5
    worst = quick(TCLUST, scale="robust").fit(frame).outliers(frame, 1).iloc[0]
    assert (worst["row"], worst["columns"]) == (123, ["rate"])
    assert worst["why"].startswith("rate = 0.5 ")


def test_a_digest_is_a_bounded_uniform_sample_under_any_chunking():
    rows = blobs(20_000, 3, gap=5, shuffle=False)[0]
    model = TCLUST(init=CENTERS).fit(rows)
    digest = model.digest(chunked(rows, 3000), n_sample=1000)
    assert (digest.n_rows, digest.values.shape) == (20_000, (1000, 3))
    assert_array_equal(digest.labels, model.predict(digest.values))
    assert_allclose(
        np.bincount(digest.labels + 1) / 1000, np.bincount(model.labels_ + 1) / 20_000, atol=0.05
    )


def test_a_fit_is_silent_unless_verbose(capsys):
    frame = pd.DataFrame(X, columns=["[bold]a", "b[/]", "c"])
    quiet = TCLUST(init=X[:3]).fit(frame)
    captured = capsys.readouterr()
    assert captured.out == ""
    assert "pass" not in captured.err
    assert TCLUST(init=X[:3], verbose=True).fit(frame).summary() == quiet.summary()
    captured = capsys.readouterr()
    for word in ("scan", "step", "pass 2", "chunks", "objective"):
        assert word in captured.err
    for word in ("[bold]a", "b[/]", "25 trimmed", str(quiet.cluster_sizes_[0])):
        assert word in captured.out


def test_the_outliers_of_a_merged_cosine_model_have_their_mahalanobis_distances():
    rows = 5 * np.eye(3)[np.arange(600) % 3] + np.random.default_rng(0).normal(0, 0.3, (600, 3))
    model = MergedTCLUST(metric="cosine", random_state=0).fit(rows)
    worst = model.outliers(rows, 3)
    squares = model.components_.mahalanobis(rows[worst.row])
    assert_allclose(worst.distance, np.sqrt(squares))


def test_an_outlier_of_an_embedding_has_a_reason_but_no_columns():
    rows = np.random.default_rng(0).normal(size=(100, 200))
    worst = quick(KMeans).fit(rows).outliers(rows, 1).iloc[0]
    assert (worst["columns"], worst["why"]) == ([], "no single column explains it")
