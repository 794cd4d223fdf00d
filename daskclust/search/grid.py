"""The search for a grid of settings, which share their samples and start from each other's optima."""

from dataclasses import replace
from functools import partial
from operator import call

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.maths.records import Models, Setting
from daskclust.search.many_starts import start_sample
from daskclust.search.moves import Mover
from daskclust.search.optima import distinct
from daskclust.search.problem import Found, Problem
from daskclust.search.race import polish, race
from daskclust.search.rounds import SEARCH_WORK, Effort, search
from daskclust.search.strata import stratified
from daskclust.steps.concentration import Run
from daskclust.steps.data import FitData
from daskclust.steps.in_memory import TASK_COST, InMemoryRows

Cell = tuple[int, ...]  # positions along k, alpha and ratio


def search_grid(data: FitData, problem: Problem) -> Found:
    """The best model of each setting that the pilot can tell, padded to the largest k."""
    rng, exact, k, work = problem.rng(), problem.family.for_search(), problem.setting.k, problem.budget.work
    cells = _cells(problem.settings)
    settings = dict(zip(cells, problem.settings, strict=True))
    strata = stratified(data, problem.setting, exact, rng)
    small, large = start_sample(strata, problem, rng), strata.rows
    callbacks.get().phase("search")
    mover, found = Mover(small, exact, rng), dict[Cell, Run]()
    effort = Effort(work if small.complete else work / 2, problem.budget.n_starts)

    def explore(cell: Cell, mover: Mover) -> Run:
        known = _borrowed(found, cell, settings[cell], mover)
        rows = replace(small)  # with its own count of work
        return search(rows, settings[cell], exact, effort, mover.rng, known)

    def revisit(cell: Cell, mover: Mover) -> Run:
        starts = _borrowed(found, cell, settings[cell], mover)
        return (
            found[cell]
            if starts is None
            else distinct(Run.join([found[cell], race(small, starts, exact)]), 2)
        )

    # The cells of a diagonal are no neighbours, so they can be searched at once. On the way back each can also
    # learn from the neighbours that came after it.
    diagonals = [[cell for cell in cells if sum(cell) == total] for total in range(sum(cells[-1]) + 1)]
    # Threads whose steps are cheap would only wait for the interpreter.
    use_threads = small.cost(k, exact) >= TASK_COST
    for visit, order in (explore, diagonals), (revisit, diagonals[::-1]):
        for diagonal in order:
            jobs = [partial(visit, cell, mover.spawn()) for cell in diagonal]
            runs = parallel_map(call, jobs) if use_threads else [job() for job in jobs]
            found.update(zip(diagonal, runs, strict=True))
    return Found(
        Models.join(parallel_map(lambda cell: padded(_polished(large, found[cell], exact), k), cells))
    )


def _cells(settings: tuple[Setting, ...]) -> list[Cell]:
    values = np.array([(each.k, each.alpha, each.max_ratio) for each in settings])
    return list(zip(*(np.unique(axis, return_inverse=True)[1].tolist() for axis in values.T), strict=True))


def _borrowed(found: dict[Cell, Run], cell: Cell, setting: Setting, mover: Mover) -> Models | None:
    """Starts for `setting` from the optima of the neighbouring cells."""
    starts = []
    for other, run in found.items():
        if np.abs(np.subtract(other, cell)).sum() != 1:
            continue
        models = run.models[:2]
        models = replace(
            models,
            alpha=np.full(len(models), setting.alpha),
            max_ratio=np.full(len(models), setting.max_ratio),
        )
        if models.k > setting.k:
            models = mover.shrink(models, models.k - setting.k)
        if models.k + 1 == setting.k:
            starts += [mover.add_best_trials(models[0], 4) for _ in range(3)]
        while models.k < setting.k:  # a split can at most double the clusters
            models = mover.grow(models, 4, min(setting.k - models.k, models.k))
        starts.append(models)
    return Models.join(starts) if starts else None


def _polished(rows: InMemoryRows, found: Run, family: Family) -> Models:
    best = polish(rows, found.models, family, SEARCH_WORK / 4)
    return best.models.clusters(best.by_size())


def padded(models: Models, k: int) -> Models:
    """Add clusters of weight 0, which never take a row and cost the kernel nothing."""
    result = models.clusters(np.minimum(np.arange(k), models.k - 1)[None])
    result.weights[:, models.k :] = 0
    return result


def monotone(run: Run, settings: tuple[Setting, ...]) -> Run:
    """A model with fewer clusters or a tighter ratio is allowed too, so take it wherever it is better."""
    grid, objective = np.array(cells := _cells(settings)), run.objective
    best = []
    for i, (k, alpha, ratio) in enumerate(cells):
        allowed = np.flatnonzero((grid[:, 0] <= k) & (grid[:, 1] == alpha) & (grid[:, 2] <= ratio))
        rival = allowed[objective[allowed].argmax()]
        best.append(rival if objective[rival] > objective[i] else i)
    chosen = run[np.array(best)]
    return replace(chosen, models=replace(chosen.models, max_ratio=run.models.max_ratio))
