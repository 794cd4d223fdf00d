"""Find what parses as a table but would be misread: doubtful decimal marks, totals and unclosed quotes."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskclust.common.messages import Parameter
from daskclust.io.readers.bad_cells import EITHER_MARK, Cell, CellAt
from daskclust.io.readers.cells import MISSING
from daskclust.io.readers.column_types import ColumnTypes
from daskclust.io.readers.dialect import Dialect
from daskclust.io.readers.options import refusal, warn

_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_TOTAL = r"^\s*(grand total|totals?|sum):?\s*$"
# Totals are often of numbers that were rounded afterwards. In a shorter table, a row may equal them by chance.
_TOTALS_TOLERANCE, _LEAST_ROWS_WITH_TOTALS = 1e-3, 10

Columns = Mapping[str, pa.Array]


class DecimalMarks:
    """The marks seen in all files that commas do not separate. One cell such as 0.125 or 2,5 settles a mark."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[str, Cell]] = {}
        self._settled: set[str] = set()
        self._doubted: set[str] = set()
        self._signs: dict[tuple[str, str], set[str]] = defaultdict(set)

    def note(self, name: str, cells: pa.Array, sep: str, cell_at: CellAt) -> None:
        """Look at some cells of a column of numbers."""
        for mark in sorted(set(".," if sep == ";" else ".") - self._settled):
            marked = pc.match_substring(cells, mark)
            signs = self._signs[name, mark]
            if (i := pc.index(marked, True).as_py()) >= 0:
                self._first.setdefault(mark, (name, cell_at(cells[i].as_py(), i)))
                if not pc.all(pc.match_substring_regex(cells.filter(marked), _THOUSANDS)).as_py():
                    self._settled.add(mark)
                elif pc.any(pc.ends_with(cells.filter(marked), "0")).as_py():
                    signs.add("padded")
            if "whole" not in signs and pc.any(pc.utf8_is_digit(cells)).as_py():
                signs.add("whole")
            # Semicolons come from places that write 1.200 for 1200. And no writer of decimals gives both 950 and 1.200.
            if (i >= 0 and (sep, mark) == (";", ".")) or len(signs) == 2:
                self._doubted.add(mark)
        if len(self._first) == 2:
            (name, point), (_, comma) = self._first["."], self._first[","]
            raise refusal(
                f"{point}: column {name!r} holds {point.value!r}, but {comma.value!r} in {comma.seen_from(point)} "
                "has a decimal comma. If points stand between thousands, state ",
                Parameter("decimal", ","),
                "; otherwise use one mark throughout.",
            )

    def conclude(self) -> None:
        """Raise if no cell has settled a mark that is in doubt."""
        for mark in self._doubted - self._settled:
            name, cell = self._first[mark]
            raise refusal(
                f"{cell}: column {name!r} holds {cell.value!r}, in which {mark!r} may be a decimal mark or stand "
                "between thousands. State the decimal mark: ",
                EITHER_MARK,
                ".",
            )


class LastRow:
    """The last row of a file that is not blank, and the sums of the columns down to it."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._sums, self._squares = defaultdict[str, float](float), defaultdict[str, float](float)
        self._last: tuple[Columns, Columns, CellAt, int] | None = None

    def note(self, cells: Columns, numbers: Columns, blank: np.ndarray, cell_at: CellAt) -> None:
        """Look at the next block."""
        for name, values in numbers.items():
            self._sums[name] += pc.sum(values, min_count=0).as_py()
            self._squares[name] += pc.sum(pc.multiply(values, values), min_count=0).as_py()
        if not blank.all():
            self._last = cells, numbers, cell_at, len(blank) - 1 - int(blank[::-1].argmin())

    def check(self) -> None:
        """Refuse totals, which would pass for one enormous row, and a quote that runs to the end of the file."""
        if self._last is None:
            return
        cells, numbers, cell_at, end = self._last
        found = (
            pc.match_substring_regex(column, _TOTAL, ignore_case=True) for column in cells.values()
        )
        labelled = any(pc.index(matches, True).as_py() == end > 0 for matches in found)
        name = self._dialect.names[-1]
        cell = cell_at(text := cells[name][end].as_py() or "", end)
        self._check_totals(
            {name: values[end].as_py() for name, values in numbers.items()}, labelled, cell
        )
        if re.search(r"[\r\n]\s*\S", text):
            with cell.file.unpacked() as stream:
                ending = b"".join(deque(iter(partial(stream.read, 2**20), b""), 2))
            if not ending.rstrip(b" \t\r\n\x00\x1a" + self._dialect.sep.encode()).endswith(b'"'):
                raise _open_quote(cell, name)

    def _check_totals(self, row: Mapping[str, float | None], labelled: bool, cell: Cell) -> None:
        """A label, and each column that adds up, is a sign of totals. Two signs are an error, and one a warning."""
        values = {name: value for name, value in row.items() if value}
        # A total is half the sum of its column.
        halves = {n: v for n, v in values.items() if abs(self._sums[n] / v - 2) < _TOTALS_TOLERANCE}
        adds_up = 2 * len(halves) > len(values)
        # So is a fill value that occurs twice, but that is only half of the column's squares.
        of_many = [
            name for name, value in halves.items() if self._squares[name] < 1.5 * value * value
        ]
        n_signs = len(of_many) if adds_up and (cell.row or 0) >= _LEAST_ROWS_WITH_TOTALS else 0
        if (labelled and adds_up) or n_signs > 1:
            raise ValueError(
                f"{cell}: the last row holds the totals of the others. Remove it or, if it is data, move it up."
            )
        if labelled or n_signs:
            warn(
                f"{cell}: the last row may hold totals. It is read as data: remove it if it is not."
            )


def check_quotes(cells: Columns, dialect: Dialect, types: ColumnTypes, cell_at: CellAt) -> None:
    """A stray quote at the start of a cell swallows the rows down to the next quote, and the file still parses."""
    names, sep = dialect.names, re.escape(dialect.sep)
    numeric = {name for name in names if "number" in types.kinds(name) and not types.is_text(name)}
    if numeric.isdisjoint(names[:50]):
        return
    number = "|".join(
        [r"[-+]?[\d.,]*\d[-+e\d]*", *map(re.escape, (*MISSING, *dialect.notation.na_values))]
    )
    row = sep.join(f" *({number}) *" if name in numeric else rf"[^{sep}\n]*" for name in names[:50])
    for name in (name for name in names if name not in numeric):
        found = pc.match_substring_regex(cells[name], rf"(?i)\n{row}({sep}|\r|\n|$)")
        if (i := pc.index(found, True).as_py()) >= 0:
            raise _open_quote(cell_at(cells[name][i].as_py(), i), name)


def _open_quote(cell: Cell, name: str) -> ValueError:
    return refusal(
        f"{cell}: a quote in column {name!r} is not closed, so the cell runs on over the rows below: "
        f"{str(cell.value)[:60]!r}. Close or remove the quote."
    )
