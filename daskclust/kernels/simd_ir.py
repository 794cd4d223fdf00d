"""Numba's type for vectors, and the pieces of LLVM code from which their operations are made.

An operation is a Numba *intrinsic*: a function that takes the types of the arguments, and returns
the signature of the call and a function `emit`. Numba runs `emit` while it compiles a kernel, to
write the operation's LLVM instructions in the place of the call.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import models, register_model

Context: TypeAlias = BaseContext
Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value
Values: TypeAlias = Sequence[Value]
Definition: TypeAlias = tuple[Signature, Callable[[Context, Builder, Signature, Values], Value]]

INT32 = ir.IntType(32)


class VectorType(types.Type):
    """Numba's type for a vector that holds `lanes` numbers of one dtype."""

    def __init__(self, dtype: types.Number, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        self.is_integer = isinstance(dtype, types.Integer)
        if self.is_integer:
            element = ir.IntType(dtype.bitwidth)
        elif dtype.bitwidth == 32:
            element = ir.FloatType()
        else:
            element = ir.DoubleType()
        self.ir = ir.VectorType(element, lanes)
        # The names of LLVM's own functions end in the type that they take, such as v8f64.
        letter = "i" if self.is_integer else "f"
        self.suffix = f"v{lanes}{letter}{dtype.bitwidth}"
        super().__init__(f"Vector({self.suffix})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that a vector is held as one LLVM value."""

    def __init__(self, manager: object, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.ir)


def lane_numbers(numbers: Iterable[int]) -> Value:
    """A constant vector of these numbers, as a shuffle takes them."""
    listed = list(numbers)
    return ir.VectorType(INT32, len(listed))(listed)


def some_lanes(builder: Builder, vector: Value, first: int, count: int) -> Value:
    """The vector that holds `count` lanes of another, from the lane `first` on."""
    return builder.shuffle_vector(vector, vector, lane_numbers(range(first, first + count)))


def repeat(builder: Builder, scalar: Value, lanes: int) -> Value:
    """The vector that holds `scalar` in every lane."""
    undefined = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    in_first_lane = builder.insert_element(undefined, scalar, INT32(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, lane_numbers([0] * lanes))


def as_vector(
    context: Context, builder: Builder, value: Value, kind: types.Type, vector: VectorType
) -> Value:
    """A value of the type `kind`, as a `vector`. A scalar is cast and repeated."""
    if kind == vector:
        return value
    return repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def operands(context: Context, builder: Builder, signature: Signature, args: Values) -> Values:
    """All the arguments, as vectors of the type that the operation returns."""
    return [
        as_vector(context, builder, value, kind, signature.return_type)
        for value, kind in zip(args, signature.args, strict=True)
    ]


def element_address(
    context: Context, builder: Builder, signature: Signature, args: Values
) -> Value:
    """The address of the element that the first two arguments, an array and an index, name."""
    array_kind, index_kinds = signature.args[:2]
    array = context.make_array(array_kind)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_kinds, strict=True)
    ]
    return cgutils.get_item_pointer(context, builder, array_kind, array, index)


def call(builder: Builder, name: str, result: ir.Type, *args: Value) -> Value:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def read(builder: Builder, address: Value, stored: VectorType) -> Value:
    """Load a vector. The address need not be aligned to the vector's size."""
    return builder.load(builder.bitcast(address, stored.ir.as_pointer()), align=2)


def read_some(builder: Builder, address: Value, count: Value, stored: VectorType) -> Value:
    """Load the first `count` lanes of a vector. The others become zero, and touch no memory.

    Few processors can mask narrow lanes. So integers are read whole, and must be padded with zeros.
    """
    if stored.is_integer:
        return read(builder, address, stored)
    counts = repeat(builder, builder.trunc(count, INT32), stored.lanes)
    mask = builder.icmp_signed("<", lane_numbers(range(stored.lanes)), counts)
    pointer = builder.bitcast(address, stored.ir.as_pointer())
    alignment = INT32(4)
    zeros = stored.ir(None)
    name = f"llvm.masked.load.{stored.suffix}.p0"
    return call(builder, name, stored.ir, pointer, alignment, mask, zeros)


def write(builder: Builder, address: Value, vector: Value) -> None:
    """Store a vector. The address need not be aligned."""
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


def convert(builder: Builder, vector: Value, source: VectorType, target: VectorType) -> Value:
    """Convert each lane to another dtype. At most one of the two dtypes may be an integer."""
    if source == target:
        return vector
    if source.is_integer:
        return builder.sitofp(vector, target.ir)
    if target.is_integer:
        integers = builder.fptosi(vector, ir.VectorType(INT32, target.lanes))
        return builder.trunc(integers, target.ir)
    if source.dtype.bitwidth == 32:
        return builder.fpext(vector, target.ir)
    return builder.fptrunc(vector, target.ir)


def maximum(builder: Builder, a: Value, b: Value) -> Value:
    """The greater of two floats, or of each lane of two vectors. If either is NaN, it is `a`."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)
