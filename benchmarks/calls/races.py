"""What a row of the table is, the data and the models that rows share, and the clock."""

import resource
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from sklearn import cluster, mixture

from daskclust import TCLUST, KMeans, MergedTCLUST

# A call and its peer take this many turns, and the fastest of each counts.
TURNS = 3
# A turn repeats its call for at least this many seconds.
TURN_SECONDS = 0.03
# If either call takes more seconds than this, they take one turn.
LONG_SECONDS = 0.5
# Models are fitted on this many rows.
FITTED_ROWS = 5000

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


@cache
def _temporary_directory() -> TemporaryDirectory:
    return TemporaryDirectory()


def folder() -> Path:
    """A folder that lasts until the program ends."""
    return Path(_temporary_directory().name)


def processor_seconds() -> float:
    """The time of this process, and of those that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds_a_call(call: Call) -> float:
    began = processor_seconds()
    n_calls = 0
    while processor_seconds() - began < TURN_SECONDS:
        call()
        n_calls += 1
    return (processor_seconds() - began) / n_calls


def fastest_turns(calls: list[Call]) -> list[float]:
    """The seconds of each call, after a turn that warms it."""
    warming = [seconds_a_call(call) for call in calls]
    n_turns = 1 if max(warming) > LONG_SECONDS else TURNS
    turns = [[seconds_a_call(call) for call in calls] for _ in range(n_turns)]
    return np.min(turns, axis=0).tolist()
