"""What has become of a model's clusters in a merged fit that started from it.

A table of *links* has a row for each earlier cluster and a column for each present one.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.explain.names import cluster_names
from daskclust.explain.user_names import user_names
from daskclust.maths.records import TRIMMED, Array
from daskclust.maths.tree import inherited_numbers
from daskclust.model.merged import MergedModel
from daskclust.model.model import Model

# So small a share of a group's rows may be strays.
FEW = 0.05


def changes_of_components(model: MergedModel, earlier: Model) -> dict[str, Any]:
    """The changes in a `model` whose first components are those of `earlier`."""
    n = earlier.components.k
    shared = np.zeros((earlier.n_clusters, model.n_clusters))
    pairs = (earlier.cluster_of_component, model.clusters[:n])
    np.add.at(shared, pairs, model.sizes[:n] / model.sizes.sum())
    is_gone = shared.sum(axis=1) < FEW * earlier.cluster_sizes / earlier.cluster_sizes.sum()
    shared[is_gone] = 0
    new = np.setdiff1d(np.arange(model.n_clusters), model.clusters[:n])
    return _changes(shared > 0, new)


def is_outgrown(warm: MergedModel, earlier: Model) -> bool:
    """Whether many more rows are trimmed than before, as they fit no old cluster and no new one."""
    is_free = warm.parameters.alpha == "auto" and warm.parameters.n_components == "auto"
    return is_free and warm.alpha > earlier.alpha + FEW


def in_place_of(warm: MergedModel, fresh: MergedModel, earlier: Model, rows: Array) -> MergedModel:
    """A `fresh` fit under the numbers and names of `earlier`, to which `warm` links it."""
    links = _links(warm, fresh, earlier, rows)
    numbers = inherited_numbers(links * fresh.cluster_sizes)
    links = links[:, numbers.argsort()]
    model = fresh.with_clusters(numbers[fresh.clusters])

    names = cluster_names(model)
    earlier_names = cluster_names(earlier)
    unchanged = _unchanged(links)
    for old, new in unchanged:
        names[new] = earlier_names[old]
    distinct = [name if names.count(name) == 1 else f"{name} ({j})" for j, name in enumerate(names)]
    return replace(
        model,
        names=tuple(distinct),
        named_by_user=frozenset(new for old, new in unchanged if old in user_names(earlier)),
        changes=_changes(links, np.flatnonzero(~links.any(axis=0))),
    )


def _links(warm: MergedModel, fresh: MergedModel, earlier: Model, rows: Array) -> Array:
    """Two clusters are linked if most of either one's rows are in the other."""
    assert warm.changes is not None
    # The first components of `warm` are the earlier ones, even where its clusters are not.
    before = _components_of(warm, rows)
    after = _components_of(fresh, rows)
    in_both = (before >= 0) & (before < earlier.components.k) & (after >= 0)
    shared = np.zeros((earlier.n_clusters, fresh.n_clusters))
    pairs = (earlier.cluster_of_component[before[in_both]], fresh.clusters[after[in_both]])
    np.add.at(shared, pairs, 1)

    shared[warm.changes["gone"]] = 0
    sizes = np.bincount(fresh.clusters[after[after >= 0]], minlength=fresh.n_clusters)
    shared[:, shared.sum(axis=0) < FEW * sizes] = 0
    return (2 * shared > shared.sum(axis=0)) | (2 * shared > shared.sum(axis=1, keepdims=True))


def _components_of(model: Model, rows: Array) -> Array:
    assignment = model.family.scorer(model.components, rows.dtype).assign(rows)
    return np.where(assignment.scores[0] >= model.cut.score, assignment.labels[0], TRIMMED)


def _unchanged(links: Array) -> list[list[int]]:
    """The earlier and the present number of each cluster that was neither split nor joined."""
    is_only_link = (links.sum(axis=0) == 1) & (links.sum(axis=1, keepdims=True) == 1)
    return np.argwhere(links & is_only_link).tolist()


def _changes(links: Array, new: Array) -> dict[str, Any]:
    """Numbers under ``gone`` and ``from`` are earlier ones, and the others are present ones."""
    parts = [np.flatnonzero(row).tolist() for row in links]
    origins = [np.flatnonzero(column).tolist() for column in links.T]
    return {
        "new": new.tolist(),
        "gone": [j for j, into in enumerate(parts) if not into],
        "split": [{"from": j, "into": into} for j, into in enumerate(parts) if len(into) > 1],
        "joined": [{"from": old, "into": j} for j, old in enumerate(origins) if len(old) > 1],
        "renumbered": [{"from": old, "into": j} for old, j in _unchanged(links) if old != j],
    }
