"""Components in segments: a row first takes its nearest segment, and then its best component there.

The boundaries between segments are then exactly those of k-means, while a row's score still says
how well it fits the rows around it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import DTypeLike

from daskclust.kernels.row_groups import RowGroups, put_rows
from daskclust.kernels.scorer import Assignment, RowNumbers, Scorer
from daskclust.maths.records import SKIPPED, Array, ModelBatch, Moments, centers_only

if TYPE_CHECKING:
    from daskclust.families.base import Family


@dataclass(frozen=True)
class Segments:
    """The centre of each segment, and the segment of each component. Each has a component."""

    centers: Array
    of_component: Array

    @classmethod
    def none(cls) -> Self:
        """What stands for no segments where arrays are needed."""
        return cls(np.empty((0, 0)), np.empty(0, int))

    def unless_empty(self) -> Self | None:
        return self if len(self.centers) else None

    def with_more(self, centers: Array) -> Self:
        """These segments, and one more for each of some further components."""
        numbers = len(self.centers) + np.arange(len(centers))
        return type(self)(np.r_[self.centers, centers], np.r_[self.of_component, numbers])

    def scorer(self, family: "Family", models: ModelBatch, dtype: DTypeLike) -> Scorer:
        """Lay out one model of a family that has no segments itself."""
        members = [np.flatnonzero(self.of_component == j) for j in range(len(self.centers))]
        return _SegmentScorer(
            nearest=family.as_centers().scorer(centers_only(self.centers[None]), dtype),
            members=members,
            within=[family.scorer(models.clusters(own[None]), dtype) for own in members],
            whole=family.scorer(models, dtype),
        )


@dataclass(frozen=True)
class _SegmentScorer(Scorer):
    """See `Scorer` for what each method does. A margin is that within the row's segment."""

    nearest: Scorer
    # The components of each segment, and their scorer.
    members: list[Array]
    within: list[Scorer]
    # The scorer of all the components, which sums the rows.
    whole: Scorer

    def part(self, which: slice) -> Self:
        return self  # It holds one model.

    def assign(self, X: Array, with_margins: bool = False, shares: bool = False) -> Assignment:
        groups = RowGroups.of(self.nearest.assign(X).labels[0], len(self.within))
        assignment = Assignment.empty(1, len(X), 0, with_margins)
        assignment.labels.fill(SKIPPED)
        assignment.scores.fill(np.nan)
        for segment, scorer in enumerate(self.within):
            rows = groups.rows_of(segment)
            if len(rows):
                part = scorer.assign(X.take(rows, axis=0), with_margins)
                put_rows(part, rows, self.members[segment], assignment)
        return assignment

    def accumulate(
        self,
        X: Array,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        return self.whole.accumulate(X, row_numbers, assignment, kept, n_trimmed)

    def completed(self, X: Array, labels: Array) -> Array:
        return self.whole.completed(X, labels)
