"""What a reader is asked, and the wording of its refusals."""

import codecs
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import Any, Literal

from daskclust.common.messages import Message, Parameter


@dataclass(frozen=True)
class Options:
    """The parameters of `read` that say which values to take and how they are written."""

    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categorical: Literal["auto"] | tuple[str, ...] | None = "auto"
    weights: str | None = None  # a column that is read as a feature is, whatever it looks like
    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    skip_after_header: int = 0
    encoding: str | None = None
    na_values: tuple[str, ...] = ()
    variable: str | None = None
    feature_dim: tuple[str, ...] = ()
    compensate: bool | None = None
    remembered: Mapping[str, Any] = field(
        default_factory=dict
    )  # a model's choices, for where they apply

    def __post_init__(self) -> None:
        if self.columns == ():
            raise refusal(
                Parameter("columns"), " is empty: name at least one column, or leave it out."
            )
        for name in ("columns", "keep"):
            if twice := repeated(getattr(self, name) or ()):
                raise refusal(Parameter(name), f" names {listing(twice)} more than once.")
        if self.sep is not None and (len(self.sep.encode()) != 1 or self.sep in '\r\n"'):
            raise refusal(
                Parameter("sep"), f" must be one character, such as ';' or '\\t', not {self.sep!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise refusal(Parameter("decimal"), f" must be '.' or ',', not {self.decimal!r}.")
        for name in ("header", "compensate"):
            if not isinstance(value := getattr(self, name), bool | None):
                raise TypeError(
                    Message(Parameter(name), f" must be True, False or None, not {value!r}.")
                )
        for name in ("skip_rows", "skip_after_header"):
            if getattr(self, name) < 0:
                raise refusal(Parameter(name), f" must be 0 or more, not {getattr(self, name)}.")

    @property
    def listed(self) -> tuple[str, ...]:
        """The columns that `categorical` names."""
        return self.categorical if isinstance(self.categorical, tuple) else ()

    @property
    def named(self) -> set[str]:
        """All the columns that are asked for by name."""
        return {*(self.columns or ()), *self.keep, *self.listed, *filter(None, [self.weights])}

    @property
    def codec(self) -> str:
        """Python's name for the encoding. UTF-8 may start with a byte-order mark."""
        try:
            name = codecs.lookup(self.encoding or "utf-8").name
        except LookupError:
            raise refusal(
                Parameter("encoding"), f" names no known encoding: {self.encoding!r}."
            ) from None
        return "utf-8-sig" if name == "utf-8" else name

    def allow_only(self, what: str, *names: str) -> None:
        """Refuse any option, other than `names` and those that choose columns, that would have no effect on `what`."""
        allowed = ("columns", "exclude", "categorical", "weights", "remembered", *names)
        for known in fields(self):
            if known.name not in allowed and getattr(self, known.name) != known.default:
                raise refusal(Parameter(known.name), f" does not apply to {what}: leave it out.")

    def refuse_columns(self, when: str) -> None:
        """Refuse a choice of columns where there is no one dimension along which to choose."""
        for name in ("columns", "exclude"):
            if getattr(self, name):
                raise refusal(f"{when}, ", Parameter(name), " does not apply: leave it out.")

    def choose(self, names: Sequence[str], where: str) -> list[str]:
        """Those of `names` that `columns` and `exclude` leave. `where` says whose names they are."""
        known = set(names)
        for parameter in ("columns", "exclude"):
            if absent := [name for name in getattr(self, parameter) or () if name not in known]:
                raise refusal(
                    f"{where} has no {listing(absent)}, which ",
                    asker(parameter),
                    f" names. It has {listing(names)}.",
                )
        if not (chosen := [name for name in self.columns or names if name not in self.exclude]):
            raise refusal(f"{where} has no feature left after ", Parameter("exclude"), ".")
        return chosen


def asker(parameter: str) -> Message:
    """Who asked for a column. At a prediction, `columns` comes from the model."""
    return Message(Parameter(parameter), " or the model" * (parameter == "columns"))


def needs(module: str, extra: str, what: object) -> Any:
    """Import a package that one of daskclust's extras installs."""
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(
            f"{what} needs {module.partition('.')[0]}, which is not installed. Add daskclust's extra [{extra}]: "
            f'pip install "daskclust[{extra}]"'
        ) from None


def refusal(*parts: str | Parameter) -> ValueError:
    """The error for input that cannot be read as asked, from the parts of its message."""
    return ValueError(Message(*parts))


def warn(*parts: str | Parameter) -> None:
    """Say what a reader did, or passed over, that the user did not ask for."""
    warnings.warn(Message(*parts), stacklevel=2)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, without letting a wide table flood it."""
    quoted = [repr(str(name)[:60]) for name in names]
    return ", ".join(quoted[:most]) + (
        f" and {len(quoted) - most} more" if len(quoted) > most else ""
    )


def repeated(names: Iterable[str]) -> list[str]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]
