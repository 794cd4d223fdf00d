"""Numbers and categories together: any other family, with shares of each category's levels.

A centre holds the numbers' centre and then those shares, so it is the mean of its rows if each
category is spread over one column a level. For TCLUST the categories are independent within a
cluster, as in a latent class model. For k-means a category adds the squared distance between a
row's level and the shares.

A row holds its numbers and then one code for each category. The codes count through all the L
levels. Two more codes, L and L + 1, stand for a missing value and for one that the fit never saw.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from daskclust.families.base import Family, NumericFamily, SearchTuning
from daskclust.families.gaussian import gaussian_of
from daskclust.kernels.categories import MixedScorer
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, ModelBatch, Moments, Setting

# The codes beyond the levels are those for a missing value and for an unseen one.
EXTRA_CODES = 2


@dataclass(frozen=True)
class Levels:
    """The L levels of all the categories, end to end.

    Attributes
    ----------
    category : (L,)
        The category to which each level belongs.
    shares : (L,)
        Each level's share among all the rows that have a value in its category.
    weights : (L,)
        The weight of the level's category, which multiplies a difference as it does in a number.
        With 0, the category's shares are only reported.
    unit
        For k-means, a row of another level is as far as one that differs by √2 times this in a
        number.
    prior_weight
        Every TCLUST cluster has a made-up row of this weight, with the overall shares.
    """

    category: Array
    shares: Array
    weights: Array
    unit: float
    prior_weight: float = 1.0

    def __len__(self) -> int:
        return len(self.category)

    @property
    def counted(self) -> Array:
        """Whether each level's category takes part in the fit."""
        return self.weights > 0

    @cached_property
    def starts(self) -> Array:
        """The position of each category's first level."""
        return np.flatnonzero(np.diff(self.category, prepend=-1))

    def totals(self, values: Array) -> Array:
        """For each level, the sum of `values` (..., L) over its category."""
        return np.add.reduceat(values, self.starts, axis=-1)[..., self.category]


@dataclass(frozen=True)
class Mixed(Family):
    """`inner` is the family of the numbers. See `Family` for what each method does."""

    inner: Family
    levels: Levels

    @classmethod
    def of(cls, inner: Family, levels: Levels, has_numbers: bool = True) -> Self:
        # With an infinite unit, a category that takes no part adds nothing to any distance.
        with np.errstate(divide="ignore"):
            level_scale = 1 / (levels.unit * levels.weights)
        scale = np.append(inner.scale, level_scale)
        return cls(
            scale, inner, levels, has_numbers=has_numbers, missing_shares=inner.missing_shares
        )

    # The two parts of rows, models and moments

    @property
    def numeric(self) -> NumericFamily:
        return self.inner.numeric

    @property
    def categories_of_levels(self) -> Array:
        return self.levels.category

    def numeric_models(self, models: ModelBatch) -> ModelBatch:
        return replace(models, centers=models.centers[:, :, : self.inner.p])

    def numeric_moments(self, moments: Moments) -> Moments:
        return replace(moments, sums=moments.sums[:, :, : self.inner.p])

    def _shares(self, models: ModelBatch) -> Array:
        """Each level's share in each cluster (m, k, L)."""
        return models.centers[:, :, self.inner.p :]

    def _counts(self, moments: Moments) -> Array:
        """The weight of the rows with each level in each cluster (m, k, L)."""
        return moments.sums[:, :, self.inner.p :]

    def embedded(self, values: Array) -> Array:
        """A known value becomes one-hot, and any other takes the overall shares."""
        p = self.inner.p
        n_levels = len(self.levels)
        codes = np.nan_to_num(values[:, p:], nan=n_levels).astype(np.intp)
        is_unknown = (codes >= n_levels)[:, self.levels.category]
        shares = np.where(is_unknown, self.levels.shares, 0.0)
        # The extra codes put their 1 into spare columns, which are then dropped.
        spare = np.zeros((len(values), EXTRA_CODES))
        points = np.concatenate([values[:, :p], shares, spare], axis=1)
        np.put_along_axis(points, p + codes, 1.0, axis=1)
        is_skipped = np.isnan(values[:, p])
        points[is_skipped] = np.nan
        return np.ascontiguousarray(points[:, :-EXTRA_CODES])

    # Scores

    def losses(self, models: ModelBatch) -> Array:
        """What each level takes from a row's score in each cluster (m, k, L)."""
        shares = self._shares(models)
        if self.scores_are_log_densities:
            # A move of the search may put a centre on a row, and so give a level the share 0.
            return -np.log(shares.clip(1e-300)) * self.levels.weights**2
        squared_distances = 1 - 2 * shares + self.levels.totals(shares**2)
        return squared_distances * (self.levels.unit * self.levels.weights) ** 2

    def scorer(self, models: ModelBatch, dtype: DTypeLike) -> Scorer:
        if self.segments is not None and self.is_hard:
            return self.segments.scorer(self.with_segments(None), models, dtype)
        numbers = self.numeric_models(models)
        loss_of_code = np.pad(self.losses(models), [(0, 0), (0, 0), (0, EXTRA_CODES)])
        # In a normal cluster, the average row scores p / 2 below the centre.
        usual_loss = self.inner.p / 2 if self.scores_are_log_densities else 0.0
        scorer = MixedScorer(
            soft=not self.is_hard,
            constants=-self.inner.peak_scores(numbers),
            table=loss_of_code,
            p=self.inner.p,
            numbers=self.inner.scorer(numbers, np.float64),
            usual_loss=usual_loss,
        )
        return scorer.screened()

    def peak_scores(self, models: ModelBatch) -> Array:
        least_losses = np.minimum.reduceat(self.losses(models), self.levels.starts, axis=2)
        return self.inner.peak_scores(self.numeric_models(models)) - least_losses.sum(axis=2)

    # Steps

    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        numbers = self.inner.update(self.numeric_models(models), self.numeric_moments(moments))
        counts = self._smoothed_counts(moments)
        totals = self.levels.totals(counts)
        # A cluster that has no value in a category keeps its shares.
        shares = np.divide(counts, totals, out=self._shares(models).copy(), where=totals > 0)
        return _with_shares(numbers, shares)

    def _smoothed_counts(self, moments: Moments) -> Array:
        """The counts from which shares are estimated. TCLUST's include the made-up row."""
        # A leap's estimate of a count may have fallen below 0.
        counts = self._counts(moments).clip(0)
        if self.scores_are_log_densities:
            return counts + self.levels.prior_weight * self.levels.shares
        return counts

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        of_numbers = self.inner.gain(
            self.numeric_models(old), self.numeric_models(new), self.numeric_moments(moments)
        )
        saved = self._saved_losses(self._smoothed_counts(moments), old, new)
        unit = self.objective_unit(moments.objective, moments.sizes.sum(axis=1))
        return of_numbers + np.where(saved > 0, saved / unit, 0.0)

    def recentred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        numbers = self.inner.recentred(
            self.numeric_moments(moments), self.numeric_models(old), self.numeric_models(new)
        )
        return replace(numbers, sums=np.concatenate([numbers.sums, self._counts(moments)], axis=2))

    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        numbers = self.inner.transferred(
            self.numeric_moments(moments), self.numeric_models(old), self.numeric_models(new)
        )
        counts = self._counts(moments)
        return replace(
            numbers,
            sums=np.concatenate([numbers.sums, counts], axis=2),
            objective=numbers.objective + self._saved_losses(counts, old, new),
        )

    def constrained(self, models: ModelBatch) -> ModelBatch:
        """No share is negative, and those of a category add up to 1."""
        shares = self._shares(models)
        if not (shares < 0).any():
            return models
        shares = shares.clip(0)
        return _with_shares(self.numeric_models(models), shares / self.levels.totals(shares))

    def _saved_losses(self, counts: Array, old: ModelBatch, new: ModelBatch) -> Array:
        """What the new shares add to the objective (m,) of rows with these counts."""
        return (counts * (self.losses(old) - self.losses(new))).sum(axis=(1, 2))

    # Starts and the search

    def from_centers(self, centers: Array, setting: Setting, values: Array) -> ModelBatch:
        p = self.inner.p
        numeric_values = np.ascontiguousarray(values[:, :p])
        numbers = self.inner.from_centers(centers[:, :, :p], setting, numeric_values)
        shares = centers[:, :, p:]
        if self.scores_are_log_densities:
            # A centre that is one row would give the probability 0 to every other level.
            shares = (shares + self.levels.shares) / 2
        return _with_shares(numbers, shares)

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
        if not self.has_numbers:
            # The column of zeros has no spread from which to estimate a shape.
            numbers = replace(numbers, shapes=trials.shapes)
        counts = self._smoothed_counts(moments)
        totals = self.levels.totals(counts)
        shares = np.where(totals > 0, counts / np.maximum(totals, 1e-300), self.levels.shares)
        return _with_shares(numbers, shares), lost

    # Results

    def figures(self, moments: Moments) -> dict[str, float]:
        figures = self.inner.figures(self.numeric_moments(moments))
        if not self.has_numbers and "unconstrained_ratio" in figures:
            # The column of zeros is singular, but the user has no covariance to constrain.
            figures["unconstrained_ratio"] = 1.0
        return figures

    def free_parameters(self, k: Array, ratio: Array) -> Array:
        """TCLUST's count, with every share but the one that each category's others determine."""
        n_levels = np.count_nonzero(self.levels.counted)
        n_categories = len(np.unique(self.levels.category[self.levels.counted]))
        return gaussian_of(self).free_parameters(k, ratio) + k * (n_levels - n_categories)

    # The same family with other options

    def _around(self, inner: Family) -> Self:
        """The same categories, beside another family of the numbers."""
        return self if inner is self.inner else self.of(inner, self.levels, self.has_numbers)

    def with_options(self, **options: Any) -> Self:
        return self._around(self.inner.with_options(**options))

    def hard(self) -> Self:
        return self._around(self.inner.hard())

    def softened(self) -> Self:
        return self._around(self.inner.softened())

    def for_search(self) -> Self:
        return self._around(self.inner.for_search())

    def as_centers(self) -> Family:
        return self._around(self.inner.as_centers())

    # What the family of the numbers decides alone

    @property
    def objective_sign(self) -> int:  # type: ignore[override]
        return self.inner.objective_sign

    @property
    def shape_size(self) -> int:
        return self.inner.shape_size

    @property
    def scores_are_log_densities(self) -> bool:
        return self.inner.scores_are_log_densities

    @property
    def refills_empty_clusters(self) -> bool:
        return self.inner.refills_empty_clusters

    @property
    def tuning(self) -> SearchTuning:
        return self.inner.tuning

    @property
    def fewest_rows(self) -> int:
        return self.inner.fewest_rows

    def objective_unit(self, objective: Array | float, weight: Array | float) -> Array | float:
        return self.inner.objective_unit(objective, weight)

    def split_gains(
        self, points: Array, labels: Array, kept: Array, scores: Array, k: int
    ) -> Array:
        return self.inner.split_gains(points, labels, kept, scores, k)

    def mean_score(self, moments: Moments) -> float:
        return self.inner.mean_score(moments)


def _with_shares(numbers: ModelBatch, shares: Array) -> ModelBatch:
    """Models of the numbers, with the shares of the levels appended to their centres."""
    return replace(numbers, centers=np.concatenate([numbers.centers, shares], axis=2))
