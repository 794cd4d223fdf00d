"""Work on rows in memory, shared among this process's cores."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

import dask
import numpy as np
from dask.system import CPU_COUNT

LARGE_MATRIX = 64  # columns, from which one decomposition is worth a thread

Result = TypeVar("Result")

_worker_threads = ContextVar[int | None]("worker_threads", default=None)
_pool = cache(lambda size: ThreadPoolExecutor(size, "daskclust"))


def n_threads() -> int:
    """As many as Dask's local scheduler would use."""
    if count := _worker_threads.get():
        return count
    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return dask.config.get("num_workers", None) or CPU_COUNT


def current_worker() -> Any:
    """The cluster's worker in whose task this runs; None on a local scheduler."""
    try:
        return sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        return None


@contextmanager
def as_task(n_at_once: int = 1) -> Iterator[None]:
    """Within a task, take only a share of the threads; on a cluster, of its worker's, as others share its host."""
    worker = current_worker()
    token = _worker_threads.set(
        max((worker.state.nthreads if worker else n_threads()) // n_at_once, 1)
    )
    try:
        yield
    finally:
        _worker_threads.reset(token)


def parallel_map(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """`function` of each item, in order. It gains only where `function` releases the GIL.

    The calling thread takes items too, and never waits for a helper that has not begun, so calls may be nested.
    """
    waiting = list(enumerate(items))[::-1]
    if len(waiting) < 2 or (helpers := n_threads() - 1) < 1:
        return [function(item) for _, item in waiting[::-1]]
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        try:
            while True:
                try:
                    position, item = waiting.pop()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the other threads stop too

    futures = [
        _pool(helpers).submit(copy_context().run, work)
        for _ in range(min(helpers, len(waiting) - 1))
    ]
    work()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


def each_matrix(function: Callable[[Any], Any], stack: Any) -> Any:
    """`function` of a stack of matrices (..., p, p), as NumPy's linear algebra takes it; shared out if p is large."""
    if stack.shape[-1] < LARGE_MATRIX or not stack.size:
        return function(stack)
    results = parallel_map(function, stack.reshape(-1, *stack.shape[-2:]))

    def stacked(parts: Any) -> Any:
        return np.reshape(parts, stack.shape[:-2] + parts[0].shape)

    return (
        tuple(map(stacked, zip(*results, strict=True)))
        if isinstance(results[0], tuple)
        else stacked(results)
    )
