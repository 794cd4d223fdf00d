"""Score rows against every cluster and pick the best.

Rows are taken a tile at a time and transposed, so that the lanes of a vector run across rows and any number of
columns fills them. A row's result never depends on its neighbours, and so not on the chunking.
"""

from typing import Any

import numpy as np

from daskclust.kernels.jit import inlined, inner
from daskclust.kernels.layout import BLOCK, MIXTURE, NEAREST
from daskclust.kernels.simd import (
    SHORT,
    advance,
    fill,
    fma,
    if_less,
    load,
    load_row,
    load_short,
    prefetch,
    store,
    total,
    transpose,
    zero_short,
)
from daskclust.maths.records import SKIPPED, Array

LOWEST = -np.finfo(np.float64).max  # the score of a finite row whose distance overflows
NEGLIGIBLE = -37.0  # a log-posterior that is lost in rounding
SLAB = 128  # columns that are summed by themselves: they stay in cache, and fewer roundings leave less doubt
BEST, LIMIT, CODE, GAP = range(4)  # the spare vectors


@inner
def assign_rows(
    X: Array,
    packed: Any,
    model: int,
    workspace: Any,
    labels: Array,
    scores: Array,
    shares: Array,
    gaps: Array,
    ranked: bool,
) -> int:
    """Fill `labels` and `scores`, and return the number of rows that tie between clusters.

    `shares` (n, k) gets soft assignment's posteriors; one row of it will do as scratch.
    `gaps`, unless it is empty, gets the best
    cluster's lead over the second best. Unless the rows are to be `ranked`, a k-means score says only
    whether its row is usable.
    """
    rule, centers, unit, origin, factors, constants = packed
    centers, origin, factors, constants = centers[model], origin[model], factors[model], constants[model]
    tile, losses, spare = workspace
    (n, p), k, lanes = X.shape, len(centers), tile.shape[1]
    ties = 0
    for start in range(0, n, lanes):
        count = min(lanes, n - start)
        if rule == NEAREST:
            _expanded_distances(X, start, tile, origin, unit, factors[0], constants, losses, spare)
        else:
            fill_tile(X, start, np.int64(0), tile[:p])
            _gaussian_losses(tile[:p], centers, factors, constants, losses, spare)
        label, score = labels[start : start + count], scores[start : start + count]
        if not _pick(losses, k, spare, label):
            for lane in range(count):
                if label[lane] < 0:
                    label[lane], tied = _settle(
                        X, start + lane, rule, centers, unit, losses, lane, spare[LIMIT, lane]
                    )
                    ties += tied
        if rule == NEAREST and ranked:
            for lane in range(count):
                score[lane] = -distance(X, start + lane, centers, label[lane], unit)
        elif rule == NEAREST:
            for lane in range(count):
                score[lane] = -abs(spare[LIMIT, lane])
        else:
            for lane in range(count):
                score[lane] = -spare[BEST, lane]
            for d in range(0, lanes * p, 64 // X.itemsize):
                prefetch(X, (start + 2 * lanes, d))
        for lane in range(count if rule == MIXTURE else 0):
            score[lane] += _share_out(losses, lane, label[lane], shares[min(start + lane, len(shares) - 1)])
        if gaps.size:
            _measure_gaps(losses, k, spare)
            for lane in range(count):
                gaps[start + lane] = spare[GAP, lane]
    mark_unusable(X, labels, scores)
    return ties


@inner
def distance(X: Array, i: int, centers: Array, j: int, unit: Array) -> float:
    """The squared distance from row i to centre j, from differences and in float64."""
    p, squares, d = X.shape[1], zero_short(), 0
    while d < p:
        prefetch(X, (i + 128, d))
        step = (load_row(X, (i, d), p - d) - load_short(centers, (j, d))) * load_short(unit, (d,))
        squares = fma(step, step, squares)
        d = advance(d, SHORT)
    return total(squares)


@inlined
def fill_tile(X: Array, start: int, first: Any, tile: Array) -> None:
    """Transpose the rows from `start`, as many of their columns from `first` as the tile has room for."""
    d = 0
    while d < len(tile):
        for lane in range(0, tile.shape[1], SHORT):
            transpose(X, (start + lane, first + d), tile, (d, lane))
        d = advance(d, SHORT)


@inlined
def _expanded_distances(
    X: Array,
    start: int,
    tile: Array,
    origin: Array,
    unit: Array,
    factors: Array,
    constants: Array,
    losses: Array,
    spare: Array,
) -> None:
    """|c|² - 2 c·x for every centre, and the limit up to which rounding may have hidden the nearest.

    The error is below g (|c|² + 2 |c| |x|) with g = roundings × eps / 2. A centre at distance d has |c| ≤ |x| + d,
    so that two centres' errors together stay below 2 g (5 |x|² + 3 d²), where d² = best + |x|².
    """
    p, lanes, norms, best = X.shape[1], tile.shape[1], fill(tile, 0), fill(tile, np.inf)
    # The next tile is fetched little by little, while the multipliers are busy and memory is not.
    ahead, pace = 0, min(-(-lanes // len(factors)), 64 // X.itemsize)
    for first in range(0, p, SLAB):
        slab, best = tile[: min(SLAB, p - first)], fill(tile, np.inf)
        fill_tile(X, start, first, slab)
        for d in range(len(slab)):
            x = (load(slab, (d, 0)) - origin[first + d]) * unit[first + d]
            store(slab, (d, 0), x)
            norms = fma(x, x, norms)
        for block in range(len(factors)):
            j, four = block * BLOCK, factors[block][first:]
            a = b = c = e = fill(tile, 0)
            if not first:
                a, b = fill(tile, constants[j]), fill(tile, constants[j + 1])
                c, e = fill(tile, constants[j + 2]), fill(tile, constants[j + 3])
            for d in range(len(slab)):
                prefetch(X, (start + lanes, ahead))
                x, ahead = load(slab, (d, 0)), ahead + pace
                a, b = fma(x, four[d, 0], a), fma(x, four[d, 1], b)
                c, e = fma(x, four[d, 2], c), fma(x, four[d, 3], e)
            if first:
                a, b = a + load(losses, (j, 0)), b + load(losses, (j + 1, 0))
                c, e = c + load(losses, (j + 2, 0)), e + load(losses, (j + 3, 0))
            store(losses, (j, 0), a)
            store(losses, (j + 1, 0), b)
            store(losses, (j + 2, 0), c)
            store(losses, (j + 3, 0), e)
            best = if_less(a, best, a, best)
            best = if_less(b, best, b, best)
            best = if_less(c, best, c, best)
            best = if_less(e, best, e, best)
    precision, roundings = np.finfo(tile.dtype), min(p, SLAB) + p // SLAB + 8
    error = (norms * 8 + best * 3) * (roundings * precision.eps) + (p + 8) * precision.tiny
    store(spare, (BEST, 0), best)
    store(spare, (LIMIT, 0), best + error)


@inlined
def _gaussian_losses(
    tile: Array, centers: Array, factors: Array, constants: Array, losses: Array, spare: Array
) -> None:
    """Minus the log of weight times density, for every cluster."""
    p, best = len(tile), fill(tile, np.inf)
    for j in range(len(centers)):
        loss = fill(tile, constants[j])
        for block in range(factors.shape[1] if constants[j] < np.inf else 0):
            a = b = c = e = fill(tile, 0)
            for d in range(p - block * BLOCK):
                x = load(tile, (d, 0)) - centers[j, d]
                a, b = fma(x, factors[j, block, d, 0], a), fma(x, factors[j, block, d, 1], b)
                c, e = fma(x, factors[j, block, d, 2], c), fma(x, factors[j, block, d, 3], e)
            loss = fma(a, a, fma(b, b, fma(c, c, fma(e, e, loss))))
        store(losses, (j, 0), loss)
        best = if_less(loss, best, loss, best)
    store(spare, (BEST, 0), best)
    store(spare, (LIMIT, 0), best)


@inlined
def _pick(losses: Array, k: int, spare: Array, labels: Array) -> bool:
    """Label the rows that have just one cluster within the limit, and say whether all have.

    The sum of k + j over the clusters j within the limit is below 2 k only if there is no more than one.
    """
    limit, code, number = load(spare, (LIMIT, 0)), fill(losses, -k), fill(losses, k)
    for j in range(k):
        code = if_less(limit, load(losses, (j, 0)), code, code + number)
        number = number + 1
    store(spare, (CODE, 0), if_less(code, k, code, -1))
    signs = np.int32(0)
    for lane in range(len(labels)):
        labels[lane] = np.int32(spare[CODE, lane])
        signs = np.int32(signs | labels[lane])
    return bool(signs >= 0)


@inner
def _settle(
    X: Array, i: int, rule: int, centers: Array, unit: Array, losses: Array, lane: int, limit: float
) -> tuple[int, bool]:
    """Decide exactly among the clusters within the limit. A true tie goes to the lower number."""
    label, least, tied = 0, np.inf, False
    for j in range(len(centers)):
        if not losses[j, lane] > limit:
            loss = distance(X, i, centers, j, unit) if rule == NEAREST else losses[j, lane]
            if loss < least:
                label, least, tied = j, loss, False
            elif loss == least < np.inf:
                tied = True
    return label, tied


@inner
def _share_out(losses: Array, lane: int, label: int, shares: Array) -> float:
    """Fill one row's posteriors, and return what the other clusters add to its score."""
    rest = 0.0
    for j in range(len(shares)):
        behind = losses[label, lane] - losses[j, lane]
        shares[j] = np.exp(behind) if behind > NEGLIGIBLE and j != label else 0.0
        rest += shares[j]
    shares[label] = 1.0
    if rest == 0:
        return 0.0
    for j in range(len(shares)):
        shares[j] *= 1 / (1 + rest)
    return np.log(1 + rest)


@inner
def _measure_gaps(losses: Array, k: int, spare: Array) -> None:
    first = second = fill(losses, np.inf)
    for j in range(k):
        loss = load(losses, (j, 0))
        second = if_less(loss, first, first, if_less(loss, second, loss, second))
        first = if_less(loss, first, loss, first)
    store(spare, (GAP, 0), second - first)


@inner
def mark_unusable(X: Array, labels: Array, scores: Array) -> None:
    """Tell rows with a missing value from rows whose distance merely overflows."""
    suspects = 0
    for i in range(len(X)):
        suspects += not scores[i] > LOWEST
    for i in range(len(X) if suspects else 0):
        if not scores[i] > LOWEST:
            scores[i] = LOWEST
            for d in range(X.shape[1]):
                if not np.isfinite(X[i, d]):
                    labels[i], scores[i] = SKIPPED, np.nan
