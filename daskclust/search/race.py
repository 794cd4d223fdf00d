"""The search for the best optimum on rows in memory: many starts, then moves from the best while they pay."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.algorithms.concentration import Run, begin, concentrate, converge, momentum
from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.execution.parallel import parallel_map
from daskclust.families.base import Family
from daskclust.maths.records import Models, Setting
from daskclust.search.moves import Mover
from daskclust.search.starts import random_starts, seeded_starts

SEARCH_WORK = 1.2e9  # about a second, in the units of `InMemoryRows.cost`
ELITE = (
    8  # optima that are kept, since more rows may rank them otherwise; the first four are the next parents
)
PATIENCE = 3.0  # full rounds without a better optimum, after which a search ends
MANY_CLUSTERS = 100  # above this many clusters, treat any two optima as different
FULL_ROUND = 16  # starts; a round of fewer counts for less against the patience
STEPS_PER_START = 10  # on average, since most starts leave the race early
GROUP_COST = 4e6  # of one step of the starts that share a thread; below it, the interpreter is the limit
MOMENTUM_ROWS = 4000  # on fewer, steps reach a fixed point before momentum could help
ROUNDS = 30  # sets the size of a round whose starts are made on rough rows; its later steps leave room for about ten
LOOKAHEAD = 4.0  # times its next gain: what a start that is still moving is expected to gain in all
SAMPLE_TOL = 3e-5  # a start on a sample has come near enough to its optimum to be compared
# Two models are the same optimum if their centres agree to this share of the centres' spacing: on all the rows,
# and on a sample, where more rows would bring them together anyway.
SAME_ON_ALL, SAME_ON_SAMPLE = 0.05, 0.3
FINALISTS = 3  # of those optima, which are compared on the pilot
TRIAL_STEPS = 4  # on the pilot, after which the best of the search's optima is clear
POLISH_TOL = 1e-6  # smaller gains on a sample only fit its noise
SAMPLE_NOISE = 1e-3  # a smaller gain on a sample says nothing about all the rows


@dataclass(frozen=True)
class Effort:
    """The most that a search may spend; or else exactly how many starts, fresh or moved, it tries."""

    work: float
    n_starts: int | None = None


def search(
    rows: InMemoryRows,
    setting: Setting,
    family: Family,
    effort: Effort,
    rng: np.random.Generator,
    known: Models | None = None,
    rough: InMemoryRows | None = None,
) -> Run:
    """Return the best distinct optima found, the best first.

    `known` models join the first round. Starts are made, and take their first steps, on the `rough` rows, if these
    are given: a smaller sample of the same data.
    """
    rough = rough or rows
    mover, stop = Mover(rough, family, rng), _work(rows, rough) + effort.work
    size = _round_size(
        rough, setting.k, family, effort.work / (12 if rough is rows else ROUNDS), 3 * FULL_ROUND
    )
    left = effort.n_starts or np.inf
    starts = _fresh(mover, setting, int(min(max(size, family.tuning.fewest_starts), max(left // 2, 1))))
    best = race(rows, starts if known is None else Models.join([known, starts]), family, rough=rough)
    left -= len(starts)
    depth, idle, patience = max(setting.k // 10, 1), 0.0, PATIENCE
    while left > 0 and (effort.n_starts or (idle < patience and _work(rows, rough) < stop)):
        # On all the rows, single rows at the boundaries matter too; on a sample, only the clusters do.
        if not (idle or effort.n_starts or rows.complete) and mover.cannot_improve(best.models[0]):
            break
        starts = _challengers(mover, best.models, setting, int(min(size, left)), depth)
        left -= len(starts)
        before, best = (
            best,
            _elite(Run.join([best, race(rows, starts, family, best.models, rough)]), rows, family),
        )
        if _improves(best, before, rows, family):  # a sign of many local optima, which earns more rounds
            idle, patience = 0.0, patience + (PATIENCE if rows.complete else 0.5)
        else:
            idle += min(size / FULL_ROUND, 1) / (4 if _contested(best, rows, family) else 1)
            depth = max(depth * 2 // 3, 1)
    for _ in range(owed if rows.work >= stop else 0):
        starts = mover.breathe(best.models[0], 1, max(setting.k // 3, 1))
        before, best = best, _elite(Run.join([best, converge(rows, starts, family, 5, SAMPLE_NOISE)]), family)
        if not _improves(best, before, rows, family):
            break
    return best


def race(
    rows: InMemoryRows,
    starts: Models,
    family: Family,
    known: Models | None = None,
    rough: InMemoryRows | None = None,
) -> Run:
    """Give every start a few steps, the better half some more, and the best of those all that they need.

    On a sample, a start that falls back to a `known` optimum would win the early rounds, and teach nothing.
    """
    tol = family.tuning.tol if rows.complete else SAMPLE_TOL
    tol = 0.0 if rows.complete and len(rows) <= family.tuning.fixed_point_rows else tol
    rough = rough or rows
    stages = [(rough, 8), (rows, 50)] if rough is rows else [(rough, 8), (rows, 3), (rows, 40)]
    run, here = (
        _in_groups(rough, starts, family, partial(_steps, rough, family=family, max_iter=3, tol=tol)),
        rough,
    )
    for there, max_iter in stages:
        count = -(-len(run) // 2)
        run = distinct(run, count) if here.complete else _promising(run, count, known, here, family)
        steps = partial(_steps, there, family=family, max_iter=max_iter, tol=tol)
        run, here = _in_groups(there, run if there is here else run.proposal, family, steps), there
    return _elite(run, rows, family)


@np.errstate(all="ignore")
def _promising(run: Run, most: int, known: Models | None, rows: InMemoryRows, family: Family) -> Run:
    """The starts that are heading highest, without those that are heading for the same place as another."""
    moments = run.evaluation.moments
    ahead = family.gain(run.models, family.update(run.models, moments), moments)
    order = np.argsort(
        -(run.objective + LOOKAHEAD * ahead * family.objective_unit(run.objective, rows.total))
    )
    seen, chosen = [] if known is None else [known[i] for i in range(len(known))], list[int]()
    for i in order:
        if len(chosen) < most and all(_apart(run.models[i], other, rows, family) for other in seen):
            seen.append(run.models[i])
            chosen.append(i)
    return run[np.array(chosen or order[:1])]


def polish(rows: InMemoryRows, models: Models, family: Family, work: float) -> Run:
    """Take the best of `models` to its optimum on more rows than the search had, as far as `work` goes."""
    steps = int(work / rows.cost(models.k, family))
    run = _in_groups(
        rows, models[: max(steps // 2, 1)], family, partial(_steps, rows, family=family, max_iter=1, tol=0.0)
    )
    run = _promising(run, FINALISTS, None, rows, family)
    run = _in_groups(rows, run, family, partial(_steps, rows, family=family, max_iter=TRIAL_STEPS, tol=0.0))
    best = _promising(run, 1, None, rows, family)
    return _steps(
        rows, best, family, min(max(steps, 2 * TRIAL_STEPS), 500), 1e-12 if rows.complete else POLISH_TOL
    )


def _steps(rows: InMemoryRows, start: Models | Run, family: Family, max_iter: int, tol: float) -> Run:
    run = begin(rows, start, family) if isinstance(start, Models) else start
    return concentrate(
        rows, run, family, max_iter, tol, momentum(family) if len(rows) >= MOMENTUM_ROWS else None
    )


def _in_groups(rows: InMemoryRows, batch: Models | Run, family: Family, work: Callable[[Any], Run]) -> Run:
    """Share a batch among the cores. The groups depend on the cost of a step alone, so the result does too."""
    k = batch.k if isinstance(batch, Models) else batch.models.k
    count = int(np.clip(len(batch) * rows.cost(k, family) // GROUP_COST // 2 * 2, 1, len(batch)))
    return Run.join(parallel_map(lambda at: work(batch[at]), np.array_split(np.arange(len(batch)), count)))


def refine_by_shaking(
    rows: InMemoryRows, best: Run, family: Family, work: float, rng: np.random.Generator
) -> Run:
    """Look among the optima that differ from `best` by a few rows, which no sample can tell apart."""
    mover, stop = Mover(rows, family, rng), rows.work + work
    size, misses = _round_size(rows, best.models.k, family, work / 6, FULL_ROUND), 0
    while misses < min(size, 3) and rows.work + STEPS_PER_START * rows.cost(best.models.k, family) < stop:
        shaken = race(rows, mover.shake(best.models, size), family)
        before, best = best, distinct(Run.join([best, shaken]), 1)
        misses = 0 if _improves(best, before, rows, family) else misses + 1
    return best


def _work(rows: InMemoryRows, rough: InMemoryRows) -> int:
    return rows.work + (0 if rough is rows else rough.work)


def distinct(run: Run, most: int) -> Run:
    """The best few, of which no two are the same optimum."""
    order = np.argsort(-run.objective, kind="stable")
    ranked = run.objective[order]
    with np.errstate(invalid="ignore"):
        differs = np.concatenate([[True], ranked[:-1] - ranked[1:] > 1e-12 * np.abs(ranked[1:])])
    return run[order[differs][:most]]


def _elite(run: Run, rows: InMemoryRows, family: Family) -> Run:
    """The best optimum, then the best of those whose centres lie elsewhere. On all the rows, near copies follow."""
    run, chosen = distinct(run, len(run)), [0]
    models = [run.models[i] for i in range(len(run))]
    for i in range(1, len(run)):
        if len(chosen) < ELITE and all(_apart(models[i], models[j], rows, family) for j in chosen):
            chosen.append(i)
    return run[np.array(chosen + [i for i in range(len(run)) if rows.complete and i not in chosen])[:ELITE]]


@np.errstate(over="ignore", invalid="ignore")
def _apart(model: Models, other: Models, rows: InMemoryRows, family: Family) -> bool:
    """Whether `model` has a centre where `other` has none."""
    if model.k > MANY_CLUSTERS:
        return True
    ours, theirs = model.centers[0] / family.scale, other.centers[0] / family.scale
    spacing = np.sort(cdist(ours, ours), axis=1)[:, min(1, model.k - 1)]
    share = SAME_ON_ALL if rows.complete else SAME_ON_SAMPLE
    return bool((cdist(ours, theirs).min(axis=1) > spacing * share).any())


def _contested(best: Run, rows: InMemoryRows, family: Family) -> bool:
    """Whether a quite different optimum is nearly as good, which makes a still better one likely."""
    if len(best) < 2 or not rows.complete:
        return False
    margin = family.tuning.rival_margin * family.objective_unit(best.objective[0], rows.total)
    return (
        _apart(best.models[1], best.models[0], rows, family)
        and best.objective[1] > best.objective[0] - margin
    )


def _round_size(rows: InMemoryRows, k: int, family: Family, work: float, most: int) -> int:
    """The starts that `work` pays for."""
    return int(np.clip(work / (STEPS_PER_START * rows.cost(k, family)), 1, most))


def _fresh(mover: Mover, setting: Setting, count: int) -> Models:
    seeded = max(count // 3, 1)
    kinds = (seeded_starts, seeded), (random_starts, count - seeded)
    return Models.join([make(mover.rows, setting, mover.family, n, mover.rng) for make, n in kinds if n])


def _challengers(mover: Mover, elite: Models, setting: Setting, count: int, depth: int) -> Models:
    """One round of starts, most of them from the best optimum so far."""
    parents = elite[np.array([0, 0, 1, 0, 2, 0, 3]) % len(elite)]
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
    jobs = [partial(make, mover.spawn(), n) for (_, make), n in zip(moves, counts, strict=True) if n]
    return Models.join(parallel_map(lambda job: job(), jobs))


@np.errstate(invalid="ignore")
def _improves(best: Run, before: Run, rows: InMemoryRows, family: Family) -> bool:
    """Whether the lead is more than rounding or, on a sample, more than its noise."""
    unit = family.objective_unit(before.objective[0], rows.total)
    return bool(best.objective[0] - before.objective[0] > (1e-9 if rows.complete else SAMPLE_NOISE) * unit)
