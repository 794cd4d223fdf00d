"""The tables and files that other libraries make give the same rows as the plain array."""

import json
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import xarray as xr
from pyarrow import feather
from s3_server import s3_server
from scipy import sparse
from typer.testing import CliRunner

from daskclust import KMeans, read
from daskclust.cli import app
from daskclust.inputs.sources import as_source
from daskclust.io.readers import open_source, sizes

anndata, deltalake, duckdb, flowio, pl = map(
    pytest.importorskip, ["anndata", "deltalake", "duckdb", "flowio", "polars"]
)

rng = np.random.default_rng(0)
TRUTH = np.r_[0, 1, rng.integers(0, 2, 1498)]
X = (rng.integers(0, 3, (1500, 3)) + 20 * TRUTH[:, None]).astype(float)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(name=[f"r{i}" for i in range(1500)])
TABLE = pa.table(FRAME).replace_schema_metadata()
CENTERS = [X[label == TRUTH].mean(axis=0) for label in (0, 1)]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 8192)
    monkeypatch.setattr("daskclust.execution.chunks.CHUNK_VALUES", 1200)
    monkeypatch.chdir(tmp_path)


def fitted(data, **parameters):
    model = KMeans(2, init=X[:2], **parameters).fit(data)
    np.testing.assert_allclose(model.cluster_centers_, CENTERS, rtol=1e-6)
    assert np.asarray(model.labels_).tolist() == TRUTH.tolist()
    return model


def saved(write, path):
    write(path)
    return path


def parquet():
    return saved(lambda path: pq.write_table(TABLE, path, row_group_size=200), "a.parquet")


def delta():
    return saved(lambda path: deltalake.write_deltalake(path, TABLE), "delta table")


def ipc_stream(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write_table(TABLE)


TABLES = {
    "LazyFrame": lambda: pl.scan_parquet(parquet()).filter(pl.col("a") >= 0),
    "relation": lambda: duckdb.connect().read_parquet(parquet()),
    "Dataset": lambda: ds.dataset(parquet()),
    "Scanner": lambda: ds.dataset(parquet()).scanner(batch_size=70),
    "RecordBatchReader": lambda: TABLE.to_reader(70),
    "DeltaTable": lambda: deltalake.DeltaTable(delta()),
    "Delta": delta,
    "JSON Lines": lambda: saved(pl.from_arrow(TABLE).write_ndjson, "a.jsonl"),
    "Feather": lambda: saved(lambda path: feather.write_feather(TABLE, path), "a.feather"),
    "IPC by Polars": lambda: saved(pl.from_arrow(TABLE).write_ipc, "a.arrow"),
    "IPC stream": lambda: saved(ipc_stream, "a.arrows"),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_labelled_in_row_order_with_its_keys(kind):
    table = TABLES[kind]()
    if isinstance(table, str) or kind == "RecordBatchReader":
        table = read(table, keep="name")
    model = fitted(table.drop(columns="name") if isinstance(table, dd.DataFrame) else table)
    assert model.summary()["columns"] == ["a", "b", "c"]
    labelled = model.label_table(table, keep="name").compute()
    assert (labelled.name.tolist(), labelled.label.tolist()) == (
        FRAME.name.tolist(),
        TRUTH.tolist(),
    )


def test_tables_in_memory_give_results_in_memory():
    for table in (pl.from_arrow(TABLE).drop("name"), TABLE.drop_columns("name")):
        assert isinstance(fitted(table).labels_, np.ndarray)


def test_chunks_do_not_depend_on_how_a_stream_was_cut():
    first, second = (
        read(TABLE.to_reader(size)).map_partitions(len).compute() for size in (70, 1100)
    )
    assert first.tolist() == second.tolist()
    assert len(first) > 4


def test_the_partitions_of_a_dataset_are_no_features():
    pq.write_to_dataset(
        TABLE.append_column("year", pa.array(2020 + TRUTH)), "d", partition_cols=["year"]
    )
    assert list(read(ds.dataset("d", partitioning="hive")).columns) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "other", [X, {"a": [1]}, dd.from_pandas(FRAME, 2), xr.Dataset({"a": ("x", [1])})]
)
def test_read_says_what_it_takes(other):
    with pytest.raises(TypeError, match="read takes paths"):
        read(other)


def test_a_stream_that_was_used_up_says_so():
    model = fitted(stream := TABLE.to_reader())
    with pytest.raises(ValueError, match=r"only once.*no rows"):
        model.predict(stream)


def test_a_delta_table_gives_the_live_rows_of_the_version_that_was_opened():
    deltalake.write_deltalake(
        "d", TABLE.append_column("half", pa.array(TRUTH)), partition_by=["half"]
    )
    deltalake.DeltaTable("d").delete("a = 0")
    live = FRAME[FRAME.a != 0].assign(half=TRUTH[FRAME.a != 0]).set_index("name").sort_index()
    with (
        open_source("d", keep=["name"]) as in_place,
        open_source("d", keep=["name", "half"]) as copied,
    ):
        deltalake.DeltaTable("d").delete("a = 1")
        assert "half=" in in_place.paths[0]
        assert (in_place.columns, in_place.left_out) == (["a", "b", "c"], {"half": "partition"})
        for source in (in_place, copied):
            found = source.with_keys.compute().set_index("name").sort_index()
            np.testing.assert_array_equal(found.to_numpy(float), live[found.columns])
    assert len(read(deltalake.DeltaTable("d", version=0))) == 1500
    with pytest.raises(ValueError, match="Delta table"):
        read("d/*/*.parquet")


def test_a_column_added_to_a_delta_table_is_missing_in_older_rows():
    deltalake.write_deltalake("d", pa.table({"a": [1.5]}))
    deltalake.write_deltalake(
        "d", pa.table({"a": [2.5], "b": [3.5]}), mode="append", schema_mode="merge"
    )
    np.testing.assert_array_equal(read("d").compute().sort_values("a"), [[1.5, np.nan], [2.5, 3.5]])


def test_rows_in_a_deletion_vector_are_not_read(tmp_path):
    """deltalake writes none, so this one is made by hand: a Roaring bitmap, inline in the log."""
    deltalake.write_deltalake("d", TABLE, configuration={"delta.enableDeletionVectors": "true"})
    log = tmp_path / "d/_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    (add,) = [action["add"] for action in actions if "add" in action]
    gone = np.array([3, 4, 7, 11, 18, 29], "<u2")
    head = np.array([1681511377, 1, 0, 0, 12346, 1, (len(gone) - 1) << 16, 16], "<u4")
    z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = np.frombuffer(head.tobytes() + gone.tobytes(), ">u4").tolist()
    text = "".join(z85[word // 85**place % 85] for word in words for place in range(4, -1, -1))
    vector = {
        "storageType": "i",
        "pathOrInlineDv": text,
        "sizeInBytes": 44,
        "cardinality": len(gone),
    }
    changes = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, changes)))
    np.testing.assert_array_equal(read("d").compute(), np.delete(X, gone, axis=0))


def test_a_delta_table_has_one_row_order_whichever_engine_reads_it():
    for name, setting in (("plain", "false"), ("vectors", "true")):
        for start in range(0, 1500, 190):
            part = TABLE[start : start + 190]
            configuration = {"delta.enableDeletionVectors": setting}
            deltalake.write_deltalake(name, part, mode="append", configuration=configuration)
    logged = pa.concat_tables(map(pq.read_table, deltalake.DeltaTable("vectors").file_uris()))
    for name in ("plain", "vectors", "vectors", "vectors"):
        assert read(name, keep="name").compute().name.tolist() == logged["name"].to_pylist()


def test_every_stream_in_a_file_is_read(tmp_path):
    content = (tmp_path / saved(ipc_stream, "a.arrows")).read_bytes()
    (tmp_path / "a.arrows").write_bytes(2 * content)
    np.testing.assert_array_equal(read("a.arrows").compute(), [*X, *X])
    with open("a.arrows", "ab") as file, pa.ipc.new_stream(file, pa.schema({"z": pa.int8()})):
        pass
    with pytest.raises(ValueError, match="streams of different columns"):
        read("a.arrows")


def test_a_polars_series_is_a_table_of_one_column():
    np.testing.assert_array_equal(read(pl.Series(X.tolist())).compute(), X)
    assert read(pl.Series("a", [2**70, 3], pl.Int128)).compute().a.tolist() == [2.0**70, 3]
    fitted(pl.Series(X.tolist()))
    fitted(pl.from_arrow(TABLE).drop("name").cast(pl.Int128))


def test_a_delta_table_on_s3():
    with s3_server() as s3:
        s3.filesystem().put(delta(), f"{s3.url}/delta", recursive=True)
        np.testing.assert_array_equal(
            read(f"{s3.url}/delta", storage_options=s3.storage_options).compute(), X
        )


def cells(matrix):
    obs = pd.DataFrame({"donor": pd.Categorical(np.where(TRUTH, "x", "y"))}, FRAME.name.to_numpy())
    var = pd.DataFrame(index=["CD3", "CD4", "CD8"])
    return anndata.AnnData(
        matrix(X), obs, var, obsm={"X_pca": X + 1}, layers={"counts": matrix(2 * X)}
    )


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("matrix", [np.array, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("form", ["memory", "view", "backed", "h5ad", "zarr"])
def test_anndata_gives_x_by_marker_with_labels_for_obs(form, matrix):
    adata = cells(matrix)
    data = {
        "memory": lambda: adata,
        "view": lambda: adata[np.arange(1500)],
        "backed": lambda: anndata.read_h5ad(saved(adata.write_h5ad, "a.h5ad"), backed="r"),
        "h5ad": lambda: saved(adata.write_h5ad, "a.h5ad"),
        "zarr": lambda: saved(adata.write_zarr, "a.zarr"),
    }[form]()
    model = fitted(read(data) if isinstance(data, str) else data)
    assert (model.summary()["array"], model.summary()["columns"]) == ("X", ["CD3", "CD4", "CD8"])
    adata.obs["cluster"] = dask.compute(model.labels_)[0]
    assert adata.obs.cluster.tolist() == TRUTH.tolist()
    np.testing.assert_array_equal(read(data, variable="obsm/X_pca").compute(), X + 1)
    counts = read(data, variable="counts", columns=["CD8"], keep="donor").compute()
    assert (counts.CD8.tolist(), counts.donor.tolist()) == (
        (2 * X[:, 2]).tolist(),
        adata.obs.donor.tolist(),
    )


@pytest.mark.parametrize("matrix", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_the_raw_matrix_of_a_backed_anndata(matrix):
    adata = cells(matrix)
    adata.raw = adata
    backed = anndata.read_h5ad(saved(adata[:, :1].copy().write_h5ad, "a.h5ad"), backed="r")
    np.testing.assert_array_equal(read(backed, variable="raw/X").compute(), X)


def test_a_model_of_a_layer_predicts_on_that_layer():
    adata = cells(np.array)
    adata.X[:] = 0
    model = KMeans(2, init=2 * X[:2]).fit(read(adata, variable="counts"))
    assert model.predict(adata).tolist() == TRUTH.tolist()
    model.save("model.json")
    CliRunner().invoke(
        app, ["predict", "model.json", saved(adata.write_h5ad, "a.h5ad"), "-o", "out"]
    )
    assert (
        adata.obs.assign(label=pd.read_parquet("out/labels.parquet").label).label.tolist()
        == TRUTH.tolist()
    )


@pytest.mark.parametrize("matrix", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(("name", "method"), [("a.h5ad", "write_h5ad"), ("a.zarr", "write_zarr")])
def test_an_anndata_that_is_rewritten_after_it_was_opened_is_an_error(matrix, name, method):
    adata = cells(matrix)
    frame = read(saved(getattr(adata, method), name))
    getattr(adata[::-1].copy(), method)(name)
    with pytest.raises(ValueError, match="has changed since it was opened"):
        frame.compute()


def test_the_matrices_of_an_anndata_view_are_arrays():
    view = cells(np.array)[:]
    fitted(view.X)
    fitted(cells(sparse.csr_matrix)[:].X)


def write_fcs(path, rows, order=(0, 1, 2)):
    events = np.c_[np.arange(len(rows)) / 10, rows[:, order]]
    channels, markers = (
        np.array(names)[[*order]] for names in (["FSC-A", "FL1", "FL2"], ["", "CD4", "CD8"])
    )
    with open(path, "wb") as file:
        flowio.create_fcs(file, events.ravel().tolist(), ["Time", *channels], ["", *markers])


def test_a_study_of_fcs_files_matches_channels_by_marker(tmp_path):
    write_fcs("s1.fcs", X[:1000])
    write_fcs("s2.fcs", X[1000:], (2, 0, 1))
    (tmp_path / "samples.csv").write_text("file,donor\ns1.fcs,x\n")
    model = fitted(read(tmp_path))
    assert model.summary()["columns"] == ["FSC-A", "CD4", "CD8"]
    assert model.summary()["left_out"]["Time"] == "time"
    assert model.labels_.compute().index.value_counts().to_dict() == {"s1.fcs": 1000, "s2.fcs": 500}


@pytest.mark.parametrize(
    "form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix]
)
def test_sparse_matrices(form):
    assert fitted(form(X)).predict(form(X[:5])).tolist() == TRUTH[:5].tolist()


@pytest.mark.parametrize("chunks", [(700, 3), (700, 2)])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array])
def test_dask_arrays_of_sparse_matrices(form, chunks):
    assert isinstance(fitted(da.from_array(X, chunks).map_blocks(form)).labels_, da.Array)


def spark_vectors():
    def vector(i, row):
        held = np.flatnonzero(row)
        sparse_ = {"type": 0, "size": 3, "indices": held.tolist(), "values": row[held].tolist()}
        return (
            sparse_ if i % 2 else {"type": 1, "size": None, "indices": None, "values": row.tolist()}
        )

    return pa.array([vector(i, row) for i, row in enumerate(X)])


def dask_lists():
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(pd.DataFrame({"emb": list(X)}), 3)


def in_parquet(column):
    return saved(lambda path: pq.write_table(pa.table({"emb": column}), path), "emb.parquet")


VECTORS = {
    "pandas arrays": lambda: pd.DataFrame({"emb": list(X)}),
    "pandas lists": lambda: pd.DataFrame({"emb": X.tolist()}),
    "pandas series": lambda: pd.Series(list(X), name="emb"),
    "pandas Arrow": lambda: pd.read_parquet(in_parquet(X.tolist()), dtype_backend="pyarrow"),
    "pandas Spark": lambda: pd.read_parquet(in_parquet(spark_vectors())),
    "Dask": dask_lists,
    "Dask Parquet": lambda: dd.read_parquet(in_parquet(X.tolist())),
    "Dask series": lambda: dd.read_parquet(in_parquet(X.tolist()))["emb"],
    "Polars list": lambda: pl.DataFrame({"emb": X.tolist()}),
    "Polars array": lambda: pl.DataFrame({"emb": X}).lazy(),
    "DuckDB array": lambda: (
        duckdb.connect().read_parquet(in_parquet(X.tolist())).select("emb::float[3] as emb")
    ),
    "integers": lambda: read(in_parquet(X.astype(int).tolist())),
    "tensor": lambda: read(in_parquet(pa.FixedShapeTensorArray.from_numpy_ndarray(X))),
    "tensor in memory": lambda: pa.table({"emb": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}),
    "Spark": lambda: read(in_parquet(spark_vectors())),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_a_model_of_one_column_of_vectors_predicts_on_any_other(kind):
    model = fitted(data := VECTORS[kind]())
    assert (model.summary()["columns"], as_source(data).kind) == (
        ["emb[0]", "emb[1]", "emb[2]"],
        "vectors",
    )
    assert np.asarray(model.predict(data)).tolist() == TRUTH.tolist()
    assert model.predict(pd.DataFrame({"id": ["x"], "emb": [X[1]]})).tolist() == [1]


def test_lists_that_dask_turned_into_text_name_its_setting():
    with pytest.raises(ValueError, match="convert-string"):
        KMeans(2).fit(dd.from_pandas(pd.DataFrame({"emb": list(X)}), 2))


def test_each_date_of_a_cube_is_a_row_and_its_map_the_features():
    maps = 10 * TRUTH[:40, None, None] + rng.normal(size=(40, 4, 5))
    coords = {"time": pd.date_range("2024", periods=40), "y": range(4), "x": range(5)}
    cube = xr.DataArray(maps, coords, name="t").transpose("y", "time", "x")
    cube.to_netcdf("cube.nc")
    rows = maps.reshape(40, 20)
    plain = KMeans(2, init=rows[:2]).fit(rows)
    for data, dims in (
        (cube.chunk(3), ("y", "x")),
        (read("cube.nc", feature_dim=["y", "x"]), None),
    ):
        model = KMeans(2, init=rows[:2], feature_dim=dims).fit(data)
        np.testing.assert_allclose(model.cluster_centers_, plain.cluster_centers_)
        xr.testing.assert_equal(
            model.labels_.compute(), xr.DataArray(plain.labels_, {"time": cube.time})
        )
        assert (
            model.predict(data.transpose("x", "y", "time")).values.tolist() == TRUTH[:40].tolist()
        )


DAMAGED = {
    "a.h5ad": lambda path: cells(np.array).write_h5ad(path),
    "a.fcs": lambda path: write_fcs(path, X),
    "a.feather": lambda path: feather.write_feather(TABLE, path),
    "a.arrows": ipc_stream,
    "a.jsonl": pl.from_arrow(TABLE).write_ndjson,
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    path = tmp_path / saved(DAMAGED[name], name)
    path.write_bytes(path.read_bytes()[:-1001])
    with pytest.raises((ValueError, OSError), match=f"^{path}: "):
        read(path).compute()


@pytest.mark.parametrize(
    ("module", "extra", "make"),
    [
        ("deltalake", "delta", delta),
        ("flowio", "fcs", lambda: saved(DAMAGED["a.fcs"], "a.fcs")),
        ("anndata.io", "anndata", lambda: saved(DAMAGED["a.h5ad"], "a.h5ad")),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, module, extra, make):
    path = make()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "daskclust\[{extra}\]"'):
        read(path)


def test_an_estimator_imports_none_of_the_optional_libraries():
    program = "import sys; from daskclust import KMeans, read; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    optional = {
        "anndata",
        "deltalake",
        "duckdb",
        "flowio",
        "polars",
        "rasterio",
        "xarray",
        "dask.dataframe",
    }
    assert not optional & set(loaded)


def test_a_stream_is_never_cut_short_by_an_absent_column():
    stream = pa.RecordBatchReader.from_batches(TABLE.schema, TABLE.to_batches(10))
    with pytest.raises(ValueError, match=r"no column 'z', which exclude .* 'a', 'b', 'c'"):
        read(stream, columns=["a", "z"], exclude=["z"])

    feather.write_feather(TABLE, "1.arrow", chunksize=10)
    feather.write_feather(TABLE.drop_columns("b"), "2.arrow", chunksize=10)
    found = read("*.arrow", columns=["a", "b"], exclude=["b"]).compute()
    assert found.a.tolist() == 2 * X[:, 0].tolist()


@pytest.mark.parametrize("table", [lambda: TABLE, parquet])
def test_exclude_is_checked_beside_columns(table):
    assert list(read(table(), columns=["a"], exclude=["b"]).columns) == ["a"]
    with pytest.raises(ValueError, match=r"no column 'B', which exclude .* Did you mean 'b'"):
        read(table(), columns=["a", "b"], exclude=["B"])


@pytest.mark.parametrize("variable", ["layers/shifted", "obsm/shifted"])
def test_a_warm_start_reads_the_matrix_of_its_model(variable):
    adata = anndata.AnnData(X + 100, layers={"shifted": X}, obsm={"shifted": X})
    model = fitted(read(adata, variable=variable))
    np.testing.assert_allclose(KMeans(2, init=model).fit(adata).cluster_centers_, CENTERS)
