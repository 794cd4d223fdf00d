"""Choose the features among plain arrays: a matrix, columns side by side, or a raster."""

from collections.abc import Sequence
from dataclasses import replace

import dask.array as da

from daskclust.dimensions import FEATURE_DIMS
from daskclust.messages import Parameter
from daskclust.readers.lazy_array import StoredArray, chunk_shape, kind, needs, unpack
from daskclust.readers.options import OpenedInput, Options, listing, refusal


def open_arrays(files: list[list[StoredArray]], options: Options) -> OpenedInput:
    """Open the arrays of each file, and put the files' rows one after another."""
    chosen = [_choose(arrays, options) for arrays in files]
    first = chosen[0][0]
    if first.dtype.names or len(chosen[0]) > 1 or (first.ndim == 1 and first.name and options.columns):
        from daskclust.readers.structured import open_structured

        return open_structured(chosen, options)

    arrays = [array for array, *_ in chosen]
    for array in arrays:
        if kind(array.dtype) != "number":
            raise ValueError(f"{array.file}: this holds {kind(array.dtype)} values, not numbers.")
        if not array.ndim:
            raise ValueError(f"{array.file}: this holds one value, not rows.")
        if array.shape[1:] != first.shape[1:]:
            raise ValueError(
                f"{array.file}: its shape {array.shape} does not continue "
                f"the shape {first.shape} of {first.file}."
            )
    if not (arrays := [array for array in arrays if all(array.shape)]):
        raise ValueError(f"{first.file}: no rows of data.")
    named = options.variable is not None
    left_out = {} if named else {array.name: "other array" for array in files[0] if array is not first}
    return replace(
        _raster(arrays, options) if first.ndim > 2 else _matrix(arrays, options), left_out=left_out
    )


def _choose(arrays: list[StoredArray], options: Options) -> list[StoredArray]:
    """One array, or several of one dimension that are a table's columns."""
    file, names = arrays[0].file, listing(array.name for array in arrays)
    if options.variable is not None:
        if not arrays[0].name:
            raise refusal(f"{file}: this holds a single array, so leave out ", Parameter("variable"), ".")
        wanted = options.variable.strip("/")
        inside = [array for array in arrays if array.name == wanted or array.name.startswith(f"{wanted}/")]
        if not inside:
            raise refusal(
                f"{file}: ", Parameter("variable"), f" names no array here: {wanted!r}. There are {names}."
            )
        arrays = inside
    if len(arrays) == 1:
        return arrays
    vectors = [array for array in arrays if array.ndim == 1 and not array.dtype.names]
    tables = [
        array for array in arrays if array.dtype.names or (array.ndim > 1 and kind(array.dtype) == "number")
    ]
    if options.columns and set(options.columns) <= {array.name.rsplit("/", 1)[-1] for array in vectors}:
        return vectors
    if len(tables) == 1:
        return tables
    if vectors and not tables:
        return vectors
    raise refusal(f"{file}: this holds several arrays: {names}. Choose one with ", Parameter("variable"), ".")


def _matrix(arrays: list[StoredArray], options: Options) -> OpenedInput:
    options.allow_only("a plain array, whose rows are known by their position", "variable", "feature_dim")
    first = arrays[0]
    axis = (
        1 if options.feature_dim is None else _axis(first, options.feature_dim, first.attrs.get("dims", ()))
    )
    parts = [unpack(array.lazy(chunk_shape(array, [axis])), array) for array in arrays]
    parts = [part[:, None] if part.ndim == 1 else part.T if axis == 0 else part for part in parts]
    data = da.concatenate(parts)
    data, columns = _pick(data, 1, first, options.columns)
    return OpenedInput(data, data, columns)


def _raster(arrays: list[StoredArray], options: Options) -> OpenedInput:
    options.allow_only("a raster", "variable", "feature_dim")
    first = arrays[0]
    xr = needs("xarray", first.file)
    dims = list(first.attrs.get("dims", ()))
    known = [axis for axis, dim in enumerate(dims) if dim.lower() in FEATURE_DIMS]
    shortest = [axis for axis, length in enumerate(first.shape) if length == min(first.shape)]
    if options.feature_dim is not None:
        axis = _axis(first, options.feature_dim, dims)
    elif len(known) == 1:
        axis = known[0]
    elif not known and shortest in ([0], [first.ndim - 1]):
        axis = shortest[0]
    else:
        raise refusal(
            f"{first.file}: which axis of the shape {first.shape} holds the features? Give its number with ",
            Parameter("feature_dim"),
            ": 0 is the first and -1 the last.",
        )
    if axis == 0 and len(arrays) > 1:
        raise ValueError(
            f"{first.file}: rasters with their features first cannot be joined. Give one at a time."
        )
    if not dims:
        dims = [*(f"dim_{i}" for i in range(first.ndim - 3)), "y", "x"]
        dims.insert(axis, "band")
    values = da.concatenate([unpack(a.lazy(chunk_shape(a, [axis])), a) for a in arrays])
    values, columns = _pick(values, axis, first, options.columns)
    data = xr.DataArray(values, dims=dims)
    data.name = first.name.rsplit("/", 1)[-1] or None
    return OpenedInput(data, data, columns, feature_dim=dims[axis])


def _axis(array: StoredArray, feature_dim: str, dims: Sequence[str]) -> int:
    if feature_dim in dims:
        return dims.index(feature_dim)
    if array.ndim > 1 and feature_dim in map(str, range(-array.ndim, array.ndim)):
        return int(feature_dim) % array.ndim
    raise refusal(
        f"{array.file}: ",
        Parameter("feature_dim"),
        f" must be the number of an axis of the shape {array.shape}"
        f"{f' or one of {listing(dims)}' if dims else ''}, not {feature_dim!r}.",
    )


def _pick(
    data: da.Array, axis: int, array: StoredArray, columns: Sequence[str] | None
) -> tuple[da.Array, list[str] | None]:
    """Columns without names go by position, written 2 or, as in a text file with no header, x2."""
    if not columns:
        return data, None
    digits, width = [name.removeprefix("x") for name in columns], data.shape[axis]
    if not all(text.isdecimal() and int(text) < width for text in digits):
        raise refusal(
            f"{array.file}: its columns have no names, so ",
            Parameter("columns"),
            f" takes positions from 0 to {width - 1}, not {listing(columns)}.",
        )
    positions = [int(text) for text in digits]
    return da.take(data, positions, axis), [f"x{position}" for position in positions]
