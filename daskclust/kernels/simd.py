"""All of the vector code: a few operations on LLVM's portable vector types.

Left to itself, the compiler will not keep a block of running sums in registers. These operations let a kernel
say so. LLVM maps them to whatever the processor has (AVX-512, AVX2, NEON, SSE2). Only the products of bytes
name instructions, and they have a portable form too.

There are three widths. A *wide* vector holds one column of a tile of rows, and spans several registers. A *short*
vector holds eight columns of one row, as float64, and a *line* holds sixteen, as float32. Indices are tuples,
unchecked, and arithmetic broadcasts scalars.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from daskclust.kernels.jit import PROCESSOR

# Four running sums and one operand of this size must fit in the registers.
WIDE_BYTES = 256 if PROCESSOR.has("avx512f") else 64
SHORT, LINE = 8, 16
FAST_BYTES = PROCESSOR.has("avx2")  # `dot_bytes` then multiplies up to four times as many numbers as `fma`
_PAIRS_256 = 256, {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx2.pmadd.wd"}
_PAIRS_512 = 512, {8: "llvm.x86.avx512.pmaddubs.w.512", 16: "llvm.x86.avx512.pmaddw.d.512"}

_INT = ir.IntType(32)


def tile_rows(dtype: Any) -> int:
    """The lanes of a wide vector."""
    return WIDE_BYTES // np.dtype(dtype).itemsize


class Vector(types.Type):
    def __init__(self, dtype: types.Number, lanes: int) -> None:
        self.dtype, self.lanes, self.whole = dtype, lanes, isinstance(dtype, types.Integer)
        real = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.ir = ir.VectorType(ir.IntType(dtype.bitwidth) if self.whole else real, lanes)
        self.suffix = f"v{lanes}{'i' if self.whole else 'f'}{dtype.bitwidth}"
        super().__init__(f"Vector({self.suffix})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.ir)


def _wide(array: types.Array) -> Vector:
    return Vector(array.dtype, tile_rows(array.dtype.name))


def _lanes(first: int, count: int) -> Any:
    return ir.VectorType(_INT, count)(list(range(first, first + count)))


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    vector = signature.return_type
    return [
        arg
        if kind == vector
        else _repeat(builder, context.cast(builder, arg, kind, vector.dtype), vector.lanes)
        for kind, arg in zip(signature.args, args, strict=True)
    ]


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Where the element is that the first two arguments, an array and an index, name."""
    kind, index_kinds = signature.args[:2]
    index = zip(cgutils.unpack_tuple(builder, args[1]), index_kinds, strict=True)
    index = [context.cast(builder, i, i_kind, types.intp) for i, i_kind in index]  # type: ignore[assignment]
    return cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, args[0]), index
    )


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _load_some(builder: Any, address: Any, count: Any, stored: Vector, wanted: Vector) -> Any:
    """Load the first `count` lanes, touching no memory for the rest, which become zero. Integers must be padded."""
    if stored.whole:  # few processors can mask narrow lanes
        return _convert(
            builder, builder.load(builder.bitcast(address, stored.ir.as_pointer()), align=2), stored, wanted
        )
    mask = builder.icmp_signed("<", _lanes(0, SHORT), _repeat(builder, builder.trunc(count, _INT), SHORT))
    pointer = builder.bitcast(address, stored.ir.as_pointer())
    value = _call(
        builder, f"llvm.masked.load.{stored.suffix}.p0", stored.ir, pointer, _INT(4), mask, stored.ir(None)
    )
    return _convert(builder, value, stored, wanted)


def _convert(builder: Any, value: Any, given: Vector, wanted: Vector) -> Any:
    if given == wanted:
        return value
    if given.whole:
        return builder.sitofp(value, wanted.ir)
    if wanted.whole:
        return builder.trunc(builder.fptosi(value, ir.VectorType(_INT, wanted.lanes)), wanted.ir)
    return (builder.fpext if given.dtype.bitwidth == 32 else builder.fptrunc)(value, wanted.ir)


def _loader(vector_of: Callable[[types.Array], Vector]) -> Any:
    def typer(_: Any, array: Any, index: Any) -> Any:
        vector = vector_of(array)
        stored = Vector(array.dtype, vector.lanes)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.bitcast(_address(context, builder, signature, args), stored.ir.as_pointer())
            return _convert(builder, builder.load(pointer, align=2), stored, vector)

        return vector(array, index), emit

    return intrinsic(typer)


load = _loader(_wide)
load_short = _loader(lambda array: Vector(array.dtype, SHORT))
load_line = _loader(lambda array: Vector(types.float32, LINE))


@intrinsic
def load_row(_: Any, array: Any, index: Any, count: Any) -> Any:
    """A short vector from a row that has only `count` columns left."""
    stored, wanted = Vector(array.dtype, SHORT), Vector(types.float64, SHORT)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_some(builder, _address(context, builder, signature, args), args[2], stored, wanted)

    return wanted(array, index, types.intp), emit


@intrinsic
def load_like(_: Any, array: Any, index: Any, count: Any, like: Any) -> Any:
    """As `load_row`, in the type of the array `like`."""
    stored, wanted = Vector(array.dtype, SHORT), Vector(like.dtype, SHORT)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_some(builder, _address(context, builder, signature, args), args[2], stored, wanted)

    return wanted(array, index, types.intp, like), emit


@intrinsic
def single(_: Any, vector: Any) -> Any:
    """A vector in float32."""
    wanted = Vector(types.float32, vector.lanes)
    return wanted(vector), lambda context, builder, signature, args: _convert(
        builder, args[0], vector, wanted
    )


@intrinsic
def transpose(_: Any, array: Any, index: Any, tile: Any, place: Any) -> Any:
    """Copy the 8 × 8 block at `array[index]` to `tile[place]`, transposed. Past its end, the last row repeats."""
    stored, wanted = Vector(array.dtype, SHORT), Vector(tile.dtype, SHORT)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, target = (
            context.make_array(t)(context, builder, a) for t, a in ((array, args[0]), (tile, args[2]))
        )
        (n, p), (i, d) = cgutils.unpack_tuple(builder, source.shape), cgutils.unpack_tuple(builder, args[1])
        last, rows = builder.sub(n, n.type(1)), []
        for r in range(SHORT):
            row = _call(builder, "llvm.smin.i64", i.type, builder.add(i, i.type(r)), last)
            address = cgutils.get_item_pointer(context, builder, array, source, [row, d])
            rows.append(_load_some(builder, address, builder.sub(p, d), stored, wanted))
        # Each round exchanges one bit of the row number with the same bit of the column number.
        for bit in (1, 2, 4):
            low = ir.VectorType(_INT, SHORT)([SHORT + c - bit if c & bit else c for c in range(SHORT)])
            high = ir.VectorType(_INT, SHORT)([SHORT + c if c & bit else c + bit for c in range(SHORT)])
            rows = [
                builder.shuffle_vector(rows[r & ~bit], rows[r | bit], high if r & bit else low)
                for r in range(SHORT)
            ]
        top, lane = cgutils.unpack_tuple(builder, args[3])
        for r, column in enumerate(rows):
            address = cgutils.get_item_pointer(
                context, builder, tile, target, [builder.add(top, top.type(r)), lane]
            )
            builder.store(column, builder.bitcast(address, wanted.ir.as_pointer()), align=4)

    pair = types.UniTuple(types.intp, 2)
    return types.void(array, pair, tile, pair), emit


@intrinsic
def advance(_: Any, counter: Any, step: Any) -> Any:
    """counter + step, hidden from the optimiser, which would unroll a loop that turns only once or twice."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        return builder.asm(ir.FunctionType(kind, [kind]), "", "=r,0", [builder.add(*args)], False)

    return types.intp(types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store a vector in the array's type. For an array of integers, it must hold whole numbers that fit."""
    stored = Vector(array.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, args), stored.ir.as_pointer())
        builder.store(_convert(builder, args[2], vector, stored), pointer, align=1)

    return types.void(array, index, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for a cache line ahead of its use. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(2), _INT(1))

    return types.void(array, index), emit


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """A wide vector of the type of the array `like`, with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, context.cast(builder, args[1], value, like.dtype), _wide(like).lanes)

    return _wide(like)(like, value), emit


@intrinsic
def zero_short(_: Any) -> Any:
    vector = Vector(types.float64, SHORT)
    return vector(), lambda *_: vector.ir(None)


@intrinsic
def zero_line(_: Any) -> Any:
    vector = Vector(types.float32, LINE)
    return vector(), lambda *_: vector.ir(None)


def _multiply_pairs(builder: Any, a: Any, b: Any, bits: int) -> Any:
    """Multiply integers of 8 bits (`a` unsigned) or 16, and add each two neighbours at twice the width."""
    count = a.type.count * 32 // bits
    a, b = (builder.bitcast(each, ir.VectorType(ir.IntType(bits), count)) for each in (a, b))
    if not FAST_BYTES:
        wide = ir.VectorType(ir.IntType(2 * bits), count)
        products = builder.mul((builder.zext if bits == 8 else builder.sext)(a, wide), builder.sext(b, wide))
        halves = (ir.VectorType(_INT, count // 2)(list(range(first, count, 2))) for first in (0, 1))
        return builder.add(*(builder.shuffle_vector(products, products, half) for half in halves))
    size, names = _PAIRS_512 if PROCESSOR.has("avx512bw") else _PAIRS_256
    step, parts = size // bits, []
    for start in range(0, count, step):
        some = (builder.shuffle_vector(each, each, _lanes(start, step)) for each in (a, b))
        parts.append(_call(builder, names[bits], ir.VectorType(ir.IntType(2 * bits), step // 2), *some))
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [builder.shuffle_vector(x, y, _lanes(0, 2 * x.type.count)) for x, y in pairs]
    return parts[0]


@intrinsic
def dot_bytes(_: Any, unsigned: Any, signed: Any, sums: Any) -> Any:
    """Multiply each lane's four bytes of `unsigned` by those of `signed`, which must lie within ±64.

    The float32 lanes only carry bits. Each lane of `sums` is two int16, which may wrap around: one gains the first
    two products, and one the last two.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = _operands(context, builder, signature, args)
        products = _multiply_pairs(builder, a, b, 8)
        return builder.bitcast(builder.add(builder.bitcast(c, products.type), products), sums.ir)

    return sums(unsigned, signed, sums), emit


@intrinsic
def add_halves(_: Any, sums: Any) -> Any:
    """The sum of the two int16 that each lane carries, as a float."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ones = ir.VectorType(_INT, sums.lanes)([0x10001] * sums.lanes)
        return builder.sitofp(_multiply_pairs(builder, args[0], ones, 16), sums.ir)

    return sums(sums), emit


@intrinsic
def larger_half(_: Any, short: Any) -> Any:
    """The greater of the sums of lanes 0, 1, 4, 5 and 2, 3, 6, 7: the columns that `dot_bytes` sums together."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [builder.extract_element(args[0], _INT(i)) for i in range(SHORT)]
        a, b = (
            builder.fadd(builder.fadd(*lanes[i : i + 2]), builder.fadd(*lanes[i + 4 : i + 6])) for i in (0, 2)
        )
        return builder.select(builder.fcmp_ordered("<", a, b), b, a)

    return short.dtype(short), emit


@intrinsic
def lanes_within(_: Any, a: Any, limit: Any) -> Any:
    """A number whose bit i is set if lane i of `a` is at most that of `limit`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", *args), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, limit), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{a.suffix}", a.ir, *_operands(context, builder, signature, args))

    return a(a, b, c), emit


def _selector(comparison: str) -> Any:
    """An operation that takes, lane by lane, `then` where a compares so with b. A NaN gives `otherwise`."""

    def typer(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a, b, then, otherwise = _operands(context, builder, signature, args)
            return builder.select(builder.fcmp_ordered(comparison, a, b), then, otherwise)

        return a(a, b, then, otherwise), emit

    return intrinsic(typer)


if_less, if_equal = _selector("<"), _selector("==")


def _reducer(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation that combines the lanes, always in the same order."""

    def typer(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, half = args[0], vector.lanes // 2
            while half:
                value = combine(
                    builder, *(builder.shuffle_vector(value, value, _lanes(i, half)) for i in (0, half))
                )
                half //= 2
            return builder.extract_element(value, _INT(0))

        return vector.dtype(vector), emit

    return intrinsic(typer)


total = _reducer(lambda builder, a, b: builder.fadd(a, b))
largest = _reducer(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


def _define(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, Vector) else None)

    @lower_builtin(symbol, Vector, types.Any)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, args))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
