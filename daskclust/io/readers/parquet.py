"""Plan the chunks of Parquet files from their footers."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskclust.io.locations import Location
from daskclust.io.readers import frames, sizes, vectors
from daskclust.io.readers.cells import Notation, lossless_types
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.parquet_columns import choose_columns
from daskclust.io.readers.parquet_files import Footer, Rows, read_footer, saved_index, with_parts
from daskclust.io.readers.pieces import Piece, copy
from daskclust.io.temp_folder import TempFolder

# Parquet has no way into the middle of a row group. Past this many pieces, one copy of it is cheaper.
_MOST_PIECES = 4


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
        footers = list(pool.map(partial(read_footer, options=options, index=index), files))
    known = {name: width for footer in footers for name, width in footer.widths.items()}
    footers = [with_parts(footer, known) for footer in footers if footer.rows.n_rows]
    if not footers:
        raise ValueError(f"{files[0]}: no rows of data.")
    if options.columns:
        named = (name for name in options.columns if name not in options.exclude)
        parts = (vectors.parts(name, footers[0].widths) for name in named)
        options = replace(options, columns=tuple(chain.from_iterable(parts)) or options.columns)
    notation = Notation(options.decimal, na_values=options.na_values)
    chosen = choose_columns(footers, options, notation, aside or {}, untyped)
    features = chosen.numbers

    types = {footer.type_of(name) for footer in footers for name in features}
    dtype = np.dtype(
        "float32" if types and types <= {pa.float32(), pa.float16(), pa.null()} else "float64"
    )
    keys = {name: _key_type(footers, name) for name in options.keep}
    saved = [
        dict(zip(index, index, strict=True)) or saved_index(footer.schema) for footer in footers
    ]
    levels = saved[0] if all(each == saved[0] for each in saved) else {}
    index_types = {name: _key_type(footers, name) for name in levels}
    # A kept feature that some files store as text has no one type in which it is both.
    keys |= {
        name: pa.string()
        for name in set(keys) & set(features)
        if any(footer.kind_of(name) == "text" for footer in footers)
    }
    carried = list(keys | index_types)

    pieces: list[Piece] = []
    needed = list(dict.fromkeys([*carried, *features, *chosen.texts]))
    row_bytes = frames.row_bytes(chosen, dtype, 0)
    for footer in footers:
        from_text = tuple(name for name in features if footer.kind_of(name) == "text")
        rows = replace(footer.rows, widths=footer.widths, coded=footer.strings(chosen.texts))
        for run in _runs(replace(rows, from_text=from_text, notation=notation), footer, row_bytes):
            n_pieces = math.ceil(run.n_rows * (row_bytes + run.key_width) / sizes.WHOLE_BLOCK_BYTES)
            if n_pieces > _MOST_PIECES:
                pieces += copy(run.batches(needed), carried, temp)
            else:
                edges = sorted({run.n_rows * i // n_pieces for i in range(n_pieces + 1)})
                pieces += [replace(run, skip=a, n_rows=b - a) for a, b in pairwise(edges)]
    labels = frames.RowLabels(index_types, list(levels.values()), _row_numbers(footers, one_folder))
    opened = frames.table_source(pieces, chosen, dtype, keys, notation, labels, reading)
    n_in_vectors = len(footers[0].vector_parts.intersection(features))
    return replace(opened, kind="vectors") if 2 * n_in_vectors > len(features) else opened


def _runs(rows: Rows, footer: Footer, feature_bytes: int) -> Iterator[Rows]:
    """Consecutive row groups that fill a chunk or less between them, unless one alone is larger."""
    run = replace(rows, groups=range(0), n_rows=0)
    for group, (n_rows, width) in enumerate(zip(footer.group_rows, footer.key_widths, strict=True)):
        n_bytes = (run.n_rows + n_rows) * (feature_bytes + max(width, run.key_width))
        if run.n_rows and n_bytes > sizes.CHUNK_BYTES:
            yield run
            run = replace(rows, groups=range(group, group), n_rows=0, above=run.above + run.n_rows)
        groups = range(run.groups.start, group + 1)
        run = replace(
            run, groups=groups, n_rows=run.n_rows + n_rows, key_width=max(width, run.key_width)
        )
    if run.n_rows:
        yield run


def _row_numbers(footers: list[Footer], one_folder: bool) -> list[range]:
    """The numbers that pandas gives each file's rows. It reads a folder by plain order of name: 10 before 2."""
    ordered = sorted(footers, key=lambda footer: footer.file.path) if one_folder else footers
    edges = [0, *accumulate(footer.rows.n_rows for footer in ordered)]
    numbers = range(edges[-1])
    for saved in (ordered[0].schema.pandas_metadata or {}).get("index_columns", ()):
        span = (
            range(saved["start"], saved["stop"], saved["step"])
            if isinstance(saved, dict)
            else range(0)
        )
        numbers = span if len(span) == len(numbers) else numbers
    spans = {
        id(footer): numbers[a:b] for footer, (a, b) in zip(ordered, pairwise(edges), strict=True)
    }
    return [spans[id(footer)] for footer in footers]


def _key_type(footers: list[Footer], name: str) -> pa.DataType:
    """A type that holds a kept column's values from every file, with no loss."""
    if not any(name in footer.schema.names for footer in footers):
        folders = pa.array([footer.file.partitions[name] for footer in footers], pa.string())
        return [*lossless_types(folders, [pa.int64()]), pa.string()][0]
    types = {footer.type_of(name) for footer in footers} - {pa.null()} or {pa.string()}
    if len(types) == 1:
        return types.pop()
    if all(pa.types.is_integer(type_) and type_ != pa.uint64() for type_ in types):
        return pa.int64()
    if all(map(pa.types.is_unsigned_integer, types)):
        return pa.uint64()
    return pa.float64() if all(map(pa.types.is_floating, types)) else pa.string()
