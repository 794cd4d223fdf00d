"""The table of file formats: how each is recognised, and which function reads it.

To add a format:

1. Write its reader, a function ``(inputs: InputFiles, options: Options) -> OpenedInput``. It
   refuses the options that it does not use with `Options.allow_only`.

   - For a table, describe each file as a `Stream` of Arrow batches and call `open_streams`, which
     chooses the columns and cuts the chunks. `arrow/ipc.py` is the shortest example.
   - For an array, subclass `StoredArray` and call `open_arrays`, as `arrays/npy.py` does.

2. Add a row to `FORMATS`. If `finding/recognising.py` has advice for such files, delete it.
3. If it needs another package, import that with `needs`, and add an extra to `pyproject.toml`.
4. Name it in the docstring of `read`, in the help of `cli/flags/reading.py` and in docs/data.md.
   If its columns may have no names, add its suffixes to `_ARRAY_SUFFIXES` in `cli/opening.py`.
"""

import pkgutil
from dataclasses import dataclass

from daskclust.io.locations import Location
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.temp_folder import TempFolder


@dataclass(frozen=True)
class Format:
    """One way in which data is stored.

    Attributes
    ----------
    name : str
        What `OpenedInput.format` calls it.
    titles : tuple of str
        What messages call it.
    reader : str
        Its reader, as "module:function". A reader is imported only when it is needed, because
        together their libraries take seconds to load.
    suffixes : tuple of str
        The extensions by which its files are picked from a folder.
    signature : bytes or None
        A pattern for the first bytes of its files. It outweighs the extension.
    folder_entries : tuple of str
        If the data is a whole folder, the names of which one lies at the top of it.
    """

    name: str
    titles: tuple[str, ...]
    reader: str
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None
    folder_entries: tuple[str, ...] = ()


FORMATS = (
    Format(
        name="parquet",
        titles=("Parquet",),
        reader="daskclust.io.readers.arrow.parquet:open_parquet",
        suffixes=(".parquet", ".parq", ".pq"),
        signature=rb"PAR1[\x00-\x1f]",
    ),
    Format(
        name="text",
        titles=("CSV",),
        reader="daskclust.io.readers.text.delimited:open_text",
        suffixes=(".csv", ".tsv", ".tab"),
    ),
    Format(
        name="json",
        titles=("JSON Lines",),
        reader="daskclust.io.readers.text.json_lines:open_json",
        suffixes=(".jsonl", ".ndjson"),
    ),
    Format(
        name="arrow",
        titles=("Arrow",),
        reader="daskclust.io.readers.arrow.ipc:open_arrow",
        suffixes=(".arrow", ".arrows", ".feather", ".ipc"),
        signature=rb"ARROW1\x00|\xff\xff\xff\xff..\x00\x00",
    ),
    Format(
        name="delta",
        titles=("Delta",),
        reader="daskclust.io.readers.arrow.delta:open_delta",
        folder_entries=("_delta_log",),
    ),
    Format(
        name="npy",
        titles=("NPY",),
        reader="daskclust.io.readers.arrays.npy:open_npy",
        suffixes=(".npy",),
        signature=rb"\x93NUMPY",
    ),
    Format(
        name="zarr",
        titles=("Zarr",),
        reader="daskclust.io.readers.arrays.containers:open_containers",
        folder_entries=("zarr.json", ".zarray", ".zgroup"),
    ),
    # NetCDF-4 and h5ad files are HDF5 files. The reader tells them apart by what they hold.
    Format(
        name="hdf5",
        titles=("HDF5", "h5ad"),
        reader="daskclust.io.readers.arrays.containers:open_containers",
        suffixes=(".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".cdf", ".h5ad"),
        signature=rb"\x89HDF",
    ),
    Format(
        name="netcdf3",
        titles=("NetCDF",),
        reader="daskclust.io.readers.rasters.netcdf:open_classic_netcdf",
        signature=rb"CDF[\x01\x02]",
    ),
    Format(
        name="tiff",
        titles=("GeoTIFF",),
        reader="daskclust.io.readers.rasters.geotiff:open_geotiff",
        suffixes=(".tif", ".tiff"),
        signature=rb"II[*+]\x00|MM\x00[*+]",
    ),
    Format(
        name="fcs",
        titles=("FCS",),
        reader="daskclust.io.readers.cytometry.fcs:open_fcs",
        suffixes=(".fcs", ".lmd"),
        signature=rb"FCS\d\.\d  ",
    ),
)

# The rest of the package passes formats around by their names.
BY_NAME = {format_.name: format_ for format_ in FORMATS}
# This maps an extension to the name of its format.
NAME_BY_SUFFIX = {suffix: format_.name for format_ in FORMATS for suffix in format_.suffixes}


@dataclass(frozen=True)
class InputFiles:
    """What a reader is given to open.

    Attributes
    ----------
    format : str
        The name of the files' one format.
    files : list of Location
        The files or stores, in reading order. There is at least one.
    temp : TempFolder
        Where any copy of them goes.
    is_one_path : bool
        Whether the user named one file or folder, and not a pattern or a list.
    """

    format: str
    files: list[Location]
    temp: TempFolder
    is_one_path: bool


def open_files(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open files with the reader of their format."""
    reader = pkgutil.resolve_name(BY_NAME[inputs.format].reader)
    return reader(inputs, options)


def readable_formats() -> str:
    """List the formats for a message."""
    *others, last = [title for format_ in FORMATS for title in format_.titles]
    return f"{', '.join(others)} and {last}"
