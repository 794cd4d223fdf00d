"""A folder of Parquet parts, which a cluster's workers write themselves."""

import asyncio
import io
from collections.abc import Callable
from typing import Any

from daskclust.execution import graph
from daskclust.execution.sources import Source
from daskclust.io.files import write_whole
from daskclust.io.writers.destination import Staging
from daskclust.io.writers.tables import write_chunks

# Below this many rows the driver writes one file within a few seconds, and one file is easier to handle.
LEAST_ROWS = 10_000_000


def workers_can_write(staging: Staging) -> bool:
    """Whether a cluster is at work, and the driver finds a file that each of its workers has put in `staging`."""
    if (client := graph.active_client()) is None:
        return False
    probes = client.run(_probe_off_loop, staging)
    staging.fs.invalidate_cache()
    seen = [path for path in probes.values() if path and staging.fs.exists(path)]
    for path in seen:
        staging.fs.rm_file(path)
    return 0 < len(seen) == len(probes)


async def _probe_off_loop(staging: Staging, dask_worker: Any) -> str | None:
    path = f"{staging.path}/.probe-{dask_worker.id}"
    try:
        # A stalled disk must not stop the heartbeats.
        await asyncio.to_thread(staging.fs.pipe_file, path, b"probe")
    except Exception:  # each file system has its own errors for missing folders and credentials
        return None
    return path


def write_parts(
    source: Source,
    make: Callable[[Any, int], tuple[Any, Any]],
    staging: Staging,
    name: str,
    *,
    index: bool = False,
    tick: Callable[[int], None] | None = None,
) -> Any:
    """Write one file for each block of a source into the folder `name`. The files' names sort in row order.

    Parameters
    ----------
    source : Source
    make : callable
        Called on a worker with a block and its number. It gives the table to write, and a summary of it.
    staging : Staging
    name : str
    index : bool, default=False
        As for `write_chunks`.
    tick : callable, optional
        Hears how many parts are done.

    Returns
    -------
    The sum of the summaries.
    """
    (jobs, needed), folder = source.block_jobs(), staging.folder(name)
    names = [f"part-{number:0{len(str(len(jobs)))}}.parquet" for number in range(len(jobs))]
    jobs = [[*job, part] for job, part in zip(jobs, names, strict=True)]
    summary = graph.run(_write_part, (folder, index, make), jobs, needed, tick)
    folder.fs.invalidate_cache()
    found = {path.rpartition("/")[2] for path in folder.fs.ls(folder.path, detail=False)}
    if missing := set(names) - found:
        raise OSError(
            f"{len(missing)} parts of {name} are not there: a worker wrote them to a disk of its own"
        )
    for leftover in found - set(names):  # of a worker that died as it wrote
        folder.fs.rm_file(f"{folder.path}/{leftover}")
    return summary


def _write_part(
    settings: tuple[Staging, bool, Callable[..., Any]], block: Any, number: int, name: str
) -> Any:
    folder, index, make = settings
    chunk, summary = make(block, number)
    content = io.BytesIO()
    write_chunks(iter([chunk]), content, "parquet", index)
    # A task may run twice, even at once, so each part is replaced whole.
    url = (
        f"{folder.path}/{name}"
        if folder.is_local
        else folder.fs.unstrip_protocol(f"{folder.path}/{name}")
    )
    write_whole(url, content.getvalue(), None if folder.is_local else folder.fs.storage_options)
    return summary
