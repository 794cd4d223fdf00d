"""Fit a grid of settings that share their samples, their warm starts and their passes."""

from dataclasses import replace
from functools import partial
from itertools import product
from operator import call

import numpy as np

from daskclust.algorithms.concentration import Run, begin
from daskclust.algorithms.in_memory import TASK_COST, InMemoryRows
from daskclust.algorithms.leaps import Leaps
from daskclust.common.parallel import parallel_map
from daskclust.execution.callbacks import callbacks
from daskclust.families.gaussian import Gaussian
from daskclust.fitting.fit import finish, finish_in_memory
from daskclust.fitting.fit_data import FitData
from daskclust.fitting.start import search_sample, search_work
from daskclust.maths.records import Models, Setting
from daskclust.search.moves import Mover
from daskclust.search.optima import distinct
from daskclust.search.race import polish, race
from daskclust.search.rounds import SEARCH_WORK, Effort, search

MOST_STEPS = 12  # on all the rows, so that one slow setting cannot hold up the whole grid

Cell = tuple[int, int, int]  # positions along k, alpha and ratio


def fit_grid(
    data: FitData,
    axes: tuple[list[int], list[float], list[float]],
    family: Gaussian,
    n_starts: int | None,
    tol: float,
) -> Run:
    """Fit every setting on ascending `axes`, in row-major order. Models are padded to the largest k."""
    rng, exact = np.random.default_rng(data.hash_seed), family.for_search()
    cells: list[Cell] = list(product(*(range(len(axis)) for axis in axes)))  # type: ignore[arg-type]
    settings = {cell: Setting(*(axis[i] for axis, i in zip(axes, cell, strict=True))) for cell in cells}  # type: ignore[index]
    strata = data.strata(axes[1][-1], rng)
    work = search_work(data, axes[0][-1], exact)
    small, large = search_sample(data, strata, axes[0][-1], exact, work / 2, rng), strata.rows
    callbacks.get().phase("search")
    mover, found = Mover(small, exact, rng), dict[Cell, Run]()
    effort = Effort(work if small.complete else work / 2, n_starts)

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
    use_threads = small.cost(axes[0][-1], exact) >= TASK_COST
    for visit, order in (explore, diagonals), (revisit, diagonals[::-1]):
        for diagonal in order:
            jobs = [partial(visit, cell, mover.spawn()) for cell in diagonal]
            runs = parallel_map(call, jobs) if use_threads else [job() for job in jobs]
            found.update(zip(diagonal, runs, strict=True))
    starts = Models.join(
        parallel_map(lambda cell: padded(_polished(large, found[cell], exact), axes[0][-1]), cells)
    )

    if large.complete:
        run = finish_in_memory(data, starts, family, MOST_STEPS * 25, tol)
    else:
        leaps = Leaps(data.all_rows, family, tol, data.hash_seed, renumber=True)
        run = finish(
            data,
            leaps,
            family,
            MOST_STEPS,
            tol,
            lambda: leaps.accelerate(None, begin(leaps, starts, family)),
            leaps.accelerate,
        )
    return run if family.equal_weights else _monotone(run, cells)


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


def _polished(rows: InMemoryRows, found: Run, family: Gaussian) -> Models:
    best = polish(rows, found.models, family, SEARCH_WORK / 4)
    return best.models.clusters(best.by_size())


def padded(models: Models, k: int) -> Models:
    """Add clusters of weight 0, which never take a row and cost the kernel nothing."""
    result = models.clusters(np.minimum(np.arange(k), models.k - 1)[None])
    result.weights[:, models.k :] = 0
    return result


def _monotone(run: Run, cells: list[Cell]) -> Run:
    """A model with fewer clusters or a tighter ratio is allowed too, so take it wherever it is better."""
    grid, objective = np.array(cells), run.objective
    best = []
    for i, (k, alpha, ratio) in enumerate(cells):
        allowed = np.flatnonzero((grid[:, 0] <= k) & (grid[:, 1] == alpha) & (grid[:, 2] <= ratio))
        rival = allowed[objective[allowed].argmax()]
        best.append(rival if objective[rival] > objective[i] else i)
    chosen = run[np.array(best)]
    return replace(chosen, models=replace(chosen.models, max_ratio=run.models.max_ratio))
