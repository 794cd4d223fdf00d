"""The search for many centres: one start, which is improved while the sample grows.

Rows move between clusters one by one (Hartigan and Wong 1979), each trying only a short list of near centres.
Clusters that are cheap to lose are moved to split others, as in e-means (Bessa et al. 2026). Most of that is done
while a centre has only a few rows, where a move costs little and changes much.
"""

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.execution.callbacks import callbacks
from daskclust.execution.chunks import Chunk
from daskclust.maths.records import Array, Models, centers_only
from daskclust.samples.compressed import CODING_ROWS, Coding, CompressedRows
from daskclust.samples.priority import level_for
from daskclust.search.balance import balance
from daskclust.search.given import take_given
from daskclust.search.many_starts import search_many_starts
from daskclust.search.partition import NEARBY, Partition
from daskclust.search.problem import Budget, Found, Problem
from daskclust.steps.data import FitData

FIRST_ROWS = 8  # for each centre, in the first stage
# For each centre. From here a stage grows faster, and tries to split only the widest clusters.
PLENTY_ROWS = 100
PUSH = 0.02  # by which a row's own cluster counts as dearer at first. It shakes rows out of shallow optima
# The share of the loss that a round on the whole sample must save, for another to follow.
WORTH_A_ROUND = 3e-3
MOST_ROUNDS = 16
SHAKE_OPTIMISM, SHAKE_PUSH = 1.2, 0.08  # what the strongest shake adds to a split's gain, and to PUSH
ROUGH_TOL = 1e-3  # from here, the next update gains less than `tol` without a last look at every centre
PART_BYTES = 2**27  # of the sample that is gathered at once, and so the most that a worker holds
PIECE_ROWS = 2**14  # that one thread compresses at a time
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
        data.with_pilot(max(len(data.pilot), 2 * problem.family.search_rows(problem.setting.k))), problem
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
    return partition if _improve(partition, max(FIRST_ROWS * k, seeds[-1] + 1), problem.budget) else None


def placed(sample: CompressedRows, centers: Array, problem: Problem) -> Partition:
    """The rows, each with the nearest of the coded `centers`."""
    partition = _partition(sample, centers, problem)
    partition.place()
    return partition


def relocate_while_it_pays(partition: Partition, tol: float) -> None:
    partition.sweep(PUSH)
    for _ in range(MOST_ROUNDS):
        before = partition.loss()
        _round(partition)
        if not partition.loss() < (1 - max(WORTH_A_ROUND, tol)) * before:
            break


def coding_of(data: FitData, problem: Problem) -> Coding:
    """For `data` that are points already."""
    return Coding.of(data.pilot.thinned(CODING_ROWS).values, problem.family.scale, problem.family.unit_length)


def drawing_level(data: FitData, size: int) -> float:
    """The priority that about `size` rows exceed."""
    pilot, scanned = data.pilot, data.scanned
    level = level_for(pilot.weights, pilot.stands_for / pilot.weights, size, scanned.total / size)
    return level * (scanned.n_usable > size)


def weights_of(chunk: Chunk, has_missing: bool) -> Array:
    return chunk.usable_weights() if has_missing else chunk.weights_at(np.arange(len(chunk)))


def _compressed(data: FitData, problem: Problem) -> tuple[CompressedRows, Coding]:
    """The budget's rows, from the pilot if it has them, and otherwise from one pass. Gaps are filled."""
    data, family, size = data.points(problem.family), problem.family, problem.budget.compressed_rows
    pilot, scanned = data.pilot, data.scanned
    coding = coding_of(data, problem)
    if not pilot.level or size <= len(pilot):
        some = pilot.thinned(size)
        pieces = [slice(start, start + PIECE_ROWS) for start in range(0, len(some), PIECE_ROWS)]
        parts = parallel_map(
            lambda at: CompressedRows.of(
                some.values[at], some.weights[at], some.row_numbers[at], coding, data.seed, some.level
            ),
            pieces,
        )
    else:
        callbacks.get().phase("draw")
        drawing = coding, data.seed, drawing_level(data, size), scanned.n_skipped > 0
        n_blocks, parts = len(data.passes.places), []
        step = max(int(n_blocks * PART_BYTES / (2 * family.p * min(size, scanned.n_usable))), 1)
        for start in range(0, n_blocks, step):
            parts += (
                data.passes.reduce_part(range(start, min(start + step, n_blocks)), _compress, *drawing) or []
            )
    callbacks.get().phase("search")
    return CompressedRows.join(parts), coding


def _compress(
    chunk: Chunk, coding: Coding, seed: int, level: float, has_missing: bool
) -> list[CompressedRows]:
    numbers = chunk.row_numbers[np.arange(len(chunk))]
    return [CompressedRows.of(chunk.values, weights_of(chunk, has_missing), numbers, coding, seed, level)]


def _partition(sample: CompressedRows, centers: Array, problem: Problem) -> Partition:
    family = problem.family
    return Partition(sample, family.p, centers, problem.setting.alpha, family.unit_length, problem.rng())


def _improve(partition: Partition, n: int, budget: Budget) -> bool:
    """Relocate clusters while the rows grow from n to all. Returns whether the codes were fine enough."""
    k, size, tol = partition.k, len(partition.sample), budget.tol
    while 1.4 * n < size:
        partition.grow(int(n))
        partition.sweep(PUSH)
        for _ in range(2 if n < PLENTY_ROWS * k else 1):
            _round(partition)
        n *= 2 if n < PLENTY_ROWS * k else 3
    partition.grow(size)
    relocate_while_it_pays(partition, tol)
    if not partition.is_resolved():
        return False
    for left in reversed(range(budget.n_shakes)):
        _shake(partition, left / budget.n_shakes)
    return True


def finished(partition: Partition, coding: Coding, problem: Problem) -> Models:
    """The centres, once the rows have settled."""
    tol = problem.budget.tol
    partition.settle(10 * tol, 9, PUSH / 2)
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
    partition.settle(tol / 2, MOST_STEPS, foresight=False)
    for _ in range(MOST_LOOKS if partition.k > NEARBY else 0):
        partition.list_moved(before)
        if partition.settle(tol / 2, MOST_STEPS, foresight=False) < 8 * tol:
            break


def _round(partition: Partition) -> None:
    """Relocate clusters, and let the rows follow."""
    plenty = partition.n >= PLENTY_ROWS * partition.k
    if partition.relocate(partition.k // 8 if plenty else partition.k) or not plenty:
        partition.list_nearby()
    partition.sweep(PUSH)
    if partition.n < len(partition.sample):
        partition.sweep(PUSH)


def _shake(partition: Partition, strength: float) -> None:
    """A round that accepts a loss, in the hope of a better optimum beyond it. At strength 0 it accepts none."""
    partition.relocate(partition.k, 1 + SHAKE_OPTIMISM * strength)
    partition.list_nearby()
    for _ in range(4):
        partition.sweep(PUSH + SHAKE_PUSH * strength)
