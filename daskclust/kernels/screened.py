"""The back end for many centres: bounds rule out nearly all of them, and the rest are measured exactly."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from daskclust.kernels.assign import distance, mark_unusable
from daskclust.kernels.jit import frozen, inlined, inner, kernel, scratch
from daskclust.kernels.layout import BLOCK, NEAREST, PackedModels, padded
from daskclust.kernels.scorer import Assignment, Scorer
from daskclust.kernels.screen import (
    FARTHEST,
    PANEL,
    SQUARE,
    SQUARE_ERROR,
    Screen,
    bound_panel,
    bytes_suit,
    pack_screen,
    round_tile,
)
from daskclust.kernels.simd import SHORT, lanes_within, load
from daskclust.kernels.tiles import TileScorer
from daskclust.maths.records import Array

NEAREST_SO_FAR, SECOND, TIED = range(3)  # what is known of each row of a tile


@dataclass(frozen=True)
class ScreenedScorer(TileScorer):
    """One k-means model. It gives the very labels and scores of `TileScorer`, and sums rows as that does."""

    screen: Screen

    sweep = Scorer.sweep  # scoring takes so long that a second read of the chunk does not show

    @classmethod
    def of(cls, centers: Array, scale: Array, dtype: Any) -> "ScreenedScorer | None":
        """Lay out centres (k, p), for rows of `dtype`, if bytes can tell them apart."""
        if not bytes_suit(centers, scale) or (screen := pack_screen(centers, scale, dtype, True)) is None:
            return None
        exact = (
            padded(centers[None], SHORT, 0.0),
            padded(1 / scale, SHORT, 0.0),
            np.zeros((1, len(scale)), dtype),
        )
        return cls(
            PackedModels(NEAREST, *exact, np.empty((1, 0, 0, 0, BLOCK), dtype), np.empty((1, 0), dtype)),
            screen,
        )

    def part(self, which: slice) -> "ScreenedScorer":
        return self

    def assign(self, X: Array, gaps: bool = False, shares: bool = False) -> Assignment:
        found, workspace = self._room(len(X), gaps, shares), self.screen.workspace(2 if gaps else 1)
        lanes = len(workspace[1])
        found.ties[0] = _assign(
            frozen(X),
            np.arange(len(X)),
            frozen(np.empty(0, np.float32)),
            self.screen.arguments(),
            workspace,
            (frozen(self.packed.centers[0]), frozen(self.packed.unit)),
            (np.empty((3, lanes)), scratch((lanes,), np.float32), np.empty((2, PANEL), np.int64)),
            found.labels[0],
            found.scores[0],
            found.gaps[0],
        )
        return found


@kernel
def _assign(
    X: Array,
    positions: Array,
    no_factors: Array,
    screen: Any,
    workspace: Any,
    exact: Any,
    room: Any,
    labels: Array,
    scores: Array,
    gaps: Array,
) -> int:
    _, _, _, _, terms, bounds, best = workspace
    (known, limits, hits), zoom, k, ties = room, screen[3], len(exact[0]), 0
    strict: Any = np.bool_(True)  # a literal would have the inner function compiled a second time
    watched = SECOND if gaps.size else NEAREST_SO_FAR
    for start in range(0, len(X), len(limits)):
        rows, label = X[start : start + len(limits)], labels[start : start + len(limits)]
        round_tile(X, no_factors, positions[start:], screen, workspace)
        for lane in range(len(limits)):
            known[NEAREST_SO_FAR, lane], known[SECOND, lane], known[TIED, lane] = np.inf, np.inf, 0
            limits[lane] = np.inf if lane < len(rows) and terms[SQUARE, lane] < FARTHEST else np.nan
        for lane in range(len(rows)):
            label[lane] = 0
            for j in range(k if np.isnan(limits[lane]) and _is_finite(rows[lane]) else 0):
                _measure(rows, lane, j, exact, known, label)
        for first in range(0, k, PANEL):
            bound_panel(screen, workspace, first, np.int64(PANEL // best.shape[1] ** 4), strict)
            # The centres with the lowest bounds go first: their distances rule out most of the others.
            for rank in range(best.shape[1]):
                for lane in range(len(rows)):
                    j = int(best[1, rank, lane])
                    if j >= first and bounds[j - first, lane] <= limits[lane]:
                        _measure(rows, lane, j, exact, known, label)
                        limits[lane] = loss_limit(known[watched, lane] * zoom, terms[SQUARE, lane])
                        bounds[j - first, lane] = np.nan
            for hit in range(find_hits(bounds, min(PANEL, k - first), limits, hits)):
                j, bits = int(hits[0, hit]), hits[1, hit]
                while bits:
                    lane, bits = trailing_zeros(bits), bits & (bits - 1)
                    if bounds[j, lane] <= limits[lane]:
                        _measure(rows, lane, first + j, exact, known, label)
                        limits[lane] = loss_limit(known[watched, lane] * zoom, terms[SQUARE, lane])
        for lane in range(len(rows)):
            scores[start + lane] = -known[NEAREST_SO_FAR, lane]
            ties += known[TIED, lane] > 0
            if gaps.size:
                gaps[start + lane] = known[SECOND, lane] - known[NEAREST_SO_FAR, lane]
    mark_unusable(X, labels, scores)
    return ties


@inlined
def find_hits(bounds: Array, count: int, limits: Array, hits: Array) -> int:
    """List those of `count` centres whose bound is within some row's limit, each with a bit for every such row."""
    limit, n_hits = load(limits, (0,)), 0
    for j in range(count):
        hits[0, n_hits], hits[1, n_hits] = j, lanes_within(load(bounds, (j, 0)), limit)
        n_hits += hits[1, n_hits] != 0
    return n_hits


@inner
def _measure(rows: Array, lane: int, j: int, exact: Any, known: Array, label: Array) -> None:
    """Take note of the exact distance from one row to centre j. A true tie goes to the lower number."""
    square, least = distance(rows, lane, exact[0], j, exact[1]), known[NEAREST_SO_FAR, lane]
    known[SECOND, lane] = min(known[SECOND, lane], max(square, least))
    if square < least:
        known[NEAREST_SO_FAR, lane], known[TIED, lane], label[lane] = square, 0, j
    elif square == least < np.inf:
        known[TIED, lane], label[lane] = 1, min(j, label[lane])


@inner
def loss_limit(to_center: float, to_origin: float) -> float:
    """The loss at a squared distance, rounded up by more than float32 loses of it, even where it underflows."""
    return to_center - to_origin + SQUARE_ERROR * (to_center + to_origin) + 1e-24


@inner
def _is_finite(row: Array) -> bool:
    finite = True
    for value in row:
        finite &= np.isfinite(value)
    return finite
