"""The search for many centres: one start, which is improved while the sample grows.

Rows move between clusters one by one (Hartigan and Wong 1979), each trying only a short list of near centres.
Clusters that are cheap to lose are moved to split others, as in e-means (Bessa et al. 2026). Most of that is done
while a centre has only a few rows, where a move costs little and changes much.
"""

import numpy as np

from daskclust.engine.data import FitData
from daskclust.engine.samples.compressed import Coding, CompressedRows
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.methods.centers.balance import balance
from daskclust.methods.centers.drawing import Drawing, coding_of
from daskclust.methods.centers.partition import NEARBY, Partition
from daskclust.methods.problem import Budget, Found, Problem
from daskclust.methods.starts.given import take_given
from daskclust.methods.starts.many_starts import search_many_starts

FIRST_ROWS = 16  # for each centre, in the first stage
# For each centre. From here a stage grows faster, and tries to split only the widest clusters.
PLENTY_ROWS = 100
# By this share a row's own cluster counts as dearer at first. It shakes rows out of shallow optima.
OWN_PENALTY = 0.015
# The share of the loss that relocations on the whole sample must save, for more to be sought.
WORTH_A_ROUND = 3e-3
MOST_ROUNDS = 16
SHAKE_OPTIMISM = 1.2  # the share that the strongest shake adds to a split's gain
ROUGH_TOL = (
    1e-3  # from here, the next update gains less than `tol` without a last look at every centre
)
PART_BYTES = 2**27  # of the sample that is gathered at once, and so the most that a worker holds
MOST_LOOKS, MOST_STEPS = 3, 200  # at the centres that have moved, and after each


def search_many_centers(data: FitData, problem: Problem) -> Found:
    """Centres for the rows, the largest cluster first."""
    sample, coding = _compressed(data, problem)
    if partition := searched(sample, problem):
        models = finished(partition, coding, problem)
        return Found(models.clusters(np.argsort(-partition.mass, kind="stable")[None]))
    # As with tight groups that lie very far apart, the codes cannot tell the rows of one cluster from each other.
    callbacks.get().remark(
        "The rows need more digits than the search for many centres has; trying many starts."
    )
    return search_many_starts(
        data.with_pilot(max(len(data.pilot), 2 * problem.family.search_rows(problem.setting.k))),
        problem,
    )


def move_many_centers(data: FitData, problem: Problem) -> Found:
    """The given centres, after the rows have settled among them. They keep their numbers."""
    given = take_given(data, problem).models
    sample, coding = _compressed(data, problem)
    partition = placed(sample, coding.coded(given.centers[0]), problem)
    return Found(finished(partition, coding, problem) if partition.is_resolved() else given)


def searched(sample: CompressedRows, problem: Problem) -> Partition | None:
    """The rows in k good clusters; None if they are too few, or their codes too coarse."""
    seeds = sample.first_distinct(k := problem.setting.k)
    if len(seeds) < k:
        return None
    partition = _partition(sample, sample.codes[seeds] * sample.factors[seeds, None], problem)
    partition.labels[seeds] = range(k)
    return (
        partition
        if _improve(partition, max(FIRST_ROWS * k, seeds[-1] + 1), problem.budget)
        else None
    )


def placed(sample: CompressedRows, centers: Array, problem: Problem) -> Partition:
    """The rows, each with the nearest of the coded `centers`."""
    partition = _partition(sample, centers, problem)
    partition.place()
    return partition


def rearrange(partition: Partition, budget: Budget) -> bool:
    """Relocate clusters while that pays, and then shake them. Returns whether the codes were fine enough."""
    partition.sweep(OWN_PENALTY)
    for _ in range(MOST_ROUNDS):
        if _relocate(partition) <= max(WORTH_A_ROUND, budget.tol) * partition.loss():
            break
        partition.list_nearby()
        partition.sweep(OWN_PENALTY)
    if not partition.is_resolved():
        return False
    for left in reversed(range(budget.n_shakes)):
        _shake(partition, (left + 0.5) / budget.n_shakes)
    return True


def _compressed(data: FitData, problem: Problem) -> tuple[CompressedRows, Coding]:
    """The budget's rows, from the pilot if it has them, and otherwise from one pass. Gaps are filled."""
    data, family, size = data.points(problem.family), problem.family, problem.budget.compressed_rows
    pilot, scanned = data.pilot, data.scanned
    coding = coding_of(data, problem)
    if not pilot.level or size <= len(pilot):
        some = pilot.thinned(size)
        at = np.argsort(-some.priorities)
        sample = CompressedRows.of(
            at, some.values, some.weights, some.priorities, coding, some.level
        )
    else:
        callbacks.get().phase("draw")
        drawing = Drawing.of(data, coding, size)
        n_blocks, parts = len(data.passes.places), list[CompressedRows]()
        step = max(int(n_blocks * PART_BYTES / (2 * family.p * min(size, scanned.n_usable))), 1)
        for start in range(0, n_blocks, step):
            parts += (
                data.passes.reduce_part(
                    range(start, min(start + step, n_blocks)), _compress, drawing
                )
                or []
            )
        sample = CompressedRows.join(parts)
    callbacks.get().phase("search")
    return sample, coding


def _compress(chunk: Chunk, drawing: Drawing) -> list[CompressedRows]:
    at, weights, priorities = drawing.choose(chunk)
    return [CompressedRows.of(at, chunk.values, weights, priorities, drawing.coding, drawing.level)]


def _partition(sample: CompressedRows, centers: Array, problem: Problem) -> Partition:
    family = problem.family
    return Partition(
        sample, family.p, centers, problem.setting.alpha, family.unit_length, problem.rng()
    )


def _improve(partition: Partition, n: int, budget: Budget) -> bool:
    """Relocate clusters while the rows grow from n to all. Returns whether the codes were fine enough."""
    k, size = partition.k, len(partition.sample)
    while 1.4 * n < size:
        partition.grow(int(n))
        partition.sweep(OWN_PENALTY)
        _relocate(partition)
        partition.list_nearby()
        partition.sweep(OWN_PENALTY)
        partition.sweep(OWN_PENALTY)
        n *= 2 if n < PLENTY_ROWS * k else 3
    partition.grow(size)
    return rearrange(partition, budget)


def finished(partition: Partition, coding: Coding, problem: Problem) -> ModelBatch:
    """The centres, once the rows have settled."""
    tol = problem.budget.tol
    partition.settle(10 * tol, 9, OWN_PENALTY / 2)
    # With only some of the rows, the passes must converge anyway.
    if tol < ROUGH_TOL and not partition.sample.level:
        _converge(partition, tol)
    partition.recompute_centers()
    if problem.size_ratio:
        balance(partition, problem.size_ratio * partition.sizes().mean())
    return problem.family.constrained(
        centers_only(coding.decoded(partition.centers)[None], problem.setting.alpha)
    )


def _converge(partition: Partition, tol: float) -> None:
    """Go on until a step of the fitting loop would gain well under `tol`, so that one pass confirms the result."""
    partition.list_all(thorough=True)
    before = partition.centers.copy()
    partition.settle(tol, 6)
    partition.settle(tol / 2, MOST_STEPS, exact_gain=False)
    for _ in range(MOST_LOOKS if partition.k > NEARBY else 0):
        partition.list_moved(before)
        if partition.settle(tol / 2, MOST_STEPS, exact_gain=False) < 8 * tol:
            break


def _relocate(partition: Partition) -> float:
    k = partition.k
    return partition.relocate(k // 8 if partition.n >= PLENTY_ROWS * k else k)


def _shake(partition: Partition, strength: float) -> None:
    """A round that accepts a loss, in the hope of a better optimum beyond it."""
    partition.sweep(OWN_PENALTY)
    partition.relocate(partition.k, 1 + SHAKE_OPTIMISM * strength)
    partition.list_nearby()
    for _ in range(3):
        partition.sweep(OWN_PENALTY)
