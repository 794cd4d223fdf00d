"""The time of one step: the difference between a short fit and a long one from the same start."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import blas, contenders
from benchmarks.data import overlapping
from benchmarks.lab import Lab
from benchmarks.objectives import Fit, objective, shortfall
from benchmarks.report import Row, contest

# The short fit and the long one take this many steps.
SHORT = 1
LONG = 9
OURS = "daskclust"

Contender = Callable[..., Fit]


def two_fits(contender: Contender, path: Path, start: Fit) -> list[Fit]:
    fit = partial(contender, path, len(start.centers), start)
    # A process's first fit is slow. If it were the short one, the steps would seem nearly free.
    fit(SHORT)
    return [fit(SHORT), fit(LONG)]


def step_seconds(rounds: list[list[Fit]]) -> float:
    """The best long fit less the best short one, over the steps that were taken between them."""
    short, long = (min(fits, key=lambda fit: fit.seconds) for fits in zip(*rounds, strict=True))
    if long.steps <= short.steps:
        raise RuntimeError("A contender converged too early for its steps to be timed.")
    if long.seconds <= short.seconds:
        # The difference is lost in the noise, and NaN meets no target.
        return math.nan
    return (long.seconds - short.seconds) / (long.steps - short.steps)


def installed(peers: dict[str, tuple[str, Any]]) -> dict[str, Any]:
    """Of the peers, each given with its module, those that can run here."""
    present = {}
    for name, (module, peer) in peers.items():
        if find_spec(module):
            present[name] = peer
        else:
            print(
                f"  {name} is left out: it comes with the `bench` dependency group, "
                "where it is supported"
            )
    return present


def tclust(lab: Lab) -> Iterator[Row]:
    peers = {"R": partial(contenders.r_tclust, rscript=lab.rscript)} if lab.rscript else {}
    for n, p, k in [(2_000_000, 2, 3), (1_000_000, 10, 5), (200_000, 32, 10)]:
        yield from _compare(lab, "TCLUST", (n, p, k), contenders.ours, peers, 12, alpha=0.05)


def kmeans(lab: Lab) -> Iterator[Row]:
    peers = installed(
        {
            "scikit-learn": ("sklearn", contenders.scikit_learn),
            "faiss": ("faiss", contenders.faiss),
            "scikit-learn-intelex": ("sklearnex", contenders.intelex),
        }
    )
    ours = partial(contenders.ours, method="KMeans")
    many = 64 if lab.quick else 1024  # with few rows for each centre, a fit converges at once
    for n, p, k, goal in [
        (4_000_000, 8, 16, 1.5),
        (1_000_000, 32, 64, 1.25),
        (100_000, 128, many, 1),
    ]:
        yield from _compare(lab, "k-means", (n, p, k), ours, peers, goal)


def soft(lab: Lab) -> Iterator[Row]:
    ours = partial(contenders.ours, assignment="soft", alpha=0, max_ratio=1e10)
    yield from _compare(
        lab, "Soft EM", (400_000, 10, 5), ours, {"scikit-learn": contenders.gaussian_mixture}, 4
    )


def wide(lab: Lab) -> Iterator[Row]:
    fewer = 8 if lab.quick else 1  # with few rows in many columns, a fit converges at once
    ours = partial(contenders.ours, max_ratio=1e10)
    shape = (50_000, 200 // fewer, 5)
    yield from _compare(lab, "TCLUST", shape, ours, {"plain BLAS": blas.tclust}, 1, alpha=0.05)
    ours = partial(contenders.ours, method="KMeans")
    shape = (80_000, 768 // fewer, 128 // fewer)
    yield from _compare(lab, "k-means", shape, ours, {"plain BLAS": blas.kmeans}, 1)


def _compare(
    lab: Lab,
    method: str,
    shape: tuple[int, int, int],
    ours: Contender,
    peers: dict[str, Any],
    goal: float,
    alpha: float = 0.0,
) -> Iterator[Row]:
    n, p, k = shape
    n = lab.rows(n)
    path = lab.scratch / "rows.npy"
    dtype = "float32" if method == "k-means" else "float64"
    start = overlapping(path, n, p, k, dtype, noise=alpha)
    calls = {
        name: partial(two_fits, each, path, start) for name, each in ({OURS: ours} | peers).items()
    }
    rounds = lab.race(calls, 1)
    X = np.load(path)
    times = {name: step_seconds(each) / n * 1e9 for name, each in rounds.items()}
    ends = [objective(X, each[0][1], alpha, method == "Soft EM") for each in rounds.values()]
    # Unless all end at the same objective, their steps were not the same work.
    alike = max(abs(shortfall(ends[0], end)) for end in ends) < 1e-3
    yield contest(
        f"{method} step, p={p}, k={k}", 1, times.pop(OURS), times, "ns/row", goal, exact=alike
    )
