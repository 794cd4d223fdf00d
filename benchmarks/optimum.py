"""How good the answer is at default settings."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contenders import our_fit, ours
from benchmarks.data import planted
from benchmarks.fits import fastest
from benchmarks.lab import Lab
from benchmarks.objectives import Fit, objective, shortfall
from benchmarks.report import Row, figure
from benchmarks.steps import OURS


def _seeded(lab: Lab, X: np.ndarray, k: int, **parameters: Any) -> list[Fit]:
    return [
        lab.run(OURS, 1, partial(our_fit, X, k, random_state=seed, **parameters))
        for seed in lab.seeds
    ]


def _reference(lab: Lab, name: str) -> list[dict[str, Any]]:
    if lab.reference is None:
        print("  left out: it needs --reference")
        return []
    entries = json.loads((lab.reference / name).read_text())
    lab.run(OURS, 1, partial(our_fit, np.eye(9), 1))  # loads the kernels
    return entries[::5] if lab.quick else entries


class Outcome(NamedTuple):
    """How far one of our fits of a case is below the best objective known, and each of R's."""

    case: str
    shortfall: float
    r_shortfalls: list[float]
    seconds: float


def tclust(lab: Lab) -> Iterator[Row]:
    """On R's cases, against the best objective known and against R's own default runs."""
    hard: list[Outcome] = []
    others: list[Outcome] = []
    for case in _reference(lab, "tclust/cases.json"):
        if case["opt"] == "MIXT" or case["restr"] == "deter":
            others += _fit_case(lab, case)
        else:
            hard += _fit_case(lab, case)
    if hard:
        kind = "TCLUST with hard labels, and trimmed k-means"
        yield _best_reached(kind, hard, within=1e-6, goal=0.9)
        yield _as_good_as_r(kind, hard)
        yield _slowest(kind, hard, limit=2)
    if others:
        kind = "TCLUST with soft labels or bounded determinants"
        yield _best_reached(kind, others, within=1e-4, goal=1.0)
        yield _slowest(kind, others)


def _best_reached(kind: str, outcomes: list[Outcome], within: float, goal: float) -> Row:
    share, missed = _share([outcome.shortfall <= within for outcome in outcomes], outcomes)
    r_share = np.mean([value <= within for outcome in outcomes for value in outcome.r_shortfalls])
    return Row(
        f"{kind}: best known objective reached, to {within:g}",
        1,
        f"{share:.0%} of {len(outcomes)} fits",
        f"R {r_share:.0%}",
        target=f"{goal:.0%}",
        met=share >= goal,
        notes=missed,
    )


def _as_good_as_r(kind: str, outcomes: list[Outcome]) -> Row:
    passed = [outcome.shortfall <= np.median(outcome.r_shortfalls) + 1e-9 for outcome in outcomes]
    share, missed = _share(passed, outcomes)
    work = f"{kind}: as good as the median of R's default runs"
    return Row(work, 1, f"{share:.0%}", target="100%", met=share == 1, notes=missed)


def _slowest(kind: str, outcomes: list[Outcome], limit: float | None = None) -> Row:
    median, slowest = np.quantile([outcome.seconds for outcome in outcomes], [0.5, 1]).tolist()
    notes = f"median {figure(median)} s"
    row = Row(f"{kind}: the slowest fit", 1, f"{figure(slowest)} s", notes=notes)
    if limit is None:
        return row
    return replace(row, target=f"{limit:g} s", met=slowest <= limit)


def _share(passed: list[Any], outcomes: list[Outcome]) -> tuple[float, str]:
    """The share that passed, and a note that names the cases of the others."""
    pairs = zip(outcomes, passed, strict=True)
    missed = dict.fromkeys(outcome.case for outcome, good in pairs if not good)
    note = f"missed on {', '.join(missed)}" if missed else ""
    return float(np.mean(passed)), note


def _fit_case(lab: Lab, case: dict[str, Any]) -> Iterator[Outcome]:
    assert lab.reference is not None
    path = lab.reference / "tclust" / "data" / f"{case['data']}.csv"
    X = np.loadtxt(path, delimiter=",", skiprows=1)
    alpha = case["n_trimmed"] / case["n"]
    is_soft = case["opt"] == "MIXT"
    # The objective of R's trimmed k-means is a cost.
    sign = -1 if case["method"] == "tkmeans" else 1
    best = sign * case.get("textbook_em", case)["objective_std"]
    r_shortfalls = [shortfall(sign * value, best) for value in case["objective_std_default"]]
    for fit in _seeded(lab, X, case["k"], alpha=alpha, **_parameters(case)):
        ours = shortfall(objective(X, fit, alpha, is_soft), best)
        yield Outcome(case["name"], ours, r_shortfalls, fit.seconds)


def _parameters(case: dict[str, Any]) -> dict[str, Any]:
    """Our parameters for one of R's cases, apart from k and alpha."""
    if case["method"] == "tkmeans":
        return {"method": "TrimmedKMeans"}
    parameters = {
        "max_ratio": case["restr_fact"],
        "restriction": case["restr"],
        "scale": None,
        "equal_weights": case["equal_weights"],
        "assignment": "soft" if case["opt"] == "MIXT" else "hard",
    }
    if case["restr"] == "deter":
        parameters["max_shape_ratio"] = case["cshape"]
    return parameters


def kmeans(lab: Lab) -> Iterator[Row]:
    """On public data sets, against the recorded costs of breathing k-means and the other peers."""
    peers = ("scikit_learn", "dask_ml", "faiss")
    excess: dict[str, list[float]] = {name: [] for name in (OURS, *peers)}
    for entry in _reference(lab, "kmeans/costs.json"):
        assert lab.reference is not None
        name = entry["data"]
        folder = lab.reference / "kmeans"
        if name == "spambase":
            X = np.loadtxt(folder / "spambase.csv.gz", delimiter=",", skiprows=1, usecols=range(57))
        else:
            X = np.loadtxt(folder / f"{name}.data.gz")
        fits = _seeded(lab, X, entry["k"], method="KMeans")
        costs = entry | {OURS: float(np.median([-objective(X, fit) for fit in fits]))}
        for library, shares in excess.items():
            shares.append(costs[library] / entry["bkmeans"] - 1)
    our_excess = excess.pop(OURS)
    if not our_excess:
        return
    against = "; ".join(
        f"{peer.replace('_', '-')} up to {max(shares):+.0%}" for peer, shares in excess.items()
    )
    yield Row(
        f"k-means on {len(our_excess)} public cases: cost against breathing k-means",
        1,
        f"{min(our_excess):+.2%} to {max(our_excess):+.2%}",
        against,
        target="+0.5%",
        met=max(our_excess) <= 0.005,
    )


def search(lab: Lab) -> Iterator[Row]:
    """On planted clusters that are many, wide or rare; and the effort spent."""
    path = lab.scratch / "rows.npy"
    for p, k in [(10, 20), (50, 6)]:
        truth = planted(path, lab.rows(50_000), p, k)
        X = np.load(path)
        start = Fit(truth.centers, truth.weights, truth.covariances)
        best = objective(X, lab.run(OURS, 1, partial(ours, path, k, start, 300)), 0.05)
        fits = _seeded(lab, X, k)
        reached = [shortfall(objective(X, fit, 0.05), best) <= 1e-6 for fit in fits]
        yield _found(
            f"TCLUST, {len(X):,} × {p}, k={k}: as good as a start at the truth", reached, fits
        )

    n = lab.rows(2_000_000)
    truth = planted(path, n - n // 1000, 5, 4, noise=0.01 / 0.999)
    rare = truth.centers.max(axis=0) + 8  # within the box that the noise fills
    X = np.vstack([np.load(path), np.random.default_rng(0).normal(rare, 1, (n // 1000, 5))])
    fits = _seeded(lab, X, 5, alpha=0.01)
    found = [np.linalg.norm(fit.centers - rare, axis=1).min() < 1 for fit in fits]
    yield _found(f"TCLUST, {n:,} × 5: finds a cluster of 0.1% amid 1% noise", found, fits)

    planted(path, lab.rows(20_000), 5, 3)
    yield _effort(lab, "An easy TCLUST fit, k=3", partial(ours, path, 3), 500, 1)
    k = 30 if lab.quick else 300
    planted(path, lab.rows(100_000), 5, k, noise=0)
    yield _effort(lab, f"A k-means fit, k={k}", partial(ours, path, k, method="KMeans"), 1, 100)


def _found(work: str, reached: list[Any], fits: list[Fit]) -> Row:
    notes = f"{figure(float(np.median([fit.seconds for fit in fits])))} s"
    return Row(
        work,
        1,
        f"{sum(reached)} of {len(reached)} seeds",
        target="all",
        met=all(reached),
        notes=notes,
    )


def _effort(lab: Lab, work: str, call: Any, n_init: int, limit: float) -> Row:
    calls = {OURS: call, "by hand": partial(call, n_init=n_init)}
    auto, fixed = fastest(lab.race(calls, 1)).values()
    ratio = auto.seconds / fixed.seconds
    against = f"n_init={n_init}: {figure(fixed.seconds)} s"
    return Row(
        work, 1, f"{figure(auto.seconds)} s", against, ratio, f"below {limit}×", ratio < limit
    )
