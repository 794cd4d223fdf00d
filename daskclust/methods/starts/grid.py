"""The search for a grid of settings, which share a sample and start from each other's optima.

Each setting is a cell of the grid, and two cells are neighbours if they are one place apart in k,
alpha or the ratio. The cells are first searched in their order, so that each can borrow starts
from its lower neighbours. On the way back, each borrows from all of its neighbours.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskclust.engine.concentration import Run
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import TASK_COST, InMemoryRows
from daskclust.execution.callbacks import callbacks
from daskclust.execution.graph import Earlier
from daskclust.execution.searches import run_searches
from daskclust.families.base import Family
from daskclust.families.costs import FEWEST_SEARCH_ROWS
from daskclust.maths.records import Array, ModelBatch, Setting
from daskclust.methods.problem import Budget, Problem
from daskclust.methods.starts.moves import Mover
from daskclust.methods.starts.optima import best_distinct, largest_first
from daskclust.methods.starts.race import polish, race
from daskclust.methods.starts.rounds import SEARCH_WORK, refine_by_shaking, search_in_rounds
from daskclust.methods.starts.strata import Samples, draw_rough_sample, pilot_for_search

# A cell borrows this many of the best optima of each neighbour.
N_BORROWED = 2
# A borrowed optimum that lacks clusters is grown in this many different ways at a time.
N_GROWN = 8
# A cell gets at most this share of one search's work, since its neighbours help it.
CELL_SHARE = 1 / 2
# A cell's share is never below this.
LEAST_CELL_SHARE = 1 / 8


class _Shared(NamedTuple):
    """What the tasks of all the cells are given."""

    samples: Samples
    pilot: InMemoryRows
    family: Family
    cell_budget: Budget


def search_grid(data: FitData, problem: Problem) -> ModelBatch:
    """Find the best model of the pilot for each setting, and pad them all to the largest k."""
    family = problem.family.for_search()
    largest_k = problem.setting.k
    n_cells = len(problem.settings)
    rng = problem.rng()

    pilot = pilot_for_search(data, problem.setting)
    sample = draw_rough_sample(data, pilot, problem, rng)
    cell_work = _cell_share(len(sample)) * problem.budget.work
    cell_budget = replace(problem.budget, work=cell_work)
    shared = _Shared(Samples.single(sample), pilot, family, cell_budget)

    callbacks.get().phase("search")
    has_long_steps = sample.cost(largest_k, family) >= TASK_COST
    results = run_searches(
        shared, _jobs(problem.settings, rng), n_cells * cell_work, has_long_steps
    )
    polished = results[-n_cells:]
    return ModelBatch.join([_padded(model, largest_k) for model in polished])


def _cell_share(n_rows: int) -> float:
    """Return what each cell may spend, as a share of the work of a search for one model.

    Fewer rows than a sample has give fewer optima that nearly tie, and get less in proportion.
    """
    return max(CELL_SHARE * min(n_rows / FEWEST_SEARCH_ROWS, 1), LEAST_CELL_SHARE)


def _jobs(settings: tuple[Setting, ...], rng: np.random.Generator) -> list[list[object]]:
    """List the tasks: a search of each cell, a second visit to each, and a polish of each."""
    places = _places(settings)
    cells = range(len(settings))
    jobs: list[list[object]] = []
    latest: dict[int, Earlier] = {}  # This holds the last job so far of each cell that has one.

    def neighbours(cell: int) -> list[Earlier]:
        distances = np.abs(places - places[cell]).sum(axis=1)
        return [job for other, job in latest.items() if distances[other] == 1]

    for cell in cells:
        jobs.append([_search_cell, settings[cell], rng.spawn(1)[0], *neighbours(cell)])
        latest[cell] = Earlier(len(jobs) - 1)
    for cell in reversed(cells):
        jobs.append(
            [_revisit_cell, settings[cell], rng.spawn(1)[0], latest[cell], *neighbours(cell)]
        )
        latest[cell] = Earlier(len(jobs) - 1)
    for cell in cells:
        jobs.append([_polish_cell, latest[cell]])
    return jobs


def _places(settings: tuple[Setting, ...]) -> Array:
    """Return each setting's place along the grid's axes, k, alpha and the ratio, as (cells, 3)."""
    values = np.array([(setting.k, setting.alpha, setting.max_ratio) for setting in settings])
    return np.column_stack([np.unique(axis, return_inverse=True)[1] for axis in values.T])


# In the three tasks below, the result of each earlier job arrives as a list of one run.


def _search_cell(
    shared: _Shared, setting: Setting, rng: np.random.Generator, *neighbours: list[Run]
) -> Run:
    """Search one cell. Starts from its neighbours' optima join the first round."""
    samples = shared.samples.with_own_count()
    borrowed = None
    if neighbours:
        borrowed = _borrow_starts(neighbours, setting, Mover(samples.rough, shared.family, rng))
    return search_in_rounds(samples, setting, shared.family, shared.cell_budget, rng, borrowed)


def _revisit_cell(
    shared: _Shared,
    setting: Setting,
    rng: np.random.Generator,
    searched: list[Run],
    *neighbours: list[Run],
) -> Run:
    """Race starts from the neighbours' optima against those that the cell has already."""
    [optima] = searched
    if not neighbours:
        return optima
    samples = shared.samples.with_own_count()
    borrowed = _borrow_starts(neighbours, setting, Mover(samples.rough, shared.family, rng))
    winners = race(samples, borrowed, shared.family)
    best = best_distinct(Run.join([optima, winners]), N_BORROWED)
    if not samples.fine.complete:
        return best
    # A cell's short search finds the clusters, but may leave a few rows in the wrong place.
    work = shared.cell_budget.work / 2
    shaken = refine_by_shaking(samples.fine, best[0], shared.family, work, rng)
    return best_distinct(Run.join([best, shaken]), N_BORROWED)


def _polish_cell(shared: _Shared, revisited: list[Run]) -> ModelBatch:
    [optima] = revisited
    return largest_first(polish(shared.pilot, optima.models, shared.family, SEARCH_WORK / 4))


def _borrow_starts(neighbours: tuple[list[Run], ...], setting: Setting, mover: Mover) -> ModelBatch:
    """Make starts for `setting` from the best optima of each neighbour."""
    return ModelBatch.join(
        [_adapted(optima.models[:N_BORROWED], setting, mover) for [optima] in neighbours]
    )


def _adapted(models: ModelBatch, setting: Setting, mover: Mover) -> ModelBatch:
    """Give `models` the alpha, the ratio and the number of clusters of `setting`."""
    models = replace(
        models,
        alpha=np.full(len(models), setting.alpha),
        max_ratio=np.full(len(models), setting.max_ratio),
    )
    if models.k > setting.k:
        return mover.shrink(models, models.k - setting.k)
    by_trials = []
    if models.k + 1 == setting.k:
        by_trials = [mover.add_best_trials(models[0], N_GROWN)]
    while models.k < setting.k:
        # Splits can at most double the clusters at a time.
        models = mover.grow(models, N_GROWN, n_added=min(setting.k - models.k, models.k))
    return ModelBatch.join([*by_trials, models])


def _padded(model: ModelBatch, k: int) -> ModelBatch:
    """Add clusters of weight 0 up to k. They never take a row, and cost the kernel nothing."""
    last_repeated = np.minimum(np.arange(k), model.k - 1)
    padded = model.clusters(last_repeated[None])
    padded.weights[:, model.k :] = 0
    return padded


def best_allowed_models(run: Run, settings: tuple[Setting, ...]) -> Run:
    """Give each cell the best model that its setting allows.

    That may be the model of a cell with the same alpha, and fewer clusters or a tighter ratio.
    """
    ks, alphas, ratios = _places(settings).T
    objective = run.objective
    best_cells = []
    for cell in range(len(settings)):
        is_allowed = (ks <= ks[cell]) & (alphas == alphas[cell]) & (ratios <= ratios[cell])
        allowed = np.flatnonzero(is_allowed)
        rival = allowed[objective[allowed].argmax()]
        best_cells.append(rival if objective[rival] > objective[cell] else cell)
    best = run[np.array(best_cells)]
    return replace(best, models=replace(best.models, max_ratio=run.models.max_ratio))
