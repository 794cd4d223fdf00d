"""What every scorer offers: a batch of models that can score, assign and sum rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from daskclust.kernels.band import BandEdges, Edge, split_at_band, weights_for_kernels
from daskclust.kernels.jit import frozen, kernel
from daskclust.maths.records import NO_ROW, Array, Moments


class RowNumbers(Protocol):
    """Gives the numbers, in all the data, of the rows at some positions. An array is one."""

    def __getitem__(self, positions: Array, /) -> Array: ...


class Assignment(NamedTuple):
    """What m models make of n rows.

    Attributes
    ----------
    labels : ndarray of shape (m, n)
        Each row's best cluster, or SKIPPED for a row that cannot be scored.
    scores : ndarray of shape (m, n)
        Each row's score, or NaN for a row that cannot be scored.
    shares : ndarray of shape (m, n, k or 0)
        The posteriors under soft assignment, if they were asked for.
    margins : ndarray of shape (m, n or 0)
        The best cluster's lead over the second, if it was asked for.
    ties : ndarray of shape (m,)
        The number of rows for which two clusters are exactly as good.
    """

    labels: Array
    scores: Array
    shares: Array
    margins: Array
    ties: Array

    @classmethod
    def empty(cls, m: int, n: int, n_shares: int, with_margins: bool) -> Self:
        """Room for a kernel to fill, with `n_shares` posteriors a row."""
        return cls(
            labels=np.empty((m, n), np.int32),
            scores=np.empty((m, n)),
            shares=np.empty((m, n, n_shares)),
            margins=np.empty((m, n if with_margins else 0)),
            ties=np.zeros(m, np.int64),
        )

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        """What the same models make of consecutive pieces of the rows."""
        if len(pieces) == 1:
            return pieces[0]
        return cls(
            labels=np.concatenate([piece.labels for piece in pieces], axis=1),
            scores=np.concatenate([piece.scores for piece in pieces], axis=1),
            shares=np.concatenate([piece.shares for piece in pieces], axis=1),
            margins=np.concatenate([piece.margins for piece in pieces], axis=1),
            ties=np.sum([piece.ties for piece in pieces], axis=0),
        )


class Swept(NamedTuple):
    """What one model makes of a chunk, given a band.

    Attributes
    ----------
    moments : Moments
        The sums of the rows above the band. Its `n_trimmed` counts the rows below the band.
    below : float
        The weight of the rows below the band.
    band : ndarray
        The positions of the rows within the band.
    checksum : int or None
        The checksum of the chunk, if the scorer took it on the way.
    scores, margins : ndarray of shape (n,)
        Those of all the rows. They are only filled if the second was asked for.
    """

    moments: Moments
    below: float
    band: Array
    checksum: int | None
    scores: Array
    margins: Array


class Scorer(ABC):
    """A batch of models, laid out for rows of one dtype.

    It is sent to the workers, and shared by threads. A row's label and score must not depend on the
    rows beside it, or a result would depend on the chunking.
    """

    @abstractmethod
    def part(self, which: slice) -> Self:
        """Some of the models."""

    @abstractmethod
    def assign(self, X: Array, with_margins: bool = False, shares: bool = False) -> Assignment:
        """Give every row its best cluster and its score, under every model.

        The two flags ask for the fields of `Assignment` that have their names.
        """

    @abstractmethod
    def accumulate(
        self,
        X: Array,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        """Sum the rows into the clusters that `assignment` gives them.

        Parameters
        ----------
        X : ndarray of shape (n, p)
        row_numbers : RowNumbers
        assignment : Assignment
        kept : ndarray of shape (m, n)
            The weight with which each row counts, under each model.
        n_trimmed : ndarray of shape (m,)
            It is passed on to the result.

        Raises
        ------
        ValueError
            If a label is not that of a cluster. Only a row of weight 0 may have a negative one.
        """

    def completed(self, X: Array, labels: Array) -> Array:
        """The rows, with each missing cell filled by what the row's cluster expects in it.

        The clusters are those of the first model. A scorer that allows no missing cell fills none.
        """
        return X

    def sweep(
        self,
        X: Array,
        weights: Array | None,
        row_numbers: RowNumbers,
        low: Edge,
        high: Edge,
        with_margins: bool = False,
    ) -> Swept:
        """Assign, trim and sum a chunk, for one model. A scorer may fuse these into one read.

        `low` and `high` are the edges of the band, which the module `band` explains.
        """
        assignment = self.assign(X, with_margins, shares=True)
        scores = assignment.scores[0]
        kept = np.empty(len(X))
        band = np.empty(len(X), np.int64)
        weight_below, n_below, n_within = split_at_band(
            scores, weights_for_kernels(weights), 0, BandEdges.of(low, high), kept, band
        )
        return Swept(
            moments=self.accumulate(X, row_numbers, assignment, kept[None], np.array([n_below])),
            below=weight_below,
            band=band[:n_within].copy(),
            checksum=None,
            scores=scores,
            margins=assignment.margins[0],
        )


def check_labels(labels: Array, kept: Array, k: int) -> None:
    """Refuse labels with which a kernel would write outside the sums of k clusters.

    Kernels do not check their indices, so every `accumulate` calls this before it calls one.
    """
    lowest, highest = _label_range(frozen(labels.ravel()))
    if highest >= k:
        raise ValueError(f"Cannot sum a row with the label {highest} into {k} clusters.")
    if lowest < 0 and ((labels < 0) & (kept > 0)).any():
        raise ValueError("Cannot sum a row that has a weight, but belongs to no cluster.")


@kernel
def _label_range(labels: Array) -> tuple[int, int]:
    """The lowest and the highest of the labels and 0."""
    lowest = np.int32(0)
    highest = np.int32(0)
    for i in range(len(labels)):
        lowest = min(lowest, labels[i])
        highest = max(highest, labels[i])
    return int(lowest), int(highest)


def as_row_numbers(first_rows: Array, row_numbers: RowNumbers) -> Array:
    """The positions of the clusters' first rows, as numbers in all the data. NO_ROW stays."""
    numbers = first_rows.copy()
    has_rows = first_rows != NO_ROW
    numbers[has_rows] = row_numbers[first_rows[has_rows]]
    return numbers
