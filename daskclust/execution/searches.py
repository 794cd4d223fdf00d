"""Searches on rows in memory, as the tasks of one Dask graph. Where they run changes no result."""

from collections.abc import Callable
from functools import partial
from multiprocessing import current_process
from threading import Lock
from typing import Any

import dask
import dask.threaded

from daskclust.common.parallel import as_task, n_threads
from daskclust.execution import graph
from daskclust.execution.threads import one_blas_thread
from daskclust.execution.workers import active_client

# Nanoseconds of work for each new process, which takes about a second and 150 MB to start.
PROCESS_WORK = 4e9
AT_ONCE = 2  # searches that are expected to share the threads


def run_searches(shared: Any, jobs: list[list[Any]], work: float, suit_threads: bool) -> list[Any]:
    """`function(shared, *items)` of each job `[function, *items]`.

    An `Earlier` arrives as a list of its result. The searches run on the active cluster, if there
    is one. Otherwise those whose steps are too short to `suit_threads` would only wait for each
    other's interpreter, so they get processes if all their `work` is worth that.
    """
    if suit_threads or active_client():
        return graph.run(partial(_listed, AT_ONCE), shared, jobs, {})
    count = min(n_threads(), int(work / PROCESS_WORK))
    if count < 2 or current_process().daemon:  # a daemon may have no children
        return graph.run(partial(_listed, 1), shared, jobs, {}, get=dask.get)

    from loky import (
        ProcessPoolExecutor,  # unlike multiprocessing's, it does not run the user's script again
    )

    pool, here = ProcessPoolExecutor(count - 1, timeout=60, env={"DASK_NUM_WORKERS": "1"}), Lock()
    search = partial(_listed, n_threads())

    def run_where_free(*arguments: Any) -> list[Any]:
        if not here.acquire(blocking=False):
            return pool.submit(search, *arguments).result()
        try:
            return search(*arguments)
        finally:
            here.release()

    try:
        pool.submit(
            repr, jobs[0][0]
        )  # the processes import the search while this one takes the first job
        return graph.run(
            run_where_free, shared, jobs, {}, get=partial(dask.threaded.get, num_workers=count)
        )
    finally:
        pool.shutdown(kill_workers=True)


def _listed(n_at_once: int, shared: Any, function: Callable[..., Any], *items: Any) -> list[Any]:
    with as_task(n_at_once), one_blas_thread():
        return [function(shared, *items)]
