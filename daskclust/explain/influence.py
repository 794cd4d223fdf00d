"""Which clusters are the largest, and which columns matter to the differences between them."""

from collections.abc import Sequence

import numpy as np

from daskclust.maths.records import Array
from daskclust.model.model import Model

# A family gives variances only as part of a matrix, so it is asked about no more columns or
# components than this.
MOST_COMPARED = 64


def largest_clusters(model: Model, most: int) -> Array:
    """The numbers of the largest clusters that are not empty, in rising order."""
    by_size = np.argsort(-model.cluster_sizes, kind="stable")
    return np.sort(by_size[: min(most, n_occupied(model))])


def n_occupied(model: Model) -> int:
    """The number of clusters that are not empty."""
    return int(np.count_nonzero(model.cluster_sizes))


def column_basis(n_columns: int, positions: Sequence[int] | Array) -> Array:
    """The matrix for which `rows @ basis` is `rows[:, positions]`."""
    return np.equal.outer(np.arange(n_columns), positions).astype(float)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def separation_shares(model: Model) -> Array:
    """Each feature's share of the variance between the clusters, in units of that within them.

    For k-means the unit is the feature's scale, since its distance takes no account of spreads.
    A feature that is not among a row's numbers has the share 0.
    """
    family = model.shown_family
    sizes = model.cluster_sizes
    steps = (model.centers - np.average(model.centers, axis=0, weights=sizes)) / family.scale
    between = np.nan_to_num(sizes / sizes.sum() @ steps**2, posinf=1e300)
    varying = model.schema.varying
    between[np.setdiff1d(np.arange(family.p), varying)] = 0

    compared = varying[np.argsort(-between[varying], kind="stable")[:MOST_COMPARED]]
    within = pooled_covariance(model, column_basis(family.p, compared) / family.scale[:, None])
    if within is None:
        separations = between
    else:
        separations = np.zeros(family.p)
        separations[compared] = between[compared] / within.diagonal()
    return separations / (separations.sum() or 1.0)


def pooled_covariance(model: Model, basis: Array) -> Array | None:
    """The mean covariance of `points @ basis` within the heaviest components; None for k-means."""
    family = model.shown_family
    weights = model.shown.weights[0]
    heaviest = np.argsort(-weights, kind="stable")[:MOST_COMPARED]
    if family.covariance(model.shown, heaviest[0], basis[:, :1]) is None:
        return None
    covariances = np.array([family.covariance(model.shown, j, basis) for j in heaviest])
    return np.average(covariances, axis=0, weights=weights[heaviest])
