"""Add kept rows to their clusters' moments, about the centres and in float64."""

from typing import Any

import numpy as np

from daskclust.kernels.jit import inner, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, MIXTURE, NEAREST, PackedModels
from daskclust.kernels.simd import (
    SHORT,
    advance,
    fma,
    load_row,
    load_short,
    prefetch,
    store,
    total,
    zero_short,
)
from daskclust.maths.records import NO_ROW, Array, Moments

STRIP = 1024  # the most rows that are added at once
GROUP = 64  # rows of one cluster that are added to its scatter matrix together
CACHED_SUMS = 2**15  # k × p up to which k-means's sums and centres stay in cache
SIZE, MASS, SCORE, ENTROPY = range(4)


class Accumulator:
    """The arrays into which the kernel sums, for a batch of models."""

    def __init__(self, packed: PackedModels) -> None:
        m, k, padded = packed.centers.shape
        self.p, self.soft = packed.origin.shape[1], packed.rule == MIXTURE
        side = 0 if packed.rule == NEAREST else padded
        self.totals, self.first = np.zeros((m, k, 4)), np.full((m, k), NO_ROW)
        self.sums, self.scatter = zeros((m, k, padded)), zeros((m, k, side, side))
        members, counts = (
            np.empty((k + 1 if side else 1, STRIP + 32), np.uint16),
            np.empty(k + 1, np.int64),
        )
        members[0] = 0  # k-means has one list, of all the rows, and looks a little past its end
        self.room = scratch((GROUP, side)), np.empty(GROUP), np.empty(STRIP), members, counts

    def arguments(self) -> tuple[Any, ...]:
        return self.totals, self.first, self.sums, self.scatter, self.room

    def moments(self, row_numbers: Any, ties: Array, n_trimmed: Array) -> Moments:
        """The sums so far. `row_numbers` gives the number, in all the data, of each row that the kernel saw."""
        seen = self.first != NO_ROW
        self.first[seen] = row_numbers[self.first[seen]]
        lower = self.scatter[:, :, : self.p, : self.p]
        scatter = np.where(np.tri(lower.shape[2], dtype=bool), lower, lower.mT)
        sizes, mass, scores, entropy = self.totals.transpose(2, 0, 1).copy()
        mass = mass if self.soft else sizes
        sums = np.ascontiguousarray(self.sums[:, :, : self.p])
        with np.errstate(over="ignore"):
            objective = scores.sum(axis=1)
        counts = ties, n_trimmed, self.first
        return Moments(
            sizes, mass, objective, sums, scatter, entropy.sum(axis=1), *counts, np.zeros(len(ties))
        )


@kernel
def add_nearest(
    X: Array, offset: int, packed: Any, accumulator: Any, found: Any, kept: Array
) -> None:
    """Add each row, with its weight `kept`, straight to its cluster's sums. The rows are numbered from `offset`."""
    all_totals, first, all_sums, _, (_, _, _, members, counts) = accumulator
    p, unit, order = X.shape[1], packed[2], members[0]
    for m in range(len(kept)):
        centers, totals, sums = packed[1][m], all_totals[m], all_sums[m]
        by_cluster = sums.size > CACHED_SUMS
        for start in range(0, len(X), STRIP):
            n, squares = min(STRIP, len(X) - start), zero_short()
            strip, labels, weights = X[start:], found[0][m][start:], kept[m][start:]
            if by_cluster:
                _sort_by_label(labels[:n], order, counts)
            for r in range(n):
                i, soon = (np.int64(order[r]), np.int64(order[r + 2])) if by_cluster else (r, r + n)
                weight, j, d, own = weights[i], np.uint32(labels[i]), 0, zero_short()
                if weight > 0:
                    if totals[j, SIZE] == 0:
                        first[m, j] = offset + start + i
                    totals[j, SIZE] += weight
                    while d < p:
                        prefetch(strip, (soon, d))
                        step = load_row(strip, (i, d), p - d) - load_short(centers, (j, d))
                        store(sums, (j, d), fma(step, weight, load_short(sums, (j, d))))
                        step = step * load_short(unit, (d,))
                        own = fma(step, step, own)
                        d = advance(d, SHORT)
                    squares = fma(own, weight, squares)
            totals[0, SCORE] -= total(squares)


@kernel
def add_gaussians(
    X: Array, offset: int, packed: Any, accumulator: Any, found: Any, all_kept: Array
) -> None:
    """As `add_nearest`, but a strip's rows are first listed by cluster, to be added to its scatter in groups."""
    all_totals, all_first, sums, scatter, (steps, weights, shared, members, counts) = accumulator
    soft, centers = packed[0], packed[1]
    for m in range(len(centers)):
        totals, first = all_totals[m], all_first[m]
        for start in range(0, len(X), STRIP):
            strip, kept = X[start:], all_kept[m][start : min(start + STRIP, len(X))]
            labels, scores, shares = found[0][m][start:], found[1][m][start:], found[2][m][start:]
            if soft:
                _count_labels(offset + start, labels, scores, kept, totals, first)
            else:
                _list_members(labels, kept, members, counts)
            for j in range(len(totals)):
                if soft:
                    counts[j], entropy = _list_sharers(j, labels, shares, kept, shared, members[j])
                    totals[j, ENTROPY] += entropy
                elif counts[j]:
                    first[j] = min(first[j], offset + start + members[j, 0])
                for at in range(0, counts[j], GROUP):
                    group = members[j][at : min(at + GROUP, counts[j])]
                    mass, score = _gather(
                        strip,
                        group,
                        shared if soft else kept,
                        scores,
                        centers[m, j],
                        steps,
                        weights,
                        sums[m, j],
                    )
                    _scatter(steps, weights[: len(group)], X.shape[1], scatter[m, j])
                    totals[j, MASS] += mass
                    if not soft:
                        totals[j, SIZE] += mass
                        totals[j, SCORE] += score


@inner
def _sort_by_label(labels: Array, order: Array, counts: Array) -> None:
    """Put each cluster's rows together, in their order, so that its sums are fetched once. Skipped rows join 0."""
    for j in range(len(counts)):
        counts[j] = 0
    for label in labels:
        counts[max(label, 0) + 1] += 1
    for j in range(1, len(counts)):
        counts[j] += counts[j - 1]
    for i in range(len(labels)):
        j = max(labels[i], 0)
        order[counts[j]] = i
        counts[j] += 1


@inner
def _count_labels(
    offset: int, labels: Array, scores: Array, kept: Array, totals: Array, first: Array
) -> None:
    for i in range(len(kept)):
        if kept[i] > 0:
            j = labels[i]
            first[j] = min(first[j], offset + i)
            totals[j, SIZE] += kept[i]
            totals[j, SCORE] += kept[i] * scores[i]


@inner
def _list_members(labels: Array, kept: Array, members: Array, counts: Array) -> None:
    """Sort the rows by label. Trimmed ones go to a last list, which spares a branch that cannot be predicted."""
    for each in range(len(counts)):
        counts[each] = 0
    for i in range(len(kept)):
        j = np.uint32(labels[i] if kept[i] > 0 else len(counts) - 1)
        members[j, np.uint32(counts[j])] = i
        counts[j] += 1


@inner
def _list_sharers(
    j: int, labels: Array, shares: Array, kept: Array, shared: Array, members: Array
) -> tuple[int, float]:
    """List the rows that have a share in cluster j, and sum minus the log of its own rows' shares."""
    count, entropy = 0, 0.0
    for i in range(len(kept)):
        members[np.uint32(count)], shared[i] = i, kept[i] * shares[i, j]
        count += shared[i] > 0
    for r in range(count):
        i = members[r]
        if labels[i] == j and shares[i, j] < 1:
            entropy -= kept[i] * np.log(shares[i, j])
    return count, entropy


@inner
def _gather(
    X: Array,
    group: Array,
    kept: Array,
    scores: Array,
    center: Array,
    steps: Array,
    weights: Array,
    sums: Array,
) -> tuple[float, float]:
    """Fill `steps` and `weights` for a group of rows, add to `sums`, and return the group's weight and score."""
    p, mass, score = X.shape[1], 0.0, 0.0
    for d in range(0, p, SHORT):
        middle, moved, mass, score = load_short(center, (d,)), load_short(sums, (d,)), 0.0, 0.0
        for r in range(len(group)):
            i = group[r]
            step, weight = load_row(X, (i, d), p - d) - middle, kept[i]
            store(steps, (r, d), step)
            moved = fma(step, weight, moved)
            # These sums wait on themselves, so they cost nothing here, and much in a loop of their own.
            weights[r], mass, score = weight, mass + weight, score + weight * scores[i]
        store(sums, (d,), moved)
    return mass, score


@inner
def _scatter(steps: Array, weights: Array, p: int, scatter: Array) -> None:
    """Add the weighted outer products of `steps` to the lower triangle, 4 × 8 at a time."""
    for block in range((p + BLOCK - 1) // BLOCK):
        top = block * BLOCK
        for left in range(0, top + BLOCK, SHORT):
            a = b = c = e = zero_short()
            for r in range(len(weights)):
                x = load_short(steps, (r, left)) * weights[r]
                a, b = fma(x, steps[r, top], a), fma(x, steps[r, top + 1], b)
                c, e = fma(x, steps[r, top + 2], c), fma(x, steps[r, top + 3], e)
            store(scatter, (top, left), load_short(scatter, (top, left)) + a)
            store(scatter, (top + 1, left), load_short(scatter, (top + 1, left)) + b)
            store(scatter, (top + 2, left), load_short(scatter, (top + 2, left)) + c)
            store(scatter, (top + 3, left), load_short(scatter, (top + 3, left)) + e)
