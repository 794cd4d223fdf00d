"""The components that a row may take: those of its nearest segment, if the model has segments.

The query then has one value for the first component of the row's segment, one for the second, and
so on. Each value is a CASE on the segment, so the other segments' formulas are not evaluated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskclust.families.segments import Segments
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.sql.formulas import number, switch, total
from daskclust.sql.losses import Components, NumericLoss, category_losses, numeric_losses
from daskclust.sql.query import Query
from daskclust.sql.rows import LARGEST, Row


@dataclass(frozen=True)
class Candidates:
    """The components that the query scores, by segment. A model with no segments counts as one."""

    components: Components
    # This is the formula of the row's segment, or None if the model has no segments.
    segment: str | None
    # For each segment, these are the positions of its candidates among `components`.
    members: list[Array]
    # This is the loss of a candidate that the row's segment lacks. No real loss is as large.
    absent_loss: str

    def of_segment(self, formulas: Sequence[str]) -> str:
        """Of one formula for each segment, that of the row's."""
        if self.segment is None:
            return formulas[0]
        return switch(self.segment, enumerate(formulas))

    def of_components(self, formulas: Sequence[str], absent: str) -> list[str]:
        """Of one formula for each component, those of the row's first candidate, its second, ..."""
        if self.segment is None:
            return list(formulas)
        chosen = []
        for rank in range(max(map(len, self.members))):
            branches = [
                (segment, formulas[members[rank]])
                for segment, members in enumerate(self.members)
                if rank < len(members)
            ]
            chosen.append(switch(self.segment, branches, absent))
        return chosen

    def numeric_losses(self, query: Query, row: Row) -> list[NumericLoss]:
        """What the row's numbers cost in each of its candidates."""
        losses = numeric_losses(query, self.components, row.numbers)
        if self.segment is None:
            return losses
        # Only densities have segments, so every loss has a constant.
        constants = self.of_components([str(loss.constant) for loss in losses], self.absent_loss)
        distances = self.of_components([loss.distance for loss in losses], absent="0")
        return [NumericLoss(*pair) for pair in zip(constants, distances, strict=True)]

    def category_losses(self, row: Row) -> list[str]:
        """What the row's categories cost in each of its candidates."""
        return self.of_components(category_losses(self.components, row.levels), absent="0")

    def constants(self) -> list[str]:
        """What a complete row at the centre of each candidate costs."""
        return self.of_components(list(map(number, self.components.constants)), self.absent_loss)

    def least_constant(self) -> str:
        """The least of the `constants`."""
        constants = self.components.constants
        least = [constants[members].min(initial=LARGEST) for members in self.members]
        return self.of_segment(list(map(number, least)))


def define_candidates(
    query: Query, model: Model, row: Row, take_missing_cells: bool, needs_score: bool
) -> Candidates:
    """Define the row's segment, and choose the components to score.

    Unless the label `needs_score`, a segment that lies within one cluster needs none.
    """
    segments = _segments_in_use(model)
    segment_of_component = _segment_of_component(model)
    n_segments = int(segment_of_component.max()) + 1

    (weights,) = model.components.weights
    is_scored = np.ones(len(weights), bool)
    if model.family.scores_are_log_densities:
        is_scored = weights > 0  # A density of weight 0 takes no row.
    if not needs_score:
        for segment in range(n_segments):
            is_member = segment_of_component == segment
            if len(set(model.cluster_of_component[is_member])) == 1:
                is_scored[is_member] = False
    positions = np.flatnonzero(is_scored)

    nearest = None
    if segments is not None:
        centers = Components.of_segments(model, segments, take_missing_cells)
        nearest = _define_nearest(query, centers, row)
    return Candidates(
        components=Components.of_model(model, positions, take_missing_cells),
        segment=nearest,
        members=[np.flatnonzero(segment_of_component[positions] == j) for j in range(n_segments)],
        absent_loss=query.dialect.number_as_double(number(LARGEST)),
    )


def first_clusters(model: Model) -> Array:
    """The cluster of each segment's first component, which takes the row if all of them tie."""
    _, first_components = np.unique(_segment_of_component(model), return_index=True)
    return model.cluster_of_component[first_components]


def _segments_in_use(model: Model) -> Segments | None:
    """Under soft assignment, a row is shared among all the components."""
    return model.segments if model.family.is_hard else None


def _segment_of_component(model: Model) -> Array:
    segments = _segments_in_use(model)
    return np.zeros(model.components.k, int) if segments is None else segments.of_component


def _define_nearest(query: Query, centers: Components, row: Row) -> str:
    """The number of the nearest of the segments' centres. A tie goes to the first."""
    numeric = numeric_losses(query, centers, row.numbers)
    categorical = category_losses(centers, row.levels)
    distances = [
        query.define(f"to_segment{segment}", total([loss.formula, categorical[segment]]))
        for segment, loss in enumerate(numeric)
    ]
    least = query.define("to_nearest", query.least(distances))
    branches = [(distance, segment) for segment, distance in enumerate(distances)]
    return query.define("segment", switch(least, branches))
