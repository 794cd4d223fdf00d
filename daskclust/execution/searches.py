"""Searches on rows in memory, as the tasks of one Dask graph. Where they run changes no result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.threaded

from daskclust.common.parallel import as_task, n_threads
from daskclust.execution import graph
from daskclust.execution.graph import Earlier, Job
from daskclust.execution.threads import one_blas_thread
from daskclust.execution.workers import Scheduler, active_client, active_scheduler

# So many nanoseconds of work are worth the start of new processes, which takes seconds.
PROCESS_WORK = 8e9
# If jobs wait for others, at least so many are expected to run at once, and to share the threads.
FEWEST_AT_ONCE = 2


def run_searches(shared: Any, jobs: list[Job], work: float, suit_threads: bool) -> list[Any]:
    """The results of the jobs, in their order.

    Parameters
    ----------
    shared : object
    jobs : list
        The job `[function, *items]` gives `function(shared, *items)`. An item that is an `Earlier`
        arrives as a list of that job's result.
    work : float
        The cost of all the jobs, in nanoseconds roughly.
    suit_threads : bool
        Whether the steps of the searches are long. With short steps, threads would only wait for
        each other's turn in the interpreter.
    """
    get: Scheduler | None
    if _processes_are_at_hand(work):
        get = None
    elif not suit_threads:
        get = dask.get
    else:
        get = dask.threaded.get if n_threads() > 1 else dask.get
    n_at_once = 1 if get is dask.get else _count_at_once(jobs)
    return graph.run(partial(_search, n_at_once), shared, jobs, {}, get=get)


def _count_at_once(jobs: list[Job]) -> int:
    """The number of jobs that share the threads. All those that wait for no other begin at once."""
    n_waiting = sum(any(isinstance(item, Earlier) for item in job) for job in jobs)
    return max(len(jobs) - n_waiting, FEWEST_AT_ONCE)


def _processes_are_at_hand(work: float) -> bool:
    """Whether the user has a cluster, or has chosen a scheduler that is worth starting."""
    if active_client() is not None:
        return True
    return active_scheduler() not in (None, dask.threaded.get) and work >= PROCESS_WORK


def _search(n_at_once: int, shared: Any, function: Callable[..., Any], *items: Any) -> list[Any]:
    """One task. The result is in a list, so that the sum over the jobs is the list of them."""
    with as_task(n_at_once), one_blas_thread():
        return [function(shared, *items)]
