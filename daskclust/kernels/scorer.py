"""Models laid out as the scoring kernel reads them."""

from typing import Any, NamedTuple

import numpy as np

from daskclust.kernels.jit import frozen, scratch
from daskclust.kernels.simd import SHORT, tile_rows
from daskclust.maths.records import Array, Method, Models

BLOCK = 4  # running sums that the kernel keeps in registers
NEAREST, LIKELIEST, MIXTURE = range(3)  # the rule: k-means, hard TCLUST, soft TCLUST


class Scorer(NamedTuple):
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

    def part(self, which: slice) -> "Scorer":
        """Some of the models."""
        fields = (
            self.centers[which],
            self.unit,
            self.origin[which],
            self.factors[which],
            self.constants[which],
        )
        return Scorer(self.rule, *fields)

    def arguments(self) -> tuple[Any, ...]:
        """The fields, as a plain tuple of the types that the kernels were compiled for."""
        return self.rule, *map(frozen, self[1:])

    def workspace(self) -> tuple[Array, Array, Array]:
        """Room for a transposed tile, its table of losses, and four spare vectors."""
        dtype, p, k = self.factors.dtype, len(self.unit), self.constants.shape[1]
        room = scratch((p + k + 4, tile_rows(dtype)), dtype)
        return room[:p], room[p : p + k], room[p + k :]


@np.errstate(over="ignore", divide="ignore", invalid="ignore")  # empty clusters, and centres at absurd values
def prepare(models: Models, method: Method, dtype: Any) -> Scorer:
    """Lay out `models` for rows of `dtype`."""
    m, k, p = models.centers.shape
    if method.gaussian:
        rule, dtype, origin = MIXTURE if method.soft else LIKELIEST, np.float64, np.zeros((m, p))
        lower = np.linalg.cholesky(models.covariances / np.outer(method.scale, method.scale))
        log_root = np.log(lower.diagonal(axis1=2, axis2=3) * method.scale).sum(axis=2)
        constants = log_root + p / 2 * np.log(2 * np.pi) - np.log(models.weights)
        # Longest rows first, so that the last block, which may be part padding, is the cheapest.
        rows = (np.tril(np.linalg.inv(lower)) * (np.sqrt(0.5) / method.scale))[:, :, ::-1]
    else:
        rule, origin = NEAREST, np.sort(models.centers, axis=1)[:, k // 2].astype(dtype)
        centred = (models.centers - origin[:, None]) / method.scale
        rows, constants = -2 * centred[:, None], (centred**2).sum(axis=2)
    blocks = _padded(rows.mT, BLOCK, 0.0).reshape(m, rows.shape[1], p, -1, BLOCK)
    return Scorer(
        rule,
        _padded(models.centers, SHORT, 0.0),
        _padded(1 / method.scale, SHORT, 0.0),
        origin,
        np.ascontiguousarray(blocks.swapaxes(2, 3), dtype),
        _padded(constants, BLOCK, np.inf).astype(dtype),
    )


def _padded(array: Array, multiple: int, value: float) -> Array:
    length = array.shape[-1]
    padded = scratch((*array.shape[:-1], length + -length % multiple))
    padded[..., :length], padded[..., length:] = array, value
    return padded
