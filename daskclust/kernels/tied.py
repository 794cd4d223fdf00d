"""The back end for one covariance matrix that all clusters share: a row costs p² once, and then p a cluster.

Rows are whitened, after which the clusters are round. The pooled scatter of a row with the shares z is

    Σ_j z_j (x - c_j)(x - c_j)ᵀ  =  e eᵀ + Σ_{j<l} z_j z_l (c_j - c_l)(c_j - c_l)ᵀ,  with  e = Σ_j z_j (x - c_j)

which takes one outer product a row, and in which nothing cancels.
"""

from dataclasses import dataclass

import numpy as np

from daskclust.kernels.accumulate import GROUP, _scatter
from daskclust.kernels.assign import fill_tile, four_products, store_four
from daskclust.kernels.decide import LANES
from daskclust.kernels.jit import frozen, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, in_blocks, padded, tile_for
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.simd import (
    SHORT,
    advance,
    fill,
    fma,
    load,
    load_row,
    load_short,
    store,
    zero_short,
)
from daskclust.kernels.tables import TableScorer
from daskclust.maths.records import Array


@dataclass(frozen=True)
class TiedScorer(TableScorer):
    """Its `scatter` (m, k, p, p) holds the pooled matrix in the first cluster's place, and zeros in the others."""

    centers: Array  # (m, k, p padded to whole short vectors)
    origin: Array  # (m, p)
    whiteners: Array  # (m, blocks, p, BLOCK), lower triangular
    white_centers: Array  # (m, k, p)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # a centre may lie at an absurd value
    def of(
        cls, soft: bool, peak_scores: Array, centers: Array, covariances: Array, scale: Array
    ) -> "TiedScorer":
        """Lay out models with the `covariances` (m, p, p)."""
        from scipy.linalg.lapack import dtrtri  # slow to import, and few fits need it

        lower = np.linalg.cholesky(covariances / np.outer(scale, scale))
        whiteners = np.array([dtrtri(each, lower=1)[0] for each in lower]) / scale
        # About the coordinates nearest to zero, no cluster's rows lose more digits than they have.
        origin = np.take_along_axis(centers, np.abs(centers).argmin(axis=1, keepdims=True), axis=1)
        white_centers = (centers - origin) @ whiteners.mT
        return cls(
            soft,
            -peak_scores,
            padded(centers, SHORT, 0),
            origin[:, 0],
            in_blocks(whiteners),
            white_centers,
        )

    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        fields = self.constants, self.origin, self.whiteners, self.white_centers
        _fill_losses(X, *(frozen(each[model]) for each in fields), tile_for(X), losses)

    @np.errstate(over="ignore", invalid="ignore")
    def shape_sums(self, X: Array, found: Assignment, kept: Array) -> tuple[Array, Array, Array]:
        (m, k, padded), p = self.centers.shape, X.shape[1]
        sums, scatter = np.zeros((m, k, padded)), np.zeros((m, k, p, p))
        for model, centers in enumerate(self.centers):
            shares, weights = found.shares[model], kept[model]
            scatter[model, 0] = _pooled(
                X, found.labels[model], shares, weights, centers, sums[model]
            )
            if shares.size:
                j, other = np.triu_indices(k, 1)
                together = _outer_sums(shares, weights)[j, other]
                j, other, together = j[together > 0], other[together > 0], together[together > 0]
                scatter[model, 0] += _outer_sums(centers[j, :p] - centers[other, :p], together)
        return sums[..., :p], scatter, found.scores


def _outer_sums(rows: Array, weights: Array) -> Array:
    """The weighted sum of the rows' outer products. BLAS would make its last bits depend on its threads."""
    n, p = rows.shape
    zero = np.zeros((1, p + -p % SHORT))
    return _pooled(rows, np.zeros(n, np.int32), np.empty((n, 0)), weights, zero, zero.copy())


def _pooled(
    X: Array, labels: Array, shares: Array, kept: Array, centers: Array, sums: Array
) -> Array:
    """Add the rows' steps from their centres to `sums`, and return the weighted sum of e eᵀ."""
    p, padded = X.shape[1], centers.shape[1]
    lower, room = zeros((padded, padded)), (scratch((GROUP, padded)), np.empty(GROUP))
    _sum_rows(*map(frozen, (X, labels, shares, kept, centers)), *room, sums, lower)
    return np.where(np.tri(p, dtype=bool), lower[:p, :p], lower[:p, :p].T)


@kernel
def _fill_losses(
    X: Array,
    constants: Array,
    origin: Array,
    whitener: Array,
    centers: Array,
    tile: Array,
    losses: Array,
) -> None:
    n, p = X.shape
    for start in range(0, n, LANES):
        fill_tile(X, start, np.int64(0), tile[:p])
        for block in range(
            len(whitener) - 1, -1, -1
        ):  # from the last, so that it can be done in place
            top = block * BLOCK
            store_four(tile, top, four_products(tile, origin, whitener[block], min(top + BLOCK, p)))
        for j in range(len(constants)):
            squares = fill(tile, 0)
            for d in range(p):
                x = load(tile, (d, 0)) - centers[j, d]
                squares = fma(x, x, squares)
            store(losses, (j, start), fma(squares, 0.5, constants[j]))


@kernel
def _sum_rows(
    X: Array,
    labels: Array,
    shares: Array,
    kept: Array,
    centers: Array,
    steps: Array,
    weights: Array,
    sums: Array,
    scatter: Array,
) -> None:
    (n, p), soft, count = X.shape, shares.shape[1] > 0, 0
    for i in range(n):
        if kept[i] > 0:
            d = 0
            while d < p:
                row, mean_step = load_row(X, (i, d), p - d), zero_short()
                for j in range(0 if soft else labels[i], len(centers) if soft else labels[i] + 1):
                    share = shares[i, j] if soft else 1.0
                    if share > 0:
                        step = (row - load_short(centers, (j, d))) * share
                        store(sums, (j, d), fma(step, kept[i], load_short(sums, (j, d))))
                        mean_step = mean_step + step
                store(steps, (count, d), mean_step)
                d = advance(d, SHORT)
            weights[count], count = kept[i], count + 1
        if count == GROUP or i == n - 1:
            _scatter(steps, weights[:count], p, scatter)
            count = 0
