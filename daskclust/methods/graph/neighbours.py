"""The graph that joins each point to its nearest neighbours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.spatial import KDTree

from daskclust.maths.records import Array
from daskclust.methods.nearest import nearest_among

# Up to this many columns, a k-d tree finds neighbours sooner than all the distances do.
TREE_COLUMNS = 5
# An edge that only one of its ends lists has this weight, beside a mutual one.
ONE_SIDED = 0.1


def list_length(n: int) -> int:
    """A list grows with the logarithm of the number of points, or an even cluster falls apart."""
    return int(np.clip(round(2 * (np.log2(n) - 1)), 1, n - 1))


@dataclass(frozen=True)
class Graph:
    """Distinct points, their edges, and how sparse it is around each."""

    points: Array
    # These are in units of the usual point's weight.
    weights: Array
    edges: csr_array
    # The part of the edges that both ends list.
    mutual: csr_array
    # Each point's mean distance to its neighbours.
    radii: Array
    # Minus the logarithm of the density at each point, up to a constant.
    sparseness: Array
    # The number of directions in which the points vary locally.
    dimension: float
    n_neighbours: int

    @classmethod
    def of(cls, points: Array, weights: Array) -> Self:
        weights = weights / np.median(weights)
        nearest, distances = _nearest_others(points)
        m = nearest.shape[1]
        dimension = _local_dimension(distances)
        radii = np.maximum(distances.mean(axis=1), 1e-300)
        sparseness = dimension * np.log(radii) - np.log(weights + weights[nearest].sum(axis=1))
        edges, mutual = _edges(nearest, weights)
        # The copies of a heavy point would fill each other's lists, however far the rest are.
        is_heavy = weights >= m
        sparseness[is_heavy] = np.minimum(sparseness[is_heavy], np.median(sparseness))
        edges = (edges + diags_array((weights - m).clip(0) * m / 3)).tocsr()
        return cls(points, weights, edges, mutual, radii, sparseness, dimension, m)

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, which: Array) -> Self:
        """The graph among some of the points."""
        return replace(
            self,
            points=self.points[which],
            weights=self.weights[which],
            edges=self.edges[which][:, which],
            mutual=self.mutual[which][:, which],
            radii=self.radii[which],
            sparseness=self.sparseness[which],
        )

    def edges_times_sparseness(self, of_ends: Callable[[Array, Array], Array]) -> csr_array:
        """The edges, each times a function of the sparseness at its two ends."""
        edges = self.edges
        at_start = np.repeat(self.sparseness, np.diff(edges.indptr))
        factors = of_ends(at_start, self.sparseness[edges.indices])
        return csr_array((edges.data * factors, edges.indices, edges.indptr), edges.shape)

    def cut_weight(self, labels: Array) -> float:
        """The weight of the edges between points that have different labels."""
        edges = self.edges
        is_cut = np.repeat(labels, np.diff(edges.indptr)) != labels[edges.indices]
        return float(edges.data @ is_cut)


def _nearest_others(points: Array) -> tuple[Array, Array]:
    """The positions of each point's neighbours, the nearest first, and their distances."""
    n, p = points.shape
    m = list_length(n)
    if p <= TREE_COLUMNS:
        distances, nearest = KDTree(points).query(points, m + 1)
    else:
        nearest, distances = nearest_among(points, points, m + 1)
    is_other = nearest != np.arange(n)[:, None]
    # Rounding may have put others before the point itself.
    is_other[is_other.all(axis=1), -1] = False
    return nearest[is_other].reshape(n, m), distances[is_other].reshape(n, m)


@np.errstate(divide="ignore", invalid="ignore")
def _local_dimension(distances: Array) -> float:
    """The estimate of Levina and Bickel (2004), from how fast the neighbours' distances grow."""
    n_ratios = max(distances.shape[1] - 1, 1)
    mean_logs = np.log(distances[:, -1:] / distances[:, :-1]).sum(axis=1) / n_ratios
    mean_logs = mean_logs[np.isfinite(mean_logs)]
    return 1 / max(float(np.median(mean_logs)), 0.01) if len(mean_logs) else 1.0


def _edges(nearest: Array, weights: Array) -> tuple[csr_array, csr_array]:
    """All the edges, and their mutual part. Near neighbours and heavy points count most."""
    n, m = nearest.shape
    by_rank = np.tile(1 - np.arange(m) / m, n)
    listed = csr_array((by_rank, nearest.ravel(), np.arange(n + 1) * m), (n, n))
    listed.sort_indices()
    mutual = (listed * listed.T).tocsr()
    edges = (ONE_SIDED * (listed + listed.T) + mutual).tocsr()
    roots = np.sqrt(weights)
    for graph in (edges, mutual):
        graph.data *= roots[graph.indices] * np.repeat(roots, np.diff(graph.indptr))
    return edges, mutual
