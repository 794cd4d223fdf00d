"""Open Zarr stores and HDF5 files by what they hold: an AnnData, a dataset or plain arrays."""

from daskclust.io.locations import Location
from daskclust.io.readers.arrays.hdf5_files import hdf5_contents
from daskclust.io.readers.arrays.plain import open_arrays
from daskclust.io.readers.arrays.stored import FileContents
from daskclust.io.readers.arrays.zarr_hdf5 import is_array, open_root
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.rasters.netcdf import open_datasets


def open_containers(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open Zarr stores or HDF5 files. The first one shows what they all hold."""
    if _is_anndata(inputs.files[0], inputs.format):
        # This is imported late, because it loads pandas and SciPy.
        from daskclust.io.readers.arrays.annotated import open_anndata_file

        return open_anndata_file(inputs, options)
    contents = [_list_arrays(file, inputs.format) for file in inputs.files]
    arrays_by_file = [arrays for arrays, _ in contents]
    if contents[0].is_dataset:
        return open_datasets(inputs, arrays_by_file, options)
    return open_arrays(arrays_by_file, options)


def _is_anndata(file: Location, format_: str) -> bool:
    with open_root(file, format_) as root:
        if root.attrs.get("encoding-type") == "anndata":
            return True
        # Older versions of anndata did not write that attribute.
        return not is_array(root) and all(name in root for name in ("obs", "var", "X"))


def _list_arrays(file: Location, format_: str) -> FileContents:
    if format_ == "zarr":
        # This is imported late, so that reading HDF5 does not load zarr.
        from daskclust.io.readers.arrays.zarr_stores import zarr_contents

        contents = zarr_contents(file)
    else:
        contents = hdf5_contents(file)
    if not contents.arrays:
        problem = f"{file}: this holds no array."
        if format_ == "zarr" and file.is_web:
            problem += " On the web, a Zarr group needs consolidated metadata."
        raise ValueError(problem)
    return contents
