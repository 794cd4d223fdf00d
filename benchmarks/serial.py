"""The serial share of default fits, and the gain that it allows on 16 cores.

Each fit runs on one core, under py-spy. Every Dask task and every item of a `parallel_map` is
timed, and then laid out on 16 cores, in the order in which it ran and after whatever it needs. That
gives the seconds of three kinds of work: the passes, the search's tasks, and what the driver shares
among threads. No kind is taken to be shorter than the time for which it holds the GIL. The rest of
the driver's work is serial.

The gain is an estimate. It ignores the memory's bandwidth, and the delay in handing over the GIL.
With `--measure`, the fits are timed by the clock instead, on one core and on the number given.

    python -m benchmarks.serial --reference DIR [--rows N] [--measure CORES] [FIT ...]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path
from threading import get_ident
from typing import Any

import dask
import pandas as pd
from dask.callbacks import Callback

from daskclust import TCLUST, KMeans, MergedTCLUST
from daskclust.common.parallel import as_task, n_threads
from daskclust.execution import searches

CORES = 16
SAMPLES_PER_SECOND = 100
# Waking a thread and collecting its result takes the caller about this many seconds.
HANDOVER = 30e-6
KINDS = ("passes", "search", "shared")
FITS = {
    "no-k": MergedTCLUST(random_state=0),
    "kmeans": KMeans(100, random_state=0),
    "tclust": TCLUST(20, random_state=0),
}


class Cores:
    """Cores, which take pieces of work in turn."""

    def __init__(self, count: int) -> None:
        self._free_at = [0.0] * count

    def run(self, seconds: float, ready_at: float = 0.0) -> float:
        """Return the time at which the work ends.

        Work that waits for its inputs holds no core meanwhile. So it takes the core that was last
        freed before it is ready, or else the first to be free.
        """
        core = max(bisect_right(self._free_at, ready_at) - 1, 0)
        end = max(self._free_at.pop(core), ready_at) + seconds
        insort(self._free_at, end)
        return end

    @property
    def end(self) -> float:
        return max(self._free_at)


class Clock(Callback):
    """Times work that runs piece by piece, and lays it out on all the cores.

    `on_one_core` and `on_all_cores` hold the seconds of each kind of work.
    """

    def __init__(self) -> None:
        super().__init__()
        self.on_one_core = dict.fromkeys(KINDS, 0.0)
        self.on_all_cores = dict.fromkeys(KINDS, 0.0)
        self._driver = get_ident()
        self._is_sharing = False
        # The seconds that all the calls of `parallel_map` so far would have saved.
        self._saved = 0.0

    def _now(self) -> float:
        """The time, on a clock for which each `parallel_map` has had its threads."""
        return time.process_time() - self._saved

    def parallel_map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Stands in for the library's function."""
        items = list(items)
        n_used = min(n_threads(), len(items))
        if n_used < 2:
            return [function(item) for item in items]
        if self._is_sharing or get_ident() != self._driver:
            return self._share(function, items, n_used)

        self._is_sharing = True
        began = time.process_time()
        began_on_all_cores = self._now()
        results = self._share(function, items, n_used)
        self.on_one_core["shared"] += time.process_time() - began
        self.on_all_cores["shared"] += self._now() - began_on_all_cores
        self._is_sharing = False
        return results

    def _share(self, function: Callable[[Any], Any], items: list[Any], n_used: int) -> list[Any]:
        cores = Cores(n_used)
        results = []
        began = self._now()
        # A nested call gets only its item's share of the threads.
        with as_task(n_used):
            for item in items:
                item_began = self._now()
                results.append(function(item))
                cores.run(self._now() - item_began)
        self._saved += self._now() - began - cores.end - HANDOVER * (n_used - 1)
        return results

    def _start(self, graph: Any) -> None:
        self._kind = "passes"
        self._cores = Cores(CORES)
        self._work = 0.0
        self._ends: dict[Any, float] = {}

    def _pretask(self, key: Any, graph: Any, state: Any) -> None:
        if getattr(graph[key].func, "func", None) is searches._search:
            self._kind = "search"
        self._began = time.process_time()
        self._began_on_all_cores = self._now()

    def _posttask(self, key: Any, result: Any, graph: Any, state: Any, thread: Any) -> None:
        if thread in (None, self._driver):
            return  # The driver ran this task itself.
        self._work += time.process_time() - self._began
        inputs = [self._ends.get(other, 0.0) for other in state["dependencies"][key]]
        seconds = self._now() - self._began_on_all_cores
        self._ends[key] = self._cores.run(seconds, ready_at=max(inputs, default=0.0))

    def _finish(self, graph: Any, state: Any, failed: bool) -> None:
        self.on_one_core[self._kind] += self._work
        self.on_all_cores[self._kind] += max(self._cores.end, self._work / CORES)


def rows_for_warm_fit(name: str, reference: Path, n_rows: int) -> Any:
    """Make the rows, and load the kernels. That is not timed, and its samples are left out."""
    rows = run_path(str(reference / "real" / "real_data.py"))["grown"]("cytof", n_rows)
    with dask.config.set(scheduler="synchronous"):
        FITS[name].fit(rows[:200_000])
    return rows


def time_fit(name: str, reference: Path, n_rows: int) -> dict[str, Any]:
    """Fit on one thread. This runs in the process that py-spy watches."""
    rows = rows_for_warm_fit(name, reference, n_rows)
    clock = Clock()
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("daskclust.") and hasattr(module, "parallel_map"):
            vars(module)["parallel_map"] = clock.parallel_map

    wall_began = time.perf_counter()
    began = time.process_time()
    # The library divides its work as for all the cores, but one thread runs the tasks.
    with dask.config.set(num_workers=CORES, pool=ThreadPoolExecutor(1)), clock:
        FITS[name].fit(rows)
    return {
        "seconds": time.process_time() - began,
        "wall": time.perf_counter() - wall_began,
        "on_one_core": clock.on_one_core,
        "on_all_cores": clock.on_all_cores,
    }


def kind_of(stack: str) -> str:
    """The kind of work in which py-spy has found the thread that holds the GIL."""
    if "rows_for_warm_fit (" in stack:
        return "warming"
    if ";_search (" in stack:
        return "search"
    if ";_worker (" in stack:
        return "passes"
    return "shared" if "_share (" in stack else "driver"


def estimate_gain(name: str, reference: Path, n_rows: int) -> dict[str, float]:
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
        # py-spy reads while the fit runs, so a name may be garbled, and hold a line break.
        stacks = re.findall(r"(.*?) (\d+)\n", samples.read_text(errors="replace"), re.DOTALL)

    n_samples = Counter[str]()
    for stack, count in stacks:
        n_samples[kind_of(stack)] += int(count)
    # Samples go by the clock, which runs on while other programs have the core.
    seconds_a_sample = times["seconds"] / times["wall"] / SAMPLES_PER_SECOND

    driver = times["seconds"] - sum(times["on_one_core"].values())
    figures = {"one core, s": times["seconds"], "driver alone, s": driver}
    on_all_cores = driver
    for kind in KINDS:
        gil = n_samples[kind] * seconds_a_sample
        laid_out = times["on_all_cores"][kind]
        figures[f"{kind}: one core, s"] = times["on_one_core"][kind]
        figures[f"{kind}: {CORES} cores, s"] = laid_out
        figures[f"{kind}: GIL, s"] = gil
        on_all_cores += max(gil, laid_out)
    return figures | {"gain": times["seconds"] / on_all_cores}


def measure_gain(name: str, reference: Path, n_rows: int, n_cores: int) -> dict[str, float]:
    """Time a fit by the clock, on one core and on several. The machine must be quiet."""
    rows = rows_for_warm_fit(name, reference, n_rows)
    all_cores = sorted(os.sched_getaffinity(0))

    def seconds_on(count: int) -> float:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), all_cores[:count])
        began = time.perf_counter()
        with dask.config.set(num_workers=count):
            FITS[name].fit(rows)
        return time.perf_counter() - began

    on_one = seconds_on(1)
    on_several = seconds_on(n_cores)
    return {"one core, s": on_one, f"{n_cores} cores, s": on_several, "gain": on_one / on_several}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", nargs="*", help=f"By default, all of {', '.join(FITS)}.")
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--measure", type=int, metavar="CORES", help="Time so many cores and one.")
    parser.add_argument("--times-to", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()

    if options.times_to:
        # One core keeps threads of BLAS, and a scheduler beside its task, out of the times.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        times = time_fit(options.fits[0], options.reference, options.rows)
        options.times_to.write_text(json.dumps(times))
        return
    results = {}
    for name in options.fits or FITS:
        if options.measure:
            results[name] = measure_gain(name, options.reference, options.rows, options.measure)
        else:
            results[name] = estimate_gain(name, options.reference, options.rows)
    print(pd.DataFrame(results).round(2).to_string())


if __name__ == "__main__":
    main()
