"""One Parquet or CSV file from a lazy table."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from daskclust import __version__
from daskclust.io.writers.streaming import streamed

# A spreadsheet runs a cell that begins like this as a formula.
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
# But a sign that stands before a number, or alone, is no formula.
_SIGNED_NUMBER = r"^ *[-+]([\d.,]+([eE][-+]?\d+)?)? *$"


def write_table(
    table: Any, file: IO[bytes], format: str, *, on_chunk: Callable[[Any], object] | None = None
) -> None:
    """Write a lazy table in row order, a chunk at a time.

    Parameters
    ----------
    table : Dask DataFrame or Dask array
        A structured array's fields are the columns; a 2-D array's are x0, x1, ...
    file : binary file
    format : {"parquet", "csv"}
    on_chunk : callable, optional
        Called with each chunk.
    """
    with streamed(table, on_chunk) as chunks:
        write_chunks(chunks, file, format)


def write_chunks(
    chunks: Iterator[Any],
    file: IO[bytes],
    format: str,
    index: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write pandas DataFrames or arrays, which are in memory, as `write_table` does.

    With `index`, a DataFrame's index is saved: in Parquet so that pandas restores it, and in CSV if
    it has a name. Only Parquet has a place for the `metadata`.
    """
    parts = arrow_tables(chunks, format, index)
    first = next(parts)
    schema = first.schema.with_metadata({**first.schema.metadata, **(metadata or {})})
    open_writer = {"parquet": _parquet_writer, "csv": _csv_writer}[format]
    with open_writer(file, schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def arrow_tables(chunks: Iterator[Any], format: str, index: bool) -> Iterator[pa.Table]:
    """The chunks as tables of one schema. The parameters are those of `write_chunks`."""
    parts = _without_empty_parts(_to_arrow(chunk, format, index) for chunk in chunks)
    schema = None
    for part in parts:
        if schema is None:
            schema = _common_schema(part.schema)
        yield part.cast(schema)


def _to_arrow(chunk: Any, format: str, index: bool) -> pa.Table:
    if isinstance(chunk, np.ndarray):
        return _table_of_array(chunk)
    if format == "csv":
        return _table_for_csv(chunk, index)
    return _table_for_parquet(chunk, index)


def _table_of_array(array: np.ndarray) -> pa.Table:
    if array.dtype.names:
        columns = {name: array[name] for name in array.dtype.names}
    else:
        columns = {f"x{position}": column for position, column in enumerate(array.T)}
    # `from_pandas` makes each NaN a missing value.
    arrays = [
        pa.array(np.ascontiguousarray(column), from_pandas=True) for column in columns.values()
    ]
    return pa.table(arrays, names=list(columns))


def _table_for_parquet(frame: Any, index: bool) -> pa.Table:
    table = pa.Table.from_pandas(frame, preserve_index=index)
    if not index:
        return table.replace_schema_metadata(None)
    # pandas is told of the index alone, so that it reads the columns as those of any other writer.
    metadata = table.schema.pandas_metadata
    metadata["columns"] = [
        column
        for column in metadata["columns"]
        if column["field_name"] in metadata["index_columns"]
    ]
    return table.replace_schema_metadata({"pandas": json.dumps(metadata)})


def _table_for_csv(frame: Any, index: bool) -> pa.Table:
    has_own_names = all(name is not None and name not in frame for name in frame.index.names)
    if index and has_own_names:
        frame = frame.reset_index()
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return pa.table([_as_csv_cells(column) for column in table.columns], names=table.column_names)


def _as_csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """A column in a type that CSV can hold, with no text that a spreadsheet would run."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        column = _as_python_prints(column)
    if "binary" in str(column.type):
        column = _decoded(column)
    if "string" in str(column.type):
        return _without_formulas(column.cast(pa.string()))
    return column


def _as_python_prints(column: pa.ChunkedArray) -> pa.Array:
    cells = column.to_pandas() if isinstance(column.type, pa.ExtensionType) else column.to_pylist()
    are_valid = column.is_valid().to_pylist()
    texts = [str(cell) if valid else None for cell, valid in zip(cells, are_valid, strict=True)]
    return pa.array(texts, pa.string())


def _decoded(column: pa.ChunkedArray) -> pa.Array:
    """Bytes as text. Each byte that is not UTF-8 is escaped, as Python escapes it."""
    cells = column.to_pylist()
    texts = [None if cell is None else cell.decode(errors="backslashreplace") for cell in cells]
    return pa.array(texts, pa.string())


def _without_formulas(texts: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Put an apostrophe before each formula, which makes a spreadsheet show it as text."""
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)


def without_apostrophes(texts: pa.Array) -> pa.Array:
    """The cells of a CSV file that `write_chunks` wrote, with its formulas as they were."""
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    rest = pc.utf8_slice_codeunits(texts, 1)
    was_added = pc.equal(_without_formulas(rest), texts)
    return pc.if_else(was_added, rest, texts)


def _without_empty_parts(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Drop empty parts, whose column types are guesses, unless there is nothing else."""
    any_rows = False
    for part in parts:
        if len(part):
            any_rows = True
            yield part
    if not any_rows:
        yield part


def _common_schema(schema: pa.Schema) -> pa.Schema:
    """The first part's schema, in types that later parts will fit too."""
    fields = [(field.name, _common_type(field.type)) for field in schema]
    metadata = (schema.metadata or {}) | {b"daskclust": __version__}
    return pa.schema(fields, metadata)


def _common_type(data_type: pa.DataType) -> pa.DataType:
    # Later parts may have other categories, and text in a column that is empty in this one.
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return pa.string() if pa.types.is_null(data_type) else data_type


def dictionary_columns(schema: pa.Schema) -> list[str]:
    """The columns on which Parquet is to try a dictionary. It then tries none within a list."""
    # Trying a dictionary on real numbers takes most of the time of writing them, and saves nothing.
    return [field.name for field in schema if not pa.types.is_floating(field.type)]


def _parquet_writer(file: IO[bytes], schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=dictionary_columns(schema))


def _csv_writer(file: IO[bytes], schema: pa.Schema) -> pyarrow.csv.CSVWriter:
    # The header is written here, since Arrow would quote every name.
    names = _as_csv_cells(pa.array(schema.names)).to_pylist()
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    file.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False)
    return pyarrow.csv.CSVWriter(file, schema, write_options=options)
