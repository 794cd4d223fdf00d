"""Steps for many starts on rows in memory, in which fewer and fewer of the starts stay."""

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import Run, begin, concentrate, momentum
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import Array, ModelBatch
from daskclust.methods.starts.optima import best_distinct, elite, most_promising
from daskclust.methods.starts.strata import Samples

# The starts that share a thread must cost this much a step, or the interpreter is the limit.
GROUP_COST = 1e7
# On fewer rows than this, steps reach a fixed point before momentum could help.
MOMENTUM_ROWS = 4000
# At this gain, a start on a sample is near enough to its optimum to be compared with others.
SAMPLE_TOL = 3e-5
# The finalists of a race take at most this many steps on a fine sample.
FINE_STEPS = 40
# Polishing compares this many optima.
N_FINALISTS = 3
# After this many steps it is clear which of the finalists is best.
FINALIST_STEPS = 4
# The winner gets at most this many steps, however cheap they are.
MOST_POLISH_STEPS = 500
# Polishing on a sample ends at this gain, since smaller ones only fit the sample's noise.
POLISH_TOL = 1e-6


def race(
    samples: Samples,
    starts: ModelBatch,
    family: Family,
    known: ModelBatch | None = None,
    fine_steps: int = FINE_STEPS,
) -> Run:
    """Give every start a few steps, then the better half more, and so on. Return the best optima.

    On a sample, a start that falls back to a `known` optimum is dropped. It would win the early
    stages, and teach nothing.
    """
    rough, fine = samples
    tol = _race_tol(fine, family)

    def better_half(run: Run, rows: InMemoryRows) -> Run:
        count = (len(run) + 1) // 2
        if rows.complete:
            return best_distinct(run, count)
        return most_promising(run, count, rows, family, known)

    # A run counts its steps, so `max_iter` includes those that it has had on the same rows.
    run = _step(rough, starts, family, max_iter=3, tol=tol)
    run = _step(rough, better_half(run, rough), family, max_iter=8, tol=tol)
    if samples.is_single:
        run = _step(fine, better_half(run, fine), family, max_iter=50, tol=tol)
    else:
        run = _step(fine, better_half(run, rough).proposal, family, max_iter=3, tol=tol)
        run = _step(fine, better_half(run, fine), family, fine_steps, tol)
    return elite(run, fine, family)


def finish(samples: Samples, starts: ModelBatch, family: Family) -> Run:
    """Step every start to its optimum. Unlike a race, this shows how many of them end alike."""
    tol = _race_tol(samples.fine, family)
    if not samples.is_single:
        starts = _step(samples.rough, starts, family, max_iter=8, tol=tol).proposal
    return _step(samples.fine, starts, family, max_iter=50, tol=tol)


def _race_tol(rows: InMemoryRows, family: Family) -> float:
    """Return the gain at which a start has converged on these rows."""
    if not rows.complete:
        return SAMPLE_TOL
    if len(rows) <= family.tuning.fixed_point_rows:
        return 0.0
    return family.tuning.tol


def polish(rows: InMemoryRows, models: ModelBatch, family: Family, work: float) -> Run:
    """Take the best of `models` to its optimum on more rows than the search had.

    `work` limits the models that are compared, and the steps of the best.
    """
    affordable_steps = int(work / rows.cost(models.k, family))
    n_compared = max(affordable_steps // 2, 1)
    run = _step(rows, models[:n_compared], family, max_iter=1, tol=0.0)

    finalists = most_promising(run, N_FINALISTS, rows, family)
    run = _step(rows, finalists, family, FINALIST_STEPS, tol=0.0)

    winner = most_promising(run, 1, rows, family)
    max_iter = min(max(affordable_steps, 2 * FINALIST_STEPS), MOST_POLISH_STEPS)
    tol = 1e-12 if rows.complete else POLISH_TOL
    return _step(rows, winner, family, max_iter, tol)


def _step(
    rows: InMemoryRows, batch: ModelBatch | Run, family: Family, max_iter: int, tol: float
) -> Run:
    """Step new starts, or a run that is under way on these rows, in groups that share the cores."""
    k = batch.k if isinstance(batch, ModelBatch) else batch.models.k
    accelerate = momentum(family) if len(rows) >= MOMENTUM_ROWS else None

    def step_group(group: Array) -> Run:
        run = begin(rows, batch[group], family) if isinstance(batch, ModelBatch) else batch[group]
        return concentrate(rows, run, family, max_iter, tol, accelerate)

    groups = _groups(len(batch), rows.cost(k, family))
    return Run.join(parallel_map(step_group, groups))


def _groups(n_starts: int, step_cost: float) -> list[Array]:
    """Divide the starts by their cost alone, so that the number of cores changes no result."""
    n_worthwhile = n_starts * step_cost // GROUP_COST
    n_even = n_worthwhile // 2 * 2
    return np.array_split(np.arange(n_starts), int(np.clip(n_even, 1, n_starts)))
