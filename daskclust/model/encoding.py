"""From points to the rows that a model scores. Workers get these functions, and not the schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskclust.engine.scan import describe_bad_value
from daskclust.execution.categories import GAP, cleaned, key_of
from daskclust.execution.chunks import BadRow
from daskclust.kernels.categories import Lookup
from daskclust.kernels.missing_cells import count_cells
from daskclust.maths.records import UNFIT, Array
from daskclust.model.category import Category

# In a column that only describes the clusters, a value is wild beyond this many spreads from the
# middle. A normal column has two such values in a billion.
WILD = 6.0
# A wild value moves its row by no more than this many units, whose square cannot overflow.
FARTHEST = 1e6


class Usual(NamedTuple):
    """Where the values of a column lie, after any transform."""

    middle: float
    spread: float


class Coder(NamedTuple):
    """Gives each category of a point the code of its level."""

    lookup: Lookup
    # For each category, the positions of its columns in a point.
    positions: list[list[int]]
    n_levels: int
    # The code of the pooled level, for each category that pools the values that it does not list.
    pools: dict[int, int]

    @classmethod
    def of(cls, categories: Sequence[Category], positions: list[list[int]]) -> Self:
        edges = np.cumsum([0, *(len(category.shares) for category in categories)]).tolist()
        entries = []
        pools = {}
        for number, category in enumerate(categories):
            entries.append((number, GAP, edges[-1]))
            for key, level in _levels_by_key(category).items():
                entries.append((number, key, edges[number] + level))
            if category.pools_unlisted:
                pools[number] = edges[number + 1] - 1
        numbers, keys, codes = map(np.array, zip(*entries, strict=True))
        return cls(Lookup.of(numbers, keys, codes), positions, edges[-1], pools)

    def encode(self, points: Array, numbers: Array) -> Array:
        """Rows that hold the columns `numbers` of the points, and then the codes."""
        spelled_out = [columns for columns in self.positions if len(columns) > 1]
        if spelled_out:
            points = points.astype(float)
            for columns in spelled_out:
                points[:, columns[0]] = _first_true(points[:, columns])
        firsts = np.array([columns[0] for columns in self.positions])
        rows = self.lookup.encode(points, numbers, firsts, self.n_levels)
        codes = rows[:, -len(self.positions) :]
        for number, pool in self.pools.items():
            is_unseen = codes[:, number] > self.n_levels
            codes[is_unseen, number] = pool
        return rows


def _levels_by_key(category: Category) -> dict[float, int]:
    if category.dummies:
        return {float(level): level for level in range(len(category.values))}
    levels = {}
    for position, value in enumerate(category.values + category.pooled):
        if category.feature is not None:
            key = float(value)
        else:
            key = key_of(cleaned(value) if category.folds_case else value)
        levels[key] = min(position, len(category.values))
    return levels | {key_of(spelling): level for spelling, level in category.spellings.items()}


def _first_true(flags: Array) -> Array:
    """The position of each row's first 1. With none it is the number of flags, if all are known."""
    is_true = flags == 1
    without_true = np.where((flags == 0).all(axis=1), flags.shape[1], GAP)
    return np.where(is_true.any(axis=1), is_true.argmax(axis=1), without_true)


class WildValues(NamedTuple):
    """Makes outliers of the rows that have a wild value in a column that only describes.

    Such a row is moved, in every column that shapes the clusters, by as many units as its value
    lies spreads from the middle. It is then trimmed, scored and ranked like any other far row.
    """

    # The positions of those columns in a point, and their usual values.
    positions: Array
    middles: Array
    spreads: Array
    # The unit of each of a row's numbers.
    units: Array

    @np.errstate(over="ignore", invalid="ignore")
    def distances(self, values: Array) -> Array:
        """How many spreads each value of those columns lies from the middle; 0 if it is missing."""
        return np.where(np.isfinite(values), np.abs(values - self.middles) / self.spreads, 0)

    @np.errstate(over="ignore", invalid="ignore")
    def move(self, points: Array, rows: Array) -> None:
        values = points.take(self.positions, axis=1)
        low = (self.middles - WILD * self.spreads).astype(values.dtype)
        high = (self.middles + WILD * self.spreads).astype(values.dtype)
        cells = np.flatnonzero((values < low) | (values > high))
        wild = np.unique(cells // len(self.positions))
        farthest = self.distances(values[wild]).max(axis=1).clip(max=FARTHEST)
        rows[wild, : len(self.units)] += farthest[:, None] * self.units


@dataclass(frozen=True)
class ToRows:
    """The function from points to rows."""

    # The position of each of a row's numbers in a point.
    numbers: Array
    coder: Coder | None
    # For some positions in a point, the values that stand for a missing cell.
    missing_codes: dict[int, Sequence[float]]
    # For some positions in a row, the value that marks the row to be trimmed.
    fills: dict[int, float]
    wild_values: WildValues | None
    missing: str
    feature_names: list[Any]

    @property
    def dtype(self) -> type | None:
        """The rows' dtype, or None if it is the points'."""
        return float if self.coder or self.fills else None

    def __call__(self, points: Array) -> Array:
        is_skipped = self._are_skipped(points)
        if self.missing_codes:
            points = without_codes(points, self.missing_codes)
        if self.coder:
            rows = self.coder.encode(points, self.numbers)
        else:
            rows = points.take(self.numbers, axis=1).astype(self.dtype or points.dtype, copy=False)
        is_filled = {a: rows[:, a] == value for a, value in self.fills.items()}
        if self.wild_values:
            self.wild_values.move(points, rows)
        for a, has_fill in is_filled.items():
            rows[has_fill, a] = UNFIT
        if is_skipped is not None:
            rows[is_skipped] = np.nan
        return rows

    def _are_skipped(self, points: Array) -> Any:
        """Which rows are skipped for their missing cells, or None if no cell is missing."""
        is_finite = np.isfinite(points)
        if is_finite.all():
            return None
        counts = count_cells(points)
        is_blank = counts == 0
        if self.missing == "partial":
            return is_blank
        is_incomplete = counts < points.shape[1]
        is_refused = is_incomplete & ~is_blank
        if self.missing == "raise" and is_refused.any():
            row = int(is_refused.argmax())
            column = int(is_finite[row].argmin())
            raise BadRow(row, describe_bad_value(points[row, column], self.feature_names[column]))
        return is_incomplete


def without_codes(points: Array, missing_codes: dict[int, Sequence[float]]) -> Array:
    """A copy of the points, with NaN in place of each code."""
    points = points.copy()
    for a, codes in missing_codes.items():
        for code in codes:
            points[points[:, a] == code, a] = np.nan
    return points


def take_columns(positions: list[int], skips_incomplete: bool, values: Array) -> Array:
    """Some columns. A row that the scan has skipped for a cell of another column stays skipped."""
    taken = values.take(positions, axis=1)
    if skips_incomplete:
        taken[count_cells(values) < values.shape[1]] = np.nan
    return taken
