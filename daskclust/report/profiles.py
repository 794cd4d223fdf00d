"""The clusters in the user's columns: centres, spreads, and what sets each apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.explain.digest import MOST_CLUSTERS, Digest
from daskclust.maths.records import Array
from daskclust.plots.style import largest

MOST_COLUMNS = 100
# Shares of the other clusters' rows that lie clear of a centre. Two equal Gaussians reach them when their
# centres are two spreads apart, and one.
TELLING, HINTING = 0.5, 0.15


@dataclass(frozen=True)
class Cell:
    """One cluster in one column."""

    column: str
    center: str
    spread: str | None
    side: str  # "high", "low" or "middling", against the other clusters' rows
    apart: float  # the share of those rows more than two spreads from this centre

    @property
    def telling(self) -> bool:
        return self.apart >= TELLING


@dataclass(frozen=True)
class Profile:
    number: int
    size: float
    share: float
    cells: list[Cell]
    traits: list[Cell]


@dataclass(frozen=True)
class Profiles:
    clusters: list[Profile]
    columns: list[int]  # those of the cells, in their order
    pair: list[int]  # the two that together best tell the clusters apart


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def describe(model: Any, digest: Digest) -> Profiles:
    """Profile the largest clusters. Counts of rows compare them, so neither units nor outliers matter."""
    numbers, sizes = largest(model, MOST_CLUSTERS), model.cluster_sizes
    centers = model.centers[numbers]
    # The model's covariances would not do: a constraint stretches them, and some families share or round them.
    spreads = np.array(
        [
            _spread(digest.points[digest.labels == j], c, sizes[j])
            for j, c in zip(numbers, centers, strict=True)
        ]
    )
    known = ~np.isnan(spreads)
    usual = np.ma.median(np.ma.masked_invalid(spreads), axis=0).filled(0.0)
    widths = np.where(known, spreads, usual)

    kept = np.flatnonzero(digest.labels >= 0)
    kept = kept[:: 1 + len(kept) * len(digest.columns) // 500_000]
    values, labels = digest.points[kept], digest.labels[kept]
    below, above = np.zeros((2, *centers.shape))
    for i, j in enumerate(numbers):
        if (others := labels != j).any():
            slack = 2 * widths[i] + 1e-12 * np.abs(centers[i])  # a constant column's centre is rounded
            present = np.maximum(np.isfinite(values)[others].sum(axis=0), 1)
            below[i] = (values < centers[i] - slack)[others].sum(axis=0) / present
            above[i] = (values > centers[i] + slack)[others].sum(axis=0) / present
    sides = np.select([below > 3 * above, above > 3 * below], ["high", "low"], "middling")
    apart = np.where(sides == "middling", below + above, np.maximum(below, above))
    gaps = _gaps(centers, widths)
    ranked = np.argsort(-_worth(gaps), kind="stable").tolist()
    with_first = np.argsort(-_worth(np.hypot(gaps, gaps[:, ranked[:1]])), kind="stable").tolist()
    pair = [ranked[0], *(a for a in with_first if a != ranked[0])][:2]
    columns = sorted(ranked) if len(ranked) <= 10 else ranked[:MOST_COLUMNS]

    transformed = model.schema.transform_of_column()
    lows, middles, highs = (model.schema.untransformed(centers + side * widths) for side in (-1, 0, 1))

    def cell(i: int, a: int) -> Cell:
        if a in transformed:
            width = middles[i, a] - lows[i, a]
            low, middle, high = (_figure(each[i, a], width) for each in (lows, middles, highs))
            return Cell(
                digest.columns[a],
                middle,
                f"{low} to {high}" if known[i, a] else None,
                sides[i, a],
                apart[i, a],
            )
        # One column has one number of decimals, unless a cluster's spread is of another order.
        width = usual[a] if widths[i, a] / 10 < usual[a] < 5 * widths[i, a] else widths[i, a]
        spread = f"± {_figure(spreads[i, a], width)}" if known[i, a] else None
        return Cell(digest.columns[a], _figure(centers[i, a], width), spread, sides[i, a], apart[i, a])

    clusters = [
        Profile(
            int(j),
            sizes[j],
            sizes[j] / sizes.sum(),
            [cell(i, a) for a in columns],
            [cell(i, a) for a in _traits(apart[i], sides[i] != "middling")],
        )
        for i, j in enumerate(numbers)
    ]
    return Profiles(clusters, columns, pair)


def _traits(apart: Array, extreme: Array) -> list[int]:
    """Up to three columns that set a cluster apart. An extreme says more than a place in the middle."""
    for fit in (extreme & (apart >= TELLING), apart >= TELLING, extreme & (apart >= HINTING)):
        if fit.any():
            return [a for a in np.argsort(-apart, kind="stable").tolist() if fit[a]][:3]
    return []


def _gaps(centers: Array, widths: Array) -> Array:
    """For each pair of clusters and each column, how many spreads lie between the centres."""
    u, v = np.triu_indices(len(centers), 1)
    spreads = (widths[u] + widths[v]) / 2 + 1e-12 * np.abs(centers[u])
    return np.nan_to_num(np.abs(centers[u] - centers[v]) / spreads)


def _worth(gaps: Array) -> Array:
    """How well each column parts the clusters. A pair that is well apart gains little from a wider gap."""
    return np.tanh(gaps / 4).sum(axis=0)


def _spread(rows: Array, center: Array, size: float) -> Array:
    """The standard deviation about the centre; NaN where the sample has too few of the cluster's cells."""
    present = np.isfinite(rows)
    spread = np.sqrt(((rows - center) ** 2).sum(axis=0, where=present) / present.sum(axis=0))
    spread = np.where(spread > 1e-14 * np.abs(center), spread, 0)
    return np.where(present.sum(axis=0) < min(5, max(size, 1)), np.nan, spread)


def _figure(value: float, spread: float) -> str:
    """`value` down to the second digit of `spread`."""
    if not (0 < spread < np.inf and 1e-5 < max(abs(value), spread) < 1e15):
        return f"{value:z.6g}"
    return f"{value:z,.{max(0, 1 - int(np.floor(np.log10(spread))))}f}"
