"""Arrays of every dtype, layout and chunking give the plain array's result."""

import gc
import weakref

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    assert_same_fit,
    blobs,
    chunked,
    column,
    each_method,
    quick,
    sorted_centers,
    strict,
    three_methods,
)

from daskclust import TCLUST, KMeans
from daskclust.execution import chunks

pytestmark = strict
X, CENTERS = blobs(400, 3, noise=0.03)
FOUR = column(0, 1, 10, 11)


def filtered(X, rows):
    """X, left by a lazy filter that empties some chunks."""
    padded = chunked(np.concatenate([np.full((2 * rows, X.shape[1]), -999.0), X]), rows)
    return padded[padded[:, 0] != -999]


@pytest.mark.parametrize(
    "data",
    [filtered(FOUR, 3), chunked(FOUR, (0, 3, 0, 1)), FOUR.tolist()],
    ids=["filter", "empty", "list"],
)
def test_four_rows(data):
    model = quick(KMeans, 2).fit(data)
    assert sorted_centers(model) == [0.5, 10.5]
    assert np.asarray(model.labels_).tolist() == [0, 0, 1, 1]


@each_method()
def test_one_seed_gives_one_result_on_any_chunking(method):
    expected = quick(method).fit(X)
    split = da.from_array(X, chunks=(150, 1))
    uneven = chunked(X, (0, 1, 398, 0, 1, 0))
    for data in (
        chunked(X, 400),
        chunked(X, 9),
        uneven,
        split,
        filtered(X, 70),
        split[split[:, 0] != -999],
    ):
        model = quick(method).fit(data)
        assert_same_fit(model, expected)
        assert_array_equal(model.predict(data).compute(), expected.predict(X))


@three_methods
def test_a_sampled_search_is_the_same_on_any_chunking(method):
    rows = blobs(150_000, gap=5, noise=0.02, shuffle=False)[0]
    assert_same_fit(quick(method).fit(chunked(rows, 41_000)), quick(method).fit(rows))


@three_methods
def test_a_huge_block_is_cut_into_chunks(monkeypatch, method):
    weights = np.arange(400) % 3
    expected = quick(method).fit(X, sample_weight=weights)
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 100)
    assert_same_fit(quick(method).fit(chunked(X, 300), sample_weight=weights), expected)


@pytest.mark.parametrize(
    "dtype", ["i1", "u1", "i2", "i4", "u8", "f2", "f4", ">f4", ">f8", ">i2", "g"]
)
def test_any_numeric_dtype(dtype):
    whole = np.round(X + 80).clip(0, 127)
    expected = TCLUST(init=CENTERS + 80).fit(whole)
    assert_same_fit(TCLUST(init=CENTERS + 80).fit(whole.astype(dtype)), expected)
    assert_same_fit(TCLUST(init=CENTERS + 80).fit(chunked(whole.astype(dtype), 150)), expected)


def test_booleans():
    assert quick(KMeans, 2).fit(column(1, 1, 0, dtype=bool)).cluster_centers_.tolist() == [[1], [0]]


def test_any_layout_and_the_input_is_left_as_it_was():
    expected = quick(TCLUST).fit(X)
    frozen = X.copy()
    frozen.flags.writeable = False
    for data in (
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        frozen,
    ):
        assert_same_fit(quick(TCLUST).fit(data), expected)
        assert_array_equal(data, X)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_memmaps_and_their_slices(tmp_path, order, mode):
    np.save(tmp_path / "x.npy", np.asarray(X, order=order))
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    expected = X.copy()
    if mode != "r":
        mapped[50] = expected[50] = 3.0
    for part in (np.s_[:], np.s_[37:300], np.s_[::-2], np.s_[10:, 1:], np.s_[:, ::-2]):
        model = quick(KMeans).fit(mapped[part])
        assert isinstance(model.labels_, np.ndarray)
        assert_same_fit(model, quick(KMeans).fit(expected[part]))


@pytest.mark.parametrize("successor", [X + 1000, X[:10], None], ids=["other", "shorter", "none"])
def test_a_memmap_outlives_its_file(tmp_path, successor):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    (tmp_path / "x.npy").unlink()
    if successor is not None:
        np.save(tmp_path / "x.npy", successor)
    assert_same_fit(quick(KMeans).fit(mapped), quick(KMeans).fit(X))


def test_a_raw_memmap_at_an_unaligned_offset(tmp_path):
    (tmp_path / "x.bin").write_bytes(b"abc" + X.tobytes())
    mapped = np.memmap(tmp_path / "x.bin", float, "r", offset=3, shape=X.shape)
    assert_same_fit(quick(KMeans).fit(mapped), quick(KMeans).fit(X))


def test_a_zarr_array_is_read_lazily(tmp_path):
    import zarr

    model = quick(KMeans).fit(zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(100, 2)))
    assert isinstance(model.labels_, da.Array)
    assert_same_fit(model, quick(KMeans).fit(X))


@pytest.mark.parametrize("lazy", [False, True])
def test_masked_values_are_missing(lazy):
    data = np.ma.masked_equal(column(0, 1, -9999, 10, 11, dtype=int), -9999)
    data = da.from_array(data, chunks=(2, 1), asarray=False) if lazy else data
    with pytest.raises(ValueError, match="Row 2"):
        KMeans(2).fit(data)
    labels = quick(KMeans, 2, missing="skip").fit_predict(data)
    assert np.asarray(labels).tolist() == [0, 0, -2, 1, 1]


def test_a_model_of_float32_predicts_on_other_dtypes():
    whole = np.round(X * 10)
    model = quick(TCLUST).fit(whole.astype("f4"))
    for dtype in ("f8", "i2"):
        assert_array_equal(model.predict(whole.astype(dtype)), model.predict(whole.astype("f4")))
        assert_allclose(
            model.score_samples(whole.astype(dtype)), model.score_samples(whole.astype("f4"))
        )


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (np.arange(5.0), ValueError, "2D array"),
        (da.arange(5.0), ValueError, "2D array"),
        (da.ones((4, 4, 3)), ValueError, "xarray"),
        (np.empty((0, 2)), ValueError, "0 sample"),
        (da.empty((0, 2)), ValueError, "n_samples=0"),
        (da.empty((5, 0)), ValueError, "no columns"),
        (np.array([["a", "b"]] * 3), ValueError, "strings"),
        (da.ones((5, 2), dtype=complex), ValueError, "real numbers"),
        (np.zeros((5, 2), "datetime64[s]"), ValueError, "real numbers"),
        ({"a": [1, 2]}, TypeError, "X is a dict. It must be a NumPy"),
        ((row for row in np.eye(5)), TypeError, "X is a generator"),
        ("data.csv", TypeError, r"daskclust\.read"),
    ],
)
def test_what_is_no_table_of_numbers_is_refused(data, error, message):
    with pytest.raises(error, match=message):
        KMeans(2).fit(data)


def test_a_memmap_whose_file_was_replaced_in_a_few_rows_gives_the_mapped_rows(tmp_path):
    rows = np.random.default_rng(0).normal(size=(5000, 2))
    np.save(tmp_path / "rows.npy", rows)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    np.save(
        tmp_path / "new.npy", np.where(np.isin(np.arange(5000), range(3, 12))[:, None], 1e3, rows)
    )
    (tmp_path / "new.npy").replace(tmp_path / "rows.npy")
    np.testing.assert_allclose(KMeans(1).fit(mapped).cluster_centers_[0], rows.mean(axis=0))


@pytest.mark.parametrize("k", [3, 200])
def test_a_model_neither_changes_nor_keeps_the_array_that_it_was_fitted_on(k):
    rows = np.random.default_rng(0).normal(size=(9000, 32)).astype("f4")
    before = rows.copy()
    model = KMeans(k, random_state=0).fit(rows)
    assert rows.flags.writeable
    assert_array_equal(rows, before)
    watcher = weakref.ref(rows)
    del rows
    gc.collect()
    assert watcher() is None
    assert_array_equal(model.predict(before), model.labels_)
