"""The inner loop of the byte screen: a tile of rounded rows against a panel of rounded centres.

With the terms that `screen` describes, and `dots` the product of the two rounded vectors,

    estimate = dots × centre's SPACING × row's SPACING + centre's SQUARE,
    bound    = estimate + row's SLACK × centre's SLACK.
"""

import numpy as np

from daskclust.kernels.jit import inlined, inner
from daskclust.kernels.layout import BLOCK
from daskclust.kernels.screen import (
    LANES,
    PANEL,
    SKIP,
    SLAB_WORDS,
    SLACK,
    SPACING,
    SQUARE,
    Screen,
    ScreenWorkspace,
)
from daskclust.kernels.simd import (
    Vector,
    advance,
    fill,
    fma,
    if_equal,
    if_less,
    load,
    smaller,
    store,
)
from daskclust.kernels.simd_bytes import dot_bytes, finish_dots, start_dots
from daskclust.kernels.tile_math import FourVectors
from daskclust.maths.records import Array

FourCenters = tuple[np.uint32, np.uint32, np.uint32, np.uint32]


@inner
def bound_panel(
    screen: Screen, workspace: ScreenWorkspace, first: int, group_size: int, strict: bool
) -> None:
    """Screen the tile against the panel of centres that begins at `screen.numbers[first]`.

    The centres are taken in groups, whose size is 1 or a multiple of BLOCK. Ranking takes long, so
    only the lowest bound of each group is entered in the workspace's ranking.

    If `strict`, true lower bounds are ranked, and all are kept in `workspace.bounds`. If not, the
    estimates are ranked, none is kept, and each row passes over its centre SKIP.
    """
    numbers = screen.numbers
    tile = workspace.tile
    stop = min(first + PANEL, len(numbers))
    for group_start in range(first, stop, max(group_size, BLOCK)):
        lowest = fill(tile, np.inf)
        lowest_center = fill(tile, 0)
        for place in range(group_start, min(group_start + group_size, stop), BLOCK):
            block = numbers[place:]
            j0 = np.uint32(block[0])
            j1 = np.uint32(block[1])
            j2 = np.uint32(block[2])
            j3 = np.uint32(block[3])
            if screen.in_bytes:
                dots = _byte_dots(tile, screen.words, screen.totals, (j0, j1, j2, j3))
            else:
                dots = _float_dots(tile, screen.words, (j0, j1, j2, j3))

            slot = place - first
            bound0 = _bound(dots[0], j0, slot, screen.terms, workspace, strict)
            bound1 = _bound(dots[1], j1, slot + 1, screen.terms, workspace, strict)
            bound2 = _bound(dots[2], j2, slot + 2, screen.terms, workspace, strict)
            bound3 = _bound(dots[3], j3, slot + 3, screen.terms, workspace, strict)

            if group_size == 1:
                _rank(bound0, fill(tile, j0), workspace)
                _rank(bound1, fill(tile, j1), workspace)
                _rank(bound2, fill(tile, j2), workspace)
            else:
                lowest, lowest_center = _keep_lower(bound0, j0, lowest, lowest_center)
                lowest, lowest_center = _keep_lower(bound1, j1, lowest, lowest_center)
                lowest, lowest_center = _keep_lower(bound2, j2, lowest, lowest_center)
            # With groups of one, the block's last centre is the only one that is left to rank.
            lowest, lowest_center = _keep_lower(bound3, j3, lowest, lowest_center)
        _rank(lowest, lowest_center, workspace)


@inlined
def _byte_dots(tile: Array, words: Array, totals: Array, centers: FourCenters) -> FourVectors:
    """The dot products of a tile's rows with four centres, where words hold bytes."""
    j0, j1, j2, j3 = centers
    dots0 = dots1 = dots2 = dots3 = fill(tile, 0)
    for slab in range(totals.shape[1]):
        sums0 = start_dots(tile, totals[j0, slab])
        sums1 = start_dots(tile, totals[j1, slab])
        sums2 = start_dots(tile, totals[j2, slab])
        sums3 = start_dots(tile, totals[j3, slab])
        word = slab * SLAB_WORDS
        stop = min((slab + 1) * SLAB_WORDS, words.shape[1])
        # The tile is indexed past the end of its first row, so that the stride is a constant.
        offset = word * LANES
        # No slab is empty, so the loop need only test at its end.
        while True:
            rows = load(tile, (0, offset))
            column = np.uint64(word)
            sums0 = dot_bytes(rows, words[j0, column], sums0)
            sums1 = dot_bytes(rows, words[j1, column], sums1)
            sums2 = dot_bytes(rows, words[j2, column], sums2)
            sums3 = dot_bytes(rows, words[j3, column], sums3)
            word = advance(word, 1)
            offset += LANES
            if word >= stop:
                break
        dots0 = dots0 + finish_dots(sums0)
        dots1 = dots1 + finish_dots(sums1)
        dots2 = dots2 + finish_dots(sums2)
        dots3 = dots3 + finish_dots(sums3)
    return dots0, dots1, dots2, dots3


@inlined
def _float_dots(tile: Array, words: Array, centers: FourCenters) -> FourVectors:
    """The dot products of a tile's rows with four centres, where words hold float32."""
    j0, j1, j2, j3 = centers
    dots0 = dots1 = dots2 = dots3 = fill(tile, 0)
    for d in range(words.shape[1]):
        x = load(tile, (d, 0))
        dots0 = fma(x, words[j0, d], dots0)
        dots1 = fma(x, words[j1, d], dots1)
        dots2 = fma(x, words[j2, d], dots2)
        dots3 = fma(x, words[j3, d], dots3)
    return dots0, dots1, dots2, dots3


@inlined
def _bound(
    dots: Vector, j: int, slot: int, center_terms: Array, workspace: ScreenWorkspace, strict: bool
) -> Vector:
    """The bounds for centre j, which are also stored at `slot`; or else just its estimates."""
    row_terms = workspace.terms
    row_spacings = load(row_terms, (SPACING, 0))
    estimate = fma(dots * center_terms[j, SPACING], row_spacings, center_terms[j, SQUARE])
    if not strict:
        return if_equal(load(row_terms, (SKIP, 0)), j, np.inf, estimate)
    bound = fma(load(row_terms, (SLACK, 0)), center_terms[j, SLACK], estimate)
    store(workspace.bounds, (slot, 0), bound)
    return bound


@inlined
def _keep_lower(
    bound: Vector, j: int, lowest: Vector, lowest_center: Vector
) -> tuple[Vector, Vector]:
    """Each row's lowest bound and its centre, once centre j has been seen too."""
    return smaller(bound, lowest), if_less(bound, lowest, j, lowest_center)


@inlined
def _rank(bound: Vector, center: Vector, workspace: ScreenWorkspace) -> None:
    """Enter a bound in each row's ranking. The higher of two bounds moves on to the next rank."""
    for rank in range(len(workspace.lowest_bounds)):
        held_bound = load(workspace.lowest_bounds, (rank, 0))
        held_center = load(workspace.lowest_centers, (rank, 0))
        # Without the 0, LLVM would store only the lanes that change, which is slow on AMD.
        store(workspace.lowest_bounds, (rank, 0), smaller(bound, held_bound) + 0.0)
        store(workspace.lowest_centers, (rank, 0), if_less(bound, held_bound, center, held_center))
        center = if_less(bound, held_bound, held_center, center)
        bound = if_less(bound, held_bound, held_bound, bound)
