from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskclust import read
from daskclust.io.readers import open_source, sizes
from daskclust.io.readers.arrow import parquet_rows


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 3)), columns=["a", "b", "c"])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sizes, "CHUNK_BYTES", 8000)
    monkeypatch.setattr(sizes, "WHOLE_BLOCK_BYTES", 24_000)
    monkeypatch.setattr(parquet_rows, "_BATCH_CELLS", 1)


@pytest.mark.parametrize(
    ("group_rows", "copied"), [(10, False), (900, False), (2500, False), (5000, True)]
)
def test_chunks_are_bounded_whatever_the_row_groups(
    tmp_path, frame, small_chunks, group_rows, copied
):
    path = tmp_path / "rows.parquet"
    frame.assign(id=np.arange(5000) + 2**60).to_parquet(path, row_group_size=group_rows)
    with open_source(path, keep=["id"]) as found:
        pd.testing.assert_frame_equal(found.data.compute(), frame)
        assert found.with_keys["id"].compute().tolist() == list(range(2**60, 2**60 + 5000))
        sizes = found.data.map_partitions(len).compute()
        assert 4 < len(sizes) < 30
        assert sizes.max() <= 1024
        assert (found.paths != found.inputs) == copied


def test_selecting_columns_keeps_the_partitions(tmp_path, frame, small_chunks):
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=500)
    X = read(tmp_path / "rows.parquet")
    assert X[["a"]].optimize().npartitions == len(X[["a"]].to_delayed()) == X.npartitions == 10
    np.testing.assert_array_equal(X[["a"]].to_dask_array(lengths=True).compute(), frame[["a"]])


def test_every_numeric_type_is_a_feature(tmp_path):
    table = {
        "int": pa.array([1, None], pa.int8()),
        "big": pa.array([2**64 - 1, 0], pa.uint64()),
        "flag": [True, None],
        "money": [Decimal("0.1"), Decimal("123456.789")],
        "name": pa.array(["x", "y"]).dictionary_encode(),
        "zip": ["01234", "56789"],
        "day": [date(2024, 1, 5), None],
        "list": [[1], [2]],
    }
    pq.write_table(pa.table(table), tmp_path / "rows.PARQUET")
    with open_source(tmp_path / "rows.PARQUET") as found:
        np.testing.assert_array_equal(
            found.data.compute().astype(float),
            [[1, 2.0**64, 1, 0.1], [np.nan, 0, np.nan, 123456.789]],
        )
        assert found.data.big.compute().tolist() == [2**64 - 1, 0]
        assert found.left_out == {
            "name": "text",
            "zip": "key",
            "day": "date",
            "list": "nested",
        }
    with open_source(tmp_path / "rows.PARQUET", columns=["zip"], keep=["name", "day"]) as found:
        assert found.with_keys.compute().iloc[0].tolist() == ["x", date(2024, 1, 5), 1234]
    with pytest.raises(ValueError, match="column 'day' holds date values"):
        read(tmp_path / "rows.PARQUET", columns=["day"])


def test_float32_stays_float32(tmp_path, frame):
    frame.astype("float32").to_parquet(tmp_path / "rows.parquet")
    pd.testing.assert_frame_equal(
        read(tmp_path / "rows.parquet").compute(), frame.astype("float32")
    )


@pytest.mark.parametrize("name", [None, "id"])
def test_a_saved_index_is_not_a_feature(tmp_path, frame, name):
    frame.sample(frac=1, random_state=0).rename_axis(name).to_parquet(tmp_path / "rows.parquet")
    with open_source(tmp_path / "rows.parquet") as found:
        assert found.columns == ["a", "b", "c"]
        assert list(found.left_out.values()) == ["index"]


def test_hive_partitions_can_be_kept_or_named(tmp_path):
    rows = pd.DataFrame({"a": [1.0, 2.0, 3.0], "month": [2, 10, 10], "site": ["p q", "r", "s"]})
    rows.to_parquet(tmp_path / "table", partition_cols=["month", "site"])
    (tmp_path / "table" / "_SUCCESS").touch()
    with open_source(tmp_path / "table") as found:
        assert found.left_out == {"month": "partition", "site": "partition"}
    with open_source(f"{tmp_path}/table/**/*.parquet", keep=["month", "site"]) as found:
        assert found.with_keys.compute().to_dict("list") == rows.to_dict("list")
    assert read(tmp_path / "table", columns=["month"]).compute()["month"].tolist() == [2, 10, 10]


def test_files_match_by_name(tmp_path):
    pd.DataFrame({"a": [1], "b": [2]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"b": [4.5], "a": ["3"]}).to_parquet(tmp_path / "2.parquet")
    pd.DataFrame({"a": []}).to_parquet(tmp_path / "3.parquet")
    assert read(tmp_path).compute().to_dict("list") == {"a": [1, 3], "b": [2, 4.5]}
    pd.DataFrame({"b": [6, 8], "a": ["5", "oops"]}).to_parquet(tmp_path / "3.parquet")
    with pytest.raises(ValueError, match=r"3\.parquet, row 2: column 'a' holds 'oops'"):
        read(tmp_path)
    pd.DataFrame({"a": [5]}).to_parquet(tmp_path / "3.parquet")
    with pytest.raises(ValueError, match=r"3\.parquet: no column 'b'"):
        read(tmp_path)


def test_a_text_column_that_is_partly_numbers_is_an_error(tmp_path, small_chunks):
    pd.DataFrame({"a": 1.0, "b": ["2.5"] * 3000 + ["oops"]}).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match=r"rows\.parquet, row 3001: column 'b' holds 'oops'"):
        read(tmp_path / "rows.parquet")


def test_a_damaged_or_changed_file_is_named(tmp_path, frame):
    path = tmp_path / "rows.parquet"
    frame.to_parquet(path)
    X = read(path)
    frame[:10].to_parquet(path)
    with pytest.raises(ValueError, match=r"rows\.parquet: the file has changed"):
        X.compute()
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"rows\.parquet: .*corrupted"):
        read(path)


@pytest.mark.parametrize(
    "type_",
    [
        pa.list_(pa.float32()),
        pa.large_list(pa.float64()),
        pa.list_(pa.float16(), 3),
        pa.list_(pa.int8(), 3),
    ],
)
def test_a_column_of_embeddings_gives_its_numbers(tmp_path, type_):
    rows = np.random.default_rng(0).integers(-99, 99, (2500, 3))
    lists = pa.array(list(rows.astype(type_.value_type.to_pandas_dtype())), type_)
    table = pa.table({"id": 2**60 + np.arange(2500), "emb": lists, "tags": [[1, 2]] * 2500})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=700)
    found = read(tmp_path / "rows.parquet", keep=["id"]).compute()
    assert list(found) == ["id", "emb[0]", "emb[1]", "emb[2]"]
    assert found.pop("id").tolist() == table["id"].to_pylist()
    np.testing.assert_array_equal(found, rows)
    np.testing.assert_array_equal(read(tmp_path / "rows.parquet", columns=["emb"]).compute(), rows)
    np.testing.assert_array_equal(
        read(tmp_path / "rows.parquet", columns=["emb[2]"]).compute(), rows[:, 2:]
    )


def test_an_absent_embedding_is_missing_and_one_of_another_length_is_an_error(
    tmp_path, monkeypatch
):
    lists = [[1.5, 2.5], None, [], [None, 3.5]]
    pq.write_table(
        pa.table({"emb": lists, "ragged": [[1.5], [1.5, 2.5]] * 2}), tmp_path / "rows.parquet"
    )
    expected = [[1.5, 2.5], [np.nan] * 2, [np.nan] * 2, [np.nan, 3.5]]
    np.testing.assert_array_equal(read(tmp_path / "rows.parquet").compute(), expected)
    pq.write_table(
        pa.table({"emb": [*lists * 500, [1.5]]}), tmp_path / "rows.parquet", row_group_size=700
    )
    for chunk_bytes in (10**6, 1000):  # one piece, and one for each row group
        monkeypatch.setattr("daskclust.io.readers.sizes.CHUNK_BYTES", chunk_bytes)
        with pytest.raises(
            ValueError, match=r"rows.parquet: column 'emb' holds 1 numbers in row 2001"
        ):
            read(tmp_path / "rows.parquet").compute()
