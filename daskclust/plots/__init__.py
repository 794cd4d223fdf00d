"""Matplotlib plots of a fitted model. Each takes and returns axes, and draws a bounded sample."""

from daskclust.plots.clusters import plot_clusters
from daskclust.plots.curves import plot_selection
from daskclust.plots.factors import plot_discriminant_factors
from daskclust.plots.maps import plot_map
from daskclust.plots.neighbours import plot_neighbours
from daskclust.plots.scores import plot_scores
from daskclust.plots.tree import plot_tree

__all__ = [
    "plot_clusters",
    "plot_discriminant_factors",
    "plot_map",
    "plot_neighbours",
    "plot_scores",
    "plot_selection",
    "plot_tree",
]
