"""A query as nested SELECTs. Each names some values, so that the later ones need not repeat their formulas."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from daskclust.sql.dialects import Dialect

MAX_CHARACTERS = 1_000_000  # BigQuery's limit on a query, and that of older versions of SQLite
MAX_COLUMNS = 1600  # PostgreSQL allows 1,664 in a SELECT, and SQLite 2,000
# Of the terms of a sum, or the arguments of a function. SQLite allows 127 arguments and, like DuckDB, a depth of
# 1,000, to which each term of a plain sum adds one.
GROUP_SIZE = 50
PREFIX = "_dc_"  # of the query's own names, to keep them apart from the table's
TABLE = f"{PREFIX}table"


class Query:
    """Collects named values, and then writes the SELECT."""

    def __init__(self, table: str, dialect: Dialect, label_column: str) -> None:
        self.table, self.dialect = dialect.table(table), dialect
        self.label_column = dialect.unquoted(label_column)
        self._layers: list[dict[str, str]] = []
        self._depths: dict[str, int] = {}
        self._length = 0

    def column(self, name: object) -> str:
        """A column of the table. Without the table's name, SQLite would take a missing column for text."""
        return f"{TABLE}.{self.dialect.identifier(name)}"

    def read(self, name: str, formula: str) -> str:
        """Name a formula of the table's columns."""
        return self._add(name, formula, 0)

    def define(self, name: str, formula: str) -> str:
        """Name a formula of earlier values. It goes into the first layer that can see them all."""
        return self._add(
            name, formula, 1 + max((self._depths[each] for each in _names(formula)), default=0)
        )

    def least(self, values: Sequence[str]) -> str:
        return _grouped(values, lambda group: f"{self.dialect.least}({', '.join(group)})")

    def select(self, label: str) -> str:
        """The table's columns and the formula `label`."""
        write = self._beside_the_table if self.dialect.exclude else self._within_each_row
        text = write(self._needed(label), label)
        require_room(len(text))
        return text

    def _add(self, name: str, formula: str, depth: int) -> str:
        self._length += len(formula)
        require_room(self._length)
        if depth == len(self._layers):
            self._layers.append({})
        self._layers[depth][PREFIX + name], self._depths[PREFIX + name] = formula, depth
        return PREFIX + name

    def _needed(self, label: str) -> list[dict[str, str]]:
        """What each layer must give to the next. A value passed on is its own formula."""
        layers, wanted = list[dict[str, str]](), _names(label)
        for layer in reversed(self._layers):
            if wanted & layer.keys():
                layers.insert(
                    0, {name: layer.get(name, name) for name in self._depths if name in wanted}
                )
                # Formulas of the table's columns hold the user's text, which must not be searched for names.
                wanted = (
                    _names(" ".join(layers[0].values())) if layer is not self._layers[0] else set()
                )
        return layers

    def _beside_the_table(self, layers: list[dict[str, str]], label: str) -> str:
        """The values become further columns, which the last SELECT leaves out."""
        source, added = f"{self.table} AS {TABLE}", list[str]()
        for depth, layer in enumerate(layers):
            new = {name: formula for name, formula in layer.items() if name != formula}
            source = f"(\nSELECT *,\n{_listed(new)}\nFROM {source}\n) AS {PREFIX}layer{depth}"
            added += new
        name, other = (
            self.dialect.identifier(prefix + self.label_column) for prefix in ("", "input_")
        )
        columns = f"* {self.dialect.exclude} ({', '.join(added)})"
        columns += f" RENAME ({name} AS {other})" if self.dialect.renames else ""
        return f"SELECT {columns},\n  {label} AS {name}\nFROM {source}"

    def _within_each_row(self, layers: list[dict[str, str]], label: str) -> str:
        """A `*` cannot leave columns out here, so the values stay within a subquery of one row."""
        if (width := max(map(len, layers))) > MAX_COLUMNS:
            raise too_large(f"{width:,} columns in one SELECT, where {MAX_COLUMNS:,} are allowed")
        source = ""
        for depth, layer in enumerate(layers):
            source = f"FROM (\nSELECT\n{_listed(layer)}\n{source}{self.dialect.barrier}\n) AS {PREFIX}layer{depth}\n"
        name = self.dialect.identifier(self.label_column)
        return f"SELECT {TABLE}.*, (\nSELECT {label}\n{source}) AS {name}\nFROM {self.table} AS {TABLE}"


def number(value: float) -> str:
    """All the digits, with an exponent, without which DuckDB and Spark would read a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def total(terms: Sequence[str]) -> str:
    return _grouped(terms or [number(0)], lambda group: f"({' + '.join(group)})")


def every(conditions: Sequence[str]) -> str:
    return _grouped(conditions, lambda group: f"({' AND '.join(group)})")


def some(conditions: Sequence[str]) -> str:
    return _grouped(conditions, lambda group: f"({' OR '.join(group)})")


def case(branches: Iterable[tuple[object, object]], otherwise: object = None, of: str = "") -> str:
    """The result of the first branch whose condition holds, or whose value is that `of` a formula."""
    whens = [f"WHEN {condition} THEN {result}" for condition, result in branches]
    if not whens:
        return str(otherwise)
    end = "END" if otherwise is None else f"ELSE {otherwise} END"
    return " ".join([f"CASE {of}".rstrip(), *whens, end])


def require_room(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise too_large(f"more than {MAX_CHARACTERS:,} characters")


def too_large(needs: str) -> ValueError:
    return ValueError(
        f"This model is too large for a SQL query: it would take {needs}. "
        "Label the rows with predict, or fit fewer clusters, fewer columns or a simpler covariance."
    )


def _grouped(items: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    while len(items) > 1:
        groups = [items[start : start + GROUP_SIZE] for start in range(0, len(items), GROUP_SIZE)]
        items = [join(group) if len(group) > 1 else group[0] for group in groups]
    return items[0]


def _names(formula: str) -> set[str]:
    return set(re.findall(rf"\b{PREFIX}\w+", formula))


def _listed(values: Mapping[str, str]) -> str:
    return ",\n".join(
        f"  {name}" if name == formula else f"  {formula} AS {name}"
        for name, formula in values.items()
    )
