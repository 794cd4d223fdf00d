"""One Parquet or CSV file from a lazy table."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from daskclust import __version__
from daskclust.io.writers.streaming import streamed

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_NUMBER = r"^ *[-+]([\d.,]+([eE][-+]?\d+)?)? *$"  # a sign before a number, or alone, is no formula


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


def write_chunks(chunks: Iterator[Any], file: IO[bytes], format: str, index: bool = False) -> None:
    """Write pandas DataFrames or arrays, which are in memory, as `write_table` does.

    With `index`, a DataFrame's index is saved: in Parquet so that pandas restores it, and in CSV if it has a name.
    """
    parts = _from_first_rows(_to_arrow(chunk, format, index) for chunk in chunks)
    first = next(parts)
    schema = _common_schema(first.schema)
    with {"parquet": _parquet_writer, "csv": _csv_writer}[format](file, schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part.cast(schema))


def _to_arrow(chunk: Any, format: str, index: bool) -> pa.Table:
    if not isinstance(chunk, np.ndarray):
        if format == "csv":
            named = index and all(
                name is not None and name not in chunk for name in chunk.index.names
            )
            table = pa.Table.from_pandas(
                chunk.reset_index() if named else chunk, preserve_index=False
            )
            return pa.table(list(map(_as_csv_cells, table.columns)), names=table.column_names)
        table = pa.Table.from_pandas(chunk, preserve_index=index)
        # pandas is told of the index alone, so that it reads the columns as it does those of any other writer.
        described = table.schema.pandas_metadata
        described["columns"] = [
            c for c in described["columns"] if c["field_name"] in described["index_columns"]
        ]
        return table.replace_schema_metadata({"pandas": json.dumps(described)} if index else None)
    names = chunk.dtype.names or [f"x{j}" for j in range(chunk.shape[1])]
    columns = [chunk[name] for name in names] if chunk.dtype.names else chunk.T
    return pa.table(
        [pa.array(np.ascontiguousarray(c), from_pandas=True) for c in columns], names=names
    )


def _as_csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """A column in a type that CSV can hold, with no text that a spreadsheet would run as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        cells = (
            column.to_pandas() if isinstance(column.type, pa.ExtensionType) else column.to_pylist()
        )
        valid = column.is_valid().to_pylist()
        column = pa.array(
            [str(cell) if ok else None for cell, ok in zip(cells, valid, strict=True)], pa.string()
        )
    if not re.search("string|binary", str(column.type)):
        return column
    text = column.cast(pa.string())
    runs = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def _from_first_rows(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Drop empty parts, whose column types are guesses, unless there is nothing else."""
    any_rows = False
    for part in parts:
        if len(part):
            any_rows = True
            yield part
    if not any_rows:
        yield part


def _common_schema(schema: pa.Schema) -> pa.Schema:
    """Types that later parts will fit too: their categories may differ, and their text may not be null."""

    def plain(type: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(type):
            type = type.value_type
        return pa.string() if pa.types.is_null(type) else type

    metadata = (schema.metadata or {}) | {b"daskclust": __version__}
    return pa.schema([(field.name, plain(field.type)) for field in schema], metadata)


def _parquet_writer(file: IO[bytes], schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    # Trying a dictionary on real numbers takes most of the time of writing them, and saves nothing.
    repetitive = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=repetitive)


def _csv_writer(file: IO[bytes], schema: pa.Schema) -> pyarrow.csv.CSVWriter:
    header = io.StringIO()  # Arrow would quote every name
    csv.writer(header, lineterminator="\n").writerow(
        _as_csv_cells(pa.array(schema.names)).to_pylist()
    )
    file.write(header.getvalue().encode())
    return pyarrow.csv.CSVWriter(
        file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False)
    )
