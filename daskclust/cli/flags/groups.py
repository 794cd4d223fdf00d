"""Let commands share groups of flags, each declared once as a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any


def with_grouped_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclasses."""
    groups: dict[str, Callable[..., object]] = {}
    flags: list[inspect.Parameter] = []
    for parameter in _parameters(command):
        annotation = parameter.annotation
        if isinstance(annotation, type) and is_dataclass(annotation):
            groups[parameter.name] = annotation
            flags += _parameters(annotation)
        else:
            flags.append(parameter)

    @wraps(command)
    def run(**values: Any) -> None:
        filled_groups = {}
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in _parameters(group)}
            filled_groups[name] = group(**fields)
        command(**values, **filled_groups)

    # Typer reads both the signature and the annotations.
    keywords = [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags]
    run.__dict__["__signature__"] = inspect.Signature(keywords)
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())
