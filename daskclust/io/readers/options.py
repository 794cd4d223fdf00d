"""What a reader is asked to do, checked and in one form."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, Self

from daskclust.common.messages import Message, Parameter
from daskclust.io.readers.wording import listing, refusal, repeated, who_asked

# Each of these parameters takes one value or several.
_LIST_PARAMETERS = ("columns", "exclude", "keep", "total", "wanted", "na_values", "feature_dim")
# No format refuses these parameters.
_ALWAYS_ALLOWED = ("columns", "exclude", "categorical", "weights", "wanted", "text", "remembered")


@dataclass(frozen=True)
class Options:
    """The parameters that say which values to take and how they are written.

    `read` describes them, except for those that `open_source` adds.
    """

    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    total: tuple[str, ...] = ()
    categorical: Literal["auto"] | tuple[str, ...] | None = "auto"
    weights: str | None = None
    wanted: tuple[str, ...] = ()
    text: str | None = None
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
    remembered: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_parameters(cls, **parameters: Any) -> Self:
        """Take the parameters in any of the forms that `read` accepts."""
        # None asks for the default, except that `categorical=None` asks for no categories.
        categorical = parameters.pop("categorical", "auto")
        if categorical is not None and str(categorical) != "auto":
            categorical = _as_strings(categorical)
        stated = {name: value for name, value in parameters.items() if value is not None}
        for name in _LIST_PARAMETERS:
            if name in stated:
                stated[name] = _as_strings(stated[name])
        if "variable" in stated:
            stated["variable"] = str(stated["variable"])
        # A tab is hard to type in a shell.
        if stated.get("sep") in ("\\t", "tab"):
            stated["sep"] = "\t"
        return cls(categorical=categorical, **stated)

    def __post_init__(self) -> None:
        if self.columns == ():
            problem = " is empty: name at least one column, or leave it out."
            raise refusal(Parameter("columns"), problem)
        _check_distinct("columns", self.columns or ())
        _check_distinct("keep", self.keep)
        _check_separator(self.sep)
        if self.decimal not in (None, ".", ","):
            raise refusal(Parameter("decimal"), f" must be '.' or ',', not {self.decimal!r}.")
        _check_switch("header", self.header)
        _check_switch("compensate", self.compensate)
        _check_count("skip_rows", self.skip_rows)
        _check_count("skip_after_header", self.skip_after_header)

    @property
    def listed(self) -> tuple[str, ...]:
        """The columns that `categorical` lists."""
        return self.categorical if isinstance(self.categorical, tuple) else ()

    @property
    def named(self) -> set[str]:
        """All the columns that are asked for by name."""
        names = {*(self.columns or ()), *self.keep, *self.total, *self.listed}
        if self.weights:
            names.add(self.weights)
        return names

    @property
    def codec(self) -> str:
        """Python's name for the encoding. UTF-8 may start with a byte-order mark."""
        try:
            name = codecs.lookup(self.encoding or "utf-8").name
        except LookupError:
            problem = f" names no known encoding: {self.encoding!r}."
            raise refusal(Parameter("encoding"), problem) from None
        return "utf-8-sig" if name == "utf-8" else name

    def allow_only(self, what: str, *names: str) -> None:
        """Refuse any option that would have no effect on `what`, a kind of input.

        The options `names` have an effect, and so do those that choose columns. An input whose
        columns can be kept has columns that can be summed.
        """
        if "keep" in names:
            names = (*names, "total")
        for option in fields(self):
            is_allowed = option.name in names or option.name in _ALWAYS_ALLOWED
            if not is_allowed and getattr(self, option.name) != option.default:
                raise refusal(Parameter(option.name), f" does not apply to {what}: leave it out.")

    def refuse_columns(self, when: str) -> None:
        """Refuse a choice of columns where there is no one dimension along which to choose."""
        for parameter in ("columns", "exclude"):
            if getattr(self, parameter):
                raise refusal(f"{when}, ", Parameter(parameter), " does not apply: leave it out.")

    def check_present(self, names: Sequence[str], where: str) -> None:
        """Raise if `columns` or `exclude` names something that `where` lacks."""
        present = set(names)
        for parameter, asked in (("columns", self.columns or ()), ("exclude", self.exclude)):
            absent = [name for name in asked if name not in present]
            if absent:
                raise refusal(
                    f"{where} has no {listing(absent)}, which ",
                    who_asked(parameter),
                    f" names. It has {listing(names)}.",
                )

    def choose(self, names: Sequence[str], where: str) -> list[str]:
        """Return those of the `names` in `where` that `columns` and `exclude` leave."""
        self.check_present(names, where)
        chosen = [name for name in self.columns or names if name not in self.exclude]
        if not chosen:
            raise refusal(f"{where} has no feature left after ", Parameter("exclude"), ".")
        return chosen


def _as_strings(value: object) -> tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return (str(value),)


def _check_distinct(parameter: str, names: Iterable[str]) -> None:
    twice = repeated(names)
    if twice:
        raise refusal(Parameter(parameter), f" names {listing(twice)} more than once.")


def _check_separator(sep: str | None) -> None:
    if sep is None:
        return
    if len(sep.encode()) != 1 or sep in '\r\n"':
        problem = f" must be one character, such as ';' or '\\t', not {sep!r}."
        raise refusal(Parameter("sep"), problem)


def _check_switch(parameter: str, value: object) -> None:
    if not isinstance(value, bool | None):
        problem = f" must be True, False or None, not {value!r}."
        raise TypeError(Message(Parameter(parameter), problem))


def _check_count(parameter: str, value: int) -> None:
    if value < 0:
        raise refusal(Parameter(parameter), f" must be 0 or more, not {value}.")


def needs(module: str, extra: str, what: object) -> ModuleType:
    """Import a module that one of daskclust's extras installs. An error says `what` needs it."""
    try:
        return import_module(module)
    except ImportError:
        package, _, _ = module.partition(".")
        raise ImportError(
            f"{what} needs {package}, which is not installed. Add daskclust's extra [{extra}]: "
            f'pip install "daskclust[{extra}]"'
        ) from None
