"""daskclust leaves the program that uses it as it found it, and works with Dask's optimiser."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Event

import dask
import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import Counted, blobs, no_computing, quick
from threadpoolctl import threadpool_info

from daskclust import KMeans, TrimmedKMeans
from daskclust.execution.passes import PassRunner
from daskclust.execution.threads import one_blas_thread
from daskclust.inputs.sources import as_source
from daskclust.kernels.hashing import checksum, version_1_checksum

X, CENTERS = blobs(400, 3, noise=0.03)
COLUMNS = ["a", "b", "c"]
# Twelve identical partitions of whole numbers, so that the cut falls among tied rows.
TIED = pd.DataFrame(np.resize(X[:50].round(), (600, 3)), columns=COLUMNS)


def trimmed():
    return TrimmedKMeans(3, alpha=0.115, init=CENTERS)


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tied")
    table = TIED.assign(row=range(600), **{f"t{i}": "some text" for i in range(9)})
    dd.from_pandas(table, npartitions=12).to_parquet(folder, write_index=False)
    return folder


def test_numba_still_compiles_a_function_that_has_no_module():
    names = {}
    exec("def double(x): return 2 * x", names)
    assert numba.njit(names["double"])(4) == 8


LATER_QUERIES = {
    "whole": lambda table: table,
    "few columns": lambda table: table[["row", "label"]],
    "derived": lambda table: table.assign(label=(table.label + table.row) - table.row)[
        ["row", "label"]
    ],
    "filter": lambda table: table[table.label == -1][["row", "label"]],
    "sort": lambda table: table.sort_values("label")[["row", "label"]],
    "set_index": lambda table: table[["row", "label"]].set_index("label").reset_index(),
    "groupby": lambda table: table.groupby("row").label.max().reset_index(),
    "merge": lambda table: table[["row", "label"]].merge(table[["row", "t0"]], on="row"),
}


@pytest.mark.parametrize("reader", [{}, {"filesystem": "arrow"}], ids=["fsspec", "arrow"])
def test_parquet_labels_stay_with_their_rows_and_the_configuration_stays_as_it_was(
    parquet, reader, tmp_path
):
    before = deepcopy(dask.config.config)
    frame = dd.read_parquet(parquet, **reader)
    model = trimmed().fit(frame[COLUMNS])
    rows = frame.compute()  # in this reader's order
    expected = rows.assign(label=trimmed().fit_predict(rows[COLUMNS]))
    for query in LATER_QUERIES.values():
        found = query(frame.assign(label=model.labels_)).compute()
        assert sorted(zip(found.row, found.label, strict=True)) == sorted(
            zip(query(expected).row, query(expected).label, strict=True)
        )
    frame.assign(label=model.labels_)[["row", "label"]].to_parquet(tmp_path)
    assert_array_equal(pd.read_parquet(tmp_path).set_index("row").label[rows.row], expected.label)
    count, labels = dask.compute((model.labels_ == -1).sum(), model.labels_)
    assert count == (labels == -1).sum() == (model.labels_.values == -1).sum().compute() == 69
    assert dask.config.config == before
    assert (frame.a + 1).optimize().npartitions < 12  # other queries are still tuned


@pytest.mark.parametrize("stored", [False, True])
def test_identical_partitions_that_are_picked_out_keep_their_own_labels(parquet, stored):
    frame = dd.read_parquet(parquet)[COLUMNS] if stored else dd.from_pandas(TIED, npartitions=12)
    labels = trimmed().fit(frame).labels_
    expected = trimmed().fit_predict(TIED)
    assert (expected[:50] != expected[-50:]).any()
    assert_array_equal(labels.compute(), expected)
    assert_array_equal(labels.tail(50), expected[-50:])
    assert_array_equal(labels.head(50), expected[:50])
    assert_array_equal(
        labels.partitions[5:].partitions[[6, 0]].compute(), np.r_[expected[550:], expected[250:300]]
    )
    assert_array_equal(frame.assign(label=labels).tail(50).label, expected[-50:])


def test_overlapping_fits_keep_blas_serial_and_then_restore_it():
    def blas_threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    second_began = Event()
    first_ended = Event()

    def second_fit():
        with one_blas_thread():
            second_began.set()
            first_ended.wait(30)
            return blas_threads()

    if (before := blas_threads()) == {1}:
        pytest.skip("BLAS has only one thread here")
    with ThreadPoolExecutor(2) as pool:
        with one_blas_thread():
            second = pool.submit(second_fit)
            second_began.wait(30)
        first_ended.set()
        assert second.result() == {1}
        assert blas_threads() == before
        list(pool.map(lambda k: quick(KMeans, k).fit(X), range(2, 8)))
        assert blas_threads() == before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("base", [0, 1, 2**23])
def test_the_checksum_tells_all_rows_of_two_values_apart(dtype, base):
    rows = (base + (np.arange(2**12)[:, None] >> np.arange(12) & 1)).astype(dtype)
    assert len({checksum(row) for row in rows}) == len(rows)


def test_the_checksum_of_version_1_by_hand():
    assert version_1_checksum(np.array([5, 7, 2**32 - 1], np.uint32)) == 5 + 3 * 7 + 5 * (2**32 - 1)


def test_a_subclass_of_a_dask_array_stays_lazy():
    class Measurements(da.Array):
        pass

    plain = Counted(X, 4).array
    with no_computing():
        source = as_source(Measurements(plain.dask, plain.name, plain.chunks, meta=plain))
    assert source.lazy
    assert source.lengths == [100] * 4


@pytest.mark.parametrize(
    ("query", "steady", "ordered"),
    [
        (lambda frame: frame + 1, True, True),
        (lambda frame: frame[frame.a > 0], False, True),
        (lambda frame: frame.repartition(npartitions=2), False, True),
        (lambda frame: frame.shuffle("a"), False, False),
        (lambda frame: frame.set_index("a"), False, False),
        (lambda frame: frame.sort_values("a"), False, False),
        (lambda frame: frame.merge(frame, on="a"), False, False),
        (lambda frame: frame.groupby("a").mean(), False, False),
        (lambda frame: frame.drop_duplicates(), False, False),
    ],
)
def test_operations_that_move_rows_are_recognised(query, steady, ordered):
    source = as_source(query(dd.from_pandas(TIED, npartitions=3)))
    assert (source.steady, source.ordered) == (steady, ordered)


def test_a_transformed_source_keeps_its_raw_values_and_their_checksums():
    source = as_source(da.from_array(X, (100, 3)))
    plain = PassRunner(source)
    negated = PassRunner(source.transformed(np.negative))
    assert_array_equal(np.vstack(plain.first_pass(lambda chunk: [chunk.values])), X)
    negated.adopt(plain.index)
    assert_array_equal(np.vstack(negated.reduce(lambda chunk: [chunk.values])), -X)
    assert_array_equal(np.vstack(negated.reduce(lambda chunk: [chunk.raw])), X)
