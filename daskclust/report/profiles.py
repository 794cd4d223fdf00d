"""The clusters in the user's columns. Every figure comes from rows, and none from the model's parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskclust.explain.digest import Digest
from daskclust.explain.names import (
    TELLING,
    cluster_names,
    column_titles,
    leading,
    plain_name,
    telling_numbers,
)
from daskclust.explain.words import distinctive_words
from daskclust.maths.records import Array
from daskclust.model.model import Model
from daskclust.report.categories import Shares

MOST_COLUMNS = 40
SKEWED = 1.0  # the skewness within the clusters, beyond which a mean is not typical of them


class Trait(NamedTuple):
    """Something that sets a cluster apart."""

    contrast: float
    side: str  # "high" or "low"; empty for a category's value
    subject: str
    own: str
    overall: str


@dataclass(frozen=True)
class Column:
    """A numeric column, in a sample of each cluster."""

    position: int
    name: str
    is_skewed: bool
    figures: dict[
        int | None, tuple[str, str]
    ]  # a centre and a spread, for each cluster and (None) for all
    means: dict[int | None, float]
    contrasts: dict[int, float]  # against the other clusters' rows

    def side(self, cluster: int) -> str:
        contrast = self.contrasts.get(cluster, 0.0)
        return "" if abs(contrast) < TELLING else "high" if contrast > 0 else "low"

    def trait(self, cluster: int) -> Trait:
        kind, own, overall = (
            "median " * self.is_skewed,
            self.figures[cluster][0],
            self.figures[None][0],
        )
        if own == overall:  # as where most values are 0
            step = abs(self.means[cluster] - self.means[None])
            kind, own, overall = (
                "mean ",
                figure(self.means[cluster], step),
                figure(self.means[None], step),
            )
        return Trait(
            abs(self.contrasts[cluster]), self.side(cluster), self.name, kind + own, overall
        )


class Profile(NamedTuple):
    number: int
    name: str
    size: float
    share: float
    traits: list[Trait]
    words: list[str]


def profiles(
    model: Model, digest: Digest, columns: list[Column], categories: list[Shares]
) -> list[Profile]:
    """One for each cluster that the digest describes."""
    names, words, sizes = cluster_names(model), distinctive_words(digest), model.cluster_sizes
    found = []
    for j in np.unique(digest.typical["cluster"]).tolist():
        traits = [each.trait(j) for each in columns if each.side(j)]
        for each in (each for each in categories if j in each.gains.index):
            value = each.gains.loc[j].idxmax()
            gain = each.gains.at[j, value] * (
                1 - each.missing[j]
            )  # it says nothing of rows with no value
            known = " of those known" * bool(each.missing[j] > 0.05)
            shares = f"{each.shares.at[j, value]:.0%}{known}", f"{each.overall[value]:.0%}"
            traits.append(Trait(gain, "", f"{each.name} = {value}", *shares))
        traits = [traits[a] for a in leading(np.array([each.contrast for each in traits]))]
        name = ", ".join(words[j][:3]) if names[j] == plain_name(j) and words.get(j) else names[j]
        found.append(Profile(j, name, sizes[j], sizes[j] / sizes.sum(), traits, words.get(j, [])))
    return found


@np.errstate(all="ignore")
def numeric_columns(model: Model, digest: Digest) -> list[Column]:
    """The most telling columns; in their own order, if they are few."""
    positions, titles = telling_numbers(model)[:MOST_COLUMNS], column_titles(model)
    labels, transformed = digest.members.labels, model.schema.transform_of_column()
    # Each member stands for so many rows of its cluster.
    weights = digest.cluster_sizes[labels] / np.bincount(labels)[labels]
    found = []
    for a in sorted(positions) if len(positions) <= 10 else positions:
        known = np.isfinite(digest.members.values[:, a])
        values, own = digest.members.values[known, a].astype(float), labels[known]
        if not known.any():
            continue
        numbers, starts = np.unique(own, return_index=True)
        parts: dict[Any, Array] = dict(
            zip(numbers.tolist(), np.split(values, starts[1:]), strict=True)
        )
        steps = np.concatenate([part - part.mean() for part in parts.values()])
        is_skewed = a in transformed or bool(
            abs(np.mean(steps**3)) > SKEWED * np.mean(steps**2) ** 1.5 > 0
        )
        is_skewed &= bool(np.ptp(values))
        figures = {j: _figures(part, None, is_skewed) for j, part in parts.items()}
        figures[None] = _figures(values, weights[known], is_skewed)
        means = {j: part.mean() for j, part in parts.items()}
        means[None] = np.average(values, weights=weights[known])
        found.append(
            Column(a, titles[a], is_skewed, figures, means, _contrasts(values, own, weights[known]))
        )
    return found


def best_pair(digest: Digest, columns: list[Column]) -> list[int]:
    """The two columns that together best tell the clusters apart."""
    positions, labels = [each.position for each in columns], digest.labels
    own = [digest.points[labels == j][:, positions] for j in np.unique(labels[labels >= 0])[:30]]
    low, middle, high = np.stack([_quartiles(each) for each in own], axis=1)
    u, v = np.triu_indices(len(own), 1)
    with np.errstate(all="ignore"):
        widths = high[u] - low[u] + high[v] - low[v]
        gaps = np.nan_to_num(np.abs(middle[u] - middle[v]) / widths, posinf=1.0)
    # A pair of clusters that is well apart gains little from a wider gap.
    first = np.tanh(gaps).sum(axis=0).argmax()
    worth = np.tanh(np.hypot(gaps, gaps[:, [first]])).sum(axis=0)
    worth[first] = -1
    return [positions[first], positions[worth.argmax()]]


def _quartiles(rows: Array) -> Array:
    at = np.outer([0.25, 0.5, 0.75], (~np.isnan(rows)).sum(axis=0)).astype(int)
    return np.take_along_axis(np.sort(rows, axis=0), at, axis=0)


def _contrasts(values: Array, labels: Array, weights: Array) -> dict[int, float]:
    """Cliff's delta of each cluster against the others, from its mean rank. Units and outliers do not matter."""
    places = np.unique(values, return_inverse=True)[1]
    tied = np.bincount(places, weights) / weights.sum()
    ranks = (2 * tied.cumsum() - tied - 1)[places]  # from -1 to 1
    shares = np.bincount(labels, weights) / weights.sum()
    contrasts = np.bincount(labels, ranks) / np.bincount(labels) / (1 - shares)
    return {j: contrasts[j] for j in np.flatnonzero((shares > 0) & (shares < 1 - 1e-9)).tolist()}


def _figures(values: Array, weights: Array | None, is_skewed: bool) -> tuple[str, str]:
    """The median and the quartiles, or the mean and the standard deviation."""
    if is_skewed:
        low, middle, high = np.quantile(
            values, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf"
        )
        width = min(high - low, abs(middle) or np.inf)
        low, middle, high = (figure(each, width) for each in (low, middle, high))
        return middle, f"{low} to {high}"
    mean = np.average(values, weights=weights)
    spread = np.sqrt(np.average((values - mean) ** 2, weights=weights)) if np.ptp(values) else 0.0
    return figure(mean, spread), f"± {figure(spread, spread)}"


def figure(value: float, spread: float) -> str:
    """`value` down to the second digit of `spread`."""
    if not (0 < spread < np.inf and 1e-5 < max(abs(value), spread) < 1e15):
        return f"{value:z.4g}"
    decimals = 0 if value % 1 == 0 else max(0, 1 - int(np.floor(np.log10(spread))))
    return f"{value:z,.{decimals}f}"
