"""The fitting loop on a batch of rows together with the sums of the earlier ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskclust.engine.concentration import Evaluator, Run, begin, concentrate, mark_converged
from daskclust.families.base import Family
from daskclust.maths.records import Array, Evaluation, ModelBatch, Moments
from daskclust.model.model import Model
from daskclust.pipeline.objective import require_optimum
from daskclust.pipeline.update_batch import RowBatch
from daskclust.pipeline.update_cut import BatchCut, batch_cut, trims_batches

# This stands for tol="auto". Smaller gains only fit the noise of one batch.
TOL = 1e-4

# This gives the moments that the earlier rows would have under any model.
EarlierMoments = Callable[[ModelBatch], Moments]


class Updated(NamedTuple):
    """A model after a batch, the run that led to it, and its new threshold."""

    model: Model
    run: Run
    threshold: float
    # The clusters that have lost their earlier rows to others, and now hold new ones.
    refilled: Sequence[int] = ()


@dataclass(frozen=True)
class BatchSteps:
    """Steps on a batch. They are taken on its pilot, and summed up on all of it."""

    model: Model
    batch: RowBatch
    family: Family

    @cached_property
    def first_cut(self) -> BatchCut:
        """The batch's cut under the model as it was."""
        return self._cut(self.model.components)

    @cached_property
    def start(self) -> ModelBatch:
        """The model's components, which trim the share of the batch that is below `first_cut`."""
        return replace(self.model.components, alpha=np.array([self.first_cut.share]))

    def begin(self, start: ModelBatch, earlier: EarlierMoments) -> Run:
        return begin(self._pilot(start, earlier), start, self.family)

    def converge(self, run: Run, earlier: EarlierMoments) -> Run:
        """Take steps, unless the update that `run` proposes is already too small to check."""
        parameters = self.model.parameters
        tol = TOL if parameters.tol == "auto" else parameters.tol
        run = mark_converged(run, self.family, tol)
        rows = self._pilot(run.models, earlier)
        return concentrate(rows, run, self.family, parameters.max_iter, tol)

    def finished(self, run: Run, earlier: EarlierMoments) -> tuple[Run, float]:
        """`run` with the sums of the whole batch, and the threshold at which that was trimmed."""
        # Rows that have drawn a cluster to themselves are no longer among the worst.
        cut = self.first_cut if run.models is self.start else self._cut(run.models)
        data = self.batch.beyond_pilot
        if data is not None or cut.share != run.models.alpha[0]:
            rows = _WithEarlierRows(self.batch.rows if data is None else data.all_rows, earlier)
            models = replace(run.models, alpha=np.array([cut.share]))
            run = replace(run, models=models, evaluation=rows.evaluate(models, self.family))
        require_optimum(run, self.family)
        return run, cut.score

    def _cut(self, models: ModelBatch) -> BatchCut:
        if not trims_batches(self.model):
            return BatchCut(-np.inf, 0.0)
        rows = self.batch.rows
        scores = self.family.scorer(models, rows.values.dtype).assign(rows.values).scores[0]
        return batch_cut(self.model, scores, rows.weights)

    def _pilot(self, models: ModelBatch, earlier: EarlierMoments) -> Evaluator:
        return _WithEarlierRows(self.batch.rows_to_trim(models.alpha[0]), earlier)


@dataclass(frozen=True)
class _WithEarlierRows(Evaluator):
    batch: Evaluator
    earlier: EarlierMoments

    def evaluate(self, models: ModelBatch, family: Family, last: Run | None = None) -> Evaluation:
        evaluation = self.batch.evaluate(models, family)
        return replace(evaluation, moments=evaluation.moments + self.earlier(models))

    def worst_rows(self, model: ModelBatch, family: Family, count: int) -> Array:
        return self.batch.worst_rows(model, family, count)
