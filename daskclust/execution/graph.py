"""One pass as one Dask graph: a task for each job, and then a tree of sums in a fixed order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from uuid import uuid4

import dask
import dask.callbacks
import dask.threaded
from dask.core import get_dependencies
from dask.delayed import Delayed
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key

from daskclust.execution.parcels import Parcel
from daskclust.execution.workers import Scheduler, active_client, active_scheduler

if TYPE_CHECKING:
    from distributed import Client

# Each sum has at most this many terms, so that no task gathers the results of all the jobs.
FAN_IN = 8
# On a cluster, the progress of a pass is told from at most this many of its jobs.
WATCHED_JOBS = 100

Graph: TypeAlias = dict[Any, Any]
# The arguments of one task. Each is a plain value, a loader or an `Earlier`.
Job: TypeAlias = list[Any]
# A function that hears how many jobs are done.
Tick: TypeAlias = Callable[[int], None]


class Blocks(NamedTuple):
    """A loader for each block of a collection, and the graph on which the loaders depend.

    A loader is nested in the task that uses it. A block is then dropped as soon as it is summed,
    whatever order the scheduler chooses, and memory stays flat.
    """

    loaders: list[Any]
    graph: Graph


@dataclass(frozen=True)
class Earlier:
    """An item of a job that stands for the result of the earlier job with this number."""

    job: int


def unpack(delayed: Sequence[Delayed]) -> Blocks:
    """Turn the optimised blocks of one collection into loaders."""
    graph = dict(delayed[0].dask) if delayed else {}
    inputs = set[Key]()
    for node in graph.values():
        if not isinstance(node, Alias):
            inputs.update(_inputs_of(node, graph))

    loaders: list[Any] = []
    for block in delayed:
        key = _behind_aliases(block.key, graph)
        node = graph.get(key)
        # A block that other tasks need too stays in the graph, or it would be computed twice.
        can_nest = isinstance(node, Task) and key not in inputs
        loaders.append(node if can_nest else TaskRef(key))
    return Blocks(loaders, graph)


def _inputs_of(node: Any, graph: Graph) -> Iterable[Key]:
    if isinstance(node, GraphNode):
        return node.dependencies
    return get_dependencies(graph, task=node)


def _behind_aliases(key: Key, graph: Graph) -> Key:
    node = graph.get(key)
    while isinstance(node, Alias) and node.target in graph and node.target != key:
        key = node.target
        node = graph[key]
    return key


def tasks(
    function: Callable[..., Any], shared: Any, jobs: list[Job], source: Graph
) -> tuple[Graph, list[Key]]:
    """A graph that holds `function(shared, *job)` for each job, and the keys of those tasks.

    The graph includes what the jobs' loaders need of `source`. `shared` is one node, and not a copy
    in each task. If it is a `Parcel`, the tasks get its value.
    """
    token = uuid4().hex
    shared_key = f"parameters-{token}"
    graph: Graph = {}
    if isinstance(shared, Parcel):
        graph[shared_key] = Task(shared_key, _opened, shared)
    else:
        graph[shared_key] = DataNode(shared_key, shared)

    keys: list[Key] = [(f"pass-{token}", number) for number in range(len(jobs))]
    for key, job in zip(keys, jobs, strict=True):
        items = [TaskRef(keys[item.job]) if isinstance(item, Earlier) else item for item in job]
        graph[key] = Task(key, function, TaskRef(shared_key), *items)
    _copy_inputs(graph, source)
    return graph, keys


def _opened(parcel: Parcel[Any]) -> Any:
    return parcel.open()


def _copy_inputs(graph: Graph, source: Graph) -> None:
    """Add to `graph` whatever its tasks need of `source`, directly or not."""
    wanted = [key for node in graph.values() for key in node.dependencies]
    while wanted:
        key = wanted.pop()
        if key in source and key not in graph:
            graph[key] = source[key]
            wanted.extend(_inputs_of(source[key], source))


def run(
    function: Callable[..., Any],
    shared: Any,
    jobs: list[Job],
    source: Graph,
    tick: Tick | None = None,
    get: Scheduler | None = None,
) -> Any:
    """Return the sum of `function(shared, *job)` over the jobs.

    The order of the sum depends on the jobs alone, so that every scheduler gives the same bits.

    Parameters
    ----------
    function, shared, jobs, source
        As for `tasks`.
    tick : callable, optional
        Hears how many jobs are done.
    get : callable, optional
        A local scheduler to use in place of the active one.
    """
    client = active_client() if get is None else None
    if client is not None:
        with closing(Parcel(shared)) as parcel:
            graph, job_keys = tasks(function, parcel, jobs, source)
            return _sum_on_cluster(client, graph, job_keys, tick)

    if get is None:
        # A thread would only delay a single job.
        default = dask.get if len(jobs) == 1 else dask.threaded.get
        get = active_scheduler() or default
    graph, job_keys = tasks(function, shared, jobs, source)
    return _sum_locally(get, graph, job_keys, tick)


def add_up(*parts: Any) -> Any:
    """Add up the parts. None stands for no rows."""
    present = [part for part in parts if part is not None]
    return reduce(operator.add, present) if present else None


def _add_sums(graph: Graph, keys: list[Key]) -> Key:
    """Add to `graph` a tree of tasks that sum the results of `keys`, and return its root."""
    token = uuid4().hex
    depth = 0
    while len(keys) > 1:
        depth += 1
        groups = [keys[start : start + FAN_IN] for start in range(0, len(keys), FAN_IN)]
        keys = [(f"sum{depth}-{token}", number) for number in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, add_up, *map(TaskRef, group))
    return keys[0]


def _sum_locally(get: Scheduler, graph: Graph, job_keys: list[Key], tick: Tick | None) -> Any:
    root = _add_sums(graph, job_keys)
    if tick is None:
        return get(graph, [root])[0]
    waiting = set(job_keys)

    def after_task(key: Key, *_: Any) -> None:
        if key in waiting:
            waiting.remove(key)
            tick(len(job_keys) - len(waiting))

    with dask.callbacks.Callback(posttask=after_task):
        return get(graph, [root])[0]


def _sum_on_cluster(client: Client, graph: Graph, job_keys: list[Key], tick: Tick | None) -> Any:
    from distributed import as_completed

    root = _add_sums(graph, job_keys)
    if tick is None:
        return client.get(graph, [root])[0]

    stride = ceil(len(job_keys) / WATCHED_JOBS)
    markers = _add_markers(graph, job_keys[::stride])
    futures = client.get(graph, [root, *markers], sync=False)
    try:
        for count, future in enumerate(as_completed(futures), 1):
            if future.status != "finished":
                break
            tick(min(count * stride, len(job_keys)))
        return futures[0].result()
    finally:
        for future in futures:
            future.release()


def _add_markers(graph: Graph, keys: list[Key]) -> list[Key]:
    """Add to `graph` an empty task that follows each of `keys`. Returns the keys of those.

    A future of the job itself would hold its result in memory until the pass ends.
    """
    token = uuid4().hex
    markers: list[Key] = [(f"done-pass-{token}", number) for number in range(len(keys))]
    for marker, key in zip(markers, keys, strict=True):
        graph[marker] = Task(marker, _nothing, TaskRef(key))
    return markers


def _nothing(_: Any) -> None:
    return None
