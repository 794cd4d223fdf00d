"""What one column's values look like."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from daskclust.maths.records import Array

# This is a normal's standard deviation over its median absolute deviation.
NORMAL_MAD = 1.482602218505602


@dataclass(frozen=True)
class Profile:
    """A column's distinct values in rising order, and the share of the weight that each has."""

    values: Array
    shares: Array

    @classmethod
    def of(cls, column: Array, weights: Array | None) -> Self:
        """Missing cells are left out. With no weights, all are equal."""
        present = np.isfinite(column)
        if weights is None:
            values, totals = np.unique(column[present], return_counts=True)
        else:
            values, which = np.unique(column[present], return_inverse=True)
            totals = np.bincount(which, weights[present])
        if not len(values):
            return cls(np.zeros(1), np.ones(1))
        return cls(values.astype(float), totals / totals.sum())

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(self.values[which], self.shares[which] / self.shares[which].sum())

    def quantiles(self, at: Array | list[float]) -> Array:
        """Halfway between two values where the weight divides just there."""
        below = self.shares.cumsum()
        last = len(self.values) - 1
        low = np.searchsorted(below, np.subtract(at, 1e-10)).clip(max=last)
        high = np.searchsorted(below, np.add(at, 1e-10)).clip(max=last)
        return self.values[low] / 2 + self.values[high] / 2

    @cached_property
    def median(self) -> float:
        return float(self.quantiles([0.5])[0])

    @cached_property
    @np.errstate(over="ignore")
    def deviations(self) -> Self:
        """The profile of the distances from the median."""
        distances = np.abs(self.values - self.median)
        order = np.argsort(distances, kind="stable")
        return type(self)(distances[order], self.shares[order])

    @property
    def robust_spread(self) -> float:
        """The median absolute deviation, as a normal's standard deviation.

        If that is 0, the other values decide.
        """
        deviations = self.deviations
        if deviations.median or len(self.values) == 1:
            return NORMAL_MAD * deviations.median
        return deviations[deviations.values > 0].median

    @property
    def step(self) -> float:
        """The space between its values, if most lie on a grid, as counts do; otherwise 0."""
        spaces = np.diff(self.values)
        if len(spaces) < 2:
            return 0.0
        usual = float(np.quantile(spaces, 0.5, method="lower"))
        is_usual = np.abs(spaces - usual) <= 1e-3 * usual
        return usual if is_usual.mean() > 0.5 else 0.0
