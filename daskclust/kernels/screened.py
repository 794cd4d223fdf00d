"""The scorer for k-means with many centres, which finds each row's nearest by `NearestCenters`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from daskclust.kernels.decide import LOWEST
from daskclust.kernels.layout import BLOCK, PackedModels
from daskclust.kernels.nearest import NearestCenters
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.kernels.screen import bytes_suit
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import SKIPPED, Array


@dataclass(frozen=True)
class ScreenedScorer(TileScorer):
    """One k-means model. It gives the labels and scores of `TileScorer`, and sums as that does."""

    nearest: NearestCenters

    # Scoring takes so long that a fused sweep, which reads the chunk only once, would gain nothing.
    sweep = Scorer.sweep

    @classmethod
    def of(cls, centers: Array, scale: Array, dtype: DTypeLike) -> Self | None:
        """Lay out centres of shape (k, p) for rows of `dtype`, if bytes can tell them apart."""
        if not bytes_suit(centers, scale):
            return None
        nearest = NearestCenters.of(centers, scale, dtype, n=2)
        if nearest is None:
            return None
        # These models only sum rows, which needs no factors and no constants.
        for_sums = PackedModels(
            is_gaussian=False,
            soft=False,
            centers=nearest.centers[None],
            inverse_scale=nearest.inverse_scale,
            origins=np.zeros((1, len(scale)), dtype),
            factors=np.empty((1, 0, 0, 0, BLOCK), dtype),
            constants=np.empty((1, 0), dtype),
        )
        return cls(for_sums, nearest)

    def part(self, which: slice) -> Self:
        return self

    # A row's distances may overflow, and then its margin is infinity minus infinity.
    @np.errstate(invalid="ignore")
    def assign(self, X: Array, with_margins: bool = False, shares: bool = False) -> Assignment:
        labels, squares = self.nearest.find(X, n_sure=2 if with_margins else 1)
        best = labels[:, 0]
        least = squares[:, 0]
        margins = squares[:, 1] - least
        assignment = self._empty_assignment(len(X), with_margins, shares)
        assignment.labels[0] = best
        assignment.scores[0] = np.where(best == SKIPPED, np.nan, np.maximum(-least, LOWEST))
        assignment.ties[0] = np.count_nonzero(margins == 0)
        if with_margins:
            assignment.margins[0] = margins
        return assignment
