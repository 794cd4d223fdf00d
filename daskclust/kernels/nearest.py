"""Each row's few nearest centres, exactly: bounds rule out most centres, and the rest are measured."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from daskclust.kernels.assign import distance
from daskclust.kernels.jit import frozen, inlined, inner, kernel, scratch
from daskclust.kernels.layout import BLOCK, padded
from daskclust.kernels.screen import (
    FARTHEST,
    LANES,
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
from daskclust.maths.records import SKIPPED, Array

# Only the lowest bound in a group of centres is ranked. With this many groups a rank, few near centres share one.
GROUPS_PER_RANK = 4


@dataclass(frozen=True)
class NearestCenters:
    """Centres, laid out to find the `n` nearest to rows of one dtype."""

    n: int
    centers: Array  # (k, p padded)
    unit: Array  # (p padded,) one over the scale
    screen: Screen

    @classmethod
    def of(cls, centers: Array, scale: Array, dtype: Any, n: int) -> Self | None:
        """Lay out centres (k, p). None if they cannot be screened, or if measuring them all is cheaper."""
        if n * n > centers.size:  # keeping a list in order takes some n² moves
            return None
        screen = pack_screen(centers, scale, dtype, bytes_suit(centers, scale))
        if screen is None:
            return None
        return cls(n, padded(centers, SHORT, 0.0), padded(1 / scale, SHORT, 0.0), screen)

    def find(self, X: Array, n_sure: int | None = None) -> tuple[Array, Array]:
        """Labels and squared distances (rows, n), the nearest first, and of equals the lowest number.

        Only the first `n_sure`, and those that tie with them, are certain. A row that is not finite gets SKIPPED
        and infinity.
        """
        labels, squares = (
            np.full((len(X), self.n), SKIPPED, np.int32),
            np.full((len(X), self.n), np.inf),
        )
        n_sure, n_blocks = n_sure or self.n, min(len(self.screen.numbers), PANEL) // BLOCK
        n_groups = 1 + GROUPS_PER_RANK * (n_sure - 1)
        _find(
            frozen(X),
            np.arange(len(X)),
            frozen(np.empty(0, np.float32)),
            self.screen.arguments(),
            (BLOCK * max(n_blocks // n_groups, 1), n_sure - 1),
            self.screen.workspace(min(n_sure, max(n_blocks // GROUPS_PER_RANK, 1))),
            (frozen(self.centers), frozen(self.unit)),
            (scratch((LANES,), np.float32), np.empty((2, PANEL), np.int64)),
            labels,
            squares,
        )
        return labels, squares


@kernel
def _find(
    X: Array,
    positions: Array,
    no_factors: Array,
    screen: Any,
    options: Any,
    workspace: Any,
    exact: Any,
    room: Any,
    labels: Array,
    squares: Array,
) -> None:
    _, _, _, _, terms, bounds, best = workspace
    (limits, hits), (group, watched), zoom, k = room, options, screen[3], len(exact[0])
    strict: Any = np.bool_(True)  # a literal would have the inner function compiled a second time
    for start in range(0, len(X), LANES):
        count = min(LANES, len(X) - start)
        round_tile(X, no_factors, positions[start:], screen, workspace)
        for lane in range(LANES):  # no bound is within a limit of NaN
            limits[lane] = np.inf if lane < count and terms[SQUARE, lane] < FARTHEST else np.nan
        for lane in range(count):  # bounds mean nothing for a row that is too far out
            for j in range(k if np.isnan(limits[lane]) and _is_finite(X[start + lane]) else 0):
                _enter(X, start + lane, j, exact, labels, squares)
        for first in range(0, k, PANEL):
            bound_panel(screen, workspace, first, group, strict)
            # The centres with the lowest bounds go first: their distances rule out most of the others.
            for rank in range(best.shape[1]):
                for lane in range(count):
                    j = int(best[1, rank, lane])
                    if j >= first and bounds[j - first, lane] <= limits[lane]:
                        _enter(X, start + lane, j, exact, labels, squares)
                        limits[lane] = _loss_limit(
                            squares[start + lane, watched] * zoom, terms[SQUARE, lane]
                        )
                        bounds[j - first, lane] = np.nan
            for hit in range(_find_hits(bounds, min(PANEL, k - first), limits, hits)):
                j, bits = int(hits[0, hit]), hits[1, hit]
                while bits:
                    lane, bits = trailing_zeros(bits), bits & (bits - 1)
                    if bounds[j, lane] <= limits[lane]:
                        _enter(X, start + lane, first + j, exact, labels, squares)
                        limits[lane] = _loss_limit(
                            squares[start + lane, watched] * zoom, terms[SQUARE, lane]
                        )


@inner
def _enter(X: Array, i: int, j: int, exact: Any, all_labels: Array, all_squares: Array) -> None:
    """Measure centre j, and give it its place on the list of row i."""
    square, labels, squares = distance(X, i, exact[0], j, exact[1]), all_labels[i], all_squares[i]
    place = n = len(labels)
    # As an unsigned number, the SKIPPED of an empty place comes after every centre.
    while place and (square, np.uint32(j)) < (squares[place - 1], np.uint32(labels[place - 1])):
        place -= 1
        if place + 1 < n:
            labels[place + 1], squares[place + 1] = labels[place], squares[place]
    if place < n:
        labels[place], squares[place] = j, square


@inlined
def _find_hits(bounds: Array, count: int, limits: Array, hits: Array) -> int:
    """List those of `count` centres whose bound is within some row's limit, each with a bit for every such row."""
    limit, n_hits = load(limits, (0,)), 0
    for j in range(count):
        hits[0, n_hits], hits[1, n_hits] = j, lanes_within(load(bounds, (j, 0)), limit)
        n_hits += hits[1, n_hits] != 0
    return n_hits


@inner
def _loss_limit(to_center: float, to_origin: float) -> float:
    """The loss at a squared distance, rounded up by more than float32 loses of it, even where it underflows."""
    return to_center - to_origin + SQUARE_ERROR * (to_center + to_origin) + 1e-24


@inner
def _is_finite(row: Array) -> bool:
    finite = True
    for value in row:
        finite &= np.isfinite(value)
    return finite
