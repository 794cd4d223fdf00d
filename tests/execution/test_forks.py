"""A forked child works, although the threads that its parent used are not there."""

import multiprocessing
import os
import time
from threading import Barrier, get_ident

import dask
import dask.array as da
import numpy as np
import pytest
from cluster_kit import LOOPBACK
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from daskclust import KMeans
from daskclust.common.parallel import parallel_map

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
# These rows are several blocks, so that they go through a scheduler.
X = np.random.default_rng(0).normal(size=(40_000, 16))


def in_fork(function):
    """The result of `function` in a forked child."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def fitted():
    return KMeans(3, init=X[:3], max_iter=2).fit(X)


def assert_child_predicts(model):
    def predict():
        return model.predict(X), model.predict(da.from_array(X, (10_000, -1))).compute()

    nearest = cdist(X, model.cluster_centers_).argmin(axis=1)
    assert_array_equal(in_fork(predict), [nearest, nearest])


@pytest.mark.parametrize("settings", [{}, {"num_workers": 2}], ids=["default", "two threads"])
def test_a_child_predicts_and_fits_after_its_parent_did(settings):
    with dask.config.set(settings):
        model = fitted()
        # A pool starts its threads only as it needs them, and these tasks need them all.
        dask.compute([dask.delayed(time.sleep)(0.05) for _ in range(os.cpu_count())])
        assert_child_predicts(model)
        assert_array_equal(in_fork(lambda: fitted().cluster_centers_), model.cluster_centers_)


def test_a_child_shares_work_among_threads_of_its_own():
    def count_threads():
        both = Barrier(2, timeout=20)

        def meet(_):
            both.wait()
            return get_ident()

        return len(set(parallel_map(meet, range(2))))

    with dask.config.set(num_workers=2):
        assert count_threads() == 2
        assert in_fork(count_threads) == 2


def test_a_child_does_without_the_client_of_its_parent():
    model = fitted()
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster, Client(cluster) as client:
        assert_child_predicts(model)
        assert dask.base.get_scheduler().__self__ is client
