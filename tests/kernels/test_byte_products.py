"""The products of bytes, in this processor's form. test_processors.py runs this for the others."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskclust.kernels.jit import PROCESSOR, Processor
from daskclust.kernels.simd import load, store, tile_rows
from daskclust.kernels.simd_bytes import (
    BYTE_FORM,
    ROW_BIAS,
    ByteForm,
    byte_totals,
    dot_bytes,
    finish_dots,
    start_dots,
)

LANES = tile_rows(np.float32)
WORDS = 32


@numba.njit
def multiply(tile, center, totals, products):
    sums = start_dots(tile, totals)
    for d in range(len(tile)):
        sums = dot_bytes(load(tile, (d, 0)), center[d], sums)
    store(products, (0,), finish_dots(sums))


def test_the_sums_are_those_of_whole_numbers():
    rng = np.random.default_rng(0)
    rows = rng.integers(-30, 31, (WORDS, LANES, 4))
    center = rng.integers(-30, 31, (WORDS, 4))
    center[:4] = 64
    center[4:6] = -64
    # In the first two lanes, each half fits in an int16, and their sum does not.
    rows[:, :4] = 0
    rows[:2, 0] = 127
    rows[:2, 1] = -127
    # In the next two, each half passes the range of an int16, and comes back.
    rows[:6, 2] = 127
    rows[:6, 3] = -127

    tile = (rows + ROW_BIAS).astype(np.uint8).view(np.float32)[..., 0]
    words = center.astype(np.int8).view(np.float32)[:, 0]
    totals = byte_totals(words[None], WORDS)[0, 0]
    products = np.empty(LANES, np.float32)
    multiply(tile, words, totals, products)
    assert_array_equal(products, np.einsum("dlb,db->l", rows, center))
    assert products[:2].tolist() == [65024, -65024]

    instruction = BYTE_FORM.instruction or ""
    assembly = multiply.inspect_asm(multiply.signatures[0])
    for mnemonic in ("vpdpbusd", "sdot"):
        assert (mnemonic in assembly) == (mnemonic in instruction)


@pytest.mark.skipif(
    not PROCESSOR.triple.startswith(("aarch64", "arm64")), reason="asks LLVM about ARM"
)
@pytest.mark.parametrize(
    ("name", "has_dots"), [("neoverse-n1", True), ("apple-m1", True), ("cortex-a72", False)]
)
def test_the_name_of_an_arm_processor_tells_of_its_dot_products(name, has_dots):
    form = ByteForm.of(Processor(PROCESSOR.triple, name, ""))
    assert (form.instruction is not None) == has_dots
