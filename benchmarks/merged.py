"""The figures of docs/merged.md: MergedTCLUST beside HDBSCAN, and beside methods that are told the true k.

Everything runs on one thread and is timed by the processor's clock.
"""

import argparse
import time
import warnings
from collections import defaultdict
from pathlib import Path
from runpy import run_path

import dask
import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from daskclust import TCLUST, KMeans, MergedTCLUST
from daskclust.datasets import make_contaminated

HDBSCAN_ROWS = 10_000  # its time grows much faster than the rows


def hdbscan(X, k, seed):
    """On a sample, with clusters of at least 1% as ours are. Other rows get no label, and are not judged."""
    rows = np.random.default_rng(seed).permutation(len(X))[:HDBSCAN_ROWS]
    size = max(len(rows) // 100, 10)
    return rows, HDBSCAN(size, min_samples=10, copy=True).fit_predict(X[rows])


METHODS = {
    "MergedTCLUST": lambda X, k, seed: (slice(None), MergedTCLUST(random_state=seed).fit_predict(X)),
    "HDBSCAN": hdbscan,
    "TCLUST, true k": lambda X, k, seed: (slice(None), TCLUST(k, alpha=0, random_state=seed).fit_predict(X)),
    "k-means, true k": lambda X, k, seed: (slice(None), KMeans(k, random_state=seed).fit_predict(X)),
}


def cytometry(reference, seed):
    load = run_path(str(reference / "real" / "real_data.py"))["load"]
    for name in ("cytof", "gvhd"):
        data = load(name, reference / "real")
        for sample in np.unique(data["sample"]):
            yield name, data["X"][data["sample"] == sample], data["y"][data["sample"] == sample]


def shapes(reference, seed, n=3000):
    random = np.random.default_rng(seed)
    y, normal = random.integers(3, size=n), random.normal(size=(n, 4))
    yield "moons", *make_moons(n, noise=0.07, random_state=seed)
    yield "rings", *make_circles(n, noise=0.05, factor=0.5, random_state=seed)
    yield "skewed", np.exp(0.6 * normal) + 7 * np.eye(4)[y], y
    yield "heavy-tailed", normal / np.sqrt(random.chisquare(3, (n, 1)) / 3) + 10 * np.eye(4)[y], y
    yield "one Gaussian", normal, 0 * y
    yield "10% noise", *(each.compute() for each in make_contaminated(n, 5, 4, 0.1, random_state=seed)[:2])
    for name in ("unbalance", "s2"):
        yield name, *(np.loadtxt(reference / "kmeans" / f"{name}.{part}.gz") for part in ("data", "labels0"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reference", type=Path, required=True, help="the folder that holds real/ and kmeans/"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--data", nargs="+", choices=["cytometry", "shapes"], default=["cytometry", "shapes"])
    options, results = parser.parse_args(), defaultdict(list)
    warnings.simplefilter("ignore")
    with threadpool_limits(1), dask.config.set(scheduler="sync", num_workers=1):
        for method in options.methods:  # compile
            for dtype in ("f4", "f8"):
                METHODS[method](make_moons(500, noise=0.1)[0].astype(dtype), 2, 0)
        for seed in options.seeds:
            for name, X, y in (
                each for data in options.data for each in globals()[data](options.reference, seed)
            ):
                k = len(np.unique(y[y >= 0]))
                for method in options.methods:
                    began = time.process_time()
                    rows, labels = METHODS[method](X, k, seed)
                    seconds, known = time.process_time() - began, y[rows] >= 0
                    index = adjusted_rand_score(y[rows][known], labels[known])
                    results[name, method].append((index, labels.max() + 1, k, seconds, len(labels)))
    print(
        "| Data | Method | Adjusted Rand index | By seed | Clusters | True | Seconds | Rows |\n"
        + "|---" * 8
        + "|"
    )
    for (name, method), found in results.items():
        index, clusters, k, seconds, rows = np.mean(found, axis=0)
        by_seed = ", ".join(
            f"{each:.3f}" for each in np.reshape(found, (len(options.seeds), -1, 5))[:, :, 0].mean(1)
        )
        print(
            f"| {name} | {method} | {index:.3f} | {by_seed} | {clusters:.1f} | {k:.1f} | {seconds:.2f} | {rows:,.0f} |"
        )


if __name__ == "__main__":
    main()
