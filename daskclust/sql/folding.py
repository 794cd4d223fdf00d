"""Text in lower case as Python's `str.lower` makes it, for the categories that ignore case.

A database's LOWER will not do alone. Those of SQLite and of PostgreSQL's "C" collation know only
ASCII, and DuckDB's differs from Python's on İ and Σ. But a cell need only come out right if it can
be one of the model's values. So the query replaces just the capitals of those values' letters.
"""

from collections.abc import Iterable
from functools import cache
from itertools import product

from daskclust.sql.dialect import Dialect
from daskclust.sql.query import Query

# This capital becomes ς at the end of a word and σ elsewhere, so no replacement suits it.
SIGMA = "Σ"
SMALL_SIGMAS = "σς"
# No character beyond Unicode's first two planes has a case.
CASED_CODES = range(0x20000)
# One formula nests at most this many replacements, since SQLite's parser has a small stack.
NESTED_REPLACEMENTS = 10


def define_folded(query: Query, name: str, text: str, targets: Iterable[str]) -> str:
    """Define a form of `text` that is among the `forms_of` a target if its lower case is that."""
    letters = set("".join(targets))
    capitals = [capital for capital in _capitals() if not letters.isdisjoint(capital.lower())]
    if not letters.isdisjoint(SMALL_SIGMAS):
        # LOWER might change Σ, so every other capital is replaced, even those of ASCII.
        return _define_replaced(query, name, text, capitals)
    beyond_ascii = [capital for capital in capitals if not capital.isascii()]
    replaced = _define_replaced(query, name, text, beyond_ascii)
    return query.define(name, f"LOWER({replaced})")


def forms_of(dialect: Dialect, target: str) -> list[str]:
    """What `define_folded` makes of the texts whose lower case is `target`. It leaves each Σ."""
    n_sigmas = sum(letter in SMALL_SIGMAS for letter in target)
    dialect.require_room(len(target) * 2**n_sigmas)
    choices = [letter + SIGMA if letter in SMALL_SIGMAS else letter for letter in target]
    forms = map("".join, product(*choices))
    return [form for form in forms if form.lower() == target]


def _define_replaced(query: Query, name: str, text: str, capitals: list[str]) -> str:
    """Define the text with each of these capitals in lower case."""
    literal = query.dialect.literal
    for start in range(0, len(capitals), NESTED_REPLACEMENTS):
        formula = text
        for capital in capitals[start : start + NESTED_REPLACEMENTS]:
            formula = f"REPLACE({formula}, {literal(capital)}, {literal(capital.lower())})"
        text = query.define(f"{name}_{start}", formula)
    return text


@cache
def _capitals() -> list[str]:
    """Every character that `str.lower` changes, but for Σ."""
    characters = map(chr, CASED_CODES)
    return [capital for capital in characters if capital.lower() != capital and capital != SIGMA]
