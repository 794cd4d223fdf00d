"""Join a graph's pieces into a tree.

Two groups join at the resolution at which modularity would join them (Bonald et al. 2018):

    γ = (weight between them + 1) × total weight / (product of their volumes)

The highest γ joins first. The tree is then read from the top, as splits. A split's *height* is its
log γ, raised if the density does not fall between its sides. The lower it is, the clearer it is.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daskclust.maths.records import Array, sum_by
from daskclust.methods.graph.communities import between, numbered
from daskclust.methods.graph.neighbours import Graph

# A split with no valley counts as this much higher.
NO_VALLEY = 2.0
# Densities show a valley only in fewer dimensions than this.
VALLEY_DIMENSIONS = 7.0
# They show all of it only if the smaller side has this many lists of neighbours.
VALLEY_LISTS = 150.0
# The steps between groups' means are taken for about this many values at once, which stay in cache.
STRIP_VALUES = 2**16


@dataclass(frozen=True)
class Splits:
    """A tree from the top down. The first j splits leave j + 1 groups."""

    # One piece of either side.
    pairs: Array
    # These rise.
    heights: Array
    log_gammas: Array
    # How far the log-density between the sides lies below that of the sparser side.
    valleys: Array
    # Whether no mutual edge crosses the split.
    isolated: Array
    # The share of all pairs of points that the split parts.
    parted: Array
    # The share of the edges that it cuts.
    crossing: Array
    # Each piece's share of the edges.
    piece_shares: Array

    def __len__(self) -> int:
        return len(self.heights)

    def groups(self, count: int) -> Array:
        """Each piece's group, if there are `count` of them."""
        groups = np.arange(len(self) + 1)
        for a, b in self.pairs[count - 1 :][::-1]:
            groups[groups == groups[b]] = groups[a]
        return numbered(groups)


class _Join(NamedTuple):
    """One join; or all of them, with an array in each field."""

    first: Array
    second: Array
    gamma: Array
    valley: Array
    isolated: Array
    ward_distance: Array
    in_one_community: Array
    in_one_cluster: Array
    parted: Array
    crossing: Array
    # The lists of neighbours that the smaller side fills.
    n_lists: Array


def join_pieces(
    graph: Graph,
    pieces: Array,
    communities: Array,
    clusters: Array | None = None,
    isolated_clusters_first: bool = False,
) -> Splits:
    """The tree in which pieces first join within their communities.

    `pieces` has each point's piece, and the other two each piece's group. If `clusters` are given,
    they are one level of the tree. With `isolated_clusters_first`, the splits between clusters that
    do not touch come before those between the others.
    """
    groups = _Groups(graph, pieces, communities, clusters)
    piece_shares = groups.volumes / groups.total
    records = [groups.join_best() for _ in range(len(communities) - 1)]
    columns = np.array(records, float).reshape(len(records), len(_Join._fields)).T
    joins = _Join(*columns)
    isolated = joins.isolated > 0
    is_between_clusters = joins.in_one_cluster == 0
    tiers = [isolated if clusters is None else is_between_clusters]
    if isolated_clusters_first:
        tiers.append(is_between_clusters & isolated)
    heights = _heights(joins, tiers, graph.dimension)

    # Of equally high splits, the later join is the earlier split.
    order = np.lexsort((-np.arange(len(records)), heights))
    splits = Splits(
        pairs=np.c_[joins.first, joins.second].astype(int),
        heights=heights,
        log_gammas=np.log(joins.gamma),
        valleys=joins.valley,
        isolated=isolated,
        parted=joins.parted,
        crossing=joins.crossing,
        piece_shares=piece_shares,
    )
    ordered = {
        name: field[order] for name, field in vars(splits).items() if field is not piece_shares
    }
    return replace(splits, **ordered)


class _Groups:
    """The groups while they are joined. Each bears the number of one of its pieces."""

    def __init__(
        self, graph: Graph, pieces: Array, communities: Array, clusters: Array | None
    ) -> None:
        k = len(communities)
        self.lists_in_graph = len(graph) / graph.n_neighbours
        # A group that spans several communities has -1.
        self.communities = communities.copy()
        self.clusters = np.zeros(k, int) if clusters is None else clusters.copy()
        self.is_alive = np.ones(k, bool)

        by_sparseness = graph.edges_times_sparseness(lambda start, end: (start + end) / 2)
        all_edges = (graph.edges, graph.mutual, by_sparseness)
        self.tables = np.array([between(edges, pieces, k).toarray() for edges in all_edges])
        self.links, self.mutual_links, self.sparseness_of_links = self.tables
        self.volumes = self.links.sum(axis=1) + 1e-9
        self.total = self.volumes.sum()
        self.sparseness = self.sparseness_of_links.sum(axis=1)
        shares = graph.weights / graph.weights.sum()
        self.sizes = np.bincount(pieces, shares, k) + 1e-300
        self.sums = sum_by(pieces, graph.points * shares[:, None], k)
        self.means = self.sums / self.sizes[:, None]
        strip = max(STRIP_VALUES // self.means.size, 1)
        strips = [self._priorities_of(slice(a, a + strip)) for a in range(0, k, strip)]
        self.priorities = np.concatenate(strips)
        np.fill_diagonal(self.priorities, -np.inf)

    def join_best(self) -> tuple[float, ...]:
        """Join the pair with the highest priority, and return the fields of its `_Join`."""
        a, b = divmod(int(self.priorities.argmax()), len(self.sizes))
        record = self._record(a, b)
        self.tables[:, a] += self.tables[:, b]
        self.tables[:, :, a] += self.tables[:, :, b]
        for totals in (self.volumes, self.sparseness, self.sizes, self.sums):
            totals[a] += totals[b]
        self.means[a] = self.sums[a] / self.sizes[a]
        for groups in (self.communities, self.clusters):
            if groups[a] != groups[b]:
                groups[a] = -1
        self.is_alive[b] = False
        self.priorities[a] = self.priorities[:, a] = self._priorities_of(slice(a, a + 1))[0]
        self.priorities[a, a] = -np.inf
        self.priorities[b] = self.priorities[:, b] = -np.inf
        return record

    def _record(self, a: int, b: int) -> tuple[float, ...]:
        valley = np.inf
        if self.links[a, b]:
            sparser_side = max(self.sparseness[side] / self.volumes[side] for side in (a, b))
            valley = self.sparseness_of_links[a, b] / self.links[a, b] - sparser_side
        is_isolated = not self.mutual_links[a, b]
        return (
            a,
            b,
            self._gammas(a)[b],
            valley,
            is_isolated,
            self._ward_distances(a)[b] if is_isolated else 0.0,
            self.communities[a] == self.communities[b] >= 0,
            self.clusters[a] == self.clusters[b] >= 0,
            2 * self.sizes[a] * self.sizes[b],
            2 * self.links[a, b] / self.total,
            min(self.sizes[a], self.sizes[b]) * self.lists_in_graph,
        )

    def _priorities_of(self, groups: slice) -> Array:
        """The priority of joining each of some `groups` to each group.

        Pairs in one cluster come first, then those that touch, and then those in one community.
        Within each such rank, pairs that touch go by γ, and the others by their distance.
        """
        touches = self.mutual_links[groups] > 0
        by_gamma = np.log(self._gammas(groups))
        by_distance = -np.log(self._ward_distances(groups))
        in_cluster = _are_together(self.clusters, groups)
        in_community = _are_together(self.communities, groups)
        ranks = 4 * in_cluster + 2 * touches + (touches & in_community)
        # No logarithm of a float reaches this step between two ranks.
        priorities = np.where(touches, by_gamma, by_distance) + 1e4 * ranks
        return np.where(self.is_alive, priorities, -np.inf)

    def _gammas(self, groups: int | slice) -> Array:
        """The γ between one or some `groups` and each group."""
        return (self.links[groups] + 1) * self.total / (self.volumes[groups, None] * self.volumes)

    def _ward_distances(self, groups: int | slice) -> Array:
        """The Ward distance from one or some `groups` to each group."""
        steps = self.means - self.means[groups, None]
        own_sizes = self.sizes[groups, None]
        factors = self.sizes / (self.sizes + own_sizes) * own_sizes
        return np.maximum(np.sqrt(np.einsum("...j,...j->...", steps, steps) * factors), 1e-300)


def _are_together(labels: Array, groups: slice) -> Array:
    """Whether each of some `groups` shares its label with each group. -1 is no label."""
    return (labels[groups, None] == labels) & (labels >= 0)


def _heights(joins: _Join, tiers: list[Array], dimension: float) -> Array:
    """The height of each join's split. Those that a tier marks lie below all the others."""
    isolated = joins.isolated > 0
    # Modularity has put a community together at γ = 1, so it does not split below that.
    is_within = (joins.in_one_community > 0) & ~isolated
    heights = np.log(np.where(is_within, np.maximum(joins.gamma, 1), joins.gamma))

    is_visible = np.log(joins.n_lists.clip(1, VALLEY_LISTS)) / np.log(VALLEY_LISTS)
    is_visible *= np.clip(VALLEY_DIMENSIONS - dimension, 0, 1)
    heights += NO_VALLEY * is_visible * (1 - joins.valley.clip(0, 1))
    if isolated.any():
        # γ says only how large such groups are, so they go by their distances.
        distances = joins.ward_distance[isolated]
        heights[isolated] = heights[isolated].max() - np.log(distances / distances.min())
    for comes_first in tiers:
        if comes_first.any() and not comes_first.all():
            overlap = heights[comes_first].max() - heights[~comes_first].min()
            heights[comes_first] -= max(overlap + 1e-6, 0)

    # No split comes before the one that made its group.
    height_of_group = np.full(len(heights) + 1, -np.inf)
    for i in reversed(range(len(heights))):
        a = int(joins.first[i])
        heights[i] = max(heights[i], height_of_group[a])
        height_of_group[a] = height_of_group[int(joins.second[i])] = heights[i]
    return heights
