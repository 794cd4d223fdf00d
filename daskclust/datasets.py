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

# A chunk has this many bytes, unless the caller chooses its rows.
_CHUNK_BYTES = 32 * 2**20

# A cluster's standard deviations are at least this.
_LEAST_SPREAD = 0.6

# They are at most this, so that their squared ratio is within TCLUST's default max_ratio.
_MOST_SPREAD = 1.5

# The largest cluster has this many times the rows of the smallest.
_SIZE_RATIO = 3

# The noise reaches this far beyond the outermost centres.
_NOISE_BORDER = 15.0

# A cluster's rows lie about √p standard deviations from its centre. Noise stays this many further.
_NOISE_CLEARANCE = 3

# Each chunk has two streams of random numbers, so that its labels can be made without its rows.
_ROWS_STREAM = 0
_ORDER_STREAM = 1


@dataclass(frozen=True)
class Truth:
    """The parameters that planted data was drawn from, largest cluster first.

    Attributes
    ----------
    centers : ndarray of shape (n_clusters, n_features)
        The mean of each Gaussian.
    covariances : ndarray of shape (n_clusters, n_features, n_features)
        The covariance of each Gaussian.
    sizes : ndarray of shape (n_clusters,)
        The exact number of rows in each cluster.
    n_noise : int
        The exact number of noise rows.

    Examples
    --------
    >>> from daskclust.datasets import make_contaminated
    >>> truth = make_contaminated(1000, 2, 2, random_state=0).truth
    >>> truth.centers.shape, truth.weights.round(2).tolist()
    ((2, 2), [0.75, 0.25])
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
    """Lazy rows, their lazy true labels (-1 for noise), and the parameters behind them.

    Examples
    --------
    >>> from daskclust.datasets import make_contaminated
    >>> data = make_contaminated(1000, 2, 3, random_state=0)
    >>> data.X.shape, int((data.labels == -1).sum())
    ((1000, 2), 50)
    """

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
    n_rows : int
        The number of rows, noise included.
    n_features : int
        The number of columns.
    n_clusters : int
        The number of clusters. The largest cluster has three times the rows of the smallest.
    noise : float
        The share of rows spread evenly over a box around the clusters. None falls inside a
        cluster.
    separation : float
        The distance between the two closest centres. Standard deviations lie between 0.6
        and 1.5.
    shuffle : bool
        If false, rows are stored cluster by cluster, and the noise comes last.
    dtype : {"float64", "float32"}
        The type of the cells.
    chunk_rows : int, optional
        Rows in a chunk; by default, as many as fill 32 MiB. The rows depend on it, and the truth
        does not.
    random_state : int, optional
        The seed.

    Returns
    -------
    X : dask array of shape (n_rows, n_features)
        The rows.
    labels : dask array of shape (n_rows,)
        Each row's true cluster, or -1 for noise.
    truth : Truth
        The parameters that the rows were drawn from.

    Examples
    --------
    >>> from daskclust.datasets import make_contaminated
    >>> X, labels, truth = make_contaminated(1000, 2, 3, noise=0.1, random_state=0)
    >>> truth.sizes.tolist(), truth.n_noise
    ([449, 301, 150], 100)
    """
    dtype = np.dtype(dtype)
    _check_counts(
        n_rows=n_rows, n_features=n_features, n_clusters=n_clusters, chunk_rows=chunk_rows
    )
    _check_settings(noise, separation, dtype)
    n_noise = round(n_rows * noise)
    n_clean = n_rows - n_noise
    if n_clean < n_clusters:
        problem = f"{n_clean} clean rows cannot fill {n_clusters} clusters: raise "
        raise ValueError(Message(problem, Parameter("n_rows"), "."))

    rng = np.random.default_rng(random_state)
    centers = _draw_centers(rng, n_clusters, n_features, separation)
    factors = _draw_factors(rng, n_clusters, n_features)
    truth = Truth(centers, factors.mT @ factors, _unequal_sizes(n_clean, n_clusters), n_noise)

    if chunk_rows is None:
        chunk_rows = max(1, _CHUNK_BYTES // (n_features * dtype.itemsize))
    recipe = _Recipe(
        centers=centers,
        factors=factors,
        group_sizes=(*truth.sizes.tolist(), n_noise),
        chunk_rows=chunk_rows,
        shuffle=shuffle,
        dtype=dtype,
        seed=int(rng.integers(2**63)),
    )
    chunks = da.core.normalize_chunks((chunk_rows, -1), (n_rows, n_features))
    X = da.map_blocks(
        _rows, recipe=recipe, chunks=chunks, dtype=dtype, meta=np.empty((0, 0), dtype)
    )
    labels = da.map_blocks(
        _labels, recipe=recipe, chunks=chunks[:1], dtype=np.int32, meta=np.empty(0, np.int32)
    )
    return Contaminated(X, labels, truth)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(Message(Parameter(name), f" must be at least 1, not {count}."))


def _check_settings(noise: float, separation: float, dtype: np.dtype) -> None:
    if not 0 <= noise < 1:
        problem = f" must be at least 0 and below 1, not {noise}."
        raise ValueError(Message(Parameter("noise"), problem))
    if not 0 < separation < math.inf:
        problem = f" must be a positive number, not {separation}."
        raise ValueError(Message(Parameter("separation"), problem))
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")


def _draw_centers(rng: np.random.Generator, k: int, p: int, separation: float) -> np.ndarray:
    """Draw k centres around the origin, of which the closest two are `separation` apart.

    Points are drawn from a cube with room to spare, and one is kept if no earlier one lies within
    a distance of 1.
    """
    side = 2 * k ** (1 / p)
    centers = rng.uniform(0, side, (1, p))
    closest = math.inf
    while len(centers) < k:
        candidate = rng.uniform(0, side, p)
        distance = np.linalg.norm(centers - candidate, axis=1).min()
        if distance >= 1:
            centers = np.vstack([centers, candidate])
            closest = min(closest, distance)
    return (centers - centers.mean(axis=0)) * (separation / closest)


def _draw_factors(rng: np.random.Generator, k: int, p: int) -> np.ndarray:
    """Draw a matrix F for each cluster, whose covariance is then FᵀF."""
    rotations = np.linalg.qr(rng.standard_normal((k, p, p))).Q
    spreads = rng.uniform(_LEAST_SPREAD, _MOST_SPREAD, (k, p, 1))
    return spreads * rotations


def _unequal_sizes(n: int, k: int) -> np.ndarray:
    """Divide n rows among k clusters, in evenly falling shares. Each gets at least one."""
    cumulative = np.cumsum(np.linspace(_SIZE_RATIO, 1, k))
    bounds = np.round(cumulative / cumulative[-1] * (n - k)).astype(np.int64)
    sizes = 1 + np.diff(bounds, prepend=0)
    return np.sort(sizes)[::-1].copy()


@dataclass(frozen=True, repr=False)
class _Recipe:
    """All that a task needs to make any chunk. The groups are the clusters, and then the noise."""

    centers: np.ndarray
    factors: np.ndarray
    group_sizes: tuple[int, ...]
    chunk_rows: int
    shuffle: bool
    dtype: np.dtype
    seed: int

    def counts(self, chunk: int) -> np.ndarray:
        """How many of a chunk's rows belong to each group."""
        first_row = chunk * self.chunk_rows
        return self._counts_before(first_row + self.chunk_rows) - self._counts_before(first_row)

    def _counts_before(self, row: int) -> np.ndarray:
        """How many of the rows before this one belong to each group."""
        in_later_groups = sum(self.group_sizes)
        unassigned = min(row, in_later_groups)
        counts = []
        for size in self.group_sizes:
            if self.shuffle:
                count = unassigned * size // max(in_later_groups, 1)
            else:
                count = min(unassigned, size)
            counts.append(count)
            unassigned -= count
            in_later_groups -= size
        return np.array(counts)

    def arrange(self, chunk: int, grouped: np.ndarray) -> np.ndarray:
        """Put a chunk's rows, or its labels, in their final order."""
        if not self.shuffle:
            return grouped
        rng = np.random.default_rng([self.seed, chunk, _ORDER_STREAM])
        return grouped.take(rng.permutation(len(grouped)), axis=0)


def _labels(recipe: _Recipe, block_id: tuple[int]) -> np.ndarray:
    chunk = block_id[0]
    group_labels = np.array([*range(len(recipe.centers)), -1], np.int32)
    return recipe.arrange(chunk, group_labels.repeat(recipe.counts(chunk)))


def _rows(recipe: _Recipe, block_id: tuple[int, int]) -> np.ndarray:
    chunk = block_id[0]
    dtype = recipe.dtype
    rng = np.random.default_rng([recipe.seed, chunk, _ROWS_STREAM])
    counts = recipe.counts(chunk)
    rows = np.empty((counts.sum(), recipe.centers.shape[1]), dtype)
    # The groups are views, so to fill them fills the rows.
    *clusters, noise = np.split(rows, counts.cumsum()[:-1])
    for cluster, center, factor in zip(clusters, recipe.centers, recipe.factors, strict=True):
        standard = rng.standard_normal(cluster.shape, dtype)
        np.matmul(standard, factor.astype(dtype), out=cluster)
        cluster += center.astype(dtype)
    _fill_with_noise(rng, noise, recipe.centers)
    return recipe.arrange(chunk, rows)


def _fill_with_noise(rng: np.random.Generator, noise: np.ndarray, centers: np.ndarray) -> None:
    """Draw uniform rows, and draw again those that a cluster could have produced."""
    p = centers.shape[1]
    reach = _MOST_SPREAD * (math.sqrt(p) + _NOISE_CLEARANCE)
    low = centers.min(axis=0) - _NOISE_BORDER
    high = centers.max(axis=0) + _NOISE_BORDER
    tree = KDTree(centers)
    pending = np.arange(len(noise))
    while len(pending):
        drawn = rng.uniform(low, high, (len(pending), p))
        noise[pending] = drawn
        distances, _ = tree.query(drawn, distance_upper_bound=reach)
        pending = pending[distances < reach]
