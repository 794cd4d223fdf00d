"""Read chunks of NPY files straight into their arrays."""

import io
import math
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from daskclust.io.locations import Location
from daskclust.io.readers.lazy_array import StoredArray


@dataclass(frozen=True, repr=False)
class _NpyArray(StoredArray):
    offset: int = 0
    fortran_order: bool = False

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        order = slice(None, None, -1 if self.fortran_order else 1)
        shape = self.shape[order]
        spans = [
            range(*part.indices(length)) for part, length in zip(key[order], shape, strict=True)
        ]
        values = np.empty([len(span) for span in spans], self.dtype)
        # From the last axis that is cut onwards, the values are one run of bytes in the file.
        cut = max((axis for axis, span in enumerate(spans) if len(span) < shape[axis]), default=0)
        with self.file.open() as stream:
            for outer in np.ndindex(values.shape[:cut]):
                first = [
                    span[i]
                    for span, i in zip(spans, (*outer, *[0] * (self.ndim - cut)), strict=True)
                ]
                stream.seek(
                    self.offset + int(np.ravel_multi_index(first, shape)) * self.dtype.itemsize
                )
                run = values[outer].reshape(-1).view(np.uint8)
                if stream.readinto(run) != len(run):  # type: ignore[attr-defined]
                    raise self.file.changed()
        return values.T if self.fortran_order else values


def _header(stream: IO[bytes]) -> tuple[Any, ...]:
    major, _ = npy.read_magic(stream)
    if major == 1:
        return npy.read_array_header_1_0(stream)
    # Version 3 differs from 2 only in being UTF-8, and NumPy has no public reader of it.
    text = stream.read(int.from_bytes(stream.read(4), "little")).decode(
        "utf-8" if major > 2 else "latin-1"
    )
    header = text.encode("ascii", "backslashreplace")
    return npy.read_array_header_2_0(io.BytesIO(len(header).to_bytes(4, "little") + header))


def npy_array(file: Location) -> StoredArray:
    """The array that an NPY file's header describes."""
    with file.open() as stream:
        shape, fortran_order, dtype = _header(stream)
        offset = stream.tell()
        size, end = stream.seek(0, 2), offset + math.prod(shape) * dtype.itemsize
        stream.seek(min(end, size))
        if stream.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            raise ValueError(
                f"{file}: this holds several arrays, one after another. Save each in its own file."
            )
    if dtype.hasobject:
        raise ValueError(
            f"{file}: this holds pickled Python objects, which could run code and are never loaded. "
            "Save it with a numeric dtype, such as X.astype(float)."
        )
    if size < end:
        raise ValueError(
            f"{file}: the file is cut short: {size:,} bytes cannot hold {shape} {dtype} values."
        )
    # Fortran order is a block that spans the first axes, which keeps a raster's runs of bytes long.
    blocks = (shape[0], *[1] * (len(shape) - 1)) if fortran_order and len(shape) > 2 else None
    return _NpyArray(file, "", shape, dtype, blocks, offset=offset, fortran_order=fortran_order)
