"""Say where a cell that is no number lies, and what to do about it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.wording import quoted, refusal

LISTS_ADVICE = (
    "Lists in cells of text are not read as vectors: save the table as Parquet or JSON Lines"
)
DECIMAL_ADVICE = Message(Parameter("decimal", ","), " or ", Parameter("decimal", "."))
# Text in this many rows at the top may be a header below a title, or a row of units.
_TOP_ROWS = 5


class Cell(NamedTuple):
    """A cell that a message may point to. In a format with types, only its file is known.

    Attributes
    ----------
    file : Location
        The file that holds it.
    value : str or None
        Its text.
    row : int or None
        Its row in the file, from 1.
    find_line : callable or None
        A function from a row to its line. It reads the file again, so only errors call it.
    """

    file: Location
    value: str | None = None
    row: int | None = None
    find_line: Callable[[int], int | None] | None = None

    @property
    def line(self) -> int | None:
        """The line on which its row starts, if the file has lines."""
        if self.find_line is None or not self.row:
            return None
        return self.find_line(self.row)

    @property
    def place(self) -> str:
        """Its row and its line, in words."""
        line = self.line
        if line:
            return f"row {self.row} (line {line})"
        return f"row {self.row}"

    def seen_from(self, other: "Cell") -> str:
        """Say where this cell is, in a message that has named the place of another."""
        if self.row and self.file == other.file:
            return self.place
        return str(self)

    def __str__(self) -> str:
        if self.row:
            return f"{self.file}, {self.place}"
        return str(self.file)


class BlockPlace(NamedTuple):
    """Where a block of rows lies in its file. `find_line` is as in `Cell`."""

    file: Location
    rows_above: int
    find_line: Callable[[int], int | None] | None = None

    def cell(self, position: int, value: str) -> Cell:
        """Return the cell with this value, at a position in the block."""
        return Cell(self.file, value, self.rows_above + position + 1, self.find_line)


def not_numbers(name: str, kind: str, bad: Cell, number: Cell | None) -> ValueError:
    """Return the error for a column with a `bad` cell of some kind, and perhaps a `number` too."""
    if bad.value is None:
        contents = f"{kind} values"
    else:
        contents = f"{quoted(bad.value)}, which is not a number"
    if number is not None:
        contents += f", but it holds {number.value or 'numbers'} in {number.seen_from(bad)}"
    advice = _advice(kind, bad, number)
    if kind == "text":
        advice = Message(
            advice, ". If the column is a category, name it in ", Parameter("categorical")
        )
    return refusal(
        f"{bad}: column {name!r} holds {contents}. ",
        advice,
        ". If the column is not a feature, leave it out with ",
        Parameter("exclude"),
        ", name the features with ",
        Parameter("columns"),
        " or carry it through with ",
        Parameter("keep"),
        ".",
    )


def _advice(kind: str, bad: Cell, number: Cell | None) -> str:
    if kind == "lists as text":
        return LISTS_ADVICE
    if kind == "nested":
        return "Store it as numbers, or as lists of numbers that all have one length"
    if bad.value is None:
        return "Store it as numbers"
    if kind == "formatted":
        return _advice_on_formatted(bad.value)
    return _advice_on_word(bad, number)


def _advice_on_formatted(value: str) -> str:
    if re.search(r"\d[\t;|]", value):
        return Message("State the separator with ", Parameter("sep"))
    if re.fullmatch(r"[-+−\d\s.,'’eE]+", value):
        return Message(
            "State the decimal mark, ",
            DECIMAL_ADVICE,
            ", and any marks between thousands are dropped",
        )
    return "Save the column as plain numbers, without brackets, currency or percent signs"


def _advice_on_word(word: Cell, number: Cell | None) -> str:
    declare_missing = Message("declare it missing with ", Parameter("na_values"))
    line = word.line if _is_above_the_numbers(word, number) else None
    if line is None or line == 1:
        return Message("Correct it, or ", declare_missing)
    return Message(
        "If this line holds the column names, skip the title above it with ",
        Parameter("skip_rows", line - 1),
        ". If it is a row of units, skip it with ",
        Parameter("skip_after_header", word.row),
        ". Otherwise correct the cell, or ",
        declare_missing,
    )


def _is_above_the_numbers(word: Cell, number: Cell | None) -> bool:
    if not word.row or word.row > _TOP_ROWS:
        return False
    if number is None:
        return True
    return number.row is not None and number.row >= word.row
