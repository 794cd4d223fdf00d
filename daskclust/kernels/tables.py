"""The base of the scorers that fill a table of losses, clusters by rows, and only then decide.

A loss is minus the log of weight times density. A table is made for a few rows at a time, so that
nothing of size rows × clusters is ever held for a whole chunk. The loop over those rows belongs in
a kernel, as `tile_table` describes: one in Python holds the GIL, and threads then wait for it.

A new cluster model needs only a subclass of `TableScorer`, with `assign_with_codes` and
`shape_sums`.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.kernels.band import Edge
from daskclust.kernels.decide import LANES, LOWEST, RowResults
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
from daskclust.kernels.tile_table import NO_CODES, Codes
from daskclust.maths.records import NO_ROW, SKIPPED, Array, Moments

# A sweep holds about this many posteriors at once.
SWEEP_SHARES = 2**20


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
    def assign_model(self, X: Array, model: int, results: RowResults) -> int:
        """Fill one model's results, with LOWEST for an unusable row. Returns the rows that tie."""

    def unusable(self, X: Array) -> Array:
        """Which of these rows, whose losses are not finite, are skipped. The others overflow."""
        return np.isfinite(X).sum(axis=1) < X.shape[1]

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
        for model in range(m):
            results = RowResults(
                labels=assignment.labels[model],
                scores=assignment.scores[model],
                shares=assignment.shares[model],
                margins=assignment.margins[model],
            )
            assignment.ties[model] = self.assign_model(X, model, results)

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
    def assign_with_codes(self, X: Array, model: int, codes: Codes, results: RowResults) -> int:
        """As `assign_model`, from the plain losses of these numbers plus those of the codes."""

    def assign_model(self, X: Array, model: int, results: RowResults) -> int:
        return self.assign_with_codes(X, model, NO_CODES, results)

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
    # With an odd number, the losses of one tile do not all compete for one set of the cache.
    n_tiles = (n // LANES + 1) | 1
    return scratch((k, n_tiles * LANES))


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
