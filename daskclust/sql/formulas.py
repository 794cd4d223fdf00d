"""Pieces of SQL that every database reads alike, and the error for a query that is too large."""

from collections.abc import Callable, Iterable, Sequence

# A sum or a function gets at most this many terms, and more are nested in groups. SQLite allows
# 127 arguments. Like DuckDB, it allows a depth of 1,000, to which each term of a sum adds one.
GROUP_SIZE = 50


class TooLargeError(ValueError):
    """The query would pass one of the limits on its size."""


def number(value: float) -> str:
    """A double with all its digits. Without an exponent, DuckDB and Spark would read a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def offset(x: str, center: float, factor: float) -> str:
    """(x - center) * factor."""
    sign = "+" if center < 0 else "-"
    difference = f"({x} {sign} {number(abs(center))})"
    return difference if factor == 1 else f"{difference} * {number(factor)}"


def total(terms: Sequence[str]) -> str:
    """The sum of the terms, which is 0 if there are none."""
    if not terms:
        return number(0)
    return _joined(terms, " + ")


def all_of(conditions: Sequence[str]) -> str:
    return _joined(conditions, " AND ")


def any_of(conditions: Sequence[str]) -> str:
    return _joined(conditions, " OR ")


def is_in(formula: str, literals: Iterable[str]) -> str:
    return f"{formula} IN ({', '.join(literals)})"


def call(function: str, arguments: Sequence[str]) -> str:
    """A function such as LEAST, which may be applied to groups of its arguments first."""
    return _grouped(arguments, lambda group: f"{function}({', '.join(group)})")


def when(condition: str, result: object, otherwise: object = None) -> str:
    """`result` if the condition holds. `otherwise` is NULL by default."""
    return case([(condition, result)], otherwise)


def case(branches: Iterable[tuple[object, object]], otherwise: object = None) -> str:
    """The result of the first branch whose condition holds. `otherwise` is NULL by default."""
    return _case("CASE", branches, otherwise)


def switch(
    formula: str, branches: Iterable[tuple[object, object]], otherwise: object = None
) -> str:
    """The result of the first branch whose value equals the formula."""
    return _case(f"CASE {formula}", branches, otherwise)


def too_large(needs: str) -> TooLargeError:
    return TooLargeError(
        f"This model is too large for a SQL query: it would take {needs}. "
        "Label the rows with predict, or fit fewer clusters, fewer columns or a simpler covariance."
    )


def _case(opening: str, branches: Iterable[tuple[object, object]], otherwise: object) -> str:
    clauses = [f"WHEN {test} THEN {result}" for test, result in branches]
    if not clauses:
        return "NULL" if otherwise is None else str(otherwise)
    if otherwise is not None:
        clauses.append(f"ELSE {otherwise}")
    return " ".join([opening, *clauses, "END"])


def _joined(terms: Sequence[str], operator: str) -> str:
    return _grouped(terms, lambda group: f"({operator.join(group)})")


def _grouped(terms: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """Join the terms in groups, and then the groups, until one formula is left."""
    while len(terms) > 1:
        groups = [terms[start : start + GROUP_SIZE] for start in range(0, len(terms), GROUP_SIZE)]
        terms = [join(group) if len(group) > 1 else group[0] for group in groups]
    return terms[0]
