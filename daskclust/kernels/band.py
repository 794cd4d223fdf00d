"""The band test, which lets a pass trim rows before it knows where the cut is.

Trimming drops the rows of lowest rank. Row a ranks below row b if

    score(a) < score(b),   or   score(a) = score(b) and a comes after b.

The cut is the lowest row that is kept. It depends on all the rows, so no chunk can know it. The
caller therefore guesses two ranks, `low` and `high`, that very probably enclose the cut, and each
row meets one of three fates:

===================  ====================================================================
rank ≥ high          It is surely kept, and is summed at once.
low ≤ rank < high    It lies in the *band*, and is handed back to the caller.
rank < low           It is surely trimmed, and only its weight is counted.
===================  ====================================================================

The band holds few rows. Once the caller has those of all the chunks, and the weight below them, it
finds the exact cut among them with no second read of the data.
"""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import frozen, inlined, kernel
from daskclust.maths.records import Array

# An edge of the band is a rank: a score, and the position of a row in the chunk.
Edge = tuple[float, int]


class BandEdges(NamedTuple):
    """The two edges, in the types that `split_at_band` is compiled for."""

    low_score: float
    low_row: int
    high_score: float
    high_row: int

    @classmethod
    def of(cls, low: Edge, high: Edge) -> "BandEdges":
        return cls(float(low[0]), int(low[1]), float(high[0]), int(high[1]))


def weights_for_kernels(weights: Array | None) -> Array:
    """The rows' weights as `split_at_band` takes them: empty if every row has the weight 1."""
    return frozen(np.empty(0) if weights is None else np.asarray(weights, float))


@kernel
def split_at_band(
    scores: Array, weights: Array, start: int, edges: BandEdges, kept: Array, band: Array
) -> tuple[float, int, int]:
    """Sort a strip of rows into those above, within and below the band.

    Parameters
    ----------
    scores, weights : ndarray
        Those of the strip. A row whose score is NaN is skipped, and is counted nowhere.
    start : int
        The position of the strip's first row in the chunk.
    edges : BandEdges
    kept : ndarray
        Receives the weight of each row above the band, and 0 for the others. Its length is the
        strip's.
    band : ndarray
        Receives the positions of the rows within the band.

    Returns
    -------
    weight_below : float
    n_below : int
    n_within : int
    """
    # Most rows are well above the band. This first loop settles them, a vector at a time.
    n_unsettled = 0
    for i in range(len(kept)):
        weight = weights[i] if weights.size else 1.0
        is_above = scores[i] > edges.high_score
        kept[i] = weight if is_above else 0.0
        n_unsettled += not is_above
    if not n_unsettled:
        return 0.0, 0, 0

    weight_below = 0.0
    n_below = 0
    n_within = 0
    for i in range(len(kept)):
        score = scores[i]
        if score > edges.high_score:
            continue
        row = start + i
        weight = weights[i] if weights.size else 1.0
        if _ranks_below(score, row, edges.low_score, edges.low_row):
            weight_below += weight
            n_below += 1
        elif _ranks_below(score, row, edges.high_score, edges.high_row):
            band[n_within] = row
            n_within += 1
        elif score == edges.high_score:
            kept[i] = weight
    return weight_below, n_below, n_within


@inlined
def _ranks_below(score: float, row: int, edge_score: float, edge_row: int) -> bool:
    """Whether a row ranks below an edge. A row whose score is NaN never does."""
    return score < edge_score or (score == edge_score and row > edge_row)
