"""Plan the chunks of Parquet files from their footers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from daskclust.io.locations import Location
from daskclust.io.temp_folder import TempFolder
from daskclust.readers import frames, sizes, vectors
from daskclust.readers.cells import CATEGORY, Notation, lossless_types, parse
from daskclust.readers.column_types import Cell, Chosen, ColumnTypes
from daskclust.readers.keys import MOST_VALUES, SAMPLE_ROWS
from daskclust.readers.opened import OpenedInput
from daskclust.readers.options import Options

# Parquet has no way into the middle of a row group. Past this many pieces, one copy of it is cheaper.
_MOST_PIECES = 4
# A column stored as text is left out, unread from here on, after this many rows of only text or only digits.
_TEXT_ROWS = 1_000_000
_CODE_ROWS = 50_000_000
_BATCH_CELLS = 2**19
# The sample is drawn from this many cells, at the starts of this many row groups.
_SAMPLED_CELLS, _SAMPLED_GROUPS = 2**23, 16
# Text is of unknown length until it has been read, so it is first read this many rows at a time.
_TEXT_BATCH_ROWS = 4096

# pandas teaches Arrow its types when it first converts one. Until then, a Period column reads as integers.
pa.array(pd.array([], "period[D]"))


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
                    yield self._complete(batch[start:stop], names, self.above + self.skip + position + start)
                position += len(batch)
                if position >= self.n_rows:
                    return

    def _complete(self, batch: pa.RecordBatch, names: Sequence[str], first_row: int) -> pa.RecordBatch:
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


class _Footer(NamedTuple):
    rows: _Rows  # all of the file's
    schema: pa.Schema
    group_rows: list[int]
    key_widths: list[int]  # in each row group
    widths: dict[str, int]  # of the vectors

    @property
    def file(self) -> Location:
        return self.rows.file


def open_parquet(
    files: list[Location],
    options: Options,
    temp: TempFolder,
    *,
    one_folder: bool = False,
    aside: Mapping[str, str] | None = None,
    index: Sequence[str] = (),
    untyped: Collection[str] = (),
    reading: Mapping[str, Any] | None = None,
) -> OpenedInput:
    """Open files as one table.

    `aside` gives reasons to leave columns out, and `index` names columns that label the rows. pandas can read
    `one_folder` too, and does so in an order of its own. The `untyped` columns may be numbers, though stored as text.
    `reading` is as in `OpenedInput`.
    """
    options.allow_only("a table whose columns have types", "keep", "decimal", "na_values")
    with ThreadPoolExecutor(8) as pool:
        footers = list(pool.map(partial(_footer, options=options, index=index), files))
    known = {name: width for footer in footers for name, width in footer.widths.items()}
    footers = [_with_parts(footer, known) for footer in footers if footer.rows.n_rows]
    if not footers:
        raise ValueError(f"{files[0]}: no rows of data.")
    if options.columns:
        named = (name for name in options.columns if name not in options.exclude)
        parts = (vectors.parts(name, footers[0].widths) for name in named)
        options = replace(options, columns=tuple(chain.from_iterable(parts)) or options.columns)
    notation = Notation(options.decimal, na_values=options.na_values)
    chosen = _choose(footers, options, notation, aside or {}, untyped)
    features = chosen.numbers

    types = {_type(footer, name) for footer in footers for name in features}
    dtype = np.dtype("float32" if types and types <= {pa.float32(), pa.float16(), pa.null()} else "float64")
    keys = {name: _key_type(footers, name) for name in options.keep}
    saved = [dict(zip(index, index, strict=True)) or _saved_index(footer.schema) for footer in footers]
    levels = saved[0] if all(each == saved[0] for each in saved) else {}
    index_types = {name: _key_type(footers, name) for name in levels}
    # A kept feature that some files store as text has no one type in which it is both.
    keys |= {
        name: pa.string()
        for name in set(keys) & set(features)
        if any(_kind(_type(footer, name)) == "text" for footer in footers)
    }
    carried = list(keys | index_types)

    pieces: list[frames.Piece] = []
    for footer in footers:
        from_text = tuple(name for name in features if _kind(_type(footer, name)) == "text")
        rows = replace(
            footer.rows,
            from_text=from_text,
            notation=notation,
            widths=footer.widths,
            coded=_strings(footer, chosen.texts),
        )
        for run in _runs(rows, footer, frames.row_bytes(chosen, dtype, 0)):
            n_pieces = -(
                -run.n_rows * frames.row_bytes(chosen, dtype, run.key_width) // sizes.WHOLE_BLOCK_BYTES
            )
            if n_pieces > _MOST_PIECES:
                pieces += frames.copy(
                    run.batches(list(dict.fromkeys([*carried, *features, *chosen.texts]))), carried, temp
                )
            else:
                edges = sorted({run.n_rows * i // n_pieces for i in range(n_pieces + 1)})
                pieces += [replace(run, skip=a, n_rows=b - a) for a, b in pairwise(edges)]
    labels = frames.RowLabels(index_types, list(levels.values()), _row_numbers(footers, one_folder))
    opened = frames.table_source(pieces, chosen, dtype, keys, notation, labels, reading)
    in_vectors = {part for name in footers[0].widths for part in vectors.parts(name, footers[0].widths)}
    return replace(opened, kind="vectors") if 2 * len(in_vectors & set(features)) > len(features) else opened


def _footer(file: Location, options: Options, index: Sequence[str]) -> _Footer:
    with file.open() as stream:
        reader = pq.ParquetFile(stream)
        group_rows = [reader.metadata.row_group(i).num_rows for i in range(reader.num_row_groups)]
        named = dict.fromkeys([*options.keep, *index, *_saved_index(reader.schema_arrow)])
        keys = [name for name in named if name in reader.schema_arrow.names]
        legacy = [c.path for c in reader.schema if c.physical_type == "INT96" and c.path in keys]
        rows = _Rows(file, range(len(group_rows)), 0, sum(group_rows))
        rows = replace(rows, int96_unit=_int96_unit(rows, legacy) if legacy and rows.n_rows else "us")
        schema = pq.ParquetFile(
            stream, metadata=reader.metadata, coerce_int96_timestamp_unit=rows.int96_unit
        ).schema_arrow
    widths = _widths(replace(rows, n_rows=min(rows.n_rows, frames.SAMPLE_ROWS)), schema, options)
    return _Footer(rows, schema, group_rows, _key_widths(rows, group_rows, schema, keys), widths)


def _with_parts(footer: _Footer, known: Mapping[str, int]) -> _Footer:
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


def _int96_unit(rows: _Rows, names: list[str]) -> str:
    """The unit that keeps old-style timestamps as they are. Nanoseconds reach only from 1678 to 2262."""
    distant = fine = False
    for micro, nano in zip(rows.batches(names), replace(rows, int96_unit="ns").batches(names), strict=True):
        for name in names:
            micros, nanos = (batch[name].cast(pa.int64()).drop_null().to_numpy() for batch in (micro, nano))
            near = np.abs(micros) < 2**63 // 1000
            distant, fine = distant or not near.all(), fine or bool((nanos[near] % 1000).any())
    return "ns" if fine and not distant else "us"


def _widths(top: _Rows, schema: pa.Schema, options: Options) -> dict[str, int]:
    """The length of each vector that may be among the features, as the first rows tell it."""
    asked = {name.split("[")[0] for name in options.columns or ()} | set(options.columns or schema.names)
    asked -= {*options.keep, *options.exclude}
    types = {
        each.name: each.type for each in schema if each.name in asked and vectors.element_type(each.type)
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


def _key_widths(rows: _Rows, group_rows: list[int], schema: pa.Schema, keys: list[str]) -> list[int]:
    """The most bytes a row that some columns take in each row group. The footer understates what repeats."""
    varying = [name for name in keys if not pa.types.is_primitive(schema.field(name).type)]
    widths, edges, start = np.zeros(len(group_rows), int), np.cumsum(group_rows), 0
    for batch in rows.batches(varying, _TEXT_BATCH_ROWS) if varying and rows.n_rows else ():
        first, last = np.searchsorted(edges, [start, start + len(batch) - 1], "right")
        widths[first : last + 1] = np.maximum(widths[first : last + 1], frames.key_width([batch], varying))
        start += len(batch)
    return (widths + 8 * (len(keys) - len(varying))).tolist()


def _runs(rows: _Rows, footer: _Footer, feature_bytes: int) -> Iterator[_Rows]:
    """Consecutive row groups that fill a chunk or less between them, unless one alone is larger."""
    run = replace(rows, groups=range(0), n_rows=0)
    for group, (n_rows, width) in enumerate(zip(footer.group_rows, footer.key_widths, strict=True)):
        if (
            run.n_rows
            and (run.n_rows + n_rows) * (feature_bytes + max(width, run.key_width)) > sizes.CHUNK_BYTES
        ):
            yield run
            run = replace(rows, groups=range(group, group), n_rows=0, above=run.above + run.n_rows)
        groups = range(run.groups.start, group + 1)
        run = replace(run, groups=groups, n_rows=run.n_rows + n_rows, key_width=max(width, run.key_width))
    if run.n_rows:
        yield run


def _saved_index(schema: pa.Schema) -> dict[str, str | None]:
    """The columns in which pandas or Dask saved an index, each with the name that it had."""
    described = schema.pandas_metadata or {}
    names = {column.get("field_name"): column["name"] for column in described.get("columns", ())}
    stored = [name for name in described.get("index_columns", ()) if name in schema.names]
    return {name: None if name.startswith("__") else names.get(name, name) for name in stored}


def _row_numbers(footers: list[_Footer], one_folder: bool) -> list[range]:
    """The numbers that pandas gives each file's rows. It reads a folder by plain order of name: 10 before 2."""
    ordered = sorted(footers, key=lambda footer: footer.file.path) if one_folder else footers
    edges = [0, *accumulate(footer.rows.n_rows for footer in ordered)]
    numbers = range(edges[-1])
    for saved in (ordered[0].schema.pandas_metadata or {}).get("index_columns", ()):
        if (
            isinstance(saved, dict)
            and len(span := range(saved["start"], saved["stop"], saved["step"])) == edges[-1]
        ):
            numbers = span
    spans = {id(footer): numbers[a:b] for footer, (a, b) in zip(ordered, pairwise(edges), strict=True)}
    return [spans[id(footer)] for footer in footers]


def _choose(
    footers: list[_Footer],
    options: Options,
    notation: Notation,
    aside: Mapping[str, str],
    untyped: Collection[str],
) -> Chosen:
    columns = ColumnTypes(options)
    as_text: dict[str, list[_Footer]] = {}
    listed_text = set()
    for footer in footers:
        reasons = dict.fromkeys(_saved_index(footer.schema), "index") | dict(aside)
        for name in columns.enter(footer.file, footer.schema.names, reasons):
            kind = _kind(_type(footer, name))
            if kind == "text" and name in options.listed and name != options.weights:
                listed_text.add(name)
            elif kind == "text":
                as_text.setdefault(name, []).append(footer)
            elif kind != "empty":
                columns.note(name, kind, Cell(footer.file), pa.types.is_boolean(_type(footer, name)))
    if not options.columns:  # named columns are features, whatever they hold
        _sample(footers, columns)

    declared_text = [
        name for name in as_text if not (columns.kinds(name) or options.columns or name in untyped)
    ]
    for name, holders in as_text.items():
        n_seen = 0
        for n_rows in chain.from_iterable(_inspect(footer, name, notation, columns) for footer in holders):
            n_seen += n_rows
            if name in declared_text and n_seen > (_TEXT_ROWS if columns.is_text(name) else _CODE_ROWS):
                break
    # Digits that every file stores as text may be a code, such as a postcode, unless the user names the column.
    for name in declared_text:
        if not columns.is_text(name):
            columns.set_aside(name, "numbers as text" if "number" in columns.kinds(name) else "text")
    for name in listed_text:
        columns.set_aside(name, "text")
    return columns.conclude()


def _sample(footers: list[_Footer], columns: ColumnTypes) -> None:
    """Show `columns` plain numbers and text from row groups all over the table."""
    groups = [(footer, i) for footer in footers for i, n_rows in enumerate(footer.group_rows) if n_rows]
    # Groups so small that they would not fill the sample between them are taken in greater number.
    n_rows = sum(footer.rows.n_rows for footer in footers)
    count = min(max(_SAMPLED_GROUPS, -(-SAMPLE_ROWS * len(groups) // n_rows)), len(groups))
    plain = (pa.types.is_integer, pa.types.is_float64, pa.types.is_float32, pa.types.is_string)
    for position in np.linspace(0, len(groups) - 1, count).round().astype(int):
        footer, i = groups[position]
        parts = {part for name in footer.widths for part in vectors.parts(name, footer.widths)}
        types = {name: _type(footer, name) for name in footer.schema.names if name not in parts}
        types = {name: pa.string() if _kind(type_) == "text" else type_ for name, type_ in types.items()}
        names = [name for name, type_ in types.items() if any(test(type_) for test in plain)]
        n_rows = min(footer.group_rows[i], _SAMPLED_CELLS // (count * len(names) + 1) + 1)
        top = replace(footer.rows, groups=range(i, i + 1), n_rows=n_rows)
        for batch in top.batches(names, _TEXT_BATCH_ROWS) if names else ():
            columns.sample.add(footer.file, {name: batch[name].cast(types[name]) for name in names})


def _inspect(footer: _Footer, name: str, notation: Notation, columns: ColumnTypes) -> Iterator[int]:
    """Show a column of text to `columns`, yielding the size of each batch."""
    seen = 0

    def cell_at(value: str, i: int) -> Cell:
        return Cell(footer.file, value, seen + i + 1)

    # Text with few values is read as codes, many of which fit in memory however long the text is.
    few = 0 < len(columns.sample.text(name).unique()) <= MOST_VALUES
    rows = replace(footer.rows, coded=_strings(footer, [name] * few), widths={})
    for batch in rows.batches([name], _TEXT_BATCH_ROWS * (16 if rows.coded else 1)):
        cells = batch[name] if batch[name].type == CATEGORY else batch[name].cast(pa.string())
        columns.read(name, cells, notation, cell_at, typed=True)
        seen += len(batch)
        yield len(batch)


def _strings(footer: _Footer, names: Sequence[str]) -> tuple[str, ...]:
    """Those of `names` that a file stores as text."""
    return tuple(
        name for name in names if name in footer.schema.names and _kind(_type(footer, name)) == "text"
    )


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
    if is_.is_temporal(type_) or getattr(type_, "extension_name", None) == "pandas.period":
        return "date"
    if is_.is_null(type_):
        return "empty"
    return "nested" if is_.is_nested(getattr(type_, "storage_type", type_)) else "binary"


def _key_type(footers: list[_Footer], name: str) -> pa.DataType:
    """A type that holds a kept column's values from every file, with no loss."""
    if not any(name in footer.schema.names for footer in footers):
        folders = pa.array([footer.file.partitions[name] for footer in footers], pa.string())
        return [*lossless_types(folders, [pa.int64()]), pa.string()][0]
    types = {_type(footer, name) for footer in footers} - {pa.null()} or {pa.string()}
    if len(types) == 1:
        return types.pop()
    if all(pa.types.is_integer(type_) and type_ != pa.uint64() for type_ in types):
        return pa.int64()
    if all(map(pa.types.is_unsigned_integer, types)):
        return pa.uint64()
    return pa.float64() if all(map(pa.types.is_floating, types)) else pa.string()
