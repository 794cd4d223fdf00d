"""The interface of a cluster model.

A family owns all that differs between models. The loop, the search, trimming, checkpoints and the estimators ask
the family for it. Shapes use m for models, k for clusters and p for columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, ModelBatch, Moments, Setting


class SearchTuning(NamedTuple):
    """What the search needs to know of a family's optima. Gains are in the family's `objective_unit`."""

    fewest_starts: int  # in the first round, however costly a step is
    tol: float  # the gain at which a start counts as converged
    fixed_point_rows: (
        float  # with no more rows than this in all, starts run to a fixed point instead
    )
    least_gain: float  # what one more cluster is assumed to add, even where no trial shows it
    rival_margin: (
        float  # a different optimum this close to the best suggests that a better one exists
    )
    seeds_find_rare_clusters: (
        bool  # without trimming; if not, more of the search goes to looking for them
    )
    fewest_rounds: int = (
        0  # of moves, as long as they find better optima, even when the budget is spent
    )


@dataclass(frozen=True)
class Family(ABC):
    """A cluster model, with the options that all the starts of one fit share."""

    scale: Array  # (p,) the unit of each column, in which distances and constraints are measured
    # (p,) the share of the rows that lack each column, if rows are to count with the cells that they have
    missing_shares: Array | None = field(default=None, kw_only=True)

    objective_sign: ClassVar[int]  # from the sum of the scores to the objective
    unit_length: ClassVar[bool] = False  # of the rows and the centres
    # If not, the rows have one column of zeros in their place, and its family keeps the clusters' weights.
    has_numbers: bool = field(default=True, kw_only=True)

    @property
    def p(self) -> int:
        return len(self.scale)

    def with_options(self, **options: Any) -> Self:
        """This family, with other values in some fields."""
        return replace(self, **options)

    # Rows that are not all numbers

    @property
    def numeric(self) -> Any:
        """The family of the numbers."""
        return self

    @property
    def categories_of_levels(self) -> Array:
        """For each column of a centre beyond the numbers, the category to which it belongs."""
        return np.empty(0, int)

    def numeric_models(self, models: ModelBatch) -> ModelBatch:
        return models

    def numeric_moments(self, moments: Moments) -> Moments:
        return moments

    def embedded(self, values: Array) -> Array:
        """Rows as points in the space of the centres."""
        return values

    # Steps

    @abstractmethod
    def scorer(self, models: ModelBatch, dtype: Any) -> Scorer:
        """Lay out `models` for rows of `dtype`."""

    @abstractmethod
    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        """The M-step: the best parameters that the constraint allows."""

    @abstractmethod
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        """What the update from `old` to `new` adds to the objective, in units of `objective_unit`.

        It is taken from the parameters, so that the objective's rounding does not drown it.
        """

    @abstractmethod
    def objective_unit(self, objective: Any, weight: Any) -> Any:
        """The amount of the objective of which `tol` is a share, for rows that weigh `weight` in all."""

    @abstractmethod
    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        """The moments that the same rows would have under `new`, if each stayed in its cluster.

        This is linear in `moments`, which may be a difference of two sets of rows and have negative masses.
        """

    def require_optimum(self, moments: Moments) -> None:  # noqa: B027 (most families have nothing to check)
        """Raise a ValueError if these moments of all the rows show that the objective has no maximum."""

    def hard(self) -> Self:
        """This family, with each row in one cluster."""
        return self

    def softened(self) -> Self:
        """This family, with each row shared among the clusters, if it can be."""
        return self

    @property
    def is_hard(self) -> bool:
        return self.hard() is self

    def peak_scores(self, models: ModelBatch) -> Array:
        """The score (m, k) that each cluster gives to its own centre."""
        return np.zeros(models.weights.shape)

    # Starts and the search

    @property
    @abstractmethod
    def tuning(self) -> SearchTuning: ...

    @property
    @abstractmethod
    def fewest_rows(self) -> int:
        """The rows that determine a cluster."""

    def as_centers(self) -> "Family":
        """k-means, in the same units and with the same treatment of gaps."""
        return self

    def constrained(self, models: ModelBatch) -> ModelBatch:
        """`models`, with centres from elsewhere moved to the nearest places that this family allows."""
        return models

    def for_search(self) -> Self:
        """This family, without options that only make a step slower."""
        return self

    @abstractmethod
    def from_centers(self, centers: Array, setting: Setting, values: Array) -> ModelBatch:
        """Models that assign and trim the rows `values` as trimmed k-means with `centers` (m, k, p) would."""

    @abstractmethod
    def split_gains(
        self, points: Array, labels: Array, kept: Array, scores: Array, k: int
    ) -> Array:
        """How much each cluster stands to gain from a split, up to a factor. `points` are standardised rows."""

    @abstractmethod
    def update_trials(
        self,
        parent: ModelBatch,
        trials: ModelBatch,
        moments: Moments,
        total: float,
        lightest: float,
    ) -> tuple[ModelBatch, Array]:
        """The M-step of one-cluster models, as if each stood beside the clusters of one parent.

        The parent's rows weigh `total`, and no row is lighter than `lightest`. Also returns what the parent's
        clusters lose from the objective by making room for each trial.
        """

    # Costs

    @abstractmethod
    def step_cost(self, n: int, k: int, itemsize: int) -> float:
        """Roughly the nanoseconds that one model's step on n rows takes.

        The search is budgeted by this formula and not by the clock, so that a seed always gives one result.
        """

    def gaps_per_row(self) -> tuple[float, float]:
        """Roughly the share of the rows that have gaps, and the cells that each of those lacks."""
        if self.missing_shares is None or not self.missing_shares.any():
            return 0.0, 0.0
        share = max(1 - (1 - self.missing_shares).prod(), self.missing_shares.max())
        return share, self.missing_shares.sum() / share

    @abstractmethod
    def search_rows(self, k: int) -> int:
        """Enough rows to tell good optima from bad ones."""

    @property
    @abstractmethod
    def shape_size(self) -> int:
        """The numbers in one cluster's shape."""

    @property
    def has_shapes(self) -> bool:
        """Whether a cluster is more than its centre."""
        return self.shape_size > 0

    # Results

    @abstractmethod
    def figures(self, moments: Moments) -> dict[str, float]:
        """The numbers that say how well one model fits."""

    @abstractmethod
    def mean_score(self, moments: Moments) -> float:
        """What the estimator's `score` returns."""


class NumericFamily(Family):
    """A family whose columns are all numbers. Its models can be shown and stored as they are."""

    figure_names: ClassVar[tuple[str, ...]]  # the first is that of the objective

    # Constant columns

    @property
    def constrains_columns(self) -> bool:
        """Whether each column has a variance of its own, which a constraint ties to the others."""
        return False

    @property
    def fewest_columns(self) -> int:
        """With fewer than these, the model has no meaning."""
        return 1

    def on_columns(self, columns: Array) -> Self:
        """This family, for some of the columns."""
        return replace(
            self, **{name: each[columns] for name, each in vars(self).items() if np.ndim(each) == 1}
        )

    def widened(self, models: ModelBatch, columns: Array, row: Array) -> ModelBatch:
        """Models of `columns` alone, on all the columns. The others always have the values of `row`."""
        centers = np.tile(row.astype(float), (*models.weights.shape, 1))
        centers[:, :, columns] = models.centers[:, :, : len(columns)]
        return replace(models, centers=centers)

    def widened_figures(self, figures: Mapping[str, float], added: float) -> dict[str, float]:
        """The figures of models that are widened, which has `added` so much to the sum of the scores."""
        return dict(figures)

    # Results

    @abstractmethod
    def arrays(self, models: ModelBatch) -> dict[str, Array]:
        """One model's fitted arrays, named as the attributes without their underscores, and as in its JSON."""

    @abstractmethod
    def array_shapes(self, k: int) -> dict[str, tuple[int, ...]]:
        """The name and shape of each of those."""

    @abstractmethod
    def models(self, arrays: dict[str, Any], setting: Setting) -> ModelBatch:
        """The model that `arrays` describe."""

    def check_arrays(self, arrays: dict[str, Any]) -> None:
        """Raise a ValueError unless these finite arrays of the right shapes, read from a file, make a model."""

    @abstractmethod
    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        """The same models for the columns in another order."""

    @abstractmethod
    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> Array | None:
        """The covariance of the first model's cluster j, in the data's units; None if the family has none.

        With a `basis` (p, q), it is that of `rows @ basis`, which needs no p × p matrix.
        """

    @abstractmethod
    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        """The inverse covariance of the first model's cluster j times `step` (p,), both in scaled units."""
