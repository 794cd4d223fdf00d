"""How clearly the clusters of a merged model stand apart."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from daskclust.explain import advice
from daskclust.plots import style

MOST_PARTING, MOST_JOINED = 14, 4  # valleys that are drawn: those nearest to the decision
DEEPEST = np.log(1e4)  # bars end here, so that the shallow ones can be seen


def plot_valleys(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the depth of each valley in the density: those that part clusters, and the deepest within them.

    A clear result has long coloured bars and short grey ones. It needs no data.

    Parameters
    ----------
    model : MergedTCLUST
        Fitted.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    if (model := style.as_model(model)).clusters is None:
        raise TypeError("Only MergedTCLUST has valleys.")
    table, ax = advice.valleys_of(model), style.axes(ax)
    parts = table["cluster"] != table["neighbour"]
    joined = table[~parts & (table["needed"] < DEEPEST)].head(MOST_JOINED)
    valleys = [*table[parts].tail(MOST_PARTING).itertuples(), *joined.itertuples()]
    names = [
        f"within {v.cluster}" if v.cluster == v.neighbour else f"{v.cluster} from {v.neighbour}"
        for v in valleys
    ]
    colors = [style.TRIMMED_COLOR if v.cluster == v.neighbour else style.color(v.cluster) for v in valleys]
    places = np.arange(len(valleys))
    ax.barh(places, [min(v.depth, DEEPEST) for v in valleys], 0.7, color=colors)
    if valleys:
        needed = [v.needed for v in valleys]
        ax.vlines(needed, places - 0.5, places + 0.5, colors=style.INK, label="needed to part clusters")
        ax.legend(loc="lower right", fontsize="small")
    else:
        ax.annotate("The density has no valley.", (0.5, 0.5), xycoords="axes fraction", ha="center")
    ticks = np.array([1, 3, 10, 30, 100, 1000, 10_000])
    ax.set_xticks(np.log(ticks), [f"{tick:,}" for tick in ticks[:-1]] + ["more"])
    ax.set_yticks(places, names)
    ax.set(xlim=(0, DEEPEST), ylim=(max(len(valleys), 3) - 0.5, -0.5))
    style.name_axes(ax, "density at the lower peak, over that in the valley", "")
    hidden = parts.sum() - MOST_PARTING
    style.remark(ax, f"{hidden} clearer valleys are left out" * int(hidden > 0))
    return ax
