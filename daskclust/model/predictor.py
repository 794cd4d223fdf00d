"""What a fitted model says of each row of a chunk."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.scan import describe_bad_value
from daskclust.execution.chunks import BadRow, Chunk
from daskclust.execution.sources import Source
from daskclust.execution.threads import one_blas_thread
from daskclust.families.base import Family
from daskclust.kernels.missing_cells import incomplete_rows, squares_over_cells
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
from daskclust.model.model import Model

TABLE = np.dtype([("label", np.int32), ("score", np.float64)])
# At most this many values of a table of rows by clusters are in memory at once.
TABLE_VALUES = 2**20


@dataclass(frozen=True)
class Predictor:
    """As much of a model as the workers need."""

    family: Family
    models: ModelBatch
    scorer: Scorer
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
        family: Family | None = None,
        trim: bool = True,
        fitted: bool = False,
    ) -> Self:
        """For chunks of `source`, under the model's family or a variant of it.

        If the rows are the `fitted` ones, ties at the cut fall as they did in the fit.
        """
        dtype = source.layout.row_dtype
        if family is None or family is model.family:
            family = model.family
            scorer = model.scorer(dtype)
        else:
            with one_blas_thread():
                scorer = family.scorer(model.components, dtype)
        schema = model.schema
        clusters = model.cluster_of_component
        is_identity = np.array_equal(clusters, np.arange(len(clusters)))
        return cls(
            family,
            model.components,
            scorer,
            clusters=None if is_identity else clusters,
            threshold=model.cut.score if trim else -np.inf,
            cut_row=model.cut.row if fitted and trim else NO_ROW,
            lowest_kept=model.cut.score,
            far_limit=-np.inf if trim else model.far_limit,
            offset=model.offset,
            remoteness=model.remoteness,
            # Where there are codes, the way to rows has already refused what is to be refused.
            skip_missing=model.parameters.missing != "raise" or bool(schema.missing_codes),
            skip_blank=source.has_blank_rows,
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

    def distances(self, chunk: Chunk) -> Array:
        """The distance to every centre, in scaled units; or one minus the cosine."""
        self._check(chunk.values, ~np.isfinite(chunk.values).all(axis=1))
        return self._distances(chunk.values)

    def nearest(self, chunk: Chunk, n: int, finder: NearestCenters | None) -> Array:
        """The labels of the n nearest centres, and beside them their `distances`."""
        values = chunk.values
        is_incomplete = ~np.isfinite(values).all(axis=1)
        self._check(values, is_incomplete)
        both = np.empty((len(chunk), 2 * n))
        labels = both[:, :n]
        distances = both[:, n:]

        unsettled = np.arange(len(values))
        if finder is not None:
            labels[:], squares = finder.find(self.family.embedded(values))
            distances[:] = squares if self.family.unit_length else np.sqrt(squares)
            unsettled = np.flatnonzero(is_incomplete | (labels[:, -1] == SKIPPED))
        for strip in self._strips(len(unsettled)):
            rows = unsettled[strip]
            table = self._distances(values[rows])
            order = table.argsort(axis=1, kind="stable")[:, :n]
            distances[rows] = np.take_along_axis(table, order, axis=1)
            labels[rows] = np.where(np.isnan(distances[rows]), SKIPPED, order)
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
            scorer = self.family.softened().scorer(self.models, chunk.values.dtype)
            posteriors = replace(self, scorer=scorer).posteriors(chunk)
            # The zero is the second best of a single cluster.
            ranked = np.sort(np.c_[np.zeros(len(chunk)), posteriors], axis=1)
            margins = np.log(ranked[:, -1] / ranked[:, -2])
        return np.where(scores >= self.threshold, -margins, scores - self.threshold)

    def _strips(self, n_rows: int) -> list[slice]:
        size = max(TABLE_VALUES // self.models.k, 1)
        return [slice(start, start + size) for start in range(0, n_rows, size)]

    def _distances(self, values: Array) -> Array:
        centers = self.models.centers[0]
        scale = self.family.scale
        points = self.family.embedded(values)
        distances = cdist(points, centers, "euclidean", w=(1 / scale) ** 2)
        distances[~np.isfinite(values).all(axis=1)] = np.nan
        if self.family.missing_shares is not None:
            incomplete = incomplete_rows(points)
            distances[incomplete] = np.sqrt(squares_over_cells(points[incomplete], centers, scale))
        return distances**2 if self.family.unit_length else distances

    def _check(self, values: Array, is_unusable: Any) -> None:
        """Raise at the first unusable row, unless such rows are skipped."""
        if self.skip_missing or not is_unusable.any():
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
