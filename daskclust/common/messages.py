"""Messages that hold the names of parameters as data, so that each interface can spell them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Parameter:
    """A parameter that a message names, alone or with a value.

    Attributes
    ----------
    name : str
    value : object, optional
        The default, `...`, stands for no value.
    method : str, optional
        The method that has this parameter, if the command line would not choose it by itself.
    """

    name: str
    value: Any = ...
    method: str | None = None

    def __str__(self) -> str:
        if self.value is ...:
            return self.name
        if isinstance(self.value, str):
            return f'{self.name}="{self.value}"'
        if isinstance(self.value, float):
            return f"{self.name}={self.value:g}"
        return f"{self.name}={self.value}"


class Message(str):
    """Text made of strings, parameters and other messages.

    As a string, it spells parameters as Python does. Give it to any exception or warning. An
    f-string or `+` would lose the parameters, so nest messages instead.

    Examples
    --------
    >>> Message("Leave such rows out with ", Parameter("missing", "skip"), ".")
    'Leave such rows out with missing="skip".'
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *parts: str | Parameter) -> Self:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parts


def spell(text: str | BaseException, spelling: Callable[[Parameter], str]) -> str:
    """Write out a message, or that of an exception, with its parameters in another spelling."""
    if isinstance(text, BaseException):
        text = _message_of(text)
    if not isinstance(text, Message):
        return text
    return "".join(
        spelling(part) if isinstance(part, Parameter) else spell(part, spelling)
        for part in text.parts
    )


def _message_of(error: BaseException) -> str:
    if len(error.args) == 1 and isinstance(error.args[0], Message):
        return error.args[0]
    return str(error)
