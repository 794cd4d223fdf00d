"""A table's categories as numbers that passes can carry, before their values are known.

Each value has a *key*, which is the same in every chunk and file: a number is its own key, and text has a hash.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

import numpy as np

from daskclust.kernels.categories import interleave
from daskclust.kernels.jit import frozen
from daskclust.maths.records import Array

MOST_VALUES = 1000  # a column with more is a key or free text
GAP = -(
    2.0**70
)  # the key of a missing cell. It is finite, since such a cell is no reason to skip its row
_TRUTHS = {"true": 1.0, "false": 0.0}


def key_of(value: Any) -> float:
    """Text that spells a number has that number's key, as a reader may deliver it in either form."""
    text = str(value)
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    try:
        if abs(number := float(text)) < 2**53 and text.removesuffix(".0") == repr(
            number
        ).removesuffix(".0"):
            return number + 0.0
    except ValueError:
        pass
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()
    return float((2**52 + int.from_bytes(digest)) << 8)


@dataclass(frozen=True)
class WithKeys:
    """Makes an array of a DataFrame's numbers, followed by the keys of its `categories`."""

    numbers: Callable[[Any], Array]
    categories: Sequence[Any]

    def __call__(self, frame: Any) -> Array:
        numbers = self.numbers(frame)
        values = np.empty((len(frame), (p := numbers.shape[1]) + len(self.categories)))
        tables, codes = [], np.empty((len(self.categories), len(frame)), np.int32)
        for row, name in zip(codes, self.categories, strict=True):
            row[:], found = _factorized(frame[name])
            tables.append(np.array([GAP, *map(key_of, found)]))
        starts = np.cumsum([1, *map(len, tables[:-1])])
        interleave(
            frozen(np.asarray(numbers, float).T), codes, starts, np.concatenate(tables), values
        )
        if len(gaps := np.flatnonzero(codes[0] < 0)):  # a row with nothing in it is a blank line
            values[
                gaps[(codes[:, gaps] < 0).all(axis=0) & np.isnan(values[gaps, :p]).all(axis=1)]
            ] = np.nan
        return values


@dataclass(frozen=True)
class Census:
    """For each category, the weight of each value; None once there are too many."""

    counts: list[Counter[Any] | None]

    @classmethod
    def of(cls, frame: Any, categories: Sequence[Any], weights: Array) -> Self:
        counts: list[Counter[Any] | None] = []
        for name in categories:
            codes, values = _factorized(frame[name])
            totals = np.bincount(codes + 1, weights, len(values) + 1)[1:]
            present = np.flatnonzero(totals)
            counts.append(
                Counter({values[i]: totals[i] for i in present})
                if len(present) <= MOST_VALUES
                else None
            )
        return cls(counts)

    def __add__(self, other: Self) -> Self:
        sums = (
            None if a is None or b is None else a + b
            for a, b in zip(self.counts, other.counts, strict=True)
        )
        return type(self)(
            [each if each is not None and len(each) <= MOST_VALUES else None for each in sums]
        )


def _factorized(column: Any) -> tuple[Array, list[Any]]:
    """Each cell's position in a list of plain values, or -1 if it is missing."""
    if hasattr(column, "cat"):
        codes, values = column.cat.codes.to_numpy(np.int32), column.cat.categories
    else:
        codes, values = column.factorize()
    return codes, [
        each if isinstance(each, str | int | float) else str(each) for each in values.tolist()
    ]
