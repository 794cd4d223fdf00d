"""Histograms of rows that weigh the same, as those that `predict` compares with the fitted ones.

They equal those of `Reference.histograms_of`. Without weights, the rows beyond an edge can be
counted as bits, which is several times faster.
"""

from math import ceil

import numpy as np

from daskclust.maths.records import Array
from daskclust.maths.sparse_rows import SparseRows, dense
from daskclust.model.broadcasting import stop_buffering
from daskclust.model.reference import N_BINS, Histograms, Reference

# Bits are counted in words of this many.
WORD_BITS = 64


def even_histograms(reference: Reference, rows: Array, weight: float) -> Histograms:
    """The histograms of rows that each have this weight, in the bins of `reference`."""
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


@np.errstate()
def count_reaching(reference: Reference, rows: Array) -> Array:
    """The rows that lie in each bin or a higher one, in the shape (N_BINS, compared numbers)."""
    stop_buffering()
    if isinstance(rows, SparseRows):
        numbers = np.ascontiguousarray(dense(rows[:, reference.columns]).T)
    else:
        numbers = np.ascontiguousarray(rows.T[reference.columns], float)
    n_words = ceil(len(rows) / WORD_BITS)
    padded = np.zeros((N_BINS, len(numbers), n_words * WORD_BITS), bool)
    reaches = padded[:, :, : len(rows)]
    is_known = np.isfinite(numbers, out=reaches[0])
    if np.count_nonzero(is_known) < is_known.size:
        numbers[~is_known] = np.nan
    np.greater(numbers, reference.edges.T[:, :, None], out=reaches[1:])
    words = np.packbits(padded).view(np.uint64).reshape(N_BINS, len(numbers), n_words)
    return np.bitwise_count(words).sum(axis=2, dtype=float)
