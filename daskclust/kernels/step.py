"""The kernels of a step, as Python calls them.

`sweep` is the fused one, for a chunk of a pass. `assign` and `accumulate` are its two halves, for a batch of
models on rows in memory, where the cut can be found between them.
"""

from typing import Any, NamedTuple

import numpy as np

from daskclust.kernels.accumulate import CACHED_SUMS, STRIP, Accumulator, accumulate_rows
from daskclust.kernels.assign import assign_rows
from daskclust.kernels.hashing import sum_words, words
from daskclust.kernels.jit import frozen, kernel
from daskclust.kernels.scorer import MIXTURE, NEAREST, Scorer
from daskclust.maths.records import Array, Moments

STRIP_BYTES = 2**18  # of rows that are scored, trimmed and summed while they are still in cache


class Assignment(NamedTuple):
    """What m models make of n rows."""

    labels: Array  # (m, n)
    scores: Array  # (m, n)
    shares: Array  # (m, n, k) the posteriors under soft assignment, if asked for
    gaps: Array  # (m, n) the best cluster's lead over the second, if asked for
    ties: Array  # (m,)


class Swept(NamedTuple):
    """What one model makes of a chunk, given a band."""

    moments: Moments  # of the rows above the band; n_trimmed counts those below it
    below: float  # their weight
    band: Array  # positions of the rows within it
    checksum: int


def assign(X: Array, scorer: Scorer, gaps: bool = False, shares: bool = False) -> Assignment:
    """Give every row its best cluster and its score, under every model; and its gap and shares, if asked."""
    result = _room(scorer, len(X), gaps, shares)
    _assign(frozen(X), scorer.arguments(), scorer.workspace(), *result)
    return result


def accumulate(
    X: Array, rows: Any, scorer: Scorer, found: Assignment, kept: Array, n_trimmed: Array
) -> Moments:
    """Sum the rows, with weights `kept` (m, n), into the clusters that `found` gives them."""
    accumulator = Accumulator(scorer)
    _accumulate(frozen(X), scorer.arguments(), accumulator.arguments(), *found[:3], kept)
    return accumulator.moments(rows, found.ties, n_trimmed)


def sweep(X: Array, weights: Array | None, rows: Any, scorer: Scorer, low: tuple, high: tuple) -> Swept:
    """Score, assign, trim and accumulate in one read of `X`, for one model.

    `low` and `high` are the band's edges, each a score and a position in `X`. Rows that rank below `low` are
    trimmed, those from `high` upwards are kept, and those between are left for the caller.
    """
    accumulator, room, band = (
        Accumulator(scorer),
        _room(scorer, STRIP, False, True),
        np.empty(len(X), np.int64),
    )
    # Rows that are added cluster by cluster need a longer strip, so that each cluster has a few.
    fewest = 256 if scorer.rule != NEAREST else 512 if scorer.centers.size > CACHED_SUMS else 64
    below, n_below, n_band, ties, checksum = _sweep(
        frozen(X),
        words(X),
        frozen(np.empty(0) if weights is None else weights),
        (float(low[0]), int(low[1]), float(high[0]), int(high[1])),
        int(np.clip(STRIP_BYTES // X[:1].nbytes // 64 * 64, fewest, STRIP)),
        scorer.arguments(),
        scorer.workspace(),
        accumulator.arguments(),
        *(field[0] for field in room[:4]),
        np.empty(STRIP),
        band,
    )
    return Swept(
        accumulator.moments(rows, np.array([ties]), np.array([n_below])), below, band[:n_band], checksum
    )


def _room(scorer: Scorer, n: int, gaps: bool, shares: bool) -> Assignment:
    m, k, _ = scorer.centers.shape
    posteriors = np.empty((m, n if shares else 1, k if scorer.rule == MIXTURE else 0))
    leads = np.empty((m, n if gaps else 0))
    return Assignment(np.empty((m, n), np.int32), np.empty((m, n)), posteriors, leads, np.zeros(m, np.int64))


@kernel
def _assign(
    X: Array,
    scorer: Any,
    workspace: Any,
    labels: Array,
    scores: Array,
    shares: Array,
    gaps: Array,
    ties: Array,
) -> None:
    ranked: Any = np.bool_(True)  # a literal would have the inner function compiled a second time
    for m in range(len(labels)):
        ties[m] = assign_rows(X, scorer, m, workspace, labels[m], scores[m], shares[m], gaps[m], ranked)


@kernel
def _accumulate(
    X: Array, scorer: Any, accumulator: Any, labels: Array, scores: Array, shares: Array, kept: Array
) -> None:
    for m in range(len(labels)):
        for start in range(0, len(X), STRIP):
            part = slice(start, start + STRIP)
            found = labels[m][part], scores[m][part], shares[m][part]
            accumulate_rows(X[part], start, scorer, m, accumulator, *found, kept[m][part])


@kernel
def _sweep(
    X: Array,
    all_words: Array,
    weights: Array,
    edges: Any,
    length: int,
    scorer: Any,
    workspace: Any,
    accumulator: Any,
    labels: Array,
    scores: Array,
    shares: Array,
    gaps: Array,
    kept: Array,
    band: Array,
) -> tuple[float, int, int, int, np.uint64]:
    low, low_row, high, high_row = edges
    below, n_below, n_band, ties, checksum = 0.0, 0, 0, 0, np.uint64(0)
    model: Any = np.int64(0)
    row_words = X.shape[1] * X.itemsize // 4
    for start in range(0, len(X), length):
        strip = X[start : start + length]
        ties += assign_rows(strip, scorer, model, workspace, labels, scores, shares, gaps, high > -np.inf)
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
        accumulate_rows(strip, start, scorer, model, accumulator, labels, scores, shares, kept[: len(strip)])
        checksum += sum_words(all_words[start * row_words : (start + length) * row_words], start * row_words)
    return below, n_below, n_band, ties, checksum
