"""The scorer for one covariance matrix that all the clusters share.

A row is whitened, which costs p², after which the clusters are round and each costs p. What a row
with the shares z adds to the pooled scatter is

    Σ_j z_j (x - c_j)(x - c_j)ᵀ  =  e eᵀ + Σ_{j<l} z_j z_l (c_j - c_l)(c_j - c_l)ᵀ,

where e = Σ_j z_j (x - c_j) is its mean residual. That takes one outer product a row, and nothing in
it cancels.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskclust.kernels.accumulate import GROUP, add_outer_products
from daskclust.kernels.decide import LANES, RowResults
from daskclust.kernels.jit import frozen, inlined, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, in_blocks, padded, round_up, symmetric, tile_for
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.simd import (
    SHORT,
    add_product_to,
    advance,
    fill,
    fma,
    load,
    load_row,
    load_short,
    store,
    zero_short,
)
from daskclust.kernels.tables import ShapeSums, TableScorer
from daskclust.kernels.tile_math import fill_tile, four_products, store_four
from daskclust.kernels.tile_table import Codes, TileTable, decide_with_codes
from daskclust.maths.records import Array


class _Clusters(NamedTuple):
    """One model's part of the fields of `TiedScorer`."""

    constants: Array
    origin: Array
    whitener: Array
    white_centers: Array


@dataclass(frozen=True)
class TiedScorer(TableScorer):
    """Gaussians that share their covariance.

    The `scatter` of its moments has the shape (m, k, p, p). The first cluster's place holds the
    pooled matrix, and the others hold zeros.

    Attributes
    ----------
    centers : ndarray of shape (m, k, p padded to whole short vectors)
    origins : ndarray of shape (m, p)
        The point about which rows are whitened.
    whiteners : ndarray of shape (m, blocks, p, BLOCK)
        The inverse of the covariance's Cholesky factor, which is lower triangular.
    white_centers : ndarray of shape (m, k, p)
    """

    centers: Array
    origins: Array
    whiteners: Array
    white_centers: Array

    # A centre may lie at an absurd value.
    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(
        cls, soft: bool, peak_scores: Array, centers: Array, covariances: Array, scale: Array
    ) -> Self:
        """Lay out models whose `covariances` have the shape (m, p, p)."""
        # This is slow to import, and few fits need it.
        from scipy.linalg.lapack import dtrtri

        roots = np.linalg.cholesky(covariances / np.outer(scale, scale))
        whiteners = np.array([dtrtri(root, lower=1)[0] for root in roots]) / scale
        # About the coordinates nearest to zero, no cluster's rows lose more digits than they have.
        nearest_to_zero = np.abs(centers).argmin(axis=1, keepdims=True)
        origins = np.take_along_axis(centers, nearest_to_zero, axis=1)
        return cls(
            soft=soft,
            constants=-peak_scores,
            centers=padded(centers, SHORT, 0),
            origins=origins[:, 0],
            whiteners=in_blocks(whiteners),
            white_centers=(centers - origins) @ whiteners.mT,
        )

    def assign_with_codes(self, X: Array, model: int, codes: Codes, results: RowResults) -> int:
        table = TileTable.of(self.constants.shape[1], self.soft, codes)
        return _assign(X, self._clusters(model), tile_for(X), table, results)

    def _clusters(self, model: int) -> _Clusters:
        return _Clusters(
            constants=frozen(self.constants[model]),
            origin=frozen(self.origins[model]),
            whitener=frozen(self.whiteners[model]),
            white_centers=frozen(self.white_centers[model]),
        )

    @np.errstate(over="ignore", invalid="ignore")
    def shape_sums(self, X: Array, assignment: Assignment, kept: Array) -> ShapeSums:
        m, k, width = self.centers.shape
        p = X.shape[1]
        sums = zeros((m, k, width))
        scatter = np.zeros((m, k, p, p))
        for model, centers in enumerate(self.centers):
            labels = assignment.labels[model]
            shares = assignment.shares[model]
            scatter[model, 0] = _pool(X, labels, shares, kept[model], centers, sums[model])
            if shares.size:
                scatter[model, 0] += _scatter_between(centers[:, :p], shares, kept[model])
        return ShapeSums(sums[..., :p], scatter, assignment.scores)


def _scatter_between(centers: Array, shares: Array, kept: Array) -> Array:
    """The second term of the pooled scatter, summed over the rows."""
    overlaps = _sum_outer_products(shares, kept)
    first, second = np.nonzero(np.triu(overlaps > 0, 1))
    return _sum_outer_products(centers[first] - centers[second], overlaps[first, second])


def _sum_outer_products(rows: Array, weights: Array) -> Array:
    """The weighted sum of the rows' outer products, as the scatter of one cluster at zero.

    With BLAS, the last bits of the result would depend on the number of its threads.
    """
    n, p = rows.shape
    width = round_up(p, SHORT)
    return _pool(
        rows,
        labels=np.zeros(n, np.int32),
        shares=np.empty((n, 0)),
        kept=weights,
        centers=np.zeros((1, width)),
        sums=zeros((1, width)),
    )


def _pool(
    X: Array, labels: Array, shares: Array, kept: Array, centers: Array, sums: Array
) -> Array:
    """Add the rows' residuals to their clusters' `sums`, and return the weighted sum of e eᵀ."""
    p = X.shape[1]
    width = centers.shape[1]
    scatter = zeros((width, width))
    _sum_rows(
        frozen(X),
        frozen(labels),
        frozen(shares),
        frozen(kept),
        frozen(centers),
        group_residuals=scratch((GROUP, width)),
        group_weights=np.empty(GROUP),
        sums=sums,
        scatter=scatter,
    )
    return symmetric(scatter[:p, :p])


@kernel
def _assign(
    X: Array, clusters: _Clusters, tile: Array, table: TileTable, results: RowResults
) -> int:
    n_ties = 0
    for start in range(0, len(X), LANES):
        _fill_losses(X, start, clusters, tile, table.losses)
        n_ties += decide_with_codes(table, start, results)
    return n_ties


@inlined
def _fill_losses(X: Array, start: int, clusters: _Clusters, tile: Array, losses: Array) -> None:
    """Fill the losses of the tile that begins at row `start`."""
    constants, origin, whitener, white_centers = clusters
    p = X.shape[1]
    fill_tile(X, start, 0, tile[:p])
    # A whitened column depends only on the columns up to it. So if the last ones go first, the tile
    # can be whitened in place.
    for block in range(len(whitener) - 1, -1, -1):
        top = block * BLOCK
        whitened = four_products(tile, origin, whitener[block], min(top + BLOCK, p))
        store_four(tile, top, whitened)
    for j in range(len(constants)):
        squares = fill(tile, 0)
        for d in range(p):
            residual = load(tile, (d, 0)) - white_centers[j, d]
            squares = fma(residual, residual, squares)
        store(losses, (j, 0), fma(squares, 0.5, constants[j]))


@kernel
def _sum_rows(
    X: Array,
    labels: Array,
    shares: Array,
    kept: Array,
    centers: Array,
    group_residuals: Array,
    group_weights: Array,
    sums: Array,
    scatter: Array,
) -> None:
    """Collect the mean residuals of the kept rows, and add them to `scatter` a group at a time."""
    n, p = X.shape
    soft = shares.shape[1] > 0
    n_grouped = 0
    for i in range(n):
        if kept[i] > 0:
            d = 0
            while d < p:
                values = load_row(X, (i, d), p - d)
                if soft:
                    mean_residual = zero_short()
                    for j in range(len(centers)):
                        if shares[i, j] > 0:
                            shared_residual = (values - load_short(centers, (j, d))) * shares[i, j]
                            add_product_to(sums, (j, d), shared_residual, kept[i])
                            mean_residual = mean_residual + shared_residual
                else:
                    mean_residual = values - load_short(centers, (labels[i], d))
                    add_product_to(sums, (labels[i], d), mean_residual, kept[i])
                store(group_residuals, (n_grouped, d), mean_residual)
                d = advance(d, SHORT)
            group_weights[n_grouped] = kept[i]
            n_grouped += 1
        if n_grouped == GROUP or i == n - 1:
            add_outer_products(group_residuals, group_weights[:n_grouped], p, scatter)
            n_grouped = 0
