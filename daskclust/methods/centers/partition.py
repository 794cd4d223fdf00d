"""Rows divided among many clusters, and the moves that improve the division."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskclust.common.parallel import n_threads, parallel_map
from daskclust.engine.samples.compressed import CompressedRows
from daskclust.kernels.candidates import add_twins, list_among, list_nearby
from daskclust.kernels.cut import quantile_at
from daskclust.kernels.jit import scratch
from daskclust.kernels.layout import BLOCK, padded
from daskclust.kernels.partition import choose, move, pair_up, sort_members, try_splits
from daskclust.kernels.screen import Screen, bytes_suit, pack_screen
from daskclust.kernels.simd import LINE
from daskclust.maths.records import TRIMMED, Array

# Candidates on a row's list; twice as many from this k, where a new list is dear.
WIDTH, WIDER_FROM = 8, 2**14
WIDE_COLUMNS = 32  # from here, a cluster of few rows fits them far better than it fits rows to come
NEARBY = (
    128  # centres among which a cluster's rows look for candidates, between looks at all of them
)
# Each group of centres can put only one on a row's list. Smaller groups would miss fewer, and take longer.
GROUPS, LARGEST_GROUP = 64, 32
BATCHES = 8  # in a sweep. The centres move after each
THREAD_WORK = 2**20  # multiplications that are worth waking a thread for
EVERY_ROW = np.empty(0)  # in the place of drifts
DRIFT = 1.0  # a centre's move changes a row's lead by at most 2 × the move × its distance, and seldom by more than this
# On the worth of a cluster of one row. In many columns it fits that row, and hardly any row to come.
LONE_DISCOUNT = 0.5
LONE_ROWS = 8  # with fewer for each centre, clusters of one row are to be expected
RESOLUTION = 0.01  # the share of the mean squared distance that a code's rounding may amount to
COARSE_SHARE = 0.05  # of the rows, which may have coarser codes: far outliers do


class Worth(NamedTuple):
    """What the inertia would do if each cluster were removed, or split."""

    losses: Array
    gains: Array
    heirs: Array  # a cluster that would take a removed one's rows

    def twins(self) -> Array:
        """For each cluster that is worth a split, the one to remove for it; -1 for the others."""
        twins = np.full(len(self.losses), -1, np.int32)
        orders = np.argsort(self.losses, kind="stable"), np.argsort(-self.gains, kind="stable")
        pair_up(*orders, *self, np.zeros(len(twins), bool), twins)
        return twins


class Partition:
    """The first `n` rows of a sample, each in one of k clusters or trimmed. Each centre is the mean of its rows."""

    def __init__(
        self,
        sample: CompressedRows,
        p: int,
        centers: Array,
        alpha: float,
        spherical: bool,
        rng: np.random.Generator,
    ) -> None:
        self.sample, self.p, self.alpha, self.spherical, self.rng = sample, p, alpha, spherical, rng
        self.k, self.n, self.cut, size = len(centers), 0, np.inf, len(sample)
        self.width = WIDTH if self.k < WIDER_FROM else 2 * WIDTH
        self.weights, self.labels = np.ones(size), np.full(size, TRIMMED, np.int32)
        self.centers = scratch((self.k, sample.codes.shape[1]), np.float32)
        self.centers[:] = padded(centers, LINE, 0.0)
        self.mass, self.counts = np.zeros(self.k), np.zeros(self.k, np.int64)
        self.candidates = np.full((size, self.width), -1, np.int32)
        # For each row: what it adds to the inertia, its second choice, and what that or trimming would add more.
        self.costs, self.runners_up, self.leads = (
            np.zeros(size),
            np.zeros(size, np.int32),
            np.zeros(size),
        )
        self._rows = sample.codes, sample.factors, self.weights, self.labels
        self._clusters = self.centers, self.mass, self.counts

    def grow(self, n: int) -> None:
        """Take in the rows up to n. The next sweep gives them clusters."""
        first, self.n = self.n, n
        self.weights[:n] = self.sample.stand_for(n)
        self.recompute_centers()
        self.list_all(first)
        if (
            self.alpha and not first
        ):  # no outlier may enter a centre, so the cut must be known beforehand
            self._choose(0, n, (0.0, EVERY_ROW, True))
            self._find_cut()

    def place(self) -> None:
        """Take in all the rows, each with the nearest of centres that have no rows yet, or trimmed."""
        self.n = len(self.sample)
        self.weights[:] = self.sample.stand_for(self.n)
        self.mass[:], self.counts[:] = 1, 1  # an empty cluster would be passed over
        self.list_all()
        for _ in range(1 + bool(self.alpha)):  # the first finds the cut
            self.assign()
        self.recompute_centers()

    def recompute_centers(self) -> None:
        """Clear the rounding errors that moves leave behind."""
        kept = np.flatnonzero(self.labels[: self.n] >= 0)
        self.mass[:], self.counts[:] = 0, 0
        self._move(np.column_stack([kept, np.full(len(kept), TRIMMED), self.labels[kept]]))

    def list_all(self, first: int = 0, thorough: bool = False) -> None:
        """List candidates for the rows from `first`, among all the centres."""
        self._list(np.arange(self.k), first, self.width, thorough)

    def list_moved(self, before: Array) -> None:
        """Add to the lists from the centres that have moved most since `before`. Few others are missing from them."""
        moves = self.mass * self._squared_moves(before)
        self._list(
            np.argsort(-moves, kind="stable")[: max(self.k // 8, GROUPS)], 0, self.width // 4, True
        )

    def _list(self, among: Array, first: int, n_best: int, thorough: bool) -> None:
        screen = self._screen().among(numbers := self.rng.permutation(among))
        group = min(-(-len(numbers) // (GROUPS * BLOCK)) * BLOCK, LARGEST_GROUP)
        group = 1 if thorough and len(numbers) <= NEARBY else group

        def work(low: int, high: int) -> None:
            at, room = np.arange(first + low, first + high), screen.workspace(n_best)
            list_among(at, self._rows[:2], screen.arguments(), group, room, self.candidates)

        _share(work, self.n - first, len(numbers) * self.p // 4)

    def list_nearby(self) -> None:
        """List candidates for each row, among the centres near each one's first candidate."""
        if self.k <= 2 * NEARBY:
            self.list_all()
            return
        screen, known = self._screen(), self.candidates[: self.n].copy()
        groups = self._grouped(self.candidates[: self.n, 0].copy())

        def work(low: int, high: int) -> None:
            small, seen = screen.among(np.zeros(NEARBY)), np.full(self.k, -1, np.int32)
            fixed = groups, known, self._rows[:2], small.arguments()
            list_nearby(low, high, *fixed, seen, small.workspace(self.width), self.candidates)

        _share(work, self.k, self.n // self.k * NEARBY * self.p // 2)

    def sweep(
        self, own_penalty: float = 0.0, drifts: Array = EVERY_ROW, exact_gain: bool = True
    ) -> None:
        """Let each row move to its best candidate. See `choose` for the options.

        A sweep over every row without exact_gain is a step of the fitting loop, but for the lists.
        """
        n_batches = BATCHES if exact_gain or drifts.size else 1
        for first, stop in pairwise(self.n * i // n_batches for i in range(n_batches + 1)):
            self._move(self._choose(first, stop, (own_penalty, drifts, exact_gain)))
        if self.alpha:
            self._find_cut()

    def settle(
        self, tol: float, max_sweeps: int, own_penalty: float = 0.0, exact_gain: bool = True
    ) -> float:
        """Sweep until one gains at most the share `tol` of the loss, and return the share that all have gained.

        After the first, sweeps pass over the rows with a safe lead. Without `exact_gain` the last does not.
        """
        drifts, loss, gained = EVERY_ROW, self.loss() or 1.0, 0.0
        for _ in range(max_sweeps):
            before = self.centers.copy()
            self.sweep(own_penalty, drifts, exact_gain)
            squares, own_penalty = self._squared_moves(before), 0.0
            gain = float((self.mass * squares).sum()) / loss
            gained += gain
            if gain <= tol and (exact_gain or not drifts.size):
                break
            # The last entry is that of trimmed rows.
            drifts = (
                DRIFT * np.sqrt(np.append(squares, squares.mean())) if gain > tol / 2 else EVERY_ROW
            )
        return gained

    def _squared_moves(self, before: Array) -> Array:
        steps = self.centers - before
        return np.einsum("ij,ij->i", steps, steps).astype(float)

    def loss(self) -> float:
        """The inertia that the last sweep saw, with each row left out of its own centre."""
        return float((self.weights[: self.n] * np.minimum(self.costs[: self.n], self.cut)).sum())

    def sizes(self) -> Array:
        """The weight of each cluster's rows."""
        return np.bincount(self.labels[: self.n] + 1, self.weights[: self.n], self.k + 1)[1:]

    def assign(self) -> None:
        """Give each row its nearest candidate, and leave the centres where they are."""
        movers = self._choose(0, self.n, (0.0, EVERY_ROW, False))
        self.labels[movers[:, 0]] = movers[:, 2]
        if self.alpha:
            self._find_cut()

    def is_resolved(self) -> bool:
        """Whether the codes of nearly all kept rows are fine, beside the size of a cluster."""
        rounding = self.sample.factors[: self.n] ** 2 * (self.p / 12)
        coarse = rounding > RESOLUTION * self.loss() / self.weights[: self.n].sum()
        return bool((coarse & (self.labels[: self.n] >= 0)).mean() < COARSE_SHARE)

    def appraise(self, n_tries: int, by: Array | None = None) -> tuple[Worth, Array]:
        """The clusters' worth, and each kept row's side in a split. It must follow a sweep over every row.

        Splits are tried of the `n_tries` clusters that are first `by` some measure, or else by their inertia.
        """
        k, kept = self.k, np.flatnonzero(self.labels[: self.n] >= 0)
        labels, weights, runners_up = self.labels[kept], self.weights[kept], self.runners_up[kept]
        by = np.bincount(labels, weights * self.costs[kept], k) if by is None else by
        losses = np.bincount(labels, weights * np.maximum(self.leads[kept], 0), k)
        tried, groups = (
            np.argsort(-by, kind="stable")[:n_tries],
            self._grouped(self.labels[: self.n]),
        )
        sides, gains, seed = np.zeros(self.n, bool), np.zeros(k), int(self.rng.integers(2**31))

        def work(low: int, high: int) -> None:
            room = scratch((4, self.centers.shape[1]), np.float32)
            try_splits(
                tried[low:high], self._rows, self._clusters, groups, seed, room, sides, gains
            )

        _share(work, len(tried), self.n // k * self.p * 8)
        sides = sides[kept]
        upper = np.bincount(labels, sides, k)
        if self.p >= WIDE_COLUMNS and len(self.sample) >= LONE_ROWS * k:
            gains[np.minimum(upper, self.counts - upper) == 1] *= LONE_DISCOUNT
            losses[self.counts == 1] *= LONE_DISCOUNT
        heirs = np.arange(k)
        heirs[labels] = np.where(runners_up >= 0, runners_up, labels)
        return Worth(losses, gains, heirs), sides

    def relocate(self, n_tries: int, optimism: float = 1.0, most_size: float = 0.0) -> float:
        """Remove clusters that are cheap to lose, and split others, as `appraise` finds them. Returns the gain.

        A split counts for `optimism` times its gain. With `most_size`, the clusters above it are split with the
        centres of the smallest, whatever that costs.
        """
        sizes = self.sizes() if most_size else None
        (losses, gains, heirs), sides = self.appraise(n_tries, sizes)
        if (
            sizes is not None
        ):  # by inertia, the halves of a dense cluster would be the first to go again
            losses, gains = sizes, np.where((gains > 0) & (sizes > most_size), sizes / 2, 0.0)
        twins = Worth(losses, optimism * gains, heirs).twins()
        k, kept = self.k, np.flatnonzero(self.labels[: self.n] >= 0)
        labels, runners_up = self.labels[kept], self.runners_up[kept]
        removed = np.zeros(k + 1, bool)  # the last entry is that of TRIMMED
        removed[twins[twins >= 0]] = True
        leaving, splitting = removed[labels], sides & (twins[labels] >= 0)
        places = np.where(removed[runners_up[leaving]], TRIMMED, runners_up[leaving])
        self.mass[removed[:k]], self.counts[removed[:k]] = 0, 0
        self._move(np.column_stack([kept[leaving], np.full(len(places), TRIMMED), places]))
        self._move(np.column_stack([kept[splitting], labels[splitting], twins[labels[splitting]]]))
        add_twins(self.candidates[: self.n], twins)
        return float((optimism * gains - losses[twins])[twins >= 0].sum())

    def _choose(self, first: int, stop: int, options: tuple[float, Array, bool]) -> Array:
        def work(low: int, high: int) -> Array:
            movers, found = (
                np.empty((high - low, 3), np.int64),
                (self.costs, self.runners_up, self.leads),
            )
            fixed = self._rows, self._clusters, self.candidates, (self.cut, *options), found
            return movers[
                : choose(
                    first + low, first + high, *fixed, np.empty(self.width, np.float32), movers
                )
            ]

        return np.concatenate(_share(work, stop - first, self.width * (self.p + 64), pieces=1))

    def _move(self, movers: Array) -> None:
        def work(low: int, high: int) -> None:
            move(low, high, movers, self._rows, self._clusters, self.spherical)

        _share(work, self.k, 4 * len(movers) * self.p // self.k, pieces=1)

    def _find_cut(self) -> None:
        costs, weights = self.costs[: self.n], self.weights[: self.n]
        self.cut = float(costs[quantile_at(-costs, weights, self.alpha)])

    def _grouped(self, labels: Array) -> tuple[Array, Array]:
        """The rows in the order of their labels, and where each label's begin."""
        edges = np.cumsum(np.bincount(labels + 1, minlength=self.k + 1))
        edges -= edges[0]
        members = np.empty(edges[-1], np.int64)
        sort_members(labels, members, edges.copy())
        return members, edges

    def _screen(self) -> Screen:
        centers, scale = self.centers[:, : self.p], np.ones(self.p)
        screen = pack_screen(centers, scale, np.float32, bytes_suit(centers, scale), typical=1.0)
        assert screen is not None  # no code is large enough to overflow
        return screen


def _share(work: Callable[[int, int], Any], n: int, cost: int, pieces: int = 8) -> list[Any]:
    """Call `work` on ranges that cover n items of `cost` multiplications each, in up to `pieces` for each thread."""
    count = max(min(pieces * n_threads(), n * cost // THREAD_WORK, n), 1)
    return parallel_map(
        lambda ends: work(*ends), pairwise(n * i // count for i in range(count + 1))
    )
