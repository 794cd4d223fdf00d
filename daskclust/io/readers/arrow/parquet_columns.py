"""Survey the columns of Parquet files: their types, and the cells of their text."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from daskclust.common.limits import MOST_VALUES
from daskclust.io.readers.arrow.parquet_files import Footer, saved_index
from daskclust.io.readers.arrow.parquet_rows import TEXT_BATCH_ROWS
from daskclust.io.readers.judging.bad_cells import BlockPlace, Cell
from daskclust.io.readers.judging.column import Column
from daskclust.io.readers.judging.survey import TableSurvey
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables.cells import CATEGORY, Notation

# A column that is stored as text, and holds words, is judged by this many rows.
_JUDGED_TEXT_ROWS = 1_000_000
# One that has held only digits is judged by this many rows.
_JUDGED_DIGIT_ROWS = 50_000_000
# Codes take little memory however long their text is, so this many are read at a time.
_CODE_BATCH_ROWS = 16 * TEXT_BATCH_ROWS


def survey_files(
    footers: list[Footer],
    options: Options,
    notation: Notation,
    left_out: Mapping[str, str],
    untyped: Collection[str],
) -> TableSurvey:
    """Survey a table. `left_out` and `untyped` are as for `open_parquet_table`."""
    survey = TableSurvey(options)
    footers_with_text = _note_types(survey, footers, left_out)
    for name, holders in footers_with_text.items():
        column = survey.column(name)
        if name in options.listed and name != options.weights:
            # The user's category keeps its text, whatever that looks like.
            column.reason_to_leave_out = "text"
            continue
        batches = _text_batches(name, holders, as_codes=_starts_with_few_values(name, holders[0]))
        # If no file gave it another type and nobody asked for it, its writer meant it as text.
        if column.kinds or column.is_named or name in untyped:
            for cells, place in batches:
                column.read_cells(cells, notation, place, typed=True)
        else:
            _judge_declared_text(column, batches, notation)
    return survey


def _note_types(
    survey: TableSurvey, footers: list[Footer], left_out: Mapping[str, str]
) -> dict[str, list[Footer]]:
    """Add the files and their types to the survey. Return the files that hold each text column."""
    footers_with_text = defaultdict(list)
    for footer in footers:
        reasons = dict.fromkeys(saved_index(footer.schema), "index") | dict(left_out)
        for name in survey.add_file(footer.file, footer.schema.names, reasons):
            kind = footer.kind_of(name)
            if kind == "text":
                footers_with_text[name].append(footer)
            elif kind != "empty":
                is_boolean = pa.types.is_boolean(footer.type_of(name))
                survey.column(name).note_type(kind, Cell(footer.file), is_boolean)
    return footers_with_text


def _starts_with_few_values(name: str, footer: Footer) -> bool:
    """Tell whether a column of text seems to repeat itself, so that its codes read faster."""
    first_rows = replace(footer.rows, n_rows=min(footer.rows.n_rows, TEXT_BATCH_ROWS))
    cells = pa.Table.from_batches(first_rows.batches([name]))[name].cast(pa.string())
    return 0 < len(cells.drop_null().unique()) <= MOST_VALUES


def _text_batches(
    name: str, footers: list[Footer], as_codes: bool
) -> Iterator[tuple[pa.Array, BlockPlace]]:
    """Yield the cells of a column of text in some files, with their places."""
    for footer in footers:
        coded = footer.stored_text([name]) if as_codes else ()
        batch_rows = _CODE_BATCH_ROWS if coded else TEXT_BATCH_ROWS
        rows_above = 0
        for batch in replace(footer.rows, coded=coded).batches([name], batch_rows):
            cells = batch[name]
            if cells.type != CATEGORY:
                cells = cells.cast(pa.string())
            yield cells, BlockPlace(footer.file, rows_above)
            rows_above += len(batch)


def _judge_declared_text(
    column: Column, batches: Iterator[tuple[pa.Array, BlockPlace]], notation: Notation
) -> None:
    """Read enough of a column that was meant as text to judge it. It is never taken for numbers."""
    n_rows = 0
    for cells, place in batches:
        column.read_cells(cells, notation, place, typed=True)
        n_rows += len(cells)
        enough_rows = _JUDGED_TEXT_ROWS if column.is_text else _JUDGED_DIGIT_ROWS
        if n_rows > enough_rows:
            break
    if not column.is_text:
        # Digits that are stored as text may be a code, such as a postcode.
        column.reason_to_leave_out = "numbers as text" if column.has_numbers else "text"
