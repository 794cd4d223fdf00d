"""The figures of docs/merged.md: default fits of labelled data, beside other libraries.

Each set is fitted with no k, and told k. A score is the adjusted Rand index on the labelled rows
with the best-matching labelling, trimmed rows being one more cluster. For `anomalies` it is the
area under the ROC curve. The sets of a group, sorted by name, go alternately to the halves A and
B: tune on A only. Everything runs on one thread and is timed by the processor's clock.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from runpy import run_path
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from threadpoolctl import threadpool_limits

from daskclust import TCLUST, MergedTCLUST

NUMBERS = ("shapes", "wide")
CYTOMETRY = ("cytof", "gvhd")
GROUPS = (*NUMBERS, "mixed", "anomalies", *CYTOMETRY)
NO_K = "no k"
TOLD_K = "told k"
AUC = "AUC"
# Peers get a sample of a larger cytometry file, since their time grows faster than the rows, and
# are judged on it.
PEER_ROWS = 10_000
# Peers get standardised columns on the `wide` tables that mix units.
MIXED_UNITS = ("breast_cancer", "dry_bean", "penguins", "segment", "wine")

# For each task, these hold each row's label or, under AUC, how anomalous it is.
Results = dict[str, np.ndarray]


def merged(X: Any, k: int, seed: int) -> Results:
    """One fit serves both tasks, since a given k is a cut of the same tree."""
    model = MergedTCLUST(missing="partial", random_state=seed).fit(X)
    return {NO_K: model.labels_, TOLD_K: model.cut(min(k, len(model.component_labels_))).labels_}


def merged_scores(X: Any, k: int, seed: int) -> Results:
    return {AUC: -MergedTCLUST(missing="partial", random_state=seed).fit(X).score_samples(X)}


def tclust(X: Any, k: int, seed: int) -> Results:
    return {TOLD_K: TCLUST(k, missing="partial", random_state=seed).fit(X).labels_}


def hdbscan(X: Any, k: int, seed: int) -> Results:
    from sklearn.cluster import HDBSCAN

    return {NO_K: HDBSCAN(max(len(X) // 100, 10), min_samples=10, copy=True).fit_predict(X)}


def plscan(X: Any, k: int, seed: int) -> Results:
    return {NO_K: import_module("fast_plscan").PLSCAN(num_threads=1).fit_predict(X)}


def evoc(X: Any, k: int, seed: int) -> Results:
    return {NO_K: import_module("evoc").EVoC(random_state=seed).fit_predict(X.astype("f4"))}


def leiden(X: Any, k: int, seed: int) -> Results:
    """By modularity, on 15 neighbours."""
    import random

    from sklearn.neighbors import kneighbors_graph

    random.seed(seed)  # igraph draws from Python's generator
    graph = import_module("igraph").Graph(len(X), np.c_[kneighbors_graph(X, 15).nonzero()].tolist())
    return {NO_K: np.array(graph.simplify().community_leiden("modularity").membership)}


def isolation_forest(X: Any, k: int, seed: int) -> Results:
    from sklearn.ensemble import IsolationForest

    return {AUC: -IsolationForest(random_state=seed).fit(X).score_samples(X)}


def stepmix(X: pd.DataFrame, k: int, seed: int) -> Results:
    numbers, codes = _numbers_and_codes(X)
    kinds = {"continuous_nan": numbers, "categorical_nan": codes.where(codes >= 0)}
    data, descriptor = import_module("stepmix.utils").get_mixed_descriptor(
        pd.concat(kinds.values(), axis=1),
        **{kind: list(part) for kind, part in kinds.items() if part.shape[1]},
    )
    model = import_module("stepmix").StepMix(
        k, measurement=descriptor, random_state=seed, progress_bar=0
    )
    return {TOLD_K: model.fit(data).predict(data)}


def kmodes(X: pd.DataFrame, k: int, seed: int) -> Results:
    """k-prototypes, or k-modes where there are no numbers. A missing number is the mean."""
    numbers, codes = _numbers_and_codes(X)
    if not numbers.shape[1]:
        return {
            TOLD_K: import_module("kmodes.kmodes").KModes(k, random_state=seed).fit_predict(codes)
        }
    model = import_module("kmodes.kprototypes").KPrototypes(k, random_state=seed)
    rows = np.c_[codes, numbers]
    return {TOLD_K: model.fit_predict(np.nan_to_num(rows), categorical=list(range(codes.shape[1])))}


def _numbers_and_codes(X: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The standardised numbers, and the codes of the other columns, with -1 for a missing value."""
    numbers = X.select_dtypes("number").astype(float)
    codes = {name: pd.factorize(X[name])[0] for name in X if name not in numbers}
    return (numbers - numbers.mean()) / numbers.std().replace(0, 1), pd.DataFrame(codes, X.index)


@dataclass(frozen=True)
class Method:
    """A peer is one that names the `module` without which it is left out."""

    name: str
    fit: Callable[[Any, int, int], Results]
    groups: tuple[str, ...]
    module: str = ""

    def is_installed(self) -> bool:
        try:
            import_module(self.module)
        except ImportError:
            print(f"{self.name} is left out: `import {self.module}` fails.", file=sys.stderr)
            return False
        return True


METHODS = (
    Method("MergedTCLUST", merged, (*NUMBERS, "mixed", *CYTOMETRY)),
    Method("MergedTCLUST", merged_scores, ("anomalies",)),
    Method("TCLUST", tclust, (*NUMBERS, "mixed")),
    Method("HDBSCAN", hdbscan, (*NUMBERS, *CYTOMETRY), "sklearn"),
    Method("PLSCAN", plscan, (*NUMBERS, *CYTOMETRY), "fast_plscan"),
    # EVoC is made for embeddings, and compares rows by direction.
    Method("EVoC", evoc, ("wide",), "evoc"),
    Method("Leiden", leiden, (*NUMBERS, *CYTOMETRY), "igraph"),
    Method("IsolationForest", isolation_forest, ("anomalies",), "sklearn"),
    Method("StepMix", stepmix, ("mixed",), "stepmix"),
    Method("kmodes", kmodes, ("mixed",), "kmodes"),
)


class LabelledSet(NamedTuple):
    """Rows and their labellings, one to a row of `truths`. -1 marks a row that has no label."""

    name: str
    X: Any
    truths: np.ndarray


class Score(NamedTuple):
    """How one fit did at one task."""

    task: str
    set_name: str
    seed: int
    score: float
    seconds: float


def load(reference: Path, group: str) -> Iterator[LabelledSet]:
    """The sets of a group."""
    if group not in CYTOMETRY:
        sets = run_path(str(reference / "labelled" / "labelled_data.py"))["sets"]
        yield from map(LabelledSet._make, sets(group))
        return
    study = run_path(str(reference / "real" / "real_data.py"))["load"](group)
    for sample in np.unique(study["sample"]):
        rows = study["sample"] == sample
        yield LabelledSet(f"{group}-{sample}", study["X"][rows], study["y"][rows][None].astype(int))


def for_peers(
    group: str, name: str, X: Any, truths: np.ndarray, seed: int
) -> tuple[Any, np.ndarray]:
    if group in CYTOMETRY:
        rows = np.random.default_rng(seed).permutation(len(X))[:PEER_ROWS]
        return X[rows], truths[:, rows]
    if group == "wide" and name in MIXED_UNITS:
        spreads = X.std(axis=0, dtype=float)
        X = (X - X.mean(axis=0)) / np.where(spreads > 0, spreads, 1)
    return X, truths


def score(task: str, truths: np.ndarray, result: np.ndarray) -> float:
    if task == AUC:
        return roc_auc_score(truths[0], result)
    return max(adjusted_rand_score(y[y >= 0], np.asarray(result)[y >= 0]) for y in truths)


def measure(group: str, methods: list[Method], options: argparse.Namespace) -> Iterator[list[str]]:
    """The table's rows for one group."""
    sets = list(load(options.reference, group))
    halves = {labelled.name: "AB"[place % 2] for place, labelled in enumerate(sets)}
    if options.sets:
        sets = [labelled for labelled in sets if labelled.name in options.sets]
    for method in methods:
        scores = pd.DataFrame(_scores(group, sets, method, options), columns=Score._fields)
        scores["half"] = scores["set_name"].map(halves)
        for task, table in scores.groupby("task", sort=False):
            yield [group, str(len(sets)), method.name, task, *_figures(table)]


def _scores(
    group: str, sets: list[LabelledSet], method: Method, options: argparse.Namespace
) -> Iterator[Score]:
    """Fit each set with each seed."""
    is_compiled = False
    for name, all_rows, all_truths in sets:
        k = len(np.unique(all_truths[0][all_truths[0] >= 0]))
        for seed in range(options.seeds):
            X = all_rows
            truths = all_truths
            if method.module:
                X, truths = for_peers(group, name, X, truths, seed)
            if not is_compiled:
                # An untimed fit imports the library and compiles its kernels.
                method.fit(X, k, seed)
                is_compiled = True
            began = time.process_time()
            results = method.fit(X, k, seed)
            seconds = time.process_time() - began
            for task, result in results.items():
                value = score(task, truths, result)
                if options.each:
                    fit = f"{name}, seed {seed}: {method.name}, {task}"
                    print(f"{fit}: {value:.3f} in {seconds:.2f} s", file=sys.stderr)
                yield Score(task, name, seed, value, seconds)


def _figures(table: pd.DataFrame) -> list[str]:
    """The mean score in all, by half and by seed; and the mean seconds."""
    by_half = table.groupby("half")["score"].mean().reindex(["A", "B"])
    by_seed = table.groupby("seed")["score"].mean()
    return [
        f"{table['score'].mean():.3f}",
        *(f"{mean:.3f}" for mean in by_half),
        ", ".join(f"{mean:.3f}" for mean in by_seed),
        f"{table['seconds'].mean():.2f}",
    ]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.labelled", description=__doc__)
    add = parser.add_argument
    add("--reference", type=Path, required=True, help="the folder that holds labelled/ and real/")
    add("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    add("--sets", nargs="+", metavar="NAME", help="only these sets of the groups")
    add("--seeds", type=int, default=3, help="how many seeds (default: 3)")
    add(
        "--peers", nargs="*", metavar="NAME", help="also run these peers, or all that are installed"
    )
    add("--each", action="store_true", help="print each fit's score and time to standard error")
    options = parser.parse_args()
    if (options.reference / "labelled_data.py").exists():  # labelled/ itself was given
        options.reference = options.reference.resolve().parent
    if not (options.reference / "labelled" / "labelled_data.py").exists():
        parser.error(f"{options.reference} holds no labelled/labelled_data.py")
    if options.seeds < 1:
        parser.error("--seeds is a number of seeds, from 1")
    peers = [method.name for method in METHODS if method.module]
    if unknown := set(options.peers or ()) - set(peers):
        parser.error(f"there is no peer {min(unknown)}: choose from {', '.join(peers)}")
    if options.peers is None:
        options.peers = []
    elif not options.peers:
        options.peers = peers
    return options


def main() -> None:
    options = parse()
    methods = [
        method
        for method in METHODS
        if not method.module or (method.name in options.peers and method.is_installed())
    ]
    header = [
        "Group",
        "Sets",
        "Method",
        "Task",
        "Mean",
        "Half A",
        "Half B",
        "By seed",
        "Seconds a fit",
    ]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    warnings.simplefilter("ignore")
    with threadpool_limits(1), dask.config.set(scheduler="sync", num_workers=1):
        for group in options.groups:
            suitable = [method for method in methods if group in method.groups]
            for row in measure(group, suitable, options):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
