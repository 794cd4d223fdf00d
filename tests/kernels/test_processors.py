"""Hosts with different processors may share a folder. They must share no code, and yet agree."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from daskclust.kernels.jit import PROCESSOR

pytestmark = pytest.mark.skipif(
    not PROCESSOR.has("avx2"), reason="stands in for older x86 processors"
)

COUNT = """
import numpy
from daskclust.kernels.missing_cells import count_cells
print(count_cells(numpy.array([[1, numpy.nan, 2]]))[0])
"""


FIT = """
import hashlib, numpy, daskclust
from daskclust.kernels import screen, simd_bytes
X = numpy.random.default_rng(0).normal(size=(6000, 64)).astype("f4")
model = daskclust.KMeans(256, random_state=0).fit(X)
assert screen.bytes_suit(model.cluster_centers_, numpy.ones(64))
print(simd_bytes.BYTE_FORM.instruction)
print(hashlib.sha256(model.cluster_centers_.tobytes()).hexdigest())
"""
# Each has fused multiplication, without which floats round differently.
FORMS = {
    "portable": ["avx", "fma"],
    "avx2": ["avx2", "fma"],
    "avx-vnni": ["avx2", "fma", "avxvnni"],
    "avx512": ["avx512f", "avx512bw"],
    "avx512-vnni": ["avx512f", "avx512bw", "avx512vnni"],
}


def run(arguments, features, **variables):
    """Run Python as if on a processor that has only these features."""
    variables |= {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features),
    }
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_two_kinds_of_processor_never_write_the_same_file(tmp_path):
    # Hosts that compile at once each find the cache empty, as these do.
    names = []
    for features in (["sse2"], ["avx2"]):
        folder = tmp_path / features[0]
        assert run(["-c", COUNT], features, NUMBA_CACHE_DIR=str(folder)).stdout == "2\n"
        names.append({path.name for path in folder.rglob("*.nb?")})
    assert all(names)
    assert names[0].isdisjoint(names[1])
    assert "compiling" not in run(["-c", COUNT], features, NUMBA_CACHE_DIR=str(folder)).stderr


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_byte_products_is_exact(form):
    if not all(map(PROCESSOR.has, FORMS[form])):
        pytest.skip("this processor lacks the instructions")
    run(["-m", "pytest", "-q", str(Path(__file__).with_name("test_byte_products.py"))], FORMS[form])


@pytest.mark.by_hand
def test_a_fit_does_not_depend_on_the_form_of_the_byte_products():
    possible = [features for features in FORMS.values() if all(map(PROCESSOR.has, features))]
    instructions = set()
    digests = set()
    for features in possible:
        instruction, digest = run(["-c", FIT], features).stdout.split()
        instructions.add(instruction)
        digests.add(digest)
    assert len(instructions) == len(possible)
    assert len(digests) == 1
