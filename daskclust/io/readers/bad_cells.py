"""Say where a cell that is no number lies, and what to do about it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from daskclust.common.messages import Message, Parameter
from daskclust.io.locations import Location
from daskclust.io.readers.options import refusal

LISTS_ADVICE = (
    "Lists in cells of text are not read as vectors: save the table as Parquet or JSON Lines"
)
EITHER_MARK = Message(Parameter("decimal", ","), " or ", Parameter("decimal", "."))
_TOP_ROWS = 5


class Cell(NamedTuple):
    """The first cell of some kind in a column."""

    file: Location
    value: str | None = None
    row: int | None = None
    find_line: Callable[[int], int | None] | None = None  # from the row

    @property
    def line(self) -> int | None:
        return self.find_line(self.row) if self.find_line and self.row else None

    @property
    def place(self) -> str:
        return f"row {self.row}" + (f" (line {line})" if (line := self.line) else "")

    def seen_from(self, other: "Cell") -> str:
        """Where this cell is, in a message that has named the place of another."""
        return self.place if self.row and self.file == other.file else str(self)

    def __str__(self) -> str:
        return f"{self.file}, {self.place}" if self.row else str(self.file)


CellAt = Callable[[str, int], Cell]  # places a value, which is the i-th of a block, in its file


def not_numbers(name: str, kind: str, odd: Cell, number: Cell | None) -> ValueError:
    """The error for a column that holds the `odd` cell of some `kind`, and perhaps a `number` too."""
    holds = f"{kind} values" if odd.value is None else f"{odd.value[:60]!r}, which is not a number"
    if number is not None:
        holds += f", but it holds {number.value or 'numbers'} in {number.seen_from(odd)}"
    return refusal(
        f"{odd}: column {name!r} holds {holds}. ",
        _advice(kind, odd, number),
        Message(". If the column is a category, name it in ", Parameter("categorical"))
        if kind == "text"
        else "",
        ". If the column is not a feature, leave it out with ",
        Parameter("exclude"),
        ", name the features with ",
        Parameter("columns"),
        " or carry it through with ",
        Parameter("keep"),
        ".",
    )


def _advice(kind: str, odd: Cell, number: Cell | None) -> str:
    if kind == "lists as text":
        return LISTS_ADVICE
    if kind == "nested":
        return "Store it as numbers, or as lists of numbers that all have one length"
    if odd.value is None:
        return "Store it as numbers"
    if kind == "formatted":
        if re.search(r"\d[\t;|]", odd.value):
            return Message("State the separator with ", Parameter("sep"))
        if re.fullmatch(r"[-+−\d\s.,'’eE]+", odd.value):
            return Message(
                "State the decimal mark, ",
                EITHER_MARK,
                ", and any marks between thousands are dropped",
            )
        return "Save the column as plain numbers, without brackets, currency or percent signs"
    declare = Message("declare it missing with ", Parameter("na_values"))
    is_at_top = odd.row and odd.row <= _TOP_ROWS and not (number and (number.row or 0) < odd.row)
    if is_at_top and (line := odd.line or 0) > 1:
        return Message(
            "If this line holds the column names, skip the title above it with ",
            Parameter("skip_rows", line - 1),
            ". If it is a row of units, skip it with ",
            Parameter("skip_after_header", odd.row),
            ". Otherwise correct the cell, or ",
            declare,
        )
    return Message("Correct it, or ", declare)
