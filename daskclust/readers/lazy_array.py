"""Arrays in files, as small objects that open the file for each chunk and hold nothing between two."""

import math
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import dask.array as da
import numpy as np

from daskclust.readers import sizes
from daskclust.readers.locations import Location


@dataclass(frozen=True, repr=False)
class StoredArray:
    """An array in a file. `blocks` is the shape of the units in which it is stored, if it has such."""

    file: Location
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: tuple[int, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        with self.file.naming_errors():
            values = self._read(key)
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        raise NotImplementedError

    def lazy(self, chunks: Sequence[int]) -> da.Array:
        """A Dask array with a name of its own: the file may be rewritten between two calls of `read`."""
        meta = np.empty((0,) * self.ndim, self.dtype.newbyteorder("="))
        name = f"read-{uuid.uuid4().hex}"
        return da.from_array(self, tuple(chunks), name, getitem=_load, meta=meta, inline_array=True)


def _load(array: StoredArray, key: tuple[slice, ...]) -> np.ndarray:
    # Dask would push any later indexing into its own getter; this one is only ever asked for whole chunks.
    return array[key]


def chunk_shape(array: StoredArray, whole: Collection[int], n_arrays: int = 1) -> tuple[int, ...]:
    """Chunks that span the `whole` axes and are made of whole stored blocks, unless those are huge."""
    shape = [max(length, 1) for length in array.shape]
    chunks = [
        min(block, length) for block, length in zip(array.blocks or [1] * array.ndim, shape, strict=True)
    ]
    chunks = [shape[axis] if axis in whole else size for axis, size in enumerate(chunks)]
    free = [axis for axis in range(array.ndim) if axis not in whole]
    # Small integers become floats in a pass, and that is the size that must fit in memory.
    cell_bytes = max(array.dtype.itemsize, 4) * n_arrays
    for axis in free:
        n_pieces = math.ceil(math.prod(chunks) * cell_bytes / sizes.WHOLE_BLOCK_BYTES)
        chunks[axis] = math.ceil(chunks[axis] / n_pieces)
    for axis in reversed(free):
        room = max(sizes.CHUNK_BYTES // (math.prod(chunks) * cell_bytes), 1)
        chunks[axis] = min(chunks[axis] * room, shape[axis])
    return tuple(chunks)


def unpack(values: Any, array: StoredArray) -> Any:
    """Apply the attributes by which scientific files mark missing values and store floats as integers."""
    attrs = array.attrs
    marks = [
        mark for name in ("_FillValue", "missing_value", "nodata") for mark in np.ravel(attrs.get(name, []))
    ]
    marks = [np.array(mark).astype(values.dtype) for mark in marks if kind(mark.dtype) == "number"]
    if marks:
        missing = np.isin(values, np.array(marks))
        values = np.where(missing, np.nan, values.astype(np.result_type(values.dtype, np.float32)))
    if "scale_factor" in attrs or "add_offset" in attrs:
        values = (
            values * np.ravel(attrs.get("scale_factor", 1.0))[0] + np.ravel(attrs.get("add_offset", 0.0))[0]
        )
    return values


def kind(dtype: np.dtype) -> str:
    """Return "number", or the reason to leave such values out."""
    kinds = dict.fromkeys("biuf", "number") | dict.fromkeys("Mm", "date") | dict.fromkeys("SUTO", "text")
    return kinds.get(dtype.kind, "complex" if dtype.kind == "c" else "nested")


def needs(module: str, file: Location) -> Any:
    """Import one of the `raster` extra's packages."""
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(
            f"{file} needs {module}, which is not installed. Add daskclust's extra [raster]: "
            "pip install xarray h5py h5netcdf"
        ) from None
