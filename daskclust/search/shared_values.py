"""Keep the rows that merely share their categories' values from passing for a cluster.

With few categories, every combination of values holds so many rows that none has a neighbour in another. The graph
then falls apart into those combinations, whatever the clusters. But what is a category's alone tells no clusters
apart: only what the other columns predict of it does (its image, in the words of Guttman 1953).
"""

import numpy as np

from daskclust.families.base import Family
from daskclust.families.mixed import Levels, Mixed
from daskclust.maths.records import Array
from daskclust.search.neighbours import Graph

SEGMENTS = 48  # of all the numbers together, in each of which the prediction is linear
TAILS = 0.01  # of each number, which are clipped so that outliers do not steer the prediction
LEAST_SHARE = 0.1  # a smaller change is not worth a second graph


def across_values(graph: Graph, family: Family) -> Graph:
    """`graph`; or one that sees as much less of what is a category's alone as neighbours have the same values."""
    if not isinstance(family, Mixed) or not family.levels.counted.any():
        return graph
    points, p = graph.points.copy(), family.numeric.p
    if (share := _share_alike(graph, p)) < LEAST_SHARE:
        return graph
    points[:, p:] -= share * _unpredicted(points, graph.weights, family.levels)
    return Graph.of(points, graph.weights)


def _share_alike(graph: Graph, p: int) -> float:
    """How much of a list of neighbours the rows with the same values could fill."""
    # Rows that differ in any value differ in this sum.
    sums = (graph.points[:, p:] * np.sqrt(np.arange(graph.points.shape[1] - p) + np.pi)).sum(axis=1)
    which = np.unique(sums, return_inverse=True)[1]
    others = np.bincount(which, graph.weights)[which] - 1
    return float(np.average((others / graph.m).clip(0, 1), weights=graph.weights))


def _unpredicted(points: Array, weights: Array, levels: Levels) -> Array:
    """What a regression on all the other columns leaves of each category, whose levels are the last columns."""
    p = points.shape[1] - len(levels)
    knots = np.quantile(points[:, :p], np.linspace(TAILS, 1 - TAILS, max(SEGMENTS // max(p, 4), 1) + 1), axis=0)
    centred = np.concatenate([*map(points[:, :p].clip, knots, knots[1:]), points[:, p:]], axis=1)
    centred -= np.average(centred, 0, weights)
    covariance = centred.T * (weights / weights.sum()) @ centred
    # The ridge is as strong as one made-up row for each column.
    ridge = covariance.diagonal() * len(covariance) / len(points) + 1e-9 * (covariance.trace() or 1)
    precision = np.linalg.inv(covariance + np.diag(ridge))[:, -len(levels) :]
    own = precision[-len(levels) :] * (levels.category[:, None] == levels.category)
    return centred @ np.linalg.solve(own, precision.T).T
