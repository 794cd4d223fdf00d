"""The clusters that a user may want to join or split after a warm start, which itself does neither.

A suggestion needs a gap that has closed or opened since the earlier model, for the user has seen or
chosen all else. The tree's shallow gaps come and go with the sample, so each change must also show
on the line between the two sides' means.
"""

from typing import NamedTuple

import numpy as np

from daskclust.engine.in_memory import InMemoryRows
from daskclust.maths.records import Array
from daskclust.maths.structure import has_valley
from daskclust.model.merged import MergedModel

# A side with less than this share of a cluster's rows may be strays.
FEW = 0.05

Sides = tuple[list[int], list[int]]


class _Join(NamedTuple):
    """A join of the tree."""

    # The components of either side.
    sides: Sides
    crosses_gap: bool


def could_join(
    model: MergedModel, earlier: MergedModel, kept: dict[int, int], rows: InMemoryRows
) -> list[list[int]]:
    """The pairs of clusters that a gap no longer parts. `kept` maps earlier numbers to present."""
    if earlier.separated is None:
        return []
    earlier_number = {j: old for old, j in kept.items()}
    pairs = []
    for join in _joins(model, np.arange(model.components.k)):
        first, second = (np.unique(model.clusters[side]).tolist() for side in join.sides)
        pair = sorted({*first, *second})
        is_between_two = len(first) == len(second) == 1 and len(pair) == 2
        if join.crosses_gap or not is_between_two or not earlier_number.keys() >= set(pair):
            continue
        were_apart = _are_far_apart(earlier, earlier_number[pair[0]], earlier_number[pair[1]])
        if were_apart and not _shows_valley(model, join.sides, rows):
            pairs.append(pair)
    return sorted(pairs)


def could_split(
    model: MergedModel, earlier: MergedModel, kept: dict[int, int], rows: InMemoryRows
) -> list[int]:
    """The clusters whose last join, which is the one that a split undoes, now crosses a gap."""
    if earlier.separated is None:
        return []
    clusters = []
    for old, j in kept.items():
        joins = _joins(model, _members(model, j))
        if not joins or not _is_inner_gap(model, j, joins[-1]):
            continue
        earlier_joins = _joins(earlier, _members(earlier, old))
        had_gap = any(_is_inner_gap(earlier, old, join) for join in earlier_joins)
        if not had_gap and _shows_valley(model, joins[-1].sides, rows):
            clusters.append(j)
    return sorted(clusters)


def _members(model: MergedModel, cluster: int) -> Array:
    return np.flatnonzero(model.clusters == cluster)


def _joins(model: MergedModel, components: Array) -> list[_Join]:
    """The joins of the tree among these components, in their order."""
    assert model.tree is not None
    tree = model.tree.within(components)
    below = [[component] for component in components.tolist()]
    joins = []
    for (a, b), crosses_gap in zip(tree.linkage[:, :2].astype(int), tree.crosses_gap, strict=True):
        below.append(below[a] + below[b])
        joins.append(_Join((below[a], below[b]), bool(crosses_gap)))
    return joins


def _is_inner_gap(model: MergedModel, cluster: int, join: _Join) -> bool:
    """Whether a join within the cluster crosses a gap between two sizeable parts."""
    smaller_side = min(model.sizes[side].sum() for side in join.sides)
    return join.crosses_gap and bool(smaller_side > FEW * model.cluster_sizes[cluster])


def _are_far_apart(model: MergedModel, a: int, b: int) -> bool:
    """Whether the space between two clusters exceeds the narrower one's standard deviation."""
    first = _members(model, a).tolist()
    second = _members(model, b).tolist()
    places = model.summed.centers[0] @ _direction(model, (first, second))
    weights = model.summed.weights[0]
    variances = [np.cov(places[side], aweights=weights[side], ddof=0) for side in (first, second)]
    return bool(places[second].min() - places[first].max() > np.sqrt(np.min(variances)))


def _shows_valley(model: MergedModel, sides: Sides, rows: InMemoryRows) -> bool:
    """Whether the sides' kept rows thin out on the line between their means."""
    assignment = model.scorer(rows.values.dtype).assign(rows.values)
    is_kept = assignment.scores[0] >= model.cut.score
    is_member = np.isin(assignment.labels[0], np.concatenate(sides)) & is_kept
    points = rows.points(model.family.as_centers())[is_member]
    return has_valley(points @ _direction(model, sides))


def _direction(model: MergedModel, sides: Sides) -> Array:
    """What a point is multiplied by, for its place on the line from one side to the other."""
    centers = model.summed.centers[0]
    weights = model.summed.weights[0]
    first, second = (np.average(centers[side], 0, weights[side]) for side in sides)
    return (second - first) / model.family.as_centers().scale ** 2
