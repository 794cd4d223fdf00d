"""The recipe of deploy/tls on three hosts: two workers, and one for the scheduler, job and S3."""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from network_hosts import hosts
from recipes import (
    assert_planted,
    environment,
    make_certificates,
    planted_rows,
    require_modules,
    run,
    running,
)
from s3_server import s3_server

import daskclust

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
N_ROWS = 400_000
COPY = "import sys, fsspec.generic; fsspec.generic.rsync(*sys.argv[1:])"
# Dask's shortest patience with a silent peer. The default, 30 s, would only make the test longer.
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s",
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_modules("s3fs")
    folder = tmp_path_factory.mktemp("hosts")
    certs = make_certificates(folder / "certs")
    log = folder / "scheduler.log"
    with ExitStack() as stack:
        head, *workers = stack.enter_context(hosts(3))
        storage = stack.enter_context(s3_server(head.address, prefix=head.shell))
        address = f"tls://{head.address}:8786"
        options = {"env": environment(certs, **IMPATIENT), "cwd": folder}

        def start(host, *command, **more):
            return stack.enter_context(running([*host.shell, *command], **options, **more))

        def wait_for(text, count, processes):
            deadline = time.monotonic() + 200
            while log.read_text().count(text) < count:
                assert time.monotonic() < deadline and all(p.poll() is None for p in processes), (
                    log.read_text()
                )
                time.sleep(0.2)

        preload = ["--preload", HERE / "cut_cable.py"]
        output = stack.enter_context(log.open("w"))
        processes = [start(head, "scheduler.sh", head.address, *preload, stderr=output)]
        wait_for("Scheduler at", 1, processes)
        processes += [start(host, "worker.sh", address, "--nthreads", "1") for host in workers]
        wait_for("Starting worker compute stream", len(workers), processes)
        yield SimpleNamespace(
            head=head,
            workers=workers,
            address=address,
            storage=storage,
            folder=folder,
            certs=certs,
            log=log,
            run=lambda *command: run([*head.shell, *command], **options),
        )


def test_every_port_open_to_the_network_refuses_a_client_without_our_certificate(cluster):
    exposed = {
        f"{host.address}:{port}"
        for host in (cluster.head, *cluster.workers)
        for address, port in host.listening()
        if address != "127.0.0.1"
    }
    exposed.remove(cluster.storage.endpoint.removeprefix("http://"))
    assert len(exposed) == 5  # the scheduler, and each worker with its nanny

    stranger = make_certificates(cluster.folder / "stranger")
    knock = cluster.run(sys.executable, HERE / "knock.py", cluster.certs, stranger, *exposed)
    assert json.loads(knock.stdout) == {port: ["ours"] for port in exposed}


def test_a_job_without_tls_is_refused_with_a_message(cluster):
    planted_rows(100).to_parquet(cluster.folder / "few.parquet")
    plain = ["--scheduler", cluster.address.replace("tls", "tcp"), "--wait", "1"]
    job = cluster.run("daskclust", "fit", "few.parquet", "-k", "3", "-o", "refused", *plain)
    assert job.returncode != 0
    assert "TLS" in job.stderr
    assert "Traceback" not in job.stderr
    assert not (cluster.folder / "refused").exists()


def test_a_link_cut_in_the_middle_of_a_fit_changes_nothing(cluster):
    """This comes last, since it leaves the cluster a worker short."""
    folder = cluster.folder
    bucket = cluster.storage.url
    victim = cluster.workers[-1]
    (folder / "points").mkdir()
    for number, part in enumerate(np.split(planted_rows(N_ROWS).to_numpy(), 8)):
        np.save(folder / "points" / f"{number}.npy", part)
    # Both workers then have work in each pass.
    assert daskclust.read(folder / "points" / "*.npy").npartitions == 8

    def succeed(*command):
        result = cluster.run(*command)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def fit(name):
        options = ["-k", "3", "--seed", "1", "--no-report", "--json"]
        options += ["-o", f"{bucket}/results/{name}"]
        return json.loads(
            succeed("job.sh", cluster.address, "fit", f"{bucket}/points/*.npy", *options)
        )

    succeed(sys.executable, "-c", COPY, folder / "points", f"{bucket}/points")
    calm = fit("calm")
    assert "Remove worker" not in cluster.log.read_text()
    (folder / "cut.json").write_text(json.dumps({"worker": victim.address, "cable": victim.cable}))
    stormy = fit("stormy")
    assert not (folder / "cut.json").exists(), "the cable was never cut"
    assert f"Remove worker addr: tls://{victim.address}" in cluster.log.read_text()

    assert_planted(calm)
    assert stormy | {"output": None} == calm | {"output": None}
    succeed(sys.executable, "-c", COPY, f"{bucket}/results", folder / "results")
    calm = folder / "results" / "calm"
    stormy = folder / "results" / "stormy"
    assert (stormy / "model.json").read_bytes() == (calm / "model.json").read_bytes()
    labels = pd.read_parquet(calm / "labels.parquet")
    assert len(labels) == N_ROWS
    pd.testing.assert_frame_equal(
        pd.read_parquet(stormy / "labels.parquet"), labels, check_exact=True
    )
