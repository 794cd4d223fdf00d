"""The clusters in the columns of numbers. Each figure comes from rows, not from the model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskclust.explain.columns import column_titles, telling_numbers
from daskclust.explain.digest import Digest
from daskclust.explain.formats import as_precise_as
from daskclust.explain.phrases import TELLING
from daskclust.maths.records import Array
from daskclust.model.model import Model

# The page describes at most this many columns.
MOST_COLUMNS = 40
# No more columns than this keep the order that they have in the data.
FEW_COLUMNS = 10
# Beyond this skewness within the clusters, a mean is not typical of them.
SKEWED = 1.0
# The best pair of columns is judged on at most this many clusters.
MOST_CLUSTERS_COMPARED = 30


class Figures(NamedTuple):
    """Some rows' values in one column. The centre and the spread are as the page shows them."""

    center: str
    spread: str
    center_value: float
    mean: float


@dataclass(frozen=True)
class Column:
    """A column of numbers, in a sample of each cluster.

    Attributes
    ----------
    position : int
    name : str
    is_skewed : bool
        If true, the figures are medians and quartiles. If not, means and standard deviations.
    overall : Figures
        Those of all the clusters together.
    by_cluster : dict
        The figures of each cluster that has a value.
    contrasts : dict
        Cliff's delta of each such cluster against the others, if there are others.
    missing : dict
        The share of each such cluster's rows that have no value.
    """

    position: int
    name: str
    is_skewed: bool
    overall: Figures
    by_cluster: dict[int, Figures]
    contrasts: dict[int, float]
    missing: dict[int, float]

    def side(self, cluster: int) -> str:
        """Whether a cluster is "high" or "low" here. It is empty if the cluster is neither."""
        contrast = self.contrasts.get(cluster, 0.0)
        if abs(contrast) < TELLING:
            return ""
        return "high" if contrast > 0 else "low"


class _Sample(NamedTuple):
    """A column's known values, sorted by cluster. Each stands for as many rows as its weight."""

    values: Array
    labels: Array
    weights: Array


@np.errstate(all="ignore")
def numeric_columns(model: Model, digest: Digest) -> list[Column]:
    """The most telling columns; in their own order, if they are few."""
    positions = telling_numbers(model)[:MOST_COLUMNS]
    if len(positions) <= FEW_COLUMNS:
        positions.sort()
    titles = column_titles(model)
    transformed = model.schema.transform_of_column()
    labels = digest.members.labels
    n_members = np.bincount(labels)
    weights = digest.cluster_sizes[labels] / n_members[labels]

    columns = []
    for a in positions:
        values = digest.members.values[:, a].astype(float)
        is_known = np.isfinite(values)
        if is_known.any():
            sample = _Sample(values[is_known], labels[is_known], weights[is_known])
            columns.append(_describe(a, titles[a], sample, n_members, a in transformed))
    return columns


def best_pair(digest: Digest, columns: list[Column]) -> list[int]:
    """The positions of the two columns that together best tell the clusters apart."""
    positions = [column.position for column in columns]
    separations = _separations(digest, positions)
    # By the tanh, a pair of clusters that is well apart gains little from being further apart.
    first = np.tanh(separations).sum(axis=0).argmax()
    worth_beside_first = np.tanh(np.hypot(separations, separations[:, [first]])).sum(axis=0)
    worth_beside_first[first] = -1
    return [positions[first], positions[worth_beside_first.argmax()]]


def _describe(
    position: int, name: str, sample: _Sample, n_members: Array, is_transformed: bool
) -> Column:
    """`n_members` counts each cluster's sampled rows, with those that lack this column."""
    clusters, starts = np.unique(sample.labels, return_index=True)
    parts = np.split(sample.values, starts[1:])
    values_of_cluster = dict(zip(clusters.tolist(), parts, strict=True))
    varies = bool(np.ptp(sample.values))
    is_skewed = varies and (is_transformed or _are_skewed(parts))
    figures = _median_and_quartiles if is_skewed else _mean_and_deviation
    return Column(
        position,
        name,
        is_skewed,
        overall=figures(sample.values, sample.weights),
        by_cluster={j: figures(part) for j, part in values_of_cluster.items()},
        contrasts=_contrasts(sample),
        missing={j: 1 - len(part) / n_members.item(j) for j, part in values_of_cluster.items()},
    )


def _are_skewed(parts: list[Array]) -> bool:
    """Whether values are skewed about the means of their own parts."""
    steps = np.concatenate([part - part.mean() for part in parts])
    cubed_deviation = np.mean(steps**2) ** 1.5
    return bool(cubed_deviation > 0 and abs(np.mean(steps**3)) > SKEWED * cubed_deviation)


def _median_and_quartiles(values: Array, weights: Array | None = None) -> Figures:
    low, median, high = np.quantile(
        values, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf"
    )
    # A median that is small beside the quartiles' distance still shows two digits.
    precision = min(high - low, abs(median) or np.inf)
    return Figures(
        center=as_precise_as(median, precision),
        spread=f"{as_precise_as(low, precision)} to {as_precise_as(high, precision)}",
        center_value=median,
        mean=np.average(values, weights=weights),
    )


def _mean_and_deviation(values: Array, weights: Array | None = None) -> Figures:
    mean = np.average(values, weights=weights)
    # The mean of equal values may be off by rounding, which is no spread.
    variance = np.average((values - mean) ** 2, weights=weights) if np.ptp(values) else 0.0
    deviation = np.sqrt(variance)
    return Figures(
        center=as_precise_as(mean, deviation),
        spread=f"± {as_precise_as(deviation, deviation)}",
        center_value=mean,
        mean=mean,
    )


def _contrasts(sample: _Sample) -> dict[int, float]:
    """Cliff's delta of each cluster against the others, in which units and outliers do not matter.

    A value's rank is the share of all the rows below it, less the share above. A cluster's rows
    cancel among themselves, so their mean rank is the delta times the share of the other rows.
    """
    total = sample.weights.sum()
    _, distinct_of_value = np.unique(sample.values, return_inverse=True)
    distinct_shares = np.bincount(distinct_of_value, sample.weights) / total
    ranks = (2 * distinct_shares.cumsum() - distinct_shares - 1)[distinct_of_value]
    mean_ranks = np.bincount(sample.labels, ranks) / np.bincount(sample.labels)
    cluster_shares = np.bincount(sample.labels, sample.weights) / total
    has_others = (cluster_shares > 0) & (cluster_shares < 1 - 1e-9)
    return {j: mean_ranks[j] / (1 - cluster_shares[j]) for j in np.flatnonzero(has_others).tolist()}


@np.errstate(all="ignore")
def _separations(digest: Digest, positions: list[int]) -> Array:
    """For each pair of clusters and each column, their medians' distance over their widths."""
    clusters = np.unique(digest.labels[digest.labels >= 0])[:MOST_CLUSTERS_COMPARED]
    quartiles = [_quartiles(digest.points[digest.labels == j][:, positions]) for j in clusters]
    low, median, high = np.stack(quartiles, axis=1)
    first, second = np.triu_indices(len(clusters), 1)
    widths = high[first] - low[first] + high[second] - low[second]
    return np.nan_to_num(np.abs(median[first] - median[second]) / widths, posinf=1.0)


def _quartiles(points: Array) -> Array:
    """The three quartiles of each column's known values. Sorting puts the missing ones last."""
    n_known = (~np.isnan(points)).sum(axis=0)
    positions = np.outer([0.25, 0.5, 0.75], n_known).astype(int)
    return np.take_along_axis(np.sort(points, axis=0), positions, axis=0)
