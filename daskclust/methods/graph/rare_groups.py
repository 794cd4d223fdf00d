"""Tight groups among the rows that fit no component. The graph's sample was too small for them."""

from typing import NamedTuple

import numpy as np

from daskclust.maths.records import Array
from daskclust.methods.graph.communities import find_pieces, numbered
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.outliers import find_peaks
from daskclust.methods.graph.points import Points
from daskclust.methods.graph.problem import GraphProblem
from daskclust.methods.nearest import nearest_among

# A cluster needs this many distinct rows of the pilot.
FEWEST_POINTS = 20
# A point is far from a cluster, and a group is loose, at this many times the usual distance.
FAR = 5.0


class RareGroups(NamedTuple):
    points: Points
    # The group of each of those points.
    groups: Array
    # For each group, the position of the nearest of the clusters' points.
    neighbours: Array


def find_rare_groups(
    misfits: Points, kept: Points, graph: Graph, problem: GraphProblem, rng: np.random.Generator
) -> RareGroups | None:
    """The groups of `misfits` that are tight, and lie apart from the `kept` points of `graph`."""
    if len(misfits) < FEWEST_POINTS:
        return None
    coordinates = kept.joined(misfits).coordinates(problem.family)
    misfit_graph = Graph.of(coordinates[len(kept) :], misfits.weights)
    peaks = find_peaks(misfit_graph, find_pieces(misfit_graph, problem.budget, rng).of_point)

    groups = np.full(len(misfits), -1)
    neighbours = []
    counts = np.bincount(peaks.of_point[~peaks.is_outlier], minlength=1)
    for peak in np.flatnonzero(counts >= FEWEST_POINTS):
        is_member = (peaks.of_point == peak) & ~peaks.is_outlier
        members = misfit_graph.points[is_member]
        center = members.mean(axis=0)
        extent = np.median(np.linalg.norm(members - center, axis=1))
        nearest, distance = nearest_among(center[None], coordinates[: len(kept)], 1)
        is_tight = np.median(misfit_graph.radii[is_member]) < FAR * np.median(graph.radii)
        if is_tight and distance.item() > 2 * extent:
            groups[is_member] = peak
            neighbours.append(nearest.item())
    if not neighbours:
        return None
    members = np.flatnonzero(groups >= 0)
    return RareGroups(misfits.take(members), numbered(groups[members]), np.array(neighbours))
