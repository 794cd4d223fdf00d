"""Models laid out as the tile kernels read them, and the padding that all kernels need."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskclust.kernels.jit import floats, frozen, kernel, scratch
from daskclust.kernels.simd import SHORT, tile_rows
from daskclust.kernels.whitening import whiteners
from daskclust.maths.records import Array

# The number of running sums that a kernel keeps in registers.
BLOCK = 4
# Each column adds this to minus the log of a standard normal density at its centre.
HALF_LOG_TWO_PI = float(np.log(2 * np.pi) / 2)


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
        return PackedModels(self.is_gaussian, self.soft, *map(frozen, self[2:]))


# A centre may lie at an absurd value, which overflows float32.
@np.errstate(over="ignore")
def pack_centers(centers: Array, scale: Array, dtype: DTypeLike) -> PackedModels:
    """Lay out centres of shape (m, k, p) for rows of `dtype`."""
    m, k, p = centers.shape
    padded_centers = _padded_centers(centers, scale)
    origins = np.sort(centers, axis=1)[:, k // 2].astype(dtype)
    n_blocks = round_up(k, BLOCK) // BLOCK
    factors = np.zeros((m, 1, n_blocks, p, BLOCK), dtype)
    constants = np.empty((m, n_blocks * BLOCK), dtype)
    _fill_center_terms(floats(centers), floats(scale), frozen(origins), factors, constants)
    arrays = (*padded_centers, origins, factors, constants)
    return PackedModels(False, False, *map(frozen, arrays))


@kernel
def _fill_center_terms(
    centers: Array, scale: Array, origins: Array, factors: Array, constants: Array
) -> None:
    m, k, p = centers.shape
    for model in range(m):
        for j in range(k):
            square = 0.0
            for d in range(p):
                shifted = (centers[model, j, d] - origins[model, d]) / scale[d]
                factors[model, 0, j // BLOCK, d, j % BLOCK] = -2 * shifted
                square += shifted * shifted
            constants[model, j] = square
        for j in range(k, constants.shape[1]):
            constants[model, j] = np.inf


def pack_gaussians(
    weights: Array, centers: Array, covariances: Array, scale: Array, soft: bool
) -> PackedModels:
    """Lay out Gaussians with covariances of shape (m, k, p, p)."""
    m, k, p = centers.shape
    if covariances.shape != (m, k, p, p) or weights.shape != (m, k):
        raise ValueError(f"Centres of shape {centers.shape} need a weight and a matrix each.")
    factors = np.zeros((m, k, round_up(p, BLOCK) // BLOCK, p, BLOCK))
    constants = np.empty((m, round_up(k, BLOCK)))
    _fill_gaussian_terms(floats(weights), whiteners(covariances), factors, constants)
    arrays = (*_padded_centers(centers, scale), np.zeros((m, p)), factors, constants)
    return PackedModels(True, bool(soft), *map(frozen, arrays))


@kernel
def _fill_gaussian_terms(weights: Array, matrices: Array, factors: Array, constants: Array) -> None:
    m, k, p, _ = matrices.shape
    for model in range(m):
        for j in range(k):
            # An empty cluster has the weight 0, and so an infinite constant.
            constant = p * HALF_LOG_TWO_PI - np.log(weights[model, j])
            for i in range(p):
                constant -= np.log(matrices[model, j, i, i])
                # The longest rows come first, so the last block, part padding, is the cheapest.
                place = p - 1 - i
                for d in range(i + 1):
                    factor = matrices[model, j, i, d] * np.sqrt(0.5)
                    factors[model, j, place // BLOCK, d, place % BLOCK] = factor
            constants[model, j] = constant
        for j in range(k, constants.shape[1]):
            constants[model, j] = np.inf


def _padded_centers(centers: Array, scale: Array) -> tuple[Array, Array]:
    """The centres and the inverse scale, in whole short vectors."""
    if scale.shape != centers.shape[2:]:
        raise ValueError(f"Centres of shape {centers.shape} need a scale for each column.")
    return padded(centers, SHORT, 0.0), padded(1 / scale, SHORT, 0.0)


def in_blocks(matrices: Array) -> Array:
    """Matrices of shape (..., r, p) as (..., blocks, p, BLOCK), to apply four rows at once."""
    transposed = padded(matrices.mT, BLOCK, 0)
    n_blocks = transposed.shape[-1] // BLOCK
    blocks = transposed.reshape(*transposed.shape[:-1], n_blocks, BLOCK)
    return np.ascontiguousarray(blocks.swapaxes(-2, -3))


def tile_for(X: Array) -> Array:
    """Room for a tile of these rows, in float64."""
    return scratch((round_up(X.shape[1], SHORT), tile_rows(np.float64)))


def padded(array: Array, multiple: int, value: float) -> Array:
    """A copy in float64, whose last axis is filled up with `value` to a multiple of `multiple`."""
    length = array.shape[-1]
    result = scratch((*array.shape[:-1], round_up(length, multiple)))
    result[..., :length] = array
    if length % multiple:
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
