"""Large fits, and the figures from which to size a cluster. They take long, and much disk."""

import pickle
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy.spatial.distance import cdist

from benchmarks.contenders import our_fit
from benchmarks.data import planted
from benchmarks.lab import Lab, peak_memory
from benchmarks.objectives import Fit
from benchmarks.passes import from_disk
from benchmarks.report import Row, figure, mebibytes
from benchmarks.steps import OURS

# At 10 columns, these rows are just too many for two chunks to share a task.
CHUNK_ROWS = 60_000


def in_order(lab: Lab) -> Iterator[Row]:
    path = lab.scratch / "rows.npy"
    n = lab.rows(100_000_000)
    truth = planted(path, n, 10, 5, shuffle=False)
    fit = lab.run(OURS, 2, partial(from_disk, path, 5))
    peak = lab.run(OURS, 2, peak_memory)
    work = f"Default TCLUST fit, {n:,} × 10, stored cluster by cluster"
    yield Row(
        work,
        2,
        f"{figure(fit.seconds)} s",
        notes=f"{path.stat().st_size / 1e9:.1f} GB of NPY; two threads",
    )
    yield Row("Passes", 2, str(fit.passes), target="at most 3", met=fit.passes <= 3)
    yield Row("Peak memory", 2, mebibytes(peak), target="1,536 MiB", met=peak <= 1.5 * 2**30)
    yield _recovery(fit, truth)


def billion(lab: Lab) -> Iterator[Row]:
    """A billion rows, with enough columns to outgrow this machine's memory."""
    path = lab.scratch / "rows.npy"
    n = lab.rows(10**9)
    memory = psutil.virtual_memory().total
    p = int(1.1 * memory / 4e9) + 1
    truth = planted(path, n, p, 5, dtype="float32")
    fit, driver, workers = lab.once(2, partial(_on_cluster, path))
    gigabytes = path.stat().st_size / 1e9
    notes = f"{gigabytes:.1f} GB of NPY on a machine with {memory / 1e9:.1f} GB; two workers"
    yield Row(
        f"Default TCLUST fit, {n:,} × {p} float32", 2, f"{figure(fit.seconds)} s", notes=notes
    )
    yield Row("Passes", 2, str(fit.passes))
    yield Row("Peak memory of a worker", 2, mebibytes(workers), target="2 GB", met=workers <= 2e9)
    yield Row("Peak memory of the driver and scheduler", 2, mebibytes(driver))
    yield _recovery(fit, truth)


def _on_cluster(path: Path) -> tuple[Fit, int, int]:
    from daskclust.cluster import local_cluster

    with local_cluster(2, "2GB", threads=1) as client:
        before = set(client.nthreads())
        fit = from_disk(path, 5)
        peaks = client.run(peak_memory)
    if set(peaks) != before:
        raise RuntimeError("A worker was restarted, and its peak memory is lost.")
    return fit, peak_memory(), max(peaks.values())


def _recovery(fit: Fit, truth: Any) -> Row:
    error = float(cdist(truth.centers, fit.centers).min(axis=1).max())
    work = "Largest distance from a planted centre to a fitted one"
    notes = "standard deviations are near 1"
    return Row(work, 2, f"{error:.2g}", target="below 0.05", met=error < 0.05, notes=notes)


def scheduler(lab: Lab) -> Iterator[Row]:
    n_chunks = 16 if lab.quick else 1000
    notes = f"{n_chunks:,} chunks of {CHUNK_ROWS:,} × 10, one task each; k=5"
    for method, name in [("KMeans", "k-means"), ("TCLUST", "TCLUST")]:
        seconds = lab.once(2, partial(_driver_seconds, method, n_chunks))
        work = f"{name}: processor time of the scheduler and driver, for each chunk of a pass"
        yield Row(work, 2, f"{figure(seconds / n_chunks * 1e3)} ms", notes=notes)
        sent, each, last = lab.once(2, partial(_traffic, method, n_chunks))
        yield Row(f"{name}: graph sent, for each chunk of a pass", 2, f"{sent / n_chunks:,.0f} B")
        yield Row(f"{name}: returned by each chunk", 2, f"{each / n_chunks:,.0f} B")
        yield Row(f"{name}: returned to the driver by a pass", 2, f"{last:,} B")


@cache
def _cloud() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((CHUNK_ROWS, 10))


def _chunk(block_id: tuple[int, int]) -> np.ndarray:
    return _cloud() * (1 + block_id[0] * 1e-5)  # quick to make, and no two rows tie


def _steps(method: str, n_chunks: int, steps: int) -> Fit:
    import dask.array as da

    X = da.map_blocks(_chunk, chunks=((CHUNK_ROWS,) * n_chunks, (10,)), meta=np.empty((0, 0)))
    return our_fit(X, 5, method, init=_cloud()[:5], max_iter=steps, tol=0)


def _driver_seconds(method: str, n_chunks: int) -> float:
    """The processor time of a pass in this process, which holds the driver and the scheduler."""
    from daskclust.cluster import local_cluster

    with local_cluster(2, threads=1):
        _steps(method, 8, 1)
        began = time.process_time()
        passes = _steps(method, n_chunks, 3).passes
        return (time.process_time() - began) / passes


def _traffic(method: str, n_chunks: int) -> tuple[int, int, int]:
    """The pickled sizes of the last pass's graph, of all its chunks' results, and of their sum."""
    from dask.callbacks import Callback

    graphs: list[Any] = []
    sizes: dict[Any, int] = {}

    def start(graph: Any) -> None:
        graphs[:] = [dict(graph)]
        sizes.clear()

    def note(key: Any, result: Any, *_: Any) -> None:
        sizes[key] = len(pickle.dumps(result))

    with Callback(start=start, posttask=note):
        _steps(method, n_chunks, 2)
    each = sum(size for key, size in sizes.items() if key[0].startswith("pass-"))
    return len(pickle.dumps(graphs[0])), each, list(sizes.values())[-1]
