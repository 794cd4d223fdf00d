"""Deal rows out by a label, so that each group has its own scorer, and join the results again."""

from typing import NamedTuple

import numpy as np

from daskclust.kernels.jit import frozen, kernel
from daskclust.kernels.scorer import Assignment
from daskclust.maths.records import Array


class RowGroups(NamedTuple):
    """The positions of the rows, in the order of their labels."""

    rows: Array
    edges: Array  # Where each group begins in `rows`, and where the last one ends.

    @classmethod
    def of(cls, labels: Array, n_groups: int) -> "RowGroups":
        """A row whose label is not that of a group is left out."""
        groups = cls(np.empty(len(labels), np.int64), np.zeros(n_groups + 1, np.int64))
        _sort_rows(frozen(labels), np.empty(n_groups, np.int64), groups)
        return groups

    def rows_of(self, label: int) -> Array:
        """The positions of the rows that have a label, ascending."""
        return self.rows[self.edges[label] : self.edges[label + 1]]


@kernel
def _sort_rows(labels: Array, next_places: Array, groups: RowGroups) -> None:
    """Fill the groups by a counting sort. `next_places` is workspace."""
    rows, edges = groups
    n_groups = len(next_places)
    for label in labels:
        if 0 <= label < n_groups:
            edges[label + 1] += 1
    for group in range(n_groups):
        next_places[group] = edges[group]
        edges[group + 1] += edges[group]
    for i in range(len(labels)):
        if 0 <= labels[i] < n_groups:
            rows[next_places[labels[i]]] = i
            next_places[labels[i]] += 1


@kernel
def put_rows(part: Assignment, rows: Array, clusters: Array, whole: Assignment) -> None:
    """Copy one model's hard assignment of some `rows` into that of all the rows.

    The part's cluster j is the cluster `clusters[j]` of the whole. A negative label stays.
    """
    for place in range(len(rows)):
        i = rows[place]
        label = part.labels[0, place]
        whole.labels[0, i] = label if label < 0 else clusters[label]
        whole.scores[0, i] = part.scores[0, place]
        if whole.margins.size:
            whole.margins[0, i] = part.margins[0, place]
    whole.ties[0] += part.ties[0]
