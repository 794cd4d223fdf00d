"""One pass as one Dask graph: a task for each group of blocks, then a tree of sums in a fixed order."""

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import dask.callbacks
import dask.threaded
from dask.base import get_scheduler
from dask.core import get_dependencies
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef

from daskclust.execution.packed import Packed

FAN_IN = 8
EMBEDDED_BYTES, SENDINGS = (
    2**20,
    4,
)  # larger parameters are sent apart from the graph, at most so many times


@dataclass(frozen=True)
class Earlier:
    """An item of a job that stands for the result of an earlier one."""

    job: int


def _scheduler() -> Any:
    # Dask would import distributed, which is slow, to look for a client that cannot exist without it.
    return (
        get_scheduler()
        if "distributed" in sys.modules or dask.config.get("scheduler", None)
        else None
    )


def active_client() -> Any:
    """The distributed client on which work would run now, if there is one."""
    owner = getattr(_scheduler(), "__self__", None)
    return owner if hasattr(owner, "run_on_scheduler") else None


def unpack(delayed: list[Any]) -> tuple[list[Any], dict[Any, Any]]:
    """Turn the optimised blocks of one collection into loaders, and the graph that those still need.

    A loader is nested in the task that uses it. A block is then dropped as soon as it is summed, whatever
    order the scheduler chooses, and memory stays flat.
    """
    graph = dict(delayed[0].dask) if delayed else {}
    shared = {
        key for node in graph.values() if not isinstance(node, Alias) for key in _needs(graph, node)
    }
    loaders = []
    for block in delayed:
        key = block.key
        while (
            isinstance(node := graph.get(key), Alias)
            and node.target in graph
            and node.target != key
        ):
            key = node.target
        loaders.append(node if isinstance(node, Task) and key not in shared else TaskRef(key))
    return loaders, graph


def upload(client: Any, loaders: list[Any]) -> list[Any]:
    """Send blocks that lie in the driver's memory to a cluster once, and not with the graph of every pass.

    They go as tasks, so that the scheduler can hand them out again when a worker dies. Scattered data would not.
    """
    name = f"block-{uuid4().hex}"
    held = {
        (name, i): DataNode((name, i), each.value)
        for i, each in enumerate(loaders)
        if isinstance(each, DataNode)
    }
    futures = dict(zip(held, client.get(held, list(held), sync=False), strict=True)) if held else {}
    return [futures.get((name, i), each) for i, each in enumerate(loaders)]


def _needs(graph: dict[Any, Any], node: Any) -> Any:
    return node.dependencies if isinstance(node, GraphNode) else get_dependencies(graph, task=node)


def tasks(
    function: Callable[..., Any], shared: Any, jobs: list[list[Any]], source: dict[Any, Any]
) -> tuple[dict[Any, Any], list[Any]]:
    """A graph that holds `function(shared, *job)` for each job, with what it needs of `source`; and their keys."""
    token = uuid4().hex
    graph: dict[Any, Any] = {}
    if not isinstance(shared, TaskRef):  # one node, and not a copy in each task
        name = f"parameters-{token}"
        graph[name], shared = DataNode(name, shared), TaskRef(name)
    keys: list[Any] = [(f"pass-{token}", i) for i in range(len(jobs))]
    for key, job in zip(keys, jobs, strict=True):
        items = (TaskRef(keys[item.job]) if isinstance(item, Earlier) else item for item in job)
        graph[key] = Task(key, function, shared, *items)
    wanted = [needed for key in keys for needed in graph[key].dependencies]
    while wanted:
        if (key := wanted.pop()) in source and key not in graph:
            graph[key] = source[key]
            wanted.extend(_needs(source, source[key]))
    return graph, keys


def run(
    function: Callable[..., Any],
    shared: Any,
    jobs: list[list[Any]],
    source: dict[Any, Any],
    tick: Callable[[int], None] | None = None,
    get: Any = None,
) -> Any:
    """Return the sum of `function(shared, *job)` over the jobs, whose items may be loaders.

    The order of the sum depends on the jobs alone, so that every scheduler gives the same bits. `tick` hears
    how many jobs are done. `get` takes the place of the active scheduler.
    """
    client = active_client()
    # A cluster that has shrunk to no workers grows again only for a graph.
    if (
        not client
        or len(packed := cloudpickle.dumps(shared)) < EMBEDDED_BYTES
        or not client.nthreads()
    ):
        return _run(function, shared, jobs, source, tick, get)
    # The scheduler would parse and keep a large graph. Data that goes straight to the workers dies with them, though.
    for tries_left in reversed(range(SENDINGS)):
        [sent] = client.scatter([Packed(packed)], hash=False, broadcast=True)
        try:
            return _run(partial(_unpacking, function), sent, jobs, source, tick, get)
        except Exception:
            if sent.status == "finished" or not tries_left:
                raise


def _unpacking(function: Callable[..., Any], packed: Packed, *job: Any) -> Any:
    return function(packed.value, *job)


def _run(
    function: Callable[..., Any],
    shared: Any,
    jobs: list[list[Any]],
    source: dict[Any, Any],
    tick: Callable[[int], None] | None,
    get: Any,
) -> Any:
    token = uuid4().hex
    graph, level = tasks(function, shared, jobs, source)
    leaves, depth = level, 0
    while len(level) > 1:
        groups, depth = [level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN)], depth + 1
        level = [(f"sum{depth}-{token}", i) for i in range(len(groups))]
        graph |= {
            key: Task(key, add_up, *map(TaskRef, group))
            for key, group in zip(level, groups, strict=True)
        }

    get = get or _scheduler() or (dask.get if len(jobs) == 1 else dask.threaded.get)
    if tick is None:
        return get(graph, level)[0]
    if client := active_client():
        return _watch_cluster(client, graph, leaves, level[0], tick)
    done: set[Any] = set()

    def note(key: Any, *_: Any) -> None:
        if key[0] == leaves[0][0]:
            done.add(key)
            tick(len(done))

    with dask.callbacks.Callback(posttask=note):
        return get(graph, level)[0]


def _watch_cluster(
    client: Any, graph: dict, leaves: list, root: Any, tick: Callable[[int], None]
) -> Any:
    """Follow some of the jobs through empty markers: a future of a job would hold its result in memory."""
    from distributed import as_completed

    stride = -(-len(leaves) // 100)
    markers = {(f"done-{leaf[0]}", leaf[1]): leaf for leaf in leaves[::stride]}
    graph |= {key: Task(key, _nothing, TaskRef(leaf)) for key, leaf in markers.items()}
    futures = client.get(graph, [root, *markers], sync=False)
    try:
        for count, future in enumerate(as_completed(futures), 1):
            if future.status != "finished":
                break
            tick(min(count * stride, len(leaves)))
        return futures[0].result()
    finally:
        for future in futures:
            future.release()


def add_up(*parts: Any) -> Any:
    """Add up the parts; None stands for no rows."""
    present = [part for part in parts if part is not None]
    return reduce(operator.add, present) if present else None


def _nothing(_: Any) -> None:
    pass
