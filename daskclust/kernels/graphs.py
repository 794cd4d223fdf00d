"""Neighbours, the graph of groups, and moves that raise modularity (Blondel et al. 2008)."""

import numpy as np

from daskclust.kernels.jit import inlined, kernel
from daskclust.maths.records import Array

# This many distances are tested together, since few of them are nearer than a list's last.
RUN = 32

# A sparse matrix by rows: where each node's edges begin, and the edges' targets and weights.
Edges = tuple[Array, Array, Array]


@kernel
def keep_nearest(squares: Array, first: int, nearest: Array, nearest_squares: Array) -> None:
    """Put into each row's sorted list of neighbours the points that are nearer than its last.

    Parameters
    ----------
    squares : ndarray of shape (rows, points)
        The squared distances to the points that are numbered from `first`.
    first : int
    nearest, nearest_squares : ndarray of shape (rows, neighbours)
        The lists, the nearest first. They are updated in place.
    """
    last = nearest.shape[1] - 1
    for i in range(len(squares)):
        row = squares[i]
        listed = nearest[i]
        listed_squares = nearest_squares[i]
        for start in range(0, len(row), RUN):
            stop = min(start + RUN, len(row))
            limit = listed_squares[last]
            n_nearer = 0
            for point in range(np.uint64(start), np.uint64(stop)):
                n_nearer += row[point] < limit
            if not n_nearer:
                continue
            for point in range(start, stop):
                if row[point] < listed_squares[last]:
                    _insert(first + point, row[point], listed, listed_squares)


@inlined
def _insert(point: int, square: float, listed: Array, listed_squares: Array) -> None:
    """Put a point at its place in a sorted list, whose last point drops out."""
    place = len(listed) - 1
    while place and listed_squares[place - 1] > square:
        listed_squares[place] = listed_squares[place - 1]
        listed[place] = listed[place - 1]
        place -= 1
    listed_squares[place] = square
    listed[place] = point


@kernel
def sum_between(
    graph: Edges,
    groups: Array,
    members: tuple[Array, Array],
    workspace: tuple[Array, Array, Array],
    result: Edges,
) -> None:
    """Sum the weights of the edges from each group to each group. A sum of 0 is left out.

    Parameters
    ----------
    graph : Edges
    groups : ndarray of shape (nodes,)
        Each node's group.
    members : tuple of two ndarrays
        Where each group's nodes begin, and the nodes in the order of their groups.
    workspace : tuple of three ndarrays of shape (groups,)
        Zeros, zeros, and integers that are all -1.
    result : Edges
        It has room for as many edges as `graph`. Each group's targets come in no order.
    """
    starts, targets, weights = graph
    member_starts, nodes = members
    of_node, of_group, last_listed_by = workspace
    new_starts, new_targets, new_weights = result
    n_edges = 0
    new_starts[0] = 0
    for group in range(len(of_group)):
        n_listed = n_edges
        for node in nodes[member_starts[group] : member_starts[group + 1]]:
            # A node's edges are summed first, which rounds as a product of sparse matrices does.
            for edge in range(starts[node], starts[node + 1]):
                of_node[groups[targets[edge]]] += weights[edge]
            for edge in range(starts[node], starts[node + 1]):
                other = groups[targets[edge]]
                of_group[other] += of_node[other]
                of_node[other] = 0
                new_targets[n_listed] = other
                n_listed += last_listed_by[other] != group
                last_listed_by[other] = group

        for other in new_targets[n_edges:n_listed]:
            new_targets[n_edges] = other
            new_weights[n_edges] = of_group[other]
            n_edges += of_group[other] != 0
            of_group[other] = 0
        new_starts[group + 1] = n_edges


@kernel
def move_nodes(
    graph: Edges,
    volumes: Array,
    costs: Array,
    queue: Array,
    groups: Array,
    workspace: tuple[Array, Array, Array, Array],
    tol: float,
) -> None:
    """Move each node to the neighbouring group in which it gains most, until none gains.

    A node's gain in a group is the weight of its edges into the group, minus its cost times the
    group's volume. A node is tried again only when one of its neighbours has moved.

    Parameters
    ----------
    graph : Edges
    volumes, costs : ndarray of shape (nodes,)
    queue : ndarray of shape (nodes,)
        The nodes in the order in which they are first tried. It is overwritten.
    groups : ndarray of shape (nodes,)
        Each node's group. It is updated in place.
    workspace : tuple of four ndarrays of shape (nodes,)
        Each group's volume, zeros, integers of any value, and flags that are all true.
    tol : float
        A node moves only if it gains more than this share of its volume.
    """
    starts, targets, _ = graph
    group_volumes, links, linked_groups, is_waiting = workspace
    # The queue is a ring, which has room for every node once.
    head = 0
    n_waiting = len(queue)
    while n_waiting:
        node = queue[head]
        head = (head + 1) % len(queue)
        n_waiting -= 1
        is_waiting[node] = False

        old_group = groups[node]
        n_linked = _sum_links(graph, node, groups, links, linked_groups)
        group_volumes[old_group] -= volumes[node]
        best_group = old_group
        best_gain = links[old_group] - costs[node] * group_volumes[old_group] + tol * volumes[node]
        for place in range(n_linked):
            group = linked_groups[place]
            gain = links[group] - costs[node] * group_volumes[group]
            if gain > best_gain:
                best_group = group
                best_gain = gain
            links[group] = 0
        group_volumes[best_group] += volumes[node]
        groups[node] = best_group
        if best_group == old_group:
            continue

        for edge in range(starts[node], starts[node + 1]):
            neighbour = targets[edge]
            if not is_waiting[neighbour] and groups[neighbour] != best_group:
                queue[(head + n_waiting) % len(queue)] = neighbour
                is_waiting[neighbour] = True
                n_waiting += 1


@inlined
def _sum_links(graph: Edges, node: int, groups: Array, links: Array, linked_groups: Array) -> int:
    """Sum the weights of a node's edges by group, in `links`. List those groups, and count them."""
    starts, targets, weights = graph
    n_linked = 0
    for edge in range(starts[node], starts[node + 1]):
        if targets[edge] == node:
            continue
        group = groups[targets[edge]]
        if links[group] == 0:
            linked_groups[n_linked] = group
            n_linked += 1
        links[group] += weights[edge]
    return n_linked
