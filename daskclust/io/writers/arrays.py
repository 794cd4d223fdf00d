"""One NPY file or Zarr store from a lazy array."""

from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from daskclust.io.writers.staging import Staging
from daskclust.io.writers.streaming import streamed


def write_array(
    array: Any,
    staging: Staging,
    name: str,
    format: str,
    *,
    on_chunk: Callable[[Any], object] | None = None,
) -> None:
    """Write an array that is chunked along its rows only, a chunk at a time.

    Parameters
    ----------
    array : Dask array
    staging : Staging
    name : str
    format : {"npy", "zarr"}
    on_chunk : callable, optional
        Called with each chunk.
    """
    with streamed(array, on_chunk) as chunks:
        if format == "npy":
            with staging.open(name) as file:
                _write_npy(array, chunks, file)
        else:
            _write_zarr(array, chunks, staging.store(name))


def regions_of(array: Any) -> list[tuple[slice, ...]]:
    """Where each chunk of a lazy array lies."""
    # The import is slow, and a command that writes only a model does without it.
    from dask.array.core import slices_from_chunks

    return slices_from_chunks(array.chunks)


def _write_npy(array: Any, chunks: Iterable[np.ndarray], file: IO[bytes]) -> None:
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for chunk in chunks:
        file.write(np.ascontiguousarray(chunk).data.cast("B"))


def _write_zarr(array: Any, chunks: Iterable[np.ndarray], store: Any) -> None:
    import zarr

    target = zarr.create_array(store, shape=array.shape, chunks=array.chunksize, dtype=array.dtype)
    for region, chunk in zip(regions_of(array), chunks, strict=True):
        target[region] = chunk
