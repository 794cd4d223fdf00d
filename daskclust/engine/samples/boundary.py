"""The sample for a leap, which favours the rows that may change sides.

A row's *margin* is how far its score would have to move for it to change its cluster, or to cross
the cut. Its chance of being drawn is its weight times

    uniform + near / (1 + (margin / width)²) + far × loss

where its loss is how far its score lies below the best. The three factors are set on a guide, so
that each term draws its share of the sample.
"""

from typing import NamedTuple

import numpy as np

from daskclust.engine.samples.priority import Sample, level_for
from daskclust.execution.chunks import Chunk
from daskclust.kernels.boundary import BoundaryChances
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import HUGE, Array

# This many rows of the pilot are enough to set the chances.
GUIDE_ROWS = 2**14
# This share of the sample is uniform. That bounds the weight of a row that a long leap carries
# across a boundary.
UNIFORM_SHARE = 0.2
# This share is drawn for being near a boundary.
NEAR_SHARE = 0.77
# This share is drawn for being badly fitted, which turns up rare clusters.
FAR_SHARE = 0.03
# Losses are summed in this unit, in which even the largest stay below the kernel's cap.
LOSS_UNIT = 1e-200


class BoundaryDraw(NamedTuple):
    """A sample that a pass is to draw for one model, as it evaluates that model."""

    chances: BoundaryChances
    hash_seed: int
    capacity: int
    level: float

    def sample(self, chunk: Chunk, scores: Array, margins: Array) -> Sample:
        """Draw from a chunk whose rows have these scores, and these margins between clusters."""
        chances = self.chances.of(scores, margins)
        if chunk.weights is not None:
            chances = chances * chunk.weights
        return Sample.of_all(chunk, chances, self.hash_seed, self.capacity, self.level)


class BoundaryPlan(NamedTuple):
    """What is asked of the sample, whatever the model."""

    # It should have about this many rows.
    size: int
    # This share of all the rows counts as near a boundary, and their margins set the width.
    near_rows: float
    # The width is at least this.
    least_width: float
    hash_seed: int

    @np.errstate(all="ignore")
    def draw_for(self, scorer: Scorer, low: float, high: float, pilot: Sample) -> BoundaryDraw:
        """Set the chances for one model, whose cut lies between the scores `low` and `high`."""
        guide = pilot.thinned(GUIDE_ROWS)
        weights = guide.stands_for
        assignment = scorer.assign(guide.values, with_margins=True)
        scores = assignment.scores[0]
        margins = assignment.margins[0]

        width = self._width(scores, margins, low, high)
        no_chances = BoundaryChances(low, high, scores.max(), width, 0, 0, 0)
        chances = _with_factors(no_chances, scores, margins, weights)

        guide_chances = guide.weights * chances.of(scores, margins)
        level = level_for(guide_chances, weights / guide.weights, self.size, 1 / self.size)
        return BoundaryDraw(chances, self.hash_seed, capacity=2 * self.size, level=level)

    def _width(self, scores: Array, cluster_margins: Array, low: float, high: float) -> float:
        """The margin within which the share `near_rows` of the rows lie."""
        # Which cluster is nearest to a trimmed row is of no consequence.
        margins = np.where(scores < low, low - scores, np.fmin(cluster_margins, scores - high))
        margins = margins[(margins > 0) & (margins < HUGE)]
        width = float(np.quantile(margins, self.near_rows)) if len(margins) else 1.0
        return max(width, self.least_width)


def _with_factors(
    no_chances: BoundaryChances, scores: Array, margins: Array, weights: Array
) -> BoundaryChances:
    """Set each term's factor so that, over all the rows, the term adds up to its share."""
    total = weights.sum()
    near_total = float(weights @ no_chances._replace(near=1).of(scores, margins))
    far_total = float(weights @ no_chances._replace(far=LOSS_UNIT).of(scores, margins))
    return no_chances._replace(
        uniform=UNIFORM_SHARE / total,
        # The data may have rows near a boundary even if the guide has none.
        near=NEAR_SHARE / max(near_total, total / GUIDE_ROWS),
        far=FAR_SHARE * LOSS_UNIT / max(far_total, 1e-250),
    )
