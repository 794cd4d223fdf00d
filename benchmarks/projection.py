"""The figures of docs/merged.md on wide sparse rows, in processor time on one thread."""

import argparse
import time
from pathlib import Path

import dask
import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from benchmarks.lab import peak_memory
from daskclust import MergedTCLUST

N_TYPES = 9


def planted_cells(n=3774, p=16_791):
    """Negative binomial counts with uneven totals, and each row's type. The rarest has 2%."""
    rng = np.random.default_rng(0)
    rates = np.tile(rng.lognormal(0, 2.2, p), (N_TYPES, 1))
    for of_type in rates:
        of_type[rng.choice(p, 500, replace=False)] *= rng.lognormal(0.5, 1, 500)
    rates /= rates.sum(axis=1, keepdims=True)
    shares = 0.7 ** np.arange(N_TYPES)
    types = rng.choice(N_TYPES, n, p=shares / shares.sum())
    totals = rng.lognormal(7.8, 0.6, n)

    parts = []
    for start in range(0, n, 500):
        rows = slice(start, start + 500)
        means = rates[types[rows]] * totals[rows, None]
        parts.append(sparse.csr_array(rng.poisson(rng.gamma(3, means / 3)).astype(np.float32)))
    return sparse.vstack(parts), types


def timed_fit(X, metric):
    """The model, and a line that describes its fit."""
    began = time.process_time()
    model = MergedTCLUST(metric=metric, random_state=0).fit(X)
    seconds = time.process_time() - began
    line = (
        f"{X.shape[0]:,} × {X.shape[1]:,}, {metric}: {seconds:.1f} s, "
        f"{model.transformed_centers_.shape[1]} axes, {model.n_clusters_} clusters, "
        f"{model.n_trimmed_:,} trimmed"
    )
    return model, line


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.projection", description=__doc__)
    parser.add_argument("--tfidf", type=Path, help="a matrix that scipy.sparse.save_npz wrote")
    options = parser.parse_args()
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        timed_fit(planted_cells(200, 2000)[0], "cosine")  # This loads the kernels.
        if options.tfidf:
            _, line = timed_fit(sparse.load_npz(options.tfidf), "cosine")
            print(f"{line}, {peak_memory() / 2**30:.2f} GiB", flush=True)
        X, types = planted_cells()
        for metric in "cosine", "euclidean":
            model, line = timed_fit(X, metric)
            print(f"{line}, adjusted Rand index {adjusted_rand_score(types, model.labels_):.3f}")


if __name__ == "__main__":
    main()
