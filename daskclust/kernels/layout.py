"""Models laid out as the tile kernels read them, and the padding that all kernels need."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskclust.common.parallel import each_matrix
from daskclust.kernels.jit import frozen, scratch
from daskclust.kernels.simd import SHORT, tile_rows
from daskclust.maths.records import Array

# The number of running sums that a kernel keeps in registers.
BLOCK = 4


class PackedModels(NamedTuple):
    """A batch of models, ready to score rows of one dtype.

    For k-means the loss is |c|² - 2 c·x, in the rows' own precision, about an origin among the
    centres. For Gaussians it is |W (x - c)|² + a constant, in float64, where W is triangular and
    the constant is minus the log of the weight times the density at the centre.

    Attributes
    ----------
    is_gaussian : bool
        Whether the clusters have covariances. If not, the models are those of k-means.
    soft : bool
        Whether a row is shared among the clusters.
    centers : ndarray of shape (m, k, p padded to whole short vectors)
    inverse_scale : ndarray of shape (p padded,)
    origins : ndarray of shape (m, p)
    factors : ndarray of shape (m, 1 or k, blocks, p, BLOCK)
        A block holds -2 c for four centres, or four rows of one cluster's W.
    constants : ndarray of shape (m, k padded to whole blocks)
        The term of the loss that does not depend on the row. It is infinite in the padding.
    """

    is_gaussian: bool
    soft: bool
    centers: Array
    inverse_scale: Array
    origins: Array
    factors: Array
    constants: Array

    def part(self, which: slice) -> "PackedModels":
        """Some of the models."""
        return self._replace(
            centers=self.centers[which],
            origins=self.origins[which],
            factors=self.factors[which],
            constants=self.constants[which],
        )

    def for_kernels(self) -> "PackedModels":
        """The same models, with arrays of the types that the kernels are compiled for."""
        return PackedModels(
            is_gaussian=self.is_gaussian,
            soft=self.soft,
            centers=frozen(self.centers),
            inverse_scale=frozen(self.inverse_scale),
            origins=frozen(self.origins),
            factors=frozen(self.factors),
            constants=frozen(self.constants),
        )


# A centre may lie at an absurd value, whose square overflows.
@np.errstate(over="ignore", invalid="ignore")
def pack_centers(centers: Array, scale: Array, dtype: DTypeLike) -> PackedModels:
    """Lay out centres of shape (m, k, p) for rows of `dtype`."""
    middle = centers.shape[1] // 2
    origins = np.sort(centers, axis=1)[:, middle].astype(dtype)
    shifted = (centers - origins[:, None]) / scale
    squares = (shifted**2).sum(axis=2)
    return PackedModels(
        is_gaussian=False,
        soft=False,
        centers=padded(centers, SHORT, 0.0),
        inverse_scale=padded(1 / scale, SHORT, 0.0),
        origins=origins,
        factors=in_blocks(-2 * shifted[:, None], dtype),
        constants=padded(squares, BLOCK, np.inf).astype(dtype),
    )


# An empty cluster has the weight 0, and a centre may lie at an absurd value.
@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def pack_gaussians(
    weights: Array, centers: Array, covariances: Array, scale: Array, soft: bool
) -> PackedModels:
    """Lay out Gaussians with covariances of shape (m, k, p, p)."""
    m, _, p = centers.shape
    lower = each_matrix(np.linalg.cholesky, covariances / np.outer(scale, scale))
    half_log_determinants = np.log(lower.diagonal(axis1=2, axis2=3) * scale).sum(axis=2)
    constants = half_log_determinants + p / 2 * np.log(2 * np.pi) - np.log(weights)
    whiteners = np.tril(each_matrix(np.linalg.inv, lower)) * (np.sqrt(0.5) / scale)
    # With the longest rows first, the last block, which may be part padding, is the cheapest.
    longest_first = whiteners[:, :, ::-1]
    return PackedModels(
        is_gaussian=True,
        soft=bool(soft),
        centers=padded(centers, SHORT, 0.0),
        inverse_scale=padded(1 / scale, SHORT, 0.0),
        origins=np.zeros((m, p)),
        factors=in_blocks(longest_first),
        constants=padded(constants, BLOCK, np.inf),
    )


def in_blocks(matrices: Array, dtype: DTypeLike = np.float64) -> Array:
    """Matrices of shape (..., r, p) as (..., blocks, p, BLOCK), to apply four rows at once."""
    transposed = padded(matrices.mT, BLOCK, 0)
    n_blocks = transposed.shape[-1] // BLOCK
    blocks = transposed.reshape(*transposed.shape[:-1], n_blocks, BLOCK)
    return np.ascontiguousarray(blocks.swapaxes(-2, -3), dtype)


def tile_for(X: Array) -> Array:
    """Room for a tile of these rows, in float64."""
    return scratch((round_up(X.shape[1], SHORT), tile_rows(np.float64)))


def padded(array: Array, multiple: int, value: float) -> Array:
    """A copy in float64, whose last axis is filled up with `value` to a multiple of `multiple`."""
    length = array.shape[-1]
    result = scratch((*array.shape[:-1], round_up(length, multiple)))
    result[..., :length] = array
    result[..., length:] = value
    return result


def round_up(length: int, multiple: int) -> int:
    """The first multiple of `multiple` that is at least `length`."""
    return length + -length % multiple


def symmetric(lower: Array) -> Array:
    """The symmetric matrices that have the lower triangles of these. Kernels fill only those."""
    return np.where(_is_lower(lower.shape[-1]), lower, lower.mT)


@lru_cache(maxsize=4)
def _is_lower(size: int) -> Array:
    """A mask of the lower triangle. It is cached, since every step of a search needs it."""
    return frozen(np.tri(size, dtype=bool))
