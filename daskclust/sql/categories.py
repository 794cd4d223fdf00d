"""The level of a category that has a column of its own, whatever type that column has.

A model knows its values as its reader gave them, and the database may hold the same data in another
type: a CSV file's "yes" as a boolean, or its "1.50" as a decimal. The query cannot know the type
beforehand. So it asks for it, and has a lookup for each type in which the model's values can be
read:

    CASE WHEN the cell is missing    THEN NULL
         WHEN the cell is a number   THEN CASE WHEN its number IN (0) THEN 0 WHEN ... END
         WHEN the cell is text       THEN CASE WHEN its text IN ('no') THEN 0 WHEN ... END
         ELSE an error that names the column
    END

A value that stands for two levels in the column's type, as 7 does for "7" and "007", is an error
too.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskclust.execution.categories import cleaned
from daskclust.model.category import Category
from daskclust.sql import folding, spellings
from daskclust.sql.dialect import ColumnType, Dialect, truth_as_number
from daskclust.sql.formulas import case, is_in, number, when
from daskclust.sql.query import Query, names_in
from daskclust.sql.spellings import Value

# This stands for the level of a value that the fit never saw.
UNSEEN = -1
# Every database writes the whole numbers below this with all their digits, even in 32 bits.
SHORT_WHOLE_NUMBER = 1e6


@dataclass(frozen=True)
class Cell:
    """The query's names for a cell of a category, in each of its forms."""

    dialect: Dialect
    stored: str
    text: str  # It has been trimmed if the model's values were.
    number: str  # It is NULL if the cell neither holds nor spells a number.
    folded: str | None = None  # This is the text in lower case, if the category ignores case.


class Flag(NamedTuple):
    """The query's names for a cell of one of a category's dummies."""

    number: str  # It is 1 for true and 0 for false. Any other cell says neither.
    presence: str  # It is NULL if the cell is missing.


class Comparison(NamedTuple):
    """One way to find a cell among the model's values."""

    formula: str
    # For one of the model's values, this gives the literals that the formula may equal.
    literals_of: Callable[[Value], list[str]]


def level_members(category: Category) -> list[list[Value]]:
    """The values of each level."""
    members = [[value] for value in category.values]
    if category.pooled:
        members.append(category.pooled)
    return members


def unlisted_level(category: Category) -> int:
    """The level of a value that the model does not list."""
    return len(category.values) if category.pools_unlisted else UNSEEN


def define_level(
    query: Query, category: Category, position: int, na_values: tuple[str, ...]
) -> str:
    """Define the position of a row's level. It is NULL for a missing value."""
    values = category.values + category.pooled
    trims = category.folds_case or spellings.are_cleaned(values)
    cell = _define_cell(query, str(category.name), str(position), trims)
    if category.folds_case:
        targets = [text for value in values for text in spellings.texts_of(cleaned(value))]
        folded = folding.define_folded(query, f"folded{position}", cell.text, targets)
        cell = replace(cell, folded=folded)

    branches = [(_is_missing(cell, values, na_values), "NULL")]
    for lookup, column_types in _lookups(cell, category).items():
        branches.append((cell.dialect.has_type(cell.stored, column_types), lookup))
    other_type = _refusal(cell, category, "has a type in which the model has no values")
    level = case(branches, other_type)
    inputs = names_in(level) & {cell.stored, cell.text, cell.number, cell.folded}
    return query.define(f"level{position}", level, inputs)


def define_flag(query: Query, column: str, suffix: str, na_values: tuple[str, ...]) -> Flag:
    """Define a dummy that the fit read as a category. The query's names for it end in `suffix`."""
    cell = _define_cell(query, column, suffix, trims=True)
    presence = when(_is_missing(cell, [0, 1], na_values), "NULL", 1)
    return Flag(cell.number, query.define(f"presence{suffix}", presence, [cell.text]))


def _define_cell(query: Query, name: str, suffix: str, trims: bool) -> Cell:
    dialect = query.dialect
    column = query.column(name)
    stored = query.read(f"cell{suffix}", column)
    as_text = dialect.as_text(column)
    if trims:
        as_text = dialect.trimmed(as_text, spellings.WHITESPACE)
    text = query.read(f"text{suffix}", as_text)
    as_number = truth_as_number(text, otherwise=dialect.double_or_null(stored, text))
    return Cell(dialect, stored, text, query.define(f"number{suffix}", as_number))


def _is_missing(cell: Cell, values: Sequence[Value], na_values: tuple[str, ...]) -> str:
    dialect = cell.dialect
    conditions = [f"{cell.text} IS NULL"]
    if spellings.are_cleaned(values):
        marks = map(dialect.literal, spellings.missing_marks())
        conditions.append(is_in(f"LOWER({cell.text})", marks))
    if na_values:
        texts = sorted({text for value in na_values for text in spellings.texts_of(value)})
        trimmed = dialect.trimmed(cell.text, spellings.WHITESPACE)
        conditions.append(is_in(trimmed, map(dialect.literal, texts)))
    return " OR ".join(conditions)


def _lookups(cell: Cell, category: Category) -> dict[str, list[ColumnType]]:
    """Formulas for the level, each with the types of column for which it holds."""
    lookups = defaultdict(list)
    for column_type in cell.dialect.type_names:
        branches = []
        for comparison in COMPARISONS[column_type](cell, category.values + category.pooled):
            branches += _branches(cell, category, comparison)
        if branches:
            lookups[case(branches, unlisted_level(category))].append(column_type)
    return lookups


def _branches(cell: Cell, category: Category, comparison: Comparison) -> list[tuple[str, str]]:
    """A condition for each level that the comparison can find, with that level."""
    levels_of_literal = defaultdict(set)
    for level, members in enumerate(level_members(category)):
        for value in members:
            for literal in comparison.literals_of(value):
                levels_of_literal[literal].add(level)

    ambiguous = _refusal(cell, category, "has a type that confuses two of the model's values")
    literals_of_result = defaultdict(list)
    for literal, levels in levels_of_literal.items():
        result = str(min(levels)) if len(levels) == 1 else ambiguous
        literals_of_result[result].append(literal)
    return [
        (is_in(comparison.formula, literals), result)
        for result, literals in literals_of_result.items()
    ]


def _refusal(cell: Cell, category: Category, problem: str) -> str:
    message = f"The column {category.name!r} {problem}. Store it as text, spelled as in the fit: "
    return cell.dialect.error(f"{cell.dialect.literal(message)} || {cell.text}")


# Each function below gives the comparisons for one type of column, in the order to try them.


def _for_text(cell: Cell, values: Sequence[Value]) -> list[Comparison]:
    if not any(isinstance(value, str) for value in values):
        # The fit read numbers, which a table may spell in any way.
        return _for_integers(cell, values)

    def texts(value: Value) -> list[str]:
        return [cell.dialect.literal(text) for text in spellings.texts_of(value)]

    def folded_texts(value: Value) -> list[str]:
        targets = spellings.texts_of(cleaned(value))
        forms = [form for text in targets for form in folding.forms_of(cell.dialect, text)]
        return [cell.dialect.literal(form) for form in forms]

    def truths(value: Value) -> list[str]:
        return [cell.dialect.literal(word) for word in spellings.truth_words_of(value)]

    if cell.folded:
        comparisons = [Comparison(cell.folded, folded_texts)]
    else:
        comparisons = [Comparison(cell.text, texts)]
    comparisons.append(Comparison(f"LOWER({cell.text})", truths))
    if cell.dialect.keeps_times_as_text:
        # Programs spell one moment in many ways, and the table's may not be the fit's.
        for column_type in ColumnType.ZONED_TIMESTAMP, ColumnType.TIME:
            comparisons += COMPARISONS[column_type](cell, values)
    return comparisons


def _for_char(cell: Cell, values: Sequence[Value]) -> list[Comparison]:
    def without_padding(value: Value) -> list[str]:
        return [cell.dialect.literal(str(value).rstrip(" "))]

    if cell.folded or spellings.are_cleaned(values):
        return _for_text(cell, values)
    return [Comparison(cell.text, without_padding)]


def _for_integers(cell: Cell, values: Sequence[Value]) -> list[Comparison]:
    def digits(value: Value) -> list[str]:
        integer = spellings.integer_of(value)
        return [] if integer is None else [f"'{integer}'"]

    if any(map(spellings.is_too_long_for_a_double, values)):
        return [Comparison(cell.text, digits)]
    return _for_numbers(cell, values)


def _for_numbers(cell: Cell, values: Sequence[Value]) -> list[Comparison]:
    numbers = spellings.numbers_of(values)
    return [_with_numbers(cell.dialect, cell.number, numbers)]


def _for_singles(cell: Cell, values: Sequence[Value]) -> list[Comparison]:
    numbers = spellings.numbers_of(values)
    if all(x.is_integer() and abs(x) < SHORT_WHOLE_NUMBER for x in numbers.values()):
        return _for_numbers(cell, values)
    # A file's 0.1 and a REAL's 0.10000000149 agree once both are rounded to 32 bits.
    with np.errstate(over="ignore"):
        rounded = {value: float(np.float32(x)) for value, x in numbers.items()}
    single = cell.dialect.converted(cell.stored, cell.text, ColumnType.SINGLE)
    return [_with_numbers(cell.dialect, cell.dialect.as_double(single), rounded)]


def _with_numbers(dialect: Dialect, formula: str, numbers: dict[Value, float]) -> Comparison:
    def literals(value: Value) -> list[str]:
        if value not in numbers:
            return []
        if np.isinf(numbers[value]):
            sign = "-" if numbers[value] < 0 else ""
            return [sign + dialect.infinity()]
        return [number(numbers[value])]

    return Comparison(formula, literals)


def _for_times(
    column_type: ColumnType,
    standard_text_of: Callable[[Value], str | None],
    cell: Cell,
    values: Sequence[Value],
) -> list[Comparison]:
    def literals(value: Value) -> list[str]:
        text = standard_text_of(value)
        return [] if text is None else [cell.dialect.parsed(f"'{text}'", column_type)]

    return [Comparison(cell.dialect.converted(cell.stored, cell.text, column_type), literals)]


COMPARISONS: dict[ColumnType, Callable[[Cell, Sequence[Value]], list[Comparison]]] = {
    ColumnType.INTEGER: _for_integers,
    ColumnType.NUMBER: _for_numbers,
    ColumnType.SINGLE: _for_singles,
    ColumnType.TEXT: _for_text,
    ColumnType.CHAR: _for_char,
    ColumnType.TIMESTAMP: partial(_for_times, ColumnType.TIMESTAMP, spellings.timestamp_of),
    ColumnType.ZONED_TIMESTAMP: partial(
        _for_times, ColumnType.ZONED_TIMESTAMP, spellings.zoned_timestamp_of
    ),
    ColumnType.TIME: partial(_for_times, ColumnType.TIME, spellings.time_of),
}
