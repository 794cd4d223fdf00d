"""The base of the scorers that fill a table of losses, clusters by rows, and only then decide.

A loss is minus the log of weight times density. A table is made for a strip of rows at a time, so
that nothing of size rows × clusters is ever held for a whole chunk.

A new cluster model needs only a subclass of `TableScorer`, with `fill_losses` and `shape_sums`.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.kernels.band import Edge
from daskclust.kernels.decide import LANES, LOWEST, N_SPARE, RowResults, decide_tile
from daskclust.kernels.hashing import partial_checksum
from daskclust.kernels.jit import frozen, kernel, scratch
from daskclust.kernels.scorer import (
    Assignment,
    RowNumbers,
    Scorer,
    Swept,
    as_row_numbers,
    check_labels,
)
from daskclust.maths.records import NO_ROW, SKIPPED, Array, Moments

# A table holds about this many losses, and then stays in cache.
TABLE_LOSSES = 2**16
# A sweep holds about this many posteriors at once.
SWEEP_SHARES = 2**19


@dataclass(frozen=True)
class LossTable(Scorer):
    """A scorer that assigns rows from a table of losses. See `Scorer` for the inherited methods.

    Every field that is an array, here and in subclasses, has one entry for each model.

    Attributes
    ----------
    soft : bool
        Whether a row is shared among the clusters.
    constants : ndarray of shape (m, k)
        The loss at each centre. It is infinite for a cluster of weight 0.
    """

    soft: bool
    constants: Array

    @abstractmethod
    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        """Fill one model's table, whose shape is (k, at least n padded to whole tiles)."""

    def unusable(self, X: Array) -> Array:
        """Which of these rows, whose losses are not finite, are skipped. The others overflow."""
        return np.isfinite(X).sum(axis=1) < X.shape[1]

    def decide(self, X: Array, model: int, losses: Array, results: RowResults) -> int:
        """Fill a strip's results, with `losses` as workspace. Returns the rows that tie."""
        self.fill_losses(X, model, losses)
        return decide_table(losses, self.soft, results)

    def strip_rows(self, X: Array) -> int:
        """How many of these rows a sweep scores before it sums them."""
        if not self.soft:
            return max(len(X), 1)
        return max(SWEEP_SHARES // self.constants.shape[1], LANES)

    def part(self, which: slice) -> Self:
        arrays = {name: field[which] for name, field in vars(self).items() if np.ndim(field)}
        return replace(self, **arrays)

    def assign(self, X: Array, with_margins: bool = False, shares: bool = False) -> Assignment:
        X = frozen(X)
        m, k = self.constants.shape
        n_shares = k if shares and self.soft else 0
        assignment = Assignment.empty(m, len(X), n_shares, with_margins)
        losses = empty_table(k, min(len(X), TABLE_LOSSES // k))
        table_rows = losses.shape[1]
        for model in range(m):
            for start in range(0, len(X), table_rows):
                strip = slice(start, start + table_rows)
                results = RowResults(
                    labels=assignment.labels[model, strip],
                    scores=assignment.scores[model, strip],
                    shares=assignment.shares[model, strip],
                    margins=assignment.margins[model, strip],
                )
                assignment.ties[model] += self.decide(X[strip], model, losses, results)

        suspects = np.flatnonzero(assignment.scores[0] == LOWEST)
        skipped = suspects[self.unusable(X[suspects])]
        assignment.labels[:, skipped] = SKIPPED
        assignment.scores[:, skipped] = np.nan
        return assignment

    def sweep(
        self,
        X: Array,
        weights: Array | None,
        row_numbers: RowNumbers,
        low: Edge,
        high: Edge,
        with_margins: bool = False,
    ) -> Swept:
        strip_rows = self.strip_rows(X)
        moments = None
        weight_below = 0.0
        checksum = 0
        bands = []
        scores = np.empty(len(X) if with_margins else 0)
        margins = np.empty(len(X) if with_margins else 0)
        # A chunk with no rows still has one strip, which gives moments of the right shapes.
        for start in range(0, max(len(X), 1), strip_rows):
            strip = slice(start, start + strip_rows)
            swept = super().sweep(
                X[strip],
                weights=None if weights is None else weights[strip],
                row_numbers=_ShiftedNumbers(row_numbers, start),
                low=_shifted_edge(low, start),
                high=_shifted_edge(high, start),
                with_margins=with_margins,
            )
            moments = swept.moments if moments is None else moments + swept.moments
            weight_below += swept.below
            bands.append(swept.band + start)
            checksum += partial_checksum(X, start, start + strip_rows)
            if with_margins:
                scores[strip] = swept.scores
                margins[strip] = swept.margins
        assert moments is not None
        band = np.concatenate(bands)
        return Swept(moments, weight_below, band, checksum % 2**64, scores, margins)


class ShapeSums(NamedTuple):
    """The part of the moments that differs between cluster models."""

    sums: Array  # (m, k, p) As in `Moments`.
    scatter: Array  # (m, k, ...) As in `Moments`.
    objective_terms: Array  # (m, n) What each row adds to the objective, before its weight.


@dataclass(frozen=True)
class TableScorer(LossTable):
    """A table of losses that sums rows too. A subclass sums the shapes, and this class the rest."""

    @abstractmethod
    def shape_sums(self, X: Array, assignment: Assignment, kept: Array) -> ShapeSums:
        """Sum the rows, with the weights `kept` of shape (m, n). The labels have been checked."""

    def accumulate(
        self,
        X: Array,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        m, k = self.constants.shape
        check_labels(assignment.labels, kept, k)
        shapes = self.shape_sums(frozen(X), assignment, kept)
        tally = _Tally(
            sizes=np.zeros((m, k)),
            mass=np.zeros((m, k)),
            objective=np.zeros(m),
            entropy=np.zeros(m),
            first_rows=np.full((m, k), NO_ROW),
        )
        labels = frozen(assignment.labels)
        shares = frozen(assignment.shares)
        _fill_tally(labels, frozen(shapes.objective_terms), shares, frozen(kept), tally)
        return Moments(
            sizes=tally.sizes,
            mass=tally.mass,
            objective=tally.objective,
            sums=shapes.sums,
            scatter=shapes.scatter,
            entropy=tally.entropy,
            ties=assignment.ties,
            n_trimmed=n_trimmed,
            first=as_row_numbers(tally.first_rows, row_numbers),
            missing_part=np.zeros(m),
        )


def empty_table(k: int, n: int) -> Array:
    """Room for the losses of k clusters and at least n rows, in whole tiles."""
    n_tiles = n // LANES + 1
    return scratch((k, n_tiles * LANES))


def decide_table(losses: Array, soft: bool, results: RowResults) -> int:
    """Fill the results from a full table, which is overwritten. Returns the rows that tie."""
    return _decide_tiles(losses, soft, scratch((N_SPARE, LANES)), results)


@kernel
def _decide_tiles(losses: Array, soft: bool, spare: Array, results: RowResults) -> int:
    n = len(results.labels)
    n_ties = 0
    for start in range(0, n, LANES):
        n_ties += decide_tile(losses, start, soft, spare, results, start, n)
    return n_ties


@dataclass(frozen=True)
class _ShiftedNumbers:
    """The numbers of a chunk's rows from `start` on."""

    row_numbers: RowNumbers
    start: int

    def __getitem__(self, positions: Array) -> Array:
        return self.row_numbers[positions + self.start]


def _shifted_edge(edge: Edge, start: int) -> Edge:
    """An edge of the band, with its position counted from the row `start`."""
    score, position = edge
    return score, position - start


class _Tally(NamedTuple):
    """The fields of `Moments` that every cluster model sums in the same way."""

    sizes: Array
    mass: Array
    objective: Array
    entropy: Array
    first_rows: Array


@kernel
def _fill_tally(
    labels: Array, objective_terms: Array, shares: Array, kept: Array, tally: _Tally
) -> None:
    k = tally.sizes.shape[1]
    soft = shares.shape[2] > 0
    for model in range(len(labels)):
        objective = 0.0
        entropy = 0.0
        for i in range(labels.shape[1]):
            label = np.uint32(labels[model, i])
            weight = kept[model, i]
            if not weight > 0:
                continue
            if tally.sizes[model, label] == 0:
                tally.first_rows[model, label] = i
            tally.sizes[model, label] += weight
            objective += weight * objective_terms[model, i]
            if soft:
                for j in range(k):
                    tally.mass[model, j] += weight * shares[model, i, j]
                if shares[model, i, label] < 1:
                    entropy -= weight * np.log(shares[model, i, label])
        tally.objective[model] = objective
        tally.entropy[model] = entropy
        if not soft:
            for j in range(k):
                tally.mass[model, j] = tally.sizes[model, j]
