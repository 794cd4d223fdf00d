"""Rows of which only the non-zeros are held, and the functions that take either kind of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from daskclust.maths.records import Array

# This is the dtype of sparse rows. A scorer is laid out for a dtype, and so learns of them by it.
SPARSE = np.dtype([("column", np.int32), ("value", np.float64)])

# This is an array of shape (n, p), or `SparseRows`.
Rows: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed rows, which are counted, sliced and taken as those of an array are.

    Unlike SciPy's matrices they have a length, fixed types for the kernels, and slices that copy
    no value.

    Attributes
    ----------
    values : float64 array of shape (size,)
    columns : int32 array of shape (size,)
        The column of each value. A row has no column twice, but they may come in any order.
    edges : int64 array of shape (n + 1,)
        Where each row's values begin, and where the last row's end.
    n_columns : int
    are_directions : bool
        Whether the rows have unit length. One with no value is then blank, and not a point at 0.
    """

    values: Array
    columns: Array
    edges: Array
    n_columns: int
    are_directions: bool = False

    dtype: ClassVar[np.dtype] = SPARSE
    itemsize: ClassVar[int] = SPARSE.itemsize

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From an array, or from a CSR matrix in which no row has a column twice."""
        if isinstance(matrix, np.ndarray):
            matrix = csr_array(matrix)
        return cls(
            np.ascontiguousarray(matrix.data[: matrix.nnz], float),
            np.ascontiguousarray(matrix.indices[: matrix.nnz], np.int32),
            matrix.indptr.astype(np.int64),
            matrix.shape[1],
        )

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Self:
        """The rows of all the parts, end to end. Some of them may be arrays."""
        parts = [part if isinstance(part, cls) else cls.of(part) for part in parts]
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        return cls(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.columns for part in parts]),
            lengths.cumsum(),
            parts[0].n_columns,
            any(part.are_directions for part in parts),
        )

    # As for an array

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def size(self) -> int:
        """The number of values that are held."""
        return len(self.values)

    def __getitem__(self, which: Any) -> Any:
        """Some rows; or, as `rows[:, columns]`, a dense array of fewer than all the columns."""
        if isinstance(which, tuple):
            rows, columns = which
            if isinstance(columns, slice):
                columns = np.arange(*columns.indices(self.n_columns))
            return self[rows]._in_columns(np.asarray(columns))
        if isinstance(which, slice) and which.step is None:
            start, stop, _ = which.indices(len(self))
            edges = self.edges[start : stop + 1]
            held = slice(edges[0], edges[-1])
            return self._with(held, edges - edges[0])
        return self.take(np.arange(len(self))[which])

    def take(self, positions: Array, axis: int = 0) -> Self:
        """The rows at these positions."""
        assert axis == 0, "only rows can be taken"
        lengths = self.edges[positions + 1] - self.edges[positions]
        edges = np.concatenate([[0], lengths.cumsum()])
        held = np.arange(edges[-1]) + np.repeat(self.edges[positions] - edges[:-1], lengths)
        return self._with(held, edges)

    def copy(self) -> Self:
        return replace(self, values=self.values.copy(), columns=self.columns.copy())

    def __array__(self, *args: Any, **options: Any) -> Array:
        raise TypeError("Sparse rows become an array only through `dense`.")

    # Their values

    @property
    def lengths(self) -> Array:
        """The number of values in each row."""
        return np.diff(self.edges)

    @property
    def is_blank(self) -> Array:
        """Whether each row has no direction."""
        return self.lengths == 0 if self.are_directions else np.zeros(len(self), bool)

    @cached_property
    def is_complete(self) -> Array:
        """Whether each row is a point with a finite value in every column."""
        is_complete = ~self.is_blank
        is_complete[self.rows_at(np.flatnonzero(~np.isfinite(self.values)))] = False
        return is_complete

    @np.errstate(over="ignore")
    def squares(self) -> Array:
        """The square of each row's length."""
        row_of_value = np.repeat(np.arange(len(self)), self.lengths)
        return np.bincount(row_of_value, self.values**2, len(self)).astype(float, copy=False)

    def rows_at(self, held: Array | np.integer) -> Any:
        """The row of the value at each of these positions."""
        return np.searchsorted(self.edges, held, "right") - 1

    def with_values(self, values: Array) -> Self:
        return replace(self, values=values)

    def without_zeros(self) -> Self:
        """The same rows, with no zero among the values that are held."""
        if self.values.all():
            return self
        held = np.flatnonzero(self.values)
        return self._with(held, np.searchsorted(held, self.edges))

    def matrix(self) -> csr_array:
        """The rows as SciPy's matrix, which shares their values."""
        return csr_array((self.values, self.columns, self.edges), self.shape)

    def _with(self, held: Array | slice, edges: Array) -> Self:
        return replace(self, values=self.values[held], columns=self.columns[held], edges=edges)

    def _in_columns(self, columns: Array) -> Rows:
        """The cells in these columns, of which none may come twice."""
        if columns.size == self.n_columns and (np.diff(columns) == 1).all():
            return self
        places = np.full(self.n_columns, -1, np.int32)
        places[columns] = np.arange(columns.size).reshape(columns.shape)
        held = np.flatnonzero(places.take(self.columns) >= 0)
        cells = np.zeros((len(self), columns.size))
        cells[self.rows_at(held), places[self.columns[held]]] = self.values[held]
        cells[self.is_blank] = np.nan
        return cells if columns.ndim else cells[:, 0]


def dense(rows: Rows) -> Array:
    """Rows as an array, in which a blank one is NaN. Wide ones must be few."""
    if not isinstance(rows, SparseRows):
        return rows
    cells = rows.matrix().toarray()
    cells[rows.is_blank] = np.nan
    return cells


def stacked(parts: Sequence[Rows]) -> Rows:
    """Rows end to end. They are sparse if any of the parts are."""
    if any(isinstance(part, SparseRows) for part in parts):
        return SparseRows.join(parts)
    return np.concatenate(parts)


def are_complete(rows: Rows) -> Array:
    """Whether each row has a finite value in every column."""
    if isinstance(rows, SparseRows):
        return rows.is_complete
    return np.isfinite(rows).all(axis=1)
