"""Move rows between many clusters: the inner loops of the search for many centres.

Nothing here is exact, and nothing here is reported. Rows are int16 codes times a factor a row, centres are float32,
and both are padded to whole lines. Each kernel writes only to the rows or clusters that it is given, so that
threads can share the work in any way and get the same bits.

A cluster's mass times its centre is the weighted sum of its rows. On the sphere a centre has unit length, so the
mass is less than the weight, and the same formulas hold to first order.
"""

from typing import Any

import numpy as np

from daskclust.kernels.jit import inlined, kernel
from daskclust.kernels.layout import BLOCK
from daskclust.kernels.simd import (
    LINE,
    SHORT,
    advance,
    fma,
    if_less,
    largest,
    load_line,
    load_row,
    load_short,
    prefetch,
    store,
    total,
    zero_line,
    zero_short,
)
from daskclust.maths.records import TRIMMED, Array

ROUNDER = 1.5 * 2.0**52  # adding and subtracting it rounds a float64 to a whole number
LARGEST_CODE = 2**15 - 1
LARGEST_VALUE = 1e8  # a farther row is pulled in to this, so that float32 can hold its square
LIGHTEST = 1e-6  # the share of a mass that is left, at the least, when a row is taken out
AHEAD = 4  # rows by which memory is fetched before its use
POWER_STEPS, SPLIT_STEPS = 2, 2  # toward a cluster's longest axis, and then of 2-means


@kernel
def compress(
    X: Array, at: Array, origin: Array, unit: Array, moved: Array, codes: Array, factors: Array
) -> None:
    """Write the finite rows `at` of X, about `origin` and times `unit`, as codes and factors."""
    p = X.shape[1]
    for r in range(len(at)):
        peaks, d, soon = zero_short(), 0, at[min(r + AHEAD, len(at) - 1)]
        while d < p:
            prefetch(X, (soon, d))
            x = (load_row(X, (at[r], d), p - d) - load_short(origin, (d,))) * load_short(unit, (d,))
            x = if_less(x, -1e150, -1e150, if_less(x, 1e150, x, 1e150))
            store(moved, (d,), x)
            peaks = if_less(peaks, x * x, x * x, peaks)
            d = advance(d, SHORT)
        peak = max(np.sqrt(largest(peaks)), 1e-30)
        factors[r], inverse = min(peak, LARGEST_VALUE) / LARGEST_CODE, LARGEST_CODE / peak
        for d in range(0, p, SHORT):
            store(codes, (r, d), (load_short(moved, (d,)) * inverse + ROUNDER) - ROUNDER)


@kernel
def choose(
    first: int,
    stop: int,
    rows: Any,
    clusters: Any,
    candidates: Array,
    options: Any,
    found: Any,
    squares: Array,
    movers: Array,
) -> int:
    """Choose a cluster for each row, by what the inertia would gain or lose if that row alone moved (Hartigan).

    Without `exact_gain`, which counts how the centres follow, it is by distance alone (Lloyd). A row whose lowest cost
    is above `cut` is trimmed. Its own cluster counts as dearer by the share `own_penalty`. Unless `drifts` is empty,
    its lead shrinks by those of its two best centres times its distance, and it is passed over while any is left.
    Fills `movers` with the row, its cluster and its choice wherever those differ, and returns their number.
    """
    codes, factors, weights, labels = rows
    centers, mass, counts = clusters
    cut, own_penalty, drifts, exact_gain = options
    costs, runners_up, leads = found
    width, n_due, n_movers = candidates.shape[1], 0, 0
    for i in range(first, stop):
        if drifts.size:
            leads[i] -= (drifts[labels[i]] + drifts[runners_up[i]]) * np.sqrt(
                costs[i] + max(leads[i], 0.0)
            )
        movers[n_due, 0] = i
        n_due += not (drifts.size > 0) & (leads[i] > 0)
    for r in range(n_due):
        i, soon = movers[r, 0], movers[min(r + AHEAD, n_due - 1), 0]
        own, weight, listed = labels[i], exact_gain * weights[i], candidates[i]
        prefetch(candidates, (soon, 0))
        if own >= 0 and listed[0] != own:
            held = own
            for rank in range(width):
                listed[rank], held = held, listed[rank]
                if held == own:
                    break
        for rank in range(0, width, BLOCK):
            _four_squares(codes, i, soon, factors[i], centers, listed[rank:], squares[rank:])
        best, least, runner, second = np.int64(listed[0]), np.inf, np.int64(listed[0]), np.inf
        for rank in range(width):
            j = np.int64(listed[rank])
            cost = squares[rank] * mass[j] / (mass[j] + weight)
            cost = cost if (counts[j] > 0) & (j != own) & (j != best or rank == 0) else np.inf
            runner = best if cost < least else j if cost < second else runner
            second = min(second, max(cost, least))
            best, least = j if cost < least else best, min(cost, least)
        if own >= 0:
            staying = (
                squares[0]
                * mass[own]
                / max(mass[own] - weight, LIGHTEST * mass[own])
                * (counts[own] > 1)
            )
            if staying * (1 + own_penalty) <= least:
                best, least, runner, second = own, staying, best, least
            elif staying < second:
                runner, second = own, staying
        costs[i], runners_up[i] = min(least, second), runner if second <= cut else TRIMMED
        leads[i] = max(min(second, cut) - least, costs[i] - cut)
        chosen = best if costs[i] <= cut else TRIMMED
        movers[n_movers, 0], movers[n_movers, 1], movers[n_movers, 2] = i, own, chosen
        n_movers += chosen != own
    return n_movers


@inlined
def _four_squares(
    codes: Array, i: int, soon: int, factor: float, centers: Array, listed: Array, squares: Array
) -> None:
    a = b = c = e = zero_line()
    ja, jb, jc, je, d = listed[0], listed[1], listed[2], listed[3], 0
    while d < codes.shape[1]:
        prefetch(codes, (soon, d))
        x = load_line(codes, (i, d)) * factor
        u, v = x - load_line(centers, (ja, d)), x - load_line(centers, (jb, d))
        a, b = fma(u, u, a), fma(v, v, b)
        u, v = x - load_line(centers, (jc, d)), x - load_line(centers, (je, d))
        c, e = fma(u, u, c), fma(v, v, e)
        d = advance(d, LINE)
    squares[0], squares[1], squares[2], squares[3] = total(a), total(b), total(c), total(e)


@kernel
def move(low: int, high: int, movers: Array, rows: Any, clusters: Any, spherical: bool) -> None:
    """Bring the clusters from `low` to `high` up to date. Each mover is a row, its old cluster and its new one."""
    codes, factors, weights, labels = rows
    centers, mass, counts = clusters
    for r in range(len(movers)):
        i, soon = movers[r, 0], movers[min(r + AHEAD, len(movers) - 1), 0]
        if low <= max(movers[r, 2], 0) < high:
            labels[i] = movers[r, 2]
        for j, sign in ((movers[r, 1], -1), (movers[r, 2], 1)):
            if not low <= j < high:
                continue
            counts[j] += sign
            if not counts[j]:
                mass[j] = 0.0
                continue
            kept, mass[j] = mass[j], max(mass[j] + sign * weights[i], LIGHTEST * mass[j])
            old, new = (
                np.float32(kept / mass[j]),
                np.float32(sign * weights[i] / mass[j] * factors[i]),
            )
            squares, d = zero_line(), 0
            while d < codes.shape[1]:
                prefetch(codes, (soon, d))
                center = fma(load_line(codes, (i, d)), new, load_line(centers, (j, d)) * old)
                store(centers, (j, d), center)
                squares = fma(center, center, squares)
                d = advance(d, LINE)
            if spherical:
                length = max(np.sqrt(total(squares)), LIGHTEST)
                mass[j] *= length
                for d in range(0, codes.shape[1], LINE):
                    store(centers, (j, d), load_line(centers, (j, d)) * (1 / length))


@kernel
def sort_members(labels: Array, members: Array, places: Array) -> None:
    """List each cluster's rows, in their order, from its place onwards. Trimmed rows are left out."""
    for i in range(len(labels)):
        if labels[i] >= 0:
            members[places[labels[i]]] = i
            places[labels[i]] += 1


@kernel
def try_splits(
    which: Array,
    rows: Any,
    clusters: Any,
    groups: Any,
    seed: int,
    room: Array,
    sides: Array,
    gains: Array,
) -> None:
    """Split each of the clusters `which` in two. Fills each row's side, and what each cluster's inertia falls by."""
    codes, factors, weights, _ = rows
    (centers, mass, _), (members, edges), p = clusters, groups, codes.shape[1]
    axis, pull, step, mean = range(4)  # the lines of `room`
    for j in which:
        own, whole, level = members[edges[j] : edges[j + 1]], 0.0, 0.0
        if len(own) < 2:
            continue
        for i in own:
            whole += weights[i]
        i = own[seed % len(own)]
        for d in range(0, p, LINE):
            store(room, (mean, d), load_line(centers, (j, d)) * (mass[j] / whole))
            store(
                room, (axis, d), load_line(codes, (i, d)) * factors[i] - load_line(room, (mean, d))
            )
        for turn in range(POWER_STEPS + SPLIT_STEPS):
            upper, n_upper = 0.0, 0
            for d in range(0, p, LINE):
                store(room, (pull, d), zero_line())
            for r in range(len(own)):
                i, soon, dots, d = own[r], own[min(r + AHEAD, len(own) - 1)], zero_line(), 0
                while d < p:
                    prefetch(codes, (soon, d))
                    x = load_line(codes, (i, d)) * factors[i] - load_line(room, (mean, d))
                    store(room, (step, d), x)
                    dots = fma(x, load_line(room, (axis, d)), dots)
                    d = advance(d, LINE)
                along, share, d = total(dots), weights[i] / whole, 0
                sides[i] = along > level
                upper, n_upper = upper + share * sides[i], n_upper + sides[i]
                times = np.float32(share * (along if turn < POWER_STEPS else sides[i]))
                while d < p:
                    store(
                        room,
                        (pull, d),
                        fma(load_line(room, (step, d)), times, load_line(room, (pull, d))),
                    )
                    d = advance(d, LINE)
            square = 0.0
            for d in range(p):
                square += np.float64(room[pull, d]) ** 2
            length, lower = np.sqrt(square), 1 - upper
            if not (length > 1e-30 and 0 < n_upper < len(own) and upper > 0 and lower > 0):
                gains[j] = 0.0
                break
            for d in range(0, p, LINE):
                store(room, (axis, d), load_line(room, (pull, d)) * (1 / length))
            if turn >= POWER_STEPS:  # the halves' means lie at length / upper and -length / lower
                level = length * (1 / upper - 1 / lower) / 2
                gains[j] = square * (1 / upper + 1 / lower) * whole**2 / mass[j]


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
    """Match clusters to remove with clusters to split, while that gains. Fills the twin of each that is split.

    The heir, which takes a removed cluster's rows, stays: of two centres in one group, either looks cheap.
    """
    at = 0
    for j in cheapest:
        while at < len(richest) and busy[richest[at]]:
            at += 1
        if at == len(richest) or gains[richest[at]] <= losses[j]:
            break
        if not busy[j] and j != richest[at]:
            twins[richest[at]] = j
            busy[j] = busy[richest[at]] = busy[heirs[j]] = True
