"""Bring the chunks of a lazy collection to the driver, in order and a few at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import dask
from dask.core import flatten
from dask.optimization import cull
from dask.system import CPU_COUNT

from daskclust.execution.graph import active_client
from daskclust.execution.threads import one_blas_thread


@contextmanager
def streamed(
    collection: Any, on_chunk: Callable[[Any], object] | None = None
) -> Iterator[Iterator[Any]]:
    """Give a collection's chunks in row-major order, and each to `on_chunk` once it has been used."""

    def chunks(results: Iterator[list[Any]]) -> Iterator[Any]:
        for (chunk,) in results:
            yield chunk
            if on_chunk:
                on_chunk(chunk)

    ready = collection.optimize() if hasattr(collection, "optimize") else collection
    with streamed_keys(dict(ready.__dask_graph__()), flatten(ready.__dask_keys__())) as results:
        yield chunks(results)


@contextmanager
def streamed_keys(graph: dict[Any, Any], keys: Iterable[Any]) -> Iterator[Iterator[list[Any]]]:
    """Give the value of each of a graph's keys, in a list of one. Leaving the block cancels what still runs."""
    jobs = ((cull(graph, [key])[0], [key]) for key in keys)
    running: deque[Any] = deque()
    with ExitStack() as stack:
        submit: Any
        if client := active_client():
            # Finished chunks wait on the workers, so the window can be as wide as the cluster.
            window = 2 * max(1, sum(client.nthreads().values()))
            submit, fetch = partial(client.get, sync=False), client.gather
            stack.callback(lambda: running and client.cancel(list(running)))
        else:
            threads = dask.config.get("num_workers", None) or CPU_COUNT
            stack.enter_context(one_blas_thread())
            pool, window = ThreadPoolExecutor(threads), threads + 1
            submit, fetch = lambda *job: pool.submit(dask.get, *job), Future.result
            stack.callback(pool.shutdown, cancel_futures=True)

        def in_order() -> Iterator[list[Any]]:
            while True:
                running.extend(submit(*job) for job in islice(jobs, window - len(running)))
                if not running:
                    return
                values = list(fetch(running[0]))
                running.popleft()
                yield values

        yield in_order()
