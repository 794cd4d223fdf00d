"""List the arrays in Zarr stores and HDF5 files."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.readers.lazy_array import StoredArray, needs
from daskclust.readers.locations import Location

_PACKING = ("_FillValue", "missing_value", "nodata", "scale_factor", "add_offset")


@dataclass(frozen=True, repr=False)
class _ZarrArray(StoredArray):
    array: Any = None

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        return self.array[key]


@dataclass(frozen=True, repr=False)
class _Hdf5Array(StoredArray):
    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with _hdf5(self.file) as root:
            return root[self.name][key]


def zarr_store(file: Location) -> Any:
    """What `zarr` and `xarray` open."""
    import zarr

    if file.is_local:
        return file.path
    return zarr.storage.FsspecStore.from_mapper(file.fs.get_mapper(file.path), read_only=True)


def zarr_arrays(file: Location) -> tuple[list[StoredArray], bool]:
    """A store's arrays, and whether it is a group whose arrays name their dimensions, as xarray's do."""
    import zarr

    with file.naming_errors():
        root = zarr.open(zarr_store(file), mode="r")
        members = [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    arrays = {name: array for name, array in members if isinstance(array, zarr.Array)}
    stored: list[StoredArray] = [
        _ZarrArray(file, name, array.shape, array.dtype, array.chunks, _zarr_attrs(array), array)
        for name, array in arrays.items()
    ]
    return stored, "" not in arrays and any(map(_dims, arrays.values()))


def _zarr_attrs(array: Any) -> dict[str, Any]:
    attrs = _packing(array.attrs)
    # xarray keeps its fill value as the array's own in format 2, and as a double in base64 in format 3.
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
        attrs["_FillValue"] = array.fill_value
    elif isinstance(attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        attrs["_FillValue"] = np.frombuffer(b64decode(attrs["_FillValue"]), "<f8")
    return attrs | {"dims": _dims(array)}


def _dims(array: Any) -> tuple[str, ...]:
    dims = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return tuple(dims) if all(dims) else ()


def hdf5_arrays(file: Location) -> tuple[list[StoredArray], bool]:
    """A file's arrays, and whether they name their dimensions, as NetCDF's do."""
    h5py = needs("h5py", file)
    with _hdf5(file) as root:
        names: list[str] = []
        root.visit(names.append)
        nodes = {name: root[name] for name in names}
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise ValueError(
                f"{file}: pandas keeps tables in HDF5 in a layout of its own. Save it as Parquet."
            )
        arrays = {name: node for name, node in nodes.items() if isinstance(node, h5py.Dataset) and node.shape}
        stored: list[StoredArray] = [
            _Hdf5Array(file, name, array.shape, array.dtype, array.chunks, _packing(array.attrs))
            for name, array in arrays.items()
        ]
        return stored, "_NCProperties" in root.attrs or any(
            "_Netcdf4Dimid" in a.attrs for a in arrays.values()
        )


@contextmanager
def _hdf5(file: Location) -> Iterator[Any]:
    h5py = needs("h5py", file)
    with file.open() as stream, h5py.File(file.path if file.is_local else stream, "r") as root:
        yield root


def _packing(attrs: Any) -> dict[str, Any]:
    return {name: attrs[name] for name in _PACKING if name in attrs}
