"""A Zarr store or NetCDF file, with coordinates, from a lazy raster of labels."""

from collections.abc import Callable
from typing import Any

from dask.array.core import slices_from_chunks

from daskclust import __version__
from daskclust.writers.destination import Staging
from daskclust.writers.streaming import streamed


def write_raster(
    raster: Any,
    staging: Staging,
    name: str,
    format: str,
    *,
    on_chunk: Callable[[Any], object] = lambda chunk: None,
) -> None:
    """Write a lazy xarray Dataset a chunk at a time.

    Parameters
    ----------
    raster : xarray.Dataset
        Its variables have the same chunks, and are computed together.
    staging : Staging
    name : str
    format : {"zarr", "netcdf"}
    on_chunk : callable, optional
        Called with each chunk, as a dict of the variables.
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
        raster.to_zarr(store, compute=False, encoding=encoding, safe_chunks=False, consolidated=False)
        _fill(zarr.open_group(store, mode="r+"), raster, on_chunk)
    else:
        import h5netcdf

        with staging.local_file(name) as path:
            raster.to_netcdf(path, engine="h5netcdf", compute=False)
            with h5netcdf.File(path, "r+") as file:
                _fill(file, raster, on_chunk)


def _fill(target: Any, raster: Any, on_chunk: Callable[[Any], object]) -> None:
    _fill_together(target, {name: variable.data for name, variable in raster.data_vars.items()}, on_chunk)
    for name, coordinate in raster.coords.items():
        if coordinate.chunks is not None:  # such as the latitudes of a swath, as large as a band
            _fill_together(target, {name: coordinate.data}, lambda chunk: None)


def _fill_together(target: Any, arrays: dict[str, Any], on_chunk: Callable[[Any], object]) -> None:
    regions = slices_from_chunks(next(iter(arrays.values())).chunks)
    variables = [target[name] for name in arrays]
    with streamed(*arrays.values()) as chunks:
        for region, values in zip(regions, chunks, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable[region] = value
            on_chunk(dict(zip(arrays, values, strict=True)))
