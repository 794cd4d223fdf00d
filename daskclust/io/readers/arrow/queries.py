"""Read the tables and queries of Polars, DuckDB and pyarrow, as streams."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from daskclust.io.files import naming_errors
from daskclust.io.readers.arrow.streams import BATCH_ROWS, Stream, dataset_batches, open_streams
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.temp_folder import TempFolder

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from duckdb import DuckDBPyRelation
    from pyarrow.dataset import Dataset

# Arrow has no integers of 128 bits. They come over as text, and become decimals of this type, which
# has room for every digit.
_WIDE_INTEGER = pa.decimal256(39, 0)
# On their way to Arrow, these types of DuckDB would turn negative, turn into DuckDB's own bytes or
# lose their time zone. So they come over as text.
_CHANGED_BY_DUCKDB = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE)(?=$|[,)\[])")


def open_query(table: Any, packages: set[str], options: Options, temp: TempFolder) -> OpenedInput:
    """Open a table or a query whose classes come from `packages`."""
    name = f"The {type(table).__name__}"
    if "polars" in packages:
        stream = _polars_stream(name, table)
    elif packages & {"duckdb", "_duckdb"}:
        stream = Stream(name, table.columns, partial(_duckdb_batches, table))
    elif hasattr(table, "scanner"):
        stream = _dataset_stream(name, table)
    else:
        stream = _arrow_stream(name, table)
    return open_streams([stream], options, temp)


def to_pandas(table: Any, packages: set[str]) -> pd.DataFrame | pd.Series:
    """Convert a table or a column of Polars or pyarrow that is in memory.

    Polars' integers of 128 bits become decimals.
    """
    if "polars" in packages and "Int128" in str(getattr(table, "schema", None)):
        table = pa.concat_tables(_polars_batches(table.lazy(), table.columns))
    return table.to_pandas()


def sql_name(name: str) -> str:
    """Quote a column's name for SQL."""
    escaped = name.replace('"', '""')
    return f'"{escaped}"'


def _polars_stream(name: str, table: Any) -> Stream:
    is_series = hasattr(type(table), "to_frame")
    if is_series:
        table = table.to_frame(table.name or "vector")
    query = table.lazy()
    with naming_errors("", name=name):
        columns = query.collect_schema().names()
    return Stream(name, columns, partial(_polars_batches, query))


def _polars_batches(query: pl.LazyFrame, names: list[str]) -> Iterator[pa.Table]:
    import polars as pl

    schema = query.collect_schema()
    wide = [name for name in names if str(schema[name]) in ("Int128", "UInt128")]
    # The columns are selected by position, since Polars reads a name such as "^a.*$" as a pattern.
    columns = {name: pl.nth(position) for position, name in enumerate(schema)}
    for name in wide:
        columns[name] = columns[name].cast(pl.String)
    selected = query.select(columns[name] for name in names)
    for batch in selected.collect_batches(chunk_size=BATCH_ROWS):
        # Unless it is rechunked, older Polars gives Arrow an invalid slice of a struct with nulls.
        yield _as_wide_integers(batch.rechunk().to_arrow(), wide)


def _duckdb_batches(relation: DuckDBPyRelation, names: list[str]) -> Iterator[pa.Table]:
    types = dict(zip(relation.columns, map(str, relation.types), strict=True))
    wide = [name for name in names if types[name] == "UHUGEINT"]
    selection = ", ".join(_duckdb_column(name, types[name]) for name in names)
    for batch in relation.project(selection).to_arrow_reader(BATCH_ROWS):
        yield _as_wide_integers(pa.table(batch), wide)


def _duckdb_column(name: str, type_: str) -> str:
    """Return the SQL that selects a column in a type that reaches Arrow unchanged."""
    column = sql_name(name)
    safe_type = _CHANGED_BY_DUCKDB.sub("VARCHAR", type_)
    if safe_type == type_:
        return column
    return f"{column}::{safe_type} AS {column}"


def _as_wide_integers(table: pa.Table, names: Collection[str]) -> pa.Table:
    for name in names:
        position = table.schema.get_field_index(name)
        table = table.set_column(position, name, table[name].cast(_WIDE_INTEGER))
    return table


def _dataset_stream(name: str, dataset: Dataset) -> Stream:
    from pyarrow.dataset import get_partition_keys

    first_fragment = next(iter(dataset.get_fragments()), None)
    left_out = {}
    if first_fragment is not None:
        partitions = get_partition_keys(first_fragment.partition_expression)
        left_out = dict.fromkeys(partitions, "partition")
    return Stream(name, dataset.schema.names, partial(dataset_batches, dataset), left_out)


def _arrow_stream(name: str, table: Any) -> Stream:
    """Describe a pyarrow Table, Scanner or reader, or any object with Arrow's stream interface."""
    if hasattr(table, "to_reader"):
        reader = table.to_reader()
    else:
        reader = pa.RecordBatchReader.from_stream(table)
    if hasattr(table, "read_next_batch"):
        name += " (which can be read only once)"
    # A reader gives all of its columns, whichever are asked for.
    return Stream(name, reader.schema.names, lambda _: reader)
