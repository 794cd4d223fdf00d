"""The tree that joins a model's components into ever fewer clusters."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskclust.maths.records import Array


@dataclass(frozen=True)
class Tree:
    """A level is the state after some of the joins. It is named by its number of clusters."""

    linkage: Array  # (k - 1, 4) as SciPy has it
    clearness: Array  # (k,) of the levels from 1 to k; it adds up to 1
    level: int  # the one that the search chose

    @classmethod
    def of(cls, pairs: Array, heights: Array, clearness: Array, level: int) -> Self:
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
        return cls(linkage, clearness, level)

    def cut(self, n_clusters: int) -> Array:
        """Each component's group at a level, numbered from 0."""
        k = len(self.clearness)
        tops = np.arange(2 * k - 1)
        for i in reversed(range(k - n_clusters)):
            tops[self.linkage[i, :2].astype(int)] = tops[k + i]
        return np.unique(tops[:k], return_inverse=True)[1]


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
