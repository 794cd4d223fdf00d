"""Functions such as the logarithm, applied to columns as their chunks are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import BadRow
from daskclust.maths.records import Array


class Function(NamedTuple):
    """A transform, its inverse, and the values that it takes."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    domain: str


FUNCTIONS = {
    "log": Function(np.log, np.exp, "values above 0"),
    "log1p": Function(np.log1p, np.expm1, "values above -1"),
    "sqrt": Function(np.sqrt, np.square, "values of at least 0"),
    "arcsinh": Function(np.arcsinh, np.sinh, "values that its divisor does not make infinite"),
}


@dataclass(frozen=True)
class Transforms:
    """The `transforms` parameter, matched to the columns of some data. Calling it transforms rows."""

    columns: dict[
        str, list[int]
    ]  # the positions of the columns, for each transform such as "arcsinh:5"
    names: list[str] | None

    @classmethod
    def of(cls, transforms: Any, names: list[str] | None, p: int) -> Self | None:
        """Raise a ValueError if `transforms` is malformed, or names a column that the data lacks."""
        if not transforms:
            return None
        wanted = (
            {cls.position(key, names, p): text for key, text in transforms.items()}
            if isinstance(transforms, Mapping)
            else dict.fromkeys(range(p), transforms)
        )
        return cls.of_positions(wanted, names)

    @classmethod
    def of_positions(cls, wanted: Mapping[int, str], names: list[str] | None) -> Self | None:
        """From the transform at each position that has one."""
        for text in wanted.values():
            _parse(text)
        columns = {
            text: [j for j in wanted if wanted[j] == text] for text in sorted(set(wanted.values()))
        }
        return cls(columns, names) if columns else None

    @staticmethod
    def position(key: Any, names: list[str] | None, p: int, parameter: str = "transforms") -> int:
        """That of the column which a parameter names."""
        if names and key in names:
            return names.index(key)
        if str(key).isdecimal() and int(key) < p:  # JSON turns a position into text
            return int(key)
        known = (
            f"the features are {names[:40]}"
            if names
            else f"the columns are numbered from 0 to {p - 1}"
        )
        raise ValueError(Message(Parameter(parameter), f" names the column {key!r}, but {known}."))

    @np.errstate(all="ignore")
    def __call__(self, values: Array, strict: bool = True) -> Array:
        """A value that its transform does not take is an error if `strict`, and otherwise becomes missing."""
        result = values.copy()
        for text, at in self.columns.items():
            function, divisor = _parse(text)
            result[:, at] = function.forward(values[:, at] / divisor)
        if (
            not (finite := np.isfinite(result)).all()
            and (outside := ~finite & np.isfinite(values)).any()
        ):
            if strict:
                row, column = divmod(int(outside.argmax()), values.shape[1])
                raise BadRow(row, self._complaint(values[row, column], column))
            result[outside] = np.nan
        return result

    @np.errstate(over="ignore")
    def undo(self, values: Array) -> Array:
        """Transformed rows in the data's own units."""
        result = np.array(values, float)
        for text, at in self.columns.items():
            function, divisor = _parse(text)
            result[..., at] = function.inverse(result[..., at]) * divisor
        return result

    def of_column(self) -> dict[int, str]:
        """The transform at each position that has one."""
        return {a: text for text, at in self.columns.items() for a in at}

    def _complaint(self, value: float, column: int) -> Message:
        text = next(text for text, at in self.columns.items() if column in at)
        other = '"log1p"' if value == 0 else '"arcsinh"'
        return Message(
            f"has {value:g} in column {self.names[column] if self.names else column!r}, but {text} takes only "
            f"{_parse(text)[0].domain}. Fix the data, or choose {other} in ",
            Parameter("transforms"),
            ".",
        )


def _parse(text: Any) -> tuple[Function, float]:
    """The function, and what its values are first divided by."""
    name, colon, number = str(text).partition(":")
    try:
        divisor = float(number) if colon else 1.0
    except ValueError:
        divisor = np.nan
    if name not in FUNCTIONS or not 0 < divisor < np.inf or (colon and name != "arcsinh"):
        choices = '"log", "log1p", "sqrt", "arcsinh", or "arcsinh:5" with any positive divisor'
        raise ValueError(Message(Parameter("transforms"), f" may hold {choices}; got {text!r}."))
    return FUNCTIONS[name], divisor
