"""Open Parquet files as one table, with its chunks planned from their footers."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.readers.arrow.parquet_columns import survey_files
from daskclust.io.readers.arrow.parquet_files import Footer, read_footer, saved_index
from daskclust.io.readers.arrow.parquet_rows import ParquetRows
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.judging.choice import ColumnChoice, choose_columns
from daskclust.io.readers.judging.prose import JUDGED_CELLS, prose_column
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables import vectors
from daskclust.io.readers.tables.cells import Notation, lossless_types
from daskclust.io.readers.tables.frames import feature_bytes, open_pieces
from daskclust.io.readers.tables.loading import IndexLevel
from daskclust.io.readers.tables.pieces import Piece, copy_as_pieces
from daskclust.io.readers.tables.totals import TotalColumns
from daskclust.io.temp_folder import TempFolder

# Each piece of a row group decodes the rows before it too. With more pieces than this, one copy of
# the group is cheaper.
_MOST_PIECES = 4


def open_parquet(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open the user's Parquet files."""
    return open_parquet_table(inputs.files, options, inputs.temp, is_one_path=inputs.is_one_path)


def refuse_text_options(options: Options) -> None:
    """Refuse the options that have no effect on a table whose columns have types."""
    options.allow_only("a table whose columns have types", "keep", "decimal", "na_values")


def open_parquet_table(
    files: list[Location],
    options: Options,
    temp: TempFolder,
    *,
    is_one_path: bool = False,
    left_out: Mapping[str, str] | None = None,
    index: Sequence[str] = (),
    untyped: Collection[str] = (),
    reading: Mapping[str, Any] | None = None,
) -> OpenedInput:
    """Open Parquet files, which may be copies of other input, as one table.

    Parameters
    ----------
    files : list of Location
        The files, in reading order.
    options : Options
        What the user asked for.
    temp : TempFolder
        Where very large row groups are copied.
    is_one_path : bool, default False
        Whether pandas could read the same path. The rows are then numbered as it numbers them.
    left_out : mapping, optional
        Reasons why some columns are no features.
    index : sequence of str, optional
        The columns that label the rows. By default, those in which pandas saved an index.
    untyped : collection of str, optional
        The columns that may be numbers, although they are stored as text.
    reading : mapping, optional
        As in `OpenedInput`.
    """
    refuse_text_options(options)
    footers = _read_footers(files, options, index)
    options = _with_vectors_as_parts(options, footers[0].vector_widths)
    notation = Notation(options.decimal, na_values=options.na_values)
    choice = choose_columns(survey_files(footers, options, notation, left_out or {}, untyped))
    choice = replace(choice, exact=_exact_types(footers, choice.numbers))

    dtype = _feature_dtype(footers, choice.numbers)
    kept_types = {name: _kept_type(footers, name, choice) for name in options.keep}
    index_levels = _index_levels(footers, index)
    index_columns = [level.column for level in index_levels]
    kept = list(dict.fromkeys([*kept_types, *options.total, *index_columns]))
    text = _text_beside_vector(footers, choice, options, index_columns)
    if text is not None and text not in kept:
        kept.append(text)
    row_feature_bytes = feature_bytes(choice, dtype)
    pieces: list[Piece] = []
    for footer in footers:
        rows = _rows_to_load(footer, choice, notation)
        for run in _runs_of_groups(rows, footer, row_feature_bytes):
            pieces += _cut_run(run, row_feature_bytes, choice, kept, temp)

    opened = open_pieces(
        pieces,
        choice,
        dtype,
        kept_types,
        notation,
        TotalColumns(options.total, notation),
        index=index_levels,
        row_numbers=_row_numbers(footers, is_one_path),
        reading=reading,
        text=text,
    )
    return _with_vectors(opened, footers[0], choice, options)


def _text_beside_vector(
    footers: list[Footer], choice: ColumnChoice, options: Options, index: list[str]
) -> str | None:
    """Return the column of prose in a table with a vector, judged by the first rows."""
    first = footers[0]
    if first.vector_parts.isdisjoint(choice.numbers):
        return None
    has_other_use = {*choice.numbers, *index, *options.exclude, *options.listed}
    has_other_use.update(options.columns or ())
    names = [options.text] if options.text else first.schema.names
    for footer in footers:
        names = [name for name in footer.stored_text(names) if name not in has_other_use]
    if not names:
        return None
    if options.text:
        return options.text
    first_rows = replace(first.rows, n_rows=min(first.rows.n_rows, JUDGED_CELLS))
    return prose_column(pa.Table.from_batches(first_rows.batches(names)).to_pydict())


def _with_vectors(
    opened: OpenedInput, footer: Footer, choice: ColumnChoice, options: Options
) -> OpenedInput:
    """Record the columns of the first file, and which of the features are parts of vectors."""
    widths = footer.vector_widths
    vector_of = {part: name for name in widths for part in vectors.parts(name, widths)}
    names = [*footer.schema.names, *footer.file.partitions]
    stored_columns = list(dict.fromkeys(vector_of.get(name, name) for name in names))
    parts = [name for name in choice.numbers if name in vector_of]
    # Beside a vector, a fit takes only the numbers that are asked for.
    others = [name for name in choice.numbers if name not in vector_of]
    asked_for = [name for name in others if options.columns or name in options.wanted]
    is_mostly_vectors = len(parts) > len(asked_for)
    return replace(
        opened,
        kind="vectors" if is_mostly_vectors else "table",
        stored_columns=stored_columns,
        vectors={vector_of[part]: widths[vector_of[part]] for part in parts},
    )


def _read_footers(files: list[Location], options: Options, index: Sequence[str]) -> list[Footer]:
    """Describe the files that have rows, with their vectors split into parts."""
    with ThreadPoolExecutor(sizes.FILES_AT_ONCE) as pool:
        footers = list(pool.map(partial(read_footer, options=options, index=index), files))
    known_widths: dict[str, int] = {}
    for footer in footers:
        known_widths |= footer.vector_widths
    footers = [footer for footer in footers if footer.rows.n_rows]
    if not footers:
        raise ValueError(f"{files[0]}: no rows of data.")
    return [footer.with_vectors_split(known_widths, options.keep) for footer in footers]


def _with_vectors_as_parts(options: Options, widths: Mapping[str, int]) -> Options:
    """Replace the name of a vector in `columns` by the names of its parts."""
    columns = []
    for name in options.columns or ():
        if name not in options.exclude:
            columns += vectors.parts(name, widths)
    return replace(options, columns=tuple(columns)) if columns else options


def _feature_dtype(footers: list[Footer], numbers: list[str]) -> np.dtype:
    """Return float32 if that holds all the numeric features exactly, or else float64."""
    types = {footer.type_of(name) for footer in footers for name in numbers}
    if types and types <= {pa.float32(), pa.float16(), pa.null()}:
        return np.dtype("float32")
    return np.dtype("float64")


def _exact_types(footers: list[Footer], numbers: list[str]) -> dict[str, pa.DataType]:
    """Return the features that stay integers, since as floats two categories might become one."""
    long_integers = {name for footer in footers for name in footer.long_integers}
    types = {name: _lossless_type(footers, name) for name in numbers if name in long_integers}
    return {name: type_ for name, type_ in types.items() if pa.types.is_integer(type_)}


def _kept_type(footers: list[Footer], name: str, choice: ColumnChoice) -> pa.DataType:
    # A kept feature that some files store as text has no one type in which it is both.
    if name in choice.numbers and any(footer.kind_of(name) == "text" for footer in footers):
        return pa.string()
    return _lossless_type(footers, name)


def _lossless_type(footers: list[Footer], name: str) -> pa.DataType:
    """Return a type that holds a column's values from every file."""
    if not any(name in footer.schema.names for footer in footers):
        partitions = pa.array([footer.file.partitions[name] for footer in footers], pa.string())
        return pa.int64() if lossless_types(partitions, [pa.int64()]) else pa.string()
    return _common_type({footer.type_of(name) for footer in footers} - {pa.null()})


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    if not types:
        return pa.string()
    if len(types) == 1:
        return types.pop()
    if all(map(pa.types.is_integer, types)) and pa.uint64() not in types:
        return pa.int64()
    if all(map(pa.types.is_unsigned_integer, types)):
        return pa.uint64()
    if all(map(pa.types.is_floating, types)):
        return pa.float64()
    if all(map(vectors.is_list, types)):
        return _common_list_type(types)
    return pa.string()


def _common_list_type(types: set[pa.DataType]) -> pa.DataType:
    """Return a type for lists that files store in several ways. A length that all fix stays."""
    element = _common_type({type_.value_type for type_ in types})
    if all(map(pa.types.is_fixed_size_list, types)):
        lengths = {type_.list_size for type_ in types}
        if len(lengths) == 1:
            return pa.list_(element, lengths.pop())
    if any(map(pa.types.is_large_list, types)):
        return pa.large_list(element)
    return pa.list_(element)


def _index_levels(footers: list[Footer], index: Sequence[str]) -> list[IndexLevel]:
    """Return the `index` columns, or else the saved index if all the files have the same one."""
    names: Mapping[str, str | None] = {column: column for column in index}
    if not index:
        names = saved_index(footers[0].schema)
        if any(saved_index(footer.schema) != names for footer in footers):
            return []
    return [
        IndexLevel(column, _lossless_type(footers, column), name) for column, name in names.items()
    ]


def _rows_to_load(footer: Footer, choice: ColumnChoice, notation: Notation) -> ParquetRows:
    """Return all the rows of a file, set up to give the features in the forms that they need."""
    return replace(
        footer.rows,
        vector_widths=footer.vector_widths,
        parsed=tuple(name for name in choice.numbers if footer.kind_of(name) == "text"),
        notation=notation,
        coded=footer.stored_text(choice.categories),
    )


def _runs_of_groups(
    rows: ParquetRows, footer: Footer, row_feature_bytes: int
) -> Iterator[ParquetRows]:
    """Yield runs of consecutive row groups. Each fits in a chunk, unless it is a single group."""
    run = replace(rows, groups=range(0), n_rows=0)
    for group, n_rows in enumerate(footer.group_rows):
        kept_bytes = footer.group_kept_bytes[group]
        row_bytes = row_feature_bytes + max(kept_bytes, run.kept_bytes)
        if run.n_rows and (run.n_rows + n_rows) * row_bytes > sizes.CHUNK_BYTES:
            yield run
            rows_above = run.rows_above + run.n_rows
            run = replace(rows, groups=range(group, group), n_rows=0, rows_above=rows_above)
        run = replace(
            run,
            groups=range(run.groups.start, group + 1),
            n_rows=run.n_rows + n_rows,
            kept_bytes=max(kept_bytes, run.kept_bytes),
        )
    if run.n_rows:
        yield run


def _cut_run(
    run: ParquetRows,
    row_feature_bytes: int,
    choice: ColumnChoice,
    kept: list[str],
    temp: TempFolder,
) -> list[Piece]:
    """Cut a run into pieces that fit in memory. Most runs are one piece."""
    n_bytes = run.n_rows * (row_feature_bytes + run.kept_bytes)
    n_pieces = math.ceil(n_bytes / sizes.WHOLE_BLOCK_BYTES)
    if n_pieces > _MOST_PIECES:
        needed = list(dict.fromkeys([*kept, *choice.features]))
        return list(copy_as_pieces(run.batches(needed), kept, temp))
    edges = sorted({run.n_rows * piece // n_pieces for piece in range(n_pieces + 1)})
    return [replace(run, n_skipped=start, n_rows=stop - start) for start, stop in pairwise(edges)]


def _row_numbers(footers: list[Footer], is_one_path: bool) -> list[range]:
    """Return the numbers that pandas gives to the rows of each file."""
    order = list(range(len(footers)))
    if is_one_path:
        # pandas reads a folder in the plain order of the names, with part 10 before part 2.
        order.sort(key=lambda position: footers[position].file.path)
    n_rows = sum(footer.rows.n_rows for footer in footers)
    numbers = _saved_range(footers[order[0]].schema, n_rows)
    numbers_by_file = [range(0)] * len(footers)
    start = 0
    for position in order:
        stop = start + footers[position].rows.n_rows
        numbers_by_file[position] = numbers[start:stop]
        start = stop
    return numbers_by_file


def _saved_range(schema: pa.Schema, n_rows: int) -> range:
    """Return the RangeIndex that pandas saved, if it has `n_rows`, or else the rows' positions."""
    metadata = schema.pandas_metadata or {}
    for index in metadata.get("index_columns", ()):
        if isinstance(index, dict):
            saved = range(index["start"], index["stop"], index["step"])
            if len(saved) == n_rows:
                return saved
    return range(n_rows)
