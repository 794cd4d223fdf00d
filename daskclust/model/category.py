"""A column whose values have no order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from daskclust.maths.records import Array

# The level that a category's rare values share.
POOLED = "(other)"


class Column(NamedTuple):
    """Where a source has a column."""

    name: Any
    # Its position among the features if it came as a number, as a flag may. Otherwise it has keys.
    feature: int | None


@dataclass(frozen=True)
class Category:
    """A category's levels, and how a row's value is matched to one."""

    name: Any
    # Its position among the features, if it came as a number.
    feature: int | None
    # The values that have a level of their own.
    values: list[Any]
    # Rarer values, which share one more level.
    pooled: list[Any]
    # The share of the rows in each level.
    shares: list[float]
    # If this is false, the category only describes the clusters.
    counted: bool = True
    # A difference in this category counts this many times as much as usual.
    weight: float = 1.0
    # Whether every unlisted value is pooled too. The rarest values are not listed, as they might
    # name a person.
    pools_unlisted: bool = False
    # Whether text is matched without regard to case, or to spaces around it.
    folds_case: bool = False
    # The flags that spell out this category, one for each of the first values. A row has the value
    # of its first true flag. If it has none, it has the last value or else an unseen one.
    dummies: Sequence[Column] = ()
    # The level of each spelling in the fitted rows. Only the fit needs this, and no file stores it.
    spellings: dict[Any, int] = field(default_factory=dict, repr=False, compare=False)

    @property
    def has_pool(self) -> bool:
        return bool(self.pooled) or self.pools_unlisted

    @property
    def levels(self) -> list[Any]:
        return [*self.values, POOLED] if self.has_pool else list(self.values)

    @property
    def texts(self) -> list[str]:
        """The levels as they are shown. A whole number has no decimals."""
        return [
            str(level).removesuffix(".0") if isinstance(level, float) else str(level)
            for level in self.levels
        ]

    @property
    def columns(self) -> Sequence[Column]:
        """The columns of a source from which it is read."""
        return self.dummies or [Column(self.name, self.feature)]

    def feature_means(self, shares: Array) -> dict[int, Array]:
        """The mean of each of its features in each cluster, from the clusters' shares of levels."""
        if self.dummies:
            features = [dummy.feature for dummy in self.dummies]
            return {a: shares[:, level] for level, a in enumerate(features) if a is not None}
        if self.feature is None:
            return {}
        numbers = list(self.values)
        if self.has_pool:
            numbers.append(np.mean(self.pooled or self.values))
        return {self.feature: shares @ numbers}
