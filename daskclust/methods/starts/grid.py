"""The search for a grid of settings, which share their samples and start from each other's optima."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import TASK_COST, InMemoryRows
from daskclust.execution.callbacks import callbacks
from daskclust.execution.graph import Earlier
from daskclust.execution.searches import run_searches
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch, Setting
from daskclust.methods.problem import Found, Problem
from daskclust.methods.starts.many_starts import start_sample
from daskclust.methods.starts.moves import Mover
from daskclust.methods.starts.optima import distinct
from daskclust.methods.starts.race import polish, race
from daskclust.methods.starts.rounds import SEARCH_WORK, Effort, search
from daskclust.methods.starts.strata import stratified

Cell = tuple[int, ...]  # positions along k, alpha and ratio


class _Grid(NamedTuple):
    """What the searches of all the cells are given."""

    rows: InMemoryRows
    more_rows: InMemoryRows  # on which the last choice is made
    family: Family
    effort: Effort


def search_grid(data: FitData, problem: Problem) -> Found:
    """The best model of each setting that the pilot can tell, padded to the largest k."""
    rng, family, k, work = (
        problem.rng(),
        problem.family.for_search(),
        problem.setting.k,
        problem.budget.work,
    )
    strata = stratified(data, problem.setting, family, rng)
    small, cells = start_sample(strata, problem, rng), _cells(problem.settings)
    grid = _Grid(
        small,
        strata.rows,
        family,
        Effort(work if small.complete else work / 2, problem.budget.n_starts),
    )
    callbacks.get().phase("search")
    # Each cell is searched after its lower neighbours. On the way back it can also learn from the others.
    jobs, latest = list[list[Any]](), dict[int, Earlier]()
    for i in [*range(len(cells)), *reversed(range(len(cells)))]:
        near = [
            job for j, job in latest.items() if np.abs(np.subtract(cells[i], cells[j])).sum() == 1
        ]
        jobs.append([_visit, problem.settings[i], rng.spawn(1)[0], latest.get(i), *near])
        latest[i] = Earlier(len(jobs) - 1)
    jobs += [[_polished, job] for job in latest.values()]
    found = run_searches(
        grid, jobs, len(cells) * grid.effort.work, small.cost(k, family) >= TASK_COST
    )
    return Found(ModelBatch.join([padded(models, k) for models in found[-len(cells) :]]))


def _visit(
    grid: _Grid, setting: Setting, rng: np.random.Generator, own: list[Run] | None, *near: list[Run]
) -> Run:
    """Search a cell; or if it has its `own` optima already, race its neighbours' against them."""
    rows = replace(grid.rows)  # with its own count of work
    mover = Mover(rows, grid.family, rng)
    starts = (
        ModelBatch.join([_borrowed(run.models[:2], setting, mover) for [run] in near])
        if near
        else None
    )
    if own is None:
        return search(rows, setting, grid.family, grid.effort, rng, starts)
    return (
        own[0] if starts is None else distinct(Run.join([*own, race(rows, starts, grid.family)]), 2)
    )


def _cells(settings: tuple[Setting, ...]) -> list[Cell]:
    values = np.array([(each.k, each.alpha, each.max_ratio) for each in settings])
    return list(
        zip(*(np.unique(axis, return_inverse=True)[1].tolist() for axis in values.T), strict=True)
    )


def _borrowed(models: ModelBatch, setting: Setting, mover: Mover) -> ModelBatch:
    """Starts for `setting` from a neighbouring cell's optima."""
    count = len(models)
    models = replace(
        models, alpha=np.full(count, setting.alpha), max_ratio=np.full(count, setting.max_ratio)
    )
    if models.k > setting.k:
        models = mover.shrink(models, models.k - setting.k)
    starts = [mover.add_best_trials(models[0], 4) for _ in range(3 * (models.k + 1 == setting.k))]
    while models.k < setting.k:  # a split can at most double the clusters
        models = mover.grow(models, 4, min(setting.k - models.k, models.k))
    return ModelBatch.join([*starts, models])


def _polished(grid: _Grid, found: list[Run]) -> ModelBatch:
    best = polish(grid.more_rows, found[0].models, grid.family, SEARCH_WORK / 4)
    return best.models.clusters(best.by_size())


def padded(models: ModelBatch, k: int) -> ModelBatch:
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
