"""`sample_rows` draws uniformly from each cluster, in one pass, whatever the chunks."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, stats

from daskclust import KMeans, MergedTCLUST, TrimmedKMeans

GROUPS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [500, 94, 6]))
X = np.random.default_rng(1).normal(size=(600, 2)) + 30 * GROUPS[:, None]
CENTERS = np.array([[0.0, 0], [30, 30], [60, 60]])


@pytest.fixture(scope="module")
def model():
    return TrimmedKMeans(3, alpha=0.02, init=CENTERS).fit(X)


def test_each_cluster_gives_n_of_its_rows_or_all(model):
    drawn = model.sample_rows(X, 20, random_state=0)
    labels = model.predict(X)
    assert np.bincount(drawn.cluster).tolist() == [20, 20, (labels == 2).sum()]
    assert drawn.row.is_unique
    np.testing.assert_array_equal(drawn.cluster, labels[drawn.row])
    np.testing.assert_array_equal(drawn.score, model.score_samples(X)[drawn.row])
    np.testing.assert_array_equal(drawn[["x0", "x1"]], X[drawn.row])
    fewer = model.sample_rows(X, 3, random_state=0)
    assert fewer.row.tolist() == drawn.groupby("cluster").head(3).row.tolist()
    assert model.sample_rows(X, 20).row.tolist() != model.sample_rows(X, 20).row.tolist()
    with pytest.raises(ValueError, match="n must"):
        model.sample_rows(X, 0)


def test_every_row_is_equally_likely_also_among_copies(model):
    copies = np.repeat(CENTERS[:1], 120, axis=0)
    rows = [model.sample_rows(copies, 10, random_state=seed).row for seed in range(150)]
    assert stats.chisquare(np.bincount(np.concatenate(rows), minlength=120)).pvalue > 0.01


def test_the_chunks_and_the_kind_of_input_change_nothing(model):
    expected = model.sample_rows(X, 9, random_state=5)
    unknown_lengths = da.from_array(X, (41, 2))[da.ones(600, dtype=bool, chunks=41)]
    tiles = xr.DataArray(X.reshape(20, 30, 2), dims=["y", "x", "band"]).chunk(y=7, x=11)
    for rows in (da.from_array(X, (77, 1)), unknown_lengths, tiles, sparse.csr_array(X)):
        pd.testing.assert_frame_equal(model.sample_rows(rows, 9, random_state=5), expected)


@pytest.mark.parametrize("estimator", [KMeans(3), MergedTCLUST(n_components=6)])
def test_wide_sparse_rows_come_without_values_or_axes(estimator):
    words = sparse.random_array((200, 2000), density=0.02, format="csr", rng=0)
    labels = estimator.set_params(random_state=0).fit(words).predict(words)
    for rows in (estimator.sample_rows(words, 2), estimator.typical_rows(words, 2)):
        assert list(rows) == ["cluster", "row", "score"]
        assert rows.cluster.tolist() == labels[rows.row].tolist()


def test_a_lazy_frame_is_read_once_and_kept_columns_keep_their_types():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = KMeans(3, init=CENTERS).fit(frame)
    frame["row"] = pd.array([None, *range(2**60, 2**60 + 599)], "Int64")
    frame["shop"] = pd.Categorical(np.arange(600) // 50)
    reads = []

    def load(start, stop):
        reads.append(start)
        return frame[start:stop].assign(shop=lambda part: part.shop.cat.remove_unused_categories())

    cuts = [(0, 0), (0, 250), (250, 251), (251, 600)]
    lazy = dd.from_delayed([dask.delayed(load)(*cut) for cut in cuts], frame[:0], verify_meta=False)
    drawn = model.sample_rows(lazy, 30, keep=["row", "shop"], random_state=1)
    assert len(reads) == len(cuts)
    assert list(drawn) == ["cluster", "row", "score", "input_row", "shop", "a", "b"]
    assert drawn.shop.dtype == "category"
    pd.testing.assert_extension_array_equal(drawn.input_row.array, frame.row.array[drawn.row])
    assert drawn.row.tolist() == model.sample_rows(frame, 30, random_state=1).row.tolist()
