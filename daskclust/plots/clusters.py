"""The clusters, with their ellipses and the trimmed rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Ellipse
from scipy.spatial import KDTree

from daskclust.explain.digest import Digest
from daskclust.explain.influence import largest
from daskclust.explain.names import column_titles
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.transforms import Transforms
from daskclust.plots import marks, style
from daskclust.plots.neighbours import plot_neighbours
from daskclust.plots.plane import Plane, discriminant, of_columns, reach

# In a picture that shows the clusters, this share of a cluster's rows lie beside one of their own, on average.
CLEAR = 0.9
RADIUS = np.sqrt(-2 * np.log(0.05))  # holds 95% of a Gaussian in the plane


@np.errstate(over="ignore", invalid="ignore")
def plot_clusters(
    model: Any, X: Any, ax: Axes | None = None, *, columns: Sequence[str | int] | None = None
) -> Axes:
    """Draw a sample of the rows in their clusters' colours, with 95% ellipses and the trimmed rows.

    One column gives a histogram. More than two are projected on discriminant coordinates. Rows so far away
    that they would squash the picture are left out, and counted above it. A model of categories alone is drawn
    by `plot_neighbours`.

    Parameters
    ----------
    model : estimator
        Fitted. TCLUST's ellipses are its covariances, and those of k-means come from the sample. MergedTCLUST's
        clusters have any shape, and so no ellipses.
    X : array, DataFrame, xarray object or Digest
        Data is read once; ``model.digest(X)`` shares that pass between plots.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.
    columns : list of str or int, optional
        One or two columns to draw, by name or position, in place of the projection.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model, digest = style.with_digest(model, X)
    if columns is None and not len(model.schema.varying):
        return plot_neighbours(model, digest, ax)
    rows = style.filled(model, digest)
    known: Any = np.ones(len(rows), bool)
    positions: list[int] = []
    if columns is None and len(digest.columns) > 2:
        plane = discriminant(model, rows, column_titles(model))
    else:
        positions = _positions(columns, digest.columns)
        plane = of_columns(style.axis_names(model), positions)
        known = np.isfinite(digest.points[:, positions]).all(axis=1)
    points, labels = plane(rows[known]), digest.labels[known]
    occupied, marked = model.cluster_sizes > 0, largest(model, marks.MOST_MARKED)
    centers, shapes = _marks(model, plane, marked, points, labels)
    extents = np.zeros_like(centers)
    for j, shape in shapes.items():
        extents[j] = RADIUS * np.sqrt(shape.diagonal())
    low, high = _view(points, labels >= 0, centers[occupied], extents[occupied])
    seen, centers_seen = _within(points, low, high), _within(centers, low, high)

    ax = style.axes(ax)
    if len(plane.names) == 1:
        _histogram(ax, points[seen, 0], labels[seen], np.linspace(low[0], high[0], 81))
        centers = np.c_[centers, np.full(len(centers), 0.92 * ax.get_ylim()[1])]
    else:
        marks.scatter(ax, points[seen], labels[seen])
        ax.set_ylim(low[1], high[1])
    ax.set_xlim(low[0], high[0])
    for j, shape in shapes.items():
        if centers_seen[j] and len(shape) == 2 and shape.any() and np.isfinite(shape).all():
            line = 1.3 if len(shapes) <= 12 else 0.6
            ax.add_artist(_ellipse(centers[j], shape, color=style.color(j), linewidth=line))
    marks.number(ax, {j: centers[j] for j in marked[centers_seen[marked]]})
    if (labels[seen] < 0).any():
        ax.legend(loc="upper right", fontsize="small", handletextpad=0.3)
    for axis, a, own in zip([ax.xaxis, ax.yaxis], positions, points[seen].T, strict=False):
        if (
            a in model.schema.transform_of_column()
            and not model.schema.unit_length
            and len(set(own)) > 1
        ):
            _tick_own_units(axis, model, a, own)
    style.name_axes(ax, *[*plane.names, "rows"][:2])
    style.remark(
        ax,
        style.rows_drawn(digest),
        style.out_of_view((~seen).sum()),
        f"{(~known).sum():,} with a missing value" * int(not known.all()),
        style.out_of_view((occupied & ~centers_seen).sum(), "cluster"),
        f"{len(marked)} largest marked" * int(occupied.sum() > len(marked)),
    )
    return ax


@np.errstate(over="ignore", invalid="ignore")
def is_clear_in_a_plane(model: Model, digest: Digest) -> bool:
    """Whether the picture of `plot_clusters` shows the clusters apart, or as far apart as they are."""
    kept = np.flatnonzero(digest.labels >= 0)
    if not len(model.schema.varying):
        return False
    is_planar = not model.schema.categories and (
        len(digest.columns) <= 2 or model.components.k <= 3
    )
    if is_planar or len(kept) < 2:
        return True
    points = style.filled(model, digest)
    points = (
        discriminant(model, points, digest.columns)(points) if len(digest.columns) > 2 else points
    )
    points = np.nan_to_num(points[kept]).clip(-1e150, 1e150)
    nearest = KDTree(points).query(points[:: len(points) // 1000 + 1], 2)[1]
    own, beside = digest.labels[kept][nearest].T
    sizes = np.bincount(own)
    return bool(np.mean(np.bincount(own, own == beside)[sizes > 0] / sizes[sizes > 0]) >= CLEAR)


def _marks(
    model: Model, plane: Plane, marked: Array, points: Array, labels: Array
) -> tuple[Array, dict]:
    """Where each cluster's number goes in the plane, and the covariances of the `marked` ones that have ellipses."""
    centers, shapes = plane(model.centers), {}
    for j in marked:
        own = points[labels == j]
        if model.clusters is not None:
            centers[j] = marks.middle(own) if len(own) else centers[j]
        elif (fitted := model.shown_family.covariance(model.shown, j, plane.basis)) is not None:
            shapes[j] = fitted
        elif len(own) >= 5:  # a cosine model's centre has unit length, and so lies beyond its rows
            centers[j], shapes[j] = own.mean(axis=0), np.atleast_2d(np.cov(own.T, bias=True))
    return centers, shapes


def _positions(columns: Sequence[str | int] | None, names: list[str]) -> list[int]:
    if columns is None:
        return list(range(len(names)))
    columns = [columns] if isinstance(columns, str) else list(columns)
    if len(columns) not in (1, 2):
        raise ValueError(f"columns must list one or two columns; got {len(columns)}.")
    for column in columns:
        if column not in names and column not in range(len(names)):
            raise ValueError(
                f"The model has no column {column!r}. Give a position, or one of {names}."
            )
    return [names.index(column) if isinstance(column, str) else int(column) for column in columns]


def _tick_own_units(axis: Axis, model: Model, a: int, points: Array) -> None:
    """Label the axis of the transformed column a, on which these points lie, at round values in its own units."""
    transforms: Any = Transforms.of(model.schema.transform_of_column()[a], None, 1)
    values = transforms.undo(np.linspace(points.min(), points.max(), 6)[:, None])[:, 0]
    ticks = style.round_ticks(values)
    ticks = ticks[
        (values[0] <= ticks) & (ticks <= values[-1])
    ]  # and so within what the transform takes
    axis.set_ticks(transforms(ticks[:, None])[:, 0], [f"{tick:z,.7g}" for tick in ticks])


def _view(points: Array, kept: Array, centers: Array, extents: Array) -> tuple[Array, Array]:
    """Limits that hold the clusters, and those trimmed rows that leave the clusters a third of each axis."""
    body = points[kept] if kept.any() else centers
    middle = np.quantile(body, 0.5, axis=0, method="lower")
    far = np.array([reach(distances) or np.inf for distances in np.abs(body - middle).T])
    core = np.vstack([body, centers, centers - extents, centers + extents])
    core = np.vstack([middle, core[(np.abs(core - middle) < far).all(axis=1)]])
    low, high = core.min(axis=0), core.max(axis=0)
    span = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    shown = np.vstack([core, points[_within(points, low - span, high + span)]])
    margin = 0.05 * np.maximum(np.ptp(shown, axis=0), span)
    return shown.min(axis=0) - margin, shown.max(axis=0) + margin


def _within(points: Array, low: Array, high: Array) -> Any:
    return ((low <= points) & (points <= high)).all(axis=1)


def _histogram(ax: Axes, values: Array, labels: Array, edges: Any) -> None:
    groups = np.where(labels < 0, -1, labels % len(style.COLORS))
    below = np.zeros(len(edges) - 1)
    for group in np.unique(groups):
        above = below + np.histogram(values[groups == group], edges)[0]
        label = "trimmed" if group < 0 else None
        ax.stairs(above, edges, baseline=below, fill=True, color=style.color(group), label=label)
        below = above
    ax.set_ylim(0, 1.2 * max(below.max(), 1))


def _ellipse(center: Array, covariance: Array, **looks: Any) -> Ellipse:
    variances, directions = np.linalg.eigh(covariance)
    height, width = 2 * RADIUS * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
    return Ellipse(tuple(center), width, height, angle=angle, fill=False, **looks)
