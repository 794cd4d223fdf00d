"""Operations on a tile that several scorers share.

A tile holds a few rows, transposed. The lanes of a vector then run across rows, so that data with
any number of columns fills them, and a row's result never depends on its neighbours.
"""

from daskclust.kernels.jit import inlined
from daskclust.kernels.simd import SHORT, Vector, advance, fill, fma, load, store, transpose
from daskclust.maths.records import Array

FourVectors = tuple[Vector, Vector, Vector, Vector]


@inlined
def fill_tile(X: Array, start: int, first_column: int, tile: Array) -> None:
    """Transpose the rows from `start` into `tile`: `len(tile)` columns, from `first_column` on.

    Columns are written eight at a time, so the memory behind `tile` must be padded for that.
    """
    d = 0
    while d < len(tile):
        for lane in range(0, tile.shape[1], SHORT):
            transpose(X, (start + lane, first_column + d), tile, (d, lane))
        d = advance(d, SHORT)


@inlined
def four_products(tile: Array, center: Array, block: Array, n_columns: int) -> FourVectors:
    """The dot products of the tile's residuals from `center` with the four rows in `block`.

    Only the first `n_columns` count, which spares the zeros of a triangular matrix.
    """
    sum0 = sum1 = sum2 = sum3 = fill(tile, 0)
    d = 0
    while d < n_columns:
        residual = load(tile, (d, 0)) - center[d]
        sum0 = fma(residual, block[d, 0], sum0)
        sum1 = fma(residual, block[d, 1], sum1)
        sum2 = fma(residual, block[d, 2], sum2)
        sum3 = fma(residual, block[d, 3], sum3)
        d = advance(d, 1)
    return sum0, sum1, sum2, sum3


@inlined
def add_four_squares(vectors: FourVectors, squares: Vector) -> Vector:
    """`squares` plus the squares of four vectors."""
    squares = fma(vectors[3], vectors[3], squares)
    squares = fma(vectors[2], vectors[2], squares)
    squares = fma(vectors[1], vectors[1], squares)
    return fma(vectors[0], vectors[0], squares)


@inlined
def store_four(array: Array, top: int, vectors: FourVectors) -> None:
    """Store four vectors in the array's rows from `top` on."""
    store(array, (top, 0), vectors[0])
    store(array, (top + 1, 0), vectors[1])
    store(array, (top + 2, 0), vectors[2])
    store(array, (top + 3, 0), vectors[3])
