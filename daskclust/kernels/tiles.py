"""The back end that scores a tile of rows against every cluster: for centres, and for full covariances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.kernels.accumulate import CACHED_SUMS, STRIP, Accumulator, add_gaussians, add_nearest
from daskclust.kernels.assign import assign_gaussians, assign_nearest
from daskclust.kernels.decide import band_edges, split_at_band
from daskclust.kernels.hashing import sum_words, words
from daskclust.kernels.jit import frozen, kernel
from daskclust.kernels.layout import MIXTURE, NEAREST, PackedModels
from daskclust.kernels.scorer import Assignment, Scorer, Swept
from daskclust.maths.records import Array, Moments

STRIP_BYTES = 2**18  # of rows that are scored, trimmed and summed while they are still in cache
SMALL_BYTES = 2**21  # of a chunk and its results, up to which it is one strip


@dataclass(frozen=True)
class TileScorer(Scorer):
    """See `Scorer` for what each method does."""

    packed: PackedModels

    def part(self, which: slice) -> "TileScorer":
        return TileScorer(self.packed.part(which))

    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        found = self._room(len(X), gaps, shares)
        arguments = frozen(X), self.packed.arguments(), self.packed.workspace(), tuple(found)
        if self.packed.rule == NEAREST:
            assign_nearest(*arguments, True)
        else:
            assign_gaussians(*arguments)
        return found

    def accumulate(
        self, X: Array, row_numbers: Any, found: Assignment, kept: Array, n_trimmed: Array
    ) -> Moments:
        accumulator = Accumulator(self.packed)
        add = add_nearest if self.packed.rule == NEAREST else add_gaussians
        add(frozen(X), 0, self.packed.arguments(), accumulator.arguments(), found[:3], kept)
        return accumulator.moments(row_numbers, found.ties, n_trimmed)

    def sweep(
        self,
        X: Array,
        weights: Array | None,
        row_numbers: Any,
        low: tuple,
        high: tuple,
        gaps: bool = False,
    ) -> Swept:
        packed, (n, p), k = self.packed, X.shape, self.packed.centers.shape[1]
        if 8 * n * (p + 4 + k * (packed.rule == MIXTURE)) <= SMALL_BYTES:
            # One strip needs no compiled loop, and small data is spared the wait for it.
            sweep, length = _sweep.py_func, n
        else:
            # Rows that are added cluster by cluster need a longer strip, so that each cluster has a few.
            fewest = (
                256 if packed.rule != NEAREST else 512 if packed.centers.size > CACHED_SUMS else 64
            )
            sweep, length = (
                _sweep,
                int(np.clip(STRIP_BYTES // X[:1].nbytes // 64 * 64, fewest, STRIP)),
            )
        accumulator, room = Accumulator(packed), self._room(length, gaps, True)
        band, (all_scores, all_gaps) = np.empty(n, np.int64), np.empty((2, n if gaps else 0))
        below, n_below, n_band, checksum = sweep(
            frozen(X),
            words(X),
            frozen(np.empty(0) if weights is None else weights),
            band_edges(low, high),
            length,
            packed.arguments() if packed.rule == NEAREST else None,
            None if packed.rule == NEAREST else packed.arguments(),
            (packed.workspace(), accumulator.arguments(), tuple(room), np.empty((1, length))),
            (band, all_scores, all_gaps),
        )
        moments = accumulator.moments(row_numbers, room.ties, np.array([n_below]))
        return Swept(moments, below, band[:n_band], int(checksum), all_scores, all_gaps)

    def _room(self, n: int, gaps: bool, shares: bool) -> Assignment:
        m, k, _ = self.packed.centers.shape
        return Assignment.empty(m, n, k if shares and self.packed.rule == MIXTURE else 0, gaps)


@kernel
def _sweep(
    X: Array,
    all_words: Array,
    weights: Array,
    edges: Any,
    length: int,
    centers: Any,
    gaussians: Any,
    room: Any,
    results: Any,
) -> tuple[float, int, int, np.uint64]:
    """Take `length` rows at a time through every stage.

    One of `centers` and `gaussians` is the packed model, and the other is None. Numba compiles no branch that
    needs an argument not to be None when it is, so a fit waits only for the code of its own rule.
    """
    (workspace, accumulator, found, kept), (band, all_scores, all_gaps) = room, results
    scores, gaps, row_words = found[1][0], found[3][0], X.shape[1] * X.itemsize // 4
    below, n_below, n_band, checksum = 0.0, 0, 0, np.uint64(0)
    for start in range(0, len(X), length):
        strip = X[start : start + length]
        if centers is not None:
            assign_nearest(strip, centers, workspace, found, edges[2] > -np.inf or gaps.size > 0)
        if gaussians is not None:
            assign_gaussians(strip, gaussians, workspace, found)
        _copy(scores, all_scores[start : start + length])
        _copy(gaps, all_gaps[start : start + length])
        split = split_at_band(
            scores, weights[start:], start, edges, kept[0][: len(strip)], band[n_band:]
        )
        below, n_below, n_band = below + split[0], n_below + split[1], n_band + split[2]
        if centers is not None:
            add_nearest(strip, start, centers, accumulator, found[:3], kept)
        if gaussians is not None:
            add_gaussians(strip, start, gaussians, accumulator, found[:3], kept)
        checksum += sum_words(
            all_words[start * row_words : (start + length) * row_words], start * row_words
        )
    return below, n_below, n_band, checksum


@kernel
def _copy(source: Array, target: Array) -> None:
    """Fill `target` from the start of `source`. Numba's own assignment of slices would allocate."""
    for i in range(len(target)):
        target[i] = source[i]
