"""How sure each decision is, as a bar for each row's discriminant factor."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from daskclust.explain.influence import largest_clusters
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.plots import style
from daskclust.plots.inputs import Estimator, as_digest, as_model

# Above this factor a decision is doubtful: the other choice is at least a tenth as likely.
DOUBTFUL = np.log(0.1)
# Bars end at this factor, so that the doubtful ones can be seen.
CERTAIN = np.log(1e-10)
# This many of the largest clusters are drawn by themselves, and the others together.
MOST_GROUPS = 12
# The group of those others has this colour.
OTHERS_COLOR = "#b9c6d6"
# A group is as high as its share of the rows, but at least this high, to have room for its name.
LEAST_HEIGHT = 0.06
# This much space lies between two groups.
SPACING = 0.02


class _Group(NamedTuple):
    name: str
    color: str
    is_member: Array


def plot_discriminant_factors(model: Model | Estimator, X: Any, ax: Axes | None = None) -> Axes:
    """Draw each row's discriminant factor as a bar, sorted within its cluster, as in a silhouette.

    A long bar is a sure decision. One that does not reach the line at log 0.1 is doubtful.

    Parameters
    ----------
    model : TCLUST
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
    # The data is not read for a model that is about to be refused.
    digest = as_digest(model, X) if model.family.scores_are_log_densities else None
    if digest is None or digest.factors is None:
        raise TypeError("Only TCLUST has discriminant factors. For k-means, use plot_scores.")
    ax = style.axes(ax)
    factors = np.maximum(digest.factors, CERTAIN)

    groups = _groups(model, digest.labels)
    start = 0.0
    middles = []
    for group in groups:
        height = max(group.is_member.mean(), LEAST_HEIGHT)
        _draw_bars(ax, factors[group.is_member], start, start + height, group.color)
        middles.append(start + height / 2)
        start = start + height + SPACING

    ax.axvline(DOUBTFUL, color=style.INK, linestyle="--", linewidth=1.2)
    ax.set_yticks(middles, [group.name for group in groups])
    ax.set(xlim=(min(factors.min(), 2 * DOUBTFUL), 0), ylim=(start, -SPACING))
    style.name_axes(ax, "discriminant factor (doubtful to the right of the line)", "cluster")
    style.remark(ax, [style.rows_drawn(digest), f"{(factors > DOUBTFUL).sum():,} doubtful"])
    return ax


def _groups(model: Model, labels: Array) -> list[_Group]:
    """The largest clusters, the others, and the trimmed rows, as far as the sample has any."""
    largest = largest_clusters(model, MOST_GROUPS)
    groups = [_Group(str(j), style.color(j), labels == j) for j in largest]
    groups.append(_Group("others", OTHERS_COLOR, (labels >= 0) & ~np.isin(labels, largest)))
    groups.append(_Group("trimmed", style.TRIMMED_COLOR, labels < 0))
    return [group for group in groups if group.is_member.any()]


def _draw_bars(ax: Axes, factors: Array, start: float, stop: float, color: str) -> None:
    lengths = np.sort(factors)
    edges = np.linspace(start, stop, len(lengths) + 1)
    # A step needs a value at each edge, so the last bar's is repeated.
    lengths = np.append(lengths, lengths[-1])
    ax.fill_betweenx(edges, lengths, step="post", color=color, lw=0, rasterized=True)
