"""Bring the chunks of a lazy collection to the driver, in order and a few at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import dask
from dask.core import flatten
from dask.optimization import cull
from dask.system import CPU_COUNT

from daskclust.execution.graph import active_client
from daskclust.execution.threads import one_blas_thread


def streamed(*collections: Any) -> AbstractContextManager[Iterator[list[Any]]]:
    """Compute collections of equal chunking side by side; leaving the block cancels what still runs.

    Yields
    ------
    iterator of list
        For each chunk, in row-major order, its value in every collection. Work that they share is done once.
    """
    graph: dict[Any, Any] = {}
    keys = []
    for collection in collections:
        # Optimising an array would fuse away the tasks that it shares with the others.
        ready = collection.optimize() if hasattr(collection, "optimize") else collection
        graph.update(ready.__dask_graph__())
        keys.append(flatten(ready.__dask_keys__()))
    return streamed_keys(graph, *keys)


@contextmanager
def streamed_keys(graph: dict[Any, Any], *keys: Iterable[Any]) -> Iterator[Iterator[list[Any]]]:
    """As `streamed`, for lists of a graph's keys."""
    jobs = ((cull(graph, list(chunk))[0], list(chunk)) for chunk in zip(*keys, strict=True))

    with ExitStack() as stack:
        submit: Any
        if client := active_client():
            # Finished chunks wait on the workers, so the window can be as wide as the cluster.
            window = 2 * max(1, sum(client.nthreads().values()))
            submit, fetch, cancel = partial(client.get, sync=False), client.gather, client.cancel
        else:
            threads = dask.config.get("num_workers", None) or CPU_COUNT
            stack.enter_context(one_blas_thread())
            pool = stack.enter_context(ThreadPoolExecutor(threads))
            window = threads + 1
            submit, fetch, cancel = lambda *job: pool.submit(dask.get, *job), _result, _cancel
        running: deque[Any] = deque()
        stack.callback(lambda: running and cancel(list(running)))

        def in_order() -> Iterator[list[Any]]:
            while True:
                running.extend(submit(*job) for job in islice(jobs, window - len(running)))
                if not running:
                    return
                values = list(fetch(running[0]))
                running.popleft()
                yield values

        yield in_order()


def _result(future: Any) -> Any:
    return future.result()


def _cancel(futures: list[Any]) -> None:
    for future in futures:
        future.cancel()
