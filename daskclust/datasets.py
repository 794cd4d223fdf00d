"""Planted clusters amid noise, made chunk by chunk, for trying the methods at any size."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike
from scipy.spatial import KDTree

from daskclust.common.messages import Message, Parameter

__all__ = ["Contaminated", "Truth", "make_contaminated"]

_CHUNK_BYTES = 32 * 2**20
_SPREADS = (
    0.6,
    1.5,
)  # standard deviations: their squared ratio is within TCLUST's default max_ratio
_MARGIN = 15.0  # how far the noise reaches beyond the outermost centres


@dataclass(frozen=True)
class Truth:
    """The parameters that planted data was drawn from, largest cluster first.

    Attributes
    ----------
    centers : ndarray of shape (n_clusters, n_features)
    covariances : ndarray of shape (n_clusters, n_features, n_features)
    sizes : ndarray of shape (n_clusters,)
        The exact number of rows in each cluster.
    n_noise : int
        The exact number of noise rows.
    """

    centers: np.ndarray
    covariances: np.ndarray
    sizes: np.ndarray
    n_noise: int

    @property
    def weights(self) -> np.ndarray:
        """Each cluster's share of the rows that are not noise."""
        return self.sizes / self.sizes.sum()


class Contaminated(NamedTuple):
    """Lazy rows, their lazy true labels (-1 for noise), and the parameters behind them."""

    X: da.Array
    labels: da.Array
    truth: Truth


def make_contaminated(
    n_rows: int,
    n_features: int,
    n_clusters: int,
    noise: float = 0.05,
    *,
    separation: float = 15.0,
    shuffle: bool = True,
    dtype: DTypeLike = "float64",
    chunk_rows: int | None = None,
    random_state: int | None = None,
) -> Contaminated:
    """Make Gaussian clusters of unequal sizes and different covariances, amid uniform noise.

    Nothing is computed until a chunk is needed, and a chunk is the same every time it is made.

    Parameters
    ----------
    n_rows, n_features, n_clusters : int
        The largest cluster has three times the rows of the smallest.
    noise : float
        The share of rows spread evenly over a box around the clusters. None falls inside a cluster.
    separation : float
        The distance between the two closest centres. Standard deviations lie between 0.6 and 1.5.
    shuffle : bool
        If false, rows are stored cluster by cluster, and the noise comes last.
    dtype : {"float64", "float32"}
    chunk_rows : int, optional
        Rows in a chunk; by default, as many as fill 32 MiB. The rows depend on it, the truth does not.
    random_state : int, optional

    Returns
    -------
    X : dask array of shape (n_rows, n_features)
    labels : dask array of shape (n_rows,)
    truth : Truth

    Examples
    --------
    >>> X, labels, truth = make_contaminated(1000, 2, 3, noise=0.1, random_state=0)
    >>> truth.sizes.tolist(), truth.n_noise
    ([450, 300, 150], 100)
    """
    dtype = np.dtype(dtype)
    counts = {
        "n_rows": n_rows,
        "n_features": n_features,
        "n_clusters": n_clusters,
        "chunk_rows": chunk_rows,
    }
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(Message(Parameter(name), f" must be at least 1, not {count}."))
    if not 0 <= noise < 1:
        raise ValueError(
            Message(Parameter("noise"), f" must be at least 0 and below 1, not {noise}.")
        )
    if not 0 < separation < math.inf:
        raise ValueError(
            Message(Parameter("separation"), f" must be a positive number, not {separation}.")
        )
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")
    n_noise = round(n_rows * noise)
    if n_rows - n_noise < n_clusters:
        problem = f"{n_rows - n_noise} clean rows cannot fill {n_clusters} clusters: raise "
        raise ValueError(Message(problem, Parameter("n_rows"), "."))

    rng = np.random.default_rng(random_state)
    centers = _place_centers(rng, n_clusters, n_features, separation)
    rotations = np.linalg.qr(rng.standard_normal((n_clusters, n_features, n_features))).Q
    factors = rng.uniform(*_SPREADS, (n_clusters, n_features, 1)) * rotations
    truth = Truth(
        centers, factors.mT @ factors, _unequal_sizes(n_rows - n_noise, n_clusters), n_noise
    )

    chunk_rows = chunk_rows or max(1, _CHUNK_BYTES // (n_features * dtype.itemsize))
    sizes = (*truth.sizes.tolist(), n_noise)
    plan = _Plan(centers, factors, sizes, chunk_rows, shuffle, dtype, seed=int(rng.integers(2**63)))
    chunks = da.core.normalize_chunks((chunk_rows, -1), (n_rows, n_features))
    X = da.map_blocks(_rows, plan=plan, chunks=chunks, dtype=dtype, meta=np.empty((0, 0), dtype))
    labels = da.map_blocks(
        _labels, plan=plan, chunks=chunks[:1], dtype=np.int32, meta=np.empty(0, np.int32)
    )
    return Contaminated(X, labels, truth)


def _place_centers(rng: np.random.Generator, k: int, p: int, separation: float) -> np.ndarray:
    """Throw darts at a roomy cube, keep those that land apart, and scale the closest pair to `separation`."""
    side = 2 * k ** (1 / p)
    centers = rng.uniform(0, side, (1, p))
    closest = math.inf
    while len(centers) < k:
        dart = rng.uniform(0, side, p)
        distance = np.linalg.norm(centers - dart, axis=1).min()
        if distance >= 1:
            centers, closest = np.vstack([centers, dart]), min(closest, distance)
    return (centers - centers.mean(axis=0)) * (separation / closest)


def _unequal_sizes(n: int, k: int) -> np.ndarray:
    shares = np.cumsum(np.linspace(3, 1, k))
    bounds = np.round(shares / shares[-1] * (n - k)).astype(np.int64)
    return np.sort(1 + np.diff(bounds, prepend=0))[::-1].copy()


@dataclass(frozen=True, repr=False)
class _Plan:
    """All that a task needs to make any chunk. `sizes` ends with the number of noise rows."""

    centers: np.ndarray
    factors: np.ndarray
    sizes: tuple[int, ...]
    chunk_rows: int
    shuffle: bool
    dtype: np.dtype
    seed: int

    def counts(self, chunk: int) -> np.ndarray:
        """How many of a chunk's rows belong to each cluster, and to the noise."""
        start = chunk * self.chunk_rows
        return self._counts_before(start + self.chunk_rows) - self._counts_before(start)

    def _counts_before(self, row: int) -> np.ndarray:
        total = sum(self.sizes)
        row = min(row, total)
        counts = []
        for size in self.sizes:
            count = row * size // max(total, 1) if self.shuffle else min(row, size)
            counts.append(count)
            row, total = row - count, total - size
        return np.array(counts)

    def arrange(self, chunk: int, grouped: np.ndarray) -> np.ndarray:
        """Put a chunk's rows, or its labels, in their final order."""
        if not self.shuffle:
            return grouped
        return grouped.take(
            np.random.default_rng([self.seed, chunk, 1]).permutation(len(grouped)), axis=0
        )


def _labels(plan: _Plan, block_id: tuple[int]) -> np.ndarray:
    labels = np.array([*range(len(plan.centers)), -1], np.int32)
    return plan.arrange(block_id[0], labels.repeat(plan.counts(block_id[0])))


def _rows(plan: _Plan, block_id: tuple[int, int]) -> np.ndarray:
    chunk = block_id[0]
    rng = np.random.default_rng([plan.seed, chunk, 0])
    counts = plan.counts(chunk)
    rows = np.empty((counts.sum(), plan.centers.shape[1]), plan.dtype)
    *clusters, noise = np.split(rows, counts.cumsum()[:-1])
    for cluster, center, factor in zip(clusters, plan.centers, plan.factors, strict=True):
        np.matmul(
            rng.standard_normal(cluster.shape, plan.dtype), factor.astype(plan.dtype), out=cluster
        )
        cluster += center.astype(plan.dtype)
    _fill_with_noise(rng, noise, plan.centers)
    return plan.arrange(chunk, rows)


def _fill_with_noise(rng: np.random.Generator, noise: np.ndarray, centers: np.ndarray) -> None:
    """Draw uniform rows, again and again for those that a cluster could have produced."""
    p = centers.shape[1]
    reach = _SPREADS[1] * (math.sqrt(p) + 3)
    low, high = centers.min(axis=0) - _MARGIN, centers.max(axis=0) + _MARGIN
    tree = KDTree(centers)
    pending = np.arange(len(noise))
    while len(pending):
        noise[pending] = drawn = rng.uniform(low, high, (len(pending), p))
        pending = pending[tree.query(drawn, distance_upper_bound=reach)[0] < reach]
