"""A warm start: the points that the given components follow, and the tree over those components."""

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.in_memory import InMemoryRows
from daskclust.families.base import Family
from daskclust.maths.records import Array
from daskclust.methods.graph.components import Cover
from daskclust.methods.graph.joining import join_pieces
from daskclust.methods.graph.level import choose_level, level_weights
from daskclust.methods.graph.neighbours import Graph
from daskclust.methods.graph.rare_groups import FAR
from daskclust.methods.graph.segments import means_of, nearest_centers

# A peak of the density belongs to the earlier clusters if this share of its points lie near them.
NEAR_SHARE = 0.1


def are_in_earlier_clusters(distances: Array, peaks: Array, usual_radius: float) -> Array:
    """Whether each point leads to a peak of the density that the given components reach.

    `distances` are those to the nearest component. A peak is judged as a whole, since a cluster
    that has grown or moved has points far from every component, and no gap parts them from it.
    """
    is_near = distances <= FAR * max(np.quantile(distances, 0.25), usual_radius)
    near_shares = np.bincount(peaks, is_near) / np.bincount(peaks)
    return near_shares[peaks] >= NEAR_SHARE


def moved_centers(rows: InMemoryRows, centers: Array, family: Family) -> Array:
    """The centres after one step of k-means, in which one that has no rows stays where it is.

    More steps could slide a boundary far through an even cloud, and a centre that was moved to find
    rows would split another cluster.
    """
    labels = nearest_centers(rows, centers, family)
    has_rows = np.bincount(labels, minlength=len(centers)) > 0
    return np.where(has_rows[:, None], means_of(rows, labels, family, len(centers)), centers)


def cover_of_given(graph: Graph, labels: Array, centers: Array, clusters: Array | None) -> Cover:
    """The tree over the given components, of which their `clusters` are one level.

    `labels` has each point's component, and `centers` are in scaled units. If there are no
    `clusters`, the level is chosen.
    """
    k = len(centers)
    has_points = np.bincount(labels, minlength=k) > 0
    hosts = _hosts(centers, has_points, np.zeros(k, int) if clusters is None else clusters)
    pieces, piece_of_component = np.unique(hosts, return_inverse=True)
    of_point = piece_of_component[labels]
    no_communities = np.full(len(pieces), -1)
    if clusters is None:
        splits = join_pieces(graph, of_point, no_communities)
        n_clusters = choose_level([splits], graph.dimension)
    else:
        splits = join_pieces(
            graph, of_point, no_communities, clusters[pieces], isolated_clusters_first=True
        )
        n_clusters = int(clusters.max()) + 1

    weights = level_weights(splits, graph.dimension)
    cover = Cover.of(of_point, splits, len(pieces), n_clusters, weights)
    guests = np.flatnonzero(hosts != np.arange(k))
    cover = cover._replace(labels=labels, pairs=pieces[cover.pairs])
    return cover.with_last_splits(np.c_[hosts[guests], guests])


def _hosts(centers: Array, has_points: Array, clusters: Array) -> Array:
    """Each component itself; or, if it has no points, the nearest in its cluster that has some.

    No edge reaches an empty component, so the tree would otherwise split it off before any other.
    """
    hosts = np.arange(len(centers))
    for cluster in np.unique(clusters[~has_points]):
        is_member = clusters == cluster
        empty = np.flatnonzero(is_member & ~has_points)
        candidates = np.flatnonzero(is_member & has_points)
        if not len(candidates):
            candidates = empty[:1]
        hosts[empty] = candidates[cdist(centers[empty], centers[candidates]).argmin(axis=1)]
    return hosts
