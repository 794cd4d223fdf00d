"""All that daskclust uses of the private names of Dask's schedulers and arrays.

Those of Dask DataFrames, which are slow to import, are in `execution/expressions.py`.
"""

from __future__ import annotations

import inspect
from threading import Lock
from typing import TYPE_CHECKING, Any

import dask.threaded
from dask.typing import Key

if TYPE_CHECKING:
    from distributed import Client, Scheduler, Worker


def submitting_client() -> Client | None:
    """The client that is pickling a graph in this thread, in order to submit it.

    Pickle does not tell an object who asks for it, but the call stack does. If Dask renames the
    method, the answer is always None. Large models then travel within graphs, which is only slower.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_graph_to_futures":
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def uploaded_value(key: Key, dask_scheduler: Scheduler) -> Any:
    """On a scheduler, the value that lies within the task `key`, or None if the task is gone."""
    task = dask_scheduler.tasks.get(key)
    if task is None or task.run_spec is None:
        return None
    return task.run_spec({})


def forget_thread_pools() -> None:
    """Have Dask's threaded scheduler start new pools, in place of those that it has."""
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()
    dask.threaded.pools_lock = Lock()


def threads_of(worker: Worker) -> int:
    """The number of tasks that a cluster's worker runs at once."""
    return worker.state.nthreads


def empty_block(collection: Any) -> Any:
    """A block with no rows, of the type that a Dask array or DataFrame declares for its blocks."""
    return collection._meta
