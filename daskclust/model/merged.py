"""The model of a fit with no k: many small components, and a tree that joins them into clusters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.common.messages import Message, Parameter
from daskclust.families.gaussian import gaussian_of
from daskclust.maths.records import HUGE, Array, ModelBatch, sum_by
from daskclust.maths.tree import Tree, inherited_numbers
from daskclust.model.checks import check_parameters
from daskclust.model.model import Model

# A component is as remote as it is far from this share of the rows, the nearest ones.
NEAR_SHARE = 0.1
# A row with this loss in each column, ten times that of an ordinary row, is far from the model.
FAR_LOSS = 5.0


@dataclass(frozen=True, kw_only=True)
class MergedModel(Model):
    """A model whose clusters are each made of several components."""

    # The cluster of each component.
    clusters: Array
    # The mean of all the rows of each component. A model of format 2 has none.
    means: Array | None = None
    # The tree that joins the components. A model of format 2 has none.
    tree: Tree | None = None
    # What has become of the clusters of the model from which the fit started.
    changes: Mapping[str, Any] | None = None

    clusters_are_components = False

    @property
    def cluster_of_component(self) -> Array:
        return self.clusters

    @cached_property
    def cluster_sizes(self) -> Array:
        return sum_by(self.clusters, self.sizes)

    @cached_property
    def summed(self) -> ModelBatch:
        if self.means is None:
            return self.components
        weights = np.maximum(self.sizes / self.sizes.sum(), 1e-300)
        return replace(self.components, centers=self.means[None], weights=weights[None])

    @cached_property
    def centers(self) -> Array:
        shares = self._known_shares(self.summed.centers[0])
        return self._cluster_means(self._on_all_features(self.summed, shares).centers[0])

    @property
    def category_shares(self) -> list[Array]:
        return self._known_shares(self._cluster_means(self.summed.centers[0]))

    @cached_property
    def remoteness(self) -> Array | None:
        """What each component takes from its rows' reported scores for lying far from the others.

        Small components fit a tight group of anomalies as well as any other rows, so the plain
        score would not rank them low. This does not affect trimming.
        """
        if self.tree is None:
            return None
        weights = self.components.weights[0]
        centers = self._scaled_centers
        squares = cdist(centers, centers, "sqeuclidean").clip(max=HUGE)
        nearest_first = np.argsort(squares, axis=1, kind="stable")
        reached = np.minimum(weights[nearest_first].cumsum(axis=1), NEAR_SHARE)
        shares = np.diff(reached, prepend=0) / NEAR_SHARE
        mean_squares = (np.take_along_axis(squares, nearest_first, axis=1) * shares).sum(axis=1)

        numeric = gaussian_of(self.family)
        log_determinants = numeric.log_determinants(self.components.shapes)[0]
        usual_variance = np.exp((weights * log_determinants).sum() / numeric.p)
        return mean_squares / (2 * usual_variance)

    @cached_property
    def separated(self) -> Array | None:
        """Whether gaps part each cluster from all the others. Older models do not know."""
        if self.tree is None or self._predates_gaps:
            return None
        return self.tree.are_separated(self.clusters)

    @cached_property
    def far_score(self) -> float:
        """The score below which a row is far from every component, even if the fit trimmed none."""
        peaks = self.family.peak_scores(self.components)
        lowest_peak = peaks[np.isfinite(peaks)].min()
        return max(self.cut.score, lowest_peak - FAR_LOSS * (self.row_width + 10))

    @property
    def far_limit(self) -> float:
        """Far from all components the widest would win. Older models go on predicting so."""
        return -np.inf if self._predates_gaps else self.far_score

    @property
    def _predates_gaps(self) -> bool:
        return self.tree is None or len(self.tree.crosses_gap) < self.components.k - 1

    def unmerged(self) -> Model:
        parameters = replace(
            self.parameters,
            method="tclust",
            n_clusters=self.components.k,
            metric="euclidean",
            min_cluster_size=None,
            covariance=self.parameters.covariance_kind,
        )
        model = Model(**self.fields())
        return replace(model, parameters=parameters, names=(), named_by_user=frozenset(), terms={})

    def at_level(self, n_clusters: int, earlier: Array | None = None) -> Self:
        """This model, with its tree cut into so many clusters, the largest first.

        If the first components had the clusters `earlier`, each of those passes its number on to
        its largest part.
        """
        if self.tree is None:
            raise no_tree_to_cut()
        check_parameters(n_clusters=n_clusters)
        if n_clusters > self.components.k:
            complaint = (
                f" is more than the {self.components.k} components that the distinct rows were "
                "given. Lower it."
            )
            raise ValueError(Message(Parameter("n_clusters", n_clusters), complaint))
        groups = self._large_groups(self.tree, n_clusters)
        return self.with_clusters(self._numbered(groups, earlier))

    def regrouped(self, merges: Sequence[Sequence[int]], splits: Mapping[int, int]) -> Self:
        """This model, with each list of `merges` as one cluster, and `splits` in so many parts.

        No cluster may be in more than one of them. A merged cluster takes the lowest of its
        numbers, and the largest part of a split keeps the number.
        """
        groups = self.clusters.copy()
        for members in merges:
            groups[np.isin(self.clusters, members)] = min(members)
        for cluster, n_parts in splits.items():
            groups[self.clusters == cluster] = groups.max() + 1 + self._parts(cluster, n_parts)
        groups = np.unique(groups, return_inverse=True)[1]
        model = self.with_clusters(self._numbered(groups, self.clusters))
        return replace(model, parameters=replace(self.parameters, n_clusters=model.n_clusters))

    def _numbered(self, groups: Array, earlier: Array | None) -> Array:
        """The groups under the numbers that they inherit from `earlier`, and else by size."""
        rank_by_size = np.argsort(-np.bincount(groups, self.sizes), kind="stable").argsort()
        clusters = rank_by_size[groups]
        if earlier is None:
            return clusters
        n_earlier = len(earlier)
        shared = np.zeros((earlier.max() + 1, len(rank_by_size)))
        # The tiny weight lets a cluster with no rows left keep its number too.
        np.add.at(shared, (earlier, clusters[:n_earlier]), self.sizes[:n_earlier] + 1e-300)
        return inherited_numbers(shared)[clusters]

    def _parts(self, cluster: int, n_parts: int) -> Array:
        """The part of each of a cluster's components, once the last joins within it are undone.

        No part is empty, or under `min_cluster_size`.
        """
        if self.tree is None:
            raise no_tree_to_cut()
        members = np.flatnonzero(self.clusters == cluster)
        tree = self.tree.within(members)
        sizes = self.sizes[members]
        least = self.least_size or np.finfo(float).tiny
        most_parts = 1
        for level in range(2, len(members) + 1):
            n_large = np.count_nonzero(np.bincount(tree.cut(level), sizes) >= least)
            if n_large == n_parts:
                return tree.without_small(level, sizes, self._scaled_centers[members], least)
            most_parts = max(most_parts, int(n_large))
        raise _too_many_parts(cluster, n_parts, most_parts, self.parameters.min_cluster_size)

    @property
    def least_size(self) -> float | None:
        """`min_cluster_size`, in the units of `sizes`."""
        least = self.parameters.min_cluster_size
        if least is None or least >= 1:
            return least
        return least * (self.sizes.sum() * self.counts.n_fitted / self.n_kept)

    @property
    def _scaled_centers(self) -> Array:
        """The components' centres, in units in which their distances can be compared."""
        return self.components.centers[0] / self.family.as_centers().scale

    def _large_groups(self, tree: Tree, n_clusters: int) -> Array:
        """Each component's group at a level, in which no group is under `min_cluster_size`.

        If the user has asked for a number of clusters, the cut goes deeper until it has so many.
        """
        least = self.least_size
        if least is None:
            return tree.cut(n_clusters)
        is_asked = self.parameters.n_clusters != "auto"
        for level in range(n_clusters, self.components.k + 1):
            groups = tree.cut(level)
            n_large = np.count_nonzero(np.bincount(groups, self.sizes) >= least)
            if n_large >= n_clusters or not is_asked or n_clusters == 1:
                return tree.without_small(level, self.sizes, self._scaled_centers, least)
        raise ValueError(
            Message(
                f"No level of the tree has {n_clusters} clusters of ",
                Parameter("min_cluster_size", self.parameters.min_cluster_size),
                ". Lower that, or ",
                Parameter("n_clusters"),
                ".",
            )
        )

    def with_clusters(self, clusters: Array) -> Self:
        """The same components in other clusters, which have no names yet."""
        return replace(
            self,
            clusters=clusters.astype(np.int32),
            names=(),
            named_by_user=frozenset(),
            terms={},
            changes=None,
        )

    def clearest_levels(self, most: int) -> list[int]:
        """The numbers of clusters at the tree's clearest levels, the clearest first."""
        if self.tree is None:
            return []
        clearness = self.tree.clearness
        clearest = np.argsort(-clearness, kind="stable")[:most].tolist()
        return [position + 1 for position in clearest if clearness[position] > 0]

    def _cluster_means(self, values: Array) -> Array:
        """The mean in each cluster of a row of `values` for each component."""
        weights = self.summed.weights[0]
        totals = sum_by(self.clusters, values * weights[:, None])
        return totals / sum_by(self.clusters, weights)[:, None]

    def _known_shares(self, centers: Array) -> list[Array]:
        """Each category's shares among the rows that have a value. `means` counts all the rows."""
        if self.means is None:
            return self._shares_in(centers)
        known = []
        for shares, category in zip(self._shares_in(centers), self.schema.categories, strict=True):
            shares = np.where(shares.any(axis=1, keepdims=True), shares, category.shares)
            known.append(shares / shares.sum(axis=1, keepdims=True))
        return known


def _too_many_parts(cluster: int, n_parts: int, most: int, least: float | None) -> ValueError:
    problem = f"Cluster {cluster} cannot be split into {n_parts}: the tree "
    if most == 1:
        problem += "does not divide it into parts"
    else:
        problem += f"divides it into at most {most} parts"
    if least is None:
        return ValueError(Message(problem, ". Fit with a higher ", Parameter("n_components"), "."))
    return ValueError(Message(problem, " of ", Parameter("min_cluster_size", least), "."))


def no_tree_to_cut() -> ValueError:
    return ValueError(
        "This model has no tree to cut. Only a merged fit has one, from release 0.3.0 on: "
        "fit again with no number of clusters."
    )
