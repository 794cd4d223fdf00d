"""A query's named values as a chain of SELECTs.

Each SELECT is a *layer*. It names some values, so that later layers need not repeat their formulas.
The layers are laid out in one of two ways, so that the result has only the table's columns and the
label.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from daskclust.sql.formulas import too_large

# The query's own names start with this, which keeps them apart from the table's.
PREFIX = "_dc_"
# The table goes by this name within the query.
TABLE = f"{PREFIX}table"
# PostgreSQL allows 1,664 columns in a SELECT, and SQLite 2,000.
MAX_COLUMNS = 1600


class Layer(NamedTuple):
    """What one SELECT gives to the next."""

    passed_on: list[str]  # These are names from earlier layers.
    formulas: dict[str, str]  # These are the new values, by name.


class Outline(NamedTuple):
    """All that a dialect needs to write the whole query."""

    table: str  # It is quoted already.
    layers: list[Layer]  # The first reads the table's columns.
    label: str  # This is a formula of the last layer's values.
    label_column: str
    # These columns may have been created without quotes, and so have another case in the table.
    foldable_columns: list[str]


def beside_the_table(source: str, layers: Sequence[Layer]) -> str:
    """A subquery with the columns of `source`, and every value of the layers as a further column.

    This suits databases whose `*` can leave those columns out again.
    """
    for depth, layer in enumerate(layers):
        columns = select_list([], layer.formulas)
        source = f"(\nSELECT *,\n{columns}\nFROM {source}\n) AS {PREFIX}layer{depth}"
    return source


def value_names(layers: Sequence[Layer]) -> list[str]:
    """The columns that `beside_the_table` adds."""
    return [name for layer in layers for name in layer.formulas]


def within_each_row(layers: Sequence[Layer], result: str, barrier: str) -> str:
    """A SELECT of `result`, a formula of the last layer's values, for the table's current row.

    `barrier` ends each layer, so that the planner does not copy a formula into each of its uses.
    The layers are listed in a WITH, since SQLite's parser cannot nest many subqueries.
    """
    width = max(len(layer.passed_on) + len(layer.formulas) for layer in layers)
    if width > MAX_COLUMNS:
        raise too_large(f"{width:,} columns in one SELECT, where {MAX_COLUMNS:,} are allowed")
    selects = []
    source = ""
    for depth, layer in enumerate(layers):
        columns = select_list(layer.passed_on, layer.formulas)
        selects.append(f"{PREFIX}layer{depth} AS (\nSELECT\n{columns}\n{source}{barrier}\n)")
        source = f"FROM {PREFIX}layer{depth}\n"
    return f"WITH {', '.join(selects)}\nSELECT {result}\n{source}"


def select_list(names: Sequence[str], formulas: Mapping[str, str]) -> str:
    """The columns `names` and then the named `formulas`, one on each line."""
    columns = [*names, *(f"{formula} AS {name}" for name, formula in formulas.items())]
    return ",\n".join(f"  {column}" for column in columns)
