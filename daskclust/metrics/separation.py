"""How compact clusters are, and how far apart. Distances are Euclidean, in the units of the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from daskclust.engine.samples.priority import Sample
from daskclust.execution.chunks import CHUNK_VALUES, Chunk
from daskclust.maths.records import Array, sum_by
from daskclust.metrics.labelled import LabelledRows
from daskclust.model.checks import draw_seed


def calinski_harabasz_score(X: Any, labels: Any, *, feature_dim: str | None = None) -> float:
    """The variance between clusters over that within them. Higher is better. Exact, in one pass.

    Parameters
    ----------
    X : array, DataFrame or xarray object
    labels : array of shape (n_rows,)
        Lazy or not, matched by position. Rows with a negative label are left out.
    feature_dim : str, optional
        Of a DataArray, the dimension that holds the columns.

    Returns
    -------
    score : float
    """
    clusters = _clusters(LabelledRows(X, labels, feature_dim))
    n, k = clusters.sizes.sum(), len(clusters.labels)
    steps = clusters.means - np.average(clusters.means, axis=0, weights=clusters.sizes)
    between = clusters.sizes @ (steps**2).sum(axis=1)
    return float(between * (n - k) / (clusters.within * (k - 1))) if clusters.within else 1.0


def davies_bouldin_score(X: Any, labels: Any, *, feature_dim: str | None = None) -> float:
    """The mean ratio of spread to distance, between each cluster and the most similar one. Lower is better.

    Exact, in two passes.

    Parameters
    ----------
    X, labels, feature_dim
        As for `calinski_harabasz_score`.

    Returns
    -------
    score : float
    """
    rows = LabelledRows(X, labels, feature_dim)
    clusters = _clusters(rows)
    spreads, k = rows.reduce(_distance_sums, clusters) / clusters.sizes, len(clusters.labels)
    worst = []
    for some in np.array_split(np.arange(k), min(k, 1 + k * k // CHUNK_VALUES)):
        distances = cdist(clusters.means[some], clusters.means)
        distances[distances == 0] = np.inf
        worst.append(((spreads[some, None] + spreads) / distances).max(axis=1))
    return float(np.concatenate(worst).mean())


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    sample_size: int = 10_000,
    random_state: Any = 0,
    feature_dim: str | None = None,
) -> float:
    """How much nearer a row is to its own cluster than to the next, on average: from -1 to 1. Higher is better.

    It needs the distance between every two rows, so it is taken on a uniform sample, drawn in two passes.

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
    seed, rows = draw_seed(random_state), LabelledRows(X, labels, feature_dim)
    _clusters(rows)  # checks the labels, and gives the rows the numbers by which they are drawn
    sample = rows.reduce(_sample, seed, sample_size)
    if not 1 < len(np.unique(sample.weights)) < len(sample):
        raise ValueError(
            f"The {len(sample):,} sampled rows fall in one cluster, or each in its own. Raise sample_size."
        )
    values = sample.values.astype(float)
    with sklearn.config_context(working_memory=64):  # MiB of distances at a time
        return float(exact_score(values - values.mean(axis=0), sample.weights))


@dataclass(frozen=True)
class _Clusters:
    labels: Array  # ascending
    sizes: Array
    means: Array
    within: float  # the sum of squared distances from the means

    @classmethod
    def of(cls, labels: Array, values: Array, sizes: Array, within: float = 0.0) -> "_Clusters":
        """Group `values`, each of which is the mean of so many rows."""
        labels, first, group = np.unique(labels, return_index=True, return_inverse=True)
        totals, origins = np.bincount(group, sizes), values[first].astype(float)
        # Steps are measured from one of the cluster's own rows, so that an offset loses no digits.
        steps = values - origins[group]
        shifts = sum_by(group, steps, weights=sizes) / totals[:, None]
        steps -= shifts[group]
        return cls(
            labels, totals, origins + shifts, within + sizes @ np.einsum("ia,ia->i", steps, steps)
        )

    def __add__(self, other: "_Clusters") -> "_Clusters":
        pairs = (self.labels, other.labels), (self.means, other.means), (self.sizes, other.sizes)
        labels, means, sizes = map(np.concatenate, pairs)
        return self.of(labels, means, sizes, self.within + other.within)


def _clusters(rows: LabelledRows) -> _Clusters:
    found = rows.reduce(_chunk_clusters)
    k, n = (0, 0) if found is None else (len(found.labels), int(found.sizes.sum()))
    if not 1 < k < n:
        raise ValueError(
            f"The score needs at least 2 clusters, and more rows than clusters. The labels that are not negative "
            f"put {n:,} rows in {k:,}."
        )
    return found


def _chunk_clusters(chunk: Chunk, at: Array) -> _Clusters:
    return _Clusters.of(chunk.weights_at(at), chunk.values[at], np.ones(len(at)))


def _distance_sums(chunk: Chunk, at: Array, clusters: _Clusters) -> Array:
    group = np.searchsorted(clusters.labels, chunk.weights_at(at))
    distances = np.linalg.norm(chunk.values[at] - clusters.means[group], axis=1)
    return np.bincount(group, distances, len(clusters.labels))


def _sample(chunk: Chunk, at: Array, seed: int, size: int) -> Sample:
    return Sample.of(chunk, at, np.ones(len(at)), seed, size)
