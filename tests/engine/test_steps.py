"""Steps from a given start are the textbook's."""

from itertools import pairwise

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, mixture
from support import (
    assert_figures_belong,
    assert_same_fit,
    blobs,
    chunked,
    column,
    each_method,
    model_holding,
    objective,
    quick,
    strict,
    three_methods,
)

from daskclust import TCLUST, KMeans, TrimmedKMeans

pytestmark = strict

X, CENTERS = blobs(500, 3, gap=4, noise=0.04)
START = CENTERS[[2, 0, 1]] + 0.7
WEIGHTS = {
    "unweighted": None,
    "whole": np.random.default_rng(0).integers(0, 4, 500).astype(float),
    "fractional": np.random.default_rng(0).uniform(0.1, 2, 500),
}
VARIANTS = [
    {},
    {"max_ratio": 1.0, "equal_weights": True},
    {"max_ratio": 2.0, "alpha": 0.2},
    {"alpha": 0.0},
    {"restriction": "deter", "max_ratio": 1.2},
    {"restriction": "deter", "max_ratio": 1.0, "max_shape_ratio": 2.0, "equal_weights": True},
    {"assignment": "soft"},
    {"assignment": "soft", "equal_weights": True, "max_ratio": 2.0},
    {"assignment": "soft", "restriction": "deter", "max_ratio": 1.2, "alpha": 0.0},
]


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("alpha", [0.0, 0.13])
@pytest.mark.parametrize("steps", [1, 3])
def test_kmeans_steps_match_the_oracle(weights, alpha, steps):
    method = TrimmedKMeans(3, alpha=alpha) if alpha else KMeans(3)
    model = method.set_params(init=START, max_iter=steps, tol=0)
    model.fit(chunked(X, 130), sample_weight=weights)
    expected, _ = oracle.kmeans(X, START, steps, alpha, weights)
    assert_allclose(model.cluster_centers_, expected.centers, rtol=1e-10)
    assert model.n_iter_ == steps or model.converged_
    assert_figures_belong(model, X, weights)


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_tclust_steps_match_the_oracle(weights, variant):
    model = TCLUST(init=START, max_iter=3, tol=0, scale=None, **variant)
    model.fit(chunked(X, 130), sample_weight=weights)
    expected, _ = oracle.tclust(X, START, 3, sample_weight=weights, **variant)
    assert_allclose(model.cluster_centers_, expected.centers, rtol=1e-9)
    assert_allclose(model.weights_, expected.weights, rtol=1e-9)
    assert_allclose(model.covariances_, expected.covariances, rtol=1e-8, atol=1e-10)
    assert_figures_belong(model, X, weights)


@pytest.mark.parametrize("assignment", ["hard", "soft"])
def test_a_model_as_init_brings_its_weights_and_covariances(assignment):
    first = TCLUST(init=START, max_iter=1, scale=None).fit(X)
    model = TCLUST(init=first, max_iter=2, tol=0, alpha=0.1, assignment=assignment).fit(X)
    expected, _ = oracle.tclust(X, oracle.of(first), 2, alpha=0.1, assignment=assignment)
    assert_allclose(model.covariances_, expected.covariances, rtol=1e-8)


def test_a_model_of_another_method_as_init_brings_its_centres():
    for source, target in [(KMeans, TCLUST), (TCLUST, TrimmedKMeans)]:
        first = source(3, init=START, scale=None).fit(X)
        from_model = target(3, init=first, scale=None).fit(X)
        from_centers = target(3, init=first.cluster_centers_, scale=None).fit(X)
        assert_same_fit(from_model, from_centers)


@pytest.mark.parametrize("scale", [None, "auto"])
def test_a_start_outside_the_constraint_ends_within_it(scale):
    first = TCLUST(init=START, max_ratio=1e4, scale=scale).fit(X)
    model = TCLUST(init=first, max_ratio=1.5, scale=scale).fit(X)
    units = model.scale_ if scale else np.ones(3)
    values = np.linalg.eigvalsh(model.covariances_ / np.outer(units, units))
    assert values.max() / values.min() == pytest.approx(1.5)
    assert model.converged_


@each_method()
def test_no_step_lowers_the_objective(method):
    values = [
        objective(method(3, init=X[:3], max_iter=steps, tol=0).fit(X)) for steps in range(1, 9)
    ]
    assert values[-1] > values[0]
    assert all(after >= before - 1e-9 for before, after in pairwise(values))


@three_methods
def test_zero_tolerance_stops_only_at_a_fixed_point(method):
    model = method(3, init=X[:3], tol=0).fit(X)
    shares = oracle.assign(X, oracle.of(model), getattr(model, "alpha", 0)).shares
    assert model.converged_
    assert_allclose(model.cluster_centers_, oracle.means(X, shares), rtol=1e-11)


@three_methods
def test_a_loose_tolerance_stops_sooner_and_max_iter_is_reported(method):
    rows = np.random.default_rng(0).normal(size=(3000, 2))
    loose, tight = (method(3, init=rows[:3], tol=tol).fit(rows) for tol in (1e-2, 0))
    assert loose.converged_
    assert loose.n_iter_ < tight.n_iter_
    cut_short = method(3, init=rows[:3], max_iter=2).fit(rows)
    assert (cut_short.n_iter_, cut_short.converged_) == (2, False)
    assert "after step 2" in cut_short.summary()["notes"][0]


def test_trimmed_kmeans_is_tclust_with_ratio_one_and_equal_weights():
    spherical = TCLUST(init=START, max_ratio=1, equal_weights=True, tol=0, scale=None).fit(X)
    plain = TrimmedKMeans(3, init=START, tol=0).fit(X)
    assert_array_equal(spherical.labels_, plain.labels_)
    assert_allclose(spherical.cluster_centers_, plain.cluster_centers_)


def test_kmeans_is_trimmed_kmeans_with_nothing_trimmed_and_scikit_learns():
    plain = KMeans(3, init=START, tol=0).fit(X)
    assert_same_fit(plain, TrimmedKMeans(3, alpha=0, init=START, tol=0).fit(X))
    assert_same_fit(plain, cluster.KMeans(3, init=START, n_init=1, tol=0).fit(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("p", "k", "steps"), [(2, 2, 1), (2, 2, 60), (10, 5, 8)])
def test_soft_assignment_without_trimming_is_scikit_learns_mixture(tmp_path, p, k, steps):
    rows, centers = blobs(1500, p, k, gap=3)
    weights = np.full(k, 1 / k)
    spheres = np.tile(np.eye(p), (k, 1, 1))
    start = {"weights_init": weights, "means_init": centers + 0.5, "precisions_init": spheres}
    theirs = mixture.GaussianMixture(
        k, max_iter=steps, tol=0, reg_covar=0, init_params="random", **start
    )
    ours = TCLUST(k, alpha=0, max_ratio=1e9, assignment="soft", max_iter=steps, tol=0)
    ours.set_params(init=model_holding(tmp_path, centers + 0.5, weights, spheres))
    ours.fit(chunked(rows, 400))
    theirs.fit(rows)
    assert_allclose(ours.cluster_centers_, theirs.means_, atol=1e-6)
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-6)
    assert_allclose(ours.weights_, theirs.weights_, atol=1e-6)
    assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), atol=1e-6)
    assert ours.score(rows) == pytest.approx(theirs.score(rows))


@three_methods
def test_refitting_shifted_data_from_a_model_takes_a_few_steps_and_keeps_the_numbers(method):
    rows, centers = blobs()
    first = method(3, init=centers[[2, 0, 1]]).fit(rows)
    second = method(3, init=first).fit(rows + 0.1)
    assert second.n_iter_ <= 4
    assert_allclose(second.cluster_centers_, first.cluster_centers_ + 0.1, atol=0.05)
    assert second.cluster_sizes_.argmax() == 1


@each_method(["tclust", "soft", "deter"])
def test_an_empty_cluster_spoils_nothing(method):
    rows, centers = blobs(k=2)
    model = method(3, init=[centers[0], [1e4, 1e4], centers[1]]).fit(rows)
    assert model.cluster_sizes_[1] == 0
    assert "empty" in " ".join(model.summary()["notes"])
    assert_figures_belong(model, rows)
    assert_allclose(objective(model), objective(method(2, init=centers).fit(rows)), rtol=1e-6)


@each_method()
def test_a_searched_fit_reports_all_the_rows_with_the_largest_cluster_first(method):
    rows, _ = blobs(30_000, noise=0.02, shuffle=False)
    model = quick(method).fit(chunked(rows, 7000))
    assert (np.diff(model.cluster_sizes_) <= 0).all()
    assert_figures_belong(model, rows)


def test_equal_clusters_are_numbered_by_their_first_rows():
    for seed in range(5):
        model = quick(KMeans, random_state=seed).fit(column(20, 0, 10, 1, 11, 21))
        assert model.labels_.tolist() == [0, 1, 2, 1, 2, 0]
