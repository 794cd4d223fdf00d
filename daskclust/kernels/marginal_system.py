"""The small system A of a pattern of missing cells, and the losses of the rows that share it.

`marginals` defines A, g and s. Rows are sorted by their pattern, so that each A is factorised once,
as L D Lᵀ with ones on the diagonal of L. A row then costs one substitution:

    squared distance = s - Σ_a (L⁻¹ g)_a² / D_a.

Every number here is a short vector with a lane for each cluster of an octet. That is the last axis
of each array, and the last 0 of each index.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import inlined, inner, kernel, scratch
from daskclust.kernels.simd import (
    SHORT,
    Vector,
    fill_short,
    fma,
    larger,
    load_short,
    store,
    zero_short,
)
from daskclust.maths.records import Array

# The pivots of A are positive but for rounding, and are raised to at least this.
SMALLEST_PIVOT = 1e-16
# This many pivots are multiplied before a log is taken. Their product stays within float64's range.
PIVOTS_PER_LOG = 16


class Octets(NamedTuple):
    """The clusters of one model, eight to a vector.

    Attributes
    ----------
    dense : bool
        Whether `matrices` holds precisions. If not, it holds r factors.
    bases : ndarray of shape (octets, 8)
        The loss at each centre, without half the log-determinant of A.
    centers : ndarray of shape (octets, p, 8)
    multipliers : ndarray of shape (octets, p, 8)
        They bring residuals into the units of `matrices`.
    missing_terms : ndarray of shape (octets, p, 8)
        What is added to `bases` for each missing cell.
    matrices : ndarray of shape (octets, p, p or r, 8)
        P, or the transpose of V.
    grams : ndarray of shape (octets, r, r, 8)
        I + V Vᵀ.
    probes : ndarray of shape (octets, p, r, 8)
        The probes of `FactorScorer`.
    """

    dense: bool
    bases: Array
    centers: Array
    multipliers: Array
    missing_terms: Array
    matrices: Array
    grams: Array
    probes: Array


class Workspace(NamedTuple):
    """Room for one pattern and one of its rows, under one octet.

    Attributes
    ----------
    order : ndarray of shape (p,)
        The columns that are present, ascending, and then the missing ones, descending.
    system : ndarray of shape (p or r, p or r, 8)
        The lower triangle of A. Once factorised, it has -L below the diagonal, and D⁻¹ on it.
    base : ndarray of shape (8,)
        The loss of a row of this pattern that lies at the centre.
    residuals : ndarray of shape (p, 8)
        The row's residuals.
    column : ndarray of shape (p or r, 8)
        The vector that is being solved for.
    crossed : ndarray of shape (r, r, 8)
        The products of the probes with the factors, over the missing columns.
    spare : ndarray of shape (8,)
        A vector that is to be read lane by lane.
    """

    order: Array
    system: Array
    base: Array
    residuals: Array
    column: Array
    crossed: Array
    spare: Array

    @classmethod
    def of(cls, octets: Octets) -> "Workspace":
        _, p, size, _ = octets.matrices.shape
        r = octets.grams.shape[1]
        return cls(
            order=np.empty(p, np.uint32),
            system=scratch((size, size, SHORT)),
            base=scratch((SHORT,)),
            residuals=scratch((p, SHORT)),
            column=scratch((size, SHORT)),
            crossed=scratch((r, r, SHORT)),
            spare=scratch((SHORT,)),
        )


class Patterns(NamedTuple):
    """The rows in an order that has *runs*. The rows of a run lack the same cells."""

    rows: Array
    edges: Array  # Where each run begins in `rows`, and where the last one ends.

    @classmethod
    def of(cls, X: Array) -> "Patterns":
        hashes = np.empty(len(X), np.uint16)
        _hash_patterns(X, hashes)
        rows = np.argsort(hashes, kind="stable").astype(np.uint32)
        edges = np.empty(len(X) + 1, np.int64)
        n_edges = _find_runs(X, rows, edges)
        return cls(rows, edges[:n_edges])


@kernel
def _hash_patterns(X: Array, hashes: Array) -> None:
    """Hash each row's pattern. Two patterns with one hash only make the runs shorter."""
    for i in range(len(X)):
        bits = np.uint32(1)
        for d in range(X.shape[1]):
            is_present = abs(X[i, d]) < np.inf
            bits = np.uint32((bits + is_present) * np.uint32(0x9E3779B1))
            bits = np.uint32(bits ^ (bits >> np.uint32(15)))
        hashes[i] = bits


@kernel
def _find_runs(X: Array, rows: Array, edges: Array) -> int:
    """Fill the edges of the runs, and return their number."""
    edges[0] = 0
    n_edges = 1
    last = len(rows) - 1
    for place in range(len(rows)):
        row = X[rows[place]]
        next_row = X[rows[min(place + 1, last)]]
        ends_run = place == last
        for d in range(len(row)):
            ends_run |= (abs(row[d]) < np.inf) != (abs(next_row[d]) < np.inf)
        edges[n_edges] = place + 1
        n_edges += ends_run
    return n_edges


@kernel
def fill_marginal_losses(
    X: Array,
    patterns: Patterns,
    octets: Octets,
    workspace: Workspace,
    losses: Array,
    squares: Array,
) -> None:
    """Fill two tables, clusters by rows: the losses, and the squared Mahalanobis distances."""
    rows, edges = patterns
    # The octets are the outermost loop, so that the matrices of one stay in cache.
    for octet in range(len(octets.bases)):
        first_cluster = octet * SHORT
        n_lanes = min(SHORT, len(losses) - first_cluster)
        for run in range(len(edges) - 1):
            n_present = factorise(X[rows[edges[run]]], octets, octet, workspace)
            for i in rows[edges[run] : edges[run + 1]]:
                store(workspace.spare, (0,), measure(X[i], octets, octet, n_present, workspace))
                for lane in range(n_lanes):
                    square = workspace.spare[lane]
                    losses[first_cluster + lane, i] = workspace.base[lane] + square / 2
                    squares[first_cluster + lane, i] = square


@inner
def factorise(row: Array, octets: Octets, octet: int, workspace: Workspace) -> int:
    """Fill `order`, `system` and `base` for the pattern of `row`. Returns the cells that it has."""
    n_present = _order_columns(row, workspace.order)
    missing = workspace.order[n_present:]

    base = load_short(octets.bases, (octet, 0))
    for d in missing:
        base = base + load_short(octets.missing_terms, (octet, d, 0))
    store(workspace.base, (0,), base)

    matrix = octets.matrices[octet]
    size = system_size(octets, len(missing))
    for a in range(size):
        for b in range(a + 1):
            if octets.dense:
                entry = load_short(matrix, (missing[a], missing[b], 0))
            else:
                lacking = dot_over(matrix[:, a], matrix[:, b], missing)
                entry = load_short(octets.grams, (octet, a, b, 0)) - lacking
            store(workspace.system, (a, b, 0), entry)
    _decompose(size, workspace)
    return n_present


@inlined
def system_size(octets: Octets, n_missing: int) -> int:
    """The number of rows and columns of A."""
    return n_missing if octets.dense else octets.grams.shape[1]


@inlined
def _order_columns(row: Array, order: Array) -> int:
    """List the present columns from the front of `order`, and the missing ones from its back.

    Returns the number that are present.
    """
    n_present = 0
    for d in range(len(row)):
        # The column is written to both free ends, and the count decides which of the two it keeps.
        n_missing = d - n_present
        order[n_present] = d
        order[len(row) - 1 - n_missing] = d
        n_present += abs(row[d]) < np.inf
    return n_present


@inlined
def _decompose(size: int, workspace: Workspace) -> None:
    """Replace A by -L and D⁻¹, and add half of its log-determinant to `base`."""
    system = workspace.system
    # This holds the row of L D that is being worked on.
    scaled_row = workspace.column
    pivot_product = fill_short(1.0)
    for a in range(size):
        for b in range(a + 1):
            entry = load_short(system, (a, b, 0))
            for t in range(b):
                entry = fma(load_short(scaled_row, (t, 0)), load_short(system, (b, t, 0)), entry)
            store(scaled_row, (b, 0), entry)
            if b < a:
                store(system, (a, b, 0), entry * load_short(system, (b, b, 0)) * -1.0)
        pivot = larger(load_short(scaled_row, (a, 0)), SMALLEST_PIVOT)
        store(system, (a, a, 0), fill_short(1.0) / pivot)

        pivot_product = pivot_product * pivot
        n_pivots = a + 1
        if n_pivots == size or n_pivots % PIVOTS_PER_LOG == 0:
            store(workspace.spare, (0,), pivot_product)
            for lane in range(SHORT):
                workspace.base[lane] += np.log(workspace.spare[lane]) / 2
            pivot_product = fill_short(1.0)


@inlined
def measure(row: Array, octets: Octets, octet: int, n_present: int, workspace: Workspace) -> Vector:
    """A row's squared distances, once its pattern is factorised.

    It leaves the residuals of the row's cells in `residuals`, and L⁻¹ g in `column`.
    """
    present = workspace.order[:n_present]
    missing = workspace.order[n_present:]
    matrix = octets.matrices[octet]
    residuals = workspace.residuals
    column = workspace.column

    # This is s. The diagonal of P is all ones, and each entry below it counts twice.
    squares = zero_short()
    for place in range(n_present):
        d = present[place]
        residual = fill_short(row[d]) - load_short(octets.centers, (octet, d, 0))
        residual = residual * load_short(octets.multipliers, (octet, d, 0))
        store(residuals, (d, 0), residual)
        cofactor = residual
        if octets.dense:
            cofactor = fma(dot_over(matrix[d], residuals, present[:place]), 2.0, residual)
        squares = fma(residual, cofactor, squares)

    # This is g.
    size = system_size(octets, len(missing))
    for a in range(size):
        if octets.dense:
            store(column, (a, 0), dot_over(matrix[missing[a]], residuals, present))
        else:
            store(column, (a, 0), dot_over(matrix[:, a], residuals, present))

    substitute_forward(workspace.system, column, 0, size)
    for a in range(size):
        entry = load_short(column, (a, 0))
        squares = squares - entry * entry * load_short(workspace.system, (a, a, 0))
    # Rounding can make the difference negative.
    return larger(squares, 0.0)


@inlined
def dot_over(left: Array, right: Array, columns: Array) -> Vector:
    """The dot product of two arrays of shape (p, 8), over some of the columns."""
    product = zero_short()
    for d in columns:
        product = fma(load_short(left, (d, 0)), load_short(right, (d, 0)), product)
    return product


@inlined
def substitute_forward(system: Array, column: Array, first: int, size: int) -> None:
    """Multiply a column by L⁻¹. Its entries before `first` are taken to be zero."""
    for a in range(first + 1, size):
        entry = load_short(column, (a, 0))
        for b in range(first, a):
            entry = fma(load_short(system, (a, b, 0)), load_short(column, (b, 0)), entry)
        store(column, (a, 0), entry)


@inlined
def substitute_backward(system: Array, column: Array, first: int, size: int) -> None:
    """Multiply a column by L⁻ᵀ D⁻¹, which after `substitute_forward` makes A⁻¹ in all.

    Only the entries from `first` on are found.
    """
    for a in range(size - 1, first - 1, -1):
        entry = load_short(column, (a, 0)) * load_short(system, (a, a, 0))
        for b in range(size - 1, a, -1):
            entry = fma(load_short(system, (b, a, 0)), load_short(column, (b, 0)), entry)
        store(column, (a, 0), entry)
