"""The graph that joins each point to its nearest neighbours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from daskclust.maths.records import Array
from daskclust.methods.nearest import nearest_among

TREE_COLUMNS = 5  # up to which a tree finds neighbours sooner than all the distances do
LINE = 1.3
WIDTH = 6.0
ONE_SIDED = (
    0.1  # the weight of an edge that only one of its ends lists, beside that of a mutual one
)


def list_length(n: int) -> int:
    """A list grows with the logarithm of the number of points, as it must to hold an even cluster
    together.
    """
    return int(np.clip(round(2 * (np.log2(n) - 1)), 1, n - 1))


class Neighbours(NamedTuple):
    """For each point the nearest others, from the nearest on."""

    nearest: Array  # (n, m)
    distances: Array

    @classmethod
    def of(cls, points: Array) -> Self:
        n, p = points.shape
        m = list_length(n)
        if p <= TREE_COLUMNS:
            distances, nearest = KDTree(points).query(points, m + 1)
        else:
            nearest, distances = nearest_among(points, points, m + 1)
        is_other = nearest != np.arange(n)[:, None]
        is_other[is_other.all(axis=1), -1] = (
            False  # rounding has put others before the point itself
        )
        return cls(nearest[is_other].reshape(n, m), distances[is_other].reshape(n, m))

    @property
    @np.errstate(divide="ignore", invalid="ignore")
    def dimension(self) -> float:
        """That in which the points vary locally (Levina and Bickel 2004)."""
        logs = np.log(self.distances[:, -1:] / self.distances[:, :-1]).sum(axis=1) / max(
            self.nearest.shape[1] - 1, 1
        )
        logs = logs[np.isfinite(logs)]
        return 1 / max(float(np.median(logs)), 0.01) if len(logs) else 1.0

    def graphs(self, weights: Array) -> tuple[csr_array, csr_array]:
        """All the edges, and the mutual part of them.

        Near neighbours and heavy points count most.
        """
        n, m = self.nearest.shape
        ranks = np.tile(1 - np.arange(m) / m, n)
        listed = csr_array((ranks, self.nearest.ravel(), np.arange(n + 1) * m), (n, n))
        listed.sort_indices()
        mutual, roots = listed * listed.T, np.sqrt(weights)
        graphs = (ONE_SIDED * (listed + listed.T) + mutual).tocsr(), mutual.tocsr()
        for graph in graphs:
            graph.data *= roots[graph.indices] * np.repeat(roots, np.diff(graph.indptr))
        copies = diags_array(
            (weights - m).clip(0) * m / 3
        )  # of a heavy point would list each other
        return (graphs[0] + copies).tocsr(), graphs[1]


@dataclass(frozen=True)
class Graph:
    """Distinct points, their edges, and how sparse it is around each."""

    points: Array
    weights: Array  # in units of the usual point's
    edges: csr_array
    mutual: csr_array
    radii: Array  # the mean distance to the neighbours
    sparseness: Array  # minus the logarithm of the density, up to a constant
    dimension: float
    m: int  # neighbours in a list

    @classmethod
    def of(cls, points: Array, weights: Array) -> Self:
        found, weights = Neighbours.of(points), weights / np.median(weights)
        if (
            found.dimension < LINE
            and len(points) > 64
            and sum(len(np.unique(c)) > 64 for c in points[:256].T) == 1
        ):
            some = np.sort(cdist(points[:64], points), axis=1)
            width = WIDTH * np.median(some[:, len(points) // 32])
            noise = width * np.random.default_rng(0).normal(size=len(points))
            found = Neighbours.of(np.c_[points, noise])
        dimension, m = found.dimension, found.nearest.shape[1]
        radii = np.maximum(found.distances.mean(axis=1), 1e-300)
        sparseness = dimension * np.log(radii) - np.log(
            weights + weights[found.nearest].sum(axis=1)
        )
        # A heavy point is dense by itself, however far its neighbours are.
        sparseness = np.where(
            weights >= m, np.minimum(sparseness, np.median(sparseness)), sparseness
        )
        return cls(points, weights, *found.graphs(weights), radii, sparseness, dimension, m)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, at: Array) -> Self:
        rowwise = {
            name: getattr(self, name)[at] for name in ("points", "weights", "radii", "sparseness")
        }
        return replace(self, edges=self.edges[at][:, at], mutual=self.mutual[at][:, at], **rowwise)

    def sparse_edges(self, of_ends: Callable[[Array, Array], Array]) -> csr_array:
        """The edges, each times a function of the sparseness at its two ends."""
        edges = self.edges
        ends = np.repeat(self.sparseness, np.diff(edges.indptr)), self.sparseness[edges.indices]
        return csr_array((edges.data * of_ends(*ends), edges.indices, edges.indptr), edges.shape)
