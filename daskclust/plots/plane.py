"""The plane on which points of many columns are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.linalg import solve_triangular

from daskclust.explain.columns import column_titles, readable_columns
from daskclust.explain.influence import MOST_COMPARED, column_basis, pooled_covariance
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.plots.style import short
from daskclust.plots.view import reach

# The directions in which the points spread are found from at most this many of them.
MOST_POINTS = 1000
# An axis is "mostly" one column if that has more than this share of its squared loadings.
MOSTLY = 0.7
# Subspace iteration carries this many more directions than are wanted, to find those accurately.
SPARE_DIRECTIONS = 10
# It takes this many steps.
SUBSPACE_STEPS = 4


@dataclass(frozen=True)
class Plane:
    """A plane, or a line, on which a point x lies at (x - origin) @ basis.

    Attributes
    ----------
    origin : ndarray of shape (n_features,)
    basis : ndarray of shape (n_features, n_axes)
    names : list of str
        The label of each axis.
    columns : sequence of int
        The position of each axis's column, or none if the axes mix columns.
    """

    origin: Array
    basis: Array
    names: list[str]
    columns: Sequence[int] = ()

    def project(self, points: Array) -> Array:
        """The points' places on the plane."""
        return (points - self.origin) @ self.basis


def plane_of_columns(model: Model, columns: list[int]) -> Plane:
    """The plane of one or two of the features, as the model sees them."""
    n_features = model.schema.n_features
    names = [short(_axis_name(model, column)) for column in columns]
    return Plane(np.zeros(n_features), column_basis(n_features, columns), names, columns)


def discriminant_plane(model: Model, points: Array) -> Plane:
    """Fisher's discriminant coordinates: where the centres differ most, in units of their spread.

    For k-means that unit is the model's own distance, so these are the principal axes of the
    centres. If the centres span no plane, it is completed by the directions in which `points`
    spread most. Those must have no missing cell. Only the numbers that shape the clusters count.
    """
    varying = model.schema.varying
    points = points[:, varying]
    origin = np.median(points, axis=0)
    units = model.shown_family.scale[varying]
    stride = ceil(len(points) / MOST_POINTS)
    sample = (points[::stride] - origin) / units
    centers = (model.shown.centers[0][:, varying] - origin) / units
    whitening = _whitening(model, sample, centers[model.sizes > 0])

    if whitening is None:
        directions, n_discriminants = _two_directions(sample, centers, model.sizes)
        loadings = directions.T
        strengths = loadings
    else:
        directions, n_discriminants = _two_directions(
            sample @ whitening, centers @ whitening, model.sizes
        )
        loadings = whitening @ directions.T
        # Whitening gives a narrow column a large loading, which says nothing of its influence.
        strengths = loadings * _spreads(points / units)[:, None]

    # Each axis is turned so that its strongest column rises along it.
    strongest = np.abs(strengths).argmax(axis=0)
    loadings = loadings * np.sign(loadings[strongest, [0, 1]])
    names = []
    for axis in range(2):
        kind = "discriminant" if axis < n_discriminants else "direction"
        names.append(f"{kind} {axis + 1}{_main_columns(model, strengths[:, axis])}")
    basis = _on_all_features(model, loadings / units[:, None])
    return Plane(_on_all_features(model, origin), basis, names)


def _on_all_features(model: Model, values: Array) -> Array:
    """A line of `values` for each number that shapes the clusters, and zeros for the others."""
    widened = np.zeros((model.schema.n_features, *values.shape[1:]))
    widened[model.schema.varying] = values
    return widened


def principal_directions(points: Array, most: int = 2) -> Array:
    """The principal directions about zero, as rows, without those along which nothing varies."""
    if not points.any():
        return points[:0]
    points = points / np.abs(points).max()
    n_carried = most + SPARE_DIRECTIONS
    if min(points.shape) > n_carried:
        points = _condensed(points, n_carried)
    _, strengths, directions = np.linalg.svd(points, full_matrices=False)
    return directions[strengths > 1e-9 * strengths[0]][:most]


def _condensed(points: Array, n_rows: int) -> Array:
    """A few rows with the leading directions of `points`, found by subspace iteration."""
    basis = points @ np.random.default_rng(0).normal(size=(points.shape[1], n_rows))
    for _ in range(SUBSPACE_STEPS):
        basis = points @ (points.T @ _orthonormal(basis))
    return _orthonormal(basis).T @ points


def _orthonormal(columns: Array) -> Array:
    return np.linalg.qr(columns).Q


def _axis_name(model: Model, column: int) -> str:
    """A column as the model sees it, such as "price (log scale)"."""
    name = column_titles(model)[column]
    transform = model.schema.transform_of_column().get(column)
    if transform is not None:
        function, _, _ = transform.partition(":")
        name = f"{name} ({function} scale)"
    return f"{name} / length" if model.schema.unit_length else name


def _two_directions(points: Array, centers: Array, sizes: Array) -> tuple[Array, int]:
    """Two orthonormal directions as rows, and how many of them run between the centres."""
    width = points.shape[1]
    lengths = np.linalg.norm(points, axis=1)
    farthest = reach(lengths)
    is_near = (np.linalg.norm(centers, axis=1) <= farthest) & (sizes > 0)
    between = _directions_between(centers[is_near], sizes[is_near])
    if len(between) == 2:
        return between, 2

    points = points[lengths <= farthest]
    spread = principal_directions(points - points @ between.T @ between)
    # Two of the columns' own axes stand by, for points that lie on one line or in one place.
    candidates = np.vstack([between, spread, np.eye(2, width)])
    return _orthonormal(candidates.T).T[:2], len(between)


def _directions_between(centers: Array, sizes: Array) -> Array:
    """Up to two directions in which the centres differ most."""
    if len(centers) < 2:
        return np.empty((0, centers.shape[1]))
    steps = centers - np.average(centers, axis=0, weights=sizes)
    # Two centres span one direction, and any other would come from rounding.
    return principal_directions(steps * np.sqrt(sizes[:, None]))[: len(centers) - 1]


def _whitening(model: Model, points: Array, centers: Array) -> Array | None:
    """A linear map of scaled points that makes the pooled covariance the identity, if there is one.

    Of many columns it keeps only the space in which the centres and the points spread most.
    """
    family = model.shown_family
    if not family.scores_are_log_densities:
        return None
    width = points.shape[1]
    space = np.eye(width) if width <= MOST_COMPARED else _leading_space(points, centers)
    pooled = pooled_covariance(model, _on_all_features(model, space) / family.scale[:, None])
    assert pooled is not None
    spreads = np.sqrt(pooled.diagonal())
    # The correlations are factorised, since the variances may differ by many orders of magnitude.
    correlations = pooled / np.outer(spreads, spreads) + 1e-12 * np.eye(len(spreads))
    return solve_triangular(np.linalg.cholesky(correlations), (space / spreads).T, lower=True).T


def _leading_space(points: Array, centers: Array) -> Array:
    """Orthonormal columns that span the leading directions of the centres and of the points."""
    directions = []
    for rows in (centers, points):
        # The rows are brought to one size, so that no far one decides the directions.
        sizes = np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)
        directions.append(principal_directions(rows / sizes, MOST_COMPARED // 2))
    return _orthonormal(np.vstack([*directions, np.eye(2, points.shape[1])]).T)


def _spreads(points: Array) -> Array:
    """Each column's interquartile range; where that is 0, the smallest of the others."""
    upper, lower = np.quantile(points, [0.75, 0.25], axis=0)
    spreads = upper - lower
    least = spreads[spreads > 0].min() if spreads.any() else 1.0
    return np.maximum(spreads, least)


def _main_columns(model: Model, strengths: Array) -> str:
    """The end of an axis's label, such as " (mostly price)". An embedding gives none."""
    shares = strengths**2 / (strengths**2).sum()
    first, second = model.schema.varying[np.argsort(-shares)[:2]]
    if not {first, second} <= set(readable_columns(model)):
        return ""
    titles = column_titles(model)
    if shares.max() > MOSTLY:
        return f" (mostly {short(titles[first], 32)})"
    return f" ({short(titles[first], 18)}, {short(titles[second], 18)}, …)"
