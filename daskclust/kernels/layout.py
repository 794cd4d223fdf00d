"""Models laid out as the tile kernels read them."""

from typing import Any, NamedTuple

import numpy as np

from daskclust.common.parallel import each_matrix
from daskclust.kernels.jit import frozen, scratch
from daskclust.kernels.simd import SHORT, tile_rows
from daskclust.maths.records import Array

BLOCK = 4  # running sums that the kernel keeps in registers
NEAREST, LIKELIEST, MIXTURE = range(3)  # the rule: k-means, hard TCLUST, soft TCLUST


class PackedModels(NamedTuple):
    """A batch of models, ready to score rows of one dtype. The kernel minimises a loss, which is minus a score.

    For k-means the loss is |c|² - 2 c·x, in the rows' own precision, about an origin among the centres. For
    TCLUST it is |W (x - c)|² - log weight - log of the density's constant, with W triangular, in float64.
    """

    rule: int
    centers: Array  # (m, k, p padded to whole short vectors)
    unit: Array  # (p padded,) one over the scale
    origin: Array  # (m, p)
    factors: Array  # (m, 1 or k, blocks, p, BLOCK): -2 c of four centres, or four rows of one W
    constants: Array  # (m, k padded to whole blocks)

    def part(self, which: slice) -> "PackedModels":
        """Some of the models."""
        fields = (
            self.centers[which],
            self.unit,
            self.origin[which],
            self.factors[which],
            self.constants[which],
        )
        return PackedModels(self.rule, *fields)

    def arguments(self) -> tuple[Any, ...]:
        """Whether assignment is soft, and the arrays, as a plain tuple of the types that the kernels take."""
        return self.rule == MIXTURE, *map(frozen, self[1:])

    def workspace(self) -> tuple[Array, Array, Array]:
        """Room for a transposed tile, its table of losses, and five spare vectors."""
        dtype, p, k = self.factors.dtype, len(self.unit), self.constants.shape[1]
        room = scratch((p + k + 5, tile_rows(dtype)), dtype)
        return room[:p], room[p : p + k], room[p + k :]


@np.errstate(over="ignore", invalid="ignore")  # a centre may lie at an absurd value
def pack_centers(centers: Array, scale: Array, dtype: Any) -> PackedModels:
    """Lay out centres (m, k, p) for rows of `dtype`."""
    origin = np.sort(centers, axis=1)[:, centers.shape[1] // 2].astype(dtype)
    centred = (centers - origin[:, None]) / scale
    return _pack(
        NEAREST, centers, scale, origin, -2 * centred[:, None], (centred**2).sum(axis=2), dtype
    )


@np.errstate(
    over="ignore", divide="ignore", invalid="ignore"
)  # empty clusters, and centres at absurd values
def pack_gaussians(
    weights: Array, centers: Array, covariances: Array, scale: Array, soft: bool
) -> PackedModels:
    """Lay out Gaussians with covariances (m, k, p, p)."""
    m, _, p = centers.shape
    lower = each_matrix(np.linalg.cholesky, covariances / np.outer(scale, scale))
    log_root = np.log(lower.diagonal(axis1=2, axis2=3) * scale).sum(axis=2)
    constants = log_root + p / 2 * np.log(2 * np.pi) - np.log(weights)
    # Longest rows first, so that the last block, which may be part padding, is the cheapest.
    factors = (np.tril(each_matrix(np.linalg.inv, lower)) * (np.sqrt(0.5) / scale))[:, :, ::-1]
    return _pack(
        MIXTURE if soft else LIKELIEST,
        centers,
        scale,
        np.zeros((m, p)),
        factors,
        constants,
        np.float64,
    )


def _pack(
    rule: int,
    centers: Array,
    scale: Array,
    origin: Array,
    factors: Array,
    constants: Array,
    dtype: Any,
) -> PackedModels:
    return PackedModels(
        rule,
        padded(centers, SHORT, 0.0),
        padded(1 / scale, SHORT, 0.0),
        origin,
        in_blocks(factors, dtype),
        padded(constants, BLOCK, np.inf).astype(dtype),
    )


def in_blocks(matrices: Array, dtype: Any = np.float64) -> Array:
    """Matrices (..., r, p) as (..., blocks, p, BLOCK), so that a kernel can apply four of their rows at once."""
    whole = padded(matrices.mT, BLOCK, 0)
    blocks = whole.reshape(*whole.shape[:-1], whole.shape[-1] // BLOCK, BLOCK)
    return np.ascontiguousarray(blocks.swapaxes(-2, -3), dtype)


def tile_for(X: Array) -> Array:
    """Room for a transposed tile of these rows, in float64."""
    return scratch((X.shape[1] + -X.shape[1] % SHORT, tile_rows(np.float64)))


def padded(array: Array, multiple: int, value: float) -> Array:
    """A copy whose last axis is filled up with `value`, to a multiple of `multiple`."""
    length = array.shape[-1]
    result = scratch((*array.shape[:-1], length + -length % multiple))
    result[..., :length], result[..., length:] = array, value
    return result
