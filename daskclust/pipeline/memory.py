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
from daskclust.model.parameters import METHODS, Parameters
from daskclust.pipeline.budgets import has_many_centers
from daskclust.pipeline.projecting import is_wide_and_sparse, obstacles

GIB = 2**30


def require_memory(
    parameters: Parameters, k: int, source: Source, family: Family, n_models: int = 1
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
    elif has_many_centers(family, k):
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
            _request(parameters, n_models),
            f" on {p:,} columns needs about {bytes_for(p) / GIB:,.0f} GiB of memory, and this "
            f"machine has {MEMORY_LIMIT / GIB:,.0f} GiB. ",
            _other_ways(parameters, source, has_matrices=family.shape_size >= p**2),
            f" Or reduce the data to at most {most_columns:,} columns (by PCA, say).",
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


def _request(parameters: Parameters, n_models: int) -> Message:
    """What was asked for. A number of components that the fit chose itself is not named."""
    if n_models > 1:
        return Message(f"Comparing {n_models:,} settings")
    if parameters.merges and parameters.n_components == "auto":
        return Message("A fit with no k")
    name = "n_components" if parameters.merges else "n_clusters"
    title = METHODS[parameters.method].title
    return Message(f"Fitting {title} with ", Parameter(name, getattr(parameters, name)))


def _other_ways(parameters: Parameters, source: Source, has_matrices: bool) -> Message:
    """The fits that do take so many columns."""
    if parameters.merges and is_wide_and_sparse(source):
        # The first of these is enough to bar the axes. With none, an earlier model did.
        culprit, *_ = [*obstacles(parameters), Parameter("init")]
        return Message("Leave out ", culprit, ", and it uses a few axes in place of the columns.")
    if parameters.merges:
        return Message(
            "If most values are zeros, give the rows as a sparse matrix, and it uses a few axes in "
            "place of the columns. If not, give k to k-means or trimmed k-means."
        )
    if parameters.covariance is None:
        return Message("Ask for fewer clusters.")
    if is_wide_and_sparse(source):
        return Message("K-means, trimmed k-means and a fit with no k take sparse rows as they are.")
    if not has_matrices:
        return Message("K-means and trimmed k-means need less.")
    diagonal = Parameter("covariance", "diag")
    return Message("K-means, trimmed k-means and ", diagonal, " need no matrices.")
