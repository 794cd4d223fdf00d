import sys

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from daskclust import KMeans, read
from daskclust.io.readers import open_source, sizes

X = np.random.default_rng(0).normal(size=(1000, 3))
CUBE = np.random.default_rng(1).normal(size=(3, 40, 30)).astype("float32")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 4000)
    monkeypatch.setattr(sizes, "WHOLE_BLOCK_BYTES", 12_000)


@pytest.mark.parametrize(
    "array",
    [
        X,
        np.asfortranarray(X),
        X.astype(">f8"),
        X.astype("float32"),
        X.astype("int16"),
        X > 0,
        X[:, 0],
    ],
    ids=["c", "fortran", "big-endian", "float32", "int16", "bool", "vector"],
)
def test_npy_comes_in_bounded_chunks_of_whole_rows(tmp_path, array):
    np.save(tmp_path / "rows.npy", array)
    lazy = read(tmp_path / "rows.npy")
    np.testing.assert_array_equal(lazy.compute(), array.reshape(1000, -1))
    assert lazy.dtype == lazy.blocks[0].compute().dtype == array.dtype.newbyteorder("=")
    assert lazy.numblocks[1] == 1
    assert lazy.blocks[0].nbytes <= 4000


def test_npy_files_follow_one_another_and_columns_go_by_position(tmp_path):
    for i, part in enumerate([X[:300], X[:0], X[300:]]):
        np.save(tmp_path / f"{i}.npy", part)
    np.testing.assert_array_equal(read(tmp_path, columns=[2, 0]).compute(), X[:, [2, 0]])
    np.testing.assert_array_equal(read(tmp_path)[5:900:7, 1].compute(), X[5:900:7, 1])
    with pytest.raises(ValueError, match="positions from 0 to 2"):
        read(tmp_path, columns=["price"])
    np.save(tmp_path / "3.npy", X[:, :2])
    with pytest.raises(ValueError, match=r"3\.npy: its shape"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, None]]), "pickled"),
        (np.array(["a"]), "text values"),
        (X.astype(complex), "complex values"),
        (X[:0], "no rows"),
        (np.float64(1), "one value"),
        (np.zeros((4, 4, 4)), "feature_dim"),
    ],
)
def test_an_unfit_npy_is_refused(tmp_path, array, message):
    np.save(tmp_path / "rows.npy", array)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "rows.npy")


def test_an_npy_that_is_cut_short_is_refused(tmp_path):
    path = tmp_path / "rows.npy"
    np.save(path, X)
    lazy = read(path)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="has changed"):
        lazy.compute()
    with pytest.raises(ValueError, match="cut short"):
        read(path)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("axis", "dims"), [(0, ("band", "y", "x")), (2, ("y", "x", "band"))])
def test_an_array_of_three_dimensions_is_a_raster(tmp_path, order, axis, dims):
    cube = np.moveaxis(CUBE, 0, axis).copy(order)
    np.save(tmp_path / "cube.npy", cube)
    raster = read(tmp_path / "cube.npy")
    assert raster.dims == dims
    assert raster.chunksizes["band"] == (3,)
    assert raster.data.npartitions > 1
    np.testing.assert_array_equal(raster, cube)
    assert read(tmp_path / "cube.npy", feature_dim=1).dims == ("y", "band", "x")


def test_a_structured_array_is_a_table(tmp_path):
    records = np.rec.fromarrays(
        [np.arange(1000), X[:, 0], X[:, 1], ["é"] * 1000], names="id,a,b,name"
    )
    np.save(tmp_path / "rows.npy", records)
    with open_source(tmp_path / "rows.npy", keep=["id"], categorical=None) as found:
        np.testing.assert_array_equal(
            found.with_keys.compute().astype(float), np.c_[np.arange(1000), X[:, :2]]
        )
        assert found.left_out == {"name": "text"}


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("stored", "rows"), [((50, 1), 150), ((300, 3), 300), ((1000, 3), 500)])
def test_zarr_chunks_follow_the_stored_ones(tmp_path, zarr_format, stored, rows):
    zarr.create_array(tmp_path / "store", data=X, chunks=stored, zarr_format=zarr_format)
    lazy = read(tmp_path / "store")
    assert lazy.chunksize == (rows, 3)
    np.testing.assert_array_equal(lazy.compute(), X)
    assert read(tmp_path / "store").name != lazy.name


def save_group(path, arrays):
    if path.suffix == ".zarr":
        group = zarr.open_group(path, mode="w")
        for name, array in arrays.items():
            group.create_array(name, data=array)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)


@pytest.mark.parametrize("name", ["group.zarr", "group.H5"])
def test_the_array_in_a_group_is_found_or_asked_for(tmp_path, name):
    path = tmp_path / name
    save_group(path, {"train/X": X, "y": X[:, 0]})
    with open_source(path) as found:
        np.testing.assert_array_equal(found.data.compute(), X)
        assert found.left_out == {"y": "other array"}
    save_group(path, {"train/X": X, "test/X": X.T.copy()})
    with pytest.raises(ValueError, match=r"'test/X', 'train/X'.*variable"):
        read(path)
    np.testing.assert_array_equal(read(path, variable="/test/X", feature_dim=0).compute(), X)
    save_group(path, {"a": X[:, 0], "b": X[:, 1], "id": np.arange(1000)})
    with open_source(path, keep=["id"]) as found:
        np.testing.assert_array_equal(found.data[["a", "b"]].compute(), X[:, :2])
        assert found.with_keys["id"].compute().tolist() == list(range(1000))


def test_hdf5_fill_values_are_missing(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("X", data=np.array([[2, -99], [4, 6]], ">i2"), compression="gzip")
        file["X"].attrs.update({"_FillValue": -99, "scale_factor": 0.5})
    np.testing.assert_array_equal(read(tmp_path / "rows.h5").compute(), [[1, np.nan], [2, 3]])


@pytest.fixture
def scene():
    coords = {"band": ["r", "g", "b"], "y": np.arange(40) * 0.5, "x": np.arange(30) + 100}
    scene = xr.DataArray(CUBE.copy(), coords, name="light").assign_coords(
        lat=(("y", "x"), CUBE[0] + 50)
    )
    scene[:, :5, :5] = np.nan
    return scene


@pytest.fixture(params=["h5netcdf", "scipy", 2, 3], ids=["netcdf4", "netcdf3", "zarr2", "zarr3"])
def save(request, tmp_path):
    def save(dataset, name="scene"):
        encoding = {
            name: {"_FillValue": -9999.0} for name in dataset if dataset[name].dtype.kind == "f"
        }
        if isinstance(request.param, str):
            dataset.to_netcdf(
                path := tmp_path / f"{name}.nc", engine=request.param, encoding=encoding
            )
        else:
            path = tmp_path / f"{name}.zarr"
            dataset.to_zarr(path, zarr_format=request.param, encoding=encoding, consolidated=False)
        return path

    return save


pytestmark = pytest.mark.filterwarnings(
    "ignore:The data type .* does not have a Zarr V3 specification"
)


def test_a_raster_keeps_its_coordinates_and_its_gaps(save, scene):
    path = save(scene.to_dataset())
    with open_source(path) as found:
        assert (found.feature_dim, found.columns) == ("band", ["r", "g", "b"])
        assert found.data.dtype == "float32"
        assert found.data.data.npartitions > 1
        xr.testing.assert_equal(found.data.compute(), scene)
    xr.testing.assert_equal(read(path, columns=["b", "r"]).compute(), scene.sel(band=["b", "r"]))
    if path.suffix == ".zarr":
        np.testing.assert_array_equal(read(path / "light"), scene)


def test_variables_on_one_grid_are_the_features(save, scene):
    dataset = scene.to_dataset("band")
    path = save(dataset.assign(crs=0, depth=("y", np.arange(40.0))))
    with open_source(path) as found:
        assert sorted(found.columns) == ["b", "g", "r"]
        assert found.left_out == {"depth": "other dimensions"}
        xr.testing.assert_equal(found.data.compute(), dataset.assign_coords(crs=0))
    assert list(read(path, columns=["g"])) == ["g"]
    with pytest.raises(ValueError, match=r"feature_dim.*columns=.*'g'"):
        read(path, variable="g")
    with pytest.raises(ValueError, match="no variable of numbers is called 'z'"):
        read(path, columns=["g", "z"])


def test_raster_files_join_by_their_coordinates(save, scene):
    dataset = (
        scene.rename(band="time")
        .assign_coords(time=np.arange(3).astype("M8[D]").astype("M8[ns]"))
        .to_dataset()
    )
    paths = [
        save(dataset.isel(y=slice(20, None)), "south"),
        save(dataset.isel(y=slice(20)), "north"),
    ]
    xr.testing.assert_equal(read(paths, feature_dim="time").compute(), dataset["light"])


def test_netcdf_groups_packing_and_odd_calendars(tmp_path):
    values = xr.DataArray([[0.5, 9.969209968386869e36], [1.5, 2]], dims=("time", "x"))
    dataset = xr.Dataset({"a": values, "b": values.where(values < 2)})
    dataset["time"] = ("time", [0, 1], {"units": "months since 2000-01-01"})
    packed = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    dataset.to_netcdf(tmp_path / "a.nc", group="inner", engine="h5netcdf", encoding={"b": packed})
    found = read(tmp_path / "a.nc").compute()
    np.testing.assert_array_equal(found["a"], [[0.5, np.nan], [1.5, 2]])
    np.testing.assert_array_equal(found["b"], [[0.5, np.nan], [1.5, np.nan]])


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    save_group(tmp_path / "rows.h5", {"X": X})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"extra \[raster\]"):
        read(tmp_path / "rows.h5")


def test_chosen_columns_meet_a_model_by_their_names(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, X)
    model = KMeans(2, init=[[1, -1], [-1, 1]]).fit(read(path, columns=[0, 1]))
    expected = model.predict(X[:, :2])
    for columns in ([1, 0], [2, 1, 0]):
        np.testing.assert_array_equal(model.predict(read(path, columns=columns)), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['x0'\]"):
        model.predict(read(path, columns=[1, 2]))


def test_categories_of_an_array_are_named_to_the_estimator(tmp_path):
    np.save(tmp_path / "a.npy", X)
    with pytest.raises(ValueError, match="give it to the estimator"):
        read(tmp_path / "a.npy", categorical=[0])
