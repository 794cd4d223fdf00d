"""How good the answer is at default settings."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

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


def tclust(lab: Lab) -> Iterator[Row]:
    """On R's cases, against the best objective known and against R's own default runs."""
    groups: dict[bool, list[dict[str, Any]]] = {}
    for case in _reference(lab, "tclust/cases.json"):
        groups.setdefault(case["opt"] != "MIXT" and case["restr"] != "deter", []).extend(
            _fit_case(lab, case)
        )
    for hard, fits in groups.items():
        kind = "Hard eigenvalue and trimmed k-means cases" if hard else "Determinant and soft cases"
        within, goal = (1e-6, 0.9) if hard else (1e-4, 1.0)
        share, missed = _share([fit["gap"] <= within for fit in fits], fits)
        theirs = np.mean([gap <= within for fit in fits for gap in fit["R's gaps"]])
        work, against = f"{kind}: best known objective reached, to {within:g}", f"R {theirs:.0%}"
        yield Row(
            work,
            1,
            f"{share:.0%} of {len(fits)} fits",
            against,
            None,
            f"{goal:.0%}",
            share >= goal,
            missed,
        )
        if hard:
            share, missed = _share(
                [fit["gap"] <= np.median(fit["R's gaps"]) + 1e-9 for fit in fits], fits
            )
            work = f"{kind}: as good as the median of R's default runs"
            yield Row(work, 1, f"{share:.0%}", target="100%", met=share == 1, notes=missed)
        median, slowest = np.quantile([fit["seconds"] for fit in fits], [0.5, 1]).tolist()
        target, met = ("2 s", slowest <= 2) if hard else ("", None)
        notes = f"median {figure(median)} s"
        yield Row(
            f"{kind}: the slowest fit", 1, f"{figure(slowest)} s", "", None, target, met, notes
        )


def _share(passed: list[bool], fits: list[dict[str, Any]]) -> tuple[float, str]:
    missed = dict.fromkeys(fit["name"] for fit, good in zip(fits, passed, strict=True) if not good)
    return float(np.mean(passed)), f"missed on {', '.join(missed)}" if missed else ""


def _fit_case(lab: Lab, case: dict[str, Any]) -> Iterator[dict[str, Any]]:
    assert lab.reference is not None
    X = np.loadtxt(
        lab.reference / "tclust" / "data" / f"{case['data']}.csv", delimiter=",", skiprows=1
    )
    alpha, soft = case["n_trimmed"] / case["n"], case["opt"] == "MIXT"
    if case["method"] == "tkmeans":
        sign, parameters = -1, {"method": "TrimmedKMeans"}
    else:
        sign, parameters = (
            1,
            {"max_ratio": case["restr_fact"], "restriction": case["restr"], "scale": None},
        )
        parameters |= {
            "equal_weights": case["equal_weights"],
            "assignment": "soft" if soft else "hard",
        }
        parameters |= {"max_shape_ratio": case["cshape"]} if case["restr"] == "deter" else {}
    best = sign * case.get("textbook_em", case)["objective_std"]
    theirs = [shortfall(sign * each, best) for each in case["objective_std_default"]]
    for fit in _seeded(lab, X, case["k"], alpha=alpha, **parameters):
        gap = shortfall(objective(X, fit, alpha, soft), best)
        yield {"name": case["name"], "gap": gap, "R's gaps": theirs, "seconds": fit.seconds}


def kmeans(lab: Lab) -> Iterator[Row]:
    """On public data sets, against the recorded costs of breathing k-means and the other peers."""
    peers = ("scikit_learn", "dask_ml", "faiss")
    excess: dict[str, list[float]] = {name: [] for name in (OURS, *peers)}
    for entry in _reference(lab, "kmeans/costs.json"):
        assert lab.reference is not None
        name, folder = entry["data"], lab.reference / "kmeans"
        if name == "spambase":
            X = np.loadtxt(folder / "spambase.csv.gz", delimiter=",", skiprows=1, usecols=range(57))
        else:
            X = np.loadtxt(folder / f"{name}.data.gz")
        fits = _seeded(lab, X, entry["k"], method="KMeans")
        costs = entry | {OURS: float(np.median([-objective(X, fit) for fit in fits]))}
        for who, each in excess.items():
            each.append(costs[who] / entry["bkmeans"] - 1)
    if own := excess.pop(OURS):
        against = "; ".join(
            f"{who.replace('_', '-')} up to {max(each):+.0%}" for who, each in excess.items()
        )
        work = f"k-means on {len(own)} public cases: cost against breathing k-means"
        yield Row(
            work,
            1,
            f"{min(own):+.2%} to {max(own):+.2%}",
            against,
            None,
            "+0.5%",
            max(own) <= 0.005,
        )


def search(lab: Lab) -> Iterator[Row]:
    """On planted clusters that are many, wide or rare; and the effort spent."""
    path = lab.scratch / "rows.npy"
    for p, k in [(10, 20), (50, 6)]:
        truth = planted(path, lab.rows(50_000), p, k)
        X, start = np.load(path), Fit(truth.centers, truth.weights, truth.covariances)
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
    auto, fixed = fastest(
        lab.race({OURS: call, "by hand": partial(call, n_init=n_init)}, 1)
    ).values()
    ratio, against = auto.seconds / fixed.seconds, f"n_init={n_init}: {figure(fixed.seconds)} s"
    return Row(
        work, 1, f"{figure(auto.seconds)} s", against, ratio, f"below {limit}×", ratio < limit
    )
