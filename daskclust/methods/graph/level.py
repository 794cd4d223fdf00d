"""The level at which to cut a tree: the one that agrees best with all the clear levels."""

from collections.abc import Sequence
from statistics import median_high

import numpy as np
from scipy.special import ndtr

from daskclust.maths.records import Array
from daskclust.methods.graph.joining import Splits

# In many dimensions all heights are alike, and clusters part at about this γ.
USUAL_GAMMA = 0.17
# Beyond this dimension, that γ grows in proportion.
HIGH_DIMENSION = 8.0
# Each dimension above two adds this much weight to the levels near that γ.
USUAL_WEIGHT = 8.0
# A fall of this much in the log-density parts two clusters.
VALLEY = 0.35
# A level of many clusters is clear if γ jumps by this factor around it.
CLEAR_JUMP = 4.0
# A piece would split at this γ divided by its share of the edges.
PIECE_GAMMA = 0.3


def choose_level(trees: Sequence[Splits], dimension: float) -> int:
    """The number of clusters, given that there are several, from some trees of one graph."""
    n_levels = min(map(len, trees)) + 1
    if n_levels == 1:
        return 1
    merits = np.zeros(n_levels)
    for splits in trees:
        merits += (_agreements(splits) @ level_weights(splits, dimension))[:n_levels]
    at_least = [max(_splits_at_gaps(splits), _splits_of_many_clusters(splits)) for splits in trees]
    return 1 + max(int(merits.argmax()), median_high(at_least), 1)


def clearness(weights: Array, chosen: int) -> Array:
    """The levels' weights as shares, of which the `chosen` level's is made the largest."""
    weights = weights.copy()
    weights[chosen - 1] = max(weights.max(), 1e-9) * (1 + 1e-9)
    return weights / weights.sum()


def is_gap(splits: Splits) -> Array:
    """Whether a fall in density, or a lack of mutual edges, parts the sides of each split."""
    return splits.isolated | (splits.valleys > VALLEY)


def level_weights(splits: Splits, dimension: float) -> Array:
    """A level weighs the range of heights below 0 in which it lasts, and more near the usual γ."""
    heights = splits.heights
    if not len(heights):
        return np.ones(1)
    lasting = np.diff(np.minimum(np.r_[heights[0], heights, 0.0], 0.0))
    usual_gamma = USUAL_GAMMA * max(dimension / HIGH_DIMENSION, 1)
    # The level of two clusters takes all that lies below it.
    bounds = np.r_[-np.inf, -np.inf, heights[1:], np.inf]
    near_usual = np.diff(ndtr(2 * (bounds - np.log(usual_gamma))))
    return lasting + USUAL_WEIGHT * max(dimension - 2, 0) * near_usual


def adjusted_rand_indices(together: Array, in_both: Array) -> Array:
    """The index between each two of some labellings.

    `together` is the share of all pairs of points that have one label in each labelling, and
    `in_both` is the share that have one label in each two of them.
    """
    by_chance = np.outer(together, together)
    at_most = np.add.outer(together, together) / 2
    return (in_both - by_chance) / np.maximum(at_most - by_chance, 1e-12)


def _agreements(splits: Splits) -> Array:
    """The adjusted Rand index between each two levels."""
    together = 1 - np.r_[0, splits.parted.cumsum()]
    return adjusted_rand_indices(together, in_both=np.minimum.outer(together, together))


def _splits_at_gaps(splits: Splits) -> int:
    """The first splits, as long as the density falls by the factor e at each.

    The index hardly notices a small cluster, but such a valley does.
    """
    is_deep = splits.valleys > 1
    is_among_first = np.logical_and.accumulate(is_deep | splits.isolated)
    return int(np.flatnonzero(is_deep & is_among_first).max(initial=-1)) + 1


def _splits_of_many_clusters(splits: Splits) -> int:
    """The splits of a clear level of many clusters, or 0. Such a level lies above the usual γ."""
    counts = np.arange(1, len(splits) + 1)
    log_gammas = np.sort(splits.log_gammas)
    # Where the pieces are the clusters, the next splits would be those of the pieces.
    with_pieces = np.sort(np.r_[log_gammas, np.log(PIECE_GAMMA / splits.piece_shares)])
    # A few of the clusters may touch, so the jump is measured across an eighth of them.
    reach = counts // 8
    jumps = with_pieces[counts + reach] - log_gammas[counts - 1 - reach]
    mean_valleys = splits.valleys.clip(0, 1).cumsum() / counts
    # Clusters no larger than a list show no valleys, but then they cut hardly any edges.
    are_apart = (mean_valleys > VALLEY) | (splits.crossing.cumsum() < 0.01)
    clear = counts[(reach >= 2) & (jumps > np.log(CLEAR_JUMP)) & are_apart]
    if not len(clear):
        return 0
    return int(clear[(with_pieces[clear] - log_gammas[clear - 1]).argmax()])
