"""A folder of Parquet parts, which a cluster's workers write themselves."""

import asyncio
import io
from collections.abc import Callable
from typing import Any

from daskclust.execution import graph
from daskclust.execution.sources import partitions
from daskclust.files import write_whole
from daskclust.writers.destination import Staging
from daskclust.writers.tables import write_chunks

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
        await asyncio.to_thread(
            staging.fs.pipe_file, path, b"probe"
        )  # a stalled disk must not stop the heartbeats
    except Exception:  # each file system has its own errors for missing folders and credentials
        return None
    return path


def write_parts(
    table: Any,
    staging: Staging,
    name: str,
    *,
    index: bool = False,
    summarise: Callable[[Any], Any],
    tick: Callable[[int], None] | None = None,
) -> list[Any]:
    """Write each chunk of a lazy table as one file of the folder `name`. The files' names sort in row order.

    Parameters
    ----------
    table, index
        As for `write_table`.
    staging : Staging
    name : str
    summarise : callable
        Called with each chunk, on its worker. What it gives is returned, in order.
    tick : callable, optional
        Hears how many parts are done.
    """
    is_frame = hasattr(type(table), "divisions")
    loaders, needed = partitions(table) if is_frame else graph.unpack(table.to_delayed().ravel().tolist())
    folder = staging.folder(name)
    names = [f"part-{number:0{len(str(len(loaders)))}}.parquet" for number in range(len(loaders))]
    jobs = [[loader, part] for loader, part in zip(loaders, names, strict=True)]
    summaries = graph.run(_write_part, (folder, index, summarise), jobs, needed, tick)
    folder.fs.invalidate_cache()
    found = {path.rpartition("/")[2] for path in folder.fs.ls(folder.path, detail=False)}
    if missing := set(names) - found:
        raise OSError(
            f"{len(missing)} parts of {name} are not there: a worker wrote them to a disk of its own"
        )
    for leftover in found - set(names):  # of a worker that died as it wrote
        folder.fs.rm_file(f"{folder.path}/{leftover}")
    return summaries


def _write_part(settings: tuple[Staging, bool, Callable[[Any], Any]], chunk: Any, name: str) -> list[Any]:
    folder, index, summarise = settings
    content = io.BytesIO()
    write_chunks(iter([chunk]), content, "parquet", index)
    # A task may run twice, even at once, so each part is replaced whole.
    url = f"{folder.path}/{name}" if folder.is_local else folder.fs.unstrip_protocol(f"{folder.path}/{name}")
    write_whole(url, content.getvalue(), None if folder.is_local else folder.fs.storage_options)
    return [summarise(chunk)]
