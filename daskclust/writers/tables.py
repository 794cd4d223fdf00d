"""One Parquet or CSV file from a lazy table."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from daskclust import __version__
from daskclust.writers.streaming import streamed


def write_table(
    table: Any, file: IO[bytes], format: str, *, on_chunk: Callable[[Any], object] = lambda chunk: None
) -> None:
    """Write a lazy table in row order, a chunk at a time.

    Parameters
    ----------
    table : Dask DataFrame or Dask array
        An index is left out. A structured array's fields are the columns; a 2-D array's are x0, x1, ...
    file : binary file
    format : {"parquet", "csv"}
    on_chunk : callable, optional
        Called with each chunk.
    """
    with streamed(table) as chunks:
        parts = _from_first_rows(_to_arrow(chunk, on_chunk) for (chunk,) in chunks)
        first = next(parts)
        schema = _common_schema(first.schema)
        with {"parquet": _parquet_writer, "csv": _csv_writer}[format](file, schema) as writer:
            for part in chain([first], parts):
                writer.write_table(part.cast(schema))


def _to_arrow(chunk: Any, on_chunk: Callable[[Any], object]) -> pa.Table:
    on_chunk(chunk)
    if not isinstance(chunk, np.ndarray):
        return pa.Table.from_pandas(chunk, preserve_index=False)
    names = chunk.dtype.names or [f"x{j}" for j in range(chunk.shape[1])]
    columns = [chunk[name] for name in names] if chunk.dtype.names else chunk.T
    return pa.table([pa.array(np.ascontiguousarray(c), from_pandas=True) for c in columns], names=names)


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

    return pa.schema([(field.name, plain(field.type)) for field in schema], {"daskclust": __version__})


def _parquet_writer(file: IO[bytes], schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    # Trying a dictionary on real numbers takes most of the time of writing them, and saves nothing.
    repetitive = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=repetitive)


def _csv_writer(file: IO[bytes], schema: pa.Schema) -> pyarrow.csv.CSVWriter:
    header = io.StringIO()  # Arrow would quote every name
    csv.writer(header, lineterminator="\n").writerow(schema.names)
    file.write(header.getvalue().encode())
    return pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False))
