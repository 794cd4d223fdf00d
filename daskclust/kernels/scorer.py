"""What every back end offers: a batch of models that can score, assign and sum rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.kernels.decide import band_edges, split_at_band
from daskclust.kernels.jit import frozen
from daskclust.maths.records import Array, Moments


class Assignment(NamedTuple):
    """What m models make of n rows."""

    labels: Array  # (m, n); SKIPPED for a row that cannot be scored
    scores: Array  # (m, n); NaN for such a row
    shares: Array  # (m, n, k) the posteriors under soft assignment, if asked for
    gaps: Array  # (m, n) the best cluster's lead over the second, if asked for
    ties: Array  # (m,) the rows for which two clusters are exactly as good

    @classmethod
    def empty(cls, m: int, n: int, n_shares: int, gaps: bool) -> Self:
        """Room for a kernel to fill, with `n_shares` posteriors a row."""
        labels, scores, shares = (
            np.empty((m, n), np.int32),
            np.empty((m, n)),
            np.empty((m, n, n_shares)),
        )
        return cls(labels, scores, shares, np.empty((m, n if gaps else 0)), np.zeros(m, np.int64))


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
        self,
        X: Array,
        weights: Array | None,
        row_numbers: Any,
        low: tuple,
        high: tuple,
        gaps: bool = False,
    ) -> Swept:
        """Score, assign, trim and accumulate a chunk, for one model. A back end may fuse these into one read.

        `low` and `high` are the band's edges, each a score and a position in `X`. Rows that rank below `low`
        are trimmed, those from `high` upwards are kept, and those between are left for the caller.
        """
        found = self.assign(X, gaps, shares=True)
        kept, band = np.empty(len(X)), np.empty(len(X), np.int64)
        weights = frozen(np.empty(0) if weights is None else np.asarray(weights, float))
        below, n_below, n_band = split_at_band(
            found.scores[0], weights, 0, band_edges(low, high), kept, band
        )
        moments = self.accumulate(X, row_numbers, found, kept[None], np.array([n_below]))
        return Swept(moments, below, band[:n_band].copy(), None, found.scores[0], found.gaps[0])
