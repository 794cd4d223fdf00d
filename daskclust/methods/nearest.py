"""Each point's nearest neighbours, by blocks of matrix products."""

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.common.parallel import parallel_map
from daskclust.kernels.graphs import keep_nearest
from daskclust.maths.records import Array

# The distances from this many points to as many others stay in cache.
BLOCK = 512


def nearest_among(points: Array, others: Array, m: int) -> tuple[Array, Array]:
    """The positions of each point's m nearest among `others`, and their distances."""
    own_squares = np.einsum("ij,ij->i", points, points)
    other_squares = np.einsum("ij,ij->i", others, others)
    dtype = _precision(points, others, other_squares, m)
    # With these columns, one product gives |x|² - 2 x·y + |y|².
    left = np.c_[points, own_squares, np.ones(len(points))].astype(dtype)
    right = np.c_[-2 * others, np.ones(len(others)), other_squares].astype(dtype)
    nearest = np.zeros((len(points), m), np.int32)
    squares: Array = np.full((len(points), m), np.inf, dtype)

    def search_block(start: int) -> None:
        block = slice(start, start + BLOCK)
        for first in range(0, len(others), BLOCK):
            products = left[block] @ right[first : first + BLOCK].T
            keep_nearest(products, first, nearest[block], squares[block])

    parallel_map(search_block, range(0, len(points), BLOCK))
    return nearest, np.sqrt(squares.clip(0), dtype=float)


def _precision(points: Array, others: Array, other_squares: Array, m: int) -> type:
    """Products lose digits by the squared distance from the origin, so float32 may be too few."""
    near = np.sort(cdist(points[:16], others, "sqeuclidean"), axis=1)[:, m - 1].min()
    is_narrow = other_squares.max() < min(1e4 * near, 1e30)
    return np.float32 if is_narrow and near > 1e-30 else np.float64
