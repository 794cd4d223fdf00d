"""What Zarr stores and HDF5 files have in common: a tree of groups, and arrays with attributes."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from daskclust.io import nodata
from daskclust.io.locations import Location
from daskclust.io.readers.options import needs

# A group or an array of zarr or of h5py. The two libraries share an interface, but no class.
Node = Any

# A double takes this many characters in base64.
_BASE64_DOUBLE_LENGTH = 12


class DeclaredMarks(NamedTuple):
    """The attributes by which an array is decoded, and its mark of unwritten cells, if any."""

    attrs: dict[str, Any]
    fill: list[nodata.Number]


@contextmanager
def open_root(file: Location, format_: str) -> Iterator[Node]:
    """Open the top of a store in the format "zarr", or of a file in the format "hdf5"."""
    if format_ == "zarr":
        with file.reading():
            yield _zarr_root(file)
        return
    extra = "anndata" if file.suffix == ".h5ad" else "raster"
    h5py = needs("h5py", extra, file)
    with file.open() as stream:
        # Only with a path can HDF5 follow links to other files.
        source = file.path if file.is_local else stream
        with h5py.File(source, "r") as root:
            yield root


def zarr_store(file: Location) -> Any:
    """Return the path or the store that `zarr` and `xarray` open."""
    import zarr

    if file.is_local:
        return file.path
    return zarr.storage.FsspecStore.from_mapper(file.fs.get_mapper(file.path), read_only=True)


def zarr_metadata(folder: Location, node: Node) -> Location:
    """Return the file that describes a Zarr array or group, held to its present version."""
    if node.metadata.zarr_format == 3:
        name = "zarr.json"
    elif is_array(node):
        name = ".zarray"
    else:
        name = ".zgroup"
    return (folder / name).as_it_is_now()


def is_array(node: Node) -> bool:
    """Tell an array from a group."""
    return hasattr(node, "shape")


def declared_marks(array: Node) -> DeclaredMarks:
    """Return what a Zarr or h5py array says about its missing values and its packing."""
    attrs = {name: array.attrs[name] for name in nodata.ATTRIBUTES if name in array.attrs}
    fill = array.fillvalue if hasattr(array, "fillvalue") else array.fill_value
    if "_ARRAY_DIMENSIONS" in array.attrs and fill is not None:
        # In Zarr's format 2, xarray keeps its fill value as the array's own.
        attrs["_FillValue"] = fill
    elif _is_base64_double(attrs.get("_FillValue")):
        # In format 3, it keeps it as a double in base64.
        attrs["_FillValue"] = np.frombuffer(b64decode(attrs["_FillValue"]), "<f8")
    return DeclaredMarks(attrs, nodata.container_fill(fill))


def _is_base64_double(value: object) -> bool:
    return isinstance(value, str) and len(value) == _BASE64_DOUBLE_LENGTH and value.endswith("=")


def _zarr_root(file: Location) -> Node:
    import zarr

    root = zarr.open(zarr_store(file), mode="r")
    if isinstance(root, zarr.Array) or file.is_web:
        return root
    # Consolidated metadata may be out of date. It is used only on the web, which lists no folders.
    return zarr.open_group(zarr_store(file), mode="r", use_consolidated=False)
