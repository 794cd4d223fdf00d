"""The commands of the Compose file and the DaskJob, run on loopback with no containers."""

from contextlib import ExitStack

import pandas as pd
import psutil
import pytest
import yaml
from recipes import (
    DEPLOY,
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

N_ROWS = 2000


def run_together(scheduler, worker, job, host_name, folder):
    """Start all three at once, as an orchestrator does, and wait for the job."""
    # The system hands out only higher ports, so no other test can take this one meanwhile.
    taken = {connection.laddr.port for connection in psutil.net_connections() if connection.laddr}
    port = str(min(set(range(18786, 18886)) - taken))
    options = {"env": environment(make_certificates(folder / "certs")), "cwd": folder}

    def here(command):
        return [
            word.replace(f"tls://{host_name}:8786", f"tls://127.0.0.1:{port}") for word in command
        ]

    scheduler = ["127.0.0.1" if word in (host_name, "$(POD_IP)") else word for word in scheduler]
    with ExitStack() as stack:
        stack.enter_context(running([*scheduler, "--port", port], **options))
        stack.enter_context(running(here(worker), **options))
        result = run(here(job), **options)
    assert result.returncode == 0, result.stderr


def assert_result(folder):
    assert_planted(daskclust.load(folder / "model.json").summary())
    assert len(pd.read_parquet(folder / "labels.parquet")) == N_ROWS
    assert (folder / "report.html").is_file()


def test_compose_commands_fit_the_data_folder(tmp_path):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    commands = {
        name: each.get("entrypoint", []) + each["command"] for name, each in services.items()
    }
    planted_rows(N_ROWS).to_parquet(tmp_path / "points.parquet")
    run_together(**commands, host_name="scheduler", folder=tmp_path)
    assert_result(tmp_path / "result")


def test_daskjob_commands_fit_a_bucket(tmp_path):
    require_modules("s3fs")
    with s3_server() as storage:
        text = (DEPLOY / "daskjob.yaml").read_text().replace("s3://my-bucket", storage.url)
        *_, daskjob = yaml.safe_load_all(text.replace("$(DASK_WORKER_NAME)", "worker-1"))
        pods = daskjob["spec"]["cluster"]["spec"] | {"job": daskjob["spec"]["job"]}
        containers = {name: pod["spec"]["containers"][0] for name, pod in pods.items()}
        commands = {
            name: each["command"] + each.get("args", []) for name, each in containers.items()
        }
        bucket = storage.filesystem()
        bucket.pipe(f"{storage.url}/points.parquet", planted_rows(N_ROWS).to_parquet())
        run_together(**commands, host_name="daskclust-scheduler", folder=tmp_path)
        bucket.get(f"{storage.url}/result", str(tmp_path / "result"), recursive=True)
    assert_result(tmp_path / "result")
