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
    LEFT_OUT_NUMBERS = auto()
    VECTOR_ALONE = auto()
    MISSING_CELLS = auto()
    MISSING_CODES = auto()
    FILL_VALUES = auto()
    MOSTLY_SKIPPED = auto()
    UNSEEN_VALUES = auto()
    DECIDING_COLUMNS = auto()
    UNEVEN_TOTALS = auto()
    OUTSIDE_AXES = auto()
    UNBALANCED = auto()
    EMPTY_CLUSTERS = auto()
    LOST_NAMES = auto()
    DRIFT = auto()
    FEW_ROWS = auto()
    UNUSED_PARAMETERS = auto()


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


def plain_name(cluster: int) -> str:
    """The name of a cluster that nothing sets apart."""
    return f"cluster {cluster}"


def listing(items: Sequence[str], most: int = MOST_LISTED) -> str:
    """Some items in a sentence, such as "a, b, c and 2 more"."""
    listed = list(items[:most])
    if len(items) > most:
        listed.append(f"{len(items) - most:,} more")
    if len(listed) < 2:
        return "".join(listed)
    return f"{', '.join(listed[:-1])} and {listed[-1]}"


def quoted_columns(names: Sequence[str]) -> str:
    """Some columns in a sentence, such as "the columns 'a', 'b', 'c' and 2 more"."""
    noun = "column" if len(names) == 1 else "columns"
    return f"the {noun} {listing([repr(name) for name in names])}"
