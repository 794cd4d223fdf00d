import io
import os
from itertools import count

import dask
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskclust.io.writers import Destination, write_raster, write_table
from daskclust.io.writers.streaming import streamed


def written(table, format):
    file = io.BytesIO()
    write_table(table, file, format)
    data = io.BytesIO(file.getvalue())
    return pd.read_parquet(data) if format == "parquet" else pd.read_csv(data)


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def publish(destination, **files):
    with destination.publishing(list(files)) as staging:
        for name, content in files.items():
            with staging.open(name) as file:
                file.write(content)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_uneven_partitions_make_one_table(format):
    parts = [
        pd.DataFrame(
            {"id": pd.Series(ids, dtype=object), "site": pd.Categorical(sites), "score": scores}
        )
        for ids, sites, scores in [
            ([], [], []),
            ([None], ["north"], [0.1 + 0.2]),
            ([], [], []),
            (['a "b", c\nd', "é"], ["south", "east"], [np.nan, -1e300]),
        ]
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        table = written(
            dd.from_map(lambda i: parts[i], range(4), meta=parts[1], enforce_metadata=False), format
        )
    assert table["id"].fillna("none").tolist() == ["none", 'a "b", c\nd', "é"]
    assert table["site"].tolist() == ["north", "south", "east"]
    np.testing.assert_allclose(table["score"], [0.1 + 0.2, np.nan, -1e300], rtol=1e-15)


def test_many_chunks_stay_in_order():
    rows = da.arange(1050, chunks=1).astype([("label", "i4")])
    np.testing.assert_array_equal(written(rows, "parquet")["label"], np.arange(1050))


def test_only_a_few_chunks_are_computed_ahead_and_none_after_leaving():
    made = []
    rows = da.zeros(100, chunks=1).map_blocks(
        lambda chunk: made.append(1) or chunk, meta=np.empty(0)
    )
    with dask.config.set(num_workers=2), streamed(rows) as chunks:
        next(chunks)
        next(chunks)
    assert 2 <= len(made) <= 4


@pytest.mark.parametrize(("name", "format"), [("labels.zarr", "zarr"), ("labels.nc", "netcdf")])
def test_a_raster_keeps_its_coordinates_and_is_read_once(tmp_path, name, format):
    xr = pytest.importorskip("xarray")
    reads = []
    values = np.arange(2 * 5 * 7.0).reshape(2, 5, 7)
    source = da.from_array(values, chunks=(1, (2, 3), (3, 1, 3)))
    source = source.map_blocks(lambda chunk: reads.append(1) or chunk, meta=values[:0])
    dims = ("time", "y", "x")
    raster = xr.Dataset(
        {
            "label": (dims, source.astype("i4") % 3 - 2),
            "score": (dims, da.where(source > 3, -source, np.nan)),
        },
        coords={
            "time": pd.date_range("2024-01-01", periods=2),
            "x": ("x", np.arange(7) * 30.0, {"units": "m"}),
            "latitude": (("y", "x"), da.from_array(values[0] / 9, chunks=4)),
            "crs": ((), 0, {"epsg": 32633}),
        },
    )
    fields = [("label", "i4"), ("score", "f8")]
    tiles = da.map_blocks(
        lambda *parts: np.rec.fromarrays(parts, fields),
        raster.label.data,
        raster.score.data,
        meta=np.empty((0, 0, 0), fields),
    )
    with Destination(str(tmp_path), False).publishing([name]) as staging, streamed(tiles) as chunks:
        write_raster(raster, chunks, staging, name, format)
    assert len(reads) == 12
    settings = {"engine": "zarr", "consolidated": False} if format == "zarr" else {}
    with xr.open_dataset(tmp_path / name, **settings) as found:
        xr.testing.assert_equal(found, raster)
        assert (found.label.dtype, found.x.units, found.crs.epsg) == ("int32", "m", 32633)


def test_a_failure_leaves_nothing(tmp_path):
    destination = Destination(str(tmp_path / "new" / "out"), False)
    destination.check(["a"])
    with pytest.raises(KeyboardInterrupt), destination.publishing(["a"]) as staging:
        staging.open("a").close()
        raise KeyboardInterrupt
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("failing", range(4))
def test_a_failure_while_replacing_restores_the_old_result(tmp_path, monkeypatch, failing):
    publish(Destination(str(tmp_path), False), a=b"old", b=b"old")
    rename = os.rename
    calls = count()

    def unreliable(source, target):
        if next(calls) == failing:
            raise OSError("the disk failed")
        rename(source, target)

    monkeypatch.setattr(os, "rename", unreliable)
    with pytest.raises(OSError, match="the disk failed"):
        publish(Destination(str(tmp_path), True), a=b"new", b=b"new")
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


def test_an_old_result_that_cannot_be_put_back_is_kept_and_named(tmp_path, monkeypatch):
    publish(Destination(str(tmp_path), False), a=b"old", b=b"old")
    rename = os.rename
    calls = count()

    def failing_for_good(source, target):
        if next(calls) >= 2:
            raise OSError("the disk failed")
        rename(source, target)

    monkeypatch.setattr(os, "rename", failing_for_good)
    with pytest.raises(OSError, match="the disk failed") as failure:
        publish(Destination(str(tmp_path), True), a=b"new", b=b"new")
    (kept,) = tmp_path.iterdir()
    assert str(kept) in str(failure.value)
    assert contents(kept) == {"a": b"old", "b": b"old"}


def test_a_result_that_appears_during_the_work_is_not_replaced(tmp_path):
    with (
        pytest.raises(FileExistsError),
        Destination(str(tmp_path), False).publishing(["a"]) as staging,
    ):
        staging.open("a").close()
        (tmp_path / "a").write_bytes(b"theirs")
    assert contents(tmp_path) == {"a": b"theirs"}


@pytest.mark.parametrize(
    "source", ["out/a", "out/a/part.csv", "out", "link/a", "shortcut", "out/../out/a/"]
)
def test_an_input_is_protected_under_any_name(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out" / "a").mkdir(parents=True)
    (tmp_path / "link").symlink_to("out")
    (tmp_path / "shortcut").symlink_to("out/a/part.csv")
    destination = Destination("out", True)
    destination.protect(["out/ab", "elsewhere"])
    destination.check(["a"])
    destination.protect([source])
    with pytest.raises(ValueError, match="would change the input"):
        destination.check(["a"])


def test_a_remote_folder_is_replaced_and_protected_too(tmp_path):
    fs = fsspec.filesystem("memory")
    url = f"memory://{tmp_path.name}"
    fs.pipe({f"{url}/a/part-0": b"old", f"{url}/ab": b"mine"})
    with pytest.raises(FileExistsError, match="overwrite"):
        Destination(url, False).check(["a"])
    destination = Destination(url, True)
    publish(destination, a=b"new")
    files = {os.path.basename(path): fs.cat(path) for path in fs.find(url)}
    assert files == {"a": b"new", "ab": b"mine"}
    destination.protect([f"{url}/a"])
    with pytest.raises(ValueError, match="would change the input"):
        destination.check(["a"])


def test_bytes_that_are_no_text_are_escaped_in_csv():
    keys = pd.Series([b"plain", b"\xffa", b"=1", None], dtype=pd.ArrowDtype(pa.binary()))
    table = dd.from_pandas(pd.DataFrame({"key": keys, "label": range(4)}), npartitions=2)
    assert written(table, "csv").key.fillna("").tolist() == ["plain", r"\xffa", "'=1", ""]
