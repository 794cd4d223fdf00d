"""The scheduler on which work would run now, and what a fit needs of a cluster's workers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import dask
from dask.base import get_scheduler

from daskclust import __version__
from daskclust.io.locations import Location

if TYPE_CHECKING:
    from distributed import Client

# A function that computes some keys of a graph, as `dask.get` does.
Scheduler: TypeAlias = Callable[..., Any]


def active_scheduler() -> Scheduler | None:
    """The scheduler that the user has chosen, by a client or in Dask's settings, if any."""
    # Dask would import distributed, which is slow, to look for a client that cannot exist yet.
    if "distributed" not in sys.modules and not dask.config.get("scheduler", None):
        return None
    return get_scheduler()


def active_client() -> Client | None:
    """The distributed client on which work would run now, if there is one."""
    owner = getattr(active_scheduler(), "__self__", None)
    return owner if hasattr(owner, "run_on_scheduler") else None


def check_workers(client: Client) -> None:
    """Raise a ValueError unless the scheduler and every worker have this version of daskclust."""

    # A local function travels by value, and so it also runs where daskclust is missing.
    def installed_version() -> str | None:
        try:
            import daskclust
        except ImportError:
            return None
        return daskclust.__version__

    # A worker that dies just now is no reason to stop, since its tasks go to the others.
    versions = client.run(installed_version, on_error="ignore")
    require_version("The scheduler", client.run_on_scheduler(installed_version), __version__)
    for address, version in versions.items():
        require_version(f"The worker {address}", version, __version__)
    if not versions:
        # The workers are still in a queue, or start on demand. A task waits for the first one.
        version = client.submit(installed_version, pure=False).result()
        require_version("The first worker", version, __version__)


def require_version(who: str, installed: str | None, wanted: str) -> None:
    if installed == wanted:
        return
    has = "does not have daskclust installed" if installed is None else f"has daskclust {installed}"
    raise ValueError(
        f"{who} {has}, and this program uses version {wanted}. "
        "Install the same version on the scheduler and on every worker."
    )


def is_seen_by_all(file: Location) -> bool:
    """Whether every worker of the active cluster, if any, sees a new `file` that is made here."""
    client = active_client()
    if client is None:
        return True
    with file.naming_errors():
        file.fs.pipe_file(file.path, b"")
    return all(client.run(file.fs.exists, file.path, on_error="ignore").values())
