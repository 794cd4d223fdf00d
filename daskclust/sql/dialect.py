"""What a query needs of a database, spelled as most of them spell it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import groupby
from typing import ClassVar

from daskclust.common.messages import Message, Parameter
from daskclust.sql.formulas import any_of, is_in, switch, too_large
from daskclust.sql.layers import TABLE, Outline

# One part of a table's name is in double quotes, in backticks, or bare.
_TABLE_PART = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[^.]+'
# No database takes a NUL, or half of a surrogate pair.
_UNSPELLABLE = re.compile("[\0\ud800-\udfff]")
# A terminal may act on these characters. Tabs and line feeds are harmless.
_CONTROLS = re.compile("[\x01-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# An escape of four hexadecimal digits reaches this far, which covers every control character.
_LAST_ESCAPABLE = "\uffff"


class ColumnType(Enum):
    """The types of column that hold categories, grouped by how their cells are compared."""

    INTEGER = auto()
    NUMBER = auto()  # This covers doubles, decimals and booleans.
    SINGLE = auto()  # This is floating point of 32 bits.
    TEXT = auto()
    CHAR = auto()  # This is text that loses its trailing spaces when it is read.
    TIMESTAMP = auto()  # It has no time zone. A date counts as its midnight.
    ZONED_TIMESTAMP = auto()
    TIME = auto()


class Dialect(ABC):
    """The SQL of one database. SQLGlot quotes names and text; the arithmetic is the same in all.

    An argument called `cell` is a formula of any type, and `text` is that cell after `as_text`.
    """

    # This is the database's name here and in SQLGlot.
    name: ClassVar[str]
    # These are the database's names for each type, in which % stands for any text.
    type_names: ClassVar[Mapping[ColumnType, Sequence[str]]]
    # These are the types to which `converted` casts.
    cast_types: ClassVar[Mapping[ColumnType, str]]
    double_type: ClassVar[str] = "DOUBLE"
    least: ClassVar[str] = "LEAST"
    greatest: ClassVar[str] = "GREATEST"
    # A query may be this long. The default is BigQuery's limit.
    max_characters: ClassVar[int] = 1_000_000
    has_lists: ClassVar[bool] = True
    # A database with no types for dates and times keeps them as text.
    keeps_times_as_text: ClassVar[bool] = False
    # Whether the query can rename a column of the table that has the label's name.
    renames_old_label: ClassVar[bool] = False

    @abstractmethod
    def select(self, outline: Outline) -> str:
        """The whole query.

        People filter, join and group by the label. A planner must not then copy the label's formula
        into their conditions, since with every layer's formulas inside it, that can fill memory.
        """

    def require_room(self, characters: int) -> None:
        """Raise if a query of this length is too long."""
        if characters > self.max_characters:
            raise too_large(f"more than {self.max_characters:,} characters")

    # Names

    def identifier(self, name: str) -> str:
        """A name in quotes."""
        from sqlglot import exp  # It is slow to import, and only a query needs it.

        _require_spellable(name)
        if _CONTROLS.search(name):
            raise ValueError(
                f"The name {name!r} holds a control character, which SQL cannot escape in a name. "
                "Rename it."
            )
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def folded(self, name: str) -> str:
        """The name that the database stores if this one is written without quotes."""
        return name

    def unquoted(self, written: str) -> str:
        """The name that the database stores for one that is written with or without quotes."""
        for quote in '"`':
            if len(written) > 2 and written.startswith(quote) and written.endswith(quote):
                return written[1:-1].replace(quote + quote, quote)
        return self.folded(written)

    def table(self, name: str) -> str:
        """A name such as `sales.customers` with every part in quotes, so that none can be SQL."""
        parts = re.findall(rf"({_TABLE_PART})(?:\.|\Z)", name) if isinstance(name, str) else []
        if not parts or ".".join(parts) != name or any(part.isspace() for part in parts):
            problem = f" must be a name such as customers or sales.customers; got {name!r}."
            raise ValueError(Message(Parameter("table"), problem))
        return ".".join(self.identifier(self.unquoted(part)) for part in parts)

    def column(self, name: str) -> str:
        """A column of the table. Unqualified, SQLite would take a missing one's name for text."""
        return f"{TABLE}.{self.identifier(name)}"

    def column_in_either_case(self, name: str) -> str:
        """The column of this name or, if there is none, that of the `folded` name."""
        return self.column(name)

    def element(self, cell: str, position: int) -> str:
        """A list's element, counted from 0. It is NULL if the list is too short."""
        return f"{cell}[{position + 1}]"

    # Literals

    def literal(self, text: str) -> str:
        """Text in quotes. Characters that do not print are written by their codes."""
        from sqlglot import exp

        _require_spellable(text)
        pieces = []
        for is_escaped, characters in groupby(text, self.must_escape):
            run = "".join(characters)
            if is_escaped:
                pieces.append(self.escaped(run))
            else:
                pieces.append(exp.Literal.string(run).sql(self.name))
        if len(pieces) > 1:
            return f"({' || '.join(pieces)})"
        return pieces[0] if pieces else "''"

    def must_escape(self, character: str) -> bool:
        return not character.isprintable() and character <= _LAST_ESCAPABLE

    def escaped(self, characters: str) -> str:
        """Text that is written by the codes of its characters."""
        codes = "".join(f"\\u{ord(character):04x}" for character in characters)
        return f"'{codes}'"

    def infinity(self) -> str:
        return self.as_double("'Infinity'")

    # Conversions

    @abstractmethod
    def as_text(self, cell: str) -> str:
        """A cell as text that is compared byte for byte, whatever its column's collation."""

    def trimmed(self, text: str, characters: str) -> str:
        """Text without any of these characters at either end."""
        return f"TRIM({text}, {self.literal(characters)})"

    def as_double(self, cell: str) -> str:
        return f"CAST({cell} AS {self.double_type})"

    def number_as_double(self, formula: str) -> str:
        """A formula of literals alone as a double. PostgreSQL would keep all its digits, slowly."""
        return f"CAST({formula} AS {self.double_type})"

    def boolean_as_double(self, cell: str) -> str:
        """Like `as_double`, for a cell that may also be true or false."""
        text = self.as_text(cell)
        return truth_as_number(text, otherwise=self.as_double(text))

    def double_or_null(self, cell: str, text: str) -> str:
        """The number that a cell holds or spells, and NULL for any other cell."""
        return f"TRY_CAST({text} AS {self.double_type})"

    def converted(self, cell: str, text: str, column_type: ColumnType) -> str:
        """A cell that has this type, in a formula that is valid for a column of any type."""
        return self.parsed(text, column_type)

    def parsed(self, text: str, column_type: ColumnType) -> str:
        """Text that spells a value of this type, as that value."""
        return f"CAST({text} AS {self.cast_types[column_type]})"

    # Types and errors

    def type_of(self, cell: str) -> str:
        """One of `type_names`, if the cell has such a type."""
        return f"TYPEOF({cell})"

    def has_type(self, cell: str, column_types: Sequence[ColumnType]) -> str:
        """The condition that a cell has one of these types."""
        names = [name for column_type in column_types for name in self.type_names[column_type]]
        exact = [f"'{name}'" for name in names if "%" not in name]
        conditions = [f"{self.type_of(cell)} LIKE '{name}'" for name in names if "%" in name]
        if exact:
            conditions.insert(0, is_in(self.type_of(cell), exact))
        return any_of(conditions)

    def error(self, message: str) -> str:
        """A formula that stops the query with a message, and stands where a whole number may."""
        return f"ERROR({message})"


def truth_as_number(text: str, otherwise: str) -> str:
    """1 for the text "true" and 0 for "false", in any case."""
    return switch(f"LOWER({text})", [("'true'", 1), ("'false'", 0)], otherwise)


def _require_spellable(text: str) -> None:
    if _UNSPELLABLE.search(text):
        raise ValueError(
            f"SQL cannot spell {text!r}: it holds a NUL or is not Unicode. "
            "Replace it, and fit again."
        )
