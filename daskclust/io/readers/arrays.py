"""Choose the features among plain arrays: a matrix, columns side by side, or a raster."""

from dataclasses import replace

import dask.array as da
import numpy as np

from daskclust.common.messages import Parameter
from daskclust.io.dimensions import feature_axes
from daskclust.io.readers.lazy_array import (
    StoredArray,
    chunk_shape,
    kind,
    na_numbers,
    no_such_array,
)
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options, listing, needs, refusal


def open_arrays(files: list[list[StoredArray]], options: Options) -> OpenedInput:
    """Open the arrays of each file, and put the files' rows one after another."""
    chosen = [_choose(arrays, options) for arrays in files]
    first = chosen[0][0]
    unused = (
        []
        if options.variable
        else [a for a in files[0] if not any(a is used for used in chosen[0])]
    )
    others = {array.name: "other array" for array in unused}
    if (
        first.dtype.names
        or len(chosen[0]) > 1
        or (first.ndim == 1 and first.name and options.columns)
    ):
        from daskclust.io.readers.structured import open_structured

        opened = open_structured(chosen, options)
        name = first.name if first.dtype.names else None
        return replace(opened, left_out=opened.left_out | others, array=name or None)

    options.allow_only(
        "a plain array, whose rows are known by position", "variable", "feature_dim", "na_values"
    )
    arrays = [array for array, *_ in chosen]
    for array in arrays:
        if kind(array.dtype) != "number":
            raise ValueError(f"{array.file}: this holds {kind(array.dtype)} values, not numbers.")
        if not array.ndim:
            raise ValueError(f"{array.file}: this holds one value, not rows.")
    if not (arrays := [array for array in arrays if all(array.shape)]):
        raise ValueError(f"{first.file}: no rows of data.")
    opened = _raster(arrays, options) if first.ndim > 2 else _matrix(arrays, options)
    return replace(opened, left_out=opened.left_out | others, array=first.name or None)


def _choose(arrays: list[StoredArray], options: Options) -> list[StoredArray]:
    """One array, or several of one dimension that are a table's columns."""
    file, names = arrays[0].file, [array.name for array in arrays]
    if options.variable is not None:
        if not arrays[0].name:
            raise refusal(
                f"{file}: this holds a single array, so leave out ", Parameter("variable"), "."
            )
        wanted = options.variable.strip("/")
        arrays = [
            array for array in arrays if array.name == wanted or array.name.startswith(f"{wanted}/")
        ]
        if not arrays:
            raise no_such_array(file, wanted, names)
    if len(arrays) == 1:
        return arrays
    vectors = [array for array in arrays if array.ndim == 1 and not array.dtype.names]
    tables = [
        array
        for array in arrays
        if array.dtype.names or (array.ndim > 1 and kind(array.dtype) == "number")
    ]
    if options.columns and set(options.columns) <= {
        array.name.rsplit("/", 1)[-1] for array in vectors
    }:
        return vectors
    # A sparse matrix is stored as several vectors, and may well be the data that is meant.
    if not any(array.name.endswith("indptr") for array in vectors):
        if len(tables) == 1:
            return tables
        if vectors and not tables:
            return vectors
    raise refusal(
        f"{file}: this holds several arrays: {listing(names)}. Choose one with ",
        Parameter("variable"),
        ".",
    )


def _matrix(arrays: list[StoredArray], options: Options) -> OpenedInput:
    first = arrays[0]
    if first.ndim == 1 and not options.feature_dim:
        data = _joined(arrays, 0, [], options)[:, None]
    else:
        # Unlike a labelled array of two dimensions, which may be a map, a plain one is a table.
        given = options.feature_dim or ["0" if first.transposed else "1"]
        (axis,) = feature_axes(first.shape, first.dims, given, f"{first.file}: the array")
        data = _joined(arrays, 1 - axis, [axis], options).transpose(1 - axis, axis)
    data, columns, left_out = _pick(data, 1, first, options)
    return OpenedInput(data, data, "vectors", columns, left_out, n_rows=len(data))


def _raster(arrays: list[StoredArray], options: Options) -> OpenedInput:
    first = arrays[0]
    xr = needs("xarray", "raster", first.file)
    axes = feature_axes(first.shape, first.dims, options.feature_dim, f"{first.file}: the array")
    if 0 in axes and len(arrays) > 1:
        raise ValueError(
            f"{first.file}: rasters with their features first cannot be joined. Give one at a time."
        )
    dims = list(first.dims) or [f"dim_{i}" for i in range(first.ndim)]
    if len(axes) == 1 and not first.dims:
        dims = [*dims[:-3], "y", "x"]
        dims.insert(axes[0], "band")
    if len(axes) > 1:
        options.refuse_columns(f"{first.file}: with several feature dimensions")
    values, columns, left_out = _pick(_joined(arrays, 0, axes, options), axes[0], first, options)
    data = xr.DataArray(values, {dims[axes[0]]: columns} if columns else None, dims)
    data.name = first.name.rsplit("/", 1)[-1] or None
    features = [dims[axis] for axis in axes]
    return OpenedInput(
        data, data, "raster", columns, left_out, feature_dim=features if axes[1:] else features[0]
    )


def _joined(arrays: list[StoredArray], along: int, whole: list[int], options: Options) -> da.Array:
    """The arrays one after another, in chunks that span the `whole` axes."""
    first = arrays[0]
    for array in arrays:
        if np.delete(array.shape, along).tolist() != np.delete(first.shape, along).tolist():
            raise ValueError(
                f"{array.file}: its shape {array.shape} does not continue the shape {first.shape} of {first.file}."
            )
    return da.concatenate(
        [a.lazy(chunk_shape(a, whole), na_numbers(options)) for a in arrays], along
    )


def _pick(
    data: da.Array, axis: int, array: StoredArray, options: Options
) -> tuple[da.Array, list[str] | None, dict[str, str]]:
    """Columns without names go by position, written 2 or, as in a text file with no header, x2."""
    if not (options.columns or options.exclude):
        return data, None, {}
    width = data.shape[axis]

    def positions(parameter: str) -> list[int]:
        names = getattr(options, parameter) or ()
        digits = [name.removeprefix("x") for name in names]
        if not all(text.isdecimal() and int(text) < width for text in digits):
            takes = f" takes positions from 0 to {width - 1}, not {listing(names)}."
            raise refusal(
                f"{array.file}: its columns have no names, so ", Parameter(parameter), takes
            )
        return [int(text) for text in digits]

    excluded = positions("exclude")
    if not (chosen := [j for j in positions("columns") or range(width) if j not in excluded]):
        raise refusal(f"{array.file}: no feature is left after ", Parameter("exclude"), ".")
    return (
        da.take(data, chosen, axis),
        [f"x{j}" for j in chosen],
        {f"x{j}": "excluded" for j in excluded},
    )
