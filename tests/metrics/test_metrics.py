"""The scores against scikit-learn's, on the rows whose label is not negative."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn import metrics as reference

import daskclust
from daskclust import TrimmedKMeans, metrics

RNG = np.random.default_rng(0)
LABELS = RNG.choice([-2, -1, 0, 3, 10**9], 600, p=[0.05, 0.05, 0.5, 0.3, 0.1])
CLEAN = RNG.normal(size=(600, 3)) + 2 * (LABELS % 7)[:, None]
X = np.where(LABELS[:, None] == -2, np.nan, CLEAN)
KEPT = LABELS >= 0
SCORES = ["calinski_harabasz_score", "davies_bouldin_score", "silhouette_score"]


def frame_and_column():
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(label=LABELS), npartitions=4)
    frame = frame[frame.label > -5]
    return frame[list("abc")], frame.label


def raster():
    scene = xr.DataArray(X.reshape(20, 30, 3), dims=("y", "x", "band")).chunk(y=7, x=11)
    return scene, xr.DataArray(LABELS.reshape(20, 30).T, dims=("x", "y")).chunk(y=7, x=11)


INPUTS = {
    "numpy": lambda: (X, LABELS.tolist()),
    "text": lambda: (pd.DataFrame(X), [None if label < 0 else f"kind {label}" for label in LABELS]),
    "dask": lambda: (da.from_array(X, ((0, 3, 597), 2)), da.from_array(LABELS, ((0, 3, 597),))),
    "other chunks": lambda: (da.from_array(X, 100), da.from_array(LABELS, 250)),
    "frame": frame_and_column,
    "frame and array": lambda: (frame_and_column()[0], LABELS),
    "raster": raster,
}


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("inputs", INPUTS.values(), ids=INPUTS)
def test_a_score_is_that_of_scikit_learn(name, inputs):
    expected = getattr(reference, name)(X[KEPT], LABELS[KEPT])
    assert getattr(daskclust.metrics, name)(*inputs()) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", SCORES)
def test_a_large_offset_changes_nothing(name):
    score = getattr(metrics, name)
    assert score(da.from_array(X + 1e9, 100), LABELS) == pytest.approx(score(X, LABELS), rel=1e-5)


@pytest.mark.parametrize(("name", "passes"), list(zip(SCORES, [1, 2, 2], strict=True)))
def test_lazy_labels_share_the_reads_of_their_data(name, passes):
    reads = []

    def count_read(block):
        reads.append(len(block))
        return block

    lazy = da.from_array(CLEAN, (200, 3)).map_blocks(count_read, meta=CLEAN[:0])
    model = TrimmedKMeans(3, init=CLEAN[:3]).fit(lazy)
    labels = model.labels_.compute()
    reads.clear()
    score = getattr(metrics, name)(lazy, model.labels_)
    assert len(reads) == 3 * passes
    assert score == pytest.approx(getattr(reference, name)(CLEAN[labels >= 0], labels[labels >= 0]))


def test_the_silhouettes_sample_does_not_depend_on_the_chunks():
    in_many_chunks = metrics.silhouette_score(da.from_array(X, 70), LABELS, sample_size=200)
    in_one_chunk = metrics.silhouette_score(da.from_array(X, 600), LABELS, sample_size=200)
    assert in_many_chunks == in_one_chunk
    assert in_one_chunk == pytest.approx(metrics.silhouette_score(X, LABELS), abs=0.05)


@pytest.mark.parametrize("inputs", INPUTS.values(), ids=INPUTS)
def test_the_adjusted_rand_index_is_that_of_scikit_learn(inputs):
    truth = np.where(np.arange(600) % 5, LABELS % 7, np.arange(600) % 3 - 1)
    both = KEPT & (truth >= 0)
    expected = reference.adjusted_rand_score(truth[both], LABELS[both])
    _, labels = inputs()
    if hasattr(labels, "dims"):
        truth = xr.DataArray(truth.reshape(20, 30), dims=("y", "x"))
    assert metrics.adjusted_rand_score(truth, labels) == pytest.approx(expected, rel=1e-12)
    assert metrics.adjusted_rand_score(labels, labels) == 1


def test_the_adjusted_rand_index_of_many_rows_by_hand():
    # The index of two halves against four quarters tends to 2 / 4.
    rows = da.arange(400_000, chunks=100_000)
    score = metrics.adjusted_rand_score(rows // 200_000, rows // 100_000)
    assert score == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.calinski_harabasz_score(X, np.minimum(LABELS, 0)), "at least 2 clusters"),
        (lambda: metrics.davies_bouldin_score(X, LABELS[:-1]), "labels has shape"),
        (lambda: metrics.silhouette_score(X, np.abs(LABELS)), "missing"),
        (lambda: metrics.adjusted_rand_score([0, 1], [0]), "same rows"),
        (lambda: metrics.adjusted_rand_score([0, -1], [-1, 0]), "No row"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("kind", ["kept key", "text", "vector", "sparse"])
def test_lazy_labels_are_told_from_whatever_else_the_blocks_hold(name, kind, tmp_path):
    frame = pd.DataFrame(CLEAN, columns=list("abc"))
    if kind == "kept key":
        frame.assign(key=np.arange(600) % 7).to_parquet(tmp_path / "rows.parquet")
        rows = daskclust.read(tmp_path / "rows.parquet", keep=["key"])
    elif kind == "text":
        rows = dd.from_pandas(frame.assign(key=[f"row {i}" for i in range(600)]), 3)
    elif kind == "vector":
        pd.DataFrame({"v": list(CLEAN)}).to_parquet(tmp_path / "rows.parquet")
        rows = daskclust.read(tmp_path / "rows.parquet")
    else:
        rows = da.from_array(CLEAN, (200, 3)).map_blocks(sparse.csr_matrix)
    labels = daskclust.KMeans(3, random_state=0).fit(rows).labels_
    expected = getattr(reference, name)(CLEAN, labels.compute())
    assert getattr(metrics, name)(rows, labels) == pytest.approx(expected, rel=1e-9)
