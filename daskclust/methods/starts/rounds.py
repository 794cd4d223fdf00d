"""The search for the best optimum on rows in memory: many starts, then moves from the best while they pay."""

from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.concentration import Run, converge
from daskclust.engine.in_memory import TASK_COST, InMemoryRows
from daskclust.execution.searches import run_searches
from daskclust.families.base import Family
from daskclust.maths.records import ModelBatch, Setting
from daskclust.methods.starts.moves import Mover
from daskclust.methods.starts.optima import SAMPLE_NOISE, contested, distinct, elite, improves
from daskclust.methods.starts.race import race
from daskclust.methods.starts.seeds import random_starts, seeded_starts

SEARCH_WORK = 1.2e9  # about a second, in the units of `InMemoryRows.cost`
N_SEARCHES = 2  # whatever the machine, so that a seed gives one result
PATIENCE = 3.0  # full rounds without a better optimum, after which a search ends
FULL_ROUND = 16  # starts; a round of fewer counts for less against the patience
STEPS_PER_START = 10  # on average, since most starts leave the race early
# Of the work, for the steps of one round; and for its first steps, if the later ones are taken on more rows.
ROUND_SHARE, ROUGH_ROUND_SHARE = 1 / 12, 1 / 30


@dataclass(frozen=True)
class Effort:
    """The most that a search may spend; or else exactly how many starts, fresh or moved, it tries."""

    work: float
    n_starts: int | None = None


def search_in_tasks(
    rows: InMemoryRows,
    setting: Setting,
    family: Family,
    effort: Effort,
    rng: np.random.Generator,
    known: ModelBatch | None,
    rough: InMemoryRows,
) -> Run:
    """As `search`. If its steps are long, independent searches share the work, which finds as good optima."""
    part = Effort(effort.work / N_SEARCHES)
    is_long = rows.cost(setting.k, family) >= TASK_COST
    if (
        effort.n_starts
        or not is_long
        or _starts_a_round(rows, rough, setting.k, family, part.work) < 2
    ):
        return search(rows, setting, family, effort, rng, known, rough)
    jobs = [[_search_copies, setting, family, part, each, known] for each in rng.spawn(N_SEARCHES)]
    return elite(Run.join(run_searches((rows, rough), jobs, effort.work, True)), rows, family)


def _search_copies(samples: tuple[InMemoryRows, InMemoryRows], *arguments: Any) -> Run:
    rows = replace(samples[0])  # with its own count of work
    return search(rows, *arguments, rough=None if samples[1] is samples[0] else replace(samples[1]))  # type: ignore[misc]


def search(
    rows: InMemoryRows,
    setting: Setting,
    family: Family,
    effort: Effort,
    rng: np.random.Generator,
    known: ModelBatch | None = None,
    rough: InMemoryRows | None = None,
) -> Run:
    """Return the best distinct optima found, the best first.

    `known` models join the first round. Starts are made, and take their first steps, on the `rough` rows, if these
    are given: a smaller sample of the same data.
    """
    rough = rough or rows
    mover, stop = Mover(rough, family, rng), _work(rows, rough) + effort.work
    size = _starts_a_round(rows, rough, setting.k, family, effort.work)
    left = effort.n_starts or np.inf
    starts = _fresh(
        mover, setting, int(min(max(size, family.tuning.fewest_starts), max(left // 2, 1)))
    )
    best = race(
        rows, starts if known is None else ModelBatch.join([known, starts]), family, rough=rough
    )
    left -= len(starts)
    depth, idle, patience = max(setting.k // 10, 1), 0.0, PATIENCE
    rounds_left = 0 if effort.n_starts else family.tuning.fewest_rounds
    while left > 0 and (effort.n_starts or (idle < patience and _work(rows, rough) < stop)):
        # On all the rows, single rows at the boundaries matter too; on a sample, only the clusters do.
        if not (idle or effort.n_starts or rows.complete) and mover.cannot_improve(best.models[0]):
            break
        starts = _challengers(mover, best.models, setting, int(min(size, left)), depth)
        left, rounds_left = left - len(starts), rounds_left - 1
        found = race(rows, starts, family, best.models, rough)
        before, best = best, elite(Run.join([best, found]), rows, family)
        if improves(
            best, before, rows, family
        ):  # a sign of many local optima, which earns more rounds
            idle, patience = 0.0, patience + (PATIENCE if rows.complete else 0.5)
        else:
            idle += min(size / FULL_ROUND, 1) / (4 if contested(best, rows, family) else 1)
            depth = max(depth * 2 // 3, 1)
    # Where the work has paid for too few rounds, each of the rest gets a single start.
    for _ in range(rounds_left if _work(rows, rough) >= stop else 0):
        starts = mover.breathe(best.models[0], 1, max(setting.k // 3, 1))
        found = converge(rows, starts, family, 5, SAMPLE_NOISE)
        before, best = best, elite(Run.join([best, found]), rows, family)
        if not improves(best, before, rows, family):
            break
    return best


def refine_by_shaking(
    rows: InMemoryRows, best: Run, family: Family, work: float, rng: np.random.Generator
) -> Run:
    """Look among the optima that differ from `best` by a few rows, which no sample can tell apart."""
    mover, stop = Mover(rows, family, rng), rows.work + work
    size, misses = _round_size(rows, best.models.k, family, work / 6, FULL_ROUND), 0
    while (
        misses < min(size, 3)
        and rows.work + STEPS_PER_START * rows.cost(best.models.k, family) < stop
    ):
        shaken = race(rows, mover.shake(best.models, size), family)
        before, best = best, distinct(Run.join([best, shaken]), 1)
        misses = 0 if improves(best, before, rows, family) else misses + 1
    return best


def _work(rows: InMemoryRows, rough: InMemoryRows) -> int:
    return rows.work + (0 if rough is rows else rough.work)


def _starts_a_round(
    rows: InMemoryRows, rough: InMemoryRows, k: int, family: Family, work: float
) -> int:
    share = ROUND_SHARE if rough is rows else ROUGH_ROUND_SHARE
    return _round_size(rough, k, family, share * work, 3 * FULL_ROUND)


def _round_size(rows: InMemoryRows, k: int, family: Family, work: float, most: int) -> int:
    """The starts that `work` pays for."""
    return int(np.clip(work / (STEPS_PER_START * rows.cost(k, family)), 1, most))


def _fresh(mover: Mover, setting: Setting, count: int) -> ModelBatch:
    seeded = max(count // 3, 1)
    kinds = (seeded_starts, seeded), (random_starts, count - seeded)
    return ModelBatch.join(
        [make(mover.rows, setting, mover.family, n, mover.rng) for make, n in kinds if n]
    )


def _challengers(
    mover: Mover, best: ModelBatch, setting: Setting, count: int, depth: int
) -> ModelBatch:
    """One round of starts, most of them from the best optimum so far."""
    parents = best[np.array([0, 0, 1, 0, 2, 0, 3]) % len(best)]
    blind = min(1.0, (6 / setting.k) ** 2)  # with many clusters, blind moves stop helping
    hiding = 0.8 if mover.may_hide_clusters(setting.alpha) else 0.1
    moves = [
        (1.0, lambda mover, n: mover.breathe(parents, n, depth)),
        (max(blind, 0.25), lambda mover, n: mover.relocate(parents, n)),
        (hiding * (setting.k > 1), lambda mover, n: mover.replace_least_useful(parents, n)),
        (blind * (1.5 if mover.rows.complete else 0.2), lambda mover, n: mover.shake(parents, n)),
        (blind, lambda mover, n: _fresh(mover, setting, n)),
    ]
    odds = np.array([odds for odds, _ in moves])
    counts = mover.rng.multinomial(count, odds / odds.sum())
    jobs = [
        partial(make, mover.spawn(), n) for (_, make), n in zip(moves, counts, strict=True) if n
    ]
    is_long = (
        mover.rows.cost(setting.k, mover.family) >= TASK_COST
    )  # or threads would only wait for each other
    return ModelBatch.join(parallel_map(call, jobs) if is_long else [job() for job in jobs])
