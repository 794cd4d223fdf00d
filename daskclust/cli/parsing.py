"""Read the values of flags that hold more than one thing: pairs, lists and ranges."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import typer

from daskclust.cli.grouping import split
from daskclust.cli.wording import flag


def storage_options(pairs: Sequence[str] | None, paths: Sequence[str] = ()) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. True, false and {JSON objects} are read as such; all else stays text."""
    if pairs and paths and not any("://" in path for path in paths):
        raise ValueError("--storage-option applies to URLs, and this command has none.")
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise ValueError("Write --storage-option as KEY=VALUE, such as anon=true.")
        try:
            is_json = value.startswith("{") or value.lower() in ("true", "false")
            options[key] = (
                json.loads(value if "{" in value else value.lower()) if is_json else value
            )
        except json.JSONDecodeError as error:
            raise ValueError(
                f"The value of --storage-option {key} is not JSON: {error.msg}."
            ) from None
    return options


def number_or_auto(
    name: str, text: str | None, number: Callable[[str], float]
) -> float | str | None:
    if text is None or text == "auto":
        return text
    try:
        return number(text)
    except ValueError:
        kind = "a whole number" if number is int else "a number"
        raise typer.BadParameter(f"{flag(name)} takes {kind} or auto, not {text!r}.") from None


def transforms(items: Sequence[str] | None) -> str | dict[str, str] | None:
    """Parse NAME for all the columns, or NAME:A,B for some. A number after arcsinh is its divisor."""
    found: dict[str, str] = {}
    for item in items or ():
        name, columns = re.fullmatch(
            r"(arcsinh:[\d.]+(?:[eE][-+]?\d+)?|[^:]*)(?::(.*))?", item, re.S
        ).groups()  # type: ignore[union-attr]
        if not (names := split([columns or ""])):
            if len(items or ()) > 1:
                raise ValueError(
                    f"--transform {item} names no columns, and so must be the only one."
                )
            return name
        for column in names:
            if found.setdefault(column, name) != name:
                raise ValueError(
                    f"--transform gives the column {column!r} both {found[column]} and {name}."
                )
    return found or None


def spell_out_ranges(items: list[str]) -> list[str]:
    spelled = []
    for item in items:
        ends = re.fullmatch(r"(\d{1,6})(?:-|:|\.\.)(\d{1,6})", item)
        numbers = range(int(ends[1]), int(ends[2]) + 1) if ends else range(0)
        spelled += [str(number) for number in numbers] or [item]
    return spelled


def grid(name: str, items: list[str], number: Callable[[str], float]) -> list[float] | None:
    from daskclust.model.checks import check_parameters

    try:
        values = [number(item) for item in items]
    except ValueError:
        kind = (
            "whole numbers, such as 2,3,4 or 2-6"
            if number is int
            else "numbers, separated by commas"
        )
        raise ValueError(f"{flag(name)} takes {kind}, not {','.join(items)!r}.") from None
    for value in values:
        check_parameters(**{name: value})
    return values or None


def cluster_names(texts: list[str] | None) -> dict[int, str]:
    """From each cluster's number to the name that --name gives it."""
    pairs = [text.partition("=")[::2] for text in texts or []]
    if not all(number.strip().isdecimal() and name.strip() for number, name in pairs):
        raise typer.BadParameter(
            'give a number and a name, such as "0=Bargain hunters".', param_hint="--name"
        )
    return {int(number): name.strip() for number, name in pairs}
