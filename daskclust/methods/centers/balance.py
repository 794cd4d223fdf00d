"""Centres of which none is the nearest to too many rows."""

import numpy as np

from daskclust.families.directions import unit_length
from daskclust.maths.records import Array, sum_by
from daskclust.methods.centers.partition import Partition

SLACK = 0.05  # by which a size may exceed its bound
MOST_SPLITTINGS = 64
SHIFTED = 1.4  # times the bound: up to this size, to shift a cluster's borders costs less than to split it
SHIFTS = 6  # of the borders, after which the rows look at all the centres again
PATIENCE = 6  # such looks without a smaller largest cluster


def balance(partition: Partition, most_size: float) -> None:
    """Split the clusters that are too large, and then move their borders. Copies of a row cannot be parted."""
    for _ in range(MOST_SPLITTINGS):
        partition.sweep()
        n_large = int(np.count_nonzero(_surplus(partition, most_size)))
        if partition.sizes().max() <= SHIFTED * most_size or not partition.relocate(
            n_large, most_size=most_size
        ):
            break
        partition.list_nearby()
        partition.sweep()
    partition.recompute_centers()
    best, least, idle = partition.centers.copy(), np.inf, 0
    while True:
        partition.list_all(thorough=True)
        partition.assign()
        largest = partition.sizes().max()
        idle = 0 if largest < 0.99 * least else idle + 1
        if largest < least:
            best, least = partition.centers.copy(), largest
        if least <= most_size * (1 + SLACK / 2) or idle == PATIENCE:
            break
        for _ in range(SHIFTS):
            _shift_borders(partition, _surplus(partition, most_size))
            partition.assign()
    partition.centers[:] = best


def _surplus(partition: Partition, most_size: float) -> Array:
    return np.maximum(partition.sizes() - most_size, 0)


def _shift_borders(partition: Partition, surplus: Array) -> None:
    """Let the rows that large clusters can best spare push their own centre, and pull their second (Kohonen 1990)."""
    n, sizes = partition.n, partition.sizes()
    own, second = partition.labels[:n], partition.runners_up[:n]
    # Two large clusters would only hand the same rows to and fro.
    at = np.flatnonzero(
        (np.append(surplus, 0)[own] > 0) & (np.append(surplus, np.inf)[second] < surplus[own] / 2)
    )
    if not len(at):
        return
    at = at[np.lexsort((partition.leads[at], partition.labels[at]))]
    labels, weights = partition.labels[at], partition.weights[at]
    before = weights.cumsum() - weights
    at = at[before - before[np.searchsorted(labels, labels)] < surplus[labels]]
    rows, centers = (
        partition.sample.codes[at] * partition.sample.factors[at, None],
        partition.centers,
    )
    labels, seconds = partition.labels[at], partition.runners_up[at]
    weights, k = partition.weights[at], partition.k
    pulls = weights / (sizes + np.bincount(seconds, weights, k))[seconds]
    pulls = sum_by(seconds, (rows - centers[seconds]) * pulls[:, None], k)
    away = sum_by(
        labels,
        (centers[labels] - rows) * (weights / np.bincount(labels, weights)[labels])[:, None],
        k,
    )
    if partition.spherical:  # a step along the centre itself would be undone
        away -= centers * np.einsum("ij,ij->i", away, centers)[:, None]
    # A step t away from rows at a mean offset m adds 2tm + t² to their squares. That is to use up half their lead.
    leads, offsets = np.zeros(k), np.linalg.norm(away, axis=1).clip(1e-12)
    np.maximum.at(leads, labels, partition.leads[at])
    centers += pulls / 2 + away * (np.sqrt(offsets**2 + leads / 2) / offsets - 1)[:, None]
    if partition.spherical:
        centers[:] = np.nan_to_num(unit_length(centers))
