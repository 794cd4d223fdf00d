"""The clusters' names, and the columns from which they are made."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import erf

from daskclust.explain.influence import MOST_COMPARED, largest, pooled_covariance, separation_shares
from daskclust.maths.records import Array, sum_by
from daskclust.model.model import Model
from daskclust.model.schema import Category

# A contrast is the chance that a cluster's row lies above a row of the others, less the chance that it lies
# below (Cliff's delta). For a category's value, that is the difference between the two shares.
TELLING = 1 / 3  # the contrast at which one of the two is twice as likely as the other
MOST_NAMED = 1000  # of the largest clusters. The others go by their numbers
# A vector of so many numbers is an embedding, and so are four times as many numbered columns.
VECTOR_WIDTH = 32


def cluster_names(model: Model) -> list[str]:
    """The names that the model holds, or else names from each cluster's most telling columns."""
    if model.names:
        return list(model.names)
    numbers = largest(model, MOST_NAMED)
    others = largest(model, MOST_COMPARED)
    phrases = dict(zip(numbers.tolist(), _phrases(model, numbers, others), strict=True))
    names, alike = {j: ", ".join(each) for j, each in phrases.items()}, defaultdict(list)
    for j in numbers.tolist() if len(numbers) <= MOST_COMPARED else ():
        alike[frozenset(phrases[j])].append(j)
    for group in (np.array(group) for key, group in alike.items() if key and len(group) > 1):
        for j, more in zip(
            group.tolist(), _phrases(model, group, group, ("higher", "lower")), strict=True
        ):
            names[j] = _told_apart(phrases[j][0], more[0]) if more else phrases[j][0]
    uses = Counter(names.values())
    names = {j: name if uses[name] == 1 else f"{name} ({j})" for j, name in names.items() if name}
    return [names.get(j, plain_name(j)) for j in range(model.n_clusters)]


def _told_apart(shared: str, own: str) -> str:
    """A phrase that several clusters share, with what sets one apart from those."""
    (side, _, column), (further, _, other) = shared.partition(" "), own.partition(" ")
    if column == other and side in ("high", "low") and further in ("higher", "lower"):
        return f"{'very' if further.startswith(side) else 'fairly'} {shared}"
    return shared if own == shared else f"{shared}, {own}"


def plain_name(cluster: int) -> str:
    return f"cluster {cluster}"


def named(model: Model, init: Any = None) -> Model:
    """`model` with its names. The clusters of a model `init` keep theirs, unless some were split or joined."""
    is_warm = isinstance(init, Model) and (
        init.n_clusters == model.n_clusters
        or (model.clusters is not None and init.n_clusters < model.n_clusters)
    )
    keeps = is_warm and (
        model.clusters is None or np.array_equal(model.clusters[: init.components.k], init.clusters)
    )
    kept = cluster_names(init) if keeps else []
    added = cluster_names(model)[len(kept) :] if len(kept) < model.n_clusters else []
    added = [f"{name} ({j})" if name in kept else name for j, name in enumerate(added, len(kept))]
    return replace(model, names=(*kept, *added))


def renamed(model: Model, names: Any) -> Model:
    """`model` with other names for the clusters whose numbers are the keys of `names`."""
    if not hasattr(names, "items"):
        raise TypeError(
            f'The names must be a dict such as {{0: "Bargain hunters"}}; got {names!r}.'
        )
    found = cluster_names(model)
    for j, name in names.items():
        if not isinstance(j, int | np.integer) or not 0 <= j < len(found):
            raise ValueError(
                f"There is no cluster {j!r} to name. They are numbered 0 to {len(found) - 1}."
            )
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"The name of cluster {j} must be some text; got {name!r}.")
        found[j] = name
    return replace(model, names=tuple(found))


def cut_at(model: Model, n_clusters: int) -> tuple[Model, list[str]]:
    """The model that a fit with this number of clusters would have given, and the user's names that it lacks.

    A cluster that is neither split nor joined keeps the name that the user gave it.
    """
    cut = replace(
        model.at_level(n_clusters), parameters=replace(model.parameters, n_clusters=n_clusters)
    )
    before, after, kept, lost = model.cluster_of_component, cut.cluster_of_component, {}, []
    for j, name in (
        enumerate(model.names) if n_clusters == model.n_clusters else _users_names(model)
    ):
        successor = after[before == j][0]
        if ((before == j) == (after == successor)).all():
            kept[successor] = name
        else:
            lost.append(name)
    names = [
        f"{name} ({j})" if name in kept.values() else name
        for j, name in enumerate(cluster_names(cut))
    ]
    return replace(cut, names=tuple(kept.get(j, name) for j, name in enumerate(names))), lost


def _users_names(model: Model) -> list[tuple[int, str]]:
    """The numbers and names of the clusters whose names are not made of the phrases of `cluster_names`."""
    titles = "|".join(map(re.escape, column_titles(model)))
    values = [
        _value_phrase(each, i) for each in model.schema.categories for i in range(len(each.values))
    ]
    phrase = "|".join(
        [
            rf"(very |fairly )?(high|higher|low|lower|middling) ({titles})",
            r"cluster \d+",
            *map(re.escape, values),
        ]
    )
    made = re.compile(rf"({phrase})(, ({phrase}))?( \(\d+\))*")
    return [(j, name) for j, name in enumerate(model.names) if not made.fullmatch(name)]


def readable_columns(model: Model) -> list[int]:
    """The features that mean something by themselves, which the dimensions of an embedding do not."""
    schema, runs = model.schema, defaultdict(list)
    if model.parameters.feature_dim is not None and not schema.unit_length:  # a raster's bands
        return list(range(schema.n_features))
    for a, name in enumerate(schema.columns):
        runs[re.sub(r"\d+(\]?)$", r"#\1", str(name))].append(a)
    return sorted(
        a
        for stem, run in runs.items()
        if len(run) < VECTOR_WIDTH * (1 if schema.unit_length or stem.endswith("]") else 4)
        for a in run
    )


def column_titles(model: Model) -> list[str]:
    """The features' names. A raster's bands often have only numbers, and "high 4" would say nothing."""
    word = dim if isinstance(dim := model.parameters.feature_dim, str) else "column"
    return [f"{word} {name}" if str(name).isdecimal() else name for name in model.schema.columns]


def used_columns(model: Model) -> list[str]:
    """What the model reads, with an embedding as one item."""
    schema, titles, readable = model.schema, column_titles(model), readable_columns(model)
    vector = (
        [f"{n:,} dimensions of an embedding"] if (n := schema.n_features - len(readable)) else []
    )
    return [*vector, *(titles[a] for a in readable), *schema.other_columns]


def telling_numbers(model: Model) -> list[int]:
    """The readable features that are no categories, those that best tell the clusters apart first."""
    usable = set(readable_columns(model)) - {each.feature for each in model.schema.categories}
    if not usable:
        return []
    shares = separation_shares(model.centers, model.cluster_sizes, model.shown, model.shown_family)
    return [a for a in np.argsort(-shares, kind="stable").tolist() if a in usable]


def leading(contrasts: Array, most: int = 3) -> list[int]:
    """The positions of the largest contrasts, without those that are small, or under half the first."""
    order = np.argsort(-contrasts, kind="stable")[:most].tolist()
    return [a for a in order if contrasts[a] >= max(TELLING, contrasts[order[0]] / 2)]


def _phrases(
    model: Model, numbers: Array, others: Array, words: tuple[str, str] = ("high", "low")
) -> Iterator[list[str]]:
    """For each of these clusters, up to two phrases such as "high spend" that set it apart from the `others`."""
    contrasts, texts = [np.zeros(len(numbers))], [[""] * len(numbers)]
    weights = model.cluster_sizes[others] * (numbers[:, None] != others)
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    columns, titles = telling_numbers(model)[:MOST_COMPARED], column_titles(model)
    for a, spread in zip(columns, _spreads(model, columns), strict=True):
        with np.errstate(all="ignore"):
            steps = model.centers[numbers, a, None] - model.centers[others, a]
            pairs = np.nan_to_num(erf(steps / (2 * spread)))  # the contrast between two Gaussians
        signed, apart = (weights * pairs).sum(axis=1), (weights * np.abs(pairs)).sum(axis=1)
        between = (apart - np.abs(signed)) / 2  # a place in the middle says less than one at an end
        sides = np.select([between > np.abs(signed), signed > 0], ["middling", words[0]], words[1])
        contrasts.append(np.maximum(np.abs(signed), between))
        texts.append([f"{side} {titles[a]}" for side in sides])
    for c, (each, shares) in enumerate(
        zip(model.schema.categories, model.category_shares, strict=True)
    ):
        gains = (shares[numbers] - weights @ shares[others])[:, : len(each.values)]
        contrasts.append(gains.max(axis=1) * weights.any(axis=1) * _known_shares(model, c)[numbers])
        texts.append([_value_phrase(each, level) for level in gains.argmax(axis=1)])
    for i, own in enumerate(np.transpose(contrasts)):
        yield [
            texts[a][i] for a in leading(np.round(own * 20) / 20, 2)
        ]  # of nearly equal ones, the first


def _known_shares(model: Model, c: int) -> Array:
    """The share of each cluster's rows that have a value of category c. A loaded model cannot tell."""
    if model.sums is None:
        return np.ones(model.n_clusters)
    first, last = model.family.numeric.p + model.schema.edges[c : c + 2]
    counts = model.sums.sums[0, :, first:last].sum(axis=1), model.sums.divisor[0]
    return np.divide(*(sum_by(model.cluster_of_component, each) for each in counts))


def _value_phrase(category: Category, level: int) -> str:
    if category.levels == [0, 1]:
        return f"{'' if level else 'no '}{category.name}"
    return f"{category.name} = {category.texts[level]}"


@np.errstate(all="ignore")
def _spreads(model: Model, columns: list[int]) -> Array:
    """The standard deviations within the clusters. K-means has one for all the columns, in their units."""
    family = model.shown_family
    if not columns:
        return np.empty(0)
    basis = np.equal.outer(np.arange(family.p), columns).astype(float)
    if (within := pooled_covariance(model.shown, family, basis)) is not None:
        steps = (
            model.shown.centers[0][:, columns]
            - model.centers[:, columns][model.cluster_of_component]
        )
        # A cluster may have many components.
        return np.sqrt(within.diagonal() + model.shown.weights[0] @ steps**2)
    return family.scale[columns] * np.sqrt(
        model.figures["inertia"] / model.sizes.sum() / model.row_width
    )
