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
from daskclust.kernels.gaps import rows_with_gaps, squares_over_cells
from daskclust.kernels.nearest import NearestCenters
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import NO_ROW, SKIPPED, TRIMMED, Array, ModelBatch, sum_by
from daskclust.model.model import Model

TABLE = np.dtype([("label", np.int32), ("score", np.float64)])
TABLE_VALUES = 2**20  # of rows by clusters, in memory at once


@dataclass(frozen=True)
class Predictor:
    """As much of a model as the workers need."""

    family: Family
    models: ModelBatch
    scorer: Scorer
    threshold: float  # without the offset
    skip_missing: bool
    names: list[str]  # of the columns of a chunk, if they have any
    clusters: Array | None  # of the components, if the model merges them
    cut_row: int  # of the rows that score exactly the threshold, later ones are trimmed
    offset: float  # added to the scores that are reported
    remoteness: Array | None  # taken from them, for each component
    lowest_kept: float  # the threshold of the fit, even where nothing is to be trimmed
    skip_blank: bool  # rows with no value at all are skipped even without `skip_missing`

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
        schema, dtype = model.schema, source.layout.row_dtype
        if family is None or family is model.family:
            family, scorer = model.family, model.scorer(dtype)
        else:
            with one_blas_thread():
                scorer = family.scorer(model.components, dtype)
        return cls(
            family,
            model.components,
            scorer,
            threshold=model.cut.score if trim else -np.inf,
            skip_missing=model.parameters.missing != "raise",
            names=[schema.names[a] for a in schema.varying] if schema.names else [],
            clusters=model.clusters,
            cut_row=model.cut.row if fitted and trim else NO_ROW,
            offset=model.offset,
            remoteness=model.remoteness,
            lowest_kept=model.cut.score,
            skip_blank=source.has_blank_rows,
        )

    def assign(self, values: Array, gaps: bool = False) -> Assignment:
        found = self.scorer.assign(values, gaps)
        self._check(values, found.labels[0] == SKIPPED)
        return found

    def clusters_of(self, components: Any) -> Any:
        """The cluster to which each of the family's components belongs."""
        if self.clusters is None:
            return components
        return np.append(self.clusters, np.array([SKIPPED, TRIMMED], self.clusters.dtype))[
            components
        ]

    def table(self, chunk: Chunk) -> Array:
        table = np.empty(len(chunk), TABLE)
        table["score"] = self._reported(found := self.assign(chunk.values))
        table["label"] = self._label(chunk, found)
        return table

    def labels(self, chunk: Chunk) -> Array:
        return self._label(chunk, self.assign(chunk.values))

    def scores(self, chunk: Chunk) -> Array:
        return self._reported(self.assign(chunk.values))

    def distances(self, chunk: Chunk) -> Array:
        """To every centre, in scaled units and over the cells that a row has; or one minus the cosine."""
        self._check(chunk.values, ~np.isfinite(chunk.values).all(axis=1))
        return self._distances(chunk.values)

    def nearest(self, chunk: Chunk, n: int, finder: NearestCenters | None) -> Array:
        """The labels of the n nearest centres, and beside them their `distances`."""
        values, both = chunk.values, np.empty((len(chunk), 2 * n))
        labels, distances = both[:, :n], both[:, n:]
        unsettled: Any = ~np.isfinite(values).all(axis=1)
        self._check(values, unsettled)
        if finder is None:
            unsettled[:] = True
        else:
            labels[:], squares = finder.find(self.family.embedded(values))
            distances[:] = squares if self.family.unit_length else np.sqrt(squares)
            unsettled |= labels[:, -1] == SKIPPED
        rest, size = np.flatnonzero(unsettled), max(TABLE_VALUES // self.models.k, 1)
        for at in (rest[start : start + size] for start in range(0, len(rest), size)):
            table = self._distances(values[at])
            order = table.argsort(axis=1, kind="stable")[:, :n]
            distances[at] = np.take_along_axis(table, order, axis=1)
            labels[at] = np.where(np.isnan(distances[at]), SKIPPED, order)
        return both

    def posteriors(self, chunk: Chunk) -> Array:
        """Of each cluster. Needs a family with soft assignment."""
        k, clusters = self.models.k, self.clusters
        posteriors = np.empty((len(chunk), k if clusters is None else clusters.max() + 1))
        for start in range(0, len(chunk), size := max(TABLE_VALUES // k, 1)):
            found = self.scorer.assign(chunk.values[start : start + size], shares=True)
            found.shares[found.labels == SKIPPED] = np.nan
            shares = found.shares[0]
            posteriors[start : start + size] = (
                shares if clusters is None else sum_by(clusters, shares.T).T
            )
        self._check(chunk.values, np.isnan(posteriors[:, 0]))
        return posteriors

    @np.errstate(over="ignore")
    def mahalanobis(self, chunk: Chunk) -> Array:
        """Needs a family with hard assignment."""
        found = self.assign(chunk.values)
        return 2 * np.maximum(
            self.family.peak_scores(self.models)[0, found.labels[0]] - found.scores[0], 0
        )

    @np.errstate(divide="ignore")
    def discriminant_factors(self, chunk: Chunk) -> Array:
        found = self.assign(chunk.values, gaps=True)
        (scores,), (gaps,) = found.scores, found.gaps
        if self.clusters is not None:  # the decision is between whole clusters, not components
            soft = replace(
                self, scorer=self.family.softened().scorer(self.models, chunk.values.dtype)
            )
            second, best = np.sort(np.c_[np.zeros(len(chunk)), soft.posteriors(chunk)], axis=1)[
                :, -2:
            ].T
            gaps = np.log(best / second)
        return np.where(scores >= self.threshold, -gaps, scores - self.threshold)

    def _distances(self, values: Array) -> Array:
        centers, scale = self.models.centers[0], self.family.scale
        incomplete = ~np.isfinite(values).all(axis=1)
        values = self.family.embedded(values)
        distances = cdist(values, centers, "euclidean", w=(1 / scale) ** 2)
        distances[incomplete] = np.nan
        if self.family.missing_shares is not None:
            at = rows_with_gaps(values)
            distances[at] = np.sqrt(squares_over_cells(values[at], centers, scale))
        return distances**2 if self.family.unit_length else distances

    def _check(self, values: Array, unusable: Any) -> None:
        if self.skip_blank and unusable.any():
            unusable = unusable & ~np.isnan(values).all(axis=1)
        if not self.skip_missing and unusable.any():
            i = int(unusable.argmax())
            column = int(np.isfinite(values[i]).argmin())
            name = self.names[column] if column < len(self.names) else column
            raise BadRow(i, describe_bad_value(values[i, column], name))

    def _reported(self, found: Assignment) -> Array:
        """A trimmed row loses as much as any kept one can, so that it still ranks below them all."""
        scores, lost = found.scores[0], self.remoteness
        if lost is None:
            return scores + self.offset
        lost = np.where(scores < self.lowest_kept, lost.max(), lost[found.labels[0].clip(0)])
        return scores + self.offset - lost

    def _label(self, chunk: Chunk, found: Assignment) -> Array:
        (labels,), (scores,) = found.labels, found.scores
        later = slice(chunk.last_position(self.cut_row) + 1, None)
        labels[scores < self.threshold] = TRIMMED
        labels[later][scores[later] == self.threshold] = TRIMMED
        return self.clusters_of(labels)
