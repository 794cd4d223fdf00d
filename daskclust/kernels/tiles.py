"""The back end that scores a tile of rows against every cluster: for centres, and for full covariances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.kernels.accumulate import CACHED_SUMS, STRIP, Accumulator, accumulate_rows
from daskclust.kernels.assign import assign_rows
from daskclust.kernels.hashing import sum_words, words
from daskclust.kernels.jit import frozen, kernel
from daskclust.kernels.layout import MIXTURE, NEAREST, PackedModels
from daskclust.kernels.scorer import Assignment, Scorer, Swept
from daskclust.maths.records import Array, Moments

STRIP_BYTES = 2**18  # of rows that are scored, trimmed and summed while they are still in cache


@dataclass(frozen=True)
class TileScorer(Scorer):
    """See `Scorer` for what each method does."""

    packed: PackedModels

    def part(self, which: slice) -> "TileScorer":
        return TileScorer(self.packed.part(which))

    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        result = self._room(len(X), gaps, shares)
        _assign(frozen(X), self.packed.arguments(), self.packed.workspace(), *result)
        return result

    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        accumulator = Accumulator(self.packed)
        _accumulate(frozen(X), self.packed.arguments(), accumulator.arguments(), *found[:3], kept)
        return accumulator.moments(row_numbers, found.ties, n_trimmed)

    def sweep(
        self, X: Array, weights: Array | None, row_numbers: Any, low: tuple, high: tuple, gaps: bool = False
    ) -> Swept:
        packed, band = self.packed, np.empty(len(X), np.int64)
        accumulator, room = Accumulator(packed), self._room(STRIP, False, True)
        all_scores, all_gaps = np.empty((2, len(X) if gaps else 0))
        # Rows that are added cluster by cluster need a longer strip, so that each cluster has a few.
        fewest = 256 if packed.rule != NEAREST else 512 if packed.centers.size > CACHED_SUMS else 64
        below, n_below, n_band, ties, checksum = _sweep(
            frozen(X),
            words(X),
            frozen(np.empty(0) if weights is None else weights),
            (float(low[0]), int(low[1]), float(high[0]), int(high[1])),
            int(np.clip(STRIP_BYTES // X[:1].nbytes // 64 * 64, fewest, STRIP)),
            packed.arguments(),
            packed.workspace(),
            accumulator.arguments(),
            room.labels[0],
            all_scores if gaps else room.scores[0],
            room.shares[0],
            all_gaps,
            np.empty(STRIP),
            band,
        )
        moments = accumulator.moments(row_numbers, np.array([ties]), np.array([n_below]))
        return Swept(moments, below, band[:n_band], checksum, all_scores, all_gaps)

    def _room(self, n: int, gaps: bool, shares: bool) -> Assignment:
        m, k, _ = self.packed.centers.shape
        posteriors = np.empty((m, n if shares else 1, k if self.packed.rule == MIXTURE else 0))
        leads = np.empty((m, n if gaps else 0))
        return Assignment(
            np.empty((m, n), np.int32), np.empty((m, n)), posteriors, leads, np.zeros(m, np.int64)
        )


@kernel
def _assign(
    X: Array,
    packed: Any,
    workspace: Any,
    labels: Array,
    scores: Array,
    shares: Array,
    gaps: Array,
    ties: Array,
) -> None:
    ranked: Any = np.bool_(True)  # a literal would have the inner function compiled a second time
    for m in range(len(labels)):
        ties[m] = assign_rows(X, packed, m, workspace, labels[m], scores[m], shares[m], gaps[m], ranked)


@kernel
def _accumulate(
    X: Array, packed: Any, accumulator: Any, labels: Array, scores: Array, shares: Array, kept: Array
) -> None:
    for m in range(len(labels)):
        for start in range(0, len(X), STRIP):
            part = slice(start, start + STRIP)
            found = labels[m][part], scores[m][part], shares[m][part]
            accumulate_rows(X[part], start, packed, m, accumulator, *found, kept[m][part])


@kernel
def _sweep(
    X: Array,
    all_words: Array,
    weights: Array,
    edges: Any,
    length: int,
    packed: Any,
    workspace: Any,
    accumulator: Any,
    labels: Array,
    all_scores: Array,
    shares: Array,
    all_gaps: Array,
    kept: Array,
    band: Array,
) -> tuple[float, int, int, int, np.uint64]:
    low, low_row, high, high_row = edges
    below, n_below, n_band, ties, checksum = 0.0, 0, 0, 0, np.uint64(0)
    model: Any = np.int64(0)
    row_words = X.shape[1] * X.itemsize // 4
    for start in range(0, len(X), length):
        strip = X[start : start + length]
        # Without gaps, no score outlives its strip, and one strip's room serves them all.
        scores, gaps = all_scores[start if all_gaps.size else 0 :], all_gaps[start : start + length]
        ranked = high > -np.inf or all_gaps.size > 0
        ties += assign_rows(strip, packed, model, workspace, labels, scores, shares, gaps, ranked)
        own, others = weights[start : start + length], 0
        for i in range(len(strip)):
            kept[i] = (own[i] if own.size else 1.0) if scores[i] > high else 0.0
            others += not scores[i] > high
        for i in range(len(strip) if others else 0):
            if scores[i] > high:
                continue
            row, score, weight = start + i, scores[i], own[i] if own.size else 1.0
            if score == high and row <= high_row:
                kept[i] = weight
            elif score < low or (score == low and row > low_row):
                below += weight
                n_below += 1
            elif score >= low:  # not so for a skipped row, whose score is NaN
                band[n_band] = row
                n_band += 1
        accumulate_rows(strip, start, packed, model, accumulator, labels, scores, shares, kept[: len(strip)])
        checksum += sum_words(all_words[start * row_words : (start + length) * row_words], start * row_words)
    return below, n_below, n_band, ties, checksum
