"""Open files as they are stored, as lazy objects that `fit` takes.

`opening.read` finds the input files, looks their format up in the table in `formats.py`, and calls
that format's reader, which returns an `OpenedInput`. To add a format, start at `formats.py`.

============  ==========================================================================
Package       Job
============  ==========================================================================
`finding`     Turns paths, folders, patterns and URLs into files of one format.
`text`        Reads CSV, TSV and JSON Lines.
`arrow`       Reads Parquet, and whatever comes as Arrow batches.
`arrays`      Reads NPY, Zarr, HDF5 and AnnData.
`rasters`     Reads NetCDF and GeoTIFF, whose arrays have coordinates.
`cytometry`   Reads FCS.
`judging`     Decides which columns of a table are features, whatever its format.
`tables`      Parses cells, and makes a Dask DataFrame of a table, whatever its format.
============  ==========================================================================
"""

from daskclust.io.credentials import display_name
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.opening import open_source, read

__all__ = ["OpenedInput", "display_name", "open_source", "read"]
