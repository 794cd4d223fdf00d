"""The compiled kernels against the oracle, on shapes that fill no vector, tile or block evenly."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import strict

from daskclust.families.centers import Centers
from daskclust.families.full import FullCovariance
from daskclust.kernels import tiles
from daskclust.kernels.accumulate import CACHED_SUMS
from daskclust.kernels.cut import trim
from daskclust.kernels.hashing import checksum
from daskclust.maths.records import NO_ROW, ModelBatch, centers_only

pytestmark = strict
each_rule = pytest.mark.parametrize("rule", ["kmeans", "hard", "soft"])
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])

COLUMNS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 70]
CLUSTERS = [1, 2, 3, 4, 5, 8, 9, 17, 33]
ROWS = [1, 2, 15, 31, 32, 33, 63, 65, 255, 257, 513, 1100]


@pytest.fixture(params=["one strip", "many strips"])
def each_sweep(request, monkeypatch):
    if request.param == "many strips":
        monkeypatch.setattr(tiles, "SMALL_BYTES", 0)


def problem(seed, rule, dtype, p=None, k=None, n=None):
    """Overlapping clusters at some offset and in some unit: rows, the oracle's model, and a scorer."""
    rng = np.random.default_rng(seed)
    p, k, n = p or COLUMNS[seed % len(COLUMNS)], k or rng.choice(CLUSTERS), n or rng.choice(ROWS)
    unit, offset = rng.choice([1e-9, 1, 1, 1e9]), rng.choice([0, 0, -50, 1e4])
    centers = (rng.normal(size=(k, p)) * 3 / np.sqrt(p) + offset) * unit
    X = (centers[rng.integers(k, size=n)] + rng.normal(size=(n, p)) * unit).astype(dtype)
    roots = np.eye(p) + rng.normal(size=(k, p, p)) * 0.3 / np.sqrt(p)
    shapes = () if rule == "kmeans" else (rng.dirichlet(np.ones(k)), roots @ roots.mT * unit**2)
    model = oracle.Model(centers, *shapes)
    return X, model, scorer_of([model], rule, dtype)


def scorer_of(models, rule, dtype, scale=None):
    centers, m = np.array([model.centers for model in models]), len(models)
    batch = centers_only(centers)
    if rule != "kmeans":
        weights, covariances = zip(
            *((model.weights, model.covariances) for model in models), strict=True
        )
        batch = ModelBatch(
            np.zeros(m), np.ones(m), np.array(weights), centers, np.array(covariances)
        )
    scale = np.ones(centers.shape[2]) if scale is None else scale
    return (Centers(scale) if rule == "kmeans" else FullCovariance(scale, rule == "soft")).scorer(
        batch, dtype
    )


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-10 * np.abs(expected).max(initial=0))


def assert_moments(moments, X, model, expected, kept):
    """`expected` is the oracle's assignment with nothing trimmed, and `kept` the rows' weights."""
    shares, away = expected.shares * kept[:, None], X.astype(float)[None] - model.centers[:, None]
    mine = [(expected.labels == j) & (kept > 0) for j in range(len(model.centers))]
    assert_close(moments.sizes[0], [kept[rows].sum() for rows in mine])
    assert_close(moments.mass[0], shares.sum(axis=0))
    assert_close(moments.objective[0], kept @ expected.scores)
    assert_close(moments.sums[0], np.einsum("nk,knp->kp", shares, away))
    assert_array_equal(moments.first[0], [rows.argmax() if rows.any() else NO_ROW for rows in mine])
    if model.covariances is not None:
        assert_close(moments.scatter[0], (away * shares.T[:, :, None]).mT @ away)


@each_rule
@each_dtype
def test_labels_scores_and_posteriors(rule, dtype):
    for seed in range(39):
        X, model, scorer = problem(seed, rule, dtype)
        found, expected = (
            scorer.assign(X, shares=True),
            oracle.assign(X, model, soft=rule == "soft"),
        )
        assert_array_equal(found.labels[0], expected.labels, err_msg=f"seed {seed}")
        assert_close(found.scores[0], expected.scores)
        if rule == "soft":
            assert_close(found.shares[0], expected.shares)


@each_rule
@each_dtype
def test_accumulated_moments(rule, dtype):
    for seed in range(100, 126):
        X, model, scorer = problem(seed, rule, dtype)
        kept = np.random.default_rng(seed).choice([0, 0.3, 1, 1, 7], len(X))
        found = scorer.assign(X, shares=True)
        moments = scorer.accumulate(X, np.arange(len(X)), found, kept[None], np.zeros(1, int))
        assert_moments(moments, X, model, oracle.assign(X, model, soft=rule == "soft"), kept)


@each_rule
@each_dtype
def test_sweep_sums_above_the_band_and_returns_the_band(rule, dtype, each_sweep):
    for seed in range(200, 226):
        X, model, scorer = problem(seed, rule, dtype)
        n, expected = len(X), oracle.assign(X, model, soft=rule == "soft")
        weights = np.random.default_rng(seed).uniform(0.1, 3, n) if seed % 2 else None
        scores = scorer.assign(X).scores[0]
        order = np.lexsort((-np.arange(n), scores))
        below, band, above = np.split(order, [n // 10, n // 4])
        low, high = ((scores[at], at) for at in order[[n // 10, n // 4]])
        swept = scorer.sweep(X, weights, np.arange(n), low, high)
        weights = np.ones(n) if weights is None else weights
        assert_array_equal(swept.band, np.sort(band))
        assert_close(swept.below, weights[below].sum())
        assert swept.moments.n_trimmed[0] == len(below)
        assert_moments(swept.moments, X, model, expected, weights * np.isin(np.arange(n), above))


@each_rule
def test_sweep_returns_the_scores_gaps_and_checksum_of_all_its_rows(rule, each_sweep):
    X, _, scorer = problem(3, rule, np.float64, k=5, n=2500)
    edge, found = (-np.inf, len(X)), scorer.assign(X, gaps=True)
    swept = scorer.sweep(X, None, np.arange(len(X)), edge, edge, gaps=True)
    assert_array_equal(swept.scores, found.scores[0])
    assert_array_equal(swept.gaps, found.gaps[0])
    assert swept.checksum == checksum(X)


@pytest.mark.parametrize(
    ("rule", "p", "k"), [("kmeans", 770, 9), ("kmeans", 5, 1027), ("hard", 201, 3)]
)
@each_dtype
def test_wide_data_and_many_clusters(rule, p, k, dtype, each_sweep):
    X, model, scorer = problem(1, rule, dtype, p, k, 300)
    swept = scorer.sweep(X, None, np.arange(300), (-np.inf, 300), (-np.inf, 300))
    assert_moments(swept.moments, X, model, oracle.assign(X, model), np.ones(300))


@each_rule
@each_dtype
def test_a_row_scores_the_same_bits_wherever_it_stands(rule, dtype):
    for seed in range(13):
        X, _, scorer = problem(seed, rule, dtype, n=300)
        whole = scorer.assign(X).scores[0]
        for start, stop in [(0, 1), (5, 38), (37, 300)]:
            assert_array_equal(scorer.assign(X[start:stop]).scores[0], whole[start:stop])


@each_rule
def test_models_in_a_batch_do_not_affect_each_other(rule):
    problems = [problem(seed, rule, np.float64, p=3, k=5, n=70) for seed in range(4)]
    X, models = problems[0][0], [model for _, model, _ in problems]
    found = scorer_of(models, rule, X.dtype).assign(X)
    for scores, model in zip(found.scores, models, strict=True):
        assert_close(scores, oracle.assign(X, model, soft=rule == "soft").scores)


@each_dtype
def test_near_ties_far_from_the_origin_are_settled_by_differences(dtype):
    rng = np.random.default_rng(0)
    far = 1e4 if dtype is np.float32 else 1e11
    centers = np.concatenate([side * far + rng.normal(size=(6, 3)) for side in (-1, 0, 1)])
    X = (centers[rng.integers(18, size=2000)] + rng.normal(size=(2000, 3))).astype(dtype)
    model = oracle.Model(centers)
    found, expected = scorer_of([model], "kmeans", dtype).assign(X), oracle.assign(X, model)
    assert_array_equal(found.labels[0], expected.labels)
    assert_close(found.scores[0], expected.scores)


@pytest.mark.parametrize("unit", [1e-30, 1e-22, 1e19, 1e30])
def test_float32_rows_whose_squares_leave_the_range_of_float32(unit):
    rng = np.random.default_rng(0)
    X, model = (
        (rng.normal(size=(500, 3)) * unit).astype("f4"),
        oracle.Model(rng.normal(size=(7, 3)) * unit),
    )
    found = scorer_of([model], "kmeans", X.dtype).assign(X)
    assert_array_equal(found.labels[0], oracle.assign(X, model).labels)


@each_dtype
def test_an_exact_tie_goes_to_the_lower_cluster(dtype):
    grid = np.indices((9, 9)).reshape(2, -1).T.astype(dtype)
    model = oracle.Model(np.array([[6.0, 6], [2, 2], [2, 6], [6, 2], [4, 4], [2, 2]]))
    found = scorer_of([model], "kmeans", dtype).assign(grid)
    assert_array_equal(found.labels[0], oracle.assign(grid, model).labels)


@each_dtype
def test_distances_are_measured_in_scaled_units(dtype):
    rng, scale = np.random.default_rng(0), np.array([1e-6, 1.0, 1e7])
    X, centers = (rng.normal(size=(200, 3)) * scale).astype(dtype), rng.normal(size=(5, 3)) * scale
    found = scorer_of([oracle.Model(centers)], "kmeans", dtype, scale).assign(X)
    expected = oracle.assign(X / scale, oracle.Model(centers / scale))
    assert_array_equal(found.labels[0], expected.labels)
    assert_close(found.scores[0], expected.scores)


@each_rule
@each_dtype
def test_missing_and_absurd_rows_leave_their_neighbours_alone(rule, dtype):
    X, _, scorer = problem(3, rule, dtype, n=100)
    clean, huge = scorer.assign(X), np.finfo(dtype).max
    X[[3, 40, 41], [0, 1, -1]] = np.nan, np.inf, -np.inf
    X[70], X[71, 0] = huge, -huge
    found, others = scorer.assign(X), ~np.isin(np.arange(100), [3, 40, 41, 70, 71])
    assert_array_equal(found.scores[0, others], clean.scores[0, others])
    assert (found.labels[0, [3, 40, 41]] == -2).all()
    assert (found.labels[0, 70:72] >= 0).all()
    assert (found.scores[0, 70:72] < clean.scores.min()).all()


def test_gaps_are_the_lead_over_the_second_best():
    X, model, scorer = problem(5, "hard", np.float64, k=6, n=200)
    ranked = np.sort(oracle.cluster_scores(X, model), axis=1)
    assert_close(scorer.assign(X, gaps=True).gaps[0], ranked[:, -1] - ranked[:, -2])


def test_weighted_selection_finds_the_cut():
    rng = np.random.default_rng(0)
    for _ in range(300):
        n, alpha = rng.choice([3, 4, 50, 700]), rng.uniform(0.01, 0.6)
        scores = rng.integers(rng.choice([1, 3, 10**6]), size=n).astype(float)
        scores = np.sort(scores) if rng.random() < 0.3 else scores
        weights = np.concatenate([[3.0], rng.integers(rng.choice([2, 9]), size=n - 1)])
        budget = np.array([oracle.trim_count(weights.sum(), alpha)], float)
        kept, _, count = trim(scores[None], weights, budget)
        expected, trimmed = oracle.trim(scores, alpha, weights)
        assert_array_equal(kept[0], expected)
        assert count[0] == trimmed.sum()


def test_moments_of_no_rows_leave_a_model_as_it_was():
    X, model, scorer = problem(1, "hard", np.float64, k=3, n=40)
    moments = scorer.accumulate(
        X, np.arange(40), scorer.assign(X, shares=True), np.zeros((1, 40)), np.zeros(1)
    )
    before = ModelBatch(
        np.zeros(1), np.ones(1), model.weights[None], model.centers[None], model.covariances[None]
    )
    after = FullCovariance(np.ones(2)).update(before, moments)
    for name, value in vars(before).items():
        assert_allclose(getattr(after, name), value)


@each_dtype
def test_sums_that_outgrow_the_cache_are_added_cluster_by_cluster(dtype, each_sweep):
    X, model, scorer = problem(2, "kmeans", dtype, p=300, k=110, n=700)
    assert scorer.packed.centers.size > CACHED_SUMS
    weights, holed = np.random.default_rng(0).choice([0, 0.3, 1], 700), X.copy()
    holed[::50, 299] = np.nan
    swept = scorer.sweep(holed, weights, np.arange(700), (-np.inf, 700), (-np.inf, 700))
    assert_moments(
        swept.moments, X, model, oracle.assign(X, model), weights * (np.arange(700) % 50 > 0)
    )
