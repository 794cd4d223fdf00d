"""The tree of a fit with no k."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from daskclust.explain.influence import largest
from daskclust.plots import marks, style

FEWEST_BRANCHES = 30


def plot_tree(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the top of the tree that joins the components, with the chosen level and the next clearest.

    A level is clear where its line crosses long branches. It needs no data.

    Parameters
    ----------
    model : MergedTCLUST
        Fitted or loaded.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    ax : matplotlib.axes.Axes
    """
    if (tree := (model := style.as_model(model)).tree) is None:
        raise TypeError(
            "Only MergedTCLUST has a tree, and one saved before release 0.3.0 has none."
        )
    ax, k, chosen = style.axes(ax), model.components.k, model.n_clusters
    levels = [chosen, *[n for n in model.clearest_levels(2) if n != chosen][:1]]
    n_branches = min(k, max(FEWEST_BRANCHES, 2 * max(levels)))
    heights = tree.linkage[k - n_branches :, 2]
    margin = (np.ptp(heights) if len(heights) else 0) / 12 or 1.0
    # The level of n clusters lies between the steps n - 1 and n.
    steps = np.r_[
        heights.max(initial=0) + margin, heights[::-1], heights.min(initial=np.inf) - margin
    ]
    steps[-1] = steps[-1] if len(heights) else 0.0

    clusters = model.cluster_of_component.tolist()  # of each node; -1 above the chosen level
    for a, b in tree.linkage[:, :2].astype(int):
        clusters.append(clusters[a] if clusters[a] == clusters[b] else -1)
    order = [2 * k - 2]
    for node in range(2 * k - 2, 2 * k - 1 - n_branches, -1):
        order[(at := order.index(node)) : at + 1] = tree.linkage[node - k, :2].astype(int).tolist()
    ends, lines, colors = {node: (float(x), steps[-1]) for x, node in enumerate(order)}, [], []
    for node in range(2 * k - n_branches, 2 * k - 1):
        *pair, height, _ = tree.linkage[node - k]
        ends[node] = float(np.mean([ends[each][0] for each in pair])), height
        lines += [[ends[each], (ends[each][0], height), ends[node]] for each in pair]
        colors += [style.color(clusters[int(each)]) for each in pair]
    ax.add_collection(
        LineCollection(lines, colors=colors, linewidths=1.6 if n_branches <= 60 else 0.7)
    )

    for n, word, dashes in zip(levels, ["chosen", "next clearest"], ["--", ":"], strict=False):
        label = f"{word}: {n:,} cluster{'s' * (n > 1)}"
        ax.axhline(
            steps[n - 1 : n + 1].mean(),
            color=style.INK,
            linestyle=dashes,
            linewidth=1.1,
            label=label,
        )
    ax.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2, fontsize="small", frameon=False)
    marked, own = largest(model, marks.MOST_MARKED), np.array(clusters)[order]
    marked = marked if chosen <= marks.MOST_MARKED else marked[:0]
    ax.set_xticks([np.flatnonzero(own == j).mean() for j in marked], list(map(str, marked)))
    ax.set(xlim=(-1, n_branches), ylim=(steps[-1], steps[0]), yticks=[])
    style.name_axes(ax, "cluster", "joined later")
    style.remark(ax, f"the top {n_branches} branches, of {k} components" * (n_branches < k))
    return ax
