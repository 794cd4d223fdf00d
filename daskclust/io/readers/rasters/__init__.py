"""Read arrays that have coordinates, as xarray objects: NetCDF, xarray's Zarr, and GeoTIFF."""
