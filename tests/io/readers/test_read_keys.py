"""Columns that are named as keys are left out, and no number is judged by its values."""

import warnings

import numpy as np
import pandas as pd
import pytest

from daskclust import read
from daskclust.inputs.sources import as_source
from daskclust.io.readers import open_source

N = 3000
rng = np.random.default_rng(0)
BLOB = {"x": rng.normal(size=N), "y": rng.normal(size=N)}
KEYS = {
    "customer_id": (rng.integers(0, 50, N), "key"),
    "ID": (rng.normal(size=N), "key"),
    "ProductKey": (rng.integers(800, 860, N), "key"),
    "l_partkey": (rng.integers(800, 860, N), "key"),
    "store_sk": (rng.integers(800, 860, N), "key"),
    "Unnamed: 0": (np.arange(N), "index"),
    "key": (rng.integers(0, 12, N), "named as a key"),
    "index": (rng.normal(size=N), "named as a key"),
    "zip": (rng.integers(10_000, 99_999, N), "named as a key"),
}
OTHERS = {
    "n": np.arange(N),
    "millis": 1_700_000_000_000 + rng.integers(0, 10**10, N),
    "phone": rng.integers(10**9, 10**10, N),
    "paid": rng.integers(0, 2, N),
    "has_id": rng.integers(0, 2, N),
    "turkey": rng.integers(0, 16, N),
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


def test_files_and_frames_lose_the_same_columns(write):
    columns = BLOB | {name: values for name, (values, _) in KEYS.items()} | OTHERS
    with pytest.warns(
        UserWarning, match=r"features: 'key', 'index',? (and )?'zip' \(named as a key"
    ):
        from_file = as_source(read(write(columns)))
    for source in (from_file, as_source(pd.DataFrame(columns), guess=True)):
        assert source.left_out == {name: why for name, (_, why) in KEYS.items()}
        assert source.names == [*BLOB, *OTHERS]
        assert source.kind == "table"
    assert as_source(pd.DataFrame(columns)).names == list(columns)


def test_columns_brings_one_back_and_exclude_leaves_one_out(write):
    path = write(BLOB | {"key": np.arange(N)})
    with warnings.catch_warnings(action="error"):
        assert list(read(path, columns=["key", "x"]).columns) == ["key", "x"]
        assert list(read(path, exclude=["key", "x"]).columns) == ["y"]
        assert list(read(path, keep="key").columns) == ["key", "x", "y"]
    with pytest.raises(ValueError, match="no column 'z', which exclude"):
        read(path, exclude="z")


def test_a_key_stays_if_it_is_wanted_or_alone(write):
    with open_source(write(BLOB | {"key": np.arange(N)}), wanted=["key"]) as opened:
        assert opened.columns == ["x", "y", "key"]
    with open_source(write({"key": np.arange(N)})) as opened:
        assert opened.columns == ["key"]
    assert as_source(pd.DataFrame({"key": np.arange(N)}), guess=True).names == ["key"]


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
