"""What a reader is asked, and what it answers."""

import codecs
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from daskclust.messages import Message, Parameter


@dataclass(frozen=True)
class Options:
    """The parameters of `read` that say which values to take and how they are written."""

    columns: tuple[str, ...] | None = None
    keep: tuple[str, ...] = ()
    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    skip_after_header: int = 0
    encoding: str | None = None
    na_values: tuple[str, ...] = ()
    variable: str | None = None
    feature_dim: str | None = None

    def __post_init__(self) -> None:
        if self.columns == ():
            raise refusal(Parameter("columns"), " is empty: name at least one column, or leave it out.")
        for name in ("columns", "keep"):
            if twice := repeated(getattr(self, name) or ()):
                raise refusal(Parameter(name), f" names {listing(twice)} more than once.")
        if self.sep is not None and (len(self.sep.encode()) != 1 or self.sep in '\r\n"'):
            raise refusal(
                Parameter("sep"), f" must be one character, such as ';' or '\\t', not {self.sep!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise refusal(Parameter("decimal"), f" must be '.' or ',', not {self.decimal!r}.")
        if not isinstance(self.header, bool | None):
            raise TypeError(
                Message(Parameter("header"), f" must be True, False or None, not {self.header!r}.")
            )
        for name in ("skip_rows", "skip_after_header"):
            if getattr(self, name) < 0:
                raise refusal(Parameter(name), f" must be 0 or more, not {getattr(self, name)}.")

    @property
    def codec(self) -> str:
        """Python's name for the encoding. UTF-8 may start with a byte-order mark."""
        try:
            name = codecs.lookup(self.encoding or "utf-8").name
        except LookupError:
            raise refusal(Parameter("encoding"), f" names no known encoding: {self.encoding!r}.") from None
        return "utf-8-sig" if name == "utf-8" else name

    def allow_only(self, what: str, *names: str) -> None:
        """Refuse any option, other than `columns` and `names`, that would have no effect on `what`."""
        for known in fields(self):
            if known.name not in ("columns", *names) and getattr(self, known.name) != known.default:
                raise refusal(Parameter(known.name), f" does not apply to {what}: leave it out.")


@dataclass(frozen=True)
class OpenedInput:
    """Opened input, of which no row is in memory yet.

    Attributes
    ----------
    data : Dask DataFrame, Dask array, xarray.DataArray or xarray.Dataset
        The features, as `read` returns them.
    with_keys : same type as `data`
        The same rows in the same chunks, with the `keep` columns too.
    columns : list of str or None
        The features' names, if they have any.
    left_out : dict
        For each column that is neither a feature nor kept, the reason: "text", "date", "index" and so on.
        Empty when the columns were named.
    feature_dim : str or None
        The feature dimension of a DataArray.
    paths : list of str
        The files or stores that workers must be able to open.
    inputs : list of str
        The input files or stores, in the order read. Pass them through `display_name` to show them.
    n_blank_rows : int
        How many rows of text were dropped because they were empty or held only separators.
    """

    data: Any
    with_keys: Any
    columns: list[str] | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    feature_dim: str | None = None
    paths: list[str] = field(default_factory=list, repr=False)
    inputs: list[str] = field(default_factory=list, repr=False)
    n_blank_rows: int = 0


def refusal(*parts: str | Parameter) -> ValueError:
    """The error for input that cannot be read as asked, from the parts of its message."""
    return ValueError(Message(*parts))


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, without letting a wide table flood it."""
    quoted = [repr(str(name)[:60]) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def repeated(names: Iterable[str]) -> list[str]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]
