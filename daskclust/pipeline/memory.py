"""Refuse a fit that cannot work, before any data is read."""

from bisect import bisect_right
from dataclasses import replace
from functools import partial

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.samples.compressed import held_rows, row_bytes, wanted_rows
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.families.costs import search_rows
from daskclust.model.checks import MAX_COLUMNS

GIB = 2**30


def require_memory(
    k: int, source: Source, family: Family, has_many_centers: bool, n_models: int = 1
) -> None:
    """Raise a ValueError if the fit's statistics and samples exceed this machine's memory."""
    p = source.n_numbers
    if p > MAX_COLUMNS:
        raise ValueError(
            f"The data has {p:,} columns, and the limit is {MAX_COLUMNS:,}. Is it transposed?"
        )
    n_rows = sum(source.lengths) if source.lengths else np.inf
    if source.layout.stays_sparse:
        bytes_for = partial(_bytes_for_sparse_rows, k)
    elif has_many_centers:
        bytes_for = partial(_bytes_for_centers, k, n_rows)
    else:
        bytes_for = partial(_bytes_for_starts, k, n_rows, family, n_models)
    if not family.p or bytes_for(p) < GIB:
        return
    # The import is slow, and only large fits come this far.
    from distributed.system import MEMORY_LIMIT

    if bytes_for(p) <= MEMORY_LIMIT:
        return
    most_columns = bisect_right(range(1, p), float(MEMORY_LIMIT), key=bytes_for)
    raise ValueError(
        Message(
            Parameter("n_clusters", k),
            f" with {p:,} columns needs about {bytes_for(p) / GIB:,.0f} GiB of memory, and this "
            f"machine has {MEMORY_LIMIT / GIB:,.0f} GiB. ",
            _remedies(most_columns, family.shape_size >= p**2, n_models),
        )
    )


def _bytes_for_sparse_rows(k: int, p: int) -> float:
    """The centres and their sums are dense, and a step holds several of each."""
    return 8 * 10 * k * p


def _bytes_for_centers(k: int, n_rows: float, p: int) -> float:
    statistics = 8 * 16 * k * p
    return statistics + row_bytes(p) * min(wanted_rows(k, 0), held_rows(k, p), n_rows)


def _bytes_for_starts(k: int, n_rows: float, family: Family, n_models: int, p: int) -> float:
    family = replace(family, scale=family.scale[:p])
    statistics = 8 * k * (16 + 8 * n_models) * max(family.shape_size, p)
    return statistics + 32 * p * min(search_rows(family, k), n_rows)


def _remedies(most_columns: int, has_matrices: bool, n_models: int) -> Message:
    parts: list[str | Parameter] = [
        f"Reduce the data to at most {most_columns:,} columns (by PCA, say), "
    ]
    if has_matrices:
        parts += ["use ", Parameter("covariance", "diag"), ", ", Parameter("covariance", "lowrank")]
        parts.append(" or trimmed k-means, which need no matrices, ")
    if n_models > 1:
        parts.append("try fewer settings, ")
    return Message(*parts, "or lower ", Parameter("n_clusters"), ".")
