"""From a table of losses to each row's label, score, margin and shares.

With the losses l_j of a row, its label is the j of the least, and its score is -l_j. Under soft
assignment the row is shared among the clusters, and its score is the log of the mixture's density:

    e_j = exp(min l - l_j),    share_j = e_j / Σ e,    score = -min l + log Σ e.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import inlined
from daskclust.kernels.simd import Vector, fill, fma, if_less, load, smaller, store, tile_rows
from daskclust.maths.records import Array

# The rows in a tile of float64.
LANES = tile_rows(np.float64)
# The score of a finite row whose distance overflows.
LOWEST = -np.finfo(np.float64).max
# A share whose log is this far below the best cluster's is lost in rounding, and counts as 0.
NEGLIGIBLE = -37.0
# `_exp` halves its argument this many times.
HALVINGS = 6
# The terms of the series in `_exp`, which is then right to 1e-14 down to NEGLIGIBLE.
TERMS = 14

# Vectors that are read back lane by lane are stored in these rows of an array called `spare`.
BEST, SECOND, LABEL, TOTAL = range(4)
N_SPARE = 4


class RowResults(NamedTuple):
    """One model's part of an `Assignment`. The last two fields are empty if they are not wanted."""

    labels: Array
    scores: Array
    shares: Array
    margins: Array

    def strip(self, start: int, stop: int) -> "RowResults":
        """The results of some of the rows, which share the memory of these."""
        return RowResults(*(field[start:stop] for field in self))

    def room_for(self, n: int) -> "RowResults":
        """Room for the same results of n other rows."""
        return RowResults(
            labels=np.empty(n, np.int32),
            scores=np.empty(n),
            shares=np.empty((n, self.shares.shape[1])),
            margins=np.empty(n if self.margins.size else 0),
        )

    def put(self, positions: Array, others: "RowResults") -> None:
        """Overwrite the results of the rows at some positions."""
        for field, values in zip(self, others, strict=True):
            if field.size:
                field[positions] = values

    @classmethod
    def labels_and_scores(cls, n: int) -> "RowResults":
        """Room for only these two results of n rows."""
        return cls(np.empty(n, np.int32), np.empty(n), np.empty((n, 0)), np.empty(0))


@inlined
def two_best(losses: Array, k: int, spare: Array) -> None:
    """Fill BEST, SECOND and LABEL for a tile.

    A tie goes to the cluster with the lower number.
    """
    best = fill(losses, np.inf)
    second = fill(losses, np.inf)
    label = fill(losses, 0)
    number = fill(losses, 0)
    for j in range(k):
        loss = load(losses, (j, 0))
        second = if_less(loss, best, best, smaller(loss, second))
        label = if_less(loss, best, number, label)
        best = smaller(loss, best)
        number = number + 1
    store(spare, (BEST, 0), best)
    store(spare, (SECOND, 0), second)
    store(spare, (LABEL, 0), label)


@inlined
def decide_tile(
    losses: Array, soft: bool, spare: Array, results: RowResults, start: int, n: int
) -> int:
    """Fill the results of the tile that begins at row `start` of `n`, and count the rows that tie.

    `losses` has a row for each cluster. It is overwritten.
    """
    n_rows = min(LANES, n - start)
    two_best(losses, len(losses), spare)
    n_ties = 0
    for lane in range(n_rows):
        i = np.uint64(start + lane)
        least = spare[BEST, lane]
        results.labels[i] = np.int32(spare[LABEL, lane])
        results.scores[i] = max(-least, LOWEST)
        n_ties += (least == spare[SECOND, lane]) & (least < np.inf)
    if results.margins.size:
        for lane in range(n_rows):
            results.margins[np.uint64(start + lane)] = spare[SECOND, lane] - spare[BEST, lane]
    if soft:
        _share_out(losses, spare, results, start, n_rows)
    return n_ties


@inlined
def _share_out(losses: Array, spare: Array, results: RowResults, start: int, n_rows: int) -> None:
    """Replace a tile's losses by the e_j, add log Σ e to its scores, and fill its shares."""
    best = load(spare, (BEST, 0))
    mixture = fill(losses, 0)
    for j in range(len(losses)):
        exponent = best - load(losses, (j, 0))
        density = _exp(exponent, fill(losses, 1))
        density = if_less(fill(losses, NEGLIGIBLE), exponent, density, 0)
        store(losses, (j, 0), density)
        mixture = mixture + density
    store(spare, (TOTAL, 0), mixture)

    for lane in range(n_rows):
        i = np.uint64(start + lane)
        total = spare[TOTAL, lane]
        if total > 1:
            results.scores[i] += np.log(total)
        if results.shares.size:
            best_share = 1 / max(total, 1.0)
            for j in range(len(losses)):
                results.shares[i, j] = losses[j, lane] * best_share
            # If every loss has overflowed, every e_j is 0. The row then goes wholly to its label.
            results.shares[i, results.labels[i]] = best_share


@inlined
def _exp(x: Vector, one: Vector) -> Vector:
    """The exponential of a vector: a Taylor series at a small fraction of x, squared back up."""
    fraction = x * 0.5**HALVINGS
    power = one
    for term in range(TERMS, 0, -1):
        power = fma(fraction * (1 / term), power, one)
    for _ in range(HALVINGS):
        power = power * power
    return power
