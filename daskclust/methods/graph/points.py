"""The distinct rows of the pilot, and their coordinates for the graph."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskclust.common.parallel import map_rows
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import UNFIT, Array, row_hashes
from daskclust.maths.strides import strided_sample
from daskclust.methods.graph.local_scale import scaled_locally
from daskclust.methods.starts.seeds import standardised

# A row this many times the usual distance from the middle is an outlier, and would cost digits.
FARTHEST = 1e6


@dataclass(frozen=True)
class Points:
    """Some of the pilot's distinct rows, in random order. Any first ones are a sample too."""

    pilot: InMemoryRows
    # Their positions in the pilot.
    positions: Array
    # The weight of each, with that of its copies.
    weights: Array
    # The share of the pilot that has no fill value, or other value too large for a graph.
    usable_share: float

    @classmethod
    def of(cls, pilot: InMemoryRows, family: Family, rng: np.random.Generator) -> Self:
        p = family.numeric.p
        # A category that takes no part must not change the sample either.
        columns = np.r_[:p, p + counted_categories(family)]
        hashes = map_rows(lambda rows: _hashes(rows[:, columns]), pilot.values, np.uint64)
        first_copies = _first_copies(hashes)
        weights = np.bincount(first_copies, pilot.weights)
        positions = np.flatnonzero(first_copies == np.arange(len(pilot)))
        positions = positions[np.argsort(-weights[positions] / rng.random(len(positions)))]
        positions = positions[_is_usable(pilot, family)[positions]]
        return cls(pilot, positions, weights[positions], weights[positions].sum() / pilot.total)

    def __len__(self) -> int:
        return len(self.positions)

    def first(self, n: int) -> Self:
        """A sample of n points. A light point stands for others too, and so gains weight."""
        least = self.weights.sum() / n if n < len(self) else 0.0
        return replace(self, positions=self.positions[:n], weights=self.weights[:n].clip(least))

    def take(self, which: Array) -> Self:
        return replace(self, positions=self.positions[which], weights=self.weights[which])

    def joined(self, other: Self) -> Self:
        positions = np.r_[self.positions, other.positions]
        return replace(self, positions=positions, weights=np.r_[self.weights, other.weights])

    def as_rows(self) -> InMemoryRows:
        return self.pilot.take(self.positions, self.weights)

    def coordinates(self, family: Family, column_weights: Array | None = None) -> Array:
        """The points in scaled units: their numbers, and then a column for each counted level.

        If the numbers' `column_weights` are given, the numbers are scaled locally too.
        The points are made in the table's order and with fixed noise, so no seed changes them.
        """
        order = np.argsort(self.positions, kind="stable")
        points = self.take(order)._coordinates(family, np.random.default_rng(0))
        if column_weights is not None:
            points = scaled_locally(points, column_weights)
        return points[order.argsort()]

    def _coordinates(self, family: Family, rng: np.random.Generator) -> Array:
        p = family.numeric.p
        scale = family.as_centers().scale
        rows = self.as_rows()
        points = standardised(rows.points(family), scale)[:, np.isfinite(scale)]
        _fill_from_neighbours(points, ~np.isfinite(rows.values[:, :p]))
        if family.has_numbers:
            _spread_counts(points[:, :p], rng)
        if family.has_numbers and p == 1:
            points = np.c_[_second_dimension(points[:, 0], rng), points]
        return points


def counted_categories(family: Family) -> Array:
    """The numbers of the categories that take part."""
    is_counted = np.isfinite(family.scale[family.numeric.p :])
    return np.unique(family.categories_of_levels[is_counted])


def _hashes(cells: Array) -> Array:
    # Adding 0 turns -0.0 into 0.0.
    words = np.ascontiguousarray(cells + 0.0, float).view(np.uint64)
    return row_hashes(words ^ (words >> np.uint64(29)))


def _first_copies(hashes: Array) -> Array:
    """For each row, the position of the first that has its hash."""
    # Measured rows seldom have copies, and a plain sort shows that in a tenth of the time.
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(hashes))
    _, firsts, copies = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[copies]


@np.errstate(over="ignore", invalid="ignore")
def _is_usable(pilot: InMemoryRows, family: Family) -> Array:
    """Whether each row is free of fill values, and of values too large to compute with."""
    p = family.numeric.p
    medians = pilot.medians[:p]

    def largest_distances(numbers: Array) -> Array:
        distances = np.abs(numbers - medians) / family.scale[:p]
        return np.where(np.isfinite(numbers), distances, 0).max(axis=1)

    def lack_fill_values(numbers: Array) -> Array:
        return (numbers != np.float64(UNFIT)).all(axis=1)

    sizes = map_rows(largest_distances, pilot.values[:, :p], float)
    usual = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return (sizes <= FARTHEST * usual) & map_rows(lack_fill_values, pilot.values[:, :p], bool)


def _fill_from_neighbours(points: Array, is_missing: Array) -> None:
    """Give each missing number the value of the nearest point that has one.

    The points come with medians in those cells, and would make clusters of their own with them.
    """
    incomplete = np.flatnonzero(is_missing.any(axis=1))
    if not len(incomplete):
        return
    p = is_missing.shape[1]
    donors = strided_sample(np.arange(len(points)), 2**11)
    values = points[donors]
    is_known = np.ones((len(incomplete), points.shape[1]))
    is_known[:, :p] = ~is_missing[incomplete]
    # These are the squared distances over a point's known cells, but for a constant of its own.
    squares = is_known @ (values**2).T - 2 * (is_known * points[incomplete]) @ values.T
    for a in np.flatnonzero(is_missing.any(axis=0) & ~is_missing[donors].all(axis=0)):
        takers = is_missing[incomplete, a]
        nearest = np.where(is_missing[donors, a], np.inf, squares[takers]).argmin(axis=1)
        points[incomplete[takers], a] = values[nearest, a]


def _spread_counts(numbers: Array, rng: np.random.Generator) -> None:
    """Spread the rows of each count over the space around it, since that space is no valley."""
    ordered = np.sort(numbers, axis=0)
    n_distinct = 1 + np.count_nonzero(np.diff(ordered, axis=0), axis=0)
    for a in np.flatnonzero((n_distinct > 2) & (n_distinct < len(numbers) / 2)):
        values, which = np.unique(numbers[:, a], return_inverse=True)
        spaces = np.diff(values)
        widths = np.minimum(np.r_[spaces[0], spaces], np.r_[spaces, spaces[-1]])
        numbers[:, a] += widths[which] * rng.uniform(-0.5, 0.5, len(numbers))


def _second_dimension(line: Array, rng: np.random.Generator) -> Array:
    """Noise about as wide as a cluster. On a line, every chance gap would part the graph."""
    ordered = np.sort(line)
    reach = max(len(line) // 32, 1)
    width = np.median(ordered[reach:] - ordered[:-reach])
    return 3 * width * rng.normal(size=len(line))
