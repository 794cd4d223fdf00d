"""How the fitted rows were spread over each column, in a few counts with which new rows can be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.maths.records import Array
from daskclust.model.schema import Schema

N_BINS = 10
FEWEST_BEYOND = 5  # rows on each side of an edge, so that no edge gives away an extreme value


@dataclass(frozen=True)
class Reference:
    """Histograms of some numbers, and of every category. Missing cells are not counted.

    Attributes
    ----------
    columns : ndarray of shape (n_compared,)
        The positions, in a row, of the numbers that have a histogram.
    edges : ndarray of shape (n_compared, 9)
        Between their bins, after any transforms. A column with few values repeats some.
    counts : ndarray of shape (10 * n_compared + n_levels,)
        The weight in each bin of each number, and then in each level of each category.
    squares : ndarray of shape (n_compared + n_categories,)
        Each column's sum of squared weights, from which its sampling error follows.
    batch : tuple of ndarray, optional
        The rows and weights that `with_rows` added last, by which an update's drift is judged. It is never stored.
    """

    columns: Array
    edges: Array
    counts: Array
    squares: Array
    batch: tuple[Array, Array] | None = None

    @classmethod
    def of(cls, schema: Schema, columns: Sequence[int], rows: Array, weights: Array) -> Self:
        """The reference of a sample of rows. Of `columns`, those with nothing to divide are left out."""
        found = {a: edges for a in columns if len(edges := _edges(rows[:, a], weights))}
        edges = np.array(list(found.values())).reshape(len(found), N_BINS - 1)
        counts = np.zeros(N_BINS * len(found) + schema.edges[-1])
        squares = np.zeros(len(found) + len(schema.categories))
        empty = cls(np.array(list(found), int), edges, counts, squares)
        return cls(empty.columns, edges, *empty.count(rows, weights))

    def with_rows(self, rows: Array, weights: Array) -> Self:
        """This reference, with further rows that each stand for `weights` rows. The bins stay as they are."""
        more_counts, more_squares = self.count(rows, weights)
        counts, squares = self.counts + more_counts, self.squares + more_squares
        return replace(self, counts=counts, squares=squares, batch=(rows, weights))

    def count(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """The `counts` and `squares` of another sample."""
        values, first_level = rows[:, self.columns], N_BINS * len(self.columns)
        n_categories, n_levels = (
            len(self.squares) - len(self.columns),
            len(self.counts) - first_level,
        )
        bins = np.zeros(values.shape, np.int8)
        for edge in self.edges.T:
            bins += values > edge
        codes = rows[:, rows.shape[1] - n_categories :]
        cells = np.hstack([bins + np.arange(0, first_level, N_BINS), codes + first_level])
        known = np.hstack([np.isfinite(values), codes < n_levels])
        weighted = known * weights[:, None]
        counts = np.bincount(cells[known].astype(int), weighted[known], len(self.counts))
        return counts, (weighted**2).sum(axis=0)


def _edges(values: Array, weights: Array) -> Array:
    """The points nearest to the deciles that lie halfway between two values; none if there are no such points.

    An edge on a value would let a change of precision move all the rows that have it to the next bin.
    """
    known = np.flatnonzero(np.isfinite(values))
    order = known[values[known].argsort()]
    values, below = values[order].astype(float), weights[order].cumsum()
    steps = np.flatnonzero(values[1:] > values[:-1])
    steps = steps[(steps + 1 >= FEWEST_BEYOND) & (steps + 1 <= len(values) - FEWEST_BEYOND)]
    if not len(steps):
        return np.empty(0)
    deciles = np.arange(1, N_BINS) / N_BINS * below[-1]
    nearest = steps[np.interp(deciles, below[steps], np.arange(len(steps))).round().astype(int)]
    return values[nearest] / 2 + values[nearest + 1] / 2
