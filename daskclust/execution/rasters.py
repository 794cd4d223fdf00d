"""xarray objects as rows: each pixel is a row, and each band or variable a column."""

from typing import Any

import xarray as xr

from daskclust.dimensions import feature_names, usual_feature_dim
from daskclust.execution.sources import DaskArray, Output


class Raster(DaskArray):
    """A DataArray whose features lie along one dimension, or a Dataset whose variables are the features."""

    def __init__(self, data: Any, feature_dim: str | None, select: list[str] | None) -> None:
        self.lazy = bool(
            data.chunks if isinstance(data, xr.DataArray) else any(v.chunks for v in data.values())
        )
        stacked = _stack(data, feature_dim, select) if isinstance(data, xr.Dataset) else _masked(data)
        dim = "variable" if isinstance(data, xr.Dataset) else _find(stacked, feature_dim or _marked(data))
        self.names = names = feature_names(stacked, dim)
        if names and select and names != select and set(select) <= set(names):
            stacked, self.names = stacked.isel({dim: [names.index(name) for name in select]}), select
        elif names and select and stacked[dim].dtype.kind in "iuf" and not set(select) & set(names):
            # Other years, or bands that the model knows by name: only position can match them.
            self.names = None
        stacked = stacked.transpose(..., dim)
        self.like = stacked.isel({dim: 0}, drop=True)
        super().__init__(stacked.data)

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        values = super().apply(output)
        values = values if self.lazy else values.compute()
        dims, coords = (*self.like.dims, *["cluster"] * len(output.width)), self.like.coords
        if output.dtype.names:
            return xr.Dataset({field: (dims, values[field]) for field in output.dtype.names}, coords)
        return xr.DataArray(values, coords, dims, name=output.name)


def _masked(array: Any) -> Any:
    """Chunk the array, and turn the value that it declares to mean no data into NaN."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"The variable {array.name!r} holds {array.dtype}, not numbers. Leave it out.")
    fills = [array.attrs[name] for name in ("_FillValue", "missing_value", "nodata") if name in array.attrs]
    array = array if array.chunks else array.chunk("auto")
    for fill in fills:
        array = array.where(~array.isin(fill))
    return array


def _stack(data: Any, feature_dim: str | None, select: list[str] | None) -> Any:
    if feature_dim is not None:
        raise ValueError(
            "A Dataset's features are its variables. Leave out feature_dim, or pass one variable."
        )
    # A variable with no dimensions, such as a map projection, describes the raster and is not a feature.
    names = [name for name, variable in data.items() if variable.ndim]
    names = select if select is not None and set(select) <= set(names) else names
    shapes = {name: set(data[name].dims) for name in names}
    if not names or any(dims != shapes[names[0]] for dims in shapes.values()):
        raise ValueError(
            f"The variables must share their dimensions, but have {shapes}. Select some that do."
        )
    return xr.Dataset({name: _masked(data[name]) for name in names}).to_dataarray("variable")


def _marked(array: Any) -> str | None:
    """The dimension that `read` was told, or found, to hold the features."""
    return dim if (dim := array.attrs.get("feature_dim")) in array.dims else None


def _find(array: Any, feature_dim: str | None) -> Any:
    dim = usual_feature_dim(array) if feature_dim is None else feature_dim
    if array.ndim > 1 and dim in array.dims:
        return dim
    raise ValueError(
        f"Set feature_dim to the dimension that holds the features, one of {array.dims}. "
        'For a single band, add one with expand_dims("band").'
    )
