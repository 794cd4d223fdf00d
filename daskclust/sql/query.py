"""Collects a query's named values, and sorts those that the label needs into layers."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from daskclust.sql.dialect import Dialect
from daskclust.sql.formulas import call
from daskclust.sql.layers import PREFIX, Layer, Outline


class Value(NamedTuple):
    """A formula that has a name."""

    formula: str
    inputs: Collection[str]  # These are the names of the values that it uses.
    depth: int  # This is the first layer that can see all its inputs.


class Query:
    """A SELECT in the making, for a table of which it may read the given `columns`."""

    def __init__(
        self, dialect: Dialect, table: str, label_column: str, columns: Iterable[str]
    ) -> None:
        self.dialect = dialect
        self.label_column = dialect.unquoted(label_column)
        self._table = dialect.table(table)
        self._foldable_columns = _foldable(dialect, columns)
        self._values: dict[str, Value] = {}
        self._length = 0

    def column(self, name: str) -> str:
        """A column of the table. Only `read` takes a formula that has one."""
        if name in self._foldable_columns:
            return self.dialect.column_in_either_case(name)
        return self.dialect.column(name)

    def read(self, name: str, formula: str) -> str:
        """Name a formula of the table's columns, and return the name to use for it."""
        return self._add(name, Value(formula, inputs=(), depth=0))

    def define(self, name: str, formula: str, inputs: Collection[str] | None = None) -> str:
        """Name a formula of earlier values, and return the name to use for it.

        A formula that holds the user's text must list its `inputs`, since that text may look like
        one of the query's names.
        """
        if inputs is None:
            inputs = names_in(formula)
        deepest = max((self._values[used].depth for used in inputs), default=0)
        return self._add(name, Value(formula, inputs, deepest + 1))

    def least(self, formulas: list[str]) -> str:
        return call(self.dialect.least, formulas)

    def greatest(self, formulas: list[str]) -> str:
        return call(self.dialect.greatest, formulas)

    def select(self, label: str) -> str:
        """The finished query, which gives the table's columns and the formula `label`."""
        outline = Outline(
            table=self._table,
            layers=self._layers_for(label),
            label=label,
            label_column=self.label_column,
            foldable_columns=list(self._foldable_columns),
        )
        text = self.dialect.select(outline)
        self.dialect.require_room(len(text))
        return text

    def _add(self, name: str, value: Value) -> str:
        # Counting here stops a huge model before all of its formulas have been written.
        self._length += len(value.formula)
        self.dialect.require_room(self._length)
        self._values[PREFIX + name] = value
        return PREFIX + name

    def _layers_for(self, label: str) -> list[Layer]:
        """Work back from the label, so that each layer has only what later ones use."""
        layers: list[Layer] = []
        wanted = names_in(label)
        while wanted:
            values = {name: value for name, value in self._values.items() if name in wanted}
            depth = max(value.depth for value in values.values())
            new = {name: value for name, value in values.items() if value.depth == depth}
            passed_on = [name for name in values if name not in new]
            layers.append(Layer(passed_on, {name: value.formula for name, value in new.items()}))
            wanted = set(passed_on).union(*(value.inputs for value in new.values()))
        return layers[::-1]


def names_in(formula: str) -> set[str]:
    """The named values that a formula uses."""
    return set(re.findall(rf"\b{PREFIX}\w+", formula))


def _foldable(dialect: Dialect, columns: Iterable[str]) -> dict[str, str]:
    """The columns that would have another name if created without quotes, each with that name.

    Columns that differ only in case are left out, so that one cannot stand in for the other.
    """
    folded = {name: dialect.folded(name) for name in columns}
    counts = Counter(folded.values())
    return {name: other for name, other in folded.items() if other != name and counts[other] == 1}
