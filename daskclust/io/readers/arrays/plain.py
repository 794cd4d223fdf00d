"""Open arrays that have no coordinates: as a matrix, as a raster, or as the columns of a table."""

from dataclasses import replace
from typing import NamedTuple

import dask.array as da
import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io.dimensions import feature_axes
from daskclust.io.locations import Location
from daskclust.io.readers.arrays.stored import (
    StoredArray,
    chunk_shape,
    kind_of,
    na_numbers,
    no_such_array,
)
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, needs
from daskclust.io.readers.wording import listing, refusal


class _Features(NamedTuple):
    """The chosen columns of an array. They have `names`, such as x2, only if the user chose."""

    values: da.Array
    names: list[str] | None
    left_out: dict[str, str]


def open_arrays(arrays_by_file: list[list[StoredArray]], options: Options) -> OpenedInput:
    """Choose among the arrays of each file, and put the files' rows one after another."""
    chosen_by_file = [_choose_arrays(arrays, options) for arrays in arrays_by_file]
    chosen = chosen_by_file[0]
    if _is_table(chosen, options):
        # This is imported late, because it loads Dask's DataFrames.
        from daskclust.io.readers.arrays.structured import open_structured

        opened = open_structured(chosen_by_file, options)
        name = chosen[0].name if chosen[0].dtype.names else ""
    else:
        opened = _open_numbers([arrays[0] for arrays in chosen_by_file], options)
        name = chosen[0].name

    left_out = dict(opened.left_out)
    if not options.variable:
        chosen_names = {array.name for array in chosen}
        for array in arrays_by_file[0]:
            if array.name not in chosen_names:
                left_out[array.name] = "other array"
    return replace(opened, left_out=left_out, array=name or None)


def _choose_arrays(arrays: list[StoredArray], options: Options) -> list[StoredArray]:
    """Return one of a file's arrays, or several of one dimension that are a table's columns."""
    candidates = arrays if options.variable is None else _arrays_under(options.variable, arrays)
    if len(candidates) == 1:
        return candidates
    columns = [array for array in candidates if _is_column(array)]
    if options.columns and set(options.columns) <= {array.short_name for array in columns}:
        return columns
    evident = _evident_data(candidates, columns)
    if not evident:
        raise refusal(
            f"{arrays[0].file}: this holds several arrays: "
            f"{listing(array.name for array in arrays)}. Choose one with ",
            Parameter("variable"),
            ".",
        )
    return evident


def _arrays_under(variable: str, arrays: list[StoredArray]) -> list[StoredArray]:
    """Return the array that `variable` names, or all those in the group that it names."""
    file = arrays[0].file
    if not arrays[0].name:
        problem = f"{file}: this holds a single array, so leave out "
        raise refusal(problem, Parameter("variable"), ".")
    path = variable.strip("/")
    matches = [array for array in arrays if array.name == path or array.name.startswith(f"{path}/")]
    if not matches:
        raise no_such_array(file, path, [array.name for array in arrays])
    return matches


def _evident_data(arrays: list[StoredArray], columns: list[StoredArray]) -> list[StoredArray]:
    """Return a file's only array of rows, or else its `columns`. In doubt, return nothing."""
    # A sparse matrix is stored as several columns, and may well be the data that is meant.
    if any(array.name.endswith("indptr") for array in columns):
        return []
    tables = [array for array in arrays if _holds_rows(array)]
    if len(tables) > 1:
        return []
    return tables or columns


def _is_column(array: StoredArray) -> bool:
    return array.ndim == 1 and not array.dtype.names


def _holds_rows(array: StoredArray) -> bool:
    is_numeric_matrix = array.ndim > 1 and kind_of(array.dtype) == "number"
    return is_numeric_matrix or bool(array.dtype.names)


def _is_table(chosen: list[StoredArray], options: Options) -> bool:
    """Tell whether the chosen arrays are columns that go by names."""
    first = chosen[0]
    if first.dtype.names or len(chosen) > 1:
        return True
    return first.ndim == 1 and bool(first.name and options.columns)


def _open_numbers(arrays: list[StoredArray], options: Options) -> OpenedInput:
    """Open one array of numbers from each file."""
    options.allow_only(
        "a plain array, whose rows are known by position", "variable", "feature_dim", "na_values"
    )
    for array in arrays:
        kind = kind_of(array.dtype)
        if kind != "number":
            raise ValueError(f"{array.file}: this holds {kind} values, not numbers.")
        if not array.ndim:
            raise ValueError(f"{array.file}: this holds one value, not rows.")
    filled = [array for array in arrays if 0 not in array.shape]
    if not filled:
        raise ValueError(f"{arrays[0].file}: no rows of data.")
    if arrays[0].ndim > 2:
        return _open_raster(filled, options)
    return _open_matrix(filled, options)


def _open_matrix(arrays: list[StoredArray], options: Options) -> OpenedInput:
    first = arrays[0]
    if first.ndim == 1 and not options.feature_dim:
        matrix = _joined(arrays, options, along=0, whole_axes=[])[:, None]
    else:
        # Unlike a labelled array of two dimensions, which may be a map, a plain one is a table.
        usual_axis = 0 if first.transposed else 1
        asked = options.feature_dim or usual_axis
        (feature_axis,) = feature_axes(first.shape, first.dims, asked, f"{first.file}: the array")
        row_axis = 1 - feature_axis
        joined = _joined(arrays, options, along=row_axis, whole_axes=[feature_axis])
        matrix = joined.transpose(row_axis, feature_axis)
    features = _choose_features(matrix, 1, first.file, options)
    return OpenedInput(
        data=features.values,
        with_keys=features.values,
        kind="vectors",
        columns=features.names,
        left_out=features.left_out,
        n_rows=len(features.values),
    )


def _open_raster(arrays: list[StoredArray], options: Options) -> OpenedInput:
    first = arrays[0]
    xr = needs("xarray", "raster", first.file)
    axes = feature_axes(first.shape, first.dims, options.feature_dim, f"{first.file}: the array")
    if 0 in axes and len(arrays) > 1:
        raise ValueError(
            f"{first.file}: rasters with their features first cannot be joined. Give one at a time."
        )
    if len(axes) > 1:
        options.refuse_columns(f"{first.file}: with several feature dimensions")
    joined = _joined(arrays, options, along=0, whole_axes=axes)
    features = _choose_features(joined, axes[0], first.file, options)

    dims = _raster_dims(first, axes)
    feature_dims = [dims[axis] for axis in axes]
    coords = {feature_dims[0]: features.names} if features.names else None
    data = xr.DataArray(features.values, coords, dims)
    data.name = first.short_name or None
    return OpenedInput(
        data=data,
        with_keys=data,
        kind="raster",
        columns=features.names,
        left_out=features.left_out,
        feature_dim=feature_dims if len(axes) > 1 else feature_dims[0],
    )


def _raster_dims(array: StoredArray, axes: list[int]) -> list[str]:
    """Name the dimensions of a raster whose features lie along `axes`."""
    if array.dims:
        return list(array.dims)
    numbered = [f"dim_{axis}" for axis in range(array.ndim)]
    if len(axes) > 1:
        return numbered
    dims = [*numbered[:-3], "y", "x"]
    dims.insert(axes[0], "band")
    return dims


def _joined(
    arrays: list[StoredArray], options: Options, along: int, whole_axes: list[int]
) -> da.Array:
    """Put the arrays one after another along an axis, in chunks that span the `whole_axes`."""
    first = arrays[0]
    for array in arrays:
        if not np.array_equal(np.delete(array.shape, along), np.delete(first.shape, along)):
            raise ValueError(
                f"{array.file}: its shape {array.shape} does not continue the shape "
                f"{first.shape} of {first.file}."
            )
    marks = na_numbers(options)
    lazy_arrays = [array.lazy(chunk_shape(array, whole_axes), marks) for array in arrays]
    return da.concatenate(lazy_arrays, along)


def _choose_features(values: da.Array, axis: int, file: Location, options: Options) -> _Features:
    """Apply `columns` and `exclude` along an axis."""
    if not (options.columns or options.exclude):
        return _Features(values, names=None, left_out={})
    n_columns = values.shape[axis]
    excluded = _positions("exclude", options.exclude, n_columns, file)
    wanted = _positions("columns", options.columns or (), n_columns, file) or range(n_columns)
    chosen = [position for position in wanted if position not in excluded]
    if not chosen:
        raise refusal(f"{file}: no feature is left after ", Parameter("exclude"), ".")
    return _Features(
        values=da.take(values, chosen, axis),
        names=[f"x{position}" for position in chosen],
        left_out={f"x{position}": "excluded" for position in excluded},
    )


def _positions(parameter: str, names: tuple[str, ...], n_columns: int, file: Location) -> list[int]:
    """Read positions that are written as 2 or, like the columns of text with no header, as x2."""
    numbers = [name.removeprefix("x") for name in names]
    if not all(number.isdecimal() and int(number) < n_columns for number in numbers):
        raise refusal(
            f"{file}: its columns have no names, so ",
            Parameter(parameter),
            f" takes positions from 0 to {n_columns - 1}, not {listing(names)}.",
        )
    return [int(number) for number in numbers]
