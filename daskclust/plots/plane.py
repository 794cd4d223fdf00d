"""The plane on which rows of many columns are drawn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.utils.extmath import randomized_svd

from daskclust.estimators.digest import Digest
from daskclust.maths.records import Array
from daskclust.plots.style import short


@dataclass(frozen=True)
class Plane:
    """A row x lies at (x - origin) @ basis."""

    origin: Array  # (p,)
    basis: Array  # (p, 2), or (p, 1) for a line
    names: list[str]

    def __call__(self, values: Array) -> Array:
        return (values - self.origin) @ self.basis


def of_columns(names: list[str], chosen: list[int]) -> Plane:
    basis = np.equal.outer(np.arange(len(names)), chosen).astype(float)
    return Plane(np.zeros(len(names)), basis, [short(names[a]) for a in chosen])


def discriminant(model: Any, digest: Digest) -> Plane:
    """Fisher's discriminant coordinates: where the centres differ most, in units of the clusters' spread.

    For k-means that unit is the model's own distance, so these are the principal axes of the centres. Where
    the centres span no plane, it is completed by the directions in which the rows spread most.
    """
    sizes, origin = model.cluster_sizes_, np.median(digest.values, axis=0)
    unit, root = _metric(model)

    def whitened(values: Array) -> Array:
        steps = (values - origin) / unit
        return steps if root is None else solve_triangular(root, steps.T, lower=True, check_finite=False).T

    rows, centers = (
        whitened(digest.values[:: -(-len(digest.values) // 1000)]),
        whitened(model.cluster_centers_),
    )
    lengths = np.linalg.norm(rows, axis=1)
    far = reach(lengths)
    near = (np.linalg.norm(centers, axis=1) <= far) & (sizes > 0)
    between = np.empty((0, len(origin)))
    if near.sum() > 1:
        steps = centers[near] - np.average(centers[near], axis=0, weights=sizes[near])
        between = _directions(steps * np.sqrt(sizes[near, None]))[: near.sum() - 1]
    found = between
    if len(found) < 2:
        rows = rows[lengths <= far]
        spread = _directions(rows - rows @ between.T @ between)
        # Two of the columns' own axes stand by, for rows that lie on one line or in one point.
        found = np.linalg.qr(np.vstack([between, spread, np.eye(2, len(origin))]).T)[0].T[:2]

    loadings = found.T if root is None else solve_triangular(root, found.T, lower=True, trans="T")
    loadings = loadings * np.sign(loadings[np.abs(loadings).argmax(axis=0), [0, 1]])
    kinds = ["discriminant"] * len(between) + ["direction"] * 2
    names = [f"{kinds[i]} {i + 1} ({_mostly(loadings[:, i], digest.columns)})" for i in range(2)]
    return Plane(origin, loadings / unit[:, None], names)


def reach(distances: Array) -> float:
    """The distance beyond which a point would shrink the others to a dot, as a fill value does."""
    distances = distances[np.isfinite(distances) & (distances > 0)]
    if not distances.size:
        return 0.0
    median, most = np.quantile(distances, [0.5, 0.95], method="lower")
    return float(min(1e6 * median, 100 * most))


def _metric(model: Any) -> tuple[Array, Array | None]:
    """Each column's unit, and the Cholesky factor of the pooled covariance in those units."""
    if not hasattr(model, "covariances_"):
        return np.ones(model.n_features_in_) if model.scale_ is None else model.scale_, None
    pooled = np.tensordot(model.cluster_sizes_ / model.cluster_sizes_.sum(), model.covariances_, 1)
    unit = np.sqrt(pooled.diagonal())
    return unit, np.linalg.cholesky(pooled / np.outer(unit, unit) + 1e-12 * np.eye(len(unit)))


def _directions(points: Array) -> Array:
    """Up to two principal directions about zero, without those along which nothing varies."""
    if not points.any():
        return points[:0]
    _, strengths, directions = randomized_svd(points / np.abs(points).max(), 2, random_state=0)
    return directions[strengths > 1e-9 * strengths[0]]


def _mostly(loadings: Array, columns: list[str]) -> str:
    shares = loadings**2 / (loadings**2).sum()
    first, second = np.argsort(-shares)[:2]
    if shares[first] > 0.7:
        return f"mostly {short(columns[first], 32)}"
    return f"{short(columns[first], 18)}, {short(columns[second], 18)}, …"
