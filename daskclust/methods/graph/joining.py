"""Join a graph's pieces into a tree, and choose the level at which to cut it.

Two groups join at the resolution γ = (weight between them + 1) × total weight / (product of their
volumes), at which modularity would join them (Bonald et al. 2018). The highest γ joins first. Here
a tree is read from the top, as splits, and a split's *height* is its log γ: the lower, the clearer.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from daskclust.maths.records import Array, sum_by
from daskclust.methods.graph.communities import between, numbered
from daskclust.methods.graph.neighbours import Graph

# In few dimensions, the density between two clusters falls. A split with no such valley counts as
# this much higher.
NO_VALLEY, VALLEY_DIMENSIONS = 2.0, 8.0
PLAIN_DIMENSIONS = 3.5  # points of a lower dimension lie in a plane or a space
SURE_VALLEY = 1.0  # in log-density
VALLEY_LISTS = (
    50.0  # lists of neighbours that the smaller side must fill, or the lists would blur a valley
)
HIGHEST = 0.5  # a level counts for the range of heights in which it lasts, up to this
# In many dimensions all heights are alike, and clusters part at about this γ. The preference has a
# spread in log γ, and a weight for each dimension above 2.
USUAL_GAMMA, USUAL_SPREAD, USUAL_WEIGHT = 0.17, 0.5, 8.0
MOST_RISE = (
    2.5  # of that γ, which grows in proportion to any dimensions beyond those that show valleys
)
# A level of many clusters is clear if γ jumps this much around it, and few edges lie between its
# clusters.
CLEAR_JUMP, CLEAR_FROM, CLEAR_CUT = 4.0, 16, 0.35
# Behind so deep a valley an isolated group is a cluster, even one so small that the index hardly
# notices.
DEEP_VALLEY = 2.0
PIECE_GAMMA = (
    0.3  # at which a piece would split, times the number of such pieces in the whole graph
)


@dataclass(frozen=True)
class Splits:
    """From the top down: the first j splits leave j + 1 groups."""

    pairs: Array  # (splits, 2) a piece of either side
    heights: Array  # rising
    log_gammas: Array  # the heights before any correction
    valleys: Array  # how far the log-density between the sides lies below that of the sparser one
    isolated: Array  # no mutual edge crosses it
    parted: Array  # the share of all pairs of rows that it parts
    crossing: Array  # the share of the edges that it cuts
    piece_shares: Array  # (pieces,) of the edges

    def __getitem__(self, at: Array) -> Self:
        return replace(
            self, **{name: each[at] for name, each in vars(self).items() if name != "piece_shares"}
        )

    def __len__(self) -> int:
        return len(self.heights)

    def groups(self, count: int) -> Array:
        """Each piece's group, if there are `count` of them."""
        groups = np.arange(len(self) + 1)
        for a, b in self.pairs[count - 1 :][::-1]:
            groups[groups == groups[b]] = groups[a]
        return numbered(groups)


@np.errstate(divide="ignore", invalid="ignore")
def join_pieces(graph: Graph, pieces: Array, within: Array, strict: bool = False) -> Splits:
    """The tree in which pieces first join `within` their groups.

    If `strict`, those groups are one of its levels.
    """
    k, within = len(within), within.copy()
    graphs = graph.edges, graph.mutual, graph.sparse_edges(lambda a, b: (a + b) / 2)
    links, mutual, sparse = tables = np.array(
        [between(each, pieces, k).toarray() for each in graphs]
    )
    volumes, sparseness = links.sum(axis=1) + 1e-9, sparse.sum(axis=1)
    total, sizes = volumes.sum(), np.bincount(pieces, graph.weights, k) / graph.weights.sum()
    alive, shares = np.ones(k, bool), volumes / total

    centers = sum_by(pieces, graph.points * graph.weights[:, None], k) / graph.weights.sum()

    def distances(a: int) -> Array:
        """Ward's, by which a small group is near even if it lies far off."""
        means = centers / sizes.clip(1e-300)[:, None]
        return (
            np.linalg.norm(means - means[a], axis=1)
            * np.sqrt(sizes * sizes[a] / (sizes + sizes[a] + 1e-300))
        ).clip(1e-300)

    def priorities_of(a: int) -> Array:
        """Groups with no mutual edge join last, the nearest first."""
        same, touch = (within == within[a]) & (within >= 0), mutual[a] > 0
        own = np.log((links[a] + 1) * total / (volumes[a] * volumes)) + 1e4 * (1 + same)
        own = (
            np.where(touch, own, 0.0 if touch[alive].all() else -np.log(distances(a)))
            + 1e5 * same * strict
        )
        return np.where(alive & (np.arange(k) != a), own, -np.inf)

    priorities, found, parents, last = (
        np.array([priorities_of(a) for a in range(k)]),
        [],
        np.full(k - 1, -1),
        np.full(k, -1),
    )
    for i in range(k - 1):
        a, b = divmod(int(priorities.argmax()), k)
        valley = (
            sparse[a, b] / links[a, b] - (sparseness / volumes)[[a, b]].max()
            if links[a, b]
            else np.inf
        )
        gamma, same = (
            (links[a, b] + 1) * total / (volumes[a] * volumes[b]),
            within[a] == within[b] >= 0,
        )
        shared = (
            2 * sizes[a] * sizes[b],
            2 * links[a, b] / total,
            min(sizes[a], sizes[b]) * len(graph) / graph.m,
        )
        found.append((a, b, gamma, valley, 0.0 if mutual[a, b] else distances(a)[b], same, *shared))
        tables[:, a] += tables[:, b]
        tables[:, :, a] += tables[:, :, b]
        for each in (volumes, sparseness, sizes, centers):
            each[a] += each[b]
        parents[[j for j in last[[a, b]] if j >= 0]], last[a], alive[b], within[a] = (
            i,
            i,
            False,
            within[a] if same else -1,
        )
        priorities[a] = priorities[:, a] = priorities_of(a)
        priorities[b] = priorities[:, b] = -np.inf

    first, second, gammas, valleys, gaps, same, parted, crossing, lists = np.reshape(
        found, (-1, 9)
    ).T
    isolated, same = gaps > 0, same > 0
    heights = np.log(np.where(same & ~isolated, np.maximum(gammas, 1), gammas))
    seen = np.log(lists.clip(1, VALLEY_LISTS)) / np.log(VALLEY_LISTS)
    heights += (
        seen
        * NO_VALLEY
        * np.clip(VALLEY_DIMENSIONS - graph.dimension, 0, 1)
        * (1 - valleys.clip(0, 1))
    )
    if isolated.any():  # γ says only how large such groups are
        heights[isolated] = heights[isolated].max() - np.log(gaps[isolated] / gaps[isolated].min())
    early = ~same if strict else isolated  # these come before all others
    heights[early] -= max(
        heights[early].max(initial=-np.inf) - heights[~early].min(initial=np.inf) + 1e-6, 0
    )
    for i in reversed(range(k - 1)):  # no split comes before the one that made its group
        heights[i] = max(heights[i], heights[parents[i]]) if parents[i] >= 0 else heights[i]
    pairs = np.c_[first, second].astype(int)
    splits = Splits(pairs, heights, np.log(gammas), valleys, isolated, parted, crossing, shares)
    return splits[np.lexsort((-np.arange(k - 1), heights))]


def choose_level(splits: Splits, dimension: float) -> tuple[int, Array]:
    """The number of clusters, if there are several; and each level's weight, from the level of one
    cluster on.

    It is the level that agrees best with all the levels, by the adjusted Rand index and their
    weights.
    """
    heights = splits.heights
    if not len(heights):
        return 1, np.ones(1)
    weights = np.diff(np.minimum(np.r_[heights[0], heights, HIGHEST], HIGHEST))
    usual = np.diff(
        ndtr(
            (
                np.r_[-np.inf, -np.inf, heights[1:], np.inf]
                - np.log(USUAL_GAMMA * np.clip(dimension / VALLEY_DIMENSIONS, 1, MOST_RISE))
            )
            / USUAL_SPREAD
        )
    )
    weights += USUAL_WEIGHT * max(dimension - 2, 0) * usual
    weights[1] += 1e-9
    together = 1 - np.r_[0, splits.parted.cumsum()]
    chance = np.outer(together, together)
    agreement = (np.minimum.outer(together, together) - chance) / np.maximum(
        np.add.outer(together, together) / 2 - chance, 1e-12
    )
    apart = np.flatnonzero(splits.isolated & (splits.valleys > DEEP_VALLEY))
    n_apart = int(apart.max(initial=-1)) + 1
    level = 1 + max(int((agreement @ weights).argmax()), n_apart, clear_splits(splits), 1)
    # The index cannot tell levels apart that differ only in small clusters, but a valley between
    # those can.
    while (
        dimension < PLAIN_DIMENSIONS
        and level <= len(splits)
        and splits.valleys[level - 1] > SURE_VALLEY
    ):
        level += 1
    weights[level - 1] = weights.max() * (1 + 1e-9)
    return level, weights / weights.sum()


def clear_splits(splits: Splits) -> int:
    """The splits that make a clear level of many clusters, or 0.

    Such a level lies beyond the usual heights.
    """
    counts, own = np.arange(1, len(splits) + 1), np.sort(splits.log_gammas)
    finer, reach = np.sort(np.r_[own, np.log(PIECE_GAMMA / splits.piece_shares)]), counts // 8
    jumps = finer[counts + reach] - own[counts - 1 - reach]
    clear = counts[
        (jumps > np.log(CLEAR_JUMP))
        & (counts >= CLEAR_FROM)
        & (splits.crossing.cumsum() < CLEAR_CUT)
    ]
    return int(clear[(finer[clear] - own[clear - 1]).argmax()]) if len(clear) else 0
