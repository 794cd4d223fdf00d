"""Columns that name or date a row are left out of the features, and measurements are not."""

import warnings

import numpy as np
import pandas as pd
import pytest

from daskclust import read
from daskclust.inputs.sources import as_source
from daskclust.io.readers import open_source
from daskclust.io.readers.judging.keys import reasons_to_leave_out

N = 3000
rng = np.random.default_rng(0)
BLOB = {"x": rng.normal(size=N), "y": rng.normal(size=N)}
NO_FEATURES = {
    "n": (np.arange(N), "row counter"),
    "shuffled": (rng.permutation(N) + 10_000, "row counter"),
    "filtered": (np.sort(rng.choice(3 * N, N, replace=False)).astype(float), "row counter"),
    "stepped": (1000 * np.arange(N), "row counter"),
    "customer_id": (rng.integers(0, 50, N), "key"),
    "hash": (rng.integers(-(2**63), 2**63, N), "key"),
    "millis": (1_700_000_000_000 + rng.integers(0, 10**10, N), "timestamp"),
    "seconds": (1.7e9 + rng.exponential(size=N).cumsum(), "timestamp"),
    "day": (20240100 + rng.integers(1, 29, N), "timestamp"),
}
FEATURES = {
    "age": rng.integers(18, 90, N),
    "sorted": np.sort(rng.integers(0, 1000, N)),
    "income": rng.lognormal(11, 1, N).round(),
    "population": rng.lognormal(20, 1, N).round(),
    "large": 1e8 * rng.normal(size=N) + 1.5e9,
    "paid": rng.integers(0, 2, N),
    "air_time": rng.integers(20, 600, N),
    "year": rng.integers(1990, 2024, N),
}


@pytest.fixture(params=["csv", "parquet", "npy"])
def write(request, tmp_path):
    def write(columns):
        frame = pd.DataFrame(columns)
        path = tmp_path / f"rows.{request.param}"
        if request.param == "npy":
            np.save(path, frame.to_records(index=False))
        else:
            getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return write


def test_counters_keys_and_timestamps_are_left_out_and_listed(write):
    path = write(BLOB | {name: values for name, (values, _) in NO_FEATURES.items()} | FEATURES)
    with pytest.warns(UserWarning, match="'n', 'shuffled'"):
        source = as_source(read(path))
    assert source.left_out == {name: why for name, (_, why) in NO_FEATURES.items()}
    assert (source.names, source.kind) == ([*BLOB, *FEATURES], "table")


def test_columns_brings_one_back_and_exclude_leaves_one_out(write):
    path = write(BLOB | {"n": np.arange(N)})
    with warnings.catch_warnings(action="error"):
        assert list(read(path, columns=["n", "x"]).columns) == ["n", "x"]
        assert list(read(path, exclude=["n", "x"]).columns) == ["y"]
        assert list(read(path, keep="n").columns) == ["n", "x", "y"]
    with pytest.raises(ValueError, match="no column 'z', which exclude"):
        read(path, exclude="z")


def test_a_counter_that_starts_again_in_each_file(tmp_path):
    for part in range(3):
        pd.DataFrame(BLOB | {"n": np.arange(N)}).to_parquet(tmp_path / f"{part}.parquet")
    with open_source(tmp_path) as source:
        assert source.left_out == {"n": "row counter"}


def test_a_number_that_stands_for_some_text_is_a_key(tmp_path):
    flight = rng.integers(1, 800, 10 * N)
    destination = rng.integers(0, 50, 800)[flight]
    delay = rng.integers(0, 800, 10 * N)
    frame = pd.DataFrame({"flight": flight, "to": [f"D{d}" for d in destination], "delay": delay})
    frame.assign(band=[f"B{d // 100}" for d in delay]).to_parquet(tmp_path / "a.parquet")
    with open_source(tmp_path / "a.parquet") as source:
        assert (source.columns, source.left_out["flight"]) == (["delay", "to", "band"], "key")


def test_arrays_are_vectors_and_take_exclude_by_position(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(300).reshape(100, 3))
    source = as_source(read(tmp_path / "a.npy", exclude=[1]))
    assert (source.names, source.left_out, source.kind) == (
        ["x0", "x2"],
        {"x1": "excluded"},
        "vectors",
    )


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_codes_of_which_a_few_are_digits_are_text(tmp_path, format):
    frame = pd.DataFrame(BLOB | {"model": [f"A{i}" if i % 50 else "150" for i in range(N)]})
    getattr(frame, f"to_{format}")(tmp_path / f"a.{format}", index=False)
    with pytest.warns(UserWarning, match="'model' .mostly text"):
        assert list(read(tmp_path / f"a.{format}").columns) == ["x", "y"]


def test_keys_by_name_and_by_look(write):
    keys = {name: rng.integers(800, 860, N) for name in ("ProductKey", "l_partkey", "store_sk")}
    keys |= {name: rng.integers(10**9, 10**10, N) for name in ("account_number", "phone")}
    others = {name: rng.integers(0, 16, N) for name in ("education_num", "has_phone", "turkey")}
    serial_days = dict.fromkeys(["date", "day", "steps_per_day"], rng.integers(44_000, 45_000, N))
    with open_source(write(BLOB | keys | others | serial_days)) as source:
        assert source.left_out == dict.fromkeys(keys, "key") | {"date": "date", "day": "date"}


@pytest.mark.parametrize("arrange", [np.sort, rng.permutation])
def test_measures_that_look_like_keys_or_times_stay_in_any_order(write, arrange):
    measures = {
        "market_cap": rng.integers(10**9, 2 * 10**9, N),
        "sentiment": rng.uniform(4e8, 3e9, N),
        "price": rng.choice(3 * N, N, replace=False),
        "bytes": rng.integers(10**9, 6 * 10**9, N),
        "v1": rng.integers(10**9, 2 * 10**9, N),
    }
    with open_source(
        write(BLOB | {name: arrange(each) for name, each in measures.items()})
    ) as source:
        assert source.left_out == {}


@pytest.mark.parametrize("name", ["grams", "net"])
def test_a_measure_beside_a_name_is_no_key(name):
    product = rng.integers(0, 900, 5 * N)
    frame = pd.DataFrame(
        {name: rng.integers(1, 1500, 900)[product], "product": [f"P{i}" for i in product]}
    )
    assert reasons_to_leave_out(frame.assign(u=0.5)) == {}


def test_the_sample_comes_from_all_over_the_table(write):
    n = 100_000
    level = np.r_[np.arange(n // 4), rng.integers(0, n // 4, n - n // 4)]
    with open_source(write({"u": rng.normal(size=n), "level": level, "n": np.arange(n)})) as source:
        assert source.left_out == {"n": "row counter"}


def test_frames_in_memory_follow_the_same_rules():
    frame = pd.DataFrame(
        BLOB | {name: values for name, (values, _) in NO_FEATURES.items()} | FEATURES
    )
    frame = frame.assign(
        at=pd.Timestamp(0), on="2024-01-31", plan="a", note=[f"n{i}" for i in range(N)]
    )
    expected = {name: why for name, (_, why) in NO_FEATURES.items()}
    assert reasons_to_leave_out(frame) == expected | {"at": "date", "on": "date", "note": "text"}
    assert reasons_to_leave_out(frame[["n", "note"]]) == {"note": "text"}
    assert reasons_to_leave_out(pd.DataFrame({"a": range(100), "b": rng.normal(size=100)})) == {}
