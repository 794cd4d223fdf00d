"""What is said of a warm start: what has become of the clusters of the earlier model."""

import numpy as np

from daskclust.model.merged import MergedModel
from daskclust.model.model import Model


def changes_sentence(model: Model) -> str | None:
    """What became of the clusters of the merged model from which this fit started."""
    if not isinstance(model, MergedModel) or model.changes is None:
        return None
    parts = []
    for kind in ("new", "gone"):
        if model.changes[kind]:
            parts.append(f"{kind}: {_listed(model.changes[kind])}")
    for kind in ("split", "joined", "renumbered"):
        for change in model.changes[kind]:
            parts.append(f"{_listed(change['from'])} {kind} into {_listed(change['into'])}")
    changes = "; ".join(parts) or "none is new, gone, split or joined"
    return f"Clusters since the earlier model: {changes}."


def _listed(numbers: int | list[int]) -> str:
    return ", ".join(str(number) for number in np.atleast_1d(numbers))


def keeps_clusters_of(model: Model, init: Model) -> bool:
    """Whether each cluster of `init` is still a cluster of `model`, which started from it.

    A merged model may add clusters, but may also split or join those that it started with.
    """
    if not isinstance(model, MergedModel):
        return init.n_clusters == model.n_clusters
    if not isinstance(init, MergedModel) or init.n_clusters > model.n_clusters:
        return False
    of_old_components = model.cluster_of_component[: init.components.k]
    return np.array_equal(of_old_components, init.cluster_of_component)
