"""Settle a text file's separator and column names from its first lines."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.options import Options
from daskclust.io.readers.tables.cells import Notation
from daskclust.io.readers.text.decoding import open_as_text
from daskclust.io.readers.text.header import is_header
from daskclust.io.readers.wording import refusal

# A column with no name is called this and its position, as it is in pandas.
UNNAMED = "Unnamed: "
# This many lines below the first are looked at.
_SAMPLE_LINES = 100
# A cell of this many characters is free text, and need not be looked at.
_LONG_CELL = 10_000
# The first of these in the first line is the separator. A comma beside a semicolon or a tab is a
# decimal mark or part of a name.
_SEPARATORS = "\t;,|"
# This matches a line with no content, whatever the separator is.
_BLANK_LINE = re.compile(r'[\s,;|"]*')


@dataclass(frozen=True)
class Dialect:
    """How to read one file.

    Attributes
    ----------
    sep : str
        The separator.
    names : list of str
        The columns' names.
    lines_above : int
        The number of lines before the first row of data.
    notation : Notation
        How its numbers are written.
    has_row_names : bool
        Whether the first column labels the rows and has no place in the header.
    """

    sep: str
    names: list[str]
    lines_above: int
    notation: Notation
    has_row_names: bool = False


class _Row(NamedTuple):
    """A row's cells, and the line of the sample on which it ends, from 1."""

    cells: list[str]
    last_line: int


def sniff(file: Location, options: Options) -> Dialect | None:
    """Return the file's dialect, or None if it has no rows."""
    n_skipped, lines = _first_lines(file, options)
    if not lines:
        return None
    sep = options.sep or _separator(lines[0], options.decimal)
    # Files with semicolons often come from places that write a decimal comma.
    either_mark = sep == ";" and options.decimal is None
    notation = Notation(options.decimal, either_mark, options.na_values)
    with file.naming_errors():
        rows = _split(lines, sep)
    if not rows:
        return None

    first = rows[0]
    if not _has_header(file, rows, notation, options):
        names = [f"x{position}" for position in range(len(first.cells))]
        return Dialect(sep, names, options.skip_rows, notation)
    n_header_lines = first.last_line + options.skip_after_header
    if len(lines) <= min(n_header_lines, _SAMPLE_LINES):
        return None
    has_row_names = _has_row_names(lines, rows)
    header = ["", *first.cells] if has_row_names else first.cells
    names = _column_names(header, options)
    return Dialect(sep, names, n_skipped + n_header_lines, notation, has_row_names)


def line_of(file: Location, dialect: Dialect, options: Options, row: int) -> int | None:
    """Return the line on which a row starts, both counted from 1, by reading the file again."""
    with open_as_text(file, options, errors="replace") as text, suppress(csv.Error):
        reader = csv.reader(islice(text, dialect.lines_above, None), delimiter=dialect.sep)
        n_rows = 0
        n_lines = 0
        for cells in reader:
            if _counts_as_row(cells, len(dialect.names)):
                n_rows += 1
            if n_rows == row:
                return dialect.lines_above + n_lines + 1
            n_lines = reader.line_num
    return None


def _counts_as_row(cells: list[str], n_columns: int) -> bool:
    """Count rows as `parser.py` does: an empty line is none, but `,,` and `""` are rows."""
    if any(cell.strip() for cell in cells):
        return True
    return 1 < len(cells) <= n_columns or cells == [""]


def _first_lines(file: Location, options: Options) -> tuple[int, list[str]]:
    """Return the number of skipped and blank lines at the top, and a sample of those below."""
    with open_as_text(file, options) as text:
        for n_skipped, line in enumerate(text):
            if n_skipped >= options.skip_rows and not _BLANK_LINE.fullmatch(line):
                return n_skipped, [line, *islice(text, _SAMPLE_LINES)]
    return 0, []


def _separator(first_line: str, decimal: str | None) -> str:
    unquoted = re.sub(r'"[^"]*"', "", first_line)
    for sep in _SEPARATORS:
        if sep in unquoted:
            return sep
    # There is one column, so the separator only has to differ from the decimal mark.
    return ";" if decimal == "," else ","


def _split(lines: list[str], sep: str) -> list[_Row]:
    """Return the rows that are not blank."""
    text = _without_long_cells("".join(lines), sep)
    reader = csv.reader(io.StringIO(text), delimiter=sep)
    rows = []
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            rows.append(_Row(cells, reader.line_num))
    return rows


def _without_long_cells(text: str, sep: str) -> str:
    """Replace very long cells. The csv module's limit is global, and so not ours to raise."""
    in_cell = rf"[^{re.escape(sep)}\n]"
    quoted_cell = rf'"(?:[^"]++|"")*+"?{in_cell}*'
    return re.sub(
        f"{quoted_cell}|{in_cell}+",
        lambda cell: cell[0] if len(cell[0]) < _LONG_CELL else "text",
        text,
    )


def _has_header(file: Location, rows: list[_Row], notation: Notation, options: Options) -> bool:
    if options.header is False and options.skip_after_header:
        raise refusal(
            f"{file}: with no header, skip lines with ", Parameter("skip_rows"), " alone."
        )
    if options.header is not None:
        return options.header
    if options.skip_after_header:
        return True
    first, *others = (row.cells for row in rows)
    below = [cells for cells in others if len(cells) == len(first)]
    return is_header(file, first, below, notation)


def _has_row_names(lines: list[str], rows: list[_Row]) -> bool:
    """Recognise R's write.table, which gives its quoted row names no place in the header."""
    header, *others = rows
    all_start_quoted = all(line.startswith('"') for line in lines)
    lengths = {len(row.cells) for row in others}
    return all_start_quoted and lengths == {len(header.cells) + 1}


def _column_names(header: list[str], options: Options) -> list[str]:
    names = list(header)
    if names[0] not in (options.columns or ()):
        # NumPy's savetxt writes its header as a comment.
        names[0] = names[0].removeprefix("# ")
    return [name or f"{UNNAMED}{position}" for position, name in enumerate(names)]
