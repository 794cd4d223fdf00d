"""Data larger than the pilot takes a handful of passes, and ends where plain steps would."""

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import (
    assert_figures_belong,
    assert_same_fit,
    chunked,
    column,
    each_method,
    objective,
    quick,
    sorted_centers,
    strict,
)

from daskclust import TCLUST, KMeans, TrimmedKMeans, select
from daskclust.engine import trimming
from daskclust.engine.concentration import begin
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.leaps import CorrectedSample, Leaps
from daskclust.families.centers import Centers
from daskclust.families.mixed import Levels, Mixed
from daskclust.maths.records import centers_only
from daskclust.methods.starts.given import take_given

pytestmark = strict
N = 300_000


def mixture(gap, seed=0, n=N):
    """Three unequal clusters, stored one after the other."""
    rng = np.random.default_rng(seed)
    y = np.sort(rng.choice(3, n, p=[0.5, 0.3, 0.2]))
    return rng.normal(size=(n, 3)) * np.array([1, 0.7, 1.4])[y, None] + gap * np.eye(3)[y]


TOUCHING = mixture(2.0)


@each_method(["kmeans", "trimmed", "tclust", "soft"])
def test_separated_clusters_take_three_passes(method):
    assert quick(method).fit(chunked(mixture(15), 70_000)).n_passes_ == 3


@pytest.mark.parametrize("weighted", [False, True])
@each_method(["kmeans", "trimmed", "tclust", "soft"])
def test_touching_clusters_take_few_passes_and_plain_steps_add_nothing(method, weighted):
    X = chunked(TOUCHING, 70_000)
    weights = np.random.default_rng(1).exponential(size=N) if weighted else None
    model = quick(method).fit(X, sample_weight=weights)
    assert model.converged_
    assert model.n_passes_ <= 6
    assert_figures_belong(model, TOUCHING, weights)
    further = method(3, init=model, tol=0, max_iter=5).fit(X, sample_weight=weights)
    assert objective(further) - objective(model) < 2e-5 * abs(objective(model))


@each_method(["trimmed", "tclust"])
def test_a_warm_start_takes_at_most_four_passes(method):
    first = quick(method).fit(TOUCHING[::50])
    model = method(3, init=first).fit(chunked(mixture(2.3, seed=1) + 0.3, 70_000))
    assert model.n_passes_ <= 4
    assert_allclose(model.cluster_centers_, first.cluster_centers_ + 0.3, atol=0.6)


def test_a_grid_converges_in_eight_passes():
    found = select(chunked(TOUCHING, 70_000), [2, 3], [0, 0.1], random_state=0, n_init=2)
    assert found.table_["converged"].all()
    assert found.n_passes_ <= 8
    assert_figures_belong(found.best_, TOUCHING)


@each_method(["kmeans", "tclust"])
def test_the_default_search_depends_on_neither_threads_nor_chunks(method):
    with dask.config.set(scheduler="synchronous"):
        serial = method(3, random_state=0).fit(chunked(TOUCHING, 70_000))
    with dask.config.set(scheduler="threads", num_workers=5):
        threaded = method(3, random_state=0).fit(chunked(TOUCHING, 70_000))
    assert_array_equal(threaded.cluster_centers_, serial.cluster_centers_)
    assert_same_fit(method(3, random_state=0).fit(chunked(TOUCHING, 41_000)), serial)


@each_method(["kmeans", "trimmed", "tclust"])
def test_the_default_search_follows_a_change_of_units_and_origin(method):
    rows = TOUCHING[::600]
    plain = method(3, random_state=0).fit_predict(rows)
    moved = method(3, random_state=0).fit_predict((rows + 64) * 2.0**20)
    assert_array_equal(moved, plain)


def test_a_bad_leap_costs_a_pass_and_nothing_else(monkeypatch):
    expected = quick(KMeans).fit(TOUCHING)
    leap = Leaps._leap
    shifts = iter([3.0])

    def spoiled(self, run, max_steps):
        proposal = leap(self, run, max_steps)
        proposal.centers[...] += next(shifts, 0)
        return proposal

    monkeypatch.setattr(Leaps, "_leap", spoiled)
    model = quick(KMeans).fit(TOUCHING)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-4)
    assert model.n_passes_ > expected.n_passes_


def test_the_figures_are_exact_when_the_band_outgrows_its_memory(monkeypatch):
    monkeypatch.setattr(trimming, "BAND_BYTES", 2**13)
    assert_figures_belong(quick(TCLUST).fit(chunked(mixture(15), 70_000)), mixture(15))


@pytest.mark.parametrize("kind", ["fill value", "scattered"])
@pytest.mark.parametrize(
    ("method", "n", "seeds"), [(TrimmedKMeans, N, 3), (TrimmedKMeans, 40_000, 2), (TCLUST, N, 1)]
)
def test_alpha_may_equal_the_share_of_far_outliers(method, n, seeds, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)) + 10 * np.eye(3)[rng.integers(3, size=n)]
    far = rng.permutation(n)[: n // 20]
    X[far] = -9999 if kind == "fill value" else rng.normal(size=(len(far), 3)) * 1e4
    for seed in range(seeds):
        centers = method(3, alpha=0.05, random_state=seed).fit(chunked(X, 70_000)).cluster_centers_
        assert_allclose(centers[centers.argmax(axis=0)], 10 * np.eye(3), atol=0.05)


@pytest.mark.parametrize("n", [40_000, N])
def test_far_rows_just_beyond_alpha_get_their_cluster(n):
    X = mixture(15, n=n)
    X[: n // 20 + 20] = -9999
    model = TrimmedKMeans(3, alpha=0.05, random_state=0).fit(X)
    assert model.inertia_ < 100 * n  # twenty kept rows at -9999 would cost 6e9


def test_an_empty_cluster_moves_to_a_badly_fitted_row():
    for tol in 0, 1e-5:
        model = KMeans(3, init=column(0, 10, 1000), tol=tol).fit(column(0, 1, 10, 11, 20, 21))
        assert (model.inertia_, sorted_centers(model)) == (1.5, [0.5, 10.5, 20.5])


def test_a_fit_that_has_not_converged_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not KMeans(3, init=TOUCHING[:3], max_iter=1).fit(TOUCHING[::100]).converged_


@pytest.mark.slow
def test_a_soft_leap_that_follows_its_samples_noise_is_cut_short():
    """With far more components than clusters, any of them can follow the noise at no cost."""
    few = mixture(15, n=20_000)
    many = chunked(mixture(15, 1, 600_000), 100_000)
    start = TCLUST(12, assignment="soft", n_init=1, tol=1e-4, random_state=0).fit(few)
    model = TCLUST(12, assignment="soft", init=start, tol=2e-5).fit(many)
    assert model.n_passes_ <= 5
    assert model.weights_.min() > start.weights_.min() / 4


def test_only_the_automatic_tolerance_loosens_after_six_passes(monkeypatch):
    """With no leaps and no search, this poor start takes many steps."""
    monkeypatch.setattr(Leaps, "accelerate", lambda self, last, new: new)
    monkeypatch.setattr("daskclust.pipeline.plan.step_from_given", take_given)
    X = chunked(TOUCHING, 70_000)
    automatic = KMeans(3, init=TOUCHING[:3], tol="auto").fit(X)
    given = KMeans(3, init=TOUCHING[:3], tol=1e-5).fit(X)
    assert automatic.converged_
    assert given.converged_
    assert automatic.n_passes_ < given.n_passes_
    assert automatic.inertia_ < 1.002 * given.inertia_


def test_an_empty_cluster_stays_put_during_a_leap_on_rows_with_categories():
    """A centre is then wider than a row, and the corrected sample offers no row to move to."""
    levels = Levels(np.zeros(3, int), np.full(3, 1 / 3), np.ones(3, bool), unit=1.0)
    family = Mixed.of(Centers(np.ones(1)), levels)
    values = np.array([[0.0, 0], [1, 1], [2, 2]])
    sample = InMemoryRows(values, np.ones(3), np.arange(3), complete=False)
    start = centers_only(np.array([[[0.0, 1, 0, 0], [1000, 1, 0, 0]]]))
    moments = sample.evaluate(start, family).moments
    rows = CorrectedSample(sample, origin=start, missed=moments - moments)
    proposal = begin(rows, start, family).proposal
    assert_allclose(proposal.centers[0], [[1, 1 / 3, 1 / 3, 1 / 3], [1000, 1, 0, 0]])
