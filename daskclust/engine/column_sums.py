"""Figures of each column that add up over chunks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import SparseRows

# This many rows show of nearly every column that it is not constant.
FIRST_ROWS = 64
# A sparse column whose variance is below this share of its squared mean is constant.
CONSTANT_SHARE = 1e-12


@dataclass(frozen=True)
class Spread:
    """For each column, the weight of its cells, their mean, and their centred sum of squares."""

    weight: Array
    mean: Array
    squares: Array

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, values: Array, weights: Array) -> Self | None:
        """None if no row has weight."""
        values = values[weights > 0].astype(float)
        weights = weights[weights > 0]
        if not len(values):
            return None
        present = np.isfinite(values)
        cell_weights = present * weights[:, None]
        weight = cell_weights.sum(axis=0)
        # Measured from one of its cells, a constant column has exactly no spread.
        first_cells = values[present.argmax(axis=0), np.arange(values.shape[1])]
        origin = np.nan_to_num(first_cells, posinf=0, neginf=0)
        steps = np.where(present, values - origin, 0)
        shift = np.einsum("ij,ij->j", cell_weights, steps) / np.where(weight > 0, weight, 1)
        squares = np.einsum("ij,ij->j", cell_weights, (steps - shift) ** 2)
        return cls(weight, origin + shift, squares)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of_sparse(cls, rows: SparseRows, weights: Array) -> Self | None:
        """As `of`, for sparse rows. Those that have weight must be complete."""
        rows = rows[weights > 0]
        weights = weights[weights > 0]
        if not len(rows):
            return None
        p = rows.n_columns
        total = weights.sum()
        cell_weights = np.repeat(weights, rows.lengths)
        mean = np.bincount(rows.columns, cell_weights * rows.values, p) / total
        steps = rows.values - mean[rows.columns]
        of_values = np.bincount(rows.columns, cell_weights * steps**2, p)
        weight_of_zeros = (total - np.bincount(rows.columns, cell_weights, p)).clip(0)
        squares = of_values + weight_of_zeros * mean**2
        # A constant column must have exactly no spread, and not that of its mean's rounding.
        squares[squares < CONSTANT_SHARE * total * mean**2] = 0
        return cls(np.full(p, total), mean, squares)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: Self) -> Self:
        weight = self.weight + other.weight
        difference = other.mean - self.mean
        share = other.weight / np.where(weight > 0, weight, 1)
        squares = self.squares + other.squares + difference * (difference * self.weight * share)
        return type(self)(weight, self.mean + difference * share, squares)

    def deviations(self) -> Array:
        """Each column's standard deviation."""
        return np.sqrt(self.squares / np.where(self.weight > 0, self.weight, 1))


@dataclass(frozen=True)
class Range:
    """For each column, two of its values, which differ if any do; infinite if it has none."""

    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> Self:
        low, high = _ends(values[:FIRST_ROWS], weights[:FIRST_ROWS])
        unsettled = ~(low < high)
        if unsettled.any():
            low[unsettled], high[unsettled] = _ends(values[:, unsettled], weights)
        return cls(low, high)

    def __add__(self, other: Self) -> Self:
        return type(self)(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def constants(self) -> Array:
        """Each column's only value; NaN if it has several, and 0 if it has none."""
        only_value = np.where(self.low == self.high, self.low, 0)
        return np.where(self.low < self.high, np.nan, only_value).astype(float)


def _ends(values: Array, weights: Array) -> tuple[Array, Array]:
    counted = np.isfinite(values) & (weights > 0)[:, None]
    low = values.min(axis=0, where=counted, initial=np.inf)
    high = values.max(axis=0, where=counted, initial=-np.inf)
    return low, high
