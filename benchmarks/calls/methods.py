"""The methods of a fitted model that take rows."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from sklearn import clone, cluster

from benchmarks.calls.races import (
    EMBEDDINGS,
    FITTED_ROWS,
    INDEX,
    TABLE,
    Call,
    Race,
    Shape,
    kmeans_pair,
    merged_pair,
    rows,
    tclust_pair,
    true_centers,
)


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


def updates(n_batches: int, reads_each: bool, shape: Shape, n_rows: int) -> tuple[Call, Call]:
    """A stream of batches into a fitted model. Reading its centres takes in any rows that wait."""
    peer = cluster.MiniBatchKMeans(shape.k, init=true_centers(shape), n_init=1, random_state=0)
    peer.partial_fit(rows(shape, FITTED_ROWS, seed=1))
    batches = np.split(rows(shape, n_batches * n_rows), n_batches)

    def stream(fitted: Any) -> list[np.ndarray]:
        model = deepcopy(fitted)
        centers = []
        for batch in batches:
            model.partial_fit(batch)
            if reads_each or batch is batches[-1]:
                centers.append(model.cluster_centers_)
        return centers

    return partial(stream, kmeans_pair(shape)[0]), partial(stream, peer)


def plain_outliers(mixture: Any, X: np.ndarray) -> pd.DataFrame:
    """The 20 least likely rows, with their clusters and their three oddest columns."""
    scores = mixture.score_samples(X)
    worst = np.argsort(scores)[:20]
    labels = mixture.predict(X[worst])
    steps = X[worst] - mixture.means_[labels]
    terms = steps * np.einsum("iab,ib->ia", mixture.precisions_[labels], steps)
    oddest = np.argsort(-terms, axis=1)[:, :3]
    reasons = [
        "; ".join(f"x{a} = {X[row, a]:g} (centre {mixture.means_[label, a]:g})" for a in columns)
        for row, label, columns in zip(worst, labels, oddest, strict=True)
    ]
    table = {"row": worst, "score": scores[worst], "cluster": labels}
    return pd.DataFrame(table | {"distance": np.sqrt(terms.sum(axis=1)), "why": reasons})


def plain_typical(mixture: Any, X: np.ndarray) -> pd.DataFrame:
    """The five likeliest rows of each cluster."""
    table = pd.DataFrame({"cluster": mixture.predict(X), "score": mixture.score_samples(X)})
    best = table.sort_values("score", ascending=False).groupby("cluster").head(5)
    return best.join(pd.DataFrame(X[best.index], best.index))


def plain_digest(mixture: Any, X: np.ndarray) -> tuple[Any, ...]:
    """The outliers, the typical rows, and a sample with its posteriors."""
    sample = X[np.random.default_rng(0).permutation(len(X))[:5000]]
    return plain_outliers(mixture, X), plain_typical(mixture, X), mixture.predict_proba(sample)


def picks(name: str, plain: Callable[..., Any], shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours, peer = tclust_pair(shape)
    X = rows(shape, n_rows)
    return partial(getattr(ours, name), X), partial(plain, peer, X)


def frames(name: str, shape: Shape, n_rows: int) -> tuple[Call, Call]:
    """A method of k-means on a DataFrame, whose columns must be matched by name."""
    columns = [f"c{a}" for a in range(shape.p)]
    old = pd.DataFrame(rows(shape, FITTED_ROWS, seed=1), columns=columns)
    new = pd.DataFrame(rows(shape, n_rows), columns=columns)
    ours, peer = (clone(model).fit(old) for model in kmeans_pair(shape))
    return partial(getattr(ours, name), new), partial(getattr(peer, name), new)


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
PICKING_PEERS = {"outliers": plain_outliers, "typical_rows": plain_typical, "digest": plain_digest}


def races() -> Iterator[Race]:
    for name, peer_name in KMEANS_PEERS.items():
        prepare = partial(methods, kmeans_pair, name, peer_name)
        for n_rows in (1, 100, 1000, 100_000):
            yield Race(f"KMeans.{name}", TABLE, n_rows, prepare)
        for n_rows in (1, 1000, 100_000):
            yield Race(f"KMeans.{name}", EMBEDDINGS, n_rows, prepare)
    for n_rows in (1, 1000, 100_000):
        yield Race("KMeans.predict of a DataFrame", TABLE, n_rows, partial(frames, "predict"))
    for n in (1, 10, 256):
        for n_rows in (1, 5000):
            yield Race(f"KMeans.nearest_clusters(n={n})", INDEX, n_rows, partial(searches, n))
    for n_rows, n_batches in ((32, 256), (1000, 64), (10_000, 16), (50_000, 8)):
        name = f"KMeans.partial_fit, {n_batches} batches"
        yield Race(name, TABLE, n_rows, partial(updates, n_batches, False))
        yield Race(f"{name}, read after each", TABLE, n_rows, partial(updates, n_batches, True))
    for estimator, pair in (("TCLUST", tclust_pair), ("MergedTCLUST", merged_pair)):
        for name, peer_name in GAUSSIAN_PEERS.items():
            prepare = partial(methods, pair, name, peer_name)
            # `score` would trim a single row, and have none left.
            for n_rows in (2, 20_000):
                yield Race(f"{estimator}.{name}", TABLE, n_rows, prepare)
    for name, plain in PICKING_PEERS.items():
        prepare = partial(picks, name, plain)
        for n_rows in (1000, 100_000):
            yield Race(f"TCLUST.{name}", TABLE, n_rows, prepare)
