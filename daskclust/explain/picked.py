"""The few rows of lowest rank, found block by block."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.maths.records import Array

THINNING = 64  # one row in so many gives the bound that spares sorting them all


@dataclass(frozen=True)
class Picked:
    """In each group, the `most` rows of lowest rank, and of those the lowest `ties`; in that order."""

    most: int
    groups: Array
    ranks: Array
    ties: Array
    numbers: Array  # the block's number times BLOCK_STRIDE, plus the position in it
    values: Array
    rows: Array  # as the model scores them
    table: Array  # labels and scores
    keys: Array  # (n, kept columns)

    def __add__(self, other: Self) -> Self:
        if not len(other.ranks):
            return self
        both = type(self)(
            self.most, *(np.concatenate([a, vars(other)[name]]) for name, a in self._arrays())
        )
        return both[lowest(both.groups, both.ranks, both.ties, self.most)]

    def __getitem__(self, at: Array) -> Self:
        return replace(self, **{name: array[at] for name, array in self._arrays()})

    def _arrays(self) -> list[tuple[str, Any]]:
        return [(name, array) for name, array in vars(self).items() if name != "most"]


def lowest(groups: Array, ranks: Array, ties: Array, most: int) -> Array:
    """The positions of the rows that `Picked` holds."""
    order = np.lexsort((ties, ranks, groups))
    return order[_places(groups[order]) < most]


def candidates(among: Array, groups: Array, ranks: Array, most: int) -> Array:
    """The positions of few rows `among` some, with all that `lowest` would find. Their groups count from 0."""
    some = THINNING * np.flatnonzero(among[::THINNING])
    some = some[lowest(groups[some], ranks[some], some, most)]
    if not len(last := some[_places(groups[some]) == most - 1]):
        return np.flatnonzero(among)
    bounds = np.full(groups.max() + 1, np.inf)
    bounds[groups[last]] = ranks[last]
    bounds = bounds.take(groups, mode="clip") if len(bounds) > 1 else bounds
    return np.flatnonzero(among & (ranks <= bounds))


def _places(groups: Array) -> Array:
    """Each row's place in its group, where the groups are sorted."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
