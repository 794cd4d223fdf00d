"""xarray objects as rows: each pixel is a row, and each band or variable a column."""

from typing import Any

import numpy as np
import xarray as xr

from daskclust.common.messages import Message, Parameter
from daskclust.execution.sources import DaskArray, Output
from daskclust.io import nodata
from daskclust.io.dimensions import as_list, auxiliary_variables, feature_axes, feature_names
from daskclust.maths.records import SKIPPED


class Raster(DaskArray):
    """A DataArray whose features lie along some dimensions, or a Dataset whose variables are the features."""

    kind = "raster"

    def __init__(self, data: Any, feature_dim: Any, select: list[str] | None) -> None:
        if isinstance(data, xr.Dataset):
            if feature_dim is not None:
                problem = "A Dataset's features are its variables. Pass one variable, or leave out "
                raise ValueError(Message(problem, Parameter("feature_dim"), "."))
            # A variable with no dimensions, such as a map projection, describes the raster.
            data = data.set_coords([name for name, variable in data.items() if not variable.ndim])
            variables, self.left_out = _variables(data, select)
            stacked = xr.Dataset({v.name: _decoded(v, data.attrs) for v in variables}).to_dataarray(
                "variable"
            )
            dims: list[Any] = ["variable"]
        else:
            variables, stacked = [data], _decoded(data, {})
            dims = _feature_dims(data, feature_dim)
        self.lazy = any(variable.chunks for variable in variables)
        self.like = stacked.isel(dict.fromkeys(dims, 0), drop=True)
        self.grid_mapping = (variables[0].encoding | variables[0].attrs).get("grid_mapping")

        values = stacked.transpose(..., *dims).data
        if len(dims) > 1:
            rows = dict.fromkeys(range(self.like.ndim), "auto")
            values = values.rechunk(rows | dict.fromkeys(range(len(rows), values.ndim), -1))
            values = values.reshape(*self.like.shape, -1)
        self.names = names = feature_names(stacked, dims)
        if names and select and names != select and set(select) <= set(names):
            positions = {name: position for position, name in enumerate(names)}
            values, self.names = values[..., [positions[name] for name in select]], select
        elif (
            names
            and select
            and stacked[dims[0]].dtype.kind in "iuf"
            and not set(select) & set(names)
        ):
            # Other years, or bands that the model knows by name: only position can match them.
            self.names = None
        super().__init__(values)

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> Any:
        values = super().apply(output)
        values = values if self.lazy else values.compute()
        dims, coords = (*self.like.dims, *["cluster"] * len(output.width)), self.like.coords
        if output.dtype.names:
            return xr.Dataset(
                {name: (dims, values[name], self._attrs(name)) for name in output.dtype.names},
                coords,
            )
        return xr.DataArray(values, coords, dims, output.name, self._attrs(output.name))

    def ranks(self, result: Any, first: int, n: int, name: str, dtype: Any) -> Any:
        values = super().ranks(result.data, first, n, name, dtype)
        return xr.DataArray(
            values, self.like.coords, (*self.like.dims, "rank"), name, self._attrs(name)
        )

    def _attrs(self, name: str) -> dict[str, Any]:
        """What a GIS needs to place a result on the map, and to leave its skipped pixels blank."""
        attrs: dict[str, Any] = {"_FillValue": np.int32(SKIPPED)} if name == "label" else {}
        if self.grid_mapping and self.grid_mapping.split(":")[0] in self.like.coords:
            attrs["grid_mapping"] = self.grid_mapping
        return attrs


def _decoded(array: Any, file_attrs: dict[str, Any]) -> Any:
    """Chunk the array, and apply whatever marks and packing xarray has not applied."""
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"The variable {array.name!r} holds {array.dtype}, not numbers. Leave it out."
        )
    array = array if array.chunks else array.chunk("auto")
    # xarray moves each attribute that it has applied to the encoding.
    declared, marks = array.encoding | array.attrs, nodata.file_marks(file_attrs)
    stored = np.dtype(array.encoding.get("dtype", array.dtype))
    if "source" in array.encoding and not array.encoding.keys() & {"compressors", "rasterio_dtype"}:
        marks += nodata.netcdf_fill(
            stored, declared
        )  # from a file that is neither Zarr nor GeoTIFF
    applied = array.encoding.keys() - array.attrs.keys()
    declared = {
        name: value for name, value in declared.items() if name not in applied & set(nodata.MARKS)
    }
    if applied & {"scale_factor", "add_offset", "_Unsigned"} and stored.kind in "iuf":
        values, how = array.data, nodata.decoder(stored, declared, marks)
        meta = np.empty((0,) * array.ndim, np.result_type(array.dtype, np.float32))
        return array.copy(data=values.map_blocks(how.mask_decoded, meta=meta))
    return array.copy(data=nodata.decoded(array.data, nodata.decoder(array.dtype, declared, marks)))


def _variables(data: Any, select: list[str] | None) -> tuple[list[Any], dict[str, str]]:
    """The variables that are features, and the reason for each other one."""
    if select is not None and set(select) <= set(data):
        names, left_out = select, {}
    else:
        left_out = auxiliary_variables(data)
        names = [name for name in data if name not in left_out]
    shapes = {name: set(data[name].dims) for name in names}
    if not names or any(dims != shapes[names[0]] for dims in shapes.values()):
        raise ValueError(
            f"The variables must share their dimensions, but have {shapes}. Select some that do."
        )
    return [data[name] for name in names], left_out


def _feature_dims(array: Any, feature_dim: Any) -> list[Any]:
    marked = as_list(array.attrs.get("feature_dim"))  # by `read`
    if feature_dim is None and marked and set(marked) <= set(array.dims):
        feature_dim = marked
    try:
        return [
            array.dims[axis] for axis in feature_axes(array.shape, array.dims, feature_dim, "X")
        ]
    except ValueError as error:
        single = ' For a single band, add a dimension with expand_dims("band").'
        raise ValueError(Message(error.args[0], single)) from None
