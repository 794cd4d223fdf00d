"""Hartigan's method on sparse rows: each row in turn moves to the cluster in which it costs least.

A cluster is known by the sum S of its rows and by their weight m. A row x of the weight w that
joins it adds to the objective, for each unit of w,

    m / (m + w) |x - S / m|²            to the inertia,
    1 - (|S + w x| - |S|) / w           to the sum of one minus the cosine.

Both follow from the product x·S and from |S|², and a move changes S only at the row's non-zeros.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import inlined, kernel
from daskclust.kernels.sparse import Compressed, fill_products
from daskclust.maths.records import Array


class Clusters(NamedTuple):
    """The sums of k clusters.

    Attributes
    ----------
    lines : ndarray of shape (p, k padded)
        S, with a line for each column.
    squares, masses, counts : ndarray of shape (k,)
        |S|², m, and the number of rows.
    references : ndarray of shape (k,)
        What a cost needs of |S|², made ready: |S| for directions, and otherwise |S|² / m.
    """

    lines: Array
    squares: Array
    masses: Array
    counts: Array
    references: Array


class Members(NamedTuple):
    """For each row: |x|², its weight, its cluster, the weight that it has there, and its cost."""

    squares: Array
    weights: Array
    labels: Array
    counted: Array
    costs: Array


@kernel
def place_rows(
    rows: Compressed, members: Members, kept: Array, clusters: Clusters, are_directions: bool
) -> None:
    """Add rows that are in no cluster yet to those of their labels, with the weights `kept`."""
    for i in range(len(kept)):
        if kept[i] > 0:
            j = members.labels[i]
            product = _add_to_lines(rows, i, kept[i], clusters.lines, j)
            _count(clusters, j, kept[i], product, members.squares[i], are_directions)
            members.counted[i] = kept[i]


@kernel
def sweep(
    rows: Compressed,
    members: Members,
    kept: Array,
    clusters: Clusters,
    are_directions: bool,
    products: Array,
    costs: Array,
) -> None:
    """Take each row out of its cluster, and put it into the best one with the weight `kept`.

    A trimmed row has none, and only learns its label and its cost. The last two arrays are
    workspace, of the lengths k padded and k.
    """
    for i in range(len(kept)):
        fill_products(rows, i, clusters.lines, products)
        square = members.squares[i]
        old = members.labels[i]
        counted = members.counted[i]
        if counted > 0:
            _count(clusters, old, -counted, products[old], square, are_directions)
            products[old] -= counted * square

        _fill_costs(clusters, products, members.weights[i], square, are_directions, costs)
        new = old
        least = costs[old]
        for j in range(len(costs)):
            if costs[j] < least:
                new = j
                least = costs[j]

        if kept[i] > 0:
            _count(clusters, new, kept[i], products[new], square, are_directions)
        has_changed = new != old or kept[i] != counted
        if has_changed and counted > 0:
            _add_to_lines(rows, i, -counted, clusters.lines, old)
        if has_changed and kept[i] > 0:
            _add_to_lines(rows, i, kept[i], clusters.lines, new)
        members.labels[i] = new
        members.counted[i] = kept[i]
        members.costs[i] = least


@inlined
def _fill_costs(
    clusters: Clusters,
    products: Array,
    weight: float,
    square: float,
    are_directions: bool,
    costs: Array,
) -> None:
    references = clusters.references
    if are_directions:
        squares = clusters.squares
        inverse_weight = 1 / weight
        for j in range(len(costs)):
            length = np.sqrt(abs(squares[j] + weight * (2 * products[j] + weight)))
            costs[j] = 1 - (length - references[j]) * inverse_weight
    else:
        masses = clusters.masses
        for j in range(len(costs)):
            costs[j] = (masses[j] * square - 2 * products[j] + references[j]) / (masses[j] + weight)


@inlined
def _count(
    clusters: Clusters, j: int, weight: float, product: float, square: float, are_directions: bool
) -> None:
    """Count a row into the figures of cluster j, or out of them if `weight` is negative."""
    clusters.counts[j] += 1 if weight > 0 else -1
    mass = clusters.masses[j] + weight
    if clusters.counts[j] == 0 or mass <= 0:
        # Rounding must leave nothing in an empty cluster.
        clusters.masses[j] = 0.0
        clusters.squares[j] = 0.0
        clusters.references[j] = 0.0
        return
    sum_square = max(clusters.squares[j] + weight * (2 * product + weight * square), 0.0)
    clusters.masses[j] = mass
    clusters.squares[j] = sum_square
    clusters.references[j] = np.sqrt(sum_square) if are_directions else sum_square / mass


@inlined
def _add_to_lines(rows: Compressed, i: int, weight: float, lines: Array, j: int) -> float:
    """Add row i to the sum of cluster j. Returns its product with that sum as it was."""
    product = 0.0
    for held in range(rows.edges[i], rows.edges[i + 1]):
        d = rows.columns[held]
        product += lines[d, j] * rows.values[held]
        lines[d, j] += weight * rows.values[held]
    return product
