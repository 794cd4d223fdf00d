"""What a fitted model says of each row of a chunk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.algorithms.scan import describe_bad_value
from daskclust.execution.chunks import BadRow, Chunk
from daskclust.families.base import Family
from daskclust.kernels.gaps import rows_with_gaps, squares_over_cells
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.maths.records import NO_ROW, SKIPPED, TRIMMED, Array, Models

TABLE = np.dtype([("label", np.int32), ("score", np.float64)])


@dataclass(frozen=True)
class Predictor:
    """One model, small enough to travel to the workers."""

    family: Family
    models: Models
    scorer: Scorer
    threshold: float
    skip_missing: bool
    names: list[str] | None
    cut_row: int = NO_ROW  # of the rows that score exactly the threshold, later ones are trimmed
    skip_blank: bool = False  # rows with no value at all are skipped even without `skip_missing`

    def assign(self, values: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        found = self.scorer.assign(values, gaps, shares)
        self._check(values, found.labels[0] == SKIPPED)
        return found

    def clusters_of(self, components: Any) -> Any:
        """The cluster to which each of the family's components belongs."""
        return components

    def table(self, chunk: Chunk) -> Array:
        table = np.empty(len(chunk), TABLE)
        table["label"], table["score"] = self._label(chunk)
        return table

    def labels(self, chunk: Chunk) -> Array:
        return self._label(chunk)[0]

    def scores(self, chunk: Chunk) -> Array:
        return self.assign(chunk.values).scores[0]

    def distances(self, chunk: Chunk) -> Array:
        """Euclidean distances to every centre, in scaled units; over its own cells for a row with gaps."""
        values, centers, scale = chunk.values, self.models.centers[0], self.family.scale
        incomplete = ~np.isfinite(values).all(axis=1)
        self._check(values, incomplete)
        distances = cdist(values, centers, "euclidean", w=(1 / scale) ** 2)
        distances[incomplete] = np.nan
        if self.family.missing_shares is not None:
            at = rows_with_gaps(values)
            distances[at] = np.sqrt(squares_over_cells(values[at], centers, scale))
        return distances

    def posteriors(self, chunk: Chunk) -> Array:
        """Needs a family with soft assignment."""
        found = self.assign(chunk.values, shares=True)
        found.shares[found.labels == SKIPPED] = np.nan
        return found.shares[0]

    @np.errstate(over="ignore")
    def mahalanobis(self, chunk: Chunk, peak_scores: Array) -> Array:
        """Needs a family with hard assignment."""
        found = self.assign(chunk.values)
        return 2 * np.maximum(peak_scores[found.labels[0]] - found.scores[0], 0)

    def discriminant_factors(self, chunk: Chunk) -> Array:
        found = self.assign(chunk.values, gaps=True)
        (scores,), (gaps,) = found.scores, found.gaps
        return np.where(scores >= self.threshold, -gaps, scores - self.threshold)

    def _check(self, values: Array, unusable: Any) -> None:
        if self.skip_blank and unusable.any():
            unusable = unusable & ~np.isnan(values).all(axis=1)
        if not self.skip_missing and unusable.any():
            i = int(unusable.argmax())
            column = int(np.isfinite(values[i]).argmin())
            raise BadRow(
                i, describe_bad_value(values[i, column], self.names[column] if self.names else column)
            )

    def _label(self, chunk: Chunk) -> tuple[Array, Array]:
        found = self.assign(chunk.values)
        (labels,), (scores,) = found.labels, found.scores
        later = slice(chunk.last_position(self.cut_row) + 1, None)
        labels[scores < self.threshold] = TRIMMED
        labels[later][scores[later] == self.threshold] = TRIMMED
        return labels, scores
