"""For each row, a short list of the centres that are about its nearest: its *candidates*.

The search for many centres tries only those. They come from the screen's estimates, and are never
measured exactly. A list begins with the row's own centre, and -1 marks a place that is still empty.
"""

import numpy as np

from daskclust.kernels.jit import inlined, inner, kernel
from daskclust.kernels.layout import BLOCK
from daskclust.kernels.screen import LANES, PANEL, SKIP, Screen, ScreenWorkspace, round_tile
from daskclust.kernels.screen_bounds import bound_panel
from daskclust.kernels.simd import prefetch
from daskclust.maths.records import Array

# The lists of this many of a cluster's rows say which centres are near it. More would add little.
ASKED_ROWS = 128
# Of each nearby cluster, only this many rows are asked.
ASKED_NEARBY_ROWS = 16


@kernel
def list_among(
    positions: Array,
    rows: tuple[Array, Array],
    screen: Screen,
    group_size: int,
    workspace: ScreenWorkspace,
    candidates: Array,
) -> None:
    """List the candidates of some rows, among the centres of a screen.

    Parameters
    ----------
    positions : ndarray
        The rows whose lists are made.
    rows : tuple of two ndarrays
        The codes and the factors of all the rows, as `partition` describes them.
    screen : Screen
    group_size : int
        Each group of this many of the screen's centres can put only one on a row's list.
    workspace : ScreenWorkspace
        If it has as many ranks as a list, the lists are made anew. If it has fewer, the centres
        that are found only take the last places.
    candidates : ndarray of shape (all rows, length of a list)
        The lists. A row's first candidate stays as it is.
    """
    codes, factors = rows
    makes_anew = len(workspace.lowest_centers) >= candidates.shape[1]
    for start in range(0, len(positions), LANES):
        tile_positions = positions[start : start + LANES]
        round_tile(codes, factors, positions[start:], screen, workspace)
        # A row's own centre would hide all the others in its group.
        for lane in range(len(tile_positions)):
            workspace.terms[SKIP, lane] = candidates[tile_positions[lane], 0]
        for first in range(0, len(screen.numbers), PANEL):
            bound_panel(screen, workspace, first, group_size, False)
        for lane in range(len(tile_positions)):
            listed = candidates[tile_positions[lane]]
            if makes_anew:
                _make_list(workspace.lowest_centers[:, lane], listed)
            else:
                _add_to_list(workspace.lowest_centers[:, lane], listed)


@inlined
def _make_list(ranked: Array, listed: Array) -> None:
    """Replace a list by the `ranked` centres, but keep its first three candidates.

    The second and the third may have been hidden this time, by nearer centres in their groups.
    """
    former_best = (listed[1], listed[2])
    n_staying = 1 if listed[0] >= 0 else 0
    for rank in range(n_staying, len(listed)):
        listed[rank] = np.int32(ranked[rank - n_staying])
    place = len(listed) - 1
    for j in former_best:
        place = _include(j, listed, place)


@inlined
def _add_to_list(ranked: Array, listed: Array) -> None:
    """Put the `ranked` centres that are new into a list, from its end backwards."""
    place = len(listed) - 1
    for rank in range(len(ranked)):
        place = _include(np.int32(ranked[rank]), listed, place)


@inlined
def _include(j: int, listed: Array, place: int) -> int:
    """Put centre j at `place`, unless it is -1 or is listed. Returns the next place to use."""
    is_listed = False
    for candidate in listed:
        is_listed |= candidate == j
    if is_listed or j < 0:
        return place
    listed[place] = j
    return place - 1


@kernel
def list_nearby(
    low: int,
    high: int,
    groups: tuple[Array, Array],
    former_lists: Array,
    rows: tuple[Array, Array],
    screen: Screen,
    seen: Array,
    workspace: ScreenWorkspace,
    candidates: Array,
) -> None:
    """List the candidates of the rows of some clusters, among the centres near each cluster only.

    Parameters
    ----------
    low, high : int
        The range of the clusters.
    groups : tuple of two ndarrays
        The rows in the order of their clusters, and where each cluster's rows begin among them.
    former_lists : ndarray
        A copy of `candidates`, which says what is nearby.
    rows, workspace, candidates
        As in `list_among`.
    screen : Screen
        Its `numbers` are overwritten. Their length is the number of nearby centres.
    seen : ndarray of shape (k,)
        Workspace, filled with -1.
    """
    members, edges = groups
    # A plain constant would have `list_among` compiled a second time, for that one value.
    group_size = np.int64(BLOCK)
    for j in range(low, high):
        cluster_rows = members[edges[j] : edges[j + 1]]
        if len(cluster_rows):
            _find_nearby(j, members, edges, former_lists, screen.numbers, seen)
            list_among(cluster_rows, rows, screen, group_size, workspace, candidates)


@inner
def _find_nearby(
    j: int, members: Array, edges: Array, lists: Array, nearby: Array, seen: Array
) -> None:
    """Fill `nearby` with centre j, the centres that its rows list, those of their rows, and so on.

    This is a breadth-first search, whose queue is `nearby`. Centres get the mark j in `seen`.
    """
    n_found = _enqueue(j, j, nearby, 0, seen)
    n_visited = 0
    filler = j
    while n_found < len(nearby):
        if n_visited == n_found:
            # Nothing more is linked to j, so any other centre will do.
            filler = (filler + 1) % len(seen)
            n_found = _enqueue(filler, j, nearby, n_found, seen)
            continue
        visited = nearby[_dealt_place(n_visited, len(nearby))]
        n_visited += 1
        n_asked = ASKED_ROWS if visited == j else ASKED_NEARBY_ROWS
        asked = members[edges[visited] : edges[visited + 1]][:n_asked]
        for i in asked:
            prefetch(lists, (i, 0))
        for rank in range(lists.shape[1]):
            for i in asked:
                n_found = _enqueue(lists[i, rank], j, nearby, n_found, seen)


@inlined
def _enqueue(center: int, mark: int, nearby: Array, n_found: int, seen: Array) -> int:
    """Add a centre to `nearby`, unless it bears the mark or there is no room. Returns the count."""
    if seen[center] == mark or n_found == len(nearby):
        return n_found
    nearby[_dealt_place(n_found, len(nearby))] = center
    seen[center] = mark
    return n_found + 1


@inlined
def _dealt_place(turn: int, n_places: int) -> int:
    """The place of the centre that is found at this turn.

    Centres are dealt to the blocks in turn. The nearest are found first, and must be in different
    blocks, since each block puts only one centre on a row's list.
    """
    n_blocks = n_places // BLOCK
    return turn % n_blocks * BLOCK + turn // n_blocks


@kernel
def add_twins(candidates: Array, twins: Array) -> None:
    """Where a row lists a cluster that was split, list its other half in place of a far candidate.

    `twins` holds the other half of each cluster that was split, and -1 for the others.
    """
    length = candidates.shape[1]
    for i in range(len(candidates)):
        listed = candidates[i]
        place = length - 1
        for rank in range(length // 2):
            twin = twins[listed[rank]]
            if twin >= 0:
                listed[place] = twin
                place -= 1
