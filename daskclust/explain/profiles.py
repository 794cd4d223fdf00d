"""Each cluster's name, its size and what sets it apart, for the terminal and the report alike."""

from typing import NamedTuple

import numpy as np

from daskclust.explain.category_figures import CategoryShares
from daskclust.explain.digest import Digest
from daskclust.explain.influence import n_occupied
from daskclust.explain.names import cluster_names
from daskclust.explain.notes import plain_name
from daskclust.explain.number_figures import Column
from daskclust.explain.sizes import Sizes
from daskclust.explain.terms import is_named_by_terms
from daskclust.explain.traits import Trait, traits_in_model, traits_in_rows
from daskclust.explain.words import kept_terms, name_from
from daskclust.maths.records import Array
from daskclust.model.model import Model


class Profile(NamedTuple):
    """One cluster. `Sizes` says what its share is of."""

    number: int
    name: str
    size: float
    share: float
    traits: list[Trait]
    words: list[str]
    # What is said in place of the traits if there are none. It may be empty.
    why_no_traits: str = ""

    @property
    def sentence(self) -> str:
        """Such as "High spend (mean 90, against 50 overall) and low age (mean 20, against 40)."."""
        return " ".join(self.clauses)

    @property
    def clauses(self) -> list[str]:
        """The sentence, in a piece for each trait."""
        if not self.traits:
            return [self.why_no_traits] if self.why_no_traits else []
        endings = [","] * len(self.traits)
        endings[-1] = "."
        if len(endings) > 1:
            endings[-2] = " and"
        return [trait.text(is_first=not i) + endings[i] for i, trait in enumerate(self.traits)]


def profiles(
    model: Model, digest: Digest, columns: list[Column], categories: list[CategoryShares]
) -> list[Profile]:
    """The profile of each cluster that the digest describes, from its rows."""
    names = cluster_names(model)
    words_of_cluster = model.terms or kept_terms(digest)
    sizes = Sizes.of(model, digest)
    shares = sizes.shares
    why_no_traits = _why_no_traits(model, columns, categories)
    described = []
    for j in np.unique(digest.members.labels).tolist():
        name = names[j]
        words = list(words_of_cluster.get(j, ()))
        if words and name == plain_name(j):
            name = name_from(words)
        traits = traits_in_rows(j, columns, categories)
        size = sizes.of_clusters[j]
        described.append(Profile(j, name, size, shares[j], traits, words, why_no_traits))
    return described


def model_profiles(model: Model, clusters: Array) -> list[Profile]:
    """The profiles of some clusters from the model alone, for a command that reads no rows."""
    names = cluster_names(model)
    sizes = Sizes.of(model)
    shares = sizes.shares
    traits_of_cluster = traits_in_model(model, clusters)
    described = []
    for j in clusters.tolist():
        words = list(model.terms.get(j, ()))
        size = sizes.of_clusters[j]
        described.append(Profile(j, names[j], size, shares[j], traits_of_cluster[j], words))
    return described


def _why_no_traits(model: Model, columns: list[Column], categories: list[CategoryShares]) -> str:
    if n_occupied(model) == 1:
        return "It is the only one."
    if (columns or categories) and not is_named_by_terms(model):
        return "No single column sets it apart."
    return ""
