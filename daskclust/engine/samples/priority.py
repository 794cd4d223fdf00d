"""Bounded samples that can be drawn chunk by chunk and merged.

This is priority sampling (Duffield, Lund and Thorup 2007). A row's priority is its chance divided by a uniform
number that is hashed from its row number. A sample is the rows whose priority is above some level, so it does
not depend on the chunking, and one row of enormous chance takes one place and no more.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from daskclust.execution.chunks import Chunk
from daskclust.kernels.hashing import uniform_hash
from daskclust.kernels.jit import frozen
from daskclust.maths.records import Array

_ROWWISE = ("values", "weights", "row_numbers", "chances", "priorities")


@dataclass(frozen=True)
class Sample:
    """At most `capacity` rows, in the order of their numbers."""

    values: Array
    weights: Array
    row_numbers: Array
    chances: Array
    priorities: Array
    level: float  # 0 if no row was left out
    capacity: int

    @classmethod
    def of(
        cls,
        chunk: Chunk,
        at: Array,
        chances: Array,
        hash_seed: int,
        capacity: int,
        level: float = 0.0,
    ) -> "Sample":
        """Sample the rows of `chunk` at the ascending positions `at`."""
        numbers = chunk.row_numbers[at]
        priorities = chances / uniform_hash(numbers, hash_seed)
        level = _level(priorities, capacity, level)
        if level:
            at, numbers, chances, priorities = (
                each[priorities > level] for each in (at, numbers, chances, priorities)
            )
        values = frozen(chunk.values) if len(at) == len(chunk) else chunk.values.take(at, axis=0)
        return cls(values, chunk.weights_at(at), numbers, chances, priorities, level, capacity)

    @classmethod
    def of_all(
        cls, chunk: Chunk, chances: Array, hash_seed: int, capacity: int, level: float
    ) -> "Sample":
        """Sample the rows of `chunk`, given a chance for each."""
        bars = (
            level * uniform_hash(chunk.row_numbers[np.arange(len(chunk))], hash_seed)
            if level
            else 0.0
        )
        at = np.flatnonzero(chances > bars)
        return cls.of(chunk, at, chances[at], hash_seed, capacity, level)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, which: Any) -> Self:
        at = np.arange(len(self))[which]
        return replace(self, **{name: getattr(self, name).take(at, axis=0) for name in _ROWWISE})

    def __add__(self, other: Self) -> Self:
        return self.join([self, other])

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """The sample of all the parts' rows."""
        arrays: Any = {name: _joined([getattr(part, name) for part in parts]) for name in _ROWWISE}
        whole = replace(parts[0], **arrays, level=max(part.level for part in parts))
        if (np.diff(whole.row_numbers) < 0).any():  # tiles that lie side by side
            whole = whole[np.argsort(whole.row_numbers, kind="stable")]
        return whole.thinned(whole.capacity)

    def thinned(self, capacity: int) -> Self:
        """A sample of the same rows that is no larger than `capacity`."""
        level = _level(self.priorities, capacity, self.level)
        kept = self.priorities > level
        return replace(self if kept.all() else self[kept], level=level, capacity=capacity)

    def inclusion(self, chances: Array) -> Array:
        """The probability that a row of each chance is in this sample."""
        return (
            np.minimum(chances, self.level) / self.level
            if self.level
            else (chances > 0).astype(float)
        )

    @property
    def stands_for(self) -> Array:
        """The weight in all the data that each row represents."""
        return self.weights / self.inclusion(self.chances)


def _joined(arrays: list[Array]) -> Array:
    """The arrays end to end. If they lie so in one array, as a NumPy source's chunks do, nothing is copied."""
    first, ends = arrays[0], [byte_bounds(each) for each in arrays]
    in_one = first.base is not None and all(
        each.base is first.base and each.flags.c_contiguous for each in arrays
    )
    if in_one and len(first) > 1 and all(one[1] == next_one[0] for one, next_one in pairwise(ends)):
        return as_strided(first, (sum(map(len, arrays)), *first.shape[1:]), writeable=False)
    return np.concatenate(arrays)


def _level(priorities: Array, capacity: int, at_least: float) -> float:
    priorities = priorities[priorities > at_least] if at_least else priorities
    if len(priorities) <= capacity:
        return at_least
    return float(np.partition(priorities, -capacity - 1)[-capacity - 1])


def level_for(chances: Array, counts: Array, size: int, level: float) -> float:
    """The level that about `size` rows exceed, where `counts` rows have each of the `chances`.

    No row is drawn twice, so it is lower than the first guess, `level`, by what the likeliest rows exceed that.
    """
    for _ in range(16):
        level *= float(counts @ np.minimum(chances / level, 1)) / size
    return level
