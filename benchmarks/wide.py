"""The figures of docs/covariances.md: the kinds of covariance, and rows with gaps.

Everything runs on one thread and is timed by the processor's clock, beside its peer in the same run.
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
    """The difference between a short fit and a long one from the same start, over the steps between them."""
    fits = [[timed(make(max_iter=each).fit, X) for each in (1, 1 + steps)] for _ in range(rounds)]
    (first, short), (last, long) = (
        min(each, key=lambda fit: fit[1]) for each in zip(*fits, strict=True)
    )
    return (long - short) / (last.n_iter_ - first.n_iter_)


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
            a, b = step_seconds(ours, X, 8), step_seconds(theirs, X, rounds=2)
            yield f"{kind}, p={p}, k={k}: {a / n * 1e9:,.0f} ns a row, {b / a:.1f}× GaussianMixture's speed"


def sweep_cost(X, centers, **kind):
    """The seconds a row and the peak bytes of scoring, trimming and summing, without the update's fixed cost."""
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
    """Time and memory against the number of columns, and a low-rank step beside a full one. k=20."""
    for kind in {"covariance": "diag"}, LOWRANK:
        for p in 200, 2000:
            X, centers = cloud(10_000, p, 20, np.float32)
            sweep_cost(X[:50], centers, **kind)  # loads the kernels
            seconds, peak = sweep_cost(X, centers, **kind)
            yield f"{kind['covariance']}, p={p}: {seconds * 1e6:.1f} µs a row, {peak / 2**20:.1f} MiB"
    X, centers = cloud(4000, 768, 20, np.float32)
    full, low = (sweep_cost(X, centers, **kind)[0] for kind in ({}, LOWRANK))
    yield f"p=768: {full * 1e6:.0f} µs a row with full covariances, {low * 1e6:.0f} with rank 8: {full / low:.0f}×"


def memory(_):
    """A default fit of 1M × 768 float32 from a file. Run it by itself, since the peak is the process's."""
    (n, p, k, rank), rng = (1_000_000, 768, 20, 8), np.random.default_rng(0)
    axes, centers, truth = rng.normal(size=(k, rank, p)) / 3, rng.normal(size=(k, p)) / 3, []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (n, p)}
            )
            for _ in range(n // 5000):
                y, X = rng.integers(-1, k, size=5000), rng.standard_normal((5000, p), np.float32)
                for j in range(k):
                    X[y == j] += centers[j] + rng.normal(size=((y == j).sum(), rank)) @ axes[j]
                X[y < 0] *= 3
                file.write(X)
                truth.append(y)
        with dask.config.set(scheduler="threads", num_workers=2):
            model, seconds = timed(
                TCLUST(k, max_ratio=1e3, random_state=0, **LOWRANK).fit, read(path)
            )
            index = adjusted_rand_score(np.concatenate(truth), model.labels_.compute())
    yield f"{peak_memory() / 2**30:.2f} GiB, {seconds:.0f} s, {model.n_passes_} passes, adjusted Rand index {index:.3f}"


def gaps(_):
    """Planted clusters with 30% of their cells missing, and a step with gaps in a tenth of the rows. p=10, k=5."""
    rng = np.random.default_rng(0)
    X, y, truth = make_contaminated(100_000, 10, 5, 0.05, random_state=0)
    X, y = da.compute(X, y)
    gappy = np.where(rng.random(X.shape) < 0.3, np.nan, X)
    lacking = np.isnan(gappy).sum(axis=1)
    for name, rows in ("complete", X), ("with gaps", gappy):
        model = TCLUST(5, missing="partial", random_state=0).fit(rows)
        order = np.linalg.norm(truth.centers[:, None] - model.cluster_centers_, axis=2).argmin(
            axis=1
        )
        volume = (
            np.trace(
                model.covariances_[order] @ np.linalg.inv(truth.covariances), axis1=1, axis2=2
            ).mean()
            / 10
        )
        yield (
            f"{name}: adjusted Rand index {adjusted_rand_score(y, model.labels_):.3f}, "
            f"{(model.labels_[y < 0] == -1).mean():.1%} of the noise trimmed, centres within "
            f"{np.abs(model.cluster_centers_[order] - truth.centers).max():.3f}, variances {volume:.3f} of the true"
        )
    for method in TCLUST, TrimmedKMeans:
        trimmed = method(5, alpha=0.1, missing="partial", random_state=0).fit(gappy).labels_ == -1
        shares = ", ".join(
            f"{trimmed[(y >= 0) & (lacking == each)].mean():.1%}" for each in range(8)
        )
        yield f"{method.__name__}, alpha=0.1: good rows trimmed, by missing cells from 0 to 7: {shares}"
    X, centers = cloud(1_000_000, 10, 5)
    gappy = np.where((rng.random(X.shape) < 0.3) & (rng.random((len(X), 1)) < 0.1), np.nan, X)
    for method in TCLUST, TrimmedKMeans, KMeans:
        plain = step_seconds(stepper(centers, method), X, 8)
        same, partly = (
            step_seconds(stepper(centers, method, missing="partial"), each, 8)
            for each in (X, gappy)
        )
        yield f"{method.__name__} step: {same / plain:.2f}× on complete data, {partly / plain:.2f}× with gaps"


def clouds(options):
    """ndvi, whose cloudy cells are missing: the cells that a pixel has, beside skipping and filling by the mean."""
    data = np.load(options.reference / "real" / "ndvi.npz")
    X, y = np.where(data["cloud"], np.nan, data["X"].astype("f4")), data["y"]
    seen = X[
        :, ~data["cloud"].all(axis=0)
    ]  # skipping and filling can do nothing with a date that is all cloud
    ways = {
        "partial": X,
        "skip": seen,
        "raise": np.where(np.isnan(seen), np.nanmean(seen, axis=0), seen),
    }
    for name, method in (
        ("KMeans", KMeans),
        ("TCLUST", TCLUST),
        ("rank 8", partial(TCLUST, **LOWRANK)),
    ):
        for missing, rows in ways.items():
            if missing == "skip" and np.isnan(rows).any(axis=1).all():
                yield f"{name}, skip: no pixel is left"
                continue
            fits = [
                method(5, missing=missing, random_state=seed).fit(rows).labels_ for seed in range(3)
            ]
            index = np.mean([adjusted_rand_score(y[y >= 0], each[y >= 0]) for each in fits])
            way = "filled by the mean" if missing == "raise" else missing
            yield f"{name}, {way}: {(fits[0] != -2).sum():,} pixels labelled, adjusted Rand index {index:.3f}"


def real(options):
    """Agreement with the data's own classes. Rows that a method trims count as one more cluster."""
    sys.path.append(str(options.reference / "real"))
    import real_data

    folder, pines = options.reference / "tclust" / "data", real_data.load("pines")
    lg5 = (
        np.loadtxt(folder / f"LG5data{end}.csv", delimiter=",", skiprows=1)
        for end in ("", ".labels")
    )
    sets = {
        "LG5data": (*lg5, 2, 0.1),
        "pines": (*(pines[each][pines["y"] >= 0] for each in "Xy"), 8, 0.05),
    }
    if options.fashion_labels:
        sets["fashion"] = (
            real_data.vectors("fashion")[-10_000:],
            np.load(options.fashion_labels),
            8,
            0.05,
        )
    for name, (X, y, rank, alpha) in sets.items():
        k = len(np.unique(y)) - (name == "LG5data")  # whose noise has a label
        ours = partial(TCLUST, k, alpha=alpha, random_state=0)
        methods = {"KMeans": KMeans(k, random_state=0)}
        matrices = X.shape[1] <= 200  # on fashion they take many minutes
        methods |= {
            kind: ours(covariance=kind) for kind in ("spherical", "diag", "tied")[: 2 + matrices]
        }
        methods["lowrank"] = ours(covariance="lowrank", rank=rank)
        for kind in ("diag", "full")[: 1 + matrices]:
            methods[f"GaussianMixture, {kind}"] = GaussianMixture(
                k, covariance_type=kind, random_state=0
            )
        for method, model in methods.items():
            labels, seconds = timed(
                model.fit_predict, X.astype(float) if "Gaussian" in method else X
            )
            yield f"{name}, {method}: adjusted Rand index {adjusted_rand_score(y, labels):.3f}, {seconds:.1f} s"
        if options.rscript:
            yield f"{name}, rlg: {rlg(options, X, y, k, rank, alpha)}"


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
    warnings.simplefilter(
        "ignore", UserWarning
    )  # the fits that time a step are cut short, on data with no clusters
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for name in options.suites:
            print(f"\n{name}", flush=True)
            for line in SUITES[name](options):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
