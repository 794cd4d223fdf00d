"""What sets a cluster apart, with figures that say what they are."""

from typing import NamedTuple

import numpy as np

from daskclust.explain.category_figures import CategoryShares
from daskclust.explain.formats import as_precise_as, whole_percent
from daskclust.explain.number_figures import Column
from daskclust.explain.phrases import Phrase, strongest, telling_phrases
from daskclust.maths.records import Array
from daskclust.model.category import POOLED
from daskclust.model.model import Model

# A cluster is described by at most this many traits.
MOST_TRAITS = 3
# If more than this share of a cluster's values is missing, a figure says that it is of the rest.
NOTABLY_MISSING = 0.05


class Trait(NamedTuple):
    """Something that sets a cluster apart, with its figure in the cluster and overall."""

    side: str  # It is "high", "low" or "middling" for a number, and empty for a category's value.
    subject: str
    in_cluster: str
    overall: str

    def text(self, is_first: bool) -> str:
        """The trait as a part of a sentence. The first part says what the second figure is."""
        side = self.side.capitalize() if is_first else self.side
        overall = f"{self.overall} overall" if is_first else self.overall
        return f"{side} {self.subject} ({self.in_cluster}, against {overall})".lstrip()


class _Candidate(NamedTuple):
    """A trait, and its contrast as `phrases` defines it."""

    trait: Trait
    contrast: float


def traits_in_rows(
    cluster: int, columns: list[Column], categories: list[CategoryShares]
) -> list[Trait]:
    """The strongest traits of a cluster, from the figures of its rows."""
    offered = [_number_trait(column, cluster) for column in columns if column.side(cluster)]
    for category in categories:
        if category.has(cluster):
            offered.append(_category_trait(category, cluster))
    candidates = [candidate for candidate in offered if candidate is not None]
    contrasts = np.array([candidate.contrast for candidate in candidates])
    return [candidates[position].trait for position in strongest(contrasts, MOST_TRAITS)]


def _number_trait(column: Column, cluster: int) -> _Candidate | None:
    """None if the figure lies on the other side of the overall one than most of the rows do."""
    figures = column.by_cluster[cluster]
    if figures.center == column.overall.center:
        # The centres look alike, as medians do where most values are 0, so the means are shown.
        step = figures.mean - column.overall.mean
        in_cluster = f"mean {as_precise_as(figures.mean, abs(step))}"
        overall = as_precise_as(column.overall.mean, abs(step))
    else:
        step = figures.center_value - column.overall.center_value
        in_cluster = f"{'median' if column.is_skewed else 'mean'} {figures.center}"
        overall = column.overall.center
    if step * column.contrasts[cluster] <= 0:
        return None

    missing = column.missing[cluster]
    if missing > NOTABLY_MISSING:
        in_cluster += " of those known"
    trait = Trait(column.side(cluster), column.name, in_cluster, overall)
    # A value says nothing of the rows in which it is missing.
    return _Candidate(trait, abs(column.contrasts[cluster]) * (1 - missing))


def _category_trait(category: CategoryShares, cluster: int) -> _Candidate:
    """The value that the cluster has most in excess of the others."""
    # The level that pools the rare values would tell a reader nothing.
    value = category.gains.loc[cluster].drop(POOLED, errors="ignore").idxmax()
    missing = category.missing[cluster]
    in_cluster = whole_percent(category.shares.at[cluster, value])
    if missing > NOTABLY_MISSING:
        in_cluster += " of those known"
    overall = whole_percent(category.overall[value])
    trait = Trait("", f"{category.name} = {value}", in_cluster, overall)
    return _Candidate(trait, category.gains.at[cluster, value] * (1 - missing))


def traits_in_model(model: Model, clusters: Array) -> dict[int, list[Trait]]:
    """For each of `clusters`, the phrases of which names are made, with the model's figures."""
    if model.schema.unit_length:
        # The centres are directions, and so are not in the units of the data.
        return {j: [] for j in clusters.tolist()}
    return {
        j: [_phrase_trait(model, j, phrase) for phrase in phrases]
        for j, phrases in telling_phrases(model, clusters, MOST_TRAITS).items()
    }


@np.errstate(over="ignore", invalid="ignore")
def _phrase_trait(model: Model, cluster: int, phrase: Phrase) -> Trait:
    weights = model.cluster_sizes / model.cluster_sizes.sum()
    if phrase.side is None:
        shares = model.category_shares[phrase.column][:, phrase.level]
        # The shares of most models are smoothed, and so are a little off those of the rows.
        in_cluster = f"about {shares[cluster]:.0%}"
        return Trait("", phrase.subject, in_cluster, f"{weights @ shares:.0%}")

    points = np.array([model.centers[cluster], weights @ model.centers])
    center, overall = model.schema.untransformed(points)[:, phrase.column]
    # The smaller of two figures that are far apart still shows two digits.
    precision = min(abs(center - overall), abs(center) or np.inf, abs(overall) or np.inf)
    precision = max(precision, abs(center - overall) / 100)
    transform = model.schema.transform_of_column().get(phrase.column)
    in_cluster = f"{center_label(transform)} {as_precise_as(center, precision)}"
    return Trait(phrase.side, phrase.subject, in_cluster, as_precise_as(overall, precision))


def center_label(transform: str | None) -> str:
    """The word before a centre, which is a mean that was taken after its column's transform."""
    if transform is None:
        return "mean"
    if transform == "log":
        return "geometric mean"
    # These means have no common name. Like a median, they lie among the usual values.
    return "typically"
