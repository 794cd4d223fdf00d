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
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import dask
import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike

from daskclust.common.dask_internals import forget_thread_pools, threads_of

if TYPE_CHECKING:
    from distributed import Worker

# From this many columns, the decomposition of one matrix is worth a thread.
LARGE_MATRIX = 64
# Copying fewer bytes than this is not worth a thread.
LARGE_COPY = 2**24

Result = TypeVar("Result")


class _Threads(NamedTuple):
    """The threads that one task may use, and those of all the tasks in this process."""

    of_task: int
    of_process: int


# This is set within `as_task`.
_task_threads = ContextVar[_Threads | None]("task_threads", default=None)


def n_threads() -> int:
    """The number of threads to use: a task's share, or as many as Dask's local scheduler takes."""
    task_threads = _task_threads.get()
    if task_threads is not None:
        return task_threads.of_task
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
    token = _task_threads.set(_Threads(max(available // n_at_once, 1), available))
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
    n_others = min(n_threads(), len(items)) - 1 if len(items) > 1 else 0
    if n_others < 1:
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

    # Tasks that run at once draw on one pool, so it must hold the shares of them all.
    task_threads = _task_threads.get()
    pool = _pool((n_threads() if task_threads is None else task_threads.of_process) - 1)
    futures = [pool.submit(copy_context().run, work) for _ in range(n_others)]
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


def map_rows(
    function: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    dtype: DTypeLike,
    piece_rows: int = 2**14,
) -> np.ndarray:
    """The one number that `function` gives for each row. Threads take pieces of the rows."""
    results = np.empty(len(rows), dtype)

    def fill_piece(start: int) -> None:
        piece = slice(start, start + piece_rows)
        results[piece] = function(rows[piece])

    parallel_map(fill_piece, range(0, len(rows), piece_rows))
    return results


def concatenated(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of one type, end to end. Threads share a large copy, and so its page faults."""
    if sum(part.nbytes for part in parts) < LARGE_COPY:
        return np.concatenate(parts)
    edges = np.cumsum([0, *map(len, parts)])
    whole = np.empty((edges[-1], *parts[0].shape[1:]), parts[0].dtype)

    def copy_part(number: int) -> None:
        whole[edges[number] : edges[number + 1]] = parts[number]

    parallel_map(copy_part, range(len(parts)))
    return whole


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
