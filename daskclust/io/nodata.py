"""Decode arrays that mark missing values and pack numbers, by the NetCDF and CF conventions.

A *mark* is a stored value that stands for a missing one, such as -9999. A value outside the valid
range is missing too. A *packed* value stands for the number ``value * scale + offset``.

xarray decodes fill values and packing, but not valid ranges or default fills, and it compares
marks in their own type. So stored values are decoded here, whatever their format.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import dask.array as da

# A Python or NumPy number. Its type matters, because it sets the precision of the decoded values.
Number = Any

# These attributes declare marks.
MARKS = ("_FillValue", "missing_value", "nodata", "nodatavals")
# These are all the attributes that a decoder acts on.
ATTRIBUTES = (
    *MARKS,
    "valid_range",
    "valid_min",
    "valid_max",
    "scale_factor",
    "add_offset",
    "_Unsigned",
)

# NetCDF gives these values to cells that were never written. Its guide advises against assuming
# one for bytes.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Decoder:
    """Turns stored values into the numbers that they stand for, and missing ones into NaN.

    Attributes
    ----------
    stored : numpy.dtype
        The type of the stored values, with the signedness that `_Unsigned` declares.
    marks : tuple
        The stored values that are missing.
    low, high : number or None
        The ends of the valid range, as stored values.
    scale, offset : number
        The packing. They are 1 and 0 if there is none.
    """

    stored: np.dtype
    marks: tuple[Number, ...]
    low: Number | None
    high: Number | None
    scale: Number
    offset: Number

    @property
    def dtype(self) -> np.dtype:
        """The type of the decoded numbers."""
        if self.is_packed:
            return np.result_type(self.stored, np.float32, self.scale, self.offset)
        if self.masks:
            return np.result_type(self.stored, np.float32)
        return self.stored

    @property
    def is_packed(self) -> bool:
        """Whether the stored values must be scaled or shifted."""
        return bool(self.scale != 1 or self.offset != 0)

    @property
    def masks(self) -> bool:
        """Whether any stored value counts as missing."""
        return bool(self.marks) or self.low is not None or self.high is not None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(self.stored, copy=False)
        missing = self._is_missing(values)
        numbers = values.astype(self.dtype, copy=False)
        if missing.any():
            numbers = np.where(missing, np.nan, numbers)
        if self.is_packed:
            numbers = numbers * self.scale + self.offset
        return numbers

    def mask_decoded(self, numbers: np.ndarray) -> np.ndarray:
        """Mask numbers that another library has unpacked, by the values that were stored."""
        missing = self._is_missing(self._packed_again(numbers))
        floats = numbers.astype(np.result_type(numbers, np.float32))
        return np.where(missing, np.nan, floats)

    def _packed_again(self, numbers: np.ndarray) -> np.ndarray:
        values = numbers
        with np.errstate(all="ignore"):
            if self.is_packed:
                values = (numbers.astype(float) - self.offset) / self.scale
            if self.stored.kind == "f":
                values = values.astype(self.stored)
            elif self.is_packed:
                values = values.round()
        return values

    def _is_missing(self, values: np.ndarray) -> np.ndarray:
        tests = [values == mark for mark in self.marks]
        if self.low is not None:
            tests.append(values < self.low)
        if self.high is not None:
            tests.append(values > self.high)
        if len(tests) == 1:
            return tests[0]  # This spares the usual case a copy.
        return np.logical_or.reduce(tests)


def decoder(
    dtype: np.dtype, attrs: Mapping[Any, Any], more_marks: Sequence[Number] = ()
) -> Decoder:
    """Return the decoder that an array's attributes describe, with `more_marks` added."""
    declared = np.dtype(dtype).newbyteorder("=")
    stored = _with_signedness(declared, attrs)
    scale = _first_number(attrs.get("scale_factor"), default=1)
    offset = _first_number(attrs.get("add_offset"), default=0)

    stated_marks = file_marks(attrs)
    for mark in more_marks:
        stated_marks += _numbers_in(mark)
    marks = {value for mark in stated_marks for value in _stored_as(mark, declared, stored)}

    limits = _valid_range(attrs)
    is_packed = scale != 1 or offset != 0
    has_float_limit = any(isinstance(limit, np.floating) for limit in limits)
    if is_packed and stored.kind != "f" and has_float_limit:
        # Limits of packed integers that are written as floats are in the unpacked units.
        limits = _packed_limits(limits, scale, offset)
    low, high = (_stored_limit(limit, declared, stored) for limit in limits)
    return Decoder(stored, tuple(sorted(marks)), low, high, scale, offset)


def decoded(values: da.Array, how: Decoder) -> da.Array:
    """Decode a Dask array, unless there is nothing to decode."""
    changes_type = how.stored != values.dtype.newbyteorder("=")
    if not (how.masks or how.is_packed or changes_type):
        return values
    return values.map_blocks(how, meta=np.empty((0,) * values.ndim, how.dtype))


def file_marks(attrs: Mapping[Any, Any]) -> list[Number]:
    """Return the marks that attributes declare. A file's own marks hold for all of its arrays."""
    return [mark for name in MARKS for mark in _numbers_in(attrs.get(name))]


def netcdf_fill(dtype: np.dtype, attrs: Mapping[Any, Any]) -> list[Number]:
    """Return the default mark of unwritten cells in a NetCDF variable, if it has one.

    A declared fill value replaces the default of integers. The default of floats is so large that
    it is never a measurement, and so it always holds.
    """
    default = _DEFAULT_FILLS.get(f"{dtype.kind}{dtype.itemsize}")
    is_replaced = dtype.kind != "f" and attrs.get("_FillValue") is not None
    if default is None or is_replaced:
        return []
    return [default]


def container_fill(fill: Any) -> list[Number]:
    """Return the mark of unwritten cells in a plain Zarr or HDF5 array, if it has one.

    Zero and one are no marks: an array that was made as zeros or ones holds those numbers.
    """
    return [number for number in _numbers_in(fill) if number not in (0, 1)]


def _with_signedness(declared: np.dtype, attrs: Mapping[Any, Any]) -> np.dtype:
    """Apply `_Unsigned`, by which classic NetCDF stores unsigned integers in signed types."""
    unsigned = _text_in(attrs.get("_Unsigned", "")).lower()
    if declared.kind not in "iu" or unsigned not in ("true", "false"):
        return declared
    kind = "u" if unsigned == "true" else "i"
    return np.dtype(f"{kind}{declared.itemsize}")


def _valid_range(attrs: Mapping[Any, Any]) -> list[Number | None]:
    """Return the lowest and the highest valid value. Either may be None."""
    limits = _numbers_in(attrs.get("valid_range"))
    if len(limits) == 2:
        return limits
    return [_first_number(attrs.get("valid_min")), _first_number(attrs.get("valid_max"))]


def _packed_limits(
    limits: list[Number | None], scale: Number, offset: Number
) -> list[Number | None]:
    packed = [None if limit is None else np.round((limit - offset) / scale) for limit in limits]
    # A negative scale turns the range around.
    return packed if scale > 0 else packed[::-1]


def _stored_limit(limit: Number | None, declared: np.dtype, stored: np.dtype) -> Number | None:
    """Return a limit in the stored type, or as it is if that type cannot hold it."""
    if limit is None:
        return None
    values = _stored_as(limit, declared, stored)
    return values[0] if values else limit


def _stored_as(number: Number, declared: np.dtype, stored: np.dtype) -> list[Number]:
    """Return the stored values that stand for a number. There are none if it does not fit."""
    if stored.kind == "b" or not np.isfinite(number):
        return []
    if stored.kind == "f":
        return _nearest_floats(number, stored)
    if number != int(number):
        return []
    # With `_Unsigned`, a byte's mark may be written as -1 or as 255.
    values = []
    for dtype in (declared, stored):
        if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            values.append(np.array(int(number), dtype).astype(stored)[()])
    return values


def _nearest_floats(number: Number, stored: np.dtype) -> list[Number]:
    # A float32 mark on doubles may mean its exact value, or the decimal number that it prints as.
    with np.errstate(over="ignore", under="ignore"):
        exact = stored.type(number)
        as_printed = stored.type(float(str(number)))
    # A tiny mark that underflows must not make the zeros missing.
    return [value for value in (exact, as_printed) if (value == 0) == (number == 0)]


def _numbers_in(attribute: Any) -> list[Number]:
    """Return the numbers in an attribute, which may be one number, several or their text."""
    numbers: list[Number] = []
    for value in np.ravel(attribute):
        if isinstance(value, np.integer | np.floating):
            numbers.append(value)
        elif isinstance(value, str | bytes):
            with suppress(ValueError):
                numbers.append(np.float64(_text_in(value)))
    return numbers


def _first_number(attribute: Any, default: Number = None) -> Number:
    numbers = _numbers_in(attribute)
    return numbers[0] if numbers else default


def _text_in(attribute: Any) -> str:
    value = np.ravel(attribute)[0]
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
