"""From a table's columns to the rows that a model scores: what `Schema.rows_of` does, in SQL.

A database may evaluate a formula for rows that a later CASE passes over. PostgreSQL then raises an
error on a logarithm of 0, on an overflow and even on an underflow. So each formula here guards
itself, and a missing cell is NULL.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskclust.maths.records import Array
from daskclust.model.category import Category
from daskclust.model.model import Model
from daskclust.model.schema import Schema
from daskclust.sql.categories import UNSEEN, define_level, level_members
from daskclust.sql.dialect import Dialect
from daskclust.sql.formulas import all_of, any_of, case, number, total, when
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
    points = _define_points(query, model)
    levels = _define_levels(query, model.schema, points)
    numbers = _define_numbers(query, model, points)
    is_usable = query.define("usable", when(_is_usable(model, points, numbers, levels), 1, 0))
    return Row(numbers, levels, is_usable, _define_has_fill_value(query, model.schema, points))


def _places(schema: Schema, dialect: Dialect) -> list[Place]:
    """The place of each feature.

    A model does not record which columns held lists. Their elements are counted from 0, which tells
    them from a survey's plain columns `q[1]` and `q[2]`.
    """
    names = [str(name) for name in schema.columns]
    lists = {name.removesuffix("[0]") for name in names if name.endswith("[0]")}
    places = []
    for name in names:
        element = _ELEMENT.fullmatch(name)
        if dialect.has_lists and element and element["column"] in lists:
            places.append(Place(element["column"], int(element["position"])))
        else:
            places.append(Place(name, None))
    return places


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
    """Each feature as a double."""
    dialect = query.dialect
    may_be_boolean = _may_be_boolean(model)
    values = []
    for feature, place in enumerate(_places(model.schema, dialect)):
        cell = query.column(place.column)
        if place.position is not None:
            value = dialect.as_double(dialect.element(cell, place.position))
        elif may_be_boolean[feature]:
            value = dialect.boolean_as_double(cell)
        else:
            value = dialect.as_double(cell)
        values.append(query.read(f"value{feature}", value))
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


def _define_numbers(query: Query, model: Model, points: list[str]) -> list[str]:
    """The points of the varying features, kept in a range in which their squares can be formed."""
    schema = model.schema
    largest_centers = np.abs(model.components.centers[0]).max(axis=0)
    numbers = []
    for position, feature in enumerate(schema.varying):
        size = largest_centers[position] or schema.units[feature]
        numbers.append(query.define(f"x{feature}", _bounded(points[feature], float(size))))
    return numbers


def _bounded(point: str, size: float) -> str:
    """A point that is 0 if it is far below `size`, and is clipped if it is far above."""
    low = number(max(size / RANGE, SMALLEST))
    high = number(min(size * RANGE, LARGEST))
    branches = [
        (f"ABS({point}) < {low}", number(0)),
        (f"ABS({point}) > {high}", f"SIGN({point}) * {high}"),
    ]
    return case(branches, point)


def _define_levels(query: Query, schema: Schema, points: list[str]) -> list[str]:
    levels = []
    for position, category in enumerate(schema.categories):
        if category.feature is None:
            levels.append(define_level(query, category, position))
        else:
            level = _level_of_point(points[category.feature], category)
            levels.append(query.define(f"level{position}", level))
    return levels


def _level_of_point(point: str, category: Category) -> str:
    """The level of a category that is one of the features, as a flag is."""
    branches = []
    for level, members in enumerate(level_members(category)):
        branches.append((any_of([_equals(point, float(value)) for value in members]), level))
    branches.append((f"{point} IS NOT NULL", UNSEEN))
    return case(branches)


def _equals(point: str, value: float) -> str:
    """The condition that a point is this value. A fraction may have been rounded or transformed."""
    if value.is_integer():
        return f"{point} = {number(value)}"
    slack = abs(value) * SINGLE_ROUNDING
    return f"{point} BETWEEN {number(value - slack)} AND {number(value + slack)}"


def _is_usable(model: Model, points: list[str], numbers: list[str], levels: list[str]) -> str:
    """The condition that a row has all its features or, where that is enough, any cell."""
    if points and model.parameters.missing != "partial":
        return all_of([f"{point} IS NOT NULL" for point in points])
    cells = [*points, *levels] if levels else numbers
    return any_of([f"{cell} IS NOT NULL" for cell in cells])


def _define_has_fill_value(query: Query, schema: Schema, points: list[str]) -> str | None:
    conditions = [
        _equals(points[feature], float(value)) for feature, value in schema.fill_values.items()
    ]
    if not conditions:
        return None
    return query.define("fill", when(any_of(conditions), 1, 0))
