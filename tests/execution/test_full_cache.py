"""A cache of kernels that cannot be written costs time, and nothing else."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no resource limits")

# The system then refuses writes as on a full disk. Numba's small index fits, and its code does not.
FULL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
"""
FIT = """
import daskclust
model = daskclust.KMeans(2, init=[[0], [9]]).fit([[0], [1], [10], [11]])
print(model.cluster_centers_.ravel().tolist())
"""
KERNEL = """
from daskclust.kernels.jit import kernel

@kernel
def first(values):
    return values[0]
"""
CALL = "import numpy, small; print(small.first(numpy.array([7, 8], {dtype!r})))"


def run(program, folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.slow
def test_a_fit_goes_on_when_the_disk_is_full(tmp_path):
    assert run(FULL_DISK + FIT, tmp_path) == "[0.5, 10.5]"
    assert list(tmp_path.rglob("*.nbi"))
    assert not list(tmp_path.rglob("*.nbc*"))


def test_a_half_written_cache_never_gives_code_for_other_types(tmp_path):
    (tmp_path / "small.py").write_text(KERNEL)
    assert run(CALL.format(dtype="f8"), tmp_path) == "7.0"
    # After a change of the source, Numba numbers its files anew.
    (tmp_path / "small.py").write_text(KERNEL + "# changed\n")
    assert run(FULL_DISK + CALL.format(dtype="i8"), tmp_path) == "7"
    assert run(CALL.format(dtype="i8"), tmp_path) == "7"
