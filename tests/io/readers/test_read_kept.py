import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from typer.testing import CliRunner

from daskclust import KMeans, read
from daskclust.cli import app
from daskclust.io.readers import open_source, sizes
from daskclust.io.readers.arrow import parquet_rows
from daskclust.io.readers.text import json_blocks, parser

N = 8000
NOTES = {
    "distinct": [f"n{i:0199}" for i in range(N)],
    "repeated": ["n" * 200] * N,
    "categorical": pd.Categorical(["n" * 200] * N),
    "late": [f"n{i:0299}" if i > 2000 else "n" for i in range(N)],
}
SAVERS = {
    "rows.csv": lambda frame, path: frame.to_csv(path, index=False),
    "small-groups.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=100),
    "one-group.parquet": lambda frame, path: frame.to_parquet(path),
    "rows.npy": lambda frame, path: np.save(path, frame.to_records(False, {"note": "S300"})),
}


@pytest.mark.parametrize(
    ("name", "notes"),
    [(name, notes) for name in SAVERS for notes in (NOTES if "parquet" in name else ["distinct"])],
)
def test_kept_columns_count_towards_the_size_of_a_chunk(tmp_path, monkeypatch, name, notes):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 250_000)
    monkeypatch.setattr(sizes, "WHOLE_BLOCK_BYTES", 250_000)
    monkeypatch.setattr(parser, "_BLOCK_BYTES", 2**14)
    monkeypatch.setattr(parquet_rows, "_BATCH_CELLS", 2**14)
    frame = pd.DataFrame({"a": np.arange(N) / 2, "note": NOTES[notes]})
    SAVERS[name](frame, tmp_path / name)
    with open_source(tmp_path / name, keep=["note"]) as found:
        assert found.with_keys.memory_usage_per_partition(deep=True).compute().max() < 400_000
        assert found.with_keys.compute()["note"].tolist() == list(NOTES[notes])


ROWS = 60
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def typed_columns(seed):
    """Random cells of each Arrow type, over its whole range and with some nulls."""
    rng = np.random.default_rng(seed)

    def whole(dtype):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, ROWS, dtype, endpoint=True)

    def column(values, type_=None):
        return pa.array(values, type_, mask=rng.random(ROWS) < 0.1)

    words = rng.choice(["007", "NA", "", "2024-01-31", "=1+1", "größe", ' a,"b"\n'], ROWS).tolist()
    numbers = {name: column(whole(name)) for name in INTEGERS}
    numbers |= {name: column(rng.normal(size=ROWS).astype(name)) for name in ("float32", "float64")}
    numbers["bool"] = column(rng.random(ROWS) < 0.5)
    numbers["decimal"] = column(
        [Decimal(f"{n}.{abs(n) % 997}") for n in whole("int64").tolist()], pa.decimal128(30, 3)
    )
    others = {
        "string": column(words),
        "binary": column([rng.bytes(3) for _ in range(ROWS)]),
        "date": column(whole("int16").astype("int32"), pa.date32()),
        "micros": column(whole("int64") // 2**12, pa.timestamp("us", "UTC")),
        "nanos": column(whole("int64") // 2, pa.timestamp("ns", "Asia/Tokyo")),
        "duration": column(whole("int64") // 2, pa.duration("ns")),
        "time": column(whole("uint32").astype("int64"), pa.time64("us")),
        "list": column([whole("int64")[: rng.integers(4)].tolist() for _ in range(ROWS)]),
        "struct": column(
            [{"0": n, "b": word} for n, word in zip(whole("int64").tolist(), words, strict=True)]
        ),
    }
    return numbers, others


def through_parquet(table, folder):
    pq.write_table(table, folder / "a.parquet", row_group_size=25)
    return folder / "a.parquet", pq.read_table(folder / "a.parquet")


def through_feather(table, folder):
    feather.write_feather(table, folder / "a.arrow", chunksize=25)
    return folder / "a.arrow", table


def through_delta(table, folder):
    deltalake = pytest.importorskip("deltalake")
    lacking = ["nanos", "duration", "time", *INTEGERS[4:]]
    deltalake.write_deltalake(folder / "d", table.drop_columns(lacking))
    return folder / "d", deltalake.DeltaTable(folder / "d").to_pyarrow_table()


def through_polars(table, folder):
    frame = pytest.importorskip("polars").from_arrow(table)
    return frame.lazy(), frame.to_arrow()


def through_duckdb(table, folder):
    relation = (
        pytest.importorskip("duckdb")
        .connect()
        .from_arrow(table.drop_columns(["duration", "nanos"]))
    )
    return relation, relation.to_arrow_table()


def through_json(table, folder):
    table = table.select(["x", "int64", "uint64", "float64", "bool", "string", "list", "struct"])
    (folder / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in table.to_pylist()))
    return folder / "a.jsonl", table


def through_csv(table, folder):
    table = table.select(["x", "int64", "float64"])
    table.to_pandas(types_mapper=pd.ArrowDtype).to_csv(folder / "a.csv", index=False)
    return folder / "a.csv", table


def through_npy(table, folder):
    table = table.select(["x", *INTEGERS, "float32", "float64", "bool"]).drop_null()
    np.save(folder / "a.npy", table.to_pandas().to_records(index=False))
    return folder / "a.npy", table


STORES = [through_parquet, through_feather, through_delta, through_polars, through_duckdb]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("as_features", [False, True])
@pytest.mark.parametrize("store", [*STORES, through_json, through_csv, through_npy])
def test_kept_columns_come_back_as_stored(tmp_path, monkeypatch, store, as_features, seed):
    monkeypatch.setattr(json_blocks, "_BLOCK_CHARACTERS", 10 ** (seed + 2))
    numbers, others = typed_columns(seed)
    source, stored = store(pa.table({"x": np.linspace(0, 1, ROWS), **numbers, **others}), tmp_path)
    keep = stored.column_names[1:]
    features = ["x", *(name for name in keep if as_features and name in numbers)]
    X = read(source, columns=features, keep=keep)
    model = KMeans(1, missing="skip").fit(X[features])
    for frame in (X, model.label_table(X, keep=keep)):
        found = pa.table(frame.compute()[keep])
        for name in keep:
            assert found[name].equals(stored[name]), name


def test_a_kept_feature_reaches_the_labels_file_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pa.table(
        {"t": 1_700_000_000_000_000_001 + np.arange(40) * 10**9, "w": np.arange(1, 41, dtype="i1")}
    )
    pq.write_table(table, "a.parquet")
    command = "fit a.parquet -k 2 --method kmeans --columns t --keep t,w --weights w -o out"
    assert CliRunner().invoke(app, command).exit_code == 0
    assert pq.read_table("out/labels.parquet").select(["t", "w"]).equals(table)


def test_a_kept_feature_is_missing_where_na_values_say_so_and_text_warns(tmp_path):
    pq.write_table(pa.table({"n": [2**60 + 1, -9], "zip": ["007", "8"]}), tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="'zip'.*kept as floats"):
        found = read(
            tmp_path / "a.parquet", columns=["n", "zip"], keep=["n", "zip"], na_values=[-9]
        )
    assert pa.table(found.compute()).to_pydict() == {"n": [2**60 + 1, None], "zip": [7, 8]}


def test_a_kept_feature_follows_the_stated_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text(f"a;id\n1.234;{2**64 - 1}\n")
    with pytest.warns(UserWarning, match="'a'.*kept as floats"):
        found = read(tmp_path / "a.csv", columns=["a", "id"], keep=["a", "id"], decimal=",")
    assert found.compute().to_dict("list") == {"a": [1234], "id": [2**64 - 1]}


def test_a_key_with_a_fill_value_keeps_its_digits(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["x"] = [0.5, 1.5]
        file.create_dataset("id", data=[2**60 + 1, -1]).attrs["_FillValue"] = -1
    assert pa.array(read(tmp_path / "a.h5", keep="id").compute()["id"]).to_pylist() == [
        2**60 + 1,
        None,
    ]


def test_integers_of_128_bits_and_duckdbs_own_types_are_unchanged():
    duckdb, pl = map(pytest.importorskip, ["duckdb", "polars"])
    cells = {
        "uhugeint": 2**128 - 1,
        "hugeint": 1 - 2**127,
        "bignum": str(10**50),
        "bit": "0101",
        "timetz": "12:00:00+02",
    }
    query = ", ".join(f"'{cell}'::{name} AS \"{name}\"" for name, cell in cells.items())
    relation = duckdb.connect().sql(f"SELECT 0.5 AS x, {query}")
    assert read(relation, keep=list(cells)).compute().iloc[0].tolist() == [*cells.values(), 0.5]
    assert read(relation, columns=["uhugeint"]).compute().iloc[0, 0] == 2.0**128
    frame = pl.DataFrame({"x": [0.5], "id": pl.Series([2**127 - 1], dtype=pl.Int128)})
    assert read(frame, keep="id").compute()["id"].tolist() == [2**127 - 1]
