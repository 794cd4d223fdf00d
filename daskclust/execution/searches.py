"""Searches on rows in memory, as the tasks of one Dask graph. Where they run changes no result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.threaded

from daskclust.common.parallel import as_task
from daskclust.execution import graph
from daskclust.execution.graph import Job
from daskclust.execution.threads import one_blas_thread
from daskclust.execution.workers import active_client, active_scheduler

# So many nanoseconds of work are worth the start of new processes, which takes seconds.
PROCESS_WORK = 8e9
# So many searches are expected to run at once, and to share the threads.
AT_ONCE = 2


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
    if suit_threads or _processes_are_at_hand(work):
        return graph.run(partial(_search, AT_ONCE), shared, jobs, {})
    return graph.run(partial(_search, 1), shared, jobs, {}, get=dask.get)


def _processes_are_at_hand(work: float) -> bool:
    """Whether the user has a cluster, or has chosen a scheduler that is worth starting."""
    if active_client() is not None:
        return True
    return active_scheduler() not in (None, dask.threaded.get) and work >= PROCESS_WORK


def _search(n_at_once: int, shared: Any, function: Callable[..., Any], *items: Any) -> list[Any]:
    """One task. The result is in a list, so that the sum over the jobs is the list of them."""
    with as_task(n_at_once), one_blas_thread():
        return [function(shared, *items)]
