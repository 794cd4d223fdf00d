"""Time each public method of a fitted model beside its peer, at a small and a large size.

Run it as ``python -m benchmarks.calls``, or with some words that the wanted rows contain. Calls are
warm, run on one thread, take turns with their peer, and are timed by the processor. The peer of
`nearest_clusters` is faiss; without it, those rows have no ratio.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle
from typing import Any, NamedTuple

import dask
import numpy as np
from sklearn import cluster, mixture
from threadpoolctl import threadpool_limits

from daskclust import TCLUST, KMeans, MergedTCLUST

# A call and its peer take this many turns, and the fastest of each counts.
TURNS = 3
# A turn repeats its call for at least this many seconds.
TURN_SECONDS = 0.03
# Models are fitted on this many rows.
FITTED_ROWS = 5000
# An update sees this many different batches, one after another.
N_BATCHES = 8

Call = Callable[[], Any]


class Shape(NamedTuple):
    """The columns and the clusters of some data."""

    p: int
    k: int
    dtype: type = np.float64


TABLE = Shape(p=16, k=10)
EMBEDDINGS = Shape(p=384, k=100, dtype=np.float32)
INDEX = Shape(p=128, k=1024, dtype=np.float32)


class Race(NamedTuple):
    """One row of the table. `prepare` fits the models, and returns our call and the peer's."""

    name: str
    shape: Shape
    n_rows: int
    prepare: Callable[[Shape, int], tuple[Call, Call | None]]

    @property
    def title(self) -> str:
        return f"{self.name}, {self.n_rows:,} × {self.shape.p}, k={self.shape.k}"


def true_centers(shape: Shape) -> np.ndarray:
    return 2 * np.random.default_rng(0).normal(size=(shape.k, shape.p))


def rows(shape: Shape, n_rows: int, seed: int = 2) -> np.ndarray:
    """Rows from round normal clusters."""
    rng = np.random.default_rng(seed)
    centers: np.ndarray = true_centers(shape).astype(shape.dtype)
    noise = rng.standard_normal((n_rows, shape.p), shape.dtype)
    return centers[rng.integers(shape.k, size=n_rows)] + noise


def fitted(estimator: Any, shape: Shape) -> Any:
    return estimator.fit(rows(shape, FITTED_ROWS, seed=1))


@cache
def kmeans_pair(shape: Shape) -> tuple[Any, Any]:
    start = true_centers(shape)
    ours = KMeans(shape.k, init=start, random_state=0)
    return fitted(ours, shape), fitted(cluster.KMeans(shape.k, init=start, n_init=1), shape)


@cache
def tclust_pair(shape: Shape) -> tuple[Any, Any]:
    start = true_centers(shape)
    ours = TCLUST(shape.k, init=start, random_state=0)
    peer = mixture.GaussianMixture(shape.k, means_init=start, random_state=0)
    return fitted(ours, shape), fitted(peer, shape)


@cache
def merged_pair(shape: Shape) -> tuple[Any, Any]:
    """The peer has a Gaussian for each cluster, where we have many components."""
    _, peer = tclust_pair(shape)
    return fitted(MergedTCLUST(n_init=1, random_state=0), shape), peer


def methods(
    pair: Callable[[Shape], tuple[Any, Any]], name: str, peer_name: str, shape: Shape, n_rows: int
) -> tuple[Call, Call]:
    ours, peer = pair(shape)
    X = rows(shape, n_rows)
    return partial(getattr(ours, name), X), partial(getattr(peer, peer_name), X)


def searches(n: int, shape: Shape, n_rows: int) -> tuple[Call, Call | None]:
    ours, _ = kmeans_pair(shape)
    X = rows(shape, n_rows)
    search = partial(ours.nearest_clusters, X, n)
    if find_spec("faiss") is None:
        return search, None
    import faiss

    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatL2(shape.p)
    index.add(ours.cluster_centers_.astype(np.float32))
    return search, partial(index.search, X, n)


def updates(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours = deepcopy(kmeans_pair(shape)[0])
    peer = cluster.MiniBatchKMeans(shape.k, init=true_centers(shape), n_init=1, random_state=0)
    peer.partial_fit(rows(shape, FITTED_ROWS, seed=1))
    batches = cycle(np.split(rows(shape, N_BATCHES * n_rows), N_BATCHES))
    return lambda: ours.partial_fit(next(batches)), lambda: peer.partial_fit(next(batches))


# Each of our methods, and the peer's that does most nearly the same work.
KMEANS_PEERS = {
    "predict": "predict",
    "score": "score",
    "transform": "transform",
    "score_samples": "transform",
    "label_table": "transform",
}
GAUSSIAN_PEERS = {
    "predict": "predict",
    "predict_proba": "predict_proba",
    "score": "score",
    "score_samples": "score_samples",
    "mahalanobis": "score_samples",
    "discriminant_factors": "predict_proba",
}
# These pick rows and explain them. Their peer only scores the rows, which they must do too.
PICKING_METHODS = ("outliers", "typical_rows", "digest")


def races() -> Iterator[Race]:
    for name, peer_name in KMEANS_PEERS.items():
        prepare = partial(methods, kmeans_pair, name, peer_name)
        for n_rows in (1, 100, 1000, 100_000):
            yield Race(f"KMeans.{name}", TABLE, n_rows, prepare)
        for n_rows in (1, 1000, 100_000):
            yield Race(f"KMeans.{name}", EMBEDDINGS, n_rows, prepare)
    for n in (1, 10, 256):
        for n_rows in (1, 5000):
            yield Race(f"KMeans.nearest_clusters(n={n})", INDEX, n_rows, partial(searches, n))
    for n_rows in (32, 1000, 50_000):
        yield Race("KMeans.partial_fit", TABLE, n_rows, updates)
    for estimator, pair in (("TCLUST", tclust_pair), ("MergedTCLUST", merged_pair)):
        for name, peer_name in GAUSSIAN_PEERS.items():
            prepare = partial(methods, pair, name, peer_name)
            # `score` would trim a single row, and have none left.
            for n_rows in (2, 20_000):
                yield Race(f"{estimator}.{name}", TABLE, n_rows, prepare)
    for name in PICKING_METHODS:
        prepare = partial(methods, tclust_pair, name, "score_samples")
        for n_rows in (1000, 100_000):
            yield Race(f"TCLUST.{name}", TABLE, n_rows, prepare)


def seconds_a_call(call: Call) -> float:
    began = time.process_time()
    n_calls = 0
    while time.process_time() - began < TURN_SECONDS:
        call()
        n_calls += 1
    return (time.process_time() - began) / n_calls


def fastest_turns(calls: list[Call]) -> list[float]:
    """The seconds of each call, after one that warms it."""
    for call in calls:
        call()
    turns = [[seconds_a_call(call) for call in calls] for _ in range(TURNS)]
    return np.min(turns, axis=0).tolist()


def table_row(race: Race) -> str:
    ours, peer = race.prepare(race.shape, race.n_rows)
    if peer is None:
        (seconds,) = fastest_turns([ours])
        return f"| {race.title} | {1000 * seconds:.3f} | | |"
    seconds, peer_seconds = fastest_turns([ours, peer])
    ratio = seconds / peer_seconds
    return f"| {race.title} | {1000 * seconds:.3f} | {1000 * peer_seconds:.3f} | {ratio:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calls", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows that contain one of these")
    words = parser.parse_args().words
    print("| Call | Ours, ms | Peer, ms | Ratio |\n|---|---|---|---|")
    with threadpool_limits(1), dask.config.set(scheduler="sync"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for race in races():
            if not words or any(word in race.title for word in words):
                print(table_row(race), flush=True)


if __name__ == "__main__":
    main()
