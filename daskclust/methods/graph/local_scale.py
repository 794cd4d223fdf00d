"""Give the numbers equal spreads among neighbours, and not over the whole table.

A column along which many clusters lie in a row has a wide spread. Divided by that, each of those
clusters is a thin slice, whose points are nearer to the next slice than to most of their own.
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
    numbers = points[:, :p] / column_weights
    places, _ = nearest_among(strided_sample(numbers, N_PLACES), numbers, size)
    variances = numbers[places].var(axis=1)
    # Each place has the same say, however sparse it is.
    shares = variances / variances.sum(axis=1, keepdims=True).clip(1e-300)
    spreads = np.sqrt(p * shares.mean(axis=0))
    spreads /= spreads.clip(1 / ALIKE, ALIKE)
    scaled = points.copy()
    scaled[:, :p] /= np.where(spreads > 0, spreads, 1)
    return scaled
