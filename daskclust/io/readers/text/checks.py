"""Find text that parses as a table but would be misread: doubtful marks, totals and open quotes."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskclust.common.messages import Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.judging.bad_cells import DECIMAL_ADVICE, Cell
from daskclust.io.readers.judging.survey import TableSurvey
from daskclust.io.readers.tables.cells import MISSING, first_true
from daskclust.io.readers.text.dialect import Dialect
from daskclust.io.readers.text.parser import Block
from daskclust.io.readers.wording import quoted, refusal, warn

# This matches a number such as 1.200, whose mark may stand between thousands.
_MAY_BE_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*$"
# This matches the label of a row of totals.
_TOTAL_LABEL = r"^\s*(grand total|totals?|sum):?\s*$"
# Totals are often of numbers that were rounded afterwards, so they may be off by this share.
_TOTALS_TOLERANCE = 1e-3
# In a table with fewer rows than this, the last may equal the totals by chance.
_LEAST_ROWS_WITH_TOTALS = 10
# A row that a quote has swallowed is recognised by at most this many columns.
_MOST_MATCHED_COLUMNS = 50
# The end of a file is looked for in reads of this size.
_READ_BYTES = 2**20


class DecimalMarks:
    """The points and commas in the numbers of all the files that commas do not separate.

    1.200 may be 1.2 or 1200. One cell such as 0.125 or 2,5 settles that its mark is decimal.
    """

    def __init__(self) -> None:
        # These are the column and the cell in which each mark was first seen.
        self._first_seen: dict[str, tuple[str, Cell]] = {}
        self._settled: set[str] = set()
        self._doubted: set[str] = set()
        # These pairs of a column and a mark have had a number like 1.200.
        self._padded: set[tuple[str, str]] = set()
        # These columns have had a number like 950.
        self._unmarked: set[str] = set()

    def note(self, block: Block, name: str, sep: str) -> None:
        """Look at a column of numbers in a block, and raise if both marks have now been seen."""
        for mark in ",." if sep == ";" else ".":
            if mark not in self._settled:
                self._note_mark(mark, block, name, sep)
        if len(self._first_seen) == 2:
            raise self._both_marks()

    def check_settled(self) -> None:
        """Raise if no cell has settled a mark that is in doubt."""
        for mark in self._doubted - self._settled:
            name, cell = self._first_seen[mark]
            raise refusal(
                f"{cell}: column {name!r} holds {cell.value!r}, in which {mark!r} may be a "
                "decimal mark or stand between thousands. State the decimal mark: ",
                DECIMAL_ADVICE,
                ".",
            )

    def _note_mark(self, mark: str, block: Block, name: str, sep: str) -> None:
        cells = block.cells[name]
        has_mark = pc.match_substring(cells, mark)
        position = first_true(has_mark)
        if position is not None:
            cell = block.place.cell(position, cells[position].as_py())
            self._first_seen.setdefault(mark, (name, cell))
            marked = cells.filter(has_mark)
            if not pc.all(pc.match_substring_regex(marked, _MAY_BE_THOUSANDS)).as_py():
                self._settled.add(mark)
            elif pc.any(pc.ends_with(marked, "0")).as_py():
                self._padded.add((name, mark))
            # Semicolons come from places that write 1.200 for 1200.
            if sep == ";" and mark == ".":
                self._doubted.add(mark)
        if name not in self._unmarked and pc.any(pc.utf8_is_digit(cells)).as_py():
            self._unmarked.add(name)
        # No writer of decimals gives both 950 and 1.200.
        if name in self._unmarked and (name, mark) in self._padded:
            self._doubted.add(mark)

    def _both_marks(self) -> ValueError:
        name, point = self._first_seen["."]
        _, comma = self._first_seen[","]
        return refusal(
            f"{point}: column {name!r} holds {point.value!r}, but {comma.value!r} in "
            f"{comma.seen_from(point)} has a decimal comma. "
            "If points stand between thousands, state ",
            Parameter("decimal", ","),
            "; otherwise use one mark throughout.",
        )


class LastRow:
    """The last row of a file that is not blank, and the sums of the columns down to it."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._sums: dict[str, float] = defaultdict(float)
        self._squares: dict[str, float] = defaultdict(float)
        self._block: Block | None = None
        self._numbers: Mapping[str, pa.Array] = {}

    def note(self, block: Block, numbers: Mapping[str, pa.Array]) -> None:
        """Look at the next block, whose numeric columns have these `numbers`."""
        for name, values in numbers.items():
            self._sums[name] += pc.sum(values, min_count=0).as_py()
            self._squares[name] += pc.sum(pc.multiply(values, values), min_count=0).as_py()
        if not block.is_blank.all():
            self._block = block
            self._numbers = numbers

    def check(self) -> None:
        """Refuse totals, which would pass for one huge row, and a quote that runs to the end."""
        block = self._block
        if block is None:
            return
        position = int(np.flatnonzero(~block.is_blank)[-1])
        last_column = self._dialect.names[-1]
        text = block.cells[last_column][position].as_py() or ""
        cell = block.place.cell(position, text)
        row = {name: values[position].as_py() for name, values in self._numbers.items()}
        self._check_totals(row, _is_labelled_total(block, position), cell)
        has_several_lines = re.search(r"[\r\n]\s*\S", text)
        if has_several_lines and not _ends_with_quote(cell.file, self._dialect.sep):
            raise _open_quote(cell, last_column)

    def _check_totals(self, row: Mapping[str, float | None], is_labelled: bool, cell: Cell) -> None:
        """Count the signs of totals: a label, and each column that adds up.

        Two signs are an error, and one is a warning.
        """
        values = {name: value for name, value in row.items() if value}
        # A total is half the sum of its column.
        totals = {
            name: value
            for name, value in values.items()
            if abs(self._sums[name] / value - 2) < _TOTALS_TOLERANCE
        }
        most_add_up = 2 * len(totals) > len(values)
        n_signs = 0
        if most_add_up and (cell.row or 0) >= _LEAST_ROWS_WITH_TOTALS:
            n_signs = self._count_sums_of_many(totals)
        if n_signs > 1 or (is_labelled and most_add_up):
            raise ValueError(
                f"{cell}: the last row holds the totals of the others. "
                "Remove it or, if it is data, move it up."
            )
        if n_signs or is_labelled:
            warn(
                f"{cell}: the last row may hold totals. It is read as data: remove it if it is not."
            )

    def _count_sums_of_many(self, totals: Mapping[str, float]) -> int:
        """Count the totals that are not just a huge fill value that occurs twice.

        Such a value is half the sum of its column too. But the column's squares then add up to
        twice its square, whereas a true total's square is nearly all of them.
        """
        return sum(self._squares[name] < 1.5 * value * value for name, value in totals.items())


def _is_labelled_total(block: Block, position: int) -> bool:
    """Tell whether a row has a cell such as "Total", which no row above it in the block has."""
    if position == 0:
        return False
    for cells in block.cells.values():
        is_label = pc.match_substring_regex(cells, _TOTAL_LABEL, ignore_case=True)
        if first_true(is_label) == position:
            return True
    return False


def _ends_with_quote(file: Location, sep: str) -> bool:
    # A compressed file cannot seek, so it is read through.
    ending = b""
    with file.unpacked() as stream:
        while more := stream.read(_READ_BYTES):
            ending = ending[-_READ_BYTES:] + more
    padding = b" \t\r\n\x00\x1a" + sep.encode()
    return ending.rstrip(padding).endswith(b'"')


def check_quotes(block: Block, dialect: Dialect, survey: TableSurvey) -> None:
    """Raise if a cell holds what looks like a row of the table.

    A stray quote at the start of a cell swallows the rows down to the next quote, and the file
    still parses.
    """
    columns = map(survey.column, dialect.names)
    numeric = {column.name for column in columns if column.has_numbers and not column.is_text}
    if numeric.isdisjoint(dialect.names[:_MOST_MATCHED_COLUMNS]):
        return
    swallowed_row = _row_pattern(dialect, numeric)
    for name in dialect.names:
        if name in numeric:
            continue
        cells = block.cells[name]
        position = first_true(pc.match_substring_regex(cells, swallowed_row))
        if position is not None:
            raise _open_quote(block.place.cell(position, cells[position].as_py()), name)


def _row_pattern(dialect: Dialect, numeric: set[str]) -> str:
    """Return a pattern for a line end and then a row, with numbers in the `numeric` columns."""
    sep = re.escape(dialect.sep)
    missing = "|".join(map(re.escape, (*MISSING, *dialect.notation.na_values)))
    number_cell = rf" *([-+]?[\d.,]*\d[-+e\d]*|{missing}) *"
    other_cell = rf"[^{sep}\n]*"
    names = dialect.names[:_MOST_MATCHED_COLUMNS]
    row = sep.join(number_cell if name in numeric else other_cell for name in names)
    return rf"(?i)\n{row}({sep}|\r|\n|$)"


def _open_quote(cell: Cell, name: str) -> ValueError:
    return refusal(
        f"{cell}: a quote in column {name!r} is not closed, so the cell runs on over the rows "
        f"below: {quoted(cell.value)}. Close or remove the quote."
    )
