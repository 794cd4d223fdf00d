"""What a value of a model's category means as text, as a number, or as a moment in time."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time

from daskclust.execution.categories import key_of

Value = str | int | float

# The readers of text files trim these characters. The ideographic space is the last of them.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(ord("\u3000") + 1))))
# A double holds every whole number below this. The keys of text are above it.
LARGEST_EXACT = 2**53
# Databases read these words as booleans.
_TRUTHS = {
    **dict.fromkeys(["true", "t", "yes", "y", "on"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "off"], 0.0),
}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
# Only dates and times in the form of ISO 8601 are read, since 01/02/2024 has two meanings.
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_TIME = re.compile(r"\d\d:\d\d(:\d\d(\.\d+)?)?")


def missing_marks() -> Sequence[str]:
    """The cells, in lower case, that the readers of text files take for missing."""
    from daskclust.io.readers.tables.cells import (
        MISSING,  # It needs pyarrow, which is slow to import.
    )

    return MISSING


def are_cleaned(values: Sequence[Value]) -> bool:
    """Whether these may come from a text file, whose reader drops outer spaces and missing marks.

    A model does not record its reader, but one value that is padded or is such a mark tells.
    """
    marks = missing_marks()
    texts = [value for value in values if isinstance(value, str)]
    return all(text == text.strip() and text.lower() not in marks for text in texts)


def texts_of(value: Value) -> list[str]:
    """The texts that `predict` takes for this value. As in `key_of`, 1 and 1.0 are one value."""
    texts = {str(value)}
    key = key_of(value)
    if abs(key) < LARGEST_EXACT:
        texts |= {repr(key), repr(key).removesuffix(".0")}
    return sorted(texts)


def truth_words_of(value: Value) -> list[str]:
    """The word "true" or "false", if `predict` takes it for this value. It does so in any case."""
    return [word for word in ("false", "true") if key_of(word) == key_of(value)]


def numbers_of(values: Sequence[Value]) -> dict[Value, float]:
    """The number that each value spells, for those that spell one.

    Words such as "yes" count only if all the values are such words. The "f" beside an "m" is not 0.
    """
    words = {value: str(value).strip().lower() for value in values}
    if all(word in _TRUTHS for word in words.values()):
        return {value: _TRUTHS[word] for value, word in words.items()}
    numbers = {}
    for value, word in words.items():
        if word in ("true", "false"):
            numbers[value] = _TRUTHS[word]
        elif _NUMBER.fullmatch(word):
            numbers[value] = float(word) + 0.0  # The sum turns -0.0 into 0.0.
    return numbers


def integer_of(value: Value) -> int | None:
    """The whole number that a value spells, with all its digits."""
    text = str(value).strip().removesuffix(".0")
    return int(text) if _INTEGER.fullmatch(text) else None


def is_too_long_for_a_double(value: Value) -> bool:
    """Whether a value has digits that a double would round. A float has lost them already."""
    if isinstance(value, float):
        return False
    integer = integer_of(value)
    return integer is not None and abs(integer) >= LARGEST_EXACT


def timestamp_of(value: Value) -> str | None:
    """The standard text of a date or a timestamp that has no time zone."""
    moment = _moment_of(value)
    if moment is None or moment.tzinfo is not None:
        return None
    return moment.isoformat(" ")


def zoned_timestamp_of(value: Value) -> str | None:
    """The standard text of any date or timestamp. With no zone, a database takes its session's."""
    moment = _moment_of(value)
    return None if moment is None else moment.isoformat(" ")


def time_of(value: Value) -> str | None:
    """The standard text of a time of day."""
    text = str(value).strip()
    if not _TIME.fullmatch(text):
        return None
    try:
        return time.fromisoformat(text).isoformat()
    except ValueError:
        return None


def _moment_of(value: Value) -> datetime | None:
    """The moment that a value spells. If it has a time zone, that becomes UTC."""
    text = str(value).strip()
    if not _DATE.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo is None else moment.astimezone(UTC)
    except (ValueError, OverflowError):
        return None
