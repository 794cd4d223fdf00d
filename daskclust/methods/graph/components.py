"""Small Gaussians that cover the clusters. Every row then takes the cluster of its best one."""

from dataclasses import replace
from heapq import heappop, heappush
from typing import NamedTuple, Self

import numpy as np

from daskclust.families.base import Family
from daskclust.families.gaussian import gaussian_of
from daskclust.maths.axes import long_axis
from daskclust.maths.records import HUGE, Array, ModelBatch
from daskclust.maths.tree import Tree
from daskclust.methods.graph.joining import Splits
from daskclust.methods.graph.level import clearness, is_gap
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.points import Points
from daskclust.methods.graph.problem import GraphProblem
from daskclust.methods.graph.segments import means_of
from daskclust.methods.starts.seeds import estimate

# A component has at least this many points for each dimension.
POINTS_IN_DIMENSION = 4
# Its points are only a slice of their cluster, so it gets this many times their variance.
WIDER = 2.0
# Rare groups are halved only until they have this many components in all.
MOST_RARE_COMPONENTS = 16


class Cover(NamedTuple):
    """The component of each point, and the splits of the tree between components, from the top."""

    labels: Array
    # One component of either side of each split.
    pairs: Array
    heights: Array
    is_gap: Array
    # The chosen number of clusters, and the weight of each level.
    n_clusters: int
    level_weights: Array

    @classmethod
    def of(
        cls, pieces: Array, splits: Splits, count: int, n_clusters: int, level_weights: Array
    ) -> Self:
        """The tree's first `count` groups, or all its pieces if those are fewer."""
        groups = splits.groups(count)
        top = slice(count - 1)
        pairs = groups[splits.pairs[top]]
        chosen = min(n_clusters, count)
        return cls(
            groups[pieces], pairs, splits.heights[top], is_gap(splits)[top], chosen, level_weights
        )

    @property
    def n_components(self) -> int:
        return len(self.pairs) + 1

    def halved(self, points: Array, count: int, first: int = 0) -> Self:
        """Halve the largest component from `first` on, again and again, until there are `count`."""
        labels = self.labels.copy()
        largest_first: list[tuple[int, int, Array]] = []
        for label in range(first, self.n_components):
            members = np.flatnonzero(labels == label)
            heappush(largest_first, (-len(members), label, members))
        pairs = []
        for new in range(self.n_components, count):
            _, label, members = heappop(largest_first)
            staying, leaving = _halves(points, members)
            labels[leaving] = new
            heappush(largest_first, (-len(staying), label, staying))
            heappush(largest_first, (-len(leaving), new, leaving))
            pairs.append((label, new))
        return self._replace(labels=labels).with_last_splits(np.array(pairs, int).reshape(-1, 2))

    def with_last_splits(self, pairs: Array) -> Self:
        """Add splits that cross no gap, and that come after all the others."""
        count = self.n_components + len(pairs)
        heights = self.heights.max(initial=0) + np.arange(1, len(pairs) + 1) / count
        return self._replace(
            pairs=np.r_[self.pairs, pairs],
            heights=np.r_[self.heights, heights],
            is_gap=np.r_[self.is_gap, np.zeros(len(pairs), bool)],
        )

    def with_groups(self, groups: Array, neighbours: Array) -> Self:
        """Add a cluster of one component for each of the `groups` of some further points.

        Each is split from its component among `neighbours`, just above the chosen level.
        """
        place = self.n_clusters - 1
        count = len(neighbours)
        pairs = np.c_[neighbours, self.n_components + np.arange(count)]
        height = self.heights[place - 1] if place else self.heights.min(initial=0) - 1
        return self._replace(
            labels=np.r_[self.labels, self.n_components + groups],
            pairs=np.insert(self.pairs, place, pairs, axis=0),
            heights=np.insert(self.heights, place, np.full(count, height)),
            is_gap=np.insert(self.is_gap, place, np.ones(count, bool)),
            n_clusters=self.n_clusters + count,
            level_weights=np.insert(self.level_weights, place, np.zeros(count)),
        )

    def tree(self) -> Tree:
        k = self.n_components
        weights = np.r_[self.level_weights, np.zeros(k)][:k]
        # SciPy cannot cut a tree between two joins of exactly one height.
        heights = self.heights + 1e-9 * np.arange(k - 1)
        depths = heights.max(initial=0) - heights
        shares = clearness(weights, self.n_clusters)
        return Tree.of(self.pairs[::-1], depths[::-1], shares, self.n_clusters, self.is_gap[::-1])


def count_components(graph: Graph, n_clusters: int, problem: GraphProblem) -> int:
    """As many as the problem allows, while each has enough points."""
    count = problem.setting.k
    if not problem.is_exact:
        affordable = int(len(graph) / (POINTS_IN_DIMENSION * graph.dimension))
        count = max(min(count, affordable), n_clusters)
    return min(max(count, problem.n_clusters), len(graph))


def count_rare_components(n_points: int, dimension: float) -> int:
    """The components for the points of all the rare groups."""
    return min(int(n_points / (POINTS_IN_DIMENSION * dimension)), MOST_RARE_COMPONENTS)


@np.errstate(divide="ignore", invalid="ignore")
def fit_components(
    points: Points,
    labels: Array,
    dimension: float,
    problem: GraphProblem,
    before: ModelBatch | None = None,
) -> ModelBatch:
    """A component for each label. One of `before` keeps its centre if it has no points."""
    rows = points.as_rows()
    family = problem.family.for_search().hard()
    k = max(labels.max() + 1, before.k if before else 0)
    sizes = np.bincount(labels, rows.weights, k)
    centers = means_of(rows, labels, family, k)
    if before is not None:
        is_empty = np.flatnonzero(sizes[: before.k] == 0)
        centers[is_empty] = before.centers[0, is_empty]

    models = family.from_centers(centers[None], problem.setting, rows.points(family))
    models = estimate(rows, models, labels[None].astype(np.int32), rows.weights[None], family)
    weights = np.ones(k) if gaussian_of(family).equal_weights else sizes.clip(1e-3 * rows.lightest)
    models = replace(models, weights=weights[None] / weights.sum())
    if problem.is_round and family.has_numbers:
        counts = np.bincount(labels, minlength=k)
        variances = _steadier_variances(models.shapes[0], counts, dimension / family.numeric.p)
        models = replace(models, shapes=WIDER * variances[None])
    return models


def score_limit(points: Points, is_outlier: Array, models: ModelBatch, family: Family) -> float:
    """The score that best parts the outliers among the `points` from the others."""
    scores = points.as_rows().assign(models, family)[0].scores[0].clip(-HUGE)
    order = np.argsort(scores, kind="stable")
    outliers_lead = (points.weights * np.where(is_outlier, 1, -1))[order].cumsum()
    n_below = int(np.r_[0, outliers_lead].argmax())
    lowest_kept = scores[order[n_below]]
    # Other rows of the clusters may score lower than any in this sample.
    limit = lowest_kept - (np.median(scores[order[n_below:]]) - lowest_kept) / 2
    if n_below:
        limit = max(limit, (lowest_kept + scores[order[n_below - 1]]) / 2)
    return float(limit)


def _steadier_variances(variances: Array, counts: Array, used_share: float) -> Array:
    """Pull each variance towards the usual one, the more the fewer points or directions it has.

    Points that vary in only the `used_share` of their directions would otherwise be judged mostly
    by their component's variance.
    """
    logs = np.log(variances)
    usual = np.average(logs, weights=counts)
    trust = min(used_share, 1) * counts / (counts + 2)
    return np.exp(usual + trust * (logs - usual))


def _halves(points: Array, members: Array) -> tuple[Array, Array]:
    """The `members`, divided across the long axis of their points."""
    centered = points[members] - points[members].mean(axis=0)
    farthest = centered[np.abs(centered).sum(axis=1).argmax()]
    along = centered @ long_axis(centered, farthest, 3)
    order = np.argsort(along, kind="stable")
    count = int(np.clip((along < 0).sum(), 1, len(members) - 1))
    return members[order[:count]], members[order[count:]]
