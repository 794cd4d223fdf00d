"""What a source says of its input's columns, whatever holds them."""

from itertools import product

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import sparse

from daskclust import KMeans, load, read
from daskclust.columns import by_name
from daskclust.inputs.sources import as_source

N = 3000
rng = np.random.default_rng(0)
BLOB = pd.DataFrame({"x": rng.normal(size=N), "y": rng.normal(size=N)})


@pytest.fixture(params=["pandas", "dask", "polars", "duckdb", "read"])
def hold(request, tmp_path):
    """A function that puts a pandas frame into one of the containers."""

    def hold(frame):
        if request.param == "pandas":
            return frame
        if request.param == "dask":
            with dask.config.set({"dataframe.convert-string": False}):
                return dd.from_pandas(frame, npartitions=3)
        path = tmp_path / "rows.parquet"
        frame.to_parquet(path)
        openers = {"polars": pl.read_parquet, "duckdb": duckdb.read_parquet, "read": read}
        return openers[request.param](str(path))

    return hold


def test_input_names_are_all_the_columns_of_the_input(hold):
    X = hold(BLOB.assign(on=pd.Timestamp(0), paid=BLOB.x > 0, emb=list(np.eye(N, 3))))
    source = as_source(X, categorical="auto")
    assert source.input_names == list(X.columns)
    assert source.vectors == {"emb": 3}


def test_arrays_have_no_names_and_may_be_sparse():
    dense = as_source(np.eye(3), guess=True)
    assert dense.input_names is None
    assert not dense.may_hold_keys
    assert not dense.is_sparse
    assert as_source(sparse.eye(3)).is_sparse


def test_keys_are_sought_in_a_table_whose_columns_nobody_named(tmp_path):
    path = tmp_path / "rows.csv"
    BLOB.to_csv(path, index=False)
    assert as_source(BLOB, guess=True).may_hold_keys
    assert as_source(read(path)).may_hold_keys
    assert not as_source(BLOB).may_hold_keys
    assert not as_source(BLOB, names=["x"], guess=True).may_hold_keys
    assert not as_source(read(path, columns=["x"]), guess=True).may_hold_keys


def test_only_a_folded_category_has_one_key_for_several_spellings():
    frame = pd.DataFrame({"state": ["va", "VA", "va "], "gene": ["AA", "Aa", "aa"]})
    source = as_source(frame, categorical="auto", folded=["state"])
    states, genes = source.layout.convert(frame).T
    assert len(set(states)) == 1
    assert len(set(genes)) == 3


@pytest.mark.parametrize(
    ("predicate", "matching", "others"),
    [
        (by_name.is_named_as_time, "time event_time createdAt ts", "runtime uptime_ns update lat"),
        (by_name.is_named_as_date, "date OrderDate day dob", "update steps_per_day"),
        (by_name.is_named_as_account, "phone account_number sku", "casino account_balance"),
    ],
)
def test_names_match_by_whole_words(predicate, matching, others):
    assert all(map(predicate, matching.split()))
    assert not any(map(predicate, others.split()))


def test_a_vector_is_taken_alone_unless_more_is_asked_for(hold):
    frame = BLOB.assign(emb=list(rng.normal(size=(N, 2))), n_chars=7, lang=["de", "en"] * (N // 2))
    X = hold(frame)
    alone = as_source(X, categorical="auto")
    assert alone.names == ["emb[0]", "emb[1]"]
    assert alone.left_out == dict.fromkeys(["x", "y", "n_chars", "lang"], "beside a vector")
    assert alone.kind == "vectors"
    assert not alone.categories

    more = as_source(X, categorical=["lang"], wanted=["n_chars"])
    assert more.names == ["emb[0]", "emb[1]", "n_chars"]
    assert more.categories == ["lang"]


def test_columns_that_read_was_given_stay_beside_a_vector(tmp_path):
    path = tmp_path / "rows.parquet"
    BLOB.assign(emb=list(np.eye(N, 2)), lang=["de", "en"] * (N // 2)).to_parquet(path)
    assert as_source(read(path, columns=["emb", "x"])).names == ["emb[0]", "emb[1]", "x"]
    assert as_source(read(path, categorical=["lang"]), categorical="auto").categories == ["lang"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_count_does_not_join_an_embedding(hold, metric):
    embedding = np.eye(3)[np.arange(N) % 3] + 0.05 * rng.normal(size=(N, 3))
    X = hold(pd.DataFrame({"emb": list(embedding), "n_chars": rng.integers(0, 5000, N)}))
    model = KMeans(3, metric=metric, n_init=2, random_state=0)
    expected = model.fit_predict(embedding)
    assert_array_equal(np.asarray(model.fit(X).predict(X)), expected)


def test_a_wanted_column_that_can_be_no_feature_is_an_error(hold):
    with pytest.raises(ValueError, match=r"'on', which is left out of the features \(date\)"):
        as_source(hold(BLOB.assign(on=pd.Timestamp(0))), wanted=["on"])


@pytest.mark.parametrize("first", [[], [None] * 5, ["unknown"] * 5])
def test_text_is_judged_by_more_than_its_first_partition(first):
    days = pd.date_range("2024-01-01", periods=100).astype(str).repeat(N // 100)
    rest = BLOB.assign(note=[f"n{i}" for i in range(N)], on=days)
    top = rest[: len(first)].assign(note=first, on=first).astype(rest.dtypes)
    frame = dd.from_map(lambda i: [top, rest][i], range(2), meta=rest[:0])
    assert as_source(frame, categorical="auto").left_out == {"note": "text", "on": "date"}


def test_dates_are_found_between_empty_partitions():
    parts = [BLOB.assign(on="2024-01-31")[: 10 if i == 1 else 0] for i in range(12)]
    frame = dd.from_map(lambda i: parts[i], range(12), meta=parts[0])
    assert as_source(frame, categorical="auto").left_out == {"on": "date"}


def test_numbers_in_a_column_of_objects_are_numbers():
    frame = BLOB.astype(object)
    frame.loc[0, "x"] = None
    source = as_source(frame, categorical="auto")
    assert source.names == ["x", "y"]
    assert_array_equal(source.layout.convert(frame), BLOB.assign(x=BLOB.x[1:]))
    frame.loc[N - 1, "x"] = "?"
    assert as_source(frame, categorical="auto").left_out == {"x": "numbers as text"}


GROUPS = np.arange(N) % 2
GROUPED = BLOB.assign(x=BLOB.x + 20 * GROUPS)
WORDS = [None, *np.array(["a", "b"])[GROUPS[1:]].tolist()]


def fit_and_reload(X, tmp_path, **parameters):
    """The values of the model's one category, after a check that a saved copy labels alike."""
    model = KMeans(2, n_init=1, random_state=0, **parameters).fit(X)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert_array_equal(np.asarray(loaded.predict(X)), np.asarray(model.labels_))
    [category] = loaded._model.schema.categories
    return set(category.values)


def test_an_array_of_objects_with_a_category_is_a_table(tmp_path):
    X = GROUPED.assign(word=WORDS)[["x", "word", "y"]].to_numpy()
    assert fit_and_reload(X, tmp_path, categorical=[1]) == {"a", "b"}


# Dask cannot make a frame with views.
@pytest.mark.parametrize(
    ("type_", "container"),
    [("enum", "dask"), *product(["enum", "view"], ["pandas", "arrow", "read"])],
)
def test_enums_and_views_of_text_are_categories(tmp_path, type_, container):
    if type_ == "enum":
        words = pl.Series(WORDS, dtype=pl.Enum(["a", "b"])).to_arrow()
    else:
        words = pa.array(WORDS, pa.string_view())
    table = pa.table(GROUPED).append_column("word", words)
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    containers = {
        "pandas": lambda: frame,
        "dask": lambda: dd.from_map(lambda i: frame, range(2), meta=frame[:0]),
        "arrow": lambda: table,
        "read": lambda: read(table),
    }
    assert fit_and_reload(containers[container](), tmp_path) == {"a", "b"}


def test_infinity_as_a_category_is_saved(tmp_path):
    frame = GROUPED.assign(limit=np.array([5.0, np.inf])[GROUPS])
    assert fit_and_reload(frame, tmp_path, categorical=["limit"]) == {5.0, "inf"}


def test_long_integers_stay_distinct_as_categories(hold, tmp_path):
    shops = pd.array(2**60 + GROUPS, "Int64")
    X = hold(GROUPED.assign(shop=shops))
    assert fit_and_reload(X, tmp_path, categorical=["shop"]) == {2**60, 2**60 + 1}


def test_long_integers_with_nulls_and_no_statistics(tmp_path):
    path = tmp_path / "rows.parquet"
    table = pa.table({"shop": [2**60, None, 2**60 + 1], "x": [1.0, 2.0, 3.0]})
    pq.write_table(table, path, write_statistics=False)
    X = read(path, categorical=["shop"])
    assert X.shop.compute().dropna().tolist() == [2**60, 2**60 + 1]
    assert KMeans(1, categorical=None, missing="skip").fit(X).cluster_centers_[0, 0] == 2.0**60


def test_a_pixel_with_no_band_is_skipped_without_a_parameter():
    bands = GROUPED.to_numpy(copy=True).T.reshape(2, 50, 60)
    bands[:, :5] = np.nan
    raster = xr.DataArray(bands, dims=["band", "y", "x"])
    model = KMeans(2, n_init=1, random_state=0).fit(raster)
    for labels in (model.labels_, model.predict(raster)):
        assert_array_equal(labels == -2, np.isnan(bands[0]))
