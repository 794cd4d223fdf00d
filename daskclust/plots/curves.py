"""The trimmed likelihood curves of a selection."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.plots import style
from daskclust.plots.inputs import Selection, as_model

if TYPE_CHECKING:
    import pandas as pd

# Each row loses this much log-likelihood if a column's spread grows a thousandfold.
ABSURD_LOSS = np.log(1000)
# Once the colours are used up, the curves take the next of these markers.
MARKERS = "osD^v"
# Each value of alpha gets a tick if there are no more than this many.
MOST_TICKS = 8
# A column of the legend has about this many lines.
LEGEND_LINES = 8


def plot_selection(selection: Selection, ax: Axes | None = None) -> Axes:
    """Draw the trimmed log-likelihood against alpha for each k, and ring the recommendation.

    Where the curves for k and k + 1 meet, one more cluster no longer helps.

    Parameters
    ----------
    selection : Selection
        What `daskclust.select` returns. The curves are those at ``best_.max_ratio``.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    ax = style.axes(ax)
    best = as_model(selection.best_)
    max_ratio = best.parameters.max_ratio
    table = selection.table_[selection.table_["max_ratio"] == max_ratio].sort_values("alpha")
    is_seen = _is_in_view(table, best)
    table = table.assign(log_likelihood=table["log_likelihood"].where(is_seen))

    curves = table.groupby("n_clusters")
    for i, (k, curve) in enumerate(curves):
        is_best = k == best.parameters.n_clusters
        ax.plot(
            curve["alpha"].to_numpy(),
            curve["log_likelihood"].to_numpy(),
            marker=MARKERS[i // len(style.COLORS) % len(MARKERS)],
            markersize=3.5,
            color=style.color(i),
            linewidth=2.2 if is_best else 1.1,
            zorder=2.5 if is_best else 2,
            label=f"k = {k}",
        )
    _ring(ax, best, "recommended" if selection.clear_ else "best guess")

    ax.legend(loc="lower right", fontsize="small", ncols=1 + curves.ngroups // LEGEND_LINES)
    alphas = table["alpha"].unique()
    if len(alphas) <= MOST_TICKS:
        ax.set_xticks(alphas, [f"{alpha:g}" for alpha in alphas])
    style.name_axes(ax, "alpha (share of rows trimmed)", "trimmed log-likelihood")
    style.remark(ax, [f"max_ratio = {max_ratio:g}", *style.out_of_view(~is_seen, "setting")])
    return ax


def _is_in_view(table: "pd.DataFrame", best: Model) -> Array:
    """Whether each setting's likelihood is near enough to those of the settings that trim most.

    If alpha is too small to trim an absurd row, the likelihood would flatten all the curves.
    """
    alphas = table["alpha"]
    kept_weights = best.sizes.sum() * (1 - alphas) / (1 - best.parameters.alpha)
    per_row = table["log_likelihood"] / kept_weights
    of_most_trimmed = per_row[np.isfinite(per_row) & (alphas == alphas.max())]
    lowest = of_most_trimmed.min() - ABSURD_LOSS * best.schema.n_features
    return (per_row >= lowest).to_numpy()


def _ring(ax: Axes, model: Model, label: str) -> None:
    ax.scatter(
        [model.parameters.alpha],
        [model.figures["log_likelihood"]],
        s=150,
        facecolors="none",
        edgecolors=style.INK,
        zorder=3,
        label=label,
    )
