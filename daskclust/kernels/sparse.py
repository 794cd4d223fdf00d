"""k-means on sparse rows, in time that follows their non-zeros times k.

A squared distance is |x|² - 2 x·c + |c|². The centres are laid out with a line for each column,
so that each non-zero of a row adds one line to the products with all the centres.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.kernels.jit import frozen, inlined, kernel, scratch, zeros
from daskclust.kernels.scorer import Assignment, RowNumbers, Scorer, as_row_numbers, check_labels
from daskclust.kernels.simd import (
    SHORT,
    add_product_to,
    advance,
    fill_short,
    if_equal,
    if_less,
    larger,
    largest,
    load_short,
    smaller,
    store,
    zero_short,
)
from daskclust.maths.records import NO_ROW, SKIPPED, Array, Moments
from daskclust.maths.sparse_rows import Rows, SparseRows

# A squared distance below this share of |x|² is all rounding, so the row lies on its centre.
ROUNDING_SHARE = 1e-14
# Centres are transposed in strips of this many, whose lines stay in cache.
STRIP_CENTERS = 16


class Compressed(NamedTuple):
    """The arrays of `SparseRows`, as kernels take them."""

    values: Array
    columns: Array
    edges: Array

    @classmethod
    def of(cls, rows: SparseRows) -> "Compressed":
        return cls(frozen(rows.values), frozen(rows.columns), frozen(rows.edges))


def sparse_rows(matrix: object) -> SparseRows:
    """The rows of a CSR matrix. Values that it holds for the same cell are added up."""
    rows = SparseRows.of(matrix)
    # Kernels do not check their indices, and nor does SciPy when a matrix is made.
    has_bad_column = rows.size and not 0 <= rows.columns.min() <= rows.columns.max() < rows.shape[1]
    if has_bad_column or rows.edges[0] or rows.lengths.min(initial=0) < 0:
        raise ValueError("The sparse matrix is damaged: its indices lie outside its shape.")
    if not _repeats_a_cell(Compressed.of(rows), np.full(rows.n_columns, -1)):
        return rows
    summed = rows.matrix().copy()
    summed.sum_duplicates()
    return SparseRows.of(summed)


@kernel
def _repeats_a_cell(rows: Compressed, last_row_of_column: Array) -> bool:
    """This takes far less time than sorting the columns, as SciPy's own test would ask."""
    for i in range(len(rows.edges) - 1):
        for held in range(rows.edges[i], rows.edges[i + 1]):
            d = np.uint32(rows.columns[np.uint64(held)])
            if last_row_of_column[d] == i:
                return True
            last_row_of_column[d] = i
    return False


def padded(k: int) -> int:
    """The length of a line that has room for k clusters in whole vectors."""
    return -(-k // SHORT) * SHORT


@dataclass(frozen=True)
class SparseScorer(Scorer):
    """See `Scorer` for what each method does.

    Attributes
    ----------
    centers : ndarray of shape (m, k, p)
    lines : ndarray of shape (m, p, k padded)
        The centres, divided by the square of the scale.
    center_squares : ndarray of shape (m, k padded)
        |c|², in scaled units. It is infinite in the padding, which so takes no row.
    column_weights : ndarray of shape (p,)
        One over the square of the scale.
    """

    centers: Array
    lines: Array
    center_squares: Array
    column_weights: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, centers: Array, scale: Array) -> Self:
        m, k, p = centers.shape
        column_weights = 1 / scale**2
        lines = zeros((m, p, padded(k)))
        center_squares = np.full((m, padded(k)), np.inf)
        for first in range(0, k, STRIP_CENTERS):
            strip = slice(first, min(first + STRIP_CENTERS, k))
            weighted = centers[:, strip] * column_weights
            lines[:, :, strip] = weighted.transpose(0, 2, 1)
            center_squares[:, strip] = np.vecdot(weighted, centers[:, strip])
        return cls(centers, lines, center_squares, column_weights)

    def part(self, which: slice) -> Self:
        return replace(
            self,
            centers=self.centers[which],
            lines=self.lines[which],
            center_squares=self.center_squares[which],
        )

    def assign(self, X: Rows, with_margins: bool = False, shares: bool = False) -> Assignment:
        assignment = Assignment.empty(len(self.lines), len(X), 0, with_margins)
        products = scratch(self.lines.shape[2:])
        for model in range(len(self.lines)):
            assignment.ties[model] = _assign(
                Compressed.of(X),
                frozen(X.is_complete),
                self._model(model),
                products,
                assignment.labels[model],
                assignment.scores[model],
                assignment.margins[model],
            )
        return assignment

    def squares(self, X: SparseRows) -> Array:
        """The squared distances (n, k) to the first model's centres; NaN for an incomplete row."""
        squares = np.empty((len(X), self.centers.shape[1]))
        _fill_squares(Compressed.of(X), self._model(0), scratch(self.lines.shape[2:]), squares)
        squares[~X.is_complete] = np.nan
        return squares

    @np.errstate(over="ignore", invalid="ignore")
    def accumulate(
        self,
        X: Rows,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        m, k, p = self.centers.shape
        check_labels(assignment.labels, kept, k)
        sizes = np.zeros((m, k))
        first_rows = np.full((m, k), NO_ROW)
        sums = np.empty((m, k, p))
        for model in range(m):
            labels = frozen(assignment.labels[model])
            weights = frozen(kept[model])
            _weigh_clusters(labels, weights, sizes[model], first_rows[model])
            # Moments are taken about the centres, so each sum begins at minus its share of them.
            np.multiply(self.centers[model], -sizes[model, :, None], out=sums[model])
            add_rows(Compressed.of(X), labels, weights, sums[model])
        return Moments(
            sizes=sizes,
            mass=sizes,
            objective=np.where(kept > 0, kept * assignment.scores, 0).sum(axis=1),
            sums=sums,
            scatter=np.empty((m, k, 0, 0)),
            entropy=np.zeros(m),
            ties=assignment.ties,
            n_trimmed=n_trimmed,
            first=as_row_numbers(first_rows, row_numbers),
            missing_part=np.zeros(m),
        )

    def _model(self, model: int) -> "_Centers":
        return _Centers(
            frozen(self.lines[model]),
            frozen(self.center_squares[model]),
            frozen(self.column_weights),
            frozen(np.arange(self.lines.shape[2], dtype=float)),
        )


class _Centers(NamedTuple):
    """One model of a `SparseScorer`, and the numbers of its centres as floats."""

    lines: Array
    squares: Array
    column_weights: Array
    numbers: Array


@inlined
def fill_products(rows: Compressed, i: int, lines: Array, products: Array) -> None:
    """The products of row i with all the vectors of which `lines` (p, k padded) holds a column."""
    width = len(products)
    j = 0
    while j < width:
        store(products, (j,), zero_short())
        j = advance(j, SHORT)
    for held in range(rows.edges[i], rows.edges[i + 1]):
        d = np.int64(rows.columns[np.uint64(held)])
        value = rows.values[np.uint64(held)]
        j = 0
        while j < width:
            add_product_to(products, (j,), load_short(lines, (d, j)), value)
            j = advance(j, SHORT)


@inlined
def _row_square(rows: Compressed, i: int, column_weights: Array) -> float:
    square = 0.0
    for held in range(rows.edges[i], rows.edges[i + 1]):
        value = rows.values[np.uint64(held)]
        square += value * value * column_weights[np.uint32(rows.columns[np.uint64(held)])]
    return square


@inlined
def _squared_distance(row_square: float, loss: float) -> float:
    """A row's squared distance from the centre to which it has the loss |c|² - 2 x·c."""
    square = row_square + loss
    if np.isnan(square):
        return np.inf  # Both terms have overflowed.
    return 0.0 if square < ROUNDING_SHARE * row_square else square


@inlined
def _two_least_losses(centers: _Centers, products: Array) -> tuple[int, float, float]:
    """The first centre with the least loss, that loss, and the least of the others.

    Each lane keeps these of its own centres. Losses are negated, as lanes are reduced by `largest`.
    """
    best = fill_short(-np.inf)
    second = fill_short(-np.inf)
    labels = load_short(centers.numbers, (0,))
    j = 0
    while j < len(products):
        gains = load_short(products, (j,)) * 2.0 - load_short(centers.squares, (j,))
        second = larger(second, smaller(best, gains))
        labels = if_less(best, gains, load_short(centers.numbers, (j,)), labels)
        best = larger(best, gains)
        j = advance(j, SHORT)
    top = largest(best)
    label = -largest(if_equal(best, top, labels * -1.0, -np.inf))
    return int(label), -top, -largest(if_equal(labels, label, second, best))


@kernel
def _assign(
    rows: Compressed,
    is_complete: Array,
    centers: _Centers,
    products: Array,
    labels: Array,
    scores: Array,
    margins: Array,
) -> int:
    """Fill the last three arrays, and return the number of ties."""
    n_ties = 0
    for i in range(len(labels)):
        fill_products(rows, i, centers.lines, products)
        label, least, second = _two_least_losses(centers, products)
        if is_complete[i]:
            labels[i] = label
            scores[i] = -_squared_distance(_row_square(rows, i, centers.column_weights), least)
            n_ties += second == least
        else:
            labels[i] = SKIPPED
            scores[i] = np.nan
        if margins.size:
            margins[i] = second - least
    return n_ties


@kernel
def _fill_squares(rows: Compressed, centers: _Centers, products: Array, squares: Array) -> None:
    for i in range(len(squares)):
        fill_products(rows, i, centers.lines, products)
        row_square = _row_square(rows, i, centers.column_weights)
        for j in range(squares.shape[1]):
            squares[i, j] = _squared_distance(row_square, centers.squares[j] - 2 * products[j])


@kernel
def _weigh_clusters(labels: Array, weights: Array, sizes: Array, first_rows: Array) -> None:
    for i in range(len(labels)):
        if weights[i] > 0:
            j = labels[i]
            sizes[j] += weights[i]
            first_rows[j] = min(first_rows[j], i)


@kernel
def add_rows(rows: Compressed, labels: Array, weights: Array, sums: Array) -> None:
    """Add each row that has weight to its cluster's `sums` (k, p)."""
    for i in range(len(labels)):
        if weights[i] > 0:
            j = np.uint32(labels[i])
            for held in range(rows.edges[i], rows.edges[i + 1]):
                d = np.uint32(rows.columns[np.uint64(held)])
                sums[j, d] += weights[i] * rows.values[np.uint64(held)]
