"""Histograms of new rows, which are compared with those of the fitted ones.

They equal those of `Reference.histograms_of`. If the rows weigh the same, those beyond an edge can
be counted many at a time, which is several times faster.
"""

import numpy as np

from daskclust.kernels.bins import count_beyond
from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import SparseRows, dense
from daskclust.model.reference import Histograms, Reference


def histograms_of(reference: Reference, rows: Array, weights: Array) -> Histograms:
    """The histograms of weighted rows, in the bins of `reference`."""
    heaviest = weights.max(initial=0)
    if (weights == heaviest).all():
        return even_histograms(reference, rows, heaviest)
    return reference.histograms_of(rows, weights)


def even_histograms(reference: Reference, rows: Array, weight: float) -> Histograms:
    """The histograms of rows that each have this weight."""
    n_reaching = count_reaching(reference, rows)
    n_known = n_reaching[0]
    counts = n_reaching.copy()
    counts[:-1] -= n_reaching[1:]
    counts = counts.T.ravel()
    n_categories = len(reference.squares) - len(reference.columns)
    if n_categories:
        n_levels = len(reference.counts) - len(counts)
        codes = rows[:, -n_categories:]
        # The codes of missing and unseen values lie beyond those of the levels.
        is_known = codes < n_levels
        counts = np.append(counts, np.bincount(codes[is_known].astype(int), minlength=n_levels))
        n_known = np.append(n_known, is_known.sum(axis=0))
    return Histograms(weight * counts, squares=weight**2 * n_known)


def count_reaching(reference: Reference, rows: Array) -> Array:
    """The rows that lie in each bin or a higher one, in the shape (N_BINS, compared numbers)."""
    columns = reference.columns
    if isinstance(rows, SparseRows):
        return count_beyond(dense(rows[:, columns]), np.arange(len(columns)), reference.edges)
    return count_beyond(rows, columns, reference.edges)
