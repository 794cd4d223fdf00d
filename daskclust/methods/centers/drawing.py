"""The sample of the search for many centres: which rows are drawn, and how they are compressed."""

from typing import NamedTuple, Self

import numpy as np

from daskclust.engine.data import FitData
from daskclust.engine.samples.compressed import CODING_ROWS, Coding, CompressedRows
from daskclust.engine.samples.priority import Sample, level_for
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.kernels.hashing import uniform_hash
from daskclust.maths.records import Array
from daskclust.methods.problem import Problem

# About this many bytes of the sample are gathered at once, so no worker holds more.
PART_BYTES = 2**27


class ChunkDraw(NamedTuple):
    """What is drawn from one chunk."""

    positions: Array  # These are the drawn rows.
    weights: Array  # There is one for every row of the chunk, drawn or not.
    priorities: Array  # There is one for every row too.


class Drawing(NamedTuple):
    """A rule by which each chunk can draw its own rows: those whose priority exceeds `level`."""

    coding: Coding
    seed: int
    level: float
    has_missing: bool

    @classmethod
    def of(cls, data: FitData, coding: Coding, size: int) -> Self:
        """Return the rule that draws about `size` rows, or all if there are no more."""
        scanned = data.scanned
        level = 0.0
        if scanned.n_usable > size:
            pilot = data.pilot
            rows_like_each = pilot.stands_for / pilot.weights
            level = level_for(pilot.weights, rows_like_each, size, scanned.total / size)
        return cls(coding, data.seed, level, has_missing=scanned.n_skipped > 0)

    def choose(self, chunk: Chunk) -> ChunkDraw:
        """Draw from one chunk. A row's priority is its weight divided by a hash of its number."""
        every_row = np.arange(len(chunk))
        weights = chunk.usable_weights() if self.has_missing else chunk.weights_at(every_row)
        priorities = weights / uniform_hash(chunk.row_numbers[every_row], self.seed)
        return ChunkDraw(np.flatnonzero(priorities > self.level), weights, priorities)


def coding_of(data: FitData, problem: Problem) -> Coding:
    """Choose the coordinates of the codes. `data` must be the result of `FitData.points`."""
    typical_rows = data.pilot.thinned(CODING_ROWS).values
    return Coding.of(typical_rows, problem.family.scale, problem.family.unit_length)


def draw_compressed(data: FitData, problem: Problem) -> tuple[CompressedRows, Coding]:
    """Draw as many rows as the budget allows, with missing cells filled, and compress them.

    They come from the pilot if it has enough, and otherwise from one pass.
    """
    points = data.points(problem.family)
    size = problem.budget.compressed_rows
    coding = coding_of(points, problem)
    pilot_has_every_row = not points.pilot.level
    if pilot_has_every_row or size <= len(points.pilot):
        return _compress_sample(points.pilot.thinned(size), coding), coding
    return _draw_by_pass(points, coding, size), coding


def _compress_sample(sample: Sample, coding: Coding) -> CompressedRows:
    order = np.argsort(-sample.priorities)
    return CompressedRows.of(
        order, sample.values, sample.weights, sample.priorities, coding, sample.level
    )


def _draw_by_pass(points: FitData, coding: Coding, size: int) -> CompressedRows:
    """Draw about `size` rows in one pass, which reads a range of blocks at a time."""
    callbacks.get().phase("draw")
    drawing = Drawing.of(points, coding, size)
    n_blocks = len(points.passes.places)
    n_columns = len(coding.unit)
    sample_bytes = 2 * n_columns * min(size, points.scanned.n_usable)
    blocks_at_once = max(int(n_blocks * PART_BYTES / sample_bytes), 1)

    parts: list[CompressedRows] = []
    for first in range(0, n_blocks, blocks_at_once):
        blocks = range(first, min(first + blocks_at_once, n_blocks))
        drawn = points.passes.reduce_part(blocks, _compress_chunk, drawing)
        if drawn:  # Blocks without rows give no list.
            parts += drawn
    return CompressedRows.join(parts)


def _compress_chunk(chunk: Chunk, drawing: Drawing) -> list[CompressedRows]:
    """Return the chunk's drawn rows in a list, since a pass joins results by adding them."""
    positions, weights, priorities = drawing.choose(chunk)
    rows = CompressedRows.of(
        positions, chunk.values, weights, priorities, drawing.coding, drawing.level
    )
    return [rows]
