"""Choose the features of Parquet files, from their types, a sample and the cells of their text."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from daskclust.io.readers.bad_cells import Cell
from daskclust.io.readers.cells import CATEGORY, Notation
from daskclust.io.readers.column_types import Chosen, ColumnTypes
from daskclust.io.readers.keys import MOST_VALUES, SAMPLE_ROWS
from daskclust.io.readers.options import Options
from daskclust.io.readers.parquet_files import TEXT_BATCH_ROWS, Footer, saved_index

# A column stored as text is left out, unread from here on, after this many rows of only text or only digits.
_TEXT_ROWS = 1_000_000
_CODE_ROWS = 50_000_000
# The sample is drawn from this many cells, at the starts of this many row groups.
_SAMPLED_CELLS, _SAMPLED_GROUPS = 2**23, 16


def choose_columns(
    footers: list[Footer],
    options: Options,
    notation: Notation,
    aside: Mapping[str, str],
    untyped: Collection[str],
) -> Chosen:
    """What becomes of each column. `aside` and `untyped` are as for `open_parquet`."""
    columns = ColumnTypes(options)
    as_text: dict[str, list[Footer]] = {}
    listed_text = set()
    for footer in footers:
        reasons = dict.fromkeys(saved_index(footer.schema), "index") | dict(aside)
        for name in columns.enter(footer.file, footer.schema.names, reasons):
            kind = footer.kind_of(name)
            if kind == "text" and name in options.listed and name != options.weights:
                listed_text.add(name)
            elif kind == "text":
                as_text.setdefault(name, []).append(footer)
            elif kind != "empty":
                columns.note(
                    name, kind, Cell(footer.file), pa.types.is_boolean(footer.type_of(name))
                )
    if not options.columns:  # named columns are features, whatever they hold
        _sample(footers, columns)

    declared_text = [
        name for name in as_text if not (columns.kinds(name) or options.columns or name in untyped)
    ]
    for name, holders in as_text.items():
        n_seen = 0
        for n_rows in chain.from_iterable(
            _inspect(footer, name, notation, columns) for footer in holders
        ):
            n_seen += n_rows
            if name in declared_text and n_seen > (
                _TEXT_ROWS if columns.is_text(name) else _CODE_ROWS
            ):
                break
    # Digits that every file stores as text may be a code, such as a postcode, unless the user names the column.
    for name in declared_text:
        if not columns.is_text(name):
            columns.set_aside(
                name, "numbers as text" if "number" in columns.kinds(name) else "text"
            )
    for name in listed_text:
        columns.set_aside(name, "text")
    return columns.conclude()


def _sample(footers: list[Footer], columns: ColumnTypes) -> None:
    """Show `columns` plain numbers and text from row groups all over the table."""
    groups = [
        (footer, i) for footer in footers for i, n_rows in enumerate(footer.group_rows) if n_rows
    ]
    # Groups so small that they would not fill the sample between them are taken in greater number.
    n_rows = sum(footer.rows.n_rows for footer in footers)
    count = min(max(_SAMPLED_GROUPS, -(-SAMPLE_ROWS * len(groups) // n_rows)), len(groups))
    plain = (pa.types.is_integer, pa.types.is_float64, pa.types.is_float32, pa.types.is_string)
    for position in np.linspace(0, len(groups) - 1, count).round().astype(int):
        footer, i = groups[position]
        parts = footer.vector_parts
        types = {name: footer.type_of(name) for name in footer.schema.names if name not in parts}
        types |= dict.fromkeys(footer.strings(list(types)), pa.string())
        names = [name for name, type_ in types.items() if any(test(type_) for test in plain)]
        n_rows = min(footer.group_rows[i], _SAMPLED_CELLS // (count * len(names) + 1) + 1)
        top = replace(footer.rows, groups=range(i, i + 1), n_rows=n_rows)
        for batch in top.batches(names, TEXT_BATCH_ROWS) if names else ():
            columns.sample.add(footer.file, {name: batch[name].cast(types[name]) for name in names})


def _inspect(footer: Footer, name: str, notation: Notation, columns: ColumnTypes) -> Iterator[int]:
    """Show a column of text to `columns`, yielding the size of each batch."""
    seen = 0

    def cell_at(value: str, i: int) -> Cell:
        return Cell(footer.file, value, seen + i + 1)

    # Text with few values is read as codes, many of which fit in memory however long the text is.
    few = 0 < len(columns.sample.text(name).unique()) <= MOST_VALUES
    rows = replace(footer.rows, coded=footer.strings([name] * few), widths={})
    for batch in rows.batches([name], TEXT_BATCH_ROWS * (16 if rows.coded else 1)):
        cells = batch[name] if batch[name].type == CATEGORY else batch[name].cast(pa.string())
        columns.read(name, cells, notation, cell_at, typed=True)
        seen += len(batch)
        yield len(batch)
