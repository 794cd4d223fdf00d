"""Read NPY files, with each chunk's bytes going straight into its array."""

import io
import math
import os
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.lib import format as npy

from daskclust.io.locations import Location
from daskclust.io.readers.arrays.plain import open_arrays
from daskclust.io.readers.arrays.stored import StoredArray
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options


def open_npy(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open NPY files as one array."""
    return open_arrays([[_stored_array(file)] for file in inputs.files], options)


@dataclass(frozen=True, repr=False, kw_only=True)
class _NpyArray(StoredArray):
    """The array of an NPY file, whose values start after `header_bytes`."""

    header_bytes: int
    fortran_order: bool

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        spans = self.spans(key)
        if self.fortran_order:
            # The file holds the transpose in C order.
            return self._read_c_order(self.shape[::-1], spans[::-1]).T
        return self._read_c_order(self.shape, spans)

    def _read_c_order(self, shape: tuple[int, ...], spans: list[range]) -> np.ndarray:
        values = np.empty([len(span) for span in spans], self.dtype)
        # From the last axis that is cut onwards, the values are one run of bytes in the file.
        cut_axes = [axis for axis, span in enumerate(spans) if len(span) < shape[axis]]
        run_axis = max(cut_axes, default=0)
        corner = np.array([span.start for span in spans])
        with self.file.open() as stream:
            for outer_index in np.ndindex(values.shape[:run_axis]):
                first_cell = corner.copy()
                first_cell[:run_axis] += np.array(outer_index, int)
                n_cells_before = int(np.ravel_multi_index(tuple(first_cell), shape))
                stream.seek(self.header_bytes + n_cells_before * self.dtype.itemsize)
                run = values[outer_index].reshape(-1).view(np.uint8)
                if stream.readinto(run) != len(run):  # type: ignore[attr-defined]
                    raise self.file.changed()
        return values


def _stored_array(file: Location) -> StoredArray:
    with file.open() as stream:
        shape, fortran_order, dtype = _read_header(stream)
        header_bytes = stream.tell()
        end_of_values = header_bytes + math.prod(shape) * dtype.itemsize
        size = stream.seek(0, os.SEEK_END)
        stream.seek(min(end_of_values, size))
        if stream.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            raise ValueError(
                f"{file}: this holds several arrays, one after another. Save each in its own file."
            )
    if dtype.hasobject:
        raise ValueError(
            f"{file}: this holds pickled Python objects, which could run code and are never "
            "loaded. Save it with a numeric dtype, such as X.astype(float)."
        )
    if size < end_of_values:
        raise ValueError(
            f"{file}: the file is cut short: {size:,} bytes cannot hold {shape} {dtype} values."
        )
    blocks = None
    if fortran_order and len(shape) > 2:
        # Chunks that span the first axis keep the runs of bytes long in such a raster.
        blocks = (shape[0],) + (1,) * (len(shape) - 1)
    return _NpyArray(
        file=file,
        shape=shape,
        dtype=dtype,
        blocks=blocks,
        header_bytes=header_bytes,
        fortran_order=fortran_order,
    )


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the dtype."""
    version, _ = npy.read_magic(stream)
    if version == 1:
        return npy.read_array_header_1_0(stream)
    # Version 3 differs from 2 only in being UTF-8. NumPy has no public reader of it, so its header
    # is rewritten in ASCII, which the reader of version 2 takes.
    length = int.from_bytes(stream.read(4), "little")
    text = stream.read(length).decode("utf-8" if version > 2 else "latin-1")
    header = text.encode("ascii", "backslashreplace")
    return npy.read_array_header_2_0(io.BytesIO(len(header).to_bytes(4, "little") + header))
