"""Whether a batch has drifted so far that a model should not take it in unasked.

A model that trims is judged by the share of the batch that it would trim. One that does not is
judged by the rows' distances, since there a single wild row can carry a centre off. Every row is
scored unless a sample is given, which could miss that one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import log, sqrt
from typing import Self

import numpy as np

from daskclust.execution import graph
from daskclust.execution.chunks import Block, Chunk, Numbering
from daskclust.execution.rowwise import row_output
from daskclust.execution.sources import Output, Source
from daskclust.explain.chance import SampleShares, share_changes
from daskclust.maths.records import HUGE, SKIPPED, Array
from daskclust.maths.sparse_rows import Rows
from daskclust.model.model import Model
from daskclust.model.predictor import AssignmentKind, Predictor

# A batch has drifted far if the share of outliers in it is this much above the fit's.
FAR_RISE = 0.15
# It has also if its rows lie this many times as far from their centres as the fitted ones.
FAR_FACTOR = 3.0
# A smaller batch is filled up with ordinary rows, so that one somewhat remote row does not decide.
FEWEST_AVERAGED = 30


def far_drift(model: Model, rows: Source | Rows) -> str | None:
    """A sentence on how the `rows`, from `rows_for`, have drifted far; or None if they have not.

    They may also be a sample that has been read already, which spares a pass.
    """
    # A model with no k leaves far rows out of an update, even if it has no threshold.
    lowest_kept = max(model.cut.score, model.far_limit)
    if lowest_kept > -np.inf:
        return _many_outliers(model, rows, lowest_kept)
    return _great_distances(model, rows)


def _predictor(model: Model, rows: Source | Rows, assignment: AssignmentKind = None) -> Predictor:
    if isinstance(rows, Source):
        return Predictor.of(model, rows, assignment)
    return Predictor.of_sample(model, rows, assignment)


def _many_outliers(model: Model, rows: Source | Rows, lowest_kept: float) -> str | None:
    are_outliers = partial(_are_below, _predictor(model, rows), lowest_kept)
    outliers = _total(are_outliers, rows)
    if not outliers.n_rows:
        return None
    before = SampleShares(model.cut.n_trimmed / model.counts.n_fitted, model.counts.n_fitted)
    now = SampleShares(outliers.total / outliers.n_rows, outliers.n_rows)
    if now.shares <= before.shares + FAR_RISE or share_changes(before, now) <= 0:
        return None
    return f"{now.shares:.1%} of its rows fit no cluster, against {before.shares:.1%} so far."


def _are_below(predictor: Predictor, lowest_kept: float, chunk: Chunk) -> Array:
    """1 for a row that scores below `lowest_kept`, 0 for another, and NaN for a skipped one."""
    assignment = predictor.assign(chunk.values)
    return np.where(assignment.labels[0] == SKIPPED, np.nan, assignment.scores[0] < lowest_kept)


def _great_distances(model: Model, rows: Source | Rows) -> str | None:
    measure: Callable[[Chunk], Array]
    if model.parameters.covariance is None:
        measure = partial(_squared_distances, _predictor(model, rows))
        usual = model.figures["inertia"] / model.sizes.sum()
    else:
        measure = _predictor(model, rows, "hard").mahalanobis
        usual = _usual_mahalanobis(model)
    squares = _total(measure, rows)
    n_added = max(FEWEST_AVERAGED - squares.n_rows, 0)
    mean_square = (squares.total + n_added * usual) / (squares.n_rows + n_added)
    # If the fitted rows all lay on their centres, there is no distance with which to compare.
    if not usual or mean_square <= FAR_FACTOR**2 * usual:
        return None
    factor = sqrt(squares.total / squares.n_rows / usual)
    return f"its rows lie {factor:.3g} times as far from their centres as those so far."


def _squared_distances(predictor: Predictor, chunk: Chunk) -> Array:
    return -predictor.assign(chunk.values).scores[0]


def _usual_mahalanobis(model: Model) -> float:
    """The mean over the fitted rows is 1 for each number, and at most 2 log(levels) a category."""
    schema = model.schema
    counted = [category for category in schema.categories if category.counted]
    of_categories = sum(2 * category.weight * log(len(category.shares)) for category in counted)
    return len(schema.varying) + of_categories


@dataclass(frozen=True)
class _Total:
    """The sum of a number over the rows that are not skipped."""

    total: float
    n_rows: int

    def __add__(self, other: Self) -> Self:
        return type(self)(self.total + other.total, self.n_rows + other.n_rows)


def _total(measure: Callable[[Chunk], Array], rows: Source | Rows) -> _Total:
    if not isinstance(rows, Source):
        return _total_of(measure(Chunk(rows, None, Numbering((0,)))))
    output = row_output(rows, measure, "measure", float)
    return graph.run(_total_of_block, output, *rows.block_jobs())


def _total_of_block(output: Output, block: Block, number: int) -> _Total:
    return _total_of(output.compute(block, number))


def _total_of(values: Array) -> _Total:
    known = values[~np.isnan(values)]
    return _Total(float(known.clip(max=HUGE).sum()), len(known))
