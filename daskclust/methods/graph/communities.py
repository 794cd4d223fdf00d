"""A graph's communities, by the Louvain method, and their division into small pieces."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from daskclust.kernels.graphs import Edges, move_nodes, sum_between
from daskclust.maths.records import Array
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.problem import Budget

# A piece with more points than this many lists of neighbours is divided again.
LARGEST_PIECE = 3


class Pieces(NamedTuple):
    """Small groups of points, each of which lies within one community."""

    of_point: Array
    # The community of each piece.
    communities: Array


def find_pieces(graph: Graph, budget: Budget, rng: np.random.Generator) -> Pieces:
    """Find the communities, and divide those three times over."""
    whole = np.zeros(len(graph), int)
    communities = without_small(graph, _louvain(graph.edges, whole, budget, rng), whole)
    pieces = communities
    for _ in range(3):
        is_large = np.bincount(pieces) > LARGEST_PIECE * graph.n_neighbours
        if is_large.any():
            finer = _louvain(graph.edges, pieces, budget, rng) + len(is_large)
            pieces = numbered(np.where(is_large[pieces], finer, pieces))
    pieces = without_small(graph, pieces, communities)
    return Pieces(pieces, of_each(pieces, communities))


def without_small(graph: Graph, groups: Array, within: Array) -> Array:
    """Join each group of under half a list to the one that it has most edges to.

    It stays `within` its larger group.
    """
    for _ in range(2):
        is_small = np.bincount(groups, graph.weights) < graph.n_neighbours / 2
        if is_small.all() or not is_small.any():
            break
        larger = of_each(groups, within)
        links = between(graph.edges, groups).tocoo()
        may_join = is_small[links.row] & ~is_small[links.col]
        may_join &= larger[links.row] == larger[links.col]
        # The strongest link comes last, and so prevails.
        order = np.flatnonzero(may_join)[np.argsort(links.data[may_join], kind="stable")]
        targets = np.arange(len(is_small))
        targets[links.row[order]] = links.col[order]
        groups = numbered(targets[groups])
    return groups


def numbered(groups: Array) -> Array:
    """The same groups, numbered from 0 with no gap."""
    return np.unique(groups, return_inverse=True)[1]


def intersected(first: Array, second: Array) -> Array:
    """The groups of the points that are together in both."""
    return numbered(first * (second.max() + 1) + second)


def of_each(groups: Array, values: Array) -> Array:
    """The value of each group, where its members share one."""
    result = np.zeros(groups.max() + 1, values.dtype)
    result[groups] = values
    return result


def between(edges: csr_array, groups: Array, count: int = 0) -> csr_array:
    """The graph of the groups, of which there are `count` if the last ones are empty."""
    groups = groups.astype(np.int64)
    sizes = np.bincount(groups, minlength=count)
    k = len(sizes)
    members = (np.append(0, sizes.cumsum()), groups.argsort(kind="stable"))
    workspace = (np.zeros(k), np.zeros(k), np.full(k, -1))
    starts = np.empty(k + 1, np.int64)
    targets = np.empty(edges.nnz, np.int64)
    weights = np.empty(edges.nnz)
    sum_between(_as_lists(edges), groups, members, workspace, (starts, targets, weights))
    n_links = starts[-1]
    links = csr_array((weights[:n_links], targets[:n_links], starts), (k, k))
    links.sort_indices()
    return links


def _as_lists(edges: csr_array) -> Edges:
    """The edges, in the one set of types for which the kernels are compiled."""
    return np.asarray(edges.indptr, np.int64), np.asarray(edges.indices, np.int64), edges.data


def _louvain(edges: csr_array, within: Array, budget: Budget, rng: np.random.Generator) -> Array:
    """Divide each group of nodes `within` as its own modularity asks (Blondel et al. 2008)."""
    is_inside = np.repeat(within, np.diff(edges.indptr)) == within[edges.indices]
    edges = csr_array((edges.data * is_inside, edges.indices, edges.indptr), edges.shape, copy=True)
    edges.eliminate_zeros()
    volumes = edges.sum(axis=1)
    shares = volumes / np.bincount(within, volumes).clip(1e-300)[within]

    groups = _move_nodes(edges, volumes, shares, budget.tol, rng)
    links = between(edges, groups)
    for _ in range(budget.n_rounds):
        group_volumes = np.bincount(groups, volumes)
        group_shares = np.bincount(groups, shares)
        joined = _move_nodes(links, group_volumes, group_shares, budget.tol, rng)
        if joined.max() == groups.max():
            break
        groups = joined[groups]
        links = between(links, joined)
    return groups


def _move_nodes(
    edges: csr_array, volumes: Array, shares: Array, tol: float, rng: np.random.Generator
) -> Array:
    """The groups that nodes form if each, alone at first, moves to where it gains most."""
    n = len(volumes)
    groups = np.arange(n, dtype=np.int64)
    workspace = (volumes.copy(), np.zeros(n), np.empty(n, np.int64), np.ones(n, bool))
    order = rng.permutation(n)
    # With no tolerance at all, rounding could move a node to and fro for ever.
    move_nodes(_as_lists(edges), volumes, shares, order, groups, workspace, max(tol, 1e-9))
    return numbered(groups)
