"""The scorer for covariances that are a diagonal plus a few factors, in time linear in p.

Let Σ = D + Wᵀ W, where W has r rows. There may be none, and then Σ is diagonal. By Woodbury's
identity, the squared Mahalanobis length of a residual y is

    |D^-½ y|² - |V y|²,    with    V = L⁻¹ W D⁻¹    and    L Lᵀ = I + W D⁻¹ Wᵀ.

A scatter matrix S would cost p² a row, so it is never formed. The sums hold only its diagonal, and
its products with r given vectors, the *probes*.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.kernels.decide import LANES, RowResults
from daskclust.kernels.diagonal_screen import DiagonalClusters, DiagonalScreen
from daskclust.kernels.jit import frozen, inlined, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, in_blocks, padded, tile_for
from daskclust.kernels.scorer import Assignment
from daskclust.kernels.simd import (
    PREFETCH_BYTES,
    SHORT,
    Vector,
    add_product_to,
    add_to,
    advance,
    fill,
    fma,
    larger,
    load,
    load_row,
    load_short,
    prefetch,
    store,
    total,
    zero_short,
)
from daskclust.kernels.tables import ShapeSums, TableScorer
from daskclust.kernels.tile_math import (
    FourVectors,
    add_four_squares,
    fill_tile,
    four_products,
    store_four,
)
from daskclust.kernels.tile_table import Codes, TileTable, decide_with_codes
from daskclust.maths.records import Array

# This many rows are listed by cluster and summed together.
STRIP = 128
# This many bytes of rows are still in cache when they have been scored.
CACHED_BYTES = 2**22
# The rows that a sweep sums at once take at least this many times the bytes of their sums.
ROWS_OVER_SUMS = 8
# With more clusters than this, a strip has too few rows in each to be worth listing.
MOST_LISTED_CLUSTERS = 32


class _Clusters(NamedTuple):
    """One model's part of the fields of `FactorScorer`."""

    constants: Array
    centers: Array
    center_blocks: Array
    inverse_deviations: Array
    projectors: Array
    is_round: bool


class _Lists(NamedTuple):
    """The rows of one strip, listed by cluster. A list has room for one row more than a strip."""

    members: Array  # (k, STRIP + 1)
    weights: Array  # (k, STRIP + 1)
    counts: Array  # (k,)


@dataclass(frozen=True)
class FactorScorer(TableScorer):
    """Gaussians whose covariances are a diagonal plus r factors.

    The `scatter` of its moments has the shape (m, k, 1 + r, p). It holds the diagonal of each
    scatter matrix, and then that matrix times each probe.

    Attributes
    ----------
    centers : ndarray of shape (m, k, p padded to whole short vectors)
    center_blocks : ndarray of shape (m, blocks, p, BLOCK)
        The centres again, four to a block.
    inverse_deviations : ndarray of shape (m, blocks, p, BLOCK)
        The diagonals of D^-½, four to a block.
    is_round : ndarray of shape (m,)
        Whether every D of the model is a multiple of the identity.
    projectors : ndarray of shape (m, k, blocks, p, BLOCK)
        The matrices V.
    probes : ndarray of shape (m, k, r, p padded)
    screen : DiagonalScreen or None
        If there is one model, this may find its best clusters sooner than a table does.
    """

    centers: Array
    center_blocks: Array
    inverse_deviations: Array
    is_round: Array
    projectors: Array
    probes: Array
    screen: DiagonalScreen | None = None

    @classmethod
    def of(
        cls,
        soft: bool,
        peak_scores: Array,
        centers: Array,
        noise: Array,
        loadings: Array,
        probes: Array,
    ) -> Self:
        """Lay out clusters whose D is `noise` (m, k, p), and whose W is `loadings` (m, k, r, p)."""
        inverse_deviations = 1 / np.sqrt(noise)
        whitened = loadings * inverse_deviations[:, :, None]
        lower = np.linalg.cholesky(np.eye(loadings.shape[2]) + whitened @ whitened.mT)
        projectors = np.linalg.inv(lower) @ whitened * inverse_deviations[:, :, None]
        return cls(
            soft=soft,
            constants=-peak_scores,
            centers=padded(centers, SHORT, 0),
            center_blocks=in_blocks(centers),
            inverse_deviations=in_blocks(inverse_deviations),
            is_round=(noise == noise[:, :, :1]).all(axis=(1, 2)),
            projectors=in_blocks(projectors),
            probes=padded(probes, SHORT, 0),
        )

    def diagonal_clusters(self) -> DiagonalClusters | None:
        """The clusters, if they are those of one model that has no factors and shares no rows."""
        m, k, r, _ = self.probes.shape
        if m != 1 or r or self.soft:
            return None
        p = self.center_blocks.shape[2]
        return DiagonalClusters(
            constants=self.constants[0],
            centers=self.centers[0, :, :p],
            inverse_deviations=self.inverse_deviations[0].mT.reshape(-1, p)[:k],
            code_losses=np.empty((k, 0)),
            is_round=self.is_round[0],
            takes_missing=False,
        )

    def screened(self) -> Self:
        """This scorer, with a screen if its clusters suit one."""
        clusters = self.diagonal_clusters()
        return self if clusters is None else replace(self, screen=DiagonalScreen.of(clusters))

    def assign_model(self, X: Array, model: int, results: RowResults) -> int:
        if self.screen is None or results.margins.size:
            return super().assign_model(X, model, results)
        return self.screen.assign(X, results)

    def assign_with_codes(self, X: Array, model: int, codes: Codes, results: RowResults) -> int:
        table = TileTable.of(self.constants.shape[1], self.soft, codes)
        block_squares = scratch((BLOCK, LANES))
        return _assign(X, self._clusters(model), tile_for(X), block_squares, table, results)

    def _clusters(self, model: int) -> _Clusters:
        return _Clusters(
            constants=frozen(self.constants[model]),
            centers=frozen(self.centers[model]),
            center_blocks=frozen(self.center_blocks[model]),
            inverse_deviations=frozen(self.inverse_deviations[model]),
            projectors=frozen(self.projectors[model]),
            is_round=bool(self.is_round[model]),
        )

    def strip_rows(self, X: Array) -> int:
        if self.constants.shape[1] > MOST_LISTED_CLUSTERS:
            # Scoring takes so long that reading the rows a second time costs nothing beside it.
            return super().strip_rows(X)
        sums_bytes = self.centers.nbytes + self.probes.nbytes
        strip_bytes = max(CACHED_BYTES, ROWS_OVER_SUMS * sums_bytes)
        row_bytes = X.shape[1] * X.itemsize
        return min(strip_bytes // row_bytes + 1, super().strip_rows(X))

    def shape_sums(self, X: Array, assignment: Assignment, kept: Array) -> ShapeSums:
        m, k, r, width = self.probes.shape
        p = X.shape[1]
        sums = zeros((m, k, width))
        scatter = zeros((m, k, 1 + r, width))
        lists = _Lists(
            members=np.empty((k, STRIP + 1), np.uint16),
            weights=np.empty((k, STRIP + 1)),
            counts=np.empty(k, np.uint32),
        )
        _sum_rows(
            X,
            frozen(assignment.labels),
            frozen(assignment.shares),
            frozen(kept),
            frozen(self.centers),
            frozen(self.probes),
            lists,
            columns=scratch((STRIP, SHORT)),
            residual=scratch((width,)),
            sums=sums,
            scatter=scatter,
        )
        return ShapeSums(sums[..., :p], scatter[..., :p], assignment.scores)


# Losses


@kernel
def _assign(
    X: Array,
    clusters: _Clusters,
    tile: Array,
    block_squares: Array,
    table: TileTable,
    results: RowResults,
) -> int:
    n_ties = 0
    for start in range(0, len(X), LANES):
        _fill_losses(X, start, clusters, tile, block_squares, table.losses)
        n_ties += decide_with_codes(table, start, results)
    return n_ties


@inlined
def _fill_losses(
    X: Array, start: int, clusters: _Clusters, tile: Array, block_squares: Array, losses: Array
) -> None:
    """Fill the losses of the tile that begins at row `start`."""
    constants, centers, center_blocks, inverse_deviations, projectors, is_round = clusters
    p = X.shape[1]
    k = len(constants)
    # Each cluster fetches a part of the next tile, while the multipliers are busy.
    cells_per_fetch = PREFETCH_BYTES // X.itemsize
    fetches_per_cluster = LANES * p // (cells_per_fetch * k) + 1
    fill_tile(X, start, 0, tile[:p])
    for j in range(k):
        if j % BLOCK == 0:
            four_centers = center_blocks[j // BLOCK]
            four_inverses = inverse_deviations[j // BLOCK]
            if is_round:
                squares = _round_squares(tile, four_centers, four_inverses[0])
            else:
                squares = _diagonal_squares(tile, four_centers, four_inverses)
            store_four(block_squares, 0, squares)
        for fetch in range(j * fetches_per_cluster, (j + 1) * fetches_per_cluster):
            prefetch(X, (start + LANES, fetch * cells_per_fetch))

        explained = fill(tile, 0)
        has_weight = constants[j] < np.inf
        if has_weight:
            for block in range(projectors.shape[1]):
                projected = four_products(tile, centers[j], projectors[j, block], p)
                explained = add_four_squares(projected, explained)
        # Rounding can make the difference negative.
        square = larger(load(block_squares, (j % BLOCK, 0)) - explained, 0)
        store(losses, (j, 0), fma(square, 0.5, constants[j]))


@inlined
def _diagonal_squares(tile: Array, centers: Array, inverses: Array) -> FourVectors:
    """A tile's values of |D^-½ y|², for a block of four clusters."""
    sum0 = sum1 = sum2 = sum3 = fill(tile, 0)
    d = 0
    while d < len(centers):
        x = load(tile, (d, 0))
        sum0 = _add_square((x - centers[d, 0]) * inverses[d, 0], sum0)
        sum1 = _add_square((x - centers[d, 1]) * inverses[d, 1], sum1)
        sum2 = _add_square((x - centers[d, 2]) * inverses[d, 2], sum2)
        sum3 = _add_square((x - centers[d, 3]) * inverses[d, 3], sum3)
        d = advance(d, 1)
    return sum0, sum1, sum2, sum3


@inlined
def _round_squares(tile: Array, centers: Array, inverses: Array) -> FourVectors:
    """The same for round clusters, each of whose D^-½ is one number that is applied at the end."""
    sum0 = sum1 = sum2 = sum3 = fill(tile, 0)
    d = 0
    while d < len(centers):
        x = load(tile, (d, 0))
        sum0 = _add_square(x - centers[d, 0], sum0)
        sum1 = _add_square(x - centers[d, 1], sum1)
        sum2 = _add_square(x - centers[d, 2], sum2)
        sum3 = _add_square(x - centers[d, 3], sum3)
        d = advance(d, 1)
    sum0 = sum0 * inverses[0] ** 2
    sum1 = sum1 * inverses[1] ** 2
    sum2 = sum2 * inverses[2] ** 2
    sum3 = sum3 * inverses[3] ** 2
    return sum0, sum1, sum2, sum3


@inlined
def _add_square(x: Vector, squares: Vector) -> Vector:
    return fma(x, x, squares)


# Sums


@kernel
def _sum_rows(
    X: Array,
    labels: Array,
    shares: Array,
    kept: Array,
    centers: Array,
    probes: Array,
    lists: _Lists,
    columns: Array,
    residual: Array,
    sums: Array,
    scatter: Array,
) -> None:
    """Fill every model's `sums` and `scatter`. `lists`, `columns` and `residual` are workspace."""
    soft = shares.shape[2] > 0
    has_probes = probes.shape[2] > 0
    needs_lists = soft or has_probes or centers.shape[1] <= MOST_LISTED_CLUSTERS
    for model in range(len(labels)):
        if not needs_lists:
            _add_each(X, labels[model], kept[model], centers[model], sums[model], scatter[model])
            continue
        for start in range(0, len(X), STRIP):
            strip = slice(start, start + STRIP)
            if soft:
                _list_sharers(shares[model][strip], kept[model][strip], lists)
            else:
                _list_members(labels[model][strip], kept[model][strip], lists)
            _add_diagonals(X[strip], lists, centers[model], columns, sums[model], scatter[model])
            if has_probes:
                _add_probed(
                    X[strip], lists, centers[model], probes[model], residual, scatter[model]
                )


@inlined
def _add_each(
    X: Array, labels: Array, kept: Array, centers: Array, sums: Array, scatter: Array
) -> None:
    """Add each kept row straight to its cluster's `sums`, and to its diagonal in `scatter`."""
    p = X.shape[1]
    for i in range(len(X)):
        if kept[i] > 0:
            j = np.uint32(labels[i])
            d = 0
            while d < p:
                residual = load_row(X, (i, d), p - d) - load_short(centers, (j, d))
                weighted = residual * kept[i]
                add_to(sums, (j, d), weighted)
                add_product_to(scatter, (j, 0, d), weighted, residual)
                d = advance(d, SHORT)


@inlined
def _list_members(labels: Array, kept: Array, lists: _Lists) -> None:
    """List the kept rows that bear each label."""
    members, weights, counts = lists
    for cluster in range(len(counts)):
        counts[cluster] = 0
    for i in range(len(kept)):
        if kept[i] > 0:
            j = labels[i]
            members[j, counts[j]] = i
            weights[j, counts[j]] = kept[i]
            counts[j] += 1


@inlined
def _list_sharers(shares: Array, kept: Array, lists: _Lists) -> None:
    """List the kept rows that have a share in each cluster."""
    members, weights, counts = lists
    for j in range(len(counts)):
        count = np.uint32(0)
        for i in range(len(kept)):
            weight = kept[i] * shares[i, j]
            members[j, count] = i
            weights[j, count] = weight
            count = np.uint32(count + (weight > 0))
        counts[j] = count


@inlined
def _add_diagonals(
    strip: Array, lists: _Lists, centers: Array, columns: Array, sums: Array, scatter: Array
) -> None:
    """Add a strip's residuals to `sums`, and their squares to the diagonals in `scatter`.

    Eight columns are taken at a time, so that a cluster's running sums stay in registers.
    """
    members, weights, counts = lists
    # Rows are summed in pairs. So each list ends with its last row once more, with no weight.
    for j in range(len(counts)):
        if counts[j]:
            members[j, counts[j]] = members[j, counts[j] - 1]
            weights[j, counts[j]] = 0.0
    p = strip.shape[1]
    for d in range(0, p, SHORT):
        for i in range(len(strip)):
            prefetch(strip, (i, d + 2 * SHORT))
            store(columns, (i, 0), load_row(strip, (i, d), p - d))
        for j in range(len(counts)):
            if counts[j]:
                center = load_short(centers, (j, d))
                residuals, squares = _sum_pairs(columns, center, members[j], weights[j], counts[j])
                add_to(sums, (j, d), residuals)
                add_to(scatter, (j, 0, d), squares)


@inlined
def _sum_pairs(
    columns: Array, center: Vector, members: Array, weights: Array, count: int
) -> tuple[Vector, Vector]:
    """The weighted sums of the members' residuals, and of their squares.

    The rows at even and at odd places have sums of their own, so that neither waits for the other.
    """
    even_sum = odd_sum = even_squares = odd_squares = zero_short()
    for pair in range((count + 1) // 2):
        place = np.uint32(2 * pair)
        even = load_short(columns, (members[place], 0)) - center
        odd = load_short(columns, (members[place + 1], 0)) - center
        weighted_even = even * weights[place]
        weighted_odd = odd * weights[place + 1]
        even_sum = even_sum + weighted_even
        odd_sum = odd_sum + weighted_odd
        even_squares = fma(weighted_even, even, even_squares)
        odd_squares = fma(weighted_odd, odd, odd_squares)
    return even_sum + odd_sum, even_squares + odd_squares


@inlined
def _add_probed(
    strip: Array, lists: _Lists, centers: Array, probes: Array, residual: Array, scatter: Array
) -> None:
    """Add w y (y · probe) to `scatter` for each row of a strip and each probe of its cluster."""
    p = strip.shape[1]
    for j in range(len(lists.counts)):
        for place in range(lists.counts[j]):
            i = lists.members[j, place]
            for d in range(0, p, SHORT):
                store(residual, (d,), load_row(strip, (i, d), p - d) - load_short(centers, (j, d)))
            for a in range(probes.shape[1]):
                probe = probes[j, a]
                probed = scatter[j, 1 + a]
                products = zero_short()
                for d in range(0, p, SHORT):
                    products = fma(load_short(residual, (d,)), load_short(probe, (d,)), products)
                multiplier = lists.weights[j, place] * total(products)
                for d in range(0, p, SHORT):
                    add_product_to(probed, (d,), load_short(residual, (d,)), multiplier)
