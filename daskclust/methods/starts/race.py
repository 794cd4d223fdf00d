"""Steps for many starts on rows in memory, in which fewer and fewer of the starts stay."""

from dataclasses import replace

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import (
    STALLED,
    Run,
    begin,
    concentrate,
    mark_converged,
    momentum,
)
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch
from daskclust.methods.starts.optima import (
    FEWEST_AGREEING,
    best_distinct,
    count_at_best,
    elite,
    most_promising,
)
from daskclust.methods.starts.strata import Samples

# The starts that share a thread must cost this much a step, or the interpreter is the limit.
GROUP_COST = 1e7
# On fewer rows than this, hard labels reach a fixed point before momentum could help.
MOMENTUM_ROWS = 4000
# At this gain, a start on a sample is near enough to its optimum to be compared with others.
SAMPLE_TOL = 3e-5
# The finalists of a race take at most this many steps on a fine sample.
FINE_STEPS = 40
# Soft starts that are to show agreement are compared after each of these numbers of steps.
AGREEMENT_STEPS = (10, 15, 20, 30, 50)
# With momentum, this many soft steps rank the starts of small data. Polishing does the rest.
SOFT_RACE_STEPS = 20
# Polishing compares this many optima.
N_FINALISTS = 3
# After this many steps it is clear which of the finalists is best.
FINALIST_STEPS = 4
# The winner gets at most this many steps, however cheap they are.
MOST_POLISH_STEPS = 500
# Polishing on a sample ends at this gain, since smaller ones only fit the sample's noise.
POLISH_TOL = 1e-6
# Soft steps reach no fixed point. At this gain they are far within the default tolerance.
SOFT_POLISH_TOL = 1e-9


def race(
    samples: Samples,
    starts: ModelBatch,
    family: Family,
    known: ModelBatch | None = None,
    fine_steps: int = FINE_STEPS,
) -> Run:
    """Give every start a few steps, then the better half more, and so on. Return the best optima.

    A start that falls back to a `known` optimum is dropped. It would win the early stages, and
    teach nothing. Only hard labels on all the rows can gain by a few rows there, and so go on.
    """
    rough, fine = samples
    tol = _race_tol(fine, family)

    def better_half(run: Run, rows: InMemoryRows) -> Run:
        count = (len(run) + 1) // 2
        if rows.complete and family.is_hard:
            return best_distinct(run, count)
        return most_promising(run, count, rows, family, known)

    # A run counts its steps, so `max_iter` includes those that it has had on the same rows.
    run = _step(rough, starts, family, max_iter=3, tol=tol)
    run = _step(rough, better_half(run, rough), family, max_iter=8, tol=tol)
    if samples.is_single:
        max_iter = SOFT_RACE_STEPS if fine.complete and not family.is_hard else 50
        run = _step(fine, better_half(run, fine), family, max_iter, tol)
    else:
        run = _step(fine, better_half(run, rough).proposal, family, max_iter=3, tol=tol)
        run = _step(fine, better_half(run, fine), family, fine_steps, tol)
    return elite(run, fine, family)


def finish(samples: Samples, starts: ModelBatch, family: Family) -> Run:
    """Step every start to its optimum. Unlike a race, this shows how many of them end alike.

    Soft starts can creep for hundreds of steps, so none is waited for once enough others agree.
    """
    rows = samples.fine
    tol = _race_tol(rows, family)
    if not samples.is_single:
        starts = _step(samples.rough, starts, family, max_iter=8, tol=tol).proposal
    if family.is_hard:
        return _step(rows, starts, family, max_iter=50, tol=tol)
    run = _step(rows, starts, family, max_iter=0, tol=tol)
    for max_iter in AGREEMENT_STEPS:
        run = _step(rows, run, family, max_iter, tol)
        if count_at_best(run, best_distinct(run, 1), rows, family) >= FEWEST_AGREEING:
            break
    return run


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

    return polish_winner(rows, most_promising(run, 1, rows, family), family, work)


def polish_winner(rows: InMemoryRows, winner: Run, family: Family, work: float) -> Run:
    """Take one model, which has had its last steps on these same rows, to its optimum."""
    affordable_steps = int(work / rows.cost(winner.models.k, family))
    max_iter = min(max(affordable_steps, 2 * FINALIST_STEPS), MOST_POLISH_STEPS)
    tol = _polish_tol(rows, family)
    # The run may have stopped at a looser tolerance, and its earlier steps were paid for.
    n_iter = np.minimum(winner.n_iter, FINALIST_STEPS)
    winner = replace(winner, n_iter=n_iter, converged=np.zeros(1, bool))
    return _step(rows, mark_converged(winner, family, tol), family, max_iter, tol)


def _polish_tol(rows: InMemoryRows, family: Family) -> float:
    if not rows.complete:
        return POLISH_TOL
    return STALLED if family.is_hard else SOFT_POLISH_TOL


def _step(
    rows: InMemoryRows, batch: ModelBatch | Run, family: Family, max_iter: int, tol: float
) -> Run:
    """Step new starts, or a run that is under way on these rows, in groups that share the cores."""
    k = batch.k if isinstance(batch, ModelBatch) else batch.models.k
    converges_slowly = len(rows) >= MOMENTUM_ROWS or not family.is_hard
    accelerate = momentum(family) if converges_slowly else None

    def step_group(group: ModelBatch | Run) -> Run:
        run = begin(rows, group, family) if isinstance(group, ModelBatch) else group
        return concentrate(rows, run, family, max_iter, tol, accelerate)

    n_groups = _n_groups(len(batch), rows.cost(k, family))
    if n_groups == 1:
        return step_group(batch)
    groups = [batch[part] for part in np.array_split(np.arange(len(batch)), n_groups)]
    return Run.join(parallel_map(step_group, groups))


def _n_groups(n_starts: int, step_cost: float) -> int:
    """Divide the starts by their cost alone, so that the number of cores changes no result."""
    n_worthwhile = n_starts * step_cost // GROUP_COST
    n_even = n_worthwhile // 2 * 2
    return int(min(max(n_even, 1), n_starts))
