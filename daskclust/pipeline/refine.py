"""From a start to an optimum of all the rows, with figures that are exact."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.concentration import (
    Evaluator,
    Run,
    begin,
    begin_after_search,
    concentrate,
    judged,
    with_exact_figures,
)
from daskclust.engine.data import FitData
from daskclust.engine.leaps import Leaps
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch
from daskclust.methods.starts.many_starts import search_again
from daskclust.pipeline.checkpoint import Checkpoint
from daskclust.pipeline.plan import EARLY_STEPS, Plan


def refine(data: FitData, start: ModelBatch, plan: Plan, checkpoint: Checkpoint) -> Run:
    """Step until no update gains `tol`. The checkpoint is kept after every pass."""
    problem, listener = plan.problem, callbacks.get()
    family, tol, in_memory = problem.family, problem.budget.tol, plan.steps == "in memory"
    leaps = (
        Leaps(data.all_rows, family, tol, data.seed, plan.searched)
        if plan.steps == "by leaps"
        else None
    )
    rows = leaps or _exact_rows(data, plan)

    def first_step() -> Run:
        if plan.ends_with_update:
            run = begin_after_search(rows, start, family, tol)
        else:
            run = begin(rows, start, family, hard=_is_from_centers(start, plan))
        require_optimum(run, family, is_fitted=not problem.tree)
        return _first_leap(data, leaps, run, plan) if leaps else run

    def after_step(run: Run) -> None:
        require_optimum(run, family)
        if not in_memory or (run.converged | (run.n_iter >= plan.max_iter)).all():
            checkpoint.keep("steps", run)
            if len(run) == 1:
                listener.objective(family.objective_sign * run.objective[0])

    listener.phase("step")
    run = checkpoint.stage("steps", Run, first_step)
    step = partial(
        concentrate, rows, accelerate=leaps.accelerate if leaps else None, after_step=after_step
    )
    if plan.late_tol and plan.max_iter > EARLY_STEPS:
        run = step(run, family, EARLY_STEPS, tol)
        if (
            run.n_iter.max() == EARLY_STEPS
        ):  # a resumed run may be past it, with a leap for its proposal
            run = judged(run, family, plan.late_tol)
        tol = plan.late_tol
    run = step(run, family, plan.max_iter, tol)
    if not run.evaluation.exact.all():
        after_step(run := with_exact_figures(data.all_rows, run, family))
    return run


def finish(data: FitData, run: Run, plan: Plan) -> Run:
    """One refined model as it is reported: the largest cluster first, unless the numbers were given."""
    family, scanned = plan.problem.family, data.scanned
    # The pilot lacks the rows of weight zero, which count among the trimmed all the same.
    lacks_rows = plan.steps == "in memory" and scanned.n_usable + scanned.n_skipped < scanned.n_rows
    for _ in range(run.models.k if plan.problem.given is None and not plan.problem.tree else 0):
        if ((order := run.by_size()) == np.arange(run.models.k)).all():
            break
        last, run = run, run.clusters(order)
        # Ties go to the lower number, and a mixture's rounding follows the order: either can move rows.
        if run.evaluation.moments.ties.any() or not family.is_hard:
            run = replace(
                run, evaluation=_exact_rows(data, plan).evaluate(run.models, family, last)
            )
    if lacks_rows:
        run = replace(run, evaluation=data.all_rows.evaluate(run.models, family))
    if (
        not data.passes.has_verified
    ):  # labels will be read from the source, so it must be repeatable
        data.passes.reduce(len)
    return run


def _exact_rows(data: FitData, plan: Plan) -> Evaluator:
    return data.pilot_rows() if plan.steps == "in memory" else data.all_rows


def _is_from_centers(start: ModelBatch, plan: Plan) -> bool:
    """Whether the start is still only centres, which assign their first rows as trimmed k-means would."""
    if (given := plan.problem.given) is None:
        return not plan.searched and not plan.problem.tree
    return not given.shapes.size and np.array_equal(given.centers, start.centers)


def _first_leap(data: FitData, leaps: Leaps, run: Run, plan: Plan) -> Run:
    """A leap; or in its place a second search, if the first pass has found rows that need one."""
    may_search = plan.searched and len(run) == 1 and plan.problem.budget.n_starts is None
    better = search_again(data, leaps.sample(run), run.models, plan.problem) if may_search else None
    return leaps.accelerate(None, run) if better is None else leaps.propose(run, better)


def require_optimum(run: Run, family: Family, is_fitted: bool = True) -> None:
    """Raise a ValueError if the objective on all the rows has overflowed, or has no maximum."""
    if not (np.abs(run.objective) < 1e305).all():
        raise ValueError(
            Message(
                "Some kept rows are so far away that their squared distances overflow float64. "
                "Trim them with a larger ",
                Parameter("alpha"),
                ", or turn such fill values into NaN and use ",
                Parameter("missing", "skip"),
                ".",
            )
        )
    if is_fitted:
        family.require_optimum(run.evaluation.moments)
