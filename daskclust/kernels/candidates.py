"""For each row, a short list of the centres that are about its nearest. The search tries only those."""

from typing import Any

import numpy as np

from daskclust.kernels.jit import inlined, inner, kernel
from daskclust.kernels.layout import BLOCK
from daskclust.kernels.screen import PANEL, SKIP, bound_panel, round_tile
from daskclust.kernels.simd import prefetch
from daskclust.maths.records import Array

ASKED_ROWS = 128  # of a cluster, for the centres near it; the lists of more would add little


@kernel
def list_among(
    at: Array, rows: Any, screen: Any, group: int, workspace: Any, candidates: Array
) -> None:
    """List the candidates of the rows `at`: the first one as it was, if any, and then the nearest others.

    Each `group` places of the screen can put only one centre on a list. If the workspace has fewer ranks than a
    list, they only join its end.
    """
    (codes, factors), numbers, terms, best = rows, screen[7], workspace[4], workspace[6]
    strict: Any = np.bool_(False)  # a literal would have the inner function compiled a second time
    for start in range(0, len(at), best.shape[2]):
        tile = at[start : start + best.shape[2]]
        round_tile(codes, factors, at[start:], screen, workspace)
        for lane in range(len(tile)):  # its own centre would hide all the others in that group
            terms[SKIP, lane] = candidates[tile[lane], 0]
        for first in range(0, len(numbers), PANEL):
            bound_panel(screen, workspace, first, group, strict)
        for lane in range(len(tile)):
            listed = candidates[tile[lane]]
            earlier, last, kept = (listed[1], listed[2]), len(listed) - 1, np.int64(listed[0] >= 0)
            if best.shape[1] < len(listed):
                for rank in range(best.shape[1]):
                    last = _include(np.int32(best[1, rank, lane]), listed, last)
                continue
            for rank in range(kept, len(listed)):
                listed[rank] = np.int32(best[1, rank - kept, lane])
            for j in earlier:  # a near centre may have been hidden by a nearer one in its group
                last = _include(j, listed, last)


@inlined
def _include(j: int, listed: Array, last: int) -> int:
    """Put centre j at the place `last`, unless it is listed. Returns the next place to use."""
    present = j < 0
    for other in listed:
        present |= other == j
    if not present:
        listed[last] = j
    return last - (not present)


@kernel
def list_nearby(
    low: int,
    high: int,
    groups: Any,
    known: Array,
    rows: Any,
    screen: Any,
    seen: Array,
    workspace: Any,
    candidates: Array,
) -> None:
    """List the candidates of the rows grouped under the centres from `low` to `high`, among nearby centres only.

    `known` holds the rows' earlier lists, which say what is nearby. The screen's numbers are overwritten.
    """
    members, edges = groups
    group: Any = np.int64(BLOCK)  # as for `strict`
    for j in range(low, high):
        if edges[j] == edges[j + 1]:
            continue
        _find_nearby(j, members, edges, known, screen[7], seen)
        list_among(members[edges[j] : edges[j + 1]], rows, screen, group, workspace, candidates)


@inner
def _find_nearby(
    j: int, members: Array, edges: Array, lists: Array, numbers: Array, seen: Array
) -> None:
    """Fill `numbers` with the centres that the rows of j list, then those that their rows list, and so on."""
    # The nearest come first, and are dealt out to different blocks: each block puts only one on a row's list.
    n, n_blocks, count, done, spare = len(numbers), len(numbers) // BLOCK, 1, 0, j
    numbers[0], seen[j] = j, j
    while count < n:
        if done == count:  # nothing more is linked to j
            spare = (spare + 1) % len(seen)
            if seen[spare] != j:
                numbers[count % n_blocks * BLOCK + count // n_blocks], seen[spare] = spare, j
                count += 1
            continue
        source = numbers[done % n_blocks * BLOCK + done // n_blocks]
        own, done = members[edges[source] : edges[source + 1]], done + 1
        own = own[: ASKED_ROWS if source == j else ASKED_ROWS // 8]
        for i in own:
            prefetch(lists, (i, 0))
        for rank in range(lists.shape[1]):
            for i in own:
                other = lists[i, rank]
                if seen[other] != j and count < n:
                    numbers[count % n_blocks * BLOCK + count // n_blocks], seen[other] = other, j
                    count += 1


@kernel
def add_twins(candidates: Array, twins: Array) -> None:
    """Where a row lists a cluster that was split, list its other half too, in the place of a far candidate."""
    for i in range(len(candidates)):
        listed, last = candidates[i], candidates.shape[1] - 1
        for rank in range(candidates.shape[1] // 2):
            if twins[listed[rank]] >= 0:
                listed[last], last = twins[listed[rank]], last - 1
