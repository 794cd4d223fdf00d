"""The methods in plain NumPy, written from their formulas and sharing no code with the package."""

import math
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chi2


@dataclass(frozen=True)
class Model:
    """Centres alone are (trimmed) k-means. With weights and covariances, they are TCLUST."""

    centers: np.ndarray
    weights: np.ndarray | None = None
    covariances: np.ndarray | None = None


@dataclass(frozen=True)
class Assignment:
    """What a model makes of n rows."""

    labels: np.ndarray  # A trimmed row has the label -1.
    scores: np.ndarray
    kept: np.ndarray  # The weight with which each row counts.
    shares: np.ndarray  # (n, k) How that weight is divided among the clusters.
    objective: float
    threshold: float


def of(estimator):
    """The parameters of a fitted estimator."""
    centers = np.asarray(estimator.cluster_centers_, dtype=float)
    if not hasattr(estimator, "weights_"):
        return Model(centers)
    return Model(centers, estimator.weights_, matrices_of(estimator))


def matrices_of(estimator):
    """A fitted TCLUST's covariances as k matrices, in the data's units."""
    k, p = np.shape(estimator.cluster_centers_)
    if estimator.covariance == "lowrank":
        parts = zip(estimator.loadings_, estimator.noise_variances_, strict=True)
        return np.array([loadings.T @ loadings + np.diag(noise) for loadings, noise in parts])
    if estimator.covariance == "spherical":
        scale = np.ones(p) if estimator.scale_ is None else estimator.scale_
        return np.array([np.diag(variance * scale**2) for variance in estimator.covariances_])
    if estimator.covariance == "diag":
        return np.array([np.diag(variances) for variances in estimator.covariances_])
    return np.broadcast_to(estimator.covariances_, (k, p, p))


# Assignment


def squared_distances(X, centers):
    """The (n, k) squared distances from rows to centres."""
    X = np.asarray(X, dtype=float)
    return np.stack([((X - center) ** 2).sum(axis=1) for center in centers], axis=1)


def squared_mahalanobis(X, model):
    """The (n, k) squared Mahalanobis distances from rows to clusters."""
    X = np.asarray(X, dtype=float)
    squares = []
    for center, covariance in zip(model.centers, model.covariances, strict=True):
        whitened = np.linalg.solve(np.linalg.cholesky(covariance), (X - center).T)
        squares.append((whitened**2).sum(axis=0))
    return np.stack(squares, axis=1)


def cluster_scores(X, model):
    """The (n, k) scores: minus the squared distance, or the log of weight times normal density."""
    if model.covariances is None:
        return -squared_distances(X, model.centers)
    with np.errstate(divide="ignore"):
        log_weights = np.log(model.weights)
    log_determinants = np.linalg.slogdet(model.covariances).logabsdet
    constants = X.shape[1] * math.log(2 * math.pi) + log_determinants
    return log_weights - (constants + squared_mahalanobis(X, model)) / 2


def trim_count(n, alpha):
    """ceil(n·alpha), where a product within rounding of an integer is that integer."""
    product = n * alpha
    if math.isclose(product, round(product), rel_tol=1e-13):
        return round(product)
    return math.ceil(product)


def _row_weights(n, sample_weight):
    return np.ones(n) if sample_weight is None else np.asarray(sample_weight, dtype=float)


def trim(scores, alpha, weights=None):
    """The weight that each row keeps, and which rows are trimmed whole.

    The lowest scores go first, and among equal scores the later rows.
    """
    n = len(scores)
    weights = _row_weights(n, weights)
    are_whole = np.all(weights == np.round(weights))
    budget = trim_count(weights.sum(), alpha) if are_whole else alpha * weights.sum()
    worst_first = np.lexsort((-np.arange(n), scores))
    kept = np.empty(n)
    kept[worst_first] = np.clip(np.cumsum(weights[worst_first]) - budget, 0, weights[worst_first])
    is_trimmed = np.zeros(n, dtype=bool)
    if budget > 0:
        n_trimmed = np.argmax(kept[worst_first] > 0)
        is_trimmed[worst_first[:n_trimmed]] = True
    return kept, is_trimmed


def _row_scores(table, soft):
    """Each row's score, from the (n, k) table of its scores in the clusters."""
    return logsumexp(table, axis=1) if soft else table.max(axis=1)


def _assignment(table, ranking_scores, alpha, sample_weight, soft):
    """Labels, shares and the objective come from `table`. Rows are trimmed by `ranking_scores`."""
    best = table.argmax(axis=1)
    terms = _row_scores(table, soft)
    shares = np.exp(table - terms[:, None]) if soft else np.eye(table.shape[1])[best]
    kept, is_trimmed = trim(ranking_scores, alpha, sample_weight)
    counts = kept > 0
    return Assignment(
        labels=np.where(is_trimmed, -1, best),
        scores=ranking_scores,
        kept=kept,
        shares=shares * kept[:, None],
        objective=float(kept[counts] @ terms[counts]),
        threshold=float(ranking_scores[counts].min()) if alpha > 0 else -math.inf,
    )


def assign(X, model, alpha=0.0, sample_weight=None, soft=False):
    """Give each row its best cluster, and trim the share `alpha`."""
    table = cluster_scores(X, model)
    return _assignment(table, _row_scores(table, soft), alpha, sample_weight, soft)


# Constraints


def restrict_eigenvalues(values, sizes, ratio):
    """Clip the (k, p) eigenvalues to [m, ratio·m], with the m that costs the least likelihood."""
    values = np.maximum(np.asarray(values, dtype=float), 0)
    sizes = np.asarray(sizes, dtype=float)
    # Only the clusters that have rows count. Their eigenvalues are d, and their sizes n.
    d = values[sizes > 0]
    n = sizes[sizes > 0, None]
    if d.max() <= ratio * d.min():
        return np.where(sizes[:, None] > 0, values, d.mean())

    def stationary_point(bound):
        """The best m, if the values that are clipped are those that this bound would clip."""
        too_low = d < bound
        too_high = d > ratio * bound
        clipped_values = np.where(too_low, d, 0) + np.where(too_high, d / ratio, 0)
        return (n * clipped_values).sum() / np.where(too_low | too_high, n, 0).sum()

    def loss(m):
        clipped = np.clip(d, m, ratio * m)
        return (n * (np.log(clipped) + d / clipped)).sum()

    # Between two neighbouring edges, the same values are clipped.
    edges = np.unique(np.concatenate([[0], d.ravel(), d.ravel() / ratio, [2 * d.max()]]))
    middles = (edges[:-1] + edges[1:]) / 2
    candidates = [m for m in map(stationary_point, middles) if m > 0]
    best = min(candidates, key=loss)
    return np.clip(values, best, ratio * best)


def restrict_determinants(values, sizes, ratio, shape_ratio):
    """Bound the ratio of the clusters' determinants, and that of each cluster's own eigenvalues."""
    values = np.maximum(np.asarray(values, dtype=float), 0)
    p = values.shape[1]
    shapes = np.ones_like(values)
    for j, cluster_values in enumerate(values):
        if cluster_values.any():
            shape = restrict_eigenvalues([cluster_values], [1], shape_ratio)[0]
            geometric_mean = np.exp(np.log(shape).mean())
            shapes[j] = shape / geometric_mean
    volumes = (values / shapes).mean(axis=1, keepdims=True)
    return restrict_eigenvalues(volumes, sizes, ratio ** (1 / p)) * shapes


# Updates


def means(X, shares):
    """The (k, p) weighted means of the clusters."""
    return shares.T @ X / shares.sum(axis=0)[:, None]


def raw_covariances(X, shares):
    """The (k, p, p) weighted covariances of the clusters, with no constraint."""
    p = X.shape[1]
    return np.array([np.cov(X.T, aweights=column, bias=True).reshape(p, p) for column in shares.T])


def spectra(raw, sizes, covariance="full", rank=None, loadings=None):
    """The eigenvalues and eigenvectors of the best unconstrained covariances of a kind."""
    k, p, _ = raw.shape
    variances = raw.diagonal(axis1=1, axis2=2)
    identities = np.tile(np.eye(p), (k, 1, 1))
    if covariance == "diag":
        return variances, identities
    if covariance == "spherical":
        return variances.mean(axis=1, keepdims=True).repeat(p, axis=1), identities
    if covariance == "tied":
        pooled = np.average(raw, axis=0, weights=sizes)
        return np.linalg.eigh(np.tile(pooled, (k, 1, 1)))
    if covariance == "lowrank":
        return _low_rank_spectra(raw, rank, loadings)
    return np.linalg.eigh(raw)


def _low_rank_spectra(raw, rank, loadings):
    """Probabilistic PCA. Given the last step's `loadings`, it sees `raw` only along those."""
    p = raw.shape[1]
    seen = raw
    if loadings is not None:
        axes = (loadings / np.linalg.norm(loadings, axis=2, keepdims=True)).mT
        seen = raw @ axes @ np.linalg.inv(axes.mT @ raw @ axes) @ axes.mT @ raw
    values, vectors = np.linalg.eigh(seen)
    for ascending, trace in zip(values, np.trace(raw, axis1=1, axis2=2), strict=True):
        # The noise is the mean of what the factors leave. A factor that is below it joins it.
        for n_noisy in range(p - rank, p + 1):
            noise = (trace - ascending[n_noisy:].sum()) / n_noisy
            ascending[:n_noisy] = noise
            if n_noisy == p or ascending[n_noisy] >= noise:
                break
    return values, vectors


def update(X, shares, **options):
    """TCLUST's constrained M-step. No cluster may be empty."""
    return constrained(means(X, shares), raw_covariances(X, shares), shares.sum(axis=0), **options)


def constrained(
    centers,
    raw,
    sizes,
    max_ratio=12.0,
    restriction="eigen",
    max_shape_ratio=1e10,
    equal_weights=False,
    **kind,
):
    """The best model that keeps the constraint. `kind` holds the options of `spectra`."""
    values, vectors = spectra(raw, sizes, **kind)
    if restriction == "eigen":
        values = restrict_eigenvalues(values, sizes, max_ratio)
    else:
        values = restrict_determinants(values, sizes, max_ratio, max_shape_ratio)
    weights = np.full(len(sizes), 1 / len(sizes)) if equal_weights else sizes / sizes.sum()
    return Model(centers, weights, np.einsum("kij,kj,klj->kil", vectors, values, vectors))


# Whole fits


def kmeans(X, centers, steps, alpha=0.0, sample_weight=None):
    """The model after so many (trimmed) Lloyd updates, and its assignment."""
    X = np.asarray(X, dtype=float)
    model = Model(np.asarray(centers, dtype=float))
    for _ in range(steps):
        shares = assign(X, model, alpha, sample_weight).shares
        # An empty cluster keeps its centre.
        has_rows = shares.any(axis=0)
        centers = model.centers.copy()
        centers[has_rows] = means(X, shares[:, has_rows])
        model = Model(centers)
    return model, assign(X, model, alpha, sample_weight)


def tclust(X, start, steps, alpha=0.05, sample_weight=None, assignment="hard", **constraint):
    """The model after so many updates, and its assignment.

    If the start is only centres, the first assignment is that of k-means.
    """
    X = np.asarray(X, dtype=float)
    model = start if isinstance(start, Model) else Model(np.asarray(start, dtype=float))
    soft = assignment == "soft"
    for _ in range(steps):
        has_covariances = model.covariances is not None
        assigned = assign(X, model, alpha, sample_weight, soft and has_covariances)
        model = update(X, assigned.shares, **constraint)
    return model, assign(X, model, alpha, sample_weight, soft)


def plusplus_law(X, k, sample_weight=None):
    """The probability with which k-means++ draws each ordered tuple of k rows."""
    weights = _row_weights(len(X), sample_weight)
    distances = squared_distances(X, X)
    law = {}
    for rows in permutations(range(len(X)), k):
        chance = weights[rows[0]] / weights.sum()
        for i in range(1, k):
            mass = weights * distances[:, rows[:i]].min(axis=1)
            chance *= mass[rows[i]] / mass.sum()
        if chance > 0:
            law[rows] = chance
    return law


# Rows with missing cells. A cell is missing unless it is finite, and every row has at least one.


class Marginal(NamedTuple):
    """What one cluster makes of the cells that a row has."""

    square: float  # The squared Mahalanobis distance.
    score: float  # The log of weight times density.
    mean: np.ndarray  # The expectation of the whole row, given those cells.
    covariance: np.ndarray  # The covariance of the whole row, given those cells.


def marginal(row, model, j):
    """The `Marginal` of a row in cluster j."""
    present = np.isfinite(row)
    center = model.centers[j]
    covariance = model.covariances[j]
    block = covariance[np.ix_(present, present)]
    residual = (row - center)[present]
    square = residual @ np.linalg.solve(block, residual)
    constant = present.sum() * math.log(2 * math.pi) + np.linalg.slogdet(block).logabsdet
    regression = np.linalg.solve(block, covariance[present])
    return Marginal(
        square=square,
        score=math.log(model.weights[j]) - (constant + square) / 2,
        mean=center + residual @ regression,
        covariance=covariance - covariance[:, present] @ regression,
    )


def assign_partial(X, model, alpha=0.0, sample_weight=None, soft=False):
    """As `assign`. Scores rank the rows by how unlikely they are, whatever cells they lack.

    The objective is that of the cells that they have.
    """
    X = np.asarray(X, dtype=float)
    if model.covariances is None:
        table, scores = _partial_kmeans_scores(X, model, alpha)
    else:
        table, scores = _partial_gaussian_scores(X, model, soft)
    return _assignment(table, scores, alpha, sample_weight, soft)


def _partial_kmeans_scores(X, model, alpha):
    """The (n, k) scores on the rows' own cells, and the scores by which rows are ranked."""
    present = np.isfinite(X)
    table = -np.where(present[:, None], (X[:, None] - model.centers) ** 2, 0).sum(axis=2)
    scores = table.max(axis=1)
    if alpha:
        scores = scores * chi2.isf(alpha, X.shape[1]) / chi2.isf(alpha, present.sum(axis=1))
    return table, scores


def _partial_gaussian_scores(X, model, soft):
    """The (n, k) scores on the rows' own cells, and the scores by which rows are ranked."""
    n, p = X.shape
    k = len(model.centers)
    squares = np.empty((n, k))
    table = np.empty((n, k))
    for i, j in np.ndindex(n, k):
        squares[i, j], table[i, j], _, _ = marginal(X[i], model, j)
    best = table.argmax(axis=1)

    # By Wilson and Hilferty, go from χ²(cells) to a standard normal, and from there to χ²(p).
    cells = np.isfinite(X).sum(axis=1)
    variance = 2 / (9 * cells)
    normal = (np.cbrt(squares[np.arange(n), best] / cells) - 1 + variance) / np.sqrt(variance)
    complete_variance = 2 / (9 * p)
    complete_squares = p * (1 - complete_variance + normal * math.sqrt(complete_variance)) ** 3

    at_centers = cluster_scores(model.centers, model).diagonal()
    from_other_clusters = _row_scores(table, soft) - table.max(axis=1)
    return table, at_centers[best] - complete_squares / 2 + from_other_clusters


def update_partial(X, model, shares, **options):
    """The M-step from the cells that the rows have."""
    X = np.asarray(X, dtype=float)
    if model.covariances is None:
        present = np.isfinite(X)
        return Model(shares.T @ np.where(present, X, 0) / (shares.T @ present))
    centers = []
    raw = []
    for j, weights in enumerate(shares.T):
        marginals = [marginal(row, model, j) for row in X]
        completed = np.array([of_row.mean for of_row in marginals])
        covariances = np.array([of_row.covariance for of_row in marginals])
        centers.append(np.average(completed, axis=0, weights=weights))
        between_rows = np.cov(completed.T, aweights=weights, bias=True)
        raw.append(between_rows + np.average(covariances, axis=0, weights=weights))
    return constrained(np.array(centers), np.array(raw), shares.sum(axis=0), **options)
