"""The names that a model holds for its clusters: generated, inherited, or given by the user."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from daskclust.explain.columns import readable_columns, used_columns
from daskclust.explain.merged import cut_at, keeps_clusters_of
from daskclust.explain.phrases import generated_names, numbered, plain_name
from daskclust.model.model import Model

__all__ = [
    "cluster_names",
    "cut_at",
    "named",
    "plain_name",
    "readable_columns",
    "renamed",
    "used_columns",
]


def cluster_names(model: Model) -> list[str]:
    """The names that the model holds, or else names from each cluster's most telling columns."""
    return list(model.names) if model.names else generated_names(model)


def named(model: Model, init: object = None) -> Model:
    """`model` with names. If it kept the clusters of a model `init`, they keep their names too."""
    inherited = []
    if isinstance(init, Model) and keeps_clusters_of(model, init):
        inherited = cluster_names(init)
    if len(inherited) == model.n_clusters:
        return replace(model, names=tuple(inherited))

    names = cluster_names(model)
    for j, name in enumerate(names):
        if j < len(inherited):
            names[j] = inherited[j]
        elif name in inherited:
            names[j] = numbered(name, j)
    return replace(model, names=tuple(names))


def renamed(model: Model, names: Mapping[int, str]) -> Model:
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
    return replace(model, names=tuple(new_names))
