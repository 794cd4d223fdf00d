"""Rows divided among many clusters, and the moves that improve the division.

A row x of weight w adds w |x − c|² m / (m + w) to the inertia by joining a cluster with the centre
c and the mass m, and saves w |x − c|² m / (m − w) by leaving it. These exact gains count how the
centre follows the row (Hartigan and Wong 1979), so they find moves that Lloyd's steps miss. A sweep
compares them among each row's candidates, which are a short list of the centres near it.

A list among all the centres costs k products, so most lists are renewed among nearby centres only.
In wide rows such lists miss some of the best centres, and their rows are called *stale*.

Under trimming, a row whose lowest cost exceeds the cut has no cluster. Rows move before the costs
of later rows are known, so a sweep uses the cut that the one before it left. The fit's own cut is
found afterwards, by the exact passes.

The loops over rows are in `kernels/partition.py` and `kernels/candidates.py`.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar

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

# Each row lists this many candidates.
N_CANDIDATES = 8
# From this many centres it lists twice as many, since a new list is then dear.
LONG_LIST_CENTERS = 2**14
# Between looks at all the centres, a cluster's rows find their candidates among this many.
N_NEARBY = 128
# Centres are screened in about this many groups, of which each can put only one on a row's list.
N_GROUPS = 64
# A group has at most this many centres. Smaller groups would miss fewer, and take longer.
LARGEST_GROUP = 32
# This share of the rows is enough to tell how much all the lists miss.
PROBED_SHARE = 0.02
# A sweep takes the rows in this many batches, and the centres move after each.
N_BATCHES = 8
# It is worth waking a thread for this many multiplications.
THREAD_WORK = 2**20
# A centre's move changes a row's margin by at most twice the move times the row's distance, and
# seldom by more than this many times.
DRIFT_FACTOR = 1.0
# Sweeps that need not converge take this factor, and so miss a few moves to pass over many rows.
HASTY_DRIFT_FACTOR = 0.3
# In such sweeps, a centre is shown ahead of its mean by this share of its last move.
MOMENTUM = 0.8
# A cluster of this many rows gets half that share. The moves of small ones are mostly chance.
STEADY_ROWS = 40
# After each of them, the penalty on a row's own cluster is multiplied by this.
PENALTY_DECAY = 0.7
# A sweep that is given this in the place of the centres' drifts looks at every row.
NO_DRIFTS = np.empty(0)
# A row's cost counts as at least this, where it is divided by.
LEAST_COST = 1e-30
# From this many columns, a cluster of few rows fits them far better than it fits rows to come.
WIDE_COLUMNS = 32
# So in such columns, the worth of a cluster of one row is multiplied by this.
LONE_DISCOUNT = 0.5
# There is no discount with fewer rows than this for each centre, where lone rows are expected.
LONE_ROWS = 8
# A code is coarse if its squared rounding error exceeds this share of the mean squared distance.
RESOLUTION = 0.01
# This share of the rows may have coarse codes, as far outliers do.
COARSE_SHARE = 0.05

Result = TypeVar("Result")


class Worth(NamedTuple):
    """What the inertia would do if each cluster were removed, or split."""

    losses: Array  # (k,) The inertia would rise by this much without the cluster.
    gains: Array  # (k,) It would fall by this much if the cluster were split.
    heirs: Array  # (k,) This cluster would take some of the removed one's rows.

    def twins(self) -> Array:
        """Return for each cluster the one to remove so that it can be split, or -1 if none pays."""
        cheapest_first = np.argsort(self.losses, kind="stable")
        richest_first = np.argsort(-self.gains, kind="stable")
        is_busy = np.zeros(len(self.losses), bool)
        twins = np.full(len(self.losses), -1, np.int32)
        pair_up(cheapest_first, richest_first, self.losses, self.gains, self.heirs, is_busy, twins)
        return twins


class Partition:
    """The first `n` rows of a sample, of which each is in one of k clusters or is trimmed.

    Each centre is the mean of its rows, or their direction if `spherical`. The arrays have room
    for the whole sample, and are only ever changed in place.

    Attributes
    ----------
    centers : (k, p padded to whole lines)
        The centres, in the coordinates of the codes.
    mass, counts : (k,)
        The weight and the number of each cluster's rows. If `spherical`, the mass is the length of
        their weighted sum.
    weights, labels : (rows,)
        The weight for which each row stands, and its cluster or TRIMMED.
    candidates : (rows, n_candidates)
        The clusters among which each row chooses.
    costs, runners_up, margins : (rows,)
        What the last sweep found for each row: what it adds to the inertia, its second choice, and
        how much more that choice or trimming would add.
    n_stale : int
        The lists of this many first rows were last made among nearby centres only.
    cut : float
        The cost above which a row is trimmed.
    """

    def __init__(
        self,
        sample: CompressedRows,
        centers: Array,
        p: int,
        alpha: float,
        spherical: bool,
        rng: np.random.Generator,
    ) -> None:
        self.sample = sample
        self.p = p
        self.alpha = alpha
        self.spherical = spherical
        self.rng = rng
        self.k = len(centers)
        self.n = 0
        self.n_stale = 0
        self.cut = np.inf

        self.centers = scratch((self.k, sample.codes.shape[1]), np.float32)
        self.centers[:] = padded(centers, LINE, 0.0)
        self.mass = np.zeros(self.k)
        self.counts = np.zeros(self.k, np.int64)

        size = len(sample)
        self.n_candidates = N_CANDIDATES if self.k < LONG_LIST_CENTERS else 2 * N_CANDIDATES
        self.weights = np.ones(size)
        self.labels = np.full(size, TRIMMED, np.int32)
        self.candidates = np.full((size, self.n_candidates), -1, np.int32)
        self.costs = np.zeros(size)
        self.runners_up = np.zeros(size, np.int32)
        self.margins = np.zeros(size)

        # The kernels take the arrays in these plain tuples.
        self._coded_rows = (sample.codes, sample.factors)
        self._rows = (sample.codes, sample.factors, self.weights, self.labels)
        self._clusters = (self.centers, self.mass, self.counts)
        self._choices = (self.costs, self.runners_up, self.margins)

    # Figures

    def loss(self, first: int = 0) -> float:
        """Return the inertia that the last sweep saw, in the rows from `first`.

        Each row is left out of its own centre.
        """
        capped_costs = np.minimum(self.costs[first : self.n], self.cut)
        return float((self.weights[first : self.n] * capped_costs).sum())

    def sizes(self) -> Array:
        """Return the weight of each cluster's rows."""
        return self._sum_by_cluster(self.weights[: self.n])

    def is_resolved(self) -> bool:
        """Tell whether the codes of nearly all kept rows are fine, beside the size of a cluster."""
        # Rounding to steps of f adds the variance f² / 12 to each column.
        squared_errors = self.sample.factors[: self.n] ** 2 * (self.p / 12)
        is_coarse = squared_errors > RESOLUTION * self.loss() / self.weights[: self.n].sum()
        is_kept = self.labels[: self.n] >= 0
        return bool((is_coarse & is_kept).mean() < COARSE_SHARE)

    def _sum_by_cluster(self, values: Array) -> Array:
        """Sum a value of each row over the rows of each cluster."""
        # Adding 1 puts the trimmed rows in the first bin.
        return np.bincount(self.labels[: self.n] + 1, values, self.k + 1)[1:]

    def _kept_rows(self) -> Array:
        return np.flatnonzero(self.labels[: self.n] >= 0)

    # Taking in rows

    def grow(self, n: int) -> None:
        """Take in the rows up to n. The next sweep gives them clusters."""
        n_before = self.n
        self.n = n
        self.weights[:n] = self.sample.stand_for(n)
        self.recompute_centers()
        self._list(np.arange(self.k), np.arange(n_before, n), self.n_candidates)
        if self.alpha and n_before == 0:
            # No outlier may enter a centre, so the first sweep needs a cut already.
            self._choose(0, n)
            self._update_cut()

    def place(self) -> None:
        """Take in all the rows, and give each the nearest of centres that have no rows yet."""
        self.n = len(self.sample)
        self.weights[:] = self.sample.stand_for(self.n)
        # The rows would pass over a cluster that looks empty, and cost nothing in one that looks
        # as if they were its only row.
        self.mass[:] = 1
        self.counts[:] = 2
        self.list_all()
        self.assign()
        if self.alpha:
            self.assign()  # The first assignment has found the cut, and this one trims by it.
        self.recompute_centers()

    def recompute_centers(self) -> None:
        """Sum each cluster's rows anew, which clears the rounding errors that moves leave."""
        kept = self._kept_rows()
        self.mass[:] = 0
        self.counts[:] = 0
        self._add_rows(kept, self.labels[kept])

    # Lists of candidates

    def list_all(self, thorough: bool = False) -> None:
        """List every row's candidates among all the centres."""
        self._list(np.arange(self.k), np.arange(self.n), self.n_candidates, thorough)
        self.n_stale = 0

    def list_near_borders(self, n: int) -> None:
        """List among all the centres, for the half of the first n rows that are nearest a border.

        Most of the rows whose lists lack their best centre are among those.
        """
        relative_margins = self.margins[:n] / np.maximum(self.costs[:n], LEAST_COST)
        rows = np.flatnonzero(relative_margins <= np.median(relative_margins))
        self._list(np.arange(self.k), rows, self.n_candidates)

    def missed_share(self) -> float:
        """Estimate the share of the loss that new lists would save, by making the last rows'."""
        first = self.n - math.ceil(PROBED_SHARE * self.n)
        loss_before = self._least_loss(first)
        self._list(np.arange(self.k), np.arange(first, self.n), self.n_candidates)
        return 1 - self._least_loss(first) / loss_before if loss_before else 0.0

    def _least_loss(self, first: int) -> float:
        """Return the loss of the rows from `first`, if each took its best candidate."""
        self._choose(first, self.n)
        return self.loss(first)

    def list_moved(self, old_centers: Array) -> None:
        """Add to the lists from the centres that have moved most. The lists lack few others."""
        moves = self.mass * _squared_lengths(self.centers - old_centers)
        n_moved = max(self.k // 8, N_GROUPS)
        most_moved = np.argsort(-moves, kind="stable")[:n_moved]
        self._list(most_moved, np.arange(self.n), n_best=self.n_candidates // 4, thorough=True)

    def _list(self, clusters: Array, rows: Array, n_best: int, thorough: bool = False) -> None:
        """Put about the `n_best` nearest of `clusters` on the list of each of the `rows`.

        This is the only place where every row meets every centre. It reads only the codes and the
        centres, and writes only the lists.
        """
        # Two centres that hide each other in one group are unlikely to share one the next time.
        screen = self._screen().among(self.rng.permutation(clusters))
        group_size = _group_size(len(clusters), thorough)

        def list_rows(low: int, high: int) -> None:
            some = rows[low:high]
            workspace = screen.workspace(n_best)
            list_among(
                some, self._coded_rows, screen.arguments(), group_size, workspace, self.candidates
            )

        _in_threads(list_rows, len(rows), item_cost=len(clusters) * self.p // 4)

    def list_nearby(self) -> None:
        """List each row's candidates anew, among the centres that are near its first candidate."""
        if self.k <= 2 * N_NEARBY:
            self.list_all()
            return
        screen = self._screen()
        old_lists = self.candidates[: self.n].copy()
        groups = self._group_rows(old_lists[:, 0].copy())
        self.n_stale = self.n

        def list_clusters(low: int, high: int) -> None:
            # The kernel writes the centres near each cluster into this screen, in turn.
            nearby = screen.among(np.zeros(N_NEARBY))
            seen = np.full(self.k, -1, np.int32)
            list_nearby(
                low,
                high,
                groups,
                old_lists,
                self._coded_rows,
                nearby.arguments(),
                seen,
                nearby.workspace(self.n_candidates),
                self.candidates,
            )

        _in_threads(list_clusters, self.k, item_cost=self.n // self.k * N_NEARBY * self.p // 2)

    def _screen(self) -> Screen:
        """Round the centres, for quick estimates of their distances."""
        centers = self.centers[:, : self.p]
        scale = np.ones(self.p)
        screen = pack_screen(centers, scale, np.float32, bytes_suit(centers, scale), typical=1.0)
        assert screen is not None  # No code is large enough to overflow.
        return screen

    # Moving rows

    def sweep(
        self, own_penalty: float = 0.0, drifts: Array = NO_DRIFTS, exact_gain: bool = True
    ) -> None:
        """Let each row move to its best candidate.

        Parameters
        ----------
        own_penalty : float
            The share by which a row's own cluster counts as dearer than it is.
        drifts : (k + 1,)
            How far each centre has moved since the last sweep; the last entry is for trimmed rows.
            A row whose margin is safe from such moves is passed over.
        exact_gain : bool
            If false, rows choose by distance alone.
        """
        # The centres stand still during a step of the fitting loop, which this then imitates.
        is_lloyd_step = not exact_gain and not drifts.size
        n_batches = 1 if is_lloyd_step else N_BATCHES
        for first, stop in _ranges(self.n, n_batches):
            self._move(self._choose(first, stop, own_penalty, drifts, exact_gain))
        self._update_cut()

    def hasten(self, max_sweeps: int, own_penalty: float, tol: float = 0.0) -> None:
        """Sweep with momentum, until a sweep gains at most the share `tol` of the loss.

        A centre tends to go on as it went in the sweep before, so the rows are shown it further
        along that way. Sweeps after the first pass over rows with a safe margin.
        """
        loss = self.loss() or 1.0
        leads = np.zeros_like(self.centers)
        drifts = NO_DRIFTS
        for _ in range(max_sweeps):
            old_centers = self.centers.copy()
            self._sweep_ahead(leads, own_penalty, drifts)
            moves = self.centers - old_centers
            if self.mass @ _squared_lengths(moves) <= tol * loss:
                break
            momenta = MOMENTUM * self.counts / (self.counts + STEADY_ROWS)
            new_leads = moves * momenta[:, None].astype(np.float32)
            drifts = _drifts(_squared_lengths(moves + new_leads - leads), HASTY_DRIFT_FACTOR)
            leads = new_leads
            own_penalty *= PENALTY_DECAY

    def _sweep_ahead(self, leads: Array, own_penalty: float, drifts: Array) -> None:
        """Sweep with the centres displaced by `leads`, and then put them back on their means."""
        old_mass = self.mass.copy()
        self.centers += leads
        self.sweep(own_penalty, drifts)
        # A lead has added itself times the old mass to the cluster's sum, and moves leave that in.
        mass_ratios = np.divide(old_mass, self.mass, out=np.ones(self.k), where=self.mass > 0)
        self.centers -= leads * mass_ratios[:, None].astype(np.float32)

    def settle(self, tol: float, max_sweeps: int, exact_gain: bool = True) -> float:
        """Sweep until a sweep gains at most the share `tol` of the loss. Return the total share.

        Sweeps after the first pass over rows with a safe margin. Without `exact_gain`, only a sweep
        over every row can be the last.
        """
        loss = self.loss() or 1.0
        total_gain = 0.0
        drifts = NO_DRIFTS
        for _ in range(max_sweeps):
            old_centers = self.centers.copy()
            self.sweep(drifts=drifts, exact_gain=exact_gain)
            squared_moves = _squared_lengths(self.centers - old_centers)
            gain = float((self.mass * squared_moves).sum()) / loss
            total_gain += gain

            saw_every_row = not drifts.size
            if gain <= tol and (exact_gain or saw_every_row):
                break
            drifts = _drifts(squared_moves, DRIFT_FACTOR) if gain > tol / 2 else NO_DRIFTS
        return total_gain

    def assign(self) -> None:
        """Give each row its nearest candidate, and leave the centres where they are."""
        rows, _, new_labels = self._choose(0, self.n, exact_gain=False).T
        self.labels[rows] = new_labels
        self._update_cut()

    def _choose(
        self,
        first: int,
        stop: int,
        own_penalty: float = 0.0,
        drifts: Array = NO_DRIFTS,
        exact_gain: bool = True,
    ) -> Array:
        """Find the costs and choices of a range of rows, and return the movers among them.

        Each mover is a line of three numbers: the row, its old cluster and its new one.
        """
        options = (self.cut, own_penalty, drifts, exact_gain)

        def choose_rows(low: int, high: int) -> Array:
            squares = np.empty(self.n_candidates, np.float32)
            movers = np.empty((high - low, 3), np.int64)
            n_movers = choose(
                first + low,
                first + high,
                self._rows,
                self._clusters,
                self.candidates,
                options,
                self._choices,
                squares,
                movers,
            )
            return movers[:n_movers]

        row_cost = self.n_candidates * (self.p + 64)
        return np.concatenate(_in_threads(choose_rows, stop - first, row_cost, ranges_a_thread=1))

    def _move(self, movers: Array) -> None:
        """Change the movers' labels, and update the centres that they leave and join."""

        def update_clusters(low: int, high: int) -> None:
            move(low, high, movers, self._rows, self._clusters, self.spherical)

        cluster_cost = 4 * len(movers) * self.p // self.k
        _in_threads(update_clusters, self.k, cluster_cost, ranges_a_thread=1)

    def _add_rows(self, rows: Array, clusters: Array) -> None:
        """Add rows to clusters, without taking them out of any."""
        self._move(np.column_stack([rows, np.full(len(rows), TRIMMED), clusters]))

    def _update_cut(self) -> None:
        """Put the cut where the costlier rows have the share alpha of the weight."""
        if self.alpha:
            costs = self.costs[: self.n]
            self.cut = float(costs[quantile_at(-costs, self.weights[: self.n], self.alpha)])

    # Moving clusters

    def appraise(self, n_tries: int, priorities: Array | None = None) -> tuple[Worth, Array]:
        """Return the clusters' worth, and each row's side in its cluster's split.

        This must follow a sweep over every row. Splits are tried only of the `n_tries` clusters
        with the highest `priorities`, which by default are their inertias.
        """
        weights = self.weights[: self.n]
        if priorities is None:
            priorities = self._sum_by_cluster(weights * self.costs[: self.n])
        gains, sides = self._try_splits(np.argsort(-priorities, kind="stable")[:n_tries])
        losses = self._sum_by_cluster(weights * np.maximum(self.margins[: self.n], 0))

        if self.p >= WIDE_COLUMNS and len(self.sample) >= LONE_ROWS * self.k:
            n_on_one_side = self._sum_by_cluster(sides)
            n_in_smaller_half = np.minimum(n_on_one_side, self.counts - n_on_one_side)
            gains[n_in_smaller_half == 1] *= LONE_DISCOUNT
            losses[self.counts == 1] *= LONE_DISCOUNT

        # A cluster's heir is the second choice of its last row. Trimmed rows write the last entry.
        labels = self.labels[: self.n]
        runners_up = self.runners_up[: self.n]
        heirs = np.arange(self.k + 1)
        heirs[labels] = np.where(runners_up >= 0, runners_up, labels)
        return Worth(losses, gains, heirs[: self.k]), sides

    def _try_splits(self, clusters: Array) -> tuple[Array, Array]:
        """Return what a split of each of `clusters` would gain (k,), and each row's side (n,)."""
        groups = self._group_rows(self.labels[: self.n])
        seed = int(self.rng.integers(2**31))
        gains = np.zeros(self.k)
        sides = np.zeros(self.n, bool)

        def split_clusters(low: int, high: int) -> None:
            workspace = scratch((4, self.centers.shape[1]), np.float32)
            some = clusters[low:high]
            try_splits(some, self._rows, self._clusters, groups, seed, workspace, sides, gains)

        _in_threads(split_clusters, len(clusters), item_cost=self.n // self.k * self.p * 8)
        return gains, sides

    def relocate(self, worth: Worth, sides: Array) -> float:
        """Remove clusters to split others, wherever `worth` says that pays, and return the gain.

        `worth` and `sides` come from `appraise`. A removed cluster's number goes to the new half.
        """
        twins = worth.twins()
        is_split = twins >= 0
        upper_rows = np.flatnonzero(sides)  # No trimmed row is among them.
        changing_rows = upper_rows[is_split[self.labels[upper_rows]]]
        old_labels = self.labels[changing_rows]

        self._remove_clusters(twins[is_split])
        self._move(np.column_stack([changing_rows, old_labels, twins[old_labels]]))
        add_twins(self.candidates[: self.n], twins)
        return float((worth.gains[is_split] - worth.losses[twins[is_split]]).sum())

    def _remove_clusters(self, clusters: Array) -> None:
        """Empty `clusters`. Each of their rows goes to its second choice, unless that goes too."""
        is_removed = np.zeros(self.k + 1, bool)  # TRIMMED is -1, and so reads the last entry.
        is_removed[clusters] = True
        rows = np.flatnonzero(is_removed[self.labels[: self.n]])
        runners_up = self.runners_up[rows]
        self.mass[clusters] = 0
        self.counts[clusters] = 0
        self._add_rows(rows, np.where(is_removed[runners_up], TRIMMED, runners_up))

    def _group_rows(self, labels: Array) -> tuple[Array, Array]:
        """Return the rows in the order of their labels, and the k + 1 edges between the labels.

        Trimmed rows are left out.
        """
        edges = np.cumsum(np.bincount(labels + 1, minlength=self.k + 1))
        n_trimmed = edges[0]
        edges -= n_trimmed
        members = np.empty(edges[-1], np.int64)
        sort_members(labels, members, edges.copy())
        return members, edges


def _squared_lengths(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors).astype(float)


def _drifts(squared_moves: Array, factor: float) -> Array:
    """Return the drifts for a sweep. A trimmed row may join any cluster, so it gets the mean."""
    return factor * np.sqrt(np.append(squared_moves, squared_moves.mean()))


def _group_size(n_centers: int, thorough: bool) -> int:
    """Return how many centres are screened as a group, of which a row can list only one."""
    if thorough and n_centers <= N_NEARBY:
        return 1
    n_blocks = math.ceil(n_centers / (N_GROUPS * BLOCK))
    return min(n_blocks * BLOCK, LARGEST_GROUP)


def _in_threads(
    work: Callable[[int, int], Result], n_items: int, item_cost: int, ranges_a_thread: int = 8
) -> list[Result]:
    """Call `work(low, high)` on ranges that cover the items. `item_cost` is in multiplications."""
    n_worthwhile = n_items * item_cost // THREAD_WORK
    n_ranges = max(min(ranges_a_thread * n_threads(), n_worthwhile, n_items), 1)
    return parallel_map(lambda ends: work(*ends), _ranges(n_items, n_ranges))


def _ranges(n_items: int, n_ranges: int) -> list[tuple[int, int]]:
    """Return the ends of `n_ranges` nearly equal ranges that cover the items."""
    return list(pairwise(n_items * i // n_ranges for i in range(n_ranges + 1)))
