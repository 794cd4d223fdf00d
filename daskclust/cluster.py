"""Start a private Dask cluster or join a running one, and find out early if it cannot do the work."""

import asyncio
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask
import fsspec
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Security

from daskclust.common.messages import Message, Parameter
from daskclust.execution.workers import check_workers

__all__ = ["local_cluster", "remote_cluster", "unseen_path"]

_LOOPBACK = "127.0.0.1"
_SMALLEST_WORKER = (
    300e6  # bytes: Python, Numba and Arrow take about this much before any data is read
)
_PATHS_TRIED = 8
_TLS_FILES = Message(Parameter("ca_file"), ", ", Parameter("cert"), " and ", Parameter("key"))


@contextmanager
def local_cluster(
    n_workers: int, memory_limit: str | None = None, threads: int | None = None
) -> Iterator[Client]:
    """Run worker processes on this machine, with every port on loopback, as the active scheduler.

    Parameters
    ----------
    n_workers : int
    memory_limit : str, optional
        For each worker, such as "2GB". By default they share the machine's memory equally.
    threads : int, optional
        For each worker. By default they share the machine's cores equally.
    """
    if memory_limit is not None:
        _check_memory_limit(memory_limit)
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="daskclust-"))
        # Dask's setting has malloc return every chunk's memory at once, and fault it in again for the next.
        reuse = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
        stack.enter_context(dask.config.set(reuse, temporary_directory=scratch))
        with _ignoring_ctrl_c():
            # A Dask port runs any code sent to it, and the dashboards' default is every interface.
            cluster = LocalCluster(
                n_workers=n_workers,
                threads_per_worker=threads,
                memory_limit=memory_limit or "auto",
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                silence_logs=100,  # a failed task's log line quotes its arguments, credentials included
            )
            stack.enter_context(cluster)
            client = stack.enter_context(Client(cluster))
        yield client


def _check_memory_limit(text: str) -> None:
    try:
        enough = parse_bytes(text) >= _SMALLEST_WORKER
    except ValueError:
        enough = False
    if not enough:
        problem = f" must be a size of 300MB or more, such as 2GB, not {text!r}."
        raise ValueError(Message(Parameter("memory_limit"), problem))


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """Have the threads and processes started here ignore Ctrl-C, which a terminal sends to all of them.

    The driver alone then decides how to stop, and no nanny restarts a worker meanwhile.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    resource_tracker.ensure_running()  # starting it later would undo the mask
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextmanager
def remote_cluster(
    address: str,
    *,
    wait: float = 10.0,
    ca_file: str | None = None,
    cert: str | None = None,
    key: str | None = None,
) -> Iterator[Client]:
    """Join a running scheduler, as the active one, once it has a worker and all run this daskclust.

    Parameters
    ----------
    address : str
        Such as "tls://scheduler:8786".
    wait : float
        Seconds to wait for the scheduler, and again for its first worker.
    ca_file, cert, key : str, optional
        PEM files for TLS. Those not given come from Dask's configuration.
    """
    files = {"tls_ca_file": ca_file, "tls_client_cert": cert, "tls_client_key": key}
    given = {name: path for name, path in files.items() if path}
    security: Any = Security(require_encryption=True, **given) if given else Security()
    if "://" not in address:
        address = f"{'tls' if security.require_encryption else 'tcp'}://{address}"
    if address.startswith("tls://") and not (security.tls_ca_file and security.tls_client_cert):
        raise ValueError(Message(f"{address} needs a certificate: pass ", _TLS_FILES, "."))
    if given and address.startswith("tcp://"):
        raise ValueError(
            Message(f"{address} is not encrypted: with ", _TLS_FILES, ", use a tls:// address.")
        )

    try:
        client = Client(address, timeout=wait, security=security)
    except OSError as error:
        problem = f"Cannot reach a Dask scheduler at {address} ({error.__cause__ or error}). "
        cure = "Check that it runs there, with TLS if and only if the address says so, or allow it longer with "
        raise ConnectionError(Message(problem, cure, Parameter("wait"), ".")) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=wait)
        except TimeoutError:
            problem = f"The scheduler at {address} has no workers after {wait:g} s. "
            cure = f"Start some with `dask worker {address}`, or allow them longer with "
            raise ConnectionError(Message(problem, cure, Parameter("wait"), ".")) from None
        check_workers(client)
        yield client


def unseen_path(
    client: Client, paths: Sequence[str], storage_options: Mapping[str, Any] | None = None
) -> tuple[str, str] | None:
    """Find a path that some worker cannot see, or where it sees a file of another size.

    Returns
    -------
    (path, worker address) or None
        Of many paths, a few spread from the first to the last are tried.
    """
    tried = [*paths[: -1 : len(paths) // _PATHS_TRIED + 1], *paths[-1:]]
    options = dict(storage_options or {})
    here = _sizes(tried, options)
    for worker, there in client.run(_sizes_off_loop, tried, options).items():
        for path, expected, seen in zip(tried, here, there, strict=True):
            if seen != expected:
                return path, worker
    return None


async def _sizes_off_loop(paths: list[str], options: dict[str, Any]) -> list[int | None]:
    return await asyncio.to_thread(
        _sizes, paths, options
    )  # a stalled disk must not stop the heartbeats


def _sizes(paths: list[str], options: dict[str, Any]) -> list[int | None]:
    sizes: list[int | None] = []
    for path in paths:
        try:
            fs, inner = fsspec.url_to_fs(path, **options)
            info = fs.info(inner)
            sizes.append(info["size"] if info["type"] == "file" else 0)
        except Exception:  # each file system has its own errors for missing drivers and credentials
            sizes.append(None)
    return sizes
