"""Steps for many starts on rows in memory, of which fewer and fewer stay in."""

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import Run, begin, concentrate, momentum
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import Array, ModelBatch
from daskclust.methods.starts.optima import distinct, elite, promising

GROUP_COST = (
    1e7  # of one step of the starts that share a thread; below it, the interpreter is the limit
)
MOMENTUM_ROWS = 4000  # on fewer, steps reach a fixed point before momentum could help
SAMPLE_TOL = 3e-5  # a start on a sample has come near enough to its optimum to be compared
FINALISTS = 3  # optima that are compared on the pilot
TRIAL_STEPS = 4  # after which the best of them is clear
POLISH_TOL = 1e-6  # smaller gains on a sample only fit its noise


def race(
    rows: InMemoryRows,
    starts: ModelBatch,
    family: Family,
    known: ModelBatch | None = None,
    rough: InMemoryRows | None = None,
) -> Run:
    """Give every start a few steps, then the better half more, and so on until the best have all that they need.

    On a sample, a start that falls back to a `known` optimum would win the early rounds, and teach nothing.
    """
    tol = family.tuning.tol if rows.complete else SAMPLE_TOL
    tol = 0.0 if rows.complete and len(rows) <= family.tuning.fixed_point_rows else tol
    rough = rough or rows
    stages = [(rough, 8), (rows, 50)] if rough is rows else [(rough, 8), (rows, 3), (rows, 40)]
    run, here = _steps(rough, starts, family, 3, tol), rough
    for there, max_iter in stages:
        count = -(-len(run) // 2)
        run = distinct(run, count) if here.complete else promising(run, count, known, here, family)
        run, here = (
            _steps(there, run if there is here else run.proposal, family, max_iter, tol),
            there,
        )
    return elite(run, rows, family)


def polish(rows: InMemoryRows, models: ModelBatch, family: Family, work: float) -> Run:
    """Take the best of `models` to its optimum on more rows than the search had, as far as `work` goes."""
    steps = int(work / rows.cost(models.k, family))
    run = _steps(rows, models[: max(steps // 2, 1)], family, 1, 0.0)
    run = _steps(rows, promising(run, FINALISTS, None, rows, family), family, TRIAL_STEPS, 0.0)
    max_iter, tol = min(max(steps, 2 * TRIAL_STEPS), 500), 1e-12 if rows.complete else POLISH_TOL
    return _steps(rows, promising(run, 1, None, rows, family), family, max_iter, tol)


def _steps(
    rows: InMemoryRows, batch: ModelBatch | Run, family: Family, max_iter: int, tol: float
) -> Run:
    """Concentrate, in groups that share the cores. Their number follows from the cost of a step alone."""
    k = batch.k if isinstance(batch, ModelBatch) else batch.models.k
    count = int(np.clip(len(batch) * rows.cost(k, family) // GROUP_COST // 2 * 2, 1, len(batch)))
    accelerate = momentum(family) if len(rows) >= MOMENTUM_ROWS else None

    def work(at: Array) -> Run:
        run = begin(rows, batch[at], family) if isinstance(batch, ModelBatch) else batch[at]
        return concentrate(rows, run, family, max_iter, tol, accelerate)

    return Run.join(parallel_map(work, np.array_split(np.arange(len(batch)), count)))
