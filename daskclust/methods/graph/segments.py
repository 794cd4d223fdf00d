"""Compact segments in place of the graph's clusters, where they fit the graph nearly as well.

Where a cloud has no gaps, the graph's boundaries fall by chance. Those of k-means do not: from
any start nearby, its steps lead to the same ones.
"""

import numpy as np

from daskclust.engine.concentration import converge
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import Array, centers_only, mean_by
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.points import Points

# Segments are taken if they cut less than this many times the edges that the clusters cut.
CUT_RATIO = 2.0


def compact_centers(graph: Graph, points: Points, labels: Array, family: Family) -> Array | None:
    """The centres to which k-means leads from the `labels`, if they fit the graph."""
    cut_by_clusters = graph.cut_weight(labels)
    if not cut_by_clusters:
        return None
    rows = points.as_rows()
    centers = settled_centers(rows, means_of(rows, labels, family), 0.0, family)
    segments = nearest_centers(rows, centers, family)
    keeps_all = len(np.unique(segments)) == len(centers)
    fits = graph.cut_weight(segments) < CUT_RATIO * cut_by_clusters
    return centers if keeps_all and fits else None


def means_of(rows: InMemoryRows, labels: Array, family: Family, count: int = 0) -> Array:
    """The mean of each label's points. It is 0 for one of `count` labels that has none."""
    return mean_by(labels, rows.points(family), rows.weights, count)


def settled_centers(rows: InMemoryRows, centers: Array, alpha: float, family: Family) -> Array:
    """The centres after the steps of trimmed k-means."""
    start = centers_only(centers[None], alpha)
    return converge(rows, start, family.as_centers(), max_iter=200, tol=1e-6).models.centers[0]


def nearest_centers(rows: InMemoryRows, centers: Array, family: Family) -> Array:
    scorer = family.as_centers().scorer(centers_only(centers[None]), rows.values.dtype)
    return scorer.assign(rows.values).labels[0].astype(int)
