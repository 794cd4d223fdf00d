"""The search for many centres: one start, which is improved while the sample grows.

Rows move between clusters one by one (Hartigan and Wong 1979), and each tries only a short list of
near centres. Clusters that are cheap to lose are moved to split others, as in e-means (Bessa et al.
2026). Most of that is done while a centre has only a few rows, where a move costs little and
changes much. Centres keep drifting one way for many sweeps, so the sweeps have momentum.
"""

from functools import partial

import numpy as np

from daskclust.engine.data import FitData
from daskclust.engine.samples.compressed import Coding, CompressedRows
from daskclust.execution.callbacks import callbacks
from daskclust.families.costs import search_rows
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.methods.centers.balance import balance
from daskclust.methods.centers.drawing import draw_compressed
from daskclust.methods.centers.partition import N_NEARBY, Partition
from daskclust.methods.problem import Budget, Problem
from daskclust.methods.starts.given import take_given
from daskclust.methods.starts.many_starts import search_many_starts

# The first stage has this many rows for each centre.
FIRST_ROWS = 16
# From this many rows for each centre, stages grow faster, and try to split only costly clusters.
PLENTY_ROWS = 100
# A stage is skipped unless the whole sample has more than this many times its rows.
LEAST_GROWTH = 1.4
# At first a row's own cluster counts as dearer by this share. That shakes it out of shallow optima.
OWN_PENALTY = 0.025
# Rows that may already lie near a good optimum get only this penalty.
GENTLE_PENALTY = 0.0075
# A relocation is followed by this many sweeps.
STAGE_SWEEPS = 4
# Relocations on the whole sample go on while a round of them saves this share of the loss.
WORTH_A_ROUND = 3e-3
# They go on for at most this many rounds.
MOST_ROUNDS = 16
# The strongest shake adds this share to the gain of every split.
SHAKE_OPTIMISM = 1.2
# With a `tol` this loose, most rows need no second look at every centre.
ROUGH_TOL = 1e-3
# The rows that do need it take it after at most this many sweeps.
SWEEPS_BEFORE_LOOK = 2
# The last sweeps with momentum are at most this many.
LAST_SWEEPS = 12
# Those sweeps end once one gains this share of `tol`. Later ones would add up to less than `tol`.
SWEEP_TOL_SHARE = 0.02
# While rows converge, their lists take in the centres that have moved at most this many times.
MOST_LOOKS = 3
# The rows get at most this many sweeps to settle after each such look.
MOST_SWEEPS = 200


def search_many_centers(data: FitData, problem: Problem) -> ModelBatch:
    """Find centres for the rows, with the largest cluster first."""
    sample, coding = draw_compressed(data, problem)
    callbacks.get().phase("search")
    partition = searched(sample, problem)
    if partition is None:
        return _fall_back_to_many_starts(data, problem)
    model = finished(partition, coding, problem)
    largest_first = np.argsort(-partition.mass, kind="stable")
    return model.clusters(largest_first[None])


def move_many_centers(data: FitData, problem: Problem) -> ModelBatch:
    """Let the rows settle among the given centres, which keep their numbers."""
    start = take_given(data, problem)
    sample, coding = draw_compressed(data, problem)
    callbacks.get().phase("search")
    partition = placed(sample, coding.coded(start.centers[0]), problem)
    if not partition.is_resolved():
        return start
    return finished(partition, coding, problem)


def _fall_back_to_many_starts(data: FitData, problem: Problem) -> ModelBatch:
    """Search on exact values, since the codes cannot tell the rows of a cluster from each other.

    That happens with tight groups that lie very far apart.
    """
    callbacks.get().remark(
        "The rows need more digits than the search for many centres has; trying many starts."
    )
    pilot_size = max(len(data.pilot), 2 * search_rows(problem.family, problem.setting.k))
    return search_many_starts(data.with_pilot(pilot_size), problem)


def searched(sample: CompressedRows, problem: Problem) -> Partition | None:
    """Divide the rows into k good clusters, beginning from the first k distinct rows.

    The result is None if there are fewer distinct rows, or if their codes are too coarse.
    """
    k = problem.setting.k
    seeds = sample.first_distinct(k)
    if len(seeds) < k:
        return None
    partition = _empty_partition(sample, sample.codes[seeds] * sample.factors[seeds, None], problem)
    partition.labels[seeds] = np.arange(k)
    _grow_in_stages(partition, n_rows=max(FIRST_ROWS * k, int(seeds[-1]) + 1))
    is_resolved = rearrange(partition, problem.budget)
    return partition if is_resolved else None


def placed(sample: CompressedRows, centers: Array, problem: Problem) -> Partition:
    """Give each row to the nearest of `centers`, which are in the coordinates of the codes."""
    partition = _empty_partition(sample, centers, problem)
    partition.place()
    return partition


def _empty_partition(sample: CompressedRows, centers: Array, problem: Problem) -> Partition:
    return Partition(
        sample,
        centers,
        p=problem.family.p,
        alpha=problem.setting.alpha,
        spherical=problem.family.unit_length,
        rng=problem.rng(),
    )


def _grow_in_stages(partition: Partition, n_rows: int) -> None:
    """Sweep and relocate on the first `n_rows` rows, then on more, and at last take in all."""
    while LEAST_GROWTH * n_rows < len(partition.sample):
        partition.grow(n_rows)
        partition.sweep(OWN_PENALTY)
        _relocate(partition)
        partition.list_nearby()
        partition.hasten(STAGE_SWEEPS, OWN_PENALTY)
        n_rows *= 3 if _has_plenty_of_rows(partition) else 2
    partition.grow(len(partition.sample))


def rearrange(partition: Partition, budget: Budget) -> bool:
    """Relocate clusters while that pays, and then shake them more and more gently.

    Returns whether the codes were fine enough. If they were not, there are no shakes.
    """
    partition.sweep(OWN_PENALTY)
    for _ in range(MOST_ROUNDS):
        gain = _relocate(partition)
        if gain <= max(WORTH_A_ROUND, budget.tol) * partition.loss():
            break
        partition.list_nearby()
        partition.sweep(OWN_PENALTY)
    if not partition.is_resolved():
        return False
    for n_left in reversed(range(budget.n_shakes)):
        _shake(partition, strength=(n_left + 0.5) / budget.n_shakes)
    return True


def _has_plenty_of_rows(partition: Partition) -> bool:
    return partition.n >= PLENTY_ROWS * partition.k


def _relocate(partition: Partition) -> float:
    """Make every relocation that lowers the inertia, and return what they gain."""
    n_tries = partition.k // 8 if _has_plenty_of_rows(partition) else partition.k
    worth, sides = partition.appraise(n_tries)
    return partition.relocate(worth, sides)


def _shake(partition: Partition, strength: float) -> None:
    """Overrate every split, and so accept a loss in the hope of a better optimum beyond it."""
    partition.sweep(OWN_PENALTY)
    worth, sides = partition.appraise(partition.k)
    optimism = 1 + SHAKE_OPTIMISM * strength
    partition.relocate(worth._replace(gains=optimism * worth.gains), sides)
    partition.list_nearby()
    partition.hasten(STAGE_SWEEPS, OWN_PENALTY)


def finished(partition: Partition, coding: Coding, problem: Problem) -> ModelBatch:
    """Let the rows settle, enforce any bound on sizes, and return the centres as a model."""
    tol = problem.budget.tol
    # If the sample lacks some of the rows, the passes must converge anyway.
    has_every_row = not partition.sample.level
    if has_every_row and tol < ROUGH_TOL:
        _converge(partition, tol)
    else:
        _settle_roughly(partition, tol)
    partition.recompute_centers()
    if problem.size_ratio:
        most_size = problem.size_ratio * partition.sizes().mean()
        balance(partition, most_size, partial(_allowed_centers, coding, problem))
    centers = coding.decoded(partition.centers)
    return problem.family.constrained(centers_only(centers[None], problem.setting.alpha))


def _allowed_centers(coding: Coding, problem: Problem, centers: Array) -> Array:
    """The nearest centres that the family allows, in the coordinates of the codes."""
    models = problem.family.constrained(centers_only(coding.decoded(centers)[None]))
    return coding.coded(models.centers[0])


def _settle_roughly(partition: Partition, tol: float) -> None:
    """Take most of what is left to gain, with new lists only for the rows that need them most."""
    sweep_tol = SWEEP_TOL_SHARE * tol
    partition.hasten(SWEEPS_BEFORE_LOOK, OWN_PENALTY, sweep_tol)
    if partition.n_stale:
        partition.list_near_borders(partition.n_stale)
    partition.hasten(LAST_SWEEPS, OWN_PENALTY, sweep_tol)
    if partition.missed_share() > max(tol, ROUGH_TOL):
        partition.list_near_borders(partition.n)
        partition.hasten(LAST_SWEEPS // 2, GENTLE_PENALTY, sweep_tol)


def _converge(partition: Partition, tol: float) -> None:
    """Go on until a step of the fitting loop would gain well under `tol`.

    One pass then confirms the result.
    """
    partition.hasten(LAST_SWEEPS, GENTLE_PENALTY, 10 * tol)
    partition.list_all(thorough=True)
    listed_centers = partition.centers.copy()
    partition.settle(tol, max_sweeps=6)
    partition.settle(tol / 2, MOST_SWEEPS, exact_gain=False)
    if partition.k <= N_NEARBY:
        return  # With so few centres, the thorough lists have missed none of the nearest.
    for _ in range(MOST_LOOKS):
        partition.list_moved(listed_centers)
        gain = partition.settle(tol / 2, MOST_SWEEPS, exact_gain=False)
        if gain < 8 * tol:
            break
