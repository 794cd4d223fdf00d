"""The tree of a fit with no k.

Nodes are numbered as in SciPy: the k components are 0 to k - 1, and row i of the linkage joins two
nodes into the node k + i. Only the top is drawn, and the nodes at which it ends are its *branches*.
"""

from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from daskclust.explain.influence import largest_clusters
from daskclust.explain.merged import other_clear_levels, tree_of
from daskclust.explain.notes import counted
from daskclust.maths.records import Array
from daskclust.maths.tree import Tree
from daskclust.model.model import Model
from daskclust.plots import marks, style
from daskclust.plots.inputs import Estimator, as_model

# At least this many branches are drawn, if the tree has so many.
FEWEST_BRANCHES = 30
# More branches than this are drawn with thin lines.
FEW_BRANCHES = 60
# A node above the chosen level spans several clusters. It has this label, and so is grey.
SEVERAL_CLUSTERS = -1
# Room for the legend is left above the tree. It is this share of the tree's height.
HEADROOM = 0.2


def plot_tree(model: Model | Estimator, ax: Axes | None = None) -> Axes:
    """Draw the top of the tree of the components, with the chosen level and the next clearest.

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
    model = as_model(model)
    tree = tree_of(model)
    if tree is None:
        raise TypeError(
            "Only MergedTCLUST has a tree, and one saved before release 0.3.0 has none."
        )
    ax = style.axes(ax)
    n_components = model.components.k
    other_levels = other_clear_levels(model, 1)
    finest_level = max([model.n_clusters, *other_levels])
    n_branches = min(n_components, max(FEWEST_BRANCHES, 2 * finest_level))
    branches = _branches(tree, n_branches)
    bounds = _level_bounds(tree, n_branches)
    cluster_of_node = _cluster_of_node(model, tree)

    _draw_joins(ax, tree, branches, bounds[-1], cluster_of_node)
    # After a split or a merge, no one line may cross just the model's clusters.
    is_level = tree.is_level(model.cluster_of_component)
    if is_level:
        _draw_level(ax, bounds, model.n_clusters, "chosen", "--")
    for level in other_levels:
        _draw_level(ax, bounds, level, "next clearest", ":")
    if is_level or other_levels:
        # The legend is inside the axes, since the title and the remark share the line above them.
        ax.legend(loc="upper left", fontsize="small", frameon=False, borderpad=0, labelspacing=0.2)
    _tick_clusters(ax, model, np.array(cluster_of_node)[branches])
    top = bounds[0] + HEADROOM * (bounds[0] - bounds[-1])
    ax.set(xlim=(-1, n_branches), ylim=(bounds[-1], top), yticks=[])
    style.name_axes(ax, "cluster", "joined later")
    remarks = []
    if n_branches < n_components:
        remarks.append(f"the top {n_branches} branches, of {n_components} components")
    style.remark(ax, remarks)
    return ax


def _n_components(tree: Tree) -> int:
    return len(tree.linkage) + 1


def _top_nodes(tree: Tree, n_branches: int) -> range:
    """The nodes that join so many branches into one, from the lowest to the root."""
    n_nodes = 2 * _n_components(tree) - 1
    return range(n_nodes - (n_branches - 1), n_nodes)


def _children(tree: Tree, node: int) -> list[int]:
    return tree.linkage[node - _n_components(tree), :2].astype(int).tolist()


def _height(tree: Tree, node: int) -> float:
    return tree.linkage[node - _n_components(tree), 2]


def _branches(tree: Tree, n_branches: int) -> list[int]:
    """The nodes at which the drawing ends, from left to right, so that no lines cross."""
    root = 2 * _n_components(tree) - 2
    branches = [root]
    for node in reversed(_top_nodes(tree, n_branches)):
        position = branches.index(node)
        branches[position : position + 1] = _children(tree, node)
    return branches


def _level_bounds(tree: Tree, n_branches: int) -> Array:
    """Falling heights, such that the level of n clusters lies between those at n - 1 and n."""
    heights = np.array([_height(tree, node) for node in _top_nodes(tree, n_branches)])
    if not len(heights):
        return np.array([1.0, 0.0])
    padding = np.ptp(heights) / 12 or 1.0
    top = heights.max(initial=0) + padding
    bottom = heights.min() - padding
    return np.array([top, *heights[::-1], bottom])


def _cluster_of_node(model: Model, tree: Tree) -> list[int]:
    clusters = model.cluster_of_component.tolist()
    for left, right in tree.linkage[:, :2].astype(int):
        clusters.append(clusters[left] if clusters[left] == clusters[right] else SEVERAL_CLUSTERS)
    return clusters


def _draw_joins(
    ax: Axes, tree: Tree, branches: list[int], bottom: float, cluster_of_node: list[int]
) -> None:
    """Draw a line from each node up to its parent's height, and then across to that parent."""
    place_of_node = {node: (float(x), bottom) for x, node in enumerate(branches)}
    lines = []
    colors = []
    for node in _top_nodes(tree, len(branches)):
        children = _children(tree, node)
        height = _height(tree, node)
        middle = float(np.mean([place_of_node[child][0] for child in children]))
        place_of_node[node] = (middle, height)
        for child in children:
            x, child_height = place_of_node[child]
            lines.append([(x, child_height), (x, height), (middle, height)])
            colors.append(style.color(cluster_of_node[child]))
    linewidth = 1.6 if len(branches) <= FEW_BRANCHES else 0.7
    ax.add_collection(LineCollection(lines, colors=colors, linewidths=linewidth))


def _draw_level(ax: Axes, bounds: Array, n_clusters: int, role: str, linestyle: str) -> None:
    height = (bounds[n_clusters - 1] + bounds[n_clusters]) / 2
    label = f"{role}: {counted(n_clusters, 'cluster')}"
    ax.axhline(height, color=style.INK, linestyle=linestyle, linewidth=1.1, label=label)


def _tick_clusters(ax: Axes, model: Model, cluster_of_branch: Array) -> None:
    """Write each cluster's number under each run of its branches, if the clusters are few."""
    if model.n_clusters > marks.MOST_MARKED:
        ax.set_xticks([], [])
        return
    clusters = largest_clusters(model, marks.MOST_MARKED)
    ticks = []
    for j, positions in groupby(range(len(cluster_of_branch)), key=cluster_of_branch.item):
        if j in clusters:
            ticks.append((j, float(np.mean(list(positions)))))
    ticks.sort()
    ax.set_xticks([middle for _, middle in ticks], [str(j) for j, _ in ticks])
