"""xarray objects as rows: each pixel is a row, and each band or variable a column."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from daskclust.common.messages import Message, Parameter
from daskclust.execution.sources import DaskArray, Output
from daskclust.io import nodata
from daskclust.io.dimensions import as_list, auxiliary_variables, feature_axes, feature_names
from daskclust.maths.records import SKIPPED

# With any of these attributes, the stored numbers are not the values.
_PACKING = {"scale_factor", "add_offset", "_Unsigned"}
# These attributes hold only for the values that a file stores.
_IN_STORED_UNITS = ("valid_range", "valid_min", "valid_max", "scale_factor", "add_offset")


class _Bands(NamedTuple):
    """The features of an xarray object as one lazy array, with NaN for no data."""

    array: xr.DataArray
    feature_dims: list[Any]
    originals: list[xr.DataArray]
    left_out: dict[str, str]


class Raster(DaskArray):
    """The pixels of an xarray object, whose results are wrapped in its coordinates.

    Parameters
    ----------
    data : xarray.DataArray or xarray.Dataset
        A DataArray's features lie along some dimensions, and a Dataset's are its variables.
    feature_dim : str, list of str or None
        Those dimensions.
    select : list of str or None
        The features to take, in this order.

    Attributes
    ----------
    like : xarray.DataArray
        One band, which has the dimensions and coordinates of a result.
    """

    kind = "raster"
    # A pixel that lacks every band lies outside the scene.
    has_blank_rows = True

    def __init__(
        self, data: xr.DataArray | xr.Dataset, feature_dim: Any, select: list[str] | None
    ) -> None:
        if isinstance(data, xr.Dataset):
            bands = _bands_of_dataset(data, feature_dim, select)
        else:
            bands = _Bands(_decoded(data, {}), _feature_dims(data, feature_dim), [data], {})
        values, self.names = _selected(bands, select)
        super().__init__(values)
        self.left_out = bands.left_out
        self.lazy = any(variable.chunks for variable in bands.originals)
        self.like = bands.array.isel(dict.fromkeys(bands.feature_dims, 0), drop=True)
        first = bands.originals[0]
        self._grid_mapping = (first.encoding | first.attrs).get("grid_mapping")

    def apply(self, output: Output, keep: tuple[str, ...] = ()) -> xr.DataArray | xr.Dataset:
        values = super().apply(output)
        dims = (*self.like.dims, "cluster") if output.width else self.like.dims
        if not output.dtype.names:
            return self._wrapped(values, dims, output.name)
        variables = {name: (dims, values[name], self._attrs(name)) for name in output.dtype.names}
        return xr.Dataset(variables, self.like.coords)

    def ranks(
        self, result: xr.DataArray, first: int, n: int, name: str, dtype: DTypeLike
    ) -> xr.DataArray:
        values = super().ranks(result.data, first, n, name, dtype)
        return self._wrapped(values, (*self.like.dims, "rank"), name)

    def _wrapped(self, values: Any, dims: Sequence[Hashable], name: str) -> xr.DataArray:
        return xr.DataArray(values, self.like.coords, dims, name, self._attrs(name))

    def _attrs(self, name: str) -> dict[str, Any]:
        """What a GIS needs to place a result on the map, and to leave its skipped pixels blank."""
        attrs: dict[str, Any] = {}
        if name == "label":
            attrs["_FillValue"] = np.int32(SKIPPED)
        if self._grid_mapping and self._grid_mapping.split(":")[0] in self.like.coords:
            attrs["grid_mapping"] = self._grid_mapping
        return attrs


def _bands_of_dataset(data: xr.Dataset, feature_dim: Any, select: list[str] | None) -> _Bands:
    if feature_dim is not None:
        problem = "A Dataset's features are its variables. Pass one variable, or leave out "
        raise ValueError(Message(problem, Parameter("feature_dim"), "."))
    # A variable with no dimensions, such as a map projection, describes the raster.
    data = data.set_coords([name for name, variable in data.items() if not variable.ndim])

    names: Sequence[Hashable]
    if select is not None and set(select) <= set(data):
        left_out = {}
        names = select
    else:
        left_out = auxiliary_variables(data)
        names = [name for name in data if name not in left_out]
    _require_same_dims({name: set(data[name].dims) for name in names})

    decoded = xr.Dataset({name: _decoded(data[name], data.attrs) for name in names})
    originals = [data[name] for name in names]
    return _Bands(decoded.to_dataarray("variable"), ["variable"], originals, left_out)


def _require_same_dims(dims_of: dict[Hashable, set[Hashable]]) -> None:
    if len({frozenset(dims) for dims in dims_of.values()}) != 1:
        raise ValueError(
            f"The variables must share their dimensions, but have {dims_of}. Select some that do."
        )


def _feature_dims(array: xr.DataArray, feature_dim: Any) -> list[Any]:
    # `read` leaves this attribute on its arrays.
    marked = as_list(array.attrs.get("feature_dim"))
    if feature_dim is None and marked and set(marked) <= set(array.dims):
        feature_dim = marked
    try:
        axes = feature_axes(array.shape, array.dims, feature_dim, "X")
    except ValueError as error:
        cure = ' For a single band, add a dimension with expand_dims("band").'
        raise ValueError(Message(error.args[0], cure)) from None
    return [array.dims[axis] for axis in axes]


def _selected(bands: _Bands, select: list[str] | None) -> tuple[Any, list[str] | None]:
    """A Dask array with the features `select` along its last axis, and their names."""
    values = _features_last(bands)
    names = feature_names(bands.array, bands.feature_dims)
    if not names or not select or names == select:
        return values, names
    if set(select) <= set(names):
        position_of = {name: position for position, name in enumerate(names)}
        return values[..., [position_of[name] for name in select]], select
    are_numbered = bands.array[bands.feature_dims[0]].dtype.kind in "iuf"
    if are_numbered and set(select).isdisjoint(names):
        # These are other years, or bands that the model knows by name. They match by position.
        return values, None
    return values, names


def _features_last(bands: _Bands) -> Any:
    """The values, with all the feature dimensions joined in the last axis."""
    values = bands.array.transpose(..., *bands.feature_dims).data
    if len(bands.feature_dims) == 1:
        return values
    n_pixel_axes = values.ndim - len(bands.feature_dims)
    chunks = {axis: "auto" if axis < n_pixel_axes else -1 for axis in range(values.ndim)}
    return values.rechunk(chunks).reshape(*values.shape[:n_pixel_axes], -1)


def _decoded(array: xr.DataArray, file_attrs: Mapping[Any, Any]) -> xr.DataArray:
    """Chunk the array, and apply whatever marks of no data and packing xarray has not applied."""
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"The variable {array.name!r} holds {array.dtype}, not numbers. Leave it out."
        )
    if not array.chunks:
        array = array.chunk("auto")
    declared = _declared(array)
    stored_dtype = np.dtype(array.encoding.get("dtype", array.dtype))
    marks = nodata.file_marks(file_attrs)
    if _is_from_netcdf(array):
        marks += nodata.netcdf_fill(stored_dtype, declared)

    # xarray moves each attribute that it has applied to the encoding.
    applied = array.encoding.keys() - array.attrs.keys()
    for name in applied.intersection(nodata.MARKS):
        del declared[name]

    if applied & _PACKING and stored_dtype.kind in "iuf":
        # The values are unpacked already, but the remaining marks are stored numbers.
        decoder = nodata.decoder(stored_dtype, declared, marks)
        meta = np.empty((0,) * array.ndim, np.result_type(array.dtype, np.float32))
        return array.copy(data=array.data.map_blocks(decoder.mask_decoded, meta=meta))
    decoder = nodata.decoder(array.dtype, declared, marks)
    return array.copy(data=nodata.decoded(array.data, decoder))


def _declared(array: xr.DataArray) -> dict[Hashable, Any]:
    """The array's attributes and encoding, without those that may no longer describe its values.

    Arithmetic keeps the attributes but drops the encoding. A range in kelvins would then mask every
    pixel in degrees Celsius. Integers count as stored values, since a change of units gives floats.
    """
    declared = array.encoding | array.attrs
    has_file_encoding = "dtype" in array.encoding or "source" in array.encoding
    if has_file_encoding or array.dtype.kind in "iu":
        return declared
    lasting = {name: value for name, value in declared.items() if name not in _IN_STORED_UNITS}
    if nodata.decoder(array.dtype, lasting) != nodata.decoder(array.dtype, declared):
        ignored = [name for name in _IN_STORED_UNITS if name in declared]
        warnings.warn(
            f"The attributes {ignored} are not applied, since X no longer holds a file's own "
            "values. Open the file with daskclust.read, which applies them first, or apply them "
            "yourself and delete them from attrs.",
            stacklevel=2,
        )
    return lasting


def _is_from_netcdf(array: xr.DataArray) -> bool:
    """Whether xarray read the array from a file that is neither Zarr nor GeoTIFF."""
    is_zarr_or_geotiff = "compressors" in array.encoding or "rasterio_dtype" in array.encoding
    return "source" in array.encoding and not is_zarr_or_geotiff
