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
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from daskclust.kernels.jit import PROCESSOR, Processor
from daskclust.maths.records import Array

# Four running sums and one operand of this size must fit in the registers.
WIDE_BYTES = 256 if PROCESSOR.has("avx512f") else 64
SHORT, LINE = 8, 16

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
            builder,
            builder.load(builder.bitcast(address, stored.ir.as_pointer()), align=2),
            stored,
            wanted,
        )
    mask = builder.icmp_signed(
        "<", _lanes(0, SHORT), _repeat(builder, builder.trunc(count, _INT), SHORT)
    )
    pointer = builder.bitcast(address, stored.ir.as_pointer())
    value = _call(
        builder,
        f"llvm.masked.load.{stored.suffix}.p0",
        stored.ir,
        pointer,
        _INT(4),
        mask,
        stored.ir(None),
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
            pointer = builder.bitcast(
                _address(context, builder, signature, args), stored.ir.as_pointer()
            )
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
        return _load_some(
            builder, _address(context, builder, signature, args), args[2], stored, wanted
        )

    return wanted(array, index, types.intp), emit


@intrinsic
def load_like(_: Any, array: Any, index: Any, count: Any, like: Any) -> Any:
    """As `load_row`, in the type of the array `like`."""
    stored, wanted = Vector(array.dtype, SHORT), Vector(like.dtype, SHORT)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_some(
            builder, _address(context, builder, signature, args), args[2], stored, wanted
        )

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
            context.make_array(t)(context, builder, a)
            for t, a in ((array, args[0]), (tile, args[2]))
        )
        (n, p), (i, d) = (
            cgutils.unpack_tuple(builder, source.shape),
            cgutils.unpack_tuple(builder, args[1]),
        )
        last, rows = builder.sub(n, n.type(1)), []
        for r in range(SHORT):
            row = _call(builder, "llvm.smin.i64", i.type, builder.add(i, i.type(r)), last)
            address = cgutils.get_item_pointer(context, builder, array, source, [row, d])
            rows.append(_load_some(builder, address, builder.sub(p, d), stored, wanted))
        # Each round exchanges one bit of the row number with the same bit of the column number.
        for bit in (1, 2, 4):
            low = ir.VectorType(_INT, SHORT)(
                [SHORT + c - bit if c & bit else c for c in range(SHORT)]
            )
            high = ir.VectorType(_INT, SHORT)(
                [SHORT + c if c & bit else c + bit for c in range(SHORT)]
            )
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
        pointer = builder.bitcast(
            _address(context, builder, signature, args), stored.ir.as_pointer()
        )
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
        return _repeat(
            builder, context.cast(builder, args[1], value, like.dtype), _wide(like).lanes
        )

    return _wide(like)(like, value), emit


@intrinsic
def zero_short(_: Any) -> Any:
    vector = Vector(types.float64, SHORT)
    return vector(), lambda *_: vector.ir(None)


@intrinsic
def zero_line(_: Any) -> Any:
    vector = Vector(types.float32, LINE)
    return vector(), lambda *_: vector.ir(None)


# Products of bytes
#
# `start_dots`, any number of `dot_bytes` and then `finish_dots` give each lane the sum of its bytes' products, as an
# int32 would hold it. Every form gives the same number, provided that
#
# - a row's bytes lie within ±127, and are stored with ROW_BIAS added;
# - a centre's bytes lie within ±64;
# - the products of the lanes' first two bytes sum to less than 2¹⁵ in size, and so do those of their last two.
#
# The last rule lets a processor with no instruction for four bytes keep two int16 in a lane, which is twice as fast
# as widening them. They may wrap around on the way. Until `finish_dots`, the float32 lanes only carry bits.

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
    """Whether LLVM uses ARM's dot products. It knows them from the processor's name, and may not list them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, processor.features
    )
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_DOT_PROBE))


class ByteForm(NamedTuple):
    """How a processor multiplies bytes."""

    instruction: str | None  # LLVM's name for it; None for the portable form
    bits: int  # of the registers that it takes
    row_bias: int  # x86 wants one factor unsigned
    in_halves: bool  # a lane's sum is kept as two int16

    @classmethod
    def of(cls, processor: Processor) -> "ByteForm":
        """The fastest form that the processor has."""
        if processor.has("avx512vnni"):
            return cls("llvm.x86.avx512.vpdpbusd.512", 512, 128, False)
        if processor.has("avx512bw"):
            return cls("llvm.x86.avx512.pmaddubs.w.512", 512, 128, True)
        if processor.has("avxvnni"):
            return cls("llvm.x86.avx512.vpdpbusd.256", 256, 128, False)
        if processor.has("avx2"):
            return cls("llvm.x86.avx2.pmadd.ub.sw", 256, 128, True)
        if processor.triple.startswith(("aarch64", "arm64")) and _has_sdot(processor):
            return cls("llvm.aarch64.neon.sdot.v4i32.v16i8", 128, 0, False)
        return cls(None, 128, 0, True)

    def add_products(self, builder: Any, row: Any, center: Any, sums: Any) -> Any:
        """Emit `dot_bytes` for one register."""
        if self.instruction is None:
            (a, b), (c, d) = (
                _halves(builder, _as_integers(builder, each, 16)) for each in (row, center)
            )
            return builder.add(
                _as_integers(builder, sums, 16), builder.add(builder.mul(a, c), builder.mul(b, d))
            )
        # Before version 22, LLVM takes the bytes of VNNI as int32. Since then it accepts both.
        factors = (
            _as_integers(builder, each, 32 if "vpdp" in self.instruction else 8)
            for each in (row, center)
        )
        sums = _as_integers(builder, sums, 16 if self.in_halves else 32)
        if self.in_halves:
            return builder.add(sums, _call(builder, self.instruction, sums.type, *factors))
        return _call(builder, self.instruction, sums.type, sums, *factors)


BYTE_FORM = ByteForm.of(PROCESSOR)
ROW_BIAS = BYTE_FORM.row_bias


def _as_integers(builder: Any, vector: Any, bits: int) -> Any:
    """The bits of a vector of float32, as integers of this width."""
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), vector.type.count * 32 // bits))


def _halves(builder: Any, integers: Any) -> tuple[Any, Any]:
    """The low and the high half of each integer, with their signs, at the whole's width."""
    shift = integers.type([integers.type.element.width // 2] * integers.type.count)
    return builder.ashr(builder.shl(integers, shift), shift), builder.ashr(integers, shift)


def byte_totals(words: Array, length: int) -> Array:
    """What `start_dots` needs of each `length` words of each centre. It suits every processor."""
    each_byte = words.view(np.int8).reshape(*words.shape, 4)
    totals = np.add.reduceat(each_byte, range(0, words.shape[1], length), axis=1, dtype=np.int16)
    return np.ascontiguousarray(totals[..., ::2] + totals[..., 1::2]).view(np.float32)[..., 0]


@intrinsic
def start_dots(_: Any, like: Any, totals: Any) -> Any:
    """Sums that will cancel what ROW_BIAS adds to the products with a centre that has these `byte_totals`."""
    vector = _wide(like)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if BYTE_FORM.in_halves:
            pair = builder.bitcast(args[1], ir.VectorType(ir.IntType(16), 2))
            start = builder.mul(pair, pair.type([-ROW_BIAS] * 2))
        else:
            whole = builder.add(*_halves(builder, builder.bitcast(args[1], ir.VectorType(_INT, 1))))
            start = builder.mul(whole, whole.type([-ROW_BIAS]))
        return _repeat(builder, builder.bitcast(start, args[1].type), vector.lanes)

    return vector(like, totals), emit


@intrinsic
def dot_bytes(_: Any, rows: Any, center: Any, sums: Any) -> Any:
    """Add to each lane of `sums` the products of its four bytes in `rows` with the four of `center`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands, step, parts = (
            _operands(context, builder, signature, args),
            BYTE_FORM.bits // 32,
            [],
        )
        for start in range(0, sums.lanes, step):
            some = [builder.shuffle_vector(each, each, _lanes(start, step)) for each in operands]
            parts.append(builder.bitcast(BYTE_FORM.add_products(builder, *some), some[0].type))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.shuffle_vector(x, y, _lanes(0, 2 * x.type.count)) for x, y in pairs]
        return parts[0]

    return sums(rows, center, sums), emit


@intrinsic
def finish_dots(_: Any, sums: Any) -> Any:
    """The sums of `dot_bytes`, as floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = _as_integers(builder, args[0], 32)
        return builder.sitofp(
            builder.add(*_halves(builder, whole)) if BYTE_FORM.in_halves else whole, sums.ir
        )

    return sums(sums), emit


@intrinsic
def larger_half(_: Any, short: Any) -> Any:
    """The greater of the sums of lanes 0, 1, 4, 5 and 2, 3, 6, 7: the two sums that `dot_bytes` limits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [builder.extract_element(args[0], _INT(i)) for i in range(SHORT)]
        a, b = (
            builder.fadd(builder.fadd(*lanes[i : i + 2]), builder.fadd(*lanes[i + 4 : i + 6]))
            for i in (0, 2)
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
        return _call(
            builder, f"llvm.fmuladd.{a.suffix}", a.ir, *_operands(context, builder, signature, args)
        )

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
                    builder,
                    *(builder.shuffle_vector(value, value, _lanes(i, half)) for i in (0, half)),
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
