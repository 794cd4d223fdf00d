"""Each library's fit of the rows in a file: so many steps from a start, or else its default fit.

Loading is never timed. Imports are local, so that a contender's process holds no other's thread
pool.
"""

import json
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import in_memory
from benchmarks.objectives import Fit


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    # A fit that stops at max_iter warns of it.
    with warnings.catch_warnings(action="ignore"):
        call(*arguments, **options)
    return time.perf_counter() - began


def compile_kernels() -> None:
    import daskclust

    for dtype in (np.float32, np.float64):
        X = np.random.default_rng(0).standard_normal((300, 2), dtype)
        for model in (
            daskclust.KMeans(2),
            daskclust.TCLUST(2),
            daskclust.TCLUST(2, assignment="soft"),
        ):
            model.fit(X)


def ours(
    path: Path,
    k: int,
    start: Fit | None = None,
    steps: int = 0,
    *,
    method: str = "TCLUST",
    on_disk: bool = False,
    **parameters: Any,
) -> Fit:
    import daskclust

    X = daskclust.read(str(path)) if on_disk else in_memory(path)
    if start is not None:
        parameters |= {"init": start.centers, "max_iter": steps, "tol": 0, "scale": None}
        if start.covariances is not None and method == "TCLUST":
            parameters["init"] = _as_tclust(start)
    return our_fit(X, k, method, **parameters)


def _as_tclust(start: Fit) -> Any:
    """A fitted TCLUST with these parameters. Models are frozen, so it is loaded from a file."""
    import daskclust

    assert start.weights is not None and start.covariances is not None
    k = len(start.centers)
    document = {
        "format": "daskclust-model",
        "version": 3,
        "method": "tclust",
        "columns": None,
        "scale": None,
        "parameters": {"n_clusters": k, "scale": None},
        "cluster_centers": start.centers.tolist(),
        "weights": start.weights.tolist(),
        "covariances": start.covariances.tolist(),
        "cluster_sizes": [1] * k,
        "n_rows": k,
        "converged": True,
        "unconstrained_ratio": 1.0,
        "n_skipped": 0,
        "n_iter": 0,
        "n_passes": 0,
        "n_trimmed": 0,
        "threshold": 0,
        "log_likelihood": 0,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        path.write_text(json.dumps(document))
        return daskclust.load(path)


def our_fit(
    X: Any, k: int, method: str = "TCLUST", random_state: int = 0, **parameters: Any
) -> Fit:
    import daskclust

    model = getattr(daskclust, method)(k, random_state=random_state, **parameters)
    seconds = timed(model.fit, X)
    return Fit(
        model.cluster_centers_,
        weights=getattr(model, "weights_", None),
        covariances=getattr(model, "covariances_", None),
        seconds=seconds,
        steps=model.n_iter_,
        passes=model.n_passes_,
    )


def scikit_learn(
    path: Path, k: int, start: Fit | None = None, steps: int = 0, home: str = "sklearn"
) -> Fit:
    X = np.load(path)
    options = {}
    if start is not None:
        options = {"init": start.centers.astype(X.dtype), "n_init": 1, "max_iter": steps, "tol": 0}
    model = import_module(f"{home}.cluster").KMeans(k, random_state=0, **options)
    seconds = timed(model.fit, X)
    return Fit(model.cluster_centers_, seconds=seconds, steps=model.n_iter_)


def intelex(path: Path, k: int, start: Fit | None = None, steps: int = 0) -> Fit:
    return scikit_learn(path, k, start, steps, "sklearnex")


def faiss(path: Path, k: int, start: Fit | None = None, steps: int = 0) -> Fit:
    X = np.load(path)
    options = {}
    if start is not None:
        # By default faiss trains on 256 rows a centre, but a step is timed on all of them.
        options = {"niter": steps, "max_points_per_centroid": len(X), "min_points_per_centroid": 1}
    model = import_module("faiss").Kmeans(X.shape[1], k, **options)
    seconds = timed(model.train, X, init_centroids=start.centers.astype(X.dtype) if start else None)
    if start is None:
        # The others' fits end with every row's label.
        seconds += timed(model.assign, X)
    return Fit(model.centroids, seconds=seconds, steps=len(model.obj))


def dask_ml(path: Path, k: int) -> Fit:
    model = import_module("dask_ml.cluster").KMeans(k, random_state=0)
    seconds = timed(model.fit, in_memory(path))
    return Fit(model.cluster_centers_, seconds=seconds, steps=model.n_iter_)


def gaussian_mixture(path: Path, k: int, start: Fit, steps: int) -> Fit:
    model = import_module("sklearn.mixture").GaussianMixture(
        k,
        max_iter=steps,
        tol=0,
        reg_covar=0,
        weights_init=start.weights,
        means_init=start.centers,
        precisions_init=np.linalg.inv(start.covariances),
    )
    seconds = timed(model.fit, np.load(path))
    return Fit(model.means_, model.weights_, model.covariances_, seconds, model.n_iter_)


def r_tclust(path: Path, k: int, start: Fit | None = None, steps: int = 0, *, rscript: Path) -> Fit:
    """With alpha=0.05 and a ratio of 12, the defaults of both. R starts from labels."""
    X = np.load(path)
    rows_file = path.with_suffix(".rows")
    labels_file = path.with_suffix(".labels")
    result_file = path.with_suffix(".result")
    X.T.tofile(rows_file)
    if start is not None:
        _r_labels(X, start.centers).tofile(labels_file)
    script = Path(__file__).with_name("tclust.R")
    arguments = [rscript, script, *X.shape, k, steps, rows_file, labels_file, result_file]
    subprocess.run(list(map(str, arguments)), check=True)
    return _r_fit(np.fromfile(result_file), p=X.shape[1])


def _r_labels(X: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Each row's nearest centre, counted from 1, or 0 for the farthest 5% of the rows."""
    squares = np.column_stack([((X - center) ** 2).sum(axis=1) for center in centers])
    nearest = squares.min(axis=1)
    return np.where(nearest > np.quantile(nearest, 0.95), 0.0, squares.argmin(axis=1) + 1.0)


def _r_fit(values: np.ndarray, p: int) -> Fit:
    """The fit in the numbers that tclust.R wrote. It states its own number of clusters."""
    seconds = float(values[0])
    steps = int(values[1])
    k = int(values[2])
    weights, centers, covariances = np.split(values[3:], [k, k * (1 + p)])
    return Fit(centers.reshape(k, p), weights, covariances.reshape(k, p, p), seconds, steps)
