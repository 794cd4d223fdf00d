"""Dot products of bytes, the only vector code that names a processor's own instructions.

Here a float32 lane is only a container for four bytes, a *word*. Each lane of a wide vector holds a
word of another row. The dot products of those rows with one centre are found as::

    sums = start_dots(tile, totals)
    for w in range(n_words):
        sums = dot_bytes(load(tile, (w, 0)), center[w], sums)
    products = finish_dots(sums)

x86 multiplies an unsigned byte by a signed one. So a row's bytes x are stored with a bias b, which
is ROW_BIAS, and the sums start at a value that cancels it:

    Σ x c  =  -b Σ c  +  Σ (x + b) c.

A processor with no instruction for four bytes keeps a lane's sum as two int16: one for the first
two bytes of every word, and one for the last two. That is twice as fast as widening them. The two
halves may wrap around on the way, as long as their final values fit.

Every form gives the same number, provided that

- a row's bytes lie within ±127, before the bias;
- a centre's bytes lie within ±64;
- the products in each of the two halves sum to less than 2¹⁵ in size.
"""

from typing import NamedTuple, Self

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from daskclust.kernels.jit import PROCESSOR, Processor
from daskclust.kernels.simd import SHORT, wide_type
from daskclust.kernels.simd_ir import (
    INT32,
    Builder,
    Context,
    Definition,
    Value,
    Values,
    VectorType,
    call,
    lane_numbers,
    maximum,
    operands,
    repeat,
    some_lanes,
)
from daskclust.maths.records import Array

# The bytes in a word.
WORD_BYTES = 4

# A dot product of bytes, which LLVM compiles to `sdot` on an ARM processor that has it.
_DOT_PROBE = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @probe(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def _has_sdot(processor: Processor) -> bool:
    """Whether LLVM uses ARM's dot products.

    It knows them from the processor's name, and may not list them among the features.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(processor.triple)
    machine = target.create_target_machine(processor.name, processor.features)
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_DOT_PROBE))


class ByteForm(NamedTuple):
    """How a processor multiplies bytes.

    Attributes
    ----------
    instruction : str or None
        LLVM's name for the instruction, or None for the portable form.
    bits : int
        The size of the registers that the instruction takes.
    row_bias : int
        What is added to each byte of a row.
    in_halves : bool
        Whether a lane's sum is kept as two int16.
    """

    instruction: str | None
    bits: int
    row_bias: int
    in_halves: bool

    @classmethod
    def of(cls, processor: Processor) -> Self:
        """The fastest form that the processor has."""
        if processor.has("avx512vnni"):
            return cls("llvm.x86.avx512.vpdpbusd.512", bits=512, row_bias=128, in_halves=False)
        if processor.has("avx512bw"):
            return cls("llvm.x86.avx512.pmaddubs.w.512", bits=512, row_bias=128, in_halves=True)
        if processor.has("avxvnni"):
            return cls("llvm.x86.avx512.vpdpbusd.256", bits=256, row_bias=128, in_halves=False)
        if processor.has("avx2"):
            return cls("llvm.x86.avx2.pmadd.ub.sw", bits=256, row_bias=128, in_halves=True)
        if processor.triple.startswith(("aarch64", "arm64")) and _has_sdot(processor):
            return cls("llvm.aarch64.neon.sdot.v4i32.v16i8", bits=128, row_bias=0, in_halves=False)
        return cls(None, bits=128, row_bias=0, in_halves=True)

    def add_products(self, builder: Builder, row: Value, center: Value, sums: Value) -> Value:
        """Emit `dot_bytes` for one register."""
        sums = _as_integers(builder, sums, 16 if self.in_halves else 32)
        if self.instruction is None:
            return builder.add(sums, _portable_products(builder, row, center))
        # Before version 22, LLVM takes the bytes of VNNI as int32. Since then it accepts both.
        width = 32 if "vpdp" in self.instruction else 8
        row = _as_integers(builder, row, width)
        center = _as_integers(builder, center, width)
        if self.in_halves:
            return builder.add(sums, call(builder, self.instruction, sums.type, row, center))
        return call(builder, self.instruction, sums.type, sums, row, center)


BYTE_FORM = ByteForm.of(PROCESSOR)
ROW_BIAS = BYTE_FORM.row_bias


def _portable_products(builder: Builder, row: Value, center: Value) -> Value:
    """The sum of the products of each pair of neighbouring bytes, as an int16."""
    row_low, row_high = _halves(builder, _as_integers(builder, row, 16))
    center_low, center_high = _halves(builder, _as_integers(builder, center, 16))
    return builder.add(builder.mul(row_low, center_low), builder.mul(row_high, center_high))


def _as_integers(builder: Builder, words: Value, bits: int) -> Value:
    """The bits of a vector of words, as integers of this width."""
    lanes = words.type.count * 32 // bits
    return builder.bitcast(words, ir.VectorType(ir.IntType(bits), lanes))


def _halves(builder: Builder, integers: Value) -> tuple[Value, Value]:
    """The low and the high half of each integer, with their signs, at the whole's width."""
    half_width = integers.type.element.width // 2
    shift = integers.type([half_width] * integers.type.count)
    low = builder.ashr(builder.shl(integers, shift), shift)
    high = builder.ashr(integers, shift)
    return low, high


def byte_totals(words: Array, length: int) -> Array:
    """Σ c over each `length` words of each centre, for `start_dots`.

    A total is a word that holds two int16, one for each half. That suits every processor.
    """
    as_bytes = words.view(np.int8).reshape(*words.shape, WORD_BYTES)
    starts = range(0, words.shape[1], length)
    by_byte = np.add.reduceat(as_bytes, starts, axis=1, dtype=np.int16)
    by_half = by_byte[..., ::2] + by_byte[..., 1::2]
    return np.ascontiguousarray(by_half).view(np.float32)[..., 0]


@intrinsic
def start_dots(_: object, like: types.Array, totals: types.Float) -> Definition:
    """The sums -b Σ c, for a centre that has these `byte_totals`."""
    vector = wide_type(like)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        word = args[1]
        if BYTE_FORM.in_halves:
            sums = builder.bitcast(word, ir.VectorType(ir.IntType(16), 2))
        else:
            low, high = _halves(builder, builder.bitcast(word, ir.VectorType(INT32, 1)))
            sums = builder.add(low, high)
        start = builder.mul(sums, sums.type([-ROW_BIAS] * sums.type.count))
        return repeat(builder, builder.bitcast(start, word.type), vector.lanes)

    return vector(like, totals), emit


@intrinsic
def dot_bytes(_: object, rows: VectorType, center: types.Float, sums: VectorType) -> Definition:
    """Add to each lane of `sums` the dot product of its word in `rows` with the word `center`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        vectors = operands(context, builder, signature, args)
        register_lanes = BYTE_FORM.bits // 32
        registers = []
        for first in range(0, sums.lanes, register_lanes):
            parts = [some_lanes(builder, vector, first, register_lanes) for vector in vectors]
            integers = BYTE_FORM.add_products(builder, *parts)
            registers.append(builder.bitcast(integers, parts[0].type))
        return _concatenate(builder, registers)

    return sums(rows, center, sums), emit


def _concatenate(builder: Builder, vectors: Values) -> Value:
    """Put vectors end to end. Their number must be a power of two."""
    while len(vectors) > 1:
        both = lane_numbers(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.shuffle_vector(left, right, both) for left, right in pairs]
    return vectors[0]


@intrinsic
def finish_dots(_: object, sums: VectorType) -> Definition:
    """The sums of `dot_bytes`, as floats."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        if BYTE_FORM.in_halves:
            integers = _pair_sums(builder, _as_integers(builder, args[0], 16))
        else:
            integers = _as_integers(builder, args[0], 32)
        return builder.sitofp(integers, sums.ir)

    return sums(sums), emit


def _pair_sums(builder: Builder, halves: Value) -> Value:
    """The int32 sum of each two neighbouring int16, in a form that LLVM makes one instruction."""
    count = halves.type.count
    widened = builder.sext(halves, ir.VectorType(INT32, count))
    even = builder.shuffle_vector(widened, widened, lane_numbers(range(0, count, 2)))
    odd = builder.shuffle_vector(widened, widened, lane_numbers(range(1, count, 2)))
    return builder.add(even, odd)


@intrinsic
def larger_half(_: object, short: VectorType) -> Definition:
    """The greater of the sums of a short vector's lanes 0, 1, 4, 5 and of its lanes 2, 3, 6, 7.

    Those are the columns whose bytes go to each of the two halves.
    """

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        lanes = [builder.extract_element(args[0], INT32(lane)) for lane in range(SHORT)]
        pairs = [builder.fadd(lanes[lane], lanes[lane + 1]) for lane in range(0, SHORT, 2)]
        first_half = builder.fadd(pairs[0], pairs[2])
        second_half = builder.fadd(pairs[1], pairs[3])
        return maximum(builder, first_half, second_half)

    return short.dtype(short), emit
