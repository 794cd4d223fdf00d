"""Find the features of one labelled array: the labels along its feature dimension."""

from __future__ import annotations

from typing import TYPE_CHECKING

from daskclust.common.messages import Parameter
from daskclust.io.dimensions import feature_axes, feature_names
from daskclust.io.locations import Location
from daskclust.io.readers.opened import OpenedInput
from daskclust.io.readers.options import Options
from daskclust.io.readers.wording import refusal

if TYPE_CHECKING:
    import xarray as xr


def open_labelled(file: Location, data: xr.DataArray, options: Options) -> OpenedInput:
    """Find the feature dimensions of a DataArray, and choose among their labels."""
    dims = _feature_dims(file, data, options)
    if len(dims) > 1:
        options.refuse_columns(f"{file}: with several feature dimensions")
        return OpenedInput(data=data, with_keys=data, kind="raster", feature_dim=dims)
    (dim,) = dims
    labels = feature_names(data, dims) or [str(label) for label in data[dim].values]
    chosen = options.choose(labels, f"{file}: the dimension {dim!r}")
    if chosen != labels:
        data = data.isel({dim: [labels.index(label) for label in chosen]})
    return OpenedInput(
        data=data,
        with_keys=data,
        kind="raster",
        columns=chosen if dim in data.coords else None,
        left_out=dict.fromkeys(options.exclude, "excluded"),
        feature_dim=dim,
    )


def _feature_dims(file: Location, data: xr.DataArray, options: Options) -> list[str]:
    try:
        axes = feature_axes(data.shape, data.dims, options.feature_dim, f"{file}: {data.name!r}")
    except ValueError as error:
        raise refusal(
            error.args[0],
            " Or cluster its single values with ",
            Parameter("columns", [data.name]),
            ".",
        ) from None
    return [str(data.dims[axis]) for axis in axes]
