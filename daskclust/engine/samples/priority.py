"""Bounded samples that can be drawn chunk by chunk and merged.

This is priority sampling (Duffield, Lund and Thorup 2007). A row's priority is its chance divided
by a uniform number that is hashed from its row number. A sample is the rows whose priority is above
some *level*, so a row is in it with the probability

    min(chance / level, 1)

The sample does not depend on the chunking, and one row of enormous chance takes only one place.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from daskclust.execution.chunks import Chunk
from daskclust.kernels.hashing import uniform_hash
from daskclust.kernels.jit import frozen
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import Rows, SparseRows, stacked

# This many iterations bring the level near enough to the one that gives the wanted size.
LEVEL_ITERATIONS = 16
# A pile has at most this many samples, since each has an overhead beside its rows.
MOST_PILED = 1024


@dataclass(frozen=True)
class Sample:
    """At most `capacity` rows, in the order of their numbers.

    The arrays have one entry a row. `level` is 0 if no row was left out.
    """

    values: Rows
    weights: Array
    row_numbers: Array
    chances: Array
    priorities: Array
    level: float
    capacity: int

    @classmethod
    def of(
        cls,
        chunk: Chunk,
        positions: Array,
        chances: Array,
        hash_seed: int,
        capacity: int,
        level: float = 0.0,
    ) -> "Sample":
        """Sample the rows of `chunk` at the ascending `positions`, which have these `chances`.

        The result's level is at least `level`, and higher if the capacity demands that.
        """
        row_numbers = chunk.row_numbers[positions]
        priorities = chances / uniform_hash(row_numbers, hash_seed)
        level = _level_for_capacity(priorities, capacity, level)
        if level:
            is_drawn = priorities > level
            positions = positions[is_drawn]
            row_numbers = row_numbers[is_drawn]
            chances = chances[is_drawn]
            priorities = priorities[is_drawn]
        if len(positions) < len(chunk):
            values = chunk.values.take(positions, axis=0)
        elif isinstance(chunk.values, SparseRows):
            values = chunk.values
        else:
            values = frozen(chunk.values)
        weights = chunk.weights_at(positions)
        return cls(values, weights, row_numbers, chances, priorities, level, capacity)

    @classmethod
    def of_all(
        cls, chunk: Chunk, chances: Array, hash_seed: int, capacity: int, level: float
    ) -> "Sample":
        """Sample the rows of `chunk`, given a chance for each. The chance 0 is never drawn."""
        if level:
            uniforms = uniform_hash(chunk.row_numbers[np.arange(len(chunk))], hash_seed)
            positions = np.flatnonzero(chances > level * uniforms)
        else:
            positions = np.flatnonzero(chances > 0)
        return cls.of(chunk, positions, chances[positions], hash_seed, capacity, level)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, which: Array | np.bool_ | slice) -> Self:
        positions = np.arange(len(self))[which]
        return replace(
            self,
            values=self.values.take(positions, axis=0),
            weights=self.weights.take(positions),
            row_numbers=self.row_numbers.take(positions),
            chances=self.chances.take(positions),
            priorities=self.priorities.take(positions),
        )

    def __add__(self, other: Self) -> Self:
        return self.join([self, other])

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """The sample of all the parts' rows."""
        whole = cls(
            values=_joined([part.values for part in parts]),
            weights=_joined([part.weights for part in parts]),
            row_numbers=_joined([part.row_numbers for part in parts]),
            chances=_joined([part.chances for part in parts]),
            priorities=_joined([part.priorities for part in parts]),
            level=max(part.level for part in parts),
            capacity=parts[0].capacity,
        )
        # Tiles of a raster that lie side by side have interleaved row numbers.
        if (np.diff(whole.row_numbers) < 0).any():
            whole = whole[np.argsort(whole.row_numbers, kind="stable")]
        return whole.thinned(whole.capacity)

    def thinned(self, capacity: int) -> Self:
        """A sample of the same rows that is no larger than `capacity`."""
        level = _level_for_capacity(self.priorities, capacity, self.level)
        is_kept = self.priorities > level
        kept = self if is_kept.all() else self[is_kept]
        return replace(kept, level=level, capacity=capacity)

    def inclusion(self, chances: Array) -> Array:
        """The probability that a row of each chance is in this sample."""
        if not self.level:
            return (chances > 0).astype(float)
        return np.minimum(chances, self.level) / self.level

    @property
    def stands_for(self) -> Array:
        """The weight in all the data that each row represents."""
        return self.weights / self.inclusion(self.chances)


@dataclass(frozen=True)
class Pile:
    """The samples of some chunks, yet to be joined.

    Joining them at every sum of a pass would copy each row many times, while most cores wait.
    """

    parts: list[Sample]
    n_rows: int

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls([sample], len(sample))

    def __add__(self, other: Self) -> Self:
        pile = type(self)(self.parts + other.parts, self.n_rows + other.n_rows)
        is_too_large = pile.n_rows > 2 * pile.parts[0].capacity or len(pile.parts) > MOST_PILED
        return self.of(pile.joined()) if is_too_large else pile

    def joined(self) -> Sample:
        return Sample.join(self.parts)


def _joined(arrays: list[Rows]) -> Rows:
    """The arrays end to end. The chunks of a NumPy source already lie so, and need no copy."""
    first = arrays[0]
    if isinstance(first, SparseRows) or not _are_consecutive_views(arrays):
        return stacked(arrays)
    n_rows = sum(len(array) for array in arrays)
    return as_strided(first, (n_rows, *first.shape[1:]), writeable=False)


def _are_consecutive_views(arrays: list[Array]) -> bool:
    """Whether the arrays follow one another in the memory of one larger array."""
    first = arrays[0]
    # The strides of an array of one row say nothing of where the next row lies.
    if first.base is None or len(first) < 2:
        return False
    if not all(array.base is first.base and array.flags.c_contiguous for array in arrays):
        return False
    bounds = [byte_bounds(array) for array in arrays]
    return all(end == start for (_, end), (start, _) in pairwise(bounds))


def _level_for_capacity(priorities: Array, capacity: int, at_least: float) -> float:
    """The lowest level, from `at_least` up, that no more than `capacity` priorities exceed."""
    if at_least:
        priorities = priorities[priorities > at_least]
    if len(priorities) <= capacity:
        return at_least
    highest_left_out = -capacity - 1
    return float(np.partition(priorities, highest_left_out)[highest_left_out])


def level_for(chances: Array, counts: Array, size: int, level: float) -> float:
    """The level that about `size` rows exceed, where `counts` rows have each of the `chances`.

    `level` is a first guess, such as the sum of all chances over `size`. The result is lower than
    that, since even the likeliest rows are drawn only once.
    """
    for _ in range(LEVEL_ITERATIONS):
        expected_size = float(counts @ np.minimum(chances / level, 1))
        level *= expected_size / size
    return level
