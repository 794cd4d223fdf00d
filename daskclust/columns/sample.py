"""The rows by which columns are judged, with the figures of all the numbers found at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from daskclust.engine.samples.priority import Sample
from daskclust.maths.records import Array

# The sample has at most this many rows, and at most this many cells.
MOST_ROWS = 2**16
MOST_CELLS = 2**20
# However wide the table is, it has this many rows.
FEWEST_ROWS = 500


def judged_rows(pilot: Sample) -> Array:
    """Rows of equal weight. A row of weight 3 counts as its three copies would.

    If the pilot is the whole table, these do not depend on the fit's seed.
    """
    most = int(np.clip(MOST_CELLS // pilot.values.shape[1], FEWEST_ROWS, MOST_ROWS))
    weights = pilot.stands_for
    rng = np.random.default_rng(0)
    if (weights == weights[0]).all():
        if len(pilot) <= most:
            return pilot.values
        return pilot.values[np.sort(rng.choice(len(pilot), most, replace=False))]
    if weights.sum() <= most and not (weights % 1).any():
        return pilot.values.repeat(weights.astype(int), axis=0)
    n = min(len(pilot), most)
    places = (np.arange(n) + rng.random(n)) / n * weights.sum()
    return pilot.values[np.searchsorted(weights.cumsum(), places).clip(max=len(pilot) - 1)]


@dataclass(frozen=True)
class Numbers:
    """Some columns of numbers. Every figure is an array with an entry for each column."""

    # Each column is a row here, in rising order and with NaN for its missing cells at the end.
    ordered: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        columns = np.array(rows.T, float, order="C")
        columns[~np.isfinite(columns)] = np.nan
        columns.sort(axis=1)
        return cls(columns)

    def known(self, a: int) -> Array:
        """The cells that one column has, in rising order."""
        return self.ordered[a, : self.n_known[a]]

    @cached_property
    def n_known(self) -> Array:
        return np.count_nonzero(~np.isnan(self.ordered), axis=1)

    def quantile(self, share: float) -> Array:
        """The value below which this share of the known cells lie; NaN if there are none."""
        positions = (share * (self.n_known - 1)).round().astype(int)
        return self.ordered[np.arange(len(self.ordered)), positions]

    @cached_property
    def median(self) -> Array:
        return self.quantile(0.5)

    @cached_property
    def n_distinct(self) -> Array:
        return 1 + np.count_nonzero(self.ordered[:, 1:] > self.ordered[:, :-1], axis=1)

    @cached_property
    def is_whole(self) -> Array:
        return ~(np.abs(self.ordered - np.rint(self.ordered)) > 0).any(axis=1)

    @cached_property
    def mode(self) -> Array:
        """The commonest value, and of equally common ones the lowest."""
        positions = np.arange(self.ordered.shape[1], dtype=np.int32)
        begins_run = np.ones(self.ordered.shape, bool)
        begins_run[:, 1:] = self.ordered[:, 1:] != self.ordered[:, :-1]
        run_starts = np.maximum.accumulate(begins_run * positions, axis=1)
        return self.ordered[np.arange(len(self.ordered)), (positions - run_starts).argmax(axis=1)]

    def share_of(self, values: Array) -> Array:
        """The share of each column's known cells that have its entry of `values`."""
        return np.count_nonzero(self.ordered == values[:, None], axis=1) / self.n_known.clip(1)

    def where(self, is_taken: Array) -> Self:
        """The same columns, with only some of their cells."""
        return type(self).of(np.where(is_taken, self.ordered, np.nan).T)
