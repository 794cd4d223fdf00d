"""Read JSON Lines as a table.

A field may change its type far down a file. So each block is first copied with types of its own,
and is cast to the common ones once all the blocks have been seen.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from daskclust.io.locations import Location
from daskclust.io.readers.arrow.streams import Stream, open_streams
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables.pieces import write_copy
from daskclust.io.readers.text.json_blocks import TYPE_ERRORS, as_text, is_mixed, parse_blocks
from daskclust.io.temp_folder import TempFolder


class _Block(NamedTuple):
    """The temporary copy of a parsed block, and the types that it has."""

    copy: Location
    schema: pa.Schema

    def load(self) -> pa.Table:
        with self.copy.open() as stream:
            return pa.ipc.open_stream(stream).read_all()


def open_json(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open files of JSON Lines as one table."""
    options.allow_only("JSON Lines", "keep", "decimal", "na_values", "encoding")
    blocks_by_file = [_copy_blocks(file, options, inputs.temp) for file in inputs.files]
    blocks_by_field = defaultdict(list)
    for block in chain.from_iterable(blocks_by_file):
        for name in block.schema.names:
            blocks_by_field[name].append(block)

    types = {}
    untyped = set()
    for name, blocks in blocks_by_field.items():
        types[name] = _common_type(name, blocks, is_kept=name in options.keep)
        # Text that was partly numbers is checked cell by cell, as a column of a CSV file is.
        if _has_several_types(name, blocks, types[name]):
            untyped.add(name)

    streams = [
        Stream(str(file), _field_names(blocks), partial(_batches, blocks, types))
        for file, blocks in zip(inputs.files, blocks_by_file, strict=True)
    ]
    return open_streams(streams, replace(options, encoding=None), inputs.temp, untyped=untyped)


def _copy_blocks(file: Location, options: Options, temp: TempFolder) -> list[_Block]:
    return [_Block(write_copy(table, temp), table.schema) for table in parse_blocks(file, options)]


def _field_names(blocks: list[_Block]) -> list[str]:
    return list(dict.fromkeys(name for block in blocks for name in block.schema.names))


def _common_type(name: str, blocks: list[_Block], is_kept: bool) -> pa.DataType:
    """Return the type for a field of several blocks. A kept field must lose nothing by it."""
    fields = [block.schema.field(name) for block in blocks]
    types = {field.type for field in fields} - {pa.null()}
    if len(types) < 2:
        return types.pop() if types else pa.null()
    try:
        schemas = [pa.schema([field]) for field in fields]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        if types == {pa.int64(), pa.uint64()}:
            common = pa.uint64() if is_kept else pa.float64()
        if is_kept:
            for block in blocks:
                _cast(block.load()[name], common, safe=True)
    except TYPE_ERRORS:
        return pa.string()
    return common


def _has_several_types(name: str, blocks: list[_Block], common: pa.DataType) -> bool:
    fields = (block.schema.field(name) for block in blocks)
    return any(is_mixed(field) or field.type not in (common, pa.null()) for field in fields)


def _batches(
    blocks: list[_Block], types: Mapping[str, pa.DataType], names: list[str]
) -> Iterator[pa.Table]:
    """Yield the blocks in the common types. Each copy is removed as soon as it has been read."""
    for block in blocks:
        table = block.load()
        block.copy.fs.rm_file(block.copy.path)
        present = set(table.schema.names)
        columns = {}
        for name in names:
            cells = table[name] if name in present else pa.nulls(len(table))
            columns[name] = _cast(cells, types[name], safe=False)
        yield pa.table(columns)


def _cast(cells: pa.ChunkedArray, type_: pa.DataType, safe: bool) -> pa.ChunkedArray:
    if cells.type == type_:
        return cells
    if type_ == pa.string() and pa.types.is_nested(cells.type):
        return as_text(cells.to_pylist())
    if "struct" in str(type_):
        # Arrow's cast cannot add a field to a struct.
        return pa.array(cells.to_pylist(), type_)
    return cells.cast(type_, safe=safe)
