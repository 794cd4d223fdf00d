"""deploy/slurm.py, with an sbatch that runs each job script on this machine."""

import json
import os
import runpy
import sys
from argparse import Namespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from recipes import (
    DEPLOY,
    assert_planted,
    environment,
    make_certificates,
    planted_rows,
    require,
    require_modules,
    require_programs,
    run,
)

SLURM = [sys.executable, DEPLOY / "slurm.py", "--interface", "lo"]
SLURM += ["--cores", "1", "--memory", "2GB"]
SBATCH = """[ "$1" = --test-only ] && exec bash -n
bash -c "$(cat "$1")" >"slurm-$$.out" 2>&1 &
echo $! >>jobs
echo "Submitted batch job $!"
"""
SCANCEL = """echo "$1" >>cancelled
kill "$1"
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The working folder on a login node, with the certificates made."""
    require_modules("dask_jobqueue")
    require(sys.platform == "linux", "Linux")
    for name, script in {"sbatch": SBATCH, "scancel": SCANCEL}.items():
        (tmp_path / name).write_text("#!/bin/sh\n" + script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("DASKCLUST_CERTS", str(make_certificates(tmp_path / "certs")))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
def test_fit_runs_on_the_jobs_and_cancels_them(site):
    planted_rows(2000).to_csv("points.csv", index=False)
    command = ["fit", "points.csv", "-k", "3", "--json", "--no-report", "-o", "result"]
    # The worker runs in another folder, so it does not see the job's TMPDIR, as on a real node.
    (site / "tmp").mkdir()
    on_node = SBATCH.replace("bash -c", "env -u TMPDIR -C tmp bash -c")
    (site / "sbatch").write_text("#!/bin/sh\n" + on_node)
    variables = os.environ | {"TMPDIR": "/proc/self/cwd/tmp"}
    fit = run([*SLURM, "--jobs", "1", "--", *command], env=variables)
    assert fit.returncode == 0, fit.stderr
    assert_planted(json.loads(fit.stdout))
    assert (site / "cancelled").read_text() == (site / "jobs").read_text()


def test_jobs_use_tls_and_no_node_serves_a_page(site):
    require_programs("shellcheck")
    recipe = runpy.run_path(str(DEPLOY / "slurm.py"))
    options = Namespace(
        cores=2, memory="2GB", walltime="00:10:00", queue="short", account="lab", interface="lo"
    )
    with recipe["make_cluster"](options, recipe["find_certificates"]()) as cluster:
        script = cluster.job_script()
        for line in ("-p short", "-A lab", "--cpus-per-task=2", "--mem=2G", "-t 00:10:00"):
            assert f"#SBATCH {line}\n" in script
        assert run(["shellcheck", "-"], input=script).returncode == 0
        assert "--dashboard-address 127.0.0.1:0" in script

        cluster.scale(jobs=1)
        cluster.wait_for_workers(1, timeout=120)
        (worker,) = cluster.scheduler.workers.values()
        for address in (cluster.scheduler_address, worker.address, worker.nanny):
            assert address.startswith("tls://")
        listening = {
            port.laddr for port in psutil.Process().net_connections() if port.status == "LISTEN"
        }
        assert ("127.0.0.1", cluster.scheduler.http_server.port) in listening
        for port in (cluster.scheduler.http_server.port, worker.services["dashboard"]):
            for page in ("health", "info/main/workers.html", "metrics"):
                with pytest.raises(HTTPError, match="404"):
                    build_opener(ProxyHandler({})).open(
                        f"http://127.0.0.1:{port}/{page}", timeout=60
                    )


def test_a_refused_job_is_reported_instead_of_awaited(site):
    (site / "sbatch").write_text("#!/bin/sh\necho 'invalid partition specified' >&2\nexit 1\n")
    fit = run([*SLURM, "--", "fit", "points.parquet"])
    assert fit.returncode == 1
    assert "invalid partition specified" in fit.stderr
    assert "Traceback" not in fit.stderr


def test_nothing_is_submitted_without_certificates(site):
    fit = run([*SLURM, "--", "fit", "points.parquet"], env=environment(site / "nowhere"))
    assert fit.returncode == 1
    assert "make-certificates.sh" in fit.stderr
    assert not (site / "jobs").exists()
