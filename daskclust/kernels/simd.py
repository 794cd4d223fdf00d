"""Vector operations for kernels, written on LLVM's portable vector types.

A loop such as `total[lane] += x[d, lane] * c[d]` loads and stores its running sums at every turn,
because the compiler will not keep an array in registers. A *vector* is a value that holds several
numbers, its *lanes*, and it does stay in registers. The same loop reads::

    total = fill(x, 0)
    for d in range(p):
        total = fma(load(x, (d, 0)), c[d], total)

LLVM maps these operations to whatever the processor has: AVX-512, AVX2, NEON or SSE2. There are
three widths:

========  ==========================================  ===========================================
wide      one column of a tile of rows                `load`, `fill`
short     eight columns of one row                    `load_short`, `load_row`, `zero_short`
line      sixteen columns of one row, as float32      `load_line`, `zero_line`
========  ==========================================  ===========================================

An index is a tuple that names the first lane's element, and is not checked against the array's
shape. In `+`, `-`, `*`, `/` and the functions below, the first operand must be a vector, and a
scalar in any other place stands for that number in every lane.

Each function here takes types and not values, as `simd_ir` explains, and only kernels can call it.
"""

import operator
from collections.abc import Callable
from typing import Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, type_callable
from numpy.typing import DTypeLike

from daskclust.kernels.jit import PROCESSOR
from daskclust.kernels.simd_ir import (
    INT32,
    Builder,
    Context,
    Definition,
    Value,
    Values,
    VectorType,
    as_vector,
    call,
    convert,
    element_address,
    lane_numbers,
    maximum,
    operands,
    read,
    read_some,
    some_lanes,
    write,
)

# The size of a wide vector. Four running sums and one operand must fit in the registers.
WIDE_BYTES = 256 if PROCESSOR.has("avx512f") else 64
# The lanes of a short vector.
SHORT = 8
# The lanes of a line.
LINE = 16
# The bytes that one `prefetch` brings into the cache.
PREFETCH_BYTES = 64


class Vector(Protocol):
    """A vector as a kernel sees it. This class serves only for annotations."""

    def __add__(self, other: "Vector | float") -> "Vector": ...
    def __sub__(self, other: "Vector | float") -> "Vector": ...
    def __mul__(self, other: "Vector | float") -> "Vector": ...
    def __truediv__(self, other: "Vector | float") -> "Vector": ...


def tile_rows(dtype: DTypeLike) -> int:
    """The lanes of a wide vector, which is also the number of rows in a tile."""
    return WIDE_BYTES // np.dtype(dtype).itemsize


def wide_type(array: types.Array) -> VectorType:
    """The type of a wide vector in the array's dtype."""
    return VectorType(array.dtype, tile_rows(array.dtype.name))


# Constants


@intrinsic
def fill(_: object, like: types.Array, value: types.Number) -> Definition:
    """A wide vector in the dtype of the array `like`, with `value` in every lane."""
    vector = wide_type(like)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return as_vector(context, builder, args[1], value, vector)

    return vector(like, value), emit


@intrinsic
def fill_short(_: object, value: types.Number) -> Definition:
    """A short vector of float64, with `value` in every lane."""
    vector = VectorType(types.float64, SHORT)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return as_vector(context, builder, args[0], value, vector)

    return vector(value), emit


def _define_zero(vector: VectorType) -> Definition:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return vector.ir(None)

    return vector(), emit


@intrinsic
def zero_short(_: object) -> Definition:
    """A short vector of float64 zeros."""
    return _define_zero(VectorType(types.float64, SHORT))


@intrinsic
def zero_line(_: object) -> Definition:
    """A line of zeros."""
    return _define_zero(VectorType(types.float32, LINE))


# Loads and stores


def _define_load(array: types.Array, index: types.Type, vector: VectorType) -> Definition:
    stored = VectorType(array.dtype, vector.lanes)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = element_address(context, builder, signature, args)
        return convert(builder, read(builder, address, stored), stored, vector)

    return vector(array, index), emit


@intrinsic
def load(_: object, array: types.Array, index: types.Type) -> Definition:
    """A wide vector, in the array's dtype."""
    return _define_load(array, index, wide_type(array))


@intrinsic
def load_short(_: object, array: types.Array, index: types.Type) -> Definition:
    """A short vector, in the array's dtype."""
    return _define_load(array, index, VectorType(array.dtype, SHORT))


@intrinsic
def load_line(_: object, array: types.Array, index: types.Type) -> Definition:
    """A line, converted to float32."""
    return _define_load(array, index, VectorType(types.float32, LINE))


def _emit_partial_load(
    context: Context, builder: Builder, signature: Signature, args: Values
) -> Value:
    stored = VectorType(signature.args[0].dtype, SHORT)
    address = element_address(context, builder, signature, args)
    vector = read_some(builder, address, args[2], stored)
    return convert(builder, vector, stored, signature.return_type)


@intrinsic
def load_row(_: object, array: types.Array, index: types.Type, count: types.Integer) -> Definition:
    """A short vector of float64, from a row that has `count` columns left. The rest is zero."""
    vector = VectorType(types.float64, SHORT)
    return vector(array, index, types.intp), _emit_partial_load


@intrinsic
def load_row_like(
    _: object, array: types.Array, index: types.Type, count: types.Integer, like: types.Array
) -> Definition:
    """The same as `load_row`, but in the dtype of the array `like`."""
    vector = VectorType(like.dtype, SHORT)
    return vector(array, index, types.intp, like), _emit_partial_load


@intrinsic
def store(_: object, array: types.Array, index: types.Type, vector: VectorType) -> Definition:
    """Store a vector in the array's dtype. For integers, it must hold whole numbers that fit."""
    stored = VectorType(array.dtype, vector.lanes)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = element_address(context, builder, signature, args)
        write(builder, address, convert(builder, args[2], vector, stored))

    return types.void(array, index, vector), emit


@intrinsic
def add_to(_: object, array: types.Array, index: types.Type, vector: VectorType) -> Definition:
    """`array[index] += vector`."""
    stored = VectorType(array.dtype, vector.lanes)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = element_address(context, builder, signature, args)
        write(builder, address, builder.fadd(read(builder, address, stored), args[2]))

    return types.void(array, index, stored), emit


@intrinsic
def add_product_to(
    _: object, array: types.Array, index: types.Type, a: VectorType, b: types.Type
) -> Definition:
    """`array[index] += a * b`, fused as in `fma`."""
    stored = VectorType(array.dtype, a.lanes)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = element_address(context, builder, signature, args)
        factor = as_vector(context, builder, args[3], b, stored)
        before = read(builder, address, stored)
        after = call(builder, f"llvm.fmuladd.{stored.suffix}", stored.ir, args[2], factor, before)
        write(builder, address, after)

    return types.void(array, index, stored, b), emit


@intrinsic
def prefetch(_: object, array: types.Array, index: types.Type) -> Definition:
    """Bring an element into the cache ahead of its use. An index past the end is harmless."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        address = element_address(context, builder, signature, args)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        to_read = INT32(0)
        locality = INT32(2)
        is_data = INT32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, locality, is_data)

    return types.void(array, index), emit


@intrinsic
def transpose(
    _: object, array: types.Array, index: types.Type, tile: types.Array, place: types.Type
) -> Definition:
    """Copy the 8 × 8 square at `array[index]` to `tile[place]`, transposed.

    Past the array's last row, that row is repeated. Past its last column, zeros are read.
    """
    stored = VectorType(array.dtype, SHORT)
    vector = VectorType(tile.dtype, SHORT)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        source = context.make_array(array)(context, builder, args[0])
        n, p = cgutils.unpack_tuple(builder, source.shape)
        first_row, first_column = cgutils.unpack_tuple(builder, args[1])
        last_row = builder.sub(n, n.type(1))
        n_columns = builder.sub(p, first_column)
        rows = []
        for offset in range(SHORT):
            i = builder.add(first_row, n.type(offset))
            i = call(builder, "llvm.smin.i64", n.type, i, last_row)
            address = cgutils.get_item_pointer(context, builder, array, source, [i, first_column])
            row = read_some(builder, address, n_columns, stored)
            rows.append(convert(builder, row, stored, vector))

        target = context.make_array(tile)(context, builder, args[2])
        top, lane = cgutils.unpack_tuple(builder, args[3])
        for offset, column in enumerate(_transposed(builder, rows)):
            d = builder.add(top, top.type(offset))
            address = cgutils.get_item_pointer(context, builder, tile, target, [d, lane])
            write(builder, address, column)

    pair = types.UniTuple(types.intp, 2)
    return types.void(array, pair, tile, pair), emit


def _transposed(builder: Builder, rows: Values) -> Values:
    """The columns of eight short vectors.

    Each round exchanges one bit of the row's number with the same bit of the column's number. A
    shuffle numbers the lanes of its first vector from 0, and those of its second from 8.
    """
    for bit in (1, 2, 4):
        for_upper = lane_numbers(SHORT + c - bit if c & bit else c for c in range(SHORT))
        for_lower = lane_numbers(SHORT + c if c & bit else c + bit for c in range(SHORT))
        exchanged = []
        for r in range(SHORT):
            lanes = for_lower if r & bit else for_upper
            exchanged.append(builder.shuffle_vector(rows[r & ~bit], rows[r | bit], lanes))
        rows = exchanged
    return rows


# Arithmetic, lane by lane


def _define_operator(symbol: Callable[..., object], instruction: str) -> None:
    """Let a Python operator take a vector on its left, and emit the LLVM `instruction` for it."""

    @type_callable(symbol)
    def typing(_: object) -> Callable[[types.Type, types.Type], VectorType | None]:
        return lambda a, b: a if isinstance(a, VectorType) else None

    @lower_builtin(symbol, VectorType, types.Any)
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return getattr(builder, instruction)(*operands(context, builder, signature, args))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def fma(_: object, a: VectorType, b: types.Type, c: types.Type) -> Definition:
    """`a * b + c`, with one rounding where the processor can fuse the two."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        vectors = operands(context, builder, signature, args)
        return call(builder, f"llvm.fmuladd.{a.suffix}", a.ir, *vectors)

    return a(a, b, c), emit


@intrinsic
def as_float32(_: object, vector: VectorType) -> Definition:
    """The vector, rounded to float32."""
    rounded = VectorType(types.float32, vector.lanes)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return convert(builder, args[0], vector, rounded)

    return rounded(vector), emit


def _define_choice(comparison: str, a: VectorType, *others: types.Type) -> Definition:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        left, right, then, otherwise = operands(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered(comparison, left, right), then, otherwise)

    return a(a, *others), emit


@intrinsic
def if_less(
    _: object, a: VectorType, b: types.Type, then: types.Type, otherwise: types.Type
) -> Definition:
    """`then if a < b else otherwise`."""
    return _define_choice("<", a, b, then, otherwise)


@intrinsic
def if_equal(
    _: object, a: VectorType, b: types.Type, then: types.Type, otherwise: types.Type
) -> Definition:
    """`then if a == b else otherwise`."""
    return _define_choice("==", a, b, then, otherwise)


@intrinsic
def smaller(_: object, a: VectorType, b: types.Type) -> Definition:
    """`a if a < b else b`, which is `b` if either is NaN."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        left, right = operands(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", left, right), left, right)

    return a(a, b), emit


@intrinsic
def larger(_: object, a: VectorType, b: types.Type) -> Definition:
    """`b if a < b else a`, which is `a` if either is NaN."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return maximum(builder, *operands(context, builder, signature, args))

    return a(a, b), emit


# From a vector to one number


def _define_reduction(
    vector: VectorType, combine: Callable[[Builder, Value, Value], Value]
) -> Definition:
    """Combine the two halves of a vector until one lane is left. The order is always the same."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        value = args[0]
        half = vector.lanes // 2
        while half:
            low = some_lanes(builder, value, 0, half)
            high = some_lanes(builder, value, half, half)
            value = combine(builder, low, high)
            half //= 2
        return builder.extract_element(value, INT32(0))

    return vector.dtype(vector), emit


@intrinsic
def total(_: object, vector: VectorType) -> Definition:
    """The sum of the lanes."""
    return _define_reduction(vector, Builder.fadd)


@intrinsic
def largest(_: object, vector: VectorType) -> Definition:
    """The greatest of the lanes."""
    return _define_reduction(vector, maximum)


@intrinsic
def lanes_within(_: object, vector: VectorType, limits: VectorType) -> Definition:
    """An integer whose bit i is set if lane i of `vector` is at most lane i of `limits`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        is_within = builder.fcmp_ordered("<=", *args)
        bits = builder.bitcast(is_within, ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, limits), emit


# Loops


@intrinsic
def advance(_: object, counter: types.Integer, increment: types.Integer) -> Definition:
    """`counter + increment`, hidden from the optimiser behind an empty piece of assembly.

    The optimiser would unroll the loop, which slows down one that turns only once or twice.
    """

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        integer = args[0].type
        identity = ir.FunctionType(integer, [integer])
        return builder.asm(identity, "", "=r,0", [builder.add(*args)], side_effect=False)

    return types.intp(types.intp, types.intp), emit
