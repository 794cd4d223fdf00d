"""Keep the rows that merely share some values from passing for a cluster, and the others for
outliers.

If many rows have the same categories, counts or zeros, they have no neighbours but each other. The
graph then falls apart into those combinations of values, whatever the clusters.
"""

import numpy as np

from daskclust.families.base import Family
from daskclust.maths.profiles import Profile
from daskclust.maths.records import Array
from daskclust.methods.graph.neighbours import Graph, list_length

JUDGED_POINTS = 2048  # by which a column is seen to repeat values
FEWEST_VALUES = 10  # in a column of amounts
SEGMENTS = 48  # of all the numbers together, in each of which the prediction is linear
TAILS = 0.01  # of each number, which are clipped so that outliers do not steer the prediction
LEAST_SHARE = 0.1  # of the rows. Fewer that are alike do no harm


def blur_repeats(numbers: Array, at: Array, rng: np.random.Generator) -> None:
    """Add noise, in place, where the distinct rows `at` repeat a column's values."""
    some = numbers[at[:: len(at) // JUDGED_POINTS + 1]]
    repeats = (np.diff(np.sort(some, axis=0), axis=0) == 0).sum(axis=0) / max(len(some) - 1, 1)
    columns, common, widths = [], [], []
    for a in np.flatnonzero(repeats > LEAST_SHARE):
        profile = Profile.of(some[:, a], None)
        if repeats[a] > 0.5 and profile.step:
            # Counts and rounded numbers have no rows between their values, and that is no valley.
            numbers[:, a] += profile.step * rng.uniform(-0.5, 0.5, len(numbers))
        elif len(profile.values) > FEWEST_VALUES and (share := profile.shares.max()) > LEAST_SHARE:
            # Rows with one common amount, such as zero, lack a dimension. Beside them all others
            # would look sparse.
            columns.append(a)
            common.append(profile.values[profile.shares.argmax()])
            widths.append(share / 2 * profile.spread_of_values)
    if columns:
        has_common = numbers[:, columns] == common
        # In many such columns, few rows are alike.
        alike = _share_alike(np.packbits(has_common[at], axis=1), np.ones(len(at)))
        numbers[:, columns] += alike * has_common * widths * rng.normal(size=has_common.shape)


def across_values(graph: Graph, rows: Array, at: Array, family: Family) -> Graph:
    """`graph`, with the unpredictable part of each category shrunk by the share of neighbours with
    the same values.

    Only what the other columns predict of a category can tell clusters apart (its image, as Guttman
    1953 has it). The graph's points are the `rows` at the positions `at`.
    """
    p, categories = family.numeric.p, family.categories_of_levels
    counted = np.unique(categories[np.isfinite(family.scale[p:])])
    codes = rows[np.ix_(at, p + counted)]
    # A missing value is like no other.
    codes = np.where(codes < len(categories), codes, -1 - np.arange(len(codes))[:, None])
    if not codes.size or (share := _share_alike(codes, graph.weights)) < LEAST_SHARE:
        return graph
    points = graph.points.copy()
    points[:, p:] -= share * _unpredicted(
        points, graph.weights, categories[np.isfinite(family.scale[p:])]
    )
    return Graph.of(points, graph.weights)


def _share_alike(values: Array, weights: Array) -> float:
    """How much of a list of neighbours the rows with the same values could fill."""
    which = np.unique(values, axis=0, return_inverse=True)[1].ravel()
    others = np.bincount(which, weights)[which] - 1
    return float(np.average((others / list_length(len(values))).clip(0, 1), weights=weights))


def _unpredicted(points: Array, weights: Array, categories: Array) -> Array:
    """What a regression on all the other columns leaves of each category.

    The last columns belong to `categories`.
    """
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
