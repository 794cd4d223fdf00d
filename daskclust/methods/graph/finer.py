"""Divide an embedding's components further, with more points than the graph holds.

In many dimensions a component needs many points, so the graph's own afford only a hundred or so.
The topics of a large collection of texts are finer than that.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskclust.families.segments import Segments
from daskclust.maths.records import Array, ModelBatch
from daskclust.methods.graph.components import Cover, fit_components
from daskclust.methods.graph.points import Points
from daskclust.methods.graph.problem import GraphProblem

# A fine component has this many points on average. The error of its centre then adds only about
# one part in so many to the squared distance of a row.
POINTS_IN_COMPONENT = 80
# The first levels keep their order until they hold this share of all the levels' weight.
CLEAR_SHARE = 0.99


class Components(NamedTuple):
    """The components, with their tree and any segments."""

    cover: Cover
    models: ModelBatch
    segments: Segments | None


def finer_components(
    coarse: Components, kept: Points, dimension: float, problem: GraphProblem
) -> Components:
    """More components, in a tree whose fine levels have clusters of even sizes."""
    cover, models, segments = _halved(coarse, kept, dimension, problem)
    return Components(_largest_first(cover), models, segments)


def _halved(
    coarse: Components, kept: Points, dimension: float, problem: GraphProblem
) -> Components:
    """Halve the largest components, as often as the `kept` points and the problem allow."""
    count = min(len(kept) // POINTS_IN_COMPONENT, problem.setting.k)
    if count <= coarse.models.k:
        return coarse
    points = kept.take(np.arange(min(len(kept), 2 * POINTS_IN_COMPONENT * count)))
    family = problem.family.with_segments(coarse.segments)
    assignment, _ = points.as_rows().assign(coarse.models, family)
    cover = coarse.cover._replace(labels=assignment.labels[0])
    cover = cover.halved(points.coordinates(problem.family), count)
    models = fit_components(points, cover.labels, dimension, problem, coarse.models)
    if coarse.segments is None:
        return Components(cover, models, None)

    # Each new component lies in the segment of the one from which it was split.
    of_component = coarse.segments.of_component.tolist()
    for parent, _ in cover.pairs[len(coarse.cover.pairs) :]:
        of_component.append(of_component[parent])
    return Components(cover, models, replace(coarse.segments, of_component=np.array(of_component)))


def _largest_first(cover: Cover) -> Cover:
    """The same splits, of which those below the clear levels divide the largest group first.

    Down there the heights say little. By them, a cut into a hundred topics would leave some of the
    coarse clusters whole.
    """
    weights = cover.level_weights
    n_clear = int(np.searchsorted(weights.cumsum(), CLEAR_SHARE * weights.sum())) + 1
    n_fixed = min(max(n_clear, cover.n_clusters) - 1, len(cover.pairs))
    # A group is no smaller than its parts, so no split moves before the one that made its group.
    later = np.argsort(-_divided_sizes(cover)[n_fixed:], kind="stable")
    order = np.r_[np.arange(n_fixed), n_fixed + later]
    return cover._replace(
        pairs=cover.pairs[order], is_gap=cover.is_gap[order], level_weights=weights[: n_fixed + 1]
    )


def _divided_sizes(cover: Cover) -> Array:
    """The number of points in the group that each split divides."""
    groups = np.arange(cover.n_components)
    group_sizes = np.bincount(cover.labels, minlength=len(groups))
    divided = np.empty(len(cover.pairs), int)
    for i in reversed(range(len(cover.pairs))):
        first, second = groups[cover.pairs[i]]
        groups[groups == second] = first
        group_sizes[first] += group_sizes[second]
        divided[i] = group_sizes[first]
    return divided
