"""The scorer for k-means and for full covariances, which scores a tile against every cluster."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskclust.kernels.accumulate import CACHED_SUMS, STRIP, Accumulator, add_gaussians, add_nearest
from daskclust.kernels.assign import (
    TileWorkspace,
    assign_gaussians,
    assign_gaussians_with_codes,
    assign_nearest,
    assign_nearest_with_codes,
)
from daskclust.kernels.band import BandEdges, Edge, split_at_band, weights_for_kernels
from daskclust.kernels.decide import RowResults
from daskclust.kernels.hashing import as_words, sum_words
from daskclust.kernels.jit import frozen, kernel
from daskclust.kernels.layout import PackedModels, tile_for
from daskclust.kernels.scorer import Assignment, RowNumbers, Scorer, Swept, check_labels
from daskclust.kernels.tile_table import Codes, TileTable
from daskclust.maths.records import Array, Moments

# A strip of this many bytes is still in cache when it has been scored and is to be summed.
STRIP_BYTES = 2**18
# A strip is a multiple of this many rows, which fill whole tiles on every processor.
STRIP_MULTIPLE = 64
# Gaussians are summed cluster by cluster, so a strip must be long enough to give each a few rows.
GAUSSIAN_STRIP = 256
# The same holds for k-means when its sums outgrow the cache.
MANY_CENTERS_STRIP = 512
# A chunk that takes at most this many bytes, with its results, is swept as one strip.
SMALL_BYTES = 2**21


class _SweepWorkspace(NamedTuple):
    """What `_sweep` needs for one strip."""

    tile: TileWorkspace
    assignment: Assignment
    kept: Array  # (1, rows of a strip)


class _SweepResults(NamedTuple):
    """What `_sweep` fills for the whole chunk. The last two are empty if they are not wanted."""

    accumulator: Accumulator
    band: Array
    scores: Array
    margins: Array


@dataclass(frozen=True)
class TileScorer(Scorer):
    """See `Scorer` for what each method does."""

    packed: PackedModels

    def part(self, which: slice) -> "TileScorer":
        return TileScorer(self.packed.part(which))

    def assign(self, X: Array, with_margins: bool = False, shares: bool = False) -> Assignment:
        packed = self.packed.for_kernels()
        workspace = TileWorkspace.of(packed)
        assignment = self._empty_assignment(len(X), with_margins, shares)
        if packed.is_gaussian:
            assign_gaussians(frozen(X), packed, workspace, assignment)
        else:
            assign_nearest(frozen(X), packed, workspace, assignment, needs_scores=True)
        return assignment

    def assign_with_codes(self, X: Array, model: int, codes: Codes, results: RowResults) -> int:
        """See `TableScorer.assign_with_codes`."""
        packed = self.packed.for_kernels()
        centers = packed.centers[model]
        tile = tile_for(X)
        table = TileTable.of(len(centers), packed.soft, codes)
        if not packed.is_gaussian:
            return assign_nearest_with_codes(X, centers, packed.inverse_scale, tile, table, results)
        whiteners = packed.factors[model]
        constants = packed.constants[model]
        return assign_gaussians_with_codes(X, centers, whiteners, constants, tile, table, results)

    def accumulate(
        self,
        X: Array,
        row_numbers: RowNumbers,
        assignment: Assignment,
        kept: Array,
        n_trimmed: Array,
    ) -> Moments:
        labels, scores, shares, _, ties = assignment
        packed = self.packed.for_kernels()
        check_labels(labels, kept, k=packed.centers.shape[1])
        accumulator = Accumulator.of(packed)
        if packed.is_gaussian:
            add_gaussians(frozen(X), 0, packed, accumulator, labels, scores, shares, kept)
        else:
            add_nearest(frozen(X), 0, packed, accumulator, labels, kept)
        return accumulator.moments(packed, row_numbers, ties, n_trimmed)

    def sweep(
        self,
        X: Array,
        weights: Array | None,
        row_numbers: RowNumbers,
        low: Edge,
        high: Edge,
        with_margins: bool = False,
    ) -> Swept:
        if self._is_small(X):
            # One strip needs no compiled loop, so small data is spared the wait for the compiler.
            sweep = _sweep.py_func
            strip_rows = len(X)
        else:
            sweep = _sweep
            strip_rows = self._strip_rows(X)

        packed = self.packed.for_kernels()
        workspace = _SweepWorkspace(
            tile=TileWorkspace.of(packed),
            assignment=self._empty_assignment(strip_rows, with_margins, shares=True),
            kept=np.empty((1, strip_rows)),
        )
        n_reported = len(X) if with_margins else 0
        results = _SweepResults(
            accumulator=Accumulator.of(packed),
            band=np.empty(len(X), np.int64),
            scores=np.empty(n_reported),
            margins=np.empty(n_reported),
        )
        weight_below, n_below, n_within, checksum = sweep(
            X=frozen(X),
            words=as_words(X),
            weights=weights_for_kernels(weights),
            edges=BandEdges.of(low, high),
            centers=None if packed.is_gaussian else packed,
            gaussians=packed if packed.is_gaussian else None,
            workspace=workspace,
            results=results,
        )
        ties = workspace.assignment.ties
        return Swept(
            moments=results.accumulator.moments(packed, row_numbers, ties, np.array([n_below])),
            below=weight_below,
            band=results.band[:n_within],
            checksum=int(checksum),
            scores=results.scores,
            margins=results.margins,
        )

    def _n_shares(self) -> int:
        """The posteriors that a row has."""
        return self.packed.centers.shape[1] if self.packed.soft else 0

    def _empty_assignment(self, n: int, with_margins: bool, shares: bool) -> Assignment:
        n_shares = self._n_shares() if shares else 0
        return Assignment.empty(len(self.packed.centers), n, n_shares, with_margins)

    def _is_small(self, X: Array) -> bool:
        """Whether the rows fit in SMALL_BYTES, with four results and the shares of each."""
        n, p = X.shape
        return 8 * n * (p + 4 + self._n_shares()) <= SMALL_BYTES

    def _strip_rows(self, X: Array) -> int:
        """The rows that a sweep scores before it sums them."""
        if self.packed.is_gaussian:
            fewest = GAUSSIAN_STRIP
        elif self.packed.centers.size > CACHED_SUMS:
            fewest = MANY_CENTERS_STRIP
        else:
            fewest = STRIP_MULTIPLE
        cached_rows = STRIP_BYTES // X[:1].nbytes
        in_whole_tiles = cached_rows - cached_rows % STRIP_MULTIPLE
        return min(max(in_whole_tiles, fewest), STRIP)


@kernel
def _sweep(
    X: Array,
    words: Array,
    weights: Array,
    edges: BandEdges,
    centers: PackedModels | None,
    gaussians: PackedModels | None,
    workspace: _SweepWorkspace,
    results: _SweepResults,
) -> tuple[float, int, int, np.uint64]:
    """Assign, trim and sum each strip, and add it to the checksum, while it is in cache.

    One of `centers` and `gaussians` is the model, and the other is None. Numba compiles no branch
    for an argument that is None, so a fit waits only for the code of its own kind of model.

    Returns the three totals of `split_at_band`, and the checksum.
    """
    tile_workspace, assignment, kept = workspace
    labels, scores, shares, margins, _ = assignment
    accumulator = results.accumulator
    strip_rows = kept.shape[1]
    row_words = X.shape[1] * X.itemsize // words.itemsize
    needs_scores = edges.high_score > -np.inf or margins.size > 0

    weight_below = 0.0
    n_below = 0
    n_within = 0
    checksum = np.uint64(0)
    for start in range(0, len(X), strip_rows):
        stop = start + strip_rows
        strip = X[start:stop]

        if centers is not None:
            assign_nearest(strip, centers, tile_workspace, assignment, needs_scores)
        if gaussians is not None:
            assign_gaussians(strip, gaussians, tile_workspace, assignment)
        _copy(scores[0], results.scores[start:stop])
        _copy(margins[0], results.margins[start:stop])

        strip_weight_below, strip_below, strip_within = split_at_band(
            scores[0], weights[start:], start, edges, kept[0][: len(strip)], results.band[n_within:]
        )
        weight_below += strip_weight_below
        n_below += strip_below
        n_within += strip_within

        if centers is not None:
            add_nearest(strip, start, centers, accumulator, labels, kept)
        if gaussians is not None:
            add_gaussians(strip, start, gaussians, accumulator, labels, scores, shares, kept)

        checksum += sum_words(words[start * row_words : stop * row_words], start * row_words)
    return weight_below, n_below, n_within, checksum


@kernel
def _copy(source: Array, target: Array) -> None:
    """Fill `target` from the start of `source`. Numba's own assignment of slices would allocate."""
    for i in range(len(target)):
        target[i] = source[i]
