"""Keep the rows that merely share their categories' values from passing for a cluster.

With few categories, every combination of values holds so many rows that none has a neighbour in another. The graph
then falls apart into those combinations, whatever the clusters. Yet only the part of a category that the other
columns predict can tell clusters apart (its image, in the words of Guttman 1953).
"""

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.records import Array
from daskclust.search.neighbours import Graph

SEGMENTS = 48  # of all the numbers together, in each of which the prediction is linear
TAILS = 0.01  # of each number, which are clipped so that outliers do not steer the prediction
LEAST_SHARE = 0.1  # a smaller change is not worth a second graph


def across_values(graph: Graph, family: Family) -> Graph:
    """`graph`, with the unpredictable part of each category shrunk by the share of neighbours with the same values."""
    p, categories = family.numeric.p, family.categories_of_levels
    if not graph.points[:, p:].any() or (share := _share_alike(graph, p)) < LEAST_SHARE:
        return graph
    points = graph.points.copy()
    points[:, p:] -= share * _unpredicted(points, graph.weights, categories)
    return Graph.of(points, graph.weights)


def _share_alike(graph: Graph, p: int) -> float:
    """How much of a list of neighbours the rows with the same values could fill."""
    # Rows that differ in any value differ in this sum.
    sums = (graph.points[:, p:] * np.sqrt(np.arange(graph.points.shape[1] - p) + np.pi)).sum(axis=1)
    which = np.unique(sums, return_inverse=True)[1]
    others = np.bincount(which, graph.weights)[which] - 1
    return float(np.average((others / graph.m).clip(0, 1), weights=graph.weights))


def _unpredicted(points: Array, weights: Array, categories: Array) -> Array:
    """What a regression on all the other columns leaves of each category. The last columns belong to `categories`."""
    p = points.shape[1] - len(categories)
    knots = np.quantile(
        points[:, :p], np.linspace(TAILS, 1 - TAILS, max(SEGMENTS // max(p, 4), 1) + 1), axis=0
    )
    centred = np.concatenate([*map(points[:, :p].clip, knots, knots[1:]), points[:, p:]], axis=1)
    centred -= np.average(centred, 0, weights)
    covariance = centred.T * (weights / weights.sum()) @ centred
    # The ridge is as strong as one made-up row for each column.
    ridge = covariance.diagonal() * len(covariance) / len(points) + 1e-9 * (covariance.trace() or 1)
    precision = np.linalg.inv(covariance + np.diag(ridge))[:, -len(categories) :]
    own = precision[-len(categories) :] * (categories[:, None] == categories)
    return centred @ np.linalg.solve(own, precision.T).T
