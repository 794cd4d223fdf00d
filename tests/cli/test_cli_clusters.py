import io
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

import daskclust
from daskclust.cluster import local_cluster, unseen_path
from daskclust.io.writers import write_table

FIT = "fit table.csv -k 2 --alpha 0.05 --n-init 50 --no-stability --no-report -o out"


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, "1GB", threads=1) as client:
        yield client


@pytest.fixture
def scheduler():
    """A scheduler in this process, with no workers."""
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster.scheduler_address


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def listening_addresses(pid):
    connections = psutil.Process(pid).net_connections()
    return [port.laddr.ip for port in connections if port.status == psutil.CONN_LISTEN]


def test_an_unreachable_scheduler(shell, table):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        message = shell.error(f"{FIT} --scheduler {address} --wait 0.3")
    assert f"Cannot reach a Dask scheduler at tcp://{address}" in message


def test_a_scheduler_without_workers(shell, table, scheduler):
    assert "has no workers" in shell.error(f"{FIT} --scheduler {scheduler} --wait 4")


@pytest.mark.parametrize(
    ("number", "where"),
    [(signal.SIGINT, "--workers 1"), (signal.SIGTERM, "--threads 1")],
    ids=["INT", "TERM"],
)
def test_a_signal_leaves_no_process_and_no_file(shell, number, where):
    rows = np.random.default_rng(0).random((200_000, 2))
    pd.DataFrame(rows, columns=["a", "b"]).to_csv("x.csv", index=False)
    endless = f"fit x.csv -k 40 --n-init 1000000 --tol 0 {where} -o out"
    temp = Path(os.environ["TMPDIR"])
    command = [sys.executable, "-m", "daskclust", *endless.split()]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or any(temp.glob("daskclust-*/*.arrow")))
            time.sleep(1)
            children = psutil.Process(process.pid).children(recursive=True)
            os.killpg(process.pid, number)  # as a terminal does
            message = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number
    assert message.endswith("Interrupted.\n")
    assert "Traceback" not in message
    assert children or "threads" in where
    wait_until(lambda: not any(map(is_alive, children)))
    assert (os.listdir(), os.listdir(temp)) == (["x.csv"], [])


def test_every_port_is_on_loopback(client):
    workers = client.run(os.getpid).values()
    listening = {pid: listening_addresses(pid) for pid in [os.getpid(), *workers]}
    assert len(listening[os.getpid()]) >= 4  # the scheduler, its dashboard and two nannies
    for addresses in listening.values():
        assert set(addresses) == {"127.0.0.1"}


def test_a_cluster_gives_the_files_that_threads_give(shell, table, client):
    shell.ok(f"{FIT} --scheduler {client.scheduler.address}")
    os.rename("out", "cluster")
    with dask.config.set(scheduler="threads"):
        shell.ok(FIT)
    assert Path("cluster/labels.parquet").read_bytes() == Path("out/labels.parquet").read_bytes()


def test_a_scheduler_or_worker_with_another_version(shell, table, client, monkeypatch):
    def pretend(version):
        __import__("daskclust").__version__ = version

    command = f"{FIT} --scheduler {client.scheduler.address}"
    worker = next(iter(client.nthreads()))
    client.run(pretend, "0.0.1", workers=[worker])
    try:
        assert f"worker {worker} has daskclust 0.0.1" in shell.error(command)
    finally:
        client.run(pretend, daskclust.__version__)
    monkeypatch.setattr(daskclust, "__version__", "0.0.2")  # the scheduler runs in this process
    assert "scheduler has daskclust 0.0.2" in shell.error(command)


def test_paths_that_workers_cannot_see(shell, table, client):
    # A file system in this process's memory is a disk that no worker shares.
    table.to_parquet("memory://unshared/table.parquet")
    remote = f"-k 2 -o out --scheduler {client.scheduler.address}"
    message = shell.error(f"fit memory://unshared/table.parquet {remote}")
    assert "cannot see memory://unshared/table.parquet" in message
    message = shell.error(f"fit table.csv --temp-dir memory://unshared {remote}")
    assert "the parsed copy of the input. Pass --temp-dir" in message
    shared = [os.path.abspath("table.csv")] * 100
    assert unseen_path(client, shared) is None
    assert unseen_path(client, [*shared, "memory://unshared/table.parquet"])


def test_an_interrupted_write_leaves_no_task(client):
    def interrupt(chunk):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as held:  # its traceback keeps the futures alive
        write_table(da.ones((100, 2), chunks=(1, 2)), io.BytesIO(), "csv", on_chunk=interrupt)
    wait_until(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )
    assert held.traceback


def test_a_worker_killed_while_labels_are_written_changes_nothing(client, tmp_path):
    X = np.random.default_rng(0).normal(size=(4000, 2))
    with dask.config.set(scheduler="threads"):
        model = daskclust.TrimmedKMeans(2, n_init=1, random_state=0).fit(X)
    fuse = tmp_path / "fuse"

    def die_once(chunk, block_id):
        if block_id[0] == 9 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    rows = da.from_array(X, chunks=(200, 2)).map_blocks(die_once, meta=X[:0])
    undisturbed = io.BytesIO()
    disturbed = io.BytesIO()
    write_table(model.label_table(rows), undisturbed, "parquet")
    fuse.touch()
    write_table(model.label_table(rows), disturbed, "parquet")
    assert not fuse.exists()
    assert disturbed.getvalue() == undisturbed.getvalue()
    np.testing.assert_array_equal(
        pd.read_parquet(io.BytesIO(disturbed.getvalue())).label, model.labels_
    )
