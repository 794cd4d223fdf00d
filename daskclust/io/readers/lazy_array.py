"""Arrays in files, as small objects that open the file for each chunk and hold nothing between two."""

import math
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io import nodata
from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.readers.options import Options, listing, refusal


@dataclass(frozen=True, repr=False)
class StoredArray:
    """An array in a file. `blocks` is the shape of the units in which it is stored, if it has such."""

    file: Location
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: tuple[int, ...] | None = None
    attrs: Mapping[str, Any] = field(
        default_factory=dict
    )  # those that mark missing values and pack numbers
    marks: Sequence[Any] = ()  # further values that are missing, by the rules of the format
    dims: tuple[str, ...] = ()
    transposed: bool = False  # its writer shows it with the axes the other way round

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        with self.file.naming_errors():
            values = self._read(key)
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        raise NotImplementedError

    def decoder(self, na_numbers: Sequence[float] = ()) -> nodata.Decoder:
        return nodata.decoder(self.dtype, self.attrs, [*self.marks, *na_numbers])

    def lazy(self, chunks: Sequence[int], na_numbers: Sequence[float] = ()) -> da.Array:
        """The decoded values. The name is new each time: the file may be rewritten between two calls of `read`."""
        meta = np.empty((0,) * self.ndim, self.dtype.newbyteorder("="))
        name = f"read-{uuid.uuid4().hex}"
        stored = da.from_array(
            self, tuple(chunks), name, getitem=_load, meta=meta, inline_array=True
        )
        return nodata.decoded(stored, self.decoder(na_numbers))


def _load(array: StoredArray, key: tuple[slice, ...]) -> np.ndarray:
    # Dask would push any later indexing into its own getter; this one is only ever asked for whole chunks.
    return array[key]


def chunk_shape(array: StoredArray, whole: Collection[int], n_arrays: int = 1) -> tuple[int, ...]:
    """Chunks that span the `whole` axes and are made of whole stored blocks, unless those are huge."""
    shape = [max(length, 1) for length in array.shape]
    chunks = [
        min(block, length)
        for block, length in zip(array.blocks or [1] * array.ndim, shape, strict=True)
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


def na_numbers(options: Options) -> list[float]:
    """`na_values`, for arrays, which hold no text."""
    try:
        return [
            int(text) if text.lstrip("-").isdecimal() else float(text) for text in options.na_values
        ]
    except ValueError:
        raise refusal(
            "For an array, ",
            Parameter("na_values"),
            f" takes numbers, not {listing(options.na_values)}.",
        ) from None


def kind(dtype: np.dtype) -> str:
    """Return "number", or the reason to leave such values out."""
    kinds = (
        dict.fromkeys("biuf", "number")
        | dict.fromkeys("Mm", "date")
        | dict.fromkeys("SUTO", "text")
    )
    return kinds.get(dtype.kind, "complex" if dtype.kind == "c" else "nested")


def no_such_array(file: Location, variable: str, names: Iterable[str]) -> ValueError:
    """The error for a `variable` that is none of the `names` in a file."""
    problem = f" names no array here: {variable!r}. There are {listing(names)}."
    return refusal(f"{file}: ", Parameter("variable"), problem)
