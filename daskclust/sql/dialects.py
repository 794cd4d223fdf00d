"""What differs between databases. SQLGlot spells names, text and types; the arithmetic is the same in all."""

import re
from dataclasses import dataclass
from typing import Any

from daskclust.common.messages import Message, Parameter

# One part of a table's name: in double quotes, in backticks, or bare.
_PART = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[^.]+'


@dataclass(frozen=True)
class Dialect:
    """The SQL of one database."""

    name: str  # in SQLGlot
    exclude: str | None = None  # the word after `*` that leaves columns out, if there is one
    # Ends a subquery, so that the planner does not copy its expressions into every place that uses them.
    barrier: str = ""
    renames: bool = False  # `*` can rename a column, and passes over one that is not there
    least: str = "LEAST"
    casts_booleans: bool = False  # to floating point
    casts_any_text: bool = False  # to 0, if it spells no number
    bare_case: Any = str  # what the database does to a name that is not in quotes

    @staticmethod
    def named(name: Any) -> "Dialect":
        key = str(name).lower().replace("postgresql", "postgres")
        if key not in DIALECTS:
            problem = f" must be one of {', '.join(DIALECTS)}; got {name!r}."
            raise ValueError(Message(Parameter("dialect"), problem))
        return DIALECTS[key]

    def identifier(self, name: Any) -> str:
        return _expressions().to_identifier(_writable(str(name)), quoted=True).sql(self.name)

    def text(self, value: str) -> str:
        return _expressions().Literal.string(_writable(value)).sql(self.name)

    def table(self, name: Any) -> str:
        """A name such as `sales.customers`, with every part in quotes, so that nothing in it can be SQL."""
        parts = re.findall(f"({_PART})(?:\\.|\\Z)", name) if isinstance(name, str) else []
        if not parts or ".".join(parts) != name or not all(map(str.strip, parts)):
            problem = f" must be a name such as customers or sales.customers; got {name!r}."
            raise ValueError(Message(Parameter("table"), problem))
        return ".".join(self.identifier(self.unquoted(part)) for part in parts)

    def as_text(self, value: str) -> str:
        return f"CAST({value} AS {self._type('TEXT')})"

    def as_number(self, value: str, may_be_boolean: bool) -> str:
        through_text = may_be_boolean and not self.casts_booleans
        source = self.as_text(value) if through_text and not self.casts_any_text else value
        number = f"CAST({source} AS {self._type('DOUBLE')})"
        if self.casts_any_text:  # such as the empty cell of an imported CSV file
            number = f"CASE WHEN CAST({value} AS NUMERIC) = {value} THEN {number} END"
        if not through_text:
            return number
        return f"CASE LOWER({self.as_text(value)}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {number} END"

    def _type(self, name: str) -> str:
        return _expressions().DataType.build(name).sql(self.name)

    def unquoted(self, part: str) -> str:
        if len(part) > 2 and (quote := part[0]) == part[-1] and quote in '"`':
            return part[1:-1].replace(2 * quote, quote)
        return self.bare_case(part) if re.fullmatch(r"\w+", part, re.ASCII) else part


DIALECTS = {
    each.name: each
    for each in (
        Dialect("duckdb", exclude="EXCLUDE", renames=True, casts_booleans=True),
        Dialect("sqlite", barrier="LIMIT -1 OFFSET 0", least="MIN", casts_any_text=True),
        Dialect("postgres", barrier="OFFSET 0", bare_case=str.lower),
        Dialect("bigquery", exclude="EXCEPT"),
        Dialect("snowflake", exclude="EXCLUDE", bare_case=str.upper),
        Dialect("spark", exclude="EXCEPT", casts_booleans=True),
    )
}


def _expressions() -> Any:
    from sqlglot import exp  # slow to import, and only a query needs it

    return exp


def _writable(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(
            f"SQL cannot spell {text!r}: it holds a NUL or is not Unicode. Replace it, and fit again."
        )
    return text
