"""The fitting loop on a batch of rows together with the sums of the earlier ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from daskclust.engine.concentration import Evaluator, Run, converge
from daskclust.engine.data import FitData
from daskclust.families.base import Family
from daskclust.maths.records import Array, Evaluation, ModelBatch, Moments
from daskclust.model.model import Model
from daskclust.pipeline.objective import require_optimum

# Smaller gains only fit the noise of one batch.
TOL = 1e-4

# This gives the moments that the earlier rows would have under any model.
EarlierMoments = Callable[[ModelBatch], Moments]


class Updated(NamedTuple):
    """A model after a batch, and the run that led to it."""

    model: Model
    run: Run


@dataclass(frozen=True)
class BatchSteps:
    """Steps on a batch. They are taken on its pilot, and summed up on all of it."""

    data: FitData
    earlier: EarlierMoments
    family: Family
    max_iter: int

    def converge(self, start: ModelBatch) -> Run:
        rows = _WithEarlierRows(self.data.pilot_rows(start.alpha[0]), self.earlier)
        return converge(rows, start, self.family, self.max_iter, TOL)

    def on_whole_batch(self, run: Run) -> Run:
        """`run`, with the sums of the whole batch, if the pilot was only a part of it."""
        if self.data.pilot.level:
            rows = _WithEarlierRows(self.data.all_rows, self.earlier)
            run = replace(run, evaluation=rows.evaluate(run.models, self.family))
        require_optimum(run, self.family)
        return run


@dataclass(frozen=True)
class _WithEarlierRows(Evaluator):
    batch: Evaluator
    earlier: EarlierMoments

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        evaluation = self.batch.evaluate(models, family)
        return replace(evaluation, moments=evaluation.moments + self.earlier(models))

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        return self.batch.worst_rows(model, family, count)
