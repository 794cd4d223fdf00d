"""Where a command's work runs: in threads, in local processes or on a running cluster.

`daskclust.cluster` is imported only where it is needed, since `distributed` is slow to load.
"""

import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import dask.threaded

from daskclust.cli.flags.computing import Computing
from daskclust.cli.wording import flag
from daskclust.io.readers import OpenedInput

if TYPE_CHECKING:
    from distributed import Client

# These flags describe work on this machine, and so do not go with --scheduler.
_LOCAL_FLAGS = ("workers", "threads", "memory_limit")

# These flags describe the connection to --scheduler.
_REMOTE_FLAGS = ("wait", "tls_ca_file", "tls_cert", "tls_key")

# This is the default of --wait.
_WAIT_SECONDS = 10.0


def scheduler(computing: Computing) -> AbstractContextManager[Any]:
    """The scheduler that the flags ask for. With --scheduler, entering it gives the client."""
    _check_flags(computing)
    if computing.scheduler:
        return _running_cluster(computing.scheduler, computing)
    if computing.workers:
        from daskclust.cluster import local_cluster

        return local_cluster(computing.workers, computing.memory_limit, computing.threads)
    return _threads(computing.threads)


def _check_flags(computing: Computing) -> None:
    if computing.scheduler:
        _refuse(computing, _LOCAL_FLAGS, "does not go with --scheduler")
    else:
        _refuse(computing, _REMOTE_FLAGS, "needs --scheduler")
    if computing.memory_limit and not computing.workers:
        raise ValueError("--memory-limit applies to worker processes: add --workers N.")


def _refuse(computing: Computing, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(computing, name) is not None:
            raise ValueError(f"{flag(name)} {reason}.")


def _running_cluster(address: str, computing: Computing) -> AbstractContextManager["Client"]:
    from daskclust.cluster import remote_cluster

    # The TLS library would not say which file is missing.
    for path in (computing.tls_ca_file, computing.tls_cert, computing.tls_key):
        if path:
            os.stat(path)
    return remote_cluster(
        address,
        wait=computing.wait or _WAIT_SECONDS,
        ca_file=computing.tls_ca_file,
        cert=computing.tls_cert,
        key=computing.tls_key,
    )


def _threads(n_threads: int | None) -> AbstractContextManager[object]:
    # Given the function itself, Dask does not import distributed to look for a client.
    settings = {"scheduler": dask.config.get("scheduler", None) or dask.threaded.get}
    if n_threads:
        settings["num_workers"] = n_threads
    return dask.config.set(settings)


def check_visible(client: "Client", source: OpenedInput, storage: dict[str, Any]) -> None:
    """Raise unless every worker can open the input and its parsed copy."""
    from daskclust.cluster import unseen_path

    unseen = unseen_path(client, [str(path) for path in source.paths], storage)
    if unseen is None:
        return
    path, worker = unseen
    if any(path.startswith(str(original)) for original in source.inputs):
        raise FileNotFoundError(
            f"Worker {worker} cannot see {path}, or sees another file there. Put the input on a "
            "disk that every worker mounts at this path, or at a URL for which they have "
            "credentials."
        )
    raise FileNotFoundError(
        f"Worker {worker} cannot see {path}, the parsed copy of the input. "
        "Pass --temp-dir with a shared folder or a URL that the workers can read."
    )
