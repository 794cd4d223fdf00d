"""The back end for many centres: each row's nearest, by `NearestCenters`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.kernels.decide import LOWEST
from daskclust.kernels.layout import BLOCK, NEAREST, PackedModels
from daskclust.kernels.nearest import NearestCenters
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.kernels.screen import bytes_suit
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import SKIPPED, Array


@dataclass(frozen=True)
class ScreenedScorer(TileScorer):
    """One k-means model. It gives the very labels and scores of `TileScorer`, and sums rows as that does."""

    nearest: NearestCenters

    sweep = Scorer.sweep  # scoring takes so long that a second read of the chunk does not show

    @classmethod
    def of(cls, centers: Array, scale: Array, dtype: Any) -> "ScreenedScorer | None":
        """Lay out centres (k, p), for rows of `dtype`, if bytes can tell them apart."""
        if (
            not bytes_suit(centers, scale)
            or (nearest := NearestCenters.of(centers, scale, dtype, 2)) is None
        ):
            return None
        exact = nearest.centers[None], nearest.unit, np.zeros((1, len(scale)), dtype)
        unused = np.empty((1, 0, 0, 0, BLOCK), dtype), np.empty((1, 0), dtype)
        return cls(PackedModels(NEAREST, *exact, *unused), nearest)

    def part(self, which: slice) -> "ScreenedScorer":
        return self

    @np.errstate(invalid="ignore")  # a row's distances may overflow
    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        labels, squares = self.nearest.find(X, 2 if gaps else 1)
        found, (least, second) = self._room(len(X), gaps, shares), squares.T
        found.labels[0], found.ties[0] = labels[:, 0], np.count_nonzero(second - least == 0)
        found.scores[0] = np.where(labels[:, 0] == SKIPPED, np.nan, np.maximum(-least, LOWEST))
        found.gaps[0] = second - least if gaps else 0
        return found
