"""Workers compile the kernels at once into one cache, or have nowhere to keep one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import daskclust

pytestmark = pytest.mark.by_hand

FIT = """
import numpy, daskclust
X = numpy.random.default_rng(0).normal(size=(200, 3))
model = daskclust.TCLUST(2, n_init=1, random_state=0).fit(X)
print(model.covariances_.tobytes().hex(), daskclust.__file__)
"""


def start(folder, **variables):
    environment = os.environ.copy()
    environment.pop("NUMBA_CACHE_DIR", None)
    environment |= variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", FIT], cwd=folder, env=environment, **pipes)


def finish(process):
    """Check the process's result. Returns whether it compiled, and the package that it used."""
    out, errors = process.communicate()
    assert process.returncode == 0, errors
    X = np.random.default_rng(0).normal(size=(200, 3))
    bits, package = out.strip().split(" ", 1)
    assert bits == daskclust.TCLUST(2, n_init=1, random_state=0).fit(X).covariances_.tobytes().hex()
    return "compiling" in errors, Path(package).parent


def test_several_processes_compile_into_one_empty_cache(tmp_path):
    processes = [start(tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert [finish(process)[0] for process in processes] == [True] * 3
    assert not finish(start(tmp_path, NUMBA_CACHE_DIR=str(tmp_path)))[0]


def test_no_cache_folder_is_writable(tmp_path):
    # Root may write anywhere, so files stand where the folders would be made.
    package = tmp_path / "daskclust"
    home = tmp_path / "home"
    shutil.copytree(daskclust.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "kernels" / "__pycache__").touch()
    home.touch()
    assert finish(start(tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home))) == (True, package)
    assert not list(tmp_path.rglob("*.nbi"))
