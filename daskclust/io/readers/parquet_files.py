"""One Parquet file: what its footer and first rows tell, and how its rows are read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.locations import Location
from daskclust.io.readers import sizes, vectors
from daskclust.io.readers.cells import Notation, parse
from daskclust.io.readers.options import Options
from daskclust.io.readers.pieces import key_width

_BATCH_CELLS = 2**19
# Text is of unknown length until it has been read, so it is first read this many rows at a time.
TEXT_BATCH_ROWS = 4096

# pandas teaches Arrow its types when it first converts one. Until then, a Period column reads as integers.
pa.array(pd.array([], "period[D]"))


@dataclass(frozen=True)
class Rows:
    """`n_rows` rows of consecutive row groups, after their first `skip`."""

    file: Location
    groups: range
    skip: int
    n_rows: int
    key_width: int = 0
    from_text: tuple[str, ...] = ()
    notation: Notation = Notation()  # noqa: RUF009  (it is frozen)
    widths: Mapping[str, int] = field(default_factory=dict)
    above: int = 0  # the file's rows before these groups
    int96_unit: str = "us"
    coded: tuple[str, ...] = ()  # text to read as codes and a dictionary

    def batches(self, names: Sequence[str], size: int | None = None) -> Iterator[pa.RecordBatch]:
        with self.file.open() as stream:
            # Without these two settings Arrow holds a whole row group's bytes.
            lean: dict[str, Any] = {
                "pre_buffer": False,
                "buffer_size": max(2**14, 2**23 // len(names)),
            }
            lean["read_dictionary"] = [name for name in self.coded if name in names]
            reader = pq.ParquetFile(stream, coerce_int96_timestamp_unit=self.int96_unit, **lean)
            stored = set(reader.schema_arrow.names)
            wanted = [name for name in dict.fromkeys([*names, *self.widths]) if name in stored]
            # Each column of each batch has an overhead, which the many columns of a vector would feel.
            cells = _BATCH_CELLS * (6 if self.widths else 1)
            size = size or max(1024, cells // (len(names) + self.key_width // 8))
            size = min(size, self.skip + self.n_rows)
            position = -self.skip
            for batch in reader.iter_batches(size, self.groups, wanted, use_threads=False):
                start, stop = max(-position, 0), min(self.n_rows - position, len(batch))
                if start < stop:
                    yield self._complete(
                        batch[start:stop], names, self.above + self.skip + position + start
                    )
                position += len(batch)
                if position >= self.n_rows:
                    return

    def _complete(
        self, batch: pa.RecordBatch, names: Sequence[str], first_row: int
    ) -> pa.RecordBatch:
        if len(names) == batch.num_columns and not (self.widths or self.from_text):
            return batch
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, width in self.widths.items():
            found |= vectors.spread(name, batch[name], width, first_row)
        columns = {
            name: found[name]
            if name in found
            else pa.repeat(pa.scalar(self.file.partitions[name], "string"), len(batch))
            for name in names
        }
        for name in self.from_text:
            columns[name] = parse(columns[name].cast(pa.string()), self.notation)[0]
        return pa.record_batch(columns)


class Footer(NamedTuple):
    """What is known of a file before its rows are read."""

    rows: Rows  # all of the file's
    schema: pa.Schema
    group_rows: list[int]
    key_widths: list[int]  # in each row group
    widths: dict[str, int]  # of the vectors

    @property
    def file(self) -> Location:
        return self.rows.file

    @property
    def vector_parts(self) -> set[str]:
        return {part for name in self.widths for part in vectors.parts(name, self.widths)}

    def type_of(self, name: str) -> pa.DataType:
        """A column's type. One that the file lacks comes from its folders' names."""
        position = self.schema.get_field_index(name)
        type_ = self.schema.field(position).type if position >= 0 else pa.string()
        return type_.value_type if pa.types.is_dictionary(type_) else type_

    def kind_of(self, name: str) -> str:
        return _kind(self.type_of(name))

    def strings(self, names: Sequence[str]) -> tuple[str, ...]:
        """Those of `names` that the file stores as text."""
        stored = set(self.schema.names)
        return tuple(name for name in names if name in stored and self.kind_of(name) == "text")


def read_footer(file: Location, options: Options, index: Sequence[str]) -> Footer:
    """Describe a file. The columns `index` label its rows, and so take room as kept ones do."""
    with file.open() as stream:
        reader = pq.ParquetFile(stream)
        group_rows = [reader.metadata.row_group(i).num_rows for i in range(reader.num_row_groups)]
        named = dict.fromkeys([*options.keep, *index, *saved_index(reader.schema_arrow)])
        keys = [name for name in named if name in reader.schema_arrow.names]
        legacy = [c.path for c in reader.schema if c.physical_type == "INT96" and c.path in keys]
        rows = Rows(file, range(len(group_rows)), 0, sum(group_rows))
        rows = replace(
            rows, int96_unit=_int96_unit(rows, legacy) if legacy and rows.n_rows else "us"
        )
        schema = pq.ParquetFile(
            stream, metadata=reader.metadata, coerce_int96_timestamp_unit=rows.int96_unit
        ).schema_arrow
    widths = _widths(replace(rows, n_rows=min(rows.n_rows, sizes.FIRST_ROWS)), schema, options)
    return Footer(rows, schema, group_rows, _key_widths(rows, group_rows, schema, keys), widths)


def with_parts(footer: Footer, known: Mapping[str, int]) -> Footer:
    """Put each vector's parts in its place. A file whose first vectors are null takes the length `known` of others."""
    elements = {
        each.name: each.type if each.type == pa.null() else vectors.element_type(each.type)
        for each in footer.schema
    }
    widths = {name: width for name, width in known.items() if elements.get(name)} | footer.widths
    fields = [
        pa.field(part, elements[each.name]) if each.name in widths else each
        for each in footer.schema
        for part in vectors.parts(each.name, widths)
    ]
    return footer._replace(schema=pa.schema(fields, footer.schema.metadata), widths=widths)


def _int96_unit(rows: Rows, names: list[str]) -> str:
    """The unit that keeps old-style timestamps as they are. Nanoseconds reach only from 1678 to 2262."""
    distant = fine = False
    for micro, nano in zip(
        rows.batches(names), replace(rows, int96_unit="ns").batches(names), strict=True
    ):
        for name in names:
            micros, nanos = (
                batch[name].cast(pa.int64()).drop_null().to_numpy() for batch in (micro, nano)
            )
            near = np.abs(micros) < 2**63 // 1000
            distant, fine = distant or not near.all(), fine or bool((nanos[near] % 1000).any())
    return "ns" if fine and not distant else "us"


def _widths(top: Rows, schema: pa.Schema, options: Options) -> dict[str, int]:
    """The length of each vector that may be among the features, as the first rows tell it."""
    asked = {name.split("[")[0] for name in options.columns or ()} | set(
        options.columns or schema.names
    )
    asked -= {*options.keep, *options.exclude}
    types = {
        each.name: each.type
        for each in schema
        if each.name in asked and vectors.element_type(each.type)
    }
    if not (types and top.n_rows):
        return {}
    rows = pa.Table.from_batches(top.batches(list(types)))
    widths = {name: width for name in types if (width := vectors.width(rows[name]))}
    # Beside an embedding, or with one item each, lists of whole numbers are taken for tokens or tags.
    sure = {
        name: width
        for name, width in widths.items()
        if options.columns or not vectors.may_be_tags(types[name])
    }
    return sure or {name: width for name, width in widths.items() if width > 1}


def _key_widths(rows: Rows, group_rows: list[int], schema: pa.Schema, keys: list[str]) -> list[int]:
    """The most bytes a row that some columns take in each row group. The footer understates what repeats."""
    varying = [name for name in keys if not pa.types.is_primitive(schema.field(name).type)]
    widths, edges, start = np.zeros(len(group_rows), int), np.cumsum(group_rows), 0
    for batch in rows.batches(varying, TEXT_BATCH_ROWS) if varying and rows.n_rows else ():
        first, last = np.searchsorted(edges, [start, start + len(batch) - 1], "right")
        widths[first : last + 1] = np.maximum(widths[first : last + 1], key_width([batch], varying))
        start += len(batch)
    return (widths + 8 * (len(keys) - len(varying))).tolist()


def saved_index(schema: pa.Schema) -> dict[str, str | None]:
    """The columns in which pandas or Dask saved an index, each with the name that it had."""
    described = schema.pandas_metadata or {}
    names = {column.get("field_name"): column["name"] for column in described.get("columns", ())}
    stored = [name for name in described.get("index_columns", ()) if name in schema.names]
    return {name: None if name.startswith("__") else names.get(name, name) for name in stored}


def _kind(type_: pa.DataType) -> str:
    is_ = pa.types
    if (
        is_.is_integer(type_)
        or is_.is_floating(type_)
        or is_.is_decimal(type_)
        or is_.is_boolean(type_)
    ):
        return "number"
    if is_.is_string(type_) or is_.is_large_string(type_) or is_.is_string_view(type_):
        return "text"
    if is_.is_temporal(type_) or getattr(type_, "extension_name", None) == "pandas.period":
        return "date"
    if is_.is_null(type_):
        return "empty"
    return "nested" if is_.is_nested(getattr(type_, "storage_type", type_)) else "binary"
