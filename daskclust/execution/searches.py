"""Searches on rows in memory, as the tasks of one Dask graph. Where they run changes no result."""

from collections.abc import Callable
from functools import partial
from multiprocessing import current_process
from typing import Any

import dask
import dask.multiprocessing

from daskclust.common.parallel import as_task, n_threads
from daskclust.execution import graph
from daskclust.execution.threads import one_blas_thread

# Nanoseconds of work for each new process, which takes about a second and 150 MB to start.
PROCESS_WORK = 4e9
AT_ONCE = 2  # searches that are expected to share the threads


def run_searches(
    function: Callable[..., Any], shared: Any, jobs: list[list[Any]], work: float, suit_threads: bool
) -> list[Any]:
    """`function(shared, *job)` of each job. An item `graph.Earlier` arrives as a list of that job's result.

    They run on the active cluster, if there is one. Otherwise searches whose steps are too short to `suit_threads`
    would only wait for each other's interpreter, so they get processes if all their `work` is worth that.
    """
    run = partial(graph.run, partial(_listed, function), shared, jobs, {})
    if suit_threads or graph.active_client():
        return run()
    count = min(n_threads(), int(work / PROCESS_WORK))
    if count < 2 or current_process().daemon:  # a daemon may have no children
        return run(get=dask.get)

    from loky import ProcessPoolExecutor  # unlike multiprocessing's, it does not run the user's script again

    pool = ProcessPoolExecutor(count, timeout=60, env={"DASK_NUM_WORKERS": "1"})
    try:
        return run(get=partial(dask.multiprocessing.get, pool=pool, chunksize=1, optimize_graph=False))
    finally:
        pool.shutdown(kill_workers=True)


def _listed(function: Callable[..., Any], shared: Any, *items: Any) -> list[Any]:
    with as_task(AT_ONCE), one_blas_thread():
        return [function(shared, *items)]
