"""The interface of a cluster model.

A family holds the statistics that differ between models: how a row is scored, and how parameters
are estimated from the sums of the kept rows. The loop, the searches and the fitted model ask the
family for what they need, and never ask which family it is.

Shapes use m for models, k for clusters and p for columns. *Scaled units* are the data's own,
divided by the family's `scale`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from daskclust.families.segments import Segments
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import Array, ModelBatch, Moments, Setting


class SearchTuning(NamedTuple):
    """What the search needs to know of a family's optima. Gains are in its `objective_unit`."""

    # The first round has at least this many starts, however costly a step is.
    fewest_starts: int
    # A start counts as converged once its update gains no more than this.
    tol: float
    # If the data has no more rows than this, starts run to a fixed point instead.
    fixed_point_rows: float
    # One more cluster is assumed to gain this much, even where no trial shows it.
    least_gain: float
    # A different optimum this close to the best suggests that a better one exists.
    rival_margin: float
    # If seeds miss rare clusters even without trimming, more of the search looks for them.
    seeds_find_rare_clusters: bool


@dataclass(frozen=True)
class Family(ABC):
    """A cluster model, with the options that all the starts of one fit share.

    Attributes
    ----------
    scale : (p,)
        The unit of each column, in which distances and constraints are measured.
    missing_shares : (p,) or None
        The share of the rows that lack each column, if a row counts with the cells that it has.
    has_numbers
        If false, the rows have categories alone. One column of zeros then stands in for the
        numbers, so that their family can still keep the clusters' weights.
    segments
        If a Gaussian family has these, a row may take only a cluster of its nearest segment.
    """

    scale: Array
    missing_shares: Array | None = field(default=None, kw_only=True)
    has_numbers: bool = field(default=True, kw_only=True)
    segments: Segments | None = field(default=None, kw_only=True)

    # The reported objective is the sum of the scores times this sign.
    objective_sign: ClassVar[int]
    # This is true if rows and centres are directions, of length 1.
    unit_length: ClassVar[bool] = False

    @property
    def p(self) -> int:
        return len(self.scale)

    @property
    @abstractmethod
    def shape_size(self) -> int:
        """The count of numbers that describe one cluster's shape."""

    # The same family with other options

    def with_options(self, **options: Any) -> Self:
        """This family, with other values in some fields."""
        return replace(self, **options)

    def with_segments(self, segments: Segments | None) -> Self:
        return replace(self, segments=segments)

    def hard(self) -> Self:
        """This family, with each row in one cluster."""
        return self

    @property
    def is_hard(self) -> bool:
        return self.hard() is self

    def softened(self) -> Self:
        """This family, with each row shared among the clusters, if it can be."""
        return self

    def for_search(self) -> Self:
        """This family, without options that only make a step slower."""
        return self

    def as_centers(self) -> "Family":
        """k-means, in the same units and with the same treatment of missing cells."""
        return self

    # Scores

    @abstractmethod
    def scorer(self, models: ModelBatch, dtype: DTypeLike) -> Scorer:
        """Lay out `models` for the kernels that score, assign and sum rows of `dtype`."""

    @property
    @abstractmethod
    def scores_are_log_densities(self) -> bool:
        """Whether a score is the log of weight times density, and not minus a squared distance."""

    def peak_scores(self, models: ModelBatch) -> Array:
        """The score (m, k) that each cluster gives to its own centre."""
        return np.zeros(models.weights.shape)

    # Steps

    @abstractmethod
    def update(self, models: ModelBatch, moments: Moments) -> ModelBatch:
        """The M-step: the best parameters that the constraint allows.

        An empty cluster keeps its centre here. See `refills_empty_clusters`.
        """

    @property
    @abstractmethod
    def refills_empty_clusters(self) -> bool:
        """Whether an empty cluster should move to a badly fitted row, rather than stay empty.

        `engine.concentration.refill_empty_clusters` makes that move.
        """

    @abstractmethod
    def gain(self, old: ModelBatch, new: ModelBatch, moments: Moments) -> Array:
        """What the update from `old` to `new` adds to the objective, in its `objective_unit`.

        It is taken from the parameters, since a small gain would be lost in the rounding of the
        objective itself.
        """

    @abstractmethod
    def objective_unit(self, objective: Array | float, weight: Array | float) -> Array | float:
        """The amount of which `tol` is a share, for rows that weigh `weight` in all."""

    @abstractmethod
    def recentred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        """As `transferred`, but the objective stays as it is. An update does not read it."""

    @abstractmethod
    def transferred(self, moments: Moments, old: ModelBatch, new: ModelBatch) -> Moments:
        """The moments that the same rows would have under `new`, if each stayed in its cluster.

        This is linear in `moments`, which may be a difference of two sets of rows and have
        negative masses.
        """

    def require_optimum(self, moments: Moments) -> None:  # noqa: B027 (most have nothing to check)
        """Raise a ValueError if the moments of all the rows show that no maximum exists."""

    def constrained(self, models: ModelBatch) -> ModelBatch:
        """`models`, with centres from elsewhere moved to the nearest places that are allowed."""
        return models

    # Starts and the search

    @property
    @abstractmethod
    def tuning(self) -> SearchTuning:
        """What the search needs to know of this family's optima."""

    @property
    @abstractmethod
    def fewest_rows(self) -> int:
        """The number of rows that determine a cluster."""

    @property
    def starts_need_shapes(self) -> bool:
        """Whether centres alone are not yet a start, until `from_centers` has given them shapes."""
        return self.shape_size > 0

    @abstractmethod
    def from_centers(self, centers: Array, setting: Setting, values: Array) -> ModelBatch:
        """Models that assign and trim the rows `values` as trimmed k-means would.

        `centers` is (m, k, p).
        """

    @abstractmethod
    def split_gains(
        self, points: Array, labels: Array, kept: Array, scores: Array, k: int
    ) -> Array:
        """How much each cluster stands to gain from a split, up to a factor.

        `points` are standardised rows, and `kept` is the weight that each keeps after trimming.
        """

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

        The parent's rows weigh `total`, and no row is lighter than `lightest`. The second result
        is what the parent's clusters lose from the objective by making room for each trial.
        """

    # Results

    @abstractmethod
    def figures(self, moments: Moments) -> dict[str, float]:
        """The numbers that say how well one model fits."""

    @abstractmethod
    def mean_score(self, moments: Moments) -> float:
        """What the estimator's `score` returns."""

    # Rows with categories. The defaults are for rows that have none, and `Mixed` overrides them.

    @property
    @abstractmethod
    def numeric(self) -> "NumericFamily":
        """The family of the numbers alone."""

    @property
    def has_categories(self) -> bool:
        return self.numeric is not self

    @property
    def categories_of_levels(self) -> Array:
        """For each column of a centre beyond the numbers, the category to which it belongs."""
        return np.empty(0, int)

    def numeric_models(self, models: ModelBatch) -> ModelBatch:
        """The part of `models` that describes the numbers."""
        return models

    def numeric_moments(self, moments: Moments) -> Moments:
        """The part of `moments` that sums the numbers."""
        return moments

    def embedded(self, values: Array) -> Array:
        """Rows as points in the space of the centres."""
        return values


class NumericFamily(Family):
    """A family whose columns are all numbers. Its models can be shown and stored as they are."""

    # These are the keys of `figures`. The first is that of the objective.
    figure_names: ClassVar[tuple[str, ...]]

    @property
    def numeric(self) -> Self:
        return self

    # One cluster of the first model

    @abstractmethod
    def covariance(self, models: ModelBatch, j: int, basis: Array | None = None) -> Array | None:
        """The covariance of cluster j, in the data's units; None if the family has none.

        With a `basis` (p, q), it is that of `rows @ basis`, which needs no p × p matrix.
        """

    @abstractmethod
    def precision_times(self, models: ModelBatch, j: int, step: Array) -> Array:
        """The inverse covariance of cluster j times `step` (p,), both in scaled units."""

    # Fewer or more columns. Constant ones are left out of a fit, and put back when it is shown.

    @property
    def constrains_columns(self) -> bool:
        """Whether a constant column would distort the fit, by a variance that is constrained."""
        return False

    @property
    def fewest_columns(self) -> int:
        """With fewer columns than these, the model has no meaning."""
        return 1

    def on_columns(self, columns: Array) -> Self:
        """This family, for some of the columns."""
        missing_shares = None if self.missing_shares is None else self.missing_shares[columns]
        return replace(self, scale=self.scale[columns], missing_shares=missing_shares)

    def reordered(self, models: ModelBatch, order: Array) -> ModelBatch:
        """The same models, for the columns `order`."""
        return replace(models, centers=models.centers[:, :, order])

    def widened(self, models: ModelBatch, columns: Array, row: Array, spreads: Array) -> ModelBatch:
        """Extend models of `columns` to all the columns.

        The others have the values of `row` as their centres, and the standard deviations `spreads`.
        """
        centers = np.tile(row.astype(float), (len(models), models.k, 1))
        centers[:, :, columns] = models.centers[:, :, : len(columns)]
        return replace(models, centers=centers)

    def widened_figures(self, figures: Mapping[str, float], added: float) -> dict[str, float]:
        """The figures of widened models, whose new columns add `added` to the sum of the scores."""
        return dict(figures)
