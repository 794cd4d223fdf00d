"""Functions such as the logarithm, applied to columns as their chunks are read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.execution.chunks import BadRow
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import SparseRows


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
    """The `transforms` parameter, matched to some data's columns. Calling it transforms rows."""

    # For each transform, such as "arcsinh:5", the positions of its columns.
    columns: dict[str, list[int]]
    names: list[str] | None

    @classmethod
    def of(cls, transforms: Any, names: list[str] | None, p: int) -> Self | None:
        """Raise a ValueError if `transforms` is malformed, or names a column that is absent."""
        if not transforms:
            return None
        if not isinstance(transforms, Mapping):
            return cls.of_positions(dict.fromkeys(range(p), transforms), names)
        wanted = {cls.position(key, names, p): text for key, text in transforms.items()}
        return cls.of_positions(wanted, names)

    @classmethod
    def of_positions(cls, wanted: Mapping[int, str], names: list[str] | None) -> Self | None:
        """From the transform at each position that has one."""
        for text in wanted.values():
            _parse(text)
        texts = sorted(set(wanted.values()))
        columns = {text: [j for j in wanted if wanted[j] == text] for text in texts}
        return cls(columns, names) if columns else None

    @staticmethod
    def position(key: Any, names: list[str] | None, p: int, parameter: str = "transforms") -> int:
        """The position of the column that a parameter names."""
        if names and key in names:
            return names.index(key)
        # JSON turns a position into text.
        if str(key).isdecimal() and int(key) < p:
            return int(key)
        if names:
            known = f"the features are {names[:40]}"
        else:
            known = f"the columns are numbered from 0 to {p - 1}"
        raise ValueError(Message(Parameter(parameter), f" names the column {key!r}, but {known}."))

    @np.errstate(all="ignore")
    def __call__(self, values: Array, strict: bool = True) -> Array:
        """A value that its transform does not take is an error if `strict`, or else is missing."""
        result = values.copy()
        for text, positions in self.columns.items():
            function, divisor = _parse(text)
            result[:, positions] = function.forward(values[:, positions] / divisor)
        is_finite = np.isfinite(result)
        if is_finite.all():
            return result
        is_refused = ~is_finite & np.isfinite(values)
        if strict and is_refused.any():
            row, column = divmod(int(is_refused.argmax()), values.shape[1])
            raise BadRow(row, self._complaint(values[row, column], column))
        result[is_refused] = np.nan
        return result

    @np.errstate(all="ignore")
    def of_sparse(self, rows: SparseRows, strict: bool = True) -> SparseRows:
        """As a call, for transforms that all `keep_zeros`."""
        result = rows.values.copy()
        for text, positions in self.columns.items():
            function, divisor = _parse(text)
            is_taken = np.isin(rows.columns, positions)
            result[is_taken] = function.forward(rows.values[is_taken] / divisor)
        is_refused = ~np.isfinite(result) & np.isfinite(rows.values)
        if strict and is_refused.any():
            held = is_refused.argmax()
            complaint = self._complaint(rows.values[held], int(rows.columns[held]))
            raise BadRow(int(rows.rows_at(held)), complaint)
        result[is_refused] = np.nan
        return rows.with_values(result)

    @property
    def keep_zeros(self) -> bool:
        """Whether every transform leaves 0 as it is, and so a sparse row sparse."""
        return "log" not in self.columns

    @np.errstate(over="ignore")
    def undo(self, values: Array) -> Array:
        """Transformed rows in the data's own units."""
        result = np.array(values, float)
        for text, positions in self.columns.items():
            function, divisor = _parse(text)
            result[..., positions] = function.inverse(result[..., positions]) * divisor
        return result

    def of_column(self) -> dict[int, str]:
        """The transform at each position that has one."""
        return {a: text for text, positions in self.columns.items() for a in positions}

    def _complaint(self, value: float, column: int) -> Message:
        text = self.of_column()[column]
        function, _ = _parse(text)
        name = self.names[column] if self.names else column
        other = "log1p" if value == 0 else "arcsinh"
        return Message(
            f"has {value:g} in column {name!r}, but {text} takes only {function.domain}. "
            f'Fix the data, or choose "{other}" in ',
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
