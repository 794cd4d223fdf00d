"""What has become of a merged model's clusters in a fit that started from it."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskclust.explain.names import cluster_names
from daskclust.maths.records import Array
from daskclust.maths.tree import inherited_numbers
from daskclust.model.model import Model

FEW = 0.05  # so small a share of a group's rows may be strays


def changes_of_components(model: Model, init: Model) -> dict[str, Any]:
    """The changes in a `model` whose first components are those of `init`."""
    earlier, n = init.cluster_of_component, init.components.k
    shared = np.zeros((init.n_clusters, model.n_clusters))
    np.add.at(
        shared, (earlier, model.cluster_of_component[:n]), model.sizes[:n] / model.sizes.sum()
    )
    shared[shared.sum(axis=1) < FEW * init.cluster_sizes / init.cluster_sizes.sum()] = 0
    return _changes(
        shared > 0, np.setdiff1d(np.arange(model.n_clusters), model.cluster_of_component[:n])
    )


def is_outgrown(warm: Model, init: Any) -> bool:
    """Whether a fit from `init` has trimmed many more rows than that did: they fit no old cluster, and no new one."""
    is_free = warm.parameters.alpha == "auto" and warm.parameters.n_components == "auto"
    return warm.changes is not None and is_free and warm.alpha > init.alpha + FEW


def in_place_of(warm: Model, fresh: Model, init: Model, rows: Array) -> Model:
    """A `fresh` fit under the numbers and names of `init`, to which the `warm` fit links it on some `rows`."""
    assert warm.changes is not None
    before, after = (_labels(each, rows) for each in (warm, fresh))
    # With a given number of clusters, those of `warm` are no longer the earlier ones, but its components are.
    earlier = np.where(
        (before >= 0) & (before < init.components.k),
        init.cluster_of_component.take(before, mode="clip"),
        -1,
    )
    both, present = (earlier >= 0) & (after >= 0), fresh.cluster_of_component[after]
    shared = np.zeros((init.n_clusters, fresh.n_clusters))
    np.add.at(shared, (earlier[both], present[both]), 1)
    shared[warm.changes["gone"]] = 0
    shared[
        :, shared.sum(axis=0) < FEW * np.bincount(present[after >= 0], minlength=fresh.n_clusters)
    ] = 0
    # Two clusters are linked if most of either one's rows are in the other.
    links = (2 * shared > shared.sum(axis=0)) | (2 * shared > shared.sum(axis=1, keepdims=True))
    numbers = inherited_numbers(links * fresh.cluster_sizes)
    links = links[:, numbers.argsort()]
    model = replace(fresh, clusters=numbers[fresh.cluster_of_component].astype(np.int32), names=())
    names, old_names = cluster_names(model), cluster_names(init)
    for old, new in _same(links):
        names[new] = old_names[old]
    names = [name if names.count(name) == 1 else f"{name} ({j})" for j, name in enumerate(names)]
    return replace(
        model, names=tuple(names), changes=_changes(links, np.flatnonzero(~links.any(axis=0)))
    )


def _labels(model: Model, rows: Array) -> Array:
    """Each row's component, or -1."""
    found = model.family.scorer(model.components, rows.dtype).assign(rows)
    return np.where(found.scores[0] >= model.cut.score, found.labels[0], -1)


def _same(links: Array) -> list[list[int]]:
    """The earlier and the present number of each cluster that was neither split nor joined."""
    return np.argwhere(
        links & (links.sum(axis=0) == 1) & (links.sum(axis=1, keepdims=True) == 1)
    ).tolist()


def _changes(links: Array, new: Array) -> dict[str, Any]:
    """`links` is (earlier, present). Numbers under ``gone`` and ``from`` are earlier ones; the others, present."""
    parts, sources = (
        [np.flatnonzero(each).tolist() for each in table] for table in (links, links.T)
    )
    return {
        "new": new.tolist(),
        "gone": [j for j, each in enumerate(parts) if not each],
        "split": [{"from": j, "into": each} for j, each in enumerate(parts) if len(each) > 1],
        "joined": [{"from": each, "into": j} for j, each in enumerate(sources) if len(each) > 1],
        "renumbered": [{"from": old, "into": j} for old, j in _same(links) if old != j],
    }
