"""Hosts with different processors share a home folder, and must neither share code nor differ in results."""

import os
import subprocess
import sys

import pytest

from daskclust.kernels.jit import PROCESSOR

pytestmark = pytest.mark.skipif(not PROCESSOR.has("avx2"), reason="stands in for older x86 processors")

COUNT = """
import numpy
from daskclust.kernels.gaps import count_cells
print(count_cells(numpy.array([[1, numpy.nan, 2]]))[0])
"""


def run(program, features, **variables):
    """Run a program as if on a processor that has only these features."""
    variables |= {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_two_kinds_of_processor_never_write_the_same_file(tmp_path):
    # Hosts that compile at once each find the cache empty, as these do.
    names = []
    for features in (["sse2"], ["avx2"]):
        folder = tmp_path / features[0]
        assert run(COUNT, features, NUMBA_CACHE_DIR=str(folder)).stdout == "2\n"
        names.append({path.name for path in folder.rglob("*.nb?")})
    assert all(names) and not names[0] & names[1]
    assert "compiling" not in run(COUNT, features, NUMBA_CACHE_DIR=str(folder)).stderr
