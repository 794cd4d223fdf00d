"""Nearest neighbours, and the moves of single nodes that raise a graph's modularity (Blondel et al. 2008)."""

import numpy as np

from daskclust.kernels.jit import kernel
from daskclust.maths.records import Array

RUN = 32  # distances that are tested together, since few of them come nearer than the list's last


@kernel
def keep_nearest(squares: Array, first: int, nearest: Array, distances: Array) -> None:
    """Put into each row's sorted list the points that are nearer than its last. `squares` is to those from `first`."""
    m = nearest.shape[1]
    for i in range(len(squares)):
        row, own, found = squares[i], distances[i], nearest[i]
        for start in range(0, len(row), RUN):
            stop, limit, n_nearer = min(start + RUN, len(row)), own[m - 1], 0
            for j in range(np.uint64(start), np.uint64(stop)):
                n_nearer += row[j] < limit
            for j in range(start, stop if n_nearer else start):
                if row[j] < own[m - 1]:
                    place = m - 1
                    while place and own[place - 1] > row[j]:
                        own[place], found[place] = own[place - 1], found[place - 1]
                        place -= 1
                    own[place], found[place] = row[j], first + j


@kernel
def move_nodes(
    graph: tuple[Array, Array, Array],
    volumes: Array,
    costs: Array,
    queue: Array,
    groups: Array,
    room: tuple[Array, ...],
    tol: float,
) -> None:
    """Move each node to the neighbouring group that gains most, until none gains `tol` of its volume.

    A node gains its edges into a group, and pays its cost times the group's volume. It is tried again only when
    a neighbour has moved. `room` holds each group's volume, a zero for each, a list, and a true flag for each node.
    """
    (edges, targets, weights), (totals, links, touched, waiting) = graph, room
    n, head, n_waiting = len(queue), 0, len(queue)
    while n_waiting:
        i = queue[head]
        head, n_waiting, waiting[i] = (head + 1) % n, n_waiting - 1, False
        own, n_touched = groups[i], 0
        for e in range(edges[i], edges[i + 1]):
            if targets[e] != i:
                group = groups[targets[e]]
                if links[group] == 0:
                    touched[n_touched] = group
                    n_touched += 1
                links[group] += weights[e]
        totals[own] -= volumes[i]
        best, most = own, links[own] - costs[i] * totals[own] + tol * volumes[i]
        for t in range(n_touched):
            group = touched[t]
            if links[group] - costs[i] * totals[group] > most:
                best, most = group, links[group] - costs[i] * totals[group]
            links[group] = 0
        totals[best] += volumes[i]
        groups[i] = best
        for e in range(edges[i], edges[i + 1] if best != own else edges[i]):
            other = targets[e]
            if not waiting[other] and groups[other] != best:
                queue[(head + n_waiting) % n], waiting[other] = other, True
                n_waiting += 1
