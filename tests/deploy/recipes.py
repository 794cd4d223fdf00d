"""What the tests of deploy/ share: its programs, run as a user runs them."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
TLS = DEPLOY / "tls"
CENTERS = np.array([[0.0, 0.0], [12.0, 0.0], [0.0, 12.0]])


def require(present, what):
    if present:
        return
    if os.environ.get("DASKCLUST_TEST_EVERYTHING"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def require_programs(*names):
    for name in names:
        require(shutil.which(name), f"the program {name}")


def require_modules(*names):
    for name in names:
        require(importlib.util.find_spec(name), f"the package {name}")


def environment(certs, **variables):
    """The variables of a shell that has this Python and the scripts on its path."""
    path = os.pathsep.join([str(Path(sys.executable).parent), str(TLS), os.environ["PATH"]])
    # A killed worker leaves its folder behind.
    scratch = {"DASK_TEMPORARY_DIRECTORY": str(certs.parent)}
    return os.environ | scratch | {"PATH": path, "DASKCLUST_CERTS": str(certs)} | variables


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def make_certificates(folder):
    require_programs("openssl")
    run([TLS / "make-certificates.sh"], env=environment(folder), check=True)
    return folder


@contextmanager
def running(command, **options):
    """A process that is ended on exit, with all that it started."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def planted_rows(n_rows):
    """Three clusters around CENTERS holding 50, 30 and 20% of the rows, under 3% of noise."""
    rng = np.random.default_rng(0)
    rows = CENTERS[rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])] + rng.normal(size=(n_rows, 2))
    noise = rng.random(n_rows) < 0.03
    rows[noise] = rng.uniform(-60, 60, (noise.sum(), 2))
    return pd.DataFrame(rows, columns=["x", "y"])


def assert_planted(summary):
    np.testing.assert_allclose(summary["cluster_centers"], CENTERS, atol=0.3)
