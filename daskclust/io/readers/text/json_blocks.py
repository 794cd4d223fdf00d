"""Parse a file of JSON Lines a block at a time, each block with the types that suit it.

Arrow parses a block, unless it would refuse it or change a kept value. Python parses the others.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from daskclust.io.locations import Location
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables.cells import may_be_rounded
from daskclust.io.readers.text.decoding import open_as_text
from daskclust.io.readers.wording import quoted

# Arrow raises one of these when a type cannot hold some values.
TYPE_ERRORS = (pa.ArrowException, OverflowError, TypeError)
# A block has this many characters, and the rest of its last line.
_BLOCK_CHARACTERS = 8 * 2**20
# A field has this metadata if its values were of several types, and so were made text.
_MIXED = {"mixed": ""}


def parse_blocks(file: Location, options: Options) -> Iterator[pa.Table]:
    """Yield the rows of a file."""
    n_lines = 0
    n_rows = 0
    date_fields: set[str] = set()
    table = pa.table({})
    with open_as_text(file, options) as text:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline():
            if not block.isspace():
                table = _parse_with_arrow(block.encode(), date_fields, options.keep)
                if table is None:
                    table = _parse_with_python(file, block, n_lines)
                n_rows += len(table)
                yield table
            n_lines += block.count("\n")
    if n_rows == 1 and _is_whole_frame(table.schema):
        raise ValueError(
            f"{file}: this is JSON by columns. Save it as JSON Lines, with one object a line."
        )


def is_mixed(field: pa.Field) -> bool:
    """Tell whether a block's field is text only because its values had several types."""
    return bool(field.metadata)


def as_text(values: list[Any]) -> pa.Array:
    """Return strings as they are, and other values as JSON."""
    texts = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
    return pa.array(texts, pa.string())


def _is_whole_frame(schema: pa.Schema) -> bool:
    """Tell whether a lone object is one of those in which pandas writes a whole frame."""
    has_only_objects = all(map(pa.types.is_struct, schema.types))
    return has_only_objects or set(schema.names) == {"columns", "index", "data"}


def _parse_with_arrow(
    block: bytes, date_fields: set[str], keep: Collection[str]
) -> pa.Table | None:
    """Parse a block, or return None if Arrow cannot do that faithfully.

    Arrow takes text such as 2024-01-31 for a time. Such fields are added to `date_fields`, which it
    is told to leave as text.
    """
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    known_types = pa.schema(dict.fromkeys(sorted(date_fields), pa.string()))
    parsing = pyarrow.json.ParseOptions(explicit_schema=known_types)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(block), reading, parsing)
    except pa.ArrowInvalid:
        return None
    new_date_fields = {field.name for field in table.schema if pa.types.is_timestamp(field.type)}
    if new_date_fields:
        date_fields.update(new_date_fields)
        again = _parse_with_arrow(block, date_fields, keep)
        # Arrow puts the fields that it was told of first, so their order is restored.
        return None if again is None else again.select(table.schema.names)
    kept = [table[name] for name in keep if name in table.schema.names]
    if any(map(_may_have_changed, kept)):
        return None
    return table


def _may_have_changed(cells: pa.ChunkedArray) -> bool:
    """Tell whether Arrow may have rounded a long integer here, or taken text for a time."""
    if pa.types.is_struct(cells.type):
        return any(map(_may_have_changed, cells.flatten()))
    if pa.types.is_list(cells.type):
        return _may_have_changed(pc.list_flatten(cells))
    if pa.types.is_floating(cells.type):
        return may_be_rounded(cells)
    return pa.types.is_timestamp(cells.type)


def _parse_with_python(file: Location, block: str, lines_above: int) -> pa.Table:
    """Parse a block whose fields change type, or hold long integers or Python's NaN."""
    rows = _objects(file, block, lines_above)
    fields = []
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = _without_blank_lists([row.get(name) for row in rows])
        column = _in_one_type(values)
        if column is None:
            column = as_text(values)
            fields.append(pa.field(name, column.type, metadata=_MIXED))
        else:
            fields.append(pa.field(name, column.type))
        columns.append(column)
    return pa.table(columns, pa.schema(fields))


def _objects(file: Location, block: str, lines_above: int) -> list[dict[str, Any]]:
    decoder = json.JSONDecoder(parse_constant=lambda word: None if word == "NaN" else float(word))
    rows = []
    for line_number, line in enumerate(block.split("\n"), lines_above + 1):
        if not line.strip():
            continue
        try:
            row = decoder.decode(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise ValueError(
                f"{file}: line {line_number} is not JSON Lines, which has one whole object a "
                f"line: {quoted(line)}. Correct or remove that line."
            )
        rows.append(row)
    return rows


def _without_blank_lists(values: list[Any]) -> list[Any]:
    """Among lists an empty text is a missing cell, as tables that were filled with "" have it."""
    if not any(isinstance(value, list) for value in values):
        return values
    return [None if value == "" else value for value in values]


def _in_one_type(values: list[Any]) -> pa.Array | None:
    """Return the values in a type that holds them all, if there is one."""
    classes = {type(value) for value in values if value is not None}
    if len(classes) > 1 and classes != {int, float}:
        return None
    # With None, Arrow infers the type, but it never infers an unsigned one.
    types = [None, pa.uint64()] if classes == {int} else [None]
    for type_ in types:
        try:
            return pa.array(values, type_)
        except TYPE_ERRORS:
            continue
    return None
