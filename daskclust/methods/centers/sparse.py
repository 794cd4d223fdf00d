"""The search on sparse rows: seeds by greedy k-means++, and then Hartigan's method.

Lloyd's steps stall on such rows. A row has columns that few others have, so its own part in its
centre holds it there (Dhillon, Guan and Kogan 2002). Hartigan's method judges a row by the centre
that its cluster would have without it. A sweep costs no more than a step and touches no zero of
the centres, and Lloyd's step finds nothing to change in its optimum.
"""

import numpy as np

from daskclust.common.parallel import parallel_map
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.plusplus import too_few_distinct
from daskclust.execution.callbacks import callbacks
from daskclust.families.base import Family
from daskclust.kernels.cut import trim
from daskclust.kernels.hartigan import Clusters, Members, place_rows, sweep
from daskclust.kernels.jit import frozen, scratch, zeros
from daskclust.kernels.sparse import ROUNDING_SHARE, Compressed, SparseScorer, add_rows, padded
from daskclust.maths.records import HUGE, Array, ModelBatch, centers_only
from daskclust.maths.sparse_rows import SparseRows, dense
from daskclust.methods.problem import Problem

# Seeds are drawn from this many rows for each centre.
SEED_ROWS_PER_CENTER = 16
# They are drawn from at least this many rows, if there are so many.
FEWEST_SEED_ROWS = 4096
# Each seed is the best of this many draws.
SEED_TRIALS = 8
# A start takes at most this many sweeps.
MOST_SWEEPS = 100


def search_sparse_rows(data: FitData, problem: Problem) -> ModelBatch:
    """The best of some starts on a sample, taken on to an optimum of the whole pilot."""
    callbacks.get().phase("search")
    budget = problem.budget
    alpha = problem.setting.alpha
    pilot = data.pilot_rows(alpha)
    rng = problem.rng()
    if problem.given is not None:
        centers = _from_centers(pilot, problem, problem.given.centers[0], rng)
        return centers_only(centers[None], alpha)

    sample = pilot
    n_starts = budget.n_starts or budget.sparse_starts
    if n_starts > 1 and len(pilot) > budget.start_rows:
        sample = data.with_pilot(budget.start_rows).pilot_rows(alpha)
    centers = _best_start(sample, problem, rng.spawn(n_starts))
    if sample is not pilot:
        centers = _from_centers(pilot, problem, centers, rng)
    return centers_only(centers[None], alpha)


def _best_start(rows: InMemoryRows, problem: Problem, rngs: list[np.random.Generator]) -> Array:
    """Only the labels of each start are kept, since its centres may take far more memory."""

    def start(rng: np.random.Generator) -> _Partition:
        partition = _Partition(rows, problem, rng)
        partition.begin_at_seeds(rng)
        partition.converge()
        return partition.without_sums() if len(rngs) > 1 else partition

    return min(parallel_map(start, rngs), key=lambda partition: partition.loss).centers()


def _from_centers(
    rows: InMemoryRows, problem: Problem, centers: Array, rng: np.random.Generator
) -> Array:
    partition = _Partition(rows, problem, rng)
    partition.begin_at_centers(centers)
    partition.converge()
    return partition.centers()


class _Partition:
    """Rows in a random order and in scaled units, each of which is in a cluster or is trimmed."""

    def __init__(self, rows: InMemoryRows, problem: Problem, rng: np.random.Generator) -> None:
        self.k = problem.setting.k
        self.tol = problem.budget.tol
        self.are_directions = problem.family.unit_length
        self.units = _units(problem.family)
        self.trimmed_weight = rows.budgets(np.array([problem.setting.alpha]))
        self.loss = np.inf

        # Rows that are sorted by their kind would fill all the clusters with the first kind.
        order = rng.permutation(len(rows))
        shuffled = rows.values.take(order)
        self.rows = shuffled.with_values(shuffled.values / self.units[shuffled.columns])
        self.members = Members(
            squares=_squares(self.rows),
            weights=rows.weights[order],
            labels=np.zeros(len(rows), np.int64),
            counted=np.zeros(len(rows)),
            costs=np.zeros(len(rows)),
        )
        self.clusters: Clusters | None = None

    def begin_at_seeds(self, rng: np.random.Generator) -> None:
        """Each cluster gets one row. The others join in the first sweep."""
        members = self.members
        n_rows = max(SEED_ROWS_PER_CENTER * self.k, FEWEST_SEED_ROWS)
        trimmed_share = self.trimmed_weight[0] / members.weights.sum()
        seeds = _seeds(self.rows[:n_rows], members.weights[:n_rows], self.k, trimmed_share, rng)
        if len(seeds) < self.k:
            # The first rows are copies of a few, but the others may differ.
            seeds = _seeds(self.rows, members.weights, self.k, 0.0, rng)
        if len(seeds) < self.k:
            raise ValueError(too_few_distinct(len(seeds), self.k))
        if trimmed_share:
            self._assign(dense(self.rows.take(seeds)))
        members.labels[seeds] = np.arange(self.k)
        kept = np.zeros(len(self.rows))
        kept[seeds] = members.weights[seeds]
        self._place(kept)

    def begin_at_centers(self, centers: Array) -> None:
        """Each kept row joins its nearest centre."""
        self._assign(centers / self.units)
        self._place(self._kept())

    def converge(self) -> None:
        """Sweep until that lowers the objective by no more than the tolerance."""
        assert self.clusters is not None
        rows = Compressed.of(self.rows)
        products = scratch((padded(self.k),))
        costs = scratch((self.k,))
        for _ in range(MOST_SWEEPS):
            kept = frozen(self._kept())
            sweep(rows, self.members, kept, self.clusters, self.are_directions, products, costs)
            last_loss = self.loss
            self.loss = self._loss(self.clusters)
            if not last_loss - self.loss > self.tol * self.loss:
                break

    def without_sums(self) -> "_Partition":
        self.clusters = None
        return self

    @np.errstate(over="ignore", invalid="ignore")
    def centers(self) -> Array:
        """The centres, from new sums. Those of the sweeps hold the rounding of every move."""
        self.clusters = None
        members = self.members
        masses = np.bincount(members.labels, members.counted, self.k)
        by_size = np.argsort(-masses, kind="stable")
        shares = members.counted / np.where(masses > 0, masses, 1)[members.labels]
        centers = np.zeros((self.k, self.rows.n_columns))
        labels = by_size.argsort()[members.labels].astype(np.int32)
        add_rows(Compressed.of(self.rows), frozen(labels), frozen(shares), centers)
        if self.are_directions:
            lengths = np.sqrt(np.vecdot(centers, centers))
            centers /= np.where(lengths > 0, lengths, 1)[:, None]
        else:
            centers *= self.units
        return centers

    def _assign(self, centers: Array) -> None:
        scorer = SparseScorer.of(centers[None], np.ones(self.rows.n_columns))
        assignment = scorer.assign(self.rows)
        self.members.labels[:] = assignment.labels[0]
        self.members.costs[:] = -assignment.scores[0]

    def _place(self, kept: Array) -> None:
        self.clusters = Clusters(
            lines=zeros((self.rows.n_columns, padded(self.k))),
            squares=np.zeros(self.k),
            masses=np.zeros(self.k),
            counts=np.zeros(self.k, np.int64),
            references=np.zeros(self.k),
        )
        rows = Compressed.of(self.rows)
        place_rows(rows, self.members, frozen(kept), self.clusters, self.are_directions)

    def _kept(self) -> Array:
        """The weight that each row keeps, if those with the highest costs are trimmed."""
        scores = -np.fmin(self.members.costs, HUGE)
        kept, _, _ = trim(scores[None], self.members.weights, self.trimmed_weight)
        return kept[0]

    @np.errstate(over="ignore", invalid="ignore")
    def _loss(self, clusters: Clusters) -> float:
        members = self.members
        is_kept = members.counted > 0
        of_rows = members.counted[is_kept] @ members.squares[is_kept]
        return float(of_rows - clusters.references.sum())


def _units(family: Family) -> Array:
    """Directions keep their unit length."""
    return np.ones(family.p) if family.unit_length else family.scale


@np.errstate(over="ignore")
def _squares(rows: SparseRows) -> Array:
    return rows.with_values(rows.values**2).matrix() @ np.ones(rows.n_columns)


@np.errstate(over="ignore", invalid="ignore")
def _seeds(
    rows: SparseRows, weights: Array, k: int, trimmed_share: float, rng: np.random.Generator
) -> Array:
    """The positions of k different rows, or of all if they are fewer, by greedy k-means++.

    The farthest rows, up to the `trimmed_share`, are not drawn and do not count.
    """
    matrix = rows.matrix()
    by_column = matrix.T.tocsr()
    squares = _squares(rows)
    trimmed_weight = np.array([trimmed_share * weights.sum()])

    def distances_from(positions: Array) -> Array:
        sums = squares[positions, None] + squares
        distances = np.fmin(sums - 2 * (matrix[positions] @ by_column).toarray(), HUGE)
        return np.where(distances < ROUNDING_SHARE * sums, 0.0, distances)

    # Before there is a seed, the origin shows which rows are far.
    nearest = np.fmin(squares, HUGE)
    seeds: list[int] = []
    while len(seeds) < k:
        kept = trim(-nearest[None], weights, trimmed_weight)[0][0]
        chances = kept * nearest if seeds else kept
        if not chances.any():
            break
        trials = rng.choice(len(rows), SEED_TRIALS, p=chances / chances.sum())
        after = distances_from(trials)
        if seeds:
            after = np.minimum(after, nearest)
        best = (after @ kept).argmin()
        seeds.append(trials[best])
        nearest = after[best]
    return np.array(seeds, int)
