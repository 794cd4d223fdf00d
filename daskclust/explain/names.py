"""The names that a model holds for its clusters: generated, inherited, or given by the user."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from daskclust.explain.changes import keeps_clusters_of
from daskclust.explain.phrases import generated_names, numbered, untrue_names
from daskclust.explain.user_names import user_names
from daskclust.model.model import Model, ModelKind


def cluster_names(model: Model) -> list[str]:
    """The names that the model holds, or else names from each cluster's most telling columns."""
    return list(model.names) if model.names else generated_names(model)


def named(model: ModelKind, init: Model | None = None, refilled: Collection[int] = ()) -> ModelKind:
    """`model` with names. If it kept the clusters of a model `init`, they keep their names too.

    That does not hold for the `refilled` clusters, which now have other rows, nor for a generated
    name that has become untrue.
    """
    inherited = {}
    if init is not None and keeps_clusters_of(model, init):
        inherited = {j: name for j, name in enumerate(cluster_names(init)) if j not in refilled}
        named_by_user = frozenset(user_names(init).keys() & inherited.keys())
        terms = {j: words for j, words in init.terms.items() if j in inherited}
        model = replace(
            model, named_by_user=named_by_user, text_column=init.text_column, terms=terms
        )
        generated = {j: name for j, name in inherited.items() if j not in named_by_user}
        untrue = {j: generated[j] for j in untrue_names(model, generated)}
        # A name that the user's own edit had made untrue was kept then, and so is kept now.
        for j in untrue.keys() - untrue_names(init, untrue):
            del inherited[j]
    if len(inherited) == model.n_clusters:
        return replace(model, names=tuple(inherited.values()))

    names = cluster_names(model)
    taken = set(inherited.values())
    for j, name in enumerate(names):
        if j in inherited:
            names[j] = inherited[j]
        elif name in taken:
            names[j] = numbered(name, j)
    return replace(model, names=tuple(names))


def renamed(model: ModelKind, names: Mapping[int, str]) -> ModelKind:
    """`model` with other names for the clusters whose numbers are the keys of `names`."""
    if not hasattr(names, "items"):
        raise TypeError(
            f'The names must be a dict such as {{0: "Bargain hunters"}}; got {names!r}.'
        )
    new_names = cluster_names(model)
    for j, name in names.items():
        if not isinstance(j, int | np.integer) or not 0 <= j < model.n_clusters:
            raise ValueError(
                f"There is no cluster {j!r} to name. They are numbered 0 to {model.n_clusters - 1}."
            )
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"The name of cluster {j} must be some text; got {name!r}.")
        new_names[j] = name
    named_by_user = frozenset([*user_names(model), *map(int, names)])
    return replace(model, names=tuple(new_names), named_by_user=named_by_user)
