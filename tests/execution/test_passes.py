"""Reads of the data are counted truly, and a lazy result reads nothing until it is computed."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import Counted, blobs, chunked, each_method, no_computing, quick, strict, three_methods

from daskclust import TCLUST, KMeans, TrimmedKMeans

pytestmark = strict
X, CENTERS = blobs(600, noise=0.03)


@each_method()
@pytest.mark.parametrize(
    "options", [{}, {"init": CENTERS, "n_init": 1}, {"scale": "robust"}], ids=str
)
def test_n_passes_counts_every_read(method, options):
    source = Counted(X, 4)
    model = quick(method, **options).fit(source.array)
    assert source.reads.tolist() == [model.n_passes_] * 4


def test_measuring_unknown_lengths_for_weights_counts_too():
    source = Counted(X, 4)
    rows = source.array.map_blocks(lambda block: block, chunks=((np.nan,) * 4, (2,)), meta=X[:0])
    model = quick(TCLUST).fit(rows, sample_weight=np.arange(600))
    assert source.reads.tolist() == [model.n_passes_] * 4


@three_methods
def test_a_fit_of_many_rows_stored_cluster_by_cluster_takes_at_most_ten_passes(method):
    source = Counted(blobs(300_000, 4, noise=0.05 * (method is not KMeans), shuffle=False)[0], 6)
    model = quick(method).fit(source.array)
    assert source.reads.max() == model.n_passes_ <= 10


@pytest.mark.parametrize("kind", ["array", "frame"])
@pytest.mark.parametrize(
    ("method", "name"),
    [
        *((TrimmedKMeans, name) for name in ("predict", "score_samples", "transform")),
        *((TCLUST, name) for name in ("predict_proba", "mahalanobis", "discriminant_factors")),
    ],
)
def test_results_are_lazy_and_take_one_read(kind, method, name):
    model = method(3, init=CENTERS).fit(X)
    source = Counted(X, 4)
    data = source.array if kind == "array" else dd.from_dask_array(source.array, columns=["a", "b"])
    with no_computing():
        result = getattr(model, name)(data)
    assert dask.is_dask_collection(result)
    assert_allclose(result.compute(), getattr(model, name)(X))
    assert source.reads.tolist() == [1] * 4


def test_the_label_table_and_the_outliers_take_one_read_each():
    model = TCLUST(init=CENTERS).fit(X)
    source = Counted(X, 4)
    with no_computing():
        table = model.label_table(source.array)
    assert_array_equal(table.compute(), model.label_table(X))
    assert source.reads.tolist() == [1] * 4
    model.outliers(source.array)
    assert source.reads.tolist() == [2] * 4


def test_pandas_output_is_not_computed_behind_the_users_back():
    model = KMeans(3, init=CENTERS).set_output(transform="pandas").fit(X)
    assert model.transform(X).columns.tolist() == ["kmeans0", "kmeans1", "kmeans2"]
    with no_computing():
        assert dask.is_dask_collection(model.transform(chunked(X, 200)))
    assert dask.is_dask_collection(model.fit_transform(chunked(X, 200)))


def test_a_lazy_result_belongs_to_the_model_as_it_was():
    model = KMeans(3, init=CENTERS).fit(chunked(X, 200))
    labels = model.labels_
    predicted = model.predict(chunked(X, 200))
    expected = model.predict(X)
    model.set_params(init=CENTERS[::-1]).fit(chunked(X, 200))
    assert_array_equal(dask.compute(labels, predicted, 2 - model.labels_), [expected] * 3)


def test_a_pickled_model_does_not_carry_its_lazy_source():
    rows = blobs(20_000)[0]
    model = TCLUST(init=CENTERS).fit(chunked(rows, 5000))
    pickled = pickle.dumps(model)
    assert len(pickled) < rows.nbytes / 20
    assert_array_equal(pickle.loads(pickled).predict(rows), model.labels_)


@each_method()
def test_one_seed_gives_the_same_bits_on_one_thread_and_on_four(method):
    data = chunked(blobs(9000, gap=4, noise=0.05)[0], 800)
    fits = []
    for settings in ({"scheduler": "sync"}, {"scheduler": "threads", "num_workers": 4}):
        with dask.config.set(settings):
            fits.append(quick(method, n_init=2).fit(data).summary())
    assert fits[0] == fits[1]
