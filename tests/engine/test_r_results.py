"""Fits and diagnostics against those of R's tclust."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_figures_belong, model_holding, objective, r_data, r_results, strict

from daskclust import TCLUST, TrimmedKMeans
from daskclust.families.full import FullCovariance

pytestmark = strict


def estimator_of(case):
    alpha = case["n_trimmed"] / case["n"]
    if case["method"] == "tkmeans":
        return TrimmedKMeans(case["k_found"], alpha=alpha)
    return TCLUST(
        case["k_found"],
        alpha=alpha,
        max_ratio=case["restr_fact"],
        restriction=case["restr"],
        max_shape_ratio=case["cshape"] or 1e10,
        equal_weights=case["equal_weights"],
        assignment="soft" if case["opt"] == "MIXT" else "hard",
        scale=None,
    )


def test_a_fit_from_rs_parameters_is_at_least_as_good(reference, tmp_path):
    cases = r_results(reference, "cases")
    assert len(cases) > 30
    for case in cases:
        best = case.get("textbook_em", case)
        X = r_data(reference, case["data"])
        start = model_holding(tmp_path, best["centers"], best["weights"], best["covariances"])
        model = estimator_of(case).set_params(init=start).fit(X)
        target = best["objective_std"] * (-1 if case["method"] == "tkmeans" else 1)
        assert objective(model) >= target - 1e-9 * abs(target), case["name"]
        assert model.n_trimmed_ == case["n_trimmed"], case["name"]
        assert_figures_belong(model, X)


@pytest.fixture
def banknotes(reference, tmp_path):
    """The data, R's diagnostics, and our fit at R's optimum."""
    X = r_data(reference, "swissbank")
    r = r_results(reference, "selection")["discr_fact"]
    best = r["fit"]
    start = model_holding(tmp_path, best["centers"], best["weights"], best["covariances"])
    return X, r, TCLUST(2, alpha=0.1, max_ratio=50, scale=None, init=start).fit(X)


def test_labels_and_discriminant_factors(banknotes):
    X, r, model = banknotes
    factors = model.discriminant_factors(X)
    assert_array_equal(model.labels_ + 1, r["fit"]["labels"])
    assert_allclose(factors, r["factor"], rtol=1e-8)
    assert (factors > np.log(r["threshold"])).sum() == r["n_doubtful"]


def test_mahalanobis_distances(banknotes):
    X, r, model = banknotes
    kept = model.labels_ >= 0
    assert_allclose(model.mahalanobis(X)[kept], np.array(r["fit"]["mah"], float)[kept], rtol=1e-8)


def test_unconstrained_ratio(banknotes):
    X, r, model = banknotes
    values = np.linalg.eigvalsh(
        oracle.raw_covariances(X, oracle.assign(X, oracle.of(model), 0.1).shares)
    )
    assert model.unconstrained_ratio_ == pytest.approx(values.max() / values.min())
    assert np.ceil(model.unconstrained_ratio_) == r["fit"]["unrestr_fact"]
    assert model.summary()["notes"] == []


@pytest.mark.parametrize(("criterion", "kind"), [("CLACLA", "hard"), ("MIXMIX", "mixt")])
def test_the_penalty_of_the_information_criteria(reference, criterion, kind):
    r = r_results(reference, "selection")["tclust_ic"]
    family = FullCovariance(np.ones(2))
    count = family.free_parameters(np.array(r[f"k_found_{kind}"]), np.array(r["c"], float))
    assert_allclose(
        -2 * np.array(r[f"objective_{kind}"]) + count * np.log(r["n_kept"]), r[criterion]
    )


def test_one_far_row_does_not_collapse_a_soft_fit(reference):
    X = np.vstack([r_data(reference, "geyser2"), [1000, 1000]])
    model = TCLUST(3, alpha=0.05, assignment="soft", random_state=0).fit(X)
    assert model.labels_[-1] == -1
    assert model.cluster_sizes_.min() > 70
