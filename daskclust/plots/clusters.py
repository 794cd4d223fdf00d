"""The clusters, with their ellipses and the trimmed rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Ellipse

from daskclust.maths.records import Array
from daskclust.plots import style
from daskclust.plots.plane import discriminant, of_columns, reach

MOST_MARKED = 40  # more numbers and ellipses would hide the rows
RADIUS = np.sqrt(-2 * np.log(0.05))  # holds 95% of a Gaussian in the plane


@np.errstate(over="ignore", invalid="ignore")
def plot_clusters(
    model: Any, X: Any, ax: Axes | None = None, *, columns: Sequence[str | int] | None = None
) -> Axes:
    """Draw a sample of the rows in their clusters' colours, with 95% ellipses and the trimmed rows.

    One column gives a histogram. More than two are projected on discriminant coordinates. Rows so far away
    that they would squash the picture are left out, and counted above it.

    Parameters
    ----------
    model : estimator
        Fitted. TCLUST's ellipses are its covariances, MergedTCLUST has one for each component, and those of
        k-means come from the sample.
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
    rows = style.filled(model, digest)
    known: Any = np.ones(len(rows), bool)
    if columns is None and len(digest.columns) > 2:
        plane = discriminant(model, rows, style.axis_names(model, digest))
    else:
        positions = _positions(columns, digest.columns)
        plane, known = (
            of_columns(style.axis_names(model, digest), positions),
            np.isfinite(digest.points[:, positions]).all(axis=1),
        )
    # A centre and an ellipse belong to a component, which is a whole cluster unless the model merges them.
    models, sizes, clusters = model.shown, model.sizes, model.cluster_of_component
    points, labels, centers = plane(rows[known]), digest.labels[known], plane(models.centers[0])
    occupied = sizes > 0
    marked = np.argsort(-sizes, kind="stable")[: min(MOST_MARKED, occupied.sum())]
    family, shapes = model.shown_family, {}
    for j in marked:
        fitted = family.covariance(models, j, plane.basis)
        shapes[j] = _covariance(points[labels == j] - centers[j]) if fitted is None else fitted
    extents = np.zeros_like(centers)
    extents[marked] = [RADIUS * np.sqrt(shape.diagonal()) for shape in shapes.values()]
    low, high = _view(points, labels >= 0, centers[occupied], extents[occupied])
    seen, centers_seen = _within(points, low, high), _within(centers, low, high)

    ax = style.axes(ax)
    if len(plane.names) == 1:
        _histogram(ax, points[seen, 0], labels[seen], np.linspace(low[0], high[0], 81))
        centers = np.c_[centers, np.full(len(centers), 0.92 * ax.get_ylim()[1])]
    else:
        _scatter(ax, points[seen], labels[seen])
        ax.set_ylim(low[1], high[1])
    ax.set_xlim(low[0], high[0])
    _mark(ax, [(clusters[j], centers[j], shapes[j]) for j in marked[centers_seen[marked]]])
    if (labels[seen] < 0).any():
        ax.legend(loc="upper right", fontsize="small", handletextpad=0.3)
    style.name_axes(ax, *[*plane.names, "rows"][:2])
    style.remark(
        ax,
        style.rows_drawn(digest),
        style.out_of_view((~seen).sum()),
        f"{(~known).sum():,} with a missing value" * int(not known.all()),
        style.out_of_view(len(np.setdiff1d(clusters[occupied], clusters[centers_seen])), "cluster"),
        f"{len(marked)} largest marked" * int(occupied.sum() > len(marked)),
    )
    return ax


def _positions(columns: Sequence[str | int] | None, names: list[str]) -> list[int]:
    if columns is None:
        return list(range(len(names)))
    columns = [columns] if isinstance(columns, str) else list(columns)
    if len(columns) not in (1, 2):
        raise ValueError(f"columns must list one or two columns; got {len(columns)}.")
    for column in columns:
        if column not in names and column not in range(len(names)):
            raise ValueError(f"The model has no column {column!r}. Give a position, or one of {names}.")
    return [names.index(column) if isinstance(column, str) else int(column) for column in columns]


def _covariance(steps: Array) -> Array:
    return steps.T @ steps / len(steps) if len(steps) >= 5 else np.zeros((steps.shape[1],) * 2)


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


def _scatter(ax: Axes, points: Array, labels: Array) -> None:
    kept, size = labels >= 0, float(np.clip(600 / np.sqrt(len(points) + 1), 7, 28))
    colors = to_rgba_array(style.COLORS, 0.6)[labels[kept] % len(style.COLORS)]
    ax.scatter(points[kept, 0], points[kept, 1], s=size, c=colors, linewidths=0, rasterized=True)
    if not kept.all():
        looks: dict[str, Any] = {"marker": "x", "color": style.TRIMMED_COLOR, "linewidths": 0.8}
        ax.scatter(
            points[~kept, 0], points[~kept, 1], s=1.5 * size, label="trimmed", rasterized=True, **looks
        )


def _histogram(ax: Axes, values: Array, labels: Array, edges: Any) -> None:
    groups = np.where(labels < 0, -1, labels % len(style.COLORS))
    below = np.zeros(len(edges) - 1)
    for group in np.unique(groups):
        above = below + np.histogram(values[groups == group], edges)[0]
        label = "trimmed" if group < 0 else None
        ax.stairs(above, edges, baseline=below, fill=True, color=style.color(group), label=label)
        below = above
    ax.set_ylim(0, 1.2 * max(below.max(), 1))


def _mark(ax: Axes, components: list[tuple[int, Array, Array]]) -> None:
    """Draw each ellipse, and each cluster's number on its first centre or, if another number is there, beside it."""
    unnumbered = {j for j, *_ in components}
    size, line = 8 if len(unnumbered) <= 12 else 6, 1.3 if len(components) <= 12 else 0.6  # points
    turns = np.radians([90, 270, 0, 180, 45, 225, 135, 315])
    offsets = np.vstack([[0, 0], 2.2 * size * np.c_[np.cos(turns), np.sin(turns)]])
    taken = np.empty((0, 2))
    for j, center, covariance in components:
        color = style.color(j)
        if len(covariance) == 2 and covariance.any() and np.isfinite(covariance).all():
            ax.add_artist(_ellipse(center, covariance, color=color, linewidth=line))
        if j not in unnumbered:
            continue
        unnumbered.remove(j)
        places = ax.transData.transform(center) * 72 / ax.figure.dpi + offsets
        free = (np.linalg.norm(places[:, None] - taken, axis=2) > 1.6 * size).all(axis=1).argmax()
        taken = np.vstack([taken, places[free]])
        ax.annotate(
            str(j),
            tuple(center),
            tuple(offsets[free]),
            textcoords="offset points",
            ha="center",
            va="center",
            size=size,
            weight="bold",
            color=style.INK,
            bbox={"boxstyle": "circle,pad=0.22", "facecolor": "white", "edgecolor": color, "alpha": 0.9},
            arrowprops={"arrowstyle": "-", "lw": 0.6, "shrinkA": 0, "shrinkB": 0} if free else None,
        )


def _ellipse(center: Array, covariance: Array, **looks: Any) -> Ellipse:
    variances, directions = np.linalg.eigh(covariance)
    height, width = 2 * RADIUS * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
    return Ellipse(tuple(center), width, height, angle=angle, fill=False, **looks)
