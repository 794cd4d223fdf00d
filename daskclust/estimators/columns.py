"""Which columns matter: to one row's distance from its cluster, and to the differences between clusters."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from daskclust.families.base import Family
from daskclust.maths.records import Array, Models

# A family gives variances only as part of a matrix, so it is asked about no more columns or clusters than this.
MOST_COMPARED = 64


def names_or_positions(names: list[str] | None, p: int) -> list[str]:
    return names or [f"x{i}" for i in range(p)]


@np.errstate(over="ignore", invalid="ignore")
def distance_terms(point: Array, j: int, models: Models, family: Family) -> tuple[float, Array]:
    """The distance from a row to cluster j, and each column's share of its square. A missing cell has none."""
    step = (point - models.centers[0, j]) / family.scale
    missing = ~np.isfinite(step)
    size = np.abs(step[~missing]).max() or 1.0  # taken out, so that an absurd value does not overflow
    step = np.where(missing, 0.0, step / size)
    if missing.any():
        step = _completed(step, missing, j, models, family)
    terms = np.where(missing, 0.0, step * family.precision_times(models, j, step))
    return size * np.sqrt(terms.sum()), terms / (terms.sum() or 1.0)


def _completed(step: Array, missing: Array, j: int, models: Models, family: Family) -> Array:
    """`step` with the most likely values in its missing cells, which leaves the distance of the other cells."""

    def times(guess: Array) -> Array:
        return missing * family.precision_times(models, j, missing * guess)

    target = -(missing * family.precision_times(models, j, step))
    return step + cg(LinearOperator((len(step),) * 2, times, dtype=float), target, rtol=1e-8, maxiter=50)[0]


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def separation_shares(centers: Array, sizes: Array, models: Models, family: Family) -> Array:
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


def pooled_covariance(models: Models, family: Family, basis: Array) -> Array | None:
    """The mean covariance of `rows @ basis` within the heaviest clusters; None if the family has no covariances."""
    heaviest = np.argsort(-models.weights[0], kind="stable")[:MOST_COMPARED]
    if family.covariance(models, heaviest[0], basis[:, :1]) is None:
        return None
    covariances = np.array([family.covariance(models, j, basis) for j in heaviest])
    return np.average(covariances, axis=0, weights=models.weights[0, heaviest])
