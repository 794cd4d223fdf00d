"""The screen for many diagonal clusters, against NumPy and against the table that it replaces."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from support import strict

from daskclust.families.centers import Centers
from daskclust.families.diagonal import DiagonalCovariance, SphericalCovariance
from daskclust.families.mixed import Levels, Mixed
from daskclust.families.segments import Segments
from daskclust.kernels import diagonal_screen, marginals
from daskclust.kernels.decide import LOWEST, RowResults
from daskclust.kernels.tile_table import NO_CODES
from daskclust.maths.records import SKIPPED, ModelBatch, centers_only

pytestmark = strict
each_shape = pytest.mark.parametrize("shape", ["round", "scaled", "diagonal"])
each_table = pytest.mark.parametrize("extras", ["", "gaps", "codes", "gaps and codes"])

N = 333
# These are numbers of clusters and of columns, which fill no group and no vector evenly.
SIZES = [(32, 1), (65, 3), (200, 8), (513, 9), (700, 17)]
LEVELS = Levels(np.array([0, 0, 1, 1, 1]), np.array([0.5, 0.5, 0.2, 0.3, 0.5]), np.ones(5), 1.0)


def problem(shape, extras, k, p, offset=0.0, seed=0):
    """Overlapping clusters of very different sizes: their family, their model, and rows."""
    rng = np.random.default_rng(seed)
    scale = rng.uniform(0.01, 100, p) if shape == "scaled" else np.ones(p)
    centers = (rng.normal(size=(k, p)) + offset) * scale
    X = centers[rng.integers(k, size=N)] + rng.normal(size=(N, p)) * scale / 2
    missing_shares = np.full(p, 0.2) if "gaps" in extras else None
    if "gaps" in extras:
        X[rng.random(X.shape) < 0.2] = np.nan
    kind = DiagonalCovariance if shape == "diagonal" else SphericalCovariance
    family = kind(scale, missing_shares=missing_shares)
    variances = 10 ** rng.uniform(-2, 1, (k, p) if shape == "diagonal" else k)
    if "codes" in extras:
        family = Mixed.of(family, LEVELS)
        centers = np.c_[centers, rng.dirichlet(np.ones(2), k), rng.dirichlet(np.ones(3), k)]
        # The codes 5 and 6 stand for a missing value and for an unseen one.
        X = np.c_[X, rng.choice([0, 1, 5], N), rng.choice([2, 3, 4, 6], N)]
    weights = rng.dirichlet(np.ones(k))
    models = ModelBatch(np.zeros(1), np.ones(1), weights[None], centers[None], variances[None])
    return family, models, X


def log_densities(family, models, X):
    """The (n, k) logs of weight times density, over the cells that each row has."""
    numeric = family.numeric
    p = numeric.p
    deviations = np.sqrt(models.shapes[0].reshape(models.k, -1)) * numeric.scale
    cells = norm.logpdf(X[:, None, :p], models.centers[0, :, :p], deviations)
    result = np.log(models.weights[0]) + np.nansum(cells, axis=2)
    log_shares = np.pad(np.log(models.centers[0, :, p:]), [(0, 0), (0, 2)])
    for codes in X[:, p:].T.astype(int):
        result += log_shares[:, codes].T
    return result


def assign_both_ways(family, models, X):
    """The screen's assignment, once it has been shown to be that of a table, bit for bit."""
    scorer = family.scorer(models, X.dtype)
    assert getattr(scorer, "complete", scorer).screen is not None
    screened = scorer.assign(X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diagonal_screen, "FEWEST_CLUSTERS", np.inf)
        # The rows with missing cells then take several tables.
        patch.setattr(marginals, "TABLE_LOSSES", 1000)
        from_table = family.scorer(models, X.dtype).assign(X)
    assert_array_equal(screened.labels, from_table.labels)
    assert_array_equal(screened.scores, from_table.scores)
    assert_array_equal(screened.ties, from_table.ties)
    return screened


@each_shape
@each_table
@pytest.mark.parametrize(("k", "p"), SIZES)
def test_each_row_takes_its_likeliest_cluster(shape, extras, k, p):
    family, models, X = problem(shape, extras, k, p, offset=1e4 if k % 2 else 0.0)
    assignment = assign_both_ways(family, models, X)
    expected = log_densities(family, models, X)
    has_cells = np.isfinite(X).any(axis=1)
    assert_array_equal(assignment.labels[0], np.where(has_cells, expected.argmax(axis=1), SKIPPED))
    complete = np.isfinite(X).all(axis=1)
    assert_allclose(assignment.scores[0, complete], expected.max(axis=1)[complete], atol=1e-7)


@each_shape
@each_table
def test_clusters_that_float32_cannot_tell_apart(shape, extras):
    family, models, X = problem(shape, extras, k=300, p=5)
    rng = np.random.default_rng(1)
    models = models.clusters(rng.integers(10, size=(1, 300)))
    models.centers[0, :, :5] *= 1 + rng.normal(size=(300, 5)) * 1e-8
    assert len(np.unique(assign_both_ways(family, models, X).labels)) > 20


@each_table
def test_two_clouds_far_apart(extras):
    """About any one origin, the features of one cloud cancel in all their digits."""
    family, models, X = problem("round", extras, k=128, p=4)
    models.centers[0, ::2, :4] += 1e5
    X[::2, :4] += 1e5
    labels = assign_both_ways(family, models, X).labels[0]
    has_numbers = np.isfinite(X[:, :4]).any(axis=1)
    expected = log_densities(family, models, X).argmax(axis=1)
    assert_array_equal(labels[has_numbers], expected[has_numbers])


@pytest.mark.parametrize("gap", [1, 3, 8, 50])
def test_a_tie_goes_to_the_lower_number_and_is_counted(gap):
    family, models, X = problem("round", "", k=200, p=3)
    originals = np.arange(200)
    originals[20 + gap] = 20
    models = models.clusters(originals[None])
    models.weights[0, [20, 20 + gap]] = 10
    assignment = assign_both_ways(family, models, X)
    assert 20 + gap not in assignment.labels
    assert assignment.ties[0] == np.count_nonzero(assignment.labels == 20) > 0


@each_shape
@each_table
def test_absurd_rows_and_empty_clusters(shape, extras):
    family, models, X = problem(shape, extras, k=100, p=3)
    models.weights[0, :40] = 0
    X[:6, :3] = 1.0
    X[:5, 1] = [1e9, -1e30, 1e100, 1e300, np.inf]
    X[5] = np.nan
    assignment = assign_both_ways(family, models, X)
    assert (assignment.labels[0, :3] >= 40).all()
    assert assignment.scores[0, 3] == LOWEST
    assert assignment.labels[0, 5] == SKIPPED


def test_an_absurd_row_with_a_category_and_a_missing_cell_scores_lowest():
    family, models, X = problem("round", "gaps and codes", k=40, p=3)
    X[0, :3] = [1e300, np.nan, 0.0]
    assert assign_both_ways(family, models, X).scores[0, 0] == LOWEST


def test_a_model_with_an_absurd_centre_has_no_screen():
    family, models, X = problem("round", "", k=100, p=3)
    models.centers[0, 7] = 1e30
    scorer = family.scorer(models, X.dtype)
    assert scorer.screen is None
    assert_array_equal(scorer.assign(X).labels[0], log_densities(family, models, X).argmax(axis=1))


@each_table
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_result_does_not_depend_on_the_rows_beside_it(extras, dtype):
    family, models, X = problem("scaled", extras, k=150, p=6)
    X = X.astype(float if "codes" in extras else dtype)
    whole = assign_both_ways(family, models, X)
    scorer = family.scorer(models, X.dtype)
    parts = [scorer.assign(part) for part in np.split(X, [0, 1, 34, 97])]
    assert_array_equal(np.hstack([part.labels for part in parts]), whole.labels)
    assert_array_equal(np.hstack([part.scores for part in parts]), whole.scores)
    assert_array_equal(scorer.assign(X, with_margins=True).scores, whole.scores)


def test_many_clusters_sum_their_rows():
    family, models, X = problem("diagonal", "", k=70, p=11)
    weights = np.arange(N) % 3.0
    edge = (-np.inf, N)
    moments = family.scorer(models, X.dtype).sweep(X, weights, np.arange(N), edge, edge).moments
    labels = log_densities(family, models, X).argmax(axis=1)
    members = np.eye(70)[labels].T * weights
    residuals = X - models.centers[0, labels]
    assert_allclose(moments.sums[0], members @ residuals, atol=1e-12)
    assert_allclose(moments.scatter[0, :, 0], members @ residuals**2, atol=1e-12)


def test_a_row_takes_the_likeliest_component_of_its_nearest_segment():
    family, models, X = problem("round", "", k=200, p=3)
    X[0] = np.nan
    centers = np.array([[-1.0, 0, 0], [1, 0, 0], [0, 1, 0], [99, 99, 99]])
    of_component = np.r_[np.arange(199) % 3, 3]
    family = replace(family, segments=Segments(centers, of_component))
    assignment = family.scorer(models, X.dtype).assign(X, with_margins=True)

    nearest = ((X[1:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    allowed = of_component == nearest[:, None]
    expected = np.where(allowed, log_densities(family, models, X[1:]), -np.inf)
    assert_array_equal(assignment.labels[0], np.r_[SKIPPED, expected.argmax(axis=1)])
    second, best = np.sort(expected, axis=1)[:, -2:].T
    assert_allclose(assignment.scores[0, 1:], best)
    assert_allclose(assignment.margins[0, 1:], best - second)


@pytest.mark.parametrize("p", [1, 5, 8, 19])
def test_a_table_of_distances_has_the_bits_of_k_means_scores(p):
    """Stored models with categories have thresholds that were taken from such scores."""
    family, models, X = problem("scaled", "", k=7, p=p)
    kmeans = Centers(family.scale)
    results = RowResults.labels_and_scores(N)
    scorer = kmeans.scorer(centers_only(models.centers), X.dtype)
    scorer.assign_with_codes(X, 0, NO_CODES, results)
    singly = kmeans.scorer(centers_only(models.centers).apart(), X.dtype).assign(X)
    assert_array_equal(results.scores, singly.scores.max(axis=0))
