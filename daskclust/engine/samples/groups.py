"""A bounded summary of rows: the means of small groups, each of which lies within one cluster."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from daskclust.maths.records import Array, mean_by
from daskclust.maths.sparse_rows import Rows, stacked

# Each cluster is halved this many times, so that it has at most 8 groups.
HALVINGS = 3
# All the groups' means hold at most this many values. A larger model is halved fewer times.
MOST_VALUES = 2**22
# A part of a cluster has at least this many rows, since the mean of fewer would give a row away.
FEWEST_ROWS = 8
# This many power iterations find a group's long axis well enough.
AXIS_ITERATIONS = 3


class Groups(NamedTuple):
    """Weighted points. Each is the mean of some rows, whose number is in `counts`."""

    means: Rows
    weights: Array
    counts: Array

    def joined(self, other: "Groups") -> "Groups":
        """These groups, and then the others."""
        return Groups(
            stacked([self.means, other.means]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.counts, other.counts]),
        )

    def take(self, which: Array) -> "Groups":
        """Some of the groups."""
        return Groups(self.means[which], self.weights[which], self.counts[which])

    def summed(self, labels: Array) -> "Groups":
        """One group for each label up to the last. An empty one has zeros."""
        means = mean_by(labels, self.means, self.weights)
        return Groups(means, np.bincount(labels, self.weights), np.bincount(labels, self.counts))


def regrouped(points: Groups, labels: Array, k: int, scale: Array) -> tuple[Groups, Array]:
    """The points in a few groups for each of their k clusters, and each group's cluster."""
    cluster_means = points.summed(labels).means
    # Single precision is enough to choose a side, once each cluster is centred.
    steps = ((points.means - cluster_means[labels]) / scale).astype(np.float32)
    centred = points._replace(means=steps)
    n_halvings = int(np.clip(np.log2(MOST_VALUES / (k * len(scale))), 0, HALVINGS))

    # A point's code is its cluster's number, followed by one bit for each halving.
    codes = labels
    for _ in range(n_halvings):
        codes = 2 * codes + _sides(centred, codes)
    group_codes, groups = np.unique(codes, return_inverse=True)
    return points.summed(groups), group_codes >> n_halvings


def _sides(points: Groups, groups: Array) -> Array:
    """Each point's side of its group's mean, along the group's long axis.

    A group stays whole if a side would have too few rows.
    """
    coordinates = _along_long_axes(points, groups)
    is_upper = coordinates > _group_means(coordinates, points.weights, groups)
    upper_rows = np.bincount(groups, np.where(is_upper, points.counts, 0))
    lower_rows = np.bincount(groups, points.counts) - upper_rows
    may_split = np.minimum(upper_rows, lower_rows) >= FEWEST_ROWS
    return is_upper & may_split[groups]


def _along_long_axes(points: Groups, groups: Array) -> Array:
    """Each point's coordinate along its group's long axis, by power iterations on all at once."""
    coordinates = np.random.default_rng(0).normal(size=len(groups)) / np.sqrt(points.weights)
    # Making this matrix takes longer than its product, so only its entries change.
    entries = np.ones(len(groups), points.means.dtype)
    membership = csc_array((entries, groups, np.arange(len(groups) + 1)))
    for _ in range(AXIS_ITERATIONS):
        coordinates -= _group_means(coordinates, points.weights, groups)
        loadings = points.weights * coordinates
        # Loadings whose sizes add up to 1 keep an axis as short as the points, within float32.
        totals = np.bincount(groups, np.abs(loadings)) + 1e-300
        membership.data[:] = loadings / totals[groups]
        axes = membership @ points.means
        coordinates = np.einsum("ij,ij->i", points.means, axes.take(groups, axis=0)).astype(float)
    return coordinates


def _group_means(values: Array, weights: Array, groups: Array) -> Array:
    """For each value, the weighted mean of its group."""
    return np.bincount(groups, weights * values)[groups] / np.bincount(groups, weights)[groups]
