"""Where measurements run: in processes of their own, pinned to one core or two."""

import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Self

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "DASK_NUM_WORKERS")
ROUNDS = 5
# After this many seconds, a contender that has had two rounds gets no more.
PATIENCE = 6.0
# Over this many seconds the noise averages out, so that one round is enough.
LONG = 20.0

Call = Callable[[], Any]


@dataclass
class Lab:
    """The options of a run, a folder for its data, and the processes that it keeps warm."""

    scratch: Path
    quick: bool
    rscript: Path | None
    reference: Path | None
    _processes: dict[tuple[str, int], ProcessPoolExecutor] = field(default_factory=dict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        for process in self._processes.values():
            process.shutdown()

    @property
    def cores(self) -> list[int]:
        return [1, 2] if len(os.sched_getaffinity(0)) > 1 else [1]

    @property
    def seeds(self) -> range:
        return range(1 if self.quick else 3)

    def rows(self, n: int) -> int:
        return min(n, max(n // 2000, 3000)) if self.quick else n

    def once(self, cores: int, call: Call) -> Any:
        """The result of `call` in a new process."""
        with _start(cores) as process:
            return process.submit(call).result()

    def run(self, name: str, cores: int, call: Call) -> Any:
        """The result of `call` in this contender's process, which holds no other's libraries."""
        if (name, cores) not in self._processes:
            self._processes[name, cores] = _start(cores)
        return self._processes[name, cores].submit(call).result()

    def race(self, calls: dict[str, Call], cores: int | dict[str, int]) -> dict[str, list[Any]]:
        """Each contender's results over a few rounds. They take turns, so noise hits them all."""
        results: dict[str, list[Any]] = {name: [] for name in calls}
        spent = dict.fromkeys(calls, 0.0)
        for turn in range(2 if self.quick else ROUNDS):
            for name, call in calls.items():
                if spent[name] < (LONG if turn < 2 else PATIENCE):
                    n_cores = cores if isinstance(cores, int) else cores[name]
                    began = time.perf_counter()
                    results[name].append(self.run(name, n_cores, call))
                    spent[name] += time.perf_counter() - began
        return results


def _start(cores: int) -> ProcessPoolExecutor:
    """Start a process that inherits its limits, since libraries size their pools as they load."""
    allowed = os.sched_getaffinity(0)
    os.environ.update(dict.fromkeys(THREAD_SETTINGS, str(cores)))
    os.sched_setaffinity(0, sorted(allowed)[-cores:])
    try:
        process = ProcessPoolExecutor(1, get_context("spawn"))
        process.submit(int).result()
        return process
    finally:
        os.sched_setaffinity(0, allowed)


def peak_memory() -> int:
    """This process's highest resident size, in bytes. getrusage would count its parent's too."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
