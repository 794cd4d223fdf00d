"""Bound the distance from each row of a tile to each of many centres, in low precision.

Rows and centres are taken about an origin, and each is rounded to multiples of its own step: x = x̂ + e and
c = ĉ + f. The dot product of x̂ and ĉ takes one byte a column, and it is within |e| |c| + |x̂| |f| of x·c. By
Cauchy and Schwarz that is at most the product of

    the row's slack,    √(|e|² + (BALANCE |x̂|)²), and
    the centre's slack, √(|c|² + (|f| / BALANCE)²).

So every loss |c|² - 2 c·x gets a lower bound, and only centres whose bound is low enough need a closer look.

Products of bytes are summed a slab at a time, and the steps are so long that the lengths of the two factors keep
each sum within the range that `dot_bytes` allows. Every processor rounds alike, and so finds the same sums.
Where bytes are too coarse, the same code runs on float32.
"""

from typing import Any, NamedTuple

import numpy as np

from daskclust.kernels.assign import fill_tile
from daskclust.kernels.jit import frozen, inlined, inner, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, padded
from daskclust.kernels.simd import (
    ROW_BIAS,
    SHORT,
    advance,
    byte_totals,
    dot_bytes,
    fill,
    finish_dots,
    fma,
    if_equal,
    if_less,
    larger_half,
    largest,
    load,
    load_like,
    load_short,
    prefetch,
    single,
    start_dots,
    store,
    tile_rows,
    total,
    zero_short,
)
from daskclust.maths.records import Array

LANES = tile_rows(np.float32)
PANEL = 2**16 // LANES  # centres whose bounds are held at once, which keeps them in cache
ROW_LEVELS, CENTER_LEVELS = 127, 64  # the most steps from 0 to a value, as `dot_bytes` allows
SLAB = 128  # columns whose products are summed as integers
LONGEST = 177  # steps in the length of half a slab. Rounding adds at most √64 / 2, and 181² < 2¹⁵
BYTES_COLUMNS = (
    16,
    2**15,
)  # with fewer, bytes gain nothing; with more, float32 could not hold their sums exactly
BALANCE = 1 / 64  # about |e| / |x|, at which the product of the slacks is tight
FARTHEST = 1e30  # squared length, in typical centres' lengths, up to which float32 cannot overflow
EPS = float(np.finfo(np.float32).eps)
SQUARE_ERROR = (
    32 * EPS
)  # more than a squared length loses, as a share: a slab is summed in 19 steps
ROUNDER = 1.5 * 2.0**23  # adding and subtracting it rounds a float32 to a whole number
STEP, SLACK, SQUARE, SKIP = range(4)  # the terms of a row or a centre; only a row has the last


class Screen(NamedTuple):
    """Centres, rounded for `bound_panel`."""

    in_bytes: bool
    origin: Array  # (p padded,)
    unit: Array  # (p padded,) it makes a typical centre's distance from the origin about 1
    zoom: float  # from a squared distance in the caller's units to one in these
    # For each centre, and then for one that is infinitely far away:
    words: Array  # (k + 1, words) float32, or four bytes in the place of each
    totals: Array  # (k + 1, slabs) of each slab's bytes, for `start_dots`
    terms: Array  # (k + 1, 3)
    numbers: Array  # the centres that are screened, in their order; the last one fills up a block

    def arguments(self) -> tuple[Any, ...]:
        """The fields, as a plain tuple of the types that the kernels were compiled for."""
        origin, unit, *tables = map(
            frozen, (self.origin, self.unit, self.words, self.totals, self.terms)
        )
        return self.in_bytes, origin, unit, self.zoom, *tables, self.numbers

    def among(self, numbers: Array) -> "Screen":
        """The screen of only these centres."""
        return self._replace(numbers=padded(numbers, BLOCK, len(self.words) - 1).astype(np.int32))

    def workspace(self, n_best: int) -> tuple[Array, ...]:
        """Room for a tile, on its way and transposed; its terms; its bounds; and its `n_best` lowest bounds."""
        lanes, n_words = LANES, self.words.shape[1]
        rows = zeros((lanes, n_words + -n_words % SHORT), np.float32)
        shapes = (
            (rows.shape[1], lanes),
            (4, lanes),
            (min(len(self.numbers), PANEL), lanes),
            (2, n_best, lanes),
        )
        rest = (scratch(shape, np.float32) for shape in shapes)
        return scratch(self.unit.shape, np.float32), rows, rows.view(np.int8), *rest


@np.errstate(all="ignore")  # a centre may lie at an absurd value
def pack_screen(
    centers: Array, scale: Array, dtype: Any, in_bytes: bool, typical: float | None = None
) -> Screen | None:
    """Round centres (k, p), for rows that are read as `dtype`; None if some lie so far out that float32 could overflow.

    `typical` is about a centre's squared distance from the others, if that is known.
    """
    k, p = centers.shape
    some = centers[:: max(k // 64, 1)].astype(float)
    origin = np.sort(some, axis=0)[len(some) // 2].astype(dtype).astype(float)
    squares = (((some - origin) / scale) ** 2).sum(axis=1)
    typical = typical or np.median(squares) or squares.max()
    if not 1e-200 < typical < 1e200:
        return None
    factor = 2.0 ** -round(np.log2(typical) / 2)
    origin, unit = padded(origin, SHORT, 0.0), padded(factor / scale, SHORT, 0.0)
    if not (np.abs(np.log(unit[:p])) < np.log(np.finfo(dtype).max) / 2).all():
        return None
    words = np.zeros((k + 1, len(unit) // 4 if in_bytes else len(unit)), np.float32)
    terms = np.zeros((len(words), 3), np.float32)
    terms[k:, SQUARE] = np.inf
    room = scratch(unit.shape, np.float32), words, words.view(np.int8)
    _round_centers(frozen(centers.astype(float, copy=False)), origin, unit, in_bytes, *room, terms)
    if not (terms[:k, SQUARE] < FARTHEST).all():
        return None
    n_words = -(-p // 4) if in_bytes else p
    words = np.ascontiguousarray(words[:, :n_words])
    totals, numbers = byte_totals(words, SLAB // 4), np.arange(k)
    origin, unit = origin.astype(dtype), unit.astype(dtype)
    return Screen(in_bytes, origin, unit, factor**2, words, totals, terms, numbers).among(numbers)


@np.errstate(all="ignore")
def bytes_suit(centers: Array, scale: Array) -> bool:
    """Whether bytes are faster, and fine enough to tell a row's few nearest centres from the rest.

    A few centres stand in for rows. Bytes fail where tight groups lie far apart, and in few columns.
    """
    k, p = centers.shape
    if not BYTES_COLUMNS[0] <= p <= BYTES_COLUMNS[1]:
        return False
    some = centers[:: max(k // 256, 1)] / scale
    some -= np.sort(some[::4], axis=0)[len(some) // 8]
    squares, probes = np.einsum("ij,ij->i", some, some), slice(0, None, max(len(some) // 16, 1))
    distances = squares[probes, None] + squares - 2 * np.einsum("ij,kj->ik", some[probes], some)
    error = 4 * BALANCE * np.sqrt(squares[probes, None] * squares)
    return bool((distances < error).sum(axis=1).mean() - 1 < len(some) / 128)


@inlined
def _round_row(
    X: Array,
    i: int,
    soon: int,
    factor: float,
    origin: Array,
    unit: Array,
    in_bytes: bool,
    levels: int,
    bias: int,
    room: Any,
    to: int,
) -> tuple[float, float, float]:
    """Round `factor` times row i into row `to` of the room. Returns its step, |e|² and |x|²."""
    (moved, words, as_bytes), zero = room, single(zero_short())
    p, squares, peaks, errors, d = min(X.shape[1], len(unit)), 0.0, zero, zero, 0
    longest = 0.0
    while d < p:
        slab, stop = zero, min(d + SLAB, p)
        while d < stop:
            prefetch(X, (soon, d))
            x = load_like(X, (i, d), p - d, origin) * factor
            x = single((x - load_short(origin, (d,))) * load_short(unit, (d,)))
            store(moved, (d,), x)
            slab, peaks = fma(x, x, slab), if_less(peaks, x * x, x * x, peaks)
            d = advance(d, SHORT)
        squares, longest = squares + np.float64(total(slab)), max(longest, larger_half(slab))
    square, d = squares, 0
    step = np.sqrt(max(largest(peaks) / levels**2, longest / LONGEST**2, 1e-30))
    inverse = 1 / step
    while d < p and square < FARTHEST:
        x = load_short(moved, (d,)) * inverse
        if in_bytes:
            whole = (x + ROUNDER) - ROUNDER
            errors = fma(x - whole, x - whole, errors)
            store(as_bytes, (to, d), whole + bias)
        else:
            store(words, (to, d), x)
        d = advance(d, SHORT)
    return step, total(errors) * step**2, square


@kernel
def _round_centers(
    centers: Array,
    origin: Array,
    unit: Array,
    in_bytes: bool,
    moved: Array,
    words: Array,
    as_bytes: Array,
    terms: Array,
) -> None:
    for j in range(len(centers)):
        step, error, square = _round_row(
            centers,
            j,
            j + 2,
            1.0,
            origin,
            unit,
            in_bytes,
            CENTER_LEVELS,
            0,
            (moved, words, as_bytes),
            j,
        )
        terms[j, STEP], terms[j, SLACK] = -2 * step, -2 * np.sqrt(square + error / BALANCE**2)
        terms[j, SQUARE] = square * (1 - SQUARE_ERROR)


@inner
def round_tile(X: Array, factors: Array, at: Array, screen: Any, workspace: Any) -> None:
    """Round a tile of the first rows `at`, each times its factor if there are any, and forget the last tile.

    A row that is too far out, or not finite, has no SQUARE below FARTHEST, and its bounds mean nothing.
    """
    in_bytes, origin, unit, _, words, _, _, _ = screen
    moved, rows, as_bytes, tile, terms, _, best = workspace
    rounding = EPS * (
        X.shape[1] + 32
    )  # more than float32 loses of the products and slacks, as a share of |x| |c|
    for lane in range(min(len(rows), len(at))):
        i, soon = at[lane], at[min(lane + 3, len(at) - 1)]
        factor = np.float64(factors[i]) if factors.size else 1.0
        step, error, square = _round_row(
            X,
            i,
            soon,
            factor,
            origin,
            unit,
            in_bytes,
            ROW_LEVELS,
            ROW_BIAS,
            (moved, rows, as_bytes),
            lane,
        )
        length = np.sqrt(square) + np.sqrt(error)
        slack = np.sqrt(error + (BALANCE * length) ** 2) if in_bytes else 0.0
        terms[STEP, lane], terms[SLACK, lane], terms[SQUARE, lane] = (
            step,
            slack + rounding * length,
            square,
        )
    fill_tile(rows, 0, np.int64(0), tile[: words.shape[1]])
    for rank in range(best.shape[1]):
        store(best, (0, rank, 0), fill(tile, np.inf))
        store(best, (1, rank, 0), fill(tile, 0))


@inner
def bound_panel(screen: Any, workspace: Any, first: int, group: int, strict: bool) -> None:
    """Bound the losses of the panel of centres from `first`.

    Unless `strict`, only estimate them, keep none, and pass over each row's centre SKIP.
    The lowest of each `group` centres also enters the sorted list of the tile's lowest bounds and their centres.
    """
    in_bytes, _, _, _, words, totals, terms, numbers = screen
    _, _, _, tile, rows, bounds, best = workspace
    stop = min(first + PANEL, len(numbers))
    for begin in range(first, stop, max(group, BLOCK)):
        low, which = fill(tile, np.inf), fill(tile, 0)
        for place in range(begin, min(begin + group, stop), BLOCK):
            a = b = c = e = fill(tile, 0)
            four = numbers[place:]
            ja, jb, jc, je = (
                np.uint32(four[0]),
                np.uint32(four[1]),
                np.uint32(four[2]),
                np.uint32(four[3]),
            )
            if in_bytes:
                for slab in range(totals.shape[1]):
                    sums = _slab_products(tile, words, totals, (ja, jb, jc, je), slab)
                    a, b, c, e = a + sums[0], b + sums[1], c + sums[2], e + sums[3]
            else:
                for d in range(words.shape[1]):
                    x = load(tile, (d, 0))
                    a, b = fma(x, words[ja, d], a), fma(x, words[jb, d], b)
                    c, e = fma(x, words[jc, d], c), fma(x, words[je, d], e)
            slot = place - first
            a = _bound(a, ja, slot, terms, rows, strict, bounds)
            b = _bound(b, jb, slot + 1, terms, rows, strict, bounds)
            c = _bound(c, jc, slot + 2, terms, rows, strict, bounds)
            e = _bound(e, je, slot + 3, terms, rows, strict, bounds)
            if group == 1:
                _enter(a, fill(tile, ja), best)
                _enter(b, fill(tile, jb), best)
                _enter(c, fill(tile, jc), best)
            else:
                low, which = _lower(a, ja, low, which)
                low, which = _lower(b, jb, low, which)
                low, which = _lower(c, jc, low, which)
            low, which = _lower(e, je, low, which)
        _enter(low, which, best)


@inlined
def _lower(bound: Any, j: Any, low: Any, which: Any) -> tuple[Any, Any]:
    return if_less(bound, low, bound, low), if_less(bound, low, j, which)


@inlined
def _enter(low: Any, which: Any, best: Array) -> None:
    for rank in range(best.shape[1]):
        held, its = load(best, (0, rank, 0)), load(best, (1, rank, 0))
        store(best, (0, rank, 0), if_less(low, held, low, held))
        store(best, (1, rank, 0), if_less(low, held, which, its))
        low, which = if_less(low, held, held, low), if_less(low, held, its, which)


@inlined
def _slab_products(
    tile: Array, words: Array, totals: Array, four: Any, slab: int
) -> tuple[Any, Any, Any, Any]:
    """The dot products of a tile's rows with four centres, over one slab."""
    ja, jb, jc, je = four
    a, b = start_dots(tile, totals[ja, slab]), start_dots(tile, totals[jb, slab])
    c, e = start_dots(tile, totals[jc, slab]), start_dots(tile, totals[je, slab])
    at, stop = slab * (SLAB // 4), min((slab + 1) * (SLAB // 4), words.shape[1])
    while True:
        # The tile is indexed past its first row, so that the stride is a constant.
        x, d = load(tile, (0, at * LANES)), np.uint64(at)
        a, b = dot_bytes(x, words[ja, d], a), dot_bytes(x, words[jb, d], b)
        c, e = dot_bytes(x, words[jc, d], c), dot_bytes(x, words[je, d], e)
        at = advance(at, 1)
        if at >= stop:
            break
    return finish_dots(a), finish_dots(b), finish_dots(c), finish_dots(e)


@inlined
def _bound(
    dots: Any, j: Any, slot: int, terms: Array, rows: Array, strict: bool, bounds: Array
) -> Any:
    estimate = fma(dots * terms[j, STEP], load(rows, (STEP, 0)), terms[j, SQUARE])
    if not strict:
        return if_equal(load(rows, (SKIP, 0)), j, np.inf, estimate)
    bound = fma(load(rows, (SLACK, 0)), terms[j, SLACK], estimate)
    store(bounds, (slot, 0), bound)
    return bound
