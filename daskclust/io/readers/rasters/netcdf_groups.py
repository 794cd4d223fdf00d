"""Make a lazy xarray Dataset of one group in a NetCDF file or in a Zarr store of xarray's.

xarray reads the names, the dimensions and the coordinates. The values are decoded by `nodata`, and
are read through `StoredArray`, so that no file stays open.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskclust.io import nodata
from daskclust.io.dimensions import feature_axes
from daskclust.io.locations import Location
from daskclust.io.readers.arrays.stored import StoredArray, chunk_shape, kind_of, na_numbers
from daskclust.io.readers.arrays.zarr_hdf5 import zarr_store
from daskclust.io.readers.options import Options, needs

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, repr=False)
class Group:
    """One group of a file. It is opened anew for each chunk, since a cached file grows in memory.

    Attributes
    ----------
    file : Location
        The file or store.
    format : {"zarr", "netcdf3", "hdf5"}
        Its format.
    path : str or None
        The group's path, or None for the top of the file.
    dropped : tuple of str
        The variables that need not be opened.
    """

    file: Location
    format: str
    path: str | None
    dropped: tuple[str, ...] = ()

    @contextmanager
    def open(self) -> Iterator[xr.Dataset]:
        """Open the group as a Dataset of the stored values and attributes."""
        xarray = needs("xarray", "raster", self.file)
        with self.file.reading(), ExitStack() as stack:
            source, settings = self._source(stack)
            dataset = xarray.open_dataset(
                source, cache=False, decode_cf=False, drop_variables=self.dropped, **settings
            )
            yield stack.enter_context(dataset)

    def _source(self, stack: ExitStack) -> tuple[object, dict[str, Any]]:
        """Return what xarray opens, and the settings of its engine."""
        if self.format == "zarr":
            # A web server lists no folders, so there the store's consolidated metadata must serve.
            settings = {"engine": "zarr", "group": self.path, "consolidated": self.file.is_web}
            return zarr_store(self.file), settings
        if self.format == "netcdf3":
            return self.file.path, {"engine": "scipy"}
        needs("h5netcdf", "raster", self.file)
        source = self.file.path if self.file.is_local else stack.enter_context(self.file.open())
        return source, {"engine": "h5netcdf", "group": self.path, "phony_dims": "sort"}


@dataclass(frozen=True, repr=False, kw_only=True)
class _Variable(StoredArray):
    """A variable that is read through xarray."""

    group: Group

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with self.group.open() as dataset:
            return dataset.variables[self.name][key].values


def lazy_dataset(group: Group, arrays: list[StoredArray], options: Options) -> xr.Dataset:
    """Return the group as a Dataset of Dask arrays, all cut alike along each dimension.

    `arrays` are the file's arrays as zarr or h5py lists them. Classic NetCDF has none.
    """
    xarray = needs("xarray", "raster", group.file)
    with group.open() as raw:
        dataset = _with_coordinates_decoded(raw)
        stored = _stored_variables(group, raw, dataset, arrays)
        chunk_lengths = _chunk_lengths(dataset, stored, options)

        def detached(name: str) -> tuple[Any, ...]:
            """Describe a variable for xarray, with values that do not need the open file."""
            variable = dataset.variables[name]
            is_data = name in dataset.data_vars
            if name in stored:
                chunks = [chunk_lengths[dim] for dim in variable.dims]
                marks = na_numbers(options) if is_data else []
                return variable.dims, stored[name].lazy(chunks, marks), variable.attrs
            if is_data and variable.ndim:
                # Text and dates are never features, so their type is all that is needed of them.
                return variable.dims, np.broadcast_to(np.zeros((), variable.dtype), variable.shape)
            return variable.dims, np.array(variable.values), variable.attrs

        data_names, coordinate_names = _data_and_coordinates(dataset, group)
        data = {name: detached(name) for name in data_names}
        coordinates = {name: detached(name) for name in coordinate_names}
        return xarray.Dataset(data, coordinates, dataset.attrs)


def _with_coordinates_decoded(raw: xr.Dataset) -> xr.Dataset:
    import xarray as xr

    # With decode_timedelta, a feature that is measured in "days" would not be a number.
    dataset = xr.decode_cf(raw.copy(), decode_times=False, decode_timedelta=False)
    # Times in a calendar that xarray cannot decode stay numbers, which serve as coordinates too.
    with suppress(ValueError, ImportError):
        dataset = xr.decode_cf(dataset, mask_and_scale=False, decode_timedelta=False)
    return dataset


def _data_and_coordinates(dataset: xr.Dataset, group: Group) -> tuple[list[str], list[str]]:
    data = []
    coordinates = [str(name) for name in dataset.coords]
    for name, variable in dataset.data_vars.items():
        if variable.ndim:
            data.append(str(name))
        else:
            # This describes the grid, as a map projection does, and so goes with the labels.
            coordinates.append(str(name))
    if group.format == "zarr":
        # A Zarr store lists its variables in no fixed order.
        data.sort()
    return data, coordinates


def _stored_variables(
    group: Group, raw: xr.Dataset, dataset: xr.Dataset, arrays: list[StoredArray]
) -> dict[str, StoredArray]:
    """Return the variables that stay in the file: the arrays of numbers that are no index."""
    listed = {array.name.removeprefix(f"{group.path}/"): array for array in arrays}
    stored = {}
    for key, variable in dataset.variables.items():
        name = str(key)
        if variable.ndim and name not in dataset.indexes and kind_of(variable.dtype) == "number":
            stored[name] = _stored_variable(group, raw, name, listed.get(name))
    return stored


def _stored_variable(
    group: Group, raw: xr.Dataset, name: str, listed: StoredArray | None
) -> StoredArray:
    """Return a variable's stored values, with the marks that apply to them."""
    marks = nodata.file_marks(raw.attrs)
    if listed is not None and group.format == "zarr":
        # A Zarr array holds nothing open, and finding it again would take many requests.
        return replace(listed, marks=[*marks, *listed.marks])
    variable = raw.variables[name]
    attrs = {key: variable.attrs[key] for key in nodata.ATTRIBUTES if key in variable.attrs}
    # HDF5's fill value repeats NetCDF's default, which does not hold for bytes.
    if listed is not None and variable.dtype.itemsize > 1:
        marks += listed.marks
    marks += nodata.netcdf_fill(variable.dtype, attrs)
    if listed is not None and listed.shape == variable.shape:
        # h5py opens a file much sooner than xarray does.
        return replace(listed, attrs=attrs, marks=marks)
    others = tuple(str(other) for other in raw.variables if other != name)
    return _Variable(
        file=group.file,
        name=name,
        shape=variable.shape,
        dtype=variable.dtype,
        blocks=variable.encoding.get("chunksizes"),
        attrs=attrs,
        marks=marks,
        group=replace(group, dropped=others),
    )


def _chunk_lengths(
    dataset: xr.Dataset, stored: Mapping[str, StoredArray], options: Options
) -> dict[object, int]:
    """Return the length of a chunk along each dimension. The largest variable on it decides."""
    lengths: dict[object, int] = {}
    for name in sorted(stored, key=lambda name: math.prod(stored[name].shape), reverse=True):
        array = stored[name]
        dims = dataset[name].dims
        try:
            whole_axes = feature_axes(array.shape, dims, options.feature_dim, name)
        except ValueError:
            # The variable is one feature, and has none along a dimension.
            whole_axes = []
        n_on_same_grid = sum(other.dims == dims for other in dataset.data_vars.values())
        chunk = chunk_shape(array, whole_axes, max(n_on_same_grid, 1))
        lengths = dict(zip(dims, chunk, strict=True)) | lengths
    return lengths
