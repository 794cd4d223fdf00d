"""The tables and queries of Polars, DuckDB and pyarrow, as streams."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from daskclust.io.files import naming_errors
from daskclust.io.readers.streams import BATCH_ROWS, Stream, dataset_batches

# Arrow has no integers of 128 bits. They come over as text, and become decimals with room for every digit.
_WIDE_INTEGER = pa.decimal256(39, 0)
# On their way to Arrow these would turn negative, turn into DuckDB's own bytes or lose their time zone.
_CHANGED_BY_DUCKDB = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE)(?=$|[,)\[])")


def object_stream(table: Any, packages: set[str]) -> Stream:
    """The stream of an object whose classes come from `packages`."""
    name = f"The {type(table).__name__}"
    if "polars" in packages:
        frame = (
            table.to_frame(table.name or "vector") if hasattr(type(table), "to_frame") else table
        )
        with naming_errors("", name=name):
            columns = frame.lazy().collect_schema().names()
        return Stream(name, columns, partial(_polars_batches, frame.lazy()))
    if packages & {"duckdb", "_duckdb"}:
        return Stream(name, table.columns, partial(_duckdb_batches, table))
    if hasattr(table, "scanner"):
        from pyarrow.dataset import get_partition_keys

        keys = (
            get_partition_keys(part.partition_expression)
            for part in islice(table.get_fragments(), 1)
        )
        partitions = dict.fromkeys(chain.from_iterable(keys), "partition")
        return Stream(name, table.schema.names, partial(dataset_batches, table), partitions)
    reader = (
        table.to_reader()
        if hasattr(table, "to_reader")
        else pa.RecordBatchReader.from_stream(table)
    )
    name += " (which can be read only once)" * hasattr(table, "read_next_batch")
    return Stream(name, reader.schema.names, lambda names: reader)


def to_pandas(table: Any, packages: set[str]) -> Any:
    """A table or column of Polars or pyarrow that is in memory. Polars' integers of 128 bits become decimals."""
    if "polars" in packages and "Int128" in str(getattr(table, "schema", None)):
        table = pa.concat_tables(_polars_batches(table.lazy(), table.columns))
    return table.to_pandas()


def _polars_batches(query: Any, names: list[str]) -> Iterator[pa.Table]:
    import polars as pl

    schema = query.collect_schema()
    wide = [name for name in names if str(schema[name]) in ("Int128", "UInt128")]
    # By position, since Polars reads a name such as "^a.*$" as a pattern.
    columns = {name: pl.nth(position) for position, name in enumerate(schema)}
    chosen = query.select(
        columns[name].cast(pl.String) if name in wide else columns[name] for name in names
    )
    # Unless it is rechunked, older Polars gives Arrow an invalid slice of a struct that has nulls.
    return (
        _widened(batch.rechunk().to_arrow(), wide)
        for batch in chosen.collect_batches(chunk_size=BATCH_ROWS)
    )


def _duckdb_batches(relation: Any, names: list[str]) -> Iterator[pa.Table]:
    types = dict(zip(relation.columns, map(str, relation.types), strict=True))

    def selected(name: str) -> str:
        quoted = sql_name(name)
        as_text, changed = _CHANGED_BY_DUCKDB.subn("VARCHAR", types[name])
        return f"{quoted}::{as_text} AS {quoted}" if changed else quoted

    batches = relation.project(", ".join(map(selected, names))).to_arrow_reader(BATCH_ROWS)
    wide = [name for name in names if types[name] == "UHUGEINT"]
    return (_widened(pa.table(batch), wide) for batch in batches)


def sql_name(name: str) -> str:
    """A column's name, quoted for SQL."""
    return '"{}"'.format(name.replace('"', '""'))


def _widened(table: pa.Table, names: Collection[str]) -> pa.Table:
    for name in names:
        table = table.set_column(
            table.schema.get_field_index(name), name, table[name].cast(_WIDE_INTEGER)
        )
    return table
