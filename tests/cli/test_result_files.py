"""The labels as other programs open them: GIS, pandas and spreadsheets."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from s3_server import s3_server
from web_server import web_server

from daskclust import read
from daskclust.io.readers import sizes
from daskclust.io.writers import parts, tables

rasterio = pytest.importorskip("rasterio")
flowio = pytest.importorskip("flowio")
pytest.importorskip("rasterio.shutil")

KMEANS = "-k 2 --method kmeans --n-init 2 --seed 0 --no-report --no-stability"
RIGHT = np.broadcast_to(np.arange(48) >= 32, (40, 48))  # the smaller cluster
SCENE = (10 + np.random.default_rng(0).integers(0, 5, (3, 40, 48)) + 100 * RIGHT).astype("uint16")
GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)}


def write_tiff(path, bands=SCENE, mask=None, **profile):
    shape = {"count": len(bands), "height": 40, "width": 48, "dtype": bands.dtype}
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16}
    with rasterio.open(
        path, "w", **{"driver": "GTiff", **shape, **GRID, **tiles, **profile}
    ) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 4096)


@pytest.mark.parametrize("marked_by", ["value", "mask", "files"])
def test_a_geotiff_gives_a_tiled_map_with_its_projection_and_colours(shell, marked_by):
    bands = SCENE.copy()
    bands[1, :16, :16] = 9999
    valid = np.ones((40, 48), bool)
    valid[:16, :16] = False
    os.mkdir("scene")
    if marked_by == "files":
        for number, band in enumerate(bands, 2):
            write_tiff(f"scene/LC08_B{number}.TIF", band[None], nodata=9999)
    elif marked_by == "mask":
        write_tiff("scene/a.tif", bands, mask=valid)
    else:
        write_tiff("scene/a.tif", bands, nodata=9999)
    result = shell.json(f"fit scene {KMEANS} --missing skip -o out")
    assert result["columns"] == (["B2", "B3", "B4"] if marked_by == "files" else ["1", "2", "3"])
    shell.ok("predict out scene -o new")
    for folder in ("out", "new"):
        with rasterio.open(f"{folder}/labels.tif") as labels:
            assert (labels.crs, labels.transform, labels.profile["tiled"]) == (*GRID.values(), True)
            assert labels.colormap(1)[0] != labels.colormap(1)[1]
            np.testing.assert_array_equal(labels.read(1), np.where(valid, RIGHT, labels.nodata))


def test_a_cloud_optimised_geotiff_at_a_url(tmp_path):
    rasterio.shutil.copy(
        write_tiff(tmp_path / "a.tif"), tmp_path / "cog.tif", driver="COG", blocksize=16
    )
    with web_server(tmp_path) as web:
        web.signature = "sig=1"
        scene = read(f"{web.url}/cog.tif?sig=1")
        web.failures = [503]
        np.testing.assert_array_equal(scene, SCENE)
        assert scene.rio.transform() == GRID["transform"]
        web.failures = [403] * 1000
        with pytest.raises(OSError, match=r"cog\.tif.*403"):
            scene.compute()


def test_a_geotiff_in_an_object_store_keeps_the_mask_that_lies_beside_it(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_tiff(tmp_path / "a.tif", mask=RIGHT)
    scene = read("dir://a.tif", storage_options={"path": str(tmp_path), "target_protocol": "file"})
    np.testing.assert_array_equal(scene, np.where(RIGHT, SCENE, np.nan))


def test_geotiffs_that_are_damaged_or_on_other_grids_are_named_and_nothing_is_written(shell):
    write_tiff("a.tif")
    write_tiff("b.tif", crs="EPSG:32634")
    assert "b.tif: its size, projection or position" in shell.error(
        f"fit a.tif b.tif {KMEANS} -o out"
    )
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:-3000])
    assert "a.tif: " in shell.error(f"fit a.tif {KMEANS} -o out")
    assert not os.path.exists("out")


def test_the_landsat_scene_is_read_as_rioxarray_reads_it(reference):
    import rioxarray

    path = reference / "real/files/L7_ETMs.tif"
    with rioxarray.open_rasterio(path) as expected:
        found = read(path)
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_allclose(np.r_[found.x, found.y], np.r_[expected.x, expected.y])
        assert found.rio.crs == expected.rio.crs


def test_gdal_finds_the_projection_and_no_data_value_of_netcdf_labels(shell):
    scene = read(write_tiff("a.tif")).drop_vars("band").drop_encoding()
    scene.to_netcdf("a.nc")
    for format, name in (("netcdf", "netcdf:out/labels.nc:label"), ("geotiff", "out/labels.tif")):
        shell.ok(f"fit a.nc {KMEANS} --format {format} --overwrite -o out")
        with rasterio.open(name) as labels:
            assert (labels.crs, labels.transform) == (*GRID.values(),)
            assert labels.nodata == (-2 if format == "netcdf" else 255)
            np.testing.assert_array_equal(labels.read(1), RIGHT)


def test_a_cube_is_fitted_and_predicted_by_date(shell):
    cube = xr.DataArray(
        SCENE.T.astype(float), {"time": range(48), "y": range(40), "x": range(3)}, name="t"
    )
    cube.to_netcdf("cube.nc")
    shell.ok(f"fit cube.nc --feature-dim y,x {KMEANS} -o out")
    shell.ok("predict out cube.nc --format csv -o new")
    assert xr.load_dataset("out/labels.nc").label.values.tolist() == RIGHT[0].tolist()
    assert pd.read_csv("new/labels.csv").label.tolist() == RIGHT[0].tolist()


def test_a_study_gives_each_events_file_and_counts_by_file(shell):
    os.mkdir("study")
    for name, rows in (("a", SCENE[:, 0].T), ("b", SCENE[:, 1, :40].T)):
        with open(f"study/{name}.fcs", "wb") as file:
            flowio.create_fcs(file, rows.ravel().tolist(), ["FL1", "FL2", "FL3"])
    shell.ok(f"fit study {KMEANS} -o out")
    shell.ok("predict out study --format csv -o new")
    for folder in ("out", "new"):
        assert pd.read_csv(f"{folder}/counts.csv").values.tolist() == [
            ["a.fcs", 32, 16, 0, 0],
            ["b.fcs", 32, 8, 0, 0],
        ]
    for labels in (pd.read_parquet("out/labels.parquet"), pd.read_csv("new/labels.csv")):
        assert labels.file.tolist() == ["a.fcs"] * 48 + ["b.fcs"] * 40


@pytest.fixture
def shuffled(shell):
    frame = pd.DataFrame(SCENE.reshape(3, -1).T, columns=["a", "b", "c"])
    frame = frame.sample(frac=1, random_state=0)
    frame.to_parquet("a.parquet", row_group_size=150)
    return frame


def test_labels_can_be_assigned_to_the_frame_that_pandas_reads(shell, shuffled):
    shell.ok(f"fit a.parquet {KMEANS} --exclude c -o out")
    table = shuffled.assign(label=pd.read_parquet("out/labels.parquet").label)
    assert (table.label == (table.a > 50)).all()


def test_workers_write_a_large_result_whole_or_not_at_all(shell, shuffled, monkeypatch):
    from daskclust.cluster import local_cluster

    shell.ok(f"fit a.parquet {KMEANS} -o out")
    monkeypatch.setattr(parts, "LEAST_ROWS", 1000)
    late_missing = shuffled.assign(a=shuffled.a.where(np.arange(len(shuffled)) < 1900))
    late_missing.to_parquet("b.parquet", row_group_size=150)
    with s3_server() as s3, local_cluster(1) as client:
        predict = f"predict out --scheduler {client.scheduler.address} --overwrite -o new"
        assert shell.json(f"{predict} a.parquet")["cluster_sizes"] == [40 * 32, 40 * 16]
        assert "NaN" in shell.error(f"{predict} b.parquet --missing raise")
        shell.ok(f"{predict} a.parquet -o {s3.url}/new")
        stored = sorted(s3.filesystem().find(s3.url))
        assert [path.rpartition("/")[2] for path in stored] == sorted(
            os.listdir("new/labels.parquet")
        )
    assert len(os.listdir("new/labels.parquet")) > 10
    pd.testing.assert_frame_equal(
        pd.read_parquet("new/labels.parquet"), pd.read_parquet("out/labels.parquet")
    )


def test_kept_text_is_no_formula_in_csv_and_is_unchanged_in_parquet(shell):
    notes = ["=2+3", "@SUM(A1)", "-2+3", "\t=1", "-5", "plain"]
    pd.DataFrame({"=note": notes, "a": [0, 0.5, 0, 9, 9, 9]}).to_parquet("a.parquet")
    for format in ("csv", "parquet"):
        shell.ok(f"fit a.parquet {KMEANS} --keep =note --format {format} -o {format}")
    quoted = [f"'{note}" for note in notes[:4]]
    assert pd.read_csv("csv/labels.csv")["'=note"].tolist() == [*quoted, "-5", "plain"]
    assert pd.read_parquet("parquet/labels.parquet")["=note"].tolist() == notes


def test_a_hang_up_while_labels_are_written_leaves_nothing(shell, table, monkeypatch):
    monkeypatch.setattr(tables, "write_chunks", lambda *_: signal.raise_signal(signal.SIGHUP))
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        assert shell(f"fit table.csv {KMEANS} -o out").exit_code == 129
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert os.listdir() == ["table.csv"]


def test_a_full_disk_names_the_path(shell, table, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tables, "write_chunks", fail)
    assert "Cannot write to 'out': No space left" in shell.error(f"fit table.csv {KMEANS} -o out")
    monkeypatch.setattr("pyarrow.ipc.new_stream", fail)
    error = shell.error(f"fit table.csv {KMEANS} -o out")
    assert os.environ["TMPDIR"] in error
    assert "the disk is full. Choose another with --temp-dir" in error
