"""The search with no k: a graph of neighbours, its tree, and small components that cover its
clusters.

The graph holds a sample. Every other row takes the cluster of its best component.
"""

from dataclasses import replace
from heapq import heappop, heappush

import numpy as np

from daskclust.engine.data import FitData
from daskclust.engine.plusplus import too_few_distinct
from daskclust.execution.callbacks import callbacks
from daskclust.maths.records import Array
from daskclust.maths.tree import Tree
from daskclust.methods.graph.communities import numbered, pieces_of
from daskclust.methods.graph.covering import Points, cover, halves, score_limit
from daskclust.methods.graph.joining import Splits, choose_level, join_pieces
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.one_cluster import has_clusters
from daskclust.methods.graph.problem import GraphProblem, GraphResult
from daskclust.methods.graph.shared_values import across_values
from daskclust.methods.graph.sparse_points import CLOUD, find_sparse
from daskclust.methods.nearest import nearest_among
from daskclust.methods.problem import Budget
from daskclust.methods.starts.alpha import alpha_with_margin
from daskclust.methods.starts.given import take_given

FEWEST_POINTS = 8  # among fewer, there is no graph to speak of
ROWS_A_DIMENSION = 4  # in a component, at least
RARE_ROWS = 20  # of the pilot, that make a cluster if they lie together and apart from all others


def search_graph(data: FitData, problem: GraphProblem) -> GraphResult:
    """Components, and the tree that joins them.

    `problem.setting.k` is the most that there may be.
    """
    callbacks.get().phase("search")
    rng = problem.rng()
    budget = problem.budget
    points = Points.of(data, problem, rng)
    if len(points) < max(problem.n_clusters, 2):
        one_row = (
            f"X has only one distinct row (n_samples={data.scanned.n_usable}), and so no spread."
        )
        raise ValueError(
            too_few_distinct(len(points), problem.n_clusters) if len(points) > 1 else one_row
        )
    sample = points.first(budget.start_rows)
    graph = Graph.of(sample.values, sample.weights)
    pieces, within = pieces_of(graph, budget, rng)
    outlying = find_sparse(graph, pieces)[0] & (len(graph) >= FEWEST_POINTS)
    if (joined := across_values(graph, sample.rows.values, sample.at, problem.family)) is not graph:
        pieces, within = pieces_of(joined, budget, rng)
        outlying &= find_sparse(joined, pieces)[0]  # an uncommon value alone makes no outlier
    outlying &= np.count_nonzero(~outlying) >= problem.n_clusters
    if outlying.any():
        graph, joined = _subgraphs(graph, joined, np.flatnonzero(~outlying))
        pieces, within = pieces_of(joined, budget, rng)
    kept = sample.take(np.flatnonzero(~outlying))

    if problem.given is None:
        labels, pairs, heights, level, clearness = _find_clusters(
            joined, pieces, within, problem, kept
        )
        models = cover(kept, labels, graph.dimension, problem)
    else:
        given, centers = take_given(data, problem), problem.family.as_centers()
        found = kept.as_rows().assign(given, centers)[0]
        # Rows that lie far from every component are no part of the old clusters, and may make new
        # ones.
        near = -found.scores[0] <= (CLOUD / 3) ** 2 * max(
            np.quantile(-found.scores[0], 0.25), np.median(graph.radii) ** 2
        )
        outlying[~outlying], at = ~near, np.flatnonzero(near)
        (graph, joined), kept = _subgraphs(graph, joined, at), kept.take(at)
        labels, clusters = found.labels[0, near], problem.clusters
        splits = join_pieces(
            joined,
            labels,
            np.full(given.k, -1) if clusters is None else clusters,
            clusters is not None,
        )
        level, clearness = choose_level(splits, joined.dimension)
        level = level if clusters is None else int(clusters.max()) + 1
        pairs, heights, models = (
            splits.pairs,
            splits.heights,
            cover(kept, labels, graph.dimension, problem, given),
        )

    limit = score_limit(sample, outlying, models, problem.family)
    scores = points.rows.assign(models, problem.family)[0].scores[0]
    # A graph that holds all the points has seen any rare group already.
    unseen = len(points) > len(sample) or problem.given is not None
    others = points.take(
        np.flatnonzero(scores[points.at] < limit)[: budget.start_rows // 2 * unseen]
    )
    # Each rare group is parted from all the others before any other split.
    if (rare := _rare_groups(others, graph, budget, rng)) is not None:
        extra, groups = rare
        n_old, n_new = models.k, groups.max() + 1
        models = cover(
            kept.joined(extra), np.r_[labels, groups + n_old], graph.dimension, problem, models
        )
        pairs = np.r_[np.c_[np.zeros(n_new, int), n_old + np.arange(n_new)], pairs]
        heights = np.r_[np.full(n_new, heights.min(initial=0) - 1), heights]
        level, clearness = level + n_new, np.r_[np.zeros(n_new), clearness]
        scores = points.rows.assign(models, problem.family)[0].scores[0]
    if problem.alpha_is_auto:
        trimmed = points.rows.weights @ (scores < limit) / points.rows.total
        models = replace(models, alpha=np.array([alpha_with_margin(trimmed, data, level)]))
    clearness = np.r_[clearness, np.zeros(models.k)][: models.k]
    tree = Tree.of(
        pairs[::-1],
        (heights.max(initial=0) - heights)[::-1],
        clearness / (clearness.sum() or 1.0),
        level,
    )
    return GraphResult(models, tree)


def _subgraphs(graph: Graph, joined: Graph, at: Array) -> tuple[Graph, Graph]:
    """Both graphs on the points `at`. Most often they are one graph, which is then cut once."""
    part = graph[at]
    return part, part if joined is graph else joined[at]


def _find_clusters(
    graph: Graph, pieces: Array, within: Array, problem: GraphProblem, kept: Points
) -> tuple[Array, Array, Array, int, Array]:
    """What `_components` returns, the number of clusters, and each level's weight."""
    count = problem.setting.k
    # Categories alone may have so few distinct rows that all are neighbours. The common ones are
    # then the clusters.
    if is_tiny := bool(problem.has_clusters) and not (pieces.any() or problem.family.has_numbers):
        pieces, within = np.arange(len(graph)), np.full(len(graph), -1)
    splits = join_pieces(graph, pieces, within)
    level, clearness = choose_level(splits, graph.dimension)
    if is_tiny:
        level = min(int(np.count_nonzero(graph.weights >= graph.weights.max() / 4)), count)
        clearness[level - 1] = 2 * clearness.max()
    is_split = problem.has_clusters
    if is_split is None and not problem.n_clusters:
        is_split = len(graph) >= FEWEST_POINTS and has_clusters(kept, problem.family, splits, level)
    if is_split is False:
        level, clearness = 1, np.r_[1, clearness[1:] / 2]
    if not problem.is_exact:
        count = max(min(count, int(len(graph) / (ROWS_A_DIMENSION * graph.dimension))), level)
    count = min(max(count, problem.n_clusters), len(graph))
    return *_components(graph, pieces, splits, count), min(level, count), clearness


def _components(
    graph: Graph, pieces: Array, splits: Splits, count: int
) -> tuple[Array, Array, Array]:
    """Each point's component, of `count` in all; and the tree's splits and their heights, between
    components.
    """
    groups = splits.groups(count)
    labels, pairs, heights = (
        groups[pieces],
        groups[splits.pairs[: count - 1]].tolist(),
        splits.heights[: count - 1].tolist(),
    )
    order, largest = np.argsort(labels, kind="stable"), list[tuple[int, int, Array]]()
    for label, at in enumerate(np.split(order, np.bincount(labels).cumsum()[:-1])):
        heappush(largest, (-len(at), label, at))
    for new in range(len(largest), count):  # beyond the pieces, the largest component is halved
        _, label, at = heappop(largest)
        stay, leave = halves(graph.points, at)
        labels[leave] = new
        heappush(largest, (-len(stay), label, stay))
        heappush(largest, (-len(leave), new, leave))
        pairs.append([label, new])
        heights.append(max(heights, default=0.0) + 1 / count)
    return labels, np.array(pairs, int).reshape(-1, 2), np.array(heights)


def _rare_groups(
    others: Points, graph: Graph, budget: Budget, rng: np.random.Generator
) -> tuple[Points, Array] | None:
    """Those of the `others` that lie in tight groups apart from the graph's points, and the group
    of each.
    """
    if len(others) < RARE_ROWS:
        return None
    own = Graph.of(others.values, others.weights)
    outlying, peaks = find_sparse(own, pieces_of(own, budget, rng)[0])
    groups = np.full(len(others), -1)
    for peak in np.flatnonzero(np.bincount(peaks[~outlying], minlength=1) >= RARE_ROWS):
        members = own.points[at := (peaks == peak) & ~outlying]
        center = members.mean(axis=0)
        extent = np.median(np.linalg.norm(members - center, axis=1))
        apart = nearest_among(center[None], graph.points, 1)[1].item() > 2 * extent
        if apart and np.median(own.radii[at]) < CLOUD / 2 * np.median(graph.radii):
            groups[at] = peak
    found = np.flatnonzero(groups >= 0)
    return (others.take(found), numbered(groups[found])) if len(found) else None
