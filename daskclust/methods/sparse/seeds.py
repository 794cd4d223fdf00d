"""Greedy k-means++ on sparse rows in memory."""

import numpy as np

from daskclust.kernels.cut import trim
from daskclust.kernels.sparse import ROUNDING_SHARE
from daskclust.maths.records import HUGE, Array
from daskclust.maths.sparse_rows import SparseRows

# Each seed is the best of this many draws.
TRIALS = 8


@np.errstate(over="ignore", invalid="ignore")
def draw_seeds(
    rows: SparseRows, weights: Array, k: int, trimmed_share: float, rng: np.random.Generator
) -> Array:
    """The positions of k different rows, or of all if they are fewer.

    The farthest rows, up to the `trimmed_share`, are not drawn and do not count.
    """
    matrix = rows.matrix()
    by_column = matrix.T.tocsr()
    squares = rows.squares()
    trimmed_weight = np.array([trimmed_share * weights.sum()])

    def distances_from(positions: Array) -> Array:
        sums = squares[positions, None] + squares
        distances = np.fmin(sums - 2 * (matrix[positions] @ by_column).toarray(), HUGE)
        return np.where(distances < ROUNDING_SHARE * sums, 0.0, distances)

    # Before there is a seed, the origin shows which rows are far.
    nearest = np.fmin(squares, HUGE)
    seeds: list[int] = []
    while len(seeds) < k:
        (kept,), _, _ = trim(-nearest[None], weights, trimmed_weight)
        chances = kept * nearest if seeds else kept
        if not chances.any():
            break
        trials = rng.choice(len(rows), TRIALS, p=chances / chances.sum())
        after = distances_from(trials)
        if seeds:
            after = np.minimum(after, nearest)
        best = (after @ kept).argmin()
        seeds.append(trials[best])
        nearest = after[best]
    return np.array(seeds, int)
