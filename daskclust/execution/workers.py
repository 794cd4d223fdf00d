"""What a fit needs of a cluster."""

from typing import Any

from daskclust import __version__
from daskclust.execution.graph import active_client
from daskclust.io.locations import Location


def check_workers(client: Any) -> None:
    """Raise a ValueError unless the scheduler and every worker of `client` have this version of daskclust."""

    # A local function travels by value, and so runs where daskclust is missing.
    def installed() -> str | None:
        try:
            import daskclust
        except ImportError:
            return None
        return daskclust.__version__

    # A worker that dies just now is not a reason to stop: its tasks go to the others.
    workers = client.run(installed, on_error="ignore")
    require_version("The scheduler", client.run_on_scheduler(installed), __version__)
    for name, version in workers.items():
        require_version(f"The worker {name}", version, __version__)
    if not workers:  # they are still in a queue, or start on demand: a task waits for the first
        require_version(
            "The first worker", client.submit(installed, pure=False).result(), __version__
        )


def require_version(who: str, found: str | None, wanted: str) -> None:
    if found != wanted:
        has = "does not have daskclust installed" if found is None else f"has daskclust {found}"
        raise ValueError(
            f"{who} {has}, and this program uses version {wanted}. "
            "Install the same version on the scheduler and on every worker."
        )


def is_seen_by_all(file: Location) -> bool:
    """Whether every worker of the active cluster, if there is one, sees a new `file` that this process writes."""
    if not (client := active_client()):
        return True
    with file.naming_errors():
        file.fs.pipe_file(file.path, b"")
    return all(client.run(file.fs.exists, file.path, on_error="ignore").values())
