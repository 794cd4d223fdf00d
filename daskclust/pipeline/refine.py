"""The refine stage: from a start to an optimum of all the rows, and its exact statistics."""

from dataclasses import replace

import numpy as np

from daskclust.engine.concentration import (
    Evaluator,
    Run,
    begin,
    begin_from_update,
    concentrate,
    mark_converged,
    with_exact_figures,
)
from daskclust.engine.data import FitData
from daskclust.engine.leaps import Leaps
from daskclust.execution.callbacks import callbacks
from daskclust.maths.records import ModelBatch
from daskclust.methods.problem import Start
from daskclust.pipeline.checkpoint import Checkpoint
from daskclust.pipeline.objective import require_optimum
from daskclust.pipeline.plan import EARLY_STEPS, Plan, Steps


class Refinement:
    """The steps on all the rows. `run` is their state, which is kept after each pass."""

    run: Run

    def __init__(self, data: FitData, plan: Plan, start: Start, checkpoint: Checkpoint) -> None:
        self.data = data
        self.plan = plan
        self.start = start
        self.checkpoint = checkpoint
        self.problem = start.settled(plan.problem)
        self.family = self.problem.family
        self.tol = self.problem.budget.tol
        self.leaps = None
        if plan.steps is Steps.BY_LEAPS:
            self.leaps = Leaps(data.all_rows, self.family, self.tol, data.seed, plan.is_searched)
        self._rows = self.leaps or self._exact_rows()
        callbacks.get().phase("step")

    def resume(self) -> bool:
        """Go on from the checkpoint's steps. Returns whether it has any."""
        run = self.checkpoint.find("steps", Run)
        if run is not None:
            self.run = run
        return run is not None

    def take_first_step(self) -> None:
        """Evaluate the start on all the rows."""
        models = self.start.models
        if self.plan.ends_with_update:
            self.run = begin_from_update(self._rows, models, self.family, self.tol)
        else:
            self.run = begin(self._rows, models, self.family, hard=self._starts_from_centers())
        require_optimum(self.run, self.family)

    def propose(self, better_start: ModelBatch | None) -> None:
        """Choose what the second step tries: a better start if there is one, or else a leap."""
        if self.leaps is not None and better_start is not None:
            self.run = self.leaps.propose(self.run, better_start)
        elif self.leaps is not None:
            self.run = self.leaps.accelerate(None, self.run)
        self.checkpoint.keep("steps", self.run)

    def converge(self) -> None:
        """Step until no update gains more than the tolerance."""
        late_tol = self.plan.late_tol
        if late_tol and self.plan.max_iter > EARLY_STEPS:
            self._step(EARLY_STEPS, self.tol)
            # A resumed run may be past this step, with a leap as its proposal.
            if self.run.n_iter.max() == EARLY_STEPS:
                self.run = mark_converged(self.run, self.family, late_tol)
            self._step(self.plan.max_iter, late_tol)
        else:
            self._step(self.plan.max_iter, self.tol)
        if not self.run.evaluation.exact.all():
            self.run = with_exact_figures(self.data.all_rows, self.run, self.family)
            self._after_step(self.run)

    def numbered_by_size(self, run: Run) -> Run:
        """The run of one model with its largest cluster first, unless the numbers were given."""
        if self.problem.given is not None:
            return run
        unchanged = np.arange(run.models.k)
        for _ in range(run.models.k):
            order = run.by_size()
            if (order == unchanged).all():
                break
            last = run
            run = run.clusters(order)
            # Ties go to the lower number, and a mixture's rounding follows the order. Either can
            # move rows, and so change the sizes again.
            if run.evaluation.moments.ties.any() or not self.family.is_hard:
                evaluation = self._exact_rows().evaluate(run.models, self.family, last)
                run = replace(run, evaluation=evaluation)
        return run

    def _step(self, max_iter: int, tol: float) -> None:
        accelerate = None if self.leaps is None else self.leaps.accelerate
        self.run = concentrate(
            self._rows, self.run, self.family, max_iter, tol, accelerate, self._after_step
        )

    def _after_step(self, run: Run) -> None:
        require_optimum(run, self.family)
        has_ended = (run.converged | (run.n_iter >= self.plan.max_iter)).all()
        # A step in memory takes less time than writing the checkpoint would.
        if self.plan.steps is Steps.IN_MEMORY and not has_ended:
            return
        self.checkpoint.keep("steps", run)
        if len(run) == 1:
            callbacks.get().objective(self.family.objective_sign * run.objective[0])

    def _exact_rows(self) -> Evaluator:
        if self.plan.steps is Steps.IN_MEMORY:
            return self.data.pilot_rows()
        return self.data.all_rows

    def _starts_from_centers(self) -> bool:
        """Whether the start is only centres, which first assign rows as trimmed k-means would."""
        given = self.problem.given
        if given is None:
            return not self.plan.is_searched
        return not given.shapes.size and np.array_equal(given.centers, self.start.models.centers)
