"""The search for the best optimum on rows in memory: many starts, then moves from the best while they pay."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.algorithms.concentration import Run, begin, concentrate
from daskclust.algorithms.in_memory import InMemoryRows
from daskclust.maths.records import Method, Models
from daskclust.search.moves import Mover
from daskclust.search.starts import Setting, random_starts, seeded_starts

SEARCH_WORK = 1.2e9  # about a second, in the units of `InMemoryRows.cost`
ELITE = 4  # optima that are kept as parents
PATIENCE = 3.0  # full rounds without a better optimum, after which a search ends
MANY = 100  # clusters, with which no two optima are mere variants
FULL_ROUND = 16  # starts


@dataclass(frozen=True)
class Effort:
    """The most that a search may spend; or else exactly how many starts, fresh or moved, it tries."""

    work: float
    n_starts: int | None = None


def search(
    rows: InMemoryRows,
    setting: Setting,
    method: Method,
    effort: Effort,
    rng: np.random.Generator,
    known: Models | None = None,
) -> Run:
    """Return the best distinct optima found, the best first. `known` models join the first round."""
    mover, stop = Mover(rows, method, rng), rows.work + effort.work
    size = _round_size(rows, setting.k, method, effort.work / 12, 3 * FULL_ROUND)
    left = effort.n_starts or np.inf
    starts = _fresh(mover, setting, int(min(max(size, 2 * method.gaussian), max(left // 2, 1))))
    best = race(rows, starts if known is None else Models.join([known, starts]), method)
    left -= len(starts)
    depth, idle, patience = max(setting.k // 10, 1), 0.0, PATIENCE
    while left > 0 and (effort.n_starts or (idle < patience and rows.work < stop)):
        # On all the rows, single rows at the boundaries matter too; on a sample, only the clusters do.
        if not (idle or effort.n_starts or rows.complete) and mover.is_firm(best[0]):
            break
        starts = _challengers(mover, best.models, setting, int(min(size, left)), depth)
        left -= len(starts)
        before, best = best, _elite(Run.join([best, race(rows, starts, method)]), method)
        if _improves(best, before, rows, method):  # a sign of a rugged problem, which earns more rounds
            idle, patience = 0.0, patience + (PATIENCE if rows.complete else 0.5)
        else:
            idle += min(size / FULL_ROUND, 1) / (4 if _contested(best, rows, method) else 1)
            depth = max(depth * 2 // 3, 1)
    return best


def race(rows: InMemoryRows, starts: Models, method: Method) -> Run:
    """Give every start a few steps, the better half some more, and the best of those all that they need."""
    to_the_row = rows.complete and not method.soft and (method.gaussian or len(rows) <= 5000)
    tol = 0.0 if to_the_row else 1e-6 if method.gaussian else 3e-5
    run = begin(rows, starts, method)
    for max_iter in (3, 8):
        run = concentrate(rows, run, method, max_iter, tol)
        run = distinct(run, -(-len(run) // 2))
    return _elite(concentrate(rows, run, method, 50, tol), method)


def polish(rows: InMemoryRows, models: Models, method: Method, work: float) -> Run:
    """Take the best of `models` to its optimum on more rows than the search had, as far as `work` goes."""
    steps = int(work / rows.cost(models.k, method))
    run = begin(rows, models[: max(steps // 20, 1)], method)
    run = distinct(concentrate(rows, run, method, 2, 0.0), 1)
    return concentrate(rows, run, method, min(max(steps, 10), 500), 1e-12 if rows.complete else 1e-7)


def shake_down(rows: InMemoryRows, best: Run, method: Method, work: float, rng: np.random.Generator) -> Run:
    """Look among the optima that differ from `best` by a few rows, which no sample can tell apart."""
    mover, stop = Mover(rows, method, rng), rows.work + work
    size, misses = _round_size(rows, best.models.k, method, work / 6, FULL_ROUND), 0
    while misses < min(size, 3) and rows.work + 10 * rows.cost(best.models.k, method) < stop:
        shaken = race(rows, mover.shake(best.models, size), method)
        before, best = best, distinct(Run.join([best, shaken]), 1)
        misses = 0 if _improves(best, before, rows, method) else misses + 1
    return best


def distinct(run: Run, most: int) -> Run:
    """The best few, of which no two are the same optimum."""
    order = np.argsort(-run.objective, kind="stable")
    ranked = run.objective[order]
    with np.errstate(invalid="ignore"):
        differs = np.concatenate([[True], ranked[:-1] - ranked[1:] > 1e-12 * np.abs(ranked[1:])])
    return run[order[differs][:most]]


def _elite(run: Run, method: Method) -> Run:
    """The best optimum, then the best of those whose centres lie elsewhere. Mere variants of it come last."""
    run, chosen = distinct(run, len(run)), [0]
    for i in range(1, len(run)):
        if len(chosen) < ELITE and all(_apart(run.models, i, j, method) for j in chosen):
            chosen.append(i)
    return run[np.array(chosen + [i for i in range(len(run)) if i not in chosen])[:ELITE]]


@np.errstate(over="ignore", invalid="ignore")
def _apart(models: Models, i: int, j: int, method: Method) -> bool:
    """Whether model i has a centre where model j has none."""
    if models.k > MANY:
        return True
    ours, theirs = models.centers[[i, j]] / method.scale
    spacing = np.sort(cdist(ours, ours), axis=1)[:, min(1, models.k - 1)]
    return bool((cdist(ours, theirs).min(axis=1) > spacing / 20).any())


def _contested(best: Run, rows: InMemoryRows, method: Method) -> bool:
    """Whether a quite different optimum is nearly as good, which makes a still better one likely."""
    if len(best) < 2 or not rows.complete or not method.gaussian:
        return False
    return _apart(best.models, 1, 0, method) and best.objective[1] >= best.objective[0] - 0.03 * rows.total


def _round_size(rows: InMemoryRows, k: int, method: Method, work: float, most: int) -> int:
    """The starts that `work` pays for, at the ten steps that one takes on average."""
    return int(np.clip(work / (10 * rows.cost(k, method)), 1, most))


def _fresh(mover: Mover, setting: Setting, count: int) -> Models:
    seeded = max(count // 3, 1)
    kinds = (seeded_starts, seeded), (random_starts, count - seeded)
    return Models.join([make(mover.rows, setting, mover.method, n, mover.rng) for make, n in kinds if n])


def _challengers(mover: Mover, elite: Models, setting: Setting, count: int, depth: int) -> Models:
    """One round of starts, most of them from the best optimum so far."""
    parents = elite[np.array([0, 0, 1, 0, 2, 0, 3]) % len(elite)]
    luck = min(1.0, (6 / setting.k) ** 2)  # with many clusters, blind moves stop helping
    hiding = 0.8 if mover.method.gaussian or setting.alpha else 0.1  # k-means's seeds find rare clusters
    moves = [
        (1.0, lambda n: mover.breathe(parents, n, depth)),
        (max(luck, 0.25), lambda n: mover.relocate(parents, n)),
        (hiding * (setting.k > 1), lambda n: mover.resow(parents, n)),
        (luck * (1.5 if mover.rows.complete else 0.2), lambda n: mover.shake(parents, n)),
        (luck, lambda n: _fresh(mover, setting, n)),
    ]
    odds = np.array([odds for odds, _ in moves])
    counts = mover.rng.multinomial(count, odds / odds.sum())
    return Models.join([make(n) for (_, make), n in zip(moves, counts, strict=True) if n])


@np.errstate(invalid="ignore")
def _improves(best: Run, before: Run, rows: InMemoryRows, method: Method) -> bool:
    """Whether the lead is more than rounding or, on a sample, more than its noise."""
    unit = rows.total if method.gaussian else abs(before.objective[0])
    return bool(best.objective[0] - before.objective[0] > (1e-9 if rows.complete else 1e-3) * unit)
