"""Load one chunk of a table as a pandas DataFrame. This runs on the workers, in every pass."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.dataframe.utils import UNKNOWN_CATEGORIES

from daskclust.io.readers.judging.prose import LONGEST_TEXT
from daskclust.io.readers.opened import READING, total_column
from daskclust.io.readers.tables.cells import CATEGORY, Notation, as_category
from daskclust.io.readers.tables.pieces import AS_CATEGORY, AS_WRITTEN, Piece
from daskclust.io.readers.tables.totals import TotalColumns

# From version 3, pandas copies only on writing, and warns if it is told not to copy.
_NO_COPY: dict[str, Any] = {"copy": False} if pd.__version__.startswith("2.") else {}
# Each chunk has categories of its own. Dask writes Parquet with codes as wide as those of the empty
# frame that describes the chunks, so that frame gets enough categories to need 16 bits.
_UNKNOWN_CATEGORY = pd.CategoricalDtype(
    [UNKNOWN_CATEGORIES, *(f"{UNKNOWN_CATEGORIES}{i}" for i in range(2**7))]
)


class IndexLevel(NamedTuple):
    """A stored column that labels the rows, and the name that it has in the index."""

    column: str
    type: pa.DataType
    name: str | None


@dataclass(frozen=True, repr=False)
class Chunk:
    """The pieces of one partition.

    Attributes
    ----------
    pieces : tuple of Piece
        The pieces, in order.
    start : int
        The position of its first row in the table.
    row_numbers : tuple of range
        Its index, unless columns label the rows.
    """

    pieces: tuple[Piece, ...] = ()
    start: int = 0
    row_numbers: tuple[range, ...] = ()

    def __dask_tokenize__(self) -> int:
        return self.start


class _Cells(NamedTuple):
    """The cells of a chunk, while they are being read."""

    # This has one row for each feature: pandas then hands it to NumPy without a copy.
    numbers: np.ndarray
    # These hold an array for each batch: the kept and index columns, and the categories.
    stored: dict[str, list[pa.Array]]
    categories: dict[str, list[pa.Array]]
    # These are the columns to sum, other than those that are among the numbers.
    totals: dict[str, np.ndarray]


@dataclass(frozen=True, repr=False)
class ChunkLoader:
    """Makes a frame of a chunk's kept columns, numbers and categories, in that order.

    Attributes
    ----------
    numbers, categories : sequence of str
        The features of either kind.
    dtype : numpy.dtype
        The type of all the numbers.
    kept_types : mapping
        The columns that keep their stored values, with their types.
    index : sequence of IndexLevel
        The columns that label the rows, if any do.
    notation : Notation
        It holds the user's missing values.
    reading : dict
        As in `OpenedInput`.
    totals : TotalColumns
        The columns to sum, which come last.
    shortened : tuple of str
        The kept columns of text of which only the start is loaded.
    token : str
        What Dask knows the table by. It is new each time, since files may be rewritten between two
        calls of `read`.
    """

    numbers: Sequence[str]
    categories: Sequence[str]
    dtype: np.dtype
    kept_types: Mapping[str, pa.DataType]
    index: Sequence[IndexLevel]
    notation: Notation
    reading: dict[str, Any]
    totals: TotalColumns = field(default_factory=TotalColumns)
    shortened: tuple[str, ...] = ()
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> tuple[str, ...]:
        totals = map(total_column, self.totals.names)
        return self.token, repr(self.shortened), *self.kept_types, *totals

    def __call__(self, chunk: Chunk) -> pd.DataFrame:
        cells = self._read(chunk)
        for number in self.notation.na_numbers:
            cells.numbers[cells.numbers == number] = np.nan
        stored = {
            name: pa.chunked_array(cells.stored[name], type_)
            for name, type_ in self._stored_types.items()
        }
        index = self._stored_index(stored) if self.index else _numbered_index(chunk.row_numbers)
        frame = pd.DataFrame(cells.numbers.T, index, list(self.numbers), copy=False)
        self._insert_kept(frame, stored)
        if self.categories:
            categories = {name: _categorical(parts) for name, parts in cells.categories.items()}
            frame = pd.concat([frame, pd.DataFrame(categories, frame.index)], axis=1, **_NO_COPY)
        for name in self.totals.names:
            frame[total_column(name)] = self._to_sum(cells, name)
        if self.reading:
            frame.attrs[READING] = self.reading
        return frame

    def check_totals(self, piece: Piece) -> None:
        """Raise if a column to sum starts with other things than numbers. That spares a fit."""
        for name in self._other_totals:
            for batch in islice(piece.batches([name]), 1):
                self.totals.numbers(name, _column_in_form(batch, name, AS_WRITTEN))

    @property
    def _other_totals(self) -> list[str]:
        return [name for name in self.totals.names if name not in self.numbers]

    def _to_sum(self, cells: _Cells, name: str) -> np.ndarray:
        if name in cells.totals:
            return cells.totals[name]
        return cells.numbers[self.numbers.index(name)].astype(float)

    @property
    def _stored_types(self) -> dict[str, pa.DataType]:
        return {**self.kept_types, **{level.column: level.type for level in self.index}}

    def _read(self, chunk: Chunk) -> _Cells:
        n_rows = sum(piece.n_rows for piece in chunk.pieces)
        cells = _Cells(
            numbers=np.empty((len(self.numbers), n_rows), self.dtype),
            stored={name: [] for name in self._stored_types},
            categories={name: [] for name in self.categories},
            totals={name: np.empty(n_rows) for name in self._other_totals},
        )
        needed = list(
            dict.fromkeys([*cells.stored, *self.numbers, *self.categories, *cells.totals])
        )
        n_read = 0
        for piece in chunk.pieces:
            expected = n_read + piece.n_rows
            for batch in piece.batches(needed):
                self._add_batch(cells, batch, n_read)
                n_read += len(batch)
            if n_read != expected:
                raise piece.file.changed()
        return cells

    def _add_batch(self, cells: _Cells, batch: pa.RecordBatch, start: int) -> None:
        rows = slice(start, start + len(batch))
        for numbers, name in zip(cells.numbers, self.numbers, strict=True):
            numbers[rows] = _as_floats(batch[name], self.dtype)
        for name, type_ in self._stored_types.items():
            column = _column_in_form(batch, name, AS_WRITTEN).cast(type_)
            if name in self.shortened:
                column = pc.utf8_slice_codeunits(column, 0, LONGEST_TEXT)
            cells.stored[name].append(column)
        for name in self.categories:
            column = _column_in_form(batch, name, AS_CATEGORY)
            cells.categories[name].append(as_category(column, self.notation))
        for name, numbers in cells.totals.items():
            numbers[rows] = self.totals.numbers(name, _column_in_form(batch, name, AS_WRITTEN))

    def _insert_kept(self, frame: pd.DataFrame, stored: Mapping[str, pa.ChunkedArray]) -> None:
        """Put the kept columns first. One that is also a feature takes the place of its floats."""
        position = 0
        for name in self.kept_types:
            column = stored[name]
            if name in self.numbers:
                if self.notation.na_numbers:
                    # A fit reads this column, and must find the user's values missing in it too.
                    column = pc.if_else(frame[name].isna().to_numpy(), None, column)
                frame[name] = pd.arrays.ArrowExtensionArray(column)
            else:
                frame.insert(position, name, pd.arrays.ArrowExtensionArray(column))
                position += 1

    def _stored_index(self, stored: Mapping[str, pa.ChunkedArray]) -> pd.Index:
        # pandas refuses to merge or group on a name that both a column and the index have.
        columns = {*self.kept_types, *self.numbers, *self.categories}
        names = [None if level.name in columns else level.name for level in self.index]
        levels = [pd.Index(stored[level.column].to_pandas()) for level in self.index]
        if len(levels) == 1:
            return levels[0].rename(names[0])
        return pd.MultiIndex.from_arrays(levels, names=names)


def _numbered_index(row_numbers: Sequence[range]) -> pd.Index:
    if not row_numbers:
        return pd.RangeIndex(0)
    first, *rest = map(pd.RangeIndex.from_range, row_numbers)
    return first.append(rest) if rest else first


def _column_in_form(batch: pa.RecordBatch, name: str, form: str) -> pa.Array:
    """Return a column `AS_WRITTEN` or `AS_CATEGORY` if the batch has that form, or else as is."""
    if batch.schema.get_field_index(name + form) >= 0:
        return batch[name + form]
    return batch[name]


def _as_floats(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast of a decimal can miss the nearest double.
        column = column.cast(pa.string())
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.from_numpy_dtype(dtype), safe=False)
    return column.to_numpy(zero_copy_only=False)


def _categorical(parts: list[pa.Array]) -> pd.Categorical:
    if not parts:
        return pd.Categorical([], dtype=_UNKNOWN_CATEGORY)
    column = pa.chunked_array(parts, CATEGORY).unify_dictionaries()
    values = column.chunk(0).dictionary
    # The codes are joined in the narrow type that pandas would choose, and so copied only once.
    code_type = np.min_scalar_type(-len(values) - 2)
    codes = np.concatenate(
        [_codes(part) for part in column.chunks], dtype=code_type, casting="unsafe"
    )
    return pd.Categorical.from_codes(codes, pd.Index(values.to_pandas()), validate=False)


def _codes(part: pa.DictionaryArray) -> np.ndarray:
    """Return the codes of a category, with pandas' -1 for a missing cell."""
    indices = part.indices.fill_null(-1) if part.null_count else part.indices
    return indices.to_numpy()
