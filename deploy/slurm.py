#!/usr/bin/env python
"""Run a daskclust command on workers that SLURM starts, with the scheduler in this process.

    deploy/slurm.py --jobs 8 --cores 16 --memory 64GB -- fit points.parquet -k 3 -o result

Settings that have no option here come from dask-jobqueue's jobqueue.yaml.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

ROLES = ("scheduler", "worker", "client")
# Dask's HTTP ports ask for no certificate. Other users log in to these nodes, so loopback is not
# enough: the ports also serve no page.
HTTP = "127.0.0.1:0"
WORKER_PROLOGUE = "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"
SCHEDULER_CONFIG = {
    "distributed.scheduler.http.routes": [],
    # Jobs that run out of time are not replaced, so the fit must not wait for ever.
    "distributed.scheduler.no-workers-timeout": "1 hour",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--jobs", type=int, default=4, help="SLURM jobs, one worker each (default 4)"
    )
    parser.add_argument("--cores", type=int, default=8, help="cores of a job (default 8)")
    parser.add_argument("--memory", default="16GB", help="memory of a job (default 16GB)")
    parser.add_argument(
        "--walltime", default="04:00:00", help="time limit of a job (default 04:00:00)"
    )
    parser.add_argument("--queue", help="partition")
    parser.add_argument("--account", help="account to charge")
    parser.add_argument("--interface", help="network interface, such as ib0")
    parser.add_argument("command", nargs="+", help="after --, the arguments of daskclust")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not shutil.which("sbatch"):
        parser.error("sbatch was not found: run this on a node of the SLURM cluster")
    return options


def find_certificates() -> Security:
    folder = os.environ.get("DASKCLUST_CERTS") or "~/.config/daskclust/certs"
    certs = Path(folder).expanduser().resolve()
    # dask-jobqueue pastes the path into a shell script unquoted.
    if shlex.quote(str(certs)) != str(certs):
        sys.exit(
            f"Move the certificates from {certs} to a path without spaces or special characters."
        )
    files = {"tls_ca_file": certs / "ca.pem"}
    for role in ROLES:
        files |= {
            f"tls_{role}_cert": certs / f"{role}.pem",
            f"tls_{role}_key": certs / f"{role}.key",
        }
    for file in files.values():
        if not file.is_file():
            sys.exit(
                f"{file} is missing. Run deploy/tls/make-certificates.sh, or set DASKCLUST_CERTS."
            )
    return Security(require_encryption=True, **{name: str(file) for name, file in files.items()})


def make_cluster(options: argparse.Namespace, security: Security) -> SLURMCluster:
    site = dask.config.get("jobqueue.slurm")
    no_dashboard = {"dashboard": False, "dashboard_address": HTTP}
    no_dashboard_flags = ["--no-dashboard", "--dashboard-address", HTTP]
    with dask.config.set(SCHEDULER_CONFIG):
        return SLURMCluster(
            cores=options.cores,
            # One process can use all of a job's cores, since the kernels release the GIL.
            processes=1,
            memory=options.memory,
            walltime=options.walltime,
            queue=options.queue,
            account=options.account,
            interface=options.interface,
            security=security,
            scheduler_options=site["scheduler-options"] | no_dashboard,
            job_script_prologue=[*site["job-script-prologue"], WORKER_PROLOGUE],
            worker_extra_args=[*site["worker-extra-args"], *no_dashboard_flags],
        )


def start_workers(cluster: SLURMCluster, n_jobs: int) -> None:
    """Submit the jobs, and wait for the first worker."""
    # `scale` only logs a refusal, and would leave us waiting for ever.
    trial = subprocess.run(["sbatch", "--test-only"], input=cluster.job_script(), text=True)
    if trial.returncode != 0:
        sys.exit(
            "sbatch refused the job. Check --queue, --account, --cores, --memory and --walltime."
        )
    cluster.scale(jobs=n_jobs)
    print("Waiting for the first worker. See squeue, and the jobs' slurm-*.out.", file=sys.stderr)
    cluster.wait_for_workers(1)


def run_daskclust(arguments: list[str], address: str, security: Security) -> int:
    """Run the command on the scheduler at `address`, and return its exit status."""
    tls = security.get_tls_config_for_role("client")
    command = [sys.executable, "-m", "daskclust", *arguments, "--scheduler", address]
    command += ["--tls-ca-file", tls["ca_file"], "--tls-cert", tls["cert"], "--tls-key", tls["key"]]
    # Each node has a /tmp of its own, but the workers must see the temporary files.
    temp_dir = dask.config.get("daskclust.temp-dir", None) or os.getcwd()
    environment = os.environ | {"DASK_DASKCLUST__TEMP_DIR": temp_dir}
    return subprocess.run(command, env=environment).returncode


def main() -> int:
    options = parse_arguments()
    security = find_certificates()
    # An exception leaves the block below, which cancels the jobs. The default action would not.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with make_cluster(options, security) as cluster:
        start_workers(cluster, options.jobs)
        return run_daskclust(options.command, cluster.scheduler_address, security)


if __name__ == "__main__":
    sys.exit(main())
