"""Rows with gaps: each is scored and summed by the cells that it has. A cell is missing unless it is finite.

Complete rows stay with their own back end, at its speed. It skips the others, which go to a second one.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.kernels.assign import fill_tile
from daskclust.kernels.decide import LANES, LOWEST
from daskclust.kernels.jit import frozen, kernel
from daskclust.kernels.layout import tile_for
from daskclust.kernels.scorer import Assignment, Scorer, Swept
from daskclust.kernels.simd import fill, fma, if_less, load, store
from daskclust.kernels.tables import TableScorer
from daskclust.maths.records import SKIPPED, Array, Moments


@dataclass(frozen=True)
class CellScorer(TableScorer):
    """A back end for rows that have some of their cells."""

    def unusable(self, X: Array) -> Array:
        return count_cells(X) == 0

    @abstractmethod
    def completed(self, X: Array, labels: Array) -> Array:
        """The rows, with what their clusters in the first model expect in each missing cell."""

    @abstractmethod
    def joined(self, complete: Moments, own: Moments) -> Moments:
        """The moments of all the rows, from those of the complete ones and those of this back end."""


@dataclass(frozen=True)
class PartialScorer(Scorer):
    """Skips only the rows that have no cell at all. See `Scorer` for what each method does."""

    complete: Scorer
    cells: CellScorer

    def part(self, which: slice) -> Self:
        return type(self)(self.complete.part(which), self.cells.part(which))

    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        found = self.complete.assign(X, gaps, shares)
        if found.labels[0].min(initial=0) != SKIPPED:
            return found
        at = rows_with_gaps(X)
        own = self.cells.assign(X.take(at, axis=0), gaps, shares)
        for whole, part in zip(found[:4], own[:4], strict=True):
            if part.size:
                whole[:, at] = part
        return found._replace(ties=found.ties + own.ties)

    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        at, others = rows_with_gaps(X), kept.copy()
        others[:, at] = 0
        own = found._replace(
            labels=found.labels[:, at],
            scores=found.scores[:, at],
            shares=found.shares[:, at],
            ties=0 * found.ties,
        )
        return self.cells.joined(
            self.complete.accumulate(X, row_numbers, found, others, n_trimmed),
            self.cells.accumulate(
                X.take(at, axis=0), row_numbers[at], own, kept[:, at], 0 * n_trimmed
            ),
        )

    def sweep(
        self,
        X: Array,
        weights: Array | None,
        row_numbers: Any,
        low: tuple,
        high: tuple,
        gaps: bool = False,
    ) -> Swept:
        swept, at = self.complete.sweep(X, weights, row_numbers, low, high, gaps), rows_with_gaps(X)
        low, high = (
            (score, np.searchsorted(at, position, "right") - 1) for score, position in (low, high)
        )
        weights = None if weights is None else weights[at]
        own = self.cells.sweep(X.take(at, axis=0), weights, row_numbers[at], low, high, gaps)
        if gaps:
            swept.scores[at], swept.gaps[at] = own.scores, own.gaps
        return swept._replace(
            moments=self.cells.joined(swept.moments, own.moments),
            below=swept.below + own.below,
            band=np.sort(np.concatenate([swept.band, at[own.band]])),
        )

    def completed(self, X: Array, labels: Array) -> Array:
        at, X = rows_with_gaps(X), X.astype(float)
        X[at] = self.cells.completed(X[at], labels[at])
        return X


@dataclass(frozen=True)
class CellDistances(CellScorer):
    """k-means on the cells that a row has. Its `scatter` (m, k, p) is the weight of each column's cells.

    A sum over fewer cells is smaller, and varies more. So a row's score is its squared distance times the ratio
    of two χ² quantiles at `alpha`, which makes a round cluster lose that share of its rows whatever they lack.
    """

    centers: Array  # (m, k, p)
    units: Array  # (m, p) one over the scale
    alpha: Array  # (m,)

    @classmethod
    def of(cls, centers: Array, scale: Array, alpha: Array) -> Self:
        return cls(
            False, np.zeros(centers.shape[:2]), centers, np.tile(1 / scale, (len(alpha), 1)), alpha
        )

    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        _fill_distances(
            X, frozen(self.centers[model]), frozen(self.units[model]), tile_for(X), losses
        )

    @np.errstate(over="ignore")
    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        found = super().assign(X, gaps, shares)
        if self.alpha.any():
            from scipy.special import chdtri  # slow to import, and few fits need it

            counts, which = np.unique(count_cells(X), return_inverse=True)
            for scores, alpha in zip(found.scores, self.alpha, strict=True):
                if alpha:
                    stretch = chdtri(X.shape[1], alpha) / chdtri(counts, alpha)
                    np.maximum(scores * stretch[which], LOWEST, out=scores)
        return found

    def shape_sums(self, X: Array, found: Assignment, kept: Array) -> tuple[Array, Array, Array]:
        (sums, present), scores = np.zeros((2, *self.centers.shape)), np.zeros(kept.shape)
        _sum_cells(
            X, *map(frozen, (found.labels, kept, self.centers, self.units)), sums, present, scores
        )
        return sums, present, scores

    def completed(self, X: Array, labels: Array) -> Array:
        return np.where(np.isfinite(X), X, self.centers[0, labels])

    def joined(self, complete: Moments, own: Moments) -> Moments:
        return replace(complete, scatter=complete.mass[:, :, None]) + own


def squares_over_cells(X: Array, centers: Array, scale: Array) -> Array:
    """The squared distances (n, k) from rows to `centers` (k, p), over the cells that each row has."""
    squares = np.empty((len(centers), len(X) + LANES))
    _fill_distances(frozen(X), frozen(centers), frozen(1 / scale), tile_for(X), squares)
    return squares[:, : len(X)].T


def count_cells(X: Array) -> Array:
    """The cells that each row has."""
    counts = np.empty(len(X), np.int32)
    _count_cells(frozen(X), counts)
    return counts


def rows_with_gaps(X: Array) -> Array:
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
def _fill_distances(X: Array, centers: Array, units: Array, tile: Array, losses: Array) -> None:
    n, p = X.shape
    for start in range(0, n, LANES):
        fill_tile(X, start, np.int64(0), tile[:p])
        for j in range(len(centers)):
            squares = fill(tile, 0)
            for d in range(p):
                x = load(tile, (d, 0))
                step = if_less(x * 0.0, 1.0, (x - centers[j, d]) * units[d], 0.0)
                squares = fma(step, step, squares)
            store(losses, (j, start), squares)


@kernel
def _sum_cells(
    X: Array,
    labels: Array,
    kept: Array,
    centers: Array,
    units: Array,
    sums: Array,
    present: Array,
    scores: Array,
) -> None:
    for m in range(len(labels)):
        for i in range(len(X)):
            j, weight, squares = labels[m, i], kept[m, i], 0.0
            for d in range(X.shape[1] if weight > 0 else 0):
                has = np.isfinite(X[i, d])
                step = X[i, d] - centers[m, j, d] if has else 0.0
                sums[m, j, d] += weight * step
                present[m, j, d] += weight * has
                squares += (step * units[m, d]) ** 2
            scores[m, i] = -squares
