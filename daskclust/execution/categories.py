"""A table's categories as numbers that passes can carry, before their values are known.

Each value has a *key*, which is the same in every chunk and file: a number is its own key, and
text has a hash.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from math import isfinite
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from daskclust.common.limits import MOST_VALUES
from daskclust.kernels.categories import interleave
from daskclust.kernels.jit import frozen
from daskclust.maths.records import Array

if TYPE_CHECKING:
    import pandas as pd

# The key of a missing cell. It is finite, since such a cell is no reason to skip its row.
GAP = -(2.0**70)
# Below this, a float64 holds every whole number exactly.
_EXACT_BELOW = 2**53
_TRUTHS = {"true": 1.0, "false": 0.0}


def key_of(value: Any) -> float:
    """The key of a category's value.

    Text that spells a number has that number's key, since a reader may deliver it in either form.
    """
    text = str(value)
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    number = _number_spelled_by(text)
    if number is not None:
        # Adding zero turns -0.0 into 0.0.
        return number + 0.0
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()
    # The hash is exact as a float64, and larger than any number that is its own key.
    return float((2**52 + int.from_bytes(digest)) << 8)


def cleaned(value: Any) -> Any:
    """Text in lower case and without outer spaces. Any other value is returned as it is."""
    return value.strip().lower() if isinstance(value, str) else value


def _number_spelled_by(text: str) -> float | None:
    """The number, if Python would spell it just so. "7" and "7.0" are numbers, and "007" is not."""
    try:
        number = float(text)
    except ValueError:
        return None
    is_plain = text.removesuffix(".0") == repr(number).removesuffix(".0")
    return number if is_plain and abs(number) < _EXACT_BELOW else None


@dataclass(frozen=True)
class WithKeys:
    """Makes an array of a DataFrame's numbers, followed by the keys of its `categories`.

    The text of those that are `folded` is cleaned first, so that `VA` and `va ` have one key.
    The `na_values` are missing in the categories, and the `na_numbers` among the numbers.
    """

    numbers: Callable[[pd.DataFrame], Array]
    categories: Sequence[Any]
    folded: Collection[Any] = ()
    na_values: Collection[str] = ()
    na_numbers: Sequence[float] = ()

    def __call__(self, frame: pd.DataFrame) -> Array:
        numbers = without_numbers(self.numbers(frame), self.na_numbers)
        n_numbers = numbers.shape[1]

        codes = np.empty((len(self.categories), len(frame)), np.int32)
        key_tables = []
        for column, name in enumerate(self.categories):
            codes[column], values = _factorized(frame[name])
            if self.na_values:
                codes[column, np.isin(codes[column], self._na_codes(values))] = -1
            if name in self.folded:
                values = [cleaned(value) for value in values]
            # A missing cell has the code -1, so its key stands just before the column's first.
            key_tables.append(np.array([GAP, *map(key_of, values)]))
        starts = np.cumsum([1, *map(len, key_tables[:-1])])

        rows = np.empty((len(frame), n_numbers + len(self.categories)))
        columns = frozen(np.asarray(numbers, float).T)
        interleave(columns, codes, starts, np.concatenate(key_tables), rows)
        # A row with nothing in it is a blank line, which NaN keeps out of the fit.
        rows[_blank_rows(rows[:, :n_numbers], codes)] = np.nan
        return rows

    def _na_codes(self, values: list[Any]) -> list[int]:
        """The positions of the `na_values` among a category's values."""
        na_keys = set(map(key_of, self.na_values))
        return [code for code, value in enumerate(values) if key_of(str(value).strip()) in na_keys]


def without_numbers(values: Array, na_numbers: Sequence[float]) -> Array:
    """The values, with NaN in place of the `na_numbers`. The given array is not changed."""
    if not na_numbers:
        return values
    is_missing = np.isin(values, na_numbers)
    return np.where(is_missing, np.nan, values) if is_missing.any() else values


def _blank_rows(numbers: Array, codes: Array) -> Array:
    """The positions of the rows in which every cell is missing."""
    candidates = np.flatnonzero(codes[0] < 0)
    has_no_category = (codes[:, candidates] < 0).all(axis=0)
    has_no_number = np.isnan(numbers[candidates]).all(axis=1)
    return candidates[has_no_category & has_no_number]


@dataclass(frozen=True)
class Census:
    """For each category, the weight of each of its values, or None once there are too many."""

    counts: list[Counter[Any] | None]

    @classmethod
    def of(cls, frame: pd.DataFrame, categories: Sequence[Any], weights: Array) -> Self:
        return cls([_weights_by_value(frame[name], weights) for name in categories])

    def __add__(self, other: Self) -> Self:
        pairs = zip(self.counts, other.counts, strict=True)
        return type(self)([_added(first, second) for first, second in pairs])


def _weights_by_value(column: pd.Series, weights: Array) -> Counter[Any] | None:
    codes, values = _factorized(column)
    # The first bin is that of the missing cells.
    totals = np.bincount(codes + 1, weights, len(values) + 1)[1:]
    present = np.flatnonzero(totals)
    if len(present) > MOST_VALUES:
        return None
    return Counter({values[code]: totals[code] for code in present})


def _added(first: Counter[Any] | None, second: Counter[Any] | None) -> Counter[Any] | None:
    if first is None or second is None:
        return None
    total = first + second
    return total if len(total) <= MOST_VALUES else None


def _factorized(column: pd.Series) -> tuple[Array, list[Any]]:
    """Each cell's position in a list of plain values, or -1 if it is missing; and that list."""
    if hasattr(column, "cat"):
        codes = column.cat.codes.to_numpy(np.int32)
        values = column.cat.categories
    else:
        codes, values = column.factorize()
    return codes, [_plain(value) for value in values.tolist()]


def _plain(value: Any) -> str | int | float:
    """A value that JSON can store, and that has the same key. An infinity becomes text."""
    if isinstance(value, str | int) or (isinstance(value, float) and isfinite(value)):
        return value
    return str(value)
