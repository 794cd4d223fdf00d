"""The tree that joins a model's components into ever fewer clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.maths.records import Array


@dataclass(frozen=True)
class Tree:
    """A level is the state after some of the joins. It is named by its number of clusters."""

    # The joins, as SciPy's linkage matrix.
    linkage: Array
    # The share of each level, from 1 to k clusters, in the weight of all.
    clearness: Array
    # The level that the search chose.
    level: int
    # Whether each join crosses a fall in density. It is empty for a model of format 3.
    crosses_gap: Array

    @classmethod
    def of(
        cls, pairs: Array, heights: Array, clearness: Array, level: int, crosses_gap: Array
    ) -> Self:
        """From one component of either side of each join, in the order of the rising `heights`."""
        k = len(pairs) + 1
        nodes = np.arange(k)
        sizes = np.ones(2 * k - 1)
        linkage = np.empty((k - 1, 4))
        for i, (pair, height) in enumerate(zip(pairs, heights, strict=True)):
            a, b = sorted(nodes[pair])
            sizes[k + i] = sizes[a] + sizes[b]
            nodes[(nodes == a) | (nodes == b)] = k + i
            linkage[i] = a, b, height, sizes[k + i]
        return cls(linkage, clearness, level, crosses_gap)

    def cut(self, n_clusters: int) -> Array:
        """Each component's group at a level, numbered from 0."""
        k = len(self.clearness)
        tops = np.arange(2 * k - 1)
        for i in reversed(range(k - n_clusters)):
            tops[self.linkage[i, :2].astype(int)] = tops[k + i]
        return np.unique(tops[:k], return_inverse=True)[1]

    def within(self, components: Array) -> Self:
        """The tree of some components alone, numbered as they are listed. It has no clear level."""
        k = len(self.clearness)
        # Each node is stood for by one of the listed components below it, or by -1 if it has none.
        stand_ins = np.full(2 * k - 1, -1)
        stand_ins[components] = np.arange(len(components))
        children = self.linkage[:, :2].astype(int)
        for i, pair in enumerate(children):
            stand_ins[k + i] = stand_ins[pair].max()
        pairs = stand_ins[children]
        joins = np.flatnonzero((pairs >= 0).all(axis=1))
        # A model of format 3 knows of no gaps.
        crosses_gap = self.crosses_gap[joins] if len(self.crosses_gap) else self.crosses_gap
        clearness = np.zeros(len(components))
        return self.of(pairs[joins], self.linkage[joins, 2], clearness, 1, crosses_gap)

    def is_level(self, clusters: Array) -> bool:
        """Whether these clusters are the groups of a level, under any numbers."""
        n_clusters = int(clusters.max()) + 1
        pairs = np.column_stack([clusters, self.cut(n_clusters)])
        return len(np.unique(pairs, axis=0)) == n_clusters

    def without_small(self, n_clusters: int, sizes: Array, centers: Array, least: float) -> Array:
        """`cut`, after each group that is smaller than `least` has joined another.

        That is the nearest of the large groups that the tree joins it to first.
        """
        groups = self.cut(n_clusters)
        is_large = (np.bincount(groups, sizes) >= least)[groups]
        if not is_large.any():
            return np.zeros_like(groups)
        joined = groups.copy()
        waiting = set(groups[~is_large].tolist())
        for level in range(n_clusters - 1, 0, -1):
            parents = self.cut(level)
            for group in sorted(waiting):
                members = groups == group
                hosts = np.flatnonzero(is_large & (parents == parents[members][0]))
                if len(hosts):
                    nearest = cdist(centers[members], centers[hosts]).min(axis=0).argmin()
                    joined[members] = groups[hosts[nearest]]
                    waiting.remove(group)
        return np.unique(joined, return_inverse=True)[1]

    def are_separated(self, clusters: Array) -> Array:
        """Whether every join between each cluster and another crosses a gap."""
        is_separated = np.ones(clusters.max() + 1, bool)
        held = [{cluster} for cluster in clusters.tolist()]
        for (a, b), crosses_gap in zip(
            self.linkage[:, :2].astype(int), self.crosses_gap, strict=True
        ):
            held.append(held[a] | held[b])
            if not crosses_gap and len(held[-1]) > 1:
                is_separated[list(held[-1])] = False
        return is_separated


def inherited_numbers(shared: Array) -> Array:
    """Numbers for clusters, given what each has in common with each earlier one.

    `shared` is (earlier, present). An earlier number passes to the largest part of its cluster, and
    the other clusters follow in their order. No number may be left out, so the last clusters take
    any that are free, and the rest need not move down.
    """
    n_earlier, n = shared.shape
    numbers = n_earlier + np.arange(n)
    lasting = np.flatnonzero(shared.any(axis=1))
    np.minimum.at(numbers, shared[lasting].argmax(axis=1), lasting)
    free = np.setdiff1d(np.arange(n), numbers[numbers < n_earlier])
    numbers[np.argsort(numbers)[n - len(free) :]] = free
    return numbers
