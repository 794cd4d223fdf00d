"""The clusters on which several trees agree.

The Louvain method visits the points in random order, so each run divides a vague cloud elsewhere.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from daskclust.maths.records import Array
from daskclust.methods.graph.communities import Pieces, find_pieces, numbered
from daskclust.methods.graph.joining import Splits, join_pieces
from daskclust.methods.graph.level import adjusted_rand_indices, choose_level
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.problem import Budget

# Unless the user gives `n_init`, the trees hold this many points in all. They are 4 to 24.
POINTS_IN_TREES = 40_000


class Division(NamedTuple):
    """One run's pieces, and their tree."""

    pieces: Pieces
    splits: Splits

    @classmethod
    def of(cls, graph: Graph, pieces: Pieces) -> Self:
        return cls(pieces, join_pieces(graph, pieces.of_point, pieces.communities))

    def labels(self, n_clusters: int) -> Array:
        """Each point's cluster at a level."""
        return self.splits.groups(n_clusters)[self.pieces.of_point]


def agreed_clusters(
    graph: Graph, first: Division, budget: Budget, rng: np.random.Generator
) -> tuple[Pieces, Array]:
    """The pieces of the run that agrees best with the others, and its labels after their vote."""
    n_trees = budget.n_starts or int(np.clip(POINTS_IN_TREES // len(graph), 4, 24))
    divisions = [first]
    while len(divisions) < n_trees:
        divisions.append(Division.of(graph, find_pieces(graph, budget, rng)))
    n_clusters = choose_level([division.splits for division in divisions], graph.dimension)
    runs = [division.labels(n_clusters) for division in divisions]
    best = int(np.argmax(_agreements(runs)))
    return divisions[best].pieces, _voted_labels(runs[best], runs)


def _agreements(runs: Sequence[Array]) -> Array:
    """For each run, the sum of its adjusted Rand indices with all the runs."""
    in_one = np.array([_share_together(labels) for labels in runs])
    in_both = np.empty((len(runs), len(runs)))
    for j, other in enumerate(runs):
        width = other.max() + 1
        in_both[:, j] = [_share_together(labels * width + other) for labels in runs]
    indices = adjusted_rand_indices(in_one, in_both)
    # Runs that agree differ only by rounding, so the order of this sum is fixed.
    return indices.cumsum(axis=1)[:, -1]


def _share_together(labels: Array) -> float:
    """The share of all pairs of points that have one label."""
    return float(((np.bincount(labels) / len(labels)) ** 2).sum())


def _voted_labels(labels: Array, runs: Sequence[Array]) -> Array:
    """Steps of k-means, from `labels`, on points that are all the runs' labels as one-hot."""
    for _ in range(10):
        k = labels.max() + 1
        squares = np.zeros((len(labels), k))
        for run in runs:
            width = run.max() + 1
            counts = np.bincount(labels * width + run, minlength=k * width).reshape(k, width)
            centers = counts / counts.sum(axis=1, keepdims=True)
            squares += (centers**2).sum(axis=1) - 2 * centers.T[run]
        voted = numbered(squares.argmin(axis=1))
        if np.array_equal(voted, labels):
            break
        labels = voted
    return labels
