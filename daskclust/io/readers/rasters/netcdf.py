"""Open NetCDF files and xarray's Zarr stores, whose arrays have dimensions and coordinates."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

from daskclust.common.messages import Parameter
from daskclust.io import nodata
from daskclust.io.locations import Location
from daskclust.io.readers.arrays.stored import StoredArray, no_such_array
from daskclust.io.readers.formats import InputFiles
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, needs
from daskclust.io.readers.rasters.labelled import open_labelled
from daskclust.io.readers.rasters.netcdf_groups import Group, lazy_dataset
from daskclust.io.readers.rasters.netcdf_variables import VariableChoice, choose_variables
from daskclust.io.readers.wording import listing, refusal

if TYPE_CHECKING:
    import xarray as xr

# These attributes are acted on here, and must not be acted on again when an estimator gets them.
_APPLIED_ATTRIBUTES = (*nodata.ATTRIBUTES, "flag_values", "flag_masks", "ancillary_variables")


class _Target(NamedTuple):
    """The group to open, or None for the top, and the one variable to read, or None for any."""

    group: str | None
    variable: str | None


def open_classic_netcdf(inputs: InputFiles, options: Options) -> OpenedInput:
    """Open files of classic NetCDF. Only xarray can list their arrays."""
    return open_datasets(inputs, [[] for _ in inputs.files], options)


def open_datasets(
    inputs: InputFiles, arrays_by_file: list[list[StoredArray]], options: Options
) -> OpenedInput:
    """Open files as one raster, given the arrays that zarr or h5py has listed in each."""
    options.allow_only(
        "a raster, whose labels carry its coordinates", "variable", "feature_dim", "na_values"
    )
    files = inputs.files
    needs("xarray", "raster", files[0])
    if inputs.format == "netcdf3":
        # SciPy reads this format in parts only from a local file.
        files = [file if file.is_local else inputs.temp.copy_of(file, local=True) for file in files]
    array_names = [array.name for array in arrays_by_file[0]]
    target = _find_target(files[0], options.variable, array_names)
    datasets = [
        lazy_dataset(Group(file, inputs.format, target.group), arrays, options)
        for file, arrays in zip(files, arrays_by_file, strict=True)
    ]
    dataset = _joined(datasets, files)
    choice = choose_variables(files[0], dataset, target.variable, options)
    _drop_applied_attributes(dataset)
    if choice.are_features:
        opened = _open_variables(files[0], dataset, choice)
    else:
        (name,) = choice.names
        opened = open_labelled(files[0], dataset[name], choice.options)
        opened = replace(opened, left_out=choice.left_out | opened.left_out, array=name)
    return replace(opened, paths=[file.url for file in files])


def _find_target(file: Location, variable: str | None, array_names: list[str]) -> _Target:
    """Return what a path such as "group/name" stands for, in a file with these arrays."""
    groups = sorted({name.rpartition("/")[0] for name in array_names})
    if variable is None:
        return _Target(_only_group(file, groups), variable=None)
    path = variable.strip("/")
    if path in groups:
        return _Target(path or None, variable=None)
    if array_names and path not in array_names:
        raise no_such_array(file, path, array_names)
    group, _, name = path.rpartition("/")
    return _Target(group or None, name)


def _only_group(file: Location, groups: list[str]) -> str | None:
    if len(groups) > 1:
        raise refusal(
            f"{file}: this holds several groups: {listing(group or '/' for group in groups)}. "
            "Choose one, or an array in one, with ",
            Parameter("variable"),
            ".",
        )
    if groups and groups[0]:
        return groups[0]
    return None


def _joined(datasets: list[xr.Dataset], files: list[Location]) -> xr.Dataset:
    import xarray as xr

    if len(datasets) == 1:
        return datasets[0]
    try:
        joined = xr.combine_by_coords(
            datasets,
            data_vars="minimal",
            coords="minimal",
            compat="equals",
            join="exact",
            combine_attrs="drop_conflicts",
        )
    except ValueError as error:
        raise ValueError(
            f"{listing(files, 3)} do not join into one raster. They must hold different variables "
            f"on one grid, or the same variables on adjoining coordinates. xarray says: {error}"
        ) from None
    return cast(xr.Dataset, joined)


def _drop_applied_attributes(dataset: xr.Dataset) -> None:
    all_attrs = [dataset.attrs, *(variable.attrs for variable in dataset.variables.values())]
    for attrs in all_attrs:
        for name in _APPLIED_ATTRIBUTES:
            attrs.pop(name, None)


def _open_variables(file: Location, dataset: xr.Dataset, choice: VariableChoice) -> OpenedInput:
    """Open a raster whose features are whole variables."""
    if choice.options.feature_dim:
        raise refusal(
            f"{file}: with ",
            Parameter("feature_dim"),
            f", choose one of {listing(choice.names)} with ",
            Parameter("variable"),
            ".",
        )
    data = dataset[choice.names]
    return OpenedInput(
        data=data, with_keys=data, kind="raster", columns=choice.names, left_out=choice.left_out
    )
