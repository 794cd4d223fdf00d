"""How the fitted rows were spread over each column, in counts to which new rows are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import dense
from daskclust.model.schema import Schema

# A column of numbers is cut at its deciles.
N_BINS = 10
# Each side of an edge has at least this many rows, so that no edge gives away an extreme value.
FEWEST_BEYOND = 5


class Histograms(NamedTuple):
    """A weighted sample's `counts` and `squares`, laid out as in `Reference`."""

    counts: Array
    squares: Array


class WeightedRows(NamedTuple):
    """A sample, in which each row stands for as many rows as its weight says."""

    rows: Array
    weights: Array


@dataclass(frozen=True)
class Reference:
    """Histograms of some numbers, and of every category. Missing cells are not counted.

    Attributes
    ----------
    columns : ndarray of shape (n_compared,)
        The positions, in a row, of the numbers that have a histogram.
    edges : ndarray of shape (n_compared, 9)
        The edges between their bins, after any transforms. A column with few values repeats some.
    counts : ndarray of shape (10 * n_compared + n_levels,)
        The weight in each bin of each number, and then in each level of each category.
    squares : ndarray of shape (n_compared + n_categories,)
        Each column's sum of squared weights, from which its sampling error follows.
    batch : WeightedRows, optional
        What `with_batch` added last, by which an update's drift is judged. It is never stored.
    """

    columns: Array
    edges: Array
    counts: Array
    squares: Array
    batch: WeightedRows | None = None

    @classmethod
    def of(cls, schema: Schema, columns: Sequence[int], rows: Array, weights: Array) -> Self:
        """The reference of a weighted sample. Those `columns` that have no edge are left out."""
        edges_of_column = {}
        has_equal_weights = bool((weights == weights[:1]).all())
        for column in columns:
            edges = _decile_edges(rows[:, column], None if has_equal_weights else weights)
            if edges is not None:
                edges_of_column[column] = edges
        n_compared = len(edges_of_column)
        empty = cls(
            columns=np.array(list(edges_of_column), int),
            edges=np.array(list(edges_of_column.values())).reshape(n_compared, N_BINS - 1),
            counts=np.zeros(N_BINS * n_compared + schema.edges[-1]),
            squares=np.zeros(n_compared + len(schema.categories)),
        )
        histograms = empty.histograms_of(rows, weights)
        return replace(empty, counts=histograms.counts, squares=histograms.squares)

    @property
    def histograms(self) -> Histograms:
        """The histograms of the fitted rows."""
        return Histograms(self.counts, self.squares)

    def with_batch(self, batch: WeightedRows, added: Histograms) -> Self:
        """This reference with a further sample, which has the histograms `added` in its bins."""
        return replace(
            self,
            counts=self.counts + added.counts,
            squares=self.squares + added.squares,
            batch=batch,
        )

    def histograms_of(self, rows: Array, weights: Array) -> Histograms:
        """The histograms of another weighted sample, in the bins of this reference."""
        n_number_bins = N_BINS * len(self.columns)
        n_levels = len(self.counts) - n_number_bins
        n_categories = len(self.squares) - len(self.columns)
        numbers = dense(rows[:, self.columns])
        # A code is a position among the levels of all the categories. Missing ones lie beyond.
        codes = rows[:, rows.shape[1] - n_categories :]

        edges_below = np.zeros(numbers.shape, np.int8)
        for edges in np.ascontiguousarray(self.edges.T):
            edges_below += numbers > edges
        first_bins = np.arange(0, n_number_bins, N_BINS)
        bins = np.hstack([first_bins + edges_below, n_number_bins + codes])

        is_known = np.hstack([np.isfinite(numbers), codes < n_levels])
        cell_weights = is_known * weights[:, None]
        counts = np.bincount(bins[is_known].astype(int), cell_weights[is_known], len(self.counts))
        return Histograms(counts, squares=(cell_weights**2).sum(axis=0))


def _decile_edges(column: Array, weights: Array | None) -> Array | None:
    """The points nearest to the deciles that lie halfway between two values, if there are any.

    `weights` is None if they are all equal.
    An edge on a value would let a change of precision move all its rows to the next bin.
    """
    is_known = np.isfinite(column)
    values = column[is_known].astype(float)
    if weights is None:
        # Sorting values is several times quicker than finding their order.
        values.sort()
        weight_up_to = np.arange(1.0, len(values) + 1)
    else:
        order = values.argsort()
        values = values[order]
        weight_up_to = weights[is_known][order].cumsum()

    # An edge may follow each of these positions.
    first = FEWEST_BEYOND - 1
    inner = values[first:-first]
    rises = first + np.flatnonzero(inner[1:] > inner[:-1])
    if not len(rises):
        return None

    deciles = np.arange(1, N_BINS) / N_BINS * weight_up_to[-1]
    nearest = np.interp(deciles, weight_up_to[rises], np.arange(len(rises))).round().astype(int)
    chosen = rises[nearest]
    return values[chosen] / 2 + values[chosen + 1] / 2
