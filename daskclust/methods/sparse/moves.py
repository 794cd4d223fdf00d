"""Join two clusters and halve another, where that lowers the objective.

Sweeps cannot mend a start in which two clusters share one group, and one cluster has two. Both the
cost of a join and the gain of a split are exact, so no move is ever undone.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskclust.maths.records import Array
from daskclust.methods.sparse.partition import SparsePartition

# A cluster is halved in at most this many sweeps.
SPLIT_SWEEPS = 4


class _Split(NamedTuple):
    """What halving a cluster gains, and the positions of the rows that would leave it."""

    gain: float
    leaving: Array


def moved_labels(
    partition: SparsePartition, least_gain: float, rng: np.random.Generator
) -> Array | None:
    """The labels after the moves that each gain more than `least_gain`, or None if none does."""
    if partition.k < 3:
        return None
    members = partition.members
    kept = np.flatnonzero(members.counted)
    by_label = kept[np.argsort(members.labels[kept], kind="stable")]
    rows_of_cluster = np.split(by_label, partition.clusters.counts.cumsum()[:-1])
    splits = [_split(partition, j, rows, rng) for j, rows in enumerate(rows_of_cluster)]
    join_costs = _join_costs(partition)

    labels = members.labels.copy()
    is_free = np.ones(partition.k, bool)
    for halved in np.argsort([-split.gain for split in splits], kind="stable"):
        if not is_free[halved]:
            continue
        is_free[halved] = False
        free = np.flatnonzero(is_free)
        if len(free) < 2:
            break
        costs = join_costs[np.ix_(free, free)]
        if not splits[halved].gain - costs.min() > least_gain:
            break
        heir, freed = free[list(np.unravel_index(costs.argmin(), costs.shape))]
        labels[rows_of_cluster[freed]] = heir
        labels[splits[halved].leaving] = freed
        is_free[[heir, freed]] = False
    return None if (labels == members.labels).all() else labels


def _split(
    partition: SparsePartition, j: int, positions: Array, rng: np.random.Generator
) -> _Split:
    if len(positions) < 2:
        return _Split(0.0, positions[:0])
    rows = partition.rows.take(positions)
    weights = partition.members.counted[positions]
    if rows.size < rows.n_columns:
        # The sums need only the columns that this cluster has.
        used, columns = np.unique(rows.columns, return_inverse=True)
        rows = replace(rows, columns=columns.astype(np.int32), n_columns=max(len(used), 1))
    halves = SparsePartition(rows, weights, 2, trimmed_weight=0.0)
    halves.begin_at_seeds(rng.choice(len(rows), 2, replace=False))
    halves.converge(0.0, SPLIT_SWEEPS)
    gain = halves.clusters.references.sum() - partition.clusters.references[j]
    return _Split(gain, positions[halves.members.labels == 1])


@np.errstate(all="ignore")
def _join_costs(partition: SparsePartition) -> Array:
    """What joining each two clusters adds to the objective. The diagonal is infinite."""
    clusters = partition.clusters
    k = partition.k
    products = (clusters.lines.T @ clusters.lines)[:k, :k]
    squares = np.add.outer(clusters.squares, clusters.squares) + 2 * products
    if partition.rows.are_directions:
        joined = np.sqrt(squares.clip(0))
    else:
        joined = squares / np.add.outer(clusters.masses, clusters.masses)
    costs = np.add.outer(clusters.references, clusters.references) - np.nan_to_num(joined)
    np.fill_diagonal(costs, np.inf)
    return costs
