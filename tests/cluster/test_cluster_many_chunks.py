"""Thousands of chunks: the graphs and the driver's memory stay in proportion."""

import pickle
import tracemalloc

import cloudpickle
import dask
import numpy as np
import pytest
from cluster_kit import source
from dask.core import get_dependencies

from daskclust import TrimmedKMeans

ROWS = 20


def tiny(number):
    return np.sin(np.arange(2.0 * ROWS).reshape(ROWS, 2) * (number + 1)) + 5 * (number % 2)


def watched_fit(n_chunks):
    """Fit, and note each graph's pickled size, its tasks, and the most inputs of any task."""
    graphs = []

    def get(graph, keys, **options):
        inputs = max(len(get_dependencies(graph, key)) for key in graph)
        graphs.append((len(cloudpickle.dumps(graph)), len(graph), inputs))
        return dask.get(graph, keys, **options)

    X = source(make=tiny, n_chunks=n_chunks, shape=(ROWS, 2))
    with dask.config.set(scheduler=get):
        fitted = TrimmedKMeans(2, init=[[0, 0], [5, 5]], max_iter=1).fit(X)
    return fitted, np.array(graphs)


def test_graphs_grow_in_proportion_and_no_task_gathers_everything():
    _, few = watched_fit(300)
    fitted, many = watched_fit(3000)
    size, tasks, inputs = many.max(axis=0)
    assert size <= 11 * few[:, 0].max()
    assert size <= 3000 * 1000
    assert tasks <= 1.2 * 3000
    assert inputs <= 16

    rows = np.concatenate([tiny(number) for number in range(3000)])
    squares = np.sort(((rows[:, None] - fitted.cluster_centers_) ** 2).sum(axis=2).min(axis=1))
    assert fitted.n_trimmed_ == len(rows) // 20
    assert fitted.inertia_ == pytest.approx(squares[: -len(rows) // 20].sum(), rel=1e-12)
    assert len(pickle.dumps(fitted)) <= 3000 * 200


def test_lazy_labels_do_not_carry_the_register_in_every_task():
    X = source(make=tiny, n_chunks=1000, shape=(ROWS, 2))
    labels = TrimmedKMeans(2, init=[[0, 0], [5, 5]], max_iter=1).fit(X).labels_
    sizes = sorted(len(cloudpickle.dumps(task)) for task in dict(labels.__dask_graph__()).values())
    assert sizes[-2] <= 5000


def test_the_driver_takes_little_memory_for_each_chunk():
    watched_fit(10)  # loads the kernels
    tracemalloc.start()
    try:
        watched_fit(1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 1000 * 20_000
