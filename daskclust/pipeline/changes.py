"""The clusters of a merged fit that started from a model, and what has become of the earlier ones.

The fit's first components are the earlier model's. Any others are those of new groups.
"""

from typing import Any

import numpy as np

from daskclust.explain.user_names import user_names
from daskclust.maths.records import Array
from daskclust.model.merged import MergedModel
from daskclust.model.model import Model

# A cluster is gone if its share of the rows has fallen below this part of what it was.
GONE_SHARE = 0.05


def asks_for_other_clusters(model: MergedModel, earlier: MergedModel) -> bool:
    """Whether the user has set another number of clusters, or another least size."""
    parameters = model.parameters
    same_numbers = ("auto", earlier.n_clusters)
    same_sizes = (None, earlier.parameters.min_cluster_size)
    return (
        parameters.n_clusters not in same_numbers or parameters.min_cluster_size not in same_sizes
    )


def with_earlier_clusters(model: MergedModel, earlier: MergedModel) -> MergedModel:
    """`model` with the earlier clusters, and with the next number for each new group.

    A group that is too small, or for which a set number of clusters has no room, joins the cluster
    next to it.
    """
    assert model.tree is not None
    n_earlier = earlier.components.k
    branches = model.tree.cut(earlier.n_clusters)
    cluster_of_branch = np.zeros(earlier.n_clusters, int)
    cluster_of_branch[branches[:n_earlier]] = earlier.clusters
    clusters = np.r_[earlier.clusters, cluster_of_branch[branches[n_earlier:]]]
    if model.parameters.n_clusters != "auto":
        return model.with_clusters(clusters)

    groups = model.tree.cut(model.tree.level)
    for group in np.unique(groups[n_earlier:]):
        is_member = groups == group
        if model.sizes[is_member].sum() >= (model.least_size or 0):
            clusters[is_member] = clusters.max() + 1
    return model.with_clusters(clusters)


def changes_since(model: MergedModel, earlier: Model) -> dict[str, Any]:
    """What `cluster_changes_` holds, with no suggestions yet.

    The numbers under ``gone`` and ``from`` are earlier ones, and the others are present ones.
    """
    links = _links(model, earlier)
    parts = [np.flatnonzero(row).tolist() for row in links]
    origins = [np.flatnonzero(column).tolist() for column in links.T]
    unchanged = unchanged_clusters(model, earlier)
    old_clusters = model.clusters[: earlier.components.k]
    return {
        "new": np.setdiff1d(model.clusters, old_clusters).tolist(),
        "gone": [j for j, into in enumerate(parts) if not into],
        "split": [{"from": j, "into": into} for j, into in enumerate(parts) if len(into) > 1],
        "joined": [{"from": old, "into": j} for j, old in enumerate(origins) if len(old) > 1],
        "renumbered": [{"from": old, "into": j} for old, j in unchanged.items() if old != j],
        "could_join": [],
        "could_split": [],
    }


def unchanged_clusters(model: MergedModel, earlier: Model) -> dict[int, int]:
    """The present number of each earlier cluster that is not gone, split or joined."""
    links = _links(model, earlier)
    is_only_link = (links.sum(axis=0) == 1) & (links.sum(axis=1, keepdims=True) == 1)
    return {int(old): int(new) for old, new in np.argwhere(links & is_only_link)}


def lasting_names(model: MergedModel, earlier: Model) -> dict[int, str]:
    """By their present numbers, the user's names of the clusters that are not split or joined."""
    unchanged = unchanged_clusters(model, earlier)
    return {unchanged[j]: name for j, name in user_names(earlier).items() if j in unchanged}


def _links(model: MergedModel, earlier: Model) -> Array:
    """Whether each earlier cluster has rows in each present one. One that is gone has none."""
    n = earlier.components.k
    shares = np.zeros((earlier.n_clusters, model.n_clusters))
    pairs = (earlier.cluster_of_component, model.clusters[:n])
    np.add.at(shares, pairs, model.sizes[:n] / model.sizes.sum())
    earlier_shares = earlier.cluster_sizes / earlier.cluster_sizes.sum()
    is_gone = shares.sum(axis=1) < GONE_SHARE * earlier_shares
    shares[is_gone] = 0
    return shares > 0
