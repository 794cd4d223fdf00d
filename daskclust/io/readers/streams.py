"""Tables that come as Arrow batches. Each is copied once to Parquet, and from there read as any Parquet is."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.files import naming_errors
from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.parquet import open_parquet
from daskclust.io.temp_folder import TempFolder

# Rows to ask a library for at once: few enough that wide embeddings stay small, and enough to hide the overhead.
BATCH_ROWS = 8192


@dataclass(frozen=True)
class Stream:
    """A table that is read from its start. `batches` gets some of the `columns`, and gives at least those."""

    name: str
    columns: Sequence[str]
    batches: Callable[[list[str]], Iterable[pa.RecordBatch | pa.Table]]
    aside: Mapping[str, str] = field(
        default_factory=dict
    )  # reasons why some columns are no features
    index: Sequence[str] = ()


def open_streams(
    streams: Iterable[Stream], options: Options, temp: TempFolder, **known: Any
) -> OpenedInput:
    """Open streams as one table. `known` may hold the `untyped` and `reading` of `open_parquet`."""
    options.allow_only("a table whose columns have types", "keep", "decimal", "na_values")
    copies, aside, index = [], dict[str, str](), list[str]()
    for stream in streams:
        copy, unstorable = _copy(stream, options, temp)
        copies.append(copy)
        aside, index = {**aside, **unstorable, **stream.aside}, list(stream.index)
    return open_parquet(copies, options, temp, aside=aside, index=index, **known)


def _copy(stream: Stream, options: Options, temp: TempFolder) -> tuple[Location, dict[str, str]]:
    """The copy, and the columns whose types Parquet lacks, each with a reason to leave it out."""
    present = set(stream.columns)
    named = {name if name in present else name.rpartition("[")[0] or name for name in options.named}
    named |= set(stream.index)
    # A name that is absent is an error, or comes from a folder's name, which the Parquet reader settles.
    complete = named - set(Location.partitions_in(stream.name)) <= present
    names = [name for name in stream.columns if name in named or not (options.columns and complete)]
    batches = _named_errors(stream, names or list(stream.columns))
    tables = _row_groups(batches if complete else islice(filter(len, batches), 1))
    first, file = next(tables, pa.table({})), temp.new_file(".parquet")
    unstorable = {
        each.name: "date" if pa.types.is_temporal(each.type) else "nested"
        for each in first.schema
        if not _is_storable(each)
    }
    if needed := unstorable.keys() & named:
        raise ValueError(
            f"{stream.name}: column {min(needed)!r} has a type that cannot be copied. Cast it."
        )
    fields = [
        pa.field(each.name, pa.null()) if each.name in unstorable else each for each in first.schema
    ]
    schema = pa.schema(fields, first.schema.metadata)
    texts = [
        each.name
        for each in schema
        if each.type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(each.type)
    ]
    plain = {"compression": "none", "use_dictionary": texts, "write_statistics": False}
    with file.open("wb") as output, pq.ParquetWriter(output, schema, **plain) as writer:
        for table in chain([first], tables):
            for name in unstorable:
                table = table.set_column(schema.get_field_index(name), name, pa.nulls(len(table)))
            writer.write_table(_cast(table, schema), row_group_size=max(len(table), 1))
    return replace(file, copy_of=stream.name), unstorable


def _named_errors(stream: Stream, names: list[str]) -> Iterator[pa.Table]:
    with naming_errors("", name=stream.name):
        for batch in stream.batches(names):
            table = pa.table(batch)
            if names != table.column_names and len(set(names)) == len(names):
                table = table.select(names)
            views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
            fields = [each.with_type(views.get(each.type, each.type)) for each in table.schema]
            yield _cast(table, pa.schema(fields, table.schema.metadata))


def _cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Arrow's own cast visits every column of every batch, even where nothing changes."""
    return table if table.schema == schema else table.cast(schema)


def _row_groups(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Tables of about a chunk. A checkpoint needs the same ones on every run, however the batches were cut."""
    held: list[pa.Table] = []
    n_rows = n_bytes = size = 0
    for batch in chain(batches, [None]):
        if batch is not None and len(batch):
            held.append(batch)
            n_rows, n_bytes = n_rows + len(batch), n_bytes + batch.nbytes
        if not size and n_rows >= sizes.FIRST_ROWS:
            row_bytes = pa.concat_tables(held).slice(0, sizes.FIRST_ROWS).nbytes // sizes.FIRST_ROWS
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


def dataset_batches(dataset: Any, names: list[str]) -> Iterator[pa.RecordBatch]:
    """The batches of a pyarrow Dataset, in order. By default its scanner reads gigabytes ahead."""
    import pyarrow.dataset as ds

    lean: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        lean["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
            pre_buffer=False, use_buffered_stream=True
        )
    return dataset.to_batches(columns=names, batch_size=BATCH_ROWS, **lean)


def open_arrow(files: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    return open_streams(map(_arrow_stream, files), options, temp)


def _arrow_stream(file: Location) -> Stream:
    """An Arrow IPC file, such as Feather, or IPC streams that were saved one after another."""

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        with file.open() as stream:
            is_file, size = stream.read(6) == b"ARROW1", stream.seek(0, 2)
            stream.seek(0)
            reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
            yield pa.RecordBatch.from_pylist([], reader.schema)
            yield from (
                map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            )
            while not is_file and stream.tell() < size:
                if (following := pa.ipc.open_stream(stream)).schema != reader.schema:
                    raise ValueError(
                        f"{file}: this holds streams of different columns. Save each in its own file."
                    )
                yield from following

    return Stream(str(file), next(batches([])).schema.names, batches)
