"""The trimmed likelihood curves of a selection."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskclust.plots import style

ABSURD = np.log(
    1000
)  # the loss in each row's log-likelihood if a column's spread grows a thousandfold


def plot_selection(selection: Any, ax: Axes | None = None) -> Axes:
    """Draw the trimmed log-likelihood against alpha, one curve for each k, and ring the recommendation.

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
    ax, model, table = style.axes(ax), style.as_model(selection.best_), selection.table_
    best = model.parameters
    table = table[table["max_ratio"] == best.max_ratio].sort_values("alpha")
    values = table["log_likelihood"]
    # Where alpha is too small to trim an absurd row, the likelihood is so low that it would flatten the rest.
    per_row = values / (model.sizes.sum() * (1 - table["alpha"]) / (1 - best.alpha))
    most_trimmed = per_row[np.isfinite(per_row) & (table["alpha"] == table["alpha"].max())]
    seen = per_row >= most_trimmed.min() - ABSURD * model.schema.n_features

    curves = table.assign(log_likelihood=values.where(seen)).groupby("n_clusters")
    for i, (k, curve) in enumerate(curves):
        ax.plot(
            curve["alpha"].to_numpy(),
            curve["log_likelihood"].to_numpy(),
            marker="osD^v"[i // len(style.COLORS) % 5],
            markersize=3.5,
            color=style.color(i),
            linewidth=2.2 if k == best.n_clusters else 1.1,
            zorder=2.5 if k == best.n_clusters else 2,
            label=f"k = {k}",
        )
    verdict = "recommended" if selection.clear_ else "best guess"
    ring: dict[str, Any] = {"s": 150, "facecolors": "none", "edgecolors": style.INK, "zorder": 3}
    ax.scatter([best.alpha], [model.figures["log_likelihood"]], label=verdict, **ring)
    ax.legend(loc="lower right", fontsize="small", ncols=1 + curves.ngroups // 8)
    if table["alpha"].nunique() <= 8:
        ax.set_xticks(table["alpha"].unique(), [f"{alpha:g}" for alpha in table["alpha"].unique()])
    style.name_axes(ax, "alpha (share of rows trimmed)", "trimmed log-likelihood")
    style.remark(ax, f"max_ratio = {best.max_ratio:g}", style.out_of_view((~seen).sum(), "setting"))
    return ax
