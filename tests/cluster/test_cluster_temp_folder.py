"""A fit that needs temporary files gives the result of threads, or an error that names the cure."""

import os
import sys
from contextlib import ExitStack

import dask
import dask.array as da
import numpy as np
import pytest
from cluster_kit import LOOPBACK, extra_worker, wait_until
from distributed import Client, LocalCluster, get_task_stream

import daskclust
from daskclust import KMeans
from daskclust.execution.callbacks import Callbacks, callbacks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

# Only the processes that work in the same folder find the same files at this path.
TEMP_DIR = "/proc/self/cwd/temp"
CURE = r"worker does not see .* folder.*temp_dir.*daskclust\.temp-dir"
X = np.random.default_rng(0).normal(size=(8000, 32)).astype("f4")


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, tmp_path, monkeypatch):
    """A client whose one worker shares the temporary folder."""
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    settings = {"daskclust.search-memory": "400 kB", "daskclust.temp-dir": TEMP_DIR}
    with Client(cluster) as client, dask.config.set(settings):
        client.run(os.chdir, tmp_path)
        yield client
    assert not list(tmp_path.glob("temp/*/*-*"))


def fit():
    return KMeans(200, random_state=0).fit(da.from_array(X, (500, -1)))


def fit_with_late_worker(client, folder, phase):
    """A worker in `folder` joins as the first round reaches `phase`. Returns the fit."""
    phases = []

    class Joining(Callbacks):
        def phase(self, name):
            phases.append(name)
            if name == phase and phases.count("draw") == 1:
                arrivals = stack.enter_context(extra_worker(client, folder))
                wait_until(lambda: arrivals)

    with ExitStack() as stack:
        stack.callback(callbacks.reset, callbacks.set(Joining()))
        return fit()


def test_a_late_worker_that_sees_the_folder_changes_nothing(client, tmp_path):
    with dask.config.set(scheduler="threads"):
        expected = fit()
    with get_task_stream(client) as stream:
        fitted = fit_with_late_worker(client, tmp_path, "draw")
    assert len({task["worker"] for task in stream.data}) == 2
    np.testing.assert_array_equal(fitted.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize("phase", ["draw", "search"], ids=["writes", "reads"])
def test_a_late_worker_that_lacks_the_folder_is_told_the_cure(client, tmp_path, phase):
    with pytest.raises(FileNotFoundError, match=f"this temporary file .*{CURE}"):
        fit_with_late_worker(client, tmp_path / "elsewhere", phase)


def test_a_worker_that_lacks_the_folder_from_the_start_gets_no_worse_fit(client, tmp_path):
    client.run(os.chdir, tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match=f"outgrow the search's memory.*{CURE}"):
        fit()


def test_a_worker_that_lacks_the_parsed_copy_is_told_the_cure(client, tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1.5,2.5\n3.5,1.5\n0.5,7.5\n")
    table = daskclust.read(tmp_path / "table.csv")
    client.run(os.chdir, tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match=CURE):
        KMeans(2).fit(table)
