"""How well two labellings of the same rows agree."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from daskclust.execution import graph
from daskclust.execution.expressions import share_partitions, unmerged
from daskclust.maths.records import Array
from daskclust.metrics.labelled import is_negative

# The number of rows that have each pair of labels.
PairCounts = Counter[tuple[Any, Any]]


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The share of pairs of rows on which two labellings agree, corrected for chance.

    This is the index of Hubert and Arabie (1985). It is exact, and takes one pass; two where the
    lengths of the chunks must first be found.

    Parameters
    ----------
    labels_true, labels_pred : array, Series or DataArray
        Numbers or text, lazy or not, matched by position. A row counts only if neither of its
        labels is negative or missing.

    Returns
    -------
    score : float
        1 for the same clusters under any names, and about 0 for unrelated ones.

    Examples
    --------
    >>> from daskclust.metrics import adjusted_rand_score
    >>> adjusted_rand_score(["a", "a", "b", "b", "b"], [1, 1, 0, 0, -1])
    1.0
    """
    counts = pd.Series(_contingency(labels_true, labels_pred))
    if not len(counts):
        raise ValueError("No row has two labels that are neither negative nor missing.")
    n_pairs = _n_pairs([counts.sum()])
    # These count the pairs of rows that share a cluster in one labelling, in the other, or in both.
    in_true = _n_pairs(counts.groupby(level=0).sum())
    in_pred = _n_pairs(counts.groupby(level=1).sum())
    in_both = _n_pairs(counts)
    if in_both == in_true == in_pred:
        return 1.0
    # The index is (in_both - expected) / (most - expected), with expected = in_true · in_pred /
    # n_pairs and most = (in_true + in_pred) / 2. Both are multiplied by 2 · n_pairs to stay whole.
    excess = 2 * (n_pairs * in_both - in_true * in_pred)
    most_excess = n_pairs * (in_true + in_pred) - 2 * in_true * in_pred
    return excess / most_excess


def _n_pairs(sizes: Iterable[int]) -> int:
    """The number of pairs within groups of these sizes.

    It is a Python integer, since products of such numbers overflow 64 bits from 100,000 rows.
    """
    return sum(int(size) * (int(size) - 1) // 2 for size in sizes)


def _contingency(first: Any, second: Any) -> PairCounts:
    """Count the rows by their labels in two labellings of any kind."""
    if share_partitions(first, second):
        return _count_in_partitions(first, second)
    if hasattr(first, "dims") and hasattr(second, "dims"):
        second = second.transpose(*first.dims)
    first = _as_array(first)
    second = _as_array(second)
    if first.shape != second.shape:
        raise ValueError(
            f"The labellings have shapes {first.shape} and {second.shape}. Give the same rows."
        )
    if isinstance(second, da.Array):
        return _count_in_chunks(first, second, second.chunks)
    if isinstance(first, da.Array):
        return _count_in_chunks(first, second, first.chunks)
    return _count_pairs(first, second)


def _as_array(labels: Any) -> Array | da.Array:
    """A NumPy array, or a Dask array whose chunks have known lengths."""
    if hasattr(labels, "dims"):
        labels = labels.data
    if hasattr(labels, "divisions"):
        return unmerged(labels).to_dask_array(lengths=True)
    if not dask.is_dask_collection(labels):
        return np.asarray(labels)
    if np.isnan(labels.size):
        # This method changes its array, which belongs to the caller.
        return labels.copy().compute_chunk_sizes()
    return labels


def _count_in_partitions(first: Any, second: Any) -> PairCounts:
    """Count two Dask Series that come from one frame, and so need no lengths to be matched."""
    table = unmerged(first.to_frame("first").assign(second=second))
    loaders, needed = graph.unpack(table.to_delayed())
    return graph.run(_count_partition, None, [[loader] for loader in loaders], needed)


def _count_in_chunks(first: Any, second: Any, chunks: tuple[tuple[int, ...], ...]) -> PairCounts:
    """Count two arrays, after cutting both into the same `chunks`."""
    first_loaders, first_needs = _loaders(first, chunks)
    second_loaders, second_needs = _loaders(second, chunks)
    jobs = [list(pair) for pair in zip(first_loaders, second_loaders, strict=True)]
    return graph.run(_count_chunk, None, jobs, first_needs | second_needs)


def _loaders(labels: Any, chunks: tuple[tuple[int, ...], ...]) -> tuple[list[Any], dict[Any, Any]]:
    blocks = da.asarray(labels).rechunk(chunks).to_delayed()
    return graph.unpack(blocks.ravel().tolist())


def _count_partition(_shared: None, table: pd.DataFrame) -> PairCounts:
    return _count_pairs(np.asarray(table["first"]), np.asarray(table["second"]))


def _count_chunk(_shared: None, first: Array, second: Array) -> PairCounts:
    return _count_pairs(first, second)


def _count_pairs(first: Array, second: Array) -> PairCounts:
    table = pd.DataFrame({"first": np.ravel(first), "second": np.ravel(second)})
    # Grouping leaves out the rows that have a missing label.
    sizes = table.groupby(["first", "second"], sort=False).size()
    return Counter({pair: size for pair, size in sizes.items() if not any(map(is_negative, pair))})
