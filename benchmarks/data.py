"""The data, which every contender reads from the same file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.objectives import Fit


def planted(path: Path, n: int, p: int, k: int, noise: float = 0.05, **options: Any) -> Any:
    """Write planted clusters to an NPY file, chunk by chunk, and return the truth behind them."""
    import dask

    from daskclust.datasets import make_contaminated

    X, _, truth = make_contaminated(n, p, k, noise, random_state=0, **options)
    offset = np.lib.format.open_memmap(path, "w+", X.dtype, X.shape).offset
    offsets = (offset + np.cumsum([0, *X.chunks[0][:-1]]) * p * X.dtype.itemsize).tolist()
    writes = zip(X.to_delayed().ravel(), offsets, strict=True)
    dask.compute([dask.delayed(_write)(path, *write) for write in writes], num_workers=2)
    return truth


def _write(path: Path, block: np.ndarray, offset: int) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(block)


def overlapping(
    path: Path, n: int, p: int, k: int, dtype: str = "float64", noise: float = 0.05
) -> Fit:
    """Write one Gaussian cloud amid wider noise, and return a start with centres equally far out.

    With no clusters to find, no method converges within the steps that are timed, and no bound can
    skip a cluster.
    """
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), np.dtype(dtype))
    X[k:][rng.random(n - k) < noise] *= 5
    np.save(path, X)
    centers = X[:k] * (np.sqrt(p) / np.linalg.norm(X[:k], axis=1, keepdims=True))
    return Fit(centers.astype(float), np.full(k, 1 / k), np.tile(np.eye(p), (k, 1, 1)))


def unequal_blobs(path: Path, n: int, p: int, k: int) -> Fit:
    """Write float32 unit blobs whose sizes differ widely, and return their centres."""
    rng = np.random.default_rng(0)
    centers = rng.uniform(-10, 10, (k, p)).astype(np.float32)
    labels = rng.choice(k, n, p=rng.dirichlet(np.ones(k)))
    np.save(path, centers[labels] + rng.standard_normal((n, p), np.float32))
    return Fit(centers.astype(float))


def in_memory(path: Path) -> Any:
    """The file's rows as a Dask array held in memory, in at least 8 chunks of at most 32 MiB."""
    import dask.array as da

    X = np.load(path)
    n_chunks = max(8, math.ceil(X.nbytes / 2**25))
    return da.from_array(X, (math.ceil(len(X) / n_chunks), -1), name=False)
