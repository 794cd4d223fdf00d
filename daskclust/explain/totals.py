"""The sums of some columns, such as revenue, over each cluster and over the rows in none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from daskclust.explain.formats import number
from daskclust.explain.influence import largest_clusters
from daskclust.explain.names import cluster_names
from daskclust.explain.notes import counted
from daskclust.explain.tally import MOST_CLUSTERS
from daskclust.io.readers.opened import total_column
from daskclust.maths.records import SKIPPED, TRIMMED, Array
from daskclust.model.model import Model

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Totals:
    """What some rows add up to. Each row counts once, whatever its weight in the fit.

    Attributes
    ----------
    columns : tuple of str
    n_rows : ndarray of shape (2 + n_clusters,)
        The skipped rows, the trimmed rows, and then the rows of each cluster.
    sums : ndarray of shape (n_columns, 2 + n_clusters)
        Each column's sums, in the same order.
    n_missing : ndarray of shape (n_columns,)
        The cells that add nothing, since they are missing or infinite.
    """

    columns: tuple[str, ...]
    n_rows: Array
    sums: Array
    n_missing: Array

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.columns,
            self.n_rows + other.n_rows,
            self.sums + other.sums,
            self.n_missing + other.n_missing,
        )

    @property
    def shares(self) -> Array:
        """Each sum's share of its column's total. It is NaN if that total is 0."""
        totals = self.sums.sum(axis=1, keepdims=True)
        return self.sums / np.where(totals == 0, np.nan, totals)


@dataclass(frozen=True)
class Totaller:
    """Sums the columns of a labelled block. It runs on workers.

    `missing_codes` has, for each column to sum, the values that the model takes for missing.
    """

    missing_codes: Mapping[str, Sequence[float]]
    n_clusters: int

    @classmethod
    def of(cls, model: Model, columns: Sequence[str]) -> Self:
        """A totaller for the blocks of an input that was opened with these columns as `total`."""
        schema = model.schema
        codes = {schema.columns[a]: values for a, values in schema.missing_codes.items()}
        return cls({name: codes.get(name, ()) for name in columns}, model.n_clusters)

    def totals(self, block: "pd.DataFrame", labels: Array) -> Totals:
        """The totals of a block whose rows have these labels."""
        positions = labels - SKIPPED
        n_labels = self.n_clusters - SKIPPED
        sums = []
        n_missing = []
        for name, codes in self.missing_codes.items():
            values = block[total_column(name)].to_numpy()
            is_known = np.isfinite(values) & ~np.isin(values, codes)
            sums.append(np.bincount(positions, np.where(is_known, values, 0), n_labels))
            n_missing.append(np.count_nonzero(~is_known))
        n_rows = np.bincount(positions, minlength=n_labels)
        return Totals(tuple(self.missing_codes), n_rows, np.array(sums), np.array(n_missing))


class Amount(NamedTuple):
    """A column's sum over some rows, as text, and its share of the sum over all."""

    text: str
    share: float


class TotalsLine(NamedTuple):
    """A line of the table. `cluster` is None unless the line is about one cluster."""

    title: str
    cluster: int | None
    name: str
    share_of_rows: float
    amounts: list[Amount]


class TotalsTable(NamedTuple):
    """The totals as the terminal and the report show them."""

    columns: tuple[str, ...]
    lines: list[TotalsLine]
    remarks: list[str]


def totals_table(model: Model, totals: Totals) -> TotalsTable:
    """A line for each of the largest clusters, the others, the rows in no cluster, and all rows."""
    names = cluster_names(model)
    clusters = np.arange(model.n_clusters)
    listed = clusters
    if len(clusters) > MOST_CLUSTERS:
        listed = largest_clusters(model, MOST_CLUSTERS)
    lines = [_line(totals, str(j), [j])._replace(cluster=j, name=names[j]) for j in listed.tolist()]
    others = np.setdiff1d(clusters, listed).tolist()
    if others:
        lines.append(_line(totals, f"{len(others):,} more", others))
    for title, label in {"trimmed": TRIMMED, "skipped": SKIPPED}.items():
        if totals.n_rows[label - SKIPPED]:
            lines.append(_line(totals, title, [label]))
    lines.append(_line(totals, "all", range(SKIPPED, model.n_clusters)))

    remarks = [
        f"The total of {name} leaves out {counted(n_missing, 'row')} with no value."
        for name, n_missing in zip(totals.columns, totals.n_missing.tolist(), strict=True)
        if n_missing
    ]
    return TotalsTable(totals.columns, lines, remarks)


def totals_fields(totals: Totals) -> dict[str, Any]:
    """The totals as plain JSON, by column."""
    return {
        name: {
            "total": _plain(sums.sum()),
            "sums": _by_label(sums),
            "shares": _by_label(shares),
            "n_missing": int(n_missing),
        }
        for name, sums, shares, n_missing in zip(
            totals.columns, totals.sums, totals.shares, totals.n_missing, strict=True
        )
    }


def _line(totals: Totals, title: str, labels: Sequence[int]) -> TotalsLine:
    positions = np.array(labels) - SKIPPED
    amounts = []
    for sums in totals.sums:
        amount = sums[positions].sum()
        total = sums.sum()
        amounts.append(Amount(number(amount), amount / total if total else np.nan))
    share_of_rows = totals.n_rows[positions].sum() / totals.n_rows.sum()
    return TotalsLine(title, None, "", share_of_rows, amounts)


def _by_label(values: Array) -> dict[str, Any]:
    skipped, trimmed, *clusters = map(_plain, values)
    return {"clusters": clusters, "trimmed": trimmed, "skipped": skipped}


def _plain(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return float(value) if np.isfinite(value) else None
