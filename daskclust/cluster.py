"""Start a private Dask cluster or join a running one, and find out early if it cannot work."""

import asyncio
import signal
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
from daskclust.io.claims import scratch_folder

__all__ = ["local_cluster", "remote_cluster", "unseen_path"]

_LOOPBACK = "127.0.0.1"
# Python, Numba and Arrow take about this many bytes of a worker before any data is read.
_SMALLEST_WORKER = 300e6
# A level of logging above all others. The log line of a failed task would quote its arguments,
# credentials included.
_NO_LOGS = 100
# Of an input's many files, the workers are asked for about this many.
_PATHS_TRIED = 8
_TLS_FILES = Message(Parameter("ca_file"), ", ", Parameter("cert"), " and ", Parameter("key"))


@contextmanager
def local_cluster(
    n_workers: int, memory_limit: str | None = None, threads: int | None = None
) -> Iterator[Client]:
    """Run worker processes on this machine as the active scheduler, with every port on loopback.

    Parameters
    ----------
    n_workers : int
        The number of worker processes.
    memory_limit : str, optional
        Each worker's memory, such as "2GB". By default they share the machine's memory equally.
    threads : int, optional
        Each worker's threads. By default they share the machine's cores equally.
    """
    if memory_limit is not None:
        _check_memory_limit(memory_limit)
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(dask.config.set(temporary_directory=scratch))
        # With Dask's value, malloc would return each chunk's memory and fault it in for the next.
        malloc_setting = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"
        stack.enter_context(dask.config.set({malloc_setting: None}))
        with _ignoring_ctrl_c():
            # A Dask port runs any code sent to it, and dashboards default to every interface.
            cluster = LocalCluster(
                n_workers=n_workers,
                threads_per_worker=threads,
                memory_limit=memory_limit or "auto",
                host=_LOOPBACK,
                dashboard_address=f"{_LOOPBACK}:0",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                silence_logs=_NO_LOGS,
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
    """Have the threads and processes that start here ignore Ctrl-C, which a terminal sends to all.

    The driver alone then decides how to stop, and no nanny restarts a worker meanwhile.
    """
    # Windows has no masks.
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    # Starting the tracker later would undo the mask.
    resource_tracker.ensure_running()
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
    address, security = _secured(address, ca_file, cert, key)
    with _connect(address, security, wait) as client:
        _wait_for_a_worker(client, address, wait)
        check_workers(client)
        yield client


def _secured(
    address: str, ca_file: str | None, cert: str | None, key: str | None
) -> tuple[str, Security]:
    """The address with its protocol, and the TLS settings. It is an error if they disagree."""
    files = {"tls_ca_file": ca_file, "tls_client_cert": cert, "tls_client_key": key}
    passed = {name: path for name, path in files.items() if path}
    security: Any = Security(require_encryption=True, **passed) if passed else Security()
    if "://" not in address:
        protocol = "tls" if security.require_encryption else "tcp"
        address = f"{protocol}://{address}"

    has_certificate = security.tls_ca_file and security.tls_client_cert
    if address.startswith("tls://") and not has_certificate:
        raise ValueError(Message(f"{address} needs a certificate: pass ", _TLS_FILES, "."))
    if address.startswith("tcp://") and passed:
        problem = f"{address} is not encrypted: with "
        raise ValueError(Message(problem, _TLS_FILES, ", use a tls:// address."))
    return address, security


def _connect(address: str, security: Security, wait: float) -> Client:
    try:
        return Client(address, timeout=wait, security=security)
    except OSError as error:
        problem = f"Cannot reach a Dask scheduler at {address} ({error.__cause__ or error}). "
        cure = (
            "Check that it runs there, with TLS if and only if the address says so, or allow it "
            "longer with "
        )
        raise ConnectionError(Message(problem, cure, Parameter("wait"), ".")) from error


def _wait_for_a_worker(client: Client, address: str, wait: float) -> None:
    try:
        client.wait_for_workers(1, timeout=wait)
    except TimeoutError:
        problem = f"The scheduler at {address} has no workers after {wait:g} s. "
        cure = f"Start some with `dask worker {address}`, or allow them longer with "
        raise ConnectionError(Message(problem, cure, Parameter("wait"), ".")) from None


def unseen_path(
    client: Client, paths: Sequence[str], storage_options: Mapping[str, Any] | None = None
) -> tuple[str, str] | None:
    """Find a path that some worker cannot see, or where it sees a file of another size.

    Returns
    -------
    (path, worker address) or None
        Of many paths, a few spread from the first to the last are tried.
    """
    step = len(paths) // _PATHS_TRIED + 1
    tried = [*paths[:-1:step], *paths[-1:]]
    options = dict(storage_options or {})
    expected_sizes = _sizes(tried, options)
    for worker, sizes in client.run(_sizes_off_loop, tried, options).items():
        for path, size, expected in zip(tried, sizes, expected_sizes, strict=True):
            if size != expected:
                return path, worker
    return None


async def _sizes_off_loop(paths: list[str], options: dict[str, Any]) -> list[int | None]:
    """Look in a thread, so that a stalled disk does not stop the worker's heartbeats."""
    return await asyncio.to_thread(_sizes, paths, options)


def _sizes(paths: list[str], options: dict[str, Any]) -> list[int | None]:
    return [_size(path, options) for path in paths]


def _size(url: str, options: dict[str, Any]) -> int | None:
    """The size of a file, 0 for a folder, and None for what cannot be seen."""
    try:
        fs, path = fsspec.url_to_fs(url, **options)
        info = fs.info(path)
    except Exception:
        # Each file system has its own errors for missing drivers and credentials.
        return None
    return info["size"] if info["type"] == "file" else 0
