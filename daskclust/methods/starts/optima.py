"""Comparisons of a search's optima: which of them differ, and which are worth keeping."""

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.concentration import Run
from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import Array, ModelBatch

# A search keeps this many optima, since more rows may rank them in another order.
N_ELITE = 8
# With more clusters than this, any two optima count as different.
MANY_CLUSTERS = 100
# A start that is still moving is expected to gain this many times its next step's gain in all.
LOOKAHEAD = 4.0
# Two models are the same optimum if their centres agree to this share of the centres' spacing.
SAME_ON_ALL_ROWS = 0.05
# On a sample they need only agree to this share, since more rows would bring them together.
SAME_ON_SAMPLE = 0.3
# A smaller gain than this on a sample says nothing about all the rows.
SAMPLE_NOISE = 1e-3
# On all the rows, a smaller gain than this is rounding.
LEAST_GAIN = 1e-9
# Soft starts stop short of their optima, so two at the same optimum may differ by this much.
LEAST_SOFT_GAIN = 1e-4
# An optimum counts as easy to find once this many independent starts have ended at it.
FEWEST_AGREEING = 3
# An objective is close enough to the best if it falls short by this share of its unit.
CLOSE_ENOUGH = 1e-3


def best_distinct(run: Run, most: int) -> Run:
    """Return up to `most` models, the best first, of which no two have the same objective."""
    order = np.argsort(-run.objective, kind="stable")
    ranked = run.objective[order]
    with np.errstate(invalid="ignore"):
        is_below_previous = ranked[:-1] - ranked[1:] > 1e-12 * np.abs(ranked[1:])
    is_distinct = np.concatenate([[True], is_below_previous])
    return run[order[is_distinct][:most]]


def elite(run: Run, rows: InMemoryRows, family: Family) -> Run:
    """Return the best optimum, and then the best of those whose centres lie elsewhere.

    If `rows` are all the rows, near copies fill the places that are left.
    """
    run = best_distinct(run, len(run))
    centers = run.models.centers
    chosen = [0]
    near_copies = []
    for i in range(1, len(run)):
        if len(chosen) == N_ELITE:
            break
        if _lies_apart(centers[i], centers[chosen], rows, family):
            chosen.append(i)
        else:
            near_copies.append(i)
    if rows.complete:
        chosen += near_copies
    return run[np.array(chosen[:N_ELITE])]


@np.errstate(all="ignore")
def most_promising(
    run: Run, most: int, rows: InMemoryRows, family: Family, known: ModelBatch | None = None
) -> Run:
    """Return up to `most` unfinished starts that are heading highest, and at least one.

    A start is left out if it is heading for the same place as a better one, or a `known` optimum.
    """
    moments = run.evaluation.moments
    next_gain = family.gain(run.models, family.update(run.models, moments), moments)
    unit = family.objective_unit(run.objective, rows.total)
    expected = run.objective + LOOKAHEAD * next_gain * unit
    order = np.argsort(-expected)

    taken = [] if known is None else list(known.centers)
    chosen: list[int] = []
    for i in order:
        if len(chosen) == most:
            break
        centers = run.models.centers[i]
        if not taken or _lies_apart(centers, np.array(taken), rows, family):
            taken.append(centers)
            chosen.append(i)
    if not chosen:
        chosen.append(order[0])
    return run[np.array(chosen)]


@np.errstate(invalid="ignore")
def improves(best: Run, before: Run, rows: InMemoryRows, family: Family) -> bool:
    """Tell whether `best` beats `before` by more than rounding or, on a sample, than its noise."""
    gain = best.objective[0] - before.objective[0]
    if not rows.complete:
        least_gain = SAMPLE_NOISE
    elif family.is_hard:
        least_gain = LEAST_GAIN
    else:
        least_gain = LEAST_SOFT_GAIN
    return bool(gain > least_gain * family.objective_unit(before.objective[0], rows.total))


@np.errstate(invalid="ignore")
def is_close(objective: float, optima: Run, rows: InMemoryRows, family: Family) -> bool:
    """Tell whether an objective comes close enough to that of the best of `optima`."""
    best = optima.objective[0]
    return bool(objective >= best - CLOSE_ENOUGH * family.objective_unit(best, rows.total))


def count_at_best(run: Run, optima: Run, rows: InMemoryRows, family: Family) -> int:
    """Count the models of `run` that have ended at the best of `optima`.

    Hard labels on all the rows reach a fixed point, so there even a slightly lower objective shows
    another optimum.
    """
    share = LEAST_GAIN if rows.complete and family.is_hard else CLOSE_ENOUGH
    return count_near_best(run, optima, rows, family, share)


@np.errstate(invalid="ignore")
def count_near_best(
    run: Run, optima: Run, rows: InMemoryRows, family: Family, share: float = CLOSE_ENOUGH
) -> int:
    """Count the models of `run` that have the best's centres, and its objective to this share."""
    best = optima.objective[0]
    lowest = best - share * family.objective_unit(best, rows.total)
    close = run.models.centers[run.objective >= lowest]
    best_centers = optima.models.centers[:1]
    return sum(not _lies_apart(centers, best_centers, rows, family) for centers in close)


def is_contested(optima: Run, rows: InMemoryRows, family: Family) -> bool:
    """Tell whether a quite different optimum is nearly as good as the best.

    That makes a still better one likely.
    """
    if len(optima) < 2 or not rows.complete:
        return False
    if not _lies_apart(optima.models.centers[1], optima.models.centers[:1], rows, family):
        return False
    best, second = optima.objective[:2]
    margin = family.tuning.rival_margin * family.objective_unit(best, rows.total)
    return bool(second > best - margin)


def largest_first(run: Run) -> ModelBatch:
    """Return the run's models, with their clusters numbered by size."""
    return run.models.clusters(run.by_size())


@np.errstate(over="ignore", invalid="ignore")
def _lies_apart(centers: Array, others: Array, rows: InMemoryRows, family: Family) -> bool:
    """Tell whether each of the models `others` (m, k, p) lacks one of the `centers` (k, p)."""
    k, p = centers.shape
    if k > MANY_CLUSTERS:
        return True
    centers = centers / family.scale
    other_centers = others.reshape(-1, p) / family.scale
    # The nearest centre to each is itself, so its spacing is the distance to the second nearest.
    spacings = np.sort(cdist(centers, centers), axis=1)[:, min(1, k - 1)]
    offsets = cdist(centers, other_centers).reshape(k, len(others), -1).min(axis=2)
    share = SAME_ON_ALL_ROWS if rows.complete else SAME_ON_SAMPLE
    return bool((offsets > spacings[:, None] * share).any(axis=0).all())
