"""All of the vector code: a few operations on LLVM's portable vector types.

Left to itself, the compiler will not keep a block of running sums in registers. These operations let a kernel
say so. LLVM maps them to whatever the processor has (AVX-512, AVX2, NEON, SSE2); no instruction is named here.

There are two widths. A *wide* vector holds one column of a tile of rows, and spans several registers. A *short*
vector holds eight columns of one row, as float64. Indices are tuples, unchecked, and arithmetic broadcasts
scalars.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Four running sums and one operand of this size must fit in the registers.
WIDE_BYTES = 256 if "+avx512f" in _FEATURES else 64
SHORT = 8

_INT = ir.IntType(32)


def tile_rows(dtype: Any) -> int:
    """The lanes of a wide vector."""
    return WIDE_BYTES // np.dtype(dtype).itemsize


class Vector(types.Type):
    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.ir = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), lanes)
        self.suffix = f"v{lanes}f{dtype.bitwidth}"
        super().__init__(f"Vector({self.suffix})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.ir)


def _wide(array: types.Array) -> Vector:
    return Vector(array.dtype, tile_rows(array.dtype.name))


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT, lanes)(None))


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
    """Load the first `count` lanes, touching no memory for the rest, which become zero."""
    lanes = ir.VectorType(_INT, SHORT)(list(range(SHORT)))
    mask = builder.icmp_signed("<", lanes, _repeat(builder, builder.trunc(count, _INT), SHORT))
    pointer = builder.bitcast(address, stored.ir.as_pointer())
    value = _call(
        builder, f"llvm.masked.load.{stored.suffix}.p0", stored.ir, pointer, _INT(4), mask, stored.ir(None)
    )
    return value if stored == wanted else builder.fpext(value, wanted.ir)


def _loader(vector_of: Callable[[types.Array], Vector]) -> Any:
    def typer(_: Any, array: Any, index: Any) -> Any:
        vector = vector_of(array)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.bitcast(_address(context, builder, signature, args), vector.ir.as_pointer())
            return builder.load(pointer, align=4)

        return vector(array, index), emit

    return intrinsic(typer)


load = _loader(_wide)
load_short = _loader(lambda array: Vector(array.dtype, SHORT))


@intrinsic
def load_row(_: Any, array: Any, index: Any, count: Any) -> Any:
    """A short vector from a row that has only `count` columns left."""
    stored, wanted = Vector(array.dtype, SHORT), Vector(types.float64, SHORT)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load_some(builder, _address(context, builder, signature, args), args[2], stored, wanted)

    return wanted(array, index, types.intp), emit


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
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, args), vector.ir.as_pointer())
        builder.store(args[2], pointer, align=4)

    return (types.void(array, index, vector), emit) if array.dtype == vector.dtype else None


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
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{a.suffix}", a.ir, *_operands(context, builder, signature, args))

    return a(a, b, c), emit


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, *choices = _operands(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return a(a, b, then, otherwise), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, always in the same order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], vector.lanes // 2
        while half:
            parts = (ir.VectorType(_INT, half)(list(range(start, start + half))) for start in (0, half))
            value = builder.fadd(*(builder.shuffle_vector(value, value, part) for part in parts))
            half //= 2
        return builder.extract_element(value, _INT(0))

    return vector.dtype(vector), emit


def _define(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, Vector) else None)

    @lower_builtin(symbol, Vector, types.Any)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, args))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
