"""How a pass fares on disk, on a second core, and on ten times the rows."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.data import overlapping, planted
from benchmarks.fits import fastest
from benchmarks.lab import Lab, peak_memory
from benchmarks.objectives import Fit
from benchmarks.report import Row, figure, mebibytes
from benchmarks.steps import OURS, step_seconds, two_fits

from_disk = partial(contenders.ours, on_disk=True)


def disk(lab: Lab) -> Iterator[Row]:
    import zarr

    n = lab.rows(6_000_000)
    size = n // 8
    files = {"NPY": lab.scratch / "rows.npy", "Zarr": lab.scratch / "rows.zarr"}
    start = overlapping(files["NPY"], n, 4, 3)
    zarr.create_array(files["Zarr"], data=np.load(files["NPY"]), chunks=(size, 4))
    for method, name in [("KMeans", "k-means"), ("TCLUST", "TCLUST")]:
        calls = {
            OURS: partial(two_fits, partial(contenders.ours, method=method), files["NPY"], start)
        }
        for kind, path in files.items():
            calls[kind] = partial(two_fits, partial(from_disk, method=method), path, start)
        reads = {f"read {kind}": partial(_read, path, size) for kind, path in files.items()}
        rounds = lab.race({**calls, **reads}, 1)
        memory = step_seconds(rounds[OURS]) / n * 1e9
        for kind in files:
            ours = step_seconds(rounds[kind]) / n * 1e9
            reading = min(rounds[f"read {kind}"]) / n * 1e9
            ratio = ours / (reading + memory)
            work = f"{name} pass over {kind}, p=4, k=3"
            against = f"reading {figure(reading)} + in memory {figure(memory)} ns/row"
            notes = f"{n:,} rows, in the page cache"
            yield Row(
                work,
                1,
                f"{figure(ours)} ns/row",
                against,
                ratio,
                "at most 1.3×",
                ratio <= 1.3,
                notes,
            )


def _read(path: Path, size: int) -> float:
    """The seconds that it takes only to read the chunks, without Dask or daskclust."""
    import zarr

    rows: Any = np.load(path, mmap_mode="r") if path.suffix == ".npy" else zarr.open_array(path)
    began = time.perf_counter()
    for i in range(0, rows.shape[0], size):
        np.require(rows[i : i + size], requirements="O" if isinstance(rows, np.memmap) else None)
    return time.perf_counter() - began


def cores(lab: Lab) -> Iterator[Row]:
    # A pass on workers has a fixed cost, which the smaller size shows.
    for n in (4_000_000, 24_000_000):
        yield from _second_core(lab, lab.rows(n))


def _second_core(lab: Lab, n: int) -> Iterator[Row]:
    path = lab.scratch / "rows.npy"
    start = overlapping(path, n, 10, 5)
    threads = partial(two_fits, from_disk, path, start)
    calls: dict[str, dict[str, Any]] = {
        "threads": {"one": threads, "two": threads},
        "workers": {
            "one": partial(_on_workers, 1, path, start),
            "two": partial(_on_workers, 2, path, start),
        },
    }
    for kind, pair in calls.items():
        rounds = lab.race(pair, {"one": 1, "two": 2})
        one = step_seconds(rounds["one"]) / n * 1e9
        two = step_seconds(rounds["two"]) / n * 1e9
        work = f"TCLUST step, p=10, k=5, on two {kind}"
        against = f"on one {figure(one)} ns/row"
        notes = f"{n:,} rows of NPY"
        if kind == "workers":
            notes += "; the scheduler shares the workers' cores"
        yield Row(
            work, 2, f"{figure(two)} ns/row", against, one / two, "1.7×", one / two >= 1.7, notes
        )


def _on_workers(n_workers: int, path: Path, start: Fit) -> list[Fit]:
    from daskclust.cluster import local_cluster

    with local_cluster(n_workers, threads=1):
        from_disk(path, len(start.centers), start, 1)  # each worker loads its kernels
        return two_fits(from_disk, path, start)


def growth(lab: Lab) -> Iterator[Row]:
    n = lab.rows(2_500_000)
    files = {"few": lab.scratch / "few.npy", "many": lab.scratch / "many.npy"}
    sizes = dict(zip(files.values(), (n, 10 * n), strict=True))

    def row(work: str, few: float, many: float, shown: Any, limit: float) -> Row:
        work = f"{work}, {10 * n:,} × 4, k=3"
        against = f"{n:,} rows: {shown(few)}"
        return Row(
            work, 1, shown(many), against, many / few, f"at most {limit:g}×", many / few <= limit
        )

    def seconds(value: float) -> str:
        return f"{figure(value)} s"

    for path, size in sizes.items():
        planted(path, size, 4, 3)
    calls = {name: partial(from_disk, path, 3) for name, path in files.items()}
    fits = fastest(lab.race(dict(calls), 1))
    yield row("Default TCLUST fit", fits["few"].seconds, fits["many"].seconds, seconds, 11)
    low, high = (lab.run(name, 1, peak_memory) for name in files)
    yield row("Its peak memory", low, high, mebibytes, 1.1)

    starts = {path: overlapping(path, size, 4, 3) for path, size in sizes.items()}
    calls = {name: partial(two_fits, from_disk, path, starts[path]) for name, path in files.items()}
    short, long = map(step_seconds, lab.race(dict(calls), 1).values())
    yield row("TCLUST step", short, long, seconds, 11)
