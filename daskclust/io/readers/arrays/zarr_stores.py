"""List the arrays in a Zarr store."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import zarr

from daskclust.io import nodata
from daskclust.io.locations import Location
from daskclust.io.readers.arrays.stored import FileContents, StoredArray
from daskclust.io.readers.arrays.zarr_hdf5 import (
    Node,
    declared_marks,
    open_root,
    zarr_metadata,
    zarr_store,
)


@dataclass(frozen=True, repr=False, kw_only=True)
class _ZarrArray(StoredArray):
    """An array in a Zarr store.

    Attributes
    ----------
    array : zarr.Array
        The array itself, which holds no file open.
    metadata : Location
        The file that describes it, which changes when it is replaced.
    last_written : int or None
        When the last of its blocks was written, in nanoseconds, if they are local files.
    """

    array: Node
    metadata: Location
    last_written: int | None

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with self.metadata.reading():
            values = self.array[key]
        self._check_blocks_unchanged(key)
        return values

    def _check_blocks_unchanged(self, key: tuple[slice, ...]) -> None:
        """Raise if values were written in place, which leaves the metadata as it was."""
        if self.last_written is None:
            return
        file_shape = self.array.shards or self.array.chunks
        blocks_by_axis = [
            range(span.start // length, math.ceil(span.stop / length))
            for span, length in zip(self.spans(key), file_shape, strict=True)
        ]
        for block in product(*blocks_by_axis):
            name = self.array.metadata.encode_chunk_key(block)
            # A block that was never written has no file.
            with suppress(FileNotFoundError):
                written = os.stat(os.path.join(self.file.path, self.name, name)).st_mtime_ns
                if written > self.last_written:
                    raise self.file.changed()


def zarr_contents(file: Location) -> FileContents:
    """List a store's arrays. It is a dataset if they name their dimensions, as xarray's do."""
    with open_root(file, "zarr") as root:
        if isinstance(root, zarr.Array):
            return FileContents([_stored_array(file, "", root, [])], is_dataset=False)
        members = sorted(root.members(max_depth=None))
        arrays = {name: node for name, node in members if isinstance(node, zarr.Array)}
        if file.is_web:
            _check_consolidated(file, arrays)
        marks = nodata.file_marks(root.attrs)
        stored = [_stored_array(file, name, array, marks) for name, array in arrays.items()]
    return FileContents(stored, is_dataset=any(array.dims for array in stored))


def _check_consolidated(file: Location, arrays: Mapping[str, Node]) -> None:
    for name, array in arrays.items():
        current = zarr.open_array(zarr_store(file), path=name, mode="r")
        if current.shape != array.shape:
            raise ValueError(
                f"{file}: its consolidated metadata is out of date. Consolidate it again."
            )


def _stored_array(
    file: Location, name: str, array: Node, store_marks: list[nodata.Number]
) -> StoredArray:
    folder = file / name if name else file
    attrs, fill = declared_marks(array)
    return _ZarrArray(
        file=file,
        name=name,
        shape=array.shape,
        dtype=array.dtype,
        blocks=array.chunks,
        attrs=attrs,
        marks=[*store_marks, *fill],
        dims=_dimension_names(array),
        array=array,
        metadata=zarr_metadata(folder, array),
        last_written=_last_written(folder) if file.is_local else None,
    )


def _dimension_names(array: Node) -> tuple[str, ...]:
    """Return the names of the dimensions, if all have one. In format 2, only xarray writes them."""
    names = getattr(array.metadata, "dimension_names", None)
    if not names:
        names = array.attrs.get("_ARRAY_DIMENSIONS", ())
    return tuple(names) if all(names) else ()


def _last_written(folder: Location) -> int:
    return max(
        os.stat(os.path.join(parent, name)).st_mtime_ns
        for parent, _, names in os.walk(folder.path)
        for name in names
    )
