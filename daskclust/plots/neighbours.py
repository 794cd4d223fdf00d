"""A map on which each row lies beside those most like it, for clusters that no plane can part."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskclust.execution.threads import one_blas_thread
from daskclust.explain.digest import Digest
from daskclust.explain.influence import largest_clusters, n_occupied
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.model.schema import Schema
from daskclust.plots import marks, style, tsne
from daskclust.plots.inputs import Estimator, as_digest, as_model, completed_points
from daskclust.plots.plane import principal_directions

# About this many rows are drawn, since each step of the layout compares every two of them.
MOST_ROWS = 900
# Levels get noise of this share of the step between two of them. Without it, equal rows would lie
# in one dot, far from any other.
BLUR = 0.25


@one_blas_thread()
def plot_neighbours(model: Model | Estimator, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a sample of the clusters' rows, each beside its nearest neighbours (t-SNE).

    It shows many clusters in many columns, and categories too. Distances across the map mean
    little.

    Parameters
    ----------
    model : estimator
        The fitted model.
    X : array, DataFrame, xarray object or Digest
        Data is read once; ``model.digest(X)`` shares that pass between plots.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    model = as_model(model)
    digest = as_digest(model, X)
    ax = style.axes(ax)
    clusters = largest_clusters(model, marks.MOST_MARKED)
    drawn = _choose_rows(digest.labels, clusters)
    labels = digest.labels[drawn]
    places = tsne.layout(_coordinates(model, digest, drawn)) if len(drawn) else np.empty((0, 2))

    marks.scatter(ax, places, labels)
    # The limits are fixed now, because the numbers are placed by their distances on the screen.
    ax.set(xticks=[], yticks=[], xlim=ax.get_xlim(), ylim=ax.get_ylim())
    ax.set_frame_on(False)
    marks.number_clusters(ax, {j: marks.middle(places[labels == j]) for j in np.unique(labels)})
    remark = f"{len(drawn):,} rows"
    if n_occupied(model) > len(clusters):
        remark += f" of the {len(clusters)} largest clusters"
    style.remark(ax, [remark])
    return ax


def _choose_rows(labels: Array, clusters: Array) -> Array:
    """The positions of the rows to draw. A small cluster gets enough of them to be seen."""
    n_rows = int(np.isin(labels, clusters).sum())
    share = MOST_ROWS / max(n_rows, MOST_ROWS)
    chosen = []
    for j in clusters:
        members = np.flatnonzero(labels == j)
        n_wanted = max(round(share * len(members)), tsne.N_NEIGHBOURS)
        n_chosen = min(n_wanted, len(members))
        evenly_spaced = np.arange(n_chosen) * len(members) // max(n_chosen, 1)
        chosen.append(members[evenly_spaced])
    return np.concatenate(chosen)


@np.errstate(over="ignore", invalid="ignore")
def _coordinates(model: Model, digest: Digest, drawn: Array) -> Array:
    """Some rows in the model's units. The directions between the centres count double."""
    schema = model.schema
    units = model.shown_family.scale[schema.varying]
    numbers = completed_points(model, digest)[drawn][:, schema.varying] / units
    rows = np.hstack([numbers, _blurred_levels(schema, digest.rows[drawn])])
    centers = np.hstack([model.centers[:, schema.varying] / units, *model.category_shares])
    lengths = np.append(np.ones(len(units)), _level_lengths(schema))
    rows = rows * lengths
    centers = centers * lengths

    origin = np.median(rows, axis=0)
    rows = _bounded(rows - origin)
    centers = _bounded(centers[model.cluster_sizes > 0] - origin)
    between = principal_directions(centers - centers.mean(axis=0), marks.MOST_MARKED)
    return rows + rows @ between.T @ between


def _level_lengths(schema: Schema) -> Array:
    """How much each level counts beside a number. It is 0 if its category only describes."""
    weights = [category.weight if category.counted else 0.0 for category in schema.categories]
    return schema.category_unit * np.repeat(weights, np.diff(schema.edges))


def _blurred_levels(schema: Schema, rows: Array) -> Array:
    """A column for each level, with 1 where a row has it, and some noise."""
    n_levels = schema.edges[-1]
    # Two further columns take the codes of missing and unseen values, and are then dropped.
    levels = np.zeros((len(rows), n_levels + 2))
    codes = schema.codes(rows).astype(int).clip(max=n_levels + 1)
    np.put_along_axis(levels, codes, 1.0, axis=1)
    levels += np.random.default_rng(0).normal(0, BLUR, levels.shape)
    return levels[:, :n_levels]


def _bounded(values: Array) -> Array:
    """Values whose squares can be summed without overflow."""
    return np.nan_to_num(values).clip(-1e100, 1e100)
