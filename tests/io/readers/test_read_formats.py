"""Formats are recognised, what was opened is what is fitted, and a label belongs to its row."""

import datetime
import decimal
import gzip
import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import daskclust
from daskclust import KMeans, read
from daskclust.io.readers import open_source, sizes
from daskclust.io.readers.text import parser

V = np.array([[0.0, 0], [0, 1], [10, 10], [10, 11]])
FRAME = pd.DataFrame(V, columns=["a", "b"])


def fit(X, **parameters):
    return KMeans(2, init=V[::2], **parameters).fit(X)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.txt", "a.ndjson.gz"])
def test_json_lines_is_never_taken_for_csv(tmp_path, name):
    content = b'{"emb":[0,1,1,0],"day":"2024-01-31"}\n{"emb":[5,6.5,7,8],"day":"2024-02-01"}\n'
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    found = read(tmp_path / name, keep="day").compute()
    assert found.to_numpy().tolist() == [["2024-01-31", 0, 1, 1, 0], ["2024-02-01", 5, 6.5, 7, 8]]


def test_the_nan_of_pythons_json_is_missing(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": NaN, "note": "\\": NaN,"}\n{"a": 1.5, "note": ""}')
    found = read(tmp_path / "a.jsonl", keep="note").compute()
    assert (found.a.isna().tolist(), found.note[0]) == ([True, False], '": NaN,')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[[0,1,1,0],\n[1,2,3,4]]", "JSON array"),
        (b"[0,1,1,0]\n[1,2,3,4]\n", "JSON array"),
        (b'[{"a":1,"b":2},{"a":1,"b":3}]', "JSON array"),
        (FRAME.to_json().encode(), "JSON by columns"),
        (b'{"a":1}\n{"a":"x"}', "row 2: column 'a' holds 'x'"),
        (b'{"a":1}\n\n{"a":2,}', "line 3 is not JSON Lines"),
        (b"FEA1" + bytes(100), "Feather of version 1"),
        (b'id,emb\na,"[1.5, 2]"\nb,"[3, 4]"\n', "not read as vectors.*Parquet"),
        (FRAME.to_json(orient="split").encode(), "JSON by columns"),
        (b"<!DOCTYPE html>\n<p>1,2</p>", "web page"),
        (np.c_[np.full(4, 2, "<i4").view("<f4"), V.astype("<f4")].tobytes(), "neither text nor"),
        (pickle.dumps(FRAME), "pickle"),
        (b"FCS3.0    " + bytes(100), "rows.csv"),
        (b"% notes\n@RELATION a\n@data\n1,2\n", "ARFF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_delimited_text_is_named(tmp_path, content, message):
    (tmp_path / "rows.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "rows.csv")


def test_matlab_hdf5_is_read_as_matlab_shows_it(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", data=V.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open(tmp_path / "a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    X = read(tmp_path / "a.mat")
    np.testing.assert_array_equal(X, V)
    assert fit(X).summary()["array"] == "X"


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_delta_log/0.json", "Delta"),
    ],
)
def test_the_files_of_a_table_format_are_never_a_plain_folder(tmp_path, marker, name):
    for path in (tmp_path / "table" / marker, tmp_path / "table/data/day=1/0.parquet"):
        path.parent.mkdir(parents=True)
        FRAME.to_parquet(path) if path.suffix == ".parquet" else path.write_text("{}")
    (tmp_path / "link").symlink_to(tmp_path / "table/data")
    ways = ["table/data", "table/data/day=1/0.parquet", "table/**/*.parquet", "link", "", "table/*"]
    for way in [*ways, *["table"] * (name != "Delta")]:
        with pytest.raises(ValueError, match=f"{name} table"):
            read(tmp_path / way)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("dims", [False, True])
def test_rows_appended_after_consolidation_are_read(tmp_path, version, dims):
    if dims:
        xr.Dataset({"X": (("row", "band"), V)}).to_zarr(tmp_path / "a.zarr", zarr_format=version)
    else:
        zarr.create_group(tmp_path / "a.zarr", zarr_format=version).create_array("X", data=V)
        zarr.consolidate_metadata(tmp_path / "a.zarr")
    zarr.open_array(tmp_path / "a.zarr/X").append(V + 1)
    np.testing.assert_array_equal(read(tmp_path / "a.zarr"), [*V, *V + 1])


def test_a_column_behind_an_external_link_is_read(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["values"] = V[:, 1]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = V[:, 0]
        file["b"] = h5py.ExternalLink("other.h5", "values")
    pd.testing.assert_frame_equal(read(tmp_path / "a.h5").compute(), FRAME)
    (tmp_path / "other.h5").unlink()
    with pytest.raises(ValueError, match="'b' is a link to 'other"):
        read(tmp_path / "a.h5")


def test_a_period_is_a_date_in_a_process_that_has_read_no_parquet(tmp_path):
    FRAME.assign(month=pd.period_range("2024-01", periods=4, freq="M")).to_parquet(
        tmp_path / "a.parquet"
    )
    program = "import sys, daskclust; print(*daskclust.read(sys.argv[1]).columns)"
    assert subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "a.parquet"]
    ).split() == [
        b"a",
        b"b",
    ]


def test_a_field_name_in_npy_version_3(tmp_path):
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save(tmp_path / "a.npy", np.array([(1.5, 2.5)], [("α", "f8"), ("b", "f8")]))
    assert list(read(tmp_path / "a.npy").columns) == ["α", "b"]


def save(path, values):
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".parquet":
        pd.DataFrame(values, columns=["a", "b"]).to_parquet(path)
    elif path.suffix == ".zarr":
        zarr.open_array(path, mode="a", shape=values.shape, dtype=float)[:] = values
    else:
        xr.DataArray(values, dims=("row", "band"), name="X").to_netcdf(path)


@pytest.mark.parametrize("suffix", ["npy", "parquet", "zarr", "nc"])
def test_a_file_that_changes_after_read_is_an_error(tmp_path, suffix):
    save(path := tmp_path / f"a.{suffix}", V)
    for file in tmp_path.rglob("*"):  # a coarse clock may give both versions one time
        os.utime(file, (1e9, 1e9))
    X = read(path)
    save(path, V[::-1])
    with pytest.raises(ValueError, match=f"a.{suffix}: the file has changed"):
        fit(X)


def test_a_memmap_keeps_its_rows_when_its_file_is_replaced(tmp_path):
    values = np.tile(V, (1250, 1))
    np.save(tmp_path / "a.npy", values)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    values[1001:1010] = 1e6
    np.save(tmp_path / "b.npy", values)
    os.replace(tmp_path / "b.npy", tmp_path / "a.npy")
    assert fit(mapped).cluster_centers_.tolist() == [[0, 0.5], [10, 10.5]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (['a,b,note\n1,2,x\n3,4,"y\n5,NA,z\nNA,8,z\n'], "quote in column 'note' is not closed"),
        (['a,note,b\n1,x,2\n3,"y,4\n5,z,NA\nNA,z,8\n'], "quote.* not closed"),
        (['a,b,note\n1,2,"x\n5,NA,z\n7,8,"z"\n'], "quote in column 'note' is not closed"),
        (["name;sales\na;950\nb;1.200\nc;12.500\nd;800\n"], 'decimal=","'),
        (["name\tsales\na\t950\nb\t1.200\nc\t12.500\n"], 'decimal=","'),
        (["name;sales\na;1.200\n", "name;sales\nb;3,5\n"], 'decimal=","'),
    ],
)
def test_text_that_would_be_misread_is_refused(tmp_path, files, message):
    for number, content in enumerate(files):
        (tmp_path / f"{number}.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read(tmp_path)


def test_long_cells_are_read_up_to_a_limit(tmp_path, monkeypatch):
    def write(*notes):
        FRAME.assign(note=["x" * n for n in notes]).to_csv(tmp_path / "a.csv", index=False)
        return tmp_path / "a.csv"

    for notes in ([200_000, 1, 1, 1], [1, 1, 5_000_000, 1]):
        found = read(write(*notes), keep="note").compute()
        assert (found.note.str.len().tolist(), found.b.tolist()) == (notes, [0, 1, 10, 11])
    monkeypatch.setattr(parser, "_LONGEST_ROW", 2**21)
    with pytest.raises(ValueError, match="longer than 2 MiB"):
        read(write(1, 1, 5_000_000, 1))


def test_a_row_of_nan_that_pandas_wrote_keeps_its_place(tmp_path):
    frame = pd.DataFrame(np.tile(V, (250, 1)), columns=["a", "b"])
    frame.iloc[3] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False)
    model = fit(read(tmp_path / "a.csv"))
    clean = fit(frame.dropna())
    np.testing.assert_allclose(model.cluster_centers_, clean.cluster_centers_)
    assert model.labels_.compute().tolist() == np.insert(clean.labels_, 3, -2).tolist()


@pytest.mark.parametrize(
    "arrange",
    [
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.iloc[::-3],
        lambda frame: frame.iloc[5:],
        lambda frame: frame.set_axis([f"r{i % 7}" for i in range(40)]),
        lambda frame: frame.set_index(
            [frame.index % 3, pd.date_range("2024", periods=40, tz="UTC", name="t")]
        ),
    ],
)
def test_labels_lie_on_the_index_that_pandas_reads(tmp_path, monkeypatch, arrange):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 200)
    arrange(pd.concat([FRAME] * 10, ignore_index=True)).to_parquet(
        tmp_path / "a.parquet", row_group_size=5
    )
    X = read(tmp_path / "a.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet")
    model = fit(X)
    for table in (
        frame.assign(label=model.labels_.compute()),
        X.assign(label=model.labels_).compute(),
    ):
        assert len(table) == len(frame)
        assert (table.label == (table.a == 10)).all()


def test_labels_of_a_folder_follow_the_order_in_which_pandas_reads_it(tmp_path):
    for number in range(12):
        FRAME.iloc[[number % 4]].to_parquet(tmp_path / f"part.{number}.parquet", index=False)
    table = pd.read_parquet(tmp_path).assign(label=fit(read(tmp_path)).labels_.compute())
    assert (table.label == (table.a == 10)).all()


def test_a_kept_timestamp_of_the_old_kind_is_unchanged(tmp_path):
    until = [datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 1, 0, 0, 0, 5)]
    table = pa.table({"a": [1.5, 2.5], "until": until})
    pq.write_table(
        table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert (
        pa.array(read(tmp_path / "a.parquet", keep="until").compute()["until"]).to_pylist() == until
    )


def test_long_kept_text_far_down_makes_chunks_short(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 2**20)
    monkeypatch.setattr(sizes, "WHOLE_BLOCK_BYTES", 3 * 2**20)
    notes = ["x"] * 2000 + ["y" * 500] * 58_000
    pq.write_table(
        pa.table({"a": np.linspace(0, 1, 60_000), "note": notes}), tmp_path / "a.parquet"
    )
    used = read(tmp_path / "a.parquet", keep="note").memory_usage_per_partition(deep=True).compute()
    assert used.max() < 4 * 2**20 < used.sum() / 7


def test_decimals_in_a_frame_are_numbers():
    assert fit(FRAME.map(decimal.Decimal)).cluster_centers_.tolist() == [[0, 0.5], [10, 10.5]]


def test_numbers_that_are_left_out_are_warned_of_and_recorded(tmp_path):
    FRAME.assign(
        code=["01", "02", "3", "4"], tags=[[1], [1, 2], [], [3]], name=list("wxyz")
    ).to_parquet(tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="'code', 'tags'"):
        X = read(tmp_path / "a.parquet")
    fit(X).save(tmp_path / "model.json")
    left_out = daskclust.load(tmp_path / "model.json").summary()["left_out"]
    assert left_out == {"code": "numbers as text", "tags": "nested", "name": "text"}
    with open_source(tmp_path / "a.parquet", columns=["a", "code"]) as source:
        assert source.data.compute().code.tolist() == [1, 2, 3, 4]
