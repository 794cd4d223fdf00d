"""What each database spells in its own way. `Dialect` says what the methods are for."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from daskclust.common.messages import Message, Parameter
from daskclust.sql.dialect import ColumnType, Dialect, truth_as_number
from daskclust.sql.formulas import any_of, is_in, when
from daskclust.sql.layers import (
    PREFIX,
    TABLE,
    Outline,
    beside_the_table,
    select_list,
    value_names,
    within_each_row,
)

TypeNames = Mapping[ColumnType, Sequence[str]]
CastTypes = Mapping[ColumnType, str]


class DuckDB(Dialect):
    name = "duckdb"
    type_names: ClassVar[TypeNames] = {
        ColumnType.INTEGER: ["%INT", "%INTEGER", "BIGNUM", "DECIMAL(%,0)"],
        ColumnType.NUMBER: ["DOUBLE", "DECIMAL(%)", "BOOLEAN"],
        ColumnType.SINGLE: ["FLOAT"],
        ColumnType.TEXT: ["VARCHAR", "ENUM(%)", "UUID"],
        ColumnType.TIMESTAMP: ["DATE", "TIMESTAMP", "TIMESTAMP_%S"],
        ColumnType.ZONED_TIMESTAMP: ["TIMESTAMP WITH TIME ZONE"],
        ColumnType.TIME: ["TIME"],
    }
    cast_types: ClassVar[CastTypes] = {
        ColumnType.SINGLE: "REAL",
        ColumnType.TIMESTAMP: "TIMESTAMP",
        ColumnType.ZONED_TIMESTAMP: "TIMESTAMPTZ",
        ColumnType.TIME: "TIME",
    }
    renames_old_label = True
    # A query of this length takes about 2 GB of memory to plan.
    max_characters = 5_000_000

    def select(self, outline: Outline) -> str:
        source = beside_the_table(f"{outline.table} AS {TABLE}", outline.layers)
        added = ", ".join(value_names(outline.layers))
        name = self.identifier(outline.label_column)
        old_name = self.identifier(f"input_{outline.label_column}")
        # RENAME passes over a column that is not there. A condition on the label cannot move below
        # UNNEST, while conditions on other columns still can, which OFFSET 0 would prevent.
        return (
            f"SELECT * EXCLUDE ({added}) RENAME ({name} AS {old_name}),\n"
            f"  UNNEST([{outline.label}]) AS {name}\nFROM {source}"
        )

    def escaped(self, characters: str) -> str:
        return " || ".join(f"CHR({ord(character)})" for character in characters)

    def as_text(self, cell: str) -> str:
        return f"(CAST({cell} AS TEXT) COLLATE C)"

    def trimmed(self, text: str, characters: str) -> str:
        # TRIM builds a set of the characters anew for each row, which takes ten times as long.
        codes = "".join(f"\\x{{{ord(character):x}}}" for character in characters)
        return f"REGEXP_REPLACE({text}, '^[{codes}]+|[{codes}]+$', '', 'g')"

    def boolean_as_double(self, cell: str) -> str:
        return self.as_double(cell)


class SQLite(Dialect):
    """Here each cell has a type of its own, whatever its column was declared to be."""

    name = "sqlite"
    type_names: ClassVar[TypeNames] = {
        ColumnType.INTEGER: ["integer"],
        ColumnType.NUMBER: ["real"],
        ColumnType.TEXT: ["text"],
    }
    double_type = "REAL"
    least = "MIN"
    greatest = "MAX"
    has_lists = False
    keeps_times_as_text = True
    # The time to prepare a query grows much faster than its length.
    max_characters = 2_000_000
    # SQLite never merges a subquery that has an OFFSET into the query around it.
    _BARRIER = "LIMIT -1 OFFSET 0"

    def select(self, outline: Outline) -> str:
        label = within_each_row(outline.layers, outline.label, self._BARRIER)
        name = self.identifier(outline.label_column)
        # The outer SELECT lets people append a WHERE or a LIMIT of their own.
        return (
            f"SELECT * FROM (\nSELECT {TABLE}.*, (\n{label}) AS {name}\n"
            f"FROM {outline.table} AS {TABLE}\n{self._BARRIER}\n)"
        )

    def escaped(self, characters: str) -> str:
        return " || ".join(f"CHAR({ord(character)})" for character in characters)

    def infinity(self) -> str:
        return "9e999"

    def as_text(self, cell: str) -> str:
        return f"CAST({cell} AS TEXT) COLLATE BINARY"

    def as_double(self, cell: str) -> str:
        # A plain cast makes 0 of text that spells no number, such as a CSV file's empty cell.
        return when(f"CAST({cell} AS NUMERIC) = {cell}", super().as_double(cell))

    def boolean_as_double(self, cell: str) -> str:
        return truth_as_number(self.as_text(cell), otherwise=self.as_double(cell))

    def double_or_null(self, cell: str, text: str) -> str:
        # The text of a double has only 15 digits.
        return self.as_double(cell)

    def parsed(self, text: str, column_type: ColumnType) -> str:
        # Only dates and times are parsed here. Text that is neither becomes NULL.
        return f"JULIANDAY({text})"

    def error(self, message: str) -> str:
        # RAISE works only in a trigger, but the error for a bad JSON path quotes the path.
        return f"JSON_EXTRACT('0', {message})"


class PostgreSQL(Dialect):
    name = "postgres"
    type_names: ClassVar[TypeNames] = {
        ColumnType.INTEGER: ["int2", "int4", "int8"],
        ColumnType.NUMBER: ["float8", "numeric", "bool"],
        ColumnType.SINGLE: ["float4"],
        ColumnType.TEXT: ["text", "varchar", "uuid"],
        ColumnType.CHAR: ["bpchar"],
        ColumnType.TIMESTAMP: ["date", "timestamp"],
        ColumnType.ZONED_TIMESTAMP: ["timestamptz"],
        ColumnType.TIME: ["time"],
    }
    cast_types = DuckDB.cast_types
    double_type = "DOUBLE PRECISION"
    # This leaves room for a default model of about 45 columns, as in SQLite.
    max_characters = 2_000_000
    # PostgreSQL never merges a subquery that has an OFFSET into the query around it.
    _BARRIER = "OFFSET 0"
    # This names the subquery that finds columns in either case.
    _FOUND = f"{PREFIX}columns"
    # Types that users and extensions add, such as enums and citext, have numbers from here on.
    # They count as text. A subquery of the catalogue would mislead the planner about a row's cost.
    _FIRST_ADDED_TYPE = 16384
    _NUMBER_PATTERN = "^[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)$"

    def select(self, outline: Outline) -> str:
        name = self.identifier(outline.label_column)
        label = within_each_row(outline.layers, f"{outline.label} AS {name}", self._BARRIER)
        sources = [f"{outline.table} AS {TABLE}"]
        if outline.foldable_columns:
            sources.append(self._columns_in_either_case(outline.foldable_columns))
        # A subquery in the SELECT list would be run again for each use of the label.
        sources.append(f"LATERAL (\n{label}{self._BARRIER}\n) AS {PREFIX}label")
        return f"SELECT {TABLE}.*, {PREFIX}label.{name}\nFROM " + ",\n".join(sources)

    def _columns_in_either_case(self, names: Sequence[str]) -> str:
        """A subquery that has each of these columns, under whichever name the table has it.

        A name means the column of the innermost SELECT that has one. So "Age" is the table's if it
        has that, and otherwise the table's "age", and otherwise an error. The planner removes all
        of this, and the columns keep their types.
        """
        errors = {}
        folded_columns = {}
        for name in names:
            folded = self.identifier(self.folded(name))
            errors[folded] = self.error(self.literal(_absent(name)))
            folded_columns[self.identifier(name)] = folded
        from_the_row = f"FROM (SELECT {TABLE}.*) AS {PREFIX}row"
        return (
            f"LATERAL (\nSELECT {PREFIX}exact.*\n"
            f"FROM (SELECT\n{select_list([], errors)}\n) AS {PREFIX}absent,\n"
            f"LATERAL (SELECT\n{select_list([], folded_columns)}\n"
            f"{from_the_row}) AS {PREFIX}folded,\n"
            f"LATERAL (SELECT\n{select_list(list(folded_columns), {})}\n"
            f"{from_the_row}) AS {PREFIX}exact\n"
            f") AS {self._FOUND}"
        )

    def folded(self, name: str) -> str:
        if not re.fullmatch(r"[\w$]+", name):
            return name
        return "".join(letter.lower() if letter.isascii() else letter for letter in name)

    def column_in_either_case(self, name: str) -> str:
        return f"{self._FOUND}.{self.identifier(name)}"

    def escaped(self, characters: str) -> str:
        return "E" + super().escaped(characters)

    def as_text(self, cell: str) -> str:
        return f'CAST({cell} AS TEXT) COLLATE "C"'

    def trimmed(self, text: str, characters: str) -> str:
        return f"BTRIM({text}, {self.literal(characters)})"

    def double_or_null(self, cell: str, text: str) -> str:
        return when(f"{text} ~* '{self._NUMBER_PATTERN}'", self.as_double(text))

    def type_of(self, cell: str) -> str:
        # COALESCE turns a domain into the type on which it is based.
        return f"PG_TYPEOF(COALESCE({cell}, NULL))"

    def has_type(self, cell: str, column_types: Sequence[ColumnType]) -> str:
        names = [name for column_type in column_types for name in self.type_names[column_type]]
        conditions = [is_in(self.type_of(cell), [f"REGTYPE '{name}'" for name in names])]
        if ColumnType.TEXT in column_types:
            conditions.append(f"CAST({self.type_of(cell)} AS OID) >= {self._FIRST_ADDED_TYPE}")
        return any_of(conditions)

    def error(self, message: str) -> str:
        # The error for a failed cast quotes the text. CONCAT keeps the planner from trying it.
        return f"CAST(CONCAT({message}) AS INTEGER)"


class Spark(Dialect):
    name = "spark"
    type_names: ClassVar[TypeNames] = {
        ColumnType.INTEGER: ["%int", "decimal(%,0)"],
        ColumnType.NUMBER: ["double", "decimal(%)", "boolean"],
        ColumnType.SINGLE: ["float"],
        ColumnType.TEXT: ["string%", "varchar%", "char%"],
        ColumnType.TIMESTAMP: ["date", "timestamp_ntz"],
        ColumnType.ZONED_TIMESTAMP: ["timestamp"],
    }
    cast_types: ClassVar[CastTypes] = {
        ColumnType.SINGLE: "FLOAT",
        ColumnType.TIMESTAMP: "TIMESTAMP_NTZ",
        ColumnType.ZONED_TIMESTAMP: "TIMESTAMP",
    }

    def select(self, outline: Outline) -> str:
        source = beside_the_table(f"{outline.table} AS {TABLE}", outline.layers)
        added = ", ".join(value_names(outline.layers))
        name = self.identifier(outline.label_column)
        # A condition on the label cannot move below EXPLODE, while those on other columns can.
        return (
            f"SELECT * EXCEPT ({added}),\n"
            f"  EXPLODE(ARRAY({outline.label})) AS {name}\nFROM {source}"
        )

    def identifier(self, name: str) -> str:
        if "${" in name:
            raise ValueError(
                f"Spark would take part of the name {name!r} for a variable. Rename it."
            )
        return super().identifier(name)

    def element(self, cell: str, position: int) -> str:
        return f"GET({cell}, {position})"

    def must_escape(self, character: str) -> bool:
        # Spark replaces ${name} by a variable before it parses a query, even within quotes.
        return character == "$" or super().must_escape(character)

    def as_text(self, cell: str) -> str:
        return f"(CAST({cell} AS STRING) COLLATE UTF8_BINARY)"

    def trimmed(self, text: str, characters: str) -> str:
        return f"BTRIM({text}, {self.literal(characters)})"

    def boolean_as_double(self, cell: str) -> str:
        return self.as_double(cell)

    def error(self, message: str) -> str:
        return f"RAISE_ERROR({message})"


class BigQuery(Dialect):
    name = "bigquery"
    type_names: ClassVar[TypeNames] = {
        ColumnType.INTEGER: ["INT64"],
        ColumnType.NUMBER: ["FLOAT64", "NUMERIC", "BIGNUMERIC", "BOOL"],
        ColumnType.TEXT: ["STRING"],
        ColumnType.TIMESTAMP: ["DATE", "DATETIME"],
        ColumnType.ZONED_TIMESTAMP: ["TIMESTAMP"],
        ColumnType.TIME: ["TIME"],
    }
    cast_types: ClassVar[CastTypes] = {
        ColumnType.TIMESTAMP: "DATETIME",
        ColumnType.ZONED_TIMESTAMP: "TIMESTAMP",
        ColumnType.TIME: "TIME",
    }
    double_type = "FLOAT64"

    def select(self, outline: Outline) -> str:
        source = beside_the_table(f"{outline.table} AS {TABLE}", outline.layers)
        added = ", ".join(value_names(outline.layers))
        name = self.identifier(outline.label_column)
        return f"SELECT * EXCEPT ({added}),\n  {outline.label} AS {name}\nFROM {source}"

    def element(self, cell: str, position: int) -> str:
        return f"{cell}[SAFE_OFFSET({position})]"

    def as_text(self, cell: str) -> str:
        return f"COLLATE(CAST({cell} AS STRING), '')"

    def double_or_null(self, cell: str, text: str) -> str:
        return f"SAFE_CAST({text} AS {self.double_type})"


class Snowflake(Dialect):
    """A cell of any type can become a VARIANT, which can be cast to any type and loses no digit."""

    name = "snowflake"
    type_names: ClassVar[TypeNames] = {
        ColumnType.INTEGER: ["INTEGER"],
        ColumnType.NUMBER: ["DOUBLE", "DECIMAL", "BOOLEAN"],
        ColumnType.TEXT: ["VARCHAR"],
        ColumnType.TIMESTAMP: ["DATE", "TIMESTAMP_NTZ"],
        ColumnType.ZONED_TIMESTAMP: ["TIMESTAMP_TZ", "TIMESTAMP_LTZ"],
        ColumnType.TIME: ["TIME"],
    }
    cast_types: ClassVar[CastTypes] = {
        ColumnType.TIMESTAMP: "TIMESTAMP_NTZ",
        ColumnType.ZONED_TIMESTAMP: "TIMESTAMP_TZ",
        ColumnType.TIME: "TIME",
    }
    # This names the table's row as an object, whose keys can be looked up in any case.
    _ROW = f"{PREFIX}row"

    def select(self, outline: Outline) -> str:
        table = outline.table
        added = value_names(outline.layers)
        if outline.foldable_columns:
            table = f"(SELECT *, OBJECT_CONSTRUCT_KEEP_NULL(*) AS {self._ROW} FROM {table})"
            added.append(self._ROW)
        source = beside_the_table(f"{table} AS {TABLE}", outline.layers)
        name = self.identifier(outline.label_column)
        return f"SELECT * EXCLUDE ({', '.join(added)}),\n  {outline.label} AS {name}\nFROM {source}"

    def folded(self, name: str) -> str:
        return name.upper() if re.fullmatch(r"[\w$]+", name, re.ASCII) else name

    def column_in_either_case(self, name: str) -> str:
        # An empty cell is JSON's null in the object, so only an absent column gives SQL's NULL.
        cell = f"GET_IGNORE_CASE({self._ROW}, {self.literal(name)})"
        complaint = self.literal(f"{_absent(name)} It has ")
        error = self.error(f"{complaint} || TO_JSON(OBJECT_KEYS({self._ROW}))")
        return f"COALESCE({cell}, TO_VARIANT({error}))"

    def element(self, cell: str, position: int) -> str:
        return f"GET({cell}, {position})"

    def as_text(self, cell: str) -> str:
        return f"COLLATE(CAST({cell} AS TEXT), '')"

    def double_or_null(self, cell: str, text: str) -> str:
        return f"COALESCE(AS_DOUBLE(TO_VARIANT({cell})), {super().double_or_null(cell, text)})"

    def converted(self, cell: str, text: str, column_type: ColumnType) -> str:
        return self.parsed(f"TO_VARIANT({cell})", column_type)

    def type_of(self, cell: str) -> str:
        return f"TYPEOF(TO_VARIANT({cell}))"

    def error(self, message: str) -> str:
        # The error for a failed cast quotes the text.
        return f"CAST({message} AS INTEGER)"


DIALECTS = {
    dialect.name: dialect
    for dialect in (DuckDB(), SQLite(), PostgreSQL(), BigQuery(), Snowflake(), Spark())
}


def dialect_named(name: str) -> Dialect:
    key = str(name).lower().replace("postgresql", "postgres")
    if key not in DIALECTS:
        problem = f" must be one of {', '.join(DIALECTS)}; got {name!r}."
        raise ValueError(Message(Parameter("dialect"), problem))
    return DIALECTS[key]


def _absent(column: str) -> str:
    return f"The table has no column {column!r}."
