"""Count the rows that lie beyond the edges of each column's bins."""

import numpy as np

from daskclust.kernels.jit import floats, frozen, inlined, kernel
from daskclust.maths.records import Array

# A column is copied out of this many rows at a time, which stay in cache until the last column.
STRIP = 128


def count_beyond(X: Array, columns: Array, edges: Array) -> Array:
    """Count the finite values of some columns, and then those of them above each edge.

    Parameters
    ----------
    X : ndarray of shape (n, p)
    columns : ndarray of shape (n_counted,)
        Positions among the p columns.
    edges : ndarray of shape (n_counted, n_edges)

    Returns
    -------
    counts : ndarray of shape (1 + n_edges, n_counted)
    """
    counts = np.zeros((1 + edges.shape[1], len(columns)))
    _count(frozen(X), frozen(columns), floats(edges), np.empty(STRIP), counts)
    return counts


@kernel
def _count(X: Array, columns: Array, edges: Array, workspace: Array, counts: Array) -> None:
    for start in range(0, len(X), STRIP):
        rows = X[start : start + STRIP]
        values = workspace[: len(rows)]
        for place in range(len(columns)):
            d = np.uint64(columns[place])
            for i in range(len(rows)):
                values[i] = rows[i, d]
            # An infinite value counts as missing, and NaN is above no edge.
            for i in range(len(values)):
                values[i] = values[i] if values[i] < np.inf else np.nan
            counts[0, place] += _n_above(values, -np.inf)
            for edge in range(edges.shape[1]):
                counts[1 + edge, place] += _n_above(values, edges[place, edge])


@inlined
def _n_above(values: Array, edge: float) -> int:
    count = 0
    for i in range(len(values)):
        count += values[i] > edge
    return count
