"""Default fits of a few thousand rows, beside scikit-learn's with ten starts.

Everything runs warm, on one thread, and is timed by the processor's clock. Times and costs are
medians over the seeds. A cost is the inertia, or minus the log-likelihood.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from runpy import run_path
from typing import NamedTuple

import dask
import numpy as np
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets, mixture
from threadpoolctl import threadpool_limits

from daskclust import TCLUST, KMeans, kmeans_plusplus, select

# The peers try this many starts.
PEER_STARTS = 10

# A call takes a seed, and returns the cost of its result.
Call = Callable[[int], float]


class Case(NamedTuple):
    """One of our calls, and the peer's call for the same job if it has one."""

    name: str
    ours: Call
    peer: Call | None = None


class Outcome(NamedTuple):
    """What a call takes and gives, as medians over the seeds."""

    seconds: float
    cost: float


def kmeans_case(name: str, X: np.ndarray, k: int) -> Case:
    def ours(seed: int) -> float:
        return KMeans(k, random_state=seed).fit(X).inertia_

    def peer(seed: int) -> float:
        return cluster.KMeans(k, n_init=PEER_STARTS, random_state=seed).fit(X).inertia_

    return Case(f"KMeans({k}), {name}", ours, peer)


def mixture_case(name: str, X: np.ndarray, k: int) -> Case:
    """Only our mixture is constrained, so its likelihood may be the lower."""

    def ours(seed: int) -> float:
        model = TCLUST(k, alpha=0, assignment="soft", scale=None, random_state=seed)
        return -model.fit(X).log_likelihood_

    def peer(seed: int) -> float:
        model = mixture.GaussianMixture(k, n_init=PEER_STARTS, random_state=seed)
        return -model.fit(X).lower_bound_ * len(X)

    return Case(f"soft TCLUST({k}), {name}", ours, peer)


def seeding_case(name: str, X: np.ndarray, k: int) -> Case:
    """Both draw by the textbook's law, so their costs differ only by chance."""

    def inertia(centers: np.ndarray) -> float:
        return cdist(centers, X[::10], "sqeuclidean").min(axis=0).mean() * len(X)

    def ours(seed: int) -> float:
        return inertia(kmeans_plusplus(X, k, random_state=seed)[0])

    def peer(seed: int) -> float:
        return inertia(cluster.kmeans_plusplus(X, k, n_local_trials=1, random_state=seed)[0])

    return Case(f"kmeans_plusplus({k}), {name}", ours, peer)


def swissbank_cases(X: np.ndarray) -> Iterator[Case]:
    """The peer of these is R's tclust, which this benchmark does not run."""

    def fit(seed: int) -> float:
        model = TCLUST(2, alpha=0.1, max_ratio=50, scale=None, random_state=seed)
        return -model.fit(X).log_likelihood_

    def grid(seed: int) -> float:
        selection = select(X, random_state=seed)
        return -selection.table_["log_likelihood"].mean()

    yield Case("TCLUST(2), swissbank", fit)
    yield Case("select, swissbank", grid)


def cases(reference: Path | None) -> Iterator[Case]:
    iris = datasets.load_iris().data
    digits = datasets.load_digits().data
    yield kmeans_case("iris", iris, 3)
    yield kmeans_case("digits", digits, 10)
    yield mixture_case("iris", iris, 3)
    yield seeding_case("digits", digits, 10)
    if reference is None:
        return
    cytof = run_path(str(reference / "real" / "real_data.py"))["load"]("cytof")["X"]
    for n_rows in (2_000, 20_000):
        rows = np.random.default_rng(0).choice(len(cytof), n_rows, replace=False)
        yield kmeans_case(f"{n_rows:,} rows of cytof", np.asarray(cytof[rows], float), 10)
    swissbank = reference / "tclust" / "data" / "swissbank.csv"
    yield from swissbank_cases(np.loadtxt(swissbank, delimiter=",", skiprows=1))


def measure(call: Call, n_seeds: int) -> Outcome:
    """A first call, which is not timed, loads the kernels."""
    call(n_seeds)
    seconds = []
    costs = []
    for seed in range(n_seeds):
        began = time.process_time()
        costs.append(call(seed))
        seconds.append(time.process_time() - began)
    return Outcome(float(np.median(seconds)), float(np.median(costs)))


def report(case: Case, n_seeds: int) -> str:
    ours = measure(case.ours, n_seeds)
    line = f"{case.name:36} {1000 * ours.seconds:8.1f} ms, cost {ours.cost:<12.8g}"
    if case.peer is None:
        return line
    peer = measure(case.peer, n_seeds)
    time_ratio = ours.seconds / peer.seconds
    excess = ours.cost / peer.cost - 1
    return f"{line} {time_ratio:6.2f} times the peer's time, at {excess:+.4%} cost"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.small_fits", description=__doc__)
    parser.add_argument("--reference", type=Path, help="the folder of reference data: real, tclust")
    parser.add_argument("--seeds", type=int, default=5, help="the number of timed calls")
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for case in cases(options.reference):
            if options.only in case.name:
                print(report(case, options.seeds), flush=True)


if __name__ == "__main__":
    main()
