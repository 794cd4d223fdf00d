"""JSON Lines, parsed once. Each block is set aside with types of its own, until all have shown which ones hold."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from daskclust.io.locations import Location
from daskclust.io.readers.formats import open_as_text
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.pieces import set_aside
from daskclust.io.readers.streams import Stream, open_streams
from daskclust.io.temp_folder import TempFolder

_BLOCK_CHARACTERS = 8 * 2**20
_NO_SUCH_TYPE = (pa.ArrowException, OverflowError, TypeError)


def open_json(files: list[Location], options: Options, temp: TempFolder) -> OpenedInput:
    options.allow_only("JSON Lines", "keep", "decimal", "na_values", "encoding")
    parsed = [
        [(set_aside(table, temp).file, table.schema) for table in _tables(file, options)]
        for file in files
    ]
    holders: dict[str, list[tuple[Location, pa.Field]]] = {}
    for copy, schema in (block for blocks in parsed for block in blocks):
        for field in schema:
            holders.setdefault(field.name, []).append((copy, field))
    types = {name: _common_type(found, name in options.keep) for name, found in holders.items()}
    # Text that was partly numbers is checked cell by cell, as a column of a CSV file is.
    untyped = {
        name
        for name, found in holders.items()
        if any(field.metadata or field.type not in (types[name], pa.null()) for _, field in found)
    }

    def batches(copies: list[Location], names: list[str]) -> Iterator[pa.Table]:
        for copy in copies:
            table = _load(copy)
            copy.fs.rm_file(copy.path)
            cells = {
                name: table[name] if name in table.schema.names else pa.nulls(len(table))
                for name in names
            }
            yield pa.table({name: _cast(cells[name], types[name], safe=False) for name in names})

    streams = []
    for file, blocks in zip(files, parsed, strict=True):
        names = list(dict.fromkeys(name for _, schema in blocks for name in schema.names))
        streams.append(Stream(str(file), names, partial(batches, [copy for copy, _ in blocks])))
    return open_streams(streams, replace(options, encoding=None), temp, untyped=untyped)


def _load(copy: Location) -> pa.Table:
    with copy.open() as stream:
        return pa.ipc.open_stream(stream).read_all()


def _tables(file: Location, options: Options) -> Iterator[pa.Table]:
    """The file's rows, a block at a time. Arrow parses a block, unless it would refuse it or change a kept value."""
    n_lines, n_rows, dates = 0, 0, set[str]()
    table: pa.Table
    with open_as_text(file, options) as text:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline():
            if not block.isspace():
                table = _by_arrow(block.encode(), dates, options.keep)
                table = _by_python(file, block, n_lines) if table is None else table
                n_rows += len(table)
                yield table
            n_lines += block.count("\n")
    # pandas writes one object, which holds the columns.
    if n_rows == 1 and (
        all(map(pa.types.is_struct, table.schema.types))
        or set(table.schema.names) == {"columns", "index", "data"}
    ):
        raise ValueError(
            f"{file}: this is JSON by columns. Save it as JSON Lines, with one object a line."
        )


def _by_arrow(block: bytes, dates: set[str], keep: Collection[str]) -> pa.Table | None:
    """Arrow takes text such as 2024-01-31 for a time. `dates` gathers the fields that it must leave as text."""
    parsing = pyarrow.json.ParseOptions(pa.schema(dict.fromkeys(sorted(dates), pa.string())))
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block), pyarrow.json.ReadOptions(False, len(block) + 1), parsing
        )
    except pa.ArrowInvalid:
        return None
    if found := {field.name for field in table.schema if pa.types.is_timestamp(field.type)}:
        dates |= found
        again = _by_arrow(block, dates, keep)
        return None if again is None else again.select(table.schema.names)
    return (
        None
        if any(_may_differ(table[name]) for name in keep if name in table.schema.names)
        else table
    )


def _may_differ(cells: pa.ChunkedArray) -> bool:
    """Whether Arrow may have rounded a long integer in these cells, or taken text for a time."""
    if pa.types.is_struct(cells.type):
        return any(map(_may_differ, cells.flatten()))
    if pa.types.is_list(cells.type):
        return _may_differ(pc.list_flatten(cells))
    if pa.types.is_floating(cells.type):
        return (pc.max(pc.abs(cells)).as_py() or 0) >= 2**53
    return pa.types.is_timestamp(cells.type)


def _by_python(file: Location, block: str, n_above: int) -> pa.Table:
    """Parse a block whose fields change their type, or hold long integers or the NaN that Python writes."""
    decode = json.JSONDecoder(
        parse_constant=lambda word: None if word == "NaN" else float(word)
    ).decode
    rows = []
    for number, line in enumerate(block.split("\n"), n_above + 1):
        if line.strip():
            try:
                rows.append({**decode(line)})
            except (ValueError, TypeError):
                raise ValueError(
                    f"{file}: line {number} is not JSON Lines, which has one whole object a line: {line[:60]!r}. "
                    "Correct or remove that line."
                ) from None
    fields, columns = [], []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        exact = _exact(values)
        columns.append(_as_text(values) if exact is None else exact)
        fields.append(
            pa.field(name, columns[-1].type, metadata={"mixed": ""} if exact is None else None)
        )
    return pa.table(columns, pa.schema(fields))


def _exact(values: list[Any]) -> pa.Array | None:
    """The values in a type that holds them all, if there is one."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) < 2 or kinds == {int, float}:
        for type_ in (None, pa.uint64()) if kinds == {int} else (None,):
            with suppress(*_NO_SUCH_TYPE):
                return pa.array(values, type_)
    return None


def _as_text(values: list[Any]) -> pa.Array:
    return pa.array(
        [v if v is None or isinstance(v, str) else json.dumps(v) for v in values], pa.string()
    )


def _common_type(found: list[tuple[Location, pa.Field]], is_kept: bool) -> pa.DataType:
    """The type for a field of several blocks. A kept one must lose nothing by it."""
    types = {field.type for _, field in found} - {pa.null()}
    if len(types) < 2:
        return types.pop() if types else pa.null()
    with suppress(*_NO_SUCH_TYPE):
        schemas = [pa.schema([field]) for _, field in found]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        if types == {pa.int64(), pa.uint64()}:
            common = pa.uint64() if is_kept else pa.float64()
        for copy, field in found if is_kept else ():
            _cast(_load(copy)[field.name], common, safe=True)
        return common
    return pa.string()


def _cast(cells: pa.ChunkedArray, type_: pa.DataType, safe: bool) -> pa.ChunkedArray:
    if cells.type == type_:
        return cells
    if type_ == pa.string() and pa.types.is_nested(cells.type):
        return _as_text(cells.to_pylist())
    # Arrow's cast cannot add a field to a struct.
    return (
        pa.array(cells.to_pylist(), type_)
        if "struct" in str(type_)
        else cells.cast(type_, safe=safe)
    )
