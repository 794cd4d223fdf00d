"""Move rows between many clusters: the inner loops of the search for many centres.

The search lowers the inertia, Σ w |x - c|², by two kinds of move.

**A row changes its cluster** (`choose` and `move`). The centres follow the row. So if it has the
weight w, and a cluster has the mass M, then, as Hartigan observed,

    joining the cluster adds     w |x - c|² M / (M + w),
    leaving the cluster saves    w |x - c|² M / (M - w).

The factors after w are the row's *costs*, and it goes where its cost is least. Lloyd's rule leaves
the fractions out, and stops in more local optima. The new centre is (M c ± w x) / (M ± w).

**A centre moves elsewhere** (`try_splits` and `pair_up`). Splitting a cluster into halves with the
masses M₁ and M₂ and the means c₁ and c₂ saves

    |c₁ - c₂|² M₁ M₂ / (M₁ + M₂).

Removing a cluster costs what its rows lose by going to their second choices. Wherever a split saves
more than a removal costs, the centre that is removed becomes that of the new half.

Nothing here is exact, and nothing here is reported. A row is int16 *codes* times a factor, a centre
is float32, and both are padded to whole lines. Each kernel writes only to the rows or clusters that
it is given, so that threads can share the work in any way and get the same bits.

A cluster's mass times its centre is the weighted sum of its rows. On the sphere a centre has unit
length, so the mass is less than the weight, and the same formulas hold to first order.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import inlined, kernel
from daskclust.kernels.layout import BLOCK
from daskclust.kernels.simd import (
    LINE,
    SHORT,
    add_product_to,
    advance,
    fma,
    larger,
    largest,
    load_line,
    load_row,
    load_short,
    prefetch,
    smaller,
    store,
    total,
    zero_line,
    zero_short,
)
from daskclust.maths.records import TRIMMED, Array

# Adding and subtracting this rounds a float64 to a whole number.
ROUNDER = 1.5 * 2.0**52
# The code of a row's largest value.
LARGEST_CODE = 2**15 - 1
# A row with a larger value is shrunk to this, so that float32 can hold its square.
LARGEST_VALUE = 1e8
# Before that, values are clipped to this, so that float64 can hold their squares.
CLIPPED_VALUE = 1e150
# A length below this counts as zero, and is not divided by.
SHORTEST = 1e-30
# At least this share of a cluster's mass is left when a row is taken out.
LIGHTEST = 1e-6
# A row is fetched from memory this many rows before its use.
ROWS_AHEAD = 4
# A split takes this many steps of the power method, towards the cluster's longest axis.
POWER_STEPS = 2
# It then takes this many steps of 2-means.
SPLIT_STEPS = 2
# The columns of a list of movers.
ROW, OLD_CLUSTER, NEW_CLUSTER = range(3)

# Each row's codes, factor, weight and label.
Rows = tuple[Array, Array, Array, Array]
# Each cluster's centre, mass and number of rows.
Clusters = tuple[Array, Array, Array]


@kernel
def compress(
    X: Array,
    positions: Array,
    origin: Array,
    multipliers: Array,
    shifted: Array,
    codes: Array,
    factors: Array,
) -> None:
    """Write `(X[positions] - origin) * multipliers` as codes and factors.

    The rows must be finite. `shifted` is workspace for a padded row, and must be all zeros.
    """
    p = X.shape[1]
    for place in range(len(positions)):
        i = positions[place]
        upcoming = positions[min(place + ROWS_AHEAD, len(positions) - 1)]
        peak_squares = zero_short()
        d = 0
        while d < p:
            prefetch(X, (upcoming, d))
            x = load_row(X, (i, d), p - d) - load_short(origin, (d,))
            x = x * load_short(multipliers, (d,))
            x = larger(smaller(x, CLIPPED_VALUE), -CLIPPED_VALUE)
            store(shifted, (d,), x)
            peak_squares = larger(peak_squares, x * x)
            d = advance(d, SHORT)

        peak = max(np.sqrt(largest(peak_squares)), SHORTEST)
        factors[place] = min(peak, LARGEST_VALUE) / LARGEST_CODE
        to_codes = LARGEST_CODE / peak
        for d in range(0, codes.shape[1], SHORT):
            unrounded = load_short(shifted, (d,)) * to_codes
            store(codes, (place, d), (unrounded + ROUNDER) - ROUNDER)


# Rows change their clusters


class _BestTwo(NamedTuple):
    """A row's two cheapest clusters, and their costs."""

    best: np.int64
    best_cost: float
    second: np.int64
    second_cost: float


@kernel
def choose(
    first: int,
    stop: int,
    rows: Rows,
    clusters: Clusters,
    candidates: Array,
    options: tuple[float, float, Array, bool],
    choices: tuple[Array, Array, Array],
    squares: Array,
    movers: Array,
) -> int:
    """Choose the cheapest of its candidates for each row, as if that row alone moved.

    Parameters
    ----------
    first, stop : int
        The range of the rows.
    rows : Rows
    clusters : Clusters
    candidates : ndarray of shape (all rows, a multiple of BLOCK)
        Each row's own cluster is brought to the front of its list.
    options : tuple
        cut : A row whose least cost is above this is trimmed.
        own_penalty : A row's own cluster counts as dearer by this share.
        drifts : How far each centre has moved, as `_list_due_rows` uses it. If it is empty, no row
        is passed over.
        exact_gain : Whether costs follow Hartigan's rule, or Lloyd's.
    choices : tuple of three ndarrays
        Receives each row's least cost, its second choice, and its margin: how much more that
        choice, or trimming, would cost.
    squares : ndarray
        Workspace, as long as a list of candidates.
    movers : ndarray of shape (stop - first, 3)
        Receives the ROW, OLD_CLUSTER and NEW_CLUSTER of each row that should move.

    Returns
    -------
    int
        The number of movers.
    """
    codes, factors, weights, labels = rows
    centers, mass, counts = clusters
    cut, own_penalty, drifts, exact_gain = options
    costs, second_choices, margins = choices
    # The rows that are due wait in `movers`. Each is read before a mover can overwrite it.
    n_due = _list_due_rows(first, stop, labels, drifts, choices, movers)
    n_movers = 0
    for place in range(n_due):
        i = np.uint64(movers[place, ROW])
        upcoming = movers[min(place + ROWS_AHEAD, n_due - 1), ROW]
        prefetch(candidates, (upcoming, 0))
        label = labels[i]
        listed = candidates[i]
        if label >= 0 and listed[0] != label:
            _bring_to_front(label, listed)
        for rank in range(0, len(listed), BLOCK):
            _fill_four_squares(codes, i, upcoming, factors[i], centers, listed, rank, squares)

        # Lloyd's rule is Hartigan's for a row that has no weight.
        weight = weights[i] if exact_gain else 0.0
        two = _best_to_join(label, weight, listed, squares, mass, counts)
        if label >= 0:
            staying = _cost_of_staying(squares[0], weight, mass[label], counts[label])
            two = _with_own_cluster(two, np.int64(label), staying, own_penalty)

        # Because of the penalty, the second choice may be the cheaper one.
        cost = min(two.best_cost, two.second_cost)
        costs[i] = cost
        second_choices[i] = two.second if two.second_cost <= cut else TRIMMED
        margins[i] = max(min(two.second_cost, cut) - two.best_cost, cost - cut)
        chosen = two.best if cost <= cut else TRIMMED
        movers[n_movers, ROW] = i
        movers[n_movers, OLD_CLUSTER] = label
        movers[n_movers, NEW_CLUSTER] = chosen
        n_movers += chosen != label
    return n_movers


@inlined
def _list_due_rows(
    first: int,
    stop: int,
    labels: Array,
    drifts: Array,
    choices: tuple[Array, Array, Array],
    due: Array,
) -> int:
    """List the rows whose choice may have changed, and return their number.

    A centre that moves changes a row's cost by about the move times the row's distance. So each
    row's margin shrinks by that for its two best centres, and the row is due once none is left.
    """
    costs, second_choices, margins = choices
    n_due = 0
    for i in range(first, stop):
        is_safe = False
        if drifts.size:
            drift = drifts[labels[i]] + drifts[second_choices[i]]
            distance = np.sqrt(costs[i] + max(margins[i], 0.0))
            margins[i] -= drift * distance
            is_safe = margins[i] > 0
        due[n_due, ROW] = i
        n_due += not is_safe
    return n_due


@inlined
def _bring_to_front(j: int, listed: Array) -> None:
    """Put cluster j first, and shift the others back. If j was not listed, the last drops out."""
    incoming = j
    for rank in range(len(listed)):
        displaced = listed[rank]
        listed[rank] = incoming
        if displaced == j:
            break
        incoming = displaced


@inlined
def _fill_four_squares(
    codes: Array,
    i: np.uint64,
    upcoming: int,
    factor: float,
    centers: Array,
    listed: Array,
    rank: int,
    squares: Array,
) -> None:
    """Fill the squared distances from row i to the four `listed` centres from this rank on."""
    j0 = listed[rank]
    j1 = listed[rank + 1]
    j2 = listed[rank + 2]
    j3 = listed[rank + 3]
    sum0 = sum1 = sum2 = sum3 = zero_line()
    d = 0
    while d < codes.shape[1]:
        prefetch(codes, (upcoming, d))
        x = load_line(codes, (i, d)) * factor
        residual = x - load_line(centers, (j0, d))
        sum0 = fma(residual, residual, sum0)
        residual = x - load_line(centers, (j1, d))
        sum1 = fma(residual, residual, sum1)
        residual = x - load_line(centers, (j2, d))
        sum2 = fma(residual, residual, sum2)
        residual = x - load_line(centers, (j3, d))
        sum3 = fma(residual, residual, sum3)
        d = advance(d, LINE)
    squares[rank] = total(sum0)
    squares[rank + 1] = total(sum1)
    squares[rank + 2] = total(sum2)
    squares[rank + 3] = total(sum3)


@inlined
def _best_to_join(
    label: int, weight: float, listed: Array, squares: Array, mass: Array, counts: Array
) -> _BestTwo:
    """The two cheapest of a row's candidates, other than its own cluster and empty ones."""
    best = second = np.int64(listed[0])
    best_cost = second_cost = np.inf
    for rank in range(len(listed)):
        j = np.int64(np.uint32(listed[rank]))
        cost = squares[rank] * mass[j] / (mass[j] + weight)
        # A list may name a cluster twice, and it must not become its own second choice.
        is_new = j != best or rank == 0
        can_join = (counts[j] > 0) & (j != label) & is_new
        cost = cost if can_join else np.inf

        second = j if cost < second_cost else second
        second = best if cost < best_cost else second
        best = j if cost < best_cost else best
        second_cost = min(second_cost, max(cost, best_cost))
        best_cost = min(cost, best_cost)
    return _BestTwo(best, best_cost, second, second_cost)


@inlined
def _cost_of_staying(square: float, weight: float, mass: float, count: int) -> float:
    """What a row would save by leaving its cluster. A row that is alone saves nothing."""
    if count <= 1:
        return 0.0
    return square * mass / max(mass - weight, LIGHTEST * mass)


@inlined
def _with_own_cluster(two: _BestTwo, label: np.int64, cost: float, own_penalty: float) -> _BestTwo:
    """The two best clusters of a row, once its own is counted too."""
    if cost * (1 + own_penalty) <= two.best_cost:
        return _BestTwo(label, cost, two.best, two.best_cost)
    if cost < two.second_cost:
        return _BestTwo(two.best, two.best_cost, label, cost)
    return two


@kernel
def move(
    low: int, high: int, movers: Array, rows: Rows, clusters: Clusters, spherical: bool
) -> None:
    """Make the moves that `choose` has listed, in the clusters from `low` to `high` only.

    A row's label is written by the call that has its new cluster, or cluster 0 if it is trimmed.
    """
    labels = rows[3]
    for place in range(len(movers)):
        i = movers[place, ROW]
        old_cluster = movers[place, OLD_CLUSTER]
        new_cluster = movers[place, NEW_CLUSTER]
        upcoming = movers[min(place + ROWS_AHEAD, len(movers) - 1), ROW]
        if low <= max(new_cluster, 0) < high:
            labels[i] = new_cluster
        if low <= old_cluster < high:
            _add_row(i, upcoming, -1, old_cluster, rows, clusters, spherical)
        if low <= new_cluster < high:
            _add_row(i, upcoming, 1, new_cluster, rows, clusters, spherical)


@inlined
def _add_row(
    i: int, upcoming: int, sign: int, j: int, rows: Rows, clusters: Clusters, spherical: bool
) -> None:
    """Add row i to cluster j, or take it out if `sign` is -1. An empty cluster keeps its centre."""
    codes, factors, weights, _ = rows
    centers, mass, counts = clusters
    counts[j] += sign
    if counts[j] == 0:
        mass[j] = 0.0
        return
    old_mass = mass[j]
    mass[j] = max(old_mass + sign * weights[i], LIGHTEST * old_mass)
    center_factor = np.float32(old_mass / mass[j])
    code_factor = np.float32(sign * weights[i] / mass[j] * factors[i])
    squares = zero_line()
    d = 0
    while d < codes.shape[1]:
        prefetch(codes, (upcoming, d))
        old_part = load_line(centers, (j, d)) * center_factor
        center = fma(load_line(codes, (i, d)), code_factor, old_part)
        store(centers, (j, d), center)
        squares = fma(center, center, squares)
        d = advance(d, LINE)
    if spherical:
        length = max(np.sqrt(total(squares)), LIGHTEST)
        mass[j] *= length
        for d in range(0, codes.shape[1], LINE):
            store(centers, (j, d), load_line(centers, (j, d)) * (1 / length))


# Centres move elsewhere


class _SplitLines(NamedTuple):
    """The vectors of one split. Each has the length of a row."""

    mean: Array  # The mean of the cluster's rows.
    axis: Array  # The direction across which the cluster is cut.
    next_axis: Array  # The sum from which the next direction comes.
    residual: Array  # One row minus the mean.


@kernel
def sort_members(labels: Array, members: Array, places: Array) -> None:
    """List each cluster's rows in `members`, from its entry in `places` on, which is advanced.

    Trimmed rows are left out.
    """
    for i in range(len(labels)):
        j = labels[i]
        if j >= 0:
            members[places[j]] = i
            places[j] += 1


@kernel
def try_splits(
    tried: Array,
    rows: Rows,
    clusters: Clusters,
    groups: tuple[Array, Array],
    seed: int,
    workspace: Array,
    sides: Array,
    gains: Array,
) -> None:
    """Find a good split in two for each of some clusters, and what it would save.

    Parameters
    ----------
    tried : ndarray
        The clusters.
    rows : Rows
    clusters : Clusters
    groups : tuple of two ndarrays
        The rows in the order of their clusters, and where each cluster's rows begin among them.
    seed : int
        It picks the row towards which each cluster's first axis points.
    workspace : ndarray of shape (4, padded columns)
    sides : ndarray
        Receives, for each row of those clusters, whether it is in the upper half.
    gains : ndarray of shape (k,)
        Receives what each split saves. The entry of a cluster with fewer than two rows is left.
    """
    codes, factors, weights, _ = rows
    centers, mass, _ = clusters
    members, edges = groups
    lines = _SplitLines(workspace[0], workspace[1], workspace[2], workspace[3])
    for j in tried:
        cluster_rows = members[edges[j] : edges[j + 1]]
        if len(cluster_rows) < 2:
            continue
        weight = 0.0
        for i in cluster_rows:
            weight += weights[i]
        picked = cluster_rows[seed % len(cluster_rows)]
        for d in range(0, codes.shape[1], LINE):
            mean = load_line(centers, (j, d)) * (mass[j] / weight)
            store(lines.mean, (d,), mean)
            store(lines.axis, (d,), load_line(codes, (picked, d)) * factors[picked] - mean)
        between_halves = _split(cluster_rows, weight, rows, lines, sides)
        gains[j] = between_halves * weight**2 / mass[j] if between_halves else 0.0


@inlined
def _split(
    cluster_rows: Array, weight: float, rows: Rows, lines: _SplitLines, sides: Array
) -> float:
    """Turn the axis, and cut across it. Returns the variance between the halves, or else 0."""
    threshold = 0.0
    variance = 0.0
    for turn in range(POWER_STEPS + SPLIT_STEPS):
        is_power_step = turn < POWER_STEPS
        upper_share, n_upper = _cut_across_axis(
            cluster_rows, weight, threshold, is_power_step, rows, lines, sides
        )
        lower_share = 1 - upper_share
        square = 0.0
        for d in range(len(lines.next_axis)):
            square += np.float64(lines.next_axis[d]) ** 2
        length = np.sqrt(square)
        has_halves = 0 < n_upper < len(cluster_rows) and upper_share > 0 and lower_share > 0
        if not (has_halves and length > SHORTEST):
            return 0.0

        for d in range(0, len(lines.axis), LINE):
            store(lines.axis, (d,), load_line(lines.next_axis, (d,)) * (1 / length))
        if not is_power_step:
            # Along the axis, the halves' means are length / upper_share and -length / lower_share.
            threshold = length * (1 / upper_share - 1 / lower_share) / 2
            variance = square * (1 / upper_share + 1 / lower_share)
    return variance


@inlined
def _cut_across_axis(
    cluster_rows: Array,
    weight: float,
    threshold: float,
    is_power_step: bool,
    rows: Rows,
    lines: _SplitLines,
    sides: Array,
) -> tuple[float, int]:
    """Put the rows that lie beyond `threshold` along the axis in the upper half.

    The next axis is a weighted mean of the residuals. In a step of the power method, each counts by
    its position along the axis. In a step of 2-means, only the upper half counts.

    Returns the upper half's share of the `weight`, and the number of its rows.
    """
    codes, factors, weights, _ = rows
    p = codes.shape[1]
    for d in range(0, p, LINE):
        store(lines.next_axis, (d,), zero_line())
    upper_share = 0.0
    n_upper = 0
    for place in range(len(cluster_rows)):
        i = cluster_rows[place]
        upcoming = cluster_rows[min(place + ROWS_AHEAD, len(cluster_rows) - 1)]
        products = zero_line()
        d = 0
        while d < p:
            prefetch(codes, (upcoming, d))
            residual = load_line(codes, (i, d)) * factors[i] - load_line(lines.mean, (d,))
            store(lines.residual, (d,), residual)
            products = fma(residual, load_line(lines.axis, (d,)), products)
            d = advance(d, LINE)
        position = total(products)

        is_upper = position > threshold
        sides[i] = is_upper
        n_upper += is_upper
        share = weights[i] / weight
        # An `if` in the place of this product would be mispredicted for half of the rows.
        share_in_upper = share * is_upper
        upper_share += share_in_upper
        multiplier = np.float32(share * position if is_power_step else share_in_upper)
        d = 0
        while d < p:
            add_product_to(lines.next_axis, (d,), load_line(lines.residual, (d,)), multiplier)
            d = advance(d, LINE)
    return upper_share, n_upper


@kernel
def pair_up(
    cheapest: Array,
    richest: Array,
    losses: Array,
    gains: Array,
    heirs: Array,
    busy: Array,
    twins: Array,
) -> None:
    """Match clusters to remove with clusters to split, for as long as a pair gains.

    Parameters
    ----------
    cheapest, richest : ndarray of shape (k,)
        The clusters in the order of ascending `losses`, and in that of descending `gains`.
    losses, gains : ndarray of shape (k,)
        What it costs to remove each cluster, and what it saves to split it.
    heirs : ndarray of shape (k,)
        The cluster that would take each one's rows. It is left alone once it has inherited, because
        of two centres in one group of rows, either looks cheap to remove.
    busy : ndarray of shape (k,)
        Workspace, filled with False.
    twins : ndarray of shape (k,)
        Receives, for each cluster to split, the one that is removed for it.
    """
    place = 0
    for to_remove in cheapest:
        while place < len(richest) and busy[richest[place]]:
            place += 1
        if place == len(richest):
            break
        to_split = richest[place]
        if gains[to_split] <= losses[to_remove]:
            break
        if not busy[to_remove] and to_remove != to_split:
            twins[to_split] = to_remove
            busy[to_remove] = True
            busy[to_split] = True
            busy[heirs[to_remove]] = True
