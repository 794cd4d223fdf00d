"""List the arrays in an HDF5 file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskclust.io import nodata
from daskclust.io.locations import Location, locate
from daskclust.io.readers.arrays.stored import FileContents, StoredArray
from daskclust.io.readers.arrays.zarr_hdf5 import Node, declared_marks, is_array, open_root
from daskclust.io.readers.options import needs

# MATLAB keeps the contents of its cell arrays in a group of this name.
_MATLAB_CELLS = "#refs#"


@dataclass(frozen=True, repr=False, kw_only=True)
class _Hdf5Array(StoredArray):
    """The dataset at `path` in the file `holder`. Behind an external link, that is not `file`."""

    holder: Location
    path: str

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with open_root(self.holder, "hdf5") as root:
            return root[self.path][key]


def hdf5_contents(file: Location) -> FileContents:
    """List a file's arrays. It is a dataset if NetCDF wrote it."""
    with open_root(file, "hdf5") as root:
        nodes = dict(_members(file, root, prefix="", visited={root.id}))
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise ValueError(
                f"{file}: pandas keeps tables in HDF5 in a layout of its own. Save it as Parquet."
            )
        arrays = {name: node for name, node in nodes.items() if is_array(node) and node.shape}
        stored = [_stored_array(file, name, array, root) for name, array in arrays.items()]
        has_dimensions = any("_Netcdf4Dimid" in array.attrs for array in arrays.values())
        return FileContents(stored, is_dataset=has_dimensions or "_NCProperties" in root.attrs)


def _members(
    file: Location, group: Node, prefix: str, visited: set[object]
) -> Iterator[tuple[str, Node]]:
    """Yield everything under a group once, with its path. h5py's own `visit` passes over links."""
    h5py = needs("h5py", "raster", file)
    links = {name: group.get(name, getlink=True) for name in group if name != _MATLAB_CELLS}
    # Soft links come last, so that an array goes by its own name and not by an alias.
    for name in sorted(links, key=lambda name: (isinstance(links[name], h5py.SoftLink), name)):
        link = links[name]
        path = prefix + name
        is_out_of_reach = isinstance(link, h5py.ExternalLink) and not file.is_local
        node = None if is_out_of_reach else group.get(name)
        if node is None:
            target = getattr(link, "filename", link.path)
            raise ValueError(f"{file}: {path!r} is a link to {target!r}, which cannot be opened.")
        if node.id in visited:
            continue
        visited.add(node.id)
        yield path, node
        if isinstance(node, h5py.Group):
            yield from _members(file, node, f"{path}/", visited)


def _stored_array(file: Location, name: str, array: Node, root: Node) -> StoredArray:
    holder = file
    if array.file != root:
        holder = locate(array.file.filename, None).as_it_is_now()
    attrs, fill = declared_marks(array)
    return _Hdf5Array(
        file=file,
        name=name,
        shape=array.shape,
        dtype=array.dtype,
        blocks=array.chunks,
        attrs=attrs,
        marks=[*nodata.file_marks(root.attrs), *fill],
        transposed="MATLAB_class" in array.attrs,
        holder=holder,
        path=array.name,
    )
