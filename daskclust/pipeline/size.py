"""Refuse a fit that cannot work, before any data is read."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from daskclust.common.messages import Message, Parameter
from daskclust.engine.samples.compressed import held_rows, row_bytes, wanted_rows
from daskclust.execution.sources import Source
from daskclust.families.base import Family
from daskclust.families.costs import search_rows
from daskclust.model.checks import MAX_COLUMNS


def check_size(k: int, source: Source, family: Family, many: bool, n_models: int = 1) -> None:
    """Refuse a fit whose statistics and samples cannot fit in this machine's memory. It may have `many` centres."""
    p, n = source.n_numbers, sum(source.lengths) if source.lengths else np.inf
    if p > MAX_COLUMNS:
        raise ValueError(
            f"The data has {p:,} columns, and the limit is {MAX_COLUMNS:,}. Is it transposed?"
        )

    def need(columns: int) -> float:
        narrower = replace(family, scale=family.scale[:columns])
        if many:
            return 8 * k * 16 * columns + row_bytes(columns) * min(
                wanted_rows(k, 0), held_rows(k, columns), n
            )
        statistics = 8 * k * (16 + 8 * n_models) * max(narrower.shape_size, columns)
        return statistics + 32 * columns * min(search_rows(narrower, k), n)

    if not family.p or need(p) < 2**30:
        return
    from distributed.system import MEMORY_LIMIT

    if need(p) > MEMORY_LIMIT:
        most = bisect_right(range(1, p), float(MEMORY_LIMIT), key=need)
        options: list[str] = [f"Reduce the data to at most {most:,} columns (by PCA, say)"]
        if family.shape_size >= p**2:
            diag, lowrank = Parameter("covariance", "diag"), Parameter("covariance", "lowrank")
            options += [
                Message("use ", diag, ", ", lowrank, " or trimmed k-means, which need no matrices")
            ]
        options += ["try fewer settings"] if n_models > 1 else []
        raise ValueError(
            Message(
                Parameter("n_clusters", k),
                f" with {p:,} columns needs about {need(p) / 2**30:,.0f} GiB of memory, and this machine has "
                f"{MEMORY_LIMIT / 2**30:,.0f} GiB. ",
                *(Message(option, ", ") for option in options),
                "or lower ",
                Parameter("n_clusters"),
                ".",
            )
        )
