"""A Zarr store or NetCDF file, with coordinates, from a lazy raster of labels."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from daskclust import __version__
from daskclust.io.writers.arrays import regions_of
from daskclust.io.writers.staging import Staging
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
        The values of each chunk, in row-major order, as a structured array with a field for each
        variable.
    staging : Staging
    name : str
    format : {"zarr", "netcdf"}
    """
    raster = raster.copy().drop_encoding().assign_attrs(daskclust=__version__)
    for coordinate in raster.coords.values():
        # Dates and text need xarray's encoding, so xarray must write them itself.
        if coordinate.dtype.kind not in "fiu":
            coordinate.variable.load()
    if format == "zarr":
        _write_zarr(raster, tiles, staging.store(name))
    else:
        with staging.local_file(name) as path:
            _write_netcdf(raster, tiles, path)


def _write_zarr(raster: Any, tiles: Iterable[Any], store: Any) -> None:
    import zarr

    encoding = {
        name: {"chunks": variable.data.chunksize}
        for name, variable in raster.variables.items()
        if variable.chunks
    }
    # GDAL takes the array's own fill value for no data. The attribute makes xarray read floats.
    no_data = raster["label"].attrs.pop("_FillValue", None)
    if no_data is not None:
        encoding["label"]["fill_value"] = no_data
    # Only the driver writes, so uneven chunks cannot race for one stored chunk.
    raster.to_zarr(store, compute=False, encoding=encoding, safe_chunks=False, consolidated=False)
    _fill(zarr.open_group(store, mode="r+"), raster, tiles)


def _write_netcdf(raster: Any, tiles: Iterable[Any], path: Path) -> None:
    import h5netcdf

    raster.to_netcdf(path, engine="h5netcdf", compute=False)
    with h5netcdf.File(path, "r+") as file:
        _fill(file, raster, tiles)


def _fill(target: Any, raster: Any, tiles: Iterable[Any]) -> None:
    """Write the lazy arrays, of which xarray has written only the descriptions."""
    variables = {name: target[name] for name in raster.data_vars}
    for region, tile in zip(regions_of(raster["label"]), tiles, strict=True):
        for name, variable in variables.items():
            variable[region] = tile[name]
    # A coordinate may be as large as a band, as the latitudes of a swath are.
    for name, coordinate in raster.coords.items():
        if coordinate.chunks is not None:
            _copy(coordinate.data, target[name])


def _copy(array: Any, target: Any) -> None:
    with streamed(array) as chunks:
        for region, values in zip(regions_of(array), chunks, strict=True):
            target[region] = values
