"""The products of bytes, in whichever form this processor has. test_processors.py runs this for the others."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskclust.kernels import simd
from daskclust.kernels.jit import PROCESSOR, Processor
from daskclust.kernels.simd import ByteForm, dot_bytes, finish_dots, load, start_dots, store

LANES, WORDS = simd.tile_rows(np.float32), 32


@numba.njit
def multiply(tile, center, totals, products):
    sums = start_dots(tile, totals)
    for d in range(len(tile)):
        sums = dot_bytes(load(tile, (d, 0)), center[d], sums)
    store(products, (0,), finish_dots(sums))


def test_the_sums_are_those_of_whole_numbers():
    rng = np.random.default_rng(0)
    rows, center = rng.integers(-30, 31, (WORDS, LANES, 4)), rng.integers(-30, 31, (WORDS, 4))
    # The extremes: sums that an int16 cannot hold together, and sums that pass its range and come back.
    center[:4], rows[:, :4] = 64, 0
    center[4:6], rows[:2, 0], rows[:2, 1], rows[:6, 2], rows[:6, 3] = -64, 127, -127, 127, -127
    tile = (rows + simd.ROW_BIAS).astype(np.uint8).view(np.float32)[..., 0]
    words, products = center.astype(np.int8).view(np.float32), np.empty(LANES, np.float32)
    multiply(tile, words[:, 0], simd.byte_totals(words.reshape(1, -1), WORDS)[0, 0], products)
    assert_array_equal(products, np.einsum("dlb,db->l", rows, center))
    assert products[:2].tolist() == [65024, -65024]
    name = simd.BYTE_FORM.instruction or ""
    for mnemonic in ("vpdpbusd", "sdot"):
        assert (mnemonic in multiply.inspect_asm(multiply.signatures[0])) == (mnemonic in name)


@pytest.mark.skipif(
    not PROCESSOR.triple.startswith(("aarch64", "arm64")), reason="asks LLVM about ARM"
)
@pytest.mark.parametrize(
    ("name", "has_dots"), [("neoverse-n1", True), ("apple-m1", True), ("cortex-a72", False)]
)
def test_the_name_of_an_arm_processor_tells_of_its_dot_products(name, has_dots):
    assert (ByteForm.of(Processor(PROCESSOR.triple, name, "")).instruction is not None) == has_dots
