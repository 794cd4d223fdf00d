"""Tables that come as Arrow batches. Each is copied once to Parquet, and from there read as any Parquet is."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.files import naming_errors
from daskclust.readers import frames, sizes
from daskclust.readers.locations import Location
from daskclust.readers.opened import OpenedInput
from daskclust.readers.options import Options
from daskclust.readers.parquet import open_parquet
from daskclust.readers.temp_folder import TempFolder

# Rows to ask a library for at once: few enough that wide embeddings stay small, and enough to hide the overhead.
BATCH_ROWS = 8192
_JSON_BLOCK_BYTES = 8 * 2**20
# Python's json module writes these two words, which are not JSON.
_STRING_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')


@dataclass(frozen=True)
class Stream:
    """A table that is read from its start. `batches` gets some of the `columns`, and gives at least those."""

    name: str
    columns: Sequence[str]
    batches: Callable[[list[str]], Iterable[pa.RecordBatch | pa.Table]]
    aside: Mapping[str, str] = field(default_factory=dict)  # reasons why some columns are no features
    index: Sequence[str] = ()


def open_streams(streams: Iterable[Stream], options: Options, temp: TempFolder) -> OpenedInput:
    options.allow_only("a table whose columns have types", "keep", "decimal", "na_values")
    copies, aside, index = [], dict[str, str](), list[str]()
    for stream in streams:
        copy, unstorable = _copy(stream, options, temp)
        copies.append(copy)
        aside, index = {**aside, **unstorable, **stream.aside}, list(stream.index)
    return open_parquet(copies, options, temp, aside=aside, index=index)


def _copy(stream: Stream, options: Options, temp: TempFolder) -> tuple[Location, dict[str, str]]:
    """The copy, and the columns whose types Parquet lacks, each with a reason to leave it out."""
    present = set(stream.columns)
    named = {name if name in present else name.rpartition("[")[0] or name for name in options.columns or ()}
    named |= {*options.keep, *stream.index, *filter(None, [options.weights])}
    # A name that is absent is an error, or comes from a folder's name, which the Parquet reader settles.
    complete = named - set(Location.partitions_in(stream.name)) <= present
    names = [name for name in stream.columns if name in named or not (options.columns and complete)]
    batches = _named_errors(stream, names or list(stream.columns))
    tables = _row_groups(batches if complete else islice(batches, 1))
    first, file = next(tables, pa.table({})), temp.new_file(".parquet")
    unstorable = {each.name: _reason(each.type) for each in first.schema if not _is_storable(each)}
    if needed := unstorable.keys() & named:
        raise ValueError(f"{stream.name}: column {min(needed)!r} has a type that cannot be copied. Cast it.")
    fields = [pa.field(each.name, pa.null()) if each.name in unstorable else each for each in first.schema]
    schema = pa.schema(fields, first.schema.metadata)
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with file.open("wb") as output, pq.ParquetWriter(output, schema, **plain) as writer:
        for table in chain([first], tables):
            for name in unstorable:
                table = table.set_column(schema.get_field_index(name), name, pa.nulls(len(table)))
            writer.write_table(table.cast(schema), row_group_size=max(len(table), 1))
    return replace(file, copy_of=stream.name), unstorable


def _named_errors(stream: Stream, names: list[str]) -> Iterator[pa.Table]:
    with naming_errors("", name=stream.name):
        for batch in stream.batches(names):
            table = pa.table(batch)
            table = (
                table if names == table.column_names or len(set(names)) < len(names) else table.select(names)
            )
            views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
            fields = [each.with_type(views.get(each.type, each.type)) for each in table.schema]
            yield table.cast(pa.schema(fields, table.schema.metadata))


def _row_groups(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Tables of about a chunk. A checkpoint needs the same ones on every run, however the batches were cut."""
    held: list[pa.Table] = []
    n_rows = n_bytes = size = 0
    for batch in chain(batches, [None]):
        if batch is not None and len(batch):
            held.append(batch)
            n_rows, n_bytes = n_rows + len(batch), n_bytes + batch.nbytes
        if not size and n_rows >= frames.SAMPLE_ROWS:
            row_bytes = pa.concat_tables(held).slice(0, frames.SAMPLE_ROWS).nbytes // frames.SAMPLE_ROWS
            size = 2 ** (max(sizes.CHUNK_BYTES // max(row_bytes, 8), 1).bit_length() - 1)
        # Rows may grow far beyond the first ones.
        flush = batch is None or n_bytes > sizes.WHOLE_BLOCK_BYTES
        if held and (flush or 0 < size <= n_rows):
            table, step = pa.concat_tables(held), size or n_rows
            end = n_rows if batch is None or n_rows < step else n_rows - n_rows % step
            yield from (table.slice(start, min(step, end - start)) for start in range(0, end, step))
            held = [table.slice(end)] if end < n_rows else []
            n_rows, n_bytes = n_rows - end, sum(rest.nbytes for rest in held)


def _is_storable(column: pa.Field) -> bool:
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([column])).close()
    except pa.ArrowException:
        return False
    return True


def _reason(type_: pa.DataType) -> str:
    return "date" if pa.types.is_temporal(type_) else "nested"


def object_stream(table: Any, packages: set[str]) -> Stream:
    """The stream of an object whose classes come from `packages`."""
    name = f"The {type(table).__name__}"
    if "polars" in packages:
        query = table.lazy()

        def collected(names: list[str]) -> Iterator[pa.Table]:
            import polars as pl

            # By position, since Polars reads a name such as "^a.*$" as a pattern.
            chosen = query.select(pl.nth([columns.index(name) for name in names]))
            return (batch.to_arrow() for batch in chosen.collect_batches(chunk_size=BATCH_ROWS))

        with naming_errors("", name=name):
            columns = query.collect_schema().names()
        return Stream(name, columns, collected)
    if packages & {"duckdb", "_duckdb"}:

        def fetched(names: list[str]) -> pa.RecordBatchReader:
            quoted = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
            return table.project(quoted).to_arrow_reader(BATCH_ROWS)

        return Stream(name, table.columns, fetched)
    if hasattr(table, "scanner"):
        from pyarrow.dataset import get_partition_keys

        keys = (get_partition_keys(part.partition_expression) for part in islice(table.get_fragments(), 1))
        partitions = dict.fromkeys(chain.from_iterable(keys), "partition")
        return Stream(name, table.schema.names, partial(dataset_batches, table), partitions)
    reader = table.to_reader() if hasattr(table, "to_reader") else pa.RecordBatchReader.from_stream(table)
    return Stream(
        f"{name} (which can be read only once)" if hasattr(table, "read_next_batch") else name,
        reader.schema.names,
        lambda names: reader,
    )


def dataset_batches(dataset: Any, names: list[str]) -> Iterator[pa.RecordBatch]:
    """The batches of a pyarrow Dataset, in order. By default its scanner reads gigabytes ahead."""
    import pyarrow.dataset as ds

    lean: dict[str, Any] = {
        "batch_size": BATCH_ROWS,
        "batch_readahead": 0,
        "fragment_readahead": 0,
        "use_threads": False,
    }
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        lean["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True
        )
    return dataset.to_batches(columns=names, **lean)


def arrow_stream(file: Location) -> Stream:
    """An Arrow IPC file, such as Feather, or a saved IPC stream."""

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with file.open() as stream:
            is_file = stream.read(6) == b"ARROW1"
            stream.seek(0)
            reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
            yield pa.RecordBatch.from_pylist([], reader.schema)
            yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader

    return Stream(str(file), next(batches([])).schema.names, batches)


def json_stream(file: Location) -> Stream:
    """A JSON Lines file. A first reading finds the columns' types, which a later line can widen."""
    from pyarrow import json

    def blocks(parsing: json.ParseOptions | None = None) -> Iterator[pa.Table]:
        with file.open(compression=file.compression) as stream:
            while block := stream.read(_JSON_BLOCK_BYTES) + stream.readline():
                if b"NaN" in block or b"Infinity" in block:
                    block = _STRING_OR_NOT_FINITE.sub(lambda found: found[1] or b"null", block)
                if block.strip():
                    try:
                        yield json.read_json(
                            io.BytesIO(block), json.ReadOptions(False, len(block) + 1), parsing
                        )
                    except pa.ArrowInvalid as error:
                        raise ValueError(
                            f"{file}: this is not JSON Lines with one object a line and one type a column. {error}"
                        ) from None

    schema = pa.schema([])
    for block in blocks():
        # Arrow takes text that looks like a date for one, and a kept column must stay as it is.
        fields = [
            each.with_type(pa.string()) if pa.types.is_timestamp(each.type) else each for each in block.schema
        ]
        with file.naming_errors():
            schema = pa.unify_schemas([schema, pa.schema(fields)], promote_options="permissive")
    by_row_number = any(pa.types.is_struct(each.type) and "0" in each.type.names for each in schema)
    if by_row_number or set(schema.names) == {"columns", "index", "data"}:  # as pandas writes JSON
        raise ValueError(f"{file}: this is JSON by columns. Save it as JSON Lines, with one object a line.")
    known = json.ParseOptions(pa.schema(each for each in schema if each.type != pa.null()), False, "ignore")
    return Stream(str(file), known.explicit_schema.names, lambda names: blocks(known))
