"""Read tables that come as Arrow batches, by copying each once to Parquet."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.files import naming_errors
from daskclust.io.locations import Location, partitions_in
from daskclust.io.readers import sizes
from daskclust.io.readers.arrow.parquet import open_parquet_table, refuse_text_options
from daskclust.io.readers.arrow.parquet_files import is_64_bit_integer
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables.vectors import column_holding
from daskclust.io.temp_folder import TempFolder

if TYPE_CHECKING:
    from pyarrow.dataset import Dataset

# A library is asked for this many rows at once. They are few enough that wide embeddings stay
# small, and enough to hide the overhead.
BATCH_ROWS = 8192
# Parquet cannot store views, so they are copied as these types.
_PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(frozen=True)
class Stream:
    """A table that is read once, from its start.

    Attributes
    ----------
    name : str
        What messages call it.
    columns : sequence of str
        The names of all of its columns.
    batches : callable
        It takes some of those names, and gives the rows with at least those columns.
    left_out : mapping
        Reasons why some columns are no features.
    index : sequence of str
        The columns that label the rows.
    """

    name: str
    columns: Sequence[str]
    batches: Callable[[list[str]], Iterable[pa.RecordBatch | pa.Table]]
    left_out: Mapping[str, str] = field(default_factory=dict)
    index: Sequence[str] = ()


class _Copy(NamedTuple):
    """A stream's Parquet file, and reasons to leave out the columns that Parquet cannot store."""

    file: Location
    unstorable: dict[str, str]


def open_streams(
    streams: Iterable[Stream],
    options: Options,
    temp: TempFolder,
    *,
    untyped: Collection[str] = (),
    reading: Mapping[str, Any] | None = None,
) -> OpenedInput:
    """Open streams as one table. `untyped` and `reading` are as for `open_parquet_table`."""
    refuse_text_options(options)
    files = []
    left_out: dict[str, str] = {}
    index: Sequence[str] = ()
    for stream in streams:
        copy = _copy(stream, options, temp)
        files.append(copy.file)
        left_out |= copy.unstorable
        left_out |= stream.left_out
        index = stream.index
    return open_parquet_table(
        files, options, temp, left_out=left_out, index=index, untyped=untyped, reading=reading
    )


def dataset_batches(dataset: Dataset, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Return the batches of a pyarrow Dataset in order, without reading gigabytes ahead."""
    import pyarrow.dataset as ds

    settings: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        settings["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True
        )
    return dataset.to_batches(columns=names, batch_size=BATCH_ROWS, **settings)


def _copy(stream: Stream, options: Options, temp: TempFolder) -> _Copy:
    asked = _columns_holding(stream, options.named) | set(stream.index)
    row_groups = _row_groups(_needed_tables(stream, asked, options))
    first = next(row_groups, pa.table({}))
    unstorable = _unstorable_columns(first.schema)
    if not asked.isdisjoint(unstorable):
        name = min(asked.intersection(unstorable))
        raise ValueError(
            f"{stream.name}: column {name!r} has a type that cannot be copied. Cast it."
        )
    file = temp.new_file(".parquet")
    _write_parquet(file, chain([first], row_groups), first.schema, unstorable)
    return _Copy(replace(file, copy_of=stream.name), unstorable)


def _columns_holding(stream: Stream, names: Iterable[str]) -> set[str]:
    present = set(stream.columns)
    return {column_holding(name, present) for name in names}


def _needed_tables(stream: Stream, asked: set[str], options: Options) -> Iterator[pa.Table]:
    """Return as few of the stream's columns and rows as will do."""
    all_columns = list(stream.columns)
    required = _columns_holding(stream, options.named - set(options.exclude))
    absent = required - set(all_columns) - set(partitions_in(stream.name))
    if absent:
        # The Parquet reader words the error, and one batch shows it which columns there are.
        return islice(filter(len, _tables(stream, all_columns)), 1)
    # The Parquet reader checks `exclude` too, and its error lists the columns that there are.
    if options.columns and set(options.exclude) <= set(all_columns):
        mentioned = {*asked, *options.exclude, options.text}
        needed = [name for name in all_columns if name in mentioned]
        return _tables(stream, needed or all_columns)
    return _tables(stream, all_columns)


def _tables(stream: Stream, names: list[str]) -> Iterator[pa.Table]:
    """Yield just the named columns, with no views among their types."""
    # Columns that share a name cannot be selected, and are refused later.
    are_distinct = len(set(names)) == len(names)
    with naming_errors("", name=stream.name):
        for batch in stream.batches(names):
            table = pa.table(batch)
            if are_distinct and names != table.column_names:
                table = table.select(names)
            fields = [
                column.with_type(_PLAIN_TYPES.get(column.type, column.type))
                for column in table.schema
            ]
            yield _cast(table, pa.schema(fields, table.schema.metadata))


def _cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    # Arrow's own cast visits every column of every batch, even where nothing changes.
    return table if table.schema == schema else table.cast(schema)


def _row_groups(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Regroup rows into tables of about a chunk.

    A checkpoint needs the same chunks on every run, so they do not depend on the incoming cuts.
    """
    waiting: list[pa.Table] = []
    n_rows = 0
    n_bytes = 0
    group_rows = None
    for table in filter(len, tables):
        waiting.append(table)
        n_rows += len(table)
        n_bytes += table.nbytes
        if group_rows is None and n_rows >= sizes.FIRST_ROWS:
            group_rows = _rows_per_group(pa.concat_tables(waiting))
        if group_rows is not None and n_rows >= group_rows:
            joined = pa.concat_tables(waiting)
            end = n_rows - n_rows % group_rows
            for start in range(0, end, group_rows):
                yield joined.slice(start, group_rows)
            waiting = [joined.slice(end)] if end < n_rows else []
        elif n_bytes > sizes.WHOLE_BLOCK_BYTES:
            # The rows have grown far beyond the first ones, so the group ends early.
            yield pa.concat_tables(waiting)
            waiting = []
        else:
            continue
        n_rows = sum(len(rest) for rest in waiting)
        n_bytes = sum(rest.nbytes for rest in waiting)
    if waiting:
        yield pa.concat_tables(waiting)


def _rows_per_group(first_rows: pa.Table) -> int:
    """Return the rows that fit in a chunk, rounded down to a power of two to be repeatable."""
    row_bytes = first_rows.slice(0, sizes.FIRST_ROWS).nbytes // sizes.FIRST_ROWS
    n_fitting = max(sizes.CHUNK_BYTES // max(row_bytes, 8), 1)
    return 2 ** (n_fitting.bit_length() - 1)


def _unstorable_columns(schema: pa.Schema) -> dict[str, str]:
    reasons = {}
    for column in schema:
        try:
            pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([column])).close()
        except pa.ArrowException:
            reasons[column.name] = "date" if pa.types.is_temporal(column.type) else "nested"
    return reasons


def _write_parquet(
    file: Location, row_groups: Iterable[pa.Table], schema: pa.Schema, emptied: Collection[str]
) -> None:
    """Write row groups in the form that is quickest to read. The `emptied` columns become null."""
    fields = [
        pa.field(column.name, pa.null()) if column.name in emptied else column for column in schema
    ]
    schema = pa.schema(fields, schema.metadata)
    text_columns = [column.name for column in schema if _is_text(column.type)]
    # The statistics tell the reader which integers floats would round.
    integers = [column.name for column in schema if is_64_bit_integer(column.type)]
    settings = {"compression": "none", "use_dictionary": text_columns, "write_statistics": integers}
    with file.open("wb") as output, pq.ParquetWriter(output, schema, **settings) as writer:
        for table in row_groups:
            for name in emptied:
                table = table.set_column(schema.get_field_index(name), name, pa.nulls(len(table)))
            writer.write_table(_cast(table, schema), row_group_size=max(len(table), 1))


def _is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string()) or pa.types.is_dictionary(type_)
