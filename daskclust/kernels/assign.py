"""Score rows against every cluster, a tile at a time, and pick the best.

For k-means, |x - c|² = |x|² + |c|² - 2 c·x, and only the last two terms differ between centres.
They cost one multiplication a column, in the rows' own precision, but they lose digits when they
cancel. So each row also gets a *limit*: its least loss, plus all that rounding can amount to. If
one centre alone is within the limit, it is the nearest. Otherwise the centres within the limit are
measured again, from differences and in float64. Labels are therefore exact.

For Gaussians, the loss |W (x - c)|² + constant comes from differences, and needs no second look.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.decide import (
    BEST,
    LANES,
    LOWEST,
    N_SPARE,
    SECOND,
    RowResults,
    decide_tile,
    two_best,
)
from daskclust.kernels.jit import inlined, inner, kernel, scratch
from daskclust.kernels.layout import BLOCK, PackedModels
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.simd import (
    PREFETCH_BYTES,
    SHORT,
    Vector,
    advance,
    fill,
    fma,
    if_less,
    load,
    load_row,
    load_short,
    prefetch,
    smaller,
    store,
    tile_rows,
    total,
    zero_short,
)
from daskclust.kernels.tile_math import add_four_squares, fill_tile, four_products, store_four
from daskclust.kernels.tile_table import TileTable, decide_with_codes
from daskclust.maths.records import SKIPPED, Array

# Columns are summed in slabs of this many. A slab stays in cache, and short sums round less.
SLAB = 128
# `squared_distance` fetches the row that lies this far ahead.
ROWS_AHEAD = 128
# The rounding error and the smallest normal number of float32. `np.finfo` is slow to compile.
FLOAT32_LIMITS = (2.0**-23, 2.0**-126)
# The same for float64.
FLOAT64_LIMITS = (2.0**-52, 2.0**-1022)
# The row of `spare` that holds the limits.
LIMIT = N_SPARE
# The row of `spare` that holds the labels of which there is no doubt, and -1 for the other rows.
SURE_LABEL = N_SPARE + 1


class TileWorkspace(NamedTuple):
    """Room for one tile. Each row of these arrays is one wide vector."""

    tile: Array  # (p padded, lanes)
    losses: Array  # (k padded, lanes)
    spare: Array  # (N_SPARE + 2, lanes)

    @classmethod
    def of(cls, packed: PackedModels) -> "TileWorkspace":
        dtype = packed.factors.dtype
        p = len(packed.inverse_scale)
        k = packed.constants.shape[1]
        memory = scratch((p + k + N_SPARE + 2, tile_rows(dtype)), dtype)
        return cls(tile=memory[:p], losses=memory[p : p + k], spare=memory[p + k :])


# k-means


@kernel
def assign_nearest(
    X: Array,
    packed: PackedModels,
    workspace: TileWorkspace,
    assignment: Assignment,
    needs_scores: bool,
) -> None:
    """Fill an assignment for k-means, and add to its `ties`.

    Without `needs_scores`, a score says only whether its row is usable, which saves a distance.
    """
    tile, losses, spare = workspace
    inverse_scale = packed.inverse_scale
    lanes = tile.shape[1]
    for model in range(len(packed.centers)):
        centers = packed.centers[model]
        origin = packed.origins[model]
        blocks = packed.factors[model, 0]
        constants = packed.constants[model]
        all_labels = assignment.labels[model]
        all_scores = assignment.scores[model]
        for start in range(0, len(X), lanes):
            n_rows = min(lanes, len(X) - start)
            labels = all_labels[start : start + n_rows]
            scores = all_scores[start : start + n_rows]

            _fill_nearest_losses(X, start, origin, inverse_scale, blocks, constants, workspace)
            if not _label_sure_rows(losses, len(centers), spare, labels):
                for lane in range(n_rows):
                    if labels[lane] < 0:
                        limit = spare[LIMIT, lane]
                        labels[lane], is_tie = _label_exactly(
                            X, start + lane, centers, inverse_scale, losses, lane, limit
                        )
                        assignment.ties[model] += is_tie

            if needs_scores:
                for lane in range(n_rows):
                    j = np.uint32(labels[lane])
                    scores[lane] = -squared_distance(X, start + lane, centers, j, inverse_scale)
            else:
                # The limit of a row with a missing cell is not finite, and neither is this score.
                for lane in range(n_rows):
                    scores[lane] = -abs(spare[LIMIT, lane])

            if assignment.margins.size:
                two_best(losses, len(centers), spare)
                for lane in range(n_rows):
                    margin = spare[SECOND, lane] - spare[BEST, lane]
                    assignment.margins[model, np.uint64(start + lane)] = margin
        _mark_unusable(X, all_labels, all_scores)


@inlined
def _fill_nearest_losses(
    X: Array,
    start: int,
    origin: Array,
    inverse_scale: Array,
    blocks: Array,
    constants: Array,
    workspace: TileWorkspace,
) -> None:
    """Fill the losses |c|² - 2 c·x of the tile that begins at row `start`, and its LIMIT."""
    tile, losses, spare = workspace
    p = X.shape[1]
    lanes = tile.shape[1]

    # The next tile is fetched little by little, while the multipliers are busy and memory is not.
    n_fetched = 0
    lanes_per_block = (lanes + len(blocks) - 1) // len(blocks)
    pace = min(lanes_per_block, PREFETCH_BYTES // X.itemsize)

    row_squares = fill(tile, 0)
    least = fill(tile, np.inf)
    for first in range(0, p, SLAB):
        slab = tile[: min(SLAB, p - first)]
        fill_tile(X, start, first, slab)
        for d in range(len(slab)):
            x = (load(slab, (d, 0)) - origin[first + d]) * inverse_scale[first + d]
            store(slab, (d, 0), x)
            row_squares = fma(x, x, row_squares)

        # The losses are only complete after the last slab, so each slab finds the least anew.
        least = fill(tile, np.inf)
        for block in range(len(blocks)):
            j = block * BLOCK
            factors = blocks[block][first:]
            loss0 = loss1 = loss2 = loss3 = fill(tile, 0)
            if first == 0:
                loss0 = fill(tile, constants[j])
                loss1 = fill(tile, constants[j + 1])
                loss2 = fill(tile, constants[j + 2])
                loss3 = fill(tile, constants[j + 3])
            for d in range(len(slab)):
                prefetch(X, (start + lanes, n_fetched))
                n_fetched += pace
                x = load(slab, (d, 0))
                loss0 = fma(x, factors[d, 0], loss0)
                loss1 = fma(x, factors[d, 1], loss1)
                loss2 = fma(x, factors[d, 2], loss2)
                loss3 = fma(x, factors[d, 3], loss3)
            if first > 0:
                loss0 = loss0 + load(losses, (j, 0))
                loss1 = loss1 + load(losses, (j + 1, 0))
                loss2 = loss2 + load(losses, (j + 2, 0))
                loss3 = loss3 + load(losses, (j + 3, 0))
            store_four(losses, j, (loss0, loss1, loss2, loss3))
            least = smaller(loss0, least)
            least = smaller(loss1, least)
            least = smaller(loss2, least)
            least = smaller(loss3, least)
    store(spare, (LIMIT, 0), least + _rounding_error(least, row_squares, p, tile.itemsize))


@inlined
def _rounding_error(least: Vector, row_squares: Vector, p: int, itemsize: int) -> Vector:
    """The most by which rounding can put the nearest centre's loss above the `least` loss.

    One loss is wrong by less than g (|c|² + 2 |c| |x|), where g is the number of roundings times
    eps / 2. A centre at the distance r has |c| ≤ |x| + r. So the errors of two such centres
    together stay below 2 g (5 |x|² + 3 r²), where r² = least + |x|². The last term below is
    for underflow.
    """
    eps, tiny = FLOAT32_LIMITS if itemsize == 4 else FLOAT64_LIMITS
    n_roundings = min(p, SLAB) + p // SLAB + 8
    return (row_squares * 8 + least * 3) * (n_roundings * eps) + (p + 8) * tiny


@inlined
def _label_sure_rows(losses: Array, k: int, spare: Array, labels: Array) -> bool:
    """Label the rows that have just one centre within their limit, and say whether all have.

    The other rows get a negative label. Each centre j within the limit adds k + j to a sum that
    starts at -k. One such centre leaves j, and two or more leave at least k.
    """
    limit = load(spare, (LIMIT, 0))
    code = fill(losses, -k)
    k_plus_j = fill(losses, k)
    for j in range(k):
        code = if_less(limit, load(losses, (j, 0)), code, code + k_plus_j)
        k_plus_j = k_plus_j + 1
    store(spare, (SURE_LABEL, 0), if_less(code, k, code, -1))

    # The bitwise or of the labels is negative if any of them is.
    signs = np.int32(0)
    for lane in range(len(labels)):
        labels[lane] = np.int32(spare[SURE_LABEL, lane])
        signs = np.int32(signs | labels[lane])
    return bool(signs >= 0)


@inner
def _label_exactly(
    X: Array, i: int, centers: Array, inverse_scale: Array, losses: Array, lane: int, limit: float
) -> tuple[int, bool]:
    """The nearest to row i of the centres within its limit, and whether another is just as near.

    A tie goes to the centre with the lower number.
    """
    label = 0
    least = np.inf
    is_tie = False
    for j in range(len(centers)):
        if losses[j, lane] > limit:
            continue
        square = squared_distance(X, i, centers, j, inverse_scale)
        if square < least:
            label = j
            least = square
            is_tie = False
        elif square == least and least < np.inf:
            is_tie = True
    return label, is_tie


@inner
def squared_distance(X: Array, i: int, centers: Array, j: int, inverse_scale: Array) -> float:
    """The squared distance from row i to centre j, from differences and in float64."""
    p = X.shape[1]
    squares = zero_short()
    d = 0
    while d < p:
        prefetch(X, (i + ROWS_AHEAD, d))
        residual = load_row(X, (i, d), p - d) - load_short(centers, (j, d))
        scaled = residual * load_short(inverse_scale, (d,))
        squares = fma(scaled, scaled, squares)
        d = advance(d, SHORT)
    return total(squares)


@kernel
def assign_nearest_with_codes(
    X: Array,
    centers: Array,
    inverse_scale: Array,
    tile: Array,
    table: TileTable,
    results: RowResults,
) -> int:
    """Assign rows that have categories, and count those that tie.

    The losses of their numbers have the very bits that `squared_distance` gives.
    """
    columns = tile[: X.shape[1]]
    n_ties = 0
    for start in range(0, len(X), LANES):
        fill_tile(X, start, 0, columns)
        for j in range(len(centers)):
            # This is the order in which `total` adds the lanes of a short vector.
            even = _two_lanes(columns, centers[j], inverse_scale, 0)
            even = even + _two_lanes(columns, centers[j], inverse_scale, 2)
            odd = _two_lanes(columns, centers[j], inverse_scale, 1)
            odd = odd + _two_lanes(columns, centers[j], inverse_scale, 3)
            store(table.losses, (j, 0), even + odd)
        n_ties += decide_with_codes(table, start, results)
    return n_ties


@inlined
def _two_lanes(tile: Array, center: Array, inverse_scale: Array, lane: int) -> Vector:
    """What `squared_distance` sums in one lane, plus what it sums half a short vector further."""
    lower = _every_eighth_square(tile, center, inverse_scale, lane)
    return lower + _every_eighth_square(tile, center, inverse_scale, lane + SHORT // 2)


@inlined
def _every_eighth_square(tile: Array, center: Array, inverse_scale: Array, first: int) -> Vector:
    squares = fill(tile, 0)
    d = first
    while d < len(tile):
        column = np.uint64(d)
        scaled = (load(tile, (d, 0)) - center[column]) * inverse_scale[column]
        squares = fma(scaled, scaled, squares)
        d = advance(d, SHORT)
    return squares


# Gaussians


@kernel
def assign_gaussians(
    X: Array, packed: PackedModels, workspace: TileWorkspace, assignment: Assignment
) -> None:
    """Fill an assignment for Gaussians, and add to its `ties`."""
    n, p = X.shape
    k = packed.centers.shape[1]
    tile = workspace.tile[:p]
    losses = workspace.losses[:k]
    for model in range(len(packed.centers)):
        centers = packed.centers[model]
        whiteners = packed.factors[model]
        constants = packed.constants[model]
        results = RowResults(
            labels=assignment.labels[model],
            scores=assignment.scores[model],
            shares=assignment.shares[model],
            margins=assignment.margins[model],
        )
        for start in range(0, n, LANES):
            fill_tile(X, start, 0, tile)
            _fill_gaussian_losses(tile, centers, whiteners, constants, losses)
            for cell in range(0, LANES * p, PREFETCH_BYTES // X.itemsize):
                prefetch(X, (start + 2 * LANES, cell))
            n_ties = decide_tile(losses, packed.soft, workspace.spare, results, start, n)
            assignment.ties[model] += n_ties
        _mark_unusable(X, results.labels, results.scores)


@kernel
def assign_gaussians_with_codes(
    X: Array,
    centers: Array,
    whiteners: Array,
    constants: Array,
    tile: Array,
    table: TileTable,
    results: RowResults,
) -> int:
    """Assign rows that have categories under one model, and count those that tie."""
    columns = tile[: X.shape[1]]
    n_ties = 0
    for start in range(0, len(X), LANES):
        fill_tile(X, start, 0, columns)
        _fill_gaussian_losses(columns, centers, whiteners, constants, table.losses)
        n_ties += decide_with_codes(table, start, results)
    return n_ties


@inlined
def _fill_gaussian_losses(
    tile: Array, centers: Array, whiteners: Array, constants: Array, losses: Array
) -> None:
    """Fill a tile's losses: minus the log of weight times density, for every cluster."""
    for j in range(len(centers)):
        loss = fill(tile, constants[j])
        has_weight = constants[j] < np.inf
        if has_weight:
            for block in range(whiteners.shape[1]):
                # The matrix is triangular, so each block is shorter than the one before.
                n_columns = len(tile) - block * BLOCK
                whitened = four_products(tile, centers[j], whiteners[j, block], n_columns)
                loss = add_four_squares(whitened, loss)
        store(losses, (j, 0), loss)


# Both


@inner
def _mark_unusable(X: Array, labels: Array, scores: Array) -> None:
    """Skip the rows that have a missing cell. Those whose distance only overflows score LOWEST."""
    n_suspects = 0
    for i in range(len(X)):
        n_suspects += not scores[i] > LOWEST
    if not n_suspects:
        return
    for i in range(len(X)):
        if scores[i] > LOWEST:
            continue
        scores[i] = LOWEST
        for d in range(X.shape[1]):
            if not np.isfinite(X[i, d]):
                labels[i] = SKIPPED
                scores[i] = np.nan
