"""Add kept rows to their clusters' moments, about the centres and in float64."""

from typing import Any

import numpy as np

from daskclust.kernels.jit import inner, scratch
from daskclust.kernels.scorer import BLOCK, MIXTURE, NEAREST, Scorer
from daskclust.kernels.simd import SHORT, advance, fma, load_row, load_short, store, zero_short
from daskclust.maths.records import NO_ROW, Array, Moments

STRIP = 1024  # rows that are scored, trimmed and summed while they are still in cache
GROUP = 64  # rows of one cluster that are added to its scatter matrix together
SIZE, MASS, SCORE, DOUBT = range(4)


class Ledger:
    """The arrays into which the kernel sums, for a batch of models."""

    def __init__(self, scorer: Scorer) -> None:
        m, k, padded = scorer.centers.shape
        self.p, self.soft = scorer.origin.shape[1], scorer.rule == MIXTURE
        side = 0 if scorer.rule == NEAREST else padded
        self.totals, self.first = np.zeros((m, k, 4)), np.full((m, k), NO_ROW)
        self.sums, self.scatter = scratch((m, k, padded)), scratch((m, k, side, side))
        self.sums.fill(0)
        self.scatter.fill(0)
        self.room = scratch((GROUP, side)), np.empty(STRIP + 1), np.empty(STRIP + 1, np.uint32)

    def arguments(self) -> tuple[Any, ...]:
        return self.totals, self.first, self.sums, self.scatter, self.room

    def moments(self, rows: Any, ties: Array, n_trimmed: Array) -> Moments:
        """Close the books. `rows` gives the number, in all the data, of each row that the kernel saw."""
        seen = self.first != NO_ROW
        self.first[seen] = rows[self.first[seen]]
        lower = self.scatter[:, :, : self.p, : self.p]
        scatter = np.where(np.tri(lower.shape[2], dtype=bool), lower, lower.mT)
        sizes, mass, scores, doubt = self.totals.transpose(2, 0, 1).copy()
        mass = mass if self.soft else sizes
        sums = self.sums[:, :, : self.p].copy()
        return Moments(sizes, mass, scores, sums, scatter, doubt.sum(axis=1), ties, n_trimmed, self.first)


@inner
def accumulate_rows(
    X: Array,
    offset: int,
    scorer: Any,
    model: int,
    ledger: Any,
    labels: Array,
    scores: Array,
    shares: Array,
    kept: Array,
) -> None:
    """Add up to STRIP rows, each with its weight `kept`. The rows are numbered from `offset`."""
    rule, centers = scorer[0], scorer[1][model]
    totals, first, sums, scatter = ledger[0][model], ledger[1][model], ledger[2][model], ledger[3][model]
    steps, weights, members = ledger[4]
    if rule == NEAREST:
        _count(offset, labels, scores, kept, totals, first)
        _sum(X, labels, kept, centers, sums)
        return
    if rule == MIXTURE:
        _count(offset, labels, scores, kept, totals, first)
        for i in range(len(X)):
            if kept[i] > 0 and shares[i, labels[i]] < 1:
                totals[0, DOUBT] -= kept[i] * np.log(shares[i, labels[i]])
    for j in range(len(centers)):
        # List the cluster's rows without a branch, which the processor could not predict.
        count = np.uint64(0)
        if rule == MIXTURE:
            for i in range(len(X)):
                members[count], weights[count] = i, kept[i] * shares[i, j]
                count += np.uint64((kept[i] > 0) & (shares[i, j] > 0))
        else:
            for i in range(len(X)):
                members[count] = i
                count += np.uint64((kept[i] > 0) & (labels[i] == j))
        listed = np.int64(count)
        mass = score = 0.0
        for r in range(listed):
            if rule != MIXTURE:
                weights[r] = kept[members[r]]
            mass += weights[r]
            score += weights[r] * scores[members[r]]
        totals[j, MASS] += mass
        if rule != MIXTURE and listed:
            first[j] = min(first[j], offset + members[0])
            totals[j, SIZE] += mass
            totals[j, SCORE] += score
        for start in range(0, listed, GROUP):
            stop = min(start + GROUP, listed)
            _scatter(X, members[start:stop], weights[start:stop], centers[j], steps, sums[j], scatter[j])


@inner
def _count(offset: int, labels: Array, scores: Array, kept: Array, totals: Array, first: Array) -> None:
    for i in range(len(kept)):
        if kept[i] > 0:
            j = np.uint32(labels[i])
            if totals[j, SIZE] == 0:
                first[j] = offset + i
            totals[j, SIZE] += kept[i]
            totals[j, SCORE] += kept[i] * scores[i]


@inner
def _sum(X: Array, labels: Array, kept: Array, centers: Array, sums: Array) -> None:
    p = X.shape[1]
    for i in range(len(X)):
        weight, j, d = kept[i], labels[i], 0
        while weight > 0 and d < p:
            step = load_row(X, (i, d), p - d) - load_short(centers, (j, d))
            store(sums, (j, d), fma(step, weight, load_short(sums, (j, d))))
            d = advance(d, SHORT)


@inner
def _scatter(
    X: Array, members: Array, weights: Array, center: Array, steps: Array, sums: Array, scatter: Array
) -> None:
    """Add one cluster's rows to its sums, and their outer products to the lower triangle, 4 × 8 at a time."""
    p = X.shape[1]
    for d in range(0, p, SHORT):
        middle, moved = load_short(center, (d,)), load_short(sums, (d,))
        for r in range(len(members)):
            step = load_row(X, (members[r], d), p - d) - middle
            store(steps, (r, d), step)
            moved = fma(step, weights[r], moved)
        store(sums, (d,), moved)
    for block in range((p + BLOCK - 1) // BLOCK):
        top = block * BLOCK
        for left in range(0, top + BLOCK, SHORT):
            a = b = c = e = zero_short()
            for r in range(len(members)):
                x = load_short(steps, (r, left)) * weights[r]
                a, b = fma(x, steps[r, top], a), fma(x, steps[r, top + 1], b)
                c, e = fma(x, steps[r, top + 2], c), fma(x, steps[r, top + 3], e)
            store(scatter, (top, left), load_short(scatter, (top, left)) + a)
            store(scatter, (top + 1, left), load_short(scatter, (top + 1, left)) + b)
            store(scatter, (top + 2, left), load_short(scatter, (top + 2, left)) + c)
            store(scatter, (top + 3, left), load_short(scatter, (top + 3, left)) + e)
