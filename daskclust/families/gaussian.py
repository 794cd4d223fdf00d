"""What all of TCLUST's families share: weights, soft or hard assignment, the M-step and its constraint."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.families.base import NumericFamily, SearchTuning
from daskclust.families.centers import Centers
from daskclust.kernels.gaps import PartialScorer
from daskclust.kernels.marginals import Marginals
from daskclust.kernels.scorer import Scorer
from daskclust.maths.axes import long_axis
from daskclust.maths.constraints import SOLVERS, determinant
from daskclust.maths.records import Array, ModelBatch, Moments, Setting, centers_only

# Beyond this ratio within one cluster, float64 cannot tell a covariance matrix from a singular one.
RESOLVABLE_RATIO = 1e14
NORMAL_HALVES = 1 - 2 / np.pi  # the share of a normal's variance that stays within its two halves


@dataclass(frozen=True)
class Gaussian(NumericFamily):
    """A row's score is its log of weight times density. See `Family` for what each method does."""

    soft: bool = False
    equal_weights: bool = False
    restriction: str = "eigen"
    max_shape_ratio: float = 1e10
    solver: str = "exact"

    figure_names, objective_sign = ("log_likelihood", "unconstrained_ratio"), 1

    # What a kind of covariance defines. Eigenvalues are in scaled units, and there are p for each cluster.

    @abstractmethod
    def complete_scorer(self, models: ModelBatch) -> Scorer:
        """Lay out `models` for rows that have every cell."""

    @abstractmethod
    def marginals(self, models: ModelBatch) -> Marginals:
        """Lay out `models` for rows with gaps."""

    @abstractmethod
    def spheres(self, variance: float) -> Array:
        """The shape of a cluster with this variance in every direction, in scaled units."""

    @abstractmethod
    def spectra(self, moments: Moments, shapes: Any = None) -> tuple[Array, Any]:
        """The eigenvalues (m, k, p) of the unconstrained estimates, and what `compose` needs of their axes.

        `shapes` are those under which the moments were taken, for a family whose scatter depends on them.
        """

    @abstractmethod
    def compose(self, values: Array, axes: Any) -> Array:
        """The shapes that have these eigenvalues and axes."""

    @abstractmethod
    def variances(self, shapes: Array) -> Array:
        """The eigenvalues (m, k, p) of these shapes."""

    @abstractmethod
    def log_determinants(self, shapes: Array) -> Array:
        """Those of the covariances (m, k), in scaled units."""

    @abstractmethod
    def divergence(self, old: Array, new: Array, moved: Array) -> Array:
        """The Kullback-Leibler divergence (m, k), to second order, of shapes whose centres have `moved`."""

    @abstractmethod
    def recentred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Array:
        """The scatter that `transferred` returns."""

    @abstractmethod
    def distance_sums(self, models: ModelBatch, moments: Moments) -> Array:
        """The summed squared Mahalanobis distances (m,) of rows with these moments."""

    @abstractmethod
    def shape_parameters(self, k: Array, ratio: Array) -> Array:
        """The free parameters of k clusters' covariances."""

    @abstractmethod
    def shape_fields(self, k: int) -> dict[str, tuple[int, ...]]:
        """The name and shape of each array that describes the covariances."""

    @property
    @abstractmethod
    def scatter_shape(self) -> tuple[int, int]:
        """That of one cluster's sums of squares."""

    @abstractmethod
    def check_shapes(self, shapes: Array) -> None:
        """Raise a ValueError unless one model's shapes are covariances."""

    def shape_arrays(self, shapes: Array) -> dict[str, Array]:
        """One model's shapes as its arrays."""
        return {"covariances": shapes}

    def shapes_of(self, arrays: dict[str, Any]) -> Array:
        """One model's shapes, bit for bit, from its arrays."""
        return np.array(arrays["covariances"], float)

    def eigenvalues(self, moments: Moments) -> Array:
        """Those of the unconstrained covariances (m, k, p)."""
        return self.spectra(moments)[0]

    # Steps

    def scorer(self, models: ModelBatch, dtype: Any) -> Scorer:
        scorer = self.complete_scorer(models)
        if self.missing_shares is None:
            return scorer
        return PartialScorer(
            scorer, self.marginals(models).balanced(models.weights, self.missing_shares)
        )

    @np.errstate(over="ignore", invalid="ignore")  # a start may hold a value whose square overflows
    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        values, axes = self.spectra(moments, models.shapes)
        # With no spread at all there is nothing to estimate from.
        flat = ~values.any(axis=(1, 2))
        values[flat] = 1.0
        # A move of the search may leave a model no rows at all.
        mass = np.where(moments.mass.any(axis=1, keepdims=True), moments.mass, models.weights)
        shapes = self.compose(self.restrict(values, mass, models.max_ratio), axes)
        shapes = np.where(flat.reshape(-1, *[1] * (shapes.ndim - 1)), models.shapes, shapes)
        weights = models.weights > 0 if self.equal_weights else mass
        weights = weights / weights.sum(axis=1, keepdims=True)
        return replace(
            models, weights=weights, centers=moments.means(models.centers), shapes=shapes
        )

    @np.errstate(all="ignore")
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        """The Kullback-Leibler divergence, to second order."""
        each = self.divergence(old.shapes, new.shapes, (new.centers - old.centers) / self.scale)
        each = each + np.log(new.weights / old.weights) ** 2 / 2
        return np.where(moments.mass > 0, moments.mass * each, 0.0).sum(axis=1) / moments.mass.sum(
            axis=1
        )

    @np.errstate(all="ignore")
    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        sums = moments.sums - moments.mass[:, :, None] * (new.centers - old.centers)
        after = replace(moments, sums=sums, scatter=self.recentred(moments, old, new))
        change = self._likelihood(new, after) - self._likelihood(old, moments)
        return replace(after, objective=moments.objective + change)

    def _likelihood(self, models: ModelBatch, moments: Moments) -> Array:
        """The classification likelihood of rows with these moments."""
        peaks = np.where(models.weights > 0, moments.mass * self.peak_scores(models), 0.0)
        return peaks.sum(axis=1) - self.distance_sums(models, moments) / 2

    @np.errstate(divide="ignore")  # an empty cluster has weight 0
    def peak_scores(self, models: ModelBatch) -> Array:
        """Each cluster's log of weight times density at its own centre (m, k)."""
        log_volume = self.log_determinants(models.shapes) / 2 + np.log(self.scale).sum()
        return np.log(models.weights) - log_volume - self.p / 2 * np.log(2 * np.pi)

    def objective_unit(self, objective: Any, weight: Any) -> Any:
        return weight

    def require_optimum(self, moments: Moments) -> None:
        if not moments.scatter.reshape(len(moments), -1).any(axis=1).all():
            raise ValueError(
                Message(
                    "The kept rows have no spread: within each cluster they are identical, so TCLUST's likelihood "
                    "has no maximum. Lower ",
                    Parameter("n_clusters"),
                    " or ",
                    Parameter("alpha"),
                    ", or use k-means.",
                )
            )

    def hard(self) -> Self:
        return replace(self, soft=False) if self.soft else self

    def softened(self) -> Self:
        return replace(self, soft=True)

    def as_centers(self) -> Centers:
        return Centers(self.scale, missing_shares=self.missing_shares)

    def for_search(self) -> Self:
        return replace(self, solver="exact")

    # Starts and the search

    @property
    def tuning(self) -> SearchTuning:
        return SearchTuning(
            fewest_starts=2,  # one of each kind
            tol=1e-6,
            fixed_point_rows=0 if self.soft else np.inf,
            least_gain=0.01,
            rival_margin=0.03,
            seeds_find_rare_clusters=False,
        )

    def from_centers(self, centers: Array, setting: Setting, values: Array) -> ModelBatch:
        """Equal, round clusters.

        Their size is that of `values` about the first model's centres, so that the density's constant does not
        drown the distances. It is a power of 4, which keeps ties exact.
        """
        m, k, _ = centers.shape
        models = centers_only(centers, setting.alpha)
        some = values[:: max(len(values) // 1024, 1)]
        squares = -self.as_centers().scorer(models[0], values.dtype).assign(some).scores[0]
        squares, quarter = np.sort(squares[squares > 0]), max(len(squares) // 4, 1)
        typical = squares[:quarter][-1] if len(squares) else 1.0
        shape = self.spheres(4.0 ** (min(np.frexp(typical)[1], 600) // 2))
        shapes = np.tile(shape, (m, k, *[1] * shape.ndim))
        return replace(models, max_ratio=np.full(m, setting.max_ratio), shapes=shapes)

    @np.errstate(all="ignore")
    def split_gains(
        self, points: Array, labels: Array, kept: Array, scores: Array, k: int
    ) -> Array:
        """A split pays as far as the rows divide along their long axis better than a normal's do."""
        gains = np.zeros(k)
        for j in range(k):
            members = np.flatnonzero((labels == j) & (kept > 0))
            if len(members) <= 2 * self.fewest_rows:
                continue
            weights = kept[members] / kept[members].sum()
            centred = points[members] - weights @ points[members]
            along = centred @ long_axis(centred * np.sqrt(weights)[:, None], centred[0], 6)
            order = np.argsort(along)
            share, moment = weights[order].cumsum()[:-1], (weights * along)[order].cumsum()[:-1]
            within = 1 - (moment**2 / (share * (1 - share))).max() / (weights @ along**2)
            gains[j] = kept[members].sum() * np.fmax(
                np.log(NORMAL_HALVES / max(within, 1e-9)), 0.02
            )
        return gains

    def update_trials(
        self,
        parent: ModelBatch,
        trials: ModelBatch,
        moments: Moments,
        total: float,
        lightest: float,
    ) -> tuple[ModelBatch, Array]:
        weights = (
            trials.weights if self.equal_weights else np.maximum(moments.mass, lightest) / total
        )
        shapes = self.trial_shapes(parent, trials, moments, total)
        trials = replace(
            trials, weights=weights, centers=moments.means(trials.centers), shapes=shapes
        )
        return trials, np.zeros(len(trials)) if self.equal_weights else weights[:, 0] * total

    def trial_shapes(
        self, parent: ModelBatch, trials: ModelBatch, moments: Moments, total: float
    ) -> Array:
        """The trials' shapes, under the constraint that they would share with the parent's clusters."""
        values, axes = self.spectra(moments, trials.shapes)
        others = self.variances(parent.shapes).repeat(len(trials), axis=0)
        sizes = np.concatenate(
            [(parent.weights * total).repeat(len(trials), axis=0), moments.mass], axis=1
        )
        values = self.restrict(np.concatenate([others, values], axis=1), sizes, trials.max_ratio)
        return self.compose(values[:, -1:], axes)

    # Results

    def arrays(self, models: ModelBatch) -> dict[str, Array]:
        shapes = self.shape_arrays(models.shapes[0])
        return {"cluster_centers": models.centers[0], "weights": models.weights[0], **shapes}

    def array_shapes(self, k: int) -> dict[str, tuple[int, ...]]:
        return {"cluster_centers": (k, self.p), "weights": (k,), **self.shape_fields(k)}

    def figures(self, moments: Moments) -> dict[str, float]:
        return {
            "log_likelihood": float(moments.objective[0] - moments.missing_part[0]),
            "unconstrained_ratio": float(self.unconstrained_ratio(moments)[0]),
        }

    def models(self, arrays: dict[str, Any], setting: Setting) -> ModelBatch:
        weights, centers = (
            np.array([arrays[name]], float) for name in ("weights", "cluster_centers")
        )
        alpha, ratio = np.array([setting.alpha]), np.array([setting.max_ratio])
        return ModelBatch(alpha, ratio, weights, centers, self.shapes_of(arrays)[None])

    def check_arrays(self, arrays: dict[str, Any]) -> None:
        if (arrays["weights"] < 0).any() or not np.isclose(arrays["weights"].sum(), 1, atol=1e-3):
            raise ValueError("weights must not be negative, and must add up to 1")
        self.check_shapes(self.shapes_of(arrays))

    def mean_score(self, moments: Moments) -> float:
        return float((moments.objective[0] - moments.missing_part[0]) / moments.sizes.sum())

    def widened(self, models: ModelBatch, columns: Array, row: Array) -> ModelBatch:
        """Every cluster gets the smallest variance of any, which changes no label and keeps the constraint."""
        shape = self.spheres(
            self.on_columns(columns).variances(models.shapes).min() if len(columns) else 1.0
        )
        shapes = np.tile(shape, (*models.weights.shape, *[1] * shape.ndim))
        cells: Any = ..., *self.cells_of(columns)
        shapes[cells] = models.shapes if len(columns) else 0.0
        return replace(super().widened(models, columns, row), shapes=shapes)

    def widened_figures(self, figures: Mapping[str, float], added: float) -> dict[str, float]:
        return {"log_likelihood": figures["log_likelihood"] + added, "unconstrained_ratio": np.inf}

    def cells_of(self, columns: Array) -> tuple[Array, ...]:
        """The index of the part of a shape that describes these columns."""
        return (columns,)

    # The constraint

    def restrict(self, values: Array, sizes: Array, ratio: Array) -> Array:
        """Apply the constraint to eigenvalues (m, k, p)."""
        solve = SOLVERS[self.solver]
        if self.restriction == "deter":
            values = determinant(
                values, sizes, ratio, min(self.max_shape_ratio, RESOLVABLE_RATIO), solve
            )
        else:
            values = solve(values, sizes, ratio)
        return np.maximum(values, values.max(axis=2, keepdims=True) / RESOLVABLE_RATIO)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def unconstrained_ratio(self, moments: Moments) -> Array:
        """The ratio that the clusters would have without the constraint; infinite if one is singular."""
        values = self.eigenvalues(moments)
        logs = np.log(
            np.where(values * RESOLVABLE_RATIO > values.max(axis=2, keepdims=True), values, 0.0)
        )
        if self.restriction == "deter":
            logs = logs.sum(axis=2, keepdims=True)
        filled = moments.mass[:, :, None] > 0
        largest = logs.max(axis=(1, 2), where=filled, initial=-np.inf)
        smallest = logs.min(axis=(1, 2), where=filled, initial=np.inf)
        return np.where(np.isfinite(smallest), np.exp(largest - smallest), np.inf)

    def free_parameters(self, k: Array, ratio: Array) -> Array:
        """The count by which the information criteria penalise k clusters."""
        return k * self.p + (0 if self.equal_weights else k - 1) + self.shape_parameters(k, ratio)

    def free_eigenvalues(self, k: Array, each: int, ratio: Array) -> Array:
        """What k clusters with `each` different eigenvalues count for, given the constraint on them.

        This is the count of Cerioli, García-Escudero, Mayo-Iscar and Riani (2018).
        """
        if self.restriction == "deter":
            return (
                1
                + (k - 1) * (1 - ratio ** (-1 / self.p))
                + k * (each - 1) * (1 - 1 / self.max_shape_ratio)
            )
        return 1 + (k * each - 1) * (1 - 1 / ratio)


def above_rounding(values: Array, shift: Array) -> Array:
    """Eigenvalues (m, k, p) that were taken about centres `shift` away from the means, without their rounding.

    A long move of a centre leaves this much in the subtraction of its square. The next step removes it.
    """
    noise = 1e-15 * (shift**2).sum(axis=2, keepdims=True)
    return np.maximum(values, without_overflow(noise))


def without_overflow(values: Array) -> Array:
    """Zero in place of what is not a number, or so large that sums of it would not be."""
    return np.where(np.abs(values) < 1e290, values, 0.0)
