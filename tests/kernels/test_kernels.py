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
from daskclust.maths.records import NO_ROW, SKIPPED, ModelBatch, centers_only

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
    """Overlapping clusters at some offset and in some unit: rows, the oracle's model, a scorer."""
    rng = np.random.default_rng(seed)
    p = p or COLUMNS[seed % len(COLUMNS)]
    k = k or rng.choice(CLUSTERS)
    n = n or rng.choice(ROWS)
    unit = rng.choice([1e-9, 1, 1, 1e9])
    offset = rng.choice([0, 0, -50, 1e4])
    centers = (rng.normal(size=(k, p)) * 3 / np.sqrt(p) + offset) * unit
    X = (centers[rng.integers(k, size=n)] + rng.normal(size=(n, p)) * unit).astype(dtype)
    if rule == "kmeans":
        model = oracle.Model(centers)
    else:
        roots = np.eye(p) + rng.normal(size=(k, p, p)) * 0.3 / np.sqrt(p)
        model = oracle.Model(centers, rng.dirichlet(np.ones(k)), roots @ roots.mT * unit**2)
    return X, model, scorer_of([model], rule, dtype)


def gaussians_of(models):
    """The oracle's Gaussian models as a batch."""
    return ModelBatch(
        np.zeros(len(models)),
        np.ones(len(models)),
        np.array([model.weights for model in models]),
        np.array([model.centers for model in models]),
        np.array([model.covariances for model in models]),
    )


def scorer_of(models, rule, dtype, scale=None):
    centers = np.array([model.centers for model in models])
    if scale is None:
        scale = np.ones(centers.shape[2])
    if rule == "kmeans":
        return Centers(scale).scorer(centers_only(centers), dtype)
    return FullCovariance(scale, rule == "soft").scorer(gaussians_of(models), dtype)


def sweep_untrimmed(scorer, X, weights=None, with_margins=False):
    """Sweep with an empty band that lies below every row."""
    edge = (-np.inf, len(X))
    return scorer.sweep(X, weights, np.arange(len(X)), edge, edge, with_margins)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-10 * np.abs(expected).max(initial=0))


def assert_moments(moments, X, model, expected, kept):
    """`expected` is the oracle's assignment with nothing trimmed, and `kept` the rows' weights."""
    shares = expected.shares * kept[:, None]
    residuals = X.astype(float)[None] - model.centers[:, None]
    members = [(expected.labels == j) & (kept > 0) for j in range(len(model.centers))]
    first_rows = [rows.argmax() if rows.any() else NO_ROW for rows in members]
    assert_close(moments.sizes[0], [kept[rows].sum() for rows in members])
    assert_close(moments.mass[0], shares.sum(axis=0))
    assert_close(moments.objective[0], kept @ expected.scores)
    assert_close(moments.sums[0], np.einsum("nk,knp->kp", shares, residuals))
    assert_array_equal(moments.first[0], first_rows)
    if model.covariances is not None:
        assert_close(moments.scatter[0], (residuals * shares.T[:, :, None]).mT @ residuals)


@each_rule
@each_dtype
def test_labels_scores_and_posteriors(rule, dtype):
    for seed in range(39):
        X, model, scorer = problem(seed, rule, dtype)
        assignment = scorer.assign(X, shares=True)
        expected = oracle.assign(X, model, soft=rule == "soft")
        assert_array_equal(assignment.labels[0], expected.labels, err_msg=f"seed {seed}")
        assert_close(assignment.scores[0], expected.scores)
        if rule == "soft":
            assert_close(assignment.shares[0], expected.shares)


@each_rule
@each_dtype
def test_accumulated_moments(rule, dtype):
    for seed in range(100, 126):
        X, model, scorer = problem(seed, rule, dtype)
        kept = np.random.default_rng(seed).choice([0, 0.3, 1, 1, 7], len(X))
        assignment = scorer.assign(X, shares=True)
        moments = scorer.accumulate(X, np.arange(len(X)), assignment, kept[None], np.zeros(1, int))
        assert_moments(moments, X, model, oracle.assign(X, model, soft=rule == "soft"), kept)


@each_rule
@each_dtype
def test_sweep_sums_above_the_band_and_returns_the_band(rule, dtype, each_sweep):
    for seed in range(200, 226):
        X, model, scorer = problem(seed, rule, dtype)
        n = len(X)
        weights = np.random.default_rng(seed).uniform(0.1, 3, n) if seed % 2 else None
        scores = scorer.assign(X).scores[0]
        worst_first = np.lexsort((-np.arange(n), scores))
        edge_ranks = [n // 10, n // 4]
        below, band, above = np.split(worst_first, edge_ranks)
        low, high = ((scores[row], row) for row in worst_first[edge_ranks])

        swept = scorer.sweep(X, weights, np.arange(n), low, high)

        if weights is None:
            weights = np.ones(n)
        assert_array_equal(swept.band, np.sort(band))
        assert_close(swept.below, weights[below].sum())
        assert swept.moments.n_trimmed[0] == len(below)
        kept = np.zeros(n)
        kept[above] = weights[above]
        assert_moments(swept.moments, X, model, oracle.assign(X, model, soft=rule == "soft"), kept)


@each_rule
def test_sweep_returns_the_scores_margins_and_checksum_of_all_its_rows(rule, each_sweep):
    X, _, scorer = problem(3, rule, np.float64, k=5, n=2500)
    assignment = scorer.assign(X, with_margins=True)
    swept = sweep_untrimmed(scorer, X, with_margins=True)
    assert_array_equal(swept.scores, assignment.scores[0])
    assert_array_equal(swept.margins, assignment.margins[0])
    assert swept.checksum == checksum(X)


@pytest.mark.parametrize(
    ("rule", "p", "k"), [("kmeans", 770, 9), ("kmeans", 5, 1027), ("hard", 201, 3)]
)
@each_dtype
def test_wide_data_and_many_clusters(rule, p, k, dtype, each_sweep):
    X, model, scorer = problem(1, rule, dtype, p, k, 300)
    swept = sweep_untrimmed(scorer, X)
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
    X, _, _ = problems[0]
    models = [model for _, model, _ in problems]
    assignment = scorer_of(models, rule, X.dtype).assign(X)
    for scores, model in zip(assignment.scores, models, strict=True):
        assert_close(scores, oracle.assign(X, model, soft=rule == "soft").scores)


@each_dtype
def test_near_ties_far_from_the_origin_are_settled_by_differences(dtype):
    rng = np.random.default_rng(0)
    far = 1e4 if dtype is np.float32 else 1e11
    centers = np.concatenate([side * far + rng.normal(size=(6, 3)) for side in (-1, 0, 1)])
    X = (centers[rng.integers(18, size=2000)] + rng.normal(size=(2000, 3))).astype(dtype)
    model = oracle.Model(centers)
    assignment = scorer_of([model], "kmeans", dtype).assign(X)
    expected = oracle.assign(X, model)
    assert_array_equal(assignment.labels[0], expected.labels)
    assert_close(assignment.scores[0], expected.scores)


@pytest.mark.parametrize("unit", [1e-30, 1e-22, 1e19, 1e30])
def test_float32_rows_whose_squares_leave_the_range_of_float32(unit):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(500, 3)) * unit).astype("f4")
    model = oracle.Model(rng.normal(size=(7, 3)) * unit)
    assignment = scorer_of([model], "kmeans", X.dtype).assign(X)
    assert_array_equal(assignment.labels[0], oracle.assign(X, model).labels)


@each_dtype
def test_an_exact_tie_goes_to_the_lower_cluster(dtype):
    grid = np.indices((9, 9)).reshape(2, -1).T.astype(dtype)
    model = oracle.Model(np.array([[6.0, 6], [2, 2], [2, 6], [6, 2], [4, 4], [2, 2]]))
    assignment = scorer_of([model], "kmeans", dtype).assign(grid)
    assert_array_equal(assignment.labels[0], oracle.assign(grid, model).labels)


@each_dtype
def test_distances_are_measured_in_scaled_units(dtype):
    rng = np.random.default_rng(0)
    scale = np.array([1e-6, 1.0, 1e7])
    X = (rng.normal(size=(200, 3)) * scale).astype(dtype)
    centers = rng.normal(size=(5, 3)) * scale
    assignment = scorer_of([oracle.Model(centers)], "kmeans", dtype, scale).assign(X)
    expected = oracle.assign(X / scale, oracle.Model(centers / scale))
    assert_array_equal(assignment.labels[0], expected.labels)
    assert_close(assignment.scores[0], expected.scores)


@each_rule
@each_dtype
def test_missing_and_absurd_rows_leave_their_neighbours_alone(rule, dtype):
    X, _, scorer = problem(3, rule, dtype, n=100)
    clean = scorer.assign(X)
    missing = [3, 40, 41]
    X[3, 0] = np.nan
    X[40, 1] = np.inf
    X[41, -1] = -np.inf
    absurd = [70, 71]
    X[70] = np.finfo(dtype).max
    X[71, 0] = -np.finfo(dtype).max
    others = np.setdiff1d(np.arange(100), missing + absurd)

    assignment = scorer.assign(X)

    assert_array_equal(assignment.scores[0, others], clean.scores[0, others])
    assert (assignment.labels[0, missing] == SKIPPED).all()
    assert (assignment.labels[0, absurd] >= 0).all()
    assert (assignment.scores[0, absurd] < clean.scores.min()).all()


def test_a_margin_is_the_lead_over_the_second_best():
    X, model, scorer = problem(5, "hard", np.float64, k=6, n=200)
    ranked = np.sort(oracle.cluster_scores(X, model), axis=1)
    assert_close(scorer.assign(X, with_margins=True).margins[0], ranked[:, -1] - ranked[:, -2])


def test_weighted_selection_finds_the_cut():
    rng = np.random.default_rng(0)
    for _ in range(300):
        n = rng.choice([3, 4, 50, 700])
        alpha = rng.uniform(0.01, 0.6)
        scores = rng.integers(rng.choice([1, 3, 10**6]), size=n).astype(float)
        if rng.random() < 0.3:
            scores.sort()
        weights = np.concatenate([[3.0], rng.integers(rng.choice([2, 9]), size=n - 1)])
        budget = np.array([oracle.trim_count(weights.sum(), alpha)], float)
        trimmed = trim(scores[None], weights, budget)
        expected_kept, is_trimmed = oracle.trim(scores, alpha, weights)
        assert_array_equal(trimmed.kept[0], expected_kept)
        assert trimmed.counts[0] == is_trimmed.sum()


def test_moments_of_no_rows_leave_a_model_as_it_was():
    X, model, scorer = problem(1, "hard", np.float64, k=3, n=40)
    assignment = scorer.assign(X, shares=True)
    moments = scorer.accumulate(X, np.arange(40), assignment, np.zeros((1, 40)), np.zeros(1))
    before = gaussians_of([model])
    after = FullCovariance(np.ones(2)).update(before, moments)
    for name, value in vars(before).items():
        assert_allclose(getattr(after, name), value)


@each_dtype
def test_sums_that_outgrow_the_cache_are_added_cluster_by_cluster(dtype, each_sweep):
    X, model, scorer = problem(2, "kmeans", dtype, p=300, k=110, n=700)
    assert scorer.packed.centers.size > CACHED_SUMS
    weights = np.random.default_rng(0).choice([0, 0.3, 1], 700)
    with_missing = X.copy()
    with_missing[::50, 299] = np.nan
    kept = weights.copy()
    kept[::50] = 0
    swept = sweep_untrimmed(scorer, with_missing, weights)
    assert_moments(swept.moments, X, model, oracle.assign(X, model), kept)
