"""What one column's values look like, and whether two columns are related."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtri

from daskclust.maths.records import Array

NORMAL_MAD = 1.482602218505602  # a normal's standard deviation over its median absolute deviation
CHANCE = 0.01  # that a column which is independent of all the others is taken to be related to one
LEAST_INFORMATION = 0.005  # in nats. Among many rows, far weaker relations are still significant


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
        return (
            cls(values.astype(float), totals / totals.sum())
            if len(values)
            else cls(np.zeros(1), np.ones(1))
        )

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(self.values[which], self.shares[which] / self.shares[which].sum())

    def quantiles(self, at: Array | list[float]) -> Array:
        """Halfway between two values where the weight divides just there."""
        below, last = self.shares.cumsum(), len(self.values) - 1
        low, high = (
            np.searchsorted(below, np.add(at, slack)).clip(max=last) for slack in (-1e-10, 1e-10)
        )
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
        """The median absolute deviation, as a normal's standard deviation. If that is 0, the other values decide."""
        if (deviations := self.deviations).median or len(self.values) == 1:
            return NORMAL_MAD * deviations.median
        return deviations[deviations.values > 0].median

    @property
    def spread_of_values(self) -> float:
        """The robust spread if each value occurred once. It does not jump as one value passes half of the rows."""
        return type(self)(
            self.values, np.full(len(self.values), 1 / len(self.values))
        ).robust_spread

    @property
    def step(self) -> float:
        """The space between its values, if most of them lie on a grid, as counts do; otherwise 0."""
        spaces = np.diff(self.values)
        usual = float(np.quantile(spaces, 0.5, method="lower")) if len(spaces) > 1 else 0.0
        return (
            usual
            if len(spaces) > 1 and (np.abs(spaces - usual) <= 1e-3 * usual).mean() > 0.5
            else 0.0
        )

    @np.errstate(over="ignore", invalid="ignore")
    def deviation(self, limit: float) -> float:
        """The standard deviation, with every value pulled in to within `limit` of the median."""
        steps = np.clip(self.values - self.median, -limit, limit) / (limit or 1.0)
        return limit * float(np.sqrt(self.shares @ (steps - self.shares @ steps) ** 2))

    def bins(self, column: Array, count: int) -> Array:
        """Each cell's number among about `count` ranges of equal weight; -1 if it is missing."""
        edges = np.unique(self.quantiles(np.arange(1, count) / count))
        return np.where(np.isfinite(column), np.searchsorted(edges, column), -1)


def is_related(own: Array, others: list[Array]) -> bool:
    """Whether some codes depend on any of the `others`, by the G-test on their table of counts. -1 is a gap."""
    for other in others:
        width = other.max() + 2
        table = np.bincount(
            (own + 1) * width + other + 1, minlength=(own.max() + 2) * width
        ).reshape(-1, width)[1:, 1:]
        table = table[table.any(axis=1)][:, table.any(axis=0)]
        if min(table.shape) < 2:
            continue
        n, freedom = table.sum(), (table.shape[0] - 1) * (table.shape[1] - 1)
        expected, seen = np.outer(table.sum(axis=1), table.sum(axis=0)) / n, table > 0
        g = 2 * table[seen] @ np.log(table[seen] / expected[seen])
        if g > max(chdtri(freedom, CHANCE / len(others)), freedom + 2 * n * LEAST_INFORMATION):
            return True
    return False


def determines(own: Array, others: Array) -> Array:
    """For each row of codes in `others`, whether it always has the same code where `own` has. -1 is a gap."""
    known, n_codes = (own >= 0) & (others >= 0), own.max() + 1
    cells = np.arange(len(others))[:, None], np.where(known, own, n_codes)
    table = np.zeros((len(others), n_codes + 1), others.dtype)
    table[cells] = others
    # Where both are seldom known, or each code seldom occurs, it could be chance.
    is_tested = known.sum(axis=1) >= max(len(own) / 2, 4 * n_codes)
    return is_tested & ((table[cells] == others) | ~known).all(axis=1)
