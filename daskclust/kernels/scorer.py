"""What every back end offers: a batch of models that can score, assign and sum rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.maths.records import Array, Moments


class Assignment(NamedTuple):
    """What m models make of n rows."""

    labels: Array  # (m, n); SKIPPED for a row that cannot be scored
    scores: Array  # (m, n); NaN for such a row
    shares: Array  # (m, n, k) the posteriors under soft assignment, if asked for
    gaps: Array  # (m, n) the best cluster's lead over the second, if asked for
    ties: Array  # (m,) the rows for which two clusters are exactly as good


class Swept(NamedTuple):
    """What one model makes of a chunk, given a band."""

    moments: Moments  # of the rows above the band; n_trimmed counts those below it
    below: float  # their weight
    band: Array  # positions of the rows within it
    checksum: int | None  # of the rows, if the back end took it on the way
    scores: Array  # (n,) if gaps were asked for
    gaps: Array


class Scorer(ABC):
    """A batch of models, laid out for rows of one dtype. It is sent to the workers, and shared by threads.

    A row's label and score must not depend on the rows beside it, or a result would depend on the chunking.
    """

    @abstractmethod
    def part(self, which: slice) -> Self:
        """Some of the models."""

    @abstractmethod
    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        """Give every row its best cluster and its score, under every model; and its gap and shares, if asked."""

    @abstractmethod
    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        """Sum the rows, with weights `kept` (m, n), into the clusters that `found` gives them."""

    def completed(self, X: Array, labels: Array) -> Array:
        """The rows, with what their clusters in the first model expect in the missing cells that it allows."""
        return X

    def sweep(
        self, X: Array, weights: Array | None, row_numbers: Any, low: tuple, high: tuple, gaps: bool = False
    ) -> Swept:
        """Score, assign, trim and accumulate a chunk, for one model. A back end may fuse these into one read.

        `low` and `high` are the band's edges, each a score and a position in `X`. Rows that rank below `low`
        are trimmed, those from `high` upwards are kept, and those between are left for the caller.
        """
        found = self.assign(X, gaps, shares=True)
        kept = np.ones(len(X)) if weights is None else weights.astype(float)
        at = np.flatnonzero(~(found.scores[0] > high[0]))
        scores = found.scores[0, at]
        above = (scores == high[0]) & (at <= high[1])
        below = (scores < low[0]) | ((scores == low[0]) & (at > low[1]))
        trimmed, kept[at[~above]] = float(kept[at[below]].sum()), 0
        moments = self.accumulate(X, row_numbers, found, kept[None], below.sum(keepdims=True))
        band = at[~above & ~below & ~np.isnan(scores)]
        return Swept(moments, trimmed, band, None, found.scores[0], found.gaps[0])
