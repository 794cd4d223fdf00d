import gc
import re
import threading
import time
import traceback
from contextlib import ExitStack
from email.utils import formatdate

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from s3_server import s3_server
from web_server import web_server

from daskclust import KMeans, load, read
from daskclust.io.readers import display_name, open_source

X = np.random.default_rng(0).normal(size=(200, 3))
NAMES = ["a.csv.gz", "a.parquet", "a.npy", "a.zarr", "a.h5", "a.nc", "classic.nc", "xarray.zarr"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame.to_csv(folder / "a.csv.gz", index=False)
    frame.to_parquet(folder / "a.parquet")
    np.save(folder / "a.npy", X)
    zarr.create_array(folder / "a.zarr", data=X, chunks=(100, 3))
    with h5py.File(folder / "a.h5", "w") as file:
        file["X"] = X
    dataset = xr.Dataset({"X": (("row", "feature"), X)})
    dataset.to_netcdf(folder / "a.nc", engine="h5netcdf")
    dataset.to_netcdf(folder / "classic.nc", engine="scipy")
    dataset.to_zarr(folder / "xarray.zarr", consolidated=False)
    return folder


@pytest.fixture(scope="module")
def s3(folder):
    with s3_server() as server:
        server.filesystem().put(str(folder), f"{server.url}/formats", recursive=True)
        yield server


@pytest.fixture(scope="module")
def client(s3):
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "n_workers": 1,
        "threads_per_worker": 1,
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("https://token@host.invalid:8080/a.csv?sig=x@y", "https://host.invalid:8080/a.csv"),
        ("https://host.invalid:8080/ann@home.csv", "https://host.invalid:8080/ann@home.csv"),
        ("zip://a.csv::ftp://ann:p@ss@host.invalid/a.zip", "zip://a.csv::ftp://host.invalid/a.zip"),
        ("ftp://ann:pa?ss@host.invalid/a.csv", "ftp://host.invalid/a.csv"),
        ("data/ann@home/what?.csv", "data/ann@home/what?.csv"),
    ],
)
def test_a_display_name_has_no_credentials(url, shown):
    assert display_name(url) == shown


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("absent.csv", FileNotFoundError, r"absent\.csv: no such file"),
        ("*.tsv", FileNotFoundError, "no file matches"),
        ("a.[pn]*", ValueError, "mix formats"),
        ("", ValueError, "holds Zarr stores"),
    ],
)
def test_wrong_inputs_are_named(folder, name, error, message):
    with pytest.raises(error, match=message):
        read(folder / name)


@pytest.mark.parametrize(
    "stray", ["000000_0", "b.csv.zip", "b.parquet.gzip", "day2.txt", "february.txt"]
)
def test_a_folder_passes_over_notes_but_never_over_rows(tmp_path, stray):
    for name in ("a.csv", "a.csv.zip", "a.csv.md5", "README.txt", "LICENSE", "notes2.pdf"):
        (tmp_path / name).write_text("a\n1.5\n" if name.startswith("a.") else "a table of sizes\n")
    assert read(tmp_path).compute()["a"].tolist() == [1.5]
    (tmp_path / stray).write_text("a\n2.5\n")
    with pytest.raises(ValueError, match=f"'{stray}' may hold rows"):
        read(tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_number_that_means_missing_does_so_however_it_is_stored(tmp_path, format, dtype):
    frame = pd.DataFrame({"a": np.array([1.5, -999, -99.9], dtype), "b": [-999, 2, 3]})
    getattr(frame, f"to_{format}")(tmp_path / f"rows.{format}", index=False)
    found = read(tmp_path / f"rows.{format}", na_values=[-999, "-99.90", "?"]).compute()
    np.testing.assert_array_equal(found, [[1.5, np.nan], [np.nan, 2], [np.nan, 3]])


def test_a_pattern_reads_all_the_data_that_it_matches_and_a_folder_names_what_it_hides(tmp_path):
    for number, name in enumerate(["_other.csv", "a.csv", "._a.csv", "_SUCCESS", ".a.csv.crc"]):
        (tmp_path / name).write_text(f"a\n{number}.5\n")
    for pattern in ("*.csv", "*"):
        assert read(tmp_path / pattern).compute()["a"].tolist() == [0.5, 1.5]
    with pytest.warns(UserWarning, match=r"passed over '_other.csv', as hidden"):
        assert read(tmp_path).compute()["a"].tolist() == [1.5]


def test_arrays_saved_one_after_another_are_refused(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(ValueError, match="several arrays"):
        read(tmp_path / "a.npy")


def test_linked_folders_are_read_once(tmp_path):
    for name in ("1", "2"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "rows.csv").write_text(f"a\n{name}\n")
    (tmp_path / "1" / "sibling").symlink_to(tmp_path / "2")
    (tmp_path / "1" / "self").symlink_to(tmp_path / "1")
    assert read(tmp_path / "1").compute()["a"].tolist() == [1, 2]


def test_a_name_may_look_like_a_pattern(tmp_path):
    (tmp_path / "rows [1]::it's.csv").write_text("a\n1.5\n")
    assert read(tmp_path / "rows [1]::it's.csv").compute()["a"].tolist() == [1.5]


@pytest.mark.parametrize("name", NAMES)
def test_a_worker_process_reads_every_format_from_disk_and_s3(folder, s3, client, name):
    for place, options in ((folder, None), (f"{s3.url}/formats", s3.storage_options)):
        np.testing.assert_array_equal(read(f"{place}/{name}", storage_options=options).compute(), X)


def test_workers_can_finish_after_the_last_lazy_object_is_gone(folder, client):
    held = read(folder / "a.csv.gz").persist()
    gc.collect()
    # A lost worker's chunks are read again.
    client.restart_workers(list(client.nthreads()))
    np.testing.assert_array_equal(held.compute(), X)


def test_s3_folders_patterns_and_a_copy_on_s3(s3):
    fs = s3.filesystem()
    fs.pipe({f"{s3.url}/parts/day={i}/rows.csv": f"a\n{i}.5\n".encode() for i in (10, 2)})
    for url in (f"{s3.url}/parts/", f"{s3.url}/parts/*/*.csv"):
        with open_source(url, keep=["day"], temp_dir=f"{s3.url}/temp") as found:
            assert found.with_keys.compute().to_dict("list") == {"day": [2, 10], "a": [2.5, 10.5]}
            assert found.inputs == [f"{s3.url}/parts/day={i}/rows.csv" for i in (2, 10)]
            assert found.paths[0].startswith(f"{s3.url}/temp/")
        assert not fs.find(f"{s3.url}/temp")


def test_errors_and_graphs_show_no_credentials(s3):
    secret = "wrong-" + s3.secret
    attempts = [
        (f"{s3.url}/formats/a.npy", s3.storage_options | {"secret": secret}),
        (f"{s3.url}/absent.npy", s3.storage_options),
        (f"s3://{s3.key}:{secret}@data/formats/a.npy", s3.storage_options),
    ]
    for url, options in attempts:
        with pytest.raises(OSError, match=r"s3://data/.*\.npy") as caught:
            read(url, storage_options=options)
        assert s3.secret not in "".join(traceback.format_exception(caught.value))
    for name in NAMES:
        with open_source(f"{s3.url}/formats/{name}", storage_options=s3.storage_options) as found:
            assert s3.secret not in f"{found} {dict(found.data.__dask_graph__())}"


def test_s3_keys_that_stand_for_folders_are_passed_over(folder, s3):
    fs = s3.filesystem()
    fs.pipe({f"{s3.url}/hive/year=2023/0.parquet": (folder / "a.parquet").read_bytes()})
    fs.pipe({f"{s3.url}/hive/year=2023_$folder$": b"", f"{s3.url}/hive/_SUCCESS": b""})
    np.testing.assert_array_equal(read(f"{s3.url}/hive").compute(), X)


def test_empty_objects_that_stand_for_folders_are_passed_over(folder, monkeypatch):
    """pyarrow writes keys that end in a slash, which the test server cannot store."""
    fs = fsspec.filesystem("memory")
    objects = {"/hive/year=2023/0.parquet": (folder / "a.parquet").read_bytes()}
    fs.pipe(objects)
    listed = fs.find("/hive", detail=True) | {"/hive/year=2023/": {"size": 0}}
    monkeypatch.setattr(type(fs), "find", lambda *_, **__: listed)
    np.testing.assert_array_equal(read("memory://hive").compute(scheduler="sync"), X)


@pytest.fixture
def web(folder):
    with web_server(folder) as server:
        yield server


@pytest.mark.parametrize("whole_and_packed", [False, True])
@pytest.mark.parametrize("name", NAMES[:-1])
def test_a_signed_url_is_read_whether_or_not_its_server_sends_parts(web, name, whole_and_packed):
    web.signature = "sig=a%2Fb%3D&se=2030"
    web.whole_and_packed = whole_and_packed
    np.testing.assert_array_equal(
        read(f"{web.url}/{name}?{web.signature}").compute(scheduler="sync"), X
    )


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_zarr_group_on_the_web_needs_its_summary_but_no_extension(tmp_path):
    dataset = xr.Dataset({"X": (("row", "feature"), X)})
    dataset.to_zarr(tmp_path / "store")
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    with web_server(tmp_path) as web:
        np.testing.assert_array_equal(read(f"{web.url}/store/").compute(scheduler="sync"), X)
        with pytest.raises(ValueError, match="needs consolidated metadata"):
            read(f"{web.url}/a.zarr/")


@pytest.mark.parametrize("name", ["a.parquet", "a.npy", "a.zarr", "a.h5"])
def test_a_passing_failure_is_retried_and_a_lasting_one_has_its_status(web, name):
    lazy = read(f"{web.url}/{name}")
    web.failures = [503, 429]
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), X)
    for status in (401, 403, 503):
        for attempt in (lambda: read(f"{web.url}/{name}"), lambda: lazy.compute(scheduler="sync")):
            web.failures = [status] * 100
            with pytest.raises(OSError, match=f"{name}.*answered {status}"):
                attempt()


@pytest.mark.parametrize("whole_and_packed", [False, True])
def test_a_signed_address_reaches_the_server_byte_for_byte(tmp_path, whole_and_packed):
    np.save(tmp_path / "a=~.npy", X)
    KMeans(1, init=X[:1]).fit(X).save(tmp_path / "a=~.json")
    with web_server(tmp_path) as web:
        web.signature = "sig=a%2Fb%3D%7e+"
        web.whole_and_packed = whole_and_packed
        for suffix, use in (
            (".npy", lambda url: read(url).compute(scheduler="sync")),
            (".json", load),
        ):
            signed = web.redirects[f"/moved{suffix}"] = f"/a%3D%7E{suffix}?{web.signature}"
            web.requests.clear()
            use(web.url + signed)
            use(f"{web.url}/moved{suffix}")
            assert set(web.requests) == {signed, f"/moved{suffix}"}


def test_a_server_that_is_down_for_a_moment_is_waited_for(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with web_server(folder) as web:
        lazy = read(f"{web.url}/a.npy")
    with ExitStack() as stack:
        monkeypatch.setattr("daskclust.io.web.RETRY_DELAYS", (1.0,))
        restart = threading.Timer(
            0.3, lambda: stack.enter_context(web_server(folder, web.server_port))
        )
        restart.start()
        try:
            np.testing.assert_array_equal(lazy.compute(scheduler="sync"), X)
        finally:
            restart.join()


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured_within_a_bound(web, as_date):
    started = time.time()
    web.failures = [429]
    web.failure_headers = {"Retry-After": formatdate(started + 2, usegmt=True) if as_date else "1"}
    read(f"{web.url}/a.npy")
    assert time.time() - started >= 1
    web.failures = [429]
    web.failure_headers = {"Retry-After": "86400"}
    with pytest.raises(OSError, match="answered 429"):
        read(f"{web.url}/a.npy")


def test_a_file_on_the_web_that_changes_is_an_error(tmp_path):
    np.save(tmp_path / "a.npy", X)
    with web_server(tmp_path) as web:
        lazy = read(f"{web.url}/a.npy")
        np.save(tmp_path / "a.npy", X + 1)
        with pytest.raises(ValueError, match="has changed"):
            lazy.compute(scheduler="sync")


def test_a_url_shows_no_credentials_in_any_error(web):
    url = web.url.replace("//", "//ann:hunter2@") + "/absent.json?sig=" + "opensesame"
    model = KMeans(1, init=X[:1]).fit(X)
    for web.signature in ("sig=" + "opensesame", ""):
        for attempt in (load, model.save, read):
            with pytest.raises(OSError, match=r"127\.0\.0\.1:\d+/absent\.json") as caught:
                attempt(url)
            assert not re.search(
                "hunter2|opensesame", "".join(traceback.format_exception(caught.value))
            )
