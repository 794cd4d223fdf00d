"""Fits on real worker processes: whatever happens to them, the result is that of threads."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from cluster_kit import (
    LOOPBACK,
    Cue,
    calm,
    die,
    extra_worker,
    fail,
    model,
    outcome,
    shifted_cloud,
    source,
    wait_until,
)
from distributed import Client, LocalCluster, get_task_stream
from scipy.spatial import KDTree

import daskclust
from daskclust import KMeans, TrimmedKMeans, kmeans_plusplus

MEMORY_LIMIT = 750_000_000  # the libraries take half, and Dask pauses a worker at four fifths
on_threads = partial(dask.config.set, scheduler="threads")


@pytest.fixture(scope="module")
def cluster():
    calm()  # also compiles the kernels, which takes more memory than to load them
    with LocalCluster(
        n_workers=2, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **LOOPBACK
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def is_idle(client):
    """Neither the scheduler nor any worker holds a task or a result."""
    held = client.run(lambda dask_worker: len(dask_worker.state.tasks) + len(dask_worker.data))
    return not client.cluster.scheduler.tasks and not any(held.values())


def test_a_cluster_gives_the_bits_of_threads(client, tmp_path):
    def sign(rows):
        (tmp_path / "reader").write_text(str(os.getpid()))
        return rows

    cue = Cue(tmp_path, 4, sign)
    fitted = model().fit(source(cue))
    assert cue.reads == fitted.n_passes_
    assert (outcome(fitted), fitted.n_passes_) == calm()
    assert int((tmp_path / "reader").read_text()) in client.run(os.getpid).values()


def test_a_grid_full_of_ties_falls_alike_on_every_scheduler(client):
    X = da.from_array(np.indices((30, 30)).reshape(2, -1).T, (130, 2))

    def fit():
        return outcome(KMeans(7, random_state=3).fit(X))

    on_cluster = fit()
    for scheduler in ("synchronous", "threads"):
        with dask.config.set(scheduler=scheduler):
            assert fit() == on_cluster
    # Dask would start a new pool of processes for every pass.
    with (
        dask.multiprocessing.get_context().Pool(2) as pool,
        dask.config.set(scheduler="processes", pool=pool),
    ):
        assert fit() == on_cluster


@pytest.mark.parametrize(
    "parameters",
    [{"assignment": "soft", "scale": "standard"}, {"restriction": "deter", "scale": "robust"}],
)
def test_weights_and_unknown_lengths_give_the_same_bits(client, parameters):
    X = source(n_chunks=3)
    X = X[X[:, 0] < 20]

    def fit():
        return outcome(model(max_iter=3, **parameters).fit(X, sample_weight=abs(X[:, 1])))

    with on_threads():
        expected = fit()
    assert fit() == expected


@pytest.mark.slow
def test_a_fit_of_data_four_times_the_memory_limit(client):
    shape = (2**16, 32)
    X = source(make=partial(shifted_cloud, shape), n_chunks=180, shape=shape)
    assert X.nbytes >= 4 * MEMORY_LIMIT
    trimmed = TrimmedKMeans(3, n_init=1, max_iter=1, random_state=0)
    workers = client.run(os.getpid)
    found = trimmed.fit(X).summary()
    assert client.run(os.getpid) == workers
    with on_threads():
        assert trimmed.fit(X).summary() == found
    assert found["n_trimmed"] == len(X) // 20


@pytest.mark.parametrize(
    "searched",
    [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.by_hand)],
)
def test_six_thousand_clusters_fit_on_a_small_worker(searched):
    X = np.random.default_rng(0).random((250_000, 2))
    start = {} if searched else {"init": X[:6000], "max_iter": 1}
    calm()  # compiles the kernels, which takes more memory than to load them
    small = LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=500_000_000, **LOOPBACK)
    with small, Client(small) as client:
        workers = client.run(os.getpid)
        fitted = KMeans(6000, random_state=0, **start).fit(da.from_array(X, -1))
        distances, nearest = KDTree(fitted.cluster_centers_).query(X)
        assert fitted.inertia_ == pytest.approx((distances**2).sum())
        assert np.array_equal(fitted.labels_.compute(), nearest)
        assert client.run(os.getpid) == workers


@pytest.mark.parametrize(
    ("read", "verbose"),
    [(1, False), (2, False), (3, True), (4, False)],
    ids=["scan", "start", "shown", "leap"],
)
def test_a_worker_is_killed(client, tmp_path, read, verbose):
    cue = Cue(tmp_path, read, die)
    fitted = model(verbose=verbose).fit(source(cue))
    assert cue.reads > fitted.n_passes_ >= read
    assert (outcome(fitted), fitted.n_passes_) == calm()


def test_a_worker_is_killed_during_kmeans_plusplus(client, tmp_path):
    with on_threads():
        expected = kmeans_plusplus(source(), 20, random_state=0)
    cue = Cue(tmp_path, 3, die)
    np.testing.assert_equal(kmeans_plusplus(source(cue), 20, random_state=0), expected)
    assert cue.reads > 3


def fit_while_a_worker_joins(client, folder):
    """The fit waits in its second pass until the worker is there."""

    def hold(rows):
        wait_until((folder / "go").exists)
        return rows

    cue = Cue(folder, 2, hold)
    with ThreadPoolExecutor(1) as driver:
        fitting = driver.submit(model().fit, source(cue))
        wait_until(lambda: cue.reads == 2)
        with extra_worker(client, folder) as arrivals:
            wait_until(lambda: arrivals)
            (folder / "go").touch()
            fitted = fitting.result(timeout=120)
            executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
            return fitted, executed.get(arrivals[0], 0)


def test_a_worker_joins_mid_fit(client, tmp_path):
    fitted, its_tasks = fit_while_a_worker_joins(client, tmp_path)
    assert its_tasks > 0
    assert outcome(fitted) == calm()[0]


WITHOUT = "raise ModuleNotFoundError(\"No module named 'daskclust'\")"
OLDER = f"""
__path__ = {list(daskclust.__path__)!r}
exec(open({daskclust.__file__!r}).read())
__version__ = "0.0.1"
"""


@pytest.mark.parametrize(
    ("package", "message"),
    [(WITHOUT, "does not have daskclust installed"), (OLDER, "has daskclust 0.0.1")],
    ids=["without", "older"],
)
def test_a_worker_without_this_daskclust_is_named_before_any_read(
    client, tmp_path, package, message
):
    (tmp_path / "daskclust.py").write_text(package)
    cue = Cue(tmp_path)
    with extra_worker(client, tmp_path) as arrivals:
        wait_until(lambda: arrivals)
        with pytest.raises(ValueError, match=f"{arrivals[0]} {message}.*Install the same version"):
            model().fit(source(cue))
    assert cue.reads == 0


def test_an_older_worker_that_joins_mid_fit_is_an_error(client, tmp_path):
    (tmp_path / "daskclust.py").write_text(OLDER)
    with pytest.raises(ValueError, match=r"A worker has daskclust 0\.0\.1"):
        fit_while_a_worker_joins(client, tmp_path)


def test_a_worker_without_daskclust_that_joins_mid_fit_does_no_harm(client, tmp_path):
    (tmp_path / "daskclust.py").write_text(WITHOUT)
    fitted, its_tasks = fit_while_a_worker_joins(client, tmp_path)
    assert its_tasks == 0
    assert outcome(fitted) == calm()[0]


def test_workers_that_come_after_the_fit_began_are_checked(tmp_path):
    (tmp_path / "daskclust.py").write_text(WITHOUT)
    with (
        ThreadPoolExecutor(1) as driver,
        LocalCluster(n_workers=0, **LOOPBACK) as empty,
        Client(empty) as client,
    ):
        fitting = driver.submit(model().fit, source())
        wait_until(lambda: empty.scheduler.tasks)
        with (
            extra_worker(client, tmp_path),
            pytest.raises(ValueError, match="does not have daskclust"),
        ):
            fitting.result(timeout=120)


@pytest.mark.parametrize("verbose", [False, True])
def test_ctrl_c_stops_the_pass_and_leaves_no_tasks(client, tmp_path, verbose):
    driver = os.getpid()

    def interrupt(rows):
        os.kill(driver, signal.SIGINT)
        wait_until((tmp_path / "go").exists)  # so the fit cannot have waited for its pass to end
        return rows

    cue = Cue(tmp_path, 4, interrupt)
    # A background job ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        # A notebook keeps the traceback, and with it every future that the fit has not released.
        with pytest.raises(KeyboardInterrupt) as kept:
            model(verbose=verbose).fit(source(cue))
        wait_until(lambda: not client.cluster.scheduler.tasks, 20)
    finally:
        signal.signal(signal.SIGINT, previous)
        (tmp_path / "go").touch()
    wait_until(lambda: is_idle(client))
    assert cue.reads == 4
    assert kept.traceback


@pytest.mark.parametrize("verbose", [False, True])
def test_a_failed_read_comes_through_and_leaves_no_tasks(client, tmp_path, verbose):
    with pytest.raises(OSError, match="the storage is gone") as kept:
        model(verbose=verbose).fit(source(Cue(tmp_path, 2, fail)))
    wait_until(lambda: is_idle(client), 20)
    assert kept.traceback


def test_changed_data_is_an_error_on_a_cluster_too(client, tmp_path):
    with pytest.raises(ValueError, match="data changed between passes"):
        model().fit(source(Cue(tmp_path, 2, np.negative)))


@pytest.mark.slow
def test_fifty_fits_leave_the_scheduler_and_workers_no_larger(client):
    scheduler = client.cluster.scheduler
    models = []

    def resident():
        gc.collect()
        return psutil.Process().memory_info().rss

    def fit(times):
        for _ in range(times):
            models.append(KMeans(3, init=4 * np.eye(3), max_iter=1).fit(source(n_chunks=2)))
        wait_until(lambda: is_idle(client))
        return len(scheduler.task_prefixes), len(scheduler.task_groups), client.run(resident)

    prefixes, groups, before = fit(5)
    *records, after = fit(50)
    assert records == [prefixes, groups]
    assert not client.futures
    # Each fit reads 4 MB; Dask's own bounded logs fill by far less.
    assert all(after[worker] - before[worker] < 15e6 for worker in before)


def test_regions_are_tasks_that_outlive_a_worker(client, tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(8000, 32)).astype("f4")
    # The parameters then travel as those of a large k do.
    monkeypatch.setattr("daskclust.execution.parcels.EMBEDDED_BYTES", 0)

    def fit(cue):
        X = source(cue, lambda number: rows[1000 * number :][:1000].astype(float), 8, (1000, 32))
        with dask.config.set({"daskclust.search-memory": "400 kB"}):
            return KMeans(200, random_state=0).fit(X)

    with on_threads():
        expected = fit(None)
    found = fit(Cue(tmp_path, 3, die))
    np.testing.assert_array_equal(found.cluster_centers_, expected.cluster_centers_)
    assert found.n_passes_ == expected.n_passes_ >= 5


def search_a_grid(rows):
    return daskclust.select(rows, [2, 3], [0, 0.1], n_init=4, random_state=0).table_.to_csv()


def search_for_one_model(rows):
    return outcome(daskclust.TCLUST(6, random_state=0).fit(rows))


@pytest.mark.parametrize("search", [search_a_grid, search_for_one_model])
def test_workers_share_a_search(client, monkeypatch, search):
    rows = np.random.default_rng(0).normal(size=(600, 2))
    # A short search is then divided as a long one is.
    monkeypatch.setattr("daskclust.methods.starts.tasks.TASK_COST", 0)
    monkeypatch.setattr("daskclust.pipeline.budgets.QUICK_STARTS", 0)
    monkeypatch.setattr("daskclust.pipeline.budgets.SEARCH_WORK", 2e8)
    with on_threads():
        expected = search(rows)
    with get_task_stream(client) as stream:
        assert search(rows) == expected
    # Rows in memory need no pass on the cluster, so these tasks are the searches.
    assert len({task["worker"] for task in stream.data}) == 2
