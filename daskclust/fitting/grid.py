"""Fit a grid of settings that share their samples, their warm starts and their passes."""

from dataclasses import replace
from itertools import product

import numpy as np

from daskclust.algorithms.concentration import Run, begin, concentrate
from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.execution.callbacks import callbacks
from daskclust.families.gaussian import Gaussian
from daskclust.fitting.fit import by_size, require_optimum
from daskclust.fitting.fit_data import FitData
from daskclust.maths.records import Models, Setting
from daskclust.search.moves import Mover
from daskclust.search.race import SEARCH_WORK, Effort, distinct, polish, race, search

LAST_PASS = 15  # no step begins after it, which leaves room within 20 for a missed band and for the labels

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
    small, large = data.samples(axes[1][-1], rng)
    callbacks.get().phase("search")
    mover, found = Mover(small, exact, rng), dict[Cell, Run]()
    for cell in cells:
        effort = Effort(SEARCH_WORK if small.complete else SEARCH_WORK / 2, n_starts)
        found[cell] = search(
            small, settings[cell], exact, effort, rng, _borrowed(found, cell, settings[cell], mover)
        )
    for cell in reversed(cells):  # now each can also learn from the neighbours that came after it
        if (starts := _borrowed(found, cell, settings[cell], mover)) is not None:
            found[cell] = distinct(Run.join([found[cell], race(small, starts, exact)]), 2)
    models = Models.join([_padded(_polished(large, found[cell], exact), axes[0][-1]) for cell in cells])

    callbacks.get().phase("step")
    run, steps = begin(data.all_rows, models, family), 0
    while not steps or (not run.converged.all() and data.passes.n_passes < LAST_PASS):
        steps += 1
        run = concentrate(data.all_rows, run, family, steps, tol)
        require_optimum(run, family)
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
    return best.models.clusters(by_size(best))


def _padded(models: Models, k: int) -> Models:
    """Add clusters of weight 0, which never take a row and cost the kernel nothing."""
    padded = models.clusters(np.minimum(np.arange(k), models.k - 1)[None])
    padded.weights[:, models.k :] = 0
    return padded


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
