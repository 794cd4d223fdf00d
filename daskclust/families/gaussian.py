"""TCLUST (García-Escudero, Gordaliza, Matrán and Mayo-Iscar 2008), for any kind of covariance.

A row's score in cluster j is log π_j φ(x; μ_j, Σ_j). `Gaussian.update` is the constrained M-step.
What differs between covariances is listed in `covariance.py`.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from daskclust.common.messages import Message, Parameter
from daskclust.families.base import Family, NumericFamily, SearchTuning
from daskclust.families.centers import Centers
from daskclust.families.constraints import Constraint
from daskclust.families.covariance import Covariance
from daskclust.kernels.estimates import cluster_means, mean_divergence
from daskclust.kernels.missing_cells import PartialScorer
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, ModelBatch, Moments, Setting, centers_only
from daskclust.maths.splits import split_gain

# About this many rows are enough to choose the size of a start's round clusters.
SIZING_ROWS = 1024
# That size is at most this power of 2, so that sums of it stay finite.
LARGEST_EXPONENT = 600

_NO_SPREAD = (
    "The kept rows have no spread: within each cluster they are identical, so TCLUST's likelihood "
    "has no maximum. Lower "
)


@dataclass(frozen=True)
class Gaussian(Covariance, NumericFamily):
    """See `Family` for what each method does.

    Attributes
    ----------
    soft
        Whether a row is shared among the clusters by its posteriors, as in a mixture.
    equal_weights
        Whether the clusters' weights stay equal, and are not estimated.
    restriction, max_shape_ratio, solver
        These make the `Constraint`.
    """

    soft: bool = False
    equal_weights: bool = False
    restriction: str = "eigen"
    max_shape_ratio: float = 1e10
    solver: str = "exact"

    figure_names = ("log_likelihood", "unconstrained_ratio")
    objective_sign = 1

    @property
    def constraint(self) -> Constraint:
        return Constraint(self.restriction, self.max_shape_ratio, self.solver)

    # The same family with other options

    def hard(self) -> Self:
        return replace(self, soft=False) if self.soft else self

    def softened(self) -> Self:
        return replace(self, soft=True)

    def for_search(self) -> Self:
        return replace(self, solver="exact")

    def as_centers(self) -> Centers:
        return Centers(self.scale, missing_shares=self.missing_shares)

    # Scores

    def scorer(self, models: ModelBatch, dtype: DTypeLike) -> Scorer:
        if self.segments is not None and self.is_hard:
            return self.segments.scorer(self.with_segments(None), models, dtype)
        complete = self.complete_scorer(models)
        if self.missing_shares is None:
            return complete
        marginals = self.marginals(models).balanced(models.weights, self.missing_shares)
        return PartialScorer(complete, marginals)

    @property
    def scores_are_log_densities(self) -> bool:
        return True

    # An empty cluster has weight 0, and so the score minus infinity.
    @np.errstate(divide="ignore")
    def peak_scores(self, models: ModelBatch) -> Array:
        log_volume = self.log_determinants(models.shapes) / 2 + np.log(self.scale).sum()
        return np.log(models.weights) - log_volume - self.p / 2 * np.log(2 * np.pi)

    # Steps

    # A start may hold a value whose square overflows.
    @np.errstate(over="ignore", invalid="ignore")
    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        """The constrained M-step: estimate each cluster, and then bound all the eigenvalues."""
        mass = moments.mass
        if _has_zeros(mass):
            # A move of the search may leave a model no rows at all. It then keeps its weights.
            mass = np.where(mass.any(axis=1, keepdims=True), mass, models.weights)
        weights = (models.weights > 0) if self.equal_weights else mass
        return models.replaced(
            weights=weights / weights.sum(axis=1, keepdims=True),
            centers=cluster_means(moments, models.centers),
            shapes=self.bounded_shapes(models, moments, mass),
        )

    def bounded_shapes(self, models: ModelBatch, moments: Moments, mass: Array) -> Array:
        """The shapes of the M-step, for clusters that weigh `mass`."""
        values, axes = self.spectra(moments, models.shapes)
        if not _has_zeros(values):
            return self.compose(self.restrict(values, mass, models.max_ratio), axes)
        # A model with no spread at all has nothing to estimate from. It keeps its shapes, and its
        # eigenvalues only need to be ones that the solver can take.
        is_flat = ~values.any(axis=(1, 2))
        values[is_flat] = 1.0
        shapes = self.compose(self.restrict(values, mass, models.max_ratio), axes)
        return np.where(is_flat.reshape(-1, *[1] * (shapes.ndim - 1)), models.shapes, shapes)

    def restrict(self, values: Array, sizes: Array, ratio: Array) -> Array:
        """Apply the constraint to eigenvalues (m, k, p) of clusters with these sizes."""
        return self.constraint.enforce(values, sizes, ratio)

    @property
    def refills_empty_clusters(self) -> bool:
        """Fewer clusters may have the higher likelihood, so an empty one stays empty."""
        return False

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        """The Kullback-Leibler divergence for the average row, to second order."""
        moved = (new.centers - old.centers) / self.scale
        of_densities = self.divergence(old.shapes, new.shapes, moved)
        return mean_divergence(moments.mass, of_densities, old.weights, new.weights)

    def objective_unit(self, objective: Array | float, weight: Array | float) -> Array | float:
        return weight

    @np.errstate(all="ignore")
    def recentred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        sums = moments.sums - moments.mass[:, :, None] * (new.centers - old.centers)
        return moments.replaced(sums=sums, scatter=self.recentred_scatter(moments, old, new))

    @np.errstate(all="ignore")
    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        after = self.recentred(moments, old, new)
        change = self._likelihood(new, after) - self._likelihood(old, moments)
        return replace(after, objective=moments.objective + change)

    def _likelihood(self, models: ModelBatch, moments: Moments) -> Array:
        """The classification likelihood of rows with these moments."""
        peaks = np.where(models.weights > 0, moments.mass * self.peak_scores(models), 0.0)
        return peaks.sum(axis=1) - self.distance_sums(models, moments) / 2

    def require_optimum(self, moments: Moments) -> None:
        has_spread = moments.scatter.reshape(len(moments), -1).any(axis=1)
        if not has_spread.all():
            remedies = Parameter("n_clusters"), " or ", Parameter("alpha"), ", or use k-means."
            raise ValueError(Message(_NO_SPREAD, *remedies))

    # Starts and the search

    @property
    def tuning(self) -> SearchTuning:
        return SearchTuning(
            fewest_starts=2,  # One start comes from seeds, and one from random subsets.
            tol=1e-6,
            fixed_point_rows=0 if self.soft else np.inf,
            least_gain=0.01,
            rival_margin=0.03,
            seeds_find_rare_clusters=False,
        )

    def from_centers(self, centers: Array, setting: Setting, values: Array) -> ModelBatch:
        """Equal, round clusters."""
        models = centers_only(centers, setting.alpha)
        sphere = self.sphere(_typical_variance(self.as_centers(), models[0], values))
        max_ratio = np.full(len(models), setting.max_ratio)
        return replace(models, max_ratio=max_ratio, shapes=_for_each_cluster(sphere, models))

    def split_gains(
        self, points: Array, labels: Array, kept: Array, scores: Array, k: int
    ) -> Array:
        gains = np.zeros(k)
        for j in range(k):
            members = np.flatnonzero((labels == j) & (kept > 0))
            if len(members) > 2 * self.fewest_rows:
                gains[j] = split_gain(points[members], kept[members])
        return gains

    def update_trials(
        self,
        parent: ModelBatch,
        trials: ModelBatch,
        moments: Moments,
        total: float,
        lightest: float,
    ) -> tuple[ModelBatch, Array]:
        if self.equal_weights:
            weights = trials.weights
            lost = np.zeros(len(trials))
        else:
            weights = np.maximum(moments.mass, lightest) / total
            # A trial of weight w takes about w from the log-weight of every other row.
            lost = weights[:, 0] * total
        shapes = self.trial_shapes(parent, trials, moments, total)
        centers = cluster_means(moments, trials.centers)
        return replace(trials, weights=weights, centers=centers, shapes=shapes), lost

    def trial_shapes(
        self, parent: ModelBatch, trials: ModelBatch, moments: Moments, total: float
    ) -> Array:
        """The trials' shapes, under the constraint that they would share with the parent."""
        trial_values, axes = self.spectra(moments, trials.shapes)
        parent_values = self.variances(parent.shapes).repeat(len(trials), axis=0)
        parent_sizes = (parent.weights * total).repeat(len(trials), axis=0)
        values = np.concatenate([parent_values, trial_values], axis=1)
        sizes = np.concatenate([parent_sizes, moments.mass], axis=1)
        values = self.restrict(values, sizes, trials.max_ratio)
        return self.compose(values[:, -1:], axes)

    # Results

    @abstractmethod
    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> Array:
        """As for any `NumericFamily`, but every such cluster has one."""

    def figures(self, moments: Moments) -> dict[str, float]:
        return {
            "log_likelihood": float(moments.objective[0] - moments.missing_part[0]),
            "unconstrained_ratio": float(self.unconstrained_ratio(moments)[0]),
        }

    def mean_score(self, moments: Moments) -> float:
        return float((moments.objective[0] - moments.missing_part[0]) / moments.sizes.sum())

    def eigenvalues(self, moments: Moments) -> Array:
        """The eigenvalues (m, k, p) of the unconstrained estimates."""
        return self.spectra(moments).values

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def unconstrained_ratio(self, moments: Moments) -> Array:
        """The ratio that the clusters would have without the constraint."""
        return self.constraint.ratio_of(self.eigenvalues(moments), moments.mass)

    def free_parameters(self, k: Array, ratio: Array) -> Array:
        """The count by which the information criteria penalise k clusters."""
        n_weights = 0 if self.equal_weights else k - 1
        return k * self.p + n_weights + self.shape_parameters(k, ratio)

    # Fewer or more columns

    @property
    def constrains_columns(self) -> bool:
        return True

    def widened(self, models: ModelBatch, columns: Array, row: Array, spreads: Array) -> ModelBatch:
        """A constant column gets the least variance of any, which keeps the constraint."""
        least_variance = 1.0
        if len(columns):
            least_variance = self.on_columns(columns).variances(models.shapes).min()
        scale = np.where(spreads > 0, spreads / np.sqrt(least_variance), self.scale)
        shapes = _for_each_cluster(replace(self, scale=scale).sphere(least_variance), models)
        if len(columns):
            fitted_part: tuple[EllipsisType | Array, ...] = (..., *self.shape_index(columns))
            shapes[fitted_part] = models.shapes
        return replace(super().widened(models, columns, row, spreads), shapes=shapes)

    def widened_figures(self, figures: Mapping[str, float], added: float) -> dict[str, float]:
        """A constant column makes every unconstrained estimate singular."""
        return {"log_likelihood": figures["log_likelihood"] + added, "unconstrained_ratio": np.inf}


def gaussian_of(family: Family) -> Gaussian:
    """The family of the numbers, for a caller that knows the clusters to have covariances."""
    numeric = family.numeric
    assert isinstance(numeric, Gaussian)
    return numeric


def _has_zeros(array: Array) -> bool:
    """This is several times quicker than `not array.all()`."""
    return bool(np.count_nonzero(array) < array.size)


def _for_each_cluster(shape: Array, models: ModelBatch) -> Array:
    """A copy of one shape for each cluster of each model."""
    return np.tile(shape, (len(models), models.k, *[1] * shape.ndim))


def _typical_variance(kmeans: Centers, model: ModelBatch, values: Array) -> float:
    """About the lower quartile of the rows' squared distances from the centres of one model.

    With a much larger variance, the distances would be lost in the rounding of the density's
    constant. The result is a power of 4, whose root is exact, so that ties stay ties.
    """
    stride = max(len(values) // SIZING_ROWS, 1)
    squares = -kmeans.scorer(model, values.dtype).assign(values[::stride]).scores[0]
    positive = np.sort(squares[squares > 0])
    if not len(positive):
        return 1.0
    lowest_quarter = positive[: max(len(squares) // 4, 1)]
    _, exponent = np.frexp(lowest_quarter[-1])
    return 4.0 ** (min(exponent, LARGEST_EXPONENT) // 2)
