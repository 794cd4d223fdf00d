"""Which clusters are the largest, and which columns matter to the differences between them."""

import numpy as np

from daskclust.families.base import NumericFamily
from daskclust.maths.records import Array, ModelBatch
from daskclust.model.model import Model

# A family gives variances only as part of a matrix, so it is asked about no more columns or clusters than this.
MOST_COMPARED = 64


def largest(model: Model, most: int) -> Array:
    """The numbers of the largest clusters that are not empty, in rising order."""
    sizes = model.cluster_sizes
    return np.sort(np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))])


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def separation_shares(
    centers: Array, sizes: Array, models: ModelBatch, family: NumericFamily
) -> Array:
    """Each column's share of the variance between `centers`, in units of the variance within the model's clusters.

    For k-means that unit is the column's scale, since the distance takes no account of spreads.
    """
    steps = (centers - np.average(centers, axis=0, weights=sizes)) / family.scale
    between = np.nan_to_num(sizes / sizes.sum() @ steps**2, posinf=1e300)
    compared = np.argsort(-between, kind="stable")[:MOST_COMPARED]
    basis = np.equal.outer(np.arange(family.p), compared) / family.scale[:, None]
    if (within := pooled_covariance(models, family, basis)) is not None:
        between = np.bincount(compared, between[compared] / within.diagonal(), family.p)
    return between / (between.sum() or 1.0)


def pooled_covariance(models: ModelBatch, family: NumericFamily, basis: Array) -> Array | None:
    """The mean covariance of `rows @ basis` within the heaviest clusters; None if the family has no covariances."""
    heaviest = np.argsort(-models.weights[0], kind="stable")[:MOST_COMPARED]
    if family.covariance(models, heaviest[0], basis[:, :1]) is None:
        return None
    covariances = np.array([family.covariance(models, j, basis) for j in heaviest])
    return np.average(covariances, axis=0, weights=models.weights[0, heaviest])
