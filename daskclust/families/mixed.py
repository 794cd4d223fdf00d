"""Numbers and categories together: any other family, with the shares of each category's levels in every cluster.

A centre holds the numbers' centre and then those shares, so it is the mean of its rows if each category is spread
over one column a level. For TCLUST the categories are independent within a cluster, as in a latent class model.
For k-means a category adds the squared distance between a row's level and the shares.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskclust.families.base import Family, SearchTuning
from daskclust.kernels.categories import MixedScorer
from daskclust.kernels.scorer import Scorer
from daskclust.kernels.tables import LossTable
from daskclust.maths.records import Array, ModelBatch, Moments, Setting


@dataclass(frozen=True)
class Levels:
    """The levels of all the categories, end to end."""

    category: Array  # (L,) to which each belongs
    shares: Array  # (L,) among all the rows that have that category
    counted: Array  # (L,) whether its category takes part; if not, its shares are only reported
    unit: float  # for k-means: a row of another level is as far as one that differs by √2 times this in a number
    prior_weight: float = (
        1.0  # of a made-up row that every TCLUST cluster has, with the overall shares
    )

    def __len__(self) -> int:
        return len(self.category)

    @cached_property
    def starts(self) -> Array:
        """The position of each category's first level."""
        return np.flatnonzero(np.diff(self.category, prepend=-1))

    def totals(self, values: Array) -> Array:
        """For each level, the sum of `values` (..., L) over its category."""
        return np.add.reduceat(values, self.starts, axis=-1)[..., self.category]


@dataclass(frozen=True)
class Mixed(Family):
    """See `Family` for what each method does."""

    inner: Family
    levels: Levels

    @classmethod
    def of(cls, inner: Family, levels: Levels, has_numbers: bool = True) -> Self:
        scale = np.append(inner.scale, np.where(levels.counted, 1 / levels.unit, np.inf))
        return cls(
            scale, inner, levels, has_numbers=has_numbers, missing_shares=inner.missing_shares
        )

    @property
    def objective_sign(self) -> int:  # type: ignore[override]
        return self.inner.objective_sign

    @property
    def numeric(self) -> Any:
        return self.inner

    @property
    def categories_of_levels(self) -> Array:
        return self.levels.category

    def with_options(self, **options: Any) -> Self:
        return self._around(self.inner.with_options(**options))

    def embedded(self, values: Array) -> Array:
        p, levels = self.inner.p, self.levels
        codes = np.nan_to_num(values[:, p:], nan=len(levels)).astype(np.intp)
        spread = np.where((codes >= len(levels))[:, levels.category], levels.shares, 0.0)
        spread = np.concatenate([values[:, :p], spread, np.zeros((len(values), 2))], axis=1)
        np.put_along_axis(spread, p + codes, 1.0, axis=1)
        spread[np.isnan(values[:, p])] = np.nan
        return np.ascontiguousarray(spread[:, :-2])

    def losses(self, models: ModelBatch) -> Array:
        """What each level costs in each cluster (m, k, L)."""
        shares = models.centers[:, :, self.inner.p :]
        if self.has_shapes:
            # A move may put a centre on a row.
            return -np.log(np.where(self.levels.counted, shares, 1.0).clip(1e-300))
        return (1 - 2 * shares + self.levels.totals(shares**2)) * (
            self.levels.counted * self.levels.unit**2
        )

    # Steps

    def scorer(self, models: ModelBatch, dtype: Any) -> Scorer:
        inner, numbers, k = self.inner, self.numeric_models(models), models.k
        single, scorer = (
            inner.hard().with_options(missing_shares=None),
            inner.scorer(numbers, np.float64),
        )
        complete, step = single.scorer(numbers, np.float64), 1
        if not isinstance(complete, LossTable):
            complete, step = single.scorer(numbers.apart(), np.float64), k
        singles = tuple(complete.part(slice(i * step, (i + 1) * step)) for i in range(len(models)))
        table = np.pad(self.losses(models), [(0, 0), (0, 0), (0, 2)])
        cells, usual = getattr(scorer, "cells", None), self.has_shapes * inner.p / 2
        return MixedScorer(
            not self.is_hard,
            -inner.peak_scores(numbers),
            table,
            inner.p,
            scorer,
            singles,
            cells,
            usual,
        )

    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        numbers = self.inner.update(self.numeric_models(models), self.numeric_moments(moments))
        totals = self.levels.totals(counts := self._counts(moments))
        shares = np.divide(
            counts, totals, out=models.centers[:, :, self.inner.p :].copy(), where=totals > 0
        )
        return self._joined(numbers, shares)

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        saved = (self._counts(moments) * (self.losses(old) - self.losses(new))).sum(axis=(1, 2))
        unit = self.objective_unit(moments.objective, moments.sizes.sum(axis=1))
        gain = self.inner.gain(
            self.numeric_models(old), self.numeric_models(new), self.numeric_moments(moments)
        )
        return gain + np.where(saved > 0, saved / unit, 0.0)

    def objective_unit(self, objective: Any, weight: Any) -> Any:
        return self.inner.objective_unit(objective, weight)

    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        after = self.inner.transferred(
            self.numeric_moments(moments), self.numeric_models(old), self.numeric_models(new)
        )
        counts = moments.sums[:, :, self.inner.p :]
        saved = (counts * (self.losses(old) - self.losses(new))).sum(axis=(1, 2))
        return replace(
            after,
            sums=np.concatenate([after.sums, counts], axis=2),
            objective=after.objective + saved,
        )

    def hard(self) -> Self:
        return self._around(self.inner.hard())

    def softened(self) -> Self:
        return self._around(self.inner.softened())

    def peak_scores(self, models: ModelBatch) -> Array:
        least = np.minimum.reduceat(self.losses(models), self.levels.starts, axis=2).sum(axis=2)
        return self.inner.peak_scores(self.numeric_models(models)) - least

    # Starts and the search

    @property
    def tuning(self) -> SearchTuning:
        return self.inner.tuning

    @property
    def fewest_rows(self) -> int:
        return self.inner.fewest_rows

    def as_centers(self) -> Family:
        return self._around(self.inner.as_centers())

    def for_search(self) -> Self:
        return self._around(self.inner.for_search())

    def from_centers(self, centers: Array, setting: Setting, values: Array) -> ModelBatch:
        p = self.inner.p
        numbers = self.inner.from_centers(
            centers[:, :, :p], setting, np.ascontiguousarray(values[:, :p])
        )
        shares = centers[:, :, p:]
        return self._joined(
            numbers, (shares + self.levels.shares) / 2 if self.has_shapes else shares
        )

    def split_gains(
        self, points: Array, labels: Array, kept: Array, scores: Array, k: int
    ) -> Array:
        return self.inner.split_gains(points, labels, kept, scores, k)

    def update_trials(
        self,
        parent: ModelBatch,
        trials: ModelBatch,
        moments: Moments,
        total: float,
        lightest: float,
    ) -> tuple[ModelBatch, Array]:
        numbers, lost = self.inner.update_trials(
            self.numeric_models(parent),
            self.numeric_models(trials),
            self.numeric_moments(moments),
            total,
            lightest,
        )
        numbers = numbers if self.has_numbers else replace(numbers, shapes=trials.shapes)
        totals = self.levels.totals(counts := self._counts(moments))
        return self._joined(
            numbers, np.where(totals > 0, counts / np.maximum(totals, 1e-300), self.levels.shares)
        ), lost

    # Costs

    def step_cost(self, n: int, k: int, itemsize: int) -> float:
        n_categories = self.levels.category[-1] + 1
        row = 10 + (k + 1 + k * (not self.is_hard)) * (4 + n_categories)
        return self.inner.step_cost(n, k, 8) + n * row + 60_000 + 20 * k * len(self.levels)

    def search_rows(self, k: int) -> int:
        return self.inner.search_rows(k)

    @property
    def shape_size(self) -> int:
        return self.inner.shape_size

    # Results

    def figures(self, moments: Moments) -> dict[str, float]:
        figures = self.inner.figures(self.numeric_moments(moments))
        return (
            figures
            if self.has_numbers
            else {name: 1.0 if "ratio" in name else figures[name] for name in figures}
        )

    def mean_score(self, moments: Moments) -> float:
        return self.inner.mean_score(moments)

    def free_parameters(self, k: Array, ratio: Array) -> Array:
        shares = np.count_nonzero(self.levels.counted) - len(
            set(self.levels.category[self.levels.counted])
        )
        return self.numeric.free_parameters(k, ratio) + k * shares

    def _around(self, inner: Family) -> Self:
        return self if inner is self.inner else self.of(inner, self.levels, self.has_numbers)

    def numeric_models(self, models: ModelBatch) -> ModelBatch:
        return replace(models, centers=models.centers[:, :, : self.inner.p])

    def numeric_moments(self, moments: Moments) -> Moments:
        return replace(moments, sums=moments.sums[:, :, : self.inner.p])

    def _joined(self, numbers: ModelBatch, shares: Array) -> ModelBatch:
        return replace(numbers, centers=np.concatenate([numbers.centers, shares], axis=2))

    def _counts(self, moments: Moments) -> Array:
        """The weight of each level, with the made-up row. A leap's estimate may have fallen below 0."""
        prior = self.has_shapes * self.levels.prior_weight * self.levels.shares
        return moments.sums[:, :, self.inner.p :].clip(0) + prior
