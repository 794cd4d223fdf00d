"""What back ends share if they fill a table of losses, clusters by rows, and only then decide.

A loss is minus the log of weight times density. Tables are made for a strip of rows at a time, so that nothing
of size rows × clusters is ever held for a whole chunk.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.kernels.assign import LOWEST, NEGLIGIBLE
from daskclust.kernels.hashing import partial_checksum
from daskclust.kernels.jit import frozen, inlined, kernel, scratch
from daskclust.kernels.scorer import Assignment, Scorer, Swept
from daskclust.kernels.simd import fill, fma, if_less, load, store, tile_rows
from daskclust.maths.records import NO_ROW, SKIPPED, Array, Moments

LANES = tile_rows(np.float64)
TABLE_LOSSES = 2**16  # in one table, which then stays in cache
SWEEP_SHARES = 2**19  # posteriors that a sweep holds at once
BEST, SECOND, LABEL, TOTAL = range(4)  # the spare vectors
HALVINGS, TERMS = 6, 14  # with these, `_exp` is within 1e-14 down to NEGLIGIBLE


@dataclass(frozen=True)
class TableScorer(Scorer):
    """Every field that is an array has one entry a model. See `Scorer` for what each method does."""

    soft: bool
    constants: Array  # (m, k) the loss at each centre; infinite for a cluster of weight 0

    @abstractmethod
    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        """Fill `losses` (k, at least n padded to whole tiles) for one model."""

    @abstractmethod
    def shape_sums(self, X: Array, found: Assignment, kept: Array) -> tuple[Array, Array, Array]:
        """The `sums` and `scatter` of `Moments`, and each row's term in the objective (m, n)."""

    def unusable(self, X: Array) -> Array:
        """Which of these rows, whose losses are not finite, have no score. The others merely overflow."""
        return np.isfinite(X).sum(axis=1) < X.shape[1]

    def decide(self, X: Array, model: int, losses: Array, results: list[Array]) -> int:
        """Fill a strip's labels, scores, shares and gaps, and return the rows that tie."""
        self.fill_losses(X, model, losses)
        return self.pick(losses, results)

    def pick(self, losses: Array, results: list[Array]) -> int:
        """The same from a full table, which is overwritten."""
        return _decide(losses, self.soft, scratch((4, LANES)), *results)

    def part(self, which: slice) -> Self:
        return replace(self, **{name: each[which] for name, each in vars(self).items() if np.ndim(each)})

    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        (m, k), n, X = self.constants.shape, len(X), frozen(X)
        found = Assignment(
            np.empty((m, n), np.int32),
            np.empty((m, n)),
            np.empty((m, n, k if shares and self.soft else 0)),
            np.empty((m, n if gaps else 0)),
            np.zeros(m, np.int64),
        )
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

    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        m, k = self.constants.shape
        (sizes, mass), (objective, doubt) = np.zeros((2, m, k)), np.zeros((2, m))
        first = np.full((m, k), NO_ROW)
        sums, scatter, scores = self.shape_sums(frozen(X), found, kept)
        _tally(*map(frozen, (found.labels, scores, found.shares, kept)), sizes, mass, objective, doubt, first)
        first[first != NO_ROW] = row_numbers[first[first != NO_ROW]]
        return Moments(
            sizes, mass, objective, sums, scatter, doubt, found.ties, n_trimmed, first, np.zeros(m)
        )

    def sweep(
        self, X: Array, weights: Array | None, row_numbers: Any, low: tuple, high: tuple, gaps: bool = False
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
class _Shifted:
    """The numbers of a chunk's rows from `start` on."""

    row_numbers: Any
    start: int

    def __getitem__(self, positions: Any) -> Any:
        return self.row_numbers[positions + self.start]


@kernel
def _decide(
    losses: Array, soft: bool, spare: Array, labels: Array, scores: Array, shares: Array, gaps: Array
) -> int:
    """Fill the results for the rows of a table, which is overwritten. Returns the rows that tie."""
    k, ties = len(losses), 0
    for start in range(0, len(labels), LANES):
        best = second = fill(losses, np.inf)
        label = fill(losses, 0)
        for j in range(k):
            loss = load(losses, (j, start))
            second = if_less(loss, best, best, if_less(loss, second, loss, second))
            label, best = if_less(loss, best, j, label), if_less(loss, best, loss, best)
        total = fill(losses, 0)
        for j in range(k if soft else 0):
            behind = best - load(losses, (j, start))
            density = if_less(fill(losses, NEGLIGIBLE), behind, _exp(behind, fill(losses, 1)), 0)
            store(losses, (j, start), density)
            total = total + density
        store(spare, (BEST, 0), best)
        store(spare, (SECOND, 0), second)
        store(spare, (LABEL, 0), label)
        store(spare, (TOTAL, 0), total)
        for lane in range(min(LANES, len(labels) - start)):
            i, least, mixture = start + lane, spare[BEST, lane], spare[TOTAL, lane]
            labels[i], scores[i] = spare[LABEL, lane], max(-least, LOWEST)
            ties += least == spare[SECOND, lane] and least < np.inf
            if gaps.size:
                gaps[i] = spare[SECOND, lane] - least
            if mixture > 1:
                scores[i] += np.log(mixture)
            if shares.size:
                part = 1 / max(mixture, 1.0)
                for j in range(k):
                    shares[i, j] = losses[j, i] * part
                shares[i, labels[i]] = part  # also where every loss has overflowed
    return ties


@inlined
def _exp(x: Any, one: Any) -> Any:
    """The exponential of a vector: a Taylor series at a small fraction of x, squared back up."""
    x, power = x * 0.5**HALVINGS, one
    for term in range(TERMS, 0, -1):
        power = fma(x * (1 / term), power, one)
    for _ in range(HALVINGS):
        power = power * power
    return power


@kernel
def _tally(
    labels: Array,
    scores: Array,
    shares: Array,
    kept: Array,
    sizes: Array,
    mass: Array,
    objective: Array,
    doubt: Array,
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
        objective[model], doubt[model] = score, unsure
        for cluster in range(0 if shares.shape[2] else sizes.shape[1]):
            mass[model, cluster] = sizes[model, cluster]
