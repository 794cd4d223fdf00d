"""A note is a message with a kind. Code asks for the kind, and only people read the message."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, Self

from daskclust.common.messages import Message, Parameter

# A note names at most this many columns or clusters, and counts the others.
MOST_LISTED = 3


class Kind(Enum):
    """What a note is about."""

    UNCONVERGED = auto()
    FILL_VALUES = auto()
    MOSTLY_SKIPPED = auto()
    UNSEEN_VALUES = auto()
    DECIDING_COLUMNS = auto()
    UNBALANCED = auto()
    EMPTY_CLUSTERS = auto()
    BINDING_CONSTRAINT = auto()
    LOST_NAMES = auto()
    DRIFT = auto()


class Note(Message):
    """Something that a user should know of a result. Make one with `Note.of`."""

    kind: Kind

    @classmethod
    def of(cls, kind: Kind, *parts: str | Parameter) -> Self:
        """A note of this kind, whose message is made of `parts`."""
        note = cls(*parts)
        note.kind = kind
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parts, {"kind": self.kind}


class Doubt(Note):
    """A note that the result is probably not what was wanted. Python users get it as a warning."""


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}s" if count > 1 else f"{count:,} {noun}"


def quoted_columns(names: Sequence[str]) -> str:
    """Some columns in a sentence, such as "the columns 'a', 'b', 'c' and 2 more"."""
    if len(names) == 1:
        return f"the column {names[0]!r}"
    items = [repr(name) for name in names[:MOST_LISTED]]
    if len(names) > MOST_LISTED:
        items.append(f"{len(names) - MOST_LISTED} more")
    return f"the columns {', '.join(items[:-1])} and {items[-1]}"
