"""Each row's chance of being drawn into the sample on which steps are taken between passes.

A step changes the labels of the rows that are near a boundary, either between two clusters or at
the cut, so those are drawn most often. A kept row that is badly fitted weighs much in the sums, so
it is favoured too:

    chance = uniform + near / (1 + (distance to a boundary / width)²) + far × (best - score).
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import frozen, kernel
from daskclust.maths.records import HUGE, Array

# The last term of a chance is capped at this, so that sums of chances stay finite.
LARGEST_TERM = 1e50


class BoundaryChances(NamedTuple):
    """The terms of the formula for a row's chance.

    Attributes
    ----------
    low, high : float
        Two scores between which the cut lies.
    best : float
        About the highest score of any row.
    width : float
        The distance from a boundary at which the second term has fallen to half.
    uniform, near, far : float
        The factors of the three terms.
    """

    low: float
    high: float
    best: float
    width: float
    uniform: float
    near: float
    far: float

    def of(self, scores: Array, margins: Array) -> Array:
        """The chances of rows with these scores and margins. A row that has no score gets 0."""
        terms = BoundaryChances(*map(float, self))
        chances = np.empty(len(scores))
        _fill_chances(frozen(scores), frozen(margins), terms, chances)
        return chances


@kernel
def _fill_chances(scores: Array, margins: Array, terms: BoundaryChances, chances: Array) -> None:
    for i in range(len(scores)):
        score = scores[i]
        margin = margins[i]
        if score < terms.low:
            # It does not matter which cluster is nearest to a trimmed row, or how well it fits.
            to_boundary = terms.low - score
            misfit = 0.0
        else:
            to_cut = max(score - terms.high, 0.0)
            to_boundary = min(margin, to_cut)
            misfit = min(max(terms.best - score, 0.0), HUGE)
        # A distance is NaN where losses have overflowed. Such a row is near no boundary.
        widths = to_boundary / terms.width if to_boundary >= 0 else np.inf
        near_term = terms.near / (1 + widths * widths)
        far_term = min(terms.far * misfit, LARGEST_TERM)
        chances[i] = 0.0 if np.isnan(score) else terms.uniform + near_term + far_term
