"""Open NetCDF files and xarray's Zarr stores, whose arrays have named dimensions and coordinates."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.dimensions import FEATURE_DIMS, feature_names, usual_feature_dim
from daskclust.messages import Parameter
from daskclust.readers.lazy_array import StoredArray, chunk_shape, kind, needs
from daskclust.readers.locations import Location
from daskclust.readers.options import OpenedInput, Options, listing, refusal
from daskclust.readers.temp_folder import TempFolder
from daskclust.readers.zarr_hdf5 import zarr_store

# NetCDF fills what was never written with this value, and need not say so in an attribute.
_DEFAULT_FILL = 9.969209968386869e36


@dataclass(frozen=True, repr=False)
class _Group:
    """One group of a file, opened anew for each chunk: a mapped or cached file would grow in memory."""

    file: Location
    format: str
    path: str | None
    temp: TempFolder

    @contextmanager
    def open(self, drop: tuple[str, ...] = ()) -> Iterator[Any]:
        xr = needs("xarray", self.file)
        how: dict[str, Any]
        with self.file.naming_errors(), ExitStack() as stack:
            if self.format == "zarr":
                target = zarr_store(self.file)
                # A web server lists no folders, so there the store's own summary must serve.
                how = {"engine": "zarr", "group": self.path, "consolidated": self.file.is_web}
            elif self.format == "netcdf3":
                target, how = self.file.path, {"engine": "scipy"}
            else:
                needs("h5netcdf", self.file)
                target = self.file.path if self.file.is_local else stack.enter_context(self.file.open())
                how = {"engine": "h5netcdf", "group": self.path, "phony_dims": "sort"}
            # Without decode_timedelta=False, a feature measured in "days" would not be a number.
            how |= {"cache": False, "decode_times": False, "decode_timedelta": False, "drop_variables": drop}
            dataset = stack.enter_context(xr.open_dataset(target, **how))
            # Times in a calendar that xarray cannot decode stay numbers, which serve as well for coordinates.
            with suppress(ValueError, ImportError):
                dataset = xr.decode_cf(dataset, mask_and_scale=False, decode_timedelta=False)
            yield dataset


@dataclass(frozen=True, repr=False, kw_only=True)
class _Variable(StoredArray):
    group: _Group
    others: tuple[str, ...]
    # A Zarr store holds nothing open, and finding its variables again would take many requests.
    in_zarr: Any

    def _read(self, key: tuple[slice, ...]) -> np.ndarray:
        if self.in_zarr is not None:
            return self.in_zarr[key].values
        with self.group.open(self.others) as dataset:
            values = dataset.variables[self.name][key].values
        if values.dtype.kind == "f" and (unwritten := values == _DEFAULT_FILL).any():
            return np.where(unwritten, np.nan, values)
        return values


def open_netcdf(
    format_: str, files: list[Location], names: list[str], options: Options, temp: TempFolder
) -> OpenedInput:
    """Open files whose arrays, by their paths in the first file, are `names`."""
    options.allow_only("a raster, whose labels carry its coordinates", "variable", "feature_dim")
    xr = needs("xarray", files[0])
    if format_ == "netcdf3":
        files = [_on_disk(file, temp) for file in files]
    path, variable = _split(files[0], options.variable, names)
    opened = [_lazy(_Group(file, format_, path, temp), options.feature_dim) for file in files]
    try:
        dataset = (
            opened[0]
            if len(opened) == 1
            else xr.combine_by_coords(
                opened,
                data_vars="minimal",
                coords="minimal",
                compat="equals",
                join="exact",
                combine_attrs="drop_conflicts",
            )
        )
    except ValueError as error:
        raise ValueError(
            f"{listing(files, 3)} do not join into one raster. They must hold different variables on one "
            f"grid, or the same variables on adjoining coordinates. xarray says: {error}"
        ) from None

    wanted, left_out = _variables(files[0], dataset, variable, options)
    paths = [file.url for file in files]
    if len(wanted) > 1 or options.columns == tuple(wanted) or dataset[wanted[0]].ndim == 1:
        if options.feature_dim is not None:
            raise refusal(
                f"{files[0]}: with ",
                Parameter("feature_dim"),
                f", choose one of {listing(wanted)} with ",
                Parameter("variable"),
                ".",
            )
        data = dataset[wanted]
        return OpenedInput(data, data, wanted, left_out, paths=paths)

    data = dataset[wanted[0]]
    dim = _feature_dim(files[0], data, options.feature_dim)
    labels = feature_names(data, dim) or [str(label) for label in data[dim].values]
    if options.columns:
        if absent := [name for name in options.columns if name not in labels]:
            raise refusal(
                f"{files[0]}: ",
                Parameter("columns"),
                f" or the model asks for {listing(absent)}, "
                f"but the dimension {dim!r} of {wanted[0]!r} has {listing(labels)}.",
            )
        data = data.isel({dim: [labels.index(name) for name in options.columns]})
    columns = list(options.columns or labels) if dim in data.coords else None
    return OpenedInput(data, data, columns, left_out, dim, paths)


def _on_disk(file: Location, temp: TempFolder) -> Location:
    """SciPy reads classic NetCDF in parts only from a local file."""
    if file.is_local:
        return file
    copy = temp.new_file(".nc")
    if not copy.is_local:
        raise refusal(
            f"{file}: classic NetCDF must be copied to a disk. Give ", Parameter("temp_dir"), " a folder."
        )
    with file.open() as remote, copy.open("wb") as local:
        shutil.copyfileobj(remote, local, 2**23)
    return copy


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
        raise refusal(
            f"{file}: ",
            Parameter("variable"),
            f" names no array here: {variable!r}. There are {listing(names)}.",
        )
    group, _, name = variable.rpartition("/")
    return group or None, name


def _lazy(group: _Group, feature_dim: str | None) -> Any:
    """The group as a Dataset of Dask arrays, cut alike along each dimension."""
    xr = needs("xarray", group.file)
    with group.open() as dataset:
        stored = {
            name: _Variable(
                group.file,
                name,
                variable.shape,
                variable.dtype,
                variable.encoding.get("chunks") or variable.encoding.get("chunksizes"),
                group=group,
                in_zarr=variable if group.format == "zarr" else None,
                others=tuple(other for other in dataset.variables if other != name),
            )
            for name, variable in dataset.variables.items()
            if variable.ndim and name not in dataset.indexes and kind(variable.dtype) == "number"
        }
        sizes: dict[str, int] = {}
        for name in sorted(stored, key=lambda name: -math.prod(stored[name].shape)):
            dims = dataset[name].dims
            whole = [i for i, dim in enumerate(dims) if dim == feature_dim or dim.lower() in FEATURE_DIMS]
            n_alike = sum(other.dims == dims for other in dataset.data_vars.values())
            sizes = dict(zip(dims, chunk_shape(stored[name], whole, max(n_alike, 1)), strict=True)) | sizes

        def detached(name: str) -> Any:
            variable = dataset.variables[name]
            if name in stored:
                return variable.dims, stored[name].lazy([sizes[dim] for dim in variable.dims]), variable.attrs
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


def _variables(
    file: Location, dataset: Any, variable: str | None, options: Options
) -> tuple[list[str], dict[str, str]]:
    """The variables that hold the features, and the reason for each other one."""
    names = list(dataset.data_vars)
    reasons = {name: kind(dataset[name].dtype) for name in names}
    reasons |= {
        c.attrs["bounds"]: "bounds" for c in dataset.coords.values() if c.attrs.get("bounds") in names
    }
    numeric = [name for name in names if reasons[name] == "number"]
    if variable is not None or (options.columns and set(options.columns) & set(names)):
        wanted, left_out = [variable] if variable else list(options.columns or ()), {}
        if unfit := [name for name in wanted if name not in numeric]:
            raise ValueError(
                f"{file}: no variable of numbers is called {listing(unfit)}. There are {listing(numeric)}."
            )
    elif not numeric:
        raise ValueError(f"{file}: no variable of numbers to cluster among {listing(dataset.variables)}.")
    else:
        eligible = [name for name in numeric if options.feature_dim in dataset[name].dims] or numeric
        most = max(dataset[name].ndim for name in eligible)
        wanted = [name for name in eligible if dataset[name].ndim == most]
        left_out = {n: "other dimensions" if n in numeric else reasons[n] for n in names if n not in wanted}
        if options.columns and len(wanted) > 1:
            raise ValueError(
                f"{file}: no variable is called {listing(options.columns)}. There are {listing(numeric)}."
            )
    if len({frozenset(dataset[name].dims) for name in wanted}) > 1:
        shapes = listing(f"{name}({', '.join(dataset[name].dims)})" for name in wanted)
        raise refusal(
            f"{file}: the variables lie on different dimensions: {shapes}. Name some that share theirs with ",
            Parameter("columns"),
            ", or choose one with ",
            Parameter("variable"),
            ".",
        )
    if not dataset[wanted[0]].size:
        raise ValueError(f"{file}: no rows of data.")
    return wanted, {} if options.columns else left_out


def _feature_dim(file: Location, array: Any, given: str | None) -> str:
    if given in array.dims:
        return str(given)
    if given is None and (usual := usual_feature_dim(array)):
        return str(usual)
    problem = "" if given is None else f", and none is {given!r}"
    raise refusal(
        f"{file}: {array.name!r} has the dimensions {listing(array.dims)}{problem}. Name the one that holds "
        "the features with ",
        Parameter("feature_dim"),
        ", or cluster its single values with ",
        Parameter("columns", [array.name]),
        ".",
    )
