"""The back end for covariances that are a diagonal plus a few factors, Σ = D + Wᵀ W, in time linear in p.

By Woodbury's identity a row's squared Mahalanobis distance is |D^-½ y|² - |V y|², where y is its step from the
centre, V = L⁻¹ W D⁻¹ and L Lᵀ = I + W D⁻¹ Wᵀ. Shapes use r for the factors, of which there may be none.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.kernels.assign import fill_tile
from daskclust.kernels.jit import frozen, inlined, kernel, scratch
from daskclust.kernels.layout import BLOCK, padded
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.simd import (
    SHORT,
    advance,
    fill,
    fma,
    if_less,
    load,
    load_row,
    load_short,
    store,
    total,
    zero_short,
)
from daskclust.kernels.tables import LANES, TableScorer
from daskclust.maths.records import Array


@dataclass(frozen=True)
class FactorScorer(TableScorer):
    """Its `scatter` (m, k, 1 + r, p) holds the diagonal of each scatter matrix, then that matrix times `probes`."""

    centers: Array  # (m, k, p padded to whole short vectors)
    inverse_deviations: Array  # (m, k, p) D^-½
    projectors: Array  # (m, k, blocks, p, BLOCK) V
    probes: Array  # (m, k, r, p padded)

    @classmethod
    def of(
        cls, soft: bool, peak_scores: Array, centers: Array, noise: Array, loadings: Array, probes: Array
    ) -> "FactorScorer":
        """Lay out clusters with the diagonals `noise` (m, k, p) and the factors `loadings` (m, k, r, p)."""
        inverse = 1 / np.sqrt(noise)
        relative = loadings * inverse[:, :, None]
        lower = np.linalg.cholesky(np.eye(loadings.shape[2]) + relative @ relative.mT)
        projectors = in_blocks(np.linalg.inv(lower) @ relative * inverse[:, :, None])
        return cls(
            soft, -peak_scores, padded(centers, SHORT, 0), inverse, projectors, padded(probes, SHORT, 0)
        )

    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        fields = self.constants, self.centers, self.inverse_deviations, self.projectors
        _fill_losses(X, *(frozen(each[model]) for each in fields), tile_for(X), losses)

    def shape_sums(self, X: Array, found: Assignment, kept: Array) -> tuple[Array, Array, Array]:
        m, k, r, padded = self.probes.shape
        sums, scatter = scratch((m, k, padded)), scratch((m, k, 1 + r, padded))
        sums.fill(0)
        scatter.fill(0)
        given = found.labels, found.shares, kept, self.centers, self.probes
        _sum_rows(X, *map(frozen, given), scratch((padded,)), sums, scatter)
        return sums[..., : X.shape[1]], scatter[..., : X.shape[1]], found.scores


def in_blocks(matrices: Array) -> Array:
    """Matrices (..., r, p) as (..., blocks, p, BLOCK), so that a kernel can apply four of their rows at once."""
    whole = padded(matrices.mT, BLOCK, 0)
    blocks = whole.reshape(*whole.shape[:-1], whole.shape[-1] // BLOCK, BLOCK)
    return np.ascontiguousarray(blocks.swapaxes(-2, -3))


def tile_for(X: Array) -> Array:
    """Room for a transposed tile of these rows."""
    return scratch((X.shape[1] + -X.shape[1] % SHORT, LANES))


@inlined
def four_products(tile: Array, center: Array, block: Array, length: int) -> tuple[Any, Any, Any, Any]:
    """The first `length` columns of a tile's steps from `center`, times each of the four rows in `block`."""
    a = b = c = e = fill(tile, 0)
    for d in range(length):
        x = load(tile, (d, 0)) - center[d]
        a, b = fma(x, block[d, 0], a), fma(x, block[d, 1], b)
        c, e = fma(x, block[d, 2], c), fma(x, block[d, 3], e)
    return a, b, c, e


@kernel
def _fill_losses(
    X: Array, constants: Array, centers: Array, inverse: Array, projectors: Array, tile: Array, losses: Array
) -> None:
    n, p = X.shape
    for start in range(0, n, LANES):
        fill_tile(X, start, np.int64(0), tile[:p])
        for j in range(len(constants)):
            squares = explained = fill(tile, 0)
            if constants[j] < np.inf:
                for d in range(p):
                    x = (load(tile, (d, 0)) - centers[j, d]) * inverse[j, d]
                    squares = fma(x, x, squares)
                for block in range(projectors.shape[1]):
                    a, b, c, e = four_products(tile, centers[j], projectors[j, block], p)
                    explained = fma(a, a, fma(b, b, fma(c, c, fma(e, e, explained))))
            distance = squares - explained
            store(losses, (j, start), fma(if_less(distance, 0, 0, distance), 0.5, constants[j]))


@kernel
def _sum_rows(
    X: Array,
    labels: Array,
    shares: Array,
    kept: Array,
    centers: Array,
    probes: Array,
    steps: Array,
    sums: Array,
    scatter: Array,
) -> None:
    (n, p), soft, rank = X.shape, shares.shape[2] > 0, probes.shape[2]
    for m in range(len(labels)):
        for i in range(n):
            if not kept[m, i] > 0:
                continue
            for j in range(0 if soft else labels[m, i], centers.shape[1] if soft else labels[m, i] + 1):
                weight, d = kept[m, i] * (shares[m, i, j] if soft else 1.0), 0
                if not weight > 0:
                    continue
                while d < p:
                    step = load_row(X, (i, d), p - d) - load_short(centers, (m, j, d))
                    store(steps, (d,), step)
                    store(sums, (m, j, d), fma(step, weight, load_short(sums, (m, j, d))))
                    store(scatter, (m, j, 0, d), fma(step * weight, step, load_short(scatter, (m, j, 0, d))))
                    d = advance(d, SHORT)
                for a in range(rank):
                    _add_probed(steps, weight, probes[m, j, a], scatter[m, j, 1 + a])


@inlined
def _add_probed(steps: Array, weight: float, probe: Array, probed: Array) -> None:
    """Add the weighted outer product of `steps`, times `probe`."""
    product = zero_short()
    for d in range(0, len(steps), SHORT):
        product = fma(load_short(steps, (d,)), load_short(probe, (d,)), product)
    along = weight * total(product)
    for d in range(0, len(steps), SHORT):
        store(probed, (d,), fma(load_short(steps, (d,)), along, load_short(probed, (d,))))
