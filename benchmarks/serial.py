"""The serial share of default fits, and the gain that it allows on 16 cores.

Each fit runs on one core, under py-spy. Three things count as serial: the driver's own work, each
graph's longest chain of tasks, and the time for which tasks hold the GIL. The gain is an estimate.
It ignores the memory's bandwidth, and also that some kernels share one call among several threads.

    python -m benchmarks.serial --reference DIR [--rows N] [FIT ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from runpy import run_path
from typing import Any

import dask
import pandas as pd
from dask.callbacks import Callback

from daskclust import TCLUST, KMeans, MergedTCLUST

CORES = 16
SAMPLES_PER_SECOND = 50
FITS = {
    "no-k": MergedTCLUST(random_state=0),
    "kmeans": KMeans(100, random_state=0),
    "tclust": TCLUST(20, random_state=0),
}


class TaskClock(Callback):
    """The processor time of the tasks that run on a scheduler with one thread."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds = 0.0
        self.seconds_on_all_cores = 0.0

    def _start(self, graph: Any) -> None:
        self._work = 0.0
        # For each task, the seconds of the longest chain that ends with it.
        self._chains: dict[Any, float] = {}

    def _pretask(self, key: Any, graph: Any, state: Any) -> None:
        self._began = time.process_time()

    def _posttask(self, key: Any, result: Any, graph: Any, state: Any, thread: Any) -> None:
        if thread in (None, threading.get_ident()):
            return  # The driver ran this task itself.
        seconds = time.process_time() - self._began
        inputs = [self._chains.get(other, 0.0) for other in state["dependencies"][key]]
        self._chains[key] = seconds + max(inputs, default=0.0)
        self._work += seconds

    def _finish(self, graph: Any, state: Any, failed: bool) -> None:
        self.seconds += self._work
        self.seconds_on_all_cores += max([self._work / CORES, *self._chains.values()])


def time_fit(name: str, reference: Path, n_rows: int) -> dict[str, float]:
    """Fit on one core. This runs in the process that py-spy watches."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rows = run_path(str(reference / "real" / "real_data.py"))["grown"]("cytof", n_rows)
    # The kernels are loaded on the driver's thread, whose samples are not counted.
    with dask.config.set(scheduler="synchronous"):
        FITS[name].fit(rows[:500_000])

    clock = TaskClock()
    wall_began = time.perf_counter()
    began = time.process_time()
    with dask.config.set(num_workers=1), clock:
        FITS[name].fit(rows)
    return {
        "seconds": time.process_time() - began,
        "wall": time.perf_counter() - wall_began,
        "tasks": clock.seconds,
        "tasks_on_all_cores": clock.seconds_on_all_cores,
    }


def measure(name: str, reference: Path, n_rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder) / "samples.txt"
        result = Path(folder) / "times.json"
        profiler = ["py-spy", "record", "--gil", "--threads", "--nonblocking", "--format", "raw"]
        profiler += ["--rate", str(SAMPLES_PER_SECOND), "--output", str(samples)]
        fit = [sys.executable, "-m", "benchmarks.serial", name, "--reference", str(reference)]
        fit += ["--rows", str(n_rows), "--times-to", str(result)]
        # py-spy can end with an error when its child exits, so the result's file is the proof.
        subprocess.run([*profiler, "--", *fit], stdout=subprocess.DEVNULL, check=False)
        times = json.loads(result.read_text())
        stacks = samples.read_text().splitlines()

    n_in_tasks = sum(int(stack.split()[-1]) for stack in stacks if "_worker (" in stack)
    # Samples go by the clock, which runs on while other programs have the core.
    gil = n_in_tasks / SAMPLES_PER_SECOND * times["seconds"] / times["wall"]
    driver = times["seconds"] - times["tasks"]
    return {
        "one core, s": times["seconds"],
        "driver, s": driver,
        "GIL in tasks, s": gil,
        f"tasks on {CORES} cores, s": times["tasks_on_all_cores"],
        "gain": times["seconds"] / (driver + max(gil, times["tasks_on_all_cores"])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", nargs="*", help=f"By default, all of {', '.join(FITS)}.")
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--times-to", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.times_to:
        times = time_fit(options.fits[0], options.reference, options.rows)
        options.times_to.write_text(json.dumps(times))
        return
    results = {
        name: measure(name, options.reference, options.rows) for name in options.fits or FITS
    }
    print(pd.DataFrame(results).T.round(1).to_string())


if __name__ == "__main__":
    main()
