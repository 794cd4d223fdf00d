"""Where a command's work runs: in threads, in local processes or on a running cluster."""

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from daskclust.cli.options import Computing
from daskclust.cli.wording import flag

if TYPE_CHECKING:
    from daskclust.io.readers import OpenedInput


def scheduler(computing: Computing) -> AbstractContextManager[Any]:
    """The scheduler that the flags ask for. With --scheduler, entering it gives the client."""
    local = ("workers", "threads", "memory_limit")
    remote = ("wait", "tls_ca_file", "tls_cert", "tls_key")
    for name in local if computing.scheduler else remote:
        if getattr(computing, name) is not None:
            raise ValueError(
                f"{flag(name)} {'does not go with' if name in local else 'needs'} --scheduler."
            )
    if computing.memory_limit and not computing.workers:
        raise ValueError("--memory-limit applies to worker processes: add --workers N.")

    if computing.scheduler:
        from daskclust.cluster import remote_cluster

        files = {
            "ca_file": computing.tls_ca_file,
            "cert": computing.tls_cert,
            "key": computing.tls_key,
        }
        for path in filter(None, files.values()):
            os.stat(path)  # the TLS library would not say which file is missing
        return remote_cluster(computing.scheduler, wait=computing.wait or 10.0, **files)
    if computing.workers:
        from daskclust.cluster import local_cluster

        return local_cluster(computing.workers, computing.memory_limit, computing.threads)

    import dask.threaded

    # Given the function itself, Dask does not import distributed to look for a client.
    settings = {"scheduler": dask.config.get("scheduler", None) or dask.threaded.get}
    return dask.config.set(
        settings | ({"num_workers": computing.threads} if computing.threads else {})
    )


def check_visible(client: Any, source: "OpenedInput", options: dict[str, Any]) -> None:
    """Raise unless every worker can open the input and its parsed copy."""
    from daskclust.cluster import unseen_path

    if unseen := unseen_path(client, [str(path) for path in source.paths], options):
        path, worker = unseen
        if any(path.startswith(str(original)) for original in source.inputs):
            raise FileNotFoundError(
                f"Worker {worker} cannot see {path}, or sees another file there. Put the input on a disk "
                "that every worker mounts at this path, or at a URL for which they have credentials."
            )
        raise FileNotFoundError(
            f"Worker {worker} cannot see {path}, the parsed copy of the input. "
            "Pass --temp-dir with a shared folder or a URL that the workers can read."
        )
