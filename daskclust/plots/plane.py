"""The plane on which rows of many columns are drawn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from daskclust.explain.influence import MOST_COMPARED, pooled_covariance
from daskclust.explain.names import readable_columns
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


def discriminant(model: Any, points: Array, columns: list[str]) -> Plane:
    """Fisher's discriminant coordinates: where the centres differ most, in units of the clusters' spread.

    For k-means that unit is the model's own distance, so these are the principal axes of the centres. Where
    the centres span no plane, it is completed by the directions in which the complete rows `points` spread most.
    """
    origin, sizes, unit = np.median(points, axis=0), model.sizes, model.shown_family.scale
    rows = (points[:: -(-len(points) // 1000)] - origin) / unit
    centers = (model.shown.centers[0] - origin) / unit
    if (whitening := _whitening(model, rows, centers[sizes > 0])) is not None:
        rows, centers = rows @ whitening, centers @ whitening
    width, lengths = rows.shape[1], np.linalg.norm(rows, axis=1)
    far = reach(lengths)
    near = (np.linalg.norm(centers, axis=1) <= far) & (sizes > 0)
    between = np.empty((0, width))
    if near.sum() > 1:
        steps = centers[near] - np.average(centers[near], axis=0, weights=sizes[near])
        between = principal_directions(steps * np.sqrt(sizes[near, None]))[: near.sum() - 1]
    found = between
    if len(found) < 2:
        rows = rows[lengths <= far]
        spread = principal_directions(rows - rows @ between.T @ between)
        # Two of the columns' own axes stand by, for rows that lie on one line or in one point.
        found = np.linalg.qr(np.vstack([between, spread, np.eye(2, width)]).T)[0].T[:2]

    loadings = found.T if whitening is None else whitening @ found.T
    strengths = loadings * (1 if whitening is None else _spreads(points / unit)[:, None])
    loadings = loadings * np.sign(loadings[np.abs(strengths).argmax(axis=0), [0, 1]])
    kinds = ["discriminant"] * len(between) + ["direction"] * 2
    readable = set(readable_columns(model))
    names = [f"{kinds[i]} {i + 1}{_mostly(strengths[:, i], columns, readable)}" for i in range(2)]
    return Plane(origin, loadings / unit[:, None], names)


def reach(distances: Array) -> float:
    """The distance beyond which a point would shrink the others to a dot, as a fill value does."""
    distances = distances[np.isfinite(distances) & (distances > 0)]
    if not distances.size:
        return 0.0
    median, most = np.quantile(distances, [0.5, 0.95], method="lower")
    return float(min(1e6 * median, 100 * most))


def _whitening(model: Any, rows: Array, centers: Array) -> Array | None:
    """A (p, q) map of scaled rows under which the pooled covariance is the identity; None if there is none.

    Of many columns it keeps only the space in which the centres and the rows spread most.
    """
    family, models = model.shown_family, model.shown
    if not family.has_shapes:
        return None
    if family.p <= MOST_COMPARED:
        space = np.eye(family.p)
    else:
        both = np.vstack([centers, rows])
        # Rows are scaled alike, so that no far one decides the axes.
        both = both / np.maximum(np.abs(both).max(axis=1, keepdims=True), 1e-300)
        axes = [
            principal_directions(part, MOST_COMPARED // 2)
            for part in np.split(both, [len(centers)])
        ]
        space = np.linalg.qr(np.vstack([*axes, np.eye(2, family.p)]).T)[0]
    pooled: Any = pooled_covariance(models, family, space / family.scale[:, None])
    spreads = np.sqrt(pooled.diagonal())
    root = np.linalg.cholesky(pooled / np.outer(spreads, spreads) + 1e-12 * np.eye(len(spreads)))
    return solve_triangular(root, (space / spreads).T, lower=True).T


def _spreads(points: Array) -> Array:
    """Each column's interquartile range; where that is 0, the smallest of the others."""
    spreads = np.subtract(*np.quantile(points, [0.75, 0.25], axis=0))
    return np.maximum(spreads, spreads[spreads > 0].min() if spreads.any() else 1.0)


def principal_directions(points: Array, most: int = 2) -> Array:
    """Principal directions about zero, without those along which nothing varies."""
    if not points.any():
        return points[:0]
    points = points / np.abs(points).max()
    if (
        min(points.shape) > most + 10
    ):  # subspace iteration, which spares a decomposition of the whole
        basis = points @ np.random.default_rng(0).normal(size=(points.shape[1], most + 10))
        for _ in range(4):
            basis = points @ (points.T @ np.linalg.qr(basis)[0])
        points = np.linalg.qr(basis)[0].T @ points
    _, strengths, directions = np.linalg.svd(points, full_matrices=False)
    return directions[strengths > 1e-9 * strengths[0]][:most]


def _mostly(loadings: Array, columns: list[str], readable: set[int]) -> str:
    shares = loadings**2 / (loadings**2).sum()
    first, second = np.argsort(-shares)[:2]
    if not {first, second} <= readable:
        return ""
    if shares[first] > 0.7:
        return f" (mostly {short(columns[first], 32)})"
    return f" ({short(columns[first], 18)}, {short(columns[second], 18)}, …)"
