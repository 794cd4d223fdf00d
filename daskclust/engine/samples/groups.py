"""A bounded summary of rows: the means of small groups, each of which lies within one cluster."""

from typing import NamedTuple

import numpy as np

from daskclust.maths.records import Array, sum_by

HALVINGS = 3  # of each cluster, so that it has at most 8 groups
MOST_VALUES = 2**22  # in all the groups' means. Larger models halve their clusters fewer times
FEWEST_ROWS = 8  # in a group that is not a whole cluster. The mean of fewer would give a row away


class Groups(NamedTuple):
    """Weighted points, each the mean of some rows."""

    means: Array
    weights: Array
    counts: Array  # of the rows

    def joined(self, other: "Groups") -> "Groups":
        return Groups(*map(np.concatenate, zip(self, other, strict=True)))

    def take(self, which: Array) -> "Groups":
        return Groups(*(each[which] for each in self))

    def summed(self, labels: Array) -> "Groups":
        """One group for each label up to the last. An empty one has zeros."""
        weights = np.bincount(labels, self.weights)
        means = sum_by(labels, self.means, weights=self.weights / weights[labels])
        return Groups(means, weights, np.bincount(labels, self.counts))


def regrouped(points: Groups, labels: Array, k: int, scale: Array) -> tuple[Groups, Array]:
    """The points in a few groups for each of their k clusters, and each group's cluster."""
    means, members = points.summed(labels).means, labels
    # Single precision is enough to choose a side, once each cluster is centred.
    steps = points._replace(means=((points.means - means[labels]) / scale).astype(np.float32))
    n_halvings = int(np.clip(np.log2(MOST_VALUES / (k * len(scale))), 0, HALVINGS))
    for _ in range(n_halvings):
        members = 2 * members + _sides(steps, members)
    found, members = np.unique(members, return_inverse=True)
    return points.summed(members), found >> n_halvings


def _sides(points: Groups, members: Array) -> Array:
    """Each point's side of its group's long axis. A group stays whole if a side would have too few rows."""
    values, weights = points.means, points.weights
    totals = np.bincount(members, weights)[members]
    along = np.random.default_rng(0).normal(size=len(members)) / np.sqrt(weights)
    for _ in range(3):  # power iterations
        along -= np.bincount(members, weights * along)[members] / totals
        pulls = weights * along
        axes = sum_by(
            members, values, weights=pulls / (np.bincount(members, np.abs(pulls)) + 1e-300)[members]
        )
        along = np.einsum("ij,ij->i", values, axes[members]).astype(float)
    sides = along > np.bincount(members, weights * along)[members] / totals
    upper, whole = np.bincount(members, points.counts * sides), np.bincount(members, points.counts)
    return sides & (np.minimum(upper, whole - upper) >= FEWEST_ROWS)[members]
