"""The limits of a picture, which a few absurd rows must not decide."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskclust.maths.records import Array

# A view is widened on each side by this share of its extent.
PADDING = 0.05
# A point is out of reach beyond this many times the median distance.
MOST_MEDIANS = 1e6
# It is also out of reach beyond this many times the distance within which 95% of the points lie.
MOST_BULKS = 100


@dataclass(frozen=True)
class View:
    """The lowest and the highest value that a picture shows on each axis."""

    low: Array
    high: Array

    @classmethod
    def of(cls, points: Array, is_kept: Array, centers: Array, extents: Array) -> Self:
        """The view of the clusters, and of the trimmed rows that leave them a third of each axis.

        `extents` say how far each cluster's ellipse reaches from its centre along each axis.
        """
        body = points[is_kept] if is_kept.any() else centers
        middle = np.quantile(body, 0.5, axis=0, method="lower")
        reaches = np.array([reach(distances) or np.inf for distances in np.abs(body - middle).T])
        core = np.vstack([body, centers, centers - extents, centers + extents])
        is_in_reach = (np.abs(core - middle) < reaches).all(axis=1)
        core = np.vstack([middle, core[is_in_reach]])

        low = core.min(axis=0)
        high = core.max(axis=0)
        # An axis on which all the points are equal still needs a length.
        span = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        surroundings = cls(low - span, high + span)
        shown = np.vstack([core, points[surroundings.holds(points)]])
        padding = PADDING * np.maximum(np.ptp(shown, axis=0), span)
        return cls(shown.min(axis=0) - padding, shown.max(axis=0) + padding)

    def holds(self, points: Array) -> Array:
        """Whether each point lies in the view."""
        return np.all((self.low <= points) & (points <= self.high), axis=1)


def reach(distances: Array) -> float:
    """The distance beyond which a point would shrink the others to a dot, as a fill value does."""
    distances = distances[np.isfinite(distances) & (distances > 0)]
    if not distances.size:
        return 0.0
    median, bulk = np.quantile(distances, [0.5, 0.95], method="lower")
    return float(min(MOST_MEDIANS * median, MOST_BULKS * bulk))
