"""Open NetCDF files and xarray's Zarr stores, whose arrays have named dimensions and coordinates."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io import nodata
from daskclust.io.dimensions import auxiliary_variables, feature_axes, feature_names
from daskclust.io.locations import Location
from daskclust.io.readers.lazy_array import (
    StoredArray,
    chunk_shape,
    kind,
    na_numbers,
    no_such_array,
)
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, listing, needs, refusal
from daskclust.io.readers.zarr_hdf5 import zarr_store
from daskclust.io.temp_folder import TempFolder

# These are acted on here, and must not be acted on again when the estimator gets the data.
_APPLIED = (*nodata.ATTRIBUTES, "flag_values", "flag_masks", "ancillary_variables")


@dataclass(frozen=True, repr=False)
class _Group:
    """One group of a file, opened anew for each chunk: a mapped or cached file would grow in memory."""

    file: Location
    format: str
    path: str | None
    dropped: tuple[str, ...] = ()  # variables that need not be opened

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The group as a Dataset of the stored values and attributes."""
        xr = needs("xarray", "raster", self.file)
        how: dict[str, Any]
        with self.file.reading(), ExitStack() as stack:
            if self.format == "zarr":
                target = zarr_store(self.file)
                # A web server lists no folders, so there the store's own summary must serve.
                how = {"engine": "zarr", "group": self.path, "consolidated": self.file.is_web}
            elif self.format == "netcdf3":
                target, how = self.file.path, {"engine": "scipy"}
            else:
                needs("h5netcdf", "raster", self.file)
                target = (
                    self.file.path if self.file.is_local else stack.enter_context(self.file.open())
                )
                how = {"engine": "h5netcdf", "group": self.path, "phony_dims": "sort"}
            plain = {"cache": False, "decode_cf": False, "drop_variables": self.dropped}
            yield stack.enter_context(xr.open_dataset(target, **plain, **how))


@dataclass(frozen=True, repr=False, kw_only=True)
class _Variable(StoredArray):
    group: _Group

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        with self.group.open() as dataset:
            return dataset.variables[self.name][key].values


def open_netcdf(
    format_: str,
    files: list[Location],
    contents: list[list[StoredArray]],
    options: Options,
    temp: TempFolder,
) -> OpenedInput:
    """Open files, given the arrays in each. Those of classic NetCDF are not known yet."""
    options.allow_only(
        "a raster, whose labels carry its coordinates", "variable", "feature_dim", "na_values"
    )
    xr = needs("xarray", "raster", files[0])
    if format_ == "netcdf3":  # SciPy reads it in parts only from a local file
        files = [file if file.is_local else temp.copy_of(file, local=True) for file in files]
    path, variable = _split(files[0], options.variable, [array.name for array in contents[0]])
    groups = [_Group(file, format_, path) for file in files]
    opened = [_lazy(group, arrays, options) for group, arrays in zip(groups, contents, strict=True)]
    try:
        same = {"data_vars": "minimal", "coords": "minimal", "compat": "equals", "join": "exact"}
        dataset = (
            xr.combine_by_coords(opened, combine_attrs="drop_conflicts", **same)
            if opened[1:]
            else opened[0]
        )
    except ValueError as error:
        raise ValueError(
            f"{listing(files, 3)} do not join into one raster. They must hold different variables on one "
            f"grid, or the same variables on adjoining coordinates. xarray says: {error}"
        ) from None

    wanted, left_out, options = _variables(files[0], dataset, variable, options)
    for described in (dataset, *dataset.variables.values()):
        described.attrs = {
            name: value for name, value in described.attrs.items() if name not in _APPLIED
        }
    paths = [file.url for file in files]
    if len(wanted) > 1 or options.columns == tuple(wanted) or dataset[wanted[0]].ndim == 1:
        if options.feature_dim:
            choose = f", choose one of {listing(wanted)} with "
            raise refusal(
                f"{files[0]}: with ", Parameter("feature_dim"), choose, Parameter("variable"), "."
            )
        return OpenedInput(
            dataset[wanted], dataset[wanted], "raster", wanted, left_out, paths=paths
        )
    single = open_labelled(files[0], dataset[wanted[0]], options)
    return replace(single, left_out=left_out | single.left_out, array=wanted[0], paths=paths)


def open_labelled(file: Location, data: Any, options: Options) -> OpenedInput:
    """Find the feature dimensions of a DataArray, and choose among their labels."""
    try:
        axes = feature_axes(data.shape, data.dims, options.feature_dim, f"{file}: {data.name!r}")
    except ValueError as error:
        single = Parameter("columns", [data.name])
        raise refusal(error.args[0], " Or cluster its single values with ", single, ".") from None
    dim, *others = dims = [data.dims[axis] for axis in axes]
    if others:
        options.refuse_columns(f"{file}: with several feature dimensions")
        return OpenedInput(data, data, "raster", feature_dim=dims)
    labels = feature_names(data, dims) or [str(label) for label in data[dim].values]
    chosen = options.choose(labels, f"{file}: the dimension {dim!r}")
    if chosen != labels:
        data = data.isel({dim: [labels.index(name) for name in chosen]})
    left_out = dict.fromkeys(options.exclude, "excluded")
    return OpenedInput(
        data, data, "raster", chosen if dim in data.coords else None, left_out, feature_dim=dim
    )


def _split(file: Location, variable: str | None, names: list[str]) -> tuple[str | None, str | None]:
    """The group and the variable that a path such as "group/name" stands for."""
    groups = sorted({name.rpartition("/")[0] for name in names})
    if variable is None:
        if len(groups) > 1:
            raise refusal(
                f"{file}: this holds several groups: {listing(group or '/' for group in groups)}. "
                "Choose one, or an array in one, with ",
                Parameter("variable"),
                ".",
            )
        return "".join(groups) or None, None
    variable = variable.strip("/")
    if variable in groups:
        return variable or None, None
    if names and variable not in names:
        raise no_such_array(file, variable, names)
    group, _, name = variable.rpartition("/")
    return group or None, name


def _lazy(group: _Group, arrays: list[StoredArray], options: Options) -> Any:
    """The group as a Dataset of Dask arrays, cut alike along each dimension."""
    xr = needs("xarray", "raster", group.file)
    listed = {array.name.removeprefix(f"{group.path}/"): array for array in arrays}
    with group.open() as raw:
        # Without decode_timedelta=False, a feature measured in "days" would not be a number.
        dataset = xr.decode_cf(raw.copy(), decode_times=False, decode_timedelta=False)
        # Times in a calendar that xarray cannot decode stay numbers, which serve as well for coordinates.
        with suppress(ValueError, ImportError):
            dataset = xr.decode_cf(dataset, mask_and_scale=False, decode_timedelta=False)
        stored = {
            name: _stored(group, raw, name, listed.get(name))
            for name, variable in dataset.variables.items()
            if variable.ndim and name not in dataset.indexes and kind(variable.dtype) == "number"
        }
        sizes: dict[str, int] = {}
        for name in sorted(stored, key=lambda name: -math.prod(stored[name].shape)):
            dims, whole = dataset[name].dims, []
            with suppress(ValueError):  # its features are not along a dimension
                whole = feature_axes(stored[name].shape, dims, options.feature_dim, name)
            n_alike = sum(other.dims == dims for other in dataset.data_vars.values())
            sizes = (
                dict(zip(dims, chunk_shape(stored[name], whole, max(n_alike, 1)), strict=True))
                | sizes
            )

        def detached(name: str) -> Any:
            variable = dataset.variables[name]
            if name in stored:
                marks = na_numbers(options) if name in dataset.data_vars else []
                chunks = [sizes[dim] for dim in variable.dims]
                return variable.dims, stored[name].lazy(chunks, marks), variable.attrs
            if name in dataset.data_vars and variable.ndim:
                # Text and dates are never features, so their type is all that is needed of them.
                return variable.dims, np.broadcast_to(np.zeros((), variable.dtype), variable.shape)
            return variable.dims, np.array(variable.values), variable.attrs

        # A variable with no dimensions describes the grid, like a map projection, and goes with the labels.
        coords = [*dataset.coords, *(name for name in dataset.data_vars if not dataset[name].ndim)]
        # A Zarr store lists its variables in no fixed order.
        names = sorted(dataset.data_vars) if group.format == "zarr" else dataset.data_vars
        features = {name: detached(name) for name in names if name not in coords}
        return xr.Dataset(features, {name: detached(name) for name in coords}, dataset.attrs)


def _stored(group: _Group, raw: Any, name: str, listed: StoredArray | None) -> StoredArray:
    """A variable's stored values, with the marks that apply to them."""
    variable = raw.variables[name]
    marks = [*nodata.file_marks(raw.attrs), *(listed.marks if listed else ())]
    if group.format == "zarr" and listed:
        # A Zarr store holds nothing open, and finding its variables again would take many requests.
        return replace(listed, marks=marks)
    attrs = {key: variable.attrs[key] for key in nodata.ATTRIBUTES if key in variable.attrs}
    alone = replace(group, dropped=tuple(other for other in raw.variables if other != name))
    if (
        variable.dtype.itemsize == 1
    ):  # HDF5 repeats NetCDF's default fill, which does not hold for bytes
        marks = nodata.file_marks(raw.attrs)
    marks += nodata.netcdf_fill(variable.dtype, attrs)
    if listed and listed.shape == variable.shape:  # h5py opens a file much sooner than xarray does
        return replace(listed, attrs=attrs, marks=marks)
    blocks = variable.encoding.get("chunksizes")
    return _Variable(
        group.file, name, variable.shape, variable.dtype, blocks, attrs, marks, group=alone
    )


def _variables(
    file: Location, dataset: Any, variable: str | None, options: Options
) -> tuple[list[str], dict[str, str], Options]:
    """The variables that hold the features, the reason for each other one, and the options that remain."""
    names = list(dataset.data_vars)
    numeric = [name for name in names if kind(dataset[name].dtype) == "number"]
    excluded = dict.fromkeys((name for name in options.exclude if name in names), "excluded")
    reasons = {name: kind(dataset[name].dtype) for name in names if name not in numeric}
    reasons |= auxiliary_variables(dataset) | excluded
    eligible = [name for name in names if name not in reasons]
    options = replace(
        options, exclude=tuple(name for name in options.exclude if name not in excluded)
    )
    if variable is not None or (options.columns and set(options.columns) & set(names)):
        wanted = (
            [variable]
            if variable
            else [name for name in options.columns or () if name not in excluded]
        )
        if (unfit := [name for name in wanted if name not in numeric]) or not wanted:
            raise ValueError(
                f"{file}: no variable of numbers is called {listing(unfit)}. There are {listing(numeric)}."
            )
        options, left_out = options if variable else replace(options, columns=tuple(wanted)), {}
    elif not eligible:
        others = ", ".join(f"{listing([name])} ({why})" for name, why in reasons.items()) or "none"
        raise ValueError(f"{file}: no variable of numbers to cluster. Left out: {others}.")
    else:
        eligible = [
            name for name in eligible if set(options.feature_dim) <= set(dataset[name].dims)
        ] or eligible
        most = max(dataset[name].ndim for name in eligible)
        wanted = [name for name in eligible if dataset[name].ndim == most]
        left_out = {
            name: reasons.get(name, "other dimensions") for name in names if name not in wanted
        }
    if len(wanted) > 1 or options.columns == tuple(wanted):
        options.choose(numeric, f"{file}: the list of variables")
    if len({frozenset(dataset[name].dims) for name in wanted}) > 1:
        shapes = listing(f"{name}({', '.join(dataset[name].dims)})" for name in wanted)
        problem = f"{file}: the variables lie on different dimensions: {shapes}. Name some that share theirs with "
        raise refusal(
            problem, Parameter("columns"), ", or choose one with ", Parameter("variable"), "."
        )
    if not dataset[wanted[0]].size:
        raise ValueError(f"{file}: no rows of data.")
    return wanted, {} if options.columns else left_out, options
