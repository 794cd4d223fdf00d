"""Work on rows in memory, shared among this process's cores."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import dask
import numpy as np
from dask.system import CPU_COUNT

from daskclust.common.dask_internals import forget_thread_pools, threads_of

if TYPE_CHECKING:
    from distributed import Worker

# From this many columns, the decomposition of one matrix is worth a thread.
LARGE_MATRIX = 64

Result = TypeVar("Result")

# Within `as_task`, this is the number of threads that the task may use.
_task_threads = ContextVar[int | None]("task_threads", default=None)


def n_threads() -> int:
    """The number of threads to use: a task's share, or as many as Dask's local scheduler takes."""
    task_threads = _task_threads.get()
    if task_threads is not None:
        return task_threads
    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return dask.config.get("num_workers", None) or CPU_COUNT


def current_worker() -> Worker | None:
    """The cluster's worker in whose task this runs, or None on a local scheduler."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        return distributed.get_worker()
    except ValueError:
        return None


@contextmanager
def as_task(n_at_once: int = 1) -> Iterator[None]:
    """Take only a share of the threads, as one of `n_at_once` tasks.

    On a cluster it is a share of the worker's threads, since other workers may be on its host.
    """
    worker = current_worker()
    available = n_threads() if worker is None else threads_of(worker)
    token = _task_threads.set(max(available // n_at_once, 1))
    try:
        yield
    finally:
        _task_threads.reset(token)


def parallel_map(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """`function` of each item, in order. It gains only where `function` releases the GIL.

    The calling thread takes items too, and never waits for a thread that has not begun, so calls
    may be nested.
    """
    items = list(items)
    pool_size = n_threads() - 1 if len(items) > 1 else 0
    if pool_size < 1:
        return [function(item) for item in items]

    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(items)

    def work() -> None:
        try:
            for position, item in _taken_from(waiting):
                results[position] = function(item)
        finally:
            # After an error or Ctrl-C, this stops the other threads too.
            waiting.clear()

    n_others = min(pool_size, len(items) - 1)
    futures = [_pool(pool_size).submit(copy_context().run, work) for _ in range(n_others)]
    work()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "daskclust")


def _taken_from(waiting: deque[Result]) -> Iterator[Result]:
    """Take items from a queue that other threads empty too."""
    while True:
        try:
            item = waiting.popleft()
        except IndexError:
            return
        yield item


def each_matrix(function: Callable[[np.ndarray], Any], stack: np.ndarray) -> Any:
    """`function` of a stack of matrices (..., p, p), as NumPy's linear algebra takes it.

    Threads share the matrices if p is large. `function` returns an array, or a tuple of arrays.
    """
    if stack.shape[-1] < LARGE_MATRIX or not stack.size:
        return function(stack)

    def stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.reshape(parts, stack.shape[:-2] + parts[0].shape)

    results = parallel_map(function, stack.reshape(-1, *stack.shape[-2:]))
    if isinstance(results[0], tuple):
        return tuple(stacked(parts) for parts in zip(*results, strict=True))
    return stacked(results)


def _after_fork() -> None:
    """A forked child has none of its parent's threads, and would wait for them for ever.

    They are those of the thread pools, and the one that serves a client.
    """
    _pool.cache_clear()
    forget_thread_pools()
    if dask.config.get("scheduler", None) in ("dask.distributed", "distributed"):
        dask.config.set(scheduler="threads")


# Windows does not fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
