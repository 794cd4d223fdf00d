"""The estimators keep scikit-learn's conventions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_same_fit, blobs, quick, three_methods

from daskclust import TCLUST, KMeans, MergedTCLUST, TrimmedKMeans, load

X, CENTERS = blobs(300)


def expected_failures(estimator):
    reasons = dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
        "random starts differ between repeated and weighted rows, as in scikit-learn's own KMeans; "
        "test_sample_weights.py checks the equivalence from fixed centres",
    )
    if isinstance(
        estimator, MergedTCLUST
    ):  # its graph takes the copies of a row as one heavy point
        reasons = {
            "check_methods_sample_order_invariance": "it asks for two clusters of one component",
            "check_non_transformer_estimators_n_iter": "the fit takes no step",
        }
    if hasattr(estimator, "predict_proba"):
        checks = ["check_estimator_sparse_array", "check_estimator_sparse_matrix"]
        reasons |= dict.fromkeys(
            checks, "the check takes whatever has predict_proba for a classifier"
        )
    return reasons


@parametrize_with_checks(
    [KMeans(2, n_init=2), TrimmedKMeans(2, n_init=2), TCLUST(2, n_init=2), MergedTCLUST()],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@three_methods
def test_a_clone_keeps_a_fitted_init(method):
    model = method(3, init=method(3, init=CENTERS).fit(X))
    assert_same_fit(clone(model).fit(X), model.fit(X))


def test_pipelines_and_grid_searches():
    pipeline = make_pipeline(StandardScaler(), quick(TCLUST))
    assert_array_equal(pipeline.fit_predict(X), quick(TCLUST, scale="standard").fit_predict(X))
    assert GridSearchCV(quick(TCLUST), {"n_clusters": [1, 3]}, cv=2).fit(X).best_params_ == {
        "n_clusters": 3
    }


@pytest.mark.parametrize("state", [int, np.random.RandomState, np.random.default_rng])
def test_every_kind_of_random_state_repeats_and_matters(state):
    rows = np.random.default_rng(0).random((300, 2))
    first, again, other = (
        KMeans(20, n_init=1, random_state=state(seed)).fit(rows) for seed in (1, 1, 2)
    )
    assert first.inertia_ == again.inertia_ != other.inertia_


@pytest.mark.parametrize("state", [None, np.random.default_rng(0)], ids=["None", "Generator"])
@pytest.mark.parametrize(
    "estimator",
    [KMeans(9, n_init=1), TrimmedKMeans(9, n_init=1), TCLUST(9, n_init=1), MergedTCLUST(9)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_drawn_seed_repeats_the_fit(estimator, state, tmp_path):
    rows = np.random.default_rng(0).random((400, 2))
    first = clone(estimator).set_params(random_state=state).fit(rows)
    again = clone(estimator).set_params(random_state=first.random_state_).fit(rows)
    assert_array_equal(again.labels_, first.labels_)
    assert_array_equal(again.cluster_centers_, first.cluster_centers_)
    other = clone(estimator).set_params(random_state=first.random_state_ + 1).fit(rows)
    assert not np.array_equal(other.cluster_centers_, first.cluster_centers_)
    first.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").random_state_ == first.random_state_


def test_more_starts_find_a_better_optimum():
    rows = np.random.default_rng(0).random((300, 2))
    few, many = (KMeans(20, n_init=n, random_state=0).fit(rows).inertia_ for n in (1, 60))
    assert many < few
