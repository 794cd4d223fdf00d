"""Which rows a pass compresses for the search for many centres, and how."""

from typing import NamedTuple, Self

import numpy as np

from daskclust.engine.data import FitData
from daskclust.engine.samples.compressed import CODING_ROWS, Coding
from daskclust.engine.samples.priority import level_for
from daskclust.execution.chunks import Chunk
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import Array
from daskclust.methods.problem import Problem


class Drawing(NamedTuple):
    """The rows whose priority exceeds `level`."""

    coding: Coding
    seed: int
    level: float
    has_missing: bool

    @classmethod
    def of(cls, data: FitData, coding: Coding, size: int) -> Self:
        """About `size` rows."""
        pilot, scanned = data.pilot, data.scanned
        level = level_for(
            pilot.weights, pilot.stands_for / pilot.weights, size, scanned.total / size
        )
        return cls(coding, data.seed, level * (scanned.n_usable > size), scanned.n_skipped > 0)

    def choose(self, chunk: Chunk) -> tuple[Array, Array, Array]:
        """The positions of the chunk's drawn rows; and the weights and priorities of all its rows."""
        every = np.arange(len(chunk))
        weights = chunk.usable_weights() if self.has_missing else chunk.weights_at(every)
        priorities = weights / uniform_hash(chunk.row_numbers[every], self.seed)
        return np.flatnonzero(priorities > self.level), weights, priorities


def coding_of(data: FitData, problem: Problem) -> Coding:
    """For `data` that are points already."""
    return Coding.of(
        data.pilot.thinned(CODING_ROWS).values, problem.family.scale, problem.family.unit_length
    )
