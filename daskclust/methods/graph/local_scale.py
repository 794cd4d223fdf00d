"""Give the numbers equal spreads among neighbours, and not over the whole table.

A column along which many clusters lie in a row has a wide spread. Divided by that, each of those
clusters is a thin slice, whose points are nearer to the next slice than to most of their own.

This follows the fit's own scaling (columns/scaling.py), and changes only the graph. A *place* is a
point with its nearest others.
"""

import numpy as np

from daskclust.maths.records import Array
from daskclust.maths.strides import strided_sample
from daskclust.methods.graph.neighbours import list_length
from daskclust.methods.nearest import nearest_among

# The spreads are measured around at most this many points.
N_PLACES = 512
# A place holds this many lists of neighbours, so that it reaches the edges of a thin cluster.
LISTS_IN_PLACE = 3
# A spread within this factor of the usual one is left alone. Mere correlation gives so much.
ALIKE = 1.25


def scaled_locally(points: Array, column_weights: Array) -> Array:
    """The points, with their first columns rescaled. Those keep the user's `column_weights`."""
    p = len(column_weights)
    # Among few points, a place would be the whole table.
    size = min(LISTS_IN_PLACE * list_length(len(points)), len(points) // 8)
    if p < 2 or size <= p:
        return points
    spreads = _local_spreads(points[:, :p] / column_weights, size)
    # Only the part of a spread that lies beyond the factor ALIKE is divided out.
    divisors = spreads / spreads.clip(1 / ALIKE, ALIKE)
    scaled = points.copy()
    scaled[:, :p] /= np.where(divisors > 0, divisors, 1)
    return scaled


def _local_spreads(numbers: Array, size: int) -> Array:
    """Each column's spread in places of `size` points. The mean of their squares is 1."""
    places, _ = nearest_among(strided_sample(numbers, N_PLACES), numbers, size)
    variances = numbers[places].var(axis=1)
    # Each place has the same say, however sparse it is.
    shares = variances / variances.sum(axis=1, keepdims=True).clip(1e-300)
    return np.sqrt(numbers.shape[1] * shares.mean(axis=0))
