"""From a table's columns to the rows that a model scores: what `Schema.rows_of` does, in SQL.

A database may evaluate a formula for rows that a later CASE passes over, and PostgreSQL raises an error on a
logarithm of 0, an overflow and even an underflow. So each formula here guards itself, and a missing cell is NULL.
"""

from typing import NamedTuple

import numpy as np

from daskclust.execution.categories import key_of
from daskclust.model.model import Model
from daskclust.model.schema import Category
from daskclust.sql.query import Query, case, every, number, some, total

LARGEST = 1e308  # of the finite numbers. Databases sort NaN above it, or find every comparison with NaN false
# A value is kept within this factor of its column's centres, or else is 0, so that its square can be formed.
RANGE = 1e60
UNSEEN = -1


class Rows(NamedTuple):
    """The names and formulas that describe a row."""

    numbers: list[str]  # for each of the schema's varying features
    levels: list[str]  # for each category, the level's position; NULL or UNSEEN if it has none
    usable: str  # 1, or 0 for a row that is skipped
    has_fill_value: str | None  # likewise


def read_rows(query: Query, model: Model) -> Rows:
    """Define in `query` what the model needs of each row."""
    schema, transforms = model.schema, model.schema.transform_of_column()
    values = enumerate(_values(query, model))
    points = [
        query.define(f"point{a}", _transformed(value, transforms.get(a))) for a, value in values
    ]
    if schema.unit_length:
        points = _directions(query, points)
    levels = [
        query.read(f"level{c}", _level_of_text(query, each))
        if each.feature is None
        else query.define(f"level{c}", _level_of_number(points[each.feature], each))
        for c, each in enumerate(schema.categories)
    ]
    sizes = np.abs(model.components.centers[0]).max(axis=0)
    numbers = [
        query.define(f"x{a}", _bounded(points[a], size or schema.units[a]))
        for a, size in zip(schema.varying, sizes, strict=False)
    ]

    if model.parameters.missing != "partial" and points:
        conditions = [f"{point} IS NOT NULL" for point in points]
    else:
        cells = [*points, *levels] if levels else numbers
        conditions = [some([f"{cell} IS NOT NULL" for cell in cells])]
    usable = query.define("usable", case([(every(conditions), 1)], 0))
    fills = [_equals(points[a], value) for a, value in schema.fill_values.items()]
    return Rows(
        numbers,
        levels,
        usable,
        query.define("fill", case([(some(fills), 1)], 0)) if fills else None,
    )


def rounding(value: float) -> float:
    """How far the database's arithmetic may land from a value that NumPy worked out, perhaps in float32."""
    is_single = abs(value) < 1e38 and float(np.float32(value)) == value
    return abs(value) * (2e-7 if is_single else 1e-10)


def _values(query: Query, model: Model) -> list[str]:
    schema = model.schema
    centers = schema.untransformed(model.shown.centers[0])
    # The model does not record types, but only a column whose centres lie between 0 and 1 can be of booleans.
    booleans = np.abs(centers - 0.5).max(axis=0) < 0.51
    return [
        query.read(f"value{a}", query.dialect.as_number(query.column(name), booleans[a]))
        for a, name in enumerate(schema.columns)
    ]


def _transformed(value: str, transform: str | None) -> str:
    finite = f"(ABS({value}) < {number(LARGEST)})"
    if transform is None:
        return case([(finite, value)])
    name, _, argument = transform.partition(":")
    divisor = float(argument or 1)
    branches = {
        "log": [(f"{finite} AND {value} > 0", f"LN({value})")],
        # Adding 1 would round a small value away.
        "log1p": [
            (f"ABS({value}) < 1e-8", value),
            (f"{finite} AND {value} > -1", f"LN(1 + {value})"),
        ],
        "sqrt": [(f"{finite} AND {value} >= 0", f"SQRT({value})")],
        "arcsinh": [
            (f"ABS({value}) < {number(max(divisor, 1) * 1e-300)}", number(0)),
            (
                f"ABS({value}) < {number(min(divisor, 1) * LARGEST)}",
                f"ASINH({value} / {number(divisor)})",
            ),
        ],
    }
    return case(branches[name])


def _bounded(point: str, size: float) -> str:
    low, high = number(max(float(size) / RANGE, 1e-300)), number(min(float(size) * RANGE, LARGEST))
    branches = [
        (f"ABS({point}) < {low}", number(0)),
        (f"ABS({point}) > {high}", f"SIGN({point}) * {high}"),
    ]
    return case(branches, point)


def _directions(query: Query, points: list[str]) -> list[str]:
    """Points of unit length. A row of zeros has none."""
    points = [query.define(f"bounded{a}", _bounded(point, 1.0)) for a, point in enumerate(points)]
    length = query.define(
        "length", f"NULLIF(SQRT({total([f'{point} * {point}' for point in points])}), 0)"
    )
    return [query.define(f"unit{a}", f"{point} / {length}") for a, point in enumerate(points)]


def _equals(point: str, value: float) -> str:
    if float(value).is_integer():
        return f"{point} = {number(value)}"
    return (
        f"{point} BETWEEN {number(value - rounding(value))} AND {number(value + rounding(value))}"
    )


def _members(category: Category) -> list[list]:
    """The values of each level."""
    return [[value] for value in category.values] + [category.pooled] * bool(category.pooled)


def _level_of_number(point: str, category: Category) -> str:
    conditions = [
        some([_equals(point, value) for value in values]) for values in _members(category)
    ]
    return case(
        [
            *((each, level) for level, each in enumerate(conditions)),
            (f"{point} IS NOT NULL", UNSEEN),
        ]
    )


def _level_of_text(query: Query, category: Category) -> str:
    """Values are compared as text, which a column of any type can become. As in `key_of`, 1, 1.0 and true are one."""
    text, branches = query.dialect.as_text(query.column(category.name)), []
    for level, values in enumerate(_members(category)):
        keys = [
            key for key in map(key_of, values) if abs(key) < 2**53
        ]  # the others are hashes of text
        spellings = {
            *map(str, values),
            *map(repr, keys),
            *(repr(key).removesuffix(".0") for key in keys),
        }
        conditions = [f"{text} IN ({', '.join(map(query.dialect.text, sorted(spellings)))})"]
        conditions += [
            f"LOWER({text}) = '{word}'" for word in ("false", "true") if (word == "true") in keys
        ]
        branches.append((some(conditions), level))
    return case([*branches, (f"{text} IS NOT NULL", UNSEEN)])
