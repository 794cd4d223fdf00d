"""Bring the chunks of a lazy collection to the driver, in order and a few at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import dask
from dask.core import flatten
from dask.optimization import cull
from dask.typing import Key

from daskclust.common.parallel import n_threads
from daskclust.execution.graph import Graph
from daskclust.execution.threads import one_blas_thread
from daskclust.execution.workers import active_client

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def streamed(
    collection: Any, on_chunk: Callable[[Any], object] | None = None
) -> Iterator[Iterator[Any]]:
    """Give a collection's chunks in row-major order, and each to `on_chunk` once it is used."""

    def chunks(results: Iterator[list[Any]]) -> Iterator[Any]:
        for (chunk,) in results:
            yield chunk
            if on_chunk is not None:
                on_chunk(chunk)

    if hasattr(collection, "optimize"):
        collection = collection.optimize()
    graph = dict(collection.__dask_graph__())
    with streamed_keys(graph, flatten(collection.__dask_keys__())) as results:
        yield chunks(results)


@contextmanager
def streamed_keys(graph: Graph, keys: Iterable[Key]) -> Iterator[Iterator[list[Any]]]:
    """Give the value of each of a graph's keys, in a list of one.

    Each key is computed as a graph of its own. Leaving the block cancels what still runs.
    """
    client = active_client()
    with _on_threads(graph) if client is None else _on_cluster(graph, client) as window:
        yield window.in_order(iter(keys))


class _Window:
    """The few keys that are computed ahead of the one that is being written."""

    def __init__(
        self, size: int, submit: Callable[[Key], Any], fetch: Callable[[Any], Iterable[Any]]
    ) -> None:
        self._size = size
        self._submit = submit
        self._fetch = fetch
        self.running: deque[Any] = deque()

    def in_order(self, keys: Iterator[Key]) -> Iterator[list[Any]]:
        while True:
            for key in islice(keys, self._size - len(self.running)):
                self.running.append(self._submit(key))
            if not self.running:
                return
            # The first stays among the running while it is awaited, so that Ctrl-C cancels it too.
            values = list(self._fetch(self.running[0]))
            self.running.popleft()
            yield values


@contextmanager
def _on_threads(graph: Graph) -> Iterator[_Window]:
    pool = ThreadPoolExecutor(n_threads())

    def submit(key: Key) -> Future[Any]:
        return pool.submit(dask.get, _part_for(key, graph), [key])

    with one_blas_thread():
        try:
            yield _Window(n_threads() + 1, submit, Future.result)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _on_cluster(graph: Graph, client: Client) -> Iterator[_Window]:
    def submit(key: Key) -> Any:
        return client.get(_part_for(key, graph), [key], sync=False)

    # Finished chunks wait on the workers, so the window can be wider than the cluster.
    cluster_threads = max(sum(client.nthreads().values()), 1)
    window = _Window(2 * cluster_threads, submit, client.gather)
    try:
        yield window
    finally:
        if window.running:
            client.cancel(list(window.running))


def _part_for(key: Key, graph: Graph) -> Graph:
    part, _ = cull(graph, [key])
    return part
