"""A map on which each row lies beside those most like it, for clusters that no plane shows apart."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from daskclust.execution.threads import one_blas_thread
from daskclust.explain.digest import Digest
from daskclust.explain.influence import largest
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.plots import marks, style
from daskclust.plots.plane import principal_directions

MOST_ROWS = 900  # each step compares every two of them
NEIGHBOURS, STEPS = 15, 160
BLUR = 0.25  # of the step between two levels. Without it, equal rows would lie in one dot, far from any other


@one_blas_thread()
def plot_neighbours(model: Any, X: Any, ax: Axes | None = None) -> Axes:
    """Draw a sample of the clusters' rows, each beside its nearest neighbours (t-SNE).

    It shows many clusters in many columns, and categories too. Distances across the map mean little.

    Parameters
    ----------
    model : estimator
        Fitted.
    X : array, DataFrame, xarray object or Digest
        Data is read once; ``model.digest(X)`` shares that pass between plots.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    (model, digest), ax = style.with_digest(model, X), style.axes(ax)
    at = _drawn(digest.labels, marked := largest(model, marks.MOST_MARKED))
    places = _layout(_coordinates(model, digest, at)) if len(at) else np.empty((0, 2))
    labels = digest.labels[at]
    marks.scatter(ax, places, labels)
    ax.set(xticks=[], yticks=[], xlim=ax.get_xlim(), ylim=ax.get_ylim())
    ax.set_frame_on(False)
    marks.number(ax, {j: marks.middle(places[labels == j]) for j in np.unique(labels)})
    is_part = np.count_nonzero(model.cluster_sizes) > len(marked)
    style.remark(
        ax, f"{len(at):,} rows" + (f" of the {len(marked)} largest clusters" if is_part else "")
    )
    return ax


def _drawn(labels: Array, clusters: Array) -> Array:
    """The positions of the rows to draw. A small cluster gets enough of them to be seen."""
    own = [np.flatnonzero(labels == j) for j in clusters]
    share = MOST_ROWS / max(sum(map(len, own)), MOST_ROWS)
    counts = [min(len(at), max(round(share * len(at)), NEIGHBOURS)) for at in own]
    spaced = [at[np.arange(n) * len(at) // max(n, 1)] for at, n in zip(own, counts, strict=True)]
    return np.concatenate(spaced)


@np.errstate(over="ignore", invalid="ignore")
def _coordinates(model: Model, digest: Digest, at: Array) -> Array:
    """Rows in the model's units, with a 0 or 1 for each level. The directions between the centres count double."""
    schema, units = model.schema, model.shown_family.scale[model.schema.varying]
    levels = np.zeros((len(at), schema.edges[-1] + 2))
    codes = schema.codes(digest.rows[at]).astype(int)
    np.put_along_axis(levels, codes.clip(max=schema.edges[-1] + 1), schema.category_unit, axis=1)
    levels += np.random.default_rng(0).normal(0, BLUR * schema.category_unit, levels.shape)
    rows = np.c_[style.filled(model, digest)[at][:, schema.varying] / units, levels[:, :-2]]
    shares = [each * schema.category_unit for each in model.category_shares]
    centers = np.hstack([model.centers[:, schema.varying] / units, *shares])[
        model.cluster_sizes > 0
    ]
    origin = np.median(rows, axis=0)
    rows, centers = (np.nan_to_num(each - origin).clip(-1e100, 1e100) for each in (rows, centers))
    between = principal_directions(centers - centers.mean(axis=0), marks.MOST_MARKED)
    return rows + rows @ between.T @ between


def _layout(points: Array) -> Array:
    """Places in the plane by t-SNE (van der Maaten and Hinton 2008), with equal weights on the nearest neighbours."""
    n, m, random = len(points), min(NEIGHBOURS, len(points) - 1), np.random.default_rng(0)
    axes = np.vstack([principal_directions(points), np.zeros((2, points.shape[1]))])[:2]
    places = (points @ axes.T).argsort(axis=0).argsort(axis=0) / n + random.normal(
        size=(n, 2)
    ) / 100
    if not m:
        return places
    squares = (points**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * points @ points.T
    distances += (
        1e-9 * np.median(squares) * random.random((n, n))
    )  # to share out neighbours among equal rows
    np.fill_diagonal(distances, np.inf)
    u, v = np.repeat(np.arange(n), m), np.argpartition(distances, m - 1, axis=1)[:, :m].ravel()
    ends = sparse.csr_array(
        (np.repeat([1.0, -1.0], n * m), (np.r_[u, v], np.tile(np.arange(n * m), 2)))
    )
    ones, velocity = np.ones(n), np.zeros((n, 2))
    for step in range(STEPS):
        edges, squares = places[u] - places[v], (places**2).sum(axis=1)
        pull = ends @ (edges / (1 + (edges**2).sum(axis=1, keepdims=True))) / (2 * n * m)
        left, right = np.c_[places, squares + 1, ones], np.c_[-2 * places, ones, squares]
        near = left.astype(np.float32) @ right.T.astype(np.float32)
        total = np.reciprocal(near, out=near).sum() - n
        sums = np.square(near, out=near) @ np.c_[places, ones].astype(np.float32)
        push = (places * sums[:, 2:] - sums[:, :2]) / total
        exaggeration = 8 if step < STEPS // 3 else 1.5
        velocity = 0.8 * velocity - n / exaggeration * (exaggeration * pull - push)
        places = places + velocity
    return places
