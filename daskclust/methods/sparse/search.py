"""Some starts on a sample, the best of which is taken on to an optimum of the whole pilot."""

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.plusplus import too_few_distinct
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.maths.records import Array, ModelBatch, centers_only
from daskclust.methods.problem import Problem
from daskclust.methods.sparse.moves import moved_labels
from daskclust.methods.sparse.partition import SparsePartition
from daskclust.methods.sparse.seeds import draw_seeds

# Seeds are drawn from this many rows for each centre.
SEED_ROWS_PER_CENTER = 16
# They are drawn from at least this many rows, if there are so many.
FEWEST_SEED_ROWS = 4096
# A start has at most this many rounds of moves.
MOST_ROUNDS = 4
# Before a round, sweeps end when they gain less than this share of the objective.
ROUGH_TOL = 1e-3
# Sweeps end after this many in a row, whatever they gain.
MOST_SWEEPS = 100


def search_sparse_rows(data: FitData, problem: Problem) -> ModelBatch:
    """Find one model, or go on from the given one."""
    callbacks.get().phase("search")
    budget = problem.budget
    alpha = problem.setting.alpha
    units = _units(problem.family)
    pilot = data.pilot_rows(alpha)
    rng = problem.rng()
    n_starts = budget.n_starts or budget.sparse_starts

    if problem.given is not None:
        centers = _polished(pilot, problem, problem.given.centers[0] / units, rng)
    elif len(pilot) <= budget.start_rows:
        centers = _best_start(pilot, problem, rng.spawn(n_starts))
    else:
        sample = data.with_pilot(budget.start_rows).pilot_rows(alpha)
        centers = _polished(pilot, problem, _best_start(sample, problem, rng.spawn(n_starts)), rng)
    centers *= units
    return centers_only(centers[None], alpha)


def _best_start(rows: InMemoryRows, problem: Problem, rngs: list[np.random.Generator]) -> Array:
    """The centres of the best start, in scaled units. There is a start for each of `rngs`."""
    partitions = parallel_map(lambda rng: _start(rows, problem, rng), rngs)
    return min(partitions, key=lambda partition: partition.loss).centers()


def _start(rows: InMemoryRows, problem: Problem, rng: np.random.Generator) -> SparsePartition:
    tol = problem.budget.tol
    partition = _shuffled(rows, problem, rng)
    partition.begin_at_seeds(_seeds(partition, rng))
    for _ in range(MOST_ROUNDS):
        partition.converge(max(tol, ROUGH_TOL), MOST_SWEEPS)
        labels = moved_labels(partition, tol * partition.loss, rng)
        if labels is None:
            break
        partition.free_sums()
        partition.begin_at_labels(labels)
    partition.converge(tol, MOST_SWEEPS)
    partition.free_sums()
    return partition


def _polished(
    rows: InMemoryRows, problem: Problem, centers: Array, rng: np.random.Generator
) -> Array:
    """The optimum of these rows that lies near the centres. Both are in scaled units."""
    partition = _shuffled(rows, problem, rng)
    partition.begin_at_centers(centers)
    partition.converge(problem.budget.tol, MOST_SWEEPS)
    partition.free_sums()
    return partition.centers()


def _shuffled(rows: InMemoryRows, problem: Problem, rng: np.random.Generator) -> SparsePartition:
    """Rows that are sorted by their kind would fill all the clusters with the first kind."""
    order = rng.permutation(len(rows))
    shuffled = rows.values.take(order)
    scaled = shuffled.with_values(shuffled.values / _units(problem.family)[shuffled.columns])
    (trimmed_weight,) = rows.budgets(np.array([problem.setting.alpha]))
    return SparsePartition(scaled, rows.weights[order], problem.setting.k, trimmed_weight)


def _seeds(partition: SparsePartition, rng: np.random.Generator) -> Array:
    k = partition.k
    weights = partition.members.weights
    first = slice(max(SEED_ROWS_PER_CENTER * k, FEWEST_SEED_ROWS))
    trimmed_share = partition.trimmed_weight / weights.sum()
    seeds = draw_seeds(partition.rows[first], weights[first], k, trimmed_share, rng)
    if len(seeds) < k:
        # The first rows are copies of a few, but the others may differ.
        seeds = draw_seeds(partition.rows, weights, k, 0.0, rng)
    if len(seeds) < k:
        raise ValueError(too_few_distinct(len(seeds), k))
    return seeds


def _units(family: Family) -> Array:
    """Directions keep their unit length."""
    return np.ones(family.p) if family.unit_length else family.scale
