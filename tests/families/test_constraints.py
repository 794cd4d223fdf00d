"""The two solvers of the constraint, against R and against the oracle."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from support import assert_same_fit, blobs, r_results, strict

from daskclust import TCLUST
from daskclust.families import constraints
from daskclust.families.constraints import SOLVERS, SolverWarning, closed_form, determinant, dykstra

pytestmark = strict
each_solver = pytest.mark.parametrize("solver", SOLVERS)


def batch(values, sizes, ratio):
    return (
        np.maximum(np.array([values], float), 0),
        np.array([sizes], float),
        np.array([ratio], float),
    )


def vectors(reference, kind, solver):
    """R's vectors that have some spread; Dykstra's algorithm crawls at a ratio just above 1."""
    for case in r_results(reference, "restriction")[kind]:
        if np.max(case["output"]) > 0 and not (solver == "dykstra" and 1 < case["c"] < 1.01):
            yield case, batch(case["eigenvalues"], case["sizes"], case["c"])


@each_solver
def test_eigenvalue_constraint_matches_r(reference, solver):
    for case, problem in vectors(reference, "eigen", solver):
        assert_allclose(
            SOLVERS[solver](*problem)[0], case["output"], rtol=1e-9, err_msg=case["name"]
        )


@each_solver
def test_determinant_constraint_matches_r(reference, solver):
    for case, problem in vectors(reference, "deter", solver):
        has_rows = np.array(case["sizes"]) > 0
        solved = determinant(*problem, case["cshape"], SOLVERS[solver])[0]
        expected = np.array(case["output"])
        assert_allclose(solved[has_rows], expected[has_rows], rtol=1e-8, err_msg=case["name"])


def test_the_oracle_itself_matches_r(reference):
    for case, _ in vectors(reference, "eigen", "exact"):
        solved = oracle.restrict_eigenvalues(case["eigenvalues"], case["sizes"], case["c"])
        assert_allclose(solved, case["output"], rtol=1e-9, err_msg=case["name"])


@pytest.mark.parametrize(("solver", "count"), [("exact", 300), ("dykstra", 25)])
def test_random_eigenvalues_match_the_oracle(solver, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        k, p = rng.integers(1, 5, 2)
        values = np.exp(rng.normal(size=(k, p)) * rng.choice([0.1, 2, 5]))
        values *= rng.choice([1e-18, 1, 1e18])
        zeros = 1 + np.flatnonzero(rng.random(k * p - 1) <= 0.15)
        values.flat[zeros] = 0
        sizes = [50, *rng.choice([0, 3, 40, 200], k - 1)]
        ratio = rng.choice([1, 2, 12, 1e4])
        expected = oracle.restrict_eigenvalues(values, sizes, ratio)
        assert_allclose(SOLVERS[solver](*batch(values, sizes, ratio))[0], expected, rtol=1e-8)


def test_random_determinants_match_the_oracle():
    rng = np.random.default_rng(1)
    for _ in range(100):
        k, p = rng.integers(1, 5, 2)
        values = np.exp(rng.normal(size=(k, p)) * 3)
        sizes = rng.integers(1, 99, k)
        ratio = rng.choice([1, 5, 100])
        shape = rng.choice([1, 10, 1e10])
        solved = determinant(*batch(values, sizes, ratio), shape, closed_form)[0]
        assert_allclose(
            solved, oracle.restrict_determinants(values, sizes, ratio, shape), rtol=1e-9
        )


def test_dykstra_says_when_it_has_not_converged_and_still_holds_the_ratio(monkeypatch):
    monkeypatch.setattr(constraints, "MAX_SWEEPS", 20)
    with pytest.warns(SolverWarning, match='not converged.*solver="exact"'):
        solved = dykstra(*batch([[1, 4], [0.1, 90], [7, 30]], [50, 3, 20], 1.000001))
    assert solved.max() <= 1.000001 * solved.min() * (1 + 1e-12)


@pytest.mark.filterwarnings(
    "error::RuntimeWarning", "error::daskclust.families.constraints.SolverWarning"
)
@pytest.mark.parametrize("restriction", ["eigen", "deter"])
def test_both_solvers_give_one_fit(restriction):
    X, centers = blobs(p=3, noise=0.05)
    exact, iterated = (
        TCLUST(init=centers, max_ratio=1.5, restriction=restriction, solver=solver).fit(X)
        for solver in ("exact", "dykstra")
    )
    assert exact.unconstrained_ratio_ > 1.5
    assert_same_fit(exact, iterated)
    assert_allclose(iterated.covariances_, exact.covariances_, atol=1e-9)


def test_the_solver_governs_the_steps_of_a_fit(monkeypatch):
    monkeypatch.setattr(constraints, "MAX_SWEEPS", 1)
    model = TCLUST(max_ratio=1.5, solver="dykstra", n_init=2, max_iter=2, random_state=0)
    with pytest.warns(SolverWarning):
        model.fit(blobs()[0])
