"""The methods in plain NumPy, written from their formulas and sharing no code with the package."""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.special import logsumexp
from scipy.stats import chi2


@dataclass(frozen=True)
class Model:
    """Centres alone are (trimmed) k-means; with weights and covariances, TCLUST."""

    centers: np.ndarray
    weights: np.ndarray | None = None
    covariances: np.ndarray | None = None


@dataclass(frozen=True)
class Assignment:
    labels: np.ndarray  # -1 where trimmed
    scores: np.ndarray
    kept: np.ndarray  # the weight with which each row counts
    shares: np.ndarray  # (n, k): how that weight is divided among the clusters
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
    (k, p), kind = np.shape(estimator.cluster_centers_), estimator.covariance
    if kind == "lowrank":
        return np.array(
            [
                W.T @ W + np.diag(D)
                for W, D in zip(estimator.loadings_, estimator.noise_variances_, strict=True)
            ]
        )
    if kind == "spherical":
        units = np.ones(p) if estimator.scale_ is None else estimator.scale_
        return np.array([np.diag(variance * units**2) for variance in estimator.covariances_])
    if kind == "diag":
        return np.array([np.diag(variances) for variances in estimator.covariances_])
    return np.broadcast_to(estimator.covariances_, (k, p, p))


def squared_distances(X, centers):
    X = np.asarray(X, dtype=float)
    return np.stack([((X - center) ** 2).sum(axis=1) for center in centers], axis=1)


def squared_mahalanobis(X, model):
    X = np.asarray(X, dtype=float)
    whitened = [
        np.linalg.solve(np.linalg.cholesky(covariance), (X - center).T)
        for center, covariance in zip(model.centers, model.covariances, strict=True)
    ]
    return np.stack([(z**2).sum(axis=0) for z in whitened], axis=1)


def cluster_scores(X, model):
    """(n, k): minus the squared distance, or log(weight × normal density)."""
    if model.covariances is None:
        return -squared_distances(X, model.centers)
    with np.errstate(divide="ignore"):
        log_weights = np.log(model.weights)
    constant = X.shape[1] * math.log(2 * math.pi) + np.linalg.slogdet(model.covariances)[1]
    return log_weights - (constant + squared_mahalanobis(X, model)) / 2


def trim_count(n, alpha):
    """ceil(n·alpha), where a product within rounding of an integer is that integer."""
    product = n * alpha
    return (
        round(product)
        if math.isclose(product, round(product), rel_tol=1e-13)
        else math.ceil(product)
    )


def trim(scores, alpha, weights=None):
    """The weight that each row keeps, and which rows are trimmed whole. Worst first; on ties, later first."""
    weights = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=float)
    whole = np.all(weights == np.round(weights))
    amount = trim_count(weights.sum(), alpha) if whole else alpha * weights.sum()
    order = np.lexsort((-np.arange(len(scores)), scores))
    kept = np.empty(len(scores))
    kept[order] = np.clip(np.cumsum(weights[order]) - amount, 0, weights[order])
    trimmed = np.zeros(len(scores), dtype=bool)
    if amount > 0:
        trimmed[order[: np.argmax(kept[order] > 0)]] = True
    return kept, trimmed


def assign(X, model, alpha=0.0, sample_weight=None, soft=False):
    each = cluster_scores(X, model)
    best = each.argmax(axis=1)
    scores = logsumexp(each, axis=1) if soft else each.max(axis=1)
    shares = np.exp(each - scores[:, None]) if soft else np.eye(each.shape[1])[best]
    kept, trimmed = trim(scores, alpha, sample_weight)
    counted = kept > 0
    return Assignment(
        labels=np.where(trimmed, -1, best),
        scores=scores,
        kept=kept,
        shares=shares * kept[:, None],
        objective=float(kept[counted] @ scores[counted]),
        threshold=float(scores[counted].min()) if alpha > 0 else -math.inf,
    )


def restrict_eigenvalues(values, sizes, ratio):
    """Clip to [m, ratio·m], with the m that costs the least likelihood."""
    values = np.maximum(np.asarray(values, dtype=float), 0)
    sizes = np.asarray(sizes, dtype=float)
    d, n = values[sizes > 0], sizes[sizes > 0, None]
    if d.max() <= ratio * d.min():
        return np.where(sizes[:, None] > 0, values, d.mean())

    def candidate(t):
        low, high = d < t, d > ratio * t
        return (n * (d * low + d * high / ratio)).sum() / (n * (low | high)).sum()

    def loss(m):
        clipped = np.clip(d, m, ratio * m)
        return (n * (np.log(clipped) + d / clipped)).sum()

    edges = np.unique(np.concatenate([[0], d.ravel(), d.ravel() / ratio, [2 * d.max()]]))
    m = min((m for m in map(candidate, (edges[:-1] + edges[1:]) / 2) if m > 0), key=loss)
    return np.clip(values, m, ratio * m)


def restrict_determinants(values, sizes, ratio, shape_ratio):
    values = np.maximum(np.asarray(values, dtype=float), 0)
    p = values.shape[1]
    shapes = np.ones_like(values)
    for j, row in enumerate(values):
        if row.any():
            shape = restrict_eigenvalues([row], [1], shape_ratio)[0]
            shapes[j] = shape / np.exp(np.log(shape).mean())
    volumes = (values / shapes).mean(axis=1, keepdims=True)
    return restrict_eigenvalues(volumes, sizes, ratio ** (1 / p)) * shapes


def means(X, shares):
    return shares.T @ X / shares.sum(axis=0)[:, None]


def raw_covariances(X, shares):
    return np.array([np.cov(X.T, aweights=z, bias=True).reshape(X.shape[1], -1) for z in shares.T])


def spectra(raw, sizes, covariance="full", rank=None, loadings=None):
    """The eigenvalues and eigenvectors of the best unconstrained covariances of a kind.

    "lowrank" is probabilistic PCA. Given the last step's `loadings`, it sees `raw` only along those.
    """
    k, p, _ = raw.shape
    if covariance in ("diag", "spherical"):
        values = raw.diagonal(axis1=1, axis2=2)
        values = values if covariance == "diag" else values.mean(axis=1, keepdims=True) * np.ones(p)
        return values, np.tile(np.eye(p), (k, 1, 1))
    if covariance == "tied":
        raw = np.tile(np.average(raw, axis=0, weights=sizes), (k, 1, 1))
    if covariance != "lowrank":
        return np.linalg.eigh(raw)
    seen = raw
    if loadings is not None:
        axes = (loadings / np.linalg.norm(loadings, axis=2, keepdims=True)).mT
        seen = raw @ axes @ np.linalg.inv(axes.mT @ raw @ axes) @ axes.mT @ raw
    values, vectors = np.linalg.eigh(seen)
    for own, trace in zip(values, np.trace(raw, axis1=1, axis2=2), strict=True):
        for flat in range(p - rank, p + 1):
            own[:flat] = (trace - own[flat:].sum()) / flat
            if flat == p or own[flat] >= own[0]:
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
    values, vectors = spectra(raw, sizes, **kind)
    if restriction == "eigen":
        values = restrict_eigenvalues(values, sizes, max_ratio)
    else:
        values = restrict_determinants(values, sizes, max_ratio, max_shape_ratio)
    weights = np.full(len(sizes), 1 / len(sizes)) if equal_weights else sizes / sizes.sum()
    return Model(centers, weights, np.einsum("kij,kj,klj->kil", vectors, values, vectors))


def kmeans(X, centers, steps, alpha=0.0, sample_weight=None):
    """The model after so many (trimmed) Lloyd updates, and its assignment."""
    X = np.asarray(X, dtype=float)
    model = Model(np.asarray(centers, dtype=float))
    for _ in range(steps):
        shares, centers = assign(X, model, alpha, sample_weight).shares, model.centers.copy()
        filled = shares.any(axis=0)  # an empty cluster keeps its centre
        centers[filled] = means(X, shares[:, filled])
        model = Model(centers)
    return model, assign(X, model, alpha, sample_weight)


def tclust(X, start, steps, alpha=0.05, sample_weight=None, assignment="hard", **constraint):
    """The model after so many updates, and its assignment. From centres, the first one is k-means's."""
    X = np.asarray(X, dtype=float)
    model = start if isinstance(start, Model) else Model(np.asarray(start, dtype=float))
    soft = assignment == "soft"
    for _ in range(steps):
        assigned = assign(X, model, alpha, sample_weight, soft and model.covariances is not None)
        model = update(X, assigned.shares, **constraint)
    return model, assign(X, model, alpha, sample_weight, soft)


def plusplus_law(X, k, sample_weight=None):
    """The probability with which k-means++ draws each ordered tuple of k rows."""
    weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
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


# Rows with gaps. A cell is missing unless it is finite, and every row has at least one.


def marginal(row, model, j):
    """A row's squared distance and log of weight times density on its own cells, and EM's expectations."""
    has, center, covariance = np.isfinite(row), model.centers[j], model.covariances[j]
    block, step = covariance[np.ix_(has, has)], (row - center)[has]
    square, regression = (
        step @ np.linalg.solve(block, step),
        np.linalg.solve(block, covariance[has]),
    )
    loss = (has.sum() * math.log(2 * math.pi) + np.linalg.slogdet(block)[1] + square) / 2
    doubt = covariance - covariance[:, has] @ regression
    return square, math.log(model.weights[j]) - loss, center + step @ regression, doubt


def assign_partial(X, model, alpha=0.0, sample_weight=None, soft=False):
    """As `assign`. Scores rank the rows by how unlikely they are; the objective is that of their own cells."""
    X = np.asarray(X, dtype=float)
    (n, p), k, cells = X.shape, len(model.centers), np.isfinite(X).sum(axis=1)
    if model.covariances is None:
        each = -np.where(np.isfinite(X)[:, None], (X[:, None] - model.centers) ** 2, 0).sum(axis=2)
        best, terms = each.argmax(axis=1), each.max(axis=1)
        scores = terms * chi2.isf(alpha, p) / chi2.isf(alpha, cells) if alpha else terms
    else:
        squares, each = np.array(
            [[marginal(row, model, j)[:2] for j in range(k)] for row in X]
        ).transpose(2, 0, 1)
        best, terms = each.argmax(axis=1), logsumexp(each, axis=1) if soft else each.max(axis=1)
        normal = (np.cbrt(squares[np.arange(n), best] / cells) - 1 + 2 / (9 * cells)) / np.sqrt(
            2 / (9 * cells)
        )
        alike = p * (1 - 2 / (9 * p) + normal * math.sqrt(2 / (9 * p))) ** 3
        scores = (
            cluster_scores(model.centers, model).diagonal()[best]
            - alike / 2
            + terms
            - each.max(axis=1)
        )
    shares = np.exp(each - terms[:, None]) if soft else np.eye(k)[best]
    kept, trimmed = trim(scores, alpha, sample_weight)
    threshold = scores[kept > 0].min() if alpha else -math.inf
    return Assignment(
        np.where(trimmed, -1, best), scores, kept, shares * kept[:, None], kept @ terms, threshold
    )


def update_partial(X, model, shares, **options):
    """The M-step from the cells that the rows have."""
    X, sizes = np.asarray(X, dtype=float), shares.sum(axis=0)
    if model.covariances is None:
        return Model(shares.T @ np.where(np.isfinite(X), X, 0) / (shares.T @ np.isfinite(X)))
    centers, raw = [], []
    for j, z in enumerate(shares.T):
        rows, doubts = map(np.array, zip(*(marginal(row, model, j)[2:] for row in X), strict=True))
        centers.append(np.average(rows, axis=0, weights=z))
        raw.append(np.cov(rows.T, aweights=z, bias=True) + np.average(doubts, axis=0, weights=z))
    return constrained(np.array(centers), np.array(raw), sizes, **options)
