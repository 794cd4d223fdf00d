"""What a source says of its input's columns, whatever holds them."""

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from daskclust import read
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
