"""Score rows against every cluster and pick the best.

Rows are taken a tile at a time and transposed, so that the lanes of a vector run across rows and any number of
columns fills them. A row's result never depends on its neighbours, and so not on the chunking.
"""

from typing import Any

import numpy as np

from daskclust.kernels.decide import BEST, LANES, LOWEST, SECOND, decide_tile, two_best
from daskclust.kernels.jit import inlined, inner, kernel
from daskclust.kernels.layout import BLOCK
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

SLAB = 128  # columns that are summed by themselves: they stay in cache, and fewer roundings leave less doubt
# The rounding error and the smallest normal number. In a kernel, `np.finfo` is slow to compile.
SINGLE, DOUBLE = (2.0**-23, 2.0**-126), (2.0**-52, 2.0**-1022)
LIMIT, CODE = 3, 4  # the spare vectors after those that `two_best` fills


@kernel
def assign_nearest(X: Array, packed: Any, workspace: Any, found: Any, ranked: bool) -> None:
    """Fill the fields of an `Assignment` for k-means, adding to its `ties`.

    Unless the rows are to be `ranked`, a score says only whether its row is usable.
    """
    _, all_centers, unit, origins, all_factors, all_constants = packed
    all_labels, all_scores, _, gaps, ties = found
    tile, losses, spare = workspace
    n, k, lanes = len(X), all_centers.shape[1], tile.shape[1]
    for m in range(len(all_centers)):
        centers, origin, factors, constants = (
            all_centers[m],
            origins[m],
            all_factors[m, 0],
            all_constants[m],
        )
        labels, scores = all_labels[m], all_scores[m]
        for start in range(0, n, lanes):
            count = min(lanes, n - start)
            label, score = labels[start : start + count], scores[start : start + count]
            _expanded_distances(X, start, tile, origin, unit, factors, constants, losses, spare)
            for lane in range(0 if _pick(losses, k, spare, label) else count):
                if label[lane] < 0:
                    label[lane], tied = _settle(
                        X, start + lane, centers, unit, losses, lane, spare[LIMIT, lane]
                    )
                    ties[m] += tied
            if ranked:
                for lane in range(count):
                    score[lane] = -distance(X, start + lane, centers, np.uint32(label[lane]), unit)
            else:
                for lane in range(count):
                    score[lane] = -abs(spare[LIMIT, lane])
            if gaps.size:
                two_best(losses, np.int64(0), k, spare)
                for lane in range(count):
                    gaps[m, np.uint64(start + lane)] = spare[SECOND, lane] - spare[BEST, lane]
        mark_unusable(X, labels, scores)


@kernel
def assign_gaussians(X: Array, packed: Any, workspace: Any, found: Any) -> None:
    """Fill the fields of an `Assignment` for Gaussians, adding to its `ties`."""
    soft, all_centers, _, _, all_factors, all_constants = packed
    labels, scores, shares, gaps, ties = found
    tile, losses, spare = workspace
    (n, p), k, zero = X.shape, all_centers.shape[1], np.int64(0)
    for m in range(len(all_centers)):
        centers, factors, constants = all_centers[m], all_factors[m], all_constants[m]
        results = labels[m], scores[m], shares[m], gaps[m]
        for start in range(0, n, LANES):
            fill_tile(X, start, zero, tile[:p])
            _gaussian_losses(tile[:p], centers, factors, constants, losses)
            for d in range(0, LANES * p, 64 // X.itemsize):
                prefetch(X, (start + 2 * LANES, d))
            ties[m] += decide_tile(losses, zero, k, soft, spare, results, start, n)
        mark_unusable(X, labels[m], scores[m])


@inner
def distance(X: Array, i: int, centers: Array, j: Any, unit: Array) -> float:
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
def four_products(
    tile: Array, center: Array, block: Array, length: int
) -> tuple[Any, Any, Any, Any]:
    """The first `length` columns of a tile's steps from `center`, times each of the four rows in `block`."""
    a = b = c = e = fill(tile, 0)
    d = 0
    while d < length:
        x = load(tile, (d, 0)) - center[d]
        a, b = fma(x, block[d, 0], a), fma(x, block[d, 1], b)
        c, e = fma(x, block[d, 2], c), fma(x, block[d, 3], e)
        d = advance(d, 1)
    return a, b, c, e


@inlined
def store_four(array: Array, top: int, vectors: Any) -> None:
    """Store four vectors in the rows from `top`."""
    store(array, (top, 0), vectors[0])
    store(array, (top + 1, 0), vectors[1])
    store(array, (top + 2, 0), vectors[2])
    store(array, (top + 3, 0), vectors[3])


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
            store_four(losses, j, (a, b, c, e))
            best = if_less(a, best, a, best)
            best = if_less(b, best, b, best)
            best = if_less(c, best, c, best)
            best = if_less(e, best, e, best)
    eps, tiny = SINGLE if tile.itemsize == 4 else DOUBLE
    error = (norms * 8 + best * 3) * ((min(p, SLAB) + p // SLAB + 8) * eps) + (p + 8) * tiny
    store(spare, (LIMIT, 0), best + error)


@inlined
def _gaussian_losses(
    tile: Array, centers: Array, factors: Array, constants: Array, losses: Array
) -> None:
    """Minus the log of weight times density, for every cluster."""
    p = len(tile)
    for j in range(len(centers)):
        loss = fill(tile, constants[j])
        for block in range(factors.shape[1] if constants[j] < np.inf else 0):
            a, b, c, e = four_products(tile, centers[j], factors[j, block], p - block * BLOCK)
            loss = fma(a, a, fma(b, b, fma(c, c, fma(e, e, loss))))
        store(losses, (j, 0), loss)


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
    X: Array, i: int, centers: Array, unit: Array, losses: Array, lane: int, limit: float
) -> tuple[int, bool]:
    """Decide exactly among the clusters within the limit. A true tie goes to the lower number."""
    label, least, tied = 0, np.inf, False
    for j in range(len(centers)):
        if not losses[j, lane] > limit:
            loss = distance(X, i, centers, j, unit)
            if loss < least:
                label, least, tied = j, loss, False
            elif loss == least < np.inf:
                tied = True
    return label, tied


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
