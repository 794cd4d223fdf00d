"""The centres that may be nearest to a single row: estimate all the losses, and measure a few."""

import numpy as np

from daskclust.kernels.assign import squared_distance
from daskclust.kernels.jit import kernel
from daskclust.maths.records import Array


@kernel
def add_products(row: Array, origin: Array, units: Array, factors: Array, losses: Array) -> float:
    """Add a point's product with each centre's factors to its loss. Returns the point's square.

    Parameters
    ----------
    row, origin, units : ndarray of shape (p,)
        The point is (row - origin) / units.
    factors : ndarray of shape (p, k), in float32
    losses : ndarray of shape (k,), in float32
    """
    square = 0.0
    for d in range(len(row)):
        coordinate = (row[d] - origin[d]) / units[d]
        square += coordinate * coordinate
        rounded = np.float32(coordinate)
        for j in range(len(losses)):
            losses[j] += rounded * factors[d, j]
    return square


@kernel
def measure_within(
    X: Array,
    centers: Array,
    inverse_scale: Array,
    losses: Array,
    limit: float,
    labels: Array,
    squares: Array,
) -> int:
    """List the centres whose loss is within `limit`, measure them, and return their number.

    Parameters
    ----------
    X : ndarray of shape (1, p)
    centers : ndarray of shape (k, p padded)
    inverse_scale : ndarray of shape (p padded,)
    losses : ndarray of shape (k,)
    limit : float
    labels, squares : ndarray of shape (k,)
        They are filled from the front, with those centres and their squared distances to the row.
    """
    n_listed = 0
    for j in range(len(losses)):
        labels[n_listed] = j
        n_listed += losses[j] <= limit
    for place in range(n_listed):
        squares[place] = squared_distance(X, 0, centers, labels[place], inverse_scale)
    return n_listed
