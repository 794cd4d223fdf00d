"""The flags that say where the work runs."""

from dataclasses import dataclass
from typing import Annotated

from daskclust.cli.flags.shared import option


@dataclass(frozen=True, kw_only=True)
class Computing:
    """Where the work runs. With none of these flags, it runs on this process's threads."""

    threads: Annotated[
        int | None,
        option("Cluster", "Threads here, or in each of --workers. By default, all cores.", min=1),
    ] = None
    workers: Annotated[
        int | None, option("Cluster", "Start this many worker processes on this machine.", min=1)
    ] = None
    memory_limit: Annotated[
        str | None, option("Cluster", "For each of --workers, such as 2GB.", metavar="SIZE")
    ] = None
    scheduler: Annotated[
        str | None, option("Cluster", "Use a running Dask cluster.", metavar="ADDRESS")
    ] = None
    wait: Annotated[
        float | None,
        option(
            "Cluster",
            "For --scheduler and its first worker to appear (10).",
            metavar="SECONDS",
            min=0.1,
        ),
    ] = None
    tls_ca_file: Annotated[
        str | None, option("Cluster", "The certificate that signed --scheduler's.", metavar="FILE")
    ] = None
    tls_cert: Annotated[
        str | None, option("Cluster", "This client's certificate.", metavar="FILE")
    ] = None
    tls_key: Annotated[
        str | None, option("Cluster", "This client's private key.", metavar="FILE")
    ] = None
