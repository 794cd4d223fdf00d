"""A folder of Parquet parts, which a cluster's workers write themselves."""

import asyncio
import io
import posixpath
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from daskclust.execution import graph
from daskclust.execution.sources import Source
from daskclust.execution.workers import active_client
from daskclust.io.files import write_whole
from daskclust.io.writers.staging import Staging
from daskclust.io.writers.tables import write_chunks

# The driver writes fewer rows than this within a few seconds, and one file is easier to handle.
LEAST_ROWS = 10_000_000


class _Writing(NamedTuple):
    """What the tasks of all the parts are given."""

    folder: Staging
    make: Callable[[Any, int], tuple[Any, Any]]
    with_index: bool
    metadata: Mapping[str, str] | None


def workers_can_write(staging: Staging) -> bool:
    """Whether a cluster is at work, and a file that each worker puts in `staging` arrives there."""
    client = active_client()
    if client is None:
        return False
    probes = client.run(_probe_off_loop, staging)
    staging.fs.invalidate_cache()
    seen = [path for path in probes.values() if path and staging.fs.exists(path)]
    for path in seen:
        staging.fs.rm_file(path)
    return 0 < len(seen) == len(probes)


async def _probe_off_loop(staging: Staging, dask_worker: Any) -> str | None:
    """Write a file in a thread, so that a stalled disk does not stop the worker's heartbeats."""
    path = staging.path_of(f".probe-{dask_worker.id}")
    try:
        await asyncio.to_thread(staging.fs.pipe_file, path, b"probe")
    except Exception:
        # Each file system has its own errors for missing folders and credentials.
        return None
    return path


def write_parts(
    source: Source,
    make: Callable[[Any, int], tuple[Any, Any]],
    staging: Staging,
    name: str,
    *,
    index: bool = False,
    metadata: Mapping[str, str] | None = None,
    tick: Callable[[int], None] | None = None,
) -> Any:
    """Write a file for each block of a source into the folder `name`, named to sort in row order.

    Parameters
    ----------
    source : Source
    make : callable
        Is called on a worker with a block and its number. It gives the table to write, and a
        summary of that.
    staging : Staging
    name : str
    index : bool, default=False
        As for `write_chunks`.
    metadata : mapping, optional
        It is stored once, in the first part.
    tick : callable, optional
        Hears how many parts are done.

    Returns
    -------
    The sum of the summaries.
    """
    folder = staging.folder(name)
    block_jobs, source_graph = source.block_jobs()
    n_digits = len(str(len(block_jobs)))
    part_names = [f"part-{number:0{n_digits}}.parquet" for number in range(len(block_jobs))]
    jobs = [[*job, part_name] for job, part_name in zip(block_jobs, part_names, strict=True)]
    writing = _Writing(folder, make, index, metadata)
    summary = graph.run(_write_part, writing, jobs, source_graph, tick)
    _keep_exactly(folder, set(part_names), name)
    return summary


def _write_part(writing: _Writing, block: Any, number: int, name: str) -> Any:
    table, summary = writing.make(block, number)
    content = io.BytesIO()
    metadata = writing.metadata if number == 0 else None
    write_chunks(iter([table]), content, "parquet", writing.with_index, metadata)
    # A task may run twice, even at the same time, so each part is replaced whole.
    folder = writing.folder
    if folder.is_local:
        write_whole(folder.path_of(name), content.getvalue())
    else:
        url = folder.fs.unstrip_protocol(folder.path_of(name))
        write_whole(url, content.getvalue(), folder.fs.storage_options)
    return summary


def _keep_exactly(folder: Staging, part_names: set[str], name: str) -> None:
    """Require all the parts, and remove what a worker left there that died as it wrote."""
    folder.fs.invalidate_cache()
    present = {posixpath.basename(path) for path in folder.fs.ls(folder.path, detail=False)}
    absent = part_names - present
    if absent:
        raise OSError(
            f"{len(absent)} parts of {name} are not there: a worker wrote them to a disk of its own"
        )
    for leftover in present - part_names:
        folder.fs.rm_file(folder.path_of(leftover))
