"""Parse the values of flags that hold more than a plain number or word: lists, pairs and ranges."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import typer

from daskclust.cli.wording import flag

# A transform's name ends at the first colon, unless a number follows arcsinh as its divisor.
_TRANSFORM = re.compile(
    r"(?P<name>arcsinh:[\d.]+(?:[eE][-+]?\d+)?|[^:]*)(?::(?P<columns>.*))?", re.DOTALL
)

# A range is written 2-6, 2:6 or 2..6. Six digits at most keep the list of its numbers small.
_RANGE = re.compile(r"(?P<first>\d{1,6})(?:-|:|\.\.)(?P<last>\d{1,6})")


def split(values: Iterable[str] | None) -> list[str]:
    """The items of a flag that may be repeated and may hold `a,b`. Quotes protect a comma."""
    rows = csv.reader(values or [], skipinitialspace=True)
    return [item for row in rows for item in row if item]


def storage_options(pairs: Sequence[str] | None, paths: Sequence[str] = ()) -> dict[str, Any]:
    """Parse the KEY=VALUE pairs of --storage-option.

    Given all the `paths` of a command, it refuses options that none of them would use.
    """
    has_url = any("://" in path for path in paths)
    if pairs and paths and not has_url:
        raise ValueError("--storage-option applies to URLs, and this command has none.")
    options = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise ValueError("Write --storage-option as KEY=VALUE, such as anon=true.")
        options[key] = _storage_value(key, text)
    return options


def _storage_value(key: str, text: str) -> object:
    """True, false and JSON objects are read as such. All else stays text, even a number."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not text.startswith("{"):
        return text
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"The value of --storage-option {key} is not JSON: {error.msg}."
        raise ValueError(problem) from None


def number_or_auto(
    parameter: str, text: str | None, number_type: Callable[[str], float]
) -> float | str | None:
    """Parse the flag of a parameter that takes a number or "auto"."""
    if text is None or text == "auto":
        return text
    try:
        return number_type(text)
    except ValueError:
        kind = "a whole number" if number_type is int else "a number"
        raise typer.BadParameter(f"{flag(parameter)} takes {kind} or auto, not {text!r}.") from None


def transforms(items: Sequence[str] | None) -> str | dict[str, str] | None:
    """Parse --transform, which is NAME for all the columns, or NAME:A,B for some."""
    if not items:
        return None
    by_column: dict[str, str] = {}
    for item in items:
        parts = _TRANSFORM.fullmatch(item)
        assert parts is not None, "the pattern matches any text"
        name = parts["name"]
        columns = split([parts["columns"] or ""])
        if not columns and len(items) > 1:
            raise ValueError(f"--transform {item} names no columns, and so must be the only one.")
        if not columns:
            return name
        for column in columns:
            earlier = by_column.setdefault(column, name)
            if earlier != name:
                raise ValueError(
                    f"--transform gives the column {column!r} both {earlier} and {name}."
                )
    return by_column


def column_weights(pairs: Sequence[str] | None) -> dict[str, float] | None:
    """Parse the COLUMN=WEIGHT pairs of --column-weights."""
    weights: dict[str, float] = {}
    for pair in split(pairs):
        column, _, text = pair.rpartition("=")
        advice = f"give a column and a number, such as spend=2, not {pair!r}."
        if not column:
            raise typer.BadParameter(advice, param_hint="--column-weights")
        if column in weights:
            raise ValueError(f"--column-weights names the column {column!r} more than once.")
        try:
            weights[column] = float(text)
        except ValueError:
            raise typer.BadParameter(advice, param_hint="--column-weights") from None
    return weights or None


def spell_out_ranges(items: list[str]) -> list[str]:
    """Replace each range by its numbers. One that runs backwards stays, for `grid` to refuse."""
    spelled = []
    for item in items:
        ends = _RANGE.fullmatch(item)
        if ends and int(ends["first"]) <= int(ends["last"]):
            numbers = range(int(ends["first"]), int(ends["last"]) + 1)
            spelled += [str(number) for number in numbers]
        else:
            spelled.append(item)
    return spelled


def grid(
    parameter: str, items: list[str], number_type: Callable[[str], float]
) -> list[float] | None:
    """Parse and check the values of a parameter that `select` is to try."""
    from daskclust.model.checks import check_parameters

    try:
        values = [number_type(item) for item in items]
    except ValueError:
        if number_type is int:
            kind = "whole numbers, such as 2,3,4 or 2-6"
        else:
            kind = "numbers, separated by commas"
        raise ValueError(f"{flag(parameter)} takes {kind}, not {','.join(items)!r}.") from None
    for value in values:
        check_parameters(**{parameter: value})
    return values or None


def cluster_names(pairs: list[str] | None) -> dict[int, str]:
    """Parse the NUMBER=NAME pairs of --name."""
    names: dict[int, str] = {}
    for pair in pairs or ():
        number, _, name = pair.partition("=")
        if not number.strip().isdecimal() or not name.strip():
            advice = 'give a number and a name, such as "0=Bargain hunters".'
            raise typer.BadParameter(advice, param_hint="--name")
        if int(number) in names:
            raise ValueError(f"--name names cluster {int(number)} more than once.")
        names[int(number)] = name.strip()
    return names
