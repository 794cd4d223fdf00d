"""What back ends share if they fill a table of losses, clusters by rows, and only then decide.

A loss is minus the log of weight times density. Tables are made for a strip of rows at a time, so that nothing
of size rows × clusters is ever held for a whole chunk.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.kernels.decide import LANES, LOWEST, decide_tile
from daskclust.kernels.hashing import partial_checksum
from daskclust.kernels.jit import frozen, kernel, scratch
from daskclust.kernels.scorer import Assignment, Scorer, Swept
from daskclust.maths.records import NO_ROW, SKIPPED, Array, Moments

TABLE_LOSSES = 2**16  # in one table, which then stays in cache
SWEEP_SHARES = 2**19  # posteriors that a sweep holds at once


@dataclass(frozen=True)
class LossTable(Scorer):
    """Every field that is an array has one entry a model. See `Scorer` for what each method does."""

    soft: bool
    constants: Array  # (m, k) the loss at each centre; infinite for a cluster of weight 0

    @abstractmethod
    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        """Fill `losses` (k, at least n padded to whole tiles) for one model."""

    def unusable(self, X: Array) -> Array:
        """Which of these rows, whose losses are not finite, have no score. The others merely overflow."""
        return np.isfinite(X).sum(axis=1) < X.shape[1]

    def decide(self, X: Array, model: int, losses: Array, results: list[Array]) -> int:
        """Fill a strip's labels, scores, shares and gaps, and return the rows that tie."""
        self.fill_losses(X, model, losses)
        return self.pick(losses, results)

    def pick(self, losses: Array, results: list[Array]) -> int:
        """The same from a full table, which is overwritten."""
        return _decide(losses, self.soft, scratch((4, LANES)), tuple(results))

    def part(self, which: slice) -> Self:
        return replace(
            self, **{name: each[which] for name, each in vars(self).items() if np.ndim(each)}
        )

    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        (m, k), n, X = self.constants.shape, len(X), frozen(X)
        found = Assignment.empty(m, n, k if shares and self.soft else 0, gaps)
        length = (min(n, TABLE_LOSSES // k) // LANES + 1) * LANES
        losses = scratch((k, length))
        for model in range(m):
            for start in range(0, n, length):
                strip = slice(start, start + length)
                results = [each[model, strip] for each in found[:4]]
                found.ties[model] += self.decide(X[strip], model, losses, results)
        suspects = np.flatnonzero(found.scores[0] == LOWEST)
        skipped = suspects[self.unusable(X[suspects])]
        found.labels[:, skipped], found.scores[:, skipped] = SKIPPED, np.nan
        return found

    def sweep(
        self,
        X: Array,
        weights: Array | None,
        row_numbers: Any,
        low: tuple,
        high: tuple,
        gaps: bool = False,
    ) -> Swept:
        length, moments, below, checksum, rowwise = self.strip_rows(X), None, 0.0, 0, []
        for start in range(0, max(len(X), 1), length):
            strip = slice(start, start + length)
            edges = (low[0], low[1] - start), (high[0], high[1] - start)
            own = None if weights is None else weights[strip]
            swept = super().sweep(X[strip], own, _Shifted(row_numbers, start), *edges, gaps)
            moments, below = (
                swept.moments if moments is None else moments + swept.moments,
                below + swept.below,
            )
            rowwise.append((swept.band + start, swept.scores if gaps else np.empty(0), swept.gaps))
            checksum += partial_checksum(X, start, start + length)
        assert moments is not None
        band, scores, leads = map(np.concatenate, zip(*rowwise, strict=True))
        return Swept(moments, below, band, checksum % 2**64, scores, leads)

    def strip_rows(self, X: Array) -> int:
        """How many of these rows a sweep scores before it sums them."""
        return max(SWEEP_SHARES // self.constants.shape[1], LANES) if self.soft else len(X) + 1


@dataclass(frozen=True)
class TableScorer(LossTable):
    """A table of losses whose back end also sums the clusters' shapes."""

    @abstractmethod
    def shape_sums(self, X: Array, found: Assignment, kept: Array) -> tuple[Array, Array, Array]:
        """The `sums` and `scatter` of `Moments`, and each row's term in the objective (m, n)."""

    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        m, k = self.constants.shape
        (sizes, mass), (objective, entropy) = np.zeros((2, m, k)), np.zeros((2, m))
        first = np.full((m, k), NO_ROW)
        sums, scatter, scores = self.shape_sums(frozen(X), found, kept)
        _tally(
            *map(frozen, (found.labels, scores, found.shares, kept)),
            sizes,
            mass,
            objective,
            entropy,
            first,
        )
        first[first != NO_ROW] = row_numbers[first[first != NO_ROW]]
        return Moments(
            sizes,
            mass,
            objective,
            sums,
            scatter,
            entropy,
            found.ties,
            n_trimmed,
            first,
            np.zeros(m),
        )


@dataclass(frozen=True)
class _Shifted:
    """The numbers of a chunk's rows from `start` on."""

    row_numbers: Any
    start: int

    def __getitem__(self, positions: Any) -> Any:
        return self.row_numbers[positions + self.start]


@kernel
def _decide(losses: Array, soft: bool, spare: Array, found: Any) -> int:
    """Fill the results for the rows of a table, which is overwritten. Returns the rows that tie."""
    n, ties = len(found[0]), 0
    for start in range(0, n, LANES):
        ties += decide_tile(losses, start, len(losses), soft, spare, found, start, n)
    return ties


@kernel
def _tally(
    labels: Array,
    scores: Array,
    shares: Array,
    kept: Array,
    sizes: Array,
    mass: Array,
    objective: Array,
    entropy: Array,
    first: Array,
) -> None:
    for model in range(len(labels)):
        score = unsure = 0.0
        for i in range(labels.shape[1]):
            j, weight = np.uint32(labels[model, i]), kept[model, i]
            if weight > 0:
                if sizes[model, j] == 0:
                    first[model, j] = i
                sizes[model, j] += weight
                score += weight * scores[model, i]
                for other in range(shares.shape[2]):
                    mass[model, other] += weight * shares[model, i, other]
                if shares.shape[2] and shares[model, i, j] < 1:
                    unsure -= weight * np.log(shares[model, i, j])
        objective[model], entropy[model] = score, unsure
        for cluster in range(0 if shares.shape[2] else sizes.shape[1]):
            mass[model, cluster] = sizes[model, cluster]
