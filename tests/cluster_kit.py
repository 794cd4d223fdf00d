"""Sources that misbehave on cue, and ways to compare fits. Worker processes import this too."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import dask.array as da
import numpy as np

# A worker needs no estimator, and would take seconds to import one with scikit-learn.
import daskclust

N_CHUNKS = 12
CHUNK_ROWS = 25_000
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


def chunk(number):
    """Three overlapping clusters, on which a fit takes several steps, and some noise."""
    rng = np.random.default_rng(number)
    rows = rng.normal(size=(CHUNK_ROWS, 3)) + 4 * np.eye(3)[rng.integers(3, size=CHUNK_ROWS)]
    rows[::25] = rng.uniform(-30, 30, (CHUNK_ROWS // 25, 3))
    return rows


@cache
def _cloud(shape):
    return np.random.default_rng(0).normal(size=shape)


def shifted_cloud(shape, number):
    """A chunk of one of three clusters, which costs only one addition to make."""
    return _cloud(shape) + (10 * (number % 3) + number / 1000)


class Cue:
    """Applies `action` to the rows of one chunk on its nth read, in whichever process that is."""

    def __init__(self, folder, read=None, action=None, number=5):
        self.tally = Path(folder) / "reads"
        self.read = read
        self.action = action
        self.number = number
        self.tally.write_bytes(b"")

    @property
    def reads(self):
        return self.tally.stat().st_size

    def __call__(self, number, rows):
        if number != self.number:
            return rows
        with self.tally.open("ab") as file:
            file.write(b".")
        return self.action(rows) if self.reads == self.read else rows


def source(cue=None, make=chunk, n_chunks=N_CHUNKS, shape=(CHUNK_ROWS, 3)):
    def load(block_id):
        rows = make(block_id[0])
        return cue(block_id[0], rows) if cue else rows

    return da.map_blocks(load, chunks=((shape[0],) * n_chunks, shape[1:]), meta=np.empty((0, 0)))


def die(rows):
    os.kill(os.getpid(), signal.SIGKILL)


def fail(rows):
    raise OSError("the storage is gone")


def model(**parameters):
    """Soft, and with a fine `tol`, it takes several leaps."""
    settings = {"n_clusters": 3, "assignment": "soft", "n_init": 2, "random_state": 0, "tol": 1e-12}
    return daskclust.TCLUST(**settings | parameters)


def outcome(fitted):
    """Every fitted attribute as bytes, but for the count of passes, which a resumed fit lowers."""
    found = {
        name: value
        for name, value in vars(fitted).items()
        if name.endswith("_") and value is not None and not isinstance(value, dict)
    }
    return {
        name: np.asarray(value).tobytes() for name, value in found.items() if name != "n_passes_"
    }


@cache
def calm():
    """The outcome and passes of an undisturbed fit on threads. Call it with no client active."""
    fitted = model().fit(source())
    return outcome(fitted), fitted.n_passes_


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@contextmanager
def extra_worker(client, folder):
    """Start one more worker, as a user would, whose imports look in `folder` first.

    Yields a list that gets its address. Polling could miss a worker that dies at its first task.
    """
    from distributed import SchedulerPlugin

    scheduler = client.cluster.scheduler
    arrivals = []

    class Doorkeeper(SchedulerPlugin):
        def add_worker(self, scheduler, worker):
            if scheduler.workers[worker].name == "extra":
                arrivals.append(worker)

    scheduler.add_plugin(Doorkeeper(), name="doorkeeper")
    command = [sys.executable, "-m", "dask", "worker", client.scheduler.address, "--name", "extra"]
    command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    command += ["--no-nanny", "--nthreads", "1", "--local-directory", str(folder)]
    imports = [str(folder), str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, imports))}
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        try:
            yield arrivals
        finally:
            process.kill()
            scheduler.remove_plugin("doorkeeper")
    wait_until(lambda: "extra" not in scheduler.aliases)
