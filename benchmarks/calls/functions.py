"""Fits, scores of a clustering, files, and the methods that read no rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn import cluster, metrics, mixture, utils

import daskclust
from benchmarks.calls.races import (
    EMBEDDINGS,
    FITTED_ROWS,
    INDEX,
    TABLE,
    Call,
    Race,
    Shape,
    folder,
    kmeans_pair,
    merged_pair,
    rows,
    true_centers,
)

# Our fits search from many starts, so their peers get this many.
PEER_STARTS = 10
# A selection tries these numbers of clusters.
SELECTED_CLUSTERS = (2, 3, 4)
# A silhouette is taken on at most this many rows.
SILHOUETTE_ROWS = 3000


def fit_pairs(k: int) -> dict[str, tuple[Any, Any]]:
    """Each of our estimators, and its peer."""
    kmeans = cluster.KMeans(k, n_init=PEER_STARTS, random_state=0)
    gaussians = mixture.GaussianMixture(k, n_init=PEER_STARTS, random_state=0)
    return {
        "KMeans": (daskclust.KMeans(k, random_state=0), kmeans),
        "TrimmedKMeans": (daskclust.TrimmedKMeans(k, random_state=0), kmeans),
        "TCLUST": (daskclust.TCLUST(k, random_state=0), gaussians),
        "MergedTCLUST": (daskclust.MergedTCLUST(random_state=0), cluster.HDBSCAN()),
    }


def fits(estimator: str, method: str, shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours, peer = fit_pairs(shape.k)[estimator]
    X = rows(shape, n_rows)
    return partial(getattr(ours, method), X), partial(getattr(peer, method), X)


def selections(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    X = rows(shape, n_rows)

    def criteria() -> list[float]:
        models = [mixture.GaussianMixture(k, n_init=PEER_STARTS) for k in SELECTED_CLUSTERS]
        return [model.fit(X).bic(X) for model in models]

    return partial(daskclust.select, X, SELECTED_CLUSTERS, 0.05, 12, random_state=0), criteria


def seedings(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    X = rows(shape, n_rows)
    ours = partial(daskclust.kmeans_plusplus, X, shape.k, random_state=0)
    return ours, partial(cluster.kmeans_plusplus, X, shape.k, n_local_trials=1, random_state=0)


def separations(name: str, options: dict[str, Any], shape: Shape, n_rows: int) -> tuple[Call, Call]:
    X = rows(shape, n_rows)
    labels = kmeans_pair(shape)[1].predict(X)
    ours = partial(getattr(daskclust.metrics, name), X, labels, **options)
    return ours, partial(getattr(metrics, name), X, labels, **options)


def agreements(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    first, second = np.random.default_rng(0).integers(shape.k, size=(2, n_rows))
    ours = partial(daskclust.metrics.adjusted_rand_score, first, second)
    return ours, partial(metrics.adjusted_rand_score, first, second)


def stabilities(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    """The peer too refits 20 resamples of a sample, each from 8 starts."""
    ours, peer = kmeans_pair(shape)
    X = rows(shape, n_rows)

    def refits() -> list[np.ndarray]:
        sample = utils.resample(X, n_samples=min(n_rows, FITTED_ROWS), replace=False)
        labels = peer.predict(sample)
        tables = []
        for _ in range(20):
            resample = utils.resample(sample, n_samples=max(len(sample) // 8, 30 * shape.k))
            refit = cluster.KMeans(shape.k, n_init=8).fit(resample)
            tables.append(metrics.cluster.contingency_matrix(labels, refit.predict(sample)))
        return tables

    return partial(daskclust.metrics.stability, ours, X), refits


def reads(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    """Ours is lazy, so its peer is Dask's reader."""
    path = folder() / f"read-{n_rows}.parquet"
    pd.DataFrame(rows(shape, n_rows)).add_prefix("c").to_parquet(path)
    return lambda: daskclust.read(path).compute(), lambda: dd.read_parquet(path).compute()


def generations(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    """Ours is lazy, so its peer makes round clusters with Dask's random numbers."""

    def contaminated() -> np.ndarray:
        return daskclust.datasets.make_contaminated(n_rows, shape.p, shape.k)[0].compute()

    def blobs() -> np.ndarray:
        rng = da.random.default_rng(0)
        labels = rng.integers(shape.k, size=n_rows)
        take = partial(np.take, true_centers(shape), axis=0)
        centers = labels.map_blocks(take, new_axis=1, chunks=(n_rows, shape.p), dtype=float)
        return (centers + rng.standard_normal((n_rows, shape.p))).compute()

    return contaminated, blobs


def saves(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours, peer = kmeans_pair(shape)
    save = partial(ours.save, folder() / "model.json")
    return save, partial(joblib.dump, peer, folder() / "model.joblib")


def loads(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    for save in saves(shape, n_rows):
        save()
    load = partial(daskclust.load, folder() / "model.json")
    return load, partial(joblib.load, folder() / "model.joblib")


def cuts(shape: Shape, n_rows: int) -> tuple[Call, Call]:
    ours, _ = merged_pair(shape)

    def cut_plainly() -> np.ndarray:
        return hierarchy.cut_tree(ours.linkage_, 4).ravel()[ours.components_.labels_]

    return partial(ours.cut, 4), cut_plainly


def alone(call: Callable[[Any], Any], shape: Shape, n_rows: int) -> tuple[Call, None]:
    return partial(call, kmeans_pair(shape)[0]), None


# No other library has these.
WITHOUT_PEERS: dict[str, Callable[[Any], Any]] = {
    "summary": lambda model: model.summary(),
    "columns_": lambda model: model.columns_,
    "rename_clusters": lambda model: model.rename_clusters({0: "first"}),
}
SEPARATION_OPTIONS: dict[str, dict[str, Any]] = {
    "calinski_harabasz_score": {},
    "davies_bouldin_score": {},
    "silhouette_score": {"sample_size": SILHOUETTE_ROWS},
}


def races() -> Iterator[Race]:
    for estimator in fit_pairs(TABLE.k):
        for n_rows in (1000, 20_000):
            yield Race(f"{estimator}.fit", TABLE, n_rows, partial(fits, estimator, "fit"))
    for n_rows in (1000, 20_000):
        for method in ("fit_predict", "fit_transform"):
            yield Race(f"KMeans.{method}", TABLE, n_rows, partial(fits, "KMeans", method))
        yield Race("select", TABLE, n_rows, selections)
    for n_rows in (1000, 300_000):
        yield Race("kmeans_plusplus", TABLE, n_rows, seedings)
        for name, options in SEPARATION_OPTIONS.items():
            yield Race(f"metrics.{name}", TABLE, n_rows, partial(separations, name, options))
        yield Race("metrics.adjusted_rand_score", TABLE, n_rows, agreements)
        yield Race("metrics.stability", TABLE, n_rows, stabilities)
        yield Race("read", TABLE, n_rows, reads)
        yield Race("datasets.make_contaminated", TABLE, n_rows, generations)
    for shape in (TABLE, INDEX):
        yield Race("KMeans.save", shape, FITTED_ROWS, saves)
        yield Race("load", shape, FITTED_ROWS, loads)
        for name, call in WITHOUT_PEERS.items():
            yield Race(f"KMeans.{name}", shape, FITTED_ROWS, partial(alone, call))
    for shape in (TABLE, EMBEDDINGS):
        query = partial(alone, lambda model: model.to_sql("rows"))
        yield Race("KMeans.to_sql", shape, FITTED_ROWS, query)
    yield Race("MergedTCLUST.cut", TABLE, FITTED_ROWS, cuts)
