"""Whole fits at every library's default settings, and the wait for a first result."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import contenders
from benchmarks.data import planted, unequal_blobs
from benchmarks.lab import Lab
from benchmarks.objectives import Fit, objective, shortfall
from benchmarks.report import Row, contest, figure
from benchmarks.steps import OURS, installed

FIRST_FIT = """
import time, numpy, daskclust
daskclust.TCLUST(2, random_state=0).fit(numpy.random.default_rng(0).normal(size=(200, 6)))
print(time.time())
"""


def fastest(rounds: dict[str, list[Fit]]) -> dict[str, Fit]:
    return {name: min(fits, key=lambda fit: fit.seconds) for name, fits in rounds.items()}


def tclust(lab: Lab) -> Iterator[Row]:
    path = lab.scratch / "rows.npy"
    n = lab.rows(100_000)
    planted(path, n, 10, 5)
    calls = {OURS: partial(contenders.ours, path, 5)}
    if lab.rscript:
        calls["R"] = partial(contenders.r_tclust, path, 5, rscript=lab.rscript)
    fits = fastest(lab.race(dict(calls), 1))
    ends = {name: objective(np.load(path), fit, 0.05) for name, fit in fits.items()}
    notes = "log-likelihood: " + "; ".join(f"{name} {end:,.2f}" for name, end in ends.items())
    as_good = shortfall(ends[OURS], max(ends.values())) <= 1e-9
    ours = fits.pop(OURS).seconds
    peers = {name: fit.seconds for name, fit in fits.items()}
    yield contest(f"Default TCLUST fit, {n:,} × 10, k=5", 1, ours, peers, "s", 100, notes, as_good)


def kmeans(lab: Lab) -> Iterator[Row]:
    path = lab.scratch / "rows.npy"
    n = lab.rows(4_000_000)
    truth = unequal_blobs(path, n, 16, 32)
    X = np.load(path)
    best = objective(X, truth)
    goals = {"dask-ml": 30, "scikit-learn": 3}
    peers = installed(
        {
            "dask-ml": ("dask_ml", contenders.dask_ml),
            "scikit-learn": ("sklearn", contenders.scikit_learn),
            "faiss": ("faiss", contenders.faiss),
        }
    )
    everyone = {OURS: partial(contenders.ours, method="KMeans")} | peers
    fits = fastest(lab.race({name: partial(each, path, 32) for name, each in everyone.items()}, 1))
    excess = {name: shortfall(objective(X, fit), best) for name, fit in fits.items()}
    for name in peers:
        notes = f"cost against the true centres': {excess[OURS]:+.2%}; {name} {excess[name]:+.2%}"
        if name == "faiss":
            notes += " (it trains on a subsample)"
        work = f"Default k-means fit, {n:,} × 16, k=32"
        times = {name: fits[name].seconds}
        as_good = excess[OURS] <= 1e-3
        yield contest(work, 1, fits[OURS].seconds, times, "s", goals.get(name), notes, as_good)


class Startup(NamedTuple):
    """The seconds from the start of a process, and whether it said that it was compiling."""

    to_result: float
    to_exit: float
    says_compiling: bool


def startup(lab: Lab) -> Iterator[Row]:
    call = partial(_new_process, lab.scratch / "kernels")
    work = "A new process, to the end of a 200-row fit"
    first = lab.run(OURS, 1, call)
    yield Row(
        f"{work}, the first time",
        1,
        f"{figure(first.to_result)} s",
        target="25 s",
        met=first.to_result <= 25 and first.says_compiling,
        notes="says that it is compiling" if first.says_compiling else "silent",
    )
    later = min(lab.race({OURS: call}, 1)[OURS])
    yield Row(
        f"{work}, once compiled",
        1,
        f"{figure(later.to_result)} s",
        target="3 s",
        met=later.to_result <= 3,
        notes=f"{figure(later.to_exit)} s until the interpreter has shut down",
    )


def _new_process(cache: Path) -> Startup:
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    began = time.time()
    done = subprocess.run(
        [sys.executable, "-c", FIRST_FIT], env=environment, capture_output=True, check=True
    )
    return Startup(float(done.stdout) - began, time.time() - began, b"compiling" in done.stderr)
