"""Plan the chunks of Parquet files from their footers."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.readers import frames, sizes, vectors
from daskclust.readers.cells import Notation, lossless_types, parse
from daskclust.readers.column_types import Cell, ColumnTypes
from daskclust.readers.locations import Location
from daskclust.readers.options import OpenedInput, Options
from daskclust.readers.temp_folder import TempFolder

# Parquet has no way into the middle of a row group. Past this many pieces, one copy of it is cheaper.
_MOST_PIECES = 4
# A column stored as text is left out, unread from here on, after this many rows of only text or only digits.
_TEXT_ROWS = 1_000_000
_CODE_ROWS = 50_000_000
_BATCH_CELLS = 2**19


class _Footer(NamedTuple):
    file: Location
    schema: pa.Schema  # with each vector's parts in its place
    group_rows: list[int]
    key_width: int
    widths: dict[str, int]  # of the vectors


@dataclass(frozen=True)
class _Rows:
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

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.file.open() as stream:
            # Without these two settings Arrow holds a whole row group's bytes.
            reader = pq.ParquetFile(stream, pre_buffer=False, buffer_size=max(2**14, 2**23 // len(names)))
            stored = set(reader.schema_arrow.names)
            wanted = [name for name in dict.fromkeys([*names, *self.widths]) if name in stored]
            # Each column of each batch has an overhead, which the many columns of a vector would feel.
            cells = _BATCH_CELLS * (6 if self.widths else 1)
            size = max(1024, cells // (len(names) + self.key_width // 8))
            size = min(size, self.skip + self.n_rows)
            position = -self.skip
            for batch in reader.iter_batches(size, self.groups, wanted, use_threads=False):
                start, stop = max(-position, 0), min(self.n_rows - position, len(batch))
                if start < stop:
                    yield self._complete(batch[start:stop], names, self.above + self.skip + position + start)
                position += len(batch)
                if position >= self.n_rows:
                    return

    def _complete(self, batch: pa.RecordBatch, names: Sequence[str], first_row: int) -> pa.RecordBatch:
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


def open_parquet(files: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    options.allow_only("Parquet files", "keep", "decimal", "na_values")
    with ThreadPoolExecutor(8) as pool:
        footers = list(pool.map(partial(_footer, options=options), files))
    footers = [footer for footer in footers if sum(footer.group_rows)]
    if not footers:
        raise ValueError(f"{files[0]}: no rows of data.")
    if options.columns:
        parts = (vectors.parts(name, footers[0].widths) for name in options.columns)
        options = replace(options, columns=tuple(chain.from_iterable(parts)))
    notation = Notation(options.decimal, na_values=options.na_values)
    features, left_out = _choose(footers, options, notation)

    types = {_type(footer, name) for footer in footers for name in features}
    dtype = np.dtype("float32" if types <= {pa.float32(), pa.float16(), pa.null()} else "float64")
    keys = {name: _key_type(footers, name) for name in options.keep if name not in features}
    pieces: list[frames.Piece] = []
    for footer in footers:
        from_text = tuple(name for name in features if _kind(_type(footer, name)) == "text")
        row_bytes = frames.row_bytes(features, dtype, footer.key_width)
        above = 0
        for groups, n_rows in _runs(footer.group_rows, sizes.CHUNK_BYTES // row_bytes):
            whole = _Rows(
                footer.file, groups, 0, n_rows, footer.key_width, from_text, notation, footer.widths, above
            )
            above += n_rows
            n_pieces = -(-n_rows * row_bytes // sizes.WHOLE_BLOCK_BYTES)
            if n_pieces > _MOST_PIECES:
                pieces += frames.copy(whole.batches([*keys, *features]), list(keys), temp)
            else:
                edges = sorted({n_rows * i // n_pieces for i in range(n_pieces + 1)})
                pieces += [replace(whole, skip=a, n_rows=b - a) for a, b in pairwise(edges)]
    return frames.table_source(pieces, features, dtype, keys, left_out, temp, notation.na_numbers)


def _footer(file: Location, options: Options) -> _Footer:
    with file.open() as stream:
        reader = pq.ParquetFile(stream)
        groups = [reader.metadata.row_group(i) for i in range(reader.num_row_groups)]
        schema = reader.schema_arrow
    group_rows, keys = [group.num_rows for group in groups], [n for n in options.keep if n in schema.names]
    top = _Rows(file, range(len(groups)), 0, min(sum(group_rows), frames.SAMPLE_ROWS))
    widths = _widths(top, schema, options)
    fields = [
        pa.field(part, each.type.value_type) if each.name in widths else each
        for each in schema
        for part in vectors.parts(each.name, widths)
    ]
    return _Footer(
        file, pa.schema(fields, schema.metadata), group_rows, _key_width(top, groups, keys), widths
    )


def _widths(top: _Rows, schema: pa.Schema, options: Options) -> dict[str, int]:
    """The length of each vector that may be among the features, as the first rows tell it."""
    asked = {name.split("[")[0] for name in options.columns or ()} | set(options.columns or schema.names)
    names = [f.name for f in schema if vectors.may_be_vector(f.type) and f.name in asked - set(options.keep)]
    if not (names and top.n_rows):
        return {}
    rows = pa.Table.from_batches(top.batches(names))
    return {name: width for name in names if (width := vectors.width(rows[name]))}


def _key_width(top: _Rows, groups: list[pq.RowGroupMetaData], keys: list[str]) -> int:
    """The footer understates values that repeat, and the first rows miss those that grow: take the larger."""
    n_rows = sum(group.num_rows for group in groups)
    if not (keys and n_rows):
        return 0
    columns = (group.column(j) for group in groups for j in range(group.num_columns))
    stored = sum(c.total_uncompressed_size for c in columns if c.path_in_schema in keys)
    return max(stored // n_rows, frames.key_width(list(top.batches(keys)), keys))


def _runs(group_rows: list[int], most: int) -> Iterator[tuple[range, int]]:
    """Consecutive row groups with `most` rows or fewer between them, unless one alone has more."""
    first = n_rows = 0
    for group, rows in enumerate(group_rows):
        if n_rows and n_rows + rows > most:
            yield range(first, group), n_rows
            first, n_rows = group, 0
        n_rows += rows
    if n_rows:
        yield range(first, len(group_rows)), n_rows


def _choose(footers: list[_Footer], options: Options, notation: Notation) -> tuple[list[str], dict[str, str]]:
    seen_types = ColumnTypes(options)
    as_text: dict[str, list[_Footer]] = {}
    for footer in footers:
        index = [
            name
            for name in (footer.schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(name, str)
        ]
        for name in seen_types.enter(footer.file, footer.schema.names, index):
            kind = _kind(_type(footer, name))
            if kind == "text":
                as_text.setdefault(name, []).append(footer)
            elif kind != "empty":
                seen_types.note(name, kind, Cell(footer.file))

    declared_text = [name for name in as_text if not seen_types.kinds(name) and not options.columns]
    for name, holders in as_text.items():
        n_seen = 0
        for n_rows in chain.from_iterable(_inspect(footer, name, notation, seen_types) for footer in holders):
            n_seen += n_rows
            if name in declared_text and n_seen > (_TEXT_ROWS if seen_types.is_text(name) else _CODE_ROWS):
                break
    # Digits that every file stores as text are a code, such as a postcode, unless the user names the column.
    for name in declared_text:
        seen_types.set_aside(name, "date" if "date" in seen_types.kinds(name) else "text")
    return seen_types.conclude()


def _inspect(footer: _Footer, name: str, notation: Notation, seen_types: ColumnTypes) -> Iterator[int]:
    """Show a column of text to the seen_types, yielding the size of each batch."""
    rows, seen = _Rows(footer.file, range(len(footer.group_rows)), 0, sum(footer.group_rows)), 0

    def cell_at(value: str, i: int) -> Cell:
        return Cell(footer.file, value, seen + i + 1)

    for batch in rows.batches([name]):
        seen_types.numbers(name, batch[name].cast(pa.string()), notation, cell_at)
        seen += len(batch)
        yield len(batch)


def _type(footer: _Footer, name: str) -> pa.DataType:
    """A column's type. One that the file lacks comes from its folders' names."""
    position = footer.schema.get_field_index(name)
    type_ = footer.schema.field(position).type if position >= 0 else pa.string()
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def _kind(type_: pa.DataType) -> str:
    is_ = pa.types
    if is_.is_integer(type_) or is_.is_floating(type_) or is_.is_decimal(type_) or is_.is_boolean(type_):
        return "number"
    if is_.is_string(type_) or is_.is_large_string(type_) or is_.is_string_view(type_):
        return "text"
    if is_.is_temporal(type_):
        return "date"
    return "empty" if is_.is_null(type_) else "nested" if is_.is_nested(type_) else "binary"


def _key_type(footers: list[_Footer], name: str) -> pa.DataType:
    """A type that holds a kept column's values from every file, with no loss."""
    if not any(name in footer.schema.names for footer in footers):
        folders = pa.array([footer.file.partitions[name] for footer in footers], pa.string())
        return [*lossless_types(folders, [pa.int64()]), pa.string()][0]
    types = {_type(footer, name) for footer in footers} - {pa.null()}
    if len(types) == 1:
        return types.pop()
    return pa.int64() if types and all(map(pa.types.is_signed_integer, types)) else pa.string()
