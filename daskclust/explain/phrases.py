"""Names such as "high spend, low recency", made of the phrases that set each cluster apart.

A phrase is judged by its *contrast*: the chance that a row of the cluster lies above a row of the
other clusters, less the chance that it lies below (Cliff's delta). For a value of a category, that
is the difference between the value's two shares.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import erf

from daskclust.explain.columns import column_titles, shaping_numbers
from daskclust.explain.influence import (
    MOST_COMPARED,
    column_basis,
    largest_clusters,
    pooled_covariance,
)
from daskclust.explain.notes import plain_name
from daskclust.explain.terms import is_named_by_terms, telling_columns
from daskclust.maths.records import Array, sum_by
from daskclust.model.category import Category
from daskclust.model.model import Model

# At this contrast, one side is twice as likely as the other. A smaller one is not worth telling.
TELLING = 1 / 3
# A cluster with nothing so telling is named by a comparative, if it has this contrast in a number.
FAINT = TELLING / 2
# An inherited name is given up once one of its phrases has less contrast than this.
LASTING = TELLING / 4
# This many of the largest clusters are named. The others go by their numbers.
MOST_NAMED = 1000
# A name has at most this many phrases, and one more if another cluster has the same ones.
MOST_PHRASES = 2
# Contrasts are rounded to so many steps, so that of nearly equal phrases the earlier one is taken.
CONTRAST_STEPS = 20
# At most about this many contrasts between two clusters are held at once.
PAIRS_AT_ONCE = 2**16
# A cluster lies on one of these sides of a column of numbers.
_SIDES = ("middling", "high", "low")
# These are the two sides at the ends of a column, each with its comparative.
_COMPARATIVES = {"high": "higher", "low": "lower"}


class Phrase(NamedTuple):
    """One thing that sets a cluster apart: a side of a column, or a value of a category."""

    subject: str
    side: str | None = None  # It is "high", "low" or "middling" for a column of numbers.
    column: int = 0  # This is a position among the features, or else among the categories.
    level: int = 0  # This is the position of a category's value.

    @property
    def text(self) -> str:
        """The phrase as it stands in a name, such as "high spend"."""
        return self.subject if self.side is None else f"{self.side} {self.subject}"

    @property
    def is_at_an_end(self) -> bool:
        """Whether it says that a column is high or low."""
        return self.side in _COMPARATIVES

    @property
    def comparative_text(self) -> str:
        """The phrase as it compares clusters that are alike, such as "higher spend"."""
        if self.side in _COMPARATIVES:
            return f"{_COMPARATIVES[self.side]} {self.subject}"
        return self.text


class _Offer(NamedTuple):
    """What one column can say of some clusters. The i-th gets `phrases[choices[i]]`."""

    phrases: list[Phrase]
    choices: Array
    # Every phrase's contrast in every cluster, of shape (phrases, clusters).
    all_contrasts: Array

    @property
    def contrasts(self) -> Array:
        """The contrast of the phrase that each cluster gets."""
        return self.all_contrasts[self.choices, np.arange(len(self.choices))]


def numbered(name: str, cluster: int) -> str:
    """A name that another cluster has too, made distinct."""
    return f"{name} ({cluster})"


def generated_names(model: Model) -> list[str]:
    """A distinct name for each cluster, from its most telling columns."""
    clusters = largest_clusters(model, MOST_NAMED)
    if is_named_by_terms(model):
        columns_of = telling_columns(model, clusters)
        name_of = {j: ", ".join(columns) for j, columns in columns_of.items() if columns}
    else:
        name_of = _names_from_phrases(model, clusters)

    n_uses = Counter(name_of.values())
    names = [plain_name(j) for j in range(model.n_clusters)]
    for j, name in name_of.items():
        names[j] = name if n_uses[name] == 1 else numbered(name, j)
    return names


def _names_from_phrases(model: Model, clusters: Array) -> dict[int, str]:
    phrases_of = telling_phrases(model, clusters, MOST_PHRASES)
    phrases_of = {j: phrases for j, phrases in phrases_of.items() if phrases}
    name_of = {j: ", ".join(phrase.text for phrase in phrases_of[j]) for j in phrases_of}
    if len(clusters) <= MOST_COMPARED:
        name_of |= _names_of_alike_clusters(model, phrases_of)
        name_of |= _faint_names(model, np.setdiff1d(clusters, list(name_of)), clusters)
    return name_of


def telling_phrases(model: Model, clusters: Array, most: int) -> dict[int, list[Phrase]]:
    """For each of `clusters`, the phrases that best set it apart from all the others."""
    return _phrases_against(model, clusters, largest_clusters(model, MOST_COMPARED), most)


def untrue_names(model: Model, names: Mapping[int, str]) -> set[int]:
    """The clusters whose generated `names` say what is not so in this model.

    A phrase needs far less contrast to stay than to be chosen, so that names do not flicker.
    """
    clusters = np.intersect1d(largest_clusters(model, MOST_NAMED), list(names)).astype(int)
    if not len(clusters) or is_named_by_terms(model):
        return set()
    contrasts_of = {}
    for offer in _offers(model, clusters, largest_clusters(model, MOST_COMPARED)):
        for phrase, contrasts in zip(offer.phrases, offer.all_contrasts, strict=True):
            contrasts_of[phrase.text] = contrasts

    untrue = set()
    for i, j in enumerate(clusters.tolist()):
        # A comparative is not listed, and so stays. It speaks only of the clusters that are alike.
        judged = [text for text in _phrase_texts(names[j], j) if text in contrasts_of]
        if any(contrasts_of[text][i] < LASTING for text in judged):
            untrue.add(j)
    return untrue


def _phrase_texts(name: str, cluster: int) -> list[str]:
    """The phrases of a generated name, without their degrees."""
    parts = name.removesuffix(numbered("", cluster)).split(", ")
    return [part.removeprefix("very ").removeprefix("fairly ") for part in parts]


def strongest(contrasts: Array, most: int, least: float = TELLING) -> list[int]:
    """The positions of the largest contrasts, if they reach `least` and half the first."""
    order = np.argsort(-contrasts, kind="stable")[:most].tolist()
    if not order:
        return []
    least = max(least, contrasts[order[0]] / 2)
    return [position for position in order if contrasts[position] >= least]


def value_phrases(category: Category) -> list[Phrase]:
    """A phrase for each value that has a level of its own."""
    if category.levels == [0, 1]:
        return [Phrase(f"no {category.name}"), Phrase(f"{category.name}")]
    # Dummies whose names have nothing in common give those names to the values.
    dummy_names = {str(dummy.name) for dummy in category.dummies}
    return [
        Phrase(text if text in dummy_names else f"{category.name} = {text}")
        for text in category.texts[: len(category.values)]
    ]


def _names_of_alike_clusters(model: Model, phrases_of: dict[int, list[Phrase]]) -> dict[int, str]:
    """Name the clusters that have the same phrases anew, by comparing them with each other.

    The names keep all those phrases. So two names that differ only by "higher" and "lower", or by
    "very" and "fairly", are always of clusters that were compared.
    """
    groups = defaultdict(list)
    for j, phrases in phrases_of.items():
        groups[frozenset(phrases)].append(j)
    name_of = {}
    for group in groups.values():
        if len(group) == 1:
            continue
        shared = phrases_of[group[0]]
        within_group = _phrases_against(model, np.array(group), np.array(group), most=1)
        for j in group:
            name_of[j] = _told_apart(shared, next(iter(within_group[j]), None))
    return name_of


def _faint_names(model: Model, unnamed: Array, clusters: Array) -> dict[int, str]:
    """Names such as "lower spend", for the clusters that no phrase sets apart strongly."""
    if not len(unnamed):
        return {}
    phrases_of = _phrases_against(model, unnamed, clusters, most=1, least=FAINT)
    return {
        j: phrases[0].comparative_text
        for j, phrases in phrases_of.items()
        if phrases and phrases[0].is_at_an_end
    }


def _told_apart(shared: list[Phrase], distinct: Phrase | None) -> str:
    """A name from the phrases that several clusters share, and one that sets one of them apart."""
    texts = [phrase.text for phrase in shared]
    if distinct is None:
        return ", ".join(texts)
    for position, phrase in enumerate(shared):
        if phrase.subject != distinct.subject:
            continue
        if phrase.is_at_an_end and distinct.is_at_an_end:
            degree = "very" if phrase.side == distinct.side else "fairly"
            texts[position] = f"{degree} {phrase.text}"
        elif distinct.is_at_an_end:
            texts.append(distinct.comparative_text)
        return ", ".join(texts)
    return ", ".join([*texts, distinct.comparative_text])


def _phrases_against(
    model: Model, clusters: Array, others: Array, most: int, least: float = TELLING
) -> dict[int, list[Phrase]]:
    """For each of `clusters`, the phrases that best set it apart from the `others`."""
    offers = _offers(model, clusters, others)
    contrasts = np.reshape([offer.contrasts for offer in offers], (len(offers), len(clusters)))
    contrasts = np.round(contrasts * CONTRAST_STEPS) / CONTRAST_STEPS

    phrases_of = {}
    for i, j in enumerate(clusters.tolist()):
        best = [offers[position] for position in strongest(contrasts[:, i], most, least)]
        phrases_of[j] = [offer.phrases[offer.choices[i]] for offer in best]
    return phrases_of


def _offers(model: Model, clusters: Array, others: Array) -> list[_Offer]:
    """What each column says of `clusters`, if they are compared with the `others`."""
    # Row i holds each other cluster's share of the rows with which the i-th cluster is compared.
    weights = np.where(clusters[:, None] == others, 0, model.cluster_sizes[others])
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return [
        *_offers_of_numbers(model, clusters, others, weights),
        *_offers_of_categories(model, clusters, others, weights),
    ]


# A centre may lie at an absurd value, and a column may have no spread.
@np.errstate(all="ignore")
def _offers_of_numbers(
    model: Model, clusters: Array, others: Array, weights: Array
) -> list[_Offer]:
    columns = shaping_numbers(model)[:MOST_COMPARED]
    if not columns:
        return []
    titles = column_titles(model)
    spreads = _spreads_within_clusters(model, columns)
    centers = model.centers[:, columns].T
    columns_at_once = max(PAIRS_AT_ONCE // weights.size, 1)
    offers = []
    for first in range(0, len(columns), columns_at_once):
        part = slice(first, first + columns_at_once)
        steps = centers[part, clusters, None] - centers[part, None, others]
        sides, contrasts = _best_sides(steps, spreads[part], weights)
        for i, a in enumerate(columns[part]):
            phrases = [Phrase(titles[a], side, column=a) for side in _SIDES]
            # A value says nothing of the rows in which it is missing.
            n_missing = model.schema.missing_cells.get(str(model.schema.columns[a]), 0)
            known_share = 1 - n_missing / model.counts.n_rows
            offers.append(_Offer(phrases, sides[i], contrasts[i] * known_share))
    return offers


def _best_sides(steps: Array, spreads: Array, weights: Array) -> tuple[Array, Array]:
    """For each column and cluster, the position in `_SIDES` that says most.

    `steps` (columns, clusters, others) lead from the other clusters' centres to each cluster's.
    The second result (columns, sides, clusters) holds the contrasts of all the sides.
    """
    # This is the contrast between two Gaussians that have the same spread.
    pairwise = np.nan_to_num(erf(steps / (2 * spreads[:, None, None])))
    signed = (weights * pairwise).sum(axis=2)
    unsigned = (weights * np.abs(pairwise)).sum(axis=2)
    at_an_end = np.abs(signed)
    # A place between other clusters says less than a place at an end, so it counts half.
    in_the_middle = (unsigned - at_an_end) / 2
    sides = np.select([in_the_middle > at_an_end, signed > 0], [0, 1], default=2)
    return sides, np.stack([in_the_middle, signed, -signed], axis=1)


def _offers_of_categories(
    model: Model, clusters: Array, others: Array, weights: Array
) -> list[_Offer]:
    has_others = weights.any(axis=1)
    offers = []
    for c, shares in enumerate(model.category_shares):
        category = model.schema.categories[c]
        if not category.counted:
            continue
        phrases = [
            phrase._replace(column=c, level=level)
            for level, phrase in enumerate(value_phrases(category))
        ]
        # The level that pools the rare values has no phrase.
        gains = (shares[clusters] - weights @ shares[others])[:, : len(phrases)]
        # A value says nothing of the rows in which it is missing.
        contrasts = gains.T * _known_shares(model, c)[clusters]
        offers.append(_Offer(phrases, gains.argmax(axis=1), np.where(has_others, contrasts, 0.0)))
    return offers


def _known_shares(model: Model, c: int) -> Array:
    """The share of each cluster's rows that have a value of category c; 1 if that is unknown."""
    if model.sums is None:
        return np.ones(model.n_clusters)
    # The sums of the levels follow those of the numbers.
    start = model.family.numeric.p + model.schema.edges[c]
    stop = model.family.numeric.p + model.schema.edges[c + 1]
    known = sum_by(model.cluster_of_component, model.sums.sums[0, :, start:stop].sum(axis=1))
    return known / sum_by(model.cluster_of_component, model.sums.divisor[0])


@np.errstate(all="ignore")
def _spreads_within_clusters(model: Model, columns: list[int]) -> Array:
    """The standard deviations of some columns. K-means has one for all, in their scaled units."""
    family = model.shown_family
    within_components = pooled_covariance(model, column_basis(family.p, columns))
    if within_components is None:
        variance = model.figures["inertia"] / model.sizes.sum() / model.row_width
        return family.scale[columns] * np.sqrt(variance)
    # If a cluster has several components, their distances from its centre add to its variance.
    cluster_centers = model.centers[:, columns][model.cluster_of_component]
    steps = model.shown.centers[0][:, columns] - cluster_centers
    return np.sqrt(within_components.diagonal() + model.shown.weights[0] @ steps**2)
