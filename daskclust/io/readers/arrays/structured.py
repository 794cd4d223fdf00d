"""Read structured arrays, and groups of one-dimensional arrays, as tables."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.readers.arrays.stored import StoredArray, kind_of, na_numbers
from daskclust.io.readers.judging.bad_cells import Cell
from daskclust.io.readers.judging.choice import ColumnChoice, choose_columns
from daskclust.io.readers.judging.column import Column
from daskclust.io.readers.judging.survey import TableSurvey
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables.cells import Notation, are_dates
from daskclust.io.readers.tables.frames import feature_bytes, open_pieces
from daskclust.io.readers.tables.pieces import bytes_per_row
from daskclust.io.readers.tables.totals import TotalColumns
from daskclust.io.readers.wording import listing, refusal

# Text is sampled at this many places in each file.
_SAMPLED_PLACES = 8
# This many rows are read at each place.
_ROWS_PER_PLACE = 2500

# This maps each column of a file to the array that holds it. Fields share their structured array.
Columns = Mapping[str, StoredArray]


@dataclass(frozen=True)
class _ArrayRows:
    """Consecutive rows of one file's columns. This is a `Piece`.

    The user's `na_numbers` are missing in the `features`, but not in the kept columns.
    """

    file: Location
    columns: Columns
    start: int
    n_rows: int
    kept_bytes: int = 0
    features: Collection[str] = ()
    na_numbers: Sequence[float] = ()

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        yield self.read(names)

    def read(self, names: Sequence[str]) -> pa.RecordBatch:
        """Return the named columns. A structured array is read once for all of its fields."""
        rows = (slice(self.start, self.start + self.n_rows),)
        values_by_array = {}
        columns = {}
        for name in names:
            array = self.columns[name]
            if array.name not in values_by_array:
                values_by_array[array.name] = array[rows]
            values = values_by_array[array.name]
            columns[name] = self._as_arrow(name, values[name] if values.dtype.names else values)
        return pa.record_batch(columns)

    def _as_arrow(self, name: str, values: np.ndarray) -> pa.Array:
        kind = kind_of(values.dtype)
        if kind == "text":
            return pa.array(values.tolist()).cast(pa.string())
        if kind != "number":
            return pa.array(values)
        marks = self.na_numbers if name in self.features else ()
        decoder = replace(self.columns[name], dtype=values.dtype).decoder(marks)
        decoded = decoder(values)
        if decoder.masks and not decoder.is_packed:
            # The stored values are masked, because the decoded floats would round a key.
            return pa.array(values.astype(decoder.stored), mask=np.isnan(decoded))
        return pa.array(decoded)


def open_structured(arrays_by_file: list[list[StoredArray]], options: Options) -> OpenedInput:
    """Open files as one table. Each has one structured array, or an array for each column."""
    options.allow_only("a table of arrays", "keep", "variable", "na_values")
    survey = TableSurvey(options)
    columns_by_file = [_survey_file(survey, arrays) for arrays in arrays_by_file]
    choice = choose_columns(survey)
    dtype = _feature_dtype(columns_by_file, choice.numbers)
    pieces = []
    for columns in columns_by_file:
        pieces += _cut_file(columns, choice, dtype, options)
    if not pieces:
        raise ValueError(f"{survey.first_file}: no rows of data.")
    first_row = _ArrayRows(pieces[0].file, pieces[0].columns, start=0, n_rows=1)
    kept_types = {field.name: field.type for field in first_row.read(options.keep).schema}
    totals = TotalColumns(options.total, Notation(na_values=options.na_values))
    return open_pieces(pieces, choice, dtype, kept_types, Notation(), totals)


def _survey_file(survey: TableSurvey, arrays: list[StoredArray]) -> Columns:
    """Add one file to the survey, and return its columns."""
    file = arrays[0].file
    shape = arrays[0].shape
    if len(shape) != 1:
        raise ValueError(
            f"{file}: a structured array must have one dimension, not the shape {shape}."
        )
    names = []
    columns = {}
    for array in arrays:
        for name in array.dtype.names or [array.short_name]:
            names.append(name)
            columns[name] = array
    candidates = survey.add_file(file, names)
    for name in candidates:
        dtype = _dtype_of(name, columns)
        survey.column(name).note_type(kind_of(dtype), Cell(file), is_boolean=dtype.kind == "b")
    if not survey.named:
        aligned = {name: columns[name] for name in candidates if columns[name].shape == shape}
        _sample_text(survey, file, aligned, n_rows=shape[0])
    return columns


def _sample_text(survey: TableSurvey, file: Location, columns: Columns, n_rows: int) -> None:
    """Show the survey text from all over a file."""
    surveyed = map(survey.column, columns)
    texts = [column for column in surveyed if column.is_text and column.may_be_category]
    stride = max(n_rows // _SAMPLED_PLACES, _ROWS_PER_PLACE)
    for start in range(0, n_rows, stride):
        rows = _ArrayRows(file, columns, start, min(_ROWS_PER_PLACE, n_rows - start))
        for column in texts:
            _survey_text(column, rows)


def _survey_text(column: Column, rows: _ArrayRows) -> None:
    try:
        cells = rows.read([column.name])[column.name]
    except pa.ArrowException:
        # These are bytes that are not UTF-8, or objects of another kind.
        column.reason_to_leave_out = "binary"
        return
    if are_dates(cells):
        column.note_type("date", Cell(rows.file))
        column.reason_to_leave_out = "date"
    column.count_values(cells, Notation(), typed=True)


def _feature_dtype(columns_by_file: list[Columns], numbers: list[str]) -> np.dtype:
    """Return float32 if that holds all the numeric features exactly, or else float64."""
    dtypes = [_dtype_of(name, columns) for columns in columns_by_file for name in numbers]
    if dtypes and all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes):
        return np.dtype("float32")
    return np.dtype("float64")


def _cut_file(
    columns: Columns, choice: ColumnChoice, dtype: np.dtype, options: Options
) -> list[_ArrayRows]:
    """Cut the rows of one file into pieces that each fit in a chunk."""
    used = {name: columns[name] for name in (*choice.features, *options.keep, *options.total)}
    first = next(iter(used.values()))
    if any(array.shape != first.shape for array in used.values()):
        raise refusal(
            f"{first.file}: the arrays {listing(used)} differ in length. Choose one with ",
            Parameter("variable"),
            ", or some of equal length with ",
            Parameter("columns"),
            ".",
        )
    n_rows = first.shape[0]
    first_rows = _ArrayRows(first.file, used, start=0, n_rows=min(n_rows, sizes.FIRST_ROWS))
    kept_bytes = bytes_per_row([first_rows.read(options.keep)], options.keep)
    # A structured array is read with all of its fields, so a stored row may be the larger.
    row_bytes = max(feature_bytes(choice, dtype) + kept_bytes, first.dtype.itemsize)
    piece_rows = max(sizes.CHUNK_BYTES // row_bytes, 1)
    return [
        _ArrayRows(
            file=first.file,
            columns=used,
            start=start,
            n_rows=min(piece_rows, n_rows - start),
            kept_bytes=kept_bytes,
            features=choice.numbers,
            na_numbers=na_numbers(options),
        )
        for start in range(0, n_rows, piece_rows)
    ]


def _dtype_of(name: str, columns: Columns) -> np.dtype:
    dtype = columns[name].dtype
    return dtype[name] if dtype.names else dtype
