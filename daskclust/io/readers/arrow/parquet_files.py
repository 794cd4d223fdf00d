"""Describe one Parquet file, from its footer and from a few of its rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.readers.arrow.parquet_rows import TEXT_BATCH_ROWS, ParquetRows
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables import vectors
from daskclust.io.readers.tables.cells import LARGEST_EXACT_INTEGER
from daskclust.io.readers.tables.pieces import bytes_per_row

# A column is of the first kind for which its type passes one of the tests.
_KINDS = {
    "number": (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean),
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    "date": (pa.types.is_temporal,),
    "empty": (pa.types.is_null,),
}


@dataclass(frozen=True)
class Footer:
    """What is known of a file before its features are read.

    Attributes
    ----------
    rows : ParquetRows
        All of its rows, as they are stored.
    schema : pyarrow.Schema
        Its columns.
    group_rows : list of int
        The rows in each row group.
    group_kept_bytes : list of int
        The most bytes that a row's kept and index columns take, in each row group.
    vector_widths : dict
        The widths of the vectors that may be features.
    long_integers : set of str
        The columns of integers that floats may round.
    """

    rows: ParquetRows
    schema: pa.Schema
    group_rows: list[int]
    group_kept_bytes: list[int]
    vector_widths: dict[str, int]
    long_integers: set[str]

    @property
    def file(self) -> Location:
        """The file that is described."""
        return self.rows.file

    @property
    def vector_parts(self) -> set[str]:
        """The names of the parts of all of its vectors."""
        widths = self.vector_widths
        return {part for name in widths for part in vectors.parts(name, widths)}

    def type_of(self, name: str) -> pa.DataType:
        """Return the type of a column's values."""
        position = self.schema.get_field_index(name)
        if position < 0:
            # A column that the file lacks comes from the names of its folders.
            return pa.string()
        type_ = self.schema.field(position).type
        return type_.value_type if pa.types.is_dictionary(type_) else type_

    def kind_of(self, name: str) -> str:
        """Return "number", "text", "date", "empty", "nested" or "binary"."""
        type_ = self.type_of(name)
        for kind, tests in _KINDS.items():
            for test in tests:
                if test(type_):
                    return kind
        if getattr(type_, "extension_name", None) == "pandas.period":
            return "date"
        storage_type = getattr(type_, "storage_type", type_)
        return "nested" if pa.types.is_nested(storage_type) else "binary"

    def stored_text(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return those of `names` that the file itself stores as text."""
        stored = set(self.schema.names)
        return tuple(name for name in names if name in stored and self.kind_of(name) == "text")

    def with_vectors_split(self, known_widths: Mapping[str, int], keep: Sequence[str]) -> "Footer":
        """Put each vector's parts in its place in the schema, or after it if it is to be kept.

        A file whose first vectors are all null takes their width from the `known_widths` of others.
        """
        part_types = {field.name: _part_type(field.type) for field in self.schema}
        widths = {
            name: width for name, width in known_widths.items() if part_types.get(name) is not None
        }
        widths |= self.vector_widths
        fields = []
        for field in self.schema:
            if field.name in keep or field.name not in widths:
                fields.append(field)
            if field.name in widths:
                parts = vectors.parts(field.name, widths)
                fields += [pa.field(part, part_types[field.name]) for part in parts]
        return replace(self, schema=pa.schema(fields, self.schema.metadata), vector_widths=widths)


def read_footer(file: Location, options: Options, index: Sequence[str]) -> Footer:
    """Describe a file. The `index` columns label its rows, and so take room as kept ones do."""
    with file.open() as stream:
        reader = pq.ParquetFile(stream)
        groups = range(reader.num_row_groups)
        group_rows = [reader.metadata.row_group(group).num_rows for group in groups]
        rows = ParquetRows(file, groups, n_rows=sum(group_rows))
        stored_schema = reader.schema_arrow
        wanted = dict.fromkeys([*options.keep, *index, *saved_index(stored_schema)])
        kept = [name for name in wanted if name in stored_schema.names]
        old_timestamps = [
            column.path
            for column in reader.schema
            if column.physical_type == "INT96" and column.path in kept
        ]
        if old_timestamps and rows.n_rows:
            rows = replace(rows, int96_unit=_int96_unit(rows, old_timestamps))
        schema = pq.ParquetFile(
            stream, metadata=reader.metadata, coerce_int96_timestamp_unit=rows.int96_unit
        ).schema_arrow
    widths = _vector_widths(rows, schema, options)
    return Footer(
        rows=rows,
        schema=schema,
        group_rows=group_rows,
        vector_widths=widths,
        group_kept_bytes=_group_kept_bytes(rows, group_rows, schema, kept, widths),
        long_integers=_long_integers(reader.metadata, schema, options),
    )


def saved_index(schema: pa.Schema) -> dict[str, str | None]:
    """Return the columns in which pandas or Dask saved an index, with the names that they had."""
    metadata = schema.pandas_metadata or {}
    names = {column.get("field_name"): column["name"] for column in metadata.get("columns", ())}
    levels = {}
    for column in metadata.get("index_columns", ()):
        if column in schema.names:
            is_unnamed = column.startswith("__")
            levels[column] = None if is_unnamed else names.get(column, column)
    return levels


def is_64_bit_integer(type_: pa.DataType) -> bool:
    """Tell whether this type holds whole numbers that a double does not."""
    return pa.types.is_int64(type_) or pa.types.is_uint64(type_)


def _long_integers(metadata: pq.FileMetaData, schema: pa.Schema, options: Options) -> set[str]:
    """Return the columns that go beyond the integers of a double, by the file's statistics.

    A listed category with no statistics is taken to do so.
    """
    names = {field.name for field in schema if is_64_bit_integer(field.type)}
    long_integers = set()
    for position in range(metadata.num_columns):
        name = metadata.schema.column(position).path
        if name not in names:
            continue
        for group in range(metadata.num_row_groups):
            statistics = metadata.row_group(group).column(position).statistics
            if statistics is None or not statistics.has_min_max:
                is_long = name in options.listed
            else:
                is_long = max(-statistics.min, statistics.max) >= LARGEST_EXACT_INTEGER
            if is_long:
                long_integers.add(name)
                break
    return long_integers


def _part_type(type_: pa.DataType) -> pa.DataType | None:
    return type_ if type_ == pa.null() else vectors.element_type(type_)


def _int96_unit(rows: ParquetRows, names: list[str]) -> str:
    """Return the unit that keeps old-style timestamps as they are.

    Microseconds would cut off finer times, and nanoseconds reach only from 1678 to 2262.
    """
    needs_nanoseconds = False
    in_microseconds = rows.batches(names)
    in_nanoseconds = replace(rows, int96_unit="ns").batches(names)
    for coarse, fine in zip(in_microseconds, in_nanoseconds, strict=True):
        for name in names:
            microseconds = coarse[name].cast(pa.int64()).drop_null().to_numpy()
            nanoseconds = fine[name].cast(pa.int64()).drop_null().to_numpy()
            if (np.abs(microseconds) >= 2**63 // 1000).any():
                return "us"
            if (nanoseconds % 1000).any():
                needs_nanoseconds = True
    return "ns" if needs_nanoseconds else "us"


def _vector_widths(rows: ParquetRows, schema: pa.Schema, options: Options) -> dict[str, int]:
    """Return the width of each vector that may be among the features, from the first rows."""
    types = _possible_vectors(schema, options)
    if not types or not rows.n_rows:
        return {}
    first_rows = replace(rows, n_rows=min(rows.n_rows, sizes.FIRST_ROWS))
    table = pa.Table.from_batches(first_rows.batches(list(types)))
    widths = {name: vectors.common_width(table[name]) for name in types}
    widths = {name: width for name, width in widths.items() if width}
    if options.columns:
        return widths
    # Lists of whole numbers are taken for tokens or tags beside an embedding, or with one item.
    embeddings = {name: widths[name] for name in widths if not vectors.may_be_tags(types[name])}
    tokens = {name: width for name, width in widths.items() if width > 1}
    # A kept embedding is clustered too, unless the table has another.
    return _without(options.keep, embeddings) or embeddings or _without(options.keep, tokens)


def _without(names: Sequence[str], widths: Mapping[str, int]) -> dict[str, int]:
    return {name: width for name, width in widths.items() if name not in names}


def _possible_vectors(schema: pa.Schema, options: Options) -> dict[str, pa.DataType]:
    """Return the types of the columns that can hold vectors, and that the options leave."""
    stored = set(schema.names)
    wanted = {vectors.column_holding(name, stored) for name in options.columns or stored}
    wanted -= set(options.exclude)
    return {
        field.name: field.type
        for field in schema
        if field.name in wanted and vectors.element_type(field.type) is not None
    }


def _group_kept_bytes(
    rows: ParquetRows,
    group_rows: list[int],
    schema: pa.Schema,
    kept: list[str],
    widths: Mapping[str, int],
) -> list[int]:
    """Return the most bytes that a row of the `kept` columns takes, in each row group.

    Text and lists are read to measure them, because the footer understates what repeats. Vectors
    with known `widths` need not be.
    """
    fixed_bytes = 0
    varying = []
    for name in kept:
        type_ = schema.field(name).type
        element = vectors.element_type(type_)
        if element is not None and name in widths:
            fixed_bytes += widths[name] * element.byte_width
        elif pa.types.is_primitive(type_):
            fixed_bytes += 8
        else:
            varying.append(name)
    varying_bytes = np.zeros(len(group_rows), int)
    if varying and rows.n_rows:
        group_ends = np.cumsum(group_rows)
        start = 0
        for batch in rows.batches(varying, TEXT_BATCH_ROWS):
            first, last = np.searchsorted(group_ends, [start, start + len(batch) - 1], "right")
            groups = slice(first, last + 1)
            row_bytes = bytes_per_row([batch], varying)
            varying_bytes[groups] = np.maximum(varying_bytes[groups], row_bytes)
            start += len(batch)
    return (varying_bytes + fixed_bytes).tolist()
