"""How well two labellings of the same rows agree."""

from collections import Counter
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from daskclust.execution import graph
from daskclust.execution.expressions import share_partitions, unmerged
from daskclust.metrics.labelled import is_negative


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The share of pairs of rows on which two labellings agree, corrected for chance (Hubert and Arabie 1985).

    It is exact, and takes one pass; two where the lengths of the chunks must first be found.

    Parameters
    ----------
    labels_true, labels_pred : array, Series or DataArray
        Numbers or text, lazy or not, matched by position. A row counts only if neither of its labels is
        negative or missing.

    Returns
    -------
    score : float
        1 for the same clusters under any names, and about 0 for unrelated ones.

    Examples
    --------
    >>> adjusted_rand_score(["a", "a", "b", "b", "b"], [1, 1, 0, 0, -1])
    1.0
    """
    counts = pd.Series(_contingency(labels_true, labels_pred))
    if not len(counts):
        raise ValueError("No row has two labels that are neither negative nor missing.")
    both, n = _pairs(counts), _pairs([counts.sum()])
    first, second = (_pairs(counts.groupby(level=level).sum()) for level in (0, 1))
    if both == first == second:
        return 1.0
    return 2 * (n * both - first * second) / (n * (first + second) - 2 * first * second)


def _pairs(counts: Any) -> int:
    """Python's integers, since products of these counts overflow 64 bits from about 100,000 rows."""
    return sum(int(count) * (int(count) - 1) // 2 for count in counts)


def _contingency(first: Any, second: Any) -> Counter:
    """The number of rows with each pair of labels."""
    if share_partitions(first, second):
        blocks = graph.unpack(unmerged(first.to_frame("first").assign(second=second)).to_delayed())
        return graph.run(_count_table, None, [[loader] for loader in blocks[0]], blocks[1])
    if hasattr(first, "dims") and hasattr(second, "dims"):
        second = second.transpose(*first.dims)
    first, second = _array(first), _array(second)
    if first.shape != second.shape:
        raise ValueError(
            f"The labellings have shapes {first.shape} and {second.shape}. Give the same rows."
        )
    lazy = [each for each in (first, second) if isinstance(each, da.Array)]
    if not lazy:
        return _count(None, first, second)
    (loaders, needed), (others, more) = (
        graph.unpack(da.asarray(each).rechunk(lazy[-1].chunks).to_delayed().ravel().tolist())
        for each in (first, second)
    )
    return graph.run(
        _count, None, list(map(list, zip(loaders, others, strict=True))), needed | more
    )


def _array(labels: Any) -> Any:
    """A NumPy array, or a Dask array whose chunks have known lengths."""
    if hasattr(labels, "dims"):
        labels = labels.data
    if hasattr(labels, "divisions"):
        return unmerged(labels).to_dask_array(lengths=True)
    if not dask.is_dask_collection(labels):
        return np.asarray(labels)
    return labels.copy().compute_chunk_sizes() if np.isnan(labels.size) else labels


def _count_table(_: None, table: pd.DataFrame) -> Counter:
    return _count(None, np.asarray(table["first"]), np.asarray(table["second"]))


def _count(_: None, first: Any, second: Any) -> Counter:
    table = pd.DataFrame({"first": np.ravel(first), "second": np.ravel(second)})
    counts = table.groupby(
        ["first", "second"], sort=False
    ).size()  # which leaves missing labels out
    return Counter({pair: n for pair, n in counts.items() if not any(map(is_negative, pair))})
