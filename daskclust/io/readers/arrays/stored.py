"""Arrays in files, as small objects that open the file for each chunk and hold nothing else."""

import math
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io import nodata
from daskclust.io.locations import Location
from daskclust.io.readers import sizes
from daskclust.io.readers.options import Options
from daskclust.io.readers.wording import listing, refusal

# These are NumPy's codes for the dtypes of each kind. Any other dtype is "nested".
_KINDS = {"number": "biuf", "date": "Mm", "text": "SUTO", "complex": "c"}
# Small integers become floats of this size in a pass, and those must fit in memory.
_LEAST_CELL_BYTES = 4


@dataclass(frozen=True, repr=False, kw_only=True)
class StoredArray:
    """An array in a file. A format subclasses it, and writes `_read`.

    Attributes
    ----------
    file : Location
        The file or store.
    name : str
        Its path in the file. It is empty if the file can hold only one array.
    shape : tuple of int
        Its shape.
    dtype : numpy.dtype
        The type of the values that `_read` returns.
    blocks : tuple of int or None
        The shape of the blocks in which it is stored, if there are such.
    attrs : mapping
        Its attributes that mark missing values and pack numbers.
    marks : sequence
        Further values that are missing, by the rules of the format.
    dims : tuple of str
        The names of its axes, if they have any.
    transposed : bool
        Whether its writer shows it with the axes the other way round, as MATLAB does.
    """

    file: Location
    name: str = ""
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: tuple[int, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    marks: Sequence[nodata.Number] = ()
    dims: tuple[str, ...] = ()
    transposed: bool = False

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def short_name(self) -> str:
        """Its name without the groups that hold it."""
        _, _, name = self.name.rpartition("/")
        return name

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        with self.file.naming_errors():
            values = self._read(key)
        if values.dtype.isnative:
            return values
        return values.astype(values.dtype.newbyteorder("="))

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        """Return the stored values in one slice of each axis. No slice has a step."""
        raise NotImplementedError

    def spans(self, key: tuple[slice, ...]) -> list[range]:
        """Return the positions that `key` selects along each axis."""
        return [range(length)[part] for part, length in zip(key, self.shape, strict=True)]

    def decoder(self, na_numbers: Sequence[float] = ()) -> nodata.Decoder:
        """Return its decoder, with the user's missing values added."""
        return nodata.decoder(self.dtype, self.attrs, [*self.marks, *na_numbers])

    def lazy(self, chunks: Sequence[int], na_numbers: Sequence[float] = ()) -> da.Array:
        """Return the decoded values as a Dask array."""
        meta = np.empty((0,) * self.ndim, self.dtype.newbyteorder("="))
        # The name is new each time, since the file may be rewritten between two calls of `read`.
        name = f"read-{uuid.uuid4().hex}"
        stored = da.from_array(
            self, tuple(chunks), name, getitem=_load_chunk, meta=meta, inline_array=True
        )
        return nodata.decoded(stored, self.decoder(na_numbers))


class FileContents(NamedTuple):
    """The arrays in a Zarr store or an HDF5 file, and whether they form a NetCDF-like dataset."""

    arrays: list[StoredArray]
    is_dataset: bool


def _load_chunk(array: StoredArray, key: tuple[slice, ...]) -> np.ndarray:
    # Dask pushes later indexing into its own getter. This one is asked only for whole chunks.
    return array[key]


def chunk_shape(
    array: StoredArray, whole_axes: Collection[int], n_arrays: int = 1
) -> tuple[int, ...]:
    """Return a shape for chunks that span the `whole_axes`, and are made of whole stored blocks.

    A chunk of each of `n_arrays` such arrays is in memory at once.
    """
    shape = [max(length, 1) for length in array.shape]
    blocks = array.blocks or [1] * array.ndim
    chunk = [min(block, length) for block, length in zip(blocks, shape, strict=True)]
    for axis in whole_axes:
        chunk[axis] = shape[axis]
    free_axes = [axis for axis in range(array.ndim) if axis not in whole_axes]
    cell_bytes = max(array.dtype.itemsize, _LEAST_CELL_BYTES) * n_arrays
    # A huge block is cut, along the first axes.
    for axis in free_axes:
        n_pieces = math.ceil(math.prod(chunk) * cell_bytes / sizes.WHOLE_BLOCK_BYTES)
        chunk[axis] = math.ceil(chunk[axis] / n_pieces)
    # Small blocks are joined, along the last axes, where they lie closest in the file.
    for axis in reversed(free_axes):
        n_fitting = max(sizes.CHUNK_BYTES // (math.prod(chunk) * cell_bytes), 1)
        chunk[axis] = min(chunk[axis] * n_fitting, shape[axis])
    return tuple(chunk)


def na_numbers(options: Options) -> list[float]:
    """Return the user's `na_values` for an array, which holds no text."""
    try:
        return [_as_number(text) for text in options.na_values]
    except ValueError:
        problem = f" takes numbers, not {listing(options.na_values)}."
        raise refusal("For an array, ", Parameter("na_values"), problem) from None


def _as_number(text: str) -> float:
    # A float would round the fill values of 64-bit integers.
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def kind_of(dtype: np.dtype) -> str:
    """Return "number", or the reason to leave out such values."""
    for kind, codes in _KINDS.items():
        if dtype.kind in codes:
            return kind
    return "nested"


def no_such_array(file: Location, variable: str, names: Iterable[str]) -> ValueError:
    """Return the error for a `variable` that is none of the `names` in a file."""
    problem = f" names no array here: {variable!r}. There are {listing(names)}."
    return refusal(f"{file}: ", Parameter("variable"), problem)
