"""The clusters, with their ellipses and the trimmed rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Ellipse
from scipy.spatial import KDTree

from daskclust.explain.digest import Digest
from daskclust.explain.influence import largest_clusters, n_occupied
from daskclust.maths.records import TRIMMED, Array
from daskclust.model.model import Model
from daskclust.model.transforms import Transforms
from daskclust.plots import marks, style
from daskclust.plots.inputs import Estimator, as_digest, as_model, completed_points
from daskclust.plots.neighbours import plot_neighbours
from daskclust.plots.plane import Plane, discriminant_plane, plane_of_columns
from daskclust.plots.view import View

# A picture is clear if, in the average cluster, this share of the rows lie beside one of their own.
CLEAR_SHARE = 0.9
# That share is measured on about this many rows.
MEASURED_ROWS = 1000
# An ellipse of this many standard deviations holds 95% of a Gaussian in the plane.
RADIUS = np.sqrt(-2 * np.log(0.05))
# An ellipse is estimated from a cluster's rows only if the sample has this many of them.
FEWEST_ROWS = 5
# The histogram of one column has this many bins.
N_BINS = 80


class _Outlines(NamedTuple):
    """The clusters in the plane: all their centres, and the covariances of those with ellipses."""

    centers: Array
    covariances: dict[int, Array]

    @property
    def extents(self) -> Array:
        """How far each cluster's ellipse reaches from its centre along each axis."""
        extents = np.zeros_like(self.centers)
        for j, covariance in self.covariances.items():
            extents[j] = RADIUS * np.sqrt(covariance.diagonal())
        return extents


@np.errstate(over="ignore", invalid="ignore")
def plot_clusters(
    model: Model | Estimator,
    X: Any,
    ax: Axes | None = None,
    *,
    columns: Sequence[str | int] | None = None,
) -> Axes:
    """Draw a sample of the rows in their clusters' colours, with 95% ellipses and the trimmed rows.

    The picture is of the numbers that shape the clusters. One gives a histogram, and more than two
    are projected on discriminant coordinates. Rows so far away that they would squash the picture
    are left out, and counted above it. A model of categories alone is drawn by `plot_neighbours`.

    Parameters
    ----------
    model : estimator
        Fitted. TCLUST's ellipses are its covariances, and those of k-means come from the sample.
        MergedTCLUST's clusters have any shape, and so no ellipses.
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
    model = as_model(model)
    digest = as_digest(model, X)
    if columns is None and not len(model.schema.varying):
        return plot_neighbours(model, digest, ax)
    points = completed_points(model, digest)
    plane = _choose_plane(model, points, columns)
    # A column that has an axis to itself shows no made-up values.
    is_known = np.isfinite(digest.points[:, list(plane.columns)]).all(axis=1)
    places = plane.project(points[is_known])
    labels = digest.labels[is_known]

    is_occupied = model.cluster_sizes > 0
    marked = largest_clusters(model, marks.MOST_MARKED)
    outlines = _outlines(model, plane, marked, places, labels)
    view = View.of(
        places, labels >= 0, outlines.centers[is_occupied], outlines.extents[is_occupied]
    )
    is_seen = view.holds(places)
    center_is_seen = view.holds(outlines.centers)

    ax = style.axes(ax)
    draw = _draw_histogram if len(plane.names) == 1 else _draw_scatter
    draw(ax, view, places[is_seen], labels[is_seen], outlines, marked[center_is_seen[marked]])
    if (labels[is_seen] < 0).any():
        ax.legend(loc="upper right", fontsize="small", handletextpad=0.3)
    _label_axes(ax, model, plane, places[is_seen])

    remarks = [style.rows_drawn(digest), *style.out_of_view(~is_seen)]
    if not is_known.all():
        remarks.append(f"{(~is_known).sum():,} with a missing value")
    remarks += style.out_of_view(is_occupied & ~center_is_seen, "cluster")
    if n_occupied(model) > len(marked):
        remarks.append(f"{len(marked)} largest marked")
    style.remark(ax, remarks)
    return ax


@np.errstate(over="ignore", invalid="ignore")
def is_clear_in_a_plane(model: Model, digest: Digest) -> bool:
    """Whether `plot_clusters` shows the clusters apart, or as far apart as they are."""
    schema = model.schema
    if not len(schema.varying):
        return False
    # Two columns are a plane, and three centres lie in one.
    fits_in_a_plane = len(schema.varying) <= 2 or model.components.k <= 3
    is_kept = digest.labels >= 0
    has_categories = any(category.counted for category in schema.categories)
    if (fits_in_a_plane and not has_categories) or is_kept.sum() < 2:
        return True
    points = completed_points(model, digest)
    places = _choose_plane(model, points, None).project(points)
    return _share_beside_own(places[is_kept], digest.labels[is_kept]) >= CLEAR_SHARE


def _share_beside_own(places: Array, labels: Array) -> float:
    """The share of a cluster's rows whose nearest neighbour is in it too, over all the clusters."""
    places = np.nan_to_num(places).clip(-1e150, 1e150)
    stride = len(places) // MEASURED_ROWS + 1
    # The nearest row to each is the row itself, so two are asked for.
    _, nearest = KDTree(places).query(places[::stride], k=2)
    row_labels, neighbour_labels = labels[nearest].T
    sizes = np.bincount(row_labels)
    n_agreeing = np.bincount(row_labels, row_labels == neighbour_labels)
    return float(np.mean(n_agreeing[sizes > 0] / sizes[sizes > 0]))


def _choose_plane(model: Model, points: Array, columns: Sequence[str | int] | None) -> Plane:
    if columns is not None:
        return plane_of_columns(model, _positions(columns, model.schema.columns))
    if len(model.schema.varying) > 2:
        return discriminant_plane(model, points)
    return plane_of_columns(model, model.schema.varying.tolist())


def _positions(columns: Sequence[str | int], names: list[str]) -> list[int]:
    """The positions of the columns that a user has asked for."""
    columns = [columns] if isinstance(columns, str) else list(columns)
    if len(columns) not in (1, 2):
        raise ValueError(f"columns must list one or two columns; got {len(columns)}.")
    for column in columns:
        if column not in names and column not in range(len(names)):
            raise ValueError(
                f"The model has no column {column!r}. Give a position, or one of {names}."
            )
    return [names.index(column) if isinstance(column, str) else int(column) for column in columns]


def _outlines(model: Model, plane: Plane, marked: Array, places: Array, labels: Array) -> _Outlines:
    """Where each cluster's number goes, and the ellipses of the `marked` clusters."""
    centers = plane.project(model.centers)
    if not model.clusters_are_components:
        # Such a cluster may have any shape, so it has no ellipse and its mean may lie outside it.
        for j in np.intersect1d(marked, labels):
            centers[j] = marks.middle(places[labels == j])
        return _Outlines(centers, {})

    # The model has no fitted shape in a column that takes no part.
    takes_part = np.isin(plane.columns, model.schema.varying).all()
    covariances = {}
    for j in marked:
        fitted = model.shown_family.covariance(model.shown, j, plane.basis)
        members = places[labels == j]
        if fitted is not None and takes_part:
            covariances[j] = fitted
        elif len(members) >= FEWEST_ROWS:
            # The mean is taken too, since a cosine model's centre lies beyond its rows.
            centers[j] = members.mean(axis=0)
            covariances[j] = np.atleast_2d(np.cov(members.T, bias=True))
    return _Outlines(centers, covariances)


def _draw_scatter(
    ax: Axes, view: View, places: Array, labels: Array, outlines: _Outlines, clusters: Array
) -> None:
    """Draw the rows in two dimensions, with the ellipses and the numbers of some `clusters`."""
    marks.scatter(ax, places, labels)
    ax.set_ylim(view.low[1], view.high[1])
    ax.set_xlim(view.low[0], view.high[0])
    linewidth = 1.3 if len(outlines.covariances) <= marks.FEW_CLUSTERS else 0.6
    for j, covariance in outlines.covariances.items():
        if j in clusters and covariance.any() and np.isfinite(covariance).all():
            ax.add_artist(_ellipse(outlines.centers[j], covariance, style.color(j), linewidth))
    marks.number_clusters(ax, {j: outlines.centers[j] for j in clusters})


def _draw_histogram(
    ax: Axes, view: View, places: Array, labels: Array, outlines: _Outlines, clusters: Array
) -> None:
    """Draw the rows in one dimension, with the numbers of some `clusters` above the bars."""
    edges = np.linspace(view.low[0], view.high[0], N_BINS + 1)
    # Clusters that share a colour are one layer of the stack.
    layers = np.where(labels < 0, TRIMMED, labels % len(style.COLORS))
    bottom = np.zeros(N_BINS)
    for layer in np.unique(layers):
        counts, _ = np.histogram(places[layers == layer, 0], edges)
        top = bottom + counts
        legend = "trimmed" if layer == TRIMMED else None
        ax.stairs(top, edges, baseline=bottom, fill=True, color=style.color(layer), label=legend)
        bottom = top
    height = 1.2 * max(bottom.max(), 1)
    ax.set_ylim(0, height)
    ax.set_xlim(view.low[0], view.high[0])
    marks.number_clusters(ax, {j: np.append(outlines.centers[j], 0.92 * height) for j in clusters})


def _ellipse(center: Array, covariance: Array, color: str, linewidth: float) -> Ellipse:
    # The variances come in rising order, so the second direction is the long axis.
    variances, directions = np.linalg.eigh(covariance)
    height, width = 2 * RADIUS * np.sqrt(np.maximum(variances, 0))
    angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
    return Ellipse(
        tuple(center), width, height, angle=angle, fill=False, color=color, linewidth=linewidth
    )


def _label_axes(ax: Axes, model: Model, plane: Plane, places: Array) -> None:
    """Name the axes, and give each that shows a transformed column ticks in the data's units."""
    transform_of_column = model.schema.transform_of_column()
    for axis, column, values in zip([ax.xaxis, ax.yaxis], plane.columns, places.T, strict=False):
        # A cosine model divides each row by its own length, which no tick could undo.
        has_own_units = column in transform_of_column and not model.schema.unit_length
        if has_own_units and len(set(values)) > 1:
            _tick_in_own_units(axis, transform_of_column[column], values)
    y_name = plane.names[1] if len(plane.names) == 2 else "rows"
    style.name_axes(ax, plane.names[0], y_name)


def _tick_in_own_units(axis: Axis, transform_name: str, transformed: Array) -> None:
    """Put ticks among some `transformed` values, at numbers that were round before it."""
    transform = Transforms.of(transform_name, None, 1)
    assert transform is not None
    evenly_spaced = np.linspace(transformed.min(), transformed.max(), 6)
    values = transform.undo(evenly_spaced[:, None])[:, 0]
    # Ticks stay within the data's range, and so within what the transform takes.
    ticks = style.round_ticks(values, values[0], values[-1])
    axis.set_ticks(transform(ticks[:, None])[:, 0], [f"{tick:z,.7g}" for tick in ticks])
