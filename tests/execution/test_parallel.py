"""Work that threads share gives what one thread would."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import dask
import numpy as np
from numpy.testing import assert_array_equal

from daskclust.common import parallel
from daskclust.common.parallel import as_task, concatenated, map_rows, parallel_map


def test_tasks_that_run_at_once_each_get_their_share_of_the_threads():
    all_threads = Barrier(6, timeout=20)

    def task(_):
        with as_task(n_at_once=3):
            return parallel_map(lambda _: all_threads.wait(), range(2))

    with dask.config.set(num_workers=6), ThreadPoolExecutor(3) as pool:
        arrivals = np.ravel(list(pool.map(task, range(3))))
    assert sorted(arrivals) == list(range(6))


def test_rows_are_mapped_in_pieces():
    rows = np.arange(30.0).reshape(10, 3)
    with dask.config.set(num_workers=3):
        sums = map_rows(lambda piece: piece.sum(axis=1), rows, float, piece_rows=4)
    assert_array_equal(sums, rows.sum(axis=1))


def test_threads_join_arrays_as_numpy_does(monkeypatch):
    monkeypatch.setattr(parallel, "LARGE_COPY", 0)
    whole = np.arange(20, dtype=np.int32).reshape(10, 2)
    with dask.config.set(num_workers=3):
        assert_array_equal(concatenated(np.split(whole, [3, 3, 9])), whole, strict=True)
