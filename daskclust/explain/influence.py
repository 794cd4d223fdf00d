"""Which columns matter: to one row's distance from its cluster, and to the differences between clusters."""

import numpy as np

from daskclust.families.base import NumericFamily
from daskclust.maths.records import Array, Models
from daskclust.model.model import Model

# A family gives variances only as part of a matrix, so it is asked about no more columns or clusters than this.
MOST_COMPARED = 64


def largest(model: Model, most: int) -> Array:
    """The numbers of the largest clusters that are not empty, in rising order."""
    sizes = model.cluster_sizes
    return np.sort(np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))])


@np.errstate(over="ignore", invalid="ignore")
def distance_terms(point: Array, j: int, model: Model) -> tuple[float, Array]:
    """The distance from a point to component j, and each column's share of its square. A missing cell has none."""
    models, family, present = model.shown, model.shown_family, np.isfinite(point)
    varying = model.schema.varying
    if not present[varying].any():
        return 0.0, np.zeros(len(point))
    if not present.all():  # with its most likely values in the gaps, a row is as far as its own cells make it
        point = family.scorer(models, point.dtype).completed(point[None], np.array([j]))[0]
    step = np.zeros(len(point))
    step[varying] = ((point - models.centers[0, j]) / family.scale)[varying]
    size = np.abs(step).max() or 1.0  # taken out, so that an absurd value does not overflow
    terms = np.where(present, step / size * family.precision_times(models, j, step / size), 0.0)
    return size * np.sqrt(terms.sum()), terms / (terms.sum() or 1.0)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def separation_shares(centers: Array, sizes: Array, models: Models, family: NumericFamily) -> Array:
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


def pooled_covariance(models: Models, family: NumericFamily, basis: Array) -> Array | None:
    """The mean covariance of `rows @ basis` within the heaviest clusters; None if the family has no covariances."""
    heaviest = np.argsort(-models.weights[0], kind="stable")[:MOST_COMPARED]
    if family.covariance(models, heaviest[0], basis[:, :1]) is None:
        return None
    covariances = np.array([family.covariance(models, j, basis) for j in heaviest])
    return np.average(covariances, axis=0, weights=models.weights[0, heaviest])
