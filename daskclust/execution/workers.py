"""What a fit needs of a cluster."""

from typing import Any

from daskclust import __version__


def check_workers(client: Any) -> None:
    """Raise a ValueError unless the scheduler and every worker of `client` have this version of daskclust."""

    def installed() -> (
        str | None
    ):  # a local function travels by value, and so runs where daskclust is missing
        try:
            import daskclust
        except ImportError:
            return None
        return daskclust.__version__

    # A worker that dies just now is not a reason to stop: its tasks go to the others.
    workers = client.run(installed, on_error="ignore")
    found = {"The scheduler": client.run_on_scheduler(installed)}
    for who, version in (found | {f"The worker {name}": answer for name, answer in workers.items()}).items():
        require_version(who, version, __version__)


def require_version(who: str, found: str | None, wanted: str) -> None:
    if found != wanted:
        has = "does not have daskclust installed" if found is None else f"has daskclust {found}"
        raise ValueError(
            f"{who} {has}, and this program uses version {wanted}. "
            "Install the same version on the scheduler and on every worker."
        )
