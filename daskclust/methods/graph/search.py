"""The search with no k: a graph of neighbours, its tree, and components that cover its clusters.

The graph holds a sample. Every other row takes the cluster of its best component.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskclust.common.parallel import map_rows
from daskclust.engine.data import FitData
from daskclust.engine.in_memory import InMemoryRows
from daskclust.engine.plusplus import too_few_distinct
from daskclust.execution.callbacks import callbacks
from daskclust.families.segments import Segments
from daskclust.maths.records import Array, ModelBatch
from daskclust.methods.graph.categories import across_categories
from daskclust.methods.graph.communities import (
    Pieces,
    find_pieces,
    intersected,
    of_each,
    without_small,
)
from daskclust.methods.graph.components import (
    Cover,
    count_components,
    count_rare_components,
    fit_components,
    score_limit,
)
from daskclust.methods.graph.consensus import Division, agreed_clusters
from daskclust.methods.graph.finer import Components, finer_components
from daskclust.methods.graph.given import are_in_earlier_clusters, cover_of_given, moved_centers
from daskclust.methods.graph.joining import join_pieces
from daskclust.methods.graph.level import level_weights
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.one_cluster import has_clusters
from daskclust.methods.graph.outliers import find_peaks
from daskclust.methods.graph.points import Points
from daskclust.methods.graph.problem import GraphProblem, GraphResult
from daskclust.methods.graph.rare_groups import FEWEST_POINTS, RareGroups, find_rare_groups
from daskclust.methods.graph.segments import compact_centers, nearest_centers, settled_centers
from daskclust.methods.starts.alpha import alpha_with_margin
from daskclust.methods.starts.given import take_given

# The segments' centres settle on this many times the rows that the graph holds.
SEGMENT_ROWS_FACTOR = 8


@dataclass(frozen=True)
class _Sample:
    """The points of the graph, and which of them are kept."""

    points: Points
    is_kept: Array
    # The graph of the kept points, and the same with their categories shrunk. Often they are one.
    plain: Graph
    graph: Graph

    @property
    def kept(self) -> Points:
        return self.points.take(np.flatnonzero(self.is_kept))

    def keeping(self, stays: Array) -> Self:
        """The sample in which only some of the kept points stay."""
        if stays.all():
            return self
        is_kept = self.is_kept.copy()
        is_kept[self.is_kept] = stays
        plain = self.plain.take(np.flatnonzero(stays))
        graph = plain if self.graph is self.plain else self.graph.take(np.flatnonzero(stays))
        return replace(self, is_kept=is_kept, plain=plain, graph=graph)


class _Clusters(NamedTuple):
    """The clusters of the kept points."""

    sample: _Sample
    cover: Cover
    # The centre of each segment and the segment of each component, if rows take the nearest one.
    segments: Segments | None
    # The components of a warm start.
    given: ModelBatch | None = None


class _Fitted(NamedTuple):
    """The components, their segments if any, and which rows of the pilot fit none of them."""

    models: ModelBatch
    segments: Segments | None
    is_misfit: Array


def search_graph(data: FitData, problem: GraphProblem) -> GraphResult:
    """Components, and the tree that joins them. `problem.setting.k` is the most components."""
    callbacks.get().phase("search")
    rng = problem.rng()
    points = Points.of(data.pilot_rows(), problem.family, rng)
    _require_points(points, data, problem)
    sample, pieces = _without_outliers(points.first(problem.budget.start_rows), problem, rng)
    if problem.given is None:
        clusters = _find_clusters(data, sample, pieces, problem, rng)
    else:
        clusters = _keep_clusters(data, sample, pieces, problem)
    cover = clusters.cover
    fitted = _fitted(clusters.sample.points, clusters.sample.is_kept, clusters, problem)
    # A new graph that held all the points has seen any rare group already.
    if len(points) > len(sample.points) or problem.given is not None:
        cover, fitted = _with_rare_groups(points, clusters, fitted, problem, rng)
    if problem.wants_fine_components and problem.given is None and not problem.is_exact:
        kept = points.take(np.flatnonzero(~fitted.is_misfit[points.positions]))
        coarse = Components(cover, fitted.models, fitted.segments)
        cover, models, segments = finer_components(coarse, kept, sample.plain.dimension, problem)
        fitted = fitted._replace(models=models, segments=segments)
    return _result(data, cover, fitted, problem)


def _require_points(points: Points, data: FitData, problem: GraphProblem) -> None:
    if len(points) < 2:
        raise ValueError(
            f"X has only one distinct row (n_samples={data.scanned.n_usable}), and so no spread."
        )
    if len(points) < problem.n_clusters:
        raise ValueError(too_few_distinct(len(points), problem.n_clusters))


def _without_outliers(
    points: Points, problem: GraphProblem, rng: np.random.Generator
) -> tuple[_Sample, Pieces]:
    """The graph of the points that are no outliers, and its pieces."""
    coordinates = points.coordinates(problem.family, problem.column_weights)
    plain = Graph.of(coordinates, points.weights)
    pieces = find_pieces(plain, problem.budget, rng)
    is_outlier = find_peaks(plain, pieces.of_point).is_outlier
    graph = across_categories(plain, points, problem.family)
    if graph is not plain:
        pieces = find_pieces(graph, problem.budget, rng)
        # An uncommon value of a category alone makes no outlier.
        is_outlier &= find_peaks(graph, pieces.of_point).is_outlier

    sample = _Sample(points, np.ones(len(points), bool), plain, graph)
    n_kept = np.count_nonzero(~is_outlier)
    if not is_outlier.any() or n_kept < max(problem.n_clusters, FEWEST_POINTS):
        return sample, pieces
    sample = sample.keeping(~is_outlier)
    return sample, find_pieces(sample.graph, problem.budget, rng)


def _find_clusters(
    data: FitData, sample: _Sample, pieces: Pieces, problem: GraphProblem, rng: np.random.Generator
) -> _Clusters:
    graph = sample.graph
    if problem.has_clusters and len(pieces.communities) == 1 and not problem.family.has_numbers:
        return _Clusters(sample, _cover_of_few_combinations(graph, problem), None)

    division = Division.of(graph, pieces)
    splits = division.splits
    if not len(splits) or not has_clusters(sample.kept, sample.plain, problem, splits):
        count = count_components(graph, 1, problem)
        cover = Cover.of(pieces.of_point, splits, count, 1, level_weights(splits, graph.dimension))
        return _Clusters(sample, cover.halved(graph.points, count), None)

    pieces, labels = agreed_clusters(graph, division, problem.budget, rng)
    centers = _segment_centers(data, sample, labels, problem)
    if centers is not None:
        nearest = nearest_centers(sample.kept.as_rows(), centers, problem.family)
        # Every segment needs a component, and so some of the graph's points.
        if len(np.unique(nearest)) == len(centers):
            cover = _cover_within(graph, pieces, nearest, problem)
            return _Clusters(sample, cover, Segments(centers, of_each(cover.labels, nearest)))
    return _Clusters(sample, _cover_within(graph, pieces, labels, problem), None)


def _segment_centers(
    data: FitData, sample: _Sample, labels: Array, problem: GraphProblem
) -> Array | None:
    """The centres of compact segments, if those may stand in for the clusters `labels`.

    Their last steps are taken on more rows than the graph has.
    """
    if not problem.family.is_hard or problem.is_exact:
        return None
    centers = compact_centers(sample.graph, sample.kept, labels, problem.family)
    if centers is None:
        return None
    alpha = float(np.average(~sample.is_kept, weights=sample.points.weights))
    alpha += 1 - sample.points.usable_share
    pilot = data.pilot.thinned(SEGMENT_ROWS_FACTOR * problem.budget.start_rows)
    rows = InMemoryRows.of(pilot, data.trim_margin(alpha))
    return settled_centers(rows, centers, alpha, problem.family)


def _cover_within(graph: Graph, pieces: Pieces, labels: Array, problem: GraphProblem) -> Cover:
    """Components, and a tree of which the `labels` are one level."""
    communities = intersected(pieces.communities[pieces.of_point], labels)
    of_point = without_small(graph, intersected(pieces.of_point, labels), labels)
    splits = join_pieces(graph, of_point, of_each(of_point, communities), of_each(of_point, labels))
    n_clusters = int(labels.max()) + 1
    count = count_components(graph, n_clusters, problem)
    weights = level_weights(splits, graph.dimension)
    return Cover.of(of_point, splits, count, n_clusters, weights).halved(graph.points, count)


def _cover_of_few_combinations(graph: Graph, problem: GraphProblem) -> Cover:
    """So few combinations of categories are all neighbours. The common ones are the clusters."""
    n = len(graph)
    splits = join_pieces(graph, np.arange(n), np.full(n, -1))
    n_common = int(np.count_nonzero(graph.weights >= graph.weights.max() / 4))
    count = count_components(graph, n_common, problem)
    return Cover.of(np.arange(n), splits, count, n_common, np.zeros(n))


def _keep_clusters(
    data: FitData, sample: _Sample, pieces: Pieces, problem: GraphProblem
) -> _Clusters:
    """The given components with their nearest points, in the clusters that they had."""
    given = take_given(data, problem)
    family = problem.family.as_centers()
    assignment, _ = sample.kept.as_rows().assign(given, family)
    is_earlier = are_in_earlier_clusters(
        distances=np.sqrt(-assignment.scores[0]),
        peaks=find_peaks(sample.graph, pieces.of_point).of_point,
        usual_radius=float(np.median(sample.plain.radii)),
    )
    sample = sample.keeping(is_earlier)
    labels = assignment.labels[0, is_earlier]

    segments = problem.segments
    if segments is not None:
        rows = sample.kept.as_rows()
        segments = replace(segments, centers=moved_centers(rows, segments.centers, family))
        by_distance = segments.scorer(family, given, rows.values.dtype)
        labels = by_distance.assign(rows.values).labels[0]

    centers = given.centers[0] / family.scale
    cover = cover_of_given(sample.graph, labels, centers, problem.clusters)
    return _Clusters(sample, cover, segments, given)


def _result(data: FitData, cover: Cover, fitted: _Fitted, problem: GraphProblem) -> GraphResult:
    models = fitted.models
    if problem.alpha_is_auto:
        pilot = data.pilot_rows()
        share = pilot.weights @ fitted.is_misfit / pilot.total
        models = replace(models, alpha=np.array([alpha_with_margin(share, data, cover.n_clusters)]))
    return GraphResult(models, cover.tree(), fitted.segments or Segments.none())


def _fitted(points: Points, is_kept: Array, clusters: _Clusters, problem: GraphProblem) -> _Fitted:
    """Fit components to the kept `points`, and find the rows that fit as badly as the others."""
    kept = points.take(np.flatnonzero(is_kept))
    dimension = clusters.sample.plain.dimension
    models = fit_components(kept, clusters.cover.labels, dimension, problem, clusters.given)
    segments = clusters.segments
    if segments is not None:
        # The component of a rare group is a segment of its own.
        segments = segments.with_more(models.centers[0, len(segments.of_component) :])
    family = problem.family.with_segments(segments)
    limit = score_limit(points, ~is_kept, models, family)
    scorer = family.scorer(models, points.pilot.values.dtype)
    scores = map_rows(lambda rows: scorer.assign(rows).scores[0], points.pilot.values, float)
    return _Fitted(models, segments, scores < limit)


def _with_rare_groups(
    points: Points,
    clusters: _Clusters,
    fitted: _Fitted,
    problem: GraphProblem,
    rng: np.random.Generator,
) -> tuple[Cover, _Fitted]:
    """Make clusters of any tight groups among the `points` that fit no component."""
    sample = clusters.sample
    misfits = np.flatnonzero(fitted.is_misfit[points.positions])[: problem.budget.start_rows // 2]
    rare = find_rare_groups(points.take(misfits), sample.kept, sample.plain, problem, rng)
    if rare is None:
        return clusters.cover, fitted
    cover = _cover_with(rare, clusters, problem)
    # A rare group's points may have passed for outliers in the sample.
    others = np.flatnonzero(
        sample.is_kept | ~np.isin(sample.points.positions, rare.points.positions)
    )
    is_kept = np.r_[sample.is_kept[others], np.ones(len(rare.points), bool)]
    members = sample.points.take(others).joined(rare.points)
    clusters = clusters._replace(cover=cover, given=fitted.models)
    return cover, _fitted(members, is_kept, clusters, problem)


def _cover_with(rare: RareGroups, clusters: _Clusters, problem: GraphProblem) -> Cover:
    """Add the rare groups, in several components, since a round one would trim a long group."""
    cover = clusters.cover.with_groups(rare.groups, clusters.cover.labels[rare.neighbours])
    if problem.is_exact:
        return cover
    sample = clusters.sample
    n_before = clusters.cover.n_components
    n_rare = count_rare_components(len(rare.points), sample.graph.dimension)
    coordinates = sample.kept.joined(rare.points).coordinates(problem.family)
    return cover.halved(coordinates, n_before + n_rare, first=n_before)
