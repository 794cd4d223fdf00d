"""Marks of missing values, and packing. netCDF4-python's masks are the reference for NetCDF."""

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from daskclust import KMeans, read
from daskclust.inputs.sources import as_source

netCDF4 = pytest.importorskip("netCDF4")
nan = np.nan

# The stored type, the attributes, and the values that are written. One more cell is left unwritten.
VARIABLES = {
    "range": ("i2", {"valid_range": np.int16([0, 100])}, [0, 10, 32000, -1]),
    "least": ("f4", {"valid_min": np.float32(0.1)}, [0.1, 0.05, 3]),
    "most": ("i4", {"valid_max": np.int32(5)}, [5, 6, -3]),
    "packed": ("i2", {"scale_factor": 0.01, "add_offset": 273.15}, [0, 100, -200]),
    "packed float": ("f4", {"scale_factor": np.float32(0.5)}, [0, 20]),
    "packed range": (
        "i2",
        {"scale_factor": np.float32(0.1), "valid_range": np.int16([0, 100])},
        [0, 100, 101],
    ),
    "fill": ("i2", {"_FillValue": -1, "scale_factor": 2.0}, [-1, 4, -32767]),
    "two marks": (
        "f8",
        {"_FillValue": -9.0, "missing_value": np.array([-1.0, -2.0])},
        [-1, -2, -9, 3],
    ),
    "unsigned": ("i1", {"_FillValue": -1, "_Unsigned": "true"}, [-56, 3, -1]),
    "double": ("f8", {}, [1, 2]),
}


def stored_numbers(X, feature_dim=None):
    """The numbers that a fit of an xarray object would get."""
    return as_source(X, feature_dim).array.compute().ravel()


def write_netcdf(path, dtype, attrs, values, format="NETCDF4", **file_attrs):
    attrs = dict(attrs)
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.setncatts(file_attrs)
        file.createDimension("row", len(values) + 1)
        file.createDimension("band", 1)
        variable = file.createVariable(
            "v", dtype, ("row", "band"), fill_value=attrs.pop("_FillValue", None)
        )
        variable.setncatts(attrs)
        variable.set_auto_maskandscale(False)
        variable[: len(values), 0] = np.array(values, dtype)
    return path


@pytest.mark.filterwarnings("ignore:variable 'v' has multiple fill values")
@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("name", VARIABLES)
def test_netcdf_is_masked_as_its_own_library_masks_it(tmp_path, name, format):
    path = write_netcdf(tmp_path / "a.nc", *VARIABLES[name], format)
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(nan).ravel()
    assert np.isnan(expected[-1])
    np.testing.assert_allclose(stored_numbers(read(path)), expected, rtol=1e-6)
    for decode in (True, False):
        with xr.open_dataset(path, mask_and_scale=decode) as opened:
            np.testing.assert_allclose(stored_numbers(opened["v"]), expected, rtol=1e-6)
            np.testing.assert_allclose(stored_numbers(opened), expected, rtol=1e-6)


def test_a_value_outside_the_valid_range_is_no_centre(tmp_path):
    path = write_netcdf(
        tmp_path / "a.nc", "i2", {"valid_range": np.int16([0, 100])}, [0, 0, 10, 10, 32000]
    )
    model = KMeans(2, missing="skip", init=[[0], [9]]).fit(read(path))
    assert model.cluster_centers_.ravel().tolist() == [0, 10]
    assert model.labels_.values.tolist() == [0, 0, 1, 1, -2, -2]


def test_a_mark_may_be_declared_for_the_whole_file_or_by_the_user(tmp_path):
    declared = write_netcdf(tmp_path / "a.nc", "f4", {}, [1, 1e20], missing_value=1e20)
    undeclared = write_netcdf(tmp_path / "b.nc", "f4", {}, [1, 1e20])
    np.testing.assert_array_equal(read(declared).values.ravel(), [1, nan, nan])
    np.testing.assert_array_equal(read(undeclared, na_values=[1e20]).values.ravel(), [1, nan, nan])
    with xr.open_dataset(declared) as opened:
        np.testing.assert_array_equal(stored_numbers(opened), [1, nan, nan])
    np.save(tmp_path / "a.npy", np.float32([[1, 1e20]]))
    np.testing.assert_array_equal(read(tmp_path / "a.npy", na_values=1e20), [[1, nan]])


@pytest.mark.parametrize(
    ("values", "attrs", "expected"),
    [
        (np.float32([1, -3.4e38]), {"_FillValue": -3.4e38}, [1, nan]),
        (np.int16([0, 1]), {"nodata": nan}, [0, 1]),
        (np.uint8([241, 0]), {"nodata": -9999}, [241, 0]),
        (np.int16([2, 3]), {"nodata": 2.5}, [2, 3]),
        (np.int16([4000, 1]), {"scale_factor": np.int16(10)}, [40000, 10]),
        (np.int8([-56, 1]), {"_Unsigned": "true"}, [200, 1]),
        (np.array([7, -9], ">i2"), {"missing_value": "-9"}, [7, nan]),
        (np.int32([2**24 + 1, 2**24]), {"_FillValue": 2**24}, [2**24 + 1, nan]),
    ],
)
def test_marks_are_compared_in_the_stored_type_in_every_container(
    tmp_path, values, attrs, expected
):
    values = values[:, None]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", data=values).attrs.update(attrs)
    plain = {name: np.asarray(value).item() for name, value in attrs.items()}
    zarr.create_array(tmp_path / "a.zarr", data=values, attributes=plain)
    for name in ("a.h5", "a.zarr"):
        np.testing.assert_array_equal(read(tmp_path / name).compute().ravel(), expected)
    np.testing.assert_array_equal(
        stored_numbers(xr.DataArray(values, dims=("y", "band"), attrs=attrs)), expected
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("fill", "expected"), [(-9999, nan), (0, 0)])
def test_an_unwritten_zarr_chunk_is_missing_unless_the_array_starts_as_zeros(
    tmp_path, version, fill, expected
):
    settings = {
        "shape": (4, 1),
        "chunks": (2, 1),
        "dtype": "i2",
        "fill_value": fill,
        "zarr_format": version,
    }
    array = zarr.create_array(tmp_path / "a.zarr", **settings)
    array[:2] = 5
    for X in (read(tmp_path / "a.zarr"), array):
        np.testing.assert_array_equal(stored_numbers(X), [5, 5, expected, expected])


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_that_xarray_packed_is_unpacked_once(tmp_path, version):
    scene = xr.Dataset(
        {"v": (("row", "band"), [[0.5], [nan], [0]]), "w": (("row", "band"), [[1.0], [2], [nan]])}
    )
    packing = {
        "v": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1},
        "w": {"_FillValue": -9999.0},
    }
    scene.to_zarr(tmp_path / "a.zarr", encoding=packing, zarr_format=version, consolidated=False)
    for X in (read(tmp_path / "a.zarr"), xr.open_zarr(tmp_path / "a.zarr", consolidated=False)):
        np.testing.assert_array_equal(stored_numbers(X[["v", "w"]]), [0.5, 1, nan, 2, 0, nan])


def test_quality_flags_are_no_features(tmp_path):
    grid = ("y", "x"), np.arange(4.0).reshape(2, 2)
    variables = {
        "a": (*grid, {"ancillary_variables": "qc"}),
        "b": grid,
        "qc": (*grid, {"flag_values": [0, 1]}),
    }
    xr.Dataset(variables).to_netcdf(tmp_path / "a.nc")
    for X in (read(tmp_path / "a.nc"), xr.Dataset(variables)):
        source = as_source(X)
        assert (source.names, source.left_out) == (["a", "b"], {"qc": "ancillary"})
    assert as_source(read(tmp_path / "a.nc", columns=["a", "qc"])).names == ["a", "qc"]


def test_a_range_in_the_stored_units_does_not_mask_converted_values(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", "f8", {"valid_range": [200.0, 350.0]}, [280, 300, 999])
    with xr.open_dataarray(path) as kelvins, xr.set_options(keep_attrs=True):
        np.testing.assert_array_equal(stored_numbers(kelvins[:3]), [280, 300, nan])
        with pytest.warns(UserWarning, match=r"\['valid_range'\] are not applied"):
            np.testing.assert_array_equal(stored_numbers(kelvins[:2] - 273), [7, 27])
    np.testing.assert_array_equal(stored_numbers(read(path) - 273), [7, 27, nan, nan])
