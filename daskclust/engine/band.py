"""A chunk's part in the exact cut: split its rows at a band. `trimming.py` explains the idea."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskclust.engine.samples.boundary import BoundaryDraw
from daskclust.engine.samples.priority import Pile, Sample
from daskclust.execution.chunks import Chunk
from daskclust.execution.graph import add_up
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import NO_ROW, Array, Moments

# A row without weight gets this chance of a place in the band, to be counted if it is trimmed.
WEIGHTLESS_CHANCE = 1e-300


class Rank(NamedTuple):
    """A place in the order of the rows: by score, and later rows lower."""

    score: float
    row: int

    def exceeds(self, scores: Array, row_numbers: Array) -> Array:
        """Whether each of these rows ranks below this place."""
        return (scores < self.score) | ((scores == self.score) & (row_numbers > self.row))

    def next_above(self) -> "Rank":
        """The lowest place that exceeds this one."""
        return Rank(self.score, self.row - 1)

    def within(self, chunk: Chunk) -> tuple[float, int]:
        """This place as a kernel takes it: the score, and a position in the chunk."""
        return self.score, chunk.last_position(self.row)


# No row ranks below this place.
BOTTOM = Rank(-np.inf, NO_ROW)
# Every row ranks below this place.
TOP = Rank(np.inf, NO_ROW)


class Band(NamedTuple):
    """The rows that rank from `low` up to, but not at, `high`."""

    low: Rank
    high: Rank

    def holds(self, scores: Array, row_numbers: Array) -> Array:
        """Whether each of these rows lies within the band."""
        return ~self.low.exceeds(scores, row_numbers) & self.high.exceeds(scores, row_numbers)


@dataclass(frozen=True)
class Sweep:
    """What a pass is to do for one model. It may also draw a sample."""

    scorer: Scorer
    band: Band
    draw: BoundaryDraw | None


@dataclass(frozen=True)
class Split:
    """What one model's band makes of some chunks.

    Attributes
    ----------
    above
        The moments of the rows above the band.
    weight_below, weight_within
        The weight of the rows below the band, and of those within it.
    within
        The rows within the band, or a sample of them if they are too many.
    drawn
        The sample that was asked for, if any.
    """

    above: Moments
    weight_below: float
    weight_within: float
    within: Pile
    drawn: Pile | None

    def __add__(self, other: Self) -> "Split":
        return Split(
            above=self.above + other.above,
            weight_below=self.weight_below + other.weight_below,
            weight_within=self.weight_within + other.weight_within,
            within=self.within + other.within,
            drawn=add_up(self.drawn, other.drawn),
        )


@dataclass(frozen=True)
class Splits:
    """A `Split` for each of the models that share a pass. They add up model by model."""

    by_model: list[Split]

    def __add__(self, other: Self) -> "Splits":
        return Splits([a + b for a, b in zip(self.by_model, other.by_model, strict=True)])


def split_chunk(chunk: Chunk, sweeps: list[Sweep], capacity: int) -> Splits:
    """Split a chunk for each model. No band returns more than `capacity` rows."""
    return Splits([_split(chunk, sweep, capacity) for sweep in sweeps])


def _split(chunk: Chunk, sweep: Sweep, capacity: int) -> Split:
    low = sweep.band.low.within(chunk)
    high = sweep.band.high.within(chunk)
    swept = sweep.scorer.sweep(
        chunk.values,
        chunk.weights,
        chunk.row_numbers,
        low,
        high,
        with_margins=sweep.draw is not None,
    )
    if swept.checksum is not None:
        # The kernel has taken the checksum on its way, which spares a second read of the values.
        chunk.checksum = swept.checksum

    weights = chunk.weights_at(swept.band)
    chances = weights + WEIGHTLESS_CHANCE
    within = Sample.of(chunk, swept.band, chances, hash_seed=0, capacity=capacity)
    drawn = None
    if sweep.draw is not None:
        drawn = Pile.of(sweep.draw.sample(chunk, swept.scores, swept.margins))
    return Split(swept.moments, swept.below, weights.sum(), Pile.of(within), drawn)
