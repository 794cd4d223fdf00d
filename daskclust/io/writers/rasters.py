"""A Zarr store or NetCDF file, with coordinates, from a lazy raster of labels."""

from collections.abc import Iterable
from typing import Any

from dask.array.core import slices_from_chunks

from daskclust import __version__
from daskclust.io.writers.destination import Staging
from daskclust.io.writers.streaming import streamed


def write_raster(
    raster: Any, tiles: Iterable[Any], staging: Staging, name: str, format: str
) -> None:
    """Write an xarray Dataset a chunk at a time.

    Parameters
    ----------
    raster : xarray.Dataset
        Lazy. It gives the coordinates, the types and the chunks, which all its variables share.
    tiles : iterable
        The values of each chunk, in row-major order, as a structured array with a field for each variable.
    staging : Staging
    name : str
    format : {"zarr", "netcdf"}
    """
    raster = raster.copy().drop_encoding().assign_attrs(daskclust=__version__)
    for coordinate in raster.coords.values():
        if coordinate.dtype.kind not in "fiu":  # dates and text need xarray's encoding
            coordinate.variable.load()

    if format == "zarr":
        import zarr

        lazy = [key for key, variable in raster.variables.items() if variable.chunks]
        encoding = {key: {"chunks": raster[key].data.chunksize} for key in lazy}
        if (no_data := raster["label"].attrs.pop("_FillValue", None)) is not None:
            # GDAL takes the array's own fill value for no data. The attribute would make xarray read floats.
            encoding["label"]["fill_value"] = no_data
        store = staging.store(name)
        # Only the driver writes, so uneven chunks cannot race for one stored chunk.
        raster.to_zarr(
            store, compute=False, encoding=encoding, safe_chunks=False, consolidated=False
        )
        _fill(zarr.open_group(store, mode="r+"), raster, tiles)
    else:
        import h5netcdf

        with staging.local_file(name) as path:
            raster.to_netcdf(path, engine="h5netcdf", compute=False)
            with h5netcdf.File(path, "r+") as file:
                _fill(file, raster, tiles)


def _fill(target: Any, raster: Any, tiles: Iterable[Any]) -> None:
    variables = {name: target[name] for name in raster.data_vars}
    for region, tile in zip(slices_from_chunks(raster["label"].chunks), tiles, strict=True):
        for name, variable in variables.items():
            variable[region] = tile[name]
    for name, coordinate in raster.coords.items():
        if coordinate.chunks is not None:  # such as the latitudes of a swath, as large as a band
            with streamed(coordinate.data) as chunks:
                for region, values in zip(
                    slices_from_chunks(coordinate.chunks), chunks, strict=True
                ):
                    target[name][region] = values
