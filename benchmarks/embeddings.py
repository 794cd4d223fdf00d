"""The figures of docs/embeddings.md: k-means with many centres, beside faiss and SuperKMeans.

    python -m benchmarks.embeddings fit minilm:1024 glove:8192
    python -m benchmarks.embeddings chart minilm:1024 --output docs/images/embeddings.png

A case is NAME:K, for the file NAME.npy in the folder `--data`. On one thread the clock is the
processor's, which other programs disturb less; on more it is the wall's. Every time includes one
assignment of all the rows. faiss's own OpenBLAS mistakes new processors for old ones: set
OPENBLAS_CORETYPE to SkylakeX or Haswell, as suits yours.
"""

import argparse
import json
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.array as da
import faiss
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from faiss.contrib.e_means import NumpyEmeans
from matplotlib.figure import Figure
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_limits

import daskclust
from daskclust.cluster import local_cluster
from daskclust.engine.samples.compressed import row_bytes

EFFORTS = [{"tol": 0.1}, {"tol": 0.02}, {}, {"n_init": 8}, {"n_init": 24}]


def timed(threads, call, *arguments, **options):
    clock = time.process_time if threads == 1 else time.perf_counter
    with threadpool_limits(threads), dask.config.set(scheduler="threads", num_workers=threads):
        began = clock()
        return call(*arguments, **options), clock() - began


def lazy(X):
    """X as a Dask array of 16 views. `from_array` would first copy it, which no peer has to do."""
    views = np.array_split(X, 16)
    return da.concatenate(
        [da.from_delayed(dask.delayed(view, pure=False), view.shape, X.dtype) for view in views]
    )


def ours(X, k, **options):
    model = daskclust.KMeans(k, **{"random_state": 0} | options).fit(lazy(X))
    return {
        "cost": model.inertia_,
        "lone": int((model.cluster_sizes_ < 2).sum()),
        "passes": model.n_passes_,
    }


def assigned(X, centers):
    squares, labels = faiss.knn(X, np.ascontiguousarray(centers, "f4"), 1)
    sizes = np.bincount(labels.ravel(), minlength=len(centers))
    return {"cost": squares.sum(dtype=float), "lone": int((sizes < 2).sum())}


def e_means(X, k):
    return assigned(X, NumpyEmeans(X.shape[1], k).train(X)[0])


def faiss_kmeans(X, k, **options):
    model = faiss.Kmeans(X.shape[1], k, **options)
    model.train(X)
    return assigned(X, model.centroids)


def super_kmeans(X, k, threads, **options):
    from superkmeans import SuperKMeans

    return assigned(X, SuperKMeans(k, X.shape[1], n_threads=threads, **options).train(X))


def fit(X, k, options):
    """The default fit against e-means."""
    mine, seconds = timed(options.threads, ours, X, k)
    peer, peer_seconds = timed(options.threads, e_means, X, k)
    return (
        f"{seconds:.2f} s against {peer_seconds:.2f} s: {peer_seconds / seconds:.2f}x the speed, "
        f"{mine['cost'] / peer['cost']:.4f} of the cost, {mine['passes']} passes; "
        f"{mine['lone']} clusters of under two rows against {peer['lone']}"
    )


def beyond(X, k, options):
    """`fit` with memory for one in `--share` of the rows: shuffled, and sorted by cluster."""
    peer, peer_seconds = timed(options.threads, e_means, X, k)
    labels = daskclust.KMeans(k, tol=0.1, random_state=0).fit_predict(X)
    orders = {
        "shuffled": np.random.default_rng(0).permutation(len(X)),
        "ordered": np.argsort(labels, kind="stable"),
    }
    memory = len(X) * row_bytes(X.shape[1]) // options.share
    results = []
    for name, order in orders.items():
        with dask.config.set({"daskclust.search-memory": memory}):
            mine, seconds = timed(options.threads, ours, X[order], k)
        results.append(
            f"{name} {peer_seconds / seconds:.2f}x the speed, "
            f"{mine['cost'] / peer['cost']:.4f} of the cost, {mine['passes']} passes"
        )
    return "; ".join(results)


def nearest(X, k, options):
    """nearest_clusters against faiss's exact search, for 8 of each row."""
    model = daskclust.KMeans(k, tol=0.1, random_state=0).fit(X)
    model.nearest_clusters(X[:100], 8)  # loads the kernels
    (labels, _), seconds = timed(options.threads, model.nearest_clusters, X, 8)
    (_, theirs), peer_seconds = timed(
        options.threads, faiss.knn, X, model.cluster_centers_.astype("f4"), 8
    )
    agreement = (labels == theirs).mean()
    return f"{peer_seconds / seconds:.2f}x the speed; {agreement:.4%} of the labels agree"


def batches(X, k, options):
    """30 calls of partial_fit against MiniBatchKMeans's: shuffled, and sorted by cluster."""
    whole = daskclust.KMeans(k, random_state=0).fit(X)
    results = []
    orders = {
        "shuffled": np.random.default_rng(0).permutation(len(X)),
        "ordered": np.argsort(whole.labels_),
    }
    for name, order in orders.items():
        for model in daskclust.KMeans(k, random_state=0), MiniBatchKMeans(k, random_state=0):
            seconds = sum(
                timed(options.threads, model.partial_fit, X[batch])[1]
                for batch in np.array_split(order, 30)
            )
            # Reading the centres takes in any rows that still wait.
            seconds += timed(options.threads, getattr, model, "cluster_centers_")[1]
            results.append(
                f"{name}, {type(model).__name__}: {seconds:.2f} s, "
                f"{-model.score(X) / whole.inertia_:.4f} of a whole fit's cost"
            )
    return "; ".join(results)


def cosine(X, k, options):
    """metric="cosine" against faiss's spherical k-means."""
    mine, seconds = timed(options.threads, ours, X, k, metric="cosine")
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    peer, peer_seconds = timed(options.threads, faiss_kmeans, unit, k, spherical=True)
    # Between unit vectors, a squared distance is twice 1 - cosine.
    cost = 2 * mine["cost"] / peer["cost"]
    return (
        f"{peer_seconds / seconds:.2f}x the speed, {cost:.4f} of the cost, {mine['passes']} passes"
    )


def predict(X, k, options):
    """predict against faiss's exact search."""
    model = daskclust.KMeans(k, tol=0.1, random_state=0).fit(X)
    labels, seconds = timed(options.threads, lambda: model.predict(lazy(X)).compute())
    (_, nearest), peer_seconds = timed(
        options.threads, faiss.knn, X, model.cluster_centers_.astype("f4"), 1
    )
    differ = np.flatnonzero(labels != nearest.ravel())
    centers = model.cluster_centers_
    mine = ((X[differ] - centers[labels[differ]]) ** 2).sum(axis=1)
    theirs = ((X[differ] - centers[nearest.ravel()[differ]]) ** 2).sum(axis=1)
    return (
        f"{seconds:.2f} s: {peer_seconds / seconds:.2f}x the speed; {len(differ)} labels differ, "
        f"and in float64 ours is the farther centre for {(mine > theirs).sum()}"
    )


def cores(X, k, options):
    """Two threads against one, by the wall's clock."""
    seconds = []
    for threads in (1, 2):
        began = time.perf_counter()
        timed(threads, ours, X, k)
        seconds.append(time.perf_counter() - began)
    return f"{seconds[0]:.2f} s on one, {seconds[1]:.2f} s on two: {seconds[0] / seconds[1]:.2f}x"


def workers(X, k, options):
    """Two workers against one, with memory for one in `--share` of `--rows` rows of Parquet."""
    seconds = []
    cores = sorted(os.sched_getaffinity(0))
    memory = {"daskclust.search-memory": options.rows * row_bytes(X.shape[1]) // options.share}
    with grown_parquet(X, options.rows) as folder, dask.config.set(memory):
        for count in (1, 2):
            for thread in psutil.Process().threads():
                os.sched_setaffinity(thread.id, cores[:count])
            with local_cluster(count, threads=1), dask.config.set(num_workers=count):
                for _ in range(2):  # the first loads the kernels
                    began = time.perf_counter()
                    daskclust.KMeans(k, random_state=0).fit(daskclust.read(folder))
                seconds.append(time.perf_counter() - began)
    return f"{seconds[0]:.1f} s on one, {seconds[1]:.1f} s on two: {seconds[0] / seconds[1]:.2f}x"


@contextmanager
def grown_parquet(X, n_rows, size=50_000):
    """A temporary folder of rows that are drawn from X and blurred."""
    rng = np.random.default_rng(0)
    blur = 0.5 * X[::10].std()
    with tempfile.TemporaryDirectory() as folder:
        for part in range(n_rows // size):
            drawn = X[rng.integers(len(X), size=size)]
            rows = drawn + blur * rng.standard_normal(drawn.shape, "f4")
            vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
            pq.write_table(
                pa.table({"vector": vectors}), f"{folder}/{part:04}.parquet", use_dictionary=False
            )
        yield folder


def large(X, k, options):
    """`--rows` rows of Parquet, grown from X, on two workers of 3 GB, by the processor's clock."""

    def used():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    with grown_parquet(X, options.rows) as folder:
        with local_cluster(2, threads=1, memory_limit="3GB") as client:
            used_before = used()
            began = time.perf_counter()
            model = daskclust.KMeans(k, random_state=0).fit(daskclust.read(folder))
            seconds = used() - used_before
            wall = time.perf_counter() - began
            peak = max(client.run(_peak_megabytes).values())
        _, saving = timed(1, model.save, f"{folder}/model.json")
        _, loading = timed(1, daskclust.load, f"{folder}/model.json")
    sample = X[:50_000]
    _, sample_seconds = timed(1, assigned, sample, model.cluster_centers_)
    faiss_seconds = sample_seconds * model.n_rows_ / len(sample)
    return (
        f"{seconds:.0f} s ({wall:.0f} s of the wall's): "
        f"{seconds / faiss_seconds:.2f} of faiss's assignments, {model.n_passes_} passes, "
        f"{(model.cluster_sizes_ < 2).sum()} clusters of under two rows; "
        f"at most {peak} MB on a worker and {_peak_megabytes()} MB on the driver; "
        f"save {saving:.1f} s, load {loading:.1f} s"
    )


def _peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) // 1024


def chart(X, k, options):
    """Cost against time: our efforts, and the peers at their defaults."""
    threads = options.threads
    peers = {
        "faiss e-means": timed(threads, e_means, X, k),
        "faiss Kmeans": timed(threads, faiss_kmeans, X, k),
        "SuperKMeans, flat": timed(
            threads, super_kmeans, X, k, threads, hierarchical=False, sampling_fraction=1.0
        ),
        "SuperKMeans, default": timed(threads, super_kmeans, X, k, threads),
    }
    mine = {}
    for effort in EFFORTS:
        name = ", ".join(f"{parameter}={value}" for parameter, value in effort.items())
        mine[name or "default"] = timed(threads, ours, X, k, **effort)
    unit = peers["faiss e-means"][0]["cost"]
    points = {
        name: (round(seconds, 2), round(found["cost"] / unit, 4))
        for name, (found, seconds) in (mine | peers).items()
    }
    noun = "threads" if threads > 1 else "thread"
    title = f"{len(X):,} × {X.shape[1]}, k={k:,}, on {threads} {noun}"
    draw(points, list(mine), title, options.output)
    return json.dumps(points)


def draw(points, mine, title, output):
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    our_points = np.array([points[name] for name in mine])
    peer_points = np.array([points[name] for name in points if name not in mine])
    axes.plot(*our_points.T, "o-", color="C0", label="daskclust")
    axes.plot(*peer_points.T, "s", color="C1", label="peers")
    for name, point in points.items():
        place = (
            {"xytext": (-2, -13), "ha": "right"}
            if name in mine
            else {"xytext": (0, 7), "ha": "center"}
        )
        axes.annotate(name, point, textcoords="offset points", fontsize=8, **place)
    axes.set(xscale="log", xlabel="seconds", ylabel="cost, as a share of e-means's", title=title)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.12)
    axes.legend()
    figure.savefig(output, dpi=110)


def main():
    parts = {
        part.__name__: part
        for part in (fit, beyond, nearest, batches, cosine, predict, cores, workers, large, chart)
    }
    listing = "\n".join(f"  {name:8} {part.__doc__}" for name, part in parts.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("cases", nargs="+", metavar="NAME:K")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/daskclust-data")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--share", type=int, default=12)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--output", default="embeddings.png")
    options = parser.parse_args()
    for k in (128, 300):  # loads the kernels
        ours(np.random.default_rng(0).standard_normal((8000, 64), "f4"), k)
    for case in options.cases:
        name, k = case.split(":")
        X = np.load(options.data / f"{name}.npy").astype("f4", copy=False)
        print(f"{name}, k={k}: {parts[options.part](X, int(k), options)}", flush=True)


if __name__ == "__main__":
    main()
