"""Word the errors and warnings of readers."""

import warnings
from collections import Counter
from collections.abc import Iterable

from daskclust.common.messages import Message, Parameter

# A message quotes at most this many characters of a name, a cell or a line.
_QUOTED_CHARACTERS = 60


def refusal(*parts: str | Parameter) -> ValueError:
    """Return the error for input that cannot be read as asked, from the parts of its message."""
    return ValueError(Message(*parts))


def warn(*parts: str | Parameter) -> None:
    """Say what a reader did, or passed over, that the user did not ask for."""
    warnings.warn(Message(*parts), stacklevel=2)


def quoted(text: object) -> str:
    """Quote the start of a name, a cell or a line."""
    return repr(str(text)[:_QUOTED_CHARACTERS])


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, without letting a wide table flood it."""
    quotations = [quoted(name) for name in names]
    shown = ", ".join(quotations[:most])
    if len(quotations) > most:
        return f"{shown} and {len(quotations) - most} more"
    return shown


def listing_with_reasons(reasons: Iterable[tuple[str, str]]) -> str:
    """List columns with the reasons why they were left out, as in "'id' (key), 'day' (date)"."""
    return ", ".join(f"{quoted(name)} ({reason})" for name, reason in reasons) or "none"


def who_asked(parameter: str) -> Message:
    """Name who asked for a column. At a prediction, `columns` comes from the model."""
    if parameter == "columns":
        return Message(Parameter(parameter), " or the model")
    return Message(Parameter(parameter))


def repeated(names: Iterable[str]) -> list[str]:
    """Return the names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]
