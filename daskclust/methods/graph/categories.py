"""Keep the rows that merely share their categories from passing for a cluster.

If many rows have the same categories, they have no neighbours but each other. The graph then falls
apart into those combinations, whatever the clusters. Only what the other columns predict of a
category can tell clusters apart (its image, in Guttman 1953). So the rest of it is shrunk, by the
share of a list of neighbours that rows with the same values could fill.
"""

from itertools import pairwise

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.records import Array
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.points import Points, counted_categories

# The prediction from the numbers is linear in each of this many ranges, of all of them together.
N_RANGES = 48


def across_categories(graph: Graph, points: Points, family: Family) -> Graph:
    """The graph of the same points, with the unpredictable part of each category shrunk."""
    p = family.numeric.p
    categories = family.categories_of_levels
    codes = points.pilot.values[np.ix_(points.positions, p + counted_categories(family))]
    if not codes.size:
        return graph
    # A missing value is like no other.
    codes = np.where(codes < len(categories), codes, -1 - np.arange(len(codes))[:, None])
    combinations = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    n_alike = np.bincount(combinations, graph.weights)[combinations] - 1
    share = np.average((n_alike / graph.n_neighbours).clip(0, 1), weights=graph.weights)
    if share * graph.n_neighbours < 2:
        return graph  # Two such neighbours do no harm.

    categories = categories[np.isfinite(family.scale[p:])]
    shrunk = graph.points.copy()
    shrunk[:, -len(categories) :] -= share * _unpredicted(graph.points, graph.weights, categories)
    if not family.has_numbers:
        # The predictions take few values too, so noise fills the space between those. A point that
        # stands for many rows gets the mean of their noise.
        ranks = points.positions.argsort().argsort()
        noise = np.random.default_rng(0).normal(size=(len(shrunk), 2))[ranks]
        noise /= np.sqrt(graph.weights.clip(1))[:, None]
        shrunk = np.c_[share * noise, shrunk]
    return Graph.of(shrunk, graph.weights)


def _unpredicted(points: Array, weights: Array, categories: Array) -> Array:
    """What a regression on all the other columns leaves of each category's levels.

    The last columns of `points` are those levels, and `categories` says to which each belongs.
    """
    n_levels = len(categories)
    numbers = points[:, :-n_levels]
    n_ranges = max(N_RANGES // max(numbers.shape[1], 4), 1)
    # The outer hundredths are clipped, so that outliers do not steer the prediction.
    knots = np.quantile(numbers, np.linspace(0.01, 0.99, n_ranges + 1), axis=0)
    ranges = [numbers.clip(low, high) for low, high in pairwise(knots)]
    columns = np.concatenate([*ranges, points[:, -n_levels:]], axis=1)
    columns -= np.average(columns, 0, weights)

    covariance = columns.T * (weights / weights.sum()) @ columns
    # The ridge is as strong as one made-up row for each column.
    ridge = covariance.diagonal() * len(covariance) / len(points) + 1e-9 * (covariance.trace() or 1)
    precision = np.linalg.inv(covariance + np.diag(ridge))[:, -n_levels:]
    within_categories = precision[-n_levels:] * (categories[:, None] == categories)
    return columns @ np.linalg.solve(within_categories, precision.T).T
