"""A bound on the sizes of the clusters, under which each row still has its nearest centre.

Only the centres may change, then. Clusters that are far too large are split, with the centres of
the smallest. After that, centres move so that the borders of the large clusters shift inwards.
Borders cannot shift across a gap, so groups that are still too large get the centres that other
groups can spare. Copies of one row cannot be parted, so the bound cannot always be kept.
"""

from collections.abc import Callable

import numpy as np

from daskclust.maths.records import Array, mean_by, sum_by
from daskclust.methods.centers.partition import Partition, Worth

# A size may exceed its bound by this share.
SLACK = 0.05
# Large clusters are split in at most this many rounds.
MOST_SPLIT_ROUNDS = 64
# Up to this many times the bound, shifting a cluster's borders costs less than splitting it.
SHIFTABLE_RATIO = 1.4
# The borders shift this many times before the rows look at all the centres again.
SHIFTS_A_LOOK = 6
# Shifting ends after this many looks in a row at which the largest cluster has not shrunk by 1%.
PATIENCE = 6
# Spare centres are moved in at most this many rounds.
MOST_SPARE_ROUNDS = 4
# After such a move, the rows get this many sweeps to spread over their group's centres.
SPREADING_SWEEPS = 8

# This moves centres to the nearest places that the model allows, such as shares that add up to 1.
Allowed = Callable[[Array], Array]


def balance(partition: Partition, most_size: float, allowed: Allowed) -> None:
    """Move the centres until no cluster weighs much more than `most_size`, if that can be done.

    Afterwards the centres are no longer the means of their rows.
    """
    _split_large_clusters(partition, most_size)
    partition.recompute_centers()
    best_size = _shrink_large_clusters(partition, most_size, allowed)
    best_centers = partition.centers.copy()
    for _ in range(MOST_SPARE_ROUNDS):
        if best_size <= most_size * (1 + SLACK) or not _move_spare_centers(partition, most_size):
            break
        largest_size = _shrink_large_clusters(partition, most_size, allowed)
        if largest_size < best_size:
            best_size = largest_size
            best_centers = partition.centers.copy()
    partition.centers[:] = best_centers


def _move_spare_centers(partition: Partition, most_size: float) -> bool:
    """Split the largest clusters with the centres of those whose heirs have room for their rows.

    Returns whether there were any such.
    """
    partition.recompute_centers()
    partition.list_all(thorough=True)
    partition.sweep()
    sizes = partition.sizes()
    is_large = sizes > most_size * (1 + SLACK)
    worth, sides = partition.appraise(max(int(is_large.sum()), 1), priorities=sizes)
    is_spare = sizes + sizes[worth.heirs] <= most_size * (1 + SLACK)
    if not is_spare.any():
        # The smallest cluster goes all the same, and borders must then shift to make room.
        is_spare = sizes == sizes.min()
    # The spare centres that cost least go first, and any split is worth more than they cost.
    losses = np.where(is_spare, worth.losses, np.inf)
    gains = np.where(is_large & (worth.gains > 0), worth.losses.max() + sizes, 0.0)
    # One split may be enough for all the large clusters of a group.
    n_splits = int(np.ceil((sizes[is_large] - most_size).sum() / most_size))
    gains[np.argsort(-gains, kind="stable")[n_splits:]] = 0
    if not partition.relocate(Worth(losses, gains, worth.heirs), sides):
        return False
    partition.list_all(thorough=True)
    for _ in range(SPREADING_SWEEPS):
        partition.sweep()
    partition.recompute_centers()
    return True


def _split_large_clusters(partition: Partition, most_size: float) -> None:
    """Split the clusters above the bound with the centres of the smallest, whatever that costs."""
    for _ in range(MOST_SPLIT_ROUNDS):
        partition.sweep()
        sizes = partition.sizes()
        if sizes.max() <= SHIFTABLE_RATIO * most_size:
            break
        is_large = sizes > most_size
        worth, sides = partition.appraise(int(is_large.sum()), priorities=sizes)
        # If inertia were the judge, the halves of a dense cluster would be the first to go again.
        can_be_split = worth.gains > 0
        gains = np.where(is_large & can_be_split, sizes / 2, 0.0)
        gain = partition.relocate(Worth(losses=sizes, gains=gains, heirs=worth.heirs), sides)
        if not gain:
            break
        partition.list_nearby()
        partition.sweep()


def _shrink_large_clusters(partition: Partition, most_size: float, allowed: Allowed) -> float:
    """Shift borders while that helps, and keep the centres whose largest cluster was smallest.

    Returns the size of that cluster.
    """
    best_centers = partition.centers.copy()
    best_size = np.inf
    idle_looks = 0
    while True:
        partition.list_all(thorough=True)
        partition.assign()
        largest_size = partition.sizes().max()
        if largest_size < 0.99 * best_size:
            idle_looks = 0
        else:
            idle_looks += 1
        if largest_size < best_size:
            best_centers = partition.centers.copy()
            best_size = largest_size
        if best_size <= most_size * (1 + SLACK / 2) or idle_looks == PATIENCE:
            break
        for _ in range(SHIFTS_A_LOOK):
            _shift_borders(partition, most_size)
            partition.centers[:, : partition.p] = allowed(partition.centers)
            partition.assign()
    partition.centers[:] = best_centers
    return float(best_size)


def _shift_borders(partition: Partition, most_size: float) -> None:
    """Let the rows that large clusters can best spare push their own centre, and pull their second.

    This is the update of learning vector quantisation (Kohonen 1990).
    """
    sizes = partition.sizes()
    rows = _rows_to_hand_over(partition, surpluses=np.maximum(sizes - most_size, 0))
    if not len(rows):
        return
    points = partition.sample.codes[rows] * partition.sample.factors[rows, None]
    pulls = _pulls(partition, rows, points, sizes)
    pushes = _pushes(partition, rows, points)
    partition.centers += pulls / 2 + pushes


def _rows_to_hand_over(partition: Partition, surpluses: Array) -> Array:
    """Choose from each large cluster the rows with the least margins, as many as its surplus."""
    # TRIMMED is -1, and so reads the appended entry. Such a row neither leaves nor is taken.
    own_surpluses = np.append(surpluses, 0)[partition.labels[: partition.n]]
    second_surpluses = np.append(surpluses, np.inf)[partition.runners_up[: partition.n]]
    # Two clusters with like surpluses would only hand the same rows to and fro.
    rows = np.flatnonzero((own_surpluses > 0) & (second_surpluses < own_surpluses / 2))

    rows = rows[np.lexsort((partition.margins[rows], partition.labels[rows]))]
    labels = partition.labels[rows]
    weights = partition.weights[rows]
    weight_before = weights.cumsum() - weights
    first_of_cluster = np.searchsorted(labels, labels)
    weight_before_in_cluster = weight_before - weight_before[first_of_cluster]
    return rows[weight_before_in_cluster < surpluses[labels]]


def _pulls(partition: Partition, rows: Array, points: Array, sizes: Array) -> Array:
    """Return how each centre would move if it took in the `rows` whose second choice it is."""
    takers = partition.runners_up[rows]
    weights = partition.weights[rows]
    new_sizes = sizes + np.bincount(takers, weights, partition.k)
    shares = weights / new_sizes[takers]
    return sum_by(takers, (points - partition.centers[takers]) * shares[:, None], partition.k)


def _pushes(partition: Partition, rows: Array, points: Array) -> Array:
    """Return the step of each centre away from its `rows` that uses up half their widest margin."""
    centers = partition.centers
    labels = partition.labels[rows]
    weights = partition.weights[rows]
    away = mean_by(labels, centers[labels] - points, weights, partition.k)
    if partition.spherical:
        # A step along the centre itself would be undone when it gets unit length again.
        away -= centers * np.einsum("ij,ij->i", away, centers)[:, None]

    margins = np.zeros(partition.k)
    np.maximum.at(margins, labels, partition.margins[rows])
    # A step t away from rows at the mean offset m adds 2tm + t² to their squared distances.
    # That is half the margin if t = √(m² + margin / 2) − m.
    offsets = np.linalg.norm(away, axis=1).clip(1e-12)
    return away * (np.sqrt(offsets**2 + margins / 2) / offsets - 1)[:, None]
