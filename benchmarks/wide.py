"""The figures of docs/covariances.md: the kinds of covariance, and rows with gaps.

Everything runs on one thread and is timed by the processor's clock, in one run with its peer.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.lab import peak_memory
from daskclust import TCLUST, KMeans, TrimmedKMeans, read
from daskclust.datasets import make_contaminated
from daskclust.maths.records import Setting

LOWRANK = {"covariance": "lowrank", "rank": 8}
RLG = """
a <- commandArgs(TRUE); n <- as.integer(a[2:5]); set.seed(0)
x <- matrix(readBin(a[1], "double", n[1] * n[2]), n[1], byrow = TRUE)
few <- if (n[2] > 10) list(nstart = 3, nkeep = 1)  # in place of 500, which would take hours
given <- c(list(x, d = rep(n[4], n[3]), alpha = as.numeric(a[6])), few)
seconds <- system.time(fit <- do.call(tclust::rlg, given))[["user.self"]]
cat(seconds, fit$cluster)
"""


def timed(call, *arguments):
    began = time.process_time()
    return call(*arguments), time.process_time() - began


def step_seconds(make, X, steps=4, rounds=3):
    """A long fit less a short one from the same start, over the steps between them."""
    short_fits = []
    long_fits = []
    for _ in range(rounds):
        short_fits.append(timed(make(max_iter=1).fit, X))
        long_fits.append(timed(make(max_iter=1 + steps).fit, X))
    short, short_seconds = min(short_fits, key=lambda fit: fit[1])
    long, long_seconds = min(long_fits, key=lambda fit: fit[1])
    return (long_seconds - short_seconds) / (long.n_iter_ - short.n_iter_)


def cloud(n, p, k, dtype=float):
    """One Gaussian, in which no method converges soon, and k centres to start from."""
    X = np.random.default_rng(0).standard_normal((n, p), dtype)
    return X, X[:k] * (np.sqrt(p) / np.linalg.norm(X[:k], axis=1, keepdims=True))


def stepper(centers, method=TCLUST, **parameters):
    return partial(method, len(centers), init=centers, tol=0, scale=None, **parameters)


def mixture(_):
    """A step of soft assignment, beside one of GaussianMixture."""
    for n, p, k in (200_000, 10, 5), (50_000, 50, 10), (20_000, 200, 20):
        X, centers = cloud(n, p, k)
        for kind in "tied", "diag", "spherical":
            ours = stepper(centers, covariance=kind, alpha=0, assignment="soft", max_ratio=1e10)
            theirs = partial(
                GaussianMixture,
                k,
                covariance_type=kind,
                means_init=centers,
                init_params="random_from_data",
                tol=0,
            )
            seconds = step_seconds(ours, X, 8)
            peer_seconds = step_seconds(theirs, X, rounds=2)
            yield (
                f"{kind}, p={p}, k={k}: {seconds / n * 1e9:,.0f} ns a row, "
                f"{peer_seconds / seconds:.1f}× GaussianMixture's speed"
            )


def sweep_cost(X, centers, **kind):
    """The seconds a row and the peak bytes of scoring, trimming and summing, with no update."""
    family = TCLUST(**kind)._parameters().family(np.ones(X.shape[1]))
    models = family.from_centers(centers[None].astype(float), Setting(len(centers), 0.0, 12.0), X)
    band = (-np.inf, 0), (-np.inf, 0)
    sweep = partial(family.scorer(models, X.dtype).sweep, X, None, np.arange(len(X)), *band)
    tracemalloc.start()
    sweep()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return timed(sweep)[1] / len(X), peak


def growth(_):
    """Time and memory against the columns, and a low-rank step beside a full one, at k=20."""
    for kind in {"covariance": "diag"}, LOWRANK:
        for p in 200, 2000:
            X, centers = cloud(10_000, p, 20, np.float32)
            sweep_cost(X[:50], centers, **kind)  # loads the kernels
            seconds, peak = sweep_cost(X, centers, **kind)
            name = kind["covariance"]
            yield f"{name}, p={p}: {seconds * 1e6:.1f} µs a row, {peak / 2**20:.1f} MiB"
    X, centers = cloud(4000, 768, 20, np.float32)
    full, _ = sweep_cost(X, centers)
    low, _ = sweep_cost(X, centers, **LOWRANK)
    yield (
        f"p=768: {full * 1e6:.0f} µs a row with full covariances, "
        f"{low * 1e6:.0f} with rank 8: {full / low:.0f}×"
    )


def write_subspaces(path, n, p, k, rank, chunk_rows=5000):
    """Write float32 clusters that each have `rank` long axes, amid noise. Return the labels."""
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(k, rank, p)) / 3
    centers = rng.normal(size=(k, p)) / 3
    labels = []
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (n, p)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(n // chunk_rows):
            y = rng.integers(-1, k, size=chunk_rows)
            X = rng.standard_normal((chunk_rows, p), np.float32)
            for j in range(k):
                X[y == j] += centers[j] + rng.normal(size=((y == j).sum(), rank)) @ axes[j]
            X[y < 0] *= 3
            file.write(X)
            labels.append(y)
    return np.concatenate(labels)


def memory(_):
    """A default fit of 1M × 768 float32 from a file. Run it alone: the peak is the process's."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        truth = write_subspaces(path, n=1_000_000, p=768, k=20, rank=8)
        with dask.config.set(scheduler="threads", num_workers=2):
            model = TCLUST(20, max_ratio=1e3, random_state=0, **LOWRANK)
            _, seconds = timed(model.fit, read(path))
            index = adjusted_rand_score(truth, model.labels_.compute())
    yield (
        f"{peak_memory() / 2**30:.2f} GiB, {seconds:.0f} s, {model.n_passes_} passes, "
        f"adjusted Rand index {index:.3f}"
    )


def gaps(_):
    """Planted clusters with 30% of their cells missing, and the cost of a step. p=10, k=5."""
    rng = np.random.default_rng(0)
    X, y, truth = make_contaminated(100_000, 10, 5, 0.05, random_state=0)
    X, y = da.compute(X, y)
    incomplete = np.where(rng.random(X.shape) < 0.3, np.nan, X)
    yield f"complete: {recovery(X, y, truth)}"
    yield f"with gaps: {recovery(incomplete, y, truth)}"
    yield from good_rows_trimmed(incomplete, y)
    yield from cost_of_missing_cells(rng)


def recovery(X, y, truth):
    """How near a fit comes to the planted labels `y` and their parameters."""
    model = TCLUST(5, missing="partial", random_state=0).fit(X)
    distances = np.linalg.norm(truth.centers[:, None] - model.cluster_centers_, axis=2)
    order = distances.argmin(axis=1)
    error = np.abs(model.cluster_centers_[order] - truth.centers).max()
    ratios = model.covariances_[order] @ np.linalg.inv(truth.covariances)
    variance_ratio = np.trace(ratios, axis1=1, axis2=2).mean() / X.shape[1]
    return (
        f"adjusted Rand index {adjusted_rand_score(y, model.labels_):.3f}, "
        f"{(model.labels_[y < 0] == -1).mean():.1%} of the noise trimmed, "
        f"centres within {error:.3f}, variances {variance_ratio:.3f} of the true"
    )


def good_rows_trimmed(X, y):
    """Whether a row's missing cells change its chance of being trimmed."""
    n_missing = np.isnan(X).sum(axis=1)
    for method in TCLUST, TrimmedKMeans:
        trimmed = method(5, alpha=0.1, missing="partial", random_state=0).fit(X).labels_ == -1
        shares = [trimmed[(y >= 0) & (n_missing == count)].mean() for count in range(8)]
        yield (
            f"{method.__name__}, alpha=0.1: good rows trimmed, by missing cells from 0 to 7: "
            + ", ".join(f"{share:.1%}" for share in shares)
        )


def cost_of_missing_cells(rng):
    """A step with missing="partial", on complete rows and with cells missing in a tenth of them."""
    X, centers = cloud(1_000_000, 10, 5)
    is_missing = (rng.random(X.shape) < 0.3) & (rng.random((len(X), 1)) < 0.1)
    incomplete = np.where(is_missing, np.nan, X)
    for method in TCLUST, TrimmedKMeans, KMeans:
        plain = step_seconds(stepper(centers, method), X, 8)
        make = stepper(centers, method, missing="partial")
        on_complete = step_seconds(make, X, 8)
        on_incomplete = step_seconds(make, incomplete, 8)
        yield (
            f"{method.__name__} step: {on_complete / plain:.2f}× on complete data, "
            f"{on_incomplete / plain:.2f}× with gaps"
        )


def clouds(options):
    """ndvi, whose cloudy cells are missing: using the others, skipping, and filling by the mean."""
    data = np.load(options.reference / "real" / "ndvi.npz")
    X = np.where(data["cloud"], np.nan, data["X"].astype("f4"))
    y = data["y"]
    # Skipping and filling can do nothing with a date that is all cloud.
    seen = X[:, ~data["cloud"].all(axis=0)]
    ways = {
        "partial": X,
        "skip": seen,
        "raise": np.where(np.isnan(seen), np.nanmean(seen, axis=0), seen),
    }
    methods = {"KMeans": KMeans, "TCLUST": TCLUST, "rank 8": partial(TCLUST, **LOWRANK)}
    for name, method in methods.items():
        for missing, rows in ways.items():
            if missing == "skip" and np.isnan(rows).any(axis=1).all():
                yield f"{name}, skip: no pixel is left"
                continue
            fits = [
                method(5, missing=missing, random_state=seed).fit(rows).labels_ for seed in range(3)
            ]
            index = np.mean([adjusted_rand_score(y[y >= 0], labels[y >= 0]) for labels in fits])
            way = "filled by the mean" if missing == "raise" else missing
            n_labelled = (fits[0] != -2).sum()
            yield f"{name}, {way}: {n_labelled:,} pixels labelled, adjusted Rand index {index:.3f}"


class RealSet(NamedTuple):
    """Rows, their classes, and the parameters with which to fit them."""

    X: np.ndarray
    y: np.ndarray
    k: int
    rank: int
    alpha: float


def real_sets(options):
    sys.path.append(str(options.reference / "real"))
    import real_data

    folder = options.reference / "tclust" / "data"
    X = np.loadtxt(folder / "LG5data.csv", delimiter=",", skiprows=1)
    y = np.loadtxt(folder / "LG5data.labels.csv", delimiter=",", skiprows=1)
    # One of its labels marks the noise.
    sets = {"LG5data": RealSet(X, y, k=len(np.unique(y)) - 1, rank=2, alpha=0.1)}

    pines = real_data.load("pines")
    has_class = pines["y"] >= 0
    y = pines["y"][has_class]
    sets["pines"] = RealSet(pines["X"][has_class], y, k=len(np.unique(y)), rank=8, alpha=0.05)

    if options.fashion_labels:
        X = real_data.vectors("fashion")[-10_000:]
        y = np.load(options.fashion_labels)
        sets["fashion"] = RealSet(X, y, k=len(np.unique(y)), rank=8, alpha=0.05)
    return sets


def models_for(data):
    """The models to compare on a set, by name."""
    our_kinds = ["spherical", "diag"]
    peer_kinds = ["diag"]
    # With more columns, as on fashion, whole matrices take many minutes.
    if data.X.shape[1] <= 200:
        our_kinds.append("tied")
        peer_kinds.append("full")

    ours = partial(TCLUST, data.k, alpha=data.alpha, random_state=0)
    models = {"KMeans": KMeans(data.k, random_state=0)}
    for kind in our_kinds:
        models[kind] = ours(covariance=kind)
    models["lowrank"] = ours(covariance="lowrank", rank=data.rank)
    for kind in peer_kinds:
        mixture = GaussianMixture(data.k, covariance_type=kind, random_state=0)
        models[f"GaussianMixture, {kind}"] = mixture
    return models


def real(options):
    """Agreement with the data's own classes. Rows that a method trims count as one more cluster."""
    for name, data in real_sets(options).items():
        for method, model in models_for(data).items():
            X = data.X.astype(float) if isinstance(model, GaussianMixture) else data.X
            labels, seconds = timed(model.fit_predict, X)
            index = adjusted_rand_score(data.y, labels)
            yield f"{name}, {method}: adjusted Rand index {index:.3f}, {seconds:.1f} s"
        if options.rscript:
            yield f"{name}, rlg: {rlg(options, *data)}"


def rlg(options, X, y, k, rank, alpha):
    with tempfile.NamedTemporaryFile() as file:
        X.astype(float).tofile(file.name)
        command = [options.rscript, "-e", RLG, file.name, *map(str, (*X.shape, k, rank, alpha))]
        try:
            result = subprocess.run(
                command, capture_output=True, check=True, timeout=options.patience
            )
        except subprocess.TimeoutExpired:
            return f"not done after {options.patience} s"
    seconds, *labels = map(float, result.stdout.split())
    return f"adjusted Rand index {adjusted_rand_score(y, labels):.3f}, {seconds:.1f} s"


SUITES = {suite.__name__: suite for suite in (mixture, growth, memory, gaps, clouds, real)}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument(
        "--reference", type=Path, help="for clouds and real: the folder with real/ and tclust/"
    )
    parser.add_argument(
        "--fashion-labels", type=Path, help="an NPY file of the 10,000 test images' classes"
    )
    parser.add_argument("--rscript", type=Path, help="an Rscript that has the tclust package")
    parser.add_argument("--patience", type=int, default=600, help="seconds to wait for rlg")
    options = parser.parse_args()
    if {"clouds", "real"} & set(options.suites) and not options.reference:
        parser.error("clouds and real need --reference")
    # The fits that time a step are cut short, on data with no clusters, and warn of both.
    warnings.simplefilter("ignore", UserWarning)
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for name in options.suites:
            print(f"\n{name}", flush=True)
            for line in SUITES[name](options):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
