"""Data, counters and comparisons that the tests of the core share."""

import json
from contextlib import contextmanager
from functools import partial
from math import ceil
from typing import ClassVar
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskclust import TCLUST, KMeans, TrimmedKMeans, load

strict = pytest.mark.filterwarnings("error::RuntimeWarning")

METHODS = {
    "kmeans": KMeans,
    "trimmed": TrimmedKMeans,
    "tclust": TCLUST,
    "soft": partial(TCLUST, assignment="soft"),
    "deter": partial(TCLUST, restriction="deter"),
}
TRIMMING = [name for name in METHODS if name != "kmeans"]


def each_method(names=METHODS):
    return pytest.mark.parametrize("method", [METHODS[name] for name in names], ids=list(names))


three_methods = each_method(["kmeans", "trimmed", "tclust"])


def quick(method, k=3, **parameters):
    """An estimator with a short, seeded search."""
    return method(k, **{"n_init": 4, "random_state": 0} | parameters)


def blobs(n=600, p=2, k=3, gap=12.0, noise=0.0, seed=0, shuffle=True):
    """Rows from k unequal, tilted Gaussians and a share of noise; and the true centres.

    The centres lie about `gap` apart along a line, and the largest cluster is the first.
    """
    rng = np.random.default_rng(seed)
    signs = (-1.0) ** np.arange(p)
    centers = rng.normal(size=(k, p)) + gap * np.arange(k)[:, None] * signs / np.sqrt(p)
    n_noise = round(n * noise)
    shares = np.arange(2 * k, k, -1)
    edges = np.round(np.cumsum([0, *shares]) / shares.sum() * (n - n_noise)).astype(int)
    parts = []
    for center, size in zip(centers, np.diff(edges), strict=True):
        round_rows = rng.normal(size=(size, p))
        tilt = np.eye(p) + rng.normal(size=(p, p)) * 0.3 / np.sqrt(p)
        parts.append(center + round_rows @ tilt)
    parts.append(rng.uniform(-2 * k * gap, 2 * k * gap, (n_noise, p)))
    X = np.concatenate(parts)
    if shuffle:
        X = rng.permutation(X)
    return X, centers


def column(*values, dtype=float):
    return np.array(values, dtype)[:, None]


def chunked(X, rows):
    return da.from_array(X, chunks=(rows, -1))


def sorted_centers(model):
    return np.sort(model.cluster_centers_.ravel()).tolist()


class Counted:
    """`array` is X in equal chunks, and `reads` says how often each of them was loaded."""

    # The counts are kept outside the graph, since Dask may copy that.
    _reads: ClassVar[dict] = {}

    def __init__(self, X, n_chunks):
        token = uuid4().hex
        self.reads = self._reads[token] = np.zeros(n_chunks, int)
        array = chunked(X, ceil(len(X) / n_chunks))
        self.array = array.map_blocks(self._load, token, meta=X[:0], name=f"counted-{token}")

    @classmethod
    def _load(cls, block, token, block_id=None):
        cls._reads[token][block_id[0]] += 1
        return block


@contextmanager
def no_computing():
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        yield


def objective(model):
    return model.log_likelihood_ if isinstance(model, TCLUST) else -model.inertia_


def assert_same_fit(a, b, rtol=1e-9):
    assert_array_equal(np.asarray(a.labels_).ravel(), np.asarray(b.labels_).ravel())
    assert_allclose(a.cluster_centers_, b.cluster_centers_, rtol=rtol, atol=rtol)
    assert_allclose(objective(a), objective(b), rtol=rtol)


def assert_figures_belong(model, X, sample_weight=None, rtol=1e-9):
    """Every reported figure is what the oracle makes of the parameters and all the rows."""
    alpha = getattr(model, "alpha", 0)
    soft = getattr(model, "assignment", "") == "soft"
    expected = oracle.assign(X, oracle.of(model), alpha, sample_weight, soft)
    assert_array_equal(np.asarray(model.labels_), expected.labels)
    assert_allclose(objective(model), expected.objective, rtol=rtol)
    sizes = [expected.kept[expected.labels == j].sum() for j in range(model.n_clusters)]
    assert_allclose(model.cluster_sizes_, sizes, rtol=rtol)
    if hasattr(model, "alpha"):
        assert model.n_trimmed_ == (expected.labels == -1).sum()
        assert_allclose(model.threshold_, expected.threshold, rtol=rtol)


def r_results(reference, name):
    return json.loads((reference / "tclust" / f"{name}.json").read_text())


def r_data(reference, name):
    return pd.read_csv(reference / "tclust" / "data" / f"{name}.csv", dtype=float).to_numpy()


def model_holding(folder, centers, weights=None, covariances=None):
    """Load a model.json into which these parameters were written."""
    k, p = np.shape(centers)
    path = folder / "given.json"
    X, start = blobs(20 * k, p, k)
    method = TrimmedKMeans if covariances is None else TCLUST
    method(k, init=start, max_iter=1, scale=None).fit(X).save(path)

    document = json.loads(path.read_text())
    document["cluster_centers"] = np.asarray(centers).tolist()
    if covariances is not None:
        document["weights"] = np.asarray(weights).tolist()
        document["covariances"] = np.asarray(covariances).tolist()
    path.write_text(json.dumps(document))
    return load(path)
