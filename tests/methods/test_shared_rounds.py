"""A long search is many tasks, whose number and results do not depend on the machine."""

import dask
import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from daskclust import TCLUST
from daskclust.execution.searches import run_searches
from daskclust.methods.starts import tasks


def test_rounds_are_the_same_tasks_on_any_number_of_threads(monkeypatch):
    centers = 8 * np.indices((2, 3)).reshape(2, -1).T
    X, y = make_blobs(600, centers=centers, random_state=0)
    monkeypatch.setattr(tasks, "TASK_COST", 0)
    monkeypatch.setattr("daskclust.pipeline.budgets.QUICK_STARTS", 0)
    monkeypatch.setattr("daskclust.pipeline.budgets.SEARCH_WORK", 2e8)

    def fit(**settings):
        task_counts = []

        def counted(shared, jobs, *arguments, **options):
            task_counts.append(len(jobs))
            return run_searches(shared, jobs, *arguments, **options)

        monkeypatch.setattr(tasks, "run_searches", counted)
        with dask.config.set(**settings):
            return TCLUST(6, alpha=0, random_state=0).fit(X), task_counts

    serial, serial_counts = fit(scheduler="synchronous")
    threaded, threaded_counts = fit(num_workers=5)
    assert serial_counts == threaded_counts
    assert min(serial_counts) == tasks.MOST_TASKS
    assert serial.cluster_centers_.tobytes() == threaded.cluster_centers_.tobytes()
    assert adjusted_rand_score(y, serial.labels_) > 0.99
