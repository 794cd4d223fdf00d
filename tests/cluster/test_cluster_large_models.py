"""A large model reaches the workers once, and apart from the graphs that use it."""

import gc
import pickle
from contextlib import closing
from functools import cache

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cluster_kit import LOOPBACK, wait_until
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from daskclust import KMeans
from daskclust.cli import app
from daskclust.execution import parcels

pytestmark = pytest.mark.filterwarnings(
    "error:Sending large graph", "ignore::daskclust.DoubtfulResultWarning"
)

CENTERS = np.random.default_rng(0).normal(size=(2048, 128))  # 2 MiB


@cache
def model():
    with dask.config.set(scheduler="threads"):
        return KMeans(len(CENTERS), init=CENTERS, max_iter=1, tol=0).fit(CENTERS)


def rows():
    """The first centres, in a graph that does not hold them."""
    return da.map_blocks(_first_centers, chunks=((100,) * 4, (128,)), meta=np.empty((0, 0)))


def _first_centers(block_id):
    return np.random.default_rng(0).normal(size=(400, 128))[100 * block_id[0] :][:100]


@pytest.fixture(scope="module")
def cluster():
    model().nearest_clusters(CENTERS[:2], 2)  # compiles the kernels
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(parcels, "PIECE_BYTES", 400_000)
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "500kB"}):
        yield


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def test_lazy_results_make_small_graphs(client):
    assert_array_equal(model().predict(rows()).compute(), range(400))
    assert_array_equal(model().transform(rows()).argmin(axis=1).compute(), range(400))
    assert_array_equal(model().nearest_clusters(rows(), 2)[0][:, 0].compute(), range(400))
    for frame in dd.from_dask_array(rows()), dd.from_dask_array(rows()[:100]):
        assert_array_equal(model().label_table(frame).compute()["label"], range(len(frame)))
        assert_array_equal(model().predict(frame).compute(), range(len(frame)))


def test_results_share_one_copy_which_outlives_them(client):
    results = [model().predict(rows()).persist()]
    pieces = {future.key for futures in parcels._kept.values() for future in futures}
    results += [model().predict(rows()).persist() for _ in range(2)]
    gc.collect()
    assert_array_equal(dask.compute(*results), [range(400)] * 3)
    assert (
        {future.key for futures in parcels._kept.values() for future in futures} == pieces != set()
    )


def test_a_result_is_bound_to_no_worker_and_no_client(cluster):
    with Client(cluster) as client:
        labels = model().predict(rows())
        assert_array_equal(labels.compute(), range(400))
        client.restart_workers(list(client.nthreads()))
        assert_array_equal(labels.compute(), range(400))
    assert_array_equal(labels.compute(), range(400))
    with Client(cluster):
        assert_array_equal(labels.compute(), range(400))


def lazy_labels():
    """Labels of an array, of a frame, and of a frame with a lone partition."""
    frame = dd.from_dask_array(rows())
    return [model().predict(data) for data in (rows(), frame, frame.repartition(npartitions=1))]


def test_a_result_computes_on_processes_while_a_client_is_active(client):
    with dask.multiprocessing.get_context().Pool(1) as pool:
        for labels in lazy_labels():
            assert_array_equal(labels.compute(), range(400))
            assert_array_equal(labels.compute(scheduler="processes", pool=pool), range(400))


def test_a_result_computes_on_a_client_that_is_not_the_default(client):
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as other_cluster,
        closing(Client(other_cluster, set_as_default=False)) as other,
    ):
        for labels in lazy_labels():
            assert_array_equal(labels.compute(), range(400))
            assert_array_equal(other.compute(labels).result(), range(400))


def test_a_pickled_result_outlives_its_client(cluster):
    with Client(cluster):
        results = lazy_labels()
        for labels in results:
            labels.compute()
        pickled = pickle.dumps(results)
    for labels in pickle.loads(pickled):
        assert_array_equal(labels.compute(), range(400))
    with Client(cluster):
        for labels in pickle.loads(pickled):
            assert_array_equal(labels.compute(), range(400))


def test_a_pass_with_a_large_model_makes_a_small_graph_and_leaves_nothing(client):
    wait_until(lambda: not client.cluster.scheduler.tasks)
    assert model().score(rows()) == pytest.approx(0, abs=1e-6)
    wait_until(lambda: not client.cluster.scheduler.tasks, 20)


def test_labels_are_written_with_small_graphs(cluster, tmp_path):
    model().save(tmp_path / "model.json")
    np.save(tmp_path / "rows.npy", CENTERS[:400])
    paths = [str(tmp_path / "model.json"), str(tmp_path / "rows.npy"), "-o", str(tmp_path / "out")]
    result = CliRunner().invoke(app, ["predict", *paths, "--scheduler", cluster.scheduler_address])
    assert (result.exit_code, result.stderr) == (0, "")
    assert_array_equal(pd.read_parquet(tmp_path / "out" / "labels.parquet")["label"], range(400))
