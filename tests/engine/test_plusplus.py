"""k-means++ draws by exactly the textbook law, in a few passes."""

from collections import Counter

import dask
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chisquare
from support import Counted, chunked, column, strict

from daskclust import kmeans_plusplus
from daskclust.engine import plusplus
from daskclust.estimators.kmeans import KMeans, TrimmedKMeans
from daskclust.estimators.tclust import TCLUST

pytestmark = strict
POINTS = np.array([[0.0, 0], [1, 0], [0, 2], [3, 3], [-2, 1]])


def assert_law(draws, law):
    """Chi-square, with the tuples that are too rare for it pooled."""
    counts = Counter(draws)
    n = len(draws)
    assert set(counts) <= set(law)
    common = [rows for rows, chance in law.items() if chance * n >= 5]
    seen = [counts[rows] for rows in common]
    expected = [law[rows] * n for rows in common]
    if len(common) < len(law):
        seen.append(n - sum(seen))
        expected.append(n - sum(expected))
    assert chisquare(seen, expected).pvalue > 1e-3


def draw(X, k, times, **options):
    with dask.config.set(scheduler="sync"):
        return [
            tuple(kmeans_plusplus(X, k, random_state=seed, **options)[1]) for seed in range(times)
        ]


def cost(X, centers):
    return oracle.squared_distances(X, centers).min(axis=1).sum()


def test_ordered_triples_follow_the_law_across_chunks():
    assert_law(draw(chunked(POINTS, ((2, 0, 3))), 3, 1000), oracle.plusplus_law(POINTS, 3))


def test_weights_multiply_every_probability():
    weights = np.array([3, 0.5, 2, 0, 1])
    assert_law(
        draw(POINTS, 3, 1000, sample_weight=weights), oracle.plusplus_law(POINTS, 3, weights)
    )


def test_the_law_holds_when_pools_run_out(monkeypatch):
    # The far pair takes nearly all of a pool of 16, so half of the third centres need another.
    monkeypatch.setattr(plusplus, "POOL_BYTES", 1)
    X = column(0, 2, 3, 14)
    assert_law(draw(X, 3, 1000), oracle.plusplus_law(X, 3))
    reads = [Counted(X, 1) for _ in range(20)]
    for seed, source in enumerate(reads):
        kmeans_plusplus(source.array, 3, random_state=seed)
    assert len({source.reads[0] for source in reads}) > 1


def test_the_greedy_variant_takes_the_best_of_its_draws():
    X = column(0, 1, 5, 7, 15)
    law = Counter()
    pairs = oracle.plusplus_law(X, 2)
    for (first, a), chance in pairs.items():
        for b in set(range(5)) - {first}:
            best = min(a, b, key=lambda row: cost(X, X[[first, row]]))
            law[first, best] += chance * pairs[first, b] * 5
    assert_law(draw(X, 2, 300, n_local_trials=2), law)


def test_mean_cost_is_within_the_bound_and_lower_when_greedy():
    rng = np.random.default_rng(0)
    k = 25
    centers = np.indices((5, 5)).reshape(2, -1).T * 25.0
    groups = centers[:, None] + rng.normal(size=(k, 20, 2))
    X = groups.reshape(-1, 2)
    optimum = ((groups - groups.mean(axis=1, keepdims=True)) ** 2).sum()
    plain, greedy = (
        np.mean([cost(X, X[list(rows)]) for rows in draw(X, k, 20, n_local_trials=trials)])
        for trials in (1, 5)
    )
    assert optimum < greedy < 0.7 * plain
    assert plain <= 8 * (np.log(k) + 2) * optimum


@pytest.mark.parametrize("trials", [1, 6])
@pytest.mark.parametrize("kind", ["noise", "blobs", "heavy tails"])
def test_a_hundred_centres_take_at_most_six_reads(kind, trials):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(20_000, 4)) if kind == "heavy tails" else rng.normal(size=(20_000, 4))
    if kind == "blobs":
        X += np.repeat(rng.uniform(0, 300, (100, 4)), 200, axis=0)
    source = Counted(X, 8)
    centers, rows = kmeans_plusplus(source.array, 100, n_local_trials=trials, random_state=0)
    assert source.reads.max() <= 6
    assert len(set(rows)) == 100
    assert_array_equal(centers, X[rows])


@pytest.mark.parametrize("trials", [1, 3])
def test_one_seed_draws_the_same_rows_under_any_chunking(trials):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    options = {"sample_weight": rng.random(3000), "n_local_trials": trials}
    expected = draw(X, 20, 2, **options)
    assert expected[0] != expected[1]
    for rows in (1000, 77, (0, 2999, 0, 1)):
        assert draw(chunked(X, rows), 20, 2, **options) == expected


def test_outliers_of_every_magnitude_are_drawn_in_turn():
    X = np.concatenate([np.random.default_rng(0).normal(size=(200, 1)), column(1e12, 1e36, 1e300)])
    assert {200, 201, 202} < set(kmeans_plusplus(X, 5, random_state=0)[1])


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (column(0, 1, 2, 0, 1, 2), {"n_clusters": 5}, "only 3 distinct rows"),
        (column(0, 1), {"n_clusters": 3}, "usable rows"),
        (column(0, np.nan, 2), {"n_clusters": 2}, r"Row 1 .* NaN .* rows out\.$"),
        (column(0, 1), {"n_clusters": 2, "n_local_trials": 0}, "n_local_trials"),
        (column(0, 1), {"n_clusters": 2, "sample_weight": [1, -1]}, "negative"),
    ],
)
def test_mistakes_are_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        kmeans_plusplus(X, random_state=0, **options)


def test_exact_init_is_the_papers_draw_and_then_plain_steps():
    X = np.random.default_rng(0).normal(size=(400, 2))
    for seed in range(5):
        model = KMeans(5, init="exact-k-means++", max_iter=1, random_state=seed).fit(X)
        seeds = kmeans_plusplus(X, 5, random_state=seed)[0]
        labels = ((X[:, None] - seeds) ** 2).sum(axis=2).argmin(axis=1)
        means = np.array([X[labels == j].mean(axis=0) for j in range(5)])
        np.testing.assert_allclose(np.sort(model.cluster_centers_, axis=0), np.sort(means, axis=0))


@pytest.mark.parametrize("method", [KMeans, TrimmedKMeans, TCLUST])
def test_exact_init_draws_in_scaled_units(method):
    X = np.random.default_rng(0).normal(size=(300, 2)) + 20 * np.eye(3, 2).repeat(100, axis=0)
    fits = [
        method(3, init="exact-k-means++", scale="standard", random_state=1).fit(X * u)
        for u in (1, [1, 1e6])
    ]
    np.testing.assert_array_equal(fits[0].labels_, fits[1].labels_)
    with pytest.raises(ValueError, match="asks for a search"):
        method(3, init="exact-k-means++", n_init=5).fit(X)
