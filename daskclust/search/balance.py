"""Centres of which none is the nearest to too many rows."""

import numpy as np

from daskclust.families.directions import unit_length
from daskclust.maths.records import Array, sum_by
from daskclust.search.partition import Partition

SLACK = 0.05  # by which a size may exceed its bound
MOST_SPLITTINGS, MOST_SHIFTS = 30, 300
LISTED_EVERY = 8  # shifts, after which the rows look at all the centres again


def balance(partition: Partition, most_size: float) -> None:
    """Split the clusters that are too large, and then move their borders. Copies of a row cannot be parted."""
    surplus = np.inf
    for _ in range(MOST_SPLITTINGS):
        partition.sweep()
        before, surplus = surplus, _surplus(partition, most_size).sum()
        if not 0 < surplus < before or not partition.relocate(partition.k // 2, most_size=most_size):
            break
        partition.list_nearby()
        for _ in range(3):
            partition.sweep()
    partition.recompute_centers()
    best, least = partition.centers.copy(), np.inf
    for turn in range(MOST_SHIFTS):
        if is_listed := turn % LISTED_EVERY == 0:
            partition.list_all(thorough=True)
        partition.assign()
        if (largest := partition.sizes().max()) < least and is_listed:
            best, least = partition.centers.copy(), largest
        if least <= most_size * (1 + SLACK / 2):
            break
        _shift_borders(partition, _surplus(partition, most_size))
    partition.centers[:] = best


def _surplus(partition: Partition, most_size: float) -> Array:
    return np.maximum(partition.sizes() - most_size, 0)


def _shift_borders(partition: Partition, surplus: Array) -> None:
    """Let the rows that large clusters can best spare push their own centre, and pull their second (Kohonen 1990)."""
    n, sizes = partition.n, partition.sizes()
    at = np.flatnonzero((np.append(surplus, 0)[partition.labels[:n]] > 0) & (partition.runners_up[:n] >= 0))
    if not len(at):
        return
    at = at[np.lexsort((partition.leads[at], partition.labels[at]))]
    labels, weights = partition.labels[at], partition.weights[at]
    before = weights.cumsum() - weights
    at = at[before - before[np.searchsorted(labels, labels)] < surplus[labels]]
    rows, centers = partition.sample.codes[at] * partition.sample.factors[at, None], partition.centers
    for sign, which in (-1, partition.labels[at]), (1, partition.runners_up[at]):
        shares = (
            partition.weights[at] / (sizes + np.bincount(which, partition.weights[at], partition.k))[which]
        )
        centers += sign / 2 * sum_by(which, (rows - centers[which]) * shares[:, None], partition.k)
    if partition.spherical:
        centers[:] = np.nan_to_num(unit_length(centers))
