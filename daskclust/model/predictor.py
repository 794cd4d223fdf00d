"""What a fitted model says of each row of a chunk."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from daskclust.engine.scan import describe_bad_value, refuse_missing_values
from daskclust.execution.chunks import BadRow, Chunk
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family
from daskclust.kernels.nearest import NearestCenters
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import (
    NO_ROW,
    SKIPPED,
    TRIMMED,
    Array,
    ModelBatch,
    centers_only,
    sum_by,
)
from daskclust.maths.sparse_rows import SPARSE, Rows, SparseRows, are_complete
from daskclust.model.distances import Distances
from daskclust.model.model import Model

TABLE = np.dtype([("label", np.int32), ("score", np.float64)])
# At most this many values of a table of rows by clusters are in memory at once.
TABLE_VALUES = 2**20
# The rows of such a table hold about this many values, so that a copy of them stays in cache.
STRIP_VALUES = 2**16
# However wide the rows are, it takes this many to repay the reading of all the centres.
STRIP_ROWS = 192

# Whether a row is in one cluster or is shared among them. None leaves that as it was in the fit.
AssignmentKind = Literal["hard", "soft"] | None


@dataclass(frozen=True)
class Predictor:
    """As much of a model as the workers need."""

    family: Family
    models: ModelBatch
    scorer: Scorer
    # The type of the rows for which the scorer is laid out.
    dtype: np.dtype
    # The cluster of each component, or None if each is the cluster of its own number.
    clusters: Array | None
    # Rows that score below this, without the offset, are trimmed.
    threshold: float
    # Of the rows that score exactly the threshold, those after this one are trimmed.
    cut_row: int
    # The threshold of the fit, even where nothing is to be trimmed.
    lowest_kept: float
    # A row that scores below this, and is not trimmed, takes the nearest component.
    far_limit: float
    # The offset is added to the reported scores, and each component's remoteness is taken away.
    offset: float
    remoteness: Array | None
    skip_missing: bool
    # Whether rows with no value at all are skipped even without `skip_missing`.
    skip_blank: bool
    # The names of a chunk's columns, if they have any.
    names: list[str]

    @classmethod
    def of(
        cls,
        model: Model,
        source: Source,
        assignment: AssignmentKind = None,
        trim: bool = True,
        fitted: bool = False,
    ) -> Self:
        """For chunks of `source`, which `rows_for` has made.

        If the rows are the `fitted` ones, ties at the cut fall as they did in the fit.
        """
        dtype = source.layout.row_dtype
        options = (dtype, source.has_blank_rows, assignment, trim, fitted)
        return model.prepared(("predictor", *options), lambda: cls._new(model, *options))

    @classmethod
    def of_sample(cls, model: Model, rows: Rows, assignment: AssignmentKind = None) -> Self:
        """For some usable rows that have been read already, perhaps from several sources."""
        options = (rows.dtype, False, assignment, True, False)
        return model.prepared(("predictor", *options), lambda: cls._new(model, *options))

    @classmethod
    def _new(
        cls,
        model: Model,
        dtype: np.dtype,
        skip_blank: bool,
        assignment: AssignmentKind,
        trim: bool,
        fitted: bool,
    ) -> Self:
        family = model.family
        if assignment is not None:
            family = family.softened() if assignment == "soft" else family.hard()
        if family is model.family:
            scorer = model.scorer(dtype)
        else:
            scorer = family.scorer(model.components, dtype)
        schema = model.schema
        clusters = model.cluster_of_component
        is_identity = np.array_equal(clusters, np.arange(len(clusters)))
        return cls(
            family,
            model.components,
            scorer,
            dtype,
            clusters=None if is_identity else clusters,
            threshold=model.cut.score if trim else -np.inf,
            cut_row=model.cut.row if fitted and trim else NO_ROW,
            lowest_kept=model.cut.score,
            far_limit=-np.inf if trim else model.far_limit,
            offset=model.offset,
            remoteness=model.remoteness,
            # Where there are codes, the way to rows has already refused what is to be refused.
            skip_missing=model.parameters.missing != "raise" or bool(schema.missing_codes),
            skip_blank=skip_blank,
            names=[schema.names[a] for a in schema.varying] if schema.names else [],
        )

    def assign(self, values: Array, with_margins: bool = False) -> Assignment:
        """Each row's best component and its score."""
        assignment = self.scorer.assign(values, with_margins)
        self._check(values, assignment.labels[0] == SKIPPED)
        return assignment

    def clusters_of(self, components: Any) -> Any:
        """The cluster to which each component belongs. Negative labels stay as they are."""
        if self.clusters is None:
            return components
        negatives = np.array([SKIPPED, TRIMMED], self.clusters.dtype)
        return np.append(self.clusters, negatives)[components]

    def table(self, chunk: Chunk) -> Array:
        """Labels and scores, in a structured array."""
        assignment = self.assign(chunk.values)
        table = np.empty(len(chunk), TABLE)
        table["score"] = self._reported_scores(assignment)
        table["label"] = self._labels(chunk, assignment)
        return table

    def labels(self, chunk: Chunk) -> Array:
        return self._labels(chunk, self.assign(chunk.values))

    def scores(self, chunk: Chunk) -> Array:
        return self._reported_scores(self.assign(chunk.values))

    def complete_scores(self, chunk: Chunk) -> Array:
        """The scores as the objective counts them. They are all NaN if any row lacks a cell."""
        if self.family.missing_shares is not None and not are_complete(chunk.values).all():
            return np.full(len(chunk), np.nan)
        return self.assign(chunk.values).scores[0]

    def distances(self, chunk: Chunk, centers: Distances) -> Array:
        """The distance to every centre, in scaled units; or one minus the cosine."""
        distances = np.empty((len(chunk), self.models.k))
        # Otherwise each strip would set this limit and lift it again.
        with one_blas_thread():
            for strip in self._strips(len(chunk)):
                self._write_distances(centers.squares(chunk.values[strip]), distances[strip])
        self._check(chunk.values, np.isnan(distances[:, 0]))
        return distances

    def nearest(
        self, chunk: Chunk, n: int, centers: Distances, finder: NearestCenters | None
    ) -> Array:
        """The labels of the n nearest centres, and beside them their `distances`."""
        values = chunk.values
        both = np.empty((len(chunk), 2 * n))
        labels = both[:, :n]
        distances = both[:, n:]

        if finder is None:
            unsettled = np.arange(len(values))
        else:
            labels[:], distances[:] = finder.find(values)
            unsettled = np.flatnonzero(labels[:, -1] == SKIPPED)
        for strip in self._strips(len(unsettled)):
            rows = unsettled[strip]
            labels[rows], distances[rows] = centers.nearest(values[rows], n)
        if len(unsettled):
            self._check(values, labels[:, 0] == SKIPPED)
        self._write_distances(distances, distances)
        return both

    def posteriors(self, chunk: Chunk) -> Array:
        """The probability of each cluster. This needs a family with soft assignment."""
        n_clusters = self.models.k if self.clusters is None else self.clusters.max() + 1
        posteriors = np.empty((len(chunk), n_clusters))
        for strip in self._strips(len(chunk)):
            assignment = self.scorer.assign(chunk.values[strip], shares=True)
            shares = assignment.shares[0]
            shares[assignment.labels[0] == SKIPPED] = np.nan
            if self.clusters is not None:
                shares = sum_by(self.clusters, shares.T).T
            posteriors[strip] = shares
        self._check(chunk.values, np.isnan(posteriors[:, 0]))
        return posteriors

    @np.errstate(over="ignore")
    def mahalanobis(self, chunk: Chunk) -> Array:
        """The squared distance to the best component. This needs a family with hard assignment."""
        assignment = self.assign(chunk.values)
        peaks = self.family.peak_scores(self.models)[0, assignment.labels[0]]
        return 2 * np.maximum(peaks - assignment.scores[0], 0)

    @np.errstate(divide="ignore")
    def discriminant_factors(self, chunk: Chunk) -> Array:
        """Minus a kept row's margin over its second-best cluster, or a trimmed row's shortfall."""
        assignment = self.assign(chunk.values, with_margins=True)
        scores = assignment.scores[0]
        margins = assignment.margins[0]
        if self.clusters is not None:
            # The decision is between whole clusters, and not between components.
            posteriors = self._softened.posteriors(chunk)
            # The zero is the second best of a single cluster.
            ranked = np.sort(np.column_stack([np.zeros(len(chunk)), posteriors]), axis=1)
            margins = np.log(ranked[:, -1] / ranked[:, -2])
        return np.where(scores >= self.threshold, -margins, scores - self.threshold)

    @cached_property
    def _softened(self) -> Self:
        return replace(self, scorer=self.family.softened().scorer(self.models, self.dtype))

    def _strips(self, n_rows: int) -> list[slice]:
        row_values = self.models.k if self.dtype == SPARSE else self.family.p
        cached_rows = max(STRIP_VALUES // row_values, STRIP_ROWS)
        size = max(min(TABLE_VALUES // self.models.k, cached_rows), 1)
        return [slice(start, start + size) for start in range(0, n_rows, size)]

    def _write_distances(self, squares: Array, distances: Array) -> None:
        """Between directions, the squared distance is itself one minus the cosine."""
        if self.family.unit_length:
            distances[:] = squares
        else:
            np.sqrt(squares, out=distances)

    def _check(self, values: Array, is_unusable: Any) -> None:
        """Raise at the first unusable row, unless such rows are skipped."""
        if self.skip_missing or not is_unusable.any():
            return
        if isinstance(values, SparseRows):
            # Their blank rows are always skipped.
            refuse_missing_values(values, self.names)
            return
        if self.skip_blank:
            is_unusable = is_unusable & ~np.isnan(values).all(axis=1)
        if is_unusable.any():
            row = int(is_unusable.argmax())
            column = int(np.isfinite(values[row]).argmin())
            name = self.names[column] if column < len(self.names) else column
            raise BadRow(row, describe_bad_value(values[row, column], name))

    def _reported_scores(self, assignment: Assignment) -> Array:
        scores = assignment.scores[0]
        if self.remoteness is None:
            return scores + self.offset
        # A trimmed row loses as much as any kept one can, so that it still ranks below them all.
        own = self.remoteness[assignment.labels[0].clip(0)]
        taken = np.where(scores < self.lowest_kept, self.remoteness.max(), own)
        return scores + self.offset - taken

    def _nearest_components(self, values: Array) -> Array:
        by_distance = self.family.as_centers().with_segments(None)
        centers = centers_only(self.models.centers)
        if self.family.segments is None:
            scorer = by_distance.scorer(centers, values.dtype)
        else:
            scorer = self.family.segments.scorer(by_distance, centers, values.dtype)
        return scorer.assign(values).labels[0]

    def _labels(self, chunk: Chunk, assignment: Assignment) -> Array:
        labels = assignment.labels[0]
        scores = assignment.scores[0]
        far = np.flatnonzero(scores < self.far_limit)
        if len(far):
            labels[far] = self._nearest_components(chunk.values[far])
        labels[scores < self.threshold] = TRIMMED
        after_cut = slice(chunk.last_position(self.cut_row) + 1, None)
        labels[after_cut][scores[after_cut] == self.threshold] = TRIMMED
        return self.clusters_of(labels)
