"""Searches run on the scheduler that the user chose, and start no process of their own."""

import subprocess
import sys

import dask
import dask.multiprocessing
import numpy as np

from daskclust import select
from daskclust.execution import searches

HOST_PROGRAM = """
import numpy, psutil, daskclust
from daskclust.execution import searches
from sklearn.model_selection import cross_val_score

searches.PROCESS_WORK = 1
X = numpy.random.default_rng(0).normal(size=(100, 2))
daskclust.select(X, [2, 3], [0], n_init=2, random_state=0)
assert not psutil.Process().children()

from sklearn.dummy import DummyRegressor
assert len(cross_val_score(DummyRegressor(), X, X[:, 0], n_jobs=2)) == 5
"""


def test_a_selection_starts_no_process_and_leaves_joblib_alone():
    done = subprocess.run([sys.executable, "-c", HOST_PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr


def test_processes_find_what_one_thread_does(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(300, 2))
    task_counts = []

    def table():
        return select(rows, [2, 3], [0, 0.1], n_init=4, random_state=0).table_

    def on_processes(graph, keys, **options):
        task_counts.append(len(graph))
        return dask.multiprocessing.get(graph, keys, pool=pool, **options)

    with dask.config.set(scheduler="synchronous"):
        expected = table()
    monkeypatch.setattr(searches, "PROCESS_WORK", 1)
    with (
        dask.multiprocessing.get_context().Pool(1) as pool,
        dask.config.set(scheduler=on_processes),
    ):
        assert table().equals(expected)
    # The rows are one block, so only the graph of the searches has a task for each setting.
    assert max(task_counts) > 4
