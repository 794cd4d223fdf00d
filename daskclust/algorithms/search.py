"""The search for the best optimum on rows in memory: many starts, then moves from the best, while they pay."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskclust.algorithms.concentration import Run, begin, concentrate
from daskclust.algorithms.moves import Mover
from daskclust.algorithms.resident import Resident
from daskclust.algorithms.starts import Setting, random_starts, seeded_starts
from daskclust.maths.records import Array, Method, Models

ELITE = 4  # optima that are kept as parents
STEPS_A_START = 10  # about, given that most are dropped early


@dataclass(frozen=True)
class Effort:
    """When a search stops."""

    work: float  # the most that it spends, in the units of `Resident.cost`
    patience: float = 3.0  # rounds without a better optimum; each that does find one adds to this
    n_starts: int | None = None  # instead of the above: exactly this many, fresh or moved


def search(
    rows: Resident,
    setting: Setting,
    method: Method,
    effort: Effort,
    rng: np.random.Generator,
    known: Models | None = None,
) -> Run:
    """Return the best distinct optima found, the best first. `known` models join the first round."""
    mover, stop = Mover(rows, method, rng), rows.work + effort.work
    size = int(np.clip(effort.work / (12 * STEPS_A_START * rows.cost(setting.k, method)), 1, 48))
    left = np.inf if effort.n_starts is None else effort.n_starts

    def fresh(count: int) -> Models:
        seeded = max(count // 3, 1)
        makers = [(seeded_starts, seeded), (random_starts, count - seeded)]
        return Models.join([make(rows, setting, method, n, rng) for make, n in makers if n])

    starts = fresh(int(min(max(size, 2 * method.gaussian), max(left // 2, 1))))
    left -= len(starts)
    best = race(rows, starts if known is None else Models.join([known, starts]), method)
    depth, idle, patience = max(setting.k // 10, 1), 0, effort.patience
    while left > 0 and (effort.n_starts or (idle < patience and rows.work < stop)):
        parents = best.models[np.array([0, 0, 1, 0, 2, 0, 3]) % len(best)]
        makers: list[Callable[[int], Models]] = [
            lambda n: mover.breathe(parents, n, depth),  # noqa: B023 (called within this round)
            lambda n: mover.relocate(parents, n),  # noqa: B023
            lambda n: mover.resow(parents, n),  # noqa: B023
            lambda n: mover.shake(parents, n),  # noqa: B023
            fresh,
        ]
        counts = rng.multinomial(int(min(size, left)), _mix(rows, setting, method))
        starts = Models.join([make(count) for make, count in zip(makers, counts, strict=True) if count])
        left -= len(starts)
        before, best = best, distinct(Run.join([best, race(rows, starts, method)]), ELITE)
        if _lead(best.objective[0], before, method) > (1e-9 if rows.complete else 1e-3):
            idle, patience = 0, patience + (effort.patience if rows.complete else 0.5)
        else:
            idle, depth = idle + min(size / 16, 1), max(depth * 2 // 3, 1)  # type: ignore[assignment]
    return best


def race(rows: Resident, starts: Models, method: Method) -> Run:
    """Give every start a few steps, the better half some more, and the best of those all that they need."""
    tol = (
        0.0 if rows.complete and len(rows) <= 5000 and not method.soft else 1e-6 if method.gaussian else 3e-5
    )
    run = begin(rows, starts, method)
    for max_iter in (3, 8):
        run = concentrate(rows, run, method, max_iter, tol)
        run = distinct(run, -(-len(run) // 2))
    return distinct(concentrate(rows, run, method, 50, tol), ELITE)


def distinct(run: Run, most: int) -> Run:
    """The best few, of which no two are the same optimum."""
    order = np.argsort(-run.objective, kind="stable")
    ranked = run.objective[order]
    with np.errstate(invalid="ignore"):
        differs = np.concatenate([[True], ranked[:-1] - ranked[1:] > 1e-12 * np.abs(ranked[1:])])
    return run[order[differs][:most]]


def _mix(rows: Resident, setting: Setting, method: Method) -> Array:
    """The shares of breathing, relocating, resowing, shaking and fresh starts. With many clusters, luck stops helping."""
    luck = min(1.0, (6 / setting.k) ** 2)
    resow = (setting.k > 1) * (0.8 if method.gaussian or setting.alpha else 0.1)
    shares = np.array([1.0, max(luck, 0.25), resow, 1.5 * luck if rows.complete else 0.2 * luck, luck])
    return shares / shares.sum()


@np.errstate(divide="ignore", invalid="ignore")
def _lead(objective: float, over: Run, method: Method) -> float:
    """By how much `objective` beats a run's best, free of units as `gain` is."""
    unit = over.tally.moments.mass[0].sum() if method.gaussian else abs(over.objective[0])
    return (objective - over.objective[0]) / unit
