"""A fitted model. It never changes. `predictor` applies it to rows, and `saving` writes it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from daskclust.common.messages import Message
from daskclust.engine.samples.groups import Groups
from daskclust.execution.passes import BlockInfo
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family, NumericFamily
from daskclust.families.segments import Segments
from daskclust.kernels.scorer import Scorer
from daskclust.maths.records import NO_ROW, Array, ModelBatch, Moments
from daskclust.model.parameters import METHODS, Parameters
from daskclust.model.reference import Reference
from daskclust.model.schema import Schema
from daskclust.model.sparse import sparse_where_possible

Prepared = TypeVar("Prepared")


class Cut(NamedTuple):
    """Where trimming begins."""

    # The lowest kept score, without the model's offset.
    score: float = -np.inf
    n_trimmed: int = 0
    # Of the fitted rows that have exactly this score, those after this row are trimmed.
    row: int = NO_ROW
    # Where the fitted blocks lie. A loaded model does not know that.
    places: list[BlockInfo] | None = None
    # The numbers and the categories that the fit read, also those that it then left out.
    numbers: list[str] | None = None
    keyed: Sequence[Hashable] = ()


class Counts(NamedTuple):
    """What a fit read and did."""

    n_rows: int
    n_skipped: int
    n_iter: int
    n_passes: int
    converged: bool
    # Whether some row had a weight other than 1. The model's sizes are then no numbers of rows.
    weighted: bool

    @property
    def n_fitted(self) -> int:
        """The rows that were not skipped."""
        return self.n_rows - self.n_skipped


@dataclass(frozen=True)
class Model:
    """The result of a fit. Its family and components take the schema's rows.

    Rows are scored against *components*. Here each component is a cluster; in a `MergedModel` a
    cluster is made of several.
    """

    parameters: Parameters
    schema: Schema
    # This is a batch of one.
    components: ModelBatch
    # The rows of each component, or their weight.
    sizes: Array
    # The objective, and whatever else the family reports.
    figures: Mapping[str, float]
    cut: Cut
    counts: Counts
    # The sums over the kept rows, from which an update goes on.
    sums: Moments | None = None
    # What stands for the rows of a k-means model, once it has been updated.
    groups: Groups | None = None
    # If there are segments, a row takes its best component within the nearest one.
    segments: Segments | None = None
    # Each component's mean in each of the schema's `described` columns, from the pilot.
    described_means: Array | None = None
    # The histograms of the fitted columns. A model of format 1 or 2 has none.
    reference: Reference | None = None
    # The clusters' names. If there are none, `explain.names` makes them.
    names: Sequence[str] = ()
    # The clusters whose names the user gave. This is None if a file of format 3 did not say.
    named_by_user: frozenset[int] | None = frozenset()
    # The column of text from which the clusters were named, if any was.
    text_column: str | None = None
    # By cluster, the words and phrases that set its texts apart. A cluster that a cut or an edit
    # has made is absent until its texts are read.
    terms: Mapping[int, Sequence[str]] = field(default_factory=dict)
    # The notes for which the fit had evidence in its sample.
    findings: Sequence[Message] = ()
    # As `random_state`, this seed repeats the fit. Older models do not know theirs.
    seed: int | None = None
    # Whether `select` chose the parameters.
    selected: bool = False
    # Whether the fit chose equal weights.
    forced_equal_weights: bool = False

    # Whether what is known of a component, such as its shape, is known of a cluster.
    clusters_are_components: ClassVar[bool] = True

    def __getstate__(self) -> dict[str, Any]:
        # A scorer can be as large as the model, and its layout suits this processor.
        state = vars(self).copy()
        state.pop("_prepared", None)
        return state

    def fields(self) -> dict[str, Any]:
        """The fields that every kind of model has."""
        return {entry.name: getattr(self, entry.name) for entry in fields(Model)}

    @property
    def title(self) -> str:
        return METHODS[self.parameters.method].title

    @property
    def alpha(self) -> float:
        return float(self.components.alpha[0])

    @property
    def n_kept(self) -> int:
        """The fitted rows that were not trimmed."""
        return self.counts.n_fitted - self.cut.n_trimmed

    @property
    def row_width(self) -> int:
        return int(self.family.numeric.p) + len(self.schema.categories)

    # Clusters

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_sizes)

    @property
    def cluster_of_component(self) -> Array:
        return np.arange(self.components.k)

    @property
    def cluster_sizes(self) -> Array:
        return self.sizes

    @property
    def summed(self) -> ModelBatch:
        """The components with the means and the shares of their rows."""
        return self.components

    @property
    def centers(self) -> Array:
        """The clusters' centres as points, that is, after any transforms."""
        return self.shown.centers[0]

    @property
    def component_shares(self) -> list[Array]:
        """For each category, the share of each level in each component."""
        return self._shares_in(self.components.centers[0])

    @property
    def category_shares(self) -> list[Array]:
        """For each category, the share of each level in each cluster."""
        return self.component_shares

    @property
    def far_limit(self) -> float:
        """With no trimming, a row that scores below this takes the nearest component instead."""
        return -np.inf

    def unmerged(self) -> "Model":
        """The model in which each component is a cluster."""
        return self

    # Scores

    @cached_property
    def family(self) -> Family:
        counts_rows = self.sizes.dtype.kind == "i"
        row_weight = 1.0 if counts_rows else float(self.sizes.sum() / max(self.n_kept, 1))
        missing_shares = self._missing_shares(len(self.schema.varying))
        family = self.schema.family(self.parameters, missing_shares, row_weight)
        return family.with_segments(self.segments)

    def rows_of(self, source: Source, trim: bool = True) -> Source:
        """`source`, with chunks of the rows that the model scores."""
        source = sparse_where_possible(source, self.parameters, self.schema)
        return self.schema.rows_of(
            source, self.parameters.missing, trim and self.parameters.may_trim
        )

    def scorer(self, dtype: np.dtype) -> Scorer:
        """The components, laid out for rows of this dtype."""
        return self.prepared(("scorer", dtype), lambda: self.family.scorer(self.components, dtype))

    def prepared(self, key: Hashable, make: Callable[[], Prepared]) -> Prepared:
        """What `make` returns, kept under `key`. Making it takes longer than using it on a row."""
        if key not in self._prepared:
            with one_blas_thread():
                self._prepared[key] = make()
        return self._prepared[key]

    @cached_property
    def offset(self) -> float:
        """What the constant columns add to the score of every row."""
        if self.schema.categories or self.schema.described or not self.schema.constants:
            return 0.0
        largest = self.components.weights.argmax()
        with_constants = self.shown_family.peak_scores(self.shown)[0, largest]
        return float(with_constants - self.family.peak_scores(self.components)[0, largest])

    @property
    def remoteness(self) -> Array | None:
        """What each component takes from its rows' reported scores, if anything."""
        return None

    @property
    def threshold(self) -> float:
        """The reported score below which rows are trimmed."""
        most_taken = 0.0 if self.remoteness is None else float(self.remoteness.max())
        return self.cut.score + self.offset - most_taken

    # The model on all the features, as users see it

    @cached_property
    def shown_family(self) -> NumericFamily:
        family = self.parameters.family(self.schema.units)
        return family.with_options(missing_shares=self._missing_shares(family.p))

    @cached_property
    def shown(self) -> ModelBatch:
        """The components on all the features, and without the other categories."""
        return self._on_all_features(self.components, self.component_shares)

    def counting_constant_columns(self) -> Self:
        """This model, whose figures then count the columns that took no part."""
        if not self.offset:
            return self
        added = self.offset * self.sizes.sum()
        return replace(self, figures=self.shown_family.widened_figures(self.figures, added))

    def reading(self, missing: str, feature_dim: str | list[str] | None) -> Self:
        """This model, for new rows whose missing cells or dimensions are taken otherwise."""
        parameters = self.parameters
        if missing == parameters.missing and feature_dim == parameters.feature_dim:
            return self
        parameters = replace(parameters, missing=missing, feature_dim=feature_dim)
        return replace(self, parameters=parameters)

    def _on_all_features(self, components: ModelBatch, shares: list[Array]) -> ModelBatch:
        """A constant column's centre is its value, and a flag's is its mean."""
        schema = self.schema
        numbers = self.family.numeric_models(components)
        if len(schema.varying) == schema.n_features > 0:
            return numbers
        point = np.zeros(schema.n_features)
        spreads = np.zeros(schema.n_features)
        for a, value in schema.constants.items():
            point[a] = value
        for a, usual in schema.described.items():
            point[a], spreads[a] = usual
        shown = self.shown_family.widened(numbers, schema.varying, point, spreads)
        if self.described_means is not None:
            shown.centers[0][:, list(schema.described)] = self.described_means
        for category, level_shares in zip(schema.categories, shares, strict=True):
            for a, means in category.feature_means(level_shares).items():
                shown.centers[0, :, a] = means
        return shown

    def _shares_in(self, centers: Array) -> list[Array]:
        """The part of the centres that belongs to each category."""
        levels = centers[:, self.family.numeric.p :]
        return [levels[:, start:stop] for start, stop in pairwise(self.schema.edges)]

    @cached_property
    def _prepared(self) -> dict[Hashable, Any]:
        """Threads that race to make an entry make equal ones, so this needs no lock."""
        return {}

    def _missing_shares(self, p: int) -> Array | None:
        # The values of the shares matter only in a fit.
        may_be_missing = self.parameters.missing == "partial" or self.schema.missing_codes
        return np.zeros(p) if may_be_missing else None


ModelKind = TypeVar("ModelKind", bound=Model)
