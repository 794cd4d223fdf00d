"""How arrays mark missing values and pack numbers, by the NetCDF and CF conventions.

xarray decodes fill values and packing, but not valid ranges or default fills, and it compares marks in their
own type. So stored values are decoded here, whatever their format.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

MARKS = ("_FillValue", "missing_value", "nodata", "nodatavals")
ATTRIBUTES = (
    *MARKS,
    "valid_range",
    "valid_min",
    "valid_max",
    "scale_factor",
    "add_offset",
    "_Unsigned",
)

# NetCDF gives these to cells that were never written. Its guide advises against assuming one for bytes.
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
    """Turns stored values into the numbers that they stand for, and those that are missing into NaN."""

    stored: np.dtype  # with the signedness that `_Unsigned` declares
    marks: tuple[Any, ...]
    low: Any
    high: Any
    scale: Any
    offset: Any

    @property
    def dtype(self) -> np.dtype:
        if self.is_packed:
            return np.result_type(self.stored, np.float32, self.scale, self.offset)
        return np.result_type(self.stored, np.float32) if self.masks else self.stored

    @property
    def is_packed(self) -> bool:
        return bool(self.scale != 1 or self.offset != 0)

    @property
    def masks(self) -> bool:
        return bool(self.marks) or self.low is not None or self.high is not None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(self.stored, copy=False)
        missing = self._missing(values)
        numbers = values.astype(self.dtype, copy=False)
        if missing.any():
            numbers = np.where(missing, np.nan, numbers)
        return numbers * self.scale + self.offset if self.is_packed else numbers

    def mask_decoded(self, numbers: np.ndarray) -> np.ndarray:
        """Mask numbers that another library has unpacked already, by the values that they were stored as."""
        values = numbers
        with np.errstate(all="ignore"):
            if self.is_packed:
                values = (numbers.astype(float) - self.offset) / self.scale
            if self.stored.kind == "f":
                values = values.astype(self.stored)
            elif self.is_packed:
                values = values.round()
        return np.where(
            self._missing(values), np.nan, numbers.astype(np.result_type(numbers, np.float32))
        )

    def _missing(self, values: np.ndarray) -> np.ndarray:
        tests = [values == mark for mark in self.marks]
        tests += [] if self.low is None else [values < self.low]
        tests += [] if self.high is None else [values > self.high]
        return np.logical_or.reduce(tests) if len(tests) != 1 else tests[0]


def decoder(dtype: np.dtype, attrs: Mapping[str, Any], more_marks: Sequence[Any] = ()) -> Decoder:
    """The decoder that an array's attributes describe. `more_marks` are other stored values that are missing."""
    stored = declared = np.dtype(dtype).newbyteorder("=")
    unsigned = _text(attrs.get("_Unsigned", "")).lower()
    if stored.kind in "iu" and unsigned in ("true", "false"):
        stored = np.dtype(f"{'u' if unsigned == 'true' else 'i'}{stored.itemsize}")
    scale = _first(attrs.get("scale_factor"), 1)
    offset = _first(attrs.get("add_offset"), 0)

    given = [mark for name in MARKS for mark in _numbers(attrs.get(name))]
    given += [number for mark in more_marks for number in _numbers(mark)]
    marks = {held for mark in given for held in _held_as(mark, declared, stored)}

    limits = _numbers(attrs.get("valid_range"))
    if len(limits) != 2:
        limits = [_first(attrs.get("valid_min"), None), _first(attrs.get("valid_max"), None)]
    if (
        stored.kind != "f"
        and (scale != 1 or offset != 0)
        and any(isinstance(n, np.floating) for n in limits)
    ):
        # Limits of packed integers that are written as floats are in the unpacked units.
        limits = [None if n is None else np.round((n - offset) / scale) for n in limits]
        limits = limits if scale > 0 else limits[::-1]
    low, high = (None if n is None else [*_held_as(n, declared, stored), n][0] for n in limits)
    return Decoder(stored, tuple(sorted(marks)), low, high, scale, offset)


def decoded(values: Any, how: Decoder) -> Any:
    """Decode a Dask array, unless there is nothing to decode."""
    if not (how.masks or how.is_packed or how.stored != values.dtype.newbyteorder("=")):
        return values
    return values.map_blocks(how, meta=np.empty((0,) * values.ndim, how.dtype))


def file_marks(attrs: Mapping[str, Any]) -> list[Any]:
    """The marks that a file's global attributes declare for all of its arrays."""
    return [mark for name in MARKS for mark in _numbers(attrs.get(name))]


def netcdf_fill(dtype: np.dtype, attrs: Mapping[str, Any]) -> list[Any]:
    """The mark of unwritten cells in a NetCDF variable that declares none. That of floats is never a measurement."""
    default = _DEFAULT_FILLS.get(dtype.str[1:])
    is_replaced = dtype.kind != "f" and attrs.get("_FillValue") is not None
    return [] if default is None or is_replaced else [default]


def container_fill(fill: Any) -> list[Any]:
    """The mark of unwritten cells in a plain Zarr or HDF5 array. Arrays made as zeros or ones hold numbers."""
    return [number for number in _numbers(fill) if number not in (0, 1)]


def _held_as(number: Any, declared: np.dtype, stored: np.dtype) -> list[Any]:
    """The stored values that stand for a number: none, if their type cannot hold it."""
    if stored.kind == "b" or not np.isfinite(number):
        return []
    if stored.kind == "f":
        with np.errstate(over="ignore", under="ignore"):
            # A float32 mark on doubles may mean its exact value, or the decimal number that it prints as.
            nearest = [stored.type(number), stored.type(float(str(number)))]
        return [value for value in nearest if (value == 0) == (number == 0)]
    types = [
        kind for kind in (declared, stored) if np.iinfo(kind).min <= number <= np.iinfo(kind).max
    ]
    return [
        np.array(int(number), kind).astype(stored)[()] for kind in types if number == int(number)
    ]


def _numbers(attribute: Any) -> list[Any]:
    """The numbers in an attribute, which may be one, several or their text."""
    numbers = []
    for value in np.ravel(attribute):
        if isinstance(value, np.integer | np.floating):
            numbers.append(value)
        elif isinstance(value, str | bytes):
            with suppress(ValueError):
                numbers.append(np.float64(_text(value)))
    return numbers


def _first(attribute: Any, default: Any) -> Any:
    return [*_numbers(attribute), default][0]


def _text(attribute: Any) -> str:
    value = np.ravel(attribute)[0]
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
