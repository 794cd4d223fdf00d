"""The back end for covariances that are a diagonal plus a few factors, Σ = D + Wᵀ W, in time linear in p.

By Woodbury's identity a row's squared Mahalanobis distance is |D^-½ y|² - |V y|², where y is its step from the
centre, V = L⁻¹ W D⁻¹ and L Lᵀ = I + W D⁻¹ Wᵀ. Shapes use r for the factors, of which there may be none.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.kernels.assign import fill_tile, four_products, store_four
from daskclust.kernels.decide import LANES
from daskclust.kernels.jit import frozen, inlined, kernel, scratch, zeros
from daskclust.kernels.layout import BLOCK, in_blocks, padded, tile_for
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
    prefetch,
    store,
    total,
    zero_short,
)
from daskclust.kernels.tables import TableScorer
from daskclust.maths.records import Array

STRIP = 128  # rows that are summed together
CACHED_BYTES = 2**22  # of rows that are still in cache when they have been scored


@dataclass(frozen=True)
class FactorScorer(TableScorer):
    """Its `scatter` (m, k, 1 + r, p) holds the diagonal of each scatter matrix, then that matrix times `probes`."""

    centers: Array  # (m, k, p padded to whole short vectors)
    center_blocks: Array  # (m, blocks, p, BLOCK)
    inverse_deviations: Array  # (m, blocks, p, BLOCK) D^-½
    round_: Array  # (m,) each D is a multiple of the identity
    projectors: Array  # (m, k, blocks, p, BLOCK) V
    probes: Array  # (m, k, r, p padded)

    @classmethod
    def of(
        cls,
        soft: bool,
        peak_scores: Array,
        centers: Array,
        noise: Array,
        loadings: Array,
        probes: Array,
    ) -> "FactorScorer":
        """Lay out clusters with the diagonals `noise` (m, k, p) and the factors `loadings` (m, k, r, p)."""
        inverse = 1 / np.sqrt(noise)
        relative = loadings * inverse[:, :, None]
        lower = np.linalg.cholesky(np.eye(loadings.shape[2]) + relative @ relative.mT)
        projectors = in_blocks(np.linalg.inv(lower) @ relative * inverse[:, :, None])
        round_ = (noise == noise[:, :, :1]).all(axis=(1, 2))
        diagonal = padded(centers, SHORT, 0), in_blocks(centers), in_blocks(inverse), round_
        return cls(soft, -peak_scores, *diagonal, projectors, padded(probes, SHORT, 0))

    def fill_losses(self, X: Array, model: int, losses: Array) -> None:
        fields = (
            self.constants,
            self.centers,
            self.center_blocks,
            self.inverse_deviations,
            self.projectors,
        )
        room = tile_for(X), scratch((BLOCK, LANES))
        _fill_losses(
            X, *(frozen(each[model]) for each in fields), self.round_[model], *room, losses
        )

    def strip_rows(self, X: Array) -> int:
        # Each strip returns sums of its own, which must be small beside it.
        size = max(CACHED_BYTES, 8 * (self.centers.nbytes + self.probes.nbytes))
        return min(size // (X.shape[1] * X.itemsize) + 1, super().strip_rows(X))

    def shape_sums(self, X: Array, found: Assignment, kept: Array) -> tuple[Array, Array, Array]:
        m, k, r, width = self.probes.shape
        sums, scatter = zeros((m, k, width)), zeros((m, k, 1 + r, width))
        given = found.labels, found.shares, kept, self.centers, self.probes
        lists = (
            np.empty((k, STRIP + 1), np.uint16),
            np.empty((k, STRIP + 1)),
            np.empty(k, np.uint32),
        )
        _sum_rows(
            X,
            *map(frozen, given),
            (*lists, scratch((STRIP, SHORT)), scratch((width,))),
            sums,
            scatter,
        )
        return sums[..., : X.shape[1]], scatter[..., : X.shape[1]], found.scores


@inlined
def _four_squares(
    tile: Array, centers: Array, inverse: Array, round_: bool
) -> tuple[Any, Any, Any, Any]:
    """A tile's values of |D^-½ y|² for a block of clusters. If they are `round_`, D is applied to the sums."""
    a = b = c = e = fill(tile, 0)
    d = 0
    while round_ and d < len(centers):  # unrolled, these loops would run out of registers
        x = load(tile, (d, 0))
        a, b = _add_square(x - centers[d, 0], a), _add_square(x - centers[d, 1], b)
        c, e = _add_square(x - centers[d, 2], c), _add_square(x - centers[d, 3], e)
        d = advance(d, 1)
    if round_:
        return (
            a * inverse[0, 0] ** 2,
            b * inverse[0, 1] ** 2,
            c * inverse[0, 2] ** 2,
            e * inverse[0, 3] ** 2,
        )
    while d < len(centers):
        x = load(tile, (d, 0))
        a = _add_square((x - centers[d, 0]) * inverse[d, 0], a)
        b = _add_square((x - centers[d, 1]) * inverse[d, 1], b)
        c = _add_square((x - centers[d, 2]) * inverse[d, 2], c)
        e = _add_square((x - centers[d, 3]) * inverse[d, 3], e)
        d = advance(d, 1)
    return a, b, c, e


@inlined
def _add_square(x: Any, squares: Any) -> Any:
    return fma(x, x, squares)


@kernel
def _fill_losses(
    X: Array,
    constants: Array,
    centers: Array,
    center_blocks: Array,
    inverse: Array,
    projectors: Array,
    round_: bool,
    tile: Array,
    squares: Array,
    losses: Array,
) -> None:
    (n, p), per_line = X.shape, 64 // X.itemsize
    lines = LANES * p // (per_line * len(constants)) + 1
    for start in range(0, n, LANES):
        fill_tile(X, start, np.int64(0), tile[:p])
        for j in range(len(constants)):
            if j % BLOCK == 0:
                sums = _four_squares(tile, center_blocks[j // BLOCK], inverse[j // BLOCK], round_)
                store_four(squares, 0, sums)
            for line in range(
                j * lines, (j + 1) * lines
            ):  # the next tile, while the multipliers are busy
                prefetch(X, (start + LANES, line * per_line))
            explained = fill(tile, 0)
            for block in range(projectors.shape[1] if constants[j] < np.inf else 0):
                a, b, c, e = four_products(tile, centers[j], projectors[j, block], p)
                explained = fma(a, a, fma(b, b, fma(c, c, fma(e, e, explained))))
            distance = load(squares, (j % BLOCK, 0)) - explained
            store(losses, (j, start), fma(if_less(distance, 0, 0, distance), 0.5, constants[j]))


@kernel
def _sum_rows(
    X: Array,
    labels: Array,
    shares: Array,
    kept: Array,
    centers: Array,
    probes: Array,
    room: Any,
    sums: Array,
    scatter: Array,
) -> None:
    """Take eight columns of a strip at a time, so that a cluster's sums stay in registers."""
    members, weights, counts, columns, steps = room
    for m in range(len(labels)):
        for start in range(0, len(X), STRIP):
            part = slice(start, start + STRIP)
            strip, p = X[part], X.shape[1]
            _list_rows(labels[m][part], shares[m][part], kept[m][part], members, weights, counts)
            for d in range(0, p, SHORT):
                for i in range(len(strip)):
                    prefetch(strip, (i, d + 2 * SHORT))
                    store(columns, (i, 0), load_row(strip, (i, d), p - d))
                for j in range(len(counts)):
                    if counts[j]:
                        center = load_short(centers, (m, j, d))
                        moved, squares = _sum_columns(
                            columns, center, members[j], weights[j], counts[j]
                        )
                        store(sums, (m, j, d), load_short(sums, (m, j, d)) + moved)
                        store(scatter, (m, j, 0, d), load_short(scatter, (m, j, 0, d)) + squares)
            for j in range(len(counts) if probes.shape[2] else 0):
                for r in range(counts[j]):
                    for d in range(0, p, SHORT):
                        step = load_row(strip, (members[j, r], d), p - d) - load_short(
                            centers, (m, j, d)
                        )
                        store(steps, (d,), step)
                    for a in range(probes.shape[2]):
                        _add_probed(steps, weights[j, r], probes[m, j, a], scatter[m, j, 1 + a])


@inlined
def _list_rows(
    labels: Array, shares: Array, kept: Array, members: Array, weights: Array, counts: Array
) -> None:
    """List each cluster's rows and their weights. The last row follows once more, with no weight."""
    for j in range(len(counts)):
        count = np.uint32(0)
        for i in range(len(kept) if shares.shape[1] else 0):
            weight = kept[i] * shares[i, j]
            members[j, count], weights[j, count] = i, weight
            count = np.uint32(count + (weight > 0))
        counts[j] = count
    for i in range(0 if shares.shape[1] else len(kept)):
        if kept[i] > 0:
            j = labels[i]
            members[j, counts[j]], weights[j, counts[j]] = i, kept[i]
            counts[j] += 1
    for j in range(len(counts)):
        members[j, counts[j]], weights[j, counts[j]] = members[j, max(counts[j], 1) - 1], 0.0


@inlined
def _sum_columns(
    columns: Array, center: Any, members: Array, weights: Array, count: int
) -> tuple[Any, Any]:
    """The weighted sums of the steps and of their squares. Two rows go at once, so that no sum waits on itself."""
    a = b = c = e = zero_short()
    for half in range((count + 1) // 2):
        r = np.uint32(2 * half)
        s, t = (
            load_short(columns, (members[r], 0)) - center,
            load_short(columns, (members[r + 1], 0)) - center,
        )
        u, v = s * weights[r], t * weights[r + 1]
        a, b, c, e = a + u, b + v, fma(u, s, c), fma(v, t, e)
    return a + b, c + e


@inlined
def _add_probed(steps: Array, weight: float, probe: Array, probed: Array) -> None:
    """Add the weighted outer product of `steps`, times `probe`."""
    product = zero_short()
    for d in range(0, len(steps), SHORT):
        product = fma(load_short(steps, (d,)), load_short(probe, (d,)), product)
    along = weight * total(product)
    for d in range(0, len(steps), SHORT):
        store(probed, (d,), fma(load_short(steps, (d,)), along, load_short(probed, (d,))))
