"""How compact clusters are, and how far apart. Distances are Euclidean, in the data's units."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.samples.priority import Sample
from daskclust.execution.chunks import CHUNK_VALUES, Chunk
from daskclust.maths.records import Array, sum_by
from daskclust.metrics.labelled import LabelledPasses
from daskclust.model.checks import draw_seed

# The silhouette holds this many MiB of distances in memory at a time.
WORKING_MEMORY = 64


def calinski_harabasz_score(X: Any, labels: Any, *, feature_dim: str | None = None) -> float:
    """The variance between clusters over that within them. Higher is better. Exact, in one pass.

    Parameters
    ----------
    X : array, DataFrame or xarray object
        The rows.
    labels : array of shape (n_rows,)
        Lazy or not, matched by position. Rows with a negative label are left out.
    feature_dim : str, optional
        Of a DataArray, the dimension that holds the columns.

    Returns
    -------
    score : float
    """
    clusters = _summarise_clusters(LabelledPasses(X, labels, feature_dim))
    if not clusters.within:
        return 1.0
    n_rows = clusters.sizes.sum()
    k = len(clusters.labels)
    steps = clusters.means - np.average(clusters.means, axis=0, weights=clusters.sizes)
    between = clusters.sizes @ (steps**2).sum(axis=1)
    return float(between * (n_rows - k) / (clusters.within * (k - 1)))


def davies_bouldin_score(X: Any, labels: Any, *, feature_dim: str | None = None) -> float:
    """The mean ratio of spread to distance, between each cluster and the most similar one.

    Lower is better. Exact, in two passes.

    Parameters
    ----------
    X, labels, feature_dim
        As for `calinski_harabasz_score`.

    Returns
    -------
    score : float
    """
    rows = LabelledPasses(X, labels, feature_dim)
    clusters = _summarise_clusters(rows)
    spreads = rows.reduce(_distance_sums, clusters) / clusters.sizes
    k = len(clusters.labels)
    # The k × k table of ratios is made in parts, none much larger than a chunk.
    n_parts = min(k, 1 + k * k // CHUNK_VALUES)
    worst_ratios = []
    for part in np.array_split(np.arange(k), n_parts):
        distances = cdist(clusters.means[part], clusters.means)
        # A cluster is not compared with itself, nor with one that has the same mean.
        distances[distances == 0] = np.inf
        ratios = (spreads[part, None] + spreads) / distances
        worst_ratios.append(ratios.max(axis=1))
    return float(np.concatenate(worst_ratios).mean())


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    sample_size: int = 10_000,
    random_state: Any = 0,
    feature_dim: str | None = None,
) -> float:
    """How much nearer a row is to its own cluster than to the next, on average: from -1 to 1.

    Higher is better. It needs the distance between every two rows, so it is taken on a uniform
    sample, drawn in two passes.

    Parameters
    ----------
    X, labels, feature_dim
        As for `calinski_harabasz_score`.
    sample_size : int, default=10_000
        With no more labelled rows than this, the score is exact.
    random_state : int, RandomState, Generator or None, default=0
        One seed draws the same rows under any chunking.

    Returns
    -------
    score : float
    """
    import sklearn
    from sklearn.metrics import silhouette_score as exact_score

    if not isinstance(sample_size, int | np.integer) or sample_size < 3:
        raise ValueError(f"sample_size must be a whole number of at least 3; got {sample_size!r}.")
    seed = draw_seed(random_state)
    rows = LabelledPasses(X, labels, feature_dim)
    # The first pass checks the labels, and gives the rows the numbers by which they are drawn.
    _summarise_clusters(rows)
    sample = rows.reduce(_sample_chunk, seed, sample_size)
    sample_labels = sample.weights
    if not 1 < len(np.unique(sample_labels)) < len(sample):
        raise ValueError(
            f"The {len(sample):,} sampled rows fall in one cluster, or each in its own. "
            "Raise sample_size."
        )
    # The rows are centred, since scikit-learn's distances lose digits under a large offset.
    values = sample.values.astype(float)
    with sklearn.config_context(working_memory=WORKING_MEMORY):
        return float(exact_score(values - values.mean(axis=0), sample_labels))


@dataclass(frozen=True)
class _Clusters:
    """The clusters of some rows. Those of two sets of rows can be added.

    Attributes
    ----------
    labels, sizes : ndarray of shape (k,)
        The labels are in rising order.
    means : ndarray of shape (k, n_columns)
    within : float
        The sum of the rows' squared distances from their clusters' means.
    """

    labels: Array
    sizes: Array
    means: Array
    within: float

    @classmethod
    def of_groups(cls, labels: Array, sizes: Array, means: Array, within: float) -> Self:
        """Join the groups of rows that have the same label. A group may be a single row."""
        distinct, firsts, cluster_of_group = np.unique(
            labels, return_index=True, return_inverse=True
        )
        totals = np.bincount(cluster_of_group, sizes)
        # Steps are measured from one of the cluster's own groups, so an offset loses no digits.
        origins = means[firsts].astype(float)
        steps = means - origins[cluster_of_group]
        shifts = sum_by(cluster_of_group, steps, weights=sizes) / totals[:, None]
        steps -= shifts[cluster_of_group]
        between_groups = sizes @ np.einsum("ia,ia->i", steps, steps)
        return cls(distinct, totals, origins + shifts, within + between_groups)

    def __add__(self, other: Self) -> Self:
        return self.of_groups(
            labels=np.concatenate([self.labels, other.labels]),
            sizes=np.concatenate([self.sizes, other.sizes]),
            means=np.concatenate([self.means, other.means]),
            within=self.within + other.within,
        )


def _summarise_clusters(rows: LabelledPasses) -> _Clusters:
    """Make one pass, and refuse labels for which no score is defined."""
    clusters = rows.reduce(_clusters_of_chunk)
    k = 0 if clusters is None else len(clusters.labels)
    n_rows = 0 if clusters is None else int(clusters.sizes.sum())
    if not 1 < k < n_rows:
        raise ValueError(
            "The score needs at least 2 clusters, and more rows than clusters. "
            f"The labels that are not negative put {n_rows:,} rows in {k:,}."
        )
    return clusters


def _clusters_of_chunk(chunk: Chunk, positions: Array) -> _Clusters:
    labels = chunk.weights_at(positions)
    return _Clusters.of_groups(labels, np.ones(len(positions)), chunk.values[positions], 0.0)


def _distance_sums(chunk: Chunk, positions: Array, clusters: _Clusters) -> Array:
    """For each cluster, the sum of its rows' distances from its mean."""
    cluster_of_row = np.searchsorted(clusters.labels, chunk.weights_at(positions))
    distances = np.linalg.norm(chunk.values[positions] - clusters.means[cluster_of_row], axis=1)
    return np.bincount(cluster_of_row, distances, len(clusters.labels))


def _sample_chunk(chunk: Chunk, positions: Array, seed: int, size: int) -> Sample:
    return Sample.of(chunk, positions, np.ones(len(positions)), seed, size)
