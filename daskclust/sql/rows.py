"""From a table's columns to the rows that a model scores: what `Schema.rows_of` does, in SQL.

A database may evaluate a formula for rows that a later CASE passes over. PostgreSQL then raises an
error on a logarithm of 0, on an overflow and even on an underflow. So each formula here guards
itself, and a missing cell is NULL.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskclust.inputs.remembered import numbers_among
from daskclust.maths.records import Array
from daskclust.model.category import Category
from daskclust.model.encoding import FARTHEST, WILD, Usual
from daskclust.model.model import Model
from daskclust.model.schema import Schema
from daskclust.sql.categories import (
    UNSEEN,
    Flag,
    define_flag,
    define_level,
    level_members,
    unlisted_level,
)
from daskclust.sql.dialect import Dialect
from daskclust.sql.formulas import all_of, any_of, case, is_in, number, offset, total, when
from daskclust.sql.query import Query

# Finite numbers are below this. Databases sort NaN above it, or find any comparison with it false.
LARGEST = 1e308
# Numbers above this are safely clear of an underflow.
SMALLEST = 1e-300
# A value is kept within this factor of its column's centres, so that its square can be formed.
RANGE = 1e60
# Below this, log(1 + x) is taken to be x, since adding 1 would round most of its digits away.
SMALL_FOR_LOG1P = 1e-8
# A number that has been through 32 bits, in the fit or in the table, may be off by this share.
SINGLE_ROUNDING = 2e-7
# The mean of zeros and ones lies between them, but for this much rounding.
BOOLEAN_SLACK = 0.01
# The readers give this name to an element of a list column.
_ELEMENT = re.compile(r"(?P<column>.+)\[(?P<position>\d+)\]", re.DOTALL | re.ASCII)


class Row(NamedTuple):
    """The query's names for what the model needs of a row."""

    numbers: list[str]  # There is one for each of the schema's varying features.
    levels: list[str]  # Each is the position of a category's level, or else UNSEEN or NULL.
    is_usable: str  # It is 1, or 0 for a row that is skipped.
    has_fill_value: str | None  # It is 1 or 0. A model with no fill values has none.


class Level(NamedTuple):
    """The query's names for a row's value of a category."""

    position: str
    cells: list[str]  # There is one for each column that is read. It is NULL for a missing cell.


class Place(NamedTuple):
    """Where a table keeps a feature."""

    column: str
    position: int | None  # This is its position in a list, if the column holds lists.


def columns_read(schema: Schema, dialect: Dialect) -> list[str]:
    """The table's columns that the query may read."""
    features = [place.column for place in _places(schema, dialect)]
    return [*features, *map(str, schema.other_columns)]


def define_row(query: Query, model: Model) -> Row:
    """Define in `query` what the model needs of each row."""
    schema = model.schema
    points = _define_points(query, model)
    answers = _define_without_codes(query, schema, points)
    levels = _define_levels(query, schema, answers)
    numbers = _define_numbers(query, model, answers)
    is_usable = query.define("usable", when(_is_usable(model, points, numbers, levels), 1, 0))
    has_fill_value = _define_has_fill_value(query, schema, answers)
    return Row(numbers, [level.position for level in levels], is_usable, has_fill_value)


def _places(schema: Schema, dialect: Dialect) -> list[Place]:
    """The place of each feature."""
    lists = _list_columns(schema) if dialect.has_lists else set()
    places = []
    for name in map(str, schema.columns):
        element = _ELEMENT.fullmatch(name)
        if element and element["column"] in lists:
            places.append(Place(element["column"], int(element["position"])))
        else:
            places.append(Place(name, None))
    return places


def _list_columns(schema: Schema) -> set[str]:
    """The columns of which a feature such as `emb[1]` is an element."""
    lists = set(map(str, schema.vectors))
    if schema.input_names is None:
        # Older models do not record their lists. A list's elements are counted from 0, which tells
        # them from a survey's plain columns `q[1]` and `q[2]`.
        names = map(str, schema.columns)
        return lists | {name.removesuffix("[0]") for name in names if name.endswith("[0]")}
    # A list is no vector if only some of its elements were chosen, but the table had no column of
    # their names.
    for name in set(schema.columns) - set(schema.input_names):
        element = _ELEMENT.fullmatch(name)
        if element and element["column"] in schema.input_names:
            lists.add(element["column"])
    return lists


def _define_points(query: Query, model: Model) -> list[str]:
    """Each feature after its transform."""
    transforms = model.schema.transform_of_column()
    points = [
        query.define(f"point{feature}", _transformed(value, transforms.get(feature)))
        for feature, value in enumerate(_read_values(query, model))
    ]
    if model.schema.unit_length:
        return _define_directions(query, points)
    return points


def _read_values(query: Query, model: Model) -> list[str]:
    """Each feature as a double. It is NULL if it is one of the model's `na_values`."""
    dialect = query.dialect
    may_be_boolean = _may_be_boolean(model)
    # A number that is not finite is missing anyway.
    na_numbers = sorted(filter(np.isfinite, numbers_among(model.schema.na_values)))
    values = []
    for feature, place in enumerate(_places(model.schema, dialect)):
        cell = query.column(place.column)
        if place.position is not None:
            value = dialect.as_double(dialect.element(cell, place.position))
        elif may_be_boolean[feature]:
            value = dialect.boolean_as_double(cell)
        else:
            value = dialect.as_double(cell)
        value = query.read(f"value{feature}", value)
        if na_numbers:
            is_missing = is_in(value, map(number, na_numbers))
            value = query.define(f"known{feature}", when(is_missing, "NULL", value))
        values.append(value)
    return values


def _may_be_boolean(model: Model) -> Array:
    """For each feature, whether its centres lie between 0 and 1. The model records no types."""
    centers = model.schema.untransformed(model.shown.centers[0])
    lowest = centers.min(axis=0)
    highest = centers.max(axis=0)
    return (lowest > -BOOLEAN_SLACK) & (highest < 1 + BOOLEAN_SLACK)


def _transformed(value: str, transform: str | None) -> str:
    """A value after its transform. It is NULL if it is not finite, or the transform refuses it."""
    if transform is None:
        return when(_is_finite(value), value)
    name, _, divisor = transform.partition(":")
    if name == "arcsinh":
        return _arcsinh(value, float(divisor or 1))
    return _PLAIN_TRANSFORMS[name](value)


def _is_finite(value: str) -> str:
    return f"(ABS({value}) < {number(LARGEST)})"


def _log(value: str) -> str:
    return when(f"{_is_finite(value)} AND {value} > 0", f"LN({value})")


def _log1p(value: str) -> str:
    is_small = f"ABS({value}) < {number(SMALL_FOR_LOG1P)}"
    is_allowed = f"{_is_finite(value)} AND {value} > -1"
    return case([(is_small, value), (is_allowed, f"LN(1 + {value})")])


def _sqrt(value: str) -> str:
    return when(f"{_is_finite(value)} AND {value} >= 0", f"SQRT({value})")


def _arcsinh(value: str, divisor: float) -> str:
    would_underflow = f"ABS({value}) < {number(max(divisor, 1) * SMALLEST)}"
    stays_finite = f"ABS({value}) < {number(min(divisor, 1) * LARGEST)}"
    result = f"ASINH({value} / {number(divisor)})"
    return case([(would_underflow, number(0)), (stays_finite, result)])


_PLAIN_TRANSFORMS: dict[str, Callable[[str], str]] = {"log": _log, "log1p": _log1p, "sqrt": _sqrt}


def _define_directions(query: Query, points: list[str]) -> list[str]:
    """Points of unit length. A row of zeros has no direction, and so becomes NULL."""
    bounded = [
        query.define(f"bounded{feature}", _bounded(point, 1.0))
        for feature, point in enumerate(points)
    ]
    squares = [f"{point} * {point}" for point in bounded]
    length = query.define("length", f"NULLIF(SQRT({total(squares)}), 0)")
    return [
        query.define(f"unit{feature}", f"{point} / {length}")
        for feature, point in enumerate(bounded)
    ]


def _define_without_codes(query: Query, schema: Schema, points: list[str]) -> list[str]:
    """The points, with NULL in place of each code for a missing cell."""
    answers = list(points)
    for feature, codes in schema.missing_codes.items():
        is_code = is_in(points[feature], map(number, codes))
        answers[feature] = query.define(f"answer{feature}", when(is_code, "NULL", points[feature]))
    return answers


def _define_numbers(query: Query, model: Model, points: list[str]) -> list[str]:
    """The points of the varying features, kept in a range in which their squares can be formed."""
    schema = model.schema
    largest_centers = np.abs(model.components.centers[0]).max(axis=0)
    wildness = _define_wildness(query, model, points)
    numbers = []
    for position, feature in enumerate(schema.varying):
        size = largest_centers[position] or schema.units[feature]
        formula = _bounded(points[feature], float(size))
        if wildness:
            formula += f" + {wildness} * {number(schema.units[feature])}"
        numbers.append(query.define(f"x{feature}", formula))
    return numbers


def _define_wildness(query: Query, model: Model, points: list[str]) -> str | None:
    """By how many units `WildValues.move` moves a row; None if the model moves no row."""
    if not model.parameters.may_trim or model.schema.wild_values is None:
        return None
    distances = [
        _wild_distance(points[feature], usual) for feature, usual in model.schema.described.items()
    ]
    return query.define("wildness", query.greatest(distances))


def _wild_distance(point: str, usual: Usual) -> str:
    """How many spreads a wild value lies from the middle. It is 0 for any other cell."""

    def is_beyond(spreads: float) -> str:
        low = number(usual.middle - spreads * usual.spread)
        high = number(usual.middle + spreads * usual.spread)
        return f"{point} NOT BETWEEN {low} AND {high}"

    distance = f"ABS({offset(point, usual.middle, 1 / usual.spread)})"
    return case([(is_beyond(FARTHEST), number(FARTHEST)), (is_beyond(WILD), distance)], number(0))


def _bounded(point: str, size: float) -> str:
    """A point that is 0 if it is far below `size`, and is clipped if it is far above."""
    low = number(max(size / RANGE, SMALLEST))
    high = number(min(size * RANGE, LARGEST))
    branches = [
        (f"ABS({point}) < {low}", number(0)),
        (f"ABS({point}) > {high}", f"SIGN({point}) * {high}"),
    ]
    return case(branches, point)


def _define_levels(query: Query, schema: Schema, points: list[str]) -> list[Level]:
    levels = []
    for position, category in enumerate(schema.categories):
        if category.dummies:
            levels.append(_define_level_of_dummies(query, schema, position, points))
            continue
        if category.feature is None:
            level = define_level(query, category, position, schema.na_values)
        else:
            formula = _level_of_point(points[category.feature], category)
            level = query.define(f"level{position}", formula)
        levels.append(Level(level, cells=[level]))
    return levels


def _define_level_of_dummies(
    query: Query, schema: Schema, position: int, points: list[str]
) -> Level:
    """A row has the level of its first true flag. With none, all its flags must be false."""
    category = schema.categories[position]
    flags = []
    for level, dummy in enumerate(category.dummies):
        if dummy.feature is None:
            suffix = f"{position}_{level}"
            flags.append(define_flag(query, str(dummy.name), suffix, schema.na_values))
        else:
            flags.append(Flag(number=points[dummy.feature], presence=points[dummy.feature]))
    branches = [(f"{flag.number} = 1", level) for level, flag in enumerate(flags)]
    level_of_none = len(flags) if len(category.values) > len(flags) else UNSEEN
    branches.append((all_of([f"{flag.number} = 0" for flag in flags]), level_of_none))
    return Level(
        position=query.define(f"level{position}", case(branches)),
        cells=[flag.presence for flag in flags],
    )


def _level_of_point(point: str, category: Category) -> str:
    """The level of a category that is one of the features, as a flag is."""
    branches = []
    for level, members in enumerate(level_members(category)):
        branches.append((any_of([_equals(point, float(value)) for value in members]), level))
    branches.append((f"{point} IS NOT NULL", unlisted_level(category)))
    return case(branches)


def _equals(point: str, value: float) -> str:
    """The condition that a point is this value. A fraction may have been rounded or transformed."""
    if value.is_integer():
        return f"{point} = {number(value)}"
    slack = abs(value) * SINGLE_ROUNDING
    return f"{point} BETWEEN {number(value - slack)} AND {number(value + slack)}"


def _is_usable(model: Model, points: list[str], numbers: list[str], levels: list[Level]) -> str:
    """The condition that a row has something to score and, unless that is enough, all its features.

    The `points` still have their codes, since a code is no reason to skip a row.
    """
    category_cells = [cell for level in levels for cell in level.cells]
    cells = [*points, *category_cells] if levels else numbers
    has_any_cell = any_of([f"{cell} IS NOT NULL" for cell in cells])
    if not points or model.parameters.missing == "partial":
        return has_any_cell
    conditions = [f"{point} IS NOT NULL" for point in points]
    if model.schema.missing_codes and not levels:
        conditions.append(has_any_cell)
    return all_of(conditions)


def _define_has_fill_value(query: Query, schema: Schema, points: list[str]) -> str | None:
    """In a column that only describes the clusters, a fill value is merely a wild one."""
    conditions = [
        _equals(points[feature], float(value))
        for feature, value in schema.fill_values.items()
        if feature in schema.varying
    ]
    if not conditions:
        return None
    return query.define("fill", when(any_of(conditions), 1, 0))
