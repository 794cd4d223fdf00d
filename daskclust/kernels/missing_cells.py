"""Rows with missing cells. Each is scored and summed by the cells that it has.

A cell is missing unless it is finite. Complete rows stay with their usual scorer, at its speed. It
skips the incomplete rows, and `PartialScorer` hands those to a `CellScorer`.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.kernels.band import Edge
from daskclust.kernels.decide import LANES, LOWEST, RowResults
from daskclust.kernels.jit import frozen, inlined, kernel
from daskclust.kernels.layout import tile_for
from daskclust.kernels.scorer import Assignment, RowNumbers, Scorer, Swept
from daskclust.kernels.simd import fill, fma, if_less, load, store
from daskclust.kernels.tables import ShapeSums, TableScorer, empty_table
from daskclust.kernels.tile_math import fill_tile
from daskclust.kernels.tile_table import NO_CODES, Codes, TileTable, decide_with_codes
from daskclust.maths.records import SKIPPED, Array, Moments


@dataclass(frozen=True)
class CellScorer(TableScorer):
    """A scorer for rows that have only some of their cells."""

    def unusable(self, X: Array) -> Array:
        return count_cells(X) == 0

    def scores_and_least_losses(self, X: Array, model: int) -> tuple[Array, Array]:
        """Each row's score if it goes wholly to one cluster, and its loss in that cluster.

        A row that has no cell gets the score NaN.
        """
        hard = replace(self.part(slice(model, model + 1)), soft=False)
        plain = RowResults.labels_and_scores(len(X))
        hard.assign_with_codes(frozen(X), 0, NO_CODES, plain)
        return hard.assign(X).scores[0], -plain.scores

    @abstractmethod
    def completed(self, X: Array, labels: Array) -> Array:
        """The rows, with what their clusters in the first model expect in each missing cell."""

    @abstractmethod
    def joined(self, complete: Moments, incomplete: Moments) -> Moments:
        """The moments of all the rows, from those of the complete ones and those summed here."""


@dataclass(frozen=True)
class PartialScorer(Scorer):
    """Skips only the rows that have no cell at all. See `Scorer` for what each method does."""

    complete: Scorer
    cells: CellScorer

    def part(self, which: slice) -> Self:
        return type(self)(self.complete.part(which), self.cells.part(which))

    def assign(self, X: Array, with_margins: bool = False, shares: bool = False) -> Assignment:
        assignment = self.complete.assign(X, with_margins, shares)
        if assignment.labels[0].min(initial=0) != SKIPPED:
            return assignment
        incomplete = incomplete_rows(X)
        by_cells = self.cells.assign(X.take(incomplete, axis=0), with_margins, shares)
        assignment.labels[:, incomplete] = by_cells.labels
        assignment.scores[:, incomplete] = by_cells.scores
        if by_cells.shares.size:
            assignment.shares[:, incomplete] = by_cells.shares
        if with_margins:
            assignment.margins[:, incomplete] = by_cells.margins
        return assignment._replace(ties=assignment.ties + by_cells.ties)

    def accumulate(
        self,
        X: Array,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        incomplete = incomplete_rows(X)
        kept_complete = kept.copy()
        kept_complete[:, incomplete] = 0
        of_complete = self.complete.accumulate(X, row_numbers, assignment, kept_complete, n_trimmed)

        # The ties and the trimmed rows are all counted with the complete rows.
        by_cells = assignment._replace(
            labels=assignment.labels[:, incomplete],
            scores=assignment.scores[:, incomplete],
            shares=assignment.shares[:, incomplete],
            ties=np.zeros_like(assignment.ties),
        )
        of_incomplete = self.cells.accumulate(
            X.take(incomplete, axis=0),
            row_numbers[incomplete],
            by_cells,
            kept[:, incomplete],
            np.zeros_like(n_trimmed),
        )
        return self.cells.joined(of_complete, of_incomplete)

    def sweep(
        self,
        X: Array,
        weights: Array | None,
        row_numbers: RowNumbers,
        low: Edge,
        high: Edge,
        with_margins: bool = False,
    ) -> Swept:
        swept = self.complete.sweep(X, weights, row_numbers, low, high, with_margins)
        incomplete = incomplete_rows(X)
        by_cells = self.cells.sweep(
            X.take(incomplete, axis=0),
            weights=None if weights is None else weights[incomplete],
            row_numbers=row_numbers[incomplete],
            low=_edge_among(low, incomplete),
            high=_edge_among(high, incomplete),
            with_margins=with_margins,
        )
        if with_margins:
            swept.scores[incomplete] = by_cells.scores
            swept.margins[incomplete] = by_cells.margins
        return swept._replace(
            moments=self.cells.joined(swept.moments, by_cells.moments),
            below=swept.below + by_cells.below,
            band=np.sort(np.concatenate([swept.band, incomplete[by_cells.band]])),
        )

    def completed(self, X: Array, labels: Array) -> Array:
        incomplete = incomplete_rows(X)
        X = X.astype(float)
        X[incomplete] = self.cells.completed(X[incomplete], labels[incomplete])
        return X


def _edge_among(edge: Edge, positions: Array) -> Edge:
    """An edge of the band, with its position counted among the rows at `positions` only."""
    score, position = edge
    return score, int(np.searchsorted(positions, position, "right")) - 1


@dataclass(frozen=True)
class CellDistances(CellScorer):
    """k-means on the cells that a row has.

    A sum over fewer cells is smaller, and varies more. So a row's score is minus its squared
    distance, times the ratio of two upper quantiles at alpha: that of χ²(p) over that of χ²(cells).
    A round cluster then loses the share alpha of its rows, whatever they lack.

    The `scatter` of its moments has the shape (m, k, p), and is the weight of each column's cells.
    """

    centers: Array  # (m, k, p)
    inverse_scales: Array  # (m, p)
    alpha: Array  # (m,)

    @classmethod
    def of(cls, centers: Array, scale: Array, alpha: Array) -> Self:
        """Lay out centres of shape (m, k, p), for models that trim the shares `alpha`."""
        m, k, _ = centers.shape
        return cls(
            soft=False,
            constants=np.zeros((m, k)),
            centers=centers,
            inverse_scales=np.tile(1 / scale, (m, 1)),
            alpha=alpha,
        )

    def assign_with_codes(self, X: Array, model: int, codes: Codes, results: RowResults) -> int:
        centers = frozen(self.centers[model])
        inverse_scale = frozen(self.inverse_scales[model])
        table = TileTable.of(len(centers), self.soft, codes)
        return _assign(X, centers, inverse_scale, tile_for(X), table, results)

    @np.errstate(over="ignore")
    def assign(self, X: Array, with_margins: bool = False, shares: bool = False) -> Assignment:
        assignment = super().assign(X, with_margins, shares)
        if not self.alpha.any():
            return assignment
        # This is slow to import, and few fits need it.
        from scipy.special import chdtri

        p = X.shape[1]
        counts = count_cells(X)
        for scores, alpha in zip(assignment.scores, self.alpha, strict=True):
            if alpha:
                # Each quantile takes long, so only the counts that occur get one.
                ratios = np.full(p + 1, np.nan)
                occurring = np.flatnonzero(np.bincount(counts))
                ratios[occurring] = chdtri(p, alpha) / chdtri(occurring, alpha)
                np.maximum(scores * ratios[counts], LOWEST, out=scores)
        return assignment

    def shape_sums(self, X: Array, assignment: Assignment, kept: Array) -> ShapeSums:
        result = ShapeSums(
            sums=np.zeros(self.centers.shape),
            scatter=np.zeros(self.centers.shape),
            objective_terms=np.zeros(kept.shape),
        )
        labels = frozen(assignment.labels)
        _sum_cells(
            X, labels, frozen(kept), frozen(self.centers), frozen(self.inverse_scales), result
        )
        return result

    def completed(self, X: Array, labels: Array) -> Array:
        return np.where(np.isfinite(X), X, self.centers[0, labels])

    def joined(self, complete: Moments, incomplete: Moments) -> Moments:
        # A complete row adds its weight to every column.
        return replace(complete, scatter=complete.mass[:, :, None]) + incomplete


def squares_over_cells(X: Array, centers: Array, scale: Array) -> Array:
    """The (n, k) squared distances from rows to centres, over the cells that each row has."""
    squares = empty_table(len(centers), len(X))
    _fill_squares(frozen(X), frozen(centers), frozen(1 / scale), tile_for(X), squares)
    return squares[:, : len(X)].T


def count_cells(X: Array) -> Array:
    """The number of cells that each row has."""
    counts = np.empty(len(X), np.int32)
    _count_cells(frozen(X), counts)
    return counts


def incomplete_rows(X: Array) -> Array:
    """The positions of the rows that have some cells, but not all."""
    counts = count_cells(X)
    return np.flatnonzero((counts > 0) & (counts < X.shape[1]))


@kernel
def _count_cells(X: Array, counts: Array) -> None:
    for i in range(len(X)):
        count = 0
        for d in range(X.shape[1]):
            count += abs(X[i, d]) < np.inf
        counts[i] = count


@kernel
def _assign(
    X: Array,
    centers: Array,
    inverse_scale: Array,
    tile: Array,
    table: TileTable,
    results: RowResults,
) -> int:
    n_ties = 0
    for start in range(0, len(X), LANES):
        _fill_tile_squares(X, start, centers, inverse_scale, tile, table.losses, 0)
        n_ties += decide_with_codes(table, start, results)
    return n_ties


@kernel
def _fill_squares(
    X: Array, centers: Array, inverse_scale: Array, tile: Array, table: Array
) -> None:
    for start in range(0, len(X), LANES):
        _fill_tile_squares(X, start, centers, inverse_scale, tile, table, start)


@inlined
def _fill_tile_squares(
    X: Array,
    start: int,
    centers: Array,
    inverse_scale: Array,
    tile: Array,
    table: Array,
    column: int,
) -> None:
    """Fill the squares of the tile that begins at row `start`, from `column` of the table on."""
    p = X.shape[1]
    fill_tile(X, start, 0, tile[:p])
    for j in range(len(centers)):
        squares = fill(tile, 0)
        for d in range(p):
            x = load(tile, (d, 0))
            residual = (x - centers[j, d]) * inverse_scale[d]
            # Zero times x is 0 for a finite x, and NaN for a missing one.
            residual = if_less(x * 0.0, 1.0, residual, 0.0)
            squares = fma(residual, residual, squares)
        store(table, (j, column), squares)


@kernel
def _sum_cells(
    X: Array, labels: Array, kept: Array, centers: Array, inverse_scales: Array, result: ShapeSums
) -> None:
    sums, cell_weights, objective_terms = result
    for model in range(len(labels)):
        for i in range(len(X)):
            j = labels[model, i]
            weight = kept[model, i]
            if not weight > 0:
                continue
            square = 0.0
            for d in range(X.shape[1]):
                is_present = np.isfinite(X[i, d])
                residual = X[i, d] - centers[model, j, d] if is_present else 0.0
                sums[model, j, d] += weight * residual
                cell_weights[model, j, d] += weight if is_present else 0.0
                square += (residual * inverse_scales[model, d]) ** 2
            objective_terms[model, i] = -square
