"""A graph's communities, divided again and again into small pieces."""

import numpy as np
from scipy.sparse import csr_array

from daskclust.kernels.graphs import move_nodes
from daskclust.maths.records import Array
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.problem import Budget

ROUNDING = 1e-9  # a smaller gain could move a node to and fro for ever
DIVISIONS = 3  # of the communities, and of their parts
LARGEST, SMALLEST = 3.0, 0.5  # times the length of a list of neighbours: the sizes of a piece


def pieces_of(points: Graph, budget: Budget, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each node's piece, and each piece's community.

    The communities are the best of the budget's starts.
    """
    graph, weights, m, whole = points.edges, points.weights, points.m, np.zeros(len(points), int)
    tries = (communities(graph, whole, budget, rng) for _ in range(budget.n_starts or 1))
    found = max(tries, key=lambda each: _modularity(graph, each))
    pieces = top = _without_small(graph, found, whole, weights, SMALLEST * m)
    for _ in range(DIVISIONS):
        if (large := np.bincount(pieces) > LARGEST * m).any():
            finer = communities(graph, pieces, budget, rng) + len(large)
            pieces = numbered(np.where(large[pieces], finer, pieces))
    pieces = _without_small(graph, pieces, top, weights, SMALLEST * m)
    return pieces, of_each(pieces, top)


def numbered(groups: Array) -> Array:
    """The same groups, numbered from 0 with no gap."""
    return np.unique(groups, return_inverse=True)[1]


def of_each(groups: Array, values: Array) -> Array:
    """The value of each group, where its members share one."""
    result = np.zeros(groups.max() + 1, values.dtype)
    result[groups] = values
    return result


def communities(graph: csr_array, within: Array, budget: Budget, rng: np.random.Generator) -> Array:
    """Divide each group of nodes `within` as its own modularity asks, by the Louvain method."""
    rows = np.repeat(np.arange(len(within)), np.diff(graph.indptr))
    graph = csr_array(
        (graph.data * (within[rows] == within[graph.indices]), graph.indices, graph.indptr),
        graph.shape,
        copy=True,
    )
    graph.eliminate_zeros()
    volumes = graph.sum(axis=1)
    shares = volumes / np.bincount(within, volumes).clip(1e-300)[within]
    groups = np.arange(len(within))
    for _ in range(2):  # nodes that were joined early may by then belong elsewhere
        groups = _moved(graph, volumes, shares, groups, budget.tol, rng)
        for _ in range(budget.n_rounds):
            sums = np.bincount(groups, volumes), np.bincount(groups, shares)
            joined = _moved(
                between(graph, groups), *sums, np.arange(groups.max() + 1), budget.tol, rng
            )
            if joined.max() == groups.max():
                break
            groups = joined[groups]
    return groups


def between(graph: csr_array, groups: Array, count: int = 0) -> csr_array:
    """The graph of the groups, of which there are `count` if the last are empty."""
    shape = len(groups), count or groups.max() + 1
    members = csr_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)), shape)
    return (members.T @ (graph @ members)).tocsr()


def _moved(
    graph: csr_array,
    volumes: Array,
    costs: Array,
    groups: Array,
    tol: float,
    rng: np.random.Generator,
) -> Array:
    n, groups = len(groups), groups.astype(np.int64)
    room = np.bincount(groups, volumes, n), np.zeros(n), np.empty(n, np.int64), np.ones(n, bool)
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    move_nodes(edges, volumes, costs, rng.permutation(n), groups, room, max(tol, ROUNDING))
    return numbered(groups)


def _modularity(graph: csr_array, groups: Array) -> float:
    links = between(graph, groups) / (graph.sum() or 1.0)
    return float(links.trace() - (links.sum(axis=1) ** 2).sum())


def _without_small(
    graph: csr_array, groups: Array, within: Array, weights: Array, least: float
) -> Array:
    """Let each light group join the other that it has most edges to, if possible `within` the same
    larger one.
    """
    for _ in range(2):
        small = np.bincount(groups, weights) < least
        if small.all() or not small.any():
            break
        links, outer, target = (
            between(graph, groups)[np.flatnonzero(small)].tocoo(),
            of_each(groups, within),
            np.arange(len(small)),
        )
        sources = np.flatnonzero(small)[links.row]
        strengths = (
            links.data * np.where(outer[sources] == outer[links.col], 1, 1e-6) * ~small[links.col]
        )
        order = np.argsort(strengths, kind="stable")[np.count_nonzero(strengths == 0) :]
        target[sources[order]] = links.col[order]  # the strongest comes last
        groups = numbered(target[groups])
    return groups
