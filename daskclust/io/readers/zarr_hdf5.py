"""List the arrays in Zarr stores and HDF5 files."""

import os
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from daskclust.io import nodata
from daskclust.io.locations import Location, locate
from daskclust.io.readers.lazy_array import StoredArray
from daskclust.io.readers.options import needs


@dataclass(frozen=True, repr=False, kw_only=True)
class _ZarrArray(StoredArray):
    array: Any
    metadata: Location
    newest: int | None  # when the last of its chunks was written, if they are local files

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with self.metadata.reading():
            values = self.array[key]
        if self.newest is not None:
            sizes = self.array.shards or self.array.chunks
            spans = [
                range(*part.indices(length)) for part, length in zip(key, self.shape, strict=True)
            ]
            blocks = [
                range(s.start // n, -(-s.stop // n)) for s, n in zip(spans, sizes, strict=True)
            ]
            for block in product(*blocks):
                path = os.path.join(
                    self.file.path, self.name, self.array.metadata.encode_chunk_key(block)
                )
                with suppress(FileNotFoundError):  # never written
                    if os.stat(path).st_mtime_ns > self.newest:
                        raise self.file.changed()
        return values


@dataclass(frozen=True, repr=False, kw_only=True)
class _Hdf5Array(StoredArray):
    holder: Location  # another file than `file`, behind an external link
    path: str

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with open_root(self.holder, "hdf5") as root:
            return root[self.path][key]


def zarr_store(file: Location) -> Any:
    """What `zarr` and `xarray` open."""
    import zarr

    if file.is_local:
        return file.path
    return zarr.storage.FsspecStore.from_mapper(file.fs.get_mapper(file.path), read_only=True)


def _zarr_root(file: Location) -> Any:
    import zarr

    root = zarr.open(zarr_store(file), mode="r")
    # Consolidated metadata may be out of date. A web server lists no folders, so there it must serve.
    if isinstance(root, zarr.Array) or file.is_web:
        return root
    return zarr.open_group(zarr_store(file), mode="r", use_consolidated=False)


def zarr_arrays(file: Location) -> tuple[list[StoredArray], bool]:
    """A store's arrays, and whether it is a group whose arrays name their dimensions, as xarray's do."""
    import zarr

    with open_root(file, "zarr") as root:
        members = (
            [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
        )
        arrays = {name: array for name, array in members if isinstance(array, zarr.Array)}
        if file.is_web and "" not in arrays:
            fresh = {
                name: zarr.open_array(zarr_store(file), path=name, mode="r") for name in arrays
            }
            if any(fresh[name].shape != array.shape for name, array in arrays.items()):
                raise ValueError(
                    f"{file}: its consolidated metadata is out of date. Consolidate it again."
                )
        marks = [] if "" in arrays else nodata.file_marks(root.attrs)
        stored = [_zarr_array(file, name, array, marks) for name, array in arrays.items()]
    return stored, "" not in arrays and any(array.dims for array in stored)


def _zarr_array(file: Location, name: str, array: Any, marks: list[Any]) -> StoredArray:
    """One array of a store, as it is now. `marks` are those of the store."""
    folder = file / name if name else file
    metadata, newest = zarr_metadata(folder, array), None
    if file.is_local:
        paths = (
            os.path.join(parent, each)
            for parent, _, names in os.walk(folder.path)
            for each in names
        )
        newest = max(os.stat(path).st_mtime_ns for path in paths)
    dims = getattr(array.metadata, "dimension_names", None) or array.attrs.get(
        "_ARRAY_DIMENSIONS", ()
    )
    attrs, fill = declared_marks(array)
    described = file, name, array.shape, array.dtype, array.chunks, attrs, [*marks, *fill]
    return _ZarrArray(
        *described, tuple(dims) * all(dims), array=array, metadata=metadata, newest=newest
    )


def zarr_metadata(folder: Location, node: Any) -> Location:
    """The file that describes an array or group, held to its present version."""
    in_format_2 = ".zarray" if hasattr(node, "shape") else ".zgroup"
    return (
        folder / ("zarr.json" if node.metadata.zarr_format == 3 else in_format_2)
    ).as_it_is_now()


def declared_marks(array: Any) -> tuple[dict[str, Any], list[Any]]:
    """The attributes by which a Zarr or h5py array is decoded, and its mark of unwritten cells."""
    attrs = {name: array.attrs[name] for name in nodata.ATTRIBUTES if name in array.attrs}
    fill = array.fillvalue if hasattr(array, "fillvalue") else array.fill_value
    # xarray keeps its fill value as the array's own in format 2, and as a double in base64 in format 3.
    if "_ARRAY_DIMENSIONS" in array.attrs and fill is not None:
        attrs["_FillValue"] = fill
    elif (
        isinstance(text := attrs.get("_FillValue"), str) and len(text) == 12 and text.endswith("=")
    ):
        attrs["_FillValue"] = np.frombuffer(b64decode(text), "<f8")
    return attrs, nodata.container_fill(fill)


def hdf5_arrays(file: Location) -> tuple[list[StoredArray], bool]:
    """A file's arrays, and whether they name their dimensions, as NetCDF's do."""
    h5py = needs("h5py", "raster", file)
    with open_root(file, "hdf5") as root:
        nodes = dict(_members(file, root, "", {root.id}))
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise ValueError(
                f"{file}: pandas keeps tables in HDF5 in a layout of its own. Save it as Parquet."
            )
        arrays = {
            name: node
            for name, node in nodes.items()
            if isinstance(node, h5py.Dataset) and node.shape
        }
        stored = [_hdf5_array(file, name, array, root) for name, array in arrays.items()]
        is_netcdf = "_NCProperties" in root.attrs or any(
            "_Netcdf4Dimid" in a.attrs for a in arrays.values()
        )
        return stored, is_netcdf


def _members(file: Location, group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Everything under a group, once each. h5py's own `visit` passes over links."""
    h5py = needs("h5py", "raster", file)
    links = {
        name: group.get(name, getlink=True) for name in group if name != "#refs#"
    }  # MATLAB's cells
    for name in sorted(links, key=lambda name: (isinstance(links[name], h5py.SoftLink), name)):
        is_external = isinstance(links[name], h5py.ExternalLink)
        node = None if is_external and not file.is_local else group.get(name)
        if node is None:
            where = getattr(links[name], "filename", links[name].path)
            raise ValueError(
                f"{file}: {prefix + name!r} is a link to {where!r}, which cannot be opened."
            )
        if node.id not in seen:
            seen.add(node.id)
            yield prefix + name, node
            if isinstance(node, h5py.Group):
                yield from _members(file, node, f"{prefix}{name}/", seen)


def _hdf5_array(file: Location, name: str, array: Any, root: Any) -> StoredArray:
    """One dataset of an open file."""
    holder = file if array.file == root else locate(array.file.filename, None).as_it_is_now()
    attrs, fill = declared_marks(array)
    marks = [*nodata.file_marks(root.attrs), *fill]
    described = file, name, array.shape, array.dtype, array.chunks, attrs, marks
    return _Hdf5Array(
        *described, transposed="MATLAB_class" in array.attrs, holder=holder, path=array.name
    )


@contextmanager
def open_root(file: Location, format_: str) -> Iterator[Any]:
    """The top of a Zarr store or an HDF5 file."""
    if format_ == "zarr":
        with file.reading():
            yield _zarr_root(file)
    else:
        h5py = needs("h5py", "anndata" if file.suffix == ".h5ad" else "raster", file)
        with file.open() as stream, h5py.File(file.path if file.is_local else stream, "r") as root:
            yield root


def is_anndata(file: Location, format_: str) -> bool:
    """Whether an HDF5 file or a Zarr store holds an AnnData."""
    with open_root(file, format_) as root:
        older = hasattr(root, "keys") and all(name in root for name in ("obs", "var", "X"))
        return older or root.attrs.get("encoding-type") == "anndata"
