"""The flags that say where the work runs."""

from dataclasses import dataclass
from typing import Annotated

from daskclust.cli.flags.shared import option


@dataclass(frozen=True, kw_only=True)
class Computing:
    """Where the work runs. With none of these flags, it runs on this process's threads."""

    threads: Annotated[
        int | None,
        option(
            "Cluster",
            "The number of threads in this process, or in each of --workers. By default, all "
            "cores.",
            min=1,
        ),
    ] = None
    workers: Annotated[
        int | None,
        option(
            "Cluster",
            "Start this many worker processes on this machine. Every port, the dashboard's "
            "included, is on loopback.",
            min=1,
        ),
    ] = None
    memory_limit: Annotated[
        str | None,
        option("Cluster", "The memory of each of --workers, such as 2GB.", metavar="SIZE"),
    ] = None
    scheduler: Annotated[
        str | None,
        option("Cluster", "Use the running Dask cluster at this address.", metavar="ADDRESS"),
    ] = None
    wait: Annotated[
        float | None,
        option(
            "Cluster",
            "How long --scheduler, and then its first worker, may take to appear. By default, "
            "10 seconds.",
            metavar="SECONDS",
            min=0.1,
        ),
    ] = None
    tls_ca_file: Annotated[
        str | None,
        option(
            "Cluster",
            "For a tls:// scheduler, the certificate that signed its own. The three TLS files "
            "can also be set in Dask's configuration.",
            metavar="FILE",
        ),
    ] = None
    tls_cert: Annotated[
        str | None, option("Cluster", "This client's certificate.", metavar="FILE")
    ] = None
    tls_key: Annotated[
        str | None, option("Cluster", "This client's private key.", metavar="FILE")
    ] = None
