"""Each cluster's line at the top of the report: its name, its size, and what sets it apart."""

from typing import NamedTuple

import numpy as np

from daskclust.explain.category_figures import CategoryShares
from daskclust.explain.digest import Digest
from daskclust.explain.formats import as_precise_as
from daskclust.explain.names import cluster_names
from daskclust.explain.number_figures import Column
from daskclust.explain.phrases import plain_name, strongest
from daskclust.explain.words import distinctive_words
from daskclust.model.model import Model

# A cluster is described by at most this many traits.
MOST_TRAITS = 3
# A cluster that has no other name is called by this many of its words.
NAME_WORDS = 3
# If more than this share of a cluster's values is missing, a share says that it is of the rest.
NOTABLY_MISSING = 0.05


class Trait(NamedTuple):
    """Something that sets a cluster apart, with its figure in the cluster and overall."""

    contrast: float
    side: str  # It is "high" or "low" for a number, and empty for a category's value.
    subject: str
    in_cluster: str
    overall: str


class Profile(NamedTuple):
    """One cluster. Its share is of the rows that are in any cluster."""

    number: int
    name: str
    size: float
    share: float
    traits: list[Trait]
    words: list[str]


def profiles(
    model: Model, digest: Digest, columns: list[Column], categories: list[CategoryShares]
) -> list[Profile]:
    """The profile of each cluster that the digest describes."""
    names = cluster_names(model)
    words_of_cluster = distinctive_words(digest)
    sizes = model.cluster_sizes
    described = []
    for j in np.unique(digest.best.labels).tolist():
        name = names[j]
        words = words_of_cluster.get(j, [])
        if words and name == plain_name(j):
            name = ", ".join(words[:NAME_WORDS])
        traits = _strongest_traits(j, columns, categories)
        described.append(Profile(j, name, sizes[j], sizes[j] / sizes.sum(), traits, words))
    return described


def _strongest_traits(
    cluster: int, columns: list[Column], categories: list[CategoryShares]
) -> list[Trait]:
    traits = [_number_trait(column, cluster) for column in columns if column.side(cluster)]
    for category in categories:
        if category.has(cluster):
            traits.append(_category_trait(category, cluster))
    contrasts = np.array([trait.contrast for trait in traits])
    return [traits[position] for position in strongest(contrasts, MOST_TRAITS)]


def _number_trait(column: Column, cluster: int) -> Trait:
    figures = column.by_cluster[cluster]
    overall = column.overall.center
    if figures.center == overall:
        # The centres look alike, as medians do where most values are 0, so the means are shown.
        difference = abs(figures.mean - column.overall.mean)
        in_cluster = f"mean {as_precise_as(figures.mean, difference)}"
        overall = as_precise_as(column.overall.mean, difference)
    elif column.is_skewed:
        in_cluster = f"median {figures.center}"
    else:
        in_cluster = figures.center
    contrast = abs(column.contrasts[cluster])
    return Trait(contrast, column.side(cluster), column.name, in_cluster, overall)


def _category_trait(category: CategoryShares, cluster: int) -> Trait:
    """The value that the cluster has most in excess of the others."""
    value = category.gains.loc[cluster].idxmax()
    missing = category.missing[cluster]
    # A value says nothing of the rows in which it is missing.
    contrast = category.gains.at[cluster, value] * (1 - missing)
    in_cluster = f"{category.shares.at[cluster, value]:.0%}"
    if missing > NOTABLY_MISSING:
        in_cluster += " of those known"
    overall = f"{category.overall[value]:.0%}"
    return Trait(contrast, "", f"{category.name} = {value}", in_cluster, overall)
