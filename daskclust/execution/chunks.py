"""Blocks, which are what a source stores, and the chunks into which they are cut for kernels."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from daskclust.common.messages import Message, Parameter
from daskclust.execution.categories import WithKeys, without_numbers
from daskclust.kernels.hashing import checksum
from daskclust.kernels.sparse import sparse_rows
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import SPARSE, Rows, SparseRows

# A pandas DataFrame, a sparse matrix, or an array whose last axis holds the columns.
Block: TypeAlias = Any

# The most values in a chunk. That bounds every temporary array, however large a block is. From
# 32 MiB, malloc would map fresh pages for each one.
CHUNK_VALUES = 4_000_000

# malloc also maps smaller arrays anew, until one as large has been freed. Without this line, the
# steps of a new process would take a fifth longer.
np.empty(8 * CHUNK_VALUES, np.uint8)

# A sparse matrix of up to this many columns is as cheap in dense chunks, which every method takes.
NARROW_COLUMNS = 100
# What a kernel keeps for each sparse row takes about as much memory as this many non-zeros.
ROW_OVERHEAD = 4


class BadRow(ValueError):
    """A row that cannot be used. The arguments are its position in its chunk, and a complaint."""

    @property
    def position(self) -> int:
        return self.args[0]

    @property
    def complaint(self) -> str:
        """What is wrong, as the rest of a sentence that begins with the row's name."""
        return self.args[1]

    def __str__(self) -> str:
        return f"A row {self.complaint}"


@dataclass(frozen=True)
class Numbering:
    """The numbers of a block's rows. A raster's pixels count in reading order, whatever its tiles.

    Attributes
    ----------
    corner : tuple of int
        The number of the block's first row, or the place of a tile's first pixel.
    shape, whole : tuple of int
        The shapes of a tile and of its raster. They are empty for a run of rows.
    skip : int
        The number of the block's rows that come before position 0.
    """

    corner: tuple[int, ...]
    shape: tuple[int, ...] = ()
    whole: tuple[int, ...] = ()
    skip: int = 0

    def __getitem__(self, positions: Any) -> Any:
        """The number of the row at a position, or the numbers at an array of positions."""
        if not self.shape:
            return positions + (self.corner[0] + self.skip)
        in_tile = np.unravel_index(positions + self.skip, self.shape)
        in_raster = tuple(map(np.add, in_tile, self.corner))
        return np.ravel_multi_index(in_raster, self.whole)

    def after(self, skip: int) -> "Numbering":
        """The numbers of the rows that follow the block's first `skip`."""
        return Numbering(self.corner, self.shape, self.whole, skip)


class Fingerprint(NamedTuple):
    """What tells whether a chunk is the one that an earlier pass read."""

    length: int
    values_checksum: int
    weights_checksum: int


@dataclass
class Chunk:
    """Rows as the kernels take them.

    Attributes
    ----------
    values : array of shape (n, p), or SparseRows
        An array is contiguous, and float32 or float64.
    weights : array of shape (n,), or None
    row_numbers : Numbering
    number : int
        The chunk's position among all the chunks.
    untransformed : array, or None
        The values before the layout's transform, if it has one.
    stored : DataFrame, or None
        The rows as their table holds them, if it has categories.
    """

    values: Rows
    weights: Array | None
    row_numbers: Numbering
    number: int = 0
    untransformed: Rows | None = None
    stored: Block = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def raw(self) -> Rows:
        """The values as the source holds them, before any transform."""
        return self.values if self.untransformed is None else self.untransformed

    @cached_property
    def checksum(self) -> int:
        """The values' checksum. A kernel that reads them anyway may set it, to spare a read."""
        return _checksum(self.values)

    @property
    def fingerprint(self) -> Fingerprint:
        # A transform may round differently on another worker's processor, so the values are
        # checked as they were before it.
        of_values = self.checksum if self.untransformed is None else _checksum(self.untransformed)
        of_weights = 0 if self.weights is None else checksum(self.weights)
        return Fingerprint(len(self), of_values, of_weights)

    def weights_at(self, positions: Array) -> Array:
        return np.ones(len(positions)) if self.weights is None else self.weights[positions]

    def usable_weights(self) -> Array:
        """Each row's weight, or 0 where a value is missing."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        if isinstance(self.values, SparseRows):
            return weights * self.values.is_complete
        finite = np.isfinite(self.values)
        if finite.all():
            return weights
        return weights * finite.all(axis=1)

    def last_position(self, row: int) -> int:
        """The position of the last row whose number is at most `row`, or -1."""
        if not self.row_numbers.shape:
            return max(-1, min(int(row) - self.row_numbers[0], len(self)))
        return bisect_right(range(len(self)), row, key=self.row_numbers.__getitem__) - 1


def _checksum(rows: Rows) -> int:
    if not isinstance(rows, SparseRows):
        return checksum(rows)
    parts = [checksum(array) for array in (rows.values, rows.columns, rows.edges)]
    return checksum(np.array(parts, np.uint64))


def _as_csr(block: Block) -> Any:
    return block.tocsr()


@dataclass(frozen=True)
class FromSparse:
    """The `convert` of blocks that hold sparse rows. `matrix_of` gives a block's CSR matrix."""

    matrix_of: Callable[[Block], Any] = _as_csr

    def __call__(self, rows: Block) -> Array:
        return self.matrix_of(rows).toarray()


@dataclass(frozen=True)
class Layout:
    """How to make chunks of a block.

    Attributes
    ----------
    n_columns : int
    dtype : numpy.dtype
        The type in which the values are read.
    select : list of str, optional
        The columns to take from a DataFrame of plain numbers.
    convert : callable, optional
        Makes an array of some rows of a block that is not plain numbers: a sparse matrix, or a
        DataFrame with vectors, decimals or categories. It gets a chunk at a time.
    transform : callable, optional
        Is applied to each chunk's values, and returns an array with the same rows.
    result_dtype : dtype, optional
        The type of that array, if it is not `dtype`.
    na_numbers : tuple of float, optional
        The numbers that stand for a missing cell. They become NaN before the transform.
    stays_sparse : bool
        Whether the chunks of sparse blocks hold `SparseRows`, which the transform must then take.
    """

    n_columns: int
    dtype: np.dtype
    select: list[str] | None = None
    convert: Callable[[Block], Array] | None = None
    transform: Callable[[Rows], Rows] | None = None
    result_dtype: DTypeLike | None = None
    na_numbers: tuple[float, ...] = ()
    stays_sparse: bool = False

    @property
    def row_dtype(self) -> np.dtype:
        """The type of the values that the kernels get."""
        if self.stays_sparse:
            return SPARSE
        if self.transform is None or self.result_dtype is None:
            return self.dtype
        return np.dtype(self.result_dtype)

    @property
    def is_sparse(self) -> bool:
        """Whether the blocks hold sparse rows, whatever the chunks do."""
        return isinstance(self.convert, FromSparse)

    @property
    def is_wide_sparse(self) -> bool:
        """Whether dense chunks would cost far more than the blocks' non-zeros."""
        return self.is_sparse and self.n_columns > NARROW_COLUMNS

    def values_in(self, block: Block) -> int:
        """The number of values that the chunks of a block in memory need to hold."""
        if self.is_wide_sparse:
            return self._matrix_of(block).nnz + ROW_OVERHEAD * self.length(block)
        return self.length(block) * self.n_columns

    def length(self, block: Block) -> int:
        return int(prod(block.shape[:-1]))

    def take(self, block: Block, positions: Array) -> Block:
        """Some of a block's rows, as a block."""
        if is_table(block):
            return block.iloc[positions]
        if hasattr(block, "tocsr"):
            return block.tocsr()[positions]
        return block[np.unravel_index(positions, block.shape[:-1])]

    def chunks(
        self, block: Block, weights: Any, row_numbers: Numbering, number: int = 0
    ) -> Iterator[Chunk]:
        """Cut a block and its weights, if it has any, into chunks. The first one gets `number`."""
        n_rows = self.length(block)
        if weights is not None:
            weights = _checked_weights(weights, n_rows)
        if not n_rows:
            return
        rows = self._rows_to_slice(block, n_rows)
        starts = self._chunk_starts(rows, n_rows)
        for chunk_number, (start, stop) in enumerate(pairwise([*starts, n_rows]), number):
            part = slice(start, stop)
            chunk_weights = None if weights is None else weights[part]
            yield self._chunk(rows[part], chunk_weights, row_numbers.after(start), chunk_number)

    def _chunk_starts(self, rows: Any, n_rows: int) -> Sequence[int]:
        if not self.stays_sparse:
            return range(0, n_rows, max(CHUNK_VALUES // self.n_columns, 1))
        if rows.size + ROW_OVERHEAD * n_rows <= CHUNK_VALUES:
            return [0]
        values_before = rows.edges[:-1] + ROW_OVERHEAD * np.arange(n_rows)
        _, starts = np.unique(values_before // CHUNK_VALUES, return_index=True)
        return starts.tolist()

    def _matrix_of(self, block: Block) -> Any:
        assert isinstance(self.convert, FromSparse)
        return self.convert.matrix_of(block)

    def _rows_to_slice(self, block: Block, n_rows: int) -> Any:
        """The block as an object whose slices are runs of its rows."""
        if self.stays_sparse:
            matrix = self._matrix_of(block)
            self._check_width(matrix)
            return sparse_rows(matrix)
        if self.convert is not None and isinstance(block, np.ndarray):
            return block.reshape(n_rows, -1)
        if self.convert is not None:
            return block.iloc if is_table(block) else block.tocsr()
        if self.select is not None and list(block.columns) != self.select:
            block = block[self.select]
        self._check_width(block)
        return block.iloc if is_table(block) else block.reshape(n_rows, self.n_columns)

    def _check_width(self, block: Block) -> None:
        if block.shape[-1] != self.n_columns:
            raise ValueError(
                f"A chunk has {block.shape[-1]} columns, but the data declares {self.n_columns}."
            )

    def _chunk(
        self, rows: Block, weights: Array | None, row_numbers: Numbering, number: int
    ) -> Chunk:
        if self.stays_sparse:
            rows = rows.with_values(without_numbers(rows.values, self.na_numbers))
            if self.transform is None:
                return Chunk(rows, weights, row_numbers, number)
            return Chunk(self.transform(rows), weights, row_numbers, number, untransformed=rows)
        numbers = rows if self.convert is None else self.convert(rows)
        values = without_numbers(_as_array(numbers, self.dtype), self.na_numbers)
        chunk = Chunk(values, weights, row_numbers, number)
        if isinstance(self.convert, WithKeys):
            chunk.stored = rows
        if self.transform is not None:
            chunk.untransformed = chunk.values
            chunk.values = np.ascontiguousarray(self.transform(chunk.values), self.row_dtype)
        return chunk


def is_table(data: Any) -> bool:
    """Whether this is a DataFrame or the like. Asking so spares the import of pandas."""
    return hasattr(data, "iloc")


def array_layout(array: Any) -> Layout:
    """The layout of a dense array, lazy or not."""
    return Layout(array.shape[-1], working_dtype([array.dtype]))


def sparse_layout(matrix: Any) -> Layout:
    """The layout of a sparse matrix, lazy or not, whose chunks are dense until `stays_sparse`."""
    return Layout(matrix.shape[1], working_dtype([matrix.dtype]), convert=FromSparse())


def table_layout(frame: Any, select: list[str] | None = None) -> Layout:
    """The layout of a DataFrame, lazy or not, whose columns `select` are plain numbers.

    The default is all the columns. They are taken by name only if all their names are text.
    """
    columns = frame.columns.tolist()
    dtypes = frame.dtypes.tolist()
    if select is not None:
        dtype_of = dict(zip(columns, dtypes, strict=True))
        columns = list(select)
        dtypes = [dtype_of[name] for name in select]
    is_named = all(isinstance(name, str) for name in columns)
    return Layout(len(dtypes), working_dtype(dtypes), select=columns if is_named else None)


def working_dtype(dtypes: list[Any]) -> np.dtype:
    """float32 if that holds every value of these types exactly, and otherwise float64."""
    plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
    small = all(isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float32) for dtype in plain)
    return np.dtype(np.float32 if small else np.float64)


def _as_array(data: Any, dtype: np.dtype) -> Array:
    """A contiguous array, with NaN for each missing or masked value."""
    if is_table(data):
        data = data.to_numpy(dtype, na_value=np.nan)
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(dtype), np.nan)
    return np.ascontiguousarray(data, dtype)


def _checked_weights(weights: Any, n_rows: int) -> Array:
    values = _as_array(weights, np.dtype(float)).ravel()
    if len(values) != n_rows:
        problem = f" has {len(values)} values for a chunk of {n_rows} rows. Give one weight a row."
        raise ValueError(Message(Parameter("sample_weight"), problem))
    return values
