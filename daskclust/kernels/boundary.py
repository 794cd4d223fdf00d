"""Each row's chance of being drawn into the sample on which steps are taken between passes."""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import frozen, kernel
from daskclust.maths.records import HUGE, Array


class BoundaryChances(NamedTuple):
    """A row's chance is the sum of a constant, a term for being near a boundary, and one for being badly fitted."""

    low: float  # the cut lies between these two scores
    high: float
    best: float  # about the highest score
    width: float  # the margin at which the second term has fallen to half
    uniform: float
    near: float
    far: float

    def of(self, scores: Array, gaps: Array) -> Array:
        """The chances of rows with these scores and gaps; 0 for a row that has no score."""
        chances = np.empty(len(scores))
        _chances(frozen(scores), frozen(gaps), tuple(map(float, self)), chances)
        return chances


@kernel
def _chances(scores: Array, gaps: Array, terms: tuple, chances: Array) -> None:
    low, high, best, width, uniform, near, far = terms
    for i in range(len(scores)):
        score, trimmed = scores[i], scores[i] < low
        # Which cluster is nearest to a trimmed row is of no consequence.
        margin = low - score if trimmed else min(gaps[i], max(score - high, 0.0))
        margin = margin / width if margin >= 0 else np.inf
        loss = 0.0 if trimmed else min(max(best - score, 0.0), HUGE)
        chance = uniform + near / (1 + margin * margin) + min(far * loss, 1e50)
        chances[i] = chance if score == score else 0.0
