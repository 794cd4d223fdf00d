"""The byte screen: cheap lower bounds on the losses of many centres, which rule most of them out.

The loss of a centre c for a row x is |c|² - 2 c·x. A processor multiplies bytes several times as
fast as floats. So rows and centres are taken about a common origin, and each is rounded to whole
multiples of its own *spacing*, so that every column fits in a byte:

    x = x̂ + e,    c = ĉ + f,    x·c = x̂·ĉ + e·c + x̂·f.

The product x̂·ĉ is an exact sum of integers, times the two spacings. The rest is at most
|e| |c| + |x̂| |f| in size. By the inequality of Cauchy and Schwarz, that is at most the product of

    the row's slack,       s = √(|e|² + (BALANCE |x̂|)²),  and
    the centre's slack,    t = √(|c|² + (|f| / BALANCE)²).

Every loss therefore has a lower bound that costs two more multiplications:

    |c|² - 2 c·x  ≥  |c|² - 2 x̂·ĉ - 2 s t.

A centre whose bound is above a loss that has been measured cannot be the nearest, and is never
measured. This module rounds centres and rows, `screen_bounds` computes the bounds, and `nearest`
and `candidates` use them.

Products of bytes are summed a slab at a time. The spacings are so wide that the lengths of the two
factors keep each sum within the range that `simd_bytes` allows. Every processor rounds alike, and
so finds the same sums. Where bytes are too coarse, the same code runs on float32, with e = f = 0.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskclust.kernels.jit import frozen, inlined, inner, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, padded, round_up
from daskclust.kernels.simd import (
    SHORT,
    advance,
    as_float32,
    fill,
    fma,
    larger,
    largest,
    load_row_like,
    load_short,
    prefetch,
    store,
    tile_rows,
    total,
    zero_short,
)
from daskclust.kernels.simd_bytes import ROW_BIAS, WORD_BYTES, byte_totals, larger_half
from daskclust.kernels.tile_math import fill_tile
from daskclust.maths.records import Array

# The rows in a tile of float32.
LANES = tile_rows(np.float32)
# A panel is this many centres. Their bounds are held at once, and stay in cache.
PANEL = 2**16 // LANES
# The products of this many columns are summed as integers.
SLAB = 128
# The words that hold a slab's bytes.
SLAB_WORDS = SLAB // WORD_BYTES
# The largest byte of a row that `dot_bytes` allows.
LARGEST_ROW_BYTE = 127
# The largest byte of a centre that `dot_bytes` allows.
LARGEST_CENTER_BYTE = 64
# The greatest length of half a slab, in spacings. Rounding adds at most √64 / 2 = 4, and the dot
# product of two such halves is at most 181², which is below 2¹⁵.
LONGEST_HALF = 177
# The least square of a spacing. It gives a row at the origin a spacing to divide by.
SMALLEST_SQUARE = 1e-30
# With fewer columns than this, bytes gain nothing.
FEWEST_BYTE_COLUMNS = 16
# With more columns than this, float32 could not hold the sums of the bytes exactly.
MOST_BYTE_COLUMNS = 2**15
# This is about |e| / |x|, the ratio at which the product of the two slacks is tight.
BALANCE = 1 / 64
# Up to this squared length, in the screen's units, float32 cannot overflow.
FARTHEST = 1e30
# The rounding error of float32.
EPS = float(np.finfo(np.float32).eps)
# A squared length is wrong by less than this share, since a slab is summed in 19 operations.
SQUARE_ERROR = 32 * EPS
# Adding and subtracting this rounds a float32 to a whole number.
ROUNDER = 1.5 * 2.0**23
# `round_tile` fetches the row that lies this far ahead.
ROWS_AHEAD = 3

# The terms of a row are its spacing, s, |x|², and the number of a centre to pass over. Those of a
# centre are -2 times its spacing, -2 t, and |c|² rounded down.
SPACING, SLACK, SQUARE, SKIP = range(4)


class Rounded(NamedTuple):
    """Where rows or centres are rounded to."""

    shifted: Array  # (p padded,) One of them in the screen's coordinates, on its way.
    words: Array  # (rows or centres, words) The results, if they are float32.
    as_bytes: Array  # The same memory, for results that are bytes.

    @classmethod
    def of(cls, words: Array, width: int) -> "Rounded":
        return cls(scratch((width,), np.float32), words, words.view(np.int8))


class ScreenWorkspace(NamedTuple):
    """Room to screen one tile of rows.

    Attributes
    ----------
    rounded : Rounded
        The tile's rows, before they are transposed.
    tile : ndarray of shape (words padded, LANES)
    terms : ndarray of shape (4, LANES)
        Each row's SPACING, SLACK, SQUARE and SKIP.
    bounds : ndarray of shape (centres of a panel, LANES)
    lowest_bounds, lowest_centers : ndarray of shape (ranks, LANES)
        Each row's few lowest bounds in ascending order, and their centres' numbers as float32.
    """

    rounded: Rounded
    tile: Array
    terms: Array
    bounds: Array
    lowest_bounds: Array
    lowest_centers: Array


class Screen(NamedTuple):
    """Rounded centres. In the screen's coordinates, a row x is `(x - origin) * multipliers`.

    The tables have an entry for each centre, and then one for a centre that is infinitely far away.

    Attributes
    ----------
    in_bytes : bool
        Whether a word holds four bytes. If not, it holds one float32.
    origin, multipliers : ndarray of shape (p padded,)
        They put a typical centre at a distance of about 1 from the origin.
    zoom : float
        The factor from a squared distance in the caller's scaled units to one in the screen's.
    words : ndarray of shape (k + 1, words)
    totals : ndarray of shape (k + 1, slabs)
        The `byte_totals` of each slab.
    terms : ndarray of shape (k + 1, 3)
        Each centre's SPACING, SLACK and SQUARE.
    numbers : ndarray
        The centres that are screened, in their order. The far centre fills up the last block.
    """

    in_bytes: bool
    origin: Array
    multipliers: Array
    zoom: float
    words: Array
    totals: Array
    terms: Array
    numbers: Array

    def arguments(self) -> "Screen":
        """The same screen, with arrays of the types that the kernels are compiled for."""
        return self._replace(
            origin=frozen(self.origin),
            multipliers=frozen(self.multipliers),
            words=frozen(self.words),
            totals=frozen(self.totals),
            terms=frozen(self.terms),
        )

    def among(self, numbers: Array) -> "Screen":
        """The screen of only these centres."""
        far_center = len(self.words) - 1
        return self._replace(numbers=padded(numbers, BLOCK, far_center).astype(np.int32))

    def workspace(self, n_best: int) -> ScreenWorkspace:
        """Room to screen a tile, and to rank each row's `n_best` lowest bounds."""
        n_words = round_up(self.words.shape[1], SHORT)
        return ScreenWorkspace(
            rounded=Rounded.of(zeros((LANES, n_words), np.float32), len(self.multipliers)),
            tile=scratch((n_words, LANES), np.float32),
            terms=scratch((4, LANES), np.float32),
            bounds=scratch((min(len(self.numbers), PANEL), LANES), np.float32),
            lowest_bounds=scratch((n_best, LANES), np.float32),
            lowest_centers=scratch((n_best, LANES), np.float32),
        )


# A centre may lie at an absurd value.
@np.errstate(all="ignore")
def pack_screen(
    centers: Array, scale: Array, dtype: DTypeLike, in_bytes: bool, typical: float | None = None
) -> Screen | None:
    """Round centres for a screen.

    Parameters
    ----------
    centers : ndarray of shape (k, p)
    scale : ndarray of shape (p,)
        Distances are measured after each column is divided by its scale.
    dtype : dtype
        The precision in which rows will be read.
    in_bytes : bool
        Whether to round to bytes, as `bytes_suit` advises, or only to float32.
    typical : float, optional
        About a centre's squared distance from the others, if that is known.

    Returns
    -------
    Screen or None
        None if some centres lie so far out that float32 could overflow.
    """
    k = len(centers)
    origin, spread = _origin_and_spread(centers, scale, dtype)
    typical = typical or spread
    if not 1e-200 < typical < 1e200:
        return None
    # Multiplying by a power of two adds no rounding error.
    factor = 2.0 ** -round(np.log2(typical) / 2)
    multipliers = factor / scale
    largest_value = np.finfo(dtype).max  # type: ignore[arg-type]
    squares_fit = np.abs(np.log(multipliers)) < np.log(largest_value) / 2
    if not squares_fit.all():
        return None

    origin = padded(origin, SHORT, 0.0)
    multipliers = padded(multipliers, SHORT, 0.0)
    words, terms = _rounded_centers(centers, origin, multipliers, in_bytes)
    if not (terms[:k, SQUARE] < FARTHEST).all():
        return None
    screen = Screen(
        in_bytes=in_bytes,
        origin=origin.astype(dtype),
        multipliers=multipliers.astype(dtype),
        zoom=factor**2,
        words=words,
        totals=byte_totals(words, SLAB_WORDS),
        terms=terms,
        numbers=np.arange(k),
    )
    return screen.among(screen.numbers)


def _origin_and_spread(centers: Array, scale: Array, dtype: DTypeLike) -> tuple[Array, float]:
    """A point amid the centres that `dtype` holds exactly, and their typical squared distance."""
    sample = centers[:: max(len(centers) // 64, 1)].astype(float)
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    origin = medians.astype(dtype).astype(float)
    squares = (((sample - origin) / scale) ** 2).sum(axis=1)
    return origin, np.median(squares) or squares.max()


def _rounded_centers(
    centers: Array, origin: Array, multipliers: Array, in_bytes: bool
) -> tuple[Array, Array]:
    """The `words` and `terms` of a screen."""
    k, p = centers.shape
    word_columns = WORD_BYTES if in_bytes else 1
    words = np.zeros((k + 1, len(multipliers) // word_columns), np.float32)
    terms = np.zeros((k + 1, 3), np.float32)
    terms[k, SQUARE] = np.inf
    rounded = Rounded.of(words, len(multipliers))
    centers = frozen(centers.astype(float, copy=False))
    _round_centers(centers, origin, multipliers, in_bytes, rounded, terms)
    n_words = round_up(p, word_columns) // word_columns
    return np.ascontiguousarray(words[:, :n_words]), terms


@np.errstate(all="ignore")
def bytes_suit(centers: Array, scale: Array) -> bool:
    """Whether bytes are faster, and fine enough to tell a row's few nearest centres from the rest.

    Bytes fail where tight groups lie far apart, because the error grows with the distance from the
    origin. A few centres stand in for rows, and count the others that the error would let through.
    """
    k, p = centers.shape
    if not FEWEST_BYTE_COLUMNS <= p <= MOST_BYTE_COLUMNS:
        return False
    sample = centers[:: max(k // 256, 1)] / scale
    medians = np.sort(sample[::4], axis=0)[len(sample) // 8]
    sample -= medians
    squares = np.einsum("ij,ij->i", sample, sample)
    probes = slice(0, None, max(len(sample) // 16, 1))
    products = np.einsum("ij,kj->ik", sample[probes], sample)
    distances = squares[probes, None] + squares - 2 * products
    errors = 4 * BALANCE * np.sqrt(squares[probes, None] * squares)
    # Each probe finds itself, which does not count.
    n_let_through = (distances < errors).sum(axis=1).mean() - 1
    return bool(n_let_through < len(sample) / 128)


@kernel
def _round_centers(
    centers: Array,
    origin: Array,
    multipliers: Array,
    in_bytes: bool,
    rounded: Rounded,
    terms: Array,
) -> None:
    p = centers.shape[1]
    for j in range(len(centers)):
        square, spacing = _shift(
            centers, j, j + 2, 1.0, origin, multipliers, LARGEST_CENTER_BYTE, rounded.shifted
        )
        error = _round(rounded, j, p, square, spacing, in_bytes, 0)
        terms[j, SPACING] = -2 * spacing
        terms[j, SLACK] = -2 * np.sqrt(square + error / BALANCE**2)
        terms[j, SQUARE] = square * (1 - SQUARE_ERROR)


@inner
def round_tile(
    X: Array, factors: Array, positions: Array, screen: Screen, workspace: ScreenWorkspace
) -> None:
    """Round the rows at the first LANES `positions` into the workspace, and empty its ranking.

    Each row is multiplied by its factor, unless `factors` is empty. A row that is too far out, or
    is not finite, has no SQUARE below FARTHEST, and its bounds mean nothing.
    """
    rounded = workspace.rounded
    origin = screen.origin
    multipliers = screen.multipliers
    p = min(X.shape[1], len(multipliers))
    # float32 loses less than this share of |x| |c| in the products and the slacks.
    float_error = EPS * (X.shape[1] + 32)
    for lane in range(min(LANES, len(positions))):
        i = positions[lane]
        upcoming = positions[min(lane + ROWS_AHEAD, len(positions) - 1)]
        factor = np.float64(factors[i]) if factors.size else 1.0
        square, spacing = _shift(
            X, i, upcoming, factor, origin, multipliers, LARGEST_ROW_BYTE, rounded.shifted
        )
        error = _round(rounded, lane, p, square, spacing, screen.in_bytes, ROW_BIAS)
        # This is at least |x̂|.
        length = np.sqrt(square) + np.sqrt(error)
        slack = np.sqrt(error + (BALANCE * length) ** 2) if screen.in_bytes else 0.0
        workspace.terms[SPACING, lane] = spacing
        workspace.terms[SLACK, lane] = slack + float_error * length
        workspace.terms[SQUARE, lane] = square
    fill_tile(rounded.words, 0, 0, workspace.tile[: screen.words.shape[1]])
    for rank in range(len(workspace.lowest_bounds)):
        store(workspace.lowest_bounds, (rank, 0), fill(workspace.tile, np.inf))
        store(workspace.lowest_centers, (rank, 0), fill(workspace.tile, 0))


@inlined
def _shift(
    X: Array,
    i: int,
    upcoming: int,
    factor: float,
    origin: Array,
    multipliers: Array,
    largest_byte: int,
    shifted: Array,
) -> tuple[float, float]:
    """Put `factor` times row i into the screen's coordinates, and fetch the row `upcoming`.

    Returns its squared length, and the finest spacing at which no value exceeds `largest_byte` and
    no half of a slab is longer than LONGEST_HALF.
    """
    # Compressed rows are padded further than the screen is.
    p = min(X.shape[1], len(multipliers))
    zero = as_float32(zero_short())
    square = 0.0
    peak_squares = zero
    longest_half_square = 0.0
    d = 0
    while d < p:
        slab_squares = zero
        slab_stop = min(d + SLAB, p)
        while d < slab_stop:
            prefetch(X, (upcoming, d))
            values = load_row_like(X, (i, d), p - d, origin) * factor
            x = as_float32((values - load_short(origin, (d,))) * load_short(multipliers, (d,)))
            store(shifted, (d,), x)
            slab_squares = fma(x, x, slab_squares)
            peak_squares = larger(peak_squares, x * x)
            d = advance(d, SHORT)
        square += np.float64(total(slab_squares))
        longest_half_square = max(longest_half_square, larger_half(slab_squares))
    for_values = largest(peak_squares) / largest_byte**2
    for_halves = longest_half_square / LONGEST_HALF**2
    return square, np.sqrt(max(for_values, for_halves, SMALLEST_SQUARE))


@inlined
def _round(
    rounded: Rounded, place: int, p: int, square: float, spacing: float, in_bytes: bool, bias: int
) -> float:
    """Write the shifted row, in spacings, to its `place`. Returns the squared error |e|².

    A row whose `square` is not below FARTHEST cannot be rounded, and is left out.
    """
    if not square < FARTHEST:
        return 0.0
    inverse = 1 / spacing
    errors = as_float32(zero_short())
    d = 0
    while d < p:
        x = load_short(rounded.shifted, (d,)) * inverse
        if in_bytes:
            whole = (x + ROUNDER) - ROUNDER
            errors = fma(x - whole, x - whole, errors)
            store(rounded.as_bytes, (place, d), whole + bias)
        else:
            store(rounded.words, (place, d), x)
        d = advance(d, SHORT)
    return total(errors) * spacing**2
