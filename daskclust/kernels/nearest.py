"""Each row's few nearest centres, exactly: the screen rules out most, and the rest are measured.

Each row has a sorted list of the nearest centres so far, and a *limit*: the loss of the last centre
on the list that must be right. A centre is measured only if its lower bound is within the limit.
The centres with the lowest bounds are measured first, which brings the limit down at once, so that
few of the others get through.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import DTypeLike

from daskclust.kernels.assign import squared_distance
from daskclust.kernels.jit import frozen, inlined, inner, kernel, scratch
from daskclust.kernels.layout import BLOCK, padded
from daskclust.kernels.screen import (
    FARTHEST,
    LANES,
    PANEL,
    SQUARE,
    SQUARE_ERROR,
    Screen,
    ScreenWorkspace,
    bytes_suit,
    pack_screen,
    round_tile,
)
from daskclust.kernels.screen_bounds import bound_panel
from daskclust.kernels.simd import SHORT, lanes_within, load
from daskclust.maths.records import SKIPPED, Array

# Only the lowest bound in a group of centres is ranked. With this many groups for each rank, few of
# a row's near centres share a group.
GROUPS_PER_RANK = 4
# This is added to every limit, and is more than float32 loses of a loss that underflows.
UNDERFLOW = 1e-24


class _Lists(NamedTuple):
    """Each row's nearest centres so far, and what it takes to measure another."""

    X: Array
    centers: Array
    inverse_scale: Array
    labels: Array  # (rows, n)
    squares: Array  # (rows, n)


class _Limits(NamedTuple):
    """The limits of one tile, and what it takes to lower them."""

    values: Array  # (LANES,) No bound is within a limit of NaN, which closes a lane.
    last_sure: int  # The place on a row's list whose distance sets its limit.
    zoom: float  # That of the screen.


@dataclass(frozen=True)
class NearestCenters:
    """Centres, laid out to find the `n` nearest to rows of one dtype."""

    n: int
    centers: Array  # (k, p padded)
    inverse_scale: Array  # (p padded,)
    screen: Screen

    @classmethod
    def of(cls, centers: Array, scale: Array, dtype: DTypeLike, n: int) -> Self | None:
        """Lay out centres of shape (k, p).

        Returns None if they cannot be screened, or if it is cheaper to measure them all.
        """
        # Keeping a list in order takes some n² moves, and measuring every centre takes k p.
        if n * n > centers.size:
            return None
        screen = pack_screen(centers, scale, dtype, bytes_suit(centers, scale))
        if screen is None:
            return None
        return cls(n, padded(centers, SHORT, 0.0), padded(1 / scale, SHORT, 0.0), screen)

    def find(self, X: Array, n_sure: int | None = None) -> tuple[Array, Array]:
        """Find each row's nearest centres.

        Parameters
        ----------
        X : ndarray of shape (rows, p)
        n_sure : int, optional
            Only this many of the nearest, and those that tie with them, must be right. By default
            all `n` are.

        Returns
        -------
        labels : ndarray of shape (rows, n)
            The nearest first, and of equals the lowest number. SKIPPED if a row is not finite.
        squares : ndarray of shape (rows, n)
            The squared distances. They are infinite if a row is not finite.
        """
        n_sure = n_sure or self.n
        n_blocks = min(len(self.screen.numbers), PANEL) // BLOCK
        n_groups = 1 + GROUPS_PER_RANK * (n_sure - 1)
        n_ranks = min(n_sure, max(n_blocks // GROUPS_PER_RANK, 1))
        lists = _Lists(
            X=frozen(X),
            centers=frozen(self.centers),
            inverse_scale=frozen(self.inverse_scale),
            labels=np.full((len(X), self.n), SKIPPED, np.int32),
            squares=np.full((len(X), self.n), np.inf),
        )
        _find(
            lists=lists,
            positions=np.arange(len(X)),
            no_factors=frozen(np.empty(0, np.float32)),
            screen=self.screen.arguments(),
            group_size=BLOCK * max(n_blocks // n_groups, 1),
            workspace=self.screen.workspace(n_ranks),
            limits=_Limits(scratch((LANES,), np.float32), n_sure - 1, self.screen.zoom),
            hits=np.empty((2, PANEL), np.int64),
        )
        return lists.labels, lists.squares


@kernel
def _find(
    lists: _Lists,
    positions: Array,
    no_factors: Array,
    screen: Screen,
    group_size: int,
    workspace: ScreenWorkspace,
    limits: _Limits,
    hits: Array,
) -> None:
    n = len(lists.X)
    k = len(lists.centers)
    bounds = workspace.bounds
    row_squares = workspace.terms[SQUARE]
    hit_slots = hits[0]
    hit_lanes = hits[1]
    for start in range(0, n, LANES):
        n_rows = min(LANES, n - start)
        round_tile(lists.X, no_factors, positions[start:], screen, workspace)
        _open_lanes(lists, start, n_rows, row_squares, limits.values)
        for first in range(0, k, PANEL):
            bound_panel(screen, workspace, first, group_size, True)

            # The centres with the lowest bounds go first. The ranking spans the earlier panels too.
            for rank in range(len(workspace.lowest_centers)):
                for lane in range(n_rows):
                    j = int(workspace.lowest_centers[rank, lane])
                    if j >= first and bounds[j - first, lane] <= limits.values[lane]:
                        _measure(lists, start + lane, j)
                        _lower_limit(limits, lane, lists.squares[start + lane], row_squares[lane])
                        # This keeps the centre from being measured again below.
                        bounds[j - first, lane] = np.nan

            n_hits = _list_hits(bounds[: k - first], limits.values, hit_slots, hit_lanes)
            for hit in range(n_hits):
                slot = hit_slots[hit]
                lanes = hit_lanes[hit]
                while lanes:
                    # Take the lowest bit that is set, and clear it.
                    lane = trailing_zeros(lanes)
                    lanes &= lanes - 1
                    if bounds[slot, lane] <= limits.values[lane]:
                        _measure(lists, start + lane, first + slot)
                        _lower_limit(limits, lane, lists.squares[start + lane], row_squares[lane])


@inlined
def _open_lanes(lists: _Lists, start: int, n_rows: int, row_squares: Array, limits: Array) -> None:
    """Give an infinite limit to each row that can be screened, and NaN to the other lanes.

    Bounds mean nothing for a finite row that is too far out, so it is measured against all centres.
    """
    for lane in range(LANES):
        can_screen = lane < n_rows and row_squares[lane] < FARTHEST
        limits[lane] = np.inf if can_screen else np.nan
    for lane in range(n_rows):
        if np.isnan(limits[lane]) and _is_finite(lists.X[start + lane]):
            for j in range(len(lists.centers)):
                _measure(lists, start + lane, j)


@inner
def _measure(lists: _Lists, i: int, j: int) -> None:
    """Measure centre j, and give it its place on the list of row i."""
    square = squared_distance(lists.X, i, lists.centers, j, lists.inverse_scale)
    labels = lists.labels[i]
    squares = lists.squares[i]
    n = len(labels)
    # As an unsigned number, the SKIPPED of an empty place comes after every centre.
    entry = (square, np.uint32(j))
    place = n
    while place and entry < (squares[place - 1], np.uint32(labels[place - 1])):
        if place < n:
            labels[place] = labels[place - 1]
            squares[place] = squares[place - 1]
        place -= 1
    if place < n:
        labels[place] = j
        squares[place] = square


@inlined
def _lower_limit(limits: _Limits, lane: int, listed_squares: Array, row_square: float) -> None:
    """Set a row's limit to the loss |x - c|² - |x|² of its last sure centre, rounded up."""
    to_center = listed_squares[limits.last_sure] * limits.zoom
    error = SQUARE_ERROR * (to_center + row_square)
    limits.values[lane] = to_center - row_square + error + UNDERFLOW


@inlined
def _list_hits(bounds: Array, limits: Array, slots: Array, lanes: Array) -> int:
    """List the centres whose bound is within some row's limit, and return their number.

    Each has its slot in `bounds`, and an integer with a bit set for every such row.
    """
    limit = load(limits, (0,))
    n_hits = 0
    for slot in range(len(bounds)):
        within = lanes_within(load(bounds, (slot, 0)), limit)
        slots[n_hits] = slot
        lanes[n_hits] = within
        n_hits += within != 0
    return n_hits


@inner
def _is_finite(row: Array) -> bool:
    is_finite = True
    for value in row:
        is_finite &= np.isfinite(value)
    return is_finite
